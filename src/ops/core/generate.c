// Operators whose elements follow from their positions: Range, Trilu, OneHot and NonZero.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "ops/core/generate.h"
#include "ops/lists.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"

enum {
  START,
  LIMIT,
  DELTA
};

// A count past the limit comes back as one that the caller refuses. The delta is not 0.
static int64_t range_count(const iq_view *const *inputs) {
  if (iq_type_is_float(inputs[START]->type)) {
    double distance = iq_view_float(inputs[LIMIT], 0) - iq_view_float(inputs[START], 0);
    double count = ceil(distance / iq_view_float(inputs[DELTA], 0));
    return count > 0 ? (int64_t)fmin(count, (double)(IQ_MAX_ELEMENTS + 1)) : 0;
  }
  int64_t start = iq_view_integer(inputs[START], 0);
  int64_t limit = iq_view_integer(inputs[LIMIT], 0);
  int64_t delta = iq_view_integer(inputs[DELTA], 0);
  if (delta > 0 ? limit <= start : limit >= start) {
    return 0;
  }
  uint64_t distance = (uint64_t)iq_max(start, limit) - (uint64_t)iq_min(start, limit);
  uint64_t steps = (distance - 1) / (delta > 0 ? (uint64_t)delta : 0 - (uint64_t)delta);
  return (steps < IQ_MAX_ELEMENTS ? (int64_t)steps : IQ_MAX_ELEMENTS) + 1;
}

static iq_status *range_shapes(const iq_call *call) {
  bool known = true;
  for (size_t i = START; i <= DELTA; i++) {
    IQ_TRY(iq_require_length(call, i, 1));
    known = known && call->inputs[i]->data;
  }
  if (known && iq_view_float(call->inputs[DELTA], 0) == 0) {
    return iq_error(IQ_INVALID_ARGUMENT, "the delta is 0");
  }
  call->outputs[0]->shape = (iq_shape){1, {known ? range_count(call->inputs) : IQ_UNKNOWN}};
  return NULL;
}

static iq_status *evaluate_range(const iq_call *call) {
  const iq_view *output = call->outputs[0];
  bool is_float = iq_type_is_float(output->type);
  double real_start = iq_view_float(call->inputs[START], 0);
  double real_delta = iq_view_float(call->inputs[DELTA], 0);
  uint64_t start = (uint64_t)iq_view_integer(call->inputs[START], 0);
  uint64_t delta = (uint64_t)iq_view_integer(call->inputs[DELTA], 0);
  iq_share own = iq_call_share(call, output->shape.dims[0]);
  for (int64_t done = own.begin; done < own.end; done += IQ_CHUNK) {
    IQ_TRY(iq_call_stopped(call));
    int32_t count = (int32_t)iq_min(IQ_CHUNK, own.end - done);
    iq_chunk x;
    if (is_float) {
      for (int32_t i = 0; i < count; i++) {
        x.reals[i] = real_start + ((double)done + i) * real_delta;
      }
    } else {
      uint64_t *integers =
          output->type == IQ_I64 ? iq_view_at(output, done) : (uint64_t *)x.integers;
      uint64_t next = start + (uint64_t)done * delta;
      for (int32_t i = 0; i < count; i++, next += delta) {
        integers[i] = next;
      }
    }
    if (output->type != IQ_I64) {
      iq_convert(iq_wide_type(output->type), &x, output->type, iq_view_at(output, done), count);
    }
  }
  return NULL;
}

static iq_status *trilu_shapes(const iq_call *call) {
  if (call->inputs[0]->shape.rank < 2) {
    return iq_error(IQ_INVALID_ARGUMENT, "the input is %s but needs at least two axes",
                    iq_shape_format(&call->inputs[0]->shape).text);
  }
  IQ_TRY(iq_require_length(call, 1, 1));
  return iq_same_shape(call);
}

static iq_status *evaluate_trilu(const iq_call *call) {
  const iq_view *output = call->outputs[0];
  const iq_view *k = iq_call_input(call, 1);
  bool upper = iq_triangle_is_upper(call->attributes);
  int64_t rows = output->shape.dims[output->shape.rank - 2];
  int64_t columns = output->shape.dims[output->shape.rank - 1];
  int64_t diagonal = k ? iq_min(iq_max(iq_view_integer(k, 0), -rows), columns) : 0;
  size_t size = iq_type_size(output->type);
  iq_share lines = iq_call_share(call, iq_view_count(output) / columns);
  char *to = iq_view_at(output, lines.begin * columns);
  const char *from = iq_view_at(call->inputs[0], lines.begin * columns);
  for (int64_t line = lines.begin, row = line % rows; line < lines.end; line++) {
    IQ_TRY(iq_call_poll(call, line));
    size_t border = (size_t)iq_min(iq_max(row + diagonal + !upper, 0), columns) * size;
    size_t rest = (size_t)columns * size - border;
    memcpy(to + upper * border, from + upper * border, upper ? rest : border);
    memset(to + !upper * border, 0, upper ? border : rest);
    to += border + rest;
    from += border + rest;
    row = row + 1 < rows ? row + 1 : 0;
  }
  return NULL;
}

static iq_status *one_hot_types(const iq_call *call) {
  call->outputs[0]->type = call->inputs[2]->type;
  return NULL;
}

static iq_status *one_hot_axis(const iq_call *call, int *out_axis) {
  return iq_normalize_axis(iq_attribute_int(call->attributes, "axis", -1),
                           call->inputs[0]->shape.rank + 1, out_axis);
}

static iq_status *one_hot_shapes(const iq_call *call) {
  const iq_shape *indices = &call->inputs[0]->shape;
  iq_shape *output = &call->outputs[0]->shape;
  int added = 0;
  IQ_TRY(iq_require_length(call, 1, 1));
  IQ_TRY(iq_require_length(call, 2, 2));
  IQ_TRY(one_hot_axis(call, &added));
  IQ_TRY(iq_shape_of_rank(indices->rank + 1, output));
  for (int axis = 0; axis < indices->rank; axis++) {
    output->dims[axis + (axis >= added)] = indices->dims[axis];
  }
  if (call->inputs[1]->data) {
    output->dims[added] = iq_view_integer(call->inputs[1], 0);
    if (output->dims[added] < 0) {
      return iq_error(IQ_INVALID_ARGUMENT, "the depth is %" PRId64, output->dims[added]);
    }
  }
  return NULL;
}

static iq_status *evaluate_one_hot(const iq_call *call) {
  const iq_view *output = call->outputs[0];
  size_t size = iq_type_size(output->type);
  int axis = 0;
  IQ_TRY(one_hot_axis(call, &axis));
  int64_t depth = output->shape.dims[axis];
  int64_t inner = iq_shape_product(&output->shape, axis + 1, output->shape.rank);
  IQ_TRY(iq_fill(call, output->data, call->inputs[2]->data, iq_view_count(output), size));
  iq_walk walk;
  iq_walk_begin(&walk, 0);
  iq_walk_add_axis(&walk, iq_shape_product(&output->shape, 0, axis), depth * inner);
  iq_walk_add_axis(&walk, inner, 1);
  const void *mark = iq_view_at(call->inputs[2], 1);
  int64_t indices[IQ_CHUNK];
  for (int64_t i = 0, count = iq_view_count(call->inputs[0]); i < count; i++) {
    IQ_TRY(iq_call_poll(call, i));
    if (i % IQ_CHUNK == 0) {
      iq_convert(call->inputs[0]->type, iq_view_at(call->inputs[0], i), IQ_I64, indices,
                 iq_min(IQ_CHUNK, count - i));
    }
    int64_t index = indices[i % IQ_CHUNK];
    int64_t start = inner == 1 ? i * depth : iq_walk_next(&walk);
    if (index >= -depth && index < depth) {
      int64_t place = start + (index < 0 ? index + depth : index) * inner;
      iq_copy_slice((char *)output->data + (size_t)place * size, mark, size);
    }
  }
  return NULL;
}

// Flags the elements from `first` on that are not zero, and returns how many it looked at.
static int64_t read_flags(const iq_view *input, int64_t first, uint8_t *flags) {
  int64_t count = iq_min(IQ_CHUNK, iq_view_count(input) - first);
  iq_convert(input->type, iq_view_at(input, first), IQ_BOOL, flags, count);
  return count;
}

static iq_status *non_zero_shapes(const iq_call *call) {
  const iq_view *input = call->inputs[0];
  int64_t found = iq_list_is_known(input) ? 0 : IQ_UNKNOWN;
  for (int64_t done = 0; input->data && done < iq_view_count(input); done += IQ_CHUNK) {
    IQ_TRY(iq_call_stopped(call));
    uint8_t flags[IQ_CHUNK];
    for (int64_t i = 0, count = read_flags(input, done, flags); i < count; i++) {
      found += flags[i] != 0;
    }
  }
  call->outputs[0]->shape = (iq_shape){2, {input->shape.rank, found}};
  return NULL;
}

static iq_status *evaluate_non_zero(const iq_call *call) {
  const iq_view *input = call->inputs[0];
  int64_t *positions = call->outputs[0]->data;
  int64_t capacity = call->outputs[0]->shape.dims[1];
  int64_t found = 0;
  for (int64_t done = 0; done < iq_view_count(input); done += IQ_CHUNK) {
    IQ_TRY(iq_call_stopped(call));
    uint8_t flags[IQ_CHUNK];
    for (int64_t i = 0, count = read_flags(input, done, flags); i < count && found < capacity;
         i++) {
      int64_t rest = done + i;
      for (int axis = input->shape.rank - 1; flags[i] && axis > 0; axis--) {
        positions[axis * capacity + found] = rest % input->shape.dims[axis];
        rest /= input->shape.dims[axis];
      }
      positions[found] = rest;
      found += flags[i] != 0;
    }
  }
  return NULL;
}

static const iq_op ops[] = {
    {"Range", 3, 3, .shape_inputs = IQ_INPUT_BIT(START) | IQ_INPUT_BIT(LIMIT) | IQ_INPUT_BIT(DELTA),
     .types = iq_all_alike, .shapes = range_shapes, .evaluate = evaluate_range,
     .cycles = iq_copying_cycles},
    {"Trilu", 1, 2, .flags = IQ_OP_MOVES_ELEMENTS, .index_inputs = IQ_INPUT_BIT(1),
     .types = iq_require_integer_lists, .shapes = trilu_shapes, .evaluate = evaluate_trilu,
     .cycles = iq_copying_cycles},
    {"OneHot", 3, 3, .shape_inputs = IQ_INPUT_BIT(1), .types = one_hot_types,
     .shapes = one_hot_shapes, .evaluate = evaluate_one_hot},
    {"NonZero", 1, 1, .shape_inputs = IQ_INPUT_BIT(0), .types = iq_gives_i64,
     .shapes = non_zero_shapes, .evaluate = evaluate_non_zero},
};

const iq_op_family iq_generate_ops = IQ_OP_FAMILY(ops);
