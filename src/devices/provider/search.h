// Finds the user's ONNX Runtime library, without loading it.
#pragma once

#include "devices/fleet/spec.h"

#define IQ_ORT_LIBRARY_VARIABLE "INFERQ_ORT_LIBRARY"

// Fills IQ_PATH_BYTES bytes with an absolute path, or with a bare name for the system's loader to
// seek. Fails if one of the providers is plainly not part of it.
iq_status *iq_provider_find_library(const iq_spec *spec, char *out_path);
