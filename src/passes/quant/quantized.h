// Reads and builds QuantizeLinear and DequantizeLinear, for the rules.
#pragma once

#include "passes/match.h"
#include "passes/rewrite.h"

// The constant parameters of a whole tensor.
typedef struct iq_levels {
  double scale;
  double zero_point;
  double lowest;
  double highest;
} iq_levels;

bool iq_type_is_byte(iq_type type);

// Whether the node turns floats into levels, levels into floats, or both.
bool iq_is_quantization(const iq_node *node);

// The range of an 8-bit type, with the scale 1 and the zero point 0.
iq_levels iq_levels_of(iq_type type);

// Matches a node between f32 and 8 bits with one constant zero point and one positive scale.
bool iq_read_levels(const iq_node *node, iq_levels *out_levels);

// Whether both nodes match, with equal parameters.
bool iq_share_levels(const iq_node *a, const iq_node *b, iq_levels *out_levels);

// The DequantizeLinear that makes the value from 8-bit constants, or null.
iq_node *iq_quantized_weights(const iq_value *value);

// What iq_quantized_axis gives instead of an axis.
enum {
  IQ_PER_TENSOR = -1,
  IQ_PER_BLOCK = -2
};

// The axis along which the node's parameters vary.
int iq_quantized_axis(const iq_node *node);

// The scale and the zero point, which may be null, each have one element or one for each index
// along `axis`, in any shape.
iq_value *iq_emit_scaled_levels(iq_builder *builder, iq_value *levels, iq_value *scale,
                                iq_value *zero_point, int axis);

// A dequantized value times factors along `axis`. Null, with nothing added, if its scale varies
// along another axis or would leave f32's range.
iq_value *iq_emit_rescaled(iq_rewriter *rewriter, const iq_value *dequantized, int axis,
                           const iq_affine *factors);
