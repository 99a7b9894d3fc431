// A scalar input may be fed one element under any number of axes, as in ONNX Runtime. The model
// runs on the scalar, and the outputs that broadcasting would have given those axes then get them.
#pragma once

#include "graph/graph.h"

// The scalars that one job has given axes to. Sets of inputs cover the first 64.
typedef struct iq_scalar_axes {
  uint64_t with_axis[IQ_MAX_RANK]; // for each axis, the inputs that have it
} iq_scalar_axes;

// Takes the axes from the shape of a scalar input that has one element.
void iq_scalars_squeeze(iq_scalar_axes *axes, size_t input, iq_shape *shape);

// For each output, the set of scalar inputs that reach it through elementwise nodes alone. Null if
// memory is short.
uint64_t *iq_scalars_trace(const iq_graph *graph, iq_arena *arena);

// `reach` is what iq_scalars_trace gave. Any of the outputs may be null.
void iq_scalars_unsqueeze(const iq_scalar_axes *axes, const uint64_t *reach,
                          iq_tensor *const *outputs, size_t count);
