// NVIDIA's wheels put their libraries where the system's loader does not look. Once one is loaded,
// the loader gives it to whatever asks for its name.
#pragma once

#include "base/file.h"
#include "devices/wheels/packages.h"

// The major version of CUDA that a shared library was built for, or 0 if it needs no cuBLAS.
int iq_nvidia_version_needed(iq_bytes library);

// Loads for good those that the shared library at `path` uses, in the versions that it needs. What
// is missing or fails is left for the loading of that library to report.
void iq_nvidia_load_wheels(const char *path, iq_package_places places);
