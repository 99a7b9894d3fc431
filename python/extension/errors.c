// Statuses as Python exceptions.
#include "core.h"

static PyObject *classes_by_code;

bool core_errors_import(void) {
  PyObject *module = PyImport_ImportModule("inferq.errors");
  if (!module) {
    return false;
  }
  classes_by_code = PyObject_GetAttrString(module, "BY_CODE");
  Py_DECREF(module);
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

PyObject *core_error_from_status(const iq_status *status) {
  return PyObject_CallFunction(core_error_class(iq_status_code(status)), "N",
                               core_text(iq_status_message(status)));
}

PyObject *core_raise(iq_status *status) {
  PyObject *error = core_error_from_status(status);
  iq_status_free(status);
  if (error) {
    PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_DECREF(error);
  }
  return NULL;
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
