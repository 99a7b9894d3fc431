// Brings nodes of older opsets into the latest form. A change that only adds an attribute whose
// default keeps the old meaning needs no entry here.
#include "formats/onnx/upgrade.h"

#include <float.h>

#include "base/sizes.h"
#include "ops/registry.h"

// An attribute that became an input.
typedef struct move {
  const char *op_name;
  int64_t changed_in;
  const char *attribute;
  size_t input;   // at most IQ_ONNX_SPARE_INPUTS
  bool is_scalar; // of input 0's type; otherwise a list
} move;

static const move moves[] = {
    {"Clip", 11, "min", 1, true},
    {"Clip", 11, "max", 2, true},
    {"DFT", 20, "axis", 2},
    {"Dropout", 12, "ratio", 1, true},
    {"Pad", 2, "paddings", 1},
    {"Pad", 11, "pads", 1},
    {"Pad", 11, "value", 2, true},
    {"ReduceL1", 18, "axes", 1},
    {"ReduceL2", 18, "axes", 1},
    {"ReduceLogSum", 18, "axes", 1},
    {"ReduceLogSumExp", 18, "axes", 1},
    {"ReduceMax", 18, "axes", 1},
    {"ReduceMean", 18, "axes", 1},
    {"ReduceMin", 18, "axes", 1},
    {"ReduceProd", 18, "axes", 1},
    {"ReduceSum", 13, "axes", 1},
    {"ReduceSumSquare", 18, "axes", 1},
    {"Reshape", 5, "shape", 1},
    {"Slice", 10, "starts", 1},
    {"Slice", 10, "ends", 2},
    {"Slice", 10, "axes", 3},
    {"Split", 13, "split", 1},
    {"Squeeze", 13, "axes", 1},
    {"TopK", 10, "k", 1},
    {"Unsqueeze", 13, "axes", 1},
    {"Upsample", 9, "scales", 1},
    // Operators have no tensors among their attributes.
    {"ai.onnx.ml.TreeEnsembleClassifier", IQ_EVERY_OPSET, "nodes_values", 1},
    {"ai.onnx.ml.TreeEnsembleClassifier", IQ_EVERY_OPSET, "nodes_values_as_tensor", 1},
    {"ai.onnx.ml.TreeEnsembleClassifier", IQ_EVERY_OPSET, "class_weights", 2},
    {"ai.onnx.ml.TreeEnsembleClassifier", IQ_EVERY_OPSET, "class_weights_as_tensor", 2},
    {"ai.onnx.ml.TreeEnsembleClassifier", IQ_EVERY_OPSET, "base_values", 3},
    {"ai.onnx.ml.TreeEnsembleClassifier", IQ_EVERY_OPSET, "base_values_as_tensor", 3},
    {"ai.onnx.ml.TreeEnsembleRegressor", IQ_EVERY_OPSET, "nodes_values", 1},
    {"ai.onnx.ml.TreeEnsembleRegressor", IQ_EVERY_OPSET, "nodes_values_as_tensor", 1},
    {"ai.onnx.ml.TreeEnsembleRegressor", IQ_EVERY_OPSET, "target_weights", 2},
    {"ai.onnx.ml.TreeEnsembleRegressor", IQ_EVERY_OPSET, "target_weights_as_tensor", 2},
    {"ai.onnx.ml.TreeEnsembleRegressor", IQ_EVERY_OPSET, "base_values", 3},
    {"ai.onnx.ml.TreeEnsembleRegressor", IQ_EVERY_OPSET, "base_values_as_tensor", 3},
    {"ai.onnx.ml.TreeEnsemble", IQ_EVERY_OPSET, "nodes_splits", 1},
    {"ai.onnx.ml.TreeEnsemble", IQ_EVERY_OPSET, "leaf_weights", 2},
    {"ai.onnx.ml.TreeEnsemble", IQ_EVERY_OPSET, "nodes_modes", 3},
    {"ai.onnx.ml.TreeEnsemble", IQ_EVERY_OPSET, "membership_values", 4},
    {"ai.onnx.ml.LabelEncoder", IQ_EVERY_OPSET, "keys_tensor", 1},
    {"ai.onnx.ml.LabelEncoder", IQ_EVERY_OPSET, "values_tensor", 2},
    {"ai.onnx.ml.LabelEncoder", IQ_EVERY_OPSET, "default_tensor", 3},
};

void iq_onnx_emit_as(iq_builder *builder, const char *op_name, iq_onnx_node *node) {
  iq_emit_many(builder, op_name, (iq_values){node->inputs, node->input_count},
               iq_onnx_node_attributes(node), node->outputs, node->output_count);
}

void iq_onnx_refuse(iq_builder *builder, const iq_onnx_node *node, iq_code code,
                    const char *cause) {
  iq_builder_error(builder, code, "node \"%s\" (%s): %s", builder->name, node->op_name, cause);
}

bool iq_onnx_expect_inputs(iq_builder *builder, const iq_onnx_node *node, size_t count) {
  bool fits = node->input_count == count && node->output_count == 1;
  for (size_t i = 0; fits && i < count; i++) {
    fits = node->inputs[i] != NULL;
  }
  if (!fits) {
    iq_onnx_refuse(builder, node, IQ_INVALID_MODEL, "it has the wrong number of inputs or outputs");
  }
  return fits;
}

static bool holds_numbers(const iq_attribute *attribute) {
  return attribute->kind == IQ_ATTRIBUTE_INTS || attribute->kind == IQ_ATTRIBUTE_FLOATS;
}

// A list of the attribute's numbers, or the one number of rank 0.
static iq_value *emit_numbers(iq_builder *builder, const iq_attribute *attribute, int rank) {
  iq_type type = attribute->kind == IQ_ATTRIBUTE_FLOATS ? IQ_F32 : IQ_I64;
  iq_shape shape = {rank, {rank ? (int64_t)attribute->count : 0}};
  return iq_emit_constant(builder, &(iq_view){type, shape, (void *)attribute->data});
}

void iq_onnx_set_input(iq_onnx_node *node, size_t index, iq_value *value) {
  node->inputs[index] = value;
  node->input_count = index < node->input_count ? node->input_count : index + 1;
}

static void apply_move(iq_builder *builder, const move *change, iq_onnx_node *node) {
  iq_value *tensor = iq_onnx_node_tensor(node, change->attribute);
  if (tensor && node->inputs[0] && iq_view_count(&tensor->view) > 0) {
    iq_onnx_set_input(node, change->input, tensor);
  }
  for (size_t i = 0; i < node->attribute_count; i++) {
    iq_attribute attribute = node->attributes[i];
    if (strcmp(attribute.name, change->attribute) != 0) {
      continue;
    }
    node->attributes[i] = node->attributes[--node->attribute_count];
    if (!node->inputs[0] || !holds_numbers(&attribute) ||
        (change->is_scalar && (attribute.kind != IQ_ATTRIBUTE_FLOATS || attribute.count != 1))) {
      iq_onnx_refuse(builder, node, IQ_INVALID_MODEL,
                     "it has no input, or an attribute of the wrong type");
    } else if (attribute.count > 0) {
      iq_onnx_set_input(node, change->input,
                        change->is_scalar ? iq_emit_scalar(builder, node->inputs[0]->view.type,
                                                           *(const float *)attribute.data)
                                          : emit_numbers(builder, &attribute, 1));
    }
    return;
  }
}

// Strings are left to special.c.
static void emit_constant(iq_builder *builder, iq_onnx_node *node) {
  if (!iq_onnx_expect_inputs(builder, node, 0)) {
    return;
  }
  iq_value *tensor = iq_onnx_node_tensor(node, "value");
  tensor = tensor ? tensor : iq_onnx_node_tensor(node, "sparse_value");
  const iq_attribute *value = node->attribute_count == 1 ? node->attributes : NULL;
  bool is_list =
      value && (!strcmp(value->name, "value_ints") || !strcmp(value->name, "value_floats"));
  if (tensor) {
    node->outputs[0] = tensor;
  } else if (value && holds_numbers(value) && (is_list || value->count == 1)) {
    node->outputs[0] = emit_numbers(builder, value, is_list);
  } else {
    iq_onnx_refuse(builder, node, IQ_INVALID_MODEL,
                   "it needs exactly one value, of the type that it names");
  }
}

static void emit_constant_of_shape(iq_builder *builder, iq_onnx_node *node) {
  const iq_value *tensor = iq_onnx_node_tensor(node, "value");
  iq_view fill = tensor ? tensor->view : (iq_view){IQ_F32, {0}, &(float){0}};
  if (iq_view_count(&fill) != 1) {
    iq_onnx_refuse(builder, node, IQ_INVALID_MODEL, "its value must have one element");
  } else if (iq_onnx_expect_inputs(builder, node, 1)) {
    fill.shape = (iq_shape){0};
    node->outputs[0] =
        iq_emit(builder, "Expand", iq_emit_constant(builder, &fill), node->inputs[0]);
  }
}

// The old Softmax and its kin work on all axes from `axis` on, as if they were one.
static void emit_flattened(iq_builder *builder, iq_onnx_node *node) {
  if (!iq_onnx_expect_inputs(builder, node, 1)) {
    return;
  }
  iq_value *input = node->inputs[0];
  int64_t axis = iq_onnx_node_int(node, "axis", 1);
  if (axis == -1 || (axis >= 0 && axis == input->view.shape.rank - 1)) {
    node->outputs[0] = iq_emit(builder, node->op_name, input);
    return;
  }
  iq_value *rows =
      iq_emit_with(builder, "Flatten", IQ_VALUES(input), IQ_ATTRIBUTES(IQ_INT("axis", axis)));
  iq_value *result = iq_emit(builder, node->op_name, rows);
  node->outputs[0] = iq_emit_shaped_like(builder, result, input);
}

// Opset 10 does not say how "nearest" rounds. ONNX Runtime's way is "simple".
static void emit_old_resize(iq_builder *builder, iq_onnx_node *node) {
  if (!iq_onnx_expect_inputs(builder, node, 2)) {
    return;
  }
  const char *mode = iq_attribute_string(iq_onnx_node_attributes(node), "mode", "nearest");
  node->outputs[0] =
      iq_emit_with(builder, "Resize", IQ_VALUES(node->inputs[0], NULL, node->inputs[1]),
                   IQ_ATTRIBUTES(IQ_STRING("mode", mode), IQ_STRING("nearest_mode", "simple"),
                                 IQ_STRING("coordinate_transformation_mode", "asymmetric")));
}

static void emit_old_split(iq_builder *builder, iq_onnx_node *node) {
  int64_t count = (int64_t)node->output_count;
  if (!node->inputs[1]) {
    iq_onnx_node_add_default(node, IQ_INTS("num_outputs", &count, 1));
  } else {
    // Opset 1 gives the sizes the type of the data.
    node->inputs[1] = iq_emit_cast(builder, node->inputs[1], IQ_I64);
  }
  iq_onnx_emit_as(builder, "Split", node);
}

// The scale and the bias were given for each group, and are now given for each channel.
static void emit_old_group_normalization(iq_builder *builder, iq_onnx_node *node) {
  if (!iq_onnx_expect_inputs(builder, node, 3)) {
    return;
  }
  int64_t groups = iq_max(iq_onnx_node_int(node, "num_groups", 1), 1);
  iq_value *channels = iq_emit_size(builder, node->inputs[0], 1);
  iq_value *group_size = iq_emit(builder, "Div", channels, iq_emit_list(builder, groups));
  for (size_t i = 1; i < node->input_count; i++) {
    iq_value *column =
        iq_emit(builder, "Reshape", node->inputs[i], iq_emit_list(builder, groups, 1));
    iq_value *repeated = iq_emit(builder, "Expand", column, group_size);
    node->inputs[i] = iq_emit(builder, "Reshape", repeated, iq_emit_list(builder, -1));
  }
  iq_onnx_emit_as(builder, node->op_name, node);
}

// The axis was 1 by default.
static void emit_old_transform(iq_builder *builder, iq_onnx_node *node) {
  if (!node->inputs[2]) {
    iq_onnx_set_input(node, 2, iq_emit_scalar(builder, IQ_I64, 1));
  }
  iq_onnx_emit_as(builder, node->op_name, node);
}

static void emit_old_region_align(iq_builder *builder, iq_onnx_node *node) {
  iq_onnx_node_add_default(node, IQ_STRING("coordinate_transformation_mode", "output_half_pixel"));
  iq_onnx_emit_as(builder, node->op_name, node);
}

static void emit_old_hamming(iq_builder *builder, iq_onnx_node *node) {
  static const float weights[] = {25.0F / 46, 21.0F / 46};
  for (size_t i = 0; i < IQ_COUNT_OF(weights); i++) {
    iq_onnx_node_add_default(
        node, (iq_attribute){i ? "beta" : "alpha", IQ_ATTRIBUTE_FLOATS, 1, &weights[i]});
  }
  iq_onnx_emit_as(builder, node->op_name, node);
}

// Zero for the types that Clip does not take, or that have no infinities.
static double largest_finite(iq_type type) {
  switch (type) {
  case IQ_F64:
    return DBL_MAX;
  case IQ_F32:
    return FLT_MAX;
  case IQ_BF16:
    return 0x1.fep127;
  case IQ_F16:
    return 0x1.ffcp15;
  default:
    return 0;
  }
}

// A missing limit is the largest finite number, so an infinity is clipped too.
static void emit_clip(iq_builder *builder, iq_onnx_node *node) {
  iq_type type = node->inputs[0] ? node->inputs[0]->view.type : IQ_BOOL;
  double largest = largest_finite(type);
  for (size_t i = 1; largest > 0 && i <= 2; i++) {
    if (!node->inputs[i]) {
      iq_onnx_set_input(node, i, iq_emit_scalar(builder, type, i == 1 ? -largest : largest));
    }
  }
  iq_onnx_emit_as(builder, node->op_name, node);
}

static const iq_onnx_rewrite rewrites[] = {
    {"Clip", IQ_EVERY_OPSET, emit_clip},
    {"Constant", IQ_EVERY_OPSET, emit_constant, "Identity"},
    {"ConstantOfShape", IQ_EVERY_OPSET, emit_constant_of_shape, "Expand"},
    {"DFT", 20, emit_old_transform},
    {"GroupNormalization", 21, emit_old_group_normalization},
    {"HammingWindow", 29, emit_old_hamming},
    {"Hardmax", 13, emit_flattened},
    {"LogSoftmax", 13, emit_flattened},
    {"Resize", 11, emit_old_resize},
    {"RoiAlign", 16, emit_old_region_align},
    {"Scatter", IQ_EVERY_OPSET, NULL, "ScatterElements"},
    {"Softmax", 13, emit_flattened},
    {"Split", 18, emit_old_split},
    {"Upsample", IQ_EVERY_OPSET, emit_old_resize, "Resize"},
    {NULL},
};

// The first entry that applies in the opset, or null.
static const iq_onnx_rewrite *find_rewrite(const char *op_name, int64_t opset) {
  const iq_onnx_rewrite *tables[] = {iq_onnx_legacy_rewrites, rewrites};
  for (size_t i = 0; i < IQ_COUNT_OF(tables); i++) {
    for (const iq_onnx_rewrite *each = tables[i]; each->op_name; each++) {
      if (opset < each->changed_in && strcmp(each->op_name, op_name) == 0) {
        return each;
      }
    }
  }
  return NULL;
}

bool iq_onnx_supports(const char *op_name) {
  const iq_onnx_rewrite *found = find_rewrite(op_name, IQ_EVERY_OPSET - 1);
  return iq_op_find(found && found->successor ? found->successor : op_name) != NULL;
}

void iq_onnx_move_attributes(iq_builder *builder, int64_t opset, iq_onnx_node *node) {
  bool has_attributes = node->attribute_count > 0 || node->tensors.count > 0;
  for (size_t i = 0; has_attributes && i < IQ_COUNT_OF(moves); i++) {
    if (opset < moves[i].changed_in && strcmp(moves[i].op_name, node->op_name) == 0) {
      apply_move(builder, &moves[i], node);
    }
  }
}

void iq_onnx_emit(iq_builder *builder, int64_t opset, iq_onnx_node *node) {
  const iq_onnx_rewrite *found = find_rewrite(node->op_name, opset);
  if (found && found->emit) {
    found->emit(builder, node);
  } else {
    iq_onnx_emit_as(builder, found ? found->successor : node->op_name, node);
  }
}
