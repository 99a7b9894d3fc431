// What devices and passes share with the reference about Pad.
#pragma once

#include "graph/op.h"

// The elements added before and after every axis of the input; negative numbers remove some. Needs
// the data of the pads and of the axes.
iq_status *iq_pad_amounts(const iq_call *call, int64_t *out_begins, int64_t *out_ends);

// Where one output index on one axis reads from, or -1 for the constant. The shape rule has passed
// with all known.
int64_t iq_pad_locate(const iq_call *call, int axis, int64_t index);
