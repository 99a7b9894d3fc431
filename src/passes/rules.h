// Every rule but the decompositions, by file. docs/passes.md says what each one does.
#pragma once

#include "passes/rewrite.h"

// constant_folding.c
iq_rule iq_fold_constants;
iq_rule iq_fold_dequantization;

// merge.c
iq_rule iq_merge_repeats;
iq_rule iq_merge_weights;

// redundant.c
iq_rule iq_remove_no_op;
iq_rule iq_trim_constant;

// layout.c
iq_rule iq_join_transposes;
iq_rule iq_unwrap_transpose;
iq_rule iq_fix_reshape;
iq_rule iq_split_into_slices;

// sizes.c
iq_rule iq_widen_sizes;
iq_rule iq_compare_sizes;
iq_rule iq_select_sizes;
iq_rule iq_take_earliest_sizes;

// weights.c
iq_rule iq_fold_after_convolution;
iq_rule iq_fold_before_convolution;
iq_rule iq_fold_after_product;
iq_rule iq_fold_padding;

// normalization.c
iq_rule iq_fuse_layer_normalization;
iq_rule iq_fold_after_normalization;

// activation.c
iq_rule iq_simplify_power;
iq_rule iq_fuse_gated_activation;
iq_rule iq_fuse_hard_sigmoid;

// attention.c
iq_rule iq_fuse_attention;

// rotation.c
iq_rule iq_fuse_rotation;
iq_rule iq_fuse_partial_rotation;

// heads.c
iq_rule iq_share_heads;

// one_hot.c
iq_rule iq_gather_one_hot;

// siblings.c, for the devices that select it
iq_rule iq_join_siblings;

// mask.c
iq_rule iq_narrow_mask;

// dequantize.c
iq_rule iq_dequantize_cast;
iq_rule iq_absorb_zero_point;
iq_rule iq_absorb_scale;
iq_rule iq_dequantize_groups;

// integer_products.c
iq_rule iq_narrow_integer_product;
iq_rule iq_dequantize_integer_product;
iq_rule iq_scale_integer_bias;

// dynamic_quantize.c
iq_rule iq_fuse_dynamic_quantization;

// fake_quantize.c
iq_rule iq_split_fake_quantization;

// quantized_motion.c
iq_rule iq_sink_dequantization;
iq_rule iq_gather_levels;
iq_rule iq_lift_quantization;
iq_rule iq_cancel_requantization;
iq_rule iq_unshare_dequantization;
