// Products, attention, reductions and normalizations.
#include <math.h>

#include "formats/ir/layer.h"

static iq_value *number_like(iq_builder *builder, const iq_value *model, double number) {
  return iq_emit_scalar(builder, model->view.type, number);
}

static iq_value *matmul(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *left = layer->inputs[0];
  iq_value *right = layer->inputs[1];
  left = iq_ir_flag(layer, "transpose_a", false) ? iq_emit_transposed(builder, left) : left;
  right = iq_ir_flag(layer, "transpose_b", false) ? iq_emit_transposed(builder, right) : right;
  return iq_emit(builder, "MatMul", left, right);
}

// rows, a transposed matrix for each group, and where each group's rows end.
static iq_value *grouped_matmul(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *rows = layer->inputs[0];
  iq_value *matrices = iq_emit_transposed(builder, layer->inputs[1]);
  if (!layer->inputs[2]) {
    return iq_emit(builder, "MatMul", rows, matrices);
  }
  iq_value *ends = iq_ir_emit_vector(builder, layer->inputs[2]);
  iq_value *groups = iq_ir_emit_search(builder, ends, iq_emit_positions(builder, rows, 0), true);
  // Rows past the last group are padding, whose results mean nothing.
  groups = iq_emit(builder, "Mod", groups, iq_emit_size(builder, ends, 0));
  iq_value *products =
      iq_emit(builder, "GroupedMatMul", rows, matrices, iq_emit_column(builder, groups, 1));
  return iq_emit(builder, "Squeeze", products, iq_emit_list(builder, 1));
}

static iq_value *inverse(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *result = iq_emit(builder, "inferq.Inverse", layer->inputs[0]);
  return iq_ir_flag(layer, "adjoint", false) ? iq_emit_transposed(builder, result) : result;
}

static iq_value *einsum(iq_builder *builder, const iq_ir_layer *layer) {
  const char *equation = iq_xml_attribute(layer->data, "equation");
  return iq_emit_with(builder, "Einsum", (iq_values){layer->inputs, layer->input_count},
                      IQ_ATTRIBUTES(IQ_STRING("equation", equation ? equation : "")));
}

// Null for none. A single number stands for none, where only the scale after it is wanted.
static iq_value *emit_attention_mask(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *query = layer->inputs[0];
  iq_value *mask = layer->inputs[3];
  if (iq_ir_flag(layer, "causal", false)) {
    iq_value *queries = iq_emit_column(builder, iq_emit_positions(builder, query, -2), 1);
    iq_value *keys = iq_emit_positions(builder, layer->inputs[1], -2);
    mask = iq_emit(builder, "LessOrEqual", keys, queries);
  }
  if (!mask || mask->view.shape.rank == 0) {
    return NULL;
  }
  if (mask->view.type != IQ_BOOL) {
    return mask;
  }
  iq_value *zero = number_like(builder, query, 0);
  return iq_emit(builder, "Where", mask, zero, number_like(builder, query, -INFINITY));
}

// Returns the query, times whatever part of the scale is not a constant.
static iq_value *choose_scale(iq_builder *builder, const iq_ir_layer *layer, double *out_scale) {
  iq_value *query = layer->inputs[0];
  iq_value *given = layer->inputs[4];
  *out_scale = 1;
  if (given) {
    return iq_ir_is_number(given, out_scale) ? query : iq_emit(builder, "Mul", query, given);
  }
  int rank = iq_require_rank(builder, "the query", query, 2, IQ_MAX_RANK);
  int64_t sizes[IQ_MAX_RANK] = {0};
  sizes[rank - 1] = query->view.shape.dims[rank - 1];
  if (sizes[rank - 1] > 0) {
    *out_scale = 1 / sqrt((double)sizes[rank - 1]);
    // Should the model be reshaped to another head size, this fails, and the scale is never stale.
    return iq_emit(builder, "Reshape", query, iq_emit_integers(builder, sizes, (size_t)rank));
  }
  iq_value *size = iq_emit_cast(builder, iq_emit_size(builder, query, -1), query->view.type);
  return iq_emit(builder, "Div", query, iq_emit(builder, "Sqrt", size));
}

// query, key, value, mask, scale.
static iq_value *attention(iq_builder *builder, const iq_ir_layer *layer) {
  double scale = 1;
  iq_value *query = choose_scale(builder, layer, &scale);
  iq_value *mask = emit_attention_mask(builder, layer);
  iq_value *keys = iq_emit_transposed(builder, layer->inputs[1]);
  return iq_emit_with(
      builder, "inferq.Attention", IQ_VALUES(query, keys, layer->inputs[2], mask),
      IQ_ATTRIBUTES(IQ_FLOAT("scale", (float)scale), IQ_INT("zero_masked_rows", mask != NULL)));
}

static iq_value *softmax(iq_builder *builder, const iq_ir_layer *layer) {
  return iq_emit_with(builder, layer->variant, IQ_VALUES(layer->inputs[0]),
                      IQ_ATTRIBUTES(IQ_IR_INT(layer, "axis", 1)));
}

static iq_value *emit_reduction(iq_builder *builder, const char *op_name, iq_value *value,
                                iq_value *axes, bool keeps_axes) {
  return iq_emit_with(
      builder, op_name, IQ_VALUES(value, iq_ir_emit_vector(builder, axes)),
      IQ_ATTRIBUTES(IQ_INT("keepdims", keeps_axes), IQ_INT("noop_with_empty_axes", 1)));
}

static iq_value *reduce(iq_builder *builder, const iq_ir_layer *layer) {
  return emit_reduction(builder, layer->variant, layer->inputs[0], layer->inputs[1],
                        iq_ir_flag(layer, "keep_dims", false));
}

static iq_value *cumulative_sum(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *axis = layer->inputs[1] ? layer->inputs[1] : iq_emit_scalar(builder, IQ_I64, 0);
  return iq_emit_with(
      builder, "CumSum", IQ_VALUES(layer->inputs[0], axis),
      IQ_ATTRIBUTES(IQ_IR_FLAG(layer, "exclusive", false), IQ_IR_FLAG(layer, "reverse", false)));
}

// The first version takes no axes, and adds epsilon inside the root.
static iq_value *emit_averaged_axes(iq_builder *builder, const iq_ir_layer *layer) {
  if (layer->inputs[1]) {
    return layer->inputs[1];
  }
  int rank = iq_require_rank(builder, "the input", layer->inputs[0], 2, IQ_MAX_RANK);
  return iq_emit_axes(builder, iq_ir_flag(layer, "across_channels", false) ? 1 : 2, rank);
}

// Over the last axes, the passes fuse these nodes into a LayerNormalization.
static iq_value *mean_variance(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *input = layer->inputs[0];
  iq_value *axes = emit_averaged_axes(builder, layer);
  iq_value *mean = emit_reduction(builder, "ReduceMean", input, axes, true);
  iq_value *centered = iq_emit(builder, "Sub", input, mean);
  if (!iq_ir_flag(layer, "normalize_variance", true)) {
    return centered;
  }
  iq_value *squares = iq_emit(builder, "Mul", centered, centered);
  iq_value *variance = emit_reduction(builder, "ReduceMean", squares, axes, true);
  iq_value *epsilon = number_like(builder, input, iq_ir_real(layer, "eps", IQ_IR_REQUIRED));
  iq_value *deviation = iq_ir_choice(layer, "eps_mode", "inside_sqrt", "outside_sqrt") == 0
                            ? iq_emit(builder, "Sqrt", iq_emit(builder, "Add", variance, epsilon))
                            : iq_emit(builder, "Add", iq_emit(builder, "Sqrt", variance), epsilon);
  return iq_emit(builder, "Div", centered, deviation);
}

static iq_value *unit_length(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *input = layer->inputs[0];
  iq_value *squares = iq_emit(builder, "Mul", input, input);
  iq_value *sum = emit_reduction(builder, "ReduceSum", squares, layer->inputs[1], true);
  iq_value *epsilon = number_like(builder, input, iq_ir_real(layer, "eps", IQ_IR_REQUIRED));
  sum =
      iq_emit(builder, iq_ir_choice(layer, "eps_mode", "add", "max") ? "Max" : "Add", sum, epsilon);
  return iq_emit(builder, "Div", input, iq_emit(builder, "Sqrt", sum));
}

// Before version 5, the data comes after the scale and the bias.
static iq_value *batch_normalization(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *const *inputs = layer->inputs;
  iq_values reordered = IQ_VALUES(inputs[2], inputs[0], inputs[1], inputs[3], inputs[4]);
  return iq_emit_with(builder, "BatchNormalization",
                      layer->opset < 5 ? reordered : (iq_values){inputs, reordered.count},
                      IQ_ATTRIBUTES(IQ_IR_FLOAT(layer, "epsilon", IQ_IR_REQUIRED)));
}

static iq_value *group_normalization(iq_builder *builder, const iq_ir_layer *layer) {
  int64_t groups = iq_ir_integer(layer, "num_groups", IQ_IR_REQUIRED);
  return iq_emit_with(
      builder, "GroupNormalization", (iq_values){layer->inputs, 3},
      IQ_ATTRIBUTES(IQ_INT("num_groups", groups), IQ_IR_FLOAT(layer, "epsilon", IQ_IR_REQUIRED)));
}

static iq_value *local_response(iq_builder *builder, const iq_ir_layer *layer) {
  iq_shape axes = iq_ir_known_list(builder, "the list of axes", layer->inputs[1]);
  iq_refuse(builder, axes.rank != 1 || axes.dims[0] != 1, "any other axis than the channels'");
  return iq_emit_with(builder, "LRN", IQ_VALUES(layer->inputs[0]),
                      IQ_ATTRIBUTES(IQ_IR_FLOAT(layer, "alpha", IQ_IR_REQUIRED),
                                    IQ_IR_FLOAT(layer, "beta", IQ_IR_REQUIRED),
                                    IQ_IR_FLOAT(layer, "bias", IQ_IR_REQUIRED),
                                    IQ_IR_INT(layer, "size", IQ_IR_REQUIRED)));
}

const iq_ir_kind iq_ir_network_kinds[] = {
    {"MatMul", matmul, 2, 2},
    {"GroupedMatMul", grouped_matmul, 2, 3},
    {"Inverse", inverse, 1, 1},
    {"Einsum", einsum, 1, IQ_ANY_COUNT},
    {"ScaledDotProductAttention", attention, 3, 5},
    {"SoftMax", softmax, 1, 1, "Softmax"},
    {"LogSoftmax", softmax, 1, 1, "LogSoftmax"},
    {"ReduceSum", reduce, 2, 2, "ReduceSum"},
    {"ReduceMean", reduce, 2, 2, "ReduceMean"},
    {"ReduceProd", reduce, 2, 2, "ReduceProd"},
    {"ReduceMax", reduce, 2, 2, "ReduceMax"},
    {"ReduceMin", reduce, 2, 2, "ReduceMin"},
    {"ReduceL1", reduce, 2, 2, "ReduceL1"},
    {"ReduceL2", reduce, 2, 2, "ReduceL2"},
    {"ReduceLogicalOr", reduce, 2, 2, "ReduceMax"},
    {"ReduceLogicalAnd", reduce, 2, 2, "ReduceMin"},
    {"CumSum", cumulative_sum, 1, 2},
    {"MVN", mean_variance, 1, 2},
    {"NormalizeL2", unit_length, 2, 2},
    {"BatchNormInference", batch_normalization, 5, 5},
    {"GroupNormalization", group_normalization, 3, 3},
    {"LRN", local_response, 2, 2},
    {0},
};
