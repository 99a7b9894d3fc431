// Convolutions and pools that devices have no kernel for. Those over three spatial axes become ones
// over two, with the slices as a batch, and those with computed weights become products.
#include "base/sizes.h"
#include "ops/compose.h"
#include "ops/nn/window.h"
#include "passes/match.h"
#include "passes/rules.h"

enum {
  AXES = 3,
  // Each of these taps becomes a node.
  MOST_TAPS = 64,
};

typedef struct window_form {
  int axes;
  int64_t kernel[AXES];
  int64_t strides[AXES];
  int64_t dilations[AXES];
  int64_t pads[2 * AXES];
} window_form;

static void read_list(const iq_node *node, const char *name, int64_t *list, size_t count) {
  const iq_attribute *found = iq_attribute_find(node->attributes, name, IQ_ATTRIBUTE_INTS);
  if (found && found->count == count) {
    memcpy(list, found->data, count * sizeof *list);
  }
}

// What auto_pad comes to. With a stride of 1 that does not depend on the size.
static bool find_pads(const iq_node *node, window_form *window) {
  iq_view input = node->inputs[0]->view;
  for (int axis = 0; axis < window->axes; axis++) {
    int64_t *size = &input.shape.dims[2 + axis];
    if (window->kernel[axis] < 1 || (*size < 0 && window->strides[axis] != 1)) {
      return false;
    }
    *size = *size < 0 ? IQ_MAX_ELEMENTS : *size;
  }
  const iq_call call = {node->op, node->attributes,
                        (const iq_view *const[]){&input, &node->inputs[1]->view}, 2};
  iq_window resolved;
  if (!iq_succeeds(iq_window_resolve(&call, &resolved))) {
    return false;
  }
  for (int axis = 0; axis < window->axes; axis++) {
    window->pads[axis] = resolved.pads_begin[AXES - window->axes + axis];
    window->pads[window->axes + axis] = resolved.pads_end[AXES - window->axes + axis];
  }
  return true;
}

static bool read_window(const iq_node *node, window_form *out) {
  const char *padding = iq_attribute_string(node->attributes, "auto_pad", "NOTSET");
  int axes = node->inputs[0]->view.shape.rank - 2;
  if (!iq_gives_floats(node) || node->output_count > 1 || axes < 1 || axes > AXES) {
    return false;
  }
  *out = (window_form){axes, {0}, {1, 1, 1}, {1, 1, 1}};
  read_list(node, "kernel_shape", out->kernel, (size_t)axes);
  read_list(node, "strides", out->strides, (size_t)axes);
  read_list(node, "dilations", out->dilations, (size_t)axes);
  read_list(node, "pads", out->pads, 2 * (size_t)axes);
  if (iq_node_is(node, "Conv")) {
    memcpy(out->kernel, node->inputs[1]->view.shape.dims + 2, (size_t)axes * sizeof(int64_t));
  }
  return strcmp(padding, "NOTSET") == 0 || (iq_node_is(node, "Conv") && find_pads(node, out));
}

static bool read_volume(const iq_node *node, window_form *out) {
  return read_window(node, out) && out->axes == AXES;
}

// What one tap sees of a padded input along one of the window's axes, which is `axis` of the input.
static iq_value *emit_tap(iq_builder *builder, iq_value *input, int axis, const window_form *window,
                          int own_axis, int64_t tap) {
  int64_t dilation = window->dilations[own_axis];
  int64_t later = window->kernel[own_axis] - 1 - tap;
  return iq_emit(builder, "Slice", input, iq_emit_list(builder, tap * dilation),
                 iq_emit_list(builder, later ? -later * dilation : INT64_MAX),
                 iq_emit_list(builder, axis), iq_emit_list(builder, window->strides[own_axis]));
}

// The node again, over the window's axes `first` and `second`. A negative one leaves its axis be.
static iq_value *emit_over(iq_rewriter *rewriter, const iq_node *node, iq_values inputs,
                           const window_form *window, int first, int second) {
  const int64_t *lists[] = {window->kernel, window->strides, window->dilations, window->pads,
                            window->pads + AXES};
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
                                 const window_form *window, iq_value *slices, iq_value *weights,
                                 iq_value *bias) {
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
                                const window_form *window, iq_value *padded) {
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
iq_value *iq_flatten_convolution(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  window_form window;
  if (!iq_node_is(node, "Conv") || !node->inputs[1]->constant || !read_volume(node, &window)) {
    return NULL;
  }
  iq_value *weights = node->inputs[1];
  int64_t taps = window.kernel[0];
  if (taps < 1 || taps > MOST_TAPS) {
    return NULL;
  }
  iq_value *input = iq_emit_permuted(builder, node->inputs[0], 0, 2, 3, 4, 1);
  input = iq_emit(builder, "Pad", input, iq_emit_list(builder, window.pads[0], window.pads[AXES]),
                  NULL, iq_emit_list(builder, 1));
  if (taps > 1 && weights->view.shape.dims[1] == 1 &&
      iq_attribute_int(node->attributes, "group", 1) > 1) {
    return sum_over_depth(rewriter, node, &window, input);
  }
  // A group's channels must stay together, and otherwise whole pixels are quicker to copy.
  bool has_groups = iq_attribute_int(node->attributes, "group", 1) > 1;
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
iq_value *iq_flatten_pool(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  window_form window;
  if ((!iq_node_is(node, "MaxPool") && !iq_node_is(node, "AveragePool")) ||
      !read_volume(node, &window)) {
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

// The number of taps, or 0 if it is not known or too large.
static int64_t count_taps(const window_form *window) {
  int64_t taps = 1;
  for (int axis = 0; axis < window->axes; axis++) {
    taps = window->kernel[axis] > 0 && window->kernel[axis] <= MOST_TAPS
               ? taps * window->kernel[axis]
               : 0;
  }
  return taps <= MOST_TAPS ? taps : 0;
}

// [batch, channels, taps, places...]
static iq_value *emit_windows(iq_builder *builder, iq_value *input, const window_form *window,
                              int64_t taps) {
  input = iq_emit(builder, "Pad", input,
                  iq_emit_integers(builder, window->pads, 2 * (size_t)window->axes), NULL,
                  iq_emit_axes(builder, 2, 2 + window->axes));
  iq_value *parts[MOST_TAPS];
  for (int64_t tap = 0; tap < taps; tap++) {
    parts[tap] = iq_emit_unsqueezed(builder, input, 2);
    int64_t rest = tap;
    for (int axis = window->axes - 1; axis >= 0; axis--) {
      int64_t size = iq_max(window->kernel[axis], 1);
      parts[tap] = emit_tap(builder, parts[tap], 3 + axis, window, axis, rest % size);
      rest /= size;
    }
  }
  return iq_emit_joined(builder, (iq_values){parts, (size_t)taps}, 2);
}

// Each group's filters multiply a matrix with a column for each window.
iq_value *iq_multiply_windows(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_value *weights = iq_node_is(node, "Conv") ? node->inputs[1] : NULL;
  window_form window;
  if (!weights || !read_window(node, &window)) {
    return NULL;
  }
  iq_value *bias = iq_node_input(node, 2);
  if (bias && !bias->constant) {
    return iq_emit(builder, "Add", iq_emit_copy(rewriter, node, 2, NULL),
                   iq_emit_column(builder, bias, window.axes));
  }
  int64_t taps = count_taps(&window);
  if (weights->constant || iq_made_by(weights, "DequantizeLinear") || taps == 0) {
    return NULL;
  }
  iq_value *windows = emit_windows(builder, node->inputs[0], &window, taps);
  iq_value *batch = iq_emit_size(builder, windows, 0);
  iq_value *sizes = iq_emit_dims(builder, windows, 3, 3 + window.axes);
  iq_value *filters = iq_emit_size(builder, weights, 0);
  iq_value *groups = iq_emit_list(builder, iq_attribute_int(node->attributes, "group", 1));
  iq_value *depth = iq_emit_scaled(builder, iq_emit_size(builder, weights, 1), (double)taps);
  windows = iq_emit_reshaped(
      builder, windows, IQ_VALUES(batch, groups, depth, iq_emit(builder, "ReduceProd", sizes)));
  weights = iq_emit_reshaped(builder, weights,
                             IQ_VALUES(groups, iq_emit(builder, "Div", filters, groups), depth));
  iq_value *result = iq_emit_reshaped(builder, iq_emit(builder, "MatMul", weights, windows),
                                      IQ_VALUES(batch, filters, sizes));
  return iq_emit_sum(builder, result, bias ? iq_emit_column(builder, bias, window.axes) : NULL);
}
