// Turns decomposed dequantization into DequantizeLinear. A Cast becomes one with the scale 1,
// which then absorbs the Sub and the Mul that follow.
#include <math.h>

#include "base/sizes.h"
#include "ops/compose.h"
#include "passes/quant/quantized.h"
#include "passes/rules.h"

// The DequantizeLinear that makes the value with the scale 1, or null.
static const iq_node *unscaled_levels(const iq_value *value) {
  const iq_node *node = iq_made_by(value, "DequantizeLinear");
  double scale = 0;
  bool matches = iq_gives_floats(node) && iq_type_is_byte(node->inputs[0]->view.type) &&
                 node->inputs[1]->view.type == IQ_F32 && iq_is_uniform(node->inputs[1], &scale);
  return matches && scale == 1 ? node : NULL;
}

// IR writes QuantizeLinear as a FakeQuantize onto whole numbers and a cast, which changes nothing.
static iq_value *skip_exact_cast(const iq_value *bytes) {
  iq_value *floats = iq_operand(iq_made_by(bytes, "Cast"), 0);
  iq_levels own;
  bool exact = iq_read_levels(unscaled_levels(floats), &own) &&
               own.lowest - own.zero_point == iq_levels_of(bytes->view.type).lowest;
  return exact ? floats : NULL;
}

iq_value *iq_dequantize_cast(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  if (!iq_node_is(node, "Cast") || !iq_gives_floats(node) ||
      !iq_type_is_byte(node->inputs[0]->view.type)) {
    return NULL;
  }
  const iq_value *table = iq_operand(iq_made_by(node->inputs[0], "Gather"), 0);
  if (!node->inputs[0]->constant && !(table && table->constant)) {
    return skip_exact_cast(node->inputs[0]);
  }
  // A zero point's cast is left to be folded, and rows with parameters of their own stay as they
  // are.
  const iq_use *use = node->outputs[0]->uses;
  if (!use ||
      !(iq_node_is(use->node, "Mul") || (iq_node_is(use->node, "Sub") && use->index == 0)) ||
      (table && iq_view_count(&use->node->inputs[1 - use->index]->view) != 1)) {
    return NULL;
  }
  return iq_emit(builder, "DequantizeLinear", node->inputs[0], iq_emit_scalar(builder, IQ_F32, 1));
}

// Matches a constant step along one axis. Only weights may have more than one parameter.
static bool match_step(const iq_node *node, iq_affine *out_step, int *out_axis) {
  if (!iq_match_affine(node, out_step) || !iq_made_by(out_step->input, "DequantizeLinear")) {
    return false;
  }
  const iq_shape *shape = &out_step->input->view.shape;
  *out_axis = iq_varying_axis(out_step->constant, shape);
  bool allowed = iq_quantized_weights(out_step->input) ||
                 (unscaled_levels(out_step->input) && out_step->count == 1 &&
                  iq_affine_factor(out_step, 0) > 0);
  return allowed && iq_varies_only_along(out_step->constant, shape, *out_axis) &&
         iq_affine_is_finite(out_step);
}

// Whether the zero point is still one of the levels once it has taken in the shift.
static bool has_whole_zero_points(const iq_affine *shift, const iq_levels *own) {
  bool whole = true;
  for (int64_t i = 0; whole && i < shift->count; i++) {
    double level = own->zero_point - iq_affine_shift(shift, i);
    whole = level == rint(level) && level >= own->lowest && level <= own->highest;
  }
  return whole;
}

// Those zero points, in the type and the shape of `form`. `shift` may be null.
static iq_value *emit_zero_points(iq_builder *builder, iq_view form, const iq_affine *shift,
                                  const iq_levels *own) {
  iq_value *zero_points = iq_emit_constant(builder, &form);
  for (int64_t i = 0; !builder->status && i < iq_view_count(&form); i++) {
    double level = own->zero_point - (shift ? iq_affine_shift(shift, i) : 0);
    iq_store_float(form.type, zero_points->view.data, i, level);
  }
  return zero_points;
}

iq_value *iq_absorb_zero_point(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_affine step;
  int axis = 0;
  iq_levels own;
  if (!match_step(node, &step, &axis) || !step.shifts ||
      !iq_read_levels(unscaled_levels(step.input), &own) || !has_whole_zero_points(&step, &own)) {
    return NULL;
  }
  iq_value *const *inputs = step.input->producer->inputs;
  iq_view form = {inputs[0]->view.type, {1, {step.count}}};
  return iq_emit_scaled_levels(builder, inputs[0], inputs[1],
                               emit_zero_points(builder, form, &step, &own), axis);
}

iq_value *iq_absorb_scale(iq_rewriter *rewriter, iq_node *node) {
  iq_affine step;
  int axis = 0;
  if (!match_step(node, &step, &axis) || step.shifts) {
    return NULL;
  }
  return iq_emit_rescaled(rewriter, step.input, axis, &step);
}

// Whether a constant has one element, or one for each group of [columns, groups, group size].
static bool is_by_group(const iq_value *constant, const iq_shape *shape) {
  return iq_view_count(&constant->view) == 1 ||
         iq_shape_equal(&constant->view.shape, &(iq_shape){3, {shape->dims[0], shape->dims[1], 1}});
}

// MatMulNBits and compressed IR both have Transpose(Reshape((levels - zero points) * scales)).
iq_value *iq_dequantize_groups(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  const iq_value *weights = iq_node_is(node, "MatMul") ? node->inputs[1] : NULL;
  const iq_node *reshape = iq_made_by(iq_operand(iq_made_by(weights, "Transpose"), 0), "Reshape");
  iq_affine scale;
  iq_affine shift;
  if (!iq_match_affine(iq_made_by(iq_operand(reshape, 0), "Mul"), &scale)) {
    return NULL;
  }
  bool shifts = iq_match_affine(iq_made_by(scale.input, "Sub"), &shift);
  const iq_node *dequantize = iq_quantized_weights(shifts ? shift.input : scale.input);
  const iq_shape *shape = &scale.input->view.shape;
  iq_levels own;
  // A Transpose that changed nothing would be gone.
  if (!iq_read_levels(dequantize, &own) || own.scale != 1 || shape->rank != 3 ||
      iq_shape_count(shape) <= 0 || scale.count == 1 ||
      !iq_shape_equal(&weights->view.shape,
                      &(iq_shape){2, {shape->dims[1] * shape->dims[2], shape->dims[0]}}) ||
      !is_by_group(scale.constant, shape) ||
      (shifts && (!is_by_group(shift.constant, shape) || !has_whole_zero_points(&shift, &own))) ||
      !iq_rewriter_spend(rewriter, (size_t)(shape->dims[0] * shape->dims[1]))) {
    return NULL;
  }
  iq_view form = {dequantize->inputs[0]->view.type, scale.constant->view.shape};
  iq_value *parts[] = {dequantize->inputs[0], scale.constant,
                       emit_zero_points(builder, form, shifts ? &shift : NULL, &own)};
  for (size_t i = 0; i < IQ_COUNT_OF(parts); i++) {
    parts[i] = iq_emit(builder, "Reshape", parts[i], iq_emit_list(builder, shape->dims[0], -1));
    parts[i] = iq_emit_permuted(builder, parts[i], 1, 0);
  }
  iq_value *floats =
      iq_emit_with(builder, "DequantizeLinear", (iq_values){parts, IQ_COUNT_OF(parts)},
                   IQ_ATTRIBUTES(IQ_INT("axis", 0), IQ_INT("block_size", shape->dims[2])));
  return iq_emit_copy(rewriter, node, 1, floats);
}
