// Pooling and resizing of tensors whose channels are not innermost, one axis at a time.
#pragma once

#include "base/tap.h"
#include "devices/cpu/exec/action.h"

// Lists the taps of every output along an axis, as iq_resize_list does. If `taps` is null, returns
// at least their number, or 0 if the axis stays as it is.
typedef int64_t iq_axis_lister(const iq_call *call, int axis, iq_tap *taps, int *starts);

typedef enum iq_planes_kind {
  IQ_PLANES_BLEND,   // of f32 or u8
  IQ_PLANES_LARGEST, // the same
  IQ_PLANES_MEAN,    // of f32; a tap's weight is what its output's sum is divided by
  IQ_PLANES_PICK,    // of any type, with one tap for each output
} iq_planes_kind;

// Computes the step's result from `input`. With too many taps, the reference does.
iq_status *iq_add_planes(iq_binding *binding, const iq_step *step, iq_planes_kind kind,
                         iq_axis_lister *list, iq_strided input);
