// Splits OpenVINO's FakeQuantize into 8-bit levels and their DequantizeLinear.
#include <math.h>

#include "base/sizes.h"
#include "ops/quant/quantize.h"
#include "passes/quant/quantized.h"
#include "passes/rules.h"

enum {
  INPUT_LOW = 1,
  OUTPUT_LOW = 3,
  MOST_LEVELS = 256,
  FEW_BITS = 12
};

// In levels. Limits stored as f32 put a whole zero point off by up to 5e-5.
static const double ZERO_POINT_TOLERANCE = 2e-4;

// Reads the limits that are inputs `low` and `low + 1`, at element `index`. False unless zero is
// one of the levels, which count from 0.
static bool read_limits(const iq_node *node, size_t low, int64_t index, iq_levels *out_levels) {
  double limits[2];
  for (size_t i = 0; i < 2; i++) {
    const iq_view *view = &node->inputs[low + i]->view;
    limits[i] = iq_view_float(view, iq_view_count(view) == 1 ? 0 : index);
  }
  double highest = (double)iq_fake_quantize_levels(node->attributes) - 1;
  double scale = (limits[1] - limits[0]) / highest;
  double zero_point = -limits[0] / scale;
  *out_levels = (iq_levels){scale, rint(zero_point), 0, highest};
  return isnormal((float)scale) && fabs(zero_point - rint(zero_point)) <= ZERO_POINT_TOLERANCE &&
         rint(zero_point) >= 0 && rint(zero_point) <= highest;
}

static iq_value *emit_conversion(iq_builder *builder, const char *op_name, iq_value *value,
                                 const iq_levels *levels) {
  return iq_emit(builder, op_name, value, iq_emit_scalar(builder, IQ_F32, levels->scale),
                 iq_emit_scalar(builder, IQ_U8, levels->zero_point));
}

// Both round a tie to even, but QuantizeLinear counts from its zero point and FakeQuantize from its
// lowest level. Data falls exactly between levels only if their distance has few digits.
static bool breaks_ties_otherwise(const iq_levels *levels) {
  double digits = ldexp(frexp(levels->scale, &(int){0}), FEW_BITS);
  return fmod(levels->zero_point, 2) != 0 && digits == rint(digits);
}

static iq_value *split_activation(iq_builder *builder, iq_node *node) {
  double limits[4] = {0};
  for (size_t i = 0; i < IQ_COUNT_OF(limits); i++) {
    if (!iq_is_uniform(node->inputs[INPUT_LOW + i], &limits[i])) {
      node->note = "stays in floating point: its limits differ between channels";
      return NULL;
    }
  }
  iq_levels input;
  iq_levels output;
  if (!read_limits(node, INPUT_LOW, 0, &input) || !read_limits(node, OUTPUT_LOW, 0, &output) ||
      input.scale < 0 || output.scale < 0) {
    node->note = "stays in floating point: zero is not one of its levels";
    return NULL;
  }
  iq_value *value = node->inputs[0];
  if (input.highest < UINT8_MAX) {
    value = iq_emit(builder, "Clip", value, iq_emit_scalar(builder, IQ_F32, limits[0]),
                    iq_emit_scalar(builder, IQ_F32, limits[1]));
  }
  if (breaks_ties_otherwise(&input)) {
    value = iq_emit(builder, "Sub", value, iq_emit_scalar(builder, IQ_F32, limits[0]));
    input.zero_point = 0;
  }
  value = emit_conversion(builder, "QuantizeLinear", value, &input);
  return emit_conversion(builder, "DequantizeLinear", value, &output);
}

// The levels come from a FakeQuantize onto whole numbers, which is then folded.
static iq_value *emit_signed_levels(iq_builder *builder, const iq_node *node, double lowest,
                                    double highest) {
  iq_value *whole = iq_emit_with(builder, node->op->name,
                                 IQ_VALUES(node->inputs[0], node->inputs[1], node->inputs[2],
                                           iq_emit_scalar(builder, IQ_F32, lowest),
                                           iq_emit_scalar(builder, IQ_F32, highest)),
                                 node->attributes);
  return iq_emit_cast(builder, whole, IQ_I8);
}

static iq_value *split_weights(iq_builder *builder, const iq_node *node) {
  const iq_shape *shape = &node->inputs[0]->view.shape;
  const iq_value *low = node->inputs[OUTPUT_LOW];
  const iq_value *high = node->inputs[OUTPUT_LOW + 1];
  const iq_value *longer = iq_view_count(&low->view) == 1 ? high : low;
  int64_t count = iq_view_count(&longer->view);
  int axis = iq_varying_axis(longer, shape);
  iq_levels levels = {0};
  bool matches = iq_varies_only_along(low, shape, axis) && iq_varies_only_along(high, shape, axis);
  for (int64_t i = 0; matches && i < count; i++) {
    matches = read_limits(node, OUTPUT_LOW, i, &levels);
  }
  if (!matches || count == 0 || (count == 1 && levels.scale == 1)) {
    return NULL;
  }
  // Symmetric weights then have the zero point 0.
  double middle = ceil(levels.highest / 2);
  iq_value *scales = iq_emit_constant(builder, &(iq_view){IQ_F32, {1, {count}}});
  iq_value *zero_points = iq_emit_constant(builder, &(iq_view){IQ_I8, {1, {count}}});
  for (int64_t i = 0; !builder->status && i < count; i++) {
    read_limits(node, OUTPUT_LOW, i, &levels);
    iq_store_float(IQ_F32, scales->view.data, i, levels.scale);
    iq_store_float(IQ_I8, zero_points->view.data, i, levels.zero_point - middle);
  }
  iq_value *bytes = emit_signed_levels(builder, node, -middle, levels.highest - middle);
  return iq_emit_scaled_levels(builder, bytes, scales, zero_points, axis);
}

iq_value *iq_split_fake_quantization(iq_rewriter *rewriter, iq_node *node) {
  if (!iq_node_is(node, "org.openvinotoolkit.FakeQuantize") || !iq_gives_floats(node)) {
    return NULL;
  }
  bool fits = iq_fake_quantize_levels(node->attributes) <= MOST_LEVELS;
  for (size_t i = INPUT_LOW; i < node->input_count; i++) {
    fits = fits && node->inputs[i]->constant;
  }
  if (!fits) {
    node->note = "stays in floating point: it has computed limits, or more than 256 levels";
    return NULL;
  }
  return node->inputs[0]->constant ? split_weights(&rewriter->builder, node)
                                   : split_activation(&rewriter->builder, node);
}
