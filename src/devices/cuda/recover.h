#pragma once

#include "devices/cuda/steps.h"

// By value id, where the GPU holds each constant. The opening step has the table.
static inline iq_storage *const *iq_gpu_constants(const iq_program *program) {
  return program->first_segment.first_step->plan;
}

// A copy of a compiled program's graph, with the weights that the host had dropped read back from
// the GPU. Those that the GPU keeps in 16 bits stay rounded.
iq_status *iq_gpu_recover_graph(iq_gpu_access access, const iq_program *program,
                                const iq_stop *stop, iq_graph **out_graph);
