// The library of decompositions: rules that write an operator, or one form of it, in terms of
// others. The portable passes apply those that suit every device, and each device selects more.
#pragma once

#include "passes/rewrite.h"

// A device's choice of a rule for the nodes that it has no kernel for.
typedef struct iq_legalization {
  const char *op_name;                  // null for any
  bool (*applies)(const iq_node *node); // null for always
  iq_rule *rule;
} iq_legalization;

// Gives each node to the first entry that selects it, and folds the constants that result, up to
// `budget` bytes. The list ends with an entry that has no rule.
iq_status *iq_legalize(iq_graph *graph, const iq_legalization *list, int64_t budget);

// These take any node.
iq_rule iq_widen_halves;
iq_rule iq_decompose_operator; // of f32 or f64, by the table in operators.c
iq_rule iq_decompose_large_operator;
iq_rule iq_decompose_volume_convolution;
iq_rule iq_decompose_volume_pool; // leaves a planar volume, which the CPU pools in one pass
iq_rule iq_decompose_any_volume_pool;
iq_rule iq_decompose_computed_convolution;
iq_rule iq_decompose_transposed_to_pixels;

// These take the operators named, and may still decline a node.
iq_rule iq_decompose_clip;                  // Clip, as Max and Min
iq_rule iq_decompose_minimum;               // ReduceMin of floats, as ReduceMax
iq_rule iq_decompose_triangle;              // Trilu, as a Where
iq_rule iq_decompose_rotation;              // inferq.Rotation, as slices and arithmetic
iq_rule iq_decompose_variable;              // inferq.Variable, as slices that are empty or whole
iq_rule iq_decompose_layer_norm;            // also inferq.RMSNorm, as means and arithmetic
iq_rule iq_decompose_norm_factors;          // its scale and bias, as Mul and Add
iq_rule iq_decompose_bias;                  // that of Conv or ConvTranspose, as an Add
iq_rule iq_decompose_depth_multiplier;      // Conv of images with one channel in each group
iq_rule iq_decompose_transposed_to_columns; // ConvTranspose, as MatMul and Col2Im
iq_rule iq_decompose_quantization;          // QuantizeLinear or DequantizeLinear of f32
iq_rule iq_decompose_integer_product;       // MatMulInteger of matrices, as MatMul of i32
iq_rule iq_decompose_byte_pool;             // MaxPool of bytes, as that of f32
iq_rule iq_make_left_unsigned;              // MatMulInteger or ConvInteger with an i8 operand
iq_rule iq_make_right_unsigned;
iq_rule iq_skip_cast; // a node whose answer the Cast before it does not change

// A MatMul or a Conv of two dequantized operands becomes one of whole numbers, whose sums are exact
// in f32 up to 2^24, and a Mul by the scales. The predicate says which nodes it takes.
bool iq_has_scaled_levels(const iq_node *product);
iq_rule iq_decompose_scaled_levels;

// Moves the DequantizeLinear of a layer's weights to just before the layer, so that the floats of
// only one layer exist at a time. The predicate says which nodes it takes.
bool iq_dequantizes_early(const iq_node *layer);
iq_rule iq_dequantize_late;

// Rewrites activations that are quantized to i8 as u8, where only nodes that the device counts as
// moving their first input lie between QuantizeLinear and DequantizeLinear.
iq_status *iq_make_activations_unsigned(iq_graph *graph, bool (*moves)(const iq_node *node));

// Makes every Gather, in bodies too, give zeros for an index that is out of range.
iq_status *iq_make_gathers_lenient(iq_graph *graph);
