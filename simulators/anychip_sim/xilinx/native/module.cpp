// anychip_sim.xilinx._native: checks every size and offset, then runs a kernel without the GIL.
// _native.pyi describes the arguments.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "kernels.h"

namespace anychip {
namespace {

struct PythonError {};  // The exception is already set.

void require(bool holds, const char* rule) {
  if (!holds) throw std::invalid_argument(rule);
}

template <typename Value>
constexpr const char* code_of = "B";
template <>
constexpr const char* code_of<int8_t> = "b";
template <>
constexpr const char* code_of<int16_t> = "h";
template <>
constexpr const char* code_of<int32_t> = "i";
template <>
constexpr const char* code_of<int64_t> = sizeof(long) == 8 ? "l" : "q";

struct Buffer : Py_buffer {
  Buffer(PyObject* owner, int flags) {
    if (PyObject_GetBuffer(owner, this, flags | PyBUF_FORMAT | PyBUF_C_CONTIGUOUS) < 0)
      throw PythonError();
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(this); }
};

template <typename Value>
struct Array : Buffer {
  Array(PyObject* owner, int rank, int flags = 0) : Buffer(owner, flags) {
    require(std::strcmp(format, code_of<Value>) == 0 && ndim == rank && len > 0,
            "an array is empty, or has the wrong type or rank");
  }
  Value* data() const { return static_cast<Value*>(buf); }
  size_t side(int axis) const { return shape[axis]; }
  size_t size() const { return len / sizeof(Value); }
};

struct WithoutGil {
  PyThreadState* state = PyEval_SaveThread();
  ~WithoutGil() { PyEval_RestoreThread(state); }
};

template <typename... Targets>
void parse(PyObject* arguments, const char* format, Targets*... targets) {
  if (!PyArg_ParseTuple(arguments, format, targets...)) throw PythonError();
}

struct CheckedWindows {
  const Array<uint8_t> frames;
  const Array<int32_t> starts, offsets;

  // `reach` is the bytes that an offset stands for, and `size` those of all the frames.
  Windows for_rows(size_t rows, Py_ssize_t frame_bytes, size_t reach, size_t size) const {
    const auto furthest = [](const Array<int32_t>& array) -> size_t {
      const auto [low, high] = std::minmax_element(array.data(), array.data() + array.size());
      require(*low >= 0, "an offset is negative");
      return *high;
    };
    const size_t count = rows / starts.size();
    require(count * starts.size() == rows, "the output does not have a row for each window");
    require(frame_bytes > 0 && count <= size / frame_bytes &&
                (count - 1) * frame_bytes + furthest(starts) + furthest(offsets) + reach <= size,
            "a window lies outside the frames");
    return {frames.data(), count,         static_cast<size_t>(frame_bytes),
            starts.data(), starts.size(), offsets.data(),
            offsets.size()};
  }
};

const Kernels& kernels_named(const char* name) {
  static const std::vector<const Kernels*> sets = usable_kernels();
  for (const Kernels* kernels : sets)
    if (std::strcmp(kernels->name, name) == 0) return *kernels;
  throw std::invalid_argument("this processor lacks that instruction set");
}

template <typename Result>
void multiply_into(PyObject* target, const Kernels& kernels, const CheckedWindows& checked,
                   Py_ssize_t frame_bytes, size_t panels, Product product) {
  const Array<Result> out(target, 2, PyBUF_WRITABLE);
  product.columns = out.side(1);
  require((product.columns + tile_columns - 1) / tile_columns == panels, "the columns differ");
  const Windows windows = checked.for_rows(out.side(0), frame_bytes, 4, checked.frames.size());
  const WithoutGil released;
  multiply(kernels, windows, product, out.data());
}

void call_multiply(PyObject* arguments) {
  const char* set;
  PyObject *frames, *starts, *offsets, *given_weights, *given_thresholds, *out;
  Py_ssize_t frame_bytes, safe_quads;
  parse(arguments, "sOnOOOnOO", &set, &frames, &frame_bytes, &starts, &offsets, &given_weights,
        &safe_quads, &given_thresholds, &out);
  const CheckedWindows windows{{frames, 1}, {starts, 1}, {offsets, 1}};
  const Array<int8_t> weights(given_weights, 3);
  const size_t panels = weights.side(0);
  require(weights.side(1) == windows.offsets.size() && weights.side(2) == quad_weights,
          "the weights do not match the offsets");
  require(safe_quads > 0, "safe_quads is not positive");
  Product product{weights.data(), 0, static_cast<size_t>(safe_quads), nullptr, 0};
  if (given_thresholds == Py_None)
    return multiply_into<int32_t>(out, kernels_named(set), windows, frame_bytes, panels, product);
  const Array<int32_t> thresholds(given_thresholds, 3);
  require(thresholds.side(0) == panels && thresholds.side(1) < 256 &&
              thresholds.side(2) == tile_columns,
          "the thresholds do not match the weights");
  product.thresholds = thresholds.data(), product.steps = thresholds.side(1);
  multiply_into<uint8_t>(out, kernels_named(set), windows, frame_bytes, panels, product);
}

void call_multiply_by_table(PyObject* arguments) {
  const char* set;
  PyObject *frames, *starts, *offsets, *given_tables, *given_thresholds, *target;
  Py_ssize_t frame_bytes;
  unsigned char levels, group, nibble_run, byte_run;
  int from_bits;
  parse(arguments, "sOnOObbpObbOO", &set, &frames, &frame_bytes, &starts, &offsets, &levels, &group,
        &from_bits, &given_tables, &nibble_run, &byte_run, &given_thresholds, &target);
  const CheckedWindows checked{{frames, 1}, {starts, 1}, {offsets, 1}};
  const Array<uint8_t> tables(given_tables, 4), out(target, 2, PyBUF_WRITABLE);
  const Array<int16_t> thresholds(given_thresholds, 3);
  const Kernels& kernels = kernels_named(set);
  const size_t panel = thresholds.side(2), panels = (out.side(1) + panel - 1) / panel;
  require(panel == narrow_table || (panel == wide_table && kernels.multiply_by_wide_table),
          "this instruction set has no panel of that width");
  const size_t count = checked.offsets.size();
  require(
      group && group <= largest_group && nibble_run && nibble_run <= longest_nibble_run && byte_run,
      "a group or a run is empty, or too long");
  size_t rows = 1;
  for (size_t i = 0; i < group; ++i) rows *= levels;
  require(rows <= most_table_rows && tables.side(2) == rows &&
              (!from_bits || (levels == 2 && group == 4)),
          "the tables do not match the levels");
  require(tables.side(0) == panels && tables.side(1) == count * nibble_run &&
              tables.side(3) == panel / 2 && thresholds.side(0) == panels &&
              thresholds.side(1) < 256,
          "the tables or the thresholds do not match the offsets and the output");
  require(frame_bytes > 0 && frame_bytes <= checked.frames.len, "there is no whole frame");
  const Tables layer{levels,      group,      rows,     from_bits != 0,    tables.data(),
                     out.side(1), nibble_run, byte_run, thresholds.data(), thresholds.side(1)};
  const size_t width = layer.choices_in(frame_bytes), whole = checked.frames.size() / frame_bytes;
  checked.for_rows(checked.starts.size(), width, 1, width);  // No window passes its own frame.
  Windows windows = checked.for_rows(out.side(0), width, 1, whole * width);
  windows.frame_bytes = frame_bytes;
  const WithoutGil released;
  (panel == wide_table ? kernels.multiply_by_wide_table : kernels.multiply_by_table)(windows, layer,
                                                                                     out.data());
}

void call_maximum(PyObject* arguments) {
  PyObject *frames, *starts, *offsets, *target;
  Py_ssize_t frame_bytes;
  parse(arguments, "OnOOO", &frames, &frame_bytes, &starts, &offsets, &target);
  const CheckedWindows checked{{frames, 1}, {starts, 1}, {offsets, 1}};
  const Array<uint8_t> out(target, 2, PyBUF_WRITABLE);
  const Windows windows =
      checked.for_rows(out.side(0), frame_bytes, out.side(1), checked.frames.size());
  const WithoutGil released;
  maximum(windows, out.side(1), out.data());
}

void call_multiply_depthwise(PyObject* arguments) {
  PyObject *frames, *starts, *offsets, *given_weights, *target;
  Py_ssize_t frame_bytes;
  parse(arguments, "OnOOOO", &frames, &frame_bytes, &starts, &offsets, &given_weights, &target);
  const CheckedWindows checked{{frames, 1}, {starts, 1}, {offsets, 1}};
  const Array<int16_t> weights(given_weights, 2);
  const Array<int32_t> out(target, 2, PyBUF_WRITABLE);
  require(weights.side(0) == checked.offsets.size() && weights.side(1) == out.side(1),
          "the weights do not match the offsets and the output");
  const Windows windows =
      checked.for_rows(out.side(0), frame_bytes, out.side(1), checked.frames.size());
  const WithoutGil released;
  multiply_depthwise(windows, weights.data(), out.side(1), out.data());
}

void call_threshold(PyObject* arguments) {
  PyObject *given, *given_thresholds, *target;
  parse(arguments, "OOO", &given, &given_thresholds, &target);
  const Array<int32_t> values(given, 2), thresholds(given_thresholds, 2);
  const Array<uint8_t> out(target, 2, PyBUF_WRITABLE);
  require(out.size() == values.size() &&
              thresholds.side(1) == values.side(1) + threshold_lanes - 1 &&
              thresholds.side(0) < 256,
          "the thresholds or the output do not match the values");
  const WithoutGil released;
  threshold(values.data(), values.side(0), values.side(1), thresholds.data(), thresholds.side(0),
            out.data());
}

template <typename Value>
void search_among(PyObject* given, PyObject* given_thresholds, PyObject* target) {
  const Array<Value> values(given, 2), thresholds(given_thresholds, 2);
  const Array<uint8_t> out(target, 2, PyBUF_WRITABLE);
  require(out.size() == values.size() && thresholds.side(0) == values.side(1) &&
              thresholds.side(1) < 256,
          "the thresholds or the output do not match the values");
  const WithoutGil released;
  search(values.data(), values.side(0), values.side(1), thresholds.data(), thresholds.side(1),
         out.data());
}

void call_search(PyObject* arguments) {
  PyObject *values, *thresholds, *out;
  parse(arguments, "OOO", &values, &thresholds, &out);
  const bool is_wide = Buffer(values, 0).itemsize == sizeof(int64_t);
  (is_wide ? search_among<int64_t> : search_among<int32_t>)(values, thresholds, out);
}

void call_look_up(PyObject* arguments) {
  PyObject *given, *given_table, *target;
  parse(arguments, "OOO", &given, &given_table, &target);
  const Array<uint8_t> codes(given, 2), table(given_table, 2), out(target, 2, PyBUF_WRITABLE);
  require(out.size() == codes.size() && table.side(0) == codes.side(1) && table.side(1) == 256,
          "the table or the output do not match the codes");
  const WithoutGil released;
  look_up(codes.data(), codes.side(0), codes.side(1), table.data(), out.data());
}

void call_unpack(PyObject* arguments) {
  PyObject *given, *target;
  int bits;
  unsigned char flip;
  parse(arguments, "OibO", &given, &bits, &flip, &target);
  const Array<uint8_t> words(given, 2), out(target, 2, PyBUF_WRITABLE);
  require(bits >= 1 && bits <= 8 && words.side(0) == out.side(0) &&
              words.side(1) == (out.side(1) * bits + 7) / 8,
          "the words do not hold these lanes");
  const WithoutGil released;
  unpack(words.data(), words.side(0), bits, out.side(1), flip, out.data());
}

template <void (*call)(PyObject*)>
PyObject* method(PyObject*, PyObject* arguments) {
  try {
    call(arguments);
    Py_RETURN_NONE;
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const PythonError&) {
  }
  return nullptr;
}

PyObject* instruction_sets(PyObject*, PyObject*) {
  const std::vector<const Kernels*> sets = usable_kernels();
  PyObject* names = PyTuple_New(sets.size());
  for (size_t i = 0; names && i < sets.size(); ++i)
    PyTuple_SetItem(names, i, PyUnicode_FromString(sets[i]->name));
  return names;
}

PyMethodDef methods[] = {
    {"instruction_sets", instruction_sets, METH_NOARGS, nullptr},
    {"look_up", method<call_look_up>, METH_VARARGS, nullptr},
    {"multiply", method<call_multiply>, METH_VARARGS, nullptr},
    {"maximum", method<call_maximum>, METH_VARARGS, nullptr},
    {"multiply_by_table", method<call_multiply_by_table>, METH_VARARGS, nullptr},
    {"multiply_depthwise", method<call_multiply_depthwise>, METH_VARARGS, nullptr},
    {"search", method<call_search>, METH_VARARGS, nullptr},
    {"threshold", method<call_threshold>, METH_VARARGS, nullptr},
    {"unpack", method<call_unpack>, METH_VARARGS, nullptr},
    {},
};

PyModuleDef module = {PyModuleDef_HEAD_INIT, "anychip_sim.xilinx._native", nullptr, 0, methods};

}  // namespace
}  // namespace anychip

PyMODINIT_FUNC PyInit__native() { return PyModule_Create(&anychip::module); }
