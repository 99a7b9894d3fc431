// Puts LayerNormalization and RMS normalization back together.
#include <math.h>

#include "ops/core/reduce.h"
#include "ops/nn/normalization.h"
#include "ops/support.h"
#include "passes/fuse/scaling.h"
#include "passes/match.h"
#include "passes/rules.h"

// The first axis of a mean that covers all later ones and keeps them, or IQ_UNKNOWN.
static int first_averaged_axis(const iq_node *mean) {
  const iq_value *axes = iq_operand(mean, 1);
  bool reduced[IQ_MAX_RANK] = {false};
  iq_node_call storage;
  if (!iq_gives_floats(mean) || !iq_reduce_attributes_of(mean->attributes).keeps_axes ||
      (axes && !axes->constant) ||
      !iq_succeeds(iq_reduce_axes(iq_call_of(mean, &storage), reduced))) {
    return IQ_UNKNOWN;
  }
  int first = IQ_UNKNOWN;
  for (int axis = 0; axis < mean->inputs[0]->view.shape.rank; axis++) {
    if (first >= 0 && !reduced[axis]) {
      return IQ_UNKNOWN;
    }
    first = first < 0 && reduced[axis] ? axis : first;
  }
  return first;
}

static iq_value *under_root(const iq_value *value) {
  return iq_operand(iq_only_made_by(value, "Sqrt"), 0);
}

// The x of 1 / sqrt(x), or null.
static iq_value *under_inverse_root(const iq_value *value) {
  const iq_node *power = iq_only_made_by(value, "Pow");
  const iq_node *quotient = iq_only_made_by(value, "Div");
  if (iq_scalar_is(iq_operand(power, 1), -0.5)) {
    return iq_operand(power, 0);
  }
  if (iq_scalar_is(iq_operand(quotient, 0), 1)) {
    return under_root(iq_operand(quotient, 1));
  }
  return under_root(iq_operand(iq_only_made_by(value, "Reciprocal"), 0));
}

// Gives a constant the shape of the normalized axes, which is the form that devices expect.
static iq_value *emit_filled(iq_builder *builder, iq_value *value, const iq_shape *shape,
                             int axis) {
  iq_value *sizes = iq_emit_integers(builder, shape->dims + axis, (size_t)(shape->rank - axis));
  return iq_emit(builder, "Reshape", iq_emit(builder, "Expand", value, sizes), sizes);
}

// The x of x - mean(x), if the mean is over the axes from `axis` on. Else null.
static iq_value *before_centering(const iq_value *value, int axis) {
  const iq_node *difference = iq_made_by(value, "Sub");
  const iq_node *mean = iq_made_by(iq_operand(difference, 1), "ReduceMean");
  bool matches = mean && mean->inputs[0] == difference->inputs[0];
  return matches && first_averaged_axis(mean) == axis ? mean->inputs[0] : NULL;
}

// The node divides `value` by the root of `radicand`.
static iq_value *fuse(iq_builder *builder, iq_node *node, iq_value *value,
                      const iq_value *radicand) {
  iq_affine epsilon;
  if (!iq_match_scalar_affine(iq_only_made_by(radicand, "Add"), &epsilon)) {
    return NULL;
  }
  const iq_node *mean_square = iq_only_made_by(epsilon.input, "ReduceMean");
  const iq_node *square = iq_only_made_by(iq_operand(mean_square, 0), "Mul");
  if (iq_operand(square, 0) != value || iq_operand(square, 1) != value) {
    return NULL;
  }
  const iq_shape *shape = &value->view.shape;
  int axis = first_averaged_axis(mean_square);
  if (axis < 0 || shape->rank != node->outputs[0]->view.shape.rank) {
    node->note = "not a fused normalization: the mean square is not over the last axes";
    return NULL;
  }
  iq_value *uncentered = before_centering(value, axis);
  iq_value *scale = iq_emit_scalar(builder, IQ_F32, 1);
  if (iq_shape_product(shape, axis, shape->rank) > 0) {
    scale = emit_filled(builder, scale, shape, axis);
  }
  return iq_emit_with(builder, uncentered ? "LayerNormalization" : "inferq.RMSNorm",
                      IQ_VALUES(uncentered ? uncentered : value, scale),
                      IQ_ATTRIBUTES(IQ_INT("axis", axis - shape->rank),
                                    IQ_FLOAT("epsilon", (float)iq_affine_shift(&epsilon, 0))));
}

iq_value *iq_fuse_layer_normalization(iq_rewriter *rewriter, iq_node *node) {
  if (iq_node_is(node, "Div")) {
    return fuse(&rewriter->builder, node, node->inputs[0], under_root(node->inputs[1]));
  }
  iq_value *fused = NULL;
  for (size_t side = 0; !fused && iq_node_is(node, "Mul") && side < 2; side++) {
    fused = fuse(&rewriter->builder, node, node->inputs[side],
                 under_inverse_root(node->inputs[1 - side]));
  }
  return fused;
}

// Whether the value is a constant that is the same for every row.
static bool is_row_constant(const iq_value *value, const iq_shape *shape, int axis) {
  const iq_shape *own = &value->view.shape;
  return value->constant && iq_shape_product(own, 0, own->rank - (shape->rank - axis)) == 1;
}

// The constants may have different shapes, so their largest elements stand for all.
static bool keeps_parameters(const iq_value *scale, const iq_value *bias, const iq_affine *affine) {
  double old = bias ? iq_largest_magnitude(&bias->view) : 0;
  bool keeps = iq_is_small_bias(old) && iq_scaling_keeps_range(&scale->view, affine);
  for (int64_t i = 0; keeps && i < affine->count; i++) {
    keeps = iq_is_small_bias(old * fabs(iq_affine_factor(affine, i)) +
                             fabs(iq_affine_shift(affine, i)));
  }
  return keeps;
}

static const iq_node *only_normalized_by(const iq_value *value) {
  const iq_node *node = iq_only_made_by(value, "LayerNormalization");
  return node ? node : iq_only_made_by(value, "inferq.RMSNorm");
}

iq_value *iq_fold_after_normalization(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_affine affine;
  const iq_node *normalization =
      iq_match_affine(node, &affine) ? only_normalized_by(affine.input) : NULL;
  const iq_shape *shape = &node->outputs[0]->view.shape;
  int axis = 0;
  if (!normalization || !iq_succeeds(iq_normalize_axis(iq_norm_axis(normalization->attributes),
                                                       shape->rank, &axis))) {
    return NULL;
  }
  iq_value *scale = normalization->inputs[1];
  iq_value *bias = iq_node_input(normalization, 2);
  if (iq_shape_product(shape, axis, shape->rank) <= 0 || !is_row_constant(scale, shape, axis) ||
      (bias && !is_row_constant(bias, shape, axis)) ||
      !is_row_constant(affine.constant, shape, axis) || !keeps_parameters(scale, bias, &affine)) {
    return NULL;
  }
  if (affine.shifts) {
    bias = bias ? bias : iq_emit_scalar(builder, IQ_F32, -0.0);
  } else {
    scale = iq_emit(builder, node->op->name, scale, affine.constant);
  }
  scale = emit_filled(builder, scale, shape, axis);
  if (bias) {
    bias = iq_emit(builder, node->op->name, bias, affine.constant);
    bias = emit_filled(builder, bias, shape, axis);
  }
  builder->name = normalization->name;
  iq_value *operands[] = {normalization->inputs[0], scale, bias};
  return iq_emit_with(builder, normalization->op->name, (iq_values){operands, bias ? 3 : 2},
                      normalization->attributes);
}
