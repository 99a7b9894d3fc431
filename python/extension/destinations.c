// The arrays that a caller supplies for a run's outputs.
#include "state.h"

// The shapes are copies, as a feed's are, and follow the outputs.
static bool place(core_feed *feed, size_t index, PyObject *object) {
  if (object == Py_None) {
    return true;
  }
  PyArrayObject *array = (PyArrayObject *)object;
  PyObject *name = PyStructSequence_GET_ITEM(PyTuple_GET_ITEM(feed->model->outputs, index), 0);
  if (!PyArray_Check(object) || !PyArray_IS_C_CONTIGUOUS(array) || !PyArray_ISWRITEABLE(array) ||
      !PyArray_ISNOTSWAPPED(array) || PyArray_NDIM(array) > IQ_MAX_RANK ||
      core_type_from_dtype(PyArray_DESCR(array)) == IQ_TYPE_NONE) {
    PyErr_Format(core_error_class(IQ_INVALID_ARGUMENT),
                 "the memory for output %R must be a writable, row-major NumPy array of numbers",
                 name);
    return false;
  }
  int64_t *dims = (int64_t *)(feed->outputs + PyList_GET_SIZE(feed->given)) + index * IQ_MAX_RANK;
  for (int axis = 0; axis < PyArray_NDIM(array); axis++) {
    dims[axis] = PyArray_DIM(array, axis);
  }
  feed->outputs[index] = (iq_output){core_type_from_dtype(PyArray_DESCR(array)),
                                     (size_t)PyArray_NDIM(array), dims, PyArray_DATA(array)};
  return PyList_SetItem(feed->given, (Py_ssize_t)index, Py_NewRef(object)) == 0;
}

static bool place_by_name(core_feed *feed, PyObject *out) {
  PyObject *name;
  PyObject *array;
  for (Py_ssize_t cursor = 0; PyDict_Next(out, &cursor, &name, &array);) {
    PyObject *position = PyDict_GetItem(feed->model->output_positions, name);
    if (!position) {
      PyErr_Format(core_error_class(IQ_INVALID_ARGUMENT), "the model has no output %R", name);
      return false;
    }
    if (!place(feed, PyLong_AsSize_t(position), array)) {
      return false;
    }
  }
  return true;
}

static bool place_in_order(core_feed *feed, PyObject *const *arrays, Py_ssize_t count) {
  Py_ssize_t placed = 0;
  for (size_t i = 0; placed < count && i < (size_t)PyList_GET_SIZE(feed->given); i++) {
    bool is_returned = !feed->state || !iq_state_takes_output(feed->state->handle, i);
    if (is_returned && !place(feed, i, arrays[placed++])) {
      return false;
    }
  }
  if (placed < count) {
    PyErr_Format(core_error_class(IQ_INVALID_ARGUMENT),
                 "out has %zd arrays but the run has %zd outputs", count, placed);
  }
  return placed == count;
}

bool core_destinations_open(core_feed *feed, PyObject *out) {
  Py_ssize_t count = PyTuple_GET_SIZE(feed->model->outputs);
  feed->outputs = PyMem_Calloc((size_t)count, sizeof(iq_output) + IQ_MAX_RANK * sizeof(int64_t));
  feed->given = feed->outputs ? PyList_New(count) : PyErr_NoMemory();
  if (!feed->given) {
    return false;
  }
  if (PyDict_Check(out)) {
    return place_by_name(feed, out);
  }
  return PyTuple_Check(out) || PyList_Check(out)
             ? place_in_order(feed, PySequence_Fast_ITEMS(out), Py_SIZE(out))
             : place_in_order(feed, &out, 1);
}
