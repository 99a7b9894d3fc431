// Folds constant scales, shifts and padding into the weights, bias and attributes of a product.
#include <math.h>

#include "ops/layout/pad.h"
#include "ops/nn/window.h"
#include "passes/fuse/scaling.h"
#include "passes/match.h"
#include "passes/quant/quantized.h"
#include "passes/rules.h"

// An activation, a scale and a shift may stand between two layers.
enum {
  MOST_STEPS_FROM_LAYER = 6
};

// Weights seen as [rows, columns, length]. A channel is a row, or a column within a group of rows.
typedef struct channels {
  int64_t rows;
  int64_t columns;
  int64_t length;
  int64_t groups; // 0 if the channels are rows
} channels;

static channels channels_of(const iq_value *weights, int64_t groups) {
  const iq_shape *shape = &weights->view.shape;
  return (channels){shape->dims[0], shape->dims[1], iq_shape_product(shape, 2, shape->rank),
                    groups};
}

static int64_t channel_at(const channels *layout, int64_t row, int64_t column) {
  return layout->groups ? row / (layout->rows / layout->groups) * layout->columns + column : row;
}

static void multiply(float *to, const float *from, const channels *layout, const float *factors) {
  for (int64_t row = 0; row < layout->rows; row++) {
    const float *row_factors = factors + channel_at(layout, row, 0);
    int64_t runs = layout->groups ? layout->columns : 1;
    int64_t length = layout->groups ? layout->length : layout->columns * layout->length;
    for (int64_t run = 0; run < runs; run++) {
      float factor = row_factors[run];
      for (int64_t i = 0; i < length; i++) {
        *to++ = *from++ * factor;
      }
    }
  }
}

// The weights times the factors, or null, with nothing changed, if they cannot be scaled.
static iq_value *emit_scaled_weights(iq_rewriter *rewriter, iq_value *weights, int64_t groups,
                                     const iq_affine *affine) {
  iq_builder *builder = &rewriter->builder;
  if (affine->shifts) {
    return weights;
  }
  if (!weights->constant) {
    return groups > 1 ? NULL : iq_emit_rescaled(rewriter, weights, groups ? 1 : 0, affine);
  }
  channels layout = channels_of(weights, groups);
  int64_t count = groups ? groups * layout.columns : layout.rows;
  float *factors = iq_rewriter_allocate(rewriter, (size_t)count, sizeof *factors);
  if (!factors || !iq_rewriter_spend(rewriter, iq_view_bytes(&weights->view)) ||
      !iq_scaling_keeps_weights(&weights->view, affine)) {
    return NULL;
  }
  for (int64_t i = 0; i < count; i++) {
    factors[i] = (float)iq_affine_factor(affine, i);
  }
  iq_value *scaled = iq_constant_is_private(weights)
                         ? weights
                         : iq_emit_constant(builder, &(iq_view){IQ_F32, weights->view.shape});
  if (!builder->status) {
    multiply(scaled->view.data, weights->view.data, &layout, factors);
  }
  return scaled;
}

static bool has_fixed_weights(const iq_node *product) {
  const iq_value *weights = iq_operand(product, 1);
  const iq_value *bias = iq_operand(product, 2);
  return iq_gives_floats(product) && (weights->constant || iq_quantized_weights(weights)) &&
         iq_view_count(&weights->view) > 0 && (!bias || bias->constant);
}

// A new constant of `count` elements: bias * factor + shift. A null bias is zero.
static iq_value *emit_bias(iq_builder *builder, const iq_value *bias, int64_t count,
                           const iq_affine *affine) {
  iq_value *result = iq_emit_constant(builder, &(iq_view){IQ_F32, {1, {count}}});
  for (int64_t i = 0; !builder->status && i < count; i++) {
    double old = bias ? iq_view_float(&bias->view, iq_view_count(&bias->view) == 1 ? 0 : i) : 0;
    double changed = affine ? old * iq_affine_factor(affine, i) + iq_affine_shift(affine, i) : old;
    iq_store_float(IQ_F32, result->view.data, i, changed);
  }
  return result;
}

static bool match_channel_affine(const iq_node *node, int axis, iq_affine *out_affine) {
  if (!iq_match_affine(node, out_affine)) {
    return false;
  }
  const iq_shape *shape = &out_affine->input->view.shape;
  axis = axis < 0 ? axis + shape->rank : axis;
  return axis >= 0 && axis < shape->rank && shape->dims[axis] > 0 &&
         iq_varies_only_along(out_affine->constant, shape, axis) && iq_affine_is_finite(out_affine);
}

iq_value *iq_fold_after_convolution(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_affine affine;
  if (!match_channel_affine(node, 1, &affine)) {
    return NULL;
  }
  const iq_node *transposed = iq_only_made_by(affine.input, "ConvTranspose");
  const iq_node *convolution = transposed ? transposed : iq_only_made_by(affine.input, "Conv");
  if (!has_fixed_weights(convolution) ||
      !iq_affine_keeps_bias(iq_node_input(convolution, 2), &affine)) {
    return NULL;
  }
  iq_value *weights =
      emit_scaled_weights(rewriter, convolution->inputs[1],
                          transposed ? iq_conv_groups(transposed->attributes) : 0, &affine);
  if (!weights) {
    return NULL;
  }
  iq_value *bias =
      emit_bias(builder, iq_node_input(convolution, 2), affine.input->view.shape.dims[1], &affine);
  builder->name = convolution->name;
  return iq_emit_with(builder, convolution->op->name,
                      IQ_VALUES(convolution->inputs[0], weights, bias), convolution->attributes);
}

static bool is_unpadded(const iq_node *convolution) {
  iq_window_attributes window = iq_window_attributes_of(convolution);
  bool is = window.auto_pad <= IQ_PADS_VALID;
  for (int axis = 0; axis < IQ_WINDOW_AXES; axis++) {
    is = is && !window.pads_begin[axis] && !window.pads_end[axis];
  }
  return is;
}

// Whether the value carries a layer's rounding errors, which are in proportion to its size. Other
// data may be exact, and then a difference from its mean has more good digits than any sum of it.
static bool follows_layer(const iq_value *value) {
  const iq_node *node = value->producer;
  for (int i = 0; i < MOST_STEPS_FROM_LAYER && node && (node->op->flags & IQ_OP_ELEMENTWISE); i++) {
    bool takes_second = node->inputs[0]->constant && iq_node_input(node, 1);
    node = node->inputs[takes_second]->producer;
  }
  return iq_node_is(node, "Conv") || iq_node_is(node, "ConvTranspose");
}

// The convolution's bias plus its response to the shift. Null, with nothing added, if the terms of
// that response are so large that the sums would have to cancel them.
static iq_value *emit_shifted_bias(iq_rewriter *rewriter, const iq_node *convolution,
                                   const iq_affine *affine) {
  iq_builder *builder = &rewriter->builder;
  channels layout = channels_of(convolution->inputs[1], iq_conv_groups(convolution->attributes));
  const float *weights = convolution->inputs[1]->view.data;
  double *responses = iq_rewriter_allocate(rewriter, (size_t)layout.rows, sizeof *responses);
  if (!responses || !iq_rewriter_spend(rewriter, iq_view_bytes(&convolution->inputs[1]->view))) {
    return NULL;
  }
  for (int64_t row = 0; row < layout.rows; row++) {
    double magnitude = 0;
    for (int64_t column = 0; column < layout.columns; column++) {
      double shift = iq_affine_shift(affine, channel_at(&layout, row, column));
      for (int64_t i = 0; i < layout.length; i++) {
        responses[row] += shift * *weights;
        magnitude += fabs(shift * *weights++);
      }
    }
    if (!iq_is_small_bias(magnitude)) {
      return NULL;
    }
  }
  iq_value *bias = emit_bias(builder, iq_node_input(convolution, 2), layout.rows, NULL);
  for (int64_t row = 0; !builder->status && row < layout.rows; row++) {
    iq_store_float(IQ_F32, bias->view.data, row, iq_view_float(&bias->view, row) + responses[row]);
  }
  return bias;
}

iq_value *iq_fold_before_convolution(iq_rewriter *rewriter, iq_node *node) {
  iq_affine affine;
  if (!iq_node_is(node, "Conv") || !has_fixed_weights(node) || !node->inputs[1]->constant ||
      !iq_value_sole_user(node->inputs[0]) ||
      !match_channel_affine(node->inputs[0]->producer, 1, &affine) ||
      iq_has_extreme_factor(&affine)) {
    return NULL;
  }
  iq_value *bias = iq_node_input(node, 2);
  if (affine.shifts) {
    bias = is_unpadded(node) && follows_layer(affine.input)
               ? emit_shifted_bias(rewriter, node, &affine)
               : NULL;
    if (!bias) {
      return NULL;
    }
  }
  iq_value *weights =
      emit_scaled_weights(rewriter, node->inputs[1], iq_conv_groups(node->attributes), &affine);
  if (!weights) {
    return NULL;
  }
  return iq_emit_with(&rewriter->builder, "Conv", IQ_VALUES(affine.input, weights, bias),
                      node->attributes);
}

iq_value *iq_fold_after_product(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_affine affine;
  iq_affine bias;
  if (!match_channel_affine(node, -1, &affine)) {
    return NULL;
  }
  bool has_bias = match_channel_affine(iq_only_made_by(affine.input, "Add"), -1, &bias);
  const iq_node *product = iq_only_made_by(has_bias ? bias.input : affine.input, "MatMul");
  if (!has_fixed_weights(product) || product->inputs[1]->view.shape.rank != 2 ||
      (affine.shifts && !has_bias) ||
      !iq_affine_keeps_bias(has_bias ? bias.constant : NULL, &affine)) {
    return NULL;
  }
  iq_value *weights = emit_scaled_weights(rewriter, product->inputs[1], 1, &affine);
  if (!weights) {
    return NULL;
  }
  iq_value *result = affine.shifts ? bias.input : iq_emit_copy(rewriter, product, 1, weights);
  if (!has_bias) {
    return result;
  }
  int64_t width = product->inputs[1]->view.shape.dims[1];
  return iq_emit(builder, "Add", result, emit_bias(builder, bias.constant, width, &affine));
}

static bool read_zero_padding(const iq_node *pad, iq_padding *out_padding) {
  const iq_value *filling = iq_operand(pad, 2);
  const iq_value *axes = iq_operand(pad, 3);
  iq_node_call storage;
  return pad && pad->inputs[1]->constant && (!filling || iq_scalar_is(filling, 0)) &&
         (!axes || axes->constant) &&
         iq_succeeds(iq_padding_read(iq_call_of(pad, &storage), out_padding)) &&
         out_padding->mode == IQ_PAD_CONSTANT;
}

iq_value *iq_fold_padding(iq_rewriter *rewriter, iq_node *node) {
  const iq_node *pad = iq_made_by(iq_operand(node, 0), "Pad");
  iq_padding added;
  if (!iq_node_is(node, "Conv") || !iq_gives_floats(node) || !read_zero_padding(pad, &added) ||
      (added.begins[0] | added.begins[1] | added.ends[0] | added.ends[1]) != 0) {
    return NULL;
  }
  iq_window_attributes window = iq_window_attributes_of(node);
  int64_t pads[2 * IQ_WINDOW_AXES];
  size_t count = (size_t)node->outputs[0]->view.shape.rank - 2;
  for (size_t i = 0; i < count; i++) {
    if (window.auto_pad > IQ_PADS_VALID || added.begins[2 + i] < 0 || added.ends[2 + i] < 0) {
      return NULL;
    }
    pads[i] = window.pads_begin[IQ_WINDOW_AXES - count + i] + added.begins[2 + i];
    pads[count + i] = window.pads_end[IQ_WINDOW_AXES - count + i] + added.ends[2 + i];
  }
  iq_attributes attributes =
      iq_rewriter_set(rewriter, node->attributes, IQ_INTS("pads", pads, 2 * count));
  return iq_emit_with(&rewriter->builder, "Conv",
                      IQ_VALUES(pad->inputs[0], node->inputs[1], iq_node_input(node, 2)),
                      iq_rewriter_set(rewriter, attributes, IQ_STRING("auto_pad", "NOTSET")));
}
