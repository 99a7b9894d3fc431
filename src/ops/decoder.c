// The blocks of language models: rotary positions, grouped attention over a cache, and gates.
#include <math.h>

#include "ops/compose.h"
#include "ops/registry.h"
#include "ops/rotation.h"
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
  iq_refuse(builder, iq_attribute_int(attributes, "is_packed_batching", 0), "is_packed_batching");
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

enum {
  QUERY,
  KEY,
  VALUE,
  PAST_KEY,
  PAST_VALUE,
  LAST_POSITIONS,
  TOTAL_LENGTH,
  COSINES,
  SINES,
  POSITIONS,
  BIAS,
  SINKS,
  SUPPORTED_INPUTS,
  GROUPED_INPUTS = SUPPORTED_INPUTS + 5,
};

typedef struct grouped {
  iq_builder *builder;
  iq_values inputs;
  iq_attributes attributes;
  iq_value *parts[3];  // queries, keys and values, as [batch, heads, length, head size]
  iq_value *lengths;   // [batch]: of each sequence, with the new tokens
  iq_value *starts;    // [batch]: the position of the first new token
  iq_value *positions; // [batch, length]
} grouped;

static void take_parts(grouped *g) {
  iq_builder *builder = g->builder;
  int64_t heads = iq_require_int(builder, g->attributes, "num_heads", 0, 1);
  int64_t shared = iq_require_int(builder, g->attributes, "kv_num_heads", 0, 1);
  int64_t counts[] = {heads, shared, shared};
  bool is_packed = !iq_values_at(g->inputs, KEY) || !iq_values_at(g->inputs, VALUE);
  for (size_t i = 0; i < (is_packed ? 1 : 3); i++) {
    iq_value *count = iq_emit_list(builder, is_packed ? heads + 2 * shared : counts[i]);
    g->parts[i] =
        iq_emit_permuted(builder, iq_emit_heads(builder, g->inputs.items[i], count), 0, 2, 1, 3);
  }
  if (is_packed) {
    iq_emit_many(builder, "Split", IQ_VALUES(g->parts[0], iq_emit_integers(builder, counts, 3)),
                 IQ_ATTRIBUTES(IQ_INT("axis", 1)), g->parts, 3);
  }
}

// A prompt that is shorter than the query is padded at its end.
static void find_positions(grouped *g) {
  iq_builder *builder = g->builder;
  iq_value *last = iq_emit_cast(builder, g->inputs.items[LAST_POSITIONS], IQ_I64);
  last = iq_emit(builder, "Reshape", last, iq_emit_list(builder, -1));
  g->lengths = iq_emit(builder, "Add", last, iq_emit_list(builder, 1));
  g->starts = iq_emit(builder, "Sub", g->lengths, iq_emit_size(builder, g->parts[QUERY], 2));
  g->starts = iq_emit(builder, "Max", g->starts, iq_emit_list(builder, 0));
  iq_value *steps = iq_emit_positions(builder, g->parts[QUERY], 2);
  g->positions = iq_emit(builder, "Add", iq_emit_column(builder, g->starts, 1), steps);
}

static iq_value *pad_length(iq_builder *builder, iq_value *value, int axis, iq_value *added) {
  iq_value *pads = iq_emit_joined(builder, IQ_VALUES(iq_emit_list(builder, 0), added), 0);
  return iq_emit(builder, "Pad", value, pads, NULL, iq_emit_list(builder, axis));
}

// The cache grows to the total length, unless it already has the room.
static iq_value *update_cache(const grouped *g, iq_value *past, iq_value *added) {
  iq_builder *builder = g->builder;
  iq_value *zero = iq_emit_list(builder, 0);
  iq_value *cache = past ? past : iq_emit_part(builder, added, 2, zero, zero);
  iq_value *total = iq_emit_cast(builder, g->inputs.items[TOTAL_LENGTH], IQ_I64);
  iq_value *missing = iq_emit(builder, "Sub", total, iq_emit_size(builder, cache, 2));
  // Unlike a Pad, a Concat is written straight into the result.
  iq_value *sizes = iq_emit_joined(builder,
                                   IQ_VALUES(iq_emit_dims(builder, cache, 0, 2),
                                             iq_emit(builder, "Max", missing, zero),
                                             iq_emit_size(builder, cache, 3)),
                                   0);
  iq_value *room = iq_emit(builder, "Expand", iq_emit_scalar(builder, cache->view.type, 0), sizes);
  cache = iq_emit_joined(builder, IQ_VALUES(cache, room), 2);
  return iq_emit(builder, "TensorScatter", cache, added, g->starts);
}

static iq_value *grouped_mask(const grouped *g) {
  iq_builder *builder = g->builder;
  iq_type type = g->parts[QUERY]->view.type;
  iq_value *keys = iq_emit_positions(builder, g->parts[KEY], 2);
  iq_value *queries = iq_emit_unsqueezed(builder, g->positions, 1, 3);
  iq_value *allowed = iq_attribute_int(g->attributes, "causal", 1)
                          ? iq_emit(builder, "LessOrEqual", keys, queries)
                          : iq_emit(builder, "Less", keys, iq_emit_column(builder, g->lengths, 3));
  int64_t window = iq_attribute_int(g->attributes, "local_window_size", -1);
  if (window >= 0) {
    iq_value *before = iq_emit(builder, "Sub", queries, iq_emit_list(builder, window));
    allowed = iq_emit(builder, "And", allowed, iq_emit(builder, "Greater", keys, before));
  }
  iq_value *bias = iq_values_at(g->inputs, BIAS);
  if (bias) {
    iq_value *count = iq_emit_size(builder, g->parts[KEY], 2);
    bias = pad_length(builder, bias, 3,
                      iq_emit(builder, "Sub", count, iq_emit_size(builder, bias, 3)));
  }
  iq_value *open = bias ? bias : iq_emit_scalar(builder, type, 0);
  return iq_emit(builder, "Where", allowed, open, iq_emit_scalar(builder, type, -INFINITY));
}

// A sink only takes weight from the others: it is a key and a value of zeros, scored by the mask.
static iq_value *add_sinks(grouped *g, iq_value *mask) {
  iq_builder *builder = g->builder;
  iq_value *one = iq_emit_list(builder, 1);
  g->parts[KEY] = pad_length(builder, g->parts[KEY], 2, one);
  g->parts[VALUE] = pad_length(builder, g->parts[VALUE], 2, one);
  mask = pad_length(builder, mask, 3, one);
  iq_value *sinks = iq_values_at(g->inputs, SINKS);
  if (!sinks) {
    return mask;
  }
  iq_value *keys = iq_emit_positions(builder, mask, 3);
  iq_value *last = iq_emit(builder, "Sub", iq_emit_size(builder, mask, 3), one);
  iq_value *is_sink = iq_emit(builder, "Equal", keys, last);
  return iq_emit(builder, "Where", is_sink, iq_emit_column(builder, sinks, 2), mask);
}

static void check_grouped(const grouped *g, size_t output_count) {
  iq_builder *builder = g->builder;
  iq_values inputs = g->inputs;
  iq_value *past = iq_values_at(inputs, PAST_KEY);
  iq_refuse(builder, inputs.count > SUPPORTED_INPUTS, "an input after head_sink");
  iq_refuse(builder, past && !iq_type_is_float(past->view.type), "a quantized cache");
  iq_refuse(builder, output_count > 3, "output_qk");
  iq_refuse(builder, iq_attribute_int(g->attributes, "sliding_window_cache", 0),
            "sliding_window_cache");
  iq_require(builder, iq_values_at(inputs, LAST_POSITIONS) && iq_values_at(inputs, TOTAL_LENGTH),
             "seqlens_k or total_sequence_length is missing");
}

IQ_EXPANSION(expand_grouped) {
  grouped g = {builder, inputs, attributes};
  check_grouped(&g, output_count);
  if (builder->status) {
    return;
  }
  take_parts(&g);
  find_positions(&g);
  if (iq_attribute_int(attributes, "do_rotary", 0)) {
    iq_value *stated = iq_values_at(inputs, POSITIONS);
    angles by = look_up_angles(builder, iq_values_at(inputs, COSINES), iq_values_at(inputs, SINES),
                               stated ? stated : g.positions,
                               iq_attribute_int(attributes, "rotary_interleaved", 0));
    g.parts[QUERY] = rotate(builder, g.parts[QUERY], 1, by);
    g.parts[KEY] = rotate(builder, g.parts[KEY], 1, by);
  }
  g.parts[KEY] = update_cache(&g, inputs.items[PAST_KEY], g.parts[KEY]);
  g.parts[VALUE] = update_cache(&g, inputs.items[PAST_VALUE], g.parts[VALUE]);
  memcpy(outputs + 1, g.parts + KEY, (output_count - 1) * sizeof *outputs);
  iq_value *mask = grouped_mask(&g);
  if (iq_values_at(inputs, SINKS) || iq_attribute_int(attributes, "smooth_softmax", 0) == 1) {
    mask = add_sinks(&g, mask);
  }
  float scale = iq_attribute_float(attributes, "scale", 0);
  iq_attributes settings = IQ_ATTRIBUTES(
      IQ_FLOAT("softcap", iq_attribute_float(attributes, "softcap", 0)), IQ_FLOAT("scale", scale));
  settings.count -= scale == 0;
  iq_value *result =
      iq_emit_with(builder, "Attention",
                   IQ_VALUES(g.parts[QUERY], g.parts[KEY], g.parts[VALUE], mask), settings);
  result = iq_emit_permuted(builder, result, 0, 2, 1, 3);
  outputs[0] = iq_emit(builder, "Reshape", result, iq_emit_list(builder, 0, 0, -1));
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
    {"com.microsoft.GroupQueryAttention", 1, GROUPED_INPUTS, 4, .expand = expand_grouped},
    {"SwiGLU", 2, 2, .variant = "Swish", .expand = expand_gate},
    {"GeGLU", 2, 2, .variant = "Gelu", .expand = expand_gate},
    {"GroupedMatMul", 3, 4, .expand = expand_experts},
    {"CausalConvWithState", 2, 4, 2, .expand = expand_causal},
};

const iq_op_family iq_decoder_ops = IQ_OP_FAMILY(ops);
