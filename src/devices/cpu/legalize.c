// Rewrites operators that the CPU has no kernel for, or none for their form, as those that it has.
#include "devices/cpu/conv/conv.h"
#include "devices/cpu/lower.h"
#include "ops/compose.h"
#include "passes/rules.h"

// A scale or a zero point as f32, shaped to broadcast against the node's input. Null stays null.
static iq_value *spread(iq_builder *builder, const iq_node *node, iq_value *parameter, int axis) {
  if (!parameter) {
    return NULL;
  }
  iq_value *input = node->inputs[0];
  int64_t block = iq_attribute_int(node->attributes, "block_size", 0);
  parameter = iq_emit_cast(builder, parameter, IQ_F32);
  if (iq_view_count(&parameter->view) == 1) {
    return iq_emit(builder, "Squeeze", parameter);
  }
  if (block == 0) {
    return iq_emit_column(builder, parameter, input->view.shape.rank - 1 - axis);
  }
  iq_value *blocks = iq_emit(builder, "Div", iq_emit_positions(builder, input, axis),
                             iq_emit_list(builder, block));
  return iq_emit_gather(builder, parameter, blocks, axis);
}

// Sizes that are not known might not match, which the arithmetic would not always refuse.
static bool has_known_parameters(const iq_node *node, int *out_axis) {
  const iq_shape *input = &node->inputs[0]->view.shape;
  int64_t count = iq_view_count(&node->inputs[1]->view);
  int64_t axis = iq_attribute_int(node->attributes, "axis", 1);
  const iq_value *zero_point = iq_node_input(node, 2);
  if (count <= 0 || input->rank < 0 || (zero_point && iq_view_count(&zero_point->view) != count)) {
    return false;
  }
  *out_axis = count == 1 ? 0 : (int)(axis < 0 ? axis + input->rank : axis);
  return count == 1 ||
         (iq_attribute_int(node->attributes, "block_size", 0) ? iq_shape_count(input) >= 0
                                                              : input->dims[*out_axis] >= 0);
}

// Only weights, and bytes with one scale, mean anything to the products.
static bool is_plain_quantization(const iq_node *node) {
  bool quantizes = iq_node_is(node, "QuantizeLinear");
  if ((!quantizes && !iq_node_is(node, "DequantizeLinear")) || node->inputs[0]->constant ||
      !has_known_parameters(node, &(int){0})) {
    return false;
  }
  iq_type levels = (quantizes ? node->outputs[0] : node->inputs[0])->view.type;
  iq_type reals = (quantizes ? node->inputs[0] : node->outputs[0])->view.type;
  return reals == IQ_F32 && (levels == IQ_U8 || levels == IQ_I8
                                 ? iq_view_count(&node->inputs[1]->view) > 1
                                 : levels == IQ_I32 && !quantizes && !iq_node_input(node, 2));
}

static iq_value *respell_quantization(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_value *input = node->inputs[0];
  int axis = 0;
  has_known_parameters(node, &axis);
  iq_value *scale = spread(builder, node, node->inputs[1], axis);
  iq_value *zero_point = spread(builder, node, iq_node_input(node, 2), axis);
  if (iq_node_is(node, "DequantizeLinear")) {
    iq_value *steps = iq_emit_cast(builder, input, IQ_F32);
    steps = zero_point ? iq_emit(builder, "Sub", steps, zero_point) : steps;
    return iq_emit(builder, "Mul", steps, scale);
  }
  iq_value *steps = iq_emit(builder, "Round", iq_emit(builder, "Div", input, scale));
  return iq_emit(builder, "QuantizeLinear", iq_emit_sum(builder, steps, zero_point),
                 iq_emit_scalar(builder, IQ_F32, 1),
                 iq_emit_scalar(builder, node->outputs[0]->view.type, 0));
}

// 128 more than a signed byte. Null counts as 0.
static iq_value *make_unsigned(iq_builder *builder, iq_value *bytes) {
  iq_value *shift = iq_emit_scalar(builder, IQ_U8, -INT8_MIN);
  return bytes ? iq_emit(builder, "Add", iq_emit_cast(builder, bytes, IQ_U8), shift) : shift;
}

// The first operand that must become unsigned, or -1.
static int find_signed_input(const iq_node *node) {
  if (!iq_node_is(node, "MatMulInteger") && !iq_node_is(node, "ConvInteger")) {
    return -1;
  }
  int count = iq_is_integer_layer(node) ? 1 : iq_is_integer_stack(node) ? 2 : 0;
  for (int i = 0; i < count; i++) {
    if (node->inputs[i]->view.type == IQ_I8) {
      return i;
    }
  }
  return -1;
}

static bool has_signed_input(const iq_node *node) {
  return find_signed_input(node) >= 0;
}

static iq_value *respell_signed_input(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_value *operands[] = {node->inputs[0], node->inputs[1], iq_node_input(node, 2),
                          iq_node_input(node, 3)};
  for (int i = find_signed_input(node); i >= 0 && i < 4; i += 2) {
    operands[i] = make_unsigned(builder, operands[i]);
  }
  return iq_emit_with(builder, node->op->name, (iq_values){operands, 4}, node->attributes);
}

static bool is_other_integer_product(const iq_node *node) {
  return iq_node_is(node, "MatMulInteger") && !iq_is_integer_layer(node) &&
         !iq_is_integer_stack(node) && node->outputs[0]->view.shape.rank >= 0 &&
         node->inputs[0]->view.shape.rank >= 2 && node->inputs[1]->view.shape.rank >= 2;
}

static iq_value *respell_integer_product(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_value *operands[] = {node->inputs[0], node->inputs[1], iq_node_input(node, 2),
                          iq_node_input(node, 3)};
  for (int i = 0; i < 2; i++) {
    operands[i] = iq_emit_cast(builder, operands[i], IQ_I32);
    if (operands[2 + i]) {
      // The left operand's vector has one for each row.
      iq_value *zero_point = iq_emit_column(builder, operands[2 + i], i == 0);
      operands[i] = iq_emit(builder, "Sub", operands[i], iq_emit_cast(builder, zero_point, IQ_I32));
    }
  }
  return iq_emit(builder, "MatMul", operands[0], operands[1]);
}

// With more than 8 filters, each group's product fills enough of a vector.
static bool multiplies_depth(const iq_node *node) {
  if (!iq_node_is(node, "Conv") || !node->inputs[1]->constant ||
      node->outputs[0]->view.type != IQ_F32 || node->inputs[0]->view.shape.rank != 4) {
    return false;
  }
  const int64_t *dims = node->inputs[1]->view.shape.dims;
  int64_t groups = iq_attribute_int(node->attributes, "group", 1);
  return groups > 1 && dims[1] == 1 && dims[0] > groups && dims[0] / groups <= 8;
}

// Several filters for each channel are one for each of as many copies of it.
static iq_value *respell_depthwise(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  const int64_t *dims = node->inputs[1]->view.shape.dims;
  int64_t groups = iq_attribute_int(node->attributes, "group", 1);
  iq_value *pixels = iq_emit_permuted(builder, node->inputs[0], 0, 2, 3, 1);
  iq_value *copies = iq_emit(builder, "Expand", iq_emit_unsqueezed(builder, pixels, -1),
                             iq_emit_list(builder, dims[0] / groups));
  copies = iq_emit(builder, "Reshape", copies, iq_emit_list(builder, 0, 0, 0, dims[0]));
  return iq_emit_with(builder, "Conv",
                      IQ_VALUES(iq_emit_permuted(builder, copies, 0, 3, 1, 2), node->inputs[1],
                                iq_node_input(node, 2)),
                      iq_rewriter_set(rewriter, node->attributes, IQ_INT("group", dims[0])));
}

// Widening changes neither answer.
static bool tests_halves(const iq_node *node) {
  const iq_node *cast =
      iq_node_is(node, "IsNaN") || iq_node_is(node, "IsInf") ? node->inputs[0]->producer : NULL;
  return iq_node_is(cast, "Cast") && cast->inputs[0]->view.type == IQ_F16 &&
         cast->outputs[0]->view.type == IQ_F32;
}

static iq_value *respell_test(iq_rewriter *rewriter, iq_node *node) {
  return iq_emit_copy(rewriter, node, 0, node->inputs[0]->producer->inputs[0]);
}

static bool normalizes_doubles(const iq_node *node) {
  return iq_node_is(node, "LayerNormalization") && node->output_count == 1 &&
         node->outputs[0]->view.type == IQ_F64 && node->outputs[0]->view.shape.rank > 0;
}

static iq_value *respell_normalization(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_value *x = node->inputs[0];
  int rank = x->view.shape.rank;
  iq_value *axes = iq_emit_axes(builder, iq_require_axis(builder, node->attributes, rank), rank);
  iq_value *epsilon =
      iq_emit_scalar(builder, IQ_F64, iq_attribute_float(node->attributes, "epsilon", 1e-5F));
  x = iq_emit(builder, "Sub", x, iq_emit(builder, "ReduceMean", x, axes));
  iq_value *variance = iq_emit(builder, "ReduceMean", iq_emit(builder, "Mul", x, x), axes);
  iq_value *root = iq_emit(builder, "Sqrt", iq_emit(builder, "Add", variance, epsilon));
  x = iq_emit(builder, "Mul", x, iq_emit(builder, "Reciprocal", root));
  return iq_emit_sum(builder, iq_emit(builder, "Mul", x, node->inputs[1]), iq_node_input(node, 2));
}

// The output's sizes are the input's times the strides, plus these. False if the attributes do not
// say so plainly, or if the windows of that output would be more than the input's pixels.
static bool find_margins(const iq_node *node, int64_t *strides, int64_t *margins) {
  int axes = node->inputs[1]->view.shape.rank - 2;
  const char *padding = iq_attribute_string(node->attributes, "auto_pad", "NOTSET");
  bool found = strcmp(padding, "NOTSET") == 0 &&
               !iq_attribute_find(node->attributes, "output_shape", IQ_ATTRIBUTE_INTS);
  for (int i = 0; found && i < axes; i++) {
    size_t from_last = (size_t)(axes - 1 - i);
    int64_t extra = iq_spatial_attribute(node, "output_padding", from_last, 0);
    int64_t taps = node->inputs[1]->view.shape.dims[2 + i];
    int64_t stride = strides[i] = iq_spatial_attribute(node, "strides", from_last, 1);
    margins[i] = (taps - 1) * iq_spatial_attribute(node, "dilations", from_last, 1) + 1 + extra -
                 stride - iq_spatial_attribute(node, "pads", from_last + (size_t)axes, 0) -
                 iq_spatial_attribute(node, "pads", from_last, 0);
    found = extra < stride;
  }
  return found;
}

static bool is_other_transposed(const iq_node *node) {
  int64_t unused[IQ_WINDOW_AXES];
  return iq_node_is(node, "ConvTranspose") && node->outputs[0]->view.type == IQ_F32 &&
         node->outputs[0]->view.shape.rank >= 0 && iq_view_count(&node->inputs[1]->view) > 0 &&
         iq_transposed_conv_obstacle(node) && find_margins(node, unused, unused);
}

// Each pixel's whole window comes from one product, and Col2Im adds them up.
static iq_value *respell_transposed(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_value *input = node->inputs[0];
  const iq_shape *shape = &node->inputs[1]->view.shape;
  int axes = shape->rank - 2;
  int64_t strides[IQ_WINDOW_AXES];
  int64_t margins[IQ_WINDOW_AXES];
  find_margins(node, strides, margins);
  int64_t groups = iq_attribute_int(node->attributes, "group", 1);
  iq_value *grouping = iq_emit_list(builder, groups, shape->dims[0] / groups);
  iq_value *rows = iq_emit_list(builder, iq_shape_product(shape, 1, shape->rank));
  iq_value *batch = iq_emit_size(builder, input, 0);
  iq_value *sizes = iq_emit_dims(builder, input, 2, shape->rank);
  iq_value *pixels = iq_emit(builder, "ReduceProd", sizes);
  iq_value *weights = iq_emit_reshaped(builder, node->inputs[1], IQ_VALUES(grouping, rows));
  iq_value *columns = iq_emit(builder, "MatMul", iq_emit_transposed(builder, weights),
                              iq_emit_reshaped(builder, input, IQ_VALUES(batch, grouping, pixels)));
  rows = iq_emit(builder, "Mul", rows, iq_emit_list(builder, groups));
  sizes = iq_emit(builder, "Mul", sizes, iq_emit_integers(builder, strides, (size_t)axes));
  sizes = iq_emit(builder, "Add", sizes, iq_emit_integers(builder, margins, (size_t)axes));
  iq_value *result =
      iq_emit_with(builder, "Col2Im",
                   IQ_VALUES(iq_emit_reshaped(builder, columns, IQ_VALUES(batch, rows, pixels)),
                             sizes, iq_emit_integers(builder, shape->dims + 2, (size_t)axes)),
                   node->attributes);
  iq_value *bias = iq_node_input(node, 2);
  return iq_emit_sum(builder, result, bias ? iq_emit_column(builder, bias, axes) : NULL);
}

static const struct {
  bool (*applies)(const iq_node *node);
  iq_rule *rewrite;
} spellings[] = {
    {is_plain_quantization, respell_quantization},       {has_signed_input, respell_signed_input},
    {is_other_integer_product, respell_integer_product}, {multiplies_depth, respell_depthwise},
    {normalizes_doubles, respell_normalization},         {tests_halves, respell_test},
    {is_other_transposed, respell_transposed},
};

static iq_rule *find_spelling(const iq_node *node) {
  for (size_t i = 0; i < IQ_COUNT_OF(spellings); i++) {
    if (spellings[i].applies(node)) {
      return spellings[i].rewrite;
    }
  }
  return NULL;
}

static iq_value *respell(iq_rewriter *rewriter, iq_node *node) {
  iq_rule *rewrite = find_spelling(node);
  return rewrite ? rewrite(rewriter, node) : NULL;
}

// Most graphs have nothing to rewrite, and are spared the sweep.
iq_status *iq_respell(iq_graph *graph) {
  int64_t folded_bytes = IQ_SWEEP_ALLOWANCE;
  IQ_FOR_EACH_NODE (node, graph) {
    if (find_spelling(node)) {
      return iq_sweep(graph, (iq_rule *const[]){iq_fold_constants, respell, NULL}, &folded_bytes);
    }
  }
  return NULL;
}
