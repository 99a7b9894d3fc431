// The forms of opsets before 7, the operators that ONNX has retired, and ONNX Runtime's own that
// are standard ones under another name.
#include "base/sizes.h"
#include "formats/onnx/scope.h"
#include "formats/onnx/upgrade.h"
#include "ops/compose.h"

static float float_of(const iq_onnx_node *node, const char *name, float fallback) {
  return iq_attribute_float(iq_onnx_node_attributes(node), name, fallback);
}

static int rank_of(iq_builder *builder, const iq_onnx_node *node, size_t input) {
  return iq_require_rank(builder, "an input", node->inputs[input], 0, IQ_MAX_RANK);
}

// ---- Opsets before 7 ----

// The second operand's axes lie along those of the first from "axis" on.
static void emit_aligned(iq_builder *builder, iq_onnx_node *node) {
  int64_t axis = iq_onnx_node_int(node, "broadcast", 0) ? iq_onnx_node_int(node, "axis", -1) : -1;
  if (axis >= 0 && iq_onnx_expect_inputs(builder, node, 2)) {
    int rank = rank_of(builder, node, 0);
    int own = rank_of(builder, node, 1);
    if (axis < rank - own) {
      node->inputs[1] = iq_emit(builder, "Unsqueeze", node->inputs[1],
                                iq_emit_axes(builder, own, rank - (int)axis));
    } else if (axis > rank - own && iq_view_count(&node->inputs[1]->view) != 1) {
      iq_onnx_refuse(builder, node, IQ_INVALID_ARGUMENT,
                     "its second input has too many axes to start at \"axis\"");
    }
  }
  iq_onnx_emit_as(builder, node->op_name, node);
}

// A list of slopes has one for each channel.
static void emit_channel_slopes(iq_builder *builder, iq_onnx_node *node) {
  if (iq_onnx_expect_inputs(builder, node, 2)) {
    node->inputs[1] = iq_emit_column(builder, node->inputs[1], rank_of(builder, node, 0) - 2);
    iq_onnx_emit_as(builder, node->op_name, node);
  }
}

static void emit_cast_by_name(iq_builder *builder, iq_onnx_node *node) {
  // In the order of their numbers, from 1.
  static const char *const names[] = {"FLOAT",  "UINT8",  "INT8",   "UINT16", "INT16",
                                      "INT32",  "INT64",  "STRING", "BOOL",   "FLOAT16",
                                      "DOUBLE", "UINT32", "UINT64", NULL};
  iq_attributes attributes = iq_onnx_node_attributes(node);
  int64_t type = 1 + iq_require_choice(builder, attributes, "to", names);
  if (iq_attribute_string(attributes, "to", NULL)) {
    iq_onnx_node_add_default(node, IQ_INTS("to", &type, 1));
  }
  iq_onnx_emit_any(builder, 6, node);
}

static void emit_channel_concat(iq_builder *builder, iq_onnx_node *node) {
  iq_onnx_node_add_default(node, IQ_INT("axis", 1));
  iq_onnx_emit_as(builder, node->op_name, node);
}

static void emit_rounded_selu(iq_builder *builder, iq_onnx_node *node) {
  iq_onnx_node_add_default(node, IQ_FLOAT("alpha", 1.6732F));
  iq_onnx_node_add_default(node, IQ_FLOAT("gamma", 1.0507F));
  iq_onnx_emit_as(builder, node->op_name, node);
}

// The list of sizes was an attribute, which is not moved if it is empty.
static void emit_attribute_reshape(iq_builder *builder, iq_onnx_node *node) {
  if (node->inputs[0] && !node->inputs[1]) {
    iq_onnx_set_input(node, 1, iq_emit_axes(builder, 0, 0));
  }
  iq_onnx_emit_as(builder, node->op_name, node);
}

// "p" was a float.
static void emit_float_power_pool(iq_builder *builder, iq_onnx_node *node) {
  float power = float_of(node, "p", 2);
  bool is_whole = power >= 1 && power <= INT16_MAX && power == (float)(int)power;
  iq_refuse(builder, !is_whole, "a pool whose \"p\" is not a positive whole number");
  iq_onnx_node_add_default(node, IQ_INT("p", is_whole ? (int)power : 1));
  iq_onnx_emit_as(builder, node->op_name, node);
}

// It took a count and an axis.
static void emit_axis_tile(iq_builder *builder, iq_onnx_node *node) {
  if (node->input_count == 3 && iq_onnx_expect_inputs(builder, node, 3)) {
    iq_value *axes = iq_emit_axes(builder, 0, rank_of(builder, node, 0));
    iq_value *axis = iq_emit_cast(builder, node->inputs[2], IQ_I64);
    iq_value *is_tiled = iq_emit(builder, "Equal", axes, iq_emit_gather(builder, axes, axis, 0));
    node->inputs[1] =
        iq_emit(builder, "Where", is_tiled, iq_emit_cast(builder, node->inputs[1], IQ_I64),
                iq_emit_list(builder, 1));
    node->input_count = 2;
  }
  iq_onnx_emit_as(builder, node->op_name, node);
}

static void emit_image_upsample(iq_builder *builder, iq_onnx_node *node) {
  float scales[] = {1, 1, float_of(node, "height_scale", 0), float_of(node, "width_scale", 0)};
  if (!node->inputs[1]) {
    iq_onnx_set_input(node, 1, iq_emit_constant(builder, &(iq_view){IQ_F32, {1, {4}}, scales}));
  }
  for (iq_attribute *each = node->attributes; each < node->attributes + node->attribute_count;
       each++) {
    if (each->kind == IQ_ATTRIBUTE_STRING && strcmp(each->data, "bilinear") == 0) {
      each->data = "linear";
    }
  }
  iq_onnx_emit(builder, 7, node);
}

// ---- Training outputs ----

// Outside training the mask has no stated value. ONNX Runtime gives zeros.
static void emit_dropout_10(iq_builder *builder, iq_onnx_node *node) {
  iq_onnx_emit_as(builder, node->op_name, node);
  if (node->output_count == 2 && !node->inputs[2]) {
    node->outputs[1] = iq_emit(builder, "Not", node->outputs[1]);
  }
}

// The mask had the type of the data.
static void emit_dropout_7(iq_builder *builder, iq_onnx_node *node) {
  emit_dropout_10(builder, node);
  if (node->output_count == 2) {
    node->outputs[1] = iq_emit_cast(builder, node->outputs[1], node->outputs[0]->view.type);
  }
}

// As in opset 7, a node that does not say is not training.
static void emit_dropout_1(iq_builder *builder, iq_onnx_node *node) {
  if (iq_onnx_node_int(node, "is_test", 1) == 0) {
    iq_onnx_set_input(node, 2, iq_emit_scalar(builder, IQ_BOOL, 1));
  }
  emit_dropout_7(builder, node);
}

// Outputs after the first mean training, unless "is_test" is set. They are the running mean and
// variance, the batch's mean, and as in ONNX Runtime the inverse of its standard deviation.
static void emit_old_batch_normalization(iq_builder *builder, iq_onnx_node *node) {
  if (node->output_count == 1 || node->output_count > 5) {
    iq_onnx_emit_as(builder, node->op_name, node);
    return;
  }
  bool trains = !iq_onnx_node_int(node, "is_test", 0);
  if (trains && !iq_onnx_node_int(node, "spatial", 1)) {
    iq_onnx_refuse(builder, node, IQ_UNSUPPORTED, "training with spatial=0 is not supported");
  }
  iq_values inputs = {node->inputs, node->input_count};
  iq_value *results[5] = {NULL, node->inputs[3], iq_values_at(inputs, 4)};
  iq_value *batch[3] = {NULL, results[1], results[2]};
  iq_onnx_node_add_default(node, IQ_INT("training_mode", trains));
  iq_emit_many(builder, node->op_name, inputs, iq_onnx_node_attributes(node), results,
               trains ? 3 : 1);
  if (trains) {
    iq_emit_many(builder, node->op_name, inputs,
                 IQ_ATTRIBUTES(IQ_INT("training_mode", 1), IQ_FLOAT("momentum", 0)), batch, 3);
  }
  if (builder->status || !batch[2]) {
    return;
  }
  iq_value *epsilon =
      iq_emit_scalar(builder, batch[2]->view.type, float_of(node, "epsilon", 1e-5F));
  results[3] = batch[1];
  results[4] = iq_emit(builder, "Reciprocal",
                       iq_emit(builder, "Sqrt", iq_emit(builder, "Add", batch[2], epsilon)));
  memcpy(node->outputs, results, node->output_count * sizeof *results);
}

// ---- Retired operators ----

static void emit_affine(iq_builder *builder, iq_onnx_node *node) {
  if (iq_onnx_expect_inputs(builder, node, 1)) {
    iq_value *scaled = iq_emit_scaled(builder, node->inputs[0], float_of(node, "alpha", 1));
    iq_value *shift = iq_emit_scalar(builder, scaled->view.type, float_of(node, "beta", 0));
    node->outputs[0] = iq_emit(builder, "Add", scaled, shift);
  }
}

// Scale, and ImageScaler with its bias for each channel.
static void emit_scaler(iq_builder *builder, iq_onnx_node *node) {
  if (!iq_onnx_expect_inputs(builder, node, 1)) {
    return;
  }
  iq_value *input = node->inputs[0];
  iq_value *result = iq_emit_scaled(builder, input, float_of(node, "scale", 1));
  const iq_attribute *bias = iq_onnx_node_find(node, "bias", IQ_ATTRIBUTE_FLOATS);
  if (bias && bias->count > 0) {
    int rank = iq_require_rank(builder, "the input", input, 2, IQ_MAX_RANK);
    iq_view view = {IQ_F32, {1, {(int64_t)bias->count}}, (void *)bias->data};
    iq_value *list = iq_emit_cast(builder, iq_emit_constant(builder, &view), input->view.type);
    if (!builder->status && input->view.shape.dims[1] >= 0 &&
        input->view.shape.dims[1] != view.shape.dims[0]) {
      iq_onnx_refuse(builder, node, IQ_INVALID_ARGUMENT, "it needs one bias for each channel");
    }
    result = iq_emit(builder, "Add", result, iq_emit_column(builder, list, rank - 2));
  }
  node->outputs[0] = result;
}

// alpha * activation(beta * x)
static void emit_scaled_activation(iq_builder *builder, iq_onnx_node *node) {
  if (iq_onnx_expect_inputs(builder, node, 1)) {
    const char *activation = strcmp(node->op_name, "ScaledTanh") == 0 ? "Tanh" : "Softplus";
    iq_value *inner = iq_emit_scaled(builder, node->inputs[0], float_of(node, "beta", 1));
    node->outputs[0] =
        iq_emit_scaled(builder, iq_emit(builder, activation, inner), float_of(node, "alpha", 1));
  }
}

// "border" is left, top, right and bottom. "scale", a height and a width, replaces the last two.
static void emit_crop(iq_builder *builder, iq_onnx_node *node) {
  iq_attributes attributes = iq_onnx_node_attributes(node);
  if (!iq_onnx_expect_inputs(builder, node, 1)) {
    return;
  }
  const iq_attribute *scale = iq_attribute_find(attributes, "scale", IQ_ATTRIBUTE_INTS);
  bool has_size = scale && scale->count > 0;
  int64_t starts[2];
  int64_t ends[2];
  int64_t sizes[4] = {0};
  for (int i = 0; i < 2; i++) {
    int64_t margin = iq_require_entry(builder, attributes, "border", 4, 3 - i, 0);
    starts[i] = iq_require_entry(builder, attributes, "border", 4, 1 - i, 0);
    sizes[2 + i] = iq_require_entry(builder, attributes, "scale", 2, i, 0);
    ends[i] = has_size ? starts[i] + sizes[2 + i] : margin ? -margin : INT64_MAX;
  }
  iq_value *part = iq_emit(builder, "Slice", node->inputs[0], iq_emit_integers(builder, starts, 2),
                           iq_emit_integers(builder, ends, 2), iq_emit_axes(builder, 2, 4));
  // A slice alone would hide an image that is too small.
  node->outputs[0] =
      has_size ? iq_emit(builder, "Reshape", part, iq_emit_integers(builder, sizes, 4)) : part;
}

// Before opset 9, two flags stand in place of "axes". Like ONNX Runtime, this leaves out the
// default axes that the input lacks.
static void emit_mean_variance(iq_builder *builder, iq_onnx_node *node) {
  if (iq_onnx_node_find(node, "axes", IQ_ATTRIBUTE_INTS) ||
      !iq_onnx_expect_inputs(builder, node, 1)) {
    iq_onnx_emit_as(builder, node->op_name, node);
    return;
  }
  iq_value *input = node->inputs[0];
  int rank = iq_require_rank(builder, "the input", input, 1, IQ_MAX_RANK);
  int64_t axes[4];
  size_t count = 0;
  for (int axis = 0; axis < iq_min(rank, 4); axis++) {
    axes[count] = axis;
    count += axis != 1 || iq_onnx_node_int(node, "across_channels", 0);
  }
  if (iq_onnx_node_int(node, "normalize_variance", 1)) {
    iq_onnx_node_add_default(node, IQ_INTS("axes", axes, count));
    iq_onnx_emit_as(builder, node->op_name, node);
  } else {
    iq_value *mean = iq_emit(builder, "ReduceMean", input, iq_emit_integers(builder, axes, count));
    node->outputs[0] = iq_emit(builder, "Sub", input, mean);
  }
}

// ---- What ONNX Runtime adds to the standard ----

// It takes a vector for one row, which is what a Squeeze leaves of a batch of one. From opset 29
// the standard says that a vector gives a vector.
static void emit_gemm(iq_builder *builder, iq_onnx_node *node) {
  iq_value *left = node->inputs[0];
  if (left && (left->view.shape.rank < 0 || left->view.shape.rank == 1)) {
    node->inputs[0] = iq_emit(builder, "Expand", left, iq_emit_list(builder, 1, 1));
  }
  iq_onnx_emit_as(builder, node->op_name, node);
}

// In the order of first appearance, and without the places of those appearances.
static void emit_unique(iq_builder *builder, iq_onnx_node *node) {
  iq_value *results[4];
  if (node->output_count > 3) {
    iq_onnx_refuse(builder, node, IQ_INVALID_MODEL, "it has more than three outputs");
    return;
  }
  iq_emit_many(builder, "Unique", (iq_values){node->inputs, node->input_count},
               IQ_ATTRIBUTES(IQ_INT("sorted", 0)), results, IQ_COUNT_OF(results));
  for (size_t i = 0; i < node->output_count; i++) {
    node->outputs[i] = results[i ? i + 1 : 0];
  }
}

static void emit_expand_dims(iq_builder *builder, iq_onnx_node *node) {
  if (iq_onnx_expect_inputs(builder, node, 2)) {
    iq_value *axis = iq_emit_cast(builder, node->inputs[1], IQ_I64);
    node->outputs[0] = iq_emit(builder, "Unsqueeze", node->inputs[0],
                               iq_emit(builder, "Reshape", axis, iq_emit_list(builder, 1)));
  }
}

// The step may be left out.
static void emit_range(iq_builder *builder, iq_onnx_node *node) {
  if (node->inputs[0] && !node->inputs[2]) {
    iq_onnx_set_input(node, 2, iq_emit_scalar(builder, node->inputs[0]->view.type, 1));
  }
  iq_onnx_emit_as(builder, "Range", node);
}

// Of two entries for one operator, the older comes first.
const iq_onnx_rewrite iq_onnx_legacy_rewrites[] = {
    {"Add", 7, emit_aligned},
    {"And", 7, emit_aligned},
    {"Cast", 6, emit_cast_by_name},
    {"Concat", 4, emit_channel_concat},
    {"Div", 7, emit_aligned},
    {"Dropout", 7, emit_dropout_1},
    {"Equal", 7, emit_aligned},
    {"GlobalLpPool", 2, emit_float_power_pool},
    {"Greater", 7, emit_aligned},
    {"Less", 7, emit_aligned},
    {"LpPool", 2, emit_float_power_pool},
    {"Mul", 7, emit_aligned},
    {"Or", 7, emit_aligned},
    {"PRelu", 7, emit_channel_slopes},
    {"Pow", 7, emit_aligned},
    {"Reshape", 5, emit_attribute_reshape},
    {"Selu", 6, emit_rounded_selu},
    {"Sub", 7, emit_aligned},
    {"Tile", 6, emit_axis_tile},
    {"Upsample", 7, emit_image_upsample},
    {"Xor", 7, emit_aligned},

    {"BatchNormalization", 14, emit_old_batch_normalization},
    {"Dropout", 10, emit_dropout_7},
    {"Dropout", 12, emit_dropout_10},

    {"Affine", IQ_EVERY_OPSET, emit_affine, "Add"},
    {"Crop", IQ_EVERY_OPSET, emit_crop, "Slice"},
    {"DynamicSlice", IQ_EVERY_OPSET, NULL, "Slice"},
    {"ImageScaler", IQ_EVERY_OPSET, emit_scaler, "Mul"},
    {"MeanVarianceNormalization", IQ_EVERY_OPSET, emit_mean_variance},
    {"ParametricSoftplus", IQ_EVERY_OPSET, emit_scaled_activation, "Softplus"},
    {"Scale", IQ_EVERY_OPSET, emit_scaler, "Mul"},
    {"ScaledTanh", IQ_EVERY_OPSET, emit_scaled_activation, "Tanh"},

    {"Gemm", 29, emit_gemm},
    {"MemcpyFromHost", IQ_EVERY_OPSET, NULL, "Identity"},
    {"MemcpyToHost", IQ_EVERY_OPSET, NULL, "Identity"},
    {"com.microsoft.ExpandDims", IQ_EVERY_OPSET, emit_expand_dims, "Unsqueeze"},
    {"com.microsoft.FusedGemm", IQ_EVERY_OPSET, emit_gemm},
    {"com.microsoft.GatherND", IQ_EVERY_OPSET, NULL, "GatherND"},
    {"com.microsoft.GridSample", IQ_EVERY_OPSET, NULL, "GridSample"},
    {"com.microsoft.Inverse", IQ_EVERY_OPSET, NULL, "inferq.Inverse"},
    {"com.microsoft.Pad", IQ_EVERY_OPSET, NULL, "Pad"},
    {"com.microsoft.Range", IQ_EVERY_OPSET, emit_range, "Range"},
    {"com.microsoft.TransposeMatMul", IQ_EVERY_OPSET, NULL, "com.microsoft.FusedMatMul"},
    {"com.microsoft.Trilu", IQ_EVERY_OPSET, NULL, "Trilu"},
    {"com.microsoft.Unique", IQ_EVERY_OPSET, emit_unique, "Unique"},
    {NULL},
};
