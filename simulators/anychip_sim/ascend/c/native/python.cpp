// Finds or starts a Python, and enters it from any thread.
//
// The library links to no Python. It uses the one that the process has, or else loads the one that
// `anychip sim ascend` names. All the functions that it takes are of Python's stable ABI.

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <clocale>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "forward.h"

extern "C" {
// These exist in a program that is built with AddressSanitizer.
__attribute__((weak, visibility("default"))) void __lsan_disable();
__attribute__((weak, visibility("default"))) void __lsan_enable();
}

namespace anychip {
namespace {

void* python_library = RTLD_DEFAULT;
void* bridge = nullptr;  // a `Bridge`, from bridge.py
bool is_embedded = false;
void* first_state = nullptr;  // of the thread that started Python, which may not be deleted
pthread_key_t thread_state;
thread_local int depth = 0;  // of calls into Python

// Calls a function of Python's by name, and looks it up only once.
#define PY(Result, name, ...)                                  \
  [](auto... arguments) {                                      \
    static void* const address = dlsym(python_library, #name); \
    using Function = Result (*)(decltype(arguments)...);       \
    return reinterpret_cast<Function>(address)(arguments...);  \
  }(__VA_ARGS__)

// Python keeps pointers where the leak checker cannot see them, so its memory is left out.
void check_leaks(bool checks) {
  if (__lsan_enable) checks ? __lsan_enable() : __lsan_disable();
}

[[noreturn]] void stop(const char* message, const char* detail = "") {
  std::fprintf(stderr, "The simulated libascendcl cannot start: %s%s\n", message, detail);
  std::fflush(nullptr);
  _exit(EXIT_FAILURE);
}

void* call_bridge(const char* function, const char* text) {
  return PY(void*, PyObject_CallFunctionObjArgs,
            PY(void*, PyObject_GetAttrString, bridge, function),
            PY(void*, PyUnicode_FromString, text), nullptr);
}

class InPython {
 public:
  InPython() {
    if (depth++ == 0) check_leaks(false);
    // Python would drop a C thread's state after each call, and its current context with it.
    if (!PY(void*, PyGILState_GetThisThreadState)) {
      PY(int, PyGILState_Ensure);
      pthread_setspecific(thread_state, PY(void*, PyEval_SaveThread));
    }
    outer_ = PY(int, PyGILState_Ensure);
  }

  ~InPython() {
    PY(void, PyGILState_Release, outer_);
    if (--depth == 0) check_leaks(true);
  }

 private:
  int outer_;
};

void end_thread(void* state) {
  if (!PY(int, Py_IsInitialized)) return;
  check_leaks(false);
  PY(void, PyEval_RestoreThread, state);
  PY(void, Py_DecRef, PY(void*, PyObject_CallMethod, bridge, "end_thread", nullptr));
  if (state != first_state) PY(void, PyThreadState_Clear, state);
  PY(void*, PyEval_SaveThread);
  if (state != first_state) PY(void, PyThreadState_Delete, state);
  check_leaks(true);
}

// A fork by the program must not copy a Python that another thread is in the middle of.
thread_local InPython* forking = nullptr;

void before_fork() {
  if (depth) return;
  forking = new InPython;
  PY(void, PyOS_BeforeFork);
}

template <bool kIsChild>
void after_fork() {
  if (!forking) return;
  kIsChild ? PY(void, PyOS_AfterFork_Child) : PY(void, PyOS_AfterFork_Parent);
  delete forking;
  forking = nullptr;
}

// It is never finalised, so that the program's last destructor can still make calls.
void embed_python() {
  const char* library = std::getenv("ANYCHIP_SIM_LIBPYTHON");
  const char* program = std::getenv("ANYCHIP_SIM_PYTHON");
  if (!library || !*library || !program) {
    stop(
        "anychip is installed in a Python that has no shared library (libpython), which C and "
        "C++ programs need. Use one that was built with --enable-shared. On Debian and Ubuntu, "
        "install the package libpython3-dev.");
  }
  python_library = dlopen(library, RTLD_NOW | RTLD_GLOBAL);
  if (!python_library) stop("", dlerror());

  // Python changes both of these, and they are the program's.
  struct sigaction on_interrupt;
  sigaction(SIGINT, nullptr, &on_interrupt);
  char* locale = strdup(std::setlocale(LC_CTYPE, nullptr));

  PY(void, Py_SetProgramName, PY(wchar_t*, Py_DecodeLocale, program, nullptr));
  PY(void, Py_InitializeEx, 0);
  PY(void*, PyImport_ImportModule, "signal");
  first_state = PY(void*, PyEval_SaveThread);
  pthread_setspecific(thread_state, first_state);

  sigaction(SIGINT, &on_interrupt, nullptr);
  std::setlocale(LC_CTYPE, locale);
  std::free(locale);
  pthread_atfork(before_fork, after_fork<false>, after_fork<true>);
  is_embedded = true;
}

// The program's callbacks run through this, so that their own leaks are still found.
void run_callback(void (*callback)(void*, void*, void*), void* first, void* second, void* third) {
  const int outer = depth;
  depth = 0;
  if (outer) check_leaks(true);
  callback(first, second, third);
  if (outer) check_leaks(false);
  depth = outer;
}

void start() {
  if (!std::getenv("ANYCHIP_SIM_ASCEND")) {
    stop("run the program as `anychip sim ascend -- COMMAND`.");
  }
  pthread_key_create(&thread_state, end_thread);
  const auto is_running = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "Py_IsInitialized"));
  if (!is_running || !is_running()) {
    check_leaks(false);
    embed_python();
    check_leaks(true);
  }
  const InPython in_python;
  if (void* module = PY(void*, PyImport_ImportModule, "anychip_sim.ascend.dropin")) {
    bridge = PY(void*, PyObject_CallMethod, module, "start_c_library", "K", to_word(run_callback));
  }
  if (!bridge) {
    PY(void, PyErr_Print);
    stop("the process's Python cannot import anychip.");
  }
}

// An extension's static destructors run after its Python has ended. What they free is not seen, so
// the report is told not to judge this process's native leaks.
void note_late_call() {
  char path[4096];
  const char* folder = std::getenv("ANYCHIP_SIM_REPORTS");
  if (!folder) return;
  std::snprintf(path, sizeof path, "%s/%d.late", folder, getpid());
  close(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
}

// Ctrl-C belongs to the Python program that called, so it is raised again once this call is over.
void report_exception() {
  void* interrupt = *static_cast<void**>(dlsym(python_library, "PyExc_KeyboardInterrupt"));
  if (!PY(int, PyErr_ExceptionMatches, interrupt)) return PY(void, PyErr_Print);
  PY(void, PyErr_Clear);
  PY(void, PyErr_SetInterrupt);
}

}  // namespace

Word call_python(Export& function, const Word* words, size_t count, Word failure) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start);
  if (!PY(int, Py_IsInitialized)) {
    note_late_call();
    return 0;
  }
  const InPython in_python;
  if (!function.handler) function.handler = call_bridge("handler", function.name);
  void* result = nullptr;
  if (function.handler) {
    void* frame = PY(void*, PyBytes_FromStringAndSize, words, count * sizeof(Word));
    result = PY(void*, PyObject_CallFunctionObjArgs, function.handler, frame, nullptr);
    PY(void, Py_DecRef, frame);
  }
  if (!result) {
    report_exception();
    return failure;
  }
  const Word word = PY(Word, PyLong_AsUnsignedLongLongMask, result);
  PY(void, Py_DecRef, result);
  return word;
}

// What the embedded Python loads is never finalised either. Otherwise ONNX Runtime's destructors
// would run before the program's older ones, which may still use a model.
extern "C" __attribute__((visibility("default"))) int __cxa_atexit(void (*destroy)(void*),
                                                                   void* object, void* owner) {
  if (is_embedded && depth) return 0;
  const auto next = reinterpret_cast<decltype(&__cxa_atexit)>(dlsym(RTLD_NEXT, "__cxa_atexit"));
  return next(destroy, object, owner);
}

}  // namespace anychip
