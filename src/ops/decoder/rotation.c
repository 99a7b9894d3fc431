#include "ops/decoder/rotation.h"

#include "ops/compose.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"
#include "ops/wide.h"

iq_value *iq_emit_rotation_in_parts(iq_builder *builder, iq_value *value, iq_value *cosines,
                                    iq_value *sines, bool is_interleaved) {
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
  if (value->view.type != IQ_F32) {
    return iq_emit_rotation_in_parts(builder, value, cosines, sines, is_interleaved);
  }
  return iq_emit_with(builder, "inferq.Rotation", IQ_VALUES(value, cosines, sines),
                      IQ_ATTRIBUTES(IQ_INT("interleaved", is_interleaved)));
}

static iq_status *rotation_types(const iq_call *call) {
  return call->inputs[0]->type == IQ_F32 ? iq_require_same_types(call, 3)
                                         : iq_error(IQ_UNSUPPORTED, "it takes only f32");
}

static iq_status *rotation_shapes(const iq_call *call) {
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

// Inlined with a constant `step`, so that the loop is vectorized.
static inline void turn(float *restrict to, const float *from, const float *cosines,
                        const float *sines, int64_t pairs, int64_t step) {
  int64_t gap = step == 1 ? pairs : 1;
  for (int64_t i = 0; i < pairs; i++) {
    float first = from[i * step];
    float second = from[i * step + gap];
    to[i * step] = first * cosines[i] - second * sines[i];
    to[i * step + gap] = second * cosines[i] + first * sines[i];
  }
}

static iq_status *rotate(const iq_call *call) {
  iq_shape rows = call->inputs[0]->shape;
  iq_shape angle_rows = call->inputs[1]->shape;
  int64_t size = rows.dims[--rows.rank];
  int64_t pairs = angle_rows.dims[--angle_rows.rank];
  bool is_interleaved = iq_rotation_is_interleaved(call->attributes);
  iq_share share = iq_call_share(call, iq_shape_count(&rows));
  iq_walk walk;
  iq_walk_begin_broadcast(&walk, &angle_rows, &rows);
  iq_walk_skip(&walk, share.begin);
  for (int64_t row = share.begin; row < share.end; row++) {
    IQ_TRY(iq_call_poll(call, row));
    int64_t place = iq_walk_next(&walk) * pairs;
    const float *cosines = (const float *)call->inputs[1]->data + place;
    const float *sines = (const float *)call->inputs[2]->data + place;
    const float *from = (const float *)call->inputs[0]->data + row * size;
    float *to = (float *)call->outputs[0]->data + row * size;
    if (is_interleaved) {
      turn(to, from, cosines, sines, pairs, 2);
    } else {
      turn(to, from, cosines, sines, pairs, 1);
    }
    for (int64_t i = 2 * pairs; i < size; i++) {
      to[i] = from[i];
    }
  }
  return NULL;
}

static int64_t rotation_cycles(const iq_call *call) {
  return iq_view_count(call->outputs[0]);
}

static const iq_op ops[] = {
    {"inferq.Rotation", 3, 3, .types = rotation_types, .shapes = rotation_shapes,
     .evaluate = rotate, .cycles = rotation_cycles},
};

const iq_op_family iq_rotation_ops = IQ_OP_FAMILY(ops);
