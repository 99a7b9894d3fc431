// The blocks of language models: rotary positions, gates, experts and causal convolutions.
#include "ops/compose.h"
#include "ops/decoder/rotation.h"
#include "ops/registry.h"
#include "ops/support.h"

// The cosines and sines of each token's angles, as [batch, length, pairs].
typedef struct angles {
  iq_value *cosines;
  iq_value *sines;
  bool is_interleaved;
} angles;

// Turns the first pairs of each head. `heads_axis` is 1 or 2 of the value's four.
static iq_value *rotate(iq_builder *builder, iq_value *value, int heads_axis, angles by) {
  iq_value *cosines = iq_emit_unsqueezed(builder, by.cosines, heads_axis);
  iq_value *sines = iq_emit_unsqueezed(builder, by.sines, heads_axis);
  return iq_emit_rotation(builder, value, cosines, sines, by.is_interleaved);
}

// `positions` is null if the tables are already by token.
static angles look_up_angles(iq_builder *builder, iq_value *cosines, iq_value *sines,
                             iq_value *positions, bool is_interleaved) {
  if (positions) {
    cosines = iq_emit(builder, "Gather", cosines, positions);
    sines = iq_emit(builder, "Gather", sines, positions);
  }
  return (angles){cosines, sines, is_interleaved};
}

// ONNX's takes input, cosines, sines, positions. ONNX Runtime's has the positions second, and may
// give only the first.
IQ_EXPANSION(expand_rotary) {
  bool is_standard = op->min_inputs == 3;
  iq_value *input = inputs.items[0];
  iq_value *const *tables = inputs.items + (is_standard ? 1 : 2);
  iq_value *positions = iq_values_at(inputs, is_standard ? 3 : 1);
  bool has_heads = iq_require_rank(builder, "the input", input, 3, 4) == 4;
  if (!is_standard && iq_require_rank(builder, "position_ids", positions, 0, 2) < 2) {
    iq_value *steps = iq_emit_positions(builder, input, has_heads ? 2 : 1);
    positions = iq_emit_unsqueezed(builder, iq_emit(builder, "Add", positions, steps), 0);
  }
  angles by = look_up_angles(builder, tables[0], tables[1], positions,
                             iq_attribute_int(attributes, "interleaved", 0));
  int64_t width = iq_require_int(builder, attributes, "rotary_embedding_dim", 0, 0);
  if (width > 0) {
    iq_value *zero = iq_emit_list(builder, 0);
    by.cosines = iq_emit_part(builder, by.cosines, -1, zero, iq_emit_list(builder, width / 2));
    by.sines = iq_emit_part(builder, by.sines, -1, zero, iq_emit_list(builder, width / 2));
  }
  if (has_heads) {
    outputs[0] = rotate(builder, input, 1, by);
    return;
  }
  int64_t stated = iq_require_int(builder, attributes, "num_heads", 0, is_standard);
  iq_value *heads = iq_emit_list(builder, stated);
  if (stated == 0) {
    iq_value *size = iq_emit_scaled(builder, iq_emit_size(builder, tables[0], -1), 2);
    heads = iq_emit(builder, "Div", iq_emit_size(builder, input, 2), size);
  }
  iq_value *turned = rotate(builder, iq_emit_heads(builder, input, heads), 2, by);
  outputs[0] = iq_emit_shaped_like(builder, turned, input);
}

// The variant is the gate's activation.
IQ_EXPANSION(expand_gate) {
  iq_value *gate = iq_emit_widened(builder, inputs.items[0]);
  gate = iq_emit_with(builder, op->variant, IQ_VALUES(gate), attributes);
  iq_value *result = iq_emit(builder, "Mul", gate, iq_emit_widened(builder, inputs.items[1]));
  outputs[0] = iq_emit_cast(builder, result, inputs.items[0]->view.type);
}

// Every group's product is taken, which needs less memory than gathering weights for each row.
IQ_EXPANSION(expand_experts) {
  iq_value *weights = inputs.items[1];
  if (iq_attribute_int(attributes, "transB", 0)) {
    weights = iq_emit_permuted(builder, weights, 0, 2, 1);
  }
  iq_value *products = iq_emit(builder, "MatMul", inputs.items[0], weights);
  iq_value *bias = iq_values_at(inputs, 3);
  products = iq_emit_sum(builder, iq_emit_permuted(builder, products, 1, 0, 2), bias);
  iq_value *groups = iq_emit_unsqueezed(builder, inputs.items[2], 2);
  outputs[0] = iq_emit_with(builder, "GatherND", IQ_VALUES(products, groups),
                            IQ_ATTRIBUTES(IQ_INT("batch_dims", 1)));
}

// input, weight, bias, past_state.
IQ_EXPANSION(expand_causal) {
  iq_value *input = inputs.items[0];
  iq_value *weights = inputs.items[1];
  int64_t dilation = iq_require_int(builder, attributes, "dilation", 1, 1);
  int activation =
      iq_require_choice(builder, attributes, "activation", IQ_CHOICES("none", "silu", "swish"));
  iq_require_rank(builder, "the weight", weights, 3, 3);
  iq_value *zero = iq_emit_list(builder, 0);
  iq_value *one = iq_emit_list(builder, 1);
  iq_value *history = iq_emit(builder, "Sub", iq_emit_size(builder, weights, 2), one);
  iq_value *pads = iq_emit_joined(
      builder, IQ_VALUES(iq_emit_scaled(builder, history, (double)dilation), zero), 0);
  iq_value *past = iq_values_at(inputs, 3);
  iq_value *whole = past ? iq_emit_joined(builder, IQ_VALUES(past, input), 2)
                         : iq_emit(builder, "Pad", input, pads, NULL, iq_emit_list(builder, 2));
  int64_t channels = builder->status ? 1 : weights->view.shape.dims[0];
  iq_refuse(builder, channels < 0, "a weight with an unknown number of channels");
  // One result too many is made, because a convolution cannot make none.
  iq_value *result =
      iq_emit_with(builder, "Conv",
                   IQ_VALUES(iq_emit_widened(builder, whole), iq_emit_widened(builder, weights),
                             iq_emit_widened(builder, iq_values_at(inputs, 2))),
                   IQ_ATTRIBUTES(IQ_INT("group", channels), IQ_INT("dilations", dilation),
                                 IQ_INTS("pads", ((const int64_t[]){0, 1}), 2)));
  iq_value *length = iq_emit_size(builder, input, 2);
  result = iq_emit_part(builder, result, 2, zero, length);
  result = activation ? iq_emit(builder, "Swish", result) : result;
  outputs[0] = iq_emit_cast(builder, result, input->view.type);
  if (output_count > 1) {
    outputs[1] = iq_emit_part(builder, whole, 2, length, iq_emit_list(builder, INT64_MAX));
  }
}

static const iq_op ops[] = {
    {"RotaryEmbedding", 3, 4, .expand = expand_rotary},
    {"com.microsoft.RotaryEmbedding", 4, 4, .expand = expand_rotary},
    {"SwiGLU", 2, 2, .variant = "Swish", .expand = expand_gate},
    {"GeGLU", 2, 2, .variant = "Gelu", .expand = expand_gate},
    {"GroupedMatMul", 3, 4, .expand = expand_experts},
    {"CausalConvWithState", 2, 4, 2, .expand = expand_causal},
};

const iq_op_family iq_decoder_ops = IQ_OP_FAMILY(ops);
