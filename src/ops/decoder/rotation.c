#include "ops/decoder/rotation.h"

#include <inttypes.h>

#include "ops/compose.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"
#include "ops/wide.h"

static iq_value *emit_columns(iq_builder *builder, iq_value *value, int64_t start, int64_t end) {
  return iq_emit_part(builder, value, 3, iq_emit_list(builder, start), iq_emit_list(builder, end));
}

static iq_value *emit_full_width(iq_builder *builder, iq_value *value, iq_value *cosines,
                                 iq_value *sines, int64_t width) {
  bool is_whole = value->view.shape.dims[3] == width;
  iq_value *own = is_whole ? value : emit_columns(builder, value, 0, width);
  iq_value *negated = iq_emit(builder, "Neg", emit_columns(builder, value, width / 2, width));
  iq_value *others =
      iq_emit_joined(builder, IQ_VALUES(negated, emit_columns(builder, value, 0, width / 2)), 3);
  own = iq_emit(builder, "Mul", own, cosines);
  iq_value *turned = iq_emit(builder, "Add", own, iq_emit(builder, "Mul", others, sines));
  return is_whole
             ? turned
             : iq_emit_joined(builder,
                              IQ_VALUES(turned, emit_columns(builder, value, width, INT64_MAX)), 3);
}

iq_value *iq_emit_rotation_in_parts(iq_builder *builder, iq_value *value, iq_value *cosines,
                                    iq_value *sines, iq_attributes attributes) {
  if (iq_rotation_width(attributes)) {
    return emit_full_width(builder, value, cosines, sines, iq_rotation_width(attributes));
  }
  bool is_interleaved = iq_rotation_is_interleaved(attributes);
  iq_value *zero = iq_emit_list(builder, 0);
  iq_value *pairs = iq_emit_size(builder, cosines, -1);
  iq_value *end = iq_emit(builder, "Add", pairs, pairs);
  iq_value *halves[2];
  for (int i = 0; i < 2; i++) {
    halves[i] = is_interleaved ? iq_emit(builder, "Slice", value, iq_emit_list(builder, i), end,
                                         iq_emit_list(builder, 3), iq_emit_list(builder, 2))
                               : iq_emit_part(builder, value, 3, i ? pairs : zero, i ? end : pairs);
  }
  iq_value *turned[2];
  for (int i = 0; i < 2; i++) {
    iq_value *own = iq_emit(builder, "Mul", halves[i], cosines);
    turned[i] =
        iq_emit(builder, i ? "Add" : "Sub", own, iq_emit(builder, "Mul", halves[!i], sines));
    turned[i] = is_interleaved ? iq_emit_unsqueezed(builder, turned[i], 4) : turned[i];
  }
  iq_value *rest = iq_emit_part(builder, value, 3, end, iq_emit_list(builder, INT64_MAX));
  if (!is_interleaved) {
    return iq_emit_joined(builder, IQ_VALUES(turned[0], turned[1], rest), 3);
  }
  iq_value *woven = iq_emit_joined(builder, (iq_values){turned, 2}, 4);
  woven = iq_emit_reshaped(builder, woven, IQ_VALUES(iq_emit_dims(builder, value, 0, 3), end));
  return iq_emit_joined(builder, IQ_VALUES(woven, rest), 3);
}

iq_value *iq_emit_rotation(iq_builder *builder, iq_value *value, iq_value *cosines, iq_value *sines,
                           bool is_interleaved) {
  iq_attributes attributes = IQ_ATTRIBUTES(IQ_INT("interleaved", is_interleaved));
  if (value->view.type != IQ_F32) {
    return iq_emit_rotation_in_parts(builder, value, cosines, sines, attributes);
  }
  return iq_emit_with(builder, "inferq.Rotation", IQ_VALUES(value, cosines, sines), attributes);
}

static iq_status *rotation_types(const iq_call *call) {
  return call->inputs[0]->type == IQ_F32 ? iq_require_same_types(call, 3)
                                         : iq_error(IQ_UNSUPPORTED, "it takes only f32");
}

static iq_status *full_width_shapes(const iq_call *call, int64_t width) {
  iq_shape turned = call->inputs[0]->shape;
  if (turned.rank != 4 || width < 0 || width % 2 != 0 || width > turned.dims[3] ||
      iq_rotation_is_interleaved(call->attributes)) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "the heads %s cannot be turned in halves of the width %" PRId64,
                    iq_shape_format(&turned).text, width);
  }
  for (size_t i = 1; i < 3; i++) {
    const iq_shape *angles = &call->inputs[i]->shape;
    if (angles->rank != 4) {
      return iq_error(IQ_INVALID_ARGUMENT, "the angles %s need 4 axes",
                      iq_shape_format(angles).text);
    }
  }
  if (width == turned.dims[3]) {
    return iq_broadcast_shapes(call);
  }
  turned.dims[3] = width;
  IQ_TRY(iq_require_fills("the cosines", &call->inputs[1]->shape, &turned));
  IQ_TRY(iq_require_fills("the sines", &call->inputs[2]->shape, &turned));
  return iq_same_shape(call);
}

static iq_status *rotation_shapes(const iq_call *call) {
  if (iq_rotation_width(call->attributes)) {
    return full_width_shapes(call, iq_rotation_width(call->attributes));
  }
  iq_shape heads = call->inputs[0]->shape;
  const iq_shape *angles = &call->inputs[1]->shape;
  if (heads.rank != 4 || angles->rank != 4 ||
      (heads.dims[3] >= 0 && angles->dims[3] > heads.dims[3] / 2)) {
    return iq_error(IQ_INVALID_ARGUMENT, "the cosines %s do not suit the heads %s",
                    iq_shape_format(angles).text, iq_shape_format(&heads).text);
  }
  heads.dims[3] = angles->dims[3];
  IQ_TRY(iq_require_fills("the cosines", angles, &heads));
  IQ_TRY(iq_require_shape(call, 2, "the sines", *angles));
  return iq_same_shape(call);
}

// An operand's element, once it is broadcast to `shape`.
static float operand_at(const iq_view *operand, const iq_shape *shape, int64_t row,
                        int64_t column) {
  int64_t index = iq_repeated_index(&operand->shape, shape, row * shape->dims[3] + column);
  return ((const float *)operand->data)[index];
}

static iq_status *rotate(const iq_call *call) {
  const iq_view *heads = call->inputs[0];
  const iq_shape *shape = &call->outputs[0]->shape;
  int64_t width = iq_rotation_width(call->attributes);
  iq_shape angles = *shape;
  angles.dims[3] = width ? width : call->inputs[1]->shape.dims[3];
  int64_t pairs = width ? width / 2 : angles.dims[3];
  bool is_interleaved = iq_rotation_is_interleaved(call->attributes);
  int64_t gap = is_interleaved ? 1 : pairs;
  for (int64_t row = 0; shape->dims[3] > 0 && row < iq_shape_product(shape, 0, 3); row++) {
    IQ_TRY(iq_call_poll(call, row));
    float *to = (float *)call->outputs[0]->data + row * shape->dims[3];
    for (int64_t i = 0; i < shape->dims[3]; i++) {
      to[i] = operand_at(heads, shape, row, i);
    }
    for (int64_t i = 0; i < 2 * pairs; i++) {
      int64_t pair = is_interleaved ? i / 2 : i % pairs;
      int64_t angle = width ? i : pair;
      float other = i / gap % 2 ? operand_at(heads, shape, row, i - gap)
                                : -operand_at(heads, shape, row, i + gap);
      to[i] = to[i] * operand_at(call->inputs[1], &angles, row, angle) +
              other * operand_at(call->inputs[2], &angles, row, angle);
    }
  }
  return NULL;
}

static const iq_op ops[] = {
    {"inferq.Rotation", 3, 3, .types = rotation_types, .shapes = rotation_shapes,
     .evaluate = rotate},
};

const iq_op_family iq_rotation_ops = IQ_OP_FAMILY(ops);
