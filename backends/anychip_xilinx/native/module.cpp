// anychip_xilinx._native: checks every buffer and size, then packs without the GIL.
// _native.pyi describes the arguments.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <cstring>
#include <stdexcept>

#include "pack.h"

namespace anychip {
namespace {

struct PythonError {};  // The exception is already set.

void require(bool holds, const char* rule) {
  if (!holds) throw std::invalid_argument(rule);
}

struct Array : Py_buffer {
  Array(PyObject* owner, int flags) {
    if (PyObject_GetBuffer(owner, this, flags | PyBUF_FORMAT | PyBUF_C_CONTIGUOUS) < 0)
      throw PythonError();
  }
  Array(const Array&) = delete;
  ~Array() { PyBuffer_Release(this); }

  size_t side(int axis) const { return shape[axis]; }
  bool holds(const char* code, Py_ssize_t size) const {
    return std::strcmp(format, code) == 0 && itemsize == size &&
           reinterpret_cast<uintptr_t>(buf) % size == 0;
  }
};

struct WithoutGil {
  PyThreadState* state = PyEval_SaveThread();
  ~WithoutGil() { PyEval_RestoreThread(state); }
};

Element element_of(const Array& values) {
  if (values.holds("?", 1)) return Element::boolean;
  if (values.holds("B", 1)) return Element::uint8;
  if (values.holds("b", 1)) return Element::int8;
  if (values.holds("i", 4) || values.holds("l", 4)) return Element::int32;
  if (values.holds("l", 8) || values.holds("q", 8)) return Element::int64;
  if (values.holds("f", 4)) return Element::float32;
  require(values.holds("d", 8), "the values have the wrong type, or are not aligned");
  return Element::float64;
}

Kernel kernel_named(const char* name) {
  static const std::vector<Kernel> kernels = usable_kernels();
  for (const Kernel& kernel : kernels)
    if (std::strcmp(kernel.name, name) == 0) return kernel;
  throw std::invalid_argument("this processor lacks that instruction set");
}

bool call_pack(PyObject* arguments) {
  const char* set;
  PyObject *given, *target;
  int bits, low, high, lanes;
  if (!PyArg_ParseTuple(arguments, "sOiiiiO", &set, &given, &bits, &low, &high, &lanes, &target))
    throw PythonError();
  const Array values(given, 0), out(target, PyBUF_WRITABLE);
  require(values.ndim == 3 && values.len > 0 && out.ndim == 2 && out.holds("B", 1),
          "an array is empty, or has the wrong type or rank");
  require(1 <= bits && bits <= 8 && -128 <= low && low <= high && high <= 255 && 0 < lanes &&
              lanes < 1 << 24,
          "no stream has that format");
  Format format{bits, low, high, 0, static_cast<size_t>(lanes)};
  format.words = out.side(1) / format.word_bytes();
  const Frames frames{values.buf, element_of(values), values.side(0), values.side(1),
                      values.side(2)};
  require(out.side(0) == frames.count && out.side(1) == format.words * format.word_bytes() &&
              frames.planes * frames.pixels <= format.words * format.lanes,
          "the output's words do not hold these frames");
  const Kernel kernel = kernel_named(set);
  const WithoutGil released;
  return kernel.pack(frames, format, static_cast<uint8_t*>(out.buf));
}

PyObject* pack(PyObject*, PyObject* arguments) {
  try {
    return PyBool_FromLong(call_pack(arguments));
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const PythonError&) {
  }
  return nullptr;
}

PyObject* instruction_sets(PyObject*, PyObject*) {
  const std::vector<Kernel> kernels = usable_kernels();
  PyObject* names = PyTuple_New(kernels.size());
  for (size_t i = 0; names && i < kernels.size(); ++i)
    PyTuple_SetItem(names, i, PyUnicode_FromString(kernels[i].name));
  return names;
}

PyMethodDef methods[] = {
    {"instruction_sets", instruction_sets, METH_NOARGS, nullptr},
    {"pack", pack, METH_VARARGS, nullptr},
    {},
};

PyModuleDef module = {PyModuleDef_HEAD_INIT, "anychip_xilinx._native", nullptr, 0, methods};

}  // namespace
}  // namespace anychip

PyMODINIT_FUNC PyInit__native() { return PyModule_Create(&anychip::module); }
