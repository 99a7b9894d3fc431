// ConvTranspose in terms of other operators.
#include "ops/compose.h"
#include "ops/nn/window.h"
#include "passes/decompose/decompose.h"
#include "passes/match.h"

enum {
  MOST_FILTERS = 4,
  MOST_AXES = 3
};

// A pointwise layer that states no strides is left to the devices.
static bool has_separate_windows(const iq_node *node) {
  iq_window_attributes window = iq_window_attributes_of(node);
  bool has = iq_conv_groups(node->attributes) == 1 &&
             iq_attribute_entry(node->attributes, "strides", 0, 0);
  for (int axis = 0; axis < IQ_WINDOW_AXES; axis++) {
    has = has && window.strides[axis] == window.kernel[axis] && window.dilations[axis] == 1 &&
          !window.pads_begin[axis] && !window.pads_end[axis] && !window.output_padding[axis] &&
          window.output_shape[axis] < 0;
  }
  return has;
}

// The Conv's filters are the window's positions and then the layer's own filters.
static iq_value *emit_pixel_weights(iq_builder *builder, iq_value *weights) {
  const iq_shape *shape = &weights->view.shape;
  size_t rank = (size_t)shape->rank;
  int64_t by_position[2 + MOST_AXES] = {0};
  int64_t single[2 + MOST_AXES] = {-1, shape->dims[0], 1, 1, 1};
  for (int axis = 2; axis < shape->rank; axis++) {
    by_position[axis - 2] = axis;
  }
  by_position[rank - 2] = 1;
  weights = iq_emit_reordered(builder, weights, by_position, (int)rank);
  return iq_emit(builder, "Reshape", weights, iq_emit_integers(builder, single, rank));
}

// Puts each position of the window beside its pixel. The result has its channels last.
static iq_value *emit_woven(iq_builder *builder, iq_value *pixels, const iq_shape *weights) {
  int axes = weights->rank - 2;
  int64_t order[2 + 2 * MOST_AXES] = {0};
  for (int axis = 0; axis < axes; axis++) {
    order[1 + 2 * axis] = axes + 2 + axis;
    order[2 + 2 * axis] = 1 + axis;
  }
  order[1 + 2 * axes] = axes + 1;
  iq_value *batch = iq_emit_size(builder, pixels, 0);
  iq_value *sizes = iq_emit_dims(builder, pixels, 2, weights->rank);
  iq_value *window = iq_emit_integers(builder, weights->dims + 2, (size_t)axes);
  iq_value *filters = iq_emit_list(builder, weights->dims[1]);
  pixels = iq_emit_reshaped(builder, pixels, IQ_VALUES(batch, window, filters, sizes));
  pixels = iq_emit_reordered(builder, pixels, order, 2 + 2 * axes);
  return iq_emit_reshaped(builder, pixels,
                          IQ_VALUES(batch, iq_emit(builder, "Mul", sizes, window), filters));
}

// If the windows do not overlap, a Conv of single pixels gives all of a window at once. That suits
// volumes, and layers with so few filters that a product for each position of the window would
// leave its vectors nearly empty.
iq_value *iq_decompose_transposed_to_pixels(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_value *weights = iq_node_is(node, "ConvTranspose") ? node->inputs[1] : NULL;
  if (!weights || !weights->constant || !iq_gives_floats(node) ||
      iq_view_count(&weights->view) == 0) {
    return NULL;
  }
  const iq_shape *shape = &weights->view.shape;
  int axes = shape->rank - 2;
  if (axes > MOST_AXES || (axes < MOST_AXES && shape->dims[1] > MOST_FILTERS) ||
      !has_separate_windows(node)) {
    return NULL;
  }
  // This pads nothing, and lets an axis be empty.
  iq_value *pixels = iq_emit_with(builder, "Conv",
                                  IQ_VALUES(node->inputs[0], emit_pixel_weights(builder, weights)),
                                  IQ_ATTRIBUTES(IQ_STRING("auto_pad", "SAME_UPPER")));
  iq_value *result =
      iq_emit_sum(builder, emit_woven(builder, pixels, shape), iq_node_input(node, 2));
  const int64_t channels_first[] = {0, axes + 1, 1, 2, 3};
  return iq_emit_reordered(builder, result, channels_first, shape->rank);
}

// The output's sizes are the input's times the strides, plus these. False if the attributes do not
// say so plainly, or if the windows of that output would be more than the input's pixels.
static bool find_margins(const iq_window_attributes *window, int64_t *margins) {
  bool found = window->auto_pad == IQ_PADS_EXPLICIT;
  for (int axis = 0; axis < IQ_WINDOW_AXES; axis++) {
    int64_t extra = window->output_padding[axis];
    margins[axis] = (window->kernel[axis] - 1) * window->dilations[axis] + 1 + extra -
                    window->strides[axis] - window->pads_begin[axis] - window->pads_end[axis];
    found = found && extra < window->strides[axis] && window->output_shape[axis] < 0;
  }
  return found;
}

// Each pixel's whole window comes from one product, and Col2Im adds them up.
iq_value *iq_decompose_transposed_to_columns(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_value *input = node->inputs[0];
  const iq_shape *shape = &node->inputs[1]->view.shape;
  int axes = shape->rank - 2;
  int first = IQ_WINDOW_AXES - axes;
  iq_window_attributes window = iq_window_attributes_of(node);
  int64_t margins[IQ_WINDOW_AXES];
  if (node->outputs[0]->view.shape.rank < 0 || iq_shape_count(shape) <= 0 ||
      !find_margins(&window, margins)) {
    return NULL;
  }
  int64_t groups = iq_conv_groups(node->attributes);
  iq_value *grouping = iq_emit_list(builder, groups, shape->dims[0] / groups);
  iq_value *rows = iq_emit_list(builder, iq_shape_product(shape, 1, shape->rank));
  iq_value *batch = iq_emit_size(builder, input, 0);
  iq_value *sizes = iq_emit_dims(builder, input, 2, shape->rank);
  iq_value *pixels = iq_emit(builder, "ReduceProd", sizes);
  iq_value *weights = iq_emit_reshaped(builder, node->inputs[1], IQ_VALUES(grouping, rows));
  iq_value *columns = iq_emit(builder, "MatMul", iq_emit_transposed(builder, weights),
                              iq_emit_reshaped(builder, input, IQ_VALUES(batch, grouping, pixels)));
  rows = iq_emit(builder, "Mul", rows, iq_emit_list(builder, groups));
  sizes = iq_emit(builder, "Mul", sizes,
                  iq_emit_integers(builder, window.strides + first, (size_t)axes));
  sizes = iq_emit(builder, "Add", sizes, iq_emit_integers(builder, margins + first, (size_t)axes));
  iq_value *result =
      iq_emit_with(builder, "Col2Im",
                   IQ_VALUES(iq_emit_reshaped(builder, columns, IQ_VALUES(batch, rows, pixels)),
                             sizes, iq_emit_integers(builder, shape->dims + 2, (size_t)axes)),
                   node->attributes);
  iq_value *bias = iq_node_input(node, 2);
  return iq_emit_sum(builder, result, bias ? iq_emit_column(builder, bias, axes) : NULL);
}
