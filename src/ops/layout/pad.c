#include "ops/layout/pad.h"

#include <inttypes.h>
#include <string.h>

#include "base/sizes.h"
#include "ops/lists.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"

enum {
  PADS = 1,
  VALUE,
  AXES
};

static iq_status *read_mode(const iq_call *call, int *out_mode) {
  return iq_read_choice(call->attributes, "mode", IQ_CHOICES("constant", "edge", "reflect", "wrap"),
                        out_mode);
}

static bool is_possible_amount(int64_t amount) {
  return amount >= -IQ_MAX_ELEMENTS && amount <= IQ_MAX_ELEMENTS;
}

iq_status *iq_padding_read(const iq_call *call, iq_padding *out_padding) {
  const iq_shape *input = &call->inputs[0]->shape;
  const iq_view *list = iq_call_input(call, AXES);
  iq_padding *p = out_padding;
  int mode = 0;
  IQ_TRY(read_mode(call, &mode));
  *p = (iq_padding){(iq_pad_mode)mode};
  int axes[IQ_MAX_RANK] = {0};
  IQ_TRY(list ? iq_axes_read(list, input->rank, axes) : NULL);
  int64_t count = list ? iq_view_count(list) : input->rank;
  IQ_TRY(iq_require_length(call, PADS, 2 * count));
  for (int i = 0; i < count; i++) {
    int axis = list ? axes[i] : i;
    p->begins[axis] = iq_view_integer(call->inputs[PADS], i);
    p->ends[axis] = iq_view_integer(call->inputs[PADS], count + i);
    if (!is_possible_amount(p->begins[axis]) || !is_possible_amount(p->ends[axis])) {
      return iq_error(IQ_INVALID_ARGUMENT, "the padding of axis %d is past 2^40", axis);
    }
  }
  for (int axis = 0; axis < input->rank; axis++) {
    p->kept[axis] = input->dims[axis] + iq_min(p->begins[axis], 0) + iq_min(p->ends[axis], 0);
    p->last_axis = p->begins[axis] || p->ends[axis] ? axis : p->last_axis;
  }
  return NULL;
}

static iq_status *pad_types(const iq_call *call) {
  const iq_view *value = iq_call_input(call, VALUE);
  if (value && value->type != call->inputs[0]->type) {
    return iq_error(IQ_INVALID_ARGUMENT, "the constant is %s but input 0 is %s",
                    iq_type_name(value->type), iq_type_name(call->inputs[0]->type));
  }
  IQ_TRY(read_mode(call, &(int){0}));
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
  iq_padding p;
  IQ_TRY(iq_padding_read(call, &p));
  for (int axis = 0; axis < input->rank; axis++) {
    int64_t added = p.begins[axis] + p.ends[axis];
    if (input->dims[axis] < 0) {
      output->dims[axis] = added == 0 ? input->dims[axis] : IQ_UNKNOWN;
      continue;
    }
    int64_t size = input->dims[axis] + added;
    if (size < 0 || (size > 0 && p.mode != IQ_PAD_CONSTANT && p.kept[axis] <= 0)) {
      return iq_error(IQ_INVALID_ARGUMENT,
                      "axis %d of %s is too short to pad by %" PRId64 " and %" PRId64, axis,
                      iq_shape_format(input).text, p.begins[axis], p.ends[axis]);
    }
    output->dims[axis] = size;
  }
  return NULL;
}

int64_t iq_pad_locate(const iq_padding *padding, int axis, int64_t index) {
  int64_t size = padding->kept[axis];
  int64_t skipped = iq_max(-padding->begins[axis], 0);
  int64_t position = index - iq_max(padding->begins[axis], 0);
  if (position >= 0 && position < size) {
    return skipped + position;
  }
  if (padding->mode == IQ_PAD_CONSTANT) {
    return -1;
  }
  if (padding->mode == IQ_PAD_EDGE || size <= 1) {
    return skipped + (position < 0 ? 0 : size - 1);
  }
  int64_t period = padding->mode == IQ_PAD_WRAP ? size : 2 * (size - 1);
  int64_t phase = (position % period + period) % period;
  return skipped + (phase < size ? phase : period - phase);
}

// Fills the output's block at `to`, which spans `axis` and those after it, from the input's.
static iq_status *pad_block(const iq_call *call, const iq_padding *p, int axis, int64_t from,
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
  int64_t kept = p->kept[axis];
  for (int64_t i = 0; i < output->shape.dims[axis]; i++) {
    IQ_TRY(iq_call_poll(call, i));
    int64_t position = i - iq_max(p->begins[axis], 0);
    int64_t source = iq_pad_locate(p, axis, i);
    if (source < 0) {
      int64_t run = iq_min(position < 0 ? -position : INT64_MAX, output->shape.dims[axis] - i);
      IQ_TRY(iq_fill(call, iq_view_at(output, to + i * to_stride), value ? value->data : &zero,
                     run * to_stride, size));
      i += run - 1;
    } else if (axis >= p->last_axis && position == 0) {
      IQ_TRY(iq_copy_bytes(call, iq_view_at(output, to + i * to_stride),
                           iq_view_at(input, from + source * from_stride),
                           (size_t)(kept * to_stride) * size));
      i += kept - 1;
    } else {
      IQ_TRY(pad_block(call, p, axis + 1, from + source * from_stride, to + i * to_stride));
    }
  }
  return NULL;
}

static iq_status *evaluate_pad(const iq_call *call) {
  iq_padding p;
  IQ_TRY(iq_padding_read(call, &p));
  return pad_block(call, &p, 0, 0, 0);
}

static const iq_op ops[] = {
    {"Pad", 2, 4, .flags = IQ_OP_MOVES_ELEMENTS,
     .shape_inputs = IQ_INPUT_BIT(PADS) | IQ_INPUT_BIT(AXES), .types = pad_types,
     .shapes = pad_shapes, .evaluate = evaluate_pad},
};

const iq_op_family iq_pad_ops = IQ_OP_FAMILY(ops);
