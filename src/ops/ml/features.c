// The operators of ai.onnx.ml that prepare features and translate labels.
#include <math.h>

#include "ops/compose.h"
#include "ops/ml/lookup.h"
#include "ops/ml/scores.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/text/text.h"

// The first of the lists that the node has. If it has none, the builder fails.
static iq_value *first_listed(iq_builder *builder, iq_attributes attributes,
                              const char *const *names) {
  iq_value *list = iq_emit_first_listed(builder, attributes, names);
  return list ? list
              : iq_builder_error(builder, IQ_INVALID_ARGUMENT, "it needs %s or its like", names[0]);
}

IQ_EXPANSION(expand_scaler) {
  iq_value *offsets = iq_emit_listed(builder, attributes, "offset");
  iq_value *scales = iq_emit_listed(builder, attributes, "scale");
  iq_type type = inputs.items[0]->view.type == IQ_F64 ? IQ_F64 : IQ_F32;
  iq_value *result = iq_emit_cast(builder, inputs.items[0], type);
  result = offsets ? iq_emit(builder, "Sub", result, iq_emit_cast(builder, offsets, type)) : result;
  result = scales ? iq_emit(builder, "Mul", result, iq_emit_cast(builder, scales, type)) : result;
  outputs[0] = iq_emit_cast(builder, result, IQ_F32);
}

// A row whose norm is zero stays as it is.
IQ_EXPANSION(expand_normalizer) {
  static const char *const reductions[] = {"ReduceMax", "ReduceL1", "ReduceL2"};
  int choice = iq_require_choice(builder, attributes, "norm", IQ_CHOICES("MAX", "L1", "L2"));
  iq_value *rows = iq_emit_cast(builder, inputs.items[0], IQ_F32);
  iq_value *norm = iq_emit(builder, reductions[choice], rows, iq_emit_list(builder, -1));
  iq_value *is_zero = iq_emit(builder, "Equal", norm, iq_emit_scalar(builder, IQ_F32, 0));
  norm = iq_emit(builder, "Where", is_zero, iq_emit_scalar(builder, IQ_F32, 1), norm);
  outputs[0] = iq_emit(builder, "Div", rows, norm);
}

IQ_EXPANSION(expand_binarizer) {
  iq_value *threshold =
      iq_emit_scalar(builder, IQ_F64, iq_attribute_float(attributes, "threshold", 0));
  iq_value *wide = iq_emit_cast(builder, inputs.items[0], IQ_F64);
  outputs[0] = iq_emit_cast(builder, iq_emit(builder, "Greater", wide, threshold),
                            inputs.items[0]->view.type);
}

IQ_EXPANSION(expand_imputer) {
  iq_value *input = inputs.items[0];
  iq_type type = input->view.type;
  iq_value *replaced =
      iq_type_is_float(type)
          ? iq_emit_scalar(builder, type, iq_attribute_float(attributes, "replaced_value_float", 0))
          : iq_emit_list(builder, iq_attribute_int(attributes, "replaced_value_int64", 0));
  iq_value *values =
      first_listed(builder, attributes, IQ_CHOICES("imputed_value_floats", "imputed_value_int64s"));
  bool replaces_nan =
      iq_type_is_float(type) && isnan(iq_attribute_float(attributes, "replaced_value_float", 0));
  iq_value *is_missing =
      replaces_nan ? iq_emit(builder, "IsNaN", input)
                   : iq_emit(builder, "Equal", input, iq_emit_cast(builder, replaced, type));
  outputs[0] = iq_emit(builder, "Where", is_missing, iq_emit_cast(builder, values, type), input);
}

IQ_EXPANSION(expand_extractor) {
  iq_value *input = inputs.items[0];
  if (iq_require_rank(builder, "the input", input, 1, IQ_MAX_RANK) == 1) {
    input = iq_emit_unsqueezed(builder, input, 0);
  }
  iq_value *places = iq_emit(builder, "Reshape", inputs.items[1], iq_emit_list(builder, -1));
  outputs[0] = iq_emit_gather(builder, input, places, -1);
}

// Each input is cut or padded to its stated width.
IQ_EXPANSION(expand_vectorizer) {
  iq_value **parts = iq_arena_allocate(&builder->graph->arena, inputs.count, sizeof *parts);
  if (!parts) {
    iq_builder_fail(builder, iq_out_of_memory());
    return;
  }
  for (size_t i = 0; i < inputs.count; i++) {
    int64_t width =
        iq_require_entry(builder, attributes, "inputdimensions", (int)inputs.count, (int)i, 0);
    iq_value *rows = iq_emit_cast(builder, inputs.items[i], IQ_F32);
    rows =
        rows->view.shape.rank > 2 ? iq_emit(builder, "Flatten", rows) : iq_emit_rows(builder, rows);
    iq_value *added =
        iq_emit(builder, "Sub", iq_emit_list(builder, width), iq_emit_size(builder, rows, 1));
    iq_value *pads = iq_emit_joined(builder, IQ_VALUES(iq_emit_list(builder, 0, 0, 0), added), 0);
    parts[i] = iq_emit(builder, "Pad", rows, pads);
  }
  outputs[0] = iq_emit_joined(builder, (iq_values){parts, inputs.count}, 1);
}

IQ_EXPANSION(expand_one_hot) {
  iq_value *keys = first_listed(builder, attributes, IQ_CHOICES("cats_int64s", "cats_strings"));
  iq_value *places =
      iq_emit_lookup(builder, inputs.items[0], keys, !iq_attribute_int(attributes, "zeros", 1));
  outputs[0] = iq_emit_one_hot(builder, places, iq_emit_list(builder, iq_view_count(&keys->view)),
                               -1, IQ_F32);
}

// The list of one value for unknown keys, from the attribute that suits the type.
static iq_value *default_of(iq_builder *builder, iq_attributes attributes, iq_type type) {
  if (type == IQ_TEXT) {
    const char *text = iq_attribute_string(attributes, "default_string", "_Unused");
    return iq_emit_strings(builder, &text, 1);
  }
  iq_value *value =
      iq_type_is_float(type)
          ? iq_emit_scalar(builder, type, iq_attribute_float(attributes, "default_float", -0.0F))
          : iq_emit_list(builder, iq_attribute_int(attributes, "default_int64", -1));
  return iq_emit_cast(builder, value, type);
}

// `fallback` may be null.
static iq_value *translate(iq_builder *builder, iq_attributes attributes, iq_value *input,
                           iq_value *keys, iq_value *values, iq_value *fallback) {
  iq_require(builder, iq_view_count(&keys->view) == iq_view_count(&values->view),
             "there must be as many values as keys");
  fallback = fallback ? fallback : default_of(builder, attributes, values->view.type);
  fallback = iq_emit(builder, "Reshape", fallback, iq_emit_list(builder, 1));
  return iq_emit(builder, "Gather", iq_emit_joined(builder, IQ_VALUES(values, fallback), 0),
                 iq_emit_lookup(builder, input, keys, false));
}

// Strings become numbers, and numbers strings.
static iq_value *translate_either_way(iq_builder *builder, iq_attributes attributes,
                                      iq_value *input, iq_value *numbers, iq_value *strings) {
  return input->view.type == IQ_TEXT
             ? translate(builder, attributes, input, strings, numbers, NULL)
             : translate(builder, attributes, input, numbers, strings, NULL);
}

// The attributes keys_tensor, values_tensor and default_tensor arrive as inputs.
IQ_EXPANSION(expand_encoder) {
  // Version 1 has only this list, whose positions are the numbers.
  iq_value *classes = iq_emit_listed(builder, attributes, "classes_strings");
  if (classes) {
    iq_value *numbers = iq_emit_positions(builder, classes, 0);
    outputs[0] = translate_either_way(builder, attributes, inputs.items[0], numbers, classes);
    return;
  }
  iq_value *keys = iq_values_at(inputs, 1);
  iq_value *values = iq_values_at(inputs, 2);
  keys = keys ? keys
              : first_listed(builder, attributes,
                             IQ_CHOICES("keys_int64s", "keys_floats", "keys_strings"));
  values = values ? values
                  : first_listed(builder, attributes,
                                 IQ_CHOICES("values_int64s", "values_floats", "values_strings"));
  outputs[0] =
      translate(builder, attributes, inputs.items[0], keys, values, iq_values_at(inputs, 3));
}

IQ_EXPANSION(expand_mapper) {
  iq_value *numbers = first_listed(builder, attributes, IQ_CHOICES("cats_int64s"));
  iq_value *strings = first_listed(builder, attributes, IQ_CHOICES("cats_strings"));
  outputs[0] = translate_either_way(builder, attributes, inputs.items[0], numbers, strings);
}

static const iq_op ops[] = {
    {"ai.onnx.ml.Scaler", 1, 1, .expand = expand_scaler},
    {"ai.onnx.ml.Normalizer", 1, 1, .expand = expand_normalizer},
    {"ai.onnx.ml.Binarizer", 1, 1, .expand = expand_binarizer},
    {"ai.onnx.ml.Imputer", 1, 1, .expand = expand_imputer},
    {"ai.onnx.ml.ArrayFeatureExtractor", 2, 2, .expand = expand_extractor},
    {"ai.onnx.ml.FeatureVectorizer", 1, IQ_ANY_COUNT, .expand = expand_vectorizer},
    {"ai.onnx.ml.OneHotEncoder", 1, 1, .expand = expand_one_hot},
    {"ai.onnx.ml.CategoryMapper", 1, 1, .expand = expand_mapper},
    {"ai.onnx.ml.LabelEncoder", 1, 4, .expand = expand_encoder},
};

const iq_op_family iq_feature_ops = IQ_OP_FAMILY(ops);
