// Attention skips masked keys, and still gives the graph's answer.
#include <float.h>

#include "base/sizes.h"
#include "devices/cpu/ops/key_span.h"
#include "ops/compose.h"
#include "support/trial.h"

typedef struct pattern {
  int64_t begin; // of the keys that are not padding
  int64_t end;
  int64_t ahead; // how far a query sees beyond its own position, and before it
  int64_t behind;
  float low;
} pattern;

static void fill_mask(float *mask, int64_t queries, int64_t keys, pattern is) {
  for (int64_t i = 0; i < queries * keys; i++) {
    const int64_t key = i % keys;
    const int64_t distance = key - (i / keys + keys - queries);
    const bool sees =
        key >= is.begin && key < is.end && distance <= is.ahead && -distance <= is.behind;
    mask[i] = sees ? 0 : is.low;
  }
}

TEST(spans_leave_out_the_masked_keys) {
  enum {
    KEYS = 200,
    ROWS = 24
  };
  static float mask[KEYS][KEYS];
  static const struct {
    pattern is;
    int64_t first_row, begin, end;
  } cases[] = {
      {{0, 48, KEYS, KEYS, -10000}, 0, 0, 48},      {{64, KEYS, KEYS, KEYS, -65504}, 50, 64, KEYS},
      {{0, KEYS, 0, KEYS, -FLT_MAX}, 24, 0, 48},    {{0, KEYS, 0, 40, -INFINITY}, 72, 32, 96},
      {{64, KEYS, 0, KEYS, -FLT_MAX}, 48, 0, KEYS}, // some rows are wholly masked
      {{0, 48, KEYS, KEYS, -20}, 0, 0, KEYS},
  };
  for (size_t i = 0; iq_kernels_at(i / IQ_COUNT_OF(cases)); i++) {
    const size_t own = i % IQ_COUNT_OF(cases);
    fill_mask(mask[0], KEYS, KEYS, cases[own].is);
    const iq_rows rows = {(char *)mask[cases[own].first_row], sizeof mask[0]};
    const iq_key_span span =
        iq_key_span_find(iq_kernels_at(i / IQ_COUNT_OF(cases)), rows, ROWS, KEYS);
    assert_int_equal(span.begin, cases[own].begin);
    assert_int_equal(span.end, cases[own].end);
    if (span.end - span.begin < KEYS) {
      assert_true(iq_key_span_suffices(span, 5000));
      assert_int_equal(iq_key_span_suffices(span, 1e5F), cases[own].is.low < -1e6F);
      assert_false(iq_key_span_suffices(span, INFINITY));
      assert_false(iq_key_span_suffices(span, NAN));
    }
  }
}

static float *newest_floats(trial *test, int64_t *out_count) {
  const iq_view *view = &test->inputs[test->builder.graph->input_count - 1]->view;
  *out_count = iq_view_count(view);
  return view->data;
}

// A few elements may be huge or not finite, behind the mask or not. Huge ones differ, since f32
// could not tell their keys apart otherwise.
static iq_value *operand(trial *test, bool is_quantized, int64_t rows, int64_t columns,
                         float oddity) {
  const bool is_turned = trial_chance(test, 2);
  iq_value *value =
      trial_input(test, is_quantized ? IQ_U8 : IQ_F32,
                  TEST_SHAPE(2, 2, is_turned ? columns : rows, is_turned ? rows : columns), 0);
  int64_t count = 0;
  float *elements = newest_floats(test, &count);
  for (int i = 0; !is_quantized && oddity != 0 && i < 3; i++) {
    elements[trial_between(test, 0, count - 1)] = oddity * (float)(i + 1);
  }
  value = is_turned ? iq_emit_permuted(&test->builder, value, 0, 1, 3, 2) : value;
  return is_quantized ? trial_activations(test, value) : value;
}

static iq_value *some_mask(trial *test, int64_t queries, int64_t keys) {
  static const float lows[] = {-INFINITY, -FLT_MAX, -65504, -10000};
  const int64_t rows = trial_chance(test, 3) ? 1 : queries;
  iq_value *mask =
      trial_input(test, IQ_F32, TEST_SHAPE(2, trial_pick(test, 1, 1, 2), rows, keys), 0);
  int64_t count = 0;
  float *elements = newest_floats(test, &count);
  for (float *own = elements; own < elements + count; own += rows * keys) {
    pattern is = {trial_chance(test, 3) ? trial_between(test, 0, keys / 2) : 0,
                  trial_chance(test, 2) ? trial_between(test, keys / 2, keys) : keys,
                  trial_pick(test, 0, 5, 200), trial_pick(test, 9, 200, 200),
                  lows[trial_between(test, 0, 3)]};
    fill_mask(own, rows, keys, is);
    // In f32 a row that is wholly masked by a moderate number rounds its scores coarsely.
    for (float *row = own; is.low > -FLT_MAX && row < own + rows * keys; row += keys) {
      row[iq_max(iq_min((row - own) / keys + keys - rows, is.end - 1), is.begin)] = 0;
    }
    if (trial_chance(test, 3)) {
      own[trial_between(test, 0, rows * keys - 1)] = trial_chance(test, 3) ? -2 : 1;
    }
  }
  return mask;
}

static void build_masked(trial *test) {
  const int64_t queries = trial_chance(test, 20) ? 540 : trial_between(test, 13, 90);
  const int64_t keys = trial_chance(test, 2) ? 4 * trial_between(test, 5, 25) : queries % 100 + 10;
  const bool is_quantized = trial_chance(test, 3);
  // The last makes scores that outweigh a mask of -10000.
  static const float oddities[][2] = {{0}, {0}, {0}, {NAN}, {0, NAN}, {0, INFINITY}, {1e7F}};
  const float *odd = oddities[trial_between(test, 0, IQ_COUNT_OF(oddities) - 1)];
  iq_value *inputs[5];
  inputs[0] = operand(test, is_quantized, queries, 8, 0);
  inputs[1] = operand(test, is_quantized, 8, keys, odd[0]);
  inputs[2] = operand(test, is_quantized, keys, trial_pick(test, 3, 20), odd[1]);
  inputs[3] = some_mask(test, queries, keys);
  inputs[4] = trial_chance(test, 3) ? iq_emit(&test->builder, "Greater", inputs[3],
                                              iq_emit_scalar(&test->builder, IQ_F32, -1))
                                    : NULL;
  const float scores[] = {0.03125F, 100, 0, 255};
  const float lowest = trial_chance(test, 2) ? 0 : -128;
  // With this step, equal probabilities do not fall halfway between two levels.
  const float probabilities[] = {1 / 254.37F, lowest + (float)trial_pick(test, 0, 3), lowest,
                                 lowest + 255};
  const iq_attribute attributes[] = {
      IQ_FLOAT("scale", 0.5F),
      IQ_INT("zero_masked_rows", is_quantized || trial_chance(test, 2)),
      {"probability_quantization", IQ_ATTRIBUTE_FLOATS, 4, probabilities},
      {"score_quantization", IQ_ATTRIBUTE_FLOATS, 4, scores}};
  const size_t count = is_quantized ? (size_t)trial_pick(test, 2, 3, 3, 4) : 2;
  trial_output(test, iq_emit_with(&test->builder, "inferq.Attention", (iq_values){inputs, 5},
                                  (iq_attributes){attributes, count}));
  test->tipping = count > 2 ? 0.02 : 0;
  test->expected_kind = "attention";
}

TEST(masked_attention_agrees) {
  trial_repeat(80, 80, build_masked);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(spans_leave_out_the_masked_keys),
      cmocka_unit_test(masked_attention_agrees),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
