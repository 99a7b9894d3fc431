// What devices and passes share with the reference about the Reduce operators.
#pragma once

#include "graph/op.h"

// One flag for every axis of input 0. Needs the data of the axes.
iq_status *iq_reduce_axes(const iq_call *call, bool *out_reduced);

// The input's shape without the flagged axes, or with a size of 1 there if "keepdims" says so.
iq_shape iq_reduced_shape(const iq_call *call, const bool *reduced);

// The one axis of a running total or a search: input 1, or else the attribute, by default 0.
iq_status *iq_running_axis(const iq_call *call, int *out_axis);
