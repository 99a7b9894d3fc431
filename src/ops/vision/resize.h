// Where Resize reads from, for devices that have their own loops.
#pragma once

#include "base/tap.h"
#include "graph/op.h"

// The output is (1 - fraction) * input[low] + fraction * input[high]. Both lie inside the input.
// For nearest they are equal and the fraction is 0.
typedef struct iq_resize_tap {
  int64_t low;
  int64_t high;
  float fraction;
} iq_resize_tap;

bool iq_resize_is_nearest(iq_attributes attributes);
bool iq_resize_crops(iq_attributes attributes);

// Nearest or linear, with no antialiasing and no cropping.
bool iq_resize_is_plain(iq_attributes attributes);

// For one output index on one axis of a plain Resize whose shape rule has passed with all known.
iq_resize_tap iq_resize_locate(const iq_call *call, int axis, int64_t index);

// Lists the taps of every output along an axis of such a call, which may be of any mode but does
// not crop. `starts` holds a 0, and gets the end of each output's. `taps` may be null. Returns at
// least their number, or 0 if the axis stays as it is.
int64_t iq_resize_list(const iq_call *call, int axis, iq_tap *taps, int *starts);
