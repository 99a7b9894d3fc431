// Statistics, traces, the watchdog and the memory limit.
#ifndef INFERQ_PYTHON_MONITOR_H
#define INFERQ_PYTHON_MONITOR_H

#include "core.h"

// Adds the functions that concern the whole process.
bool core_monitor_install(PyObject *module);

// Model.statistics
PyObject *core_model_statistics(PyObject *model, PyObject *nothing);

#endif
