// ONNX's and ONNX Runtime's attention operators, lowered to inferq.Attention with one additive
// mask.
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "ops/compose.h"
#include "ops/registry.h"

// The values of qk_matmul_output_mode.
enum {
  SCALED_SCORES,
  CAPPED_SCORES,
  MASKED_SCORES,
  PROBABILITIES,
  STAGE_COUNT,
};

typedef struct attention {
  iq_builder *builder;
  iq_attributes attributes;
  iq_value *query; // these three are [batch, heads, length, head size]
  iq_value *key;
  iq_value *value;
  iq_value *offset; // where the first query stands among the keys; null for 0
  iq_value *mask;   // added to the scores; may be null
  float scale;
} attention;

static iq_value *number(const attention *work, double value) {
  return iq_emit_scalar(work->builder, work->query->view.type, value);
}

static iq_value *slice(iq_builder *builder, iq_value *vector, iq_value *start, iq_value *end) {
  return iq_emit(builder, "Slice", vector, start, end);
}

// The size if it is known or a symbol.
static int64_t size_of(const iq_value *value, int axis) {
  const iq_shape *shape = &value->view.shape;
  axis += axis < 0 ? shape->rank : 0;
  return axis >= 0 && axis < shape->rank ? shape->dims[axis] : IQ_UNKNOWN;
}

// Symbols are compared, and known sizes are not, because reshaping the model may change those.
static bool share_symbol(int64_t a, int64_t b) {
  return a == b && iq_is_symbol(a);
}

// From [batch, length, heads * head size]. `count_name` is the attribute that counts the heads.
static iq_value *split_heads(const attention *work, iq_value *value, const char *count_name) {
  iq_builder *builder = work->builder;
  int64_t heads = iq_attribute_int(work->attributes, count_name, 0);
  if (heads < 1) {
    return iq_builder_fail(builder,
                           iq_error(IQ_INVALID_ARGUMENT, "%s is %" PRId64 " but must be at least 1",
                                    count_name, heads));
  }
  value = iq_emit(builder, "Reshape", value, iq_emit_list(builder, 0, 0, heads, -1));
  return iq_emit_permuted(builder, value, 0, 2, 1, 3);
}

static iq_value *merge_heads(iq_builder *builder, iq_value *value) {
  value = iq_emit_permuted(builder, value, 0, 2, 1, 3);
  return iq_emit(builder, "Reshape", value, iq_emit_list(builder, 0, 0, -1));
}

static void prepend_past(attention *work, iq_value *key, iq_value *value) {
  if (key || value) {
    work->key = iq_emit_joined(work->builder, IQ_VALUES(key, work->key), 2);
    work->value = iq_emit_joined(work->builder, IQ_VALUES(value, work->value), 2);
    work->offset = key ? iq_emit_size(work->builder, key, 2) : NULL;
  }
}

// Without a `stated` scale, it is one over the root of the head size.
static void choose_scale(attention *work, bool stated) {
  iq_builder *builder = work->builder;
  int64_t size = size_of(work->query, -1);
  work->scale = stated ? iq_attribute_float(work->attributes, "scale", 1) : 1;
  if (!stated && size > 0) {
    // Should the model be reshaped to another head size, this fails, and the scale is never stale.
    work->query = iq_emit(builder, "Reshape", work->query, iq_emit_list(builder, 0, 0, 0, size));
    work->scale = 1 / sqrtf((float)size);
  } else if (!stated) {
    iq_value *root = iq_emit_cast(builder, iq_emit_size(builder, work->query, -1), IQ_F64);
    root = iq_emit_cast(builder, iq_emit(builder, "Sqrt", root), work->query->view.type);
    work->query = iq_emit(builder, "Div", work->query, root);
  }
}

// Puts `fill` in the mask wherever `allowed` is false.
static void allow_only(attention *work, iq_value *allowed, double fill) {
  iq_value *mask = work->mask ? work->mask : number(work, 0);
  work->mask = iq_emit(work->builder, "Where", allowed, mask, number(work, fill));
}

// Compares each key's position with `bound`, which broadcasts over the scores.
static iq_value *compare_keys(const attention *work, const char *comparison, iq_value *bound) {
  iq_value *keys = iq_emit_positions(work->builder, work->key, 2);
  return iq_emit(work->builder, comparison, keys, iq_emit_cast(work->builder, bound, IQ_I64));
}

// Allows the keys whose position compares so with the query's, moved by `distance`.
static void allow_near(attention *work, const char *comparison, int64_t distance, double fill) {
  iq_builder *builder = work->builder;
  iq_value *bound = iq_emit_column(builder, iq_emit_positions(builder, work->query, 2), 1);
  bound = iq_emit_sum(builder, bound, work->offset);
  bound = iq_emit_sum(builder, bound, distance ? iq_emit_list(builder, distance) : NULL);
  allow_only(work, compare_keys(work, comparison, bound), fill);
}

static iq_value *attend(const attention *work, bool zero_masked_rows) {
  iq_value *keys = iq_emit_permuted(work->builder, work->key, 0, 1, 3, 2);
  return iq_emit_with(
      work->builder, "inferq.Attention", IQ_VALUES(work->query, keys, work->value, work->mask),
      IQ_ATTRIBUTES(IQ_FLOAT("scale", work->scale), IQ_INT("zero_masked_rows", zero_masked_rows)));
}

// The same in separate steps, for capped scores and for models that want to see them.
static iq_value *attend_in_stages(const attention *work, float cap, iq_value **stages) {
  iq_builder *builder = work->builder;
  iq_value *keys = iq_emit_permuted(builder, work->key, 0, 1, 3, 2);
  iq_value *scores = iq_emit(builder, "MatMul", work->query, keys);
  stages[SCALED_SCORES] = scores = iq_emit_scaled(builder, scores, work->scale);
  if (cap > 0) {
    scores = iq_emit(builder, "Tanh", iq_emit(builder, "Div", scores, number(work, cap)));
    scores = iq_emit_scaled(builder, scores, cap);
  }
  stages[CAPPED_SCORES] = scores;
  stages[MASKED_SCORES] = scores = iq_emit_sum(builder, scores, work->mask);
  scores = iq_emit(builder, "Softmax", scores);
  if (work->mask) {
    iq_value *best = iq_emit(builder, "ReduceMax", work->mask, iq_emit_list(builder, -1));
    iq_value *is_masked = iq_emit(builder, "Equal", best, number(work, -INFINITY));
    scores = iq_emit(builder, "Where", is_masked, number(work, 0), scores);
  }
  stages[PROBABILITIES] = scores;
  return iq_emit(builder, "MatMul", scores, work->value);
}

// Repeats each head of keys or values for the query heads that share it.
static iq_value *repeat_heads(const attention *work, iq_value *value) {
  iq_builder *builder = work->builder;
  iq_value *heads = iq_emit_size(builder, work->query, 1);
  iq_value *copies = iq_emit(builder, "Div", heads, iq_emit_size(builder, value, 1));
  iq_value *ones = iq_emit_list(builder, 1, 1);
  iq_value *repeated = iq_emit(builder, "Unsqueeze", value, iq_emit_list(builder, 2));
  repeated =
      iq_emit(builder, "Expand", repeated, iq_emit_joined(builder, IQ_VALUES(copies, ones), 0));
  iq_value *batch = iq_emit_size(builder, value, 0);
  iq_value *matrix =
      iq_emit_with(builder, "Shape", IQ_VALUES(value), IQ_ATTRIBUTES(IQ_INT("start", 2)));
  iq_value *shape = iq_emit_joined(builder, IQ_VALUES(batch, heads, matrix), 0);
  return iq_emit_with(builder, "Reshape", IQ_VALUES(repeated, shape),
                      IQ_ATTRIBUTES(IQ_INT("allowzero", 1)));
}

// Keys past the end of the given mask are masked.
static void take_mask(attention *work, iq_value *mask) {
  iq_builder *builder = work->builder;
  if (mask->view.type == IQ_BOOL) {
    allow_only(work, mask, -INFINITY);
  } else {
    work->mask = iq_emit_cast(builder, mask, work->query->view.type);
  }
  if (mask->view.shape.rank == 0 || share_symbol(size_of(mask, -1), size_of(work->key, 2))) {
    return;
  }
  iq_value *zero = iq_emit_list(builder, 0);
  iq_value *keys = iq_emit_size(builder, work->key, 2);
  iq_value *missing = iq_emit(builder, "Sub", keys, iq_emit_size(builder, mask, -1));
  iq_value *pads =
      iq_emit_joined(builder, IQ_VALUES(zero, iq_emit(builder, "Max", missing, zero)), 0);
  iq_value *fill = number(work, -INFINITY);
  work->mask = iq_emit(builder, "Pad", work->mask, pads, fill, iq_emit_list(builder, -1));
}

// `lengths` may be null. It has the number of real keys in each of the batch's caches.
static void mask_by_position(attention *work, iq_value *lengths) {
  iq_builder *builder = work->builder;
  if (lengths) {
    lengths = iq_emit_column(builder, iq_emit_cast(builder, lengths, IQ_I64), 3);
    work->offset = iq_emit(builder, "Sub", lengths, iq_emit_size(builder, work->query, 2));
    allow_only(work, compare_keys(work, "Less", lengths), -INFINITY);
  }
  int64_t before = iq_attribute_int(work->attributes, "left_window_size", -1);
  int64_t after = iq_attribute_int(work->attributes, "right_window_size", -1);
  after = iq_attribute_int(work->attributes, "is_causal", 0) ? 0 : after;
  if (before >= 0 && before <= IQ_MAX_ELEMENTS) {
    allow_near(work, "GreaterOrEqual", -before, -INFINITY);
  }
  if (after >= 0 && after <= IQ_MAX_ELEMENTS) {
    allow_near(work, "LessOrEqual", after, -INFINITY);
  }
}

// Padding may hold anything, and a weight of 0 would not hide a NaN.
static iq_value *clear_padding(iq_builder *builder, iq_value *rows, iq_value *lengths) {
  iq_value *positions = iq_emit_column(builder, iq_emit_positions(builder, rows, 2), 1);
  lengths = iq_emit_column(builder, iq_emit_cast(builder, lengths, IQ_I64), 3);
  return iq_emit(builder, "Where", iq_emit(builder, "Less", positions, lengths), rows,
                 iq_emit_scalar(builder, rows->view.type, 0));
}

static void set_outputs(iq_values values, iq_value **outputs, size_t output_count) {
  memcpy(outputs, values.items, output_count * sizeof *outputs);
}

// Q, K, V, attn_mask, past_key, past_value, nonpad_kv_seqlen.
IQ_EXPANSION(expand_standard) {
  attention work = {builder, attributes, inputs.items[0], inputs.items[1], inputs.items[2]};
  bool is_merged = iq_require_rank(builder, "Q", work.query, 3, 4) == 3;
  if (is_merged) {
    work.query = split_heads(&work, work.query, "q_num_heads");
    work.key = split_heads(&work, work.key, "kv_num_heads");
    work.value = split_heads(&work, work.value, "kv_num_heads");
  }
  prepend_past(&work, iq_values_at(inputs, 4), iq_values_at(inputs, 5));
  iq_value *present_key = work.key;
  iq_value *present_value = work.value;
  if (iq_values_at(inputs, 6) && output_count < 4) {
    work.key = clear_padding(builder, work.key, inputs.items[6]);
    work.value = clear_padding(builder, work.value, inputs.items[6]);
  }
  // With equal counts, a later reshaping that makes them differ still broadcasts, or fails.
  if (size_of(work.key, 1) != size_of(work.query, 1) || size_of(work.key, 1) == IQ_UNKNOWN) {
    work.key = repeat_heads(&work, work.key);
    work.value = repeat_heads(&work, work.value);
  }
  work.value = iq_emit_cast(builder, work.value, work.query->view.type);
  choose_scale(&work, iq_attribute_find(attributes, "scale", IQ_ATTRIBUTE_FLOATS));
  if (iq_values_at(inputs, 3)) {
    take_mask(&work, inputs.items[3]);
  }
  iq_refuse(builder, work.offset && iq_values_at(inputs, 6), "nonpad_kv_seqlen with past_key");
  mask_by_position(&work, iq_values_at(inputs, 6));
  float cap = iq_attribute_float(attributes, "softcap", 0);
  uint64_t shown = (uint64_t)iq_attribute_int(attributes, "qk_matmul_output_mode", 0);
  iq_refuse(builder, shown >= STAGE_COUNT, "this qk_matmul_output_mode");
  iq_value *stages[STAGE_COUNT] = {NULL};
  iq_value *result = cap > 0 || output_count > 3 ? attend_in_stages(&work, cap, stages)
                                                 : attend(&work, work.mask != NULL);
  result = is_merged ? merge_heads(builder, result) : result;
  set_outputs(IQ_VALUES(result, present_key, present_value, stages[shown % STAGE_COUNT]), outputs,
              output_count);
}

// A vector has where each sequence's keys end, and, if it is twice as long, where they start.
static iq_value *keys_within(const attention *work, iq_value *bounds) {
  iq_builder *builder = work->builder;
  if (share_symbol(size_of(bounds, 0), size_of(work->query, 0))) {
    return compare_keys(work, "Less", iq_emit_column(builder, bounds, 3));
  }
  iq_value *batch = iq_emit_size(builder, work->query, 0);
  iq_value *twice = iq_emit(builder, "Add", batch, batch);
  iq_value *ends = slice(builder, bounds, iq_emit_list(builder, 0), batch);
  iq_value *starts =
      slice(builder, iq_emit_joined(builder, IQ_VALUES(bounds, bounds), 0), batch, twice);
  iq_value *has_starts = iq_emit(builder, "Equal", iq_emit_size(builder, bounds, 0), twice);
  starts =
      iq_emit(builder, "Where", has_starts, starts, iq_emit_scalar(builder, bounds->view.type, 0));
  iq_value *before_end = compare_keys(work, "Less", iq_emit_column(builder, ends, 3));
  return iq_emit(builder, "And", before_end,
                 compare_keys(work, "GreaterOrEqual", iq_emit_column(builder, starts, 3)));
}

// The common end of ONNX Runtime's operators. `mask`, `bias` and `stages` may be null.
static iq_value *attend_with_padding(attention *work, iq_value *mask, iq_value *bias,
                                     iq_value **stages) {
  iq_builder *builder = work->builder;
  iq_attributes attributes = work->attributes;
  iq_refuse(builder, iq_attribute_int(attributes, "do_rotary", 0), "do_rotary");
  iq_refuse(builder, iq_attribute_int(attributes, "past_present_share_buffer", 0),
            "past_present_share_buffer");
  choose_scale(work, iq_attribute_float(attributes, "scale", 0) != 0);
  float fill = iq_attribute_float(attributes, "mask_filter_value", -10000);
  // The lowest f32 would become -inf in f16, and a fully masked row NaN.
  fill = work->query->view.type == IQ_F16 ? fmaxf(fill, -65504) : fill;
  int rank = mask ? iq_require_rank(builder, "the mask", mask, 1, 3) : 0;
  if (rank == 1) {
    allow_only(work, keys_within(work, mask), fill);
  } else if (rank > 1) {
    mask = iq_emit(builder, "Unsqueeze", mask, iq_emit_axes(builder, 1, 5 - rank));
    iq_value *zero = iq_emit_scalar(builder, mask->view.type, 0);
    allow_only(work, iq_emit(builder, "Greater", mask, zero), fill);
  }
  if (iq_attribute_int(attributes, "unidirectional", 0)) {
    // ONNX Runtime's fill shows in the scores, and in rows that the mask hides whole.
    bool shows = (mask || stages) && work->query->view.type == IQ_F32;
    allow_near(work, "LessOrEqual", 0, shows ? -FLT_MAX : -INFINITY);
  }
  work->mask = iq_emit_sum(builder, work->mask, bias);
  return merge_heads(builder, stages ? attend_in_stages(work, 0, stages) : attend(work, false));
}

// Cuts the last axis into the parts for queries, keys and values. `sizes` is null for thirds.
static void split_three(iq_builder *builder, iq_value *value, iq_value *sizes, iq_value **parts) {
  iq_attributes attributes = IQ_ATTRIBUTES(IQ_INT("axis", -1), IQ_INT("num_outputs", 3));
  attributes.count -= sizes != NULL;
  iq_emit_many(builder, "Split", IQ_VALUES(value, sizes), attributes, parts, 3);
}

// input, weights, bias, mask_index, past, attention_bias, past_sequence_length.
IQ_EXPANSION(expand_projecting) {
  iq_refuse(builder, iq_values_at(inputs, 6), "past_sequence_length");
  iq_value *projected = iq_emit(builder, "MatMul", inputs.items[0], inputs.items[1]);
  projected = iq_emit_sum(builder, projected, iq_values_at(inputs, 2));
  const iq_attribute *list = iq_attribute_find(attributes, "qkv_hidden_sizes", IQ_ATTRIBUTE_INTS);
  iq_value *parts[3];
  split_three(builder, projected,
              list && list->count ? iq_emit_integers(builder, list->data, list->count) : NULL,
              parts);
  attention work = {builder, attributes};
  work.query = split_heads(&work, parts[0], "num_heads");
  work.key = split_heads(&work, parts[1], "num_heads");
  work.value = split_heads(&work, parts[2], "num_heads");
  iq_value *past = iq_values_at(inputs, 4);
  if (past) {
    iq_value *key = iq_emit(builder, "Gather", past, iq_emit_scalar(builder, IQ_I64, 0));
    prepend_past(&work, key, iq_emit(builder, "Gather", past, iq_emit_scalar(builder, IQ_I64, 1)));
  }
  outputs[0] = attend_with_padding(&work, iq_values_at(inputs, 3), iq_values_at(inputs, 5), NULL);
  if (output_count > 1) {
    iq_value *front = iq_emit_list(builder, 0);
    iq_value *key = iq_emit(builder, "Unsqueeze", work.key, front);
    outputs[1] = iq_emit_joined(
        builder, IQ_VALUES(key, iq_emit(builder, "Unsqueeze", work.value, front)), 0);
  }
}

// input, weights, bias, both scales, mask_index, both zero points, past.
IQ_EXPANSION(expand_quantized) {
  iq_value *const *items = inputs.items;
  iq_value *input = iq_emit_dequantized(builder, items[0], items[3], iq_values_at(inputs, 6), -1);
  iq_value *weights = iq_emit_dequantized(builder, items[1], items[4], iq_values_at(inputs, 7), -1);
  iq_values operands =
      IQ_VALUES(input, weights, items[2], iq_values_at(inputs, 5), iq_values_at(inputs, 8));
  expand_projecting(builder, op, operands, attributes, outputs, output_count);
}

// Cuts the one bias to the widths of queries, keys and values.
static void split_bias(iq_builder *builder, iq_value *bias, iq_value *query, iq_value **parts) {
  iq_value *width = iq_emit_size(builder, query, -1);
  iq_value *twice = iq_emit(builder, "Add", width, width);
  parts[0] = slice(builder, bias, iq_emit_list(builder, 0), width);
  parts[1] = slice(builder, bias, width, twice);
  parts[2] = slice(builder, bias, twice, iq_emit_list(builder, INT64_MAX));
}

// The first `length` rows of a cache. `beams` may be null; as [batch, beams, rows], it says which
// beam of its batch holds each row.
static iq_value *read_cache(iq_builder *builder, iq_value *cache, iq_value *length,
                            iq_value *beams) {
  iq_value *zero = iq_emit_list(builder, 0);
  cache = iq_emit_part(builder, cache, 2, zero, length);
  if (!beams) {
    return cache;
  }
  iq_value *firsts = iq_emit(builder, "Mul", iq_emit_positions(builder, beams, 0),
                             iq_emit_size(builder, beams, 1));
  iq_value *owners = iq_emit_cast(builder, iq_emit_part(builder, beams, 2, zero, length), IQ_I64);
  owners = iq_emit(builder, "Add", owners, iq_emit_column(builder, firsts, 2));
  owners = iq_emit_with(builder, "Flatten", IQ_VALUES(owners), IQ_ATTRIBUTES(IQ_INT("axis", 2)));
  owners = iq_emit(builder, "Expand", iq_emit_unsqueezed(builder, owners, 1, 3),
                   iq_emit(builder, "Shape", cache));
  return iq_emit(builder, "GatherElements", cache, owners);
}

// With a `length`, the caches have a fixed size and are filled that far. Sets the two presents.
static void take_caches(attention *work, iq_value *key, iq_value *value, iq_value *length,
                        iq_value *beams, iq_value **presents) {
  iq_builder *builder = work->builder;
  if (!key || !value || !length) {
    prepend_past(work, key, value);
    presents[0] = work->key;
    presents[1] = work->value;
    return;
  }
  length =
      iq_emit(builder, "Reshape", iq_emit_cast(builder, length, IQ_I64), iq_emit_list(builder, 1));
  iq_value *starts = iq_emit(builder, "Expand", length, iq_emit_size(builder, key, 0));
  presents[0] = iq_emit(builder, "TensorScatter", key, work->key, starts);
  presents[1] = iq_emit(builder, "TensorScatter", value, work->value, starts);
  key = read_cache(builder, key, length, beams);
  prepend_past(work, key, read_cache(builder, value, length, beams));
}

// In ONNX Runtime the last query sees every key, even if the new keys outnumber the queries. That
// is how a lone query sees a past that came in the same input.
static void place_last_query(attention *work) {
  iq_builder *builder = work->builder;
  iq_value *last =
      iq_emit(builder, "Sub", iq_emit_size(builder, work->query, 2), iq_emit_list(builder, 1));
  iq_value *queries = iq_emit_column(builder, iq_emit_positions(builder, work->query, 2), 1);
  work->offset = iq_emit(builder, "Where", iq_emit(builder, "Equal", queries, last),
                         iq_emit_size(builder, work->key, 2),
                         work->offset ? work->offset : iq_emit_list(builder, 0));
}

// query, key, value, bias, key_padding_mask, attention_bias, past_key, past_value,
// past_sequence_length, cache_indirection.
IQ_EXPANSION(expand_multiple_heads) {
  iq_refuse(builder, !iq_values_at(inputs, 1) || !iq_values_at(inputs, 2),
            "packing keys or values into another input");
  if (builder->status) {
    return;
  }
  iq_value *biases[3] = {NULL};
  if (iq_values_at(inputs, 3)) {
    split_bias(builder, inputs.items[3], inputs.items[0], biases);
  }
  attention work = {builder, attributes};
  iq_value **operands[] = {&work.query, &work.key, &work.value};
  for (size_t i = 0; i < 3; i++) {
    // Keys and values from a cache come as heads, with their bias already in.
    iq_value *operand = inputs.items[i];
    bool has_heads = i > 0 && iq_require_rank(builder, "the key or value", operand, 3, 4) == 4;
    *operands[i] = has_heads
                       ? operand
                       : split_heads(&work, iq_emit_sum(builder, operand, biases[i]), "num_heads");
  }
  iq_value *presents[2];
  take_caches(&work, iq_values_at(inputs, 6), iq_values_at(inputs, 7), iq_values_at(inputs, 8),
              iq_values_at(inputs, 9), presents);
  place_last_query(&work);
  iq_value *stages[STAGE_COUNT] = {NULL};
  iq_value *result = attend_with_padding(&work, iq_values_at(inputs, 4), iq_values_at(inputs, 5),
                                         output_count > 3 ? stages : NULL);
  set_outputs(IQ_VALUES(result, presents[0], presents[1], stages[MASKED_SCORES]), outputs,
              output_count);
}

static const iq_op ops[] = {
    {"Attention", 3, 7, 4, .expand = expand_standard},
    {"com.microsoft.Attention", 2, 7, 2, .expand = expand_projecting},
    {"com.microsoft.QAttention", 5, 9, 2, .expand = expand_quantized},
    {"com.microsoft.MultiHeadAttention", 1, 10, 4, .expand = expand_multiple_heads},
};

const iq_op_family iq_attention_ops = IQ_OP_FAMILY(ops);
