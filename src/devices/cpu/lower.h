// The CPU's kinds of step, each of which takes nodes for itself while a program is compiled.
#pragma once

#include "devices/cpu/cpu.h"
#include "devices/plan/step.h"

extern const iq_target iq_cpu_target;

// Makes a step of the node, or declines it.
typedef iq_status *iq_lower_function(iq_program *program, iq_node *node);

iq_lower_function iq_lower_attention;
iq_lower_function iq_lower_cached_attention;
iq_lower_function iq_lower_columns;
iq_lower_function iq_lower_conv;
iq_lower_function iq_lower_conv_transpose;
iq_lower_function iq_lower_dynamic_quantize;
iq_lower_function iq_lower_forest;
iq_lower_function iq_lower_group_norm;
iq_lower_function iq_lower_integer_product;
iq_lower_function iq_lower_layer_norm;
iq_lower_function iq_lower_matmul;
iq_lower_function iq_lower_pad;
iq_lower_function iq_lower_pool;
iq_lower_function iq_lower_recurrence;
iq_lower_function iq_lower_reduce;
iq_lower_function iq_lower_resize;
iq_lower_function iq_lower_rotation;
iq_lower_function iq_lower_sample;
iq_lower_function iq_lower_softmax;
iq_lower_function iq_lower_top;
iq_lower_function iq_lower_update;
iq_lower_function iq_lower_wide_matmul;

// Leaves the node to the reference evaluation, and says why in the profile.
static inline iq_status *iq_decline(iq_node *node, const char *reason) {
  node->note = reason;
  return NULL;
}

// Joins a depthwise step with its neighbours where that gains.
iq_status *iq_join_chain(iq_program *program, const iq_step *middle);

// The same for a dense convolution and a pointwise one after it.
iq_status *iq_join_pair(iq_program *program, const iq_step *before);

// Whether a LayerNormalization runs along the last of three axes, with no scale or bias. If its
// input lies channels-last, its step may be bound as that of a group normalization.
bool iq_only_standardizes(const iq_node *node);
iq_bind_function iq_bind_channel_norm;

// For a step that reads images, standardizes groups of their channels, and gives images again.
iq_bind_function iq_bind_group_norm;

// Whether a Conv or a ConvTranspose has one filter for each channel.
bool iq_is_depthwise(const iq_node *node);

// Rewrites what has no kernel in terms of what has.
iq_status *iq_cpu_legalize(iq_graph *graph);
