// Finds the user's ONNX Runtime library, without loading it.
#pragma once

#include <limits.h>

#include "devices/fleet/spec.h"

#define IQ_ORT_LIBRARY_VARIABLE "INFERQ_ORT_LIBRARY"

// Fills PATH_MAX bytes with an absolute path, or with a bare name for the system's loader to seek.
// Fails if the provider is plainly not part of it.
iq_status *iq_provider_find_library(const iq_spec *spec, char *out_path);

// The same for the first match of a glob pattern, which starts from the folder of `path`.
bool iq_provider_find_beside(const char *path, const char *pattern, char *out_path);

// As iq_device_set_package_path.
iq_status *iq_provider_set_package_path(const char *folders);
