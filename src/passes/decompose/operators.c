// Elementwise operators, reductions and products of vectors in terms of simpler ones. This comes
// after the fusions, whose patterns hold some of these operators.
#include <float.h>
#include <math.h>

#include "base/sizes.h"
#include "ops/compose.h"
#include "ops/core/generate.h"
#include "ops/core/reduce.h"
#include "ops/core/unary.h"
#include "ops/decoder/rotation.h"
#include "ops/nn/normalization.h"
#include "ops/nn/softmax.h"
#include "passes/decompose/decompose.h"
#include "passes/match.h"

// For fewer elements one plain evaluation is quicker than several steps.
enum {
  LEAST_ELEMENTS = 1024
};

typedef iq_value *decomposition(iq_builder *builder, const iq_node *node);

// As a variance is, once it has its epsilon.
static bool is_padded_mean_square(const iq_value *value) {
  iq_affine epsilon;
  if (!iq_match_scalar_affine(value->producer, &epsilon) || iq_affine_shift(&epsilon, 0) <= 0) {
    return false;
  }
  const iq_node *square = iq_made_by(iq_operand(iq_made_by(epsilon.input, "ReduceMean"), 0), "Mul");
  return square && square->inputs[0] == square->inputs[1];
}

// Unlike a square root, a power of a half makes 0 of -0 and infinity of minus infinity.
static iq_value *emit_half_power(iq_builder *builder, iq_value *x) {
  iq_value *root = iq_emit(builder, "Sqrt", x);
  if (is_padded_mean_square(x)) {
    return root;
  }
  iq_type type = x->view.type;
  return iq_emit(builder, "Where",
                 iq_emit(builder, "Equal", x, iq_emit_scalar(builder, type, -INFINITY)),
                 iq_emit_scalar(builder, type, INFINITY), iq_emit(builder, "Abs", root));
}

static iq_value *decompose_power(iq_builder *builder, const iq_node *node) {
  iq_value *x = node->inputs[0];
  double exponent = 0;
  if (!iq_is_scalar(node->inputs[1], &exponent) ||
      !iq_shape_equal(&x->view.shape, &node->outputs[0]->view.shape)) {
    return NULL;
  }
  if (fabs(exponent) == 0.5) {
    iq_value *root = emit_half_power(builder, x);
    return exponent > 0 ? root : iq_emit(builder, "Reciprocal", root);
  }
  if (exponent != 2 && exponent != 3 && exponent != 4) {
    return NULL;
  }
  iq_value *square = iq_emit(builder, "Mul", x, x);
  return exponent == 2 ? square : iq_emit(builder, "Mul", square, exponent == 3 ? x : square);
}

static iq_value *decompose_norm(iq_builder *builder, const iq_node *node) {
  iq_value *x = node->inputs[0];
  x = iq_node_is(node, "ReduceL1") ? iq_emit(builder, "Abs", x) : iq_emit(builder, "Mul", x, x);
  x = iq_emit_with(builder, "ReduceSum", IQ_VALUES(x, iq_node_input(node, 1)), node->attributes);
  return iq_node_is(node, "ReduceL2") ? iq_emit(builder, "Sqrt", x) : x;
}

static iq_value *decompose_log_sum(iq_builder *builder, const iq_node *node) {
  iq_value *x = node->inputs[0];
  iq_value *axes = iq_node_input(node, 1);
  iq_value *shift = NULL;
  if (iq_node_is(node, "ReduceLogSumExp")) {
    int64_t skips = iq_reduce_attributes_of(node->attributes).needs_axes;
    shift = iq_emit_with(builder, "ReduceMax", IQ_VALUES(x, axes),
                         IQ_ATTRIBUTES(IQ_INT("noop_with_empty_axes", skips)));
    // An infinity less itself would be NaN.
    double most = x->view.type == IQ_F32 ? FLT_MAX : DBL_MAX;
    shift = iq_emit(builder, "Clip", shift, iq_emit_scalar(builder, x->view.type, -most),
                    iq_emit_scalar(builder, x->view.type, most));
    x = iq_emit(builder, "Exp", iq_emit(builder, "Sub", x, shift));
  }
  x = iq_emit(builder, "Log",
              iq_emit_with(builder, "ReduceSum", IQ_VALUES(x, axes), node->attributes));
  return shift ? iq_emit(builder, "Add", x, iq_emit_shaped_like(builder, shift, x)) : x;
}

static iq_value *decompose_softmax(iq_builder *builder, const iq_node *node) {
  iq_value *x = node->inputs[0];
  bool is_plain = iq_node_is(node, "Softmax");
  if (is_plain && x->view.type == IQ_F32) {
    return NULL;
  }
  iq_value *axis = iq_emit_list(builder, iq_softmax_axis(node->attributes));
  x = iq_emit(builder, "Sub", x, iq_emit(builder, "ReduceMax", x, axis));
  iq_value *powers = iq_emit(builder, "Exp", x);
  iq_value *total = iq_emit(builder, "ReduceSum", powers, axis);
  return is_plain ? iq_emit(builder, "Div", powers, total)
                  : iq_emit(builder, "Sub", x, iq_emit(builder, "Log", total));
}

static iq_value *decompose_softsign(iq_builder *builder, const iq_node *node) {
  iq_value *x = node->inputs[0];
  iq_value *one = iq_emit_scalar(builder, x->view.type, 1);
  return iq_emit(builder, "Div", x, iq_emit(builder, "Add", iq_emit(builder, "Abs", x), one));
}

static iq_value *decompose_selu(iq_builder *builder, const iq_node *node) {
  iq_unary_settings selu = iq_unary_settings_of(node);
  iq_value *elu = iq_emit_with(builder, "Elu", IQ_VALUES(node->inputs[0]),
                               IQ_ATTRIBUTES(IQ_FLOAT("alpha", (float)selu.first)));
  return iq_emit_scaled(builder, elu, selu.second);
}

// A vector becomes the one row of a left operand, which then reads a matrix where it lies.
static iq_value *decompose_vector_product(iq_builder *builder, const iq_node *node) {
  iq_value *left = node->inputs[0];
  iq_value *right = node->inputs[1];
  if (left->view.shape.rank > 1 && right->view.shape.rank == 1) {
    left = right;
    right = iq_emit_transposed(builder, node->inputs[0]);
  } else if (left->view.shape.rank != 1 || right->view.shape.rank < 2 || right->constant) {
    return NULL;
  }
  iq_value *row = iq_emit(builder, "MatMul", iq_emit_unsqueezed(builder, left, 0), right);
  return iq_emit(builder, "Squeeze", row, iq_emit_list(builder, -2));
}

static const struct {
  const char *op_name;
  decomposition *decompose;
} decompositions[] = {
    {"LogSoftmax", decompose_softmax},
    {"MatMul", decompose_vector_product},
    {"Pow", decompose_power},
    {"ReduceL1", decompose_norm},
    {"ReduceL2", decompose_norm},
    {"ReduceLogSum", decompose_log_sum},
    {"ReduceLogSumExp", decompose_log_sum},
    {"ReduceSumSquare", decompose_norm},
    {"Selu", decompose_selu},
    {"Softmax", decompose_softmax},
    {"Softsign", decompose_softsign},
};

iq_value *iq_decompose_operator(iq_rewriter *rewriter, iq_node *node) {
  const iq_view *result = &node->outputs[0]->view;
  bool is_real = iq_gives_floats(node) || (result->type == IQ_F64 && result->shape.rank >= 0);
  for (size_t i = 0; is_real && i < IQ_COUNT_OF(decompositions); i++) {
    if (iq_node_is(node, decompositions[i].op_name)) {
      return decompositions[i].decompose(&rewriter->builder, node);
    }
  }
  return NULL;
}

// The CPU has one loop for the four operators that it would become.
static bool is_guarded_root(const iq_node *node) {
  double exponent = 0;
  return iq_node_is(node, "Pow") && iq_is_scalar(node->inputs[1], &exponent) &&
         fabs(exponent) == 0.5 && !is_padded_mean_square(node->inputs[0]);
}

iq_value *iq_decompose_large_operator(iq_rewriter *rewriter, iq_node *node) {
  if (is_guarded_root(node)) {
    return NULL;
  }
  bool is_large = false;
  for (size_t i = 0; i < node->input_count; i++) {
    int64_t count = node->inputs[i] ? iq_view_count(&node->inputs[i]->view) : 0;
    is_large = is_large || count < 0 || count >= LEAST_ELEMENTS;
  }
  return is_large ? iq_decompose_operator(rewriter, node) : NULL;
}

iq_value *iq_decompose_clip(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_value *value = node->inputs[0];
  value = iq_node_input(node, 1) ? iq_emit(builder, "Max", value, node->inputs[1]) : value;
  return iq_node_input(node, 2) ? iq_emit(builder, "Min", value, node->inputs[2]) : value;
}

iq_value *iq_decompose_minimum(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_value *negated = iq_emit(builder, "Neg", node->inputs[0]);
  return iq_emit(builder, "Neg",
                 iq_emit_with(builder, "ReduceMax", IQ_VALUES(negated, iq_node_input(node, 1)),
                              node->attributes));
}

iq_value *iq_decompose_triangle(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_value *x = node->inputs[0];
  if (x->view.shape.rank < 2) {
    return NULL;
  }
  iq_value *k = iq_node_input(node, 1);
  k = k ? iq_emit(builder, "Reshape", iq_emit_cast(builder, k, IQ_I64), iq_emit_list(builder, 1))
        : iq_emit_list(builder, 0);
  iq_value *rows = iq_emit_column(builder, iq_emit_positions(builder, x, -2), 1);
  iq_value *diagonals = iq_emit(builder, "Sub", iq_emit_positions(builder, x, -1), rows);
  const char *keeps = iq_triangle_is_upper(node->attributes) ? "GreaterOrEqual" : "LessOrEqual";
  return iq_emit(builder, "Where", iq_emit(builder, keeps, diagonals, k), x,
                 iq_emit_scalar(builder, x->view.type, 0));
}

iq_value *iq_decompose_rotation(iq_rewriter *rewriter, iq_node *node) {
  return iq_emit_rotation_in_parts(&rewriter->builder, node->inputs[0], node->inputs[1],
                                   node->inputs[2], node->attributes);
}

iq_value *iq_decompose_layer_norm(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_value *x = node->inputs[0];
  int rank = x->view.shape.rank;
  iq_value *axes = iq_emit_axes(builder, iq_require_axis(builder, node->attributes, rank), rank);
  iq_value *epsilon = iq_emit_scalar(builder, x->view.type, iq_norm_epsilon(node->attributes));
  if (iq_norm_subtracts_mean(node->op)) {
    x = iq_emit(builder, "Sub", x, iq_emit(builder, "ReduceMean", x, axes));
  }
  iq_value *variance = iq_emit(builder, "ReduceMean", iq_emit(builder, "Mul", x, x), axes);
  iq_value *root = iq_emit(builder, "Sqrt", iq_emit(builder, "Add", variance, epsilon));
  x = iq_emit(builder, "Mul", x, iq_emit(builder, "Reciprocal", root));
  return iq_emit_sum(builder, iq_emit(builder, "Mul", x, node->inputs[1]), iq_node_input(node, 2));
}

iq_value *iq_decompose_norm_factors(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_value *one = iq_emit_scalar(builder, node->inputs[0]->view.type, 1);
  iq_value *plain =
      iq_emit_with(builder, node->op->name, IQ_VALUES(node->inputs[0], one), node->attributes);
  return iq_emit_sum(builder, iq_emit(builder, "Mul", plain, node->inputs[1]),
                     iq_node_input(node, 2));
}

iq_value *iq_decompose_variable(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_value *given = node->inputs[0];
  iq_value *first = node->inputs[1];
  const iq_shape *shape = &node->outputs[0]->view.shape;
  if (shape->rank < 1) {
    return NULL;
  }
  iq_value *zero = iq_emit_list(builder, 0);
  iq_value *all = iq_emit_list(builder, -1);
  iq_value *count = iq_emit(builder, "ReduceProd", iq_emit(builder, "Shape", given));
  iq_value *is_unset = iq_emit(builder, "Equal", count, zero);
  iq_value *end = iq_emit(builder, "Where", is_unset, iq_emit_list(builder, INT64_MAX), zero);
  iq_value *start = iq_emit_part(builder, iq_emit(builder, "Reshape", first, all), 0, zero, end);
  iq_value *elements =
      iq_emit_joined(builder, IQ_VALUES(start, iq_emit(builder, "Reshape", given, all)), 0);
  iq_value *sizes[IQ_MAX_RANK];
  for (int axis = 0; axis < shape->rank; axis++) {
    sizes[axis] = shape->dims[axis] >= 0
                      ? iq_emit_list(builder, shape->dims[axis])
                      : iq_emit(builder, "Where", is_unset, iq_emit_size(builder, first, axis),
                                iq_emit_size(builder, given, axis));
  }
  return iq_emit_reshaped(builder, elements, (iq_values){sizes, (size_t)shape->rank});
}
