#include "devices/cuda/driver.h"

#include "base/os/library.h"

// From cuda.h, which the engine is built without.
enum {
  NO_DEVICE = 100,
  MAJOR_VERSION_UNIT = 1000,
  MINOR_VERSION_UNIT = 10,
};

typedef struct driver {
  int (*get_version)(int *out_version);
  int (*start)(unsigned flags);
  int (*describe)(int error, const char **out_text);
} driver;

// It stays loaded.
static iq_status *load(int version, driver *out_driver) {
  void *handle = iq_dynamic_load(IQ_GPU_DRIVER_FILE);
  if (!handle) {
    return iq_error(IQ_NOT_FOUND, "NVIDIA's driver is not installed (%s)", iq_dynamic_error());
  }
  *(void **)&out_driver->get_version = iq_dynamic_symbol(handle, "cuDriverGetVersion");
  *(void **)&out_driver->start = iq_dynamic_symbol(handle, "cuInit");
  *(void **)&out_driver->describe = iq_dynamic_symbol(handle, "cuGetErrorString");
  int supported = 0;
  if (!out_driver->get_version || !out_driver->start || !out_driver->describe ||
      out_driver->get_version(&supported) != 0) {
    return iq_error(IQ_NOT_FOUND,
                    "NVIDIA's driver is not installed (" IQ_GPU_DRIVER_FILE " is only a stub)");
  }
  if (supported / MAJOR_VERSION_UNIT < version) {
    return iq_error(IQ_NOT_FOUND,
                    "NVIDIA's driver supports CUDA %d.%d, but %d is needed; update the driver",
                    supported / MAJOR_VERSION_UNIT,
                    supported % MAJOR_VERSION_UNIT / MINOR_VERSION_UNIT, version);
  }
  return NULL;
}

iq_status *iq_gpu_driver_check(int version) {
  return load(version, &(driver){0});
}

iq_status *iq_gpu_driver_start(int version) {
  driver loaded = {0};
  iq_status *status = load(version, &loaded);
  int error = status || !loaded.start ? 0 : loaded.start(0);
  if (error == NO_DEVICE) {
    return iq_error(IQ_NOT_FOUND, "NVIDIA's driver finds no GPU; see what nvidia-smi lists, and "
                                  "whether CUDA_VISIBLE_DEVICES hides it");
  }
  if (error) {
    const char *text = NULL;
    loaded.describe(error, &text);
    return iq_error(IQ_SYSTEM_ERROR, "NVIDIA's driver failed to start: %s (error %d)",
                    text ? text : "no reason given", error);
  }
  return status;
}
