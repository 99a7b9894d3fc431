#include "devices/device.h"

#include <string.h>

#include "devices/batching/batch.h"

const iq_device *iq_device_named(const char *name) {
  if (!name || strcmp(name, iq_cpu_device.name) == 0) {
    return &iq_cpu_device;
  }
  return strcmp(name, iq_reference_device.name) == 0 ? &iq_reference_device : NULL;
}

void iq_executable_run(iq_executable *executable, iq_run *const *runs, size_t count) {
  const iq_device *device = executable->device;
  if (count == 1 && runs[0]->batch && !device->takes_batches) {
    runs[0]->status = iq_batch_run_joined(executable, runs[0]);
    return;
  }
  if (device->run_together) {
    device->run_together(executable, runs, count);
  }
  for (size_t i = 0; i < count; i++) {
    runs[i]->status = device->run ? device->run(executable, runs[i]) : runs[i]->status;
    for (size_t j = 0; runs[i]->status && j < executable->output_count; j++) {
      iq_tensor_drop(&runs[i]->outputs[j]);
    }
  }
}

void iq_executable_release(iq_executable *executable) {
  if (executable) {
    executable->device->release(executable);
  }
}
