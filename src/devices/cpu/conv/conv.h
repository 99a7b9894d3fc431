// The kinds of convolution, and what they share.
#pragma once

#include "devices/cpu/gemm/product.h"

// Each starts a step for a Conv with constant weights, and packs them in its own way. These two
// leave the direct weights, the bias and the gains to the caller.
iq_status *iq_lower_winograd(iq_program *program, iq_node *node, const iq_constant_source *source,
                             iq_layer **out_layer);
iq_status *iq_lower_line_winograd(iq_program *program, iq_node *node, const iq_view *weights,
                                  iq_layer **out_layer);

// This one makes a whole step, which has no epilogue.
iq_status *iq_lower_thin_conv(iq_program *program, iq_node *node, const iq_view *source);

// For a dense f32 Conv.
bool iq_winograd_gains(const iq_node *node);
bool iq_line_winograd_gains(const iq_program *program, const iq_node *node);
bool iq_thin_conv_gains(const iq_program *program, const iq_node *node);

// Packs the weights that iq_bind_conv takes: a matrix for each group.
iq_status *iq_conv_pack(iq_program *program, const iq_node *node, const iq_constant_source *source,
                        iq_weights *out_weights);

// Fills a panel from `taps`, which has a row of `width` filters for each tap of each channel.
typedef void iq_panel_transform(const iq_kernels *kernels, const float *taps, int64_t tap_count,
                                int64_t channels, int64_t width, float *panel);

// Packs f32 weights for either of Winograd's methods, with `planes` words for each channel.
// Nodes with the same weights share the panels.
iq_status *iq_pack_transformed(iq_program *program, const iq_node *node, const iq_view *source,
                               int64_t planes, iq_panel_transform *transform,
                               iq_weights *out_weights);

iq_bind_function iq_bind_conv;
iq_bind_function iq_bind_depthwise;

// Reads a dense convolution's input. The caller sees to the epilogue.
iq_status *iq_conv_start(iq_binding *binding, const iq_step *step, iq_bound_product *out_product);

// Why a ConvTranspose has no step of its own, or null.
const char *iq_transposed_conv_obstacle(const iq_node *node);

// Packs those of each channel's taps that `taps` picks, and the node's bias.
iq_status *iq_pack_depthwise(iq_program *program, const iq_node *node, const iq_view *source,
                             const iq_matrix *taps, iq_weights *out_weights);

// The like of iq_add_product for those weights.
iq_status *iq_add_depthwise(iq_binding *binding, const iq_bound_product *product,
                            const iq_scatter *scatter);

// Fills in all but the lines, the weights' first row and the epilogue.
iq_depthwise iq_depthwise_of(const iq_weights *weights, const iq_image *input,
                             const iq_kernels *kernels);

// Computes output line `y`. Unless `ring_lines` is 0, the input's lines wrap around after so many.
void iq_depthwise_compute(const iq_kernels *kernels, const iq_image *input, const char *image,
                          int64_t ring_lines, int64_t y, iq_depthwise *line);

// Makes each output line a unit of the action, and adds their work to it.
void iq_depthwise_count(const iq_kernels *kernels, const iq_image *input, iq_action *action);
