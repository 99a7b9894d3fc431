// The fused operators that ONNX Runtime's optimizers write, taken apart for the engine's own
// fusions to find.
#include "base/sizes.h"
#include "ops/compose.h"
#include "ops/registry.h"

// The variant is Gelu's "approximate".
IQ_EXPANSION(expand_gelu) {
  iq_value *input = iq_emit_sum(builder, inputs.items[0], iq_values_at(inputs, 1));
  outputs[0] = iq_emit_with(builder, "Gelu", IQ_VALUES(input),
                            IQ_ATTRIBUTES(IQ_STRING("approximate", op->variant)));
}

IQ_EXPANSION(expand_quick_gelu) {
  float alpha = iq_attribute_float(attributes, "alpha", 1.702F);
  outputs[0] = iq_emit_with(builder, "Swish", inputs, IQ_ATTRIBUTES(IQ_FLOAT("alpha", alpha)));
}

// Moves the first axis to the place before the last.
static iq_value *rotate_batch(iq_builder *builder, iq_value *value) {
  int rank = iq_require_rank(builder, "an operand with a transposed batch", value, 3, IQ_MAX_RANK);
  return iq_emit_rotated(builder, value, 0, 1, rank - 1);
}

IQ_EXPANSION(expand_matmul) {
  iq_value *operands[2];
  for (size_t i = 0; i < 2; i++) {
    operands[i] = inputs.items[i];
    if (iq_attribute_int(attributes, i ? "transBatchB" : "transBatchA", 0)) {
      operands[i] = rotate_batch(builder, operands[i]);
    }
    if (iq_attribute_int(attributes, i ? "transB" : "transA", 0)) {
      operands[i] = iq_emit_transposed(builder, operands[i]);
    }
  }
  outputs[0] = iq_emit_scaled(builder, iq_emit(builder, "MatMul", operands[0], operands[1]),
                              iq_attribute_float(attributes, "alpha", 1));
}

// `parameters` are named as the activation names them. Clip's limits are alpha and beta.
static iq_value *activate(iq_builder *builder, iq_value *value, iq_attributes attributes,
                          iq_attributes parameters) {
  static const char *const known[] = {
      "Relu", "LeakyRelu", "Sigmoid",  "HardSigmoid", "HardSwish",      "Tanh",
      "Elu",  "Selu",      "Softplus", "Softsign",    "ThresholdedRelu"};
  const char *name = iq_attribute_string(attributes, "activation", "");
  if (!*name) {
    return value;
  }
  if (strcmp(name, "Clip") == 0 && parameters.count == 2) {
    iq_type type = value->view.type;
    iq_value *low = iq_emit_scalar(builder, type, iq_attribute_float(parameters, "alpha", 0));
    iq_value *high = iq_emit_scalar(builder, type, iq_attribute_float(parameters, "beta", 0));
    return iq_emit(builder, "Clip", value, low, high);
  }
  for (size_t i = 0; i < IQ_COUNT_OF(known); i++) {
    if (strcmp(name, known[i]) == 0) {
      return iq_emit_with(builder, name, IQ_VALUES(value), parameters);
    }
  }
  return iq_builder_error(builder, IQ_UNSUPPORTED,
                          "the activation \"%s\" with %zu parameters is not supported", name,
                          parameters.count);
}

IQ_EXPANSION(expand_gemm) {
  static const char *const names[] = {"activation_alpha", "activation_beta", "activation_gamma"};
  iq_attribute parameters[IQ_COUNT_OF(names)];
  size_t count = 0;
  for (size_t i = 0; i < IQ_COUNT_OF(names); i++) {
    const iq_attribute *found = iq_attribute_find(attributes, names[i], IQ_ATTRIBUTE_FLOATS);
    if (found) {
      parameters[count] = *found;
      parameters[count++].name = names[i] + strlen("activation_");
    }
  }
  iq_value *result = iq_emit_with(builder, "Gemm", inputs, attributes);
  outputs[0] = activate(builder, result, attributes, (iq_attributes){parameters, count});
}

IQ_EXPANSION(expand_convolution) {
  const iq_attribute *list =
      iq_attribute_find(attributes, "activation_params", IQ_ATTRIBUTE_FLOATS);
  iq_attribute parameters[2];
  size_t count = 0;
  for (; list && count < list->count && count < IQ_COUNT_OF(parameters); count++) {
    parameters[count] = (iq_attribute){count ? "beta" : "alpha", IQ_ATTRIBUTE_FLOATS, 1,
                                       (const float *)list->data + count};
  }
  iq_values operands = IQ_VALUES(inputs.items[0], inputs.items[1], iq_values_at(inputs, 2));
  iq_value *result = iq_emit_with(builder, "Conv", operands, attributes);
  result = iq_emit_sum(builder, result, iq_values_at(inputs, 3));
  outputs[0] = activate(builder, result, attributes, (iq_attributes){parameters, count});
}

static void normalize(iq_builder *builder, iq_values inputs, iq_attributes attributes,
                      iq_value **outputs, size_t output_count) {
  float epsilon = iq_attribute_float(attributes, "epsilon", 1e-12F);
  iq_emit_many(builder, "LayerNormalization", inputs,
               IQ_ATTRIBUTES(IQ_INT("axis", -1), IQ_FLOAT("epsilon", epsilon)), outputs,
               output_count);
}

// The outputs are the result, the mean, the reciprocal deviation and the sum.
IQ_EXPANSION(expand_skip) {
  iq_value *biased = iq_emit_sum(builder, inputs.items[0], iq_values_at(inputs, 4));
  iq_value *sum = iq_emit(builder, "Add", biased, inputs.items[1]);
  iq_values operands = IQ_VALUES(sum, inputs.items[2], iq_values_at(inputs, 3));
  if (output_count > 1) {
    // Models ask for the statistics only to reach the sum, so these get a node that can be pruned.
    normalize(builder, operands, attributes, outputs, output_count > 2 ? 3 : 2);
  }
  normalize(builder, operands, attributes, outputs, 1);
  if (output_count > 3) {
    outputs[3] = sum;
  }
}

// The same without a mean, whose output is then zero.
IQ_EXPANSION(expand_simplified_skip) {
  iq_value *biased = iq_emit_sum(builder, inputs.items[0], iq_values_at(inputs, 3));
  iq_value *sum = iq_emit(builder, "Add", biased, inputs.items[1]);
  iq_value *normalized[2];
  iq_emit_many(
      builder, "SimplifiedLayerNormalization", IQ_VALUES(sum, inputs.items[2]),
      IQ_ATTRIBUTES(IQ_FLOAT("epsilon", iq_attribute_float(attributes, "epsilon", 1e-12F))),
      normalized, 2);
  iq_value *mean = iq_emit_filled(builder, IQ_F32, 0, iq_emit(builder, "Shape", normalized[1]));
  iq_value *results[] = {normalized[0], mean, normalized[1], sum};
  memcpy(outputs, results, output_count * sizeof *outputs);
}

enum {
  WORDS,
  SEGMENTS,
  WORD_TABLE,
  POSITION_TABLE,
  SEGMENT_TABLE,
  EMBEDDING_SCALE,
  EMBEDDING_BIAS,
  EMBEDDING_MASK,
  POSITIONS,
};

// How many ones each row of the mask has, or zeros if there is no mask.
static iq_value *count_tokens(iq_builder *builder, iq_value *words, iq_value *mask) {
  if (!mask) {
    return iq_emit_filled(builder, IQ_I32, 0, iq_emit_size(builder, words, 0));
  }
  iq_value *ones = iq_emit(builder, "Equal", mask, iq_emit_scalar(builder, mask->view.type, 1));
  return iq_emit_reduced(builder, "ReduceSum", iq_emit_cast(builder, ones, IQ_I32), 1);
}

IQ_EXPANSION(expand_embedding) {
  iq_value *words = inputs.items[WORDS];
  iq_value *positions = iq_values_at(inputs, POSITIONS);
  positions = positions ? positions : iq_emit_positions(builder, words, 1);
  iq_value *sum = iq_emit(builder, "Gather", iq_values_at(inputs, WORD_TABLE), words);
  sum = iq_emit(builder, "Add", sum,
                iq_emit(builder, "Gather", iq_values_at(inputs, POSITION_TABLE), positions));
  iq_values segments =
      IQ_VALUES(iq_values_at(inputs, SEGMENT_TABLE), iq_values_at(inputs, SEGMENTS));
  if (segments.items[1]) {
    sum = iq_emit(builder, "Add", sum, iq_emit_with(builder, "Gather", segments, IQ_NO_ATTRIBUTES));
  }
  normalize(
      builder,
      IQ_VALUES(sum, iq_values_at(inputs, EMBEDDING_SCALE), iq_values_at(inputs, EMBEDDING_BIAS)),
      attributes, outputs, 1);
  if (output_count > 1) {
    outputs[1] = count_tokens(builder, words, iq_values_at(inputs, EMBEDDING_MASK));
  }
  if (output_count > 2) {
    outputs[2] = sum;
  }
}

static const iq_op ops[] = {
    {"com.microsoft.Gelu", 1, 1, .variant = "none", .expand = expand_gelu},
    {"com.microsoft.BiasGelu", 2, 2, .variant = "none", .expand = expand_gelu},
    {"com.microsoft.FastGelu", 1, 2, .variant = "tanh", .expand = expand_gelu},
    {"com.microsoft.QuickGelu", 1, 1, .expand = expand_quick_gelu},
    {"com.microsoft.FusedMatMul", 2, 2, .expand = expand_matmul},
    {"com.microsoft.FusedGemm", 2, 3, .expand = expand_gemm},
    {"com.microsoft.FusedConv", 2, 4, .expand = expand_convolution},
    {"com.microsoft.SkipLayerNormalization", 3, 5, 4, .expand = expand_skip},
    {"com.microsoft.SkipSimplifiedLayerNormalization", 3, 4, 4, .expand = expand_simplified_skip},
    {"com.microsoft.EmbedLayerNormalization", 1, 9, 3, .expand = expand_embedding},
};

const iq_op_family iq_fused_ops = IQ_OP_FAMILY(ops);
