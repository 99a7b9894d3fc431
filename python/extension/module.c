// The module inferq._core.
#define CORE_IMPORTS_NUMPY
#include "base/os/thread.h"
#include "core.h"
#include "graph.h"
#include "interrupt.h"
#include "queue/delivery.h"
#include "queue/request.h"
#include "state.h"

PyObject *core_import(const char *module, const char *name) {
  PyObject *imported = PyImport_ImportModule(module);
  PyObject *attribute = imported ? PyObject_GetAttrString(imported, name) : NULL;
  Py_XDECREF(imported);
  return attribute;
}

bool core_process_hook(void (*in_child)(void), PyMethodDef *at_exit) {
  if (!iq_at_fork(NULL, NULL, in_child)) {
    PyErr_NoMemory();
    return false;
  }
  if (!at_exit) {
    return true;
  }
  PyObject *atexit = PyImport_ImportModule("atexit");
  PyObject *result =
      atexit ? PyObject_CallMethod(atexit, "register", "N", PyCFunction_New(at_exit, NULL)) : NULL;
  Py_XDECREF(atexit);
  Py_XDECREF(result);
  return result != NULL;
}

static PyObject *instruction_set(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  return PyUnicode_FromString(iq_instruction_set());
}

static PyObject *thread_count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  return PyLong_FromLong(iq_thread_count());
}

static PyObject *in_callback(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  return PyBool_FromLong(core_delivery_is_current());
}

static PyMethodDef functions[] = {
    {"instruction_set", instruction_set, METH_NOARGS, "The kernels in use, such as \"avx512\"."},
    {"thread_count", thread_count, METH_NOARGS, "The size of the process's one worker pool."},
    {"in_callback", in_callback, METH_NOARGS, "Whether this is the delivery thread."},
    {"defer", core_delivery_defer, METH_O, "Calls a function on the delivery thread."},
    {"wait_until", CORE_METHOD(core_delivery_wait_until), METH_FASTCALL},
    {"notify", core_delivery_notify_topic, METH_O},
    {NULL},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "inferq._core",
    .m_size = -1,
    .m_methods = functions,
};

static bool fill_module(PyObject *module) {
  PyTypeObject *types[] = {
      core_port_type_create(), &core_model_type,   &core_outputs_type,
      &core_queue_type,        &core_request_type, &core_token_type,
      &core_session_type,      &core_graph_type,   &core_state_type,
  };
  for (size_t i = 0; i < Py_ARRAY_LENGTH(types); i++) {
    if (!types[i] || PyModule_AddType(module, types[i]) < 0) {
      return false;
    }
  }
  return PyModule_AddStringConstant(module, "version", iq_version()) == 0;
}

PyMODINIT_FUNC PyInit__core(void); // NOLINT(bugprone-reserved-identifier)

PyMODINIT_FUNC PyInit__core(void) {
  import_array();
  PyObject *module = PyModule_Create(&definition);
  if (module && !(core_errors_import() && fill_module(module) && core_delivery_install() &&
                  core_interrupt_install() && core_monitor_install(module) &&
                  core_stalls_install(module) && core_devices_install(module))) {
    Py_CLEAR(module);
  }
  return module;
}
