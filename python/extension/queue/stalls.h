// The watchdog's reports, as warnings of the logger "inferq".
#ifndef INFERQ_PYTHON_STALLS_H
#define INFERQ_PYTHON_STALLS_H

#include "core.h"

// Becomes the watchdog's handler, and adds set_watchdog to the module.
bool core_stalls_install(PyObject *module);

#endif
