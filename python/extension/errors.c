// Statuses as Python exceptions.
#include "core.h"

static PyObject *classes_by_code;

bool core_errors_import(void) {
  classes_by_code = core_import("inferq.errors", "BY_CODE");
  return classes_by_code != NULL;
}

PyObject *core_error_class(iq_code code) {
  bool known = (Py_ssize_t)code < PyTuple_GET_SIZE(classes_by_code);
  return PyTuple_GET_ITEM(classes_by_code, known ? code : 0);
}

PyObject *core_text(const char *text) {
  return PyUnicode_DecodeUTF8(text ? text : "", text ? (Py_ssize_t)strlen(text) : 0,
                              "backslashreplace");
}

PyObject *core_raise_borrowed(const iq_status *status) {
  PyObject *message = core_text(iq_status_message(status));
  if (message) {
    PyErr_SetObject(core_error_class(iq_status_code(status)), message);
    Py_DECREF(message);
  }
  return NULL;
}

PyObject *core_raise(iq_status *status) {
  core_raise_borrowed(status);
  iq_status_free(status);
  return NULL;
}

bool core_succeeded(iq_status *status) {
  if (status) {
    core_raise(status);
  }
  return !status;
}

PyObject *core_none_or_raise(iq_status *status) {
  return status ? core_raise(status) : Py_NewRef(Py_None);
}

PyObject *core_error_take(void) {
  PyObject *type;
  PyObject *error;
  PyObject *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  if (traceback) {
    PyException_SetTraceback(error, traceback);
  }
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return error;
}

void core_error_restore(PyObject *error) {
  PyErr_Restore(Py_NewRef(Py_TYPE(error)), error, PyException_GetTraceback(error));
}
