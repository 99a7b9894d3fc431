// What devices share with the reference about Transpose and Slice.
#pragma once

#include "graph/op.h"

// For each axis of the output, the axis of the input that it is.
iq_status *iq_transpose_order(iq_attributes attributes, int rank, int *out_order);

// One start and one step for every axis of the input. Where the output has fewer than two elements
// along an axis, the step is 1. Sizes that cannot be known yet are IQ_UNKNOWN.
iq_status *iq_slice_resolve(const iq_call *call, int64_t *out_starts, int64_t *out_steps,
                            iq_shape *out_shape);
