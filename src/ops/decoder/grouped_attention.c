// ONNX Runtime's GroupQueryAttention: rotary positions, an update of the KV cache, and Attention.
#include <math.h>

#include "ops/compose.h"
#include "ops/decoder/rotation.h"
#include "ops/registry.h"
#include "ops/support.h"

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
  KEY_SCALE,
  VALUE_SCALE,
  QUERY_NORM,
  KEY_NORM,
  QUERY_LENGTHS,
  INPUT_COUNT,
};

// The values of qk_output.
enum {
  SCORES = 1,
  PROBABILITIES,
};

// A 4-bit level is stored with this added.
enum {
  NIBBLE_OFFSET = 8
};

typedef struct grouped {
  iq_builder *builder;
  iq_values inputs;
  iq_attributes attributes;
  int64_t window;      // negative if there is none
  int64_t cache_bits;  // 0 for floats
  iq_value *parts[3];  // queries, keys and values, as [batch, heads, length, head size]
  iq_value *total;     // one i64
  iq_value *lengths;   // [batch]: of each sequence, with the new tokens
  iq_value *starts;    // [batch]: the position of the first new token
  iq_value *positions; // [batch, length]
  iq_value *evicted;   // [batch]: the position of a window-sized cache's first row; otherwise null
} grouped;

static iq_value *input_at(const grouped *g, size_t index) {
  return iq_values_at(g->inputs, index);
}

static iq_value *as_list(iq_builder *builder, iq_value *value) {
  return iq_emit(builder, "Reshape", iq_emit_cast(builder, value, IQ_I64),
                 iq_emit_list(builder, -1));
}

static iq_value *first_part(iq_builder *builder, iq_value *value, int axis, iq_value *count) {
  return iq_emit_part(builder, value, axis, iq_emit_list(builder, 0), count);
}

static iq_value *minus_one(iq_builder *builder, iq_value *value) {
  return iq_emit(builder, "Sub", value, iq_emit_list(builder, 1));
}

static void take_parts(grouped *g) {
  iq_builder *builder = g->builder;
  int64_t heads = iq_require_int(builder, g->attributes, "num_heads", 0, 1);
  int64_t shared = iq_require_int(builder, g->attributes, "kv_num_heads", 0, 1);
  int64_t counts[] = {heads, shared, shared};
  bool is_packed = !input_at(g, KEY) || !input_at(g, VALUE);
  for (size_t i = 0; i < (is_packed ? 1 : 3); i++) {
    iq_value *count = iq_emit_list(builder, is_packed ? heads + 2 * shared : counts[i]);
    g->parts[i] =
        iq_emit_permuted(builder, iq_emit_heads(builder, g->inputs.items[i], count), 0, 2, 1, 3);
  }
  if (is_packed) {
    iq_emit_many(builder, "Split", IQ_VALUES(g->parts[0], iq_emit_integers(builder, counts, 3)),
                 IQ_ATTRIBUTES(IQ_INT("axis", 1)), g->parts, 3);
  }
  float common = iq_attribute_float(g->attributes, "qk_norm_epsilon", 1e-6F);
  for (size_t i = QUERY; input_at(g, QUERY_NORM) && i <= KEY; i++) {
    float epsilon =
        iq_attribute_float(g->attributes, i == KEY ? "k_norm_epsilon" : "q_norm_epsilon", common);
    g->parts[i] = iq_emit_with(builder, "RMSNormalization",
                               IQ_VALUES(g->parts[i], input_at(g, QUERY_NORM + i)),
                               IQ_ATTRIBUTES(IQ_FLOAT("epsilon", epsilon)));
  }
}

// How many tokens have left a window-sized cache after so many. They leave some at a time.
static iq_value *count_evicted(const grouped *g, iq_value *tokens) {
  iq_builder *builder = g->builder;
  iq_value *capacity = iq_emit_size(builder, input_at(g, PAST_KEY), 2);
  iq_value *slack = iq_emit(builder, "Sub", capacity, iq_emit_list(builder, g->window));
  iq_value *at_once = iq_emit(builder, "Add", slack, iq_emit_list(builder, 1));
  iq_value *excess =
      iq_emit(builder, "Max", iq_emit(builder, "Sub", tokens, capacity), iq_emit_list(builder, 0));
  iq_value *turns = iq_emit(builder, "Div", iq_emit(builder, "Add", excess, slack), at_once);
  return iq_emit(builder, "Mul", turns, at_once);
}

// A prompt that is shorter than the query is padded at its end.
static void find_positions(grouped *g) {
  iq_builder *builder = g->builder;
  iq_value *added = input_at(g, QUERY_LENGTHS) ? as_list(builder, input_at(g, QUERY_LENGTHS))
                                               : iq_emit_size(builder, g->parts[QUERY], 2);
  g->total = as_list(builder, input_at(g, TOTAL_LENGTH));
  g->lengths = iq_emit(builder, "Add", as_list(builder, input_at(g, LAST_POSITIONS)),
                       iq_emit_list(builder, 1));
  g->starts =
      iq_emit(builder, "Max", iq_emit(builder, "Sub", g->lengths, added), iq_emit_list(builder, 0));
  iq_value *steps = iq_emit_positions(builder, g->parts[QUERY], 2);
  g->positions = iq_emit(builder, "Add", iq_emit_column(builder, g->starts, 1), steps);
  if (iq_attribute_int(g->attributes, "sliding_window_cache", 0)) {
    g->evicted = count_evicted(g, g->starts);
  }
}

// Padding takes the place of the last token.
static iq_value *clamped_positions(const grouped *g) {
  iq_value *last = iq_emit_column(g->builder, minus_one(g->builder, g->lengths), 1);
  return iq_emit(g->builder, "Min", g->positions, last);
}

// Of the positions that are given for a first prompt, only the first counts.
static iq_value *rotary_positions(const grouped *g) {
  iq_builder *builder = g->builder;
  iq_value *stated = input_at(g, POSITIONS);
  if (input_at(g, QUERY_LENGTHS)) {
    return stated ? stated : clamped_positions(g);
  }
  if (!stated) {
    return g->positions;
  }
  iq_value *length = iq_emit_size(builder, g->parts[QUERY], 2);
  iq_value *first = first_part(builder, as_list(builder, stated), 0, iq_emit_list(builder, 1));
  return iq_emit(builder, "Where", iq_emit(builder, "Equal", g->total, length),
                 iq_emit(builder, "Add", first, iq_emit_count(builder, length)),
                 first_part(builder, iq_emit_cast(builder, stated, IQ_I64), 1, length));
}

// A layer that reads another's cache has no keys of its own.
static void rotate(grouped *g) {
  iq_builder *builder = g->builder;
  iq_value *positions = iq_emit_unsqueezed(builder, rotary_positions(g), 1);
  iq_value *cosines = iq_emit(builder, "Gather", input_at(g, COSINES), positions);
  iq_value *sines = iq_emit(builder, "Gather", input_at(g, SINES), positions);
  bool is_interleaved = iq_attribute_int(g->attributes, "rotary_interleaved", 0);
  g->parts[QUERY] = iq_emit_rotation(builder, g->parts[QUERY], cosines, sines, is_interleaved);
  iq_value *keys = iq_emit_size(builder, g->parts[KEY], 2);
  g->parts[KEY] = iq_emit_rotation(builder, g->parts[KEY], first_part(builder, cosines, 2, keys),
                                   first_part(builder, sines, 2, keys), is_interleaved);
}

// ---- The cache ----

static iq_value *scale_of(const grouped *g, size_t part) {
  int kind =
      iq_require_choice(g->builder, g->attributes, part == KEY ? "k_quant_type" : "v_quant_type",
                        IQ_CHOICES("PER_TENSOR", "PER_CHANNEL"));
  int64_t heads = kind ? iq_attribute_int(g->attributes, "kv_num_heads", 1) : 1;
  return iq_emit(g->builder, "Reshape", input_at(g, KEY_SCALE + part - KEY),
                 iq_emit_list(g->builder, heads, 1, -1));
}

static iq_value *quantize(const grouped *g, size_t part) {
  iq_builder *builder = g->builder;
  double limit = ldexp(1, (int)g->cache_bits - 1);
  iq_value *levels =
      iq_emit(builder, "Div", iq_emit_widened(builder, g->parts[part]), scale_of(g, part));
  levels =
      iq_emit(builder, "Clip", iq_emit(builder, "Round", levels),
              iq_emit_scalar(builder, IQ_F32, -limit), iq_emit_scalar(builder, IQ_F32, limit - 1));
  if (g->cache_bits == 8) {
    return iq_emit_cast(builder, levels, IQ_I8);
  }
  levels = iq_emit(builder, "Add", levels, iq_emit_scalar(builder, IQ_F32, NIBBLE_OFFSET));
  return iq_emit_with(builder, "Pack", IQ_VALUES(iq_emit_cast(builder, levels, IQ_U8)),
                      IQ_ATTRIBUTES(IQ_INT("bits", 4)));
}

static iq_value *dequantize(const grouped *g, size_t part, iq_value *cache) {
  iq_builder *builder = g->builder;
  if (g->cache_bits == 4) {
    cache =
        iq_emit_with(builder, "Unpack", IQ_VALUES(cache, iq_emit_size(builder, g->parts[part], 3)),
                     IQ_ATTRIBUTES(IQ_INT("bits", 4)));
    cache = iq_emit(builder, "Sub", iq_emit_cast(builder, cache, IQ_F32),
                    iq_emit_scalar(builder, IQ_F32, NIBBLE_OFFSET));
  }
  cache = iq_emit(builder, "Mul", iq_emit_cast(builder, cache, IQ_F32), scale_of(g, part));
  return iq_emit_cast(builder, cache, g->parts[part]->view.type);
}

static iq_value *rows_of(const grouped *g, iq_value *positions) {
  return g->evicted ? iq_emit(g->builder, "Sub", positions, g->evicted) : positions;
}

// Rows that hold no token may hold anything, and a weight of 0 would not hide a NaN.
static iq_value *clear_unused_rows(const grouped *g, iq_value *past, iq_value *added) {
  iq_builder *builder = g->builder;
  iq_value *before = iq_emit(builder, "Sub", g->lengths, iq_emit_size(builder, added, 2));
  iq_value *used = rows_of(g, iq_emit(builder, "Max", before, g->starts));
  iq_value *rows = iq_emit_column(builder, iq_emit_positions(builder, past, 2), 1);
  iq_value *is_used = iq_emit(builder, "Less", rows, iq_emit_column(builder, used, 3));
  return iq_emit(builder, "Where", is_used, past, iq_emit_scalar(builder, past->view.type, 0));
}

// The cache grows to the total length, unless it already has the room. A window-sized one grows by
// the new tokens, until attention has read it.
static iq_value *append(const grouped *g, iq_value *past, iq_value *added) {
  iq_builder *builder = g->builder;
  if (past && !g->evicted && !input_at(g, QUERY_LENGTHS)) {
    return iq_emit(builder, "inferq.CacheUpdate", past, added, g->lengths, g->total);
  }
  iq_value *zero = iq_emit_list(builder, 0);
  iq_value *cache = past ? clear_unused_rows(g, past, added) : first_part(builder, added, 2, zero);
  iq_value *missing = g->evicted
                          ? iq_emit_size(builder, added, 2)
                          : iq_emit(builder, "Sub", g->total, iq_emit_size(builder, cache, 2));
  // Unlike a Pad, a Concat is written straight into the result.
  iq_value *sizes = iq_emit_joined(builder,
                                   IQ_VALUES(iq_emit_dims(builder, cache, 0, 2),
                                             iq_emit(builder, "Max", missing, zero),
                                             iq_emit_size(builder, cache, 3)),
                                   0);
  iq_value *room = iq_emit(builder, "Expand", iq_emit_scalar(builder, cache->view.type, 0), sizes);
  cache = iq_emit_joined(builder, IQ_VALUES(cache, room), 2);
  return iq_emit(builder, "TensorScatter", cache, added, rows_of(g, g->starts));
}

// `count` entries along axis 2 or 3, from each sequence's own start. The last one repeats.
static iq_value *take_from(iq_builder *builder, iq_value *value, int axis, iq_value *starts,
                           iq_value *count) {
  iq_value *places = iq_emit_column(builder, iq_emit_count(builder, count), 3 - axis);
  places = iq_emit(builder, "Add", iq_emit_column(builder, starts, 3), places);
  places = iq_emit(builder, "Min", places, minus_one(builder, iq_emit_size(builder, value, axis)));
  iq_value *entry = first_part(builder, value, axis, iq_emit_list(builder, 1));
  places = iq_emit(builder, "Expand", places, iq_emit(builder, "Shape", entry));
  iq_value *batch = iq_emit_joined(
      builder, IQ_VALUES(iq_emit_size(builder, starts, 0), iq_emit_list(builder, 1, 1, 1)), 0);
  return iq_emit_with(builder, "GatherElements",
                      IQ_VALUES(iq_emit(builder, "Expand", value, batch), places),
                      IQ_ATTRIBUTES(IQ_INT("axis", axis)));
}

// Makes the part all that attention reads, and returns the present cache.
static iq_value *update_cache(grouped *g, size_t part) {
  iq_value *past = input_at(g, PAST_KEY + part - KEY);
  iq_value *cache = append(g, past, g->cache_bits ? quantize(g, part) : g->parts[part]);
  g->parts[part] = g->cache_bits ? dequantize(g, part, cache) : cache;
  return g->evicted ? take_from(g->builder, cache, 2, rows_of(g, count_evicted(g, g->lengths)),
                                iq_emit_size(g->builder, past, 2))
                    : cache;
}

// ---- Attention ----

static iq_value *pad_length(iq_builder *builder, iq_value *value, int axis, iq_value *added) {
  iq_value *pads = iq_emit_joined(builder, IQ_VALUES(iq_emit_list(builder, 0), added), 0);
  return iq_emit(builder, "Pad", value, pads, NULL, iq_emit_list(builder, axis));
}

static iq_value *allowed_keys(const grouped *g) {
  iq_builder *builder = g->builder;
  iq_value *keys = iq_emit_sum(builder, iq_emit_positions(builder, g->parts[KEY], 2),
                               g->evicted ? iq_emit_column(builder, g->evicted, 3) : NULL);
  iq_value *queries = iq_emit_unsqueezed(builder, clamped_positions(g), 1, 3);
  iq_value *allowed = iq_attribute_int(g->attributes, "causal", 1)
                          ? iq_emit(builder, "LessOrEqual", keys, queries)
                          : iq_emit(builder, "Less", keys, iq_emit_column(builder, g->lengths, 3));
  if (g->window < 0) {
    return allowed;
  }
  iq_value *before = iq_emit(builder, "Sub", queries, iq_emit_list(builder, g->window));
  return iq_emit(builder, "And", allowed, iq_emit(builder, "Greater", keys, before));
}

static iq_value *additive_mask(const grouped *g, iq_value *allowed) {
  iq_builder *builder = g->builder;
  iq_type type = g->parts[QUERY]->view.type;
  iq_value *bias = input_at(g, BIAS);
  if (bias) {
    iq_value *count = iq_emit_size(builder, g->parts[KEY], 2);
    bias = g->evicted ? take_from(builder, bias, 3, g->evicted, count)
                      : pad_length(builder, bias, 3,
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
  iq_value *sinks = input_at(g, SINKS);
  if (!sinks) {
    return mask;
  }
  iq_value *keys = iq_emit_positions(builder, mask, 3);
  iq_value *last = minus_one(builder, iq_emit_size(builder, mask, 3));
  iq_value *is_sink = iq_emit(builder, "Equal", keys, last);
  return iq_emit(builder, "Where", is_sink, iq_emit_column(builder, sinks, 2), mask);
}

// `out_scores` may be null. Those of keys that are not allowed are 0.
static iq_value *attend(grouped *g, iq_value **out_scores) {
  iq_builder *builder = g->builder;
  iq_value *allowed = allowed_keys(g);
  iq_value *mask = additive_mask(g, allowed);
  if (input_at(g, SINKS) || iq_attribute_int(g->attributes, "smooth_softmax", 0) == 1) {
    mask = add_sinks(g, mask);
  }
  float scale = iq_attribute_float(g->attributes, "scale", 0);
  // Attention numbers these two stages one higher.
  int64_t stage = out_scores ? iq_attribute_int(g->attributes, "qk_output", 0) + 1 : 0;
  iq_attributes settings =
      IQ_ATTRIBUTES(IQ_INT("qk_matmul_output_mode", stage),
                    IQ_FLOAT("softcap", iq_attribute_float(g->attributes, "softcap", 0)),
                    IQ_FLOAT("scale", scale));
  settings.count -= scale == 0;
  iq_value *results[4];
  iq_emit_many(builder, "Attention",
               IQ_VALUES(g->parts[QUERY], g->parts[KEY], g->parts[VALUE], mask), settings, results,
               out_scores ? 4 : 1);
  if (out_scores) {
    *out_scores = iq_emit(builder, "Where", first_part(builder, allowed, 3, g->total),
                          first_part(builder, results[3], 3, g->total),
                          iq_emit_scalar(builder, results[3]->view.type, 0));
  }
  return iq_emit(builder, "Reshape", iq_emit_permuted(builder, results[0], 0, 2, 1, 3),
                 iq_emit_list(builder, 0, 0, -1));
}

static void check(const grouped *g, size_t output_count) {
  iq_builder *builder = g->builder;
  iq_value *past = input_at(g, PAST_KEY);
  int64_t shown = iq_attribute_int(g->attributes, "qk_output", 0);
  iq_require(builder, input_at(g, LAST_POSITIONS) && input_at(g, TOTAL_LENGTH),
             "seqlens_k or total_sequence_length is missing");
  iq_require(builder, !past == !input_at(g, PAST_VALUE),
             "it has only one of past_key and past_value");
  iq_require(builder, g->cache_bits == 0 || g->cache_bits == 4 || g->cache_bits == 8,
             "kv_cache_bit_width must be 4 or 8");
  iq_require(builder, !g->cache_bits || (input_at(g, KEY_SCALE) && input_at(g, VALUE_SCALE)),
             "a quantized cache needs k_scale and v_scale");
  iq_refuse(builder, past && past->view.type == IQ_F8E4M3FN, "a cache of 8-bit floats");
  iq_require(builder, output_count < 4 || shown == SCORES || shown == PROBABILITIES,
             "output_qk needs a qk_output of 1 or 2");
  if (iq_attribute_int(g->attributes, "sliding_window_cache", 0)) {
    iq_require(builder, past && g->window > 0,
               "sliding_window_cache needs a past and a local_window_size");
    iq_refuse(builder, output_count > 3, "output_qk with sliding_window_cache");
  }
}

IQ_EXPANSION(expand_grouped) {
  grouped g = {builder, inputs, attributes,
               iq_require_int(builder, attributes, "local_window_size", -1, -1),
               iq_attribute_int(attributes, "kv_cache_bit_width", 0)};
  check(&g, output_count);
  if (builder->status) {
    return;
  }
  take_parts(&g);
  find_positions(&g);
  if (iq_attribute_int(attributes, "do_rotary", 0)) {
    rotate(&g);
  }
  iq_value *results[4] = {NULL};
  results[KEY] = update_cache(&g, KEY);
  results[VALUE] = update_cache(&g, VALUE);
  results[0] = attend(&g, output_count > 3 ? &results[3] : NULL);
  memcpy(outputs, results, output_count * sizeof *outputs);
}

static const iq_op ops[] = {
    {"com.microsoft.GroupQueryAttention", 1, INPUT_COUNT, 4, .expand = expand_grouped},
};

const iq_op_family iq_grouped_attention_ops = IQ_OP_FAMILY(ops);
