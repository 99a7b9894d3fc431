// Chooses the operators for nodes that handle strings, optionals or narrow types, which the plain
// operators know nothing of.
#include "base/sizes.h"
#include "formats/onnx/scope.h"
#include "ops/control/dynamic.h"
#include "ops/core/convert.h"
#include "ops/text/text.h"
#include "tensor/narrow.h"

static iq_type input_type(const iq_onnx_node *node, size_t index) {
  return node->inputs[index] ? node->inputs[index]->view.type : IQ_TYPE_NONE;
}

// `fallback` if it is absent, and IQ_TYPE_NONE if it is no element type.
static iq_type type_attribute(const iq_onnx_node *node, const char *name, iq_type fallback) {
  int64_t number = iq_onnx_node_int(node, name, 0);
  return number == 0 ? fallback : number > 0 && number < IQ_MAP ? (iq_type)number : IQ_TYPE_NONE;
}

// Each gives the node's one output, or null if the node is an ordinary one.
typedef iq_value *special(iq_builder *builder, const iq_onnx_node *node);

static iq_value *emit_cast(iq_builder *builder, const iq_onnx_node *node) {
  iq_type from = input_type(node, 0);
  iq_type to = node->inputs[1] ? input_type(node, 1) : type_attribute(node, "to", IQ_TYPE_NONE);
  if (node->inputs[0] && (from == IQ_TEXT || to == IQ_TEXT)) {
    return iq_emit_text_cast(builder, node->inputs[0], to, iq_onnx_node_attributes(node));
  }
  bool is_narrow = iq_narrow_bits(from) || iq_narrow_bits(to);
  return is_narrow ? iq_emit_convert(builder, node->inputs[0], to, iq_onnx_node_attributes(node))
                   : NULL;
}

static iq_value *emit_quantize(iq_builder *builder, const iq_onnx_node *node) {
  iq_type type =
      type_attribute(node, "output_dtype", node->inputs[2] ? input_type(node, 2) : IQ_U8);
  if (!node->inputs[0] || !node->inputs[1] ||
      !(iq_narrow_bits(type) || iq_narrow_bits(input_type(node, 1)))) {
    return NULL;
  }
  return iq_emit_narrow_quantize(builder, (iq_values){node->inputs, 3},
                                 iq_onnx_node_attributes(node), type);
}

static iq_value *emit_dequantize(iq_builder *builder, const iq_onnx_node *node) {
  iq_type scale = input_type(node, 1);
  if (!node->inputs[0] || !node->inputs[1] ||
      !(iq_narrow_bits(input_type(node, 0)) || iq_narrow_bits(scale))) {
    return NULL;
  }
  iq_type type = type_attribute(node, "output_dtype", iq_narrow_bits(scale) ? IQ_F32 : scale);
  return iq_emit_narrow_dequantize(builder, (iq_values){node->inputs, 3},
                                   iq_onnx_node_attributes(node), type);
}

// IsInf and IsNaN.
static iq_value *emit_classification(iq_builder *builder, const iq_onnx_node *node) {
  if (!iq_narrow_is_float(input_type(node, 0))) {
    return NULL;
  }
  iq_value *wide = iq_emit_convert(builder, node->inputs[0], IQ_F32, IQ_NO_ATTRIBUTES);
  return iq_emit_with(builder, node->op_name, IQ_VALUES(wide), iq_onnx_node_attributes(node));
}

static iq_value *emit_equal(iq_builder *builder, const iq_onnx_node *node) {
  return input_type(node, 0) == IQ_TEXT
             ? iq_emit(builder, "inferq.EqualStrings", node->inputs[0], node->inputs[1])
             : NULL;
}

static iq_value *emit_constant(iq_builder *builder, const iq_onnx_node *node) {
  const iq_attribute *list = iq_onnx_node_find(node, "value_strings", IQ_ATTRIBUTE_STRINGS);
  const char *single = iq_attribute_string(iq_onnx_node_attributes(node), "value_string", NULL);
  if (single) {
    return iq_emit(builder, "Squeeze", iq_emit_strings(builder, &single, 1));
  }
  return list ? iq_emit_strings(builder, list->data, list->count) : NULL;
}

static iq_value *emit_zip_map(iq_builder *builder, const iq_onnx_node *node) {
  const iq_attribute *strings =
      iq_onnx_node_find(node, "classlabels_strings", IQ_ATTRIBUTE_STRINGS);
  const iq_attribute *numbers = iq_onnx_node_find(node, "classlabels_int64s", IQ_ATTRIBUTE_INTS);
  iq_value *keys = strings && strings->count
                       ? iq_emit_strings(builder, strings->data, strings->count)
                   : numbers ? iq_emit_integers(builder, numbers->data, numbers->count)
                             : NULL;
  return iq_emit(builder, node->op_name, node->inputs[0], keys);
}

static iq_value *emit_identity(iq_builder *builder, const iq_onnx_node *node) {
  (void)builder;
  return iq_type_holds_tensors(input_type(node, 0)) ? node->inputs[0] : NULL;
}

static iq_value *emit_has_element(iq_builder *builder, const iq_onnx_node *node) {
  return input_type(node, 0) & IQ_OPTIONAL
             ? iq_emit(builder, node->op_name, node->inputs[0])
             : iq_emit_scalar(builder, IQ_BOOL, node->inputs[0] != NULL);
}

iq_value *iq_onnx_unwrap(iq_builder *builder, iq_value *value) {
  return value && (value->view.type & IQ_OPTIONAL) ? iq_emit(builder, "OptionalGetElement", value)
                                                   : value;
}

static iq_value *emit_get_element(iq_builder *builder, const iq_onnx_node *node) {
  return iq_onnx_unwrap(builder, node->inputs[0]);
}

static iq_value *emit_special(iq_builder *builder, const iq_onnx_node *node) {
  static const struct {
    const char *op_name;
    special *emit;
  } all[] = {
      {"Cast", emit_cast},
      {"CastLike", emit_cast},
      {"Constant", emit_constant},
      {"DequantizeLinear", emit_dequantize},
      {"Equal", emit_equal},
      {"Identity", emit_identity},
      {"IsInf", emit_classification},
      {"IsNaN", emit_classification},
      {"OptionalGetElement", emit_get_element},
      {"OptionalHasElement", emit_has_element},
      {"QuantizeLinear", emit_quantize},
      {"ai.onnx.ml.ZipMap", emit_zip_map},
  };
  for (size_t i = 0; node->output_count == 1 && i < IQ_COUNT_OF(all); i++) {
    if (strcmp(node->op_name, all[i].op_name) == 0) {
      return all[i].emit(builder, node);
    }
  }
  return NULL;
}

void iq_onnx_emit_any(iq_builder *builder, int64_t opset, iq_onnx_node *node) {
  const iq_node *last = builder->graph->last;
  iq_value *output = emit_special(builder, node);
  if (output) {
    node->outputs[0] = output;
  } else {
    // ONNX Runtime takes an optional that is not empty for its item, and exporters rely on that.
    for (size_t i = 0; i < node->input_count; i++) {
      node->inputs[i] = iq_onnx_unwrap(builder, node->inputs[i]);
    }
    iq_onnx_emit(builder, opset, node);
  }
  for (const iq_node *added = builder->graph->last; !builder->status && added != last;
       added = added->previous) {
    builder->status = iq_node_check_types(added);
  }
}
