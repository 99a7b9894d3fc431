// Conv and ConvTranspose as products, and the choice among the kinds of convolution.
#include "devices/cpu/conv/conv.h"

#include "devices/cpu/conv/winograd_guard.h"
#include "devices/cpu/lower.h"

enum {
  // A transposed convolution is one product for each position within its strides.
  MOST_PHASES = 1024,
};

iq_status *iq_conv_start(iq_binding *binding, const iq_step *step, iq_bound_product *out_product) {
  const iq_layer *layer = step->plan;
  const iq_value *input = layer->input.bytes;
  bool takes_planes = !layer->is_depthwise && layer->weights->gemm->word_elements == 1 &&
                      iq_shape_of(binding, input)->dims[1] <= IQ_PLANAR_CHANNELS;
  IQ_TRY(iq_product_start(binding, layer, out_product));
  return iq_read_image(binding, step->node, input, takes_planes ? IQ_ANY_STRIDES : IQ_ADJACENT,
                       &out_product->input);
}

iq_status *iq_bind_conv(iq_binding *binding, const iq_step *step) {
  const iq_layer *layer = step->plan;
  iq_bound_product product;
  IQ_TRY(iq_conv_start(binding, step, &product));
  IQ_TRY(iq_epilogue_bind(binding, &layer->epilogue, step->result, IQ_CHANNELS_LAST,
                          &product.epilogue));
  return iq_add_product(binding, &product, NULL);
}

// The taps of weights that are [outputs, inputs, height, width] or have no height.
static iq_matrix taps_of(const iq_shape *shape) {
  int64_t width = shape->dims[shape->rank - 1];
  return (iq_matrix){.tap_rows = shape->rank == 4 ? shape->dims[2] : 1,
                     .tap_columns = width,
                     .tap_row_stride = width,
                     .tap_column_stride = 1};
}

// Packs one matrix for each group, `group_stride` elements apart.
static iq_status *pack_groups(iq_program *program, const iq_node *node,
                              const iq_constant_source *source, iq_matrix matrix,
                              iq_weights *out_weights) {
  int64_t groups = iq_conv_groups(node->attributes);
  const iq_value *bias = iq_node_is(node, "ConvInteger") ? NULL : iq_node_input(node, 2);
  for (int64_t group = 0; group < groups; group++) {
    IQ_TRY(iq_weights_pack(program, source, &matrix, &out_weights[group]));
    IQ_TRY(bias ? iq_weights_set_bias(program, &out_weights[group], bias, matrix.first_column)
                : NULL);
    matrix.offset += iq_view_count(source->view) / groups;
    matrix.first_column += matrix.columns;
  }
  return NULL;
}

iq_status *iq_conv_pack(iq_program *program, const iq_node *node, const iq_constant_source *source,
                        iq_weights *out_weights) {
  const iq_shape *shape = &source->view->shape;
  int64_t groups = iq_conv_groups(node->attributes);
  iq_matrix matrix = taps_of(shape);
  matrix.columns = shape->dims[0] / groups;
  matrix.channels = shape->dims[1];
  matrix.channel_stride = iq_shape_product(shape, 2, shape->rank);
  matrix.column_stride = matrix.channels * matrix.channel_stride;
  return pack_groups(program, node, source, matrix, out_weights);
}

static iq_status *lower_product(iq_program *program, iq_node *node,
                                const iq_constant_source *source, iq_layer **out_layer) {
  int64_t groups = iq_conv_groups(node->attributes);
  IQ_TRY(iq_layer_create(program, node, "conv", iq_bind_conv, groups, out_layer));
  (*out_layer)->groups = groups;
  return iq_conv_pack(program, node, source, (*out_layer)->weights);
}

static iq_status *lower_transformed(iq_program *program, iq_node *node,
                                    const iq_constant_source *source, const float *gains,
                                    iq_layer **out_layer) {
  const iq_view *view = source->view;
  IQ_TRY(iq_winograd_gains(node) ? iq_lower_winograd(program, node, source, out_layer)
                                 : iq_lower_line_winograd(program, node, view, out_layer));
  iq_weights *weights = (*out_layer)->weights;
  (*out_layer)->gains = gains;
  IQ_TRY(iq_weights_set_bias(program, &weights[IQ_TRANSFORMED_WEIGHTS], iq_node_input(node, 2), 0));
  // The guard takes one panel at a time, which does not repay narrowing a tile's inputs.
  iq_constant_source direct = *source;
  direct.gemm = source->gemm->narrow ? iq_kernels_of(program)->f32 : source->gemm;
  return iq_conv_pack(program, node, &direct, &weights[IQ_DIRECT_WEIGHTS]);
}

static const char *find_obstacle(const iq_node *node) {
  const iq_value *bias = iq_node_input(node, 2);
  if (!iq_is_constant_weights(node->inputs[1]) || (bias && !bias->constant)) {
    return "its weights and bias are not f32 constants";
  }
  return node->inputs[1]->view.shape.rank > 4 ? "it has more than two spatial axes" : NULL;
}

bool iq_is_depthwise(const iq_node *node) {
  const iq_shape *shape = &node->inputs[1]->view.shape;
  return !find_obstacle(node) && shape->dims[0] > 1 && shape->dims[1] == 1 &&
         taps_of(shape).tap_rows <= IQ_MAX_WINDOW &&
         iq_conv_groups(node->attributes) == shape->dims[0];
}

static iq_status *lower_kind(iq_program *program, iq_node *node, const iq_constant_source *source,
                             iq_layer **out_layer) {
  if (iq_is_depthwise(node)) {
    const iq_matrix taps = taps_of(&node->inputs[1]->view.shape);
    IQ_TRY(iq_layer_create(program, node, "depthwise", iq_bind_depthwise, 1, out_layer));
    return iq_pack_depthwise(program, node, source->view, &taps, (*out_layer)->weights);
  }
  const float *gains = NULL;
  if (source->view->type == IQ_F32 &&
      (iq_winograd_gains(node) || iq_line_winograd_gains(program, node))) {
    IQ_TRY(iq_winograd_weigh_filters(program, source->view, &gains));
  }
  if (gains) {
    return lower_transformed(program, node, source, gains, out_layer);
  }
  if (source->view->type == IQ_F32 && iq_thin_conv_gains(program, node)) {
    return iq_lower_thin_conv(program, node, source->view);
  }
  return lower_product(program, node, source, out_layer);
}

iq_status *iq_lower_conv(iq_program *program, iq_node *node) {
  if (find_obstacle(node)) {
    return iq_decline(node, find_obstacle(node));
  }
  iq_layer *layer = NULL;
  iq_constant_source source;
  unsigned inputs = iq_is_depthwise(node) ? 0 : iq_input_abilities(node);
  iq_status *status = iq_source_open(program, node->inputs[1], 0, iq_conv_groups(node->attributes),
                                     inputs, &source);
  status = status ? status : lower_kind(program, node, &source, &layer);
  iq_source_close(program, &source);
  return status || !layer ? status : iq_layer_finish(program, node, layer, IQ_EPILOGUE_OPERANDS);
}

// The outputs whose position plus the padding is `phase` modulo the stride take every stride-th
// tap, backwards, over adjacent inputs. Returns the first of them.
static int64_t select_phase(iq_window_axis *axis, int64_t phase) {
  int64_t stride = axis->stride;
  int64_t first = ((phase - axis->pad) % stride + stride) % stride;
  int64_t taps = iq_divide_up(axis->kernel - phase, stride);
  *axis =
      (iq_window_axis){axis->input, iq_divide_up(iq_max(axis->output - first, 0), stride), taps, 1,
                       1,           taps - 1 - (first + axis->pad - phase) / stride};
  return first;
}

static iq_status *bind_transposed(iq_binding *binding, const iq_step *step) {
  const iq_layer *layer = step->plan;
  iq_bound_product whole;
  IQ_TRY(iq_conv_start(binding, step, &whole));
  IQ_TRY(
      iq_epilogue_bind(binding, &layer->epilogue, step->result, IQ_CHANNELS_LAST, &whole.epilogue));
  const iq_window_axis *y = &whole.input.y;
  const iq_window_axis *x = &whole.input.x;
  for (int64_t phase = 0; phase < y->stride * x->stride; phase++) {
    iq_bound_product part = whole;
    part.weights += phase * layer->groups;
    int64_t top = select_phase(&part.input.y, phase / x->stride);
    int64_t left = select_phase(&part.input.x, phase % x->stride);
    iq_scatter scatter = {top * x->output + left, x->stride, y->stride * x->output,
                          y->output * x->output};
    if (part.input.y.output > 0 && part.input.x.output > 0) {
      IQ_TRY(layer->is_depthwise ? iq_add_depthwise(binding, &part, &scatter)
                                 : iq_add_product(binding, &part, &scatter));
    }
  }
  return NULL;
}

static iq_status *pack_phases(iq_program *program, const iq_node *node,
                              const iq_constant_source *source, int64_t down, int64_t across,
                              iq_layer *layer) {
  const iq_shape *shape = &source->view->shape;
  const iq_matrix all = taps_of(shape);
  for (int64_t phase = 0; phase < down * across; phase++) {
    iq_matrix matrix = {shape->dims[1], shape->dims[0] / layer->groups,
                        iq_divide_up(all.tap_rows - phase / across, down),
                        iq_divide_up(all.tap_columns - phase % across, across)};
    matrix.offset = (phase / across + (matrix.tap_rows - 1) * down) * all.tap_columns +
                    phase % across + (matrix.tap_columns - 1) * across;
    matrix.column_stride = all.tap_rows * all.tap_columns;
    matrix.channel_stride = matrix.columns * matrix.column_stride;
    matrix.tap_row_stride = -down * all.tap_columns;
    matrix.tap_column_stride = -across;
    iq_weights *weights = layer->weights + phase * layer->groups;
    IQ_TRY(layer->is_depthwise ? iq_pack_depthwise(program, node, source->view, &matrix, weights)
                               : pack_groups(program, node, source, matrix, weights));
  }
  return NULL;
}

const char *iq_transposed_conv_obstacle(const iq_node *node) {
  if (find_obstacle(node)) {
    return find_obstacle(node);
  }
  iq_matrix taps = taps_of(&node->inputs[1]->view.shape);
  iq_window_attributes window = iq_window_attributes_of(node);
  int64_t down = window.strides[1];
  int64_t across = window.strides[2];
  if (window.dilations[1] != 1 || window.dilations[2] != 1 || taps.tap_rows < down ||
      taps.tap_columns < across || down * across > MOST_PHASES) {
    return "it is dilated, or its strides are longer than its kernel";
  }
  return NULL;
}

iq_status *iq_lower_conv_transpose(iq_program *program, iq_node *node) {
  if (iq_transposed_conv_obstacle(node)) {
    return iq_decline(node, iq_transposed_conv_obstacle(node));
  }
  iq_window_attributes window = iq_window_attributes_of(node);
  int64_t down = window.strides[1];
  int64_t across = window.strides[2];
  int64_t groups = iq_is_depthwise(node) ? 1 : iq_conv_groups(node->attributes);
  iq_layer *layer = NULL;
  IQ_TRY(iq_layer_create(program, node, "transposed conv", bind_transposed, groups * down * across,
                         &layer));
  layer->groups = groups;
  layer->is_depthwise = iq_is_depthwise(node);
  iq_constant_source source;
  unsigned inputs = groups == 1 && !layer->is_depthwise ? iq_input_abilities(node) : 0;
  iq_status *status = iq_source_open(program, node->inputs[1], 1, groups, inputs, &source);
  status = status ? status : pack_phases(program, node, &source, down, across, layer);
  iq_source_close(program, &source);
  return status ? status : iq_layer_finish(program, node, layer, IQ_EPILOGUE_OPERANDS);
}
