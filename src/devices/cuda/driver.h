// Asks NVIDIA's driver what is there, so that the far larger libraries are loaded only for a GPU.
#pragma once

#include "base/status.h"

#define IQ_GPU_DRIVER_FILE "libcuda.so.1"

// Fails unless there is a driver for this major version of CUDA. It does not start the driver, so
// the children of later forks can still use it.
iq_status *iq_gpu_driver_check(int version);

// The same, but it starts the driver, and fails unless that finds a GPU.
iq_status *iq_gpu_driver_start(int version);
