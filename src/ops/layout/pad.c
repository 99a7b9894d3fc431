#include "ops/layout/pad.h"

#include <inttypes.h>
#include <string.h>

#include "base/sizes.h"
#include "ops/ml/lists.h"
#include "ops/registry.h"
#include "ops/walk.h"

enum {
  PADS = 1,
  VALUE,
  AXES
};

typedef enum pad_mode {
  CONSTANT,
  EDGE,
  REFLECT,
  WRAP,
} pad_mode;

typedef struct padding {
  pad_mode mode;
  int64_t begins[IQ_MAX_RANK];
  int64_t ends[IQ_MAX_RANK];
  int last_axis; // after it, none is padded
} padding;

static iq_status *read_mode(const iq_call *call, pad_mode *out_mode) {
  static const char *const names[] = {"constant", "edge", "reflect", "wrap"};
  const char *name = iq_attribute_string(call->attributes, "mode", "constant");
  for (size_t i = 0; i < IQ_COUNT_OF(names); i++) {
    if (strcmp(name, names[i]) == 0) {
      *out_mode = (pad_mode)i;
      return NULL;
    }
  }
  return iq_error(IQ_UNSUPPORTED, "the mode \"%s\" is not constant, edge, reflect or wrap", name);
}

static bool is_possible_amount(int64_t amount) {
  return amount >= -IQ_MAX_ELEMENTS && amount <= IQ_MAX_ELEMENTS;
}

iq_status *iq_pad_amounts(const iq_call *call, int64_t *out_begins, int64_t *out_ends) {
  int rank = call->inputs[0]->shape.rank;
  const iq_view *list = iq_call_input(call, AXES);
  int axes[IQ_MAX_RANK] = {0};
  for (int axis = 0; axis < rank; axis++) {
    axes[axis] = axis;
    out_begins[axis] = 0;
    out_ends[axis] = 0;
  }
  IQ_TRY(list ? iq_axes_read(list, rank, axes) : NULL);
  int64_t count = list ? iq_view_count(list) : rank;
  IQ_TRY(iq_require_length(call, PADS, 2 * count));
  for (int64_t i = 0; i < count; i++) {
    out_begins[axes[i]] = iq_view_integer(call->inputs[PADS], i);
    out_ends[axes[i]] = iq_view_integer(call->inputs[PADS], count + i);
    if (!is_possible_amount(out_begins[axes[i]]) || !is_possible_amount(out_ends[axes[i]])) {
      return iq_error(IQ_INVALID_ARGUMENT, "the padding of axis %d is past 2^40", axes[i]);
    }
  }
  return NULL;
}

static iq_status *read_padding(const iq_call *call, padding *out_padding) {
  IQ_TRY(read_mode(call, &out_padding->mode));
  return iq_pad_amounts(call, out_padding->begins, out_padding->ends);
}

// How many elements are left once negative amounts have removed theirs.
static int64_t kept_size(const padding *p, const iq_shape *input, int axis) {
  return input->dims[axis] + iq_min(p->begins[axis], 0) + iq_min(p->ends[axis], 0);
}

static iq_status *pad_types(const iq_call *call) {
  const iq_view *value = iq_call_input(call, VALUE);
  if (value && value->type != call->inputs[0]->type) {
    return iq_error(IQ_INVALID_ARGUMENT, "the constant is %s but input 0 is %s",
                    iq_type_name(value->type), iq_type_name(call->inputs[0]->type));
  }
  pad_mode mode = CONSTANT;
  IQ_TRY(read_mode(call, &mode));
  return iq_require_integer_lists(call);
}

static iq_status *pad_shapes(const iq_call *call) {
  const iq_shape *input = &call->inputs[0]->shape;
  const iq_view *axes = iq_call_input(call, AXES);
  iq_shape *output = &call->outputs[0]->shape;
  IQ_TRY(iq_require_length(call, VALUE, 1));
  IQ_TRY(iq_shape_of_rank(input->rank, output));
  if (!iq_list_is_known(call->inputs[PADS]) || (axes && !iq_list_is_known(axes))) {
    return NULL;
  }
  padding p = {0};
  IQ_TRY(read_padding(call, &p));
  for (int axis = 0; axis < input->rank; axis++) {
    int64_t added = p.begins[axis] + p.ends[axis];
    if (input->dims[axis] < 0) {
      output->dims[axis] = added == 0 ? input->dims[axis] : IQ_UNKNOWN;
      continue;
    }
    int64_t size = input->dims[axis] + added;
    if (size < 0 || (size > 0 && p.mode != CONSTANT && kept_size(&p, input, axis) <= 0)) {
      return iq_error(IQ_INVALID_ARGUMENT,
                      "axis %d of %s is too short to pad by %" PRId64 " and %" PRId64, axis,
                      iq_shape_format(input).text, p.begins[axis], p.ends[axis]);
    }
    output->dims[axis] = size;
  }
  return NULL;
}

// Where a position outside the `size` kept elements reads from, or -1 for the constant.
static int64_t folded_position(pad_mode mode, int64_t position, int64_t size) {
  if (mode == CONSTANT) {
    return -1;
  }
  if (mode == EDGE || size == 1) {
    return position < 0 ? 0 : size - 1;
  }
  int64_t period = mode == WRAP ? size : 2 * (size - 1);
  int64_t phase = (position % period + period) % period;
  return phase < size ? phase : period - phase;
}

int64_t iq_pad_locate(const iq_call *call, int axis, int64_t index) {
  padding p = {0};
  iq_status_free(read_padding(call, &p));
  int64_t kept = kept_size(&p, &call->inputs[0]->shape, axis);
  int64_t position = index - iq_max(p.begins[axis], 0);
  position = position >= 0 && position < kept ? position : folded_position(p.mode, position, kept);
  return position < 0 ? -1 : position + iq_max(-p.begins[axis], 0);
}

// Fills the output's block at `to`, which spans `axis` and those after it, from the input's.
static iq_status *pad_block(const iq_call *call, const padding *p, int axis, int64_t from,
                            int64_t to) {
  static const int64_t zero;
  const iq_view *input = call->inputs[0];
  const iq_view *output = call->outputs[0];
  const iq_view *value = iq_call_input(call, VALUE);
  size_t size = iq_type_size(input->type);
  int rank = input->shape.rank;
  if (axis == rank) {
    memcpy(iq_view_at(output, to), iq_view_at(input, from), size);
    return NULL;
  }
  int64_t from_stride = iq_shape_product(&input->shape, axis + 1, rank);
  int64_t to_stride = iq_shape_product(&output->shape, axis + 1, rank);
  int64_t kept = kept_size(p, &input->shape, axis);
  from += iq_min(iq_max(-p->begins[axis], 0), input->shape.dims[axis]) * from_stride;
  for (int64_t i = 0; i < output->shape.dims[axis]; i++) {
    IQ_TRY(iq_call_poll(call, i));
    int64_t position = i - iq_max(p->begins[axis], 0);
    int64_t source =
        position >= 0 && position < kept ? position : folded_position(p->mode, position, kept);
    if (source < 0) {
      int64_t run = iq_min(position < 0 ? -position : INT64_MAX, output->shape.dims[axis] - i);
      IQ_TRY(iq_fill(call, iq_view_at(output, to + i * to_stride), value ? value->data : &zero,
                     run * to_stride, size));
      i += run - 1;
    } else if (axis >= p->last_axis && position == 0) {
      IQ_TRY(iq_copy_bytes(call, iq_view_at(output, to + i * to_stride), iq_view_at(input, from),
                           (size_t)(kept * to_stride) * size));
      i += kept - 1;
    } else {
      IQ_TRY(pad_block(call, p, axis + 1, from + source * from_stride, to + i * to_stride));
    }
  }
  return NULL;
}

static iq_status *evaluate_pad(const iq_call *call) {
  padding p = {0};
  IQ_TRY(read_padding(call, &p));
  for (int axis = 0; axis < call->inputs[0]->shape.rank; axis++) {
    p.last_axis = p.begins[axis] || p.ends[axis] ? axis : p.last_axis;
  }
  return pad_block(call, &p, 0, 0, 0);
}

static const iq_op ops[] = {
    {"Pad", 2, 4, .flags = IQ_OP_MOVES_ELEMENTS,
     .shape_inputs = IQ_INPUT_BIT(PADS) | IQ_INPUT_BIT(AXES), .types = pad_types,
     .shapes = pad_shapes, .evaluate = evaluate_pad},
};

const iq_op_family iq_pad_ops = IQ_OP_FAMILY(ops);
