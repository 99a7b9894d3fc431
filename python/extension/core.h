// What every file of the extension shares. Include it first.
//
// Functions need the GIL. One that fails sets a Python exception and returns null, false or -1.
// Returned objects are new references.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL inferq_numpy_api
#ifndef CORE_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "inferq.h"

// Casts a function of any calling convention for a method table.
#define CORE_METHOD(function) ((PyCFunction)(void (*)(void))(function))

// Gives `item` to a new tuple or list. A null item is a failure, and clears the container.
static inline void core_sequence_fill(PyObject **container, size_t index, PyObject *item) {
  if (item) {
    PySequence_Fast_ITEMS(*container)[index] = item;
  } else {
    Py_CLEAR(*container);
  }
}

// Takes over `item` and appends it to a list. A null item is a failure, and clears the list.
static inline void core_list_append(PyObject **list, PyObject *item) {
  if (!item || PyList_Append(*list, item) < 0) {
    Py_CLEAR(*list);
  }
  Py_XDECREF(item);
}

// ---- The process (module.c) ----

// As in "from module import name".
PyObject *core_import(const char *module, const char *name);

// Has `in_child` called after each fork, and `at_exit`, unless null, before the interpreter leaves.
bool core_process_hook(void (*in_child)(void), PyMethodDef *at_exit);

// ---- Errors and text (errors.c) ----

bool core_errors_import(void);

// The class in inferq.errors for a code; for IQ_OK, the base of all. Borrowed.
PyObject *core_error_class(iq_code code);

// Raises a status that stays its owner's. Always returns null.
PyObject *core_raise_borrowed(const iq_status *status);

// Raises the status and frees it. Always returns null.
PyObject *core_raise(iq_status *status);

// The same, unless the status is null.
bool core_succeeded(iq_status *status);

// The same, but gives None for success.
PyObject *core_none_or_raise(iq_status *status);

// Takes the exception that is being raised.
PyObject *core_error_take(void);

// Raises it again, taking over the reference.
void core_error_restore(PyObject *error);

// A name from a model, whose bytes need not be UTF-8. Null gives the empty string.
PyObject *core_text(const char *text);

// ---- Arrays (arrays.c) ----

// bf16 and the narrow types need the ml_dtypes package. Whatever holds tensors has objects.
PyArray_Descr *core_dtype_from_type(iq_type type);

// IQ_TYPE_NONE, with no exception, where the engine has no such type.
iq_type core_type_from_dtype(PyArray_Descr *dtype);

// An array over the tensor's memory, or what core_object_from_holder gives. Takes over the caller's
// reference, even on failure.
PyObject *core_array_from_tensor(iq_tensor *tensor);

// `object` as a row-major, aligned array in native byte order, copied only if it is not one. Lists
// and Python's numbers take `list_type`, unless that is IQ_TYPE_NONE; nothing else is cast.
PyArrayObject *core_array_from_object(PyObject *object, iq_type list_type);

// An object that keeps a tensor alive. Takes over the caller's reference, even on failure.
PyObject *core_tensor_owner(iq_tensor *tensor);

// ---- Tensors that hold tensors (holders.c) ----

// An array of str, a list, a dict, or for an optional its item or None.
PyObject *core_object_from_holder(const iq_tensor *tensor);

// A copy of such an object other than a dict. The caller releases it, even on failure.
bool core_tensor_from_object(PyObject *object, iq_type type, iq_tensor **out_tensor);

// ---- Models (model.c) ----

// A _core.Model. Takes over the caller's reference, even on failure.
PyObject *core_model_wrap(iq_model *model);

// A dict of the graph's keys and values.
PyObject *core_graph_metadata(const iq_graph *graph);

// ---- Devices (devices.c) ----

// If the text names a provider, has ONNX Runtime's wheel sought where an import would seek it.
bool core_devices_prepare(const char *device);
PyObject *core_model_device_reports(PyObject *model, PyObject *nothing);
bool core_devices_install(PyObject *module);

// ---- Monitoring (queue/monitor.c and queue/stalls.c) ----

PyObject *core_model_statistics(PyObject *model, PyObject *nothing);

// Adds the functions that concern the whole process.
bool core_monitor_install(PyObject *module);

// Has the watchdog's reports logged as warnings of the logger "inferq", and adds set_watchdog.
bool core_stalls_install(PyObject *module);
