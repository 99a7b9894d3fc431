// Statistics, traces and the memory limit.
#include "model.h"

static PyObject *percentiles_to_dict(iq_percentiles values) {
  return Py_BuildValue("{sd sd sd sd}", "p50", values.p50, "p90", values.p90, "p99", values.p99,
                       "max", values.max);
}

#define COUNT(field) #field, (unsigned long long)statistics.field
#define REAL(field) #field, statistics.field
#define PERCENTILES(field) #field, percentiles_to_dict(statistics.field)

PyObject *core_model_statistics(PyObject *model, PyObject *Py_UNUSED(nothing)) {
  if (!core_model_check_open((core_model *)model)) {
    return NULL;
  }
  iq_statistics statistics = iq_model_statistics(((core_model *)model)->handle);
  return Py_BuildValue("{sK sK sK sK sK sK sK sK sd sd sN sN sN sd}", COUNT(succeeded),
                       COUNT(failed), COUNT(timed_out), COUNT(cancelled), COUNT(runs),
                       COUNT(stalls), COUNT(waiting), COUNT(weight_bytes),
                       REAL(total_queue_seconds), REAL(total_run_seconds),
                       PERCENTILES(queue_seconds), PERCENTILES(run_seconds),
                       PERCENTILES(cpu_seconds), REAL(cpu_share));
}

static PyObject *metrics(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  char *text;
  PyThreadState *thread = PyEval_SaveThread();
  iq_status *status = iq_metrics_text(&text);
  PyEval_RestoreThread(thread);
  PyObject *result = status ? core_raise(status) : core_text(text);
  free(text);
  return result;
}

static PyObject *start_trace(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  return core_none_or_raise(iq_trace_start());
}

static PyObject *stop_trace(PyObject *Py_UNUSED(module), PyObject *args) {
  const char *path;
  if (!PyArg_ParseTuple(args, "y", &path)) {
    return NULL;
  }
  PyThreadState *thread = PyEval_SaveThread();
  iq_status *status = iq_trace_stop(path);
  PyEval_RestoreThread(thread);
  return core_none_or_raise(status);
}

static PyObject *memory_held(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  return PyLong_FromSize_t(iq_memory_held());
}

static PyObject *memory_limit(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  return PyLong_FromSize_t(iq_memory_limit());
}

static PyObject *set_memory_limit(PyObject *Py_UNUSED(module), PyObject *argument) {
  Py_ssize_t bytes = argument == Py_None ? 0 : PyNumber_AsSsize_t(argument, NULL);
  if (PyErr_Occurred()) {
    return NULL;
  }
  if (argument != Py_None && bytes <= 0) {
    return PyErr_Format(core_error_class(IQ_INVALID_ARGUMENT),
                        "the limit is %R; give positive bytes, or None for the default", argument);
  }
  iq_memory_set_limit((size_t)bytes);
  Py_RETURN_NONE;
}

bool core_monitor_install(PyObject *module) {
  static PyMethodDef functions[] = {
      {"metrics", metrics, METH_NOARGS, "The statistics of every model, as Prometheus text."},
      {"start_trace", start_trace, METH_NOARGS},
      {"stop_trace", stop_trace, METH_VARARGS},
      {"memory_held", memory_held, METH_NOARGS, "The bytes held for all models and requests."},
      {"memory_limit", memory_limit, METH_NOARGS, "The limit on memory_held."},
      {"set_memory_limit", set_memory_limit, METH_O,
       "Past this many bytes, a request raises OutOfMemoryError. None restores the default."},
      {NULL},
  };
  return PyModule_AddFunctions(module, functions) == 0;
}
