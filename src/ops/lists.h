// Inputs and attributes that list axes or sizes.
#pragma once

#include "graph/op.h"

// A type rule: every input among `shape_inputs` and `index_inputs` is of an integer type.
iq_status *iq_require_integer_lists(const iq_call *call);

// The type rule of an operator that gives sizes or positions.
iq_status *iq_gives_i64(const iq_call *call);

// Whether the elements can be read. An empty list has none to wait for.
static inline bool iq_list_is_known(const iq_view *list) {
  return list->data || iq_view_count(list) == 0;
}

// Fails if input `index` is present and has a known number of elements other than `count`.
iq_status *iq_require_length(const iq_call *call, size_t index, int64_t count);

// Normalizes a known list of distinct axes, which cannot be longer than `rank`.
iq_status *iq_axes_read(const iq_view *list, int rank, int *out_axes);

// The same as one flag for each axis. A null list names none.
iq_status *iq_axes_flags(const iq_view *list, int rank, bool *out_flags);

// The attribute "axis", as an axis of input 0.
iq_status *iq_axis_attribute(const iq_call *call, int64_t fallback, int *out_axis);

// A shape with unknown sizes. Fails for a rank that is negative or past the limit.
iq_status *iq_shape_of_rank(int64_t rank, iq_shape *out_shape);
