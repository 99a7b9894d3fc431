// A program's constants on the GPU, in one allocation that all lanes read.
#pragma once

#include "devices/cuda/loader.h"
#include "devices/plan/program.h"

// Frees the host's copies that binding does not need. The caller frees `out_memory`, even on
// failure.
iq_status *iq_gpu_upload_constants(iq_gpu_access access, iq_program *program, void **out_memory);
