// Convolutions and pools that devices have no kernel for. Those over three spatial axes become ones
// over two, with the slices as a batch, and those with computed weights become products.
#include "base/sizes.h"
#include "ops/compose.h"
#include "ops/nn/window.h"
#include "passes/decompose/decompose.h"
#include "passes/match.h"

enum {
  AXES = IQ_WINDOW_AXES,
  // Each of these taps becomes a node.
  MOST_TAPS = 64,
};

// What auto_pad comes to. With a stride of 1 that does not depend on the size.
static bool find_pads(const iq_node *node, iq_window_attributes *window) {
  iq_view input = node->inputs[0]->view;
  for (int axis = 2; axis < input.shape.rank; axis++) {
    int64_t *size = &input.shape.dims[axis];
    if (node->inputs[1]->view.shape.dims[axis] < 1 ||
        (*size < 0 && window->strides[AXES - input.shape.rank + axis] != 1)) {
      return false;
    }
    *size = *size < 0 ? IQ_MAX_ELEMENTS : *size;
  }
  const iq_call call = {node->op, node->attributes,
                        (const iq_view *const[]){&input, &node->inputs[1]->view}, 2};
  iq_window resolved;
  bool found = iq_succeeds(iq_window_resolve(&call, &resolved));
  memcpy(window->pads_begin, resolved.pads_begin, sizeof resolved.pads_begin);
  memcpy(window->pads_end, resolved.pads_end, sizeof resolved.pads_end);
  return found;
}

// False unless the node has at least that many spatial axes, and its pads are known.
static bool read_window(const iq_node *node, int least_axes, iq_window_attributes *out) {
  if (!iq_gives_floats(node) || node->output_count > 1 ||
      node->inputs[0]->view.shape.rank < 2 + least_axes) {
    return false;
  }
  *out = iq_window_attributes_of(node);
  return out->auto_pad == IQ_PADS_EXPLICIT || (iq_node_is(node, "Conv") && find_pads(node, out));
}

// What one tap sees of a padded input along one of the window's axes, which is `axis` of the input.
static iq_value *emit_tap(iq_builder *builder, iq_value *input, int axis,
                          const iq_window_attributes *window, int own_axis, int64_t tap) {
  int64_t dilation = window->dilations[own_axis];
  int64_t later = window->kernel[own_axis] - 1 - tap;
  return iq_emit(builder, "Slice", input, iq_emit_list(builder, tap * dilation),
                 iq_emit_list(builder, later ? -later * dilation : INT64_MAX),
                 iq_emit_list(builder, axis), iq_emit_list(builder, window->strides[own_axis]));
}

// The node again, over the window's axes `first` and `second`. A negative one leaves its axis be.
static iq_value *emit_over(iq_rewriter *rewriter, const iq_node *node, iq_values inputs,
                           const iq_window_attributes *window, int first, int second) {
  const int64_t *lists[] = {window->kernel, window->strides, window->dilations, window->pads_begin,
                            window->pads_end};
  int64_t pairs[2 * IQ_COUNT_OF(lists)];
  for (size_t i = 0; i < IQ_COUNT_OF(lists); i++) {
    pairs[2 * i] = lists[i][first];
    pairs[2 * i + 1] = second < 0 ? i < 3 : lists[i][second];
  }
  const iq_attribute changed[] = {
      IQ_INTS("kernel_shape", pairs, 2), IQ_INTS("strides", pairs + 2, 2),
      IQ_INTS("dilations", pairs + 4, 2), IQ_INTS("pads", pairs + 6, 4)};
  iq_attributes attributes = node->attributes;
  for (size_t i = 0; i < IQ_COUNT_OF(changed); i++) {
    attributes = iq_rewriter_set(rewriter, attributes, changed[i]);
  }
  return iq_emit_with(&rewriter->builder, node->op->name, inputs, attributes);
}

// Joins `axis` with the next.
static iq_value *join_axes(iq_builder *builder, iq_value *value, int axis) {
  iq_value *size = iq_emit(builder, "Mul", iq_emit_size(builder, value, axis),
                           iq_emit_size(builder, value, axis + 1));
  return iq_emit_reshaped(
      builder, value,
      IQ_VALUES(iq_emit_dims(builder, value, 0, axis), size,
                iq_emit_dims(builder, value, axis + 2, value->view.shape.rank)));
}

// `slices` is [batch, depth, height, width, channels]. The result is a volume again.
static iq_value *apply_to_slices(iq_rewriter *rewriter, const iq_node *node,
                                 const iq_window_attributes *window, iq_value *slices,
                                 iq_value *weights, iq_value *bias) {
  iq_builder *builder = &rewriter->builder;
  iq_value *inputs[] = {iq_emit_permuted(builder, join_axes(builder, slices, 0), 0, 3, 1, 2),
                        weights, bias};
  iq_value *images =
      emit_over(rewriter, node, (iq_values){inputs, node->input_count}, window, 1, 2);
  iq_value *result = iq_emit_reshaped(
      builder, images,
      IQ_VALUES(iq_emit_dims(builder, slices, 0, 2), iq_emit_dims(builder, images, 1, 4)));
  return iq_emit_permuted(builder, result, 0, 2, 1, 3, 4);
}

// With one channel in each group, further channels would keep it from being a depthwise layer.
static iq_value *sum_over_depth(iq_rewriter *rewriter, const iq_node *node,
                                const iq_window_attributes *window, iq_value *padded) {
  iq_builder *builder = &rewriter->builder;
  iq_value *sum = NULL;
  for (int64_t tap = 0; tap < window->kernel[0]; tap++) {
    iq_value *slices = emit_tap(builder, padded, 1, window, 0, tap);
    iq_value *weights = iq_emit_item(builder, node->inputs[1], 2, tap);
    iq_value *bias = tap == 0 ? iq_node_input(node, 2) : NULL;
    sum = iq_emit_sum(builder, sum, apply_to_slices(rewriter, node, window, slices, weights, bias));
  }
  return sum;
}

// The taps along the depth become further channels.
iq_value *iq_decompose_volume_convolution(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_window_attributes window;
  if (!iq_node_is(node, "Conv") || !node->inputs[1]->constant ||
      !read_window(node, AXES, &window)) {
    return NULL;
  }
  iq_value *weights = node->inputs[1];
  int64_t taps = window.kernel[0];
  if (taps < 1 || taps > MOST_TAPS) {
    return NULL;
  }
  iq_value *input = iq_emit_permuted(builder, node->inputs[0], 0, 2, 3, 4, 1);
  input = iq_emit(builder, "Pad", input,
                  iq_emit_list(builder, window.pads_begin[0], window.pads_end[0]), NULL,
                  iq_emit_list(builder, 1));
  bool has_groups = iq_conv_groups(node->attributes) > 1;
  if (taps > 1 && weights->view.shape.dims[1] == 1 && has_groups) {
    return sum_over_depth(rewriter, node, &window, input);
  }
  // A group's channels must stay together, and otherwise whole pixels are quicker to copy.
  iq_value *parts[MOST_TAPS];
  for (int64_t tap = 0; tap < taps; tap++) {
    parts[tap] = emit_tap(builder, input, 1, &window, 0, tap);
    parts[tap] = has_groups ? iq_emit_unsqueezed(builder, parts[tap], -1) : parts[tap];
  }
  iq_value *slices = iq_emit_joined(builder, (iq_values){parts, (size_t)taps}, -1);
  slices = has_groups ? join_axes(builder, slices, 4) : slices;
  weights = has_groups ? weights : iq_emit_permuted(builder, weights, 0, 2, 1, 3, 4);
  return apply_to_slices(rewriter, node, &window, slices, join_axes(builder, weights, 1),
                         iq_node_input(node, 2));
}

// The slices are pooled, and then the depth.
iq_value *iq_decompose_any_volume_pool(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_window_attributes window;
  if ((!iq_node_is(node, "MaxPool") && !iq_node_is(node, "AveragePool")) ||
      !read_window(node, AXES, &window)) {
    return NULL;
  }
  iq_value *slices = iq_emit_permuted(builder, node->inputs[0], 0, 2, 3, 4, 1);
  iq_value *halfway = apply_to_slices(rewriter, node, &window, slices, NULL, NULL);
  iq_value *result =
      emit_over(rewriter, node, IQ_VALUES(join_axes(builder, halfway, 3)), &window, 0, -1);
  return iq_emit_reshaped(
      builder, result,
      IQ_VALUES(iq_emit_dims(builder, result, 0, 3), iq_emit_dims(builder, halfway, 3, 5)));
}

// Whether a value surely has its channels outermost, as an input has. A convolution's result has
// them innermost.
static bool is_planar(const iq_value *value) {
  enum {
    MOST_STEPS = 8
  };
  for (int i = 0; i < MOST_STEPS && value->producer; i++) {
    const iq_node *node = value->producer;
    bool keeps_layout = node->op->flags & IQ_OP_ELEMENTWISE;
    for (size_t j = 1; keeps_layout && j < node->input_count; j++) {
      keeps_layout = !node->inputs[j] || node->inputs[j]->constant;
    }
    value = keeps_layout ? node->inputs[0] : value;
  }
  return !value->producer;
}

iq_value *iq_decompose_volume_pool(iq_rewriter *rewriter, iq_node *node) {
  bool is_pool = iq_node_is(node, "MaxPool") || iq_node_is(node, "AveragePool");
  return is_pool && !is_planar(node->inputs[0]) ? iq_decompose_any_volume_pool(rewriter, node)
                                                : NULL;
}

// [batch, channels, taps, places...]
static iq_value *emit_windows(iq_builder *builder, iq_value *input,
                              const iq_window_attributes *window, int64_t taps) {
  int axes = input->view.shape.rank - 2;
  int first = AXES - axes;
  int64_t pads[2 * AXES];
  memcpy(pads, window->pads_begin + first, (size_t)axes * sizeof *pads);
  memcpy(pads + axes, window->pads_end + first, (size_t)axes * sizeof *pads);
  input = iq_emit(builder, "Pad", input, iq_emit_integers(builder, pads, 2 * (size_t)axes), NULL,
                  iq_emit_axes(builder, 2, 2 + axes));
  iq_value *parts[MOST_TAPS];
  for (int64_t tap = 0; tap < taps; tap++) {
    parts[tap] = iq_emit_unsqueezed(builder, input, 2);
    int64_t rest = tap;
    for (int axis = AXES - 1; axis >= first; axis--) {
      int64_t size = iq_max(window->kernel[axis], 1);
      parts[tap] = emit_tap(builder, parts[tap], 3 + axis - first, window, axis, rest % size);
      rest /= size;
    }
  }
  return iq_emit_joined(builder, (iq_values){parts, (size_t)taps}, 2);
}

// Each group's filters multiply a matrix with a column for each window.
iq_value *iq_decompose_computed_convolution(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_value *weights = iq_node_is(node, "Conv") ? node->inputs[1] : NULL;
  iq_window_attributes window;
  if (!weights || !read_window(node, 1, &window)) {
    return NULL;
  }
  iq_value *bias = iq_node_input(node, 2);
  if (bias && !bias->constant) {
    return iq_decompose_bias(rewriter, node);
  }
  int axes = weights->view.shape.rank - 2;
  int64_t taps = iq_shape_product(&weights->view.shape, 2, 2 + axes);
  if (weights->constant || iq_made_by(weights, "DequantizeLinear") || taps < 1 ||
      taps > MOST_TAPS) {
    return NULL;
  }
  iq_value *windows = emit_windows(builder, node->inputs[0], &window, taps);
  iq_value *batch = iq_emit_size(builder, windows, 0);
  iq_value *sizes = iq_emit_dims(builder, windows, 3, 3 + axes);
  iq_value *filters = iq_emit_size(builder, weights, 0);
  iq_value *groups = iq_emit_list(builder, iq_conv_groups(node->attributes));
  iq_value *depth = iq_emit_scaled(builder, iq_emit_size(builder, weights, 1), (double)taps);
  windows = iq_emit_reshaped(
      builder, windows, IQ_VALUES(batch, groups, depth, iq_emit(builder, "ReduceProd", sizes)));
  weights = iq_emit_reshaped(builder, weights,
                             IQ_VALUES(groups, iq_emit(builder, "Div", filters, groups), depth));
  iq_value *result = iq_emit_reshaped(builder, iq_emit(builder, "MatMul", weights, windows),
                                      IQ_VALUES(batch, filters, sizes));
  return iq_emit_sum(builder, result, bias ? iq_emit_column(builder, bias, axes) : NULL);
}

iq_value *iq_decompose_bias(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_value *bias = iq_node_input(node, 2);
  int rank = node->inputs[1]->view.shape.rank;
  if (!bias) {
    return NULL;
  }
  iq_refuse(builder, rank < 0, "on this device a bias with weights of an unknown rank");
  iq_value *plain =
      iq_emit_with(builder, node->op->name, (iq_values){node->inputs, 2}, node->attributes);
  return iq_emit(builder, "Add", plain, iq_emit_column(builder, bias, rank - 2));
}

// Several filters for each channel are one for each of as many copies of it.
iq_value *iq_decompose_depth_multiplier(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  const int64_t *dims = node->inputs[1]->view.shape.dims;
  int64_t groups = iq_conv_groups(node->attributes);
  iq_value *pixels = iq_emit_permuted(builder, node->inputs[0], 0, 2, 3, 1);
  iq_value *copies = iq_emit(builder, "Expand", iq_emit_unsqueezed(builder, pixels, -1),
                             iq_emit_list(builder, dims[0] / groups));
  copies = iq_emit(builder, "Reshape", copies, iq_emit_list(builder, 0, 0, 0, dims[0]));
  return iq_emit_with(builder, "Conv",
                      IQ_VALUES(iq_emit_permuted(builder, copies, 0, 3, 1, 2), node->inputs[1],
                                iq_node_input(node, 2)),
                      iq_rewriter_set(rewriter, node->attributes, IQ_INT("group", dims[0])));
}
