// Graphs that come close to attention with a KV cache, against the reference.
#include <math.h>

#include "ops/compose.h"
#include "support/trial.h"

enum {
  BATCH = 2,
  HEADS = 2,
  SIZE = 6,
};

typedef enum twist {
  NONE,
  PAST_IS_READ,
  PAST_IS_OUTPUT,
  PRESENT_IS_READ,
  PRESENT_IS_OUTPUT_TWICE,
  PAST_STARTS_A_VARIABLE,
  ONE_PRESENT,
  ONE_PAST,
  PAST_IS_LAST,
  KEYS_HAVE_ONE_HEAD,
  VALUES_HAVE_ONE_HEAD,
  KEYS_HAVE_ONE_ITEM,
  VALUES_ARE_LONGER_BEFORE,
  HEADS_ARE_TILED,
  ITEMS_BECOME_ROWS,
  QUERIES_HAVE_ONE_ITEM,
  CACHE_HAS_ONE_ITEM,
  BEAMS_ARE_CHOSEN,
  ONLY_KEYS_ARE_CHOSEN,
  PADDING_IS_CLEARED,
  PADDING_IS_FILLED,
  ONLY_KEYS_ARE_CLEARED,
  MASK_HAS_ONE_COLUMN,
  SCORES_ARE_KEPT,
  KEYS_ARE_BOUNDED,
  MASK_LOSES_ITS_LAST,
  MASK_LOSES_ITS_FIRST,
  MASK_HAS_MORE_ITEMS,
  RESULT_IS_UNUSED,
  SCORES_OUTWEIGH_THE_MASK,
  TWIST_COUNT,
} twist;

static iq_value *emit_cache(trial *test, twist kind, int part, int64_t before, int64_t count) {
  const int64_t batch = kind == CACHE_HAS_ONE_ITEM || kind == MASK_HAS_MORE_ITEMS ||
                                (kind == KEYS_HAVE_ONE_ITEM && part == 0)
                            ? 1
                            : BATCH;
  const int64_t heads = kind == (part ? VALUES_HAVE_ONE_HEAD : KEYS_HAVE_ONE_HEAD) ? 1 : HEADS;
  const int64_t moved = kind == VALUES_ARE_LONGER_BEFORE && part == 1;
  iq_value *past = kind == ONE_PAST && part == 1
                       ? test->builder.graph->inputs[0].value
                       : trial_input(test, IQ_F32, TEST_SHAPE(batch, heads, before + moved, SIZE),
                                     kind == VALUES_ARE_LONGER_BEFORE ? 0 : 4);
  if (kind == BEAMS_ARE_CHOSEN || (kind == ONLY_KEYS_ARE_CHOSEN && part == 0)) {
    past = iq_emit(&test->builder, "Gather", past, iq_emit_list(&test->builder, -1, 0));
  }
  iq_value *added = trial_input(test, IQ_F32, TEST_SHAPE(batch, heads, count - moved, SIZE), 0);
  iq_value *present = iq_emit_joined(
      &test->builder, kind == PAST_IS_LAST ? IQ_VALUES(added, past) : IQ_VALUES(past, added), 2);
  trial_output(test, present);
  if (part == 0 && kind >= PAST_IS_READ && kind <= PRESENT_IS_OUTPUT_TWICE) {
    iq_value *shown = kind <= PAST_IS_OUTPUT ? past : present;
    bool is_read = kind == PAST_IS_READ || kind == PRESENT_IS_READ;
    trial_output(test, is_read ? iq_emit(&test->builder, "Neg", shown) : shown);
  }
  if (part == 0 && kind == PAST_STARTS_A_VARIABLE) {
    iq_value *held = trial_input(test, IQ_F32, TEST_SHAPE(batch, heads, before, SIZE), 4);
    const int64_t shape[] = {batch, heads, -1, SIZE};
    trial_output(test, iq_emit_with(&test->builder, "inferq.Variable", IQ_VALUES(held, past),
                                    IQ_ATTRIBUTES(IQ_INTS("shape", shape, 4))));
  }
  return present;
}

// With lengths that are within the cache, beyond it, or negative.
static iq_value *clear_padding(trial *test, twist kind, int part, iq_value *cache) {
  iq_builder *builder = &test->builder;
  if (kind < PADDING_IS_CLEARED || kind > ONLY_KEYS_ARE_CLEARED ||
      (kind == ONLY_KEYS_ARE_CLEARED && part == 1)) {
    return cache;
  }
  iq_value *lengths =
      iq_emit_column(builder, iq_emit_list(builder, 8, test->seed % 2 ? -1 : 999), 3);
  iq_value *rows = iq_emit_column(builder, iq_emit_positions(builder, cache, 2), 1);
  return iq_emit(builder, "Where", iq_emit(builder, "Less", rows, lengths), cache,
                 iq_emit_scalar(builder, IQ_F32, kind == PADDING_IS_FILLED));
}

// Each query gets any bound at all.
static iq_value *bound_keys(trial *test, iq_value *mask, iq_value *keys, int64_t count) {
  iq_builder *builder = &test->builder;
  for (int side = 0; side < 2; side++) {
    iq_value *bounds = trial_input(test, IQ_I64, TEST_SHAPE(count, 1), 0);
    int64_t *data = test->inputs[builder->graph->input_count - 1]->view.data;
    for (int64_t i = 0; i < count; i++) {
      data[i] = trial_pick(test, INT64_MIN, -1, 0, 5, 63, 64, 70, INT64_MAX);
    }
    const char *name = side ? trial_pick_name(test, "Less", "LessOrEqual")
                            : trial_pick_name(test, "Greater", "GreaterOrEqual");
    iq_value *allowed = iq_emit(builder, name, iq_emit_positions(builder, keys, 2), bounds);
    mask = iq_emit(builder, "Where", allowed, mask, iq_emit_scalar(builder, IQ_F32, -INFINITY));
  }
  return mask;
}

// Twice the heads, but not as grouped queries have them.
static iq_value *misrepeat(trial *test, twist kind, iq_value *cache) {
  iq_builder *builder = &test->builder;
  if (kind != HEADS_ARE_TILED && kind != ITEMS_BECOME_ROWS) {
    return cache;
  }
  const bool tiles = kind == HEADS_ARE_TILED;
  iq_value *copies =
      iq_emit(builder, "Expand", iq_emit_unsqueezed(builder, cache, tiles ? 1 : 2),
              tiles ? iq_emit_list(builder, 2, 1, 1, 1) : iq_emit_list(builder, 2, 1, 1));
  return iq_emit(builder, "Reshape", copies,
                 iq_emit_list(builder, tiles ? BATCH : 1, 2 * HEADS, -1, SIZE));
}

static iq_value *emit_mask(trial *test, twist kind, int64_t count, int64_t length) {
  if (kind < MASK_HAS_ONE_COLUMN) {
    return NULL;
  }
  const bool is_cut = kind == MASK_LOSES_ITS_LAST || kind == MASK_LOSES_ITS_FIRST;
  const int64_t columns = kind == MASK_HAS_ONE_COLUMN ? 1 : length + is_cut;
  iq_value *mask = trial_input(
      test, IQ_F32, TEST_SHAPE(kind == MASK_HAS_MORE_ITEMS ? BATCH : 1, 1, count, columns), 8);
  float *data = test->inputs[test->builder.graph->input_count - 1]->view.data;
  for (int64_t i = 0; kind == SCORES_OUTWEIGH_THE_MASK && i < count * columns; i++) {
    data[i] = i % columns < 3 ? 0 : -1e4F;
  }
  const bool keeps_front = kind == MASK_LOSES_ITS_LAST;
  return is_cut ? iq_emit_part(&test->builder, mask, 3, iq_emit_list(&test->builder, !keeps_front),
                               iq_emit_list(&test->builder, keeps_front ? -1 : INT64_MAX))
                : mask;
}

static void build_twisted(trial *test) {
  iq_builder *builder = &test->builder;
  const twist kind = (twist)(test->seed / 2 % TWIST_COUNT);
  const int64_t before = trial_pick(test, 9, 70, 130);
  const int64_t count = kind == SCORES_OUTWEIGH_THE_MASK ? 20 : trial_pick(test, 2, 3, 20);
  iq_value *keys = emit_cache(test, kind, 0, before, count);
  iq_value *values = kind == ONE_PRESENT ? keys : emit_cache(test, kind, 1, before, count);
  keys = misrepeat(test, kind, clear_padding(test, kind, 0, keys));
  values = misrepeat(test, kind, clear_padding(test, kind, 1, values));
  const int64_t batch =
      kind == QUERIES_HAVE_ONE_ITEM || kind == MASK_HAS_MORE_ITEMS || kind == ITEMS_BECOME_ROWS
          ? 1
          : BATCH;
  const int64_t heads = kind == HEADS_ARE_TILED || kind == ITEMS_BECOME_ROWS ? 2 * HEADS : HEADS;
  iq_value *queries = trial_input(test, IQ_F32, TEST_SHAPE(batch, heads, count, SIZE), 0);
  iq_value *mask = emit_mask(test, kind, count, before + count);
  mask = kind == KEYS_ARE_BOUNDED ? bound_keys(test, mask, keys, count) : mask;
  iq_value *kept = kind == SCORES_ARE_KEPT
                       ? trial_input(test, IQ_BOOL, TEST_SHAPE(count, before + count), 2)
                       : NULL;
  keys = iq_emit_permuted(builder, keys, 0, 1, 3, 2);
  iq_value *result = iq_emit_with(
      builder, "inferq.Attention", IQ_VALUES(queries, keys, values, mask, kept),
      IQ_ATTRIBUTES(IQ_FLOAT("scale", kind == SCORES_OUTWEIGH_THE_MASK ? 1e8F : 0.5F)));
  trial_output(test, kind == RESULT_IS_UNUSED ? iq_emit(builder, "Shape", result) : result);
  const bool is_cached = kind == NONE || kind == BEAMS_ARE_CHOSEN || kind == SCORES_ARE_KEPT ||
                         kind == KEYS_ARE_BOUNDED || kind == PAST_IS_LAST ||
                         kind == MASK_HAS_ONE_COLUMN || kind == SCORES_OUTWEIGH_THE_MASK;
  test->expected_kind = is_cached                        ? "cached attention"
                        : kind == PAST_STARTS_A_VARIABLE ? "attention"
                                                         : NULL;
}

TEST(near_misses_agree) {
  trial_repeat(2 * TWIST_COUNT, 60, build_twisted);
}

static void build_multi_head(trial *test) {
  const int64_t before = trial_pick(test, 9, 70);
  const int64_t count = trial_pick(test, 1, 3, 20);
  iq_value *inputs[8] = {NULL};
  for (int i = 0; i < 3; i++) {
    inputs[i] = trial_input(test, IQ_F32, TEST_SHAPE(BATCH, count, HEADS * SIZE), 0);
  }
  for (int i = 6; i < 8; i++) {
    inputs[i] = trial_input(test, IQ_F32, TEST_SHAPE(BATCH, HEADS, before, SIZE), 4);
  }
  iq_value *results[3];
  iq_emit_many(
      &test->builder, "com.microsoft.MultiHeadAttention", (iq_values){inputs, 8},
      IQ_ATTRIBUTES(IQ_INT("num_heads", HEADS), IQ_INT("unidirectional", (int64_t)test->seed % 2)),
      results, 3);
  for (int i = 0; i < 3; i++) {
    trial_output(test, results[i]);
  }
  test->expected_kind = "cached attention";
}

TEST(multi_head_attention_keeps_its_cache) {
  trial_repeat(6, 6, build_multi_head);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(near_misses_agree),
                                     cmocka_unit_test(multi_head_attention_keeps_its_cache)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
