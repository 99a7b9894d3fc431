// Which devices there are, and which a model is on.
#include "model.h"

bool core_devices_prepare(const char *device) {
  if (!device || (!strstr(device, "ort:") && !strstr(device, "cuda"))) {
    return true;
  }
  PyObject *module = PyImport_ImportModule("inferq._devices");
  PyObject *folders = module ? PyObject_CallMethod(module, "package_path", NULL) : NULL;
  const char *text = folders ? PyBytes_AsString(folders) : NULL;
  iq_status *status = text ? iq_device_set_package_path(text) : NULL;
  Py_XDECREF(folders);
  Py_XDECREF(module);
  return text && core_succeeded(status);
}

PyObject *core_model_device_reports(PyObject *model, PyObject *Py_UNUSED(nothing)) {
  PyObject *list = core_model_check_open((core_model *)model) ? PyList_New(0) : NULL;
  iq_device_report report;
  for (size_t i = 0; list && iq_model_device(((core_model *)model)->handle, i, &report); i++) {
    PyObject *obstacle =
        report.batch_obstacle ? core_text(report.batch_obstacle) : Py_NewRef(Py_None);
    core_list_append(
        &list, Py_BuildValue("NiiKKKiN", core_text(report.name), report.lanes, report.helper,
                             (unsigned long long)report.runs, (unsigned long long)report.restarts,
                             (unsigned long long)report.requests, report.batch, obstacle));
  }
  return list;
}

static PyObject *device_name(PyObject *Py_UNUSED(module), PyObject *args) {
  Py_ssize_t index;
  return PyArg_ParseTuple(args, "n", &index) ? Py_BuildValue("z", iq_device_name((size_t)index))
                                             : NULL;
}

static PyObject *check_device(PyObject *Py_UNUSED(module), PyObject *args) {
  const char *device;
  if (!PyArg_ParseTuple(args, "s", &device) || !core_devices_prepare(device)) {
    return NULL;
  }
  PyThreadState *thread = PyEval_SaveThread();
  iq_status *status = iq_device_check(device);
  PyEval_RestoreThread(thread);
  PyObject *reason = status ? core_text(iq_status_message(status)) : Py_NewRef(Py_None);
  iq_status_free(status);
  return reason;
}

bool core_devices_install(PyObject *module) {
  static PyMethodDef functions[] = {
      {"device_name", device_name, METH_VARARGS,
       "A device that inferq knows of; None past the end."},
      {"check_device", check_device, METH_VARARGS, "Why a device cannot be used, or None."},
      {NULL},
  };
  return PyModule_AddFunctions(module, functions) == 0;
}
