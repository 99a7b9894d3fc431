// Operators whose output is their input read with other strides.
#include "ops/layout/layout.h"

#include <inttypes.h>

#include "base/sizes.h"
#include "ops/lists.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"

iq_status *iq_transpose_order(iq_attributes attributes, int rank, int *out_order) {
  const iq_attribute *perm = iq_attribute_find(attributes, "perm", IQ_ATTRIBUTE_INTS);
  for (int axis = 0; axis < rank; axis++) {
    out_order[axis] = rank - 1 - axis;
  }
  if (!perm) {
    return NULL;
  }
  if (perm->count != (size_t)rank) {
    return iq_error(IQ_INVALID_ARGUMENT, "\"perm\" lists %zu axes but the input has %d",
                    perm->count, rank);
  }
  return iq_axes_read(&(iq_view){IQ_I64, {1, {rank}}, (void *)perm->data}, rank, out_order);
}

static iq_status *transpose_shapes(const iq_call *call) {
  const iq_shape *input = &call->inputs[0]->shape;
  int rank = input->rank;
  int order[IQ_MAX_RANK] = {0};
  IQ_TRY(iq_transpose_order(call->attributes, rank, order));
  call->outputs[0]->shape.rank = rank;
  for (int axis = 0; axis < rank; axis++) {
    call->outputs[0]->shape.dims[axis] = input->dims[order[axis]];
  }
  return NULL;
}

static iq_status *evaluate_transpose(const iq_call *call) {
  const iq_shape *input = &call->inputs[0]->shape;
  int order[IQ_MAX_RANK] = {0};
  IQ_TRY(iq_transpose_order(call->attributes, input->rank, order));
  int64_t strides[IQ_MAX_RANK];
  iq_shape_strides(input, strides);
  iq_walk walk;
  iq_walk_begin(&walk, 0);
  for (int axis = 0; axis < input->rank; axis++) {
    iq_walk_add_axis(&walk, input->dims[order[axis]], strides[order[axis]]);
  }
  return iq_walk_copy(&walk, call);
}

enum {
  SLICE_STARTS = 1,
  SLICE_ENDS,
  SLICE_AXES,
  SLICE_STEPS
};

typedef struct span {
  int64_t start;
  int64_t end;
  int64_t step;
} span;

static bool takes_whole_axis(span s, int64_t size) {
  if (s.step == 1) {
    return s.start == 0 && (s.end >= IQ_MAX_ELEMENTS || (iq_is_symbol(size) && s.end == size));
  }
  return s.step == -1 && (s.start == -1 || s.start >= IQ_MAX_ELEMENTS) &&
         s.end < -IQ_MAX_ELEMENTS && !iq_is_symbol(s.end);
}

static int64_t clamp_position(int64_t position, int64_t size, int64_t low, int64_t high) {
  return iq_min(iq_max(position < 0 ? position + size : position, low), high);
}

// Clamps the span to an axis of `size` elements and returns how many of them it takes.
static int64_t fit_span(span *s, int64_t size) {
  if (size < 0 || iq_is_symbol(s->start) || iq_is_symbol(s->end) || iq_is_symbol(s->step)) {
    return takes_whole_axis(*s, size) ? size : IQ_UNKNOWN;
  }
  bool backward = s->step < 0;
  s->start = clamp_position(s->start, size, 0, size - backward);
  s->end = clamp_position(s->end, size, -backward, size - backward);
  int64_t distance = backward ? s->start - s->end : s->end - s->start;
  if (distance <= 0) {
    *s = (span){0, 0, 1};
    return 0;
  }
  int64_t magnitude = backward ? -iq_max(s->step, -distance) : iq_min(s->step, distance);
  int64_t count = iq_divide_up(distance, magnitude);
  s->step = count > 1 ? s->step : 1;
  return count;
}

static iq_status *slice_axes(const iq_call *call, int64_t count, int *out_axes) {
  int rank = call->inputs[0]->shape.rank;
  if (count > rank) {
    return iq_error(IQ_INVALID_ARGUMENT, "%" PRId64 " axes are sliced but the input has %d", count,
                    rank);
  }
  for (size_t i = SLICE_STARTS; i <= SLICE_STEPS; i++) {
    IQ_TRY(iq_require_length(call, i, count));
  }
  for (int i = 0; i < count; i++) {
    out_axes[i] = i;
  }
  const iq_view *axes = iq_call_input(call, SLICE_AXES);
  return axes ? iq_axes_read(axes, rank, out_axes) : NULL;
}

iq_status *iq_slice_resolve(const iq_call *call, int64_t *out_starts, int64_t *out_steps,
                            iq_shape *out_shape) {
  const iq_view *starts = call->inputs[SLICE_STARTS];
  const iq_view *ends = call->inputs[SLICE_ENDS];
  const iq_view *axes = iq_call_input(call, SLICE_AXES);
  const iq_view *steps = iq_call_input(call, SLICE_STEPS);
  *out_shape = call->inputs[0]->shape;
  for (int axis = 0; axis < out_shape->rank; axis++) {
    out_starts[axis] = 0;
    out_steps[axis] = 1;
  }
  int64_t count = iq_view_count(axes ? axes : starts);
  bool axes_known = count >= 0 && (!axes || iq_list_is_known(axes));
  for (int64_t i = 0; axes && axes_known && i < count; i++) {
    axes_known = !iq_is_symbol(iq_view_integer(axes, i));
  }
  if (!axes_known) {
    return iq_shape_of_rank(out_shape->rank, out_shape);
  }
  int sliced[IQ_MAX_RANK] = {0};
  IQ_TRY(slice_axes(call, count, sliced));
  for (int64_t i = 0; i < count; i++) {
    int axis = sliced[i];
    if (!starts->data || !ends->data || (steps && !steps->data)) {
      out_shape->dims[axis] = IQ_UNKNOWN;
      continue;
    }
    span s = {iq_view_integer(starts, i), iq_view_integer(ends, i),
              steps ? iq_view_integer(steps, i) : 1};
    if (s.step == 0) {
      return iq_error(IQ_INVALID_ARGUMENT, "the step along axis %d is 0", axis);
    }
    out_shape->dims[axis] = fit_span(&s, out_shape->dims[axis]);
    out_starts[axis] = s.start;
    out_steps[axis] = s.step;
  }
  return NULL;
}

static iq_status *slice_shapes(const iq_call *call) {
  int64_t starts[IQ_MAX_RANK];
  int64_t steps[IQ_MAX_RANK];
  return iq_slice_resolve(call, starts, steps, &call->outputs[0]->shape);
}

static iq_status *evaluate_slice(const iq_call *call) {
  int64_t starts[IQ_MAX_RANK] = {0};
  int64_t steps[IQ_MAX_RANK] = {0};
  iq_shape shape;
  IQ_TRY(iq_slice_resolve(call, starts, steps, &shape));
  int64_t strides[IQ_MAX_RANK];
  iq_shape_strides(&call->inputs[0]->shape, strides);
  iq_walk walk;
  iq_walk_begin(&walk, 0);
  for (int axis = 0; axis < shape.rank; axis++) {
    walk.offset += starts[axis] * strides[axis];
    iq_walk_add_axis(&walk, shape.dims[axis], steps[axis] * strides[axis]);
  }
  return iq_walk_copy(&walk, call);
}

// Input 1 as a shape, with IQ_UNKNOWN where its data is not known. Its length is.
static iq_status *read_counts(const iq_call *call, iq_shape *out_counts) {
  const iq_view *list = call->inputs[1];
  IQ_TRY(iq_shape_of_rank(iq_view_count(list), out_counts));
  for (int axis = 0; list->data && axis < out_counts->rank; axis++) {
    int64_t count = iq_view_integer(list, axis);
    if (count < 0 && !iq_is_symbol(count)) {
      return iq_error(IQ_INVALID_ARGUMENT, "input 1 holds the negative size %" PRId64, count);
    }
    out_counts->dims[axis] = count;
  }
  return iq_shape_check(out_counts);
}

static iq_status *expand_shapes(const iq_call *call) {
  if (iq_view_count(call->inputs[1]) < 0) {
    return NULL;
  }
  iq_shape target;
  IQ_TRY(read_counts(call, &target));
  return iq_shape_broadcast(&call->inputs[0]->shape, &target, &call->outputs[0]->shape);
}

static iq_status *evaluate_expand(const iq_call *call) {
  iq_walk walk;
  iq_walk_begin_broadcast(&walk, &call->inputs[0]->shape, &call->outputs[0]->shape);
  return iq_walk_copy(&walk, call);
}

static iq_status *tile_shapes(const iq_call *call) {
  const iq_shape *input = &call->inputs[0]->shape;
  iq_shape *output = &call->outputs[0]->shape;
  IQ_TRY(iq_require_length(call, 1, input->rank));
  if (!call->inputs[1]->data) {
    return iq_shape_of_rank(input->rank, output);
  }
  IQ_TRY(read_counts(call, output));
  for (int axis = 0; axis < input->rank; axis++) {
    int64_t size = input->dims[axis];
    int64_t *repeats = &output->dims[axis];
    if (*repeats == 1) {
      *repeats = size;
    } else if (size != 1 && (size < 0 || *repeats < 0)) {
      *repeats = IQ_UNKNOWN;
    } else if (__builtin_mul_overflow(size, *repeats, repeats)) {
      *repeats = INT64_MAX; // which the caller refuses as too large
    }
  }
  return NULL;
}

static iq_status *evaluate_tile(const iq_call *call) {
  const iq_shape *input = &call->inputs[0]->shape;
  int64_t strides[IQ_MAX_RANK];
  iq_shape_strides(input, strides);
  iq_walk walk;
  iq_walk_begin(&walk, 0);
  for (int axis = 0; axis < input->rank; axis++) {
    iq_walk_add_axis(&walk, iq_view_integer(call->inputs[1], axis), 0);
    iq_walk_add_axis(&walk, input->dims[axis], strides[axis]);
  }
  return iq_walk_copy(&walk, call);
}

enum {
  SYMBOLIC = IQ_OP_MOVES_ELEMENTS | IQ_OP_SHAPES_FROM_SYMBOLS
};

static const iq_op ops[] = {
    {"Transpose", 1, 1, .flags = IQ_OP_MOVES_ELEMENTS, .shapes = transpose_shapes,
     .evaluate = evaluate_transpose},
    {"Slice", 3, 5, .flags = SYMBOLIC,
     .shape_inputs = IQ_INPUT_BIT(SLICE_STARTS) | IQ_INPUT_BIT(SLICE_ENDS) |
                     IQ_INPUT_BIT(SLICE_AXES) | IQ_INPUT_BIT(SLICE_STEPS),
     .types = iq_require_integer_lists, .shapes = slice_shapes, .evaluate = evaluate_slice},
    {"Expand", 2, 2, .flags = SYMBOLIC, .shape_inputs = IQ_INPUT_BIT(1),
     .types = iq_require_integer_lists, .shapes = expand_shapes, .evaluate = evaluate_expand},
    {"Tile", 2, 2, .flags = SYMBOLIC, .shape_inputs = IQ_INPUT_BIT(1),
     .types = iq_require_integer_lists, .shapes = tile_shapes, .evaluate = evaluate_tile,
     .cycles = iq_copying_cycles},
};

const iq_op_family iq_layout_ops = IQ_OP_FAMILY(ops);
