// anychip.data._native: undoes PNG's row filters, so that a faster inflater than Pillow's can be
// used. _native.pyi describes the arguments.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>

namespace {

enum Filter { none, sub, up, average, paeth };

// The specification's predictor, rearranged so that it compiles without branches.
inline int nearest(int left, int above, int corner) {
  const int threshold = 3 * corner - above - left;
  const int low = std::min(left, above), high = std::max(left, above);
  const int first = high <= threshold ? low : corner;
  return threshold <= low ? high : first;
}

// The neighbours stay in registers, since each pixel waits for the one on its left.
template <int step, typename Predict>
void add(uint8_t* __restrict row, const uint8_t* __restrict above, Py_ssize_t bytes,
         Predict predict) {
  int left[step] = {}, corner[step] = {};
  for (Py_ssize_t at = 0; at < bytes; at += step)
    for (int lane = 0; lane < step; ++lane) {
      const int top = above[at + lane];
      left[lane] = (row[at + lane] + predict(left[lane], top, corner[lane])) & 255;
      row[at + lane] = left[lane];
      corner[lane] = top;
    }
}

// A byte before each row names its filter. False if one is unknown.
template <int step>
bool unfilter(uint8_t* rows, Py_ssize_t count, Py_ssize_t bytes, const uint8_t* zeros) {
  for (Py_ssize_t y = 0; y < count; ++y) {
    uint8_t* const row = rows + y * (bytes + 1) + 1;
    const uint8_t* const above = y ? row - (bytes + 1) : zeros;
    switch (row[-1]) {
      case none:
        break;
      case sub:
        add<step>(row, above, bytes, [](int a, int, int) { return a; });
        break;
      case up:
        add<1>(row, above, bytes, [](int, int b, int) { return b; });
        break;
      case average:
        add<step>(row, above, bytes, [](int a, int b, int) { return (a + b) / 2; });
        break;
      case paeth:
        add<step>(row, above, bytes, [](int a, int b, int c) { return nearest(a, b, c); });
        break;
      default:
        return false;
    }
  }
  return true;
}

PyObject* unfilter_buffer(const Py_buffer& rows, Py_ssize_t count, int step) {
  const Py_ssize_t bytes = count > 0 && rows.len % count == 0 ? rows.len / count - 1 : 0;
  if (step < 1 || step > 3 || bytes < 1 || bytes % step)
    return PyErr_Format(PyExc_ValueError, "its rows are of the wrong length");
  auto* const zeros = static_cast<uint8_t*>(std::calloc(bytes, 1));
  if (!zeros) return PyErr_NoMemory();
  const auto kernel = step == 1 ? unfilter<1> : step == 2 ? unfilter<2> : unfilter<3>;
  PyThreadState* const state = PyEval_SaveThread();
  const bool is_known = kernel(static_cast<uint8_t*>(rows.buf), count, bytes, zeros);
  PyEval_RestoreThread(state);
  std::free(zeros);
  if (!is_known) return PyErr_Format(PyExc_ValueError, "a row has an unknown filter");
  return Py_NewRef(Py_None);
}

PyObject* call_unfilter(PyObject*, PyObject* arguments) {
  Py_buffer rows;
  Py_ssize_t count;
  int step;
  if (!PyArg_ParseTuple(arguments, "w*ni", &rows, &count, &step)) return nullptr;
  PyObject* const result = unfilter_buffer(rows, count, step);
  PyBuffer_Release(&rows);
  return result;
}

PyMethodDef methods[] = {{"unfilter", call_unfilter, METH_VARARGS, nullptr}, {}};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_native", nullptr, 0, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace

PyMODINIT_FUNC PyInit__native() { return PyModuleDef_Init(&definition); }
