// The stalled thread may hold the GIL or a lock of `logging`, so the watchdog never takes either.
// It hands each report to a thread, and writes to standard error itself if that gets stuck.
#include "core.h"

#include <stdatomic.h>

#include "base/os/clock.h"
#include "base/os/console.h"

enum {
  LOOK_NANOSECONDS = 1000000,
  PATIENCE_LOOKS = 1000,
};

static atomic_bool is_logging;
static atomic_bool is_leaving;

static void log_and_free(void *message) {
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *logging = PyImport_ImportModule("logging");
  PyObject *logger = logging ? PyObject_CallMethod(logging, "getLogger", "s", "inferq") : NULL;
  PyObject *result =
      logger ? PyObject_CallMethod(logger, "warning", "sN", "%s", core_text(message)) : NULL;
  if (!result) {
    PyErr_WriteUnraisable(logger);
  }
  Py_XDECREF(result);
  Py_XDECREF(logger);
  Py_XDECREF(logging);
  PyGILState_Release(gil);
  free(message);
  atomic_store(&is_logging, false);
}

// Needs no GIL. False if the patience ran out.
static bool wait_until_logged(void) {
  for (int look = 0; look < PATIENCE_LOOKS && atomic_load(&is_logging); look++) {
    iq_sleep(LOOK_NANOSECONDS);
  }
  return !atomic_load(&is_logging);
}

static bool start_logging(const char *message) {
  if (atomic_exchange(&is_logging, true)) {
    return false;
  }
  char *copy = atomic_load(&is_leaving) ? NULL : strdup(message);
  if (copy && PyThread_start_new_thread(log_and_free, copy) != PYTHREAD_INVALID_THREAD_ID) {
    return true;
  }
  free(copy);
  atomic_store(&is_logging, false);
  return false;
}

static void on_stall(const iq_stall *stall, void *Py_UNUSED(user_data)) {
  if (!start_logging(stall->message) || !wait_until_logged()) {
    iq_console_warn(stall->message);
  }
}

// No thread may ask for the GIL of an interpreter that is gone.
static PyObject *leave(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(nothing)) {
  atomic_store(&is_leaving, true);
  PyThreadState *thread = PyEval_SaveThread();
  wait_until_logged();
  PyEval_RestoreThread(thread);
  Py_RETURN_NONE;
}

static void restart_in_child(void) {
  atomic_store(&is_logging, false);
}

static PyObject *set_watchdog(PyObject *Py_UNUSED(module), PyObject *argument) {
  double seconds = argument == Py_None ? 0 : PyFloat_AsDouble(argument);
  if (PyErr_Occurred()) {
    return NULL;
  }
  if (argument != Py_None && !(seconds > 0)) {
    return PyErr_Format(core_error_class(IQ_INVALID_ARGUMENT),
                        "the time is %R; give positive seconds, or None for no watchdog", argument);
  }
  iq_watchdog_set(seconds, on_stall, NULL);
  Py_RETURN_NONE;
}

bool core_stalls_install(PyObject *module) {
  static PyMethodDef leave_definition = {"leave", leave, METH_NOARGS};
  static PyMethodDef functions[] = {
      {"set_watchdog", set_watchdog, METH_O,
       "Sets the seconds after which a stall is logged as a warning. None turns it off."},
      {NULL},
  };
  iq_watchdog_set(iq_watchdog_seconds(), on_stall, NULL);
  return core_process_hook(restart_in_child, &leave_definition) &&
         PyModule_AddFunctions(module, functions) == 0;
}
