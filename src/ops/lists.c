#include "ops/lists.h"

#include <inttypes.h>
#include <string.h>

#include "ops/support.h"

iq_status *iq_require_integer_lists(const iq_call *call) {
  uint32_t lists = call->op->shape_inputs | call->op->index_inputs;
  for (size_t i = 0; lists; i++, lists >>= 1) {
    IQ_TRY(lists & 1 ? iq_require_integer_type(call, i) : NULL);
  }
  return NULL;
}

iq_status *iq_gives_i64(const iq_call *call) {
  call->outputs[0]->type = IQ_I64;
  return NULL;
}

iq_status *iq_require_length(const iq_call *call, size_t index, int64_t count) {
  const iq_view *input = iq_call_input(call, index);
  int64_t length = input ? iq_view_count(input) : IQ_UNKNOWN;
  if (length >= 0 && count >= 0 && length != count) {
    return iq_error(IQ_INVALID_ARGUMENT, "input %zu has %" PRId64 " elements but needs %" PRId64,
                    index, length, count);
  }
  return NULL;
}

iq_status *iq_axes_read(const iq_view *list, int rank, int *out_axes) {
  bool seen[IQ_MAX_RANK] = {false};
  int64_t count = iq_view_count(list);
  for (int64_t i = 0; i < count; i++) {
    int axis = 0;
    IQ_TRY(iq_normalize_axis(iq_view_integer(list, i), rank, &axis));
    if (seen[axis]) {
      return iq_error(IQ_INVALID_ARGUMENT, "axis %d is listed twice", axis);
    }
    seen[axis] = true;
    out_axes[i] = axis;
  }
  return NULL;
}

iq_status *iq_axes_flags(const iq_view *list, int rank, bool *out_flags) {
  memset(out_flags, 0, (size_t)rank * sizeof *out_flags);
  if (!list) {
    return NULL;
  }
  int axes[IQ_MAX_RANK] = {0};
  IQ_TRY(iq_axes_read(list, rank, axes));
  for (int64_t i = 0; i < iq_view_count(list); i++) {
    out_flags[axes[i]] = true;
  }
  return NULL;
}

iq_status *iq_axis_attribute(const iq_call *call, int64_t fallback, int *out_axis) {
  return iq_normalize_axis(iq_attribute_int(call->attributes, "axis", fallback),
                           call->inputs[0]->shape.rank, out_axis);
}

iq_status *iq_shape_of_rank(int64_t rank, iq_shape *out_shape) {
  if (rank < 0 || rank > IQ_MAX_RANK) {
    return iq_error(rank < 0 ? IQ_INVALID_ARGUMENT : IQ_UNSUPPORTED,
                    "the result would have %" PRId64 " axes; from 0 to %d are supported", rank,
                    IQ_MAX_RANK);
  }
  out_shape->rank = (int)rank;
  for (int axis = 0; axis < rank; axis++) {
    out_shape->dims[axis] = IQ_UNKNOWN;
  }
  return NULL;
}
