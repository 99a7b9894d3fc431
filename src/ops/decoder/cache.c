// What a model keeps from one run to the next: variables and KV caches.
#include "ops/decoder/cache.h"

#include <inttypes.h>

#include "base/sizes.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"

// inferq.Variable is its first input, or its second if the first has no elements. The attribute
// "shape" has the sizes that are fixed, and -1 for the others.
static const iq_view *chosen_value(const iq_call *call) {
  return call->inputs[iq_view_count(call->inputs[0]) == 0];
}

static iq_status *variable_types(const iq_call *call) {
  return iq_require_same_types(call, 2);
}

static iq_status *variable_shapes(const iq_call *call) {
  iq_shape *shape = &call->outputs[0]->shape;
  shape->rank = call->inputs[0]->shape.rank;
  for (int axis = 0; axis < shape->rank; axis++) {
    shape->dims[axis] =
        iq_max(iq_attribute_entry(call->attributes, "shape", (size_t)axis, IQ_UNKNOWN), IQ_UNKNOWN);
  }
  const iq_view *chosen = chosen_value(call);
  if (iq_view_count(call->inputs[0]) < 0 || iq_view_count(chosen) < 0) {
    return NULL;
  }
  IQ_TRY(iq_require_shape(call, chosen != call->inputs[0], "the variable", *shape));
  *shape = chosen->shape;
  return NULL;
}

static iq_status *read_variable(const iq_call *call) {
  const iq_view *output = call->outputs[0];
  return iq_copy_bytes(call, output->data, chosen_value(call)->data, iq_view_bytes(output));
}

// inferq.CacheUpdate takes a cache of [batch, heads, room, size], new rows, each sequence's length
// with those, and the least room of the result. The rows after a sequence's end become zeros.
static iq_status *update_types(const iq_call *call) {
  IQ_TRY(iq_require_same_types(call, 2));
  IQ_TRY(iq_require_integer_type(call, 2));
  return iq_require_integer_type(call, 3);
}

static iq_status *update_shapes(const iq_call *call) {
  IQ_TRY(iq_require_shape(call, 1, "the new rows",
                          (iq_shape){4, {IQ_UNKNOWN, IQ_UNKNOWN, IQ_UNKNOWN, IQ_UNKNOWN}}));
  iq_shape shape = call->inputs[1]->shape;
  shape.dims[2] = IQ_UNKNOWN;
  IQ_TRY(iq_require_shape(call, 0, "the cache", shape));
  IQ_TRY(iq_require_shape(call, 2, "the lengths", (iq_shape){1, {shape.dims[0]}}));
  IQ_TRY(iq_require_shape(call, 3, "the total length", (iq_shape){1, {1}}));
  int64_t room = call->inputs[0]->shape.dims[2];
  if (room >= 0 && call->inputs[3]->data) {
    shape.dims[2] = iq_max(room, iq_view_integer(call->inputs[3], 0));
  }
  call->outputs[0]->shape = shape;
  return NULL;
}

iq_status *iq_cache_check_room(int64_t start, int64_t count, int64_t room) {
  if (start < 0 || count > room || start > room - count) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "%" PRId64 " entries from %" PRId64 " on do not fit a cache of %" PRId64, count,
                    start, room);
  }
  return NULL;
}

static iq_status *update_cache(const iq_call *call) {
  const int64_t *dims = call->outputs[0]->shape.dims;
  const int64_t before = call->inputs[0]->shape.dims[2];
  const int64_t count = call->inputs[1]->shape.dims[2];
  const int64_t row_bytes = dims[3] * (int64_t)iq_type_size(call->outputs[0]->type);
  for (int64_t matrix = 0; matrix < dims[0] * dims[1]; matrix++) {
    int64_t start = iq_cache_start(iq_view_integer(call->inputs[2], matrix / dims[1]), count);
    IQ_TRY(iq_cache_check_room(start, count, dims[2]));
    IQ_TRY(iq_call_stopped(call));
    char *to = iq_view_at(call->outputs[0], matrix * dims[2] * dims[3]);
    int64_t kept = iq_min(start, before);
    memcpy(to, iq_view_at(call->inputs[0], matrix * before * dims[3]), (size_t)(kept * row_bytes));
    memset(to + kept * row_bytes, 0, (size_t)((dims[2] - kept) * row_bytes));
    memcpy(to + start * row_bytes, iq_view_at(call->inputs[1], matrix * count * dims[3]),
           (size_t)(count * row_bytes));
  }
  return NULL;
}

static const iq_op ops[] = {
    {"inferq.Variable", 2, 2, .types = variable_types, .shapes = variable_shapes,
     .evaluate = read_variable},
    {"inferq.CacheUpdate", 4, 4, .shape_inputs = IQ_INPUT_BIT(3), .types = update_types,
     .shapes = update_shapes, .evaluate = update_cache},
};

const iq_op_family iq_cache_ops = IQ_OP_FAMILY(ops);
