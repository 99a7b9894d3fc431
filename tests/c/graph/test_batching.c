// Wherever a plan lets requests be joined, the results are those of lone runs.
#include <math.h>

#include "base/sizes.h"
#include "ops/compose.h"
#include "support/joining.h"

#define ANY IQ_UNKNOWN

enum {
  MOST_STEPS = 7,
  MOST_RANK = 5,
  DYNAMIC_SIZE = 3 // of the dynamic axes that hold no items
};

typedef struct maker {
  iq_builder builder;
  test_random random;
  iq_value *values[MOST_STEPS + 2];
  int count;
} maker;

static int below(maker *at, int end) {
  return (int)test_random_below(&at->random, (uint64_t)end);
}

#define ONE_OF(at, ...)                                                                            \
  ((const char *const[]){                                                                          \
      __VA_ARGS__})[below((at), sizeof((const char *const[]){__VA_ARGS__}) / sizeof(char *))]

static iq_value *weights(maker *at, iq_shape shape) {
  return test_random_constant(&at->builder, &at->random, IQ_F32, shape);
}

static iq_value *along(maker *at, const char *op_name, iq_values inputs, int axis) {
  return iq_emit_with(&at->builder, op_name, inputs, IQ_ATTRIBUTES(IQ_INT("axis", axis)));
}

static maker start(uint64_t seed) {
  return (maker){test_builder(), {seed}};
}

static iq_value *input(maker *at, iq_shape shape) {
  return at->values[at->count++] = test_input(&at->builder, NULL, IQ_F32, shape);
}

// ---- Random graphs ----

// Weights that broadcast to the value.
static iq_value *weights_like(maker *at, const iq_value *x) {
  iq_shape shape = x->view.shape;
  for (int axis = 0; axis < shape.rank; axis++) {
    shape.dims[axis] = shape.dims[axis] < 0 || below(at, 3) == 0 ? 1 : shape.dims[axis];
  }
  return weights(at, shape);
}

static iq_value *emit_arithmetic(maker *at, iq_value *x, iq_value *other, int axis) {
  iq_builder *b = &at->builder;
  const int64_t width = x->view.shape.dims[x->view.shape.rank - 1];
  switch (below(at, 9)) {
  case 0:
    return iq_emit(b, ONE_OF(at, "Add", "Mul", "Max"), x, other);
  case 1:
    return iq_emit(b, ONE_OF(at, "Add", "Mul"), x, weights_like(at, x));
  case 2:
    return iq_emit(b, "MatMul", x, weights(at, TEST_SHAPE(iq_max(width, 1), 2)));
  case 3:
    return iq_emit(b, "MatMul", x, iq_emit_transposed(b, other));
  case 4:
    return along(at, ONE_OF(at, "Softmax", "LogSoftmax", "LogCumSumExp"), IQ_VALUES(x), axis);
  case 5:
    return iq_emit(b, "CumSum", x, iq_emit_scalar(b, IQ_I64, axis));
  case 6:
    return iq_emit(b, ONE_OF(at, "ReduceSum", "ReduceMax"), x, iq_emit_list(b, axis));
  case 7:
    return iq_emit_reduced(b, "ReduceSum", x, axis);
  default:
    return iq_emit(b, ONE_OF(at, "Tanh", "Trilu"), x);
  }
}

static iq_value *emit_layout(maker *at, iq_value *x, iq_value *other, int axis) {
  iq_builder *b = &at->builder;
  const int rank = x->view.shape.rank;
  int64_t counts[2 * IQ_MAX_RANK] = {0};
  switch (below(at, 8)) {
  case 0:
    return iq_emit_rotated(b, x, below(at, axis + 1), axis, axis + 1);
  case 1:
    return iq_emit_unsqueezed(b, x, below(at, rank + 1));
  case 2:
    return iq_emit_item(b, x, axis, -below(at, 2));
  case 3:
    return along(at, "Concat", IQ_VALUES(x, below(at, 2) ? other : x), axis);
  case 4:
    return iq_emit_part(b, x, axis, iq_emit_list(b, below(at, 4) == 0),
                        iq_emit_list(b, below(at, 2) ? INT64_MAX : 1 + below(at, 2)));
  case 5:
    counts[axis] = 1;
    return iq_emit(b, "Pad", x, iq_emit_integers(b, counts, 2 * (size_t)rank));
  case 6:
    return iq_emit(b, "Gather", x, iq_emit_positions(b, other, 0));
  default:
    return x->view.shape.dims[axis] == 1 ? iq_emit(b, "Squeeze", x, iq_emit_list(b, axis)) : x;
  }
}

static iq_value *emit_regrouping(maker *at, iq_value *x, iq_value *other, int axis) {
  iq_builder *b = &at->builder;
  switch (below(at, 6)) {
  case 0:
    return along(at, "Flatten", IQ_VALUES(x), axis);
  case 1:
    return iq_emit(b, "Reshape", x, iq_emit_list(b, 0, -1));
  case 2:
    return iq_emit(b, "Reshape", x, iq_emit_list(b, -1, 1 + below(at, 2)));
  case 3:
    return iq_emit(b, "Reshape", x, iq_emit_list(b, below(at, 3), -1, 2));
  case 4:
    return iq_emit_reshaped(b, x, IQ_VALUES(iq_emit_size(b, other, 0), iq_emit_list(b, -1)));
  default:
    return iq_emit_shaped_like(b, along(at, "Flatten", IQ_VALUES(x), axis), other);
  }
}

// These read sizes, or put the same weights beside each item.
static iq_value *emit_sized(maker *at, iq_value *x, int axis) {
  iq_builder *b = &at->builder;
  const int rank = x->view.shape.rank;
  iq_value *sizes = iq_emit(b, "Shape", x);
  iq_value *ones = iq_emit_filled(b, IQ_I64, 1, iq_emit_list(b, rank));
  iq_value *places = iq_emit_cast(b, iq_emit_positions(b, x, axis), IQ_F32);
  iq_shape unit = {rank, {1, 1, 1, 1, 1}};
  switch (below(at, 6)) {
  case 0:
    return iq_emit(b, "Div", x, iq_emit_cast(b, iq_emit_size(b, x, axis), IQ_F32));
  case 1:
    return iq_emit(b, "Add", x, iq_emit_column(b, places, rank - 1 - axis));
  case 2:
    return along(at, "Concat", IQ_VALUES(iq_emit(b, "Tile", weights(at, unit), sizes), x), axis);
  case 3:
    sizes = iq_emit(b, "Where", iq_emit(b, "Equal", sizes, iq_emit_list(b, -1)), ones, sizes);
    return along(at, "Concat", IQ_VALUES(iq_emit(b, "Expand", weights_like(at, x), sizes), x),
                 axis);
  case 4:
    return iq_emit(b, "Reshape", x, iq_emit(b, "ReduceProd", sizes));
  default:
    unit = x->view.shape;
    return iq_shape_count(&unit) > 0 ? along(at, "Concat", IQ_VALUES(weights(at, unit), x), axis)
                                     : x;
  }
}

// A step that does not suit its operands is left out.
static void add_step(maker *at) {
  iq_value *x = at->values[at->count - 1];
  iq_value *other = at->values[below(at, at->count)];
  const int axis = below(at, x->view.shape.rank);
  const int kind = below(at, 8);
  iq_value *result = kind < 3   ? emit_arithmetic(at, x, other, axis)
                     : kind < 5 ? emit_layout(at, x, other, axis)
                     : kind < 7 ? emit_regrouping(at, x, other, axis)
                                : emit_sized(at, x, axis);
  const int rank = result->view.shape.rank;
  if (test_code(at->builder.status) == IQ_OK && rank > 0 && rank <= MOST_RANK) {
    at->values[at->count++] = result;
  }
  at->builder.status = NULL;
}

static void make_random_graph(maker *at, int64_t batch) {
  iq_shape shape = {2 + below(at, 3), {batch, 1 + below(at, 4), 2 + 2 * below(at, 2), 2}};
  shape.dims[1] = below(at, 4) == 0 ? ANY : shape.dims[1];
  if (below(at, 4) == 0) {
    input(at, below(at, 2) ? shape : TEST_SHAPE(iq_max(shape.dims[shape.rank - 1], 1)));
  }
  input(at, shape);
  for (int i = 1 + below(at, MOST_STEPS); i > 0; i--) {
    add_step(at);
  }
  test_output(&at->builder, NULL, at->values[at->count - 1]);
  if (below(at, 4) == 0) {
    test_output(&at->builder, NULL, at->values[below(at, at->count)]);
  }
  iq_graph_prune(at->builder.graph);
}

// One request has a NaN, which shows whatever leaks from it.
static bool check_plan(maker *at, bool may_widen, const iq_batching_plan *plan, uint64_t seed) {
  const iq_graph *graph = at->builder.graph;
  joining_requests requests = {{NULL}};
  for (int request = 0; request < JOINING_REQUESTS; request++) {
    const int items = plan->widened ? 1 : 1 + below(at, 2);
    for (size_t i = 0; i < graph->input_count; i++) {
      iq_shape shape = graph->inputs[i].value->view.shape;
      for (int axis = 0; axis < shape.rank; axis++) {
        const int64_t size = axis == plan->inputs[i].item_axis ? items : DYNAMIC_SIZE;
        shape.dims[axis] = shape.dims[axis] < 0 ? size : shape.dims[axis];
      }
      requests[request][i] = test_random_tensor(&at->random, IQ_F32, shape);
    }
    iq_view views[JOINING_MAX_PORTS];
    joining_views(requests[request], graph->input_count, views);
    assert_int_equal(iq_batching_count_items(plan, views), items);
  }
  *(float *)requests[1][graph->input_count - 1]->view.data = NAN;
  const bool succeeds = joining_check(graph, may_widen, plan, requests, 0, seed);
  joining_release(requests);
  return succeeds;
}

// Of each hundred graphs, at least so many must be joined, and so many declined.
static void try_random_graphs(int64_t batch, int least_joined, int least_declined) {
  const int hundreds = test_is_full_size() ? 2000 : 15;
  int joined = 0;
  int declined = 0;
  for (uint64_t seed = 0; seed < 100U * hundreds; seed++) {
    maker at = start(seed);
    make_random_graph(&at, batch);
    iq_batching_plan plan;
    const bool may_widen = batch == 1 || seed % 2;
    assert_ok(iq_batching_plan_make(at.builder.graph, may_widen, &plan));
    declined += plan.obstacle != NULL;
    joined +=
        !plan.obstacle && check_plan(&at, may_widen, &plan, seed) && (batch != 1 || plan.widened);
    iq_batching_plan_free(&plan);
    iq_graph_release(at.builder.graph);
  }
  print_message("%d joined, %d declined\n", joined, declined);
  assert_true(joined >= least_joined * hundreds);
  assert_true(declined >= least_declined * hundreds);
}

TEST(random_graphs_with_a_dynamic_batch) {
  try_random_graphs(ANY, 40, 40);
}

TEST(random_graphs_with_a_batch_of_one) {
  try_random_graphs(1, 60, 20);
}

// ---- What exporters write ----

static void expect_joined(maker *at, iq_value *result, bool is_widened, int in_axis, int out_axis) {
  test_output(&at->builder, NULL, result);
  iq_batching_plan plan;
  assert_ok(iq_batching_plan_make(at->builder.graph, true, &plan));
  assert_string_equal(plan.obstacle ? plan.obstacle : "", "");
  assert_int_equal(plan.widened != NULL, is_widened);
  assert_int_equal(plan.inputs[0].item_axis, in_axis);
  assert_int_equal(plan.outputs[0].item_axis, out_axis);
  assert_true(check_plan(at, true, &plan, 0));
  iq_batching_plan_free(&plan);
  iq_graph_release(at->builder.graph);
  *at = (maker){0};
}

static void expect_declined(maker *at, iq_value *result, const char *obstacle) {
  if (result) {
    test_output(&at->builder, NULL, result);
  }
  iq_batching_plan plan;
  assert_ok(iq_batching_plan_make(at->builder.graph, false, &plan));
  assert_non_null(plan.obstacle);
  assert_non_null(strstr(plan.obstacle, obstacle));
  iq_batching_plan_free(&plan);
  iq_graph_release(at->builder.graph);
  *at = (maker){0};
}

TEST(image_models_are_widened) {
  maker at = start(1);
  iq_builder *b = &at.builder;
  iq_value *x = input(&at, TEST_SHAPE(1, 2, 4, 4));
  x = iq_emit(b, "Conv", x, weights(&at, TEST_SHAPE(4, 2, 3, 3)));
  x = iq_emit(b, "Resize", x, NULL, NULL, iq_emit_list(b, 1, 4, 3, 3));
  x = iq_emit(b, "Slice", x, iq_emit_list(b, 0, 1), iq_emit_list(b, 1, 4), iq_emit_list(b, 0, 1));
  x = iq_emit(b, "Squeeze", iq_emit(b, "GlobalAveragePool", x));
  expect_joined(&at, iq_emit(b, "Softmax", iq_emit_unsqueezed(b, x, 0)), true, 0, 0);
}

// PyTorch's own attention puts the tokens first, and joins the batch with the heads.
TEST(a_class_token_and_folded_heads_are_widened) {
  maker at = start(2);
  iq_builder *b = &at.builder;
  iq_value *x = input(&at, TEST_SHAPE(1, 2, 4));
  x = along(&at, "Concat", IQ_VALUES(weights(&at, TEST_SHAPE(1, 1, 4)), x), 1);
  x = iq_emit(b, "Reshape", iq_emit_permuted(b, x, 1, 0, 2), iq_emit_list(b, 3, 2, 2));
  x = iq_emit_permuted(b, x, 1, 0, 2);
  iq_value *scores = iq_emit(b, "MatMul", x, iq_emit_transposed(b, x));
  scores = iq_emit(b, "Add", scores, weights(&at, TEST_SHAPE(2, 3, 3)));
  x = iq_emit(b, "MatMul", iq_emit(b, "Softmax", scores), x);
  x = iq_emit(b, "Reshape", iq_emit_permuted(b, x, 1, 0, 2), iq_emit_list(b, 3, 4));
  x = iq_emit(b, "MatMul", x, weights(&at, TEST_SHAPE(4, 4)));
  x = iq_emit_permuted(b, iq_emit(b, "Reshape", x, iq_emit_list(b, 3, 1, 4)), 1, 0, 2);
  expect_joined(&at, iq_emit_item(b, x, 1, 0), true, 0, 0);
}

TEST(masks_with_folded_indices_are_widened) {
  for (int form = 0; form < 3; form++) {
    maker at = start(3);
    iq_builder *b = &at.builder;
    iq_value *mask = input(&at, TEST_SHAPE(1, form == 2 ? ANY : 3));
    iq_value *pairs =
        iq_emit(b, "Reshape", iq_emit_list(b, 0, 0, 0, 1, 0, 2), iq_emit_list(b, 1, 3, 2));
    iq_value *offset = iq_emit(b, "Mul", iq_emit_list(b, 0), iq_emit_size(b, mask, 1));
    iq_value *places = iq_emit(b, "Add", iq_emit_positions(b, mask, 1), offset);
    iq_value *flat = along(&at, "Flatten", IQ_VALUES(mask), 2);
    expect_joined(&at,
                  form == 0 ? iq_emit(b, "GatherND", mask, pairs)
                            : iq_emit(b, "Gather", flat, iq_emit_unsqueezed(b, places, 0)),
                  true, 0, 0);
  }
}

TEST(recurrent_layers_have_their_items_second) {
  for (int is_fixed = 0; is_fixed < 2; is_fixed++) {
    maker at = start(4);
    iq_value *x = input(&at, is_fixed ? TEST_SHAPE(3, 1, 2) : TEST_SHAPE(ANY, ANY, 2));
    iq_value *hidden = input(&at, TEST_SHAPE(2, is_fixed ? 1 : ANY, 2));
    iq_value *outputs[2];
    iq_emit_many(&at.builder, "LSTM",
                 IQ_VALUES(x, weights(&at, TEST_SHAPE(2, 8, 2)), weights(&at, TEST_SHAPE(2, 8, 2)),
                           NULL, NULL, hidden),
                 IQ_ATTRIBUTES(IQ_STRING("direction", "bidirectional")), outputs, 2);
    test_output(&at.builder, NULL, outputs[0]);
    expect_joined(&at, outputs[1], is_fixed, 1, 2);
  }
}

TEST(further_operators_keep_the_items_apart) {
  for (int form = 0; form < 8; form++) {
    maker at = start(5);
    iq_builder *b = &at.builder;
    iq_value *x = input(&at, TEST_SHAPE(ANY, 2, 2, 2));
    iq_value *signs = iq_emit_cast(b, iq_emit(b, "Less", x, weights(&at, TEST_SHAPE(1))), IQ_I64);
    iq_value *const results[] = {
        iq_emit(b, "Det", x),
        iq_emit(b, "inferq.Inverse", iq_emit_cast(b, iq_emit(b, "Trilu", x), IQ_F32)),
        iq_emit(b, "DFT", x),
        iq_emit(b, "GridSample", x, iq_emit_cast(b, signs, IQ_F32)),
        iq_emit_one_hot(b, signs, iq_emit_list(b, 2), 0, IQ_F32),
        along(&at, "ScatterElements", IQ_VALUES(x, signs, x), 2),
        iq_emit(b, "inferq.SearchSorted", signs, iq_emit_list(b, 0, 1)),
        iq_emit(b, "Col2Im", iq_emit(b, "Reshape", x, iq_emit_list(b, 0, 4, 2)),
                iq_emit_list(b, 2, 3), iq_emit_list(b, 2, 2))};
    expect_joined(&at, results[form], false, 0, form == 4);
  }
}

TEST(widening_keeps_the_check_of_a_dynamic_size) {
  maker at = start(8);
  iq_value *x = iq_emit(&at.builder, "Softmax", input(&at, TEST_SHAPE(1, ANY)));
  test_output(&at.builder, NULL, iq_emit(&at.builder, "Reshape", x, iq_emit_list(&at.builder, 4)));
  iq_batching_plan plan;
  assert_ok(iq_batching_plan_make(at.builder.graph, true, &plan));
  assert_non_null(plan.obstacle);
  iq_batching_plan_free(&plan);
  iq_graph_release(at.builder.graph);
}

TEST(obstacles_are_named) {
  maker at = start(6);
  iq_builder *b = &at.builder;
  iq_value *x = input(&at, TEST_SHAPE(ANY, 4));
  b->name = "across";
  expect_declined(&at, along(&at, "Softmax", IQ_VALUES(x), 0), "node \"across\" (Softmax)");
  at = start(6);
  x = input(&at, TEST_SHAPE(ANY, 4));
  expect_declined(
      &at, iq_emit(b, "Add", x, iq_emit(b, "RandomUniformLike", weights(&at, TEST_SHAPE(4)))),
      "random");
  at = start(6);
  expect_declined(&at, iq_emit(b, "Relu", input(&at, TEST_SHAPE(1, 4))), "fixed batch");
  at = start(6);
  test_output(b, NULL, iq_emit(b, "Relu", input(&at, TEST_SHAPE(ANY, 4))));
  b->graph->outputs[0].declared = TEST_SHAPE(1, 4);
  expect_declined(&at, NULL, "declared with a fixed batch");
}

TEST(requests_that_broadcast_or_are_empty_run_alone) {
  maker at = start(7);
  iq_value *x = input(&at, TEST_SHAPE(ANY, ANY));
  test_output(&at.builder, NULL, iq_emit(&at.builder, "Add", x, input(&at, TEST_SHAPE(ANY, ANY))));
  iq_batching_plan plan;
  assert_ok(iq_batching_plan_make(at.builder.graph, false, &plan));
  const int64_t cases[][4] = {{2, 2, 4, 2}, {2, 1, 4, 0}, {0, 0, 4, 0}, {2, 2, 0, 0}};
  for (size_t i = 0; i < IQ_COUNT_OF(cases); i++) {
    const iq_view views[] = {{IQ_F32, TEST_SHAPE(cases[i][0], cases[i][2])},
                             {IQ_F32, TEST_SHAPE(cases[i][1], cases[i][2])}};
    assert_int_equal(iq_batching_count_items(&plan, views), cases[i][3]);
    assert_int_equal(iq_batching_paddable_length(&plan, views), 0);
  }
  iq_batching_plan_free(&plan);
  iq_graph_release(at.builder.graph);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(random_graphs_with_a_dynamic_batch),
      cmocka_unit_test(random_graphs_with_a_batch_of_one),
      cmocka_unit_test(image_models_are_widened),
      cmocka_unit_test(a_class_token_and_folded_heads_are_widened),
      cmocka_unit_test(masks_with_folded_indices_are_widened),
      cmocka_unit_test(recurrent_layers_have_their_items_second),
      cmocka_unit_test(further_operators_keep_the_items_apart),
      cmocka_unit_test(widening_keeps_the_check_of_a_dynamic_size),
      cmocka_unit_test(obstacles_are_named),
      cmocka_unit_test(requests_that_broadcast_or_are_empty_run_alone),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
