#pragma once

#include "devices/cuda/launch.h"

// Does a launch's work on the calling thread.
void host_run_kernel(const iq_gpu_launch *launch);
