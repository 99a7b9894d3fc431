// Wherever a plan lets sequences be padded, their results are those of lone runs. The models are
// small encoders, each part of which is either harmless or depends on the padding.
#include <float.h>
#include <math.h>

#include "base/sizes.h"
#include "ops/compose.h"
#include "support/joining.h"

enum {
  WORDS = 6,
  WIDTH = 4,
  HEADS = 2,
  TABLE_ROWS = 9
};

typedef struct encoder {
  iq_builder builder;
  test_random random;
  int64_t batch; // 1, or IQ_UNKNOWN
  bool may_widen;
  iq_value *ids;
  iq_value *mask;
  int64_t max_length; // that the model allows
  bool is_harmful;    // padding would change some result
} encoder;

static int below(encoder *at, int end) {
  return (int)test_random_below(&at->random, (uint64_t)end);
}

// One of `harmless` choices, or now and then one of the `harmful` that follow them.
static int choose(encoder *at, int harmless, int harmful) {
  const bool is_harmful = below(at, 8) == 0;
  at->is_harmful = at->is_harmful || is_harmful;
  return is_harmful ? harmless + below(at, harmful) : below(at, harmless);
}

static iq_value *weights(encoder *at, int64_t rows, int64_t columns) {
  return test_random_constant(&at->builder, &at->random, IQ_F32, TEST_SHAPE(rows, columns));
}

static iq_value *number(encoder *at, double value) {
  return iq_emit_scalar(&at->builder, IQ_F32, value);
}

static iq_value *total(encoder *at, iq_value *x, bool reverses) {
  return iq_emit_with(&at->builder, "CumSum", IQ_VALUES(x, iq_emit_scalar(&at->builder, IQ_I64, 1)),
                      IQ_ATTRIBUTES(IQ_INT("reverse", reverses)));
}

static iq_value *emit_positions(encoder *at) {
  iq_builder *b = &at->builder;
  iq_value *table = weights(at, TABLE_ROWS, WIDTH);
  iq_value *length = iq_emit_size(b, at->ids, 1);
  iq_value *places = iq_emit_positions(b, at->ids, 1);
  iq_value *is_word =
      iq_emit_cast(b, iq_emit(b, "Not", iq_emit(b, "Equal", at->ids, iq_emit_list(b, 1))), IQ_I64);
  iq_value *turns = iq_emit_column(b, iq_emit_cast(b, places, IQ_F32), 1);
  const int form = choose(at, 4, 4);
  at->max_length = form == 3 ? 1 << 16 : TABLE_ROWS - (form == 2);
  switch (form) {
  case 0:
    return iq_emit_part(b, table, 0, iq_emit_list(b, 0), length);
  case 1:
    return iq_emit(b, "Gather", table, places);
  case 2:
    return iq_emit(b, "Gather", table, iq_emit(b, "Mul", total(at, is_word, false), is_word));
  case 3:
    return iq_emit(b, "Sin", iq_emit(b, "Mul", turns, weights(at, 1, WIDTH)));
  case 4:
    return iq_emit(b, "Gather", table, iq_emit(b, "Sub", places, length));
  case 5:
    return iq_emit(b, "Gather", table, total(at, is_word, true));
  case 6:
    return iq_emit(b, "Div", turns, iq_emit_cast(b, length, IQ_F32));
  default:
    return iq_emit_part(b, table, 0, iq_emit(b, "Neg", length), iq_emit_list(b, INT64_MAX));
  }
}

// The padding is word 0.
static iq_value *emit_words(encoder *at) {
  iq_builder *b = &at->builder;
  iq_value *table = weights(at, WORDS, WIDTH);
  const int form = choose(at, 1, 3);
  float *padding = table->view.data;
  padding[0] = form == 1 ? NAN : form == 2 ? INFINITY : padding[0];
  iq_value *ids = form == 3 ? iq_emit(b, "Sub", at->ids, iq_emit_list(b, WORDS + 1)) : at->ids;
  return iq_emit(b, "Gather", table, ids);
}

// As booleans for [batch, head, query, key].
static iq_value *emit_visibility(encoder *at) {
  iq_builder *b = &at->builder;
  iq_value *mask = iq_emit_cast(b, at->mask, IQ_BOOL);
  iq_value *keys = iq_emit_unsqueezed(b, mask, 1, 2);
  iq_value *places = iq_emit_positions(b, mask, 1);
  iq_value *key_places = iq_emit_unsqueezed(b, places, 0, 1, 2);
  iq_value *items = iq_emit_column(b, iq_emit_positions(b, mask, 0), 3);
  iq_value *starts = iq_emit(b, "Mul", items, iq_emit_size(b, mask, 1));
  iq_value *flat = iq_emit(b, "Reshape", mask, iq_emit_list(b, -1));
  iq_value *is_past = iq_emit(b, "LessOrEqual", key_places, iq_emit_column(b, places, 1));
  switch (choose(at, 3, 4)) {
  case 0:
    return keys;
  case 1:
    return iq_emit(b, "Gather", flat, iq_emit(b, "Add", key_places, starts));
  case 2:
    return iq_emit(b, "And", is_past, keys);
  case 3:
    return iq_emit(b, "Not", keys);
  case 4:
    return iq_emit(b, "Or", iq_emit(b, "Not", is_past), keys);
  case 5:
    return iq_emit(b, "And", iq_emit(b, "Not", is_past), keys);
  default:
    return iq_emit_unsqueezed(b, mask, 1, 3);
  }
}

static iq_value *emit_mask(encoder *at) {
  iq_builder *b = &at->builder;
  iq_value *visible = emit_visibility(at);
  const double fills[] = {-FLT_MAX, -INFINITY, -1e9, -5, NAN};
  const double fill = fills[choose(at, 3, 2)];
  if (choose(at, 1, 1) && isinf(fill)) {
    visible = iq_emit(b, "And", visible, iq_emit_transposed(b, visible));
  }
  if (isinf(fill) || below(at, 2)) {
    return iq_emit(b, "Where", visible, number(at, 0), number(at, fill));
  }
  iq_value *hidden = iq_emit(b, "Sub", number(at, 1), iq_emit_cast(b, visible, IQ_F32));
  return iq_emit(b, "Mul", hidden, number(at, fill));
}

static iq_value *emit_heads(encoder *at, iq_value *x) {
  iq_builder *b = &at->builder;
  x = iq_emit(b, "MatMul", x, weights(at, WIDTH, WIDTH));
  x = iq_emit(b, "Reshape", x, iq_emit_list(b, iq_max(at->batch, 0), 0, HEADS, WIDTH / HEADS));
  return iq_emit_permuted(b, x, 0, 2, 1, 3);
}

static iq_value *emit_layer(encoder *at, iq_value *x, iq_value *mask) {
  iq_builder *b = &at->builder;
  x = iq_emit(b, "LayerNormalization", x, weights(at, 1, WIDTH));
  iq_value *queries = emit_heads(at, x);
  iq_value *scores = iq_emit(b, "MatMul", queries, iq_emit_transposed(b, emit_heads(at, x)));
  scores = iq_emit(b, "Softmax", iq_emit(b, "Add", scores, mask));
  iq_value *mixed =
      iq_emit_permuted(b, iq_emit(b, "MatMul", scores, emit_heads(at, x)), 0, 2, 1, 3);
  return iq_emit(b, "Add", x, iq_emit(b, "Reshape", mixed, iq_emit_list(b, 0, 0, WIDTH)));
}

static iq_value *emit_head(encoder *at, iq_value *x) {
  iq_builder *b = &at->builder;
  iq_value *gate = iq_emit_unsqueezed(b, iq_emit_cast(b, at->mask, IQ_F32), 2);
  iq_value *sum = iq_emit_reduced(b, "ReduceSum", iq_emit(b, "Mul", x, gate), 1);
  switch (choose(at, 4, 6)) {
  case 0:
    return x;
  case 1:
    return iq_emit_item(b, x, 1, 0);
  case 2:
    return iq_emit(b, "Div", sum, iq_emit_reduced(b, "ReduceSum", gate, 1));
  case 3:
    return iq_emit_permuted(b, total(at, x, false), 0, 2, 1);
  case 4:
    return iq_emit_item(b, x, 1, -1);
  case 5:
    return iq_emit_item(b, x, 1, 1);
  case 6:
    return iq_emit_reduced(b, "ReduceSum", x, 1);
  case 7:
    return iq_emit_reduced(b, "ReduceMean", iq_emit(b, "Mul", x, gate), 1);
  case 8:
    return iq_emit_reduced(b, "ReduceMax", x, 1);
  default:
    return iq_emit(b, "MatMul", x, iq_emit_transposed(b, x));
  }
}

static encoder make_encoder(uint64_t seed) {
  encoder at = {test_builder(), {seed}};
  iq_builder *b = &at.builder;
  at.batch = below(&at, 4) == 0 ? 1 : IQ_UNKNOWN;
  at.may_widen = at.batch == 1 || seed % 2;
  at.ids = test_input(b, "ids", IQ_I64, TEST_SHAPE(at.batch, IQ_UNKNOWN));
  at.mask =
      test_input(b, "mask", below(&at, 2) ? IQ_I64 : IQ_F32, TEST_SHAPE(at.batch, IQ_UNKNOWN));
  iq_value *words = emit_words(&at);
  iq_value *x = iq_emit(b, "Add", words, emit_positions(&at));
  iq_value *mask = emit_mask(&at);
  x = emit_layer(&at, emit_layer(&at, x, mask), mask);
  test_output(b, "result", emit_head(&at, x));
  iq_graph_prune(b->graph);
  return at;
}

// Its mask may have zeros after the first token.
static void make_request(encoder *at, int64_t length, iq_tensor **request) {
  const iq_shape shape = TEST_SHAPE(at->batch == 1 ? 1 : 1 + below(at, 2), length);
  request[0] = test_random_tensor(&at->random, IQ_I64, shape);
  request[1] = test_random_tensor(&at->random, at->mask->view.type, shape);
  for (int64_t i = 0; i < iq_shape_count(&shape); i++) {
    iq_store_integer(IQ_I64, request[0]->view.data, i, 1 + below(at, WORDS - 1));
    iq_store_integer(at->mask->view.type, request[1]->view.data, i,
                     i % length == 0 || below(at, 4) > 0);
  }
}

static void check_padding(encoder *at, const iq_batching_plan *plan, uint64_t seed) {
  const int longest = (int)iq_min(plan->max_length, TABLE_ROWS + 1);
  const int length = below(at, 2) ? longest : 2 + below(at, longest - 1);
  joining_requests requests = {{NULL}};
  for (int i = 0; i < JOINING_REQUESTS; i++) {
    const int own = 1 + below(at, length);
    make_request(at, own, requests[i]);
    iq_view views[2];
    joining_views(requests[i], 2, views);
    assert_int_equal(iq_batching_paddable_length(plan, views), own);
  }
  // A word that does not exist stays an error.
  const bool is_bad = below(at, 16) == 0;
  if (is_bad) {
    *(int64_t *)requests[0][0]->view.data = 99;
  }
  assert_int_equal(joining_check(at->builder.graph, at->may_widen, plan, requests, length, seed),
                   !is_bad);
  joining_release(requests);
}

TEST(random_encoders) {
  const int count = test_is_full_size() ? 30000 : 400;
  int padded = 0;
  for (int seed = 0; seed < count; seed++) {
    encoder at = make_encoder(seed);
    iq_batching_plan plan;
    assert_ok(iq_batching_plan_make(at.builder.graph, at.may_widen, &plan));
    if (!at.is_harmful && plan.max_length != at.max_length) {
      fail_msg("seed %d: %s", seed, plan.obstacle ? plan.obstacle : plan.padding_obstacle);
    }
    if (!plan.obstacle && plan.max_length > 0) {
      check_padding(&at, &plan, seed);
      padded++;
    }
    iq_batching_plan_free(&plan);
    iq_graph_release(at.builder.graph);
  }
  print_message("%d of %d padded\n", padded, count);
  assert_in_range(padded, count / 3, 2 * count / 3);
}

TEST(only_requests_with_plain_masks_are_padded) {
  encoder at = make_encoder(0);
  for (int seed = 1; at.is_harmful || at.batch == 1 || at.max_length != TABLE_ROWS ||
                     at.mask->view.type != IQ_F32;
       seed++) {
    iq_graph_release(at.builder.graph);
    at = make_encoder(seed);
  }
  iq_batching_plan plan;
  assert_ok(iq_batching_plan_make(at.builder.graph, false, &plan));
  float masks[][2 * (TABLE_ROWS + 1)] = {{1, 0, 1, 1, 1, 0},
                                         {1, 1, 1, 0, 0, 0},
                                         {1, 1, 1, 0, 1, 1},
                                         {1, 2, 1, 1, 1, 1},
                                         {1, 1, 1, 1, 1, NAN}};
  iq_view views[] = {{IQ_I64, TEST_SHAPE(2, 3)}, {IQ_F32, TEST_SHAPE(2, 3)}};
  for (size_t i = 0; i < IQ_COUNT_OF(masks); i++) {
    views[1].data = masks[i];
    assert_int_equal(iq_batching_paddable_length(&plan, views), i == 0 ? 3 : 0);
  }
  views[1].data = masks[0];
  views[0].shape.dims[1] = 1;
  assert_int_equal(iq_batching_paddable_length(&plan, views), 0);
  views[0].shape = views[1].shape = TEST_SHAPE(1, TABLE_ROWS + 1);
  assert_int_equal(iq_batching_paddable_length(&plan, views), 0);
  iq_batching_plan_free(&plan);
  iq_graph_release(at.builder.graph);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(random_encoders),
      cmocka_unit_test(only_requests_with_plain_masks_are_padded),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
