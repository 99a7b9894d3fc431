// Concat and Split.
#include "ops/layout/join.h"

#include <inttypes.h>

#include "base/sizes.h"
#include "ops/lists.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"

static iq_status *concat_types(const iq_call *call) {
  if (!iq_attribute_find(call->attributes, "axis", IQ_ATTRIBUTE_INTS)) {
    return iq_error(IQ_INVALID_ARGUMENT, "the attribute \"axis\" is missing");
  }
  return iq_require_same_types(call, call->input_count);
}

static int64_t sum_of_sizes(int64_t a, int64_t b) {
  if (a != 0 && b != 0 && (a < 0 || b < 0)) {
    return IQ_UNKNOWN;
  }
  return iq_min(a + b, IQ_MAX_ELEMENTS + 1);
}

// The operand's size along the joined axis, or IQ_UNKNOWN if it has no such axis.
static int64_t joined_size(const iq_call *call, size_t index) {
  const iq_shape *shape = &call->inputs[index]->shape;
  int64_t axis = iq_join_axis(call->attributes);
  axis += axis < 0 ? shape->rank : 0;
  return axis >= 0 && axis < shape->rank ? shape->dims[axis] : IQ_UNKNOWN;
}

// The first operand that is sure to count, or else the first that may, or else the first.
static size_t leading_operand(const iq_call *call) {
  size_t leader = 0;
  for (size_t i = call->input_count; i-- > 0;) {
    int64_t size = joined_size(call, i);
    leader = size > 0 || (size < 0 && joined_size(call, leader) <= 0) ? i : leader;
  }
  return leader;
}

// The leader's symbols hold for the result only if it is sure to count, or if all agree.
static bool append_shape(iq_shape *whole, const iq_shape *part, int joined, bool is_leader_sure) {
  for (int axis = 0; part->rank == whole->rank && axis < whole->rank; axis++) {
    int64_t *size = &whole->dims[axis];
    if (axis == joined) {
      *size = sum_of_sizes(*size, part->dims[axis]);
    } else if (part->dims[axis] >= 0) {
      if (*size >= 0 && *size != part->dims[axis]) {
        return false;
      }
      *size = part->dims[axis];
    } else if (*size < 0 && *size != part->dims[axis] && !is_leader_sure) {
      *size = IQ_UNKNOWN;
    }
  }
  return part->rank == whole->rank;
}

// As in ONNX Runtime, an operand that is empty along the axis need not fit the others.
static iq_status *concat_shapes(const iq_call *call) {
  size_t leader = leading_operand(call);
  const iq_shape *leading = &call->inputs[leader]->shape;
  int axis = 0;
  IQ_TRY(iq_normalize_axis(iq_join_axis(call->attributes), leading->rank, &axis));
  call->outputs[0]->shape = *leading;
  for (size_t i = 0; i < call->input_count; i++) {
    const iq_shape *part = &call->inputs[i]->shape;
    if (i != leader && joined_size(call, i) != 0 &&
        !append_shape(&call->outputs[0]->shape, part, axis, leading->dims[axis] > 0)) {
      return iq_error(IQ_INVALID_ARGUMENT, "input %zu is %s and cannot join %s along axis %d", i,
                      iq_shape_format(part).text, iq_shape_format(leading).text, axis);
    }
  }
  return NULL;
}

iq_status *iq_concat_check(const iq_node *node, const iq_shape *bound) {
  const iq_shape *inferred = &node->outputs[0]->view.shape;
  bool fits = true;
  for (int axis = 0; axis < inferred->rank && axis < bound->rank; axis++) {
    fits = fits && (inferred->dims[axis] < 0 || inferred->dims[axis] == bound->dims[axis]);
  }
  if (fits || iq_shape_count(bound) == 0 || !iq_node_is(node, "Concat")) {
    return NULL;
  }
  return iq_error(IQ_INVALID_ARGUMENT, "its inputs join to %s, but an empty one fixes that as %s",
                  iq_shape_format(bound).text, iq_shape_format(inferred).text);
}

static size_t row_bytes(const iq_view *view, int axis) {
  return (size_t)iq_shape_product(&view->shape, axis, view->shape.rank) * iq_type_size(view->type);
}

// Copies every part into the whole, or out of it.
static iq_status *copy_parts(const iq_call *call, bool joins) {
  const iq_view *whole = joins ? call->outputs[0] : call->inputs[0];
  int axis = 0;
  IQ_TRY(iq_normalize_axis(iq_join_axis(call->attributes), whole->shape.rank, &axis));
  int64_t rows = iq_shape_product(&whole->shape, 0, axis);
  size_t pitch = row_bytes(whole, axis);
  char *column = whole->data;
  for (size_t i = 0; i < (joins ? call->input_count : call->output_count); i++) {
    const iq_view *part = joins ? call->inputs[i] : call->outputs[i];
    size_t bytes = iq_view_count(part) > 0 ? row_bytes(part, axis) : 0;
    for (int64_t row = 0; bytes > 0 && row < rows; row++) {
      IQ_TRY(iq_call_poll(call, row));
      char *in_whole = column + row * pitch;
      char *in_part = (char *)part->data + row * bytes;
      IQ_TRY(iq_copy_bytes(call, joins ? in_whole : in_part, joins ? in_part : in_whole, bytes));
    }
    column += bytes;
  }
  return NULL;
}

static iq_status *evaluate_concat(const iq_call *call) {
  return copy_parts(call, true);
}

static iq_status *evaluate_split(const iq_call *call) {
  return copy_parts(call, false);
}

static iq_status *split_shapes(const iq_call *call) {
  const iq_shape *input = &call->inputs[0]->shape;
  const iq_view *sizes = iq_call_input(call, 1);
  int64_t count = (int64_t)call->output_count;
  int axis = 0;
  IQ_TRY(iq_normalize_axis(iq_join_axis(call->attributes), call->inputs[0]->shape.rank, &axis));
  IQ_TRY(iq_require_length(call, 1, count));
  if (iq_attribute_int(call->attributes, "num_outputs", count) != count) {
    return iq_error(IQ_INVALID_ARGUMENT, "\"num_outputs\" is not the %" PRId64 " it has", count);
  }
  int64_t whole = input->dims[axis];
  int64_t total = 0;
  for (int64_t i = 0; i < count; i++) {
    int64_t size = IQ_UNKNOWN;
    if (sizes && sizes->data) {
      size = iq_view_integer(sizes, i);
      if ((size < 0 && !iq_is_symbol(size)) || size > IQ_MAX_ELEMENTS) {
        return iq_error(IQ_INVALID_ARGUMENT, "part %" PRId64 " has the size %" PRId64, i, size);
      }
    } else if (!sizes && whole >= 0) {
      size = iq_min(iq_divide_up(whole, count), whole - total);
    }
    call->outputs[i]->shape = *input;
    call->outputs[i]->shape.dims[axis] = size;
    total = sum_of_sizes(total, size);
  }
  if (whole >= 0 && total >= 0 && total != whole) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "the parts add up to %" PRId64 " but axis %d of %s does not", total, axis,
                    iq_shape_format(input).text);
  }
  return NULL;
}

static const iq_op ops[] = {
    {"Concat", 1, IQ_ANY_COUNT, .flags = IQ_OP_MOVES_ELEMENTS, .types = concat_types,
     .shapes = concat_shapes, .evaluate = evaluate_concat},
    {"Split", 1, 2, IQ_ANY_COUNT, .flags = IQ_OP_MOVES_ELEMENTS | IQ_OP_SHAPES_FROM_SYMBOLS,
     .shape_inputs = IQ_INPUT_BIT(1), .types = iq_require_integer_lists, .shapes = split_shapes,
     .evaluate = evaluate_split},
};

const iq_op_family iq_join_ops = IQ_OP_FAMILY(ops);
