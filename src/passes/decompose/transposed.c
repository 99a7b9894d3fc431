// A ConvTranspose whose windows do not overlap is a Conv of single pixels, which gives all of a
// window at once. That suits volumes, and layers with so few filters that a product for each
// position of the window would leave its vectors nearly empty.
#include "ops/compose.h"
#include "passes/match.h"
#include "passes/rules.h"

enum {
  MOST_FILTERS = 4,
  MOST_AXES = 3
};

// Whether a list attribute is absent or holds only that number.
static bool lists_only(const iq_node *node, const char *name, int64_t number) {
  const iq_attribute *list = iq_attribute_find(node->attributes, name, IQ_ATTRIBUTE_INTS);
  bool only = true;
  for (size_t i = 0; list && i < list->count; i++) {
    only = only && ((const int64_t *)list->data)[i] == number;
  }
  return only;
}

static bool has_separate_windows(const iq_node *node) {
  const iq_shape *weights = &node->inputs[1]->view.shape;
  const iq_attribute *strides = iq_attribute_find(node->attributes, "strides", IQ_ATTRIBUTE_INTS);
  return strides && strides->count == (size_t)weights->rank - 2 &&
         memcmp(strides->data, weights->dims + 2, strides->count * sizeof(int64_t)) == 0 &&
         lists_only(node, "dilations", 1) && lists_only(node, "pads", 0) &&
         lists_only(node, "output_padding", 0) &&
         iq_attribute_int(node->attributes, "group", 1) == 1 &&
         !iq_attribute_find(node->attributes, "output_shape", IQ_ATTRIBUTE_INTS);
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
  weights = iq_emit_with(builder, "Transpose", IQ_VALUES(weights),
                         IQ_ATTRIBUTES(IQ_INTS("perm", by_position, rank)));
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
  pixels = iq_emit_with(builder, "Transpose", IQ_VALUES(pixels),
                        IQ_ATTRIBUTES(IQ_INTS("perm", order, (size_t)(2 + 2 * axes))));
  return iq_emit_reshaped(builder, pixels,
                          IQ_VALUES(batch, iq_emit(builder, "Mul", sizes, window), filters));
}

iq_value *iq_decompose_transposed_convolution(iq_rewriter *rewriter, iq_node *node) {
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
  return iq_emit_with(builder, "Transpose", IQ_VALUES(result),
                      IQ_ATTRIBUTES(IQ_INTS("perm", channels_first, (size_t)shape->rank)));
}
