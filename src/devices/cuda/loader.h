// Finds and loads the CUDA module.
#pragma once

#include "base/status.h"
#include "devices/cuda/module.h"

// One GPU, and the functions that reach it. Both last as long as the process.
typedef struct iq_gpu_access {
  const iq_gpu_module *module;
  iq_gpu *gpu;
} iq_gpu_access;

// `library` is the module's path, or null to look for it.
iq_status *iq_gpu_open(const char *library, int number, iq_gpu_access *out_access);

// Fails if that module needs a driver that is not there. It loads nothing else, and starts nothing.
iq_status *iq_gpu_check_driver(const char *library);

// Fails in the child of a process that has loaded the module, where no call to it is safe.
iq_status *iq_gpu_check_process(void);

// Null for null.
static inline iq_status *iq_gpu_status(const iq_gpu_error *error) {
  return error ? iq_error(error->code, "%s", error->text) : NULL;
}
