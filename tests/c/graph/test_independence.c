// Which graphs keep the items of a batch apart, and which node stops the others.
#include "ops/compose.h"
#include "passes/independence/independence.h"
#include "support/support.h"

#define ANY IQ_UNKNOWN

static iq_value *floats(iq_builder *builder, iq_shape shape) {
  return test_input(builder, "x", IQ_F32, shape);
}

static iq_value *weights(iq_builder *builder, iq_shape shape) {
  test_random random = {1};
  return test_random_constant(builder, &random, IQ_F32, shape);
}

static iq_value *along(iq_builder *builder, const char *op_name, iq_value *value, int axis) {
  return iq_emit_with(builder, op_name, IQ_VALUES(value), IQ_ATTRIBUTES(IQ_INT("axis", axis)));
}

// Follows the first axis of every input, and releases the graph. With a null `stopper`, the result
// must have the items along `axis`.
static void expect(iq_builder *builder, iq_value *result, const char *stopper, int axis) {
  test_output(builder, "result", result);
  iq_independence analysis;
  assert_ok(iq_independence_start(&analysis, builder->graph));
  for (size_t i = 0; i < builder->graph->input_count; i++) {
    iq_independence_follow(&analysis, builder->graph->inputs[i].value, 0, 0);
  }
  iq_independence_run(&analysis);
  assert_string_equal(analysis.stopper ? analysis.stopper->op->name : "", stopper ? stopper : "");
  if (!stopper) {
    assert_int_equal(iq_followed_axis(&analysis, result, 0), axis);
  }
  iq_independence_free(&analysis);
  iq_graph_release(builder->graph);
  *builder = (iq_builder){0};
}

static iq_value *start(iq_builder *builder) {
  *builder = test_builder();
  return floats(builder, TEST_SHAPE(ANY, ANY, 8));
}

TEST(images_stay_apart) {
  iq_builder builder = test_builder();
  iq_builder *b = &builder;
  iq_value *x = floats(b, TEST_SHAPE(ANY, 3, ANY, ANY));
  x = iq_emit(b, "Relu", iq_emit(b, "Conv", x, weights(b, TEST_SHAPE(8, 3, 3, 3))));
  iq_value *groups = iq_emit(b, "Reshape", x, iq_emit_list(b, 0, 2, -1));
  x = iq_emit_shaped_like(b, along(b, "Softmax", groups, 2), x);
  x = iq_emit_joined(b, IQ_VALUES(x, iq_emit(b, "Add", x, weights(b, TEST_SHAPE(8, 1, 1)))), 1);
  x = iq_emit(b, "Flatten", iq_emit(b, "ReduceMean", x, iq_emit_list(b, 2, 3)));
  expect(b, iq_emit(b, "MatMul", x, weights(b, TEST_SHAPE(16, 5))), NULL, 0);
}

TEST(an_axis_is_found_again_after_it_was_joined) {
  iq_builder builder;
  iq_builder *b = &builder;
  for (int is_swapped = 0; is_swapped < 2; is_swapped++) {
    iq_value *x = start(b);
    iq_value *rows = iq_emit(b, "Reshape", iq_emit_permuted(b, x, 1, 0, 2), iq_emit_list(b, -1, 8));
    rows = iq_emit(b, "MatMul", rows, weights(b, TEST_SHAPE(8, 4)));
    iq_values sizes = IQ_VALUES(iq_emit_size(b, x, !is_swapped), iq_emit_size(b, x, is_swapped),
                                iq_emit_list(b, 4));
    expect(b, iq_emit_reshaped(b, rows, sizes), is_swapped ? "Reshape" : NULL, 1);
  }
  iq_value *x = start(b);
  expect(b, iq_emit(b, "Reshape", x, iq_emit_list(b, -1, 8)), NULL, IQ_ENTANGLED);
  x = start(b);
  expect(b, iq_emit(b, "Reshape", x, iq_emit_list(b, 2, -1)), "Reshape", 0);
}

TEST(nodes_that_mix_the_items_are_named) {
  iq_builder builder;
  iq_builder *b = &builder;
  expect(b, along(b, "Softmax", start(b), 0), "Softmax", 0);
  expect(b, along(b, "ArgMax", start(b), 0), "ArgMax", 0);
  iq_value *x = start(b);
  expect(b, iq_emit_reduced(b, "ReduceSum", x, 0), "ReduceSum", 0);
  x = start(b);
  expect(b, iq_emit_item(b, x, 0, 0), "Gather", 0);
  x = start(b);
  expect(b, iq_emit_joined(b, IQ_VALUES(x, x), 0), "Concat", 0);
  x = start(b);
  expect(b, iq_emit(b, "Add", x, weights(b, TEST_SHAPE(4, 1, 8))), "Add", 0);
  x = iq_emit_item(b, start(b), 1, 0);
  expect(b, iq_emit(b, "MatMul", iq_emit_transposed(b, x), x), "MatMul", 0);
  x = iq_emit_item(b, start(b), 1, 0);
  expect(b, iq_emit(b, "MatMul", x, iq_emit_transposed(b, x)), NULL, IQ_ENTANGLED);
  iq_value *quantized[3];
  x = start(b);
  iq_emit_many(b, "DynamicQuantizeLinear", IQ_VALUES(x), IQ_NO_ATTRIBUTES, quantized, 3);
  expect(b, quantized[0], "DynamicQuantizeLinear", 0);
}

TEST(a_size_may_only_be_handed_on) {
  iq_builder builder;
  iq_builder *b = &builder;
  iq_value *x = start(b);
  iq_value *sizes = iq_emit_joined(b, IQ_VALUES(iq_emit_size(b, x, 0), iq_emit_list(b, 1, 1)), 0);
  iq_value *token = iq_emit(b, "Expand", weights(b, TEST_SHAPE(1, 1, 8)), sizes);
  expect(b, iq_emit_joined(b, IQ_VALUES(token, x), 1), NULL, 0);
  for (int axis = 0; axis < 2; axis++) {
    x = start(b);
    iq_value *size = iq_emit_cast(b, iq_emit_size(b, x, axis), IQ_F32);
    expect(b, iq_emit(b, "Div", x, size), axis == 0 ? "Cast" : NULL, 0);
  }
  x = start(b);
  expect(b, iq_emit(b, "Shape", x), "Shape", 0);
  x = start(b);
  iq_value *places = iq_emit_cast(b, iq_emit_positions(b, x, 0), IQ_F32);
  expect(b, iq_emit(b, "Add", x, iq_emit_column(b, places, 2)), "Cast", 0);
}

TEST(masks_are_indexed_within_their_item) {
  for (int form = 0; form < 4; form++) {
    iq_builder builder = test_builder();
    iq_builder *b = &builder;
    iq_value *mask = test_input(b, "mask", IQ_BOOL, TEST_SHAPE(ANY, ANY));
    iq_value *items = iq_emit_column(b, iq_emit_positions(b, mask, 0), 1);
    iq_value *places = iq_emit_positions(b, mask, 1);
    const bool is_wrong = form % 2;
    if (form < 2) {
      iq_value *stride = is_wrong ? iq_emit_list(b, 2) : iq_emit_size(b, mask, 1);
      iq_value *indices = iq_emit(b, "Add", places, iq_emit(b, "Mul", items, stride));
      iq_value *flat = along(b, "Flatten", mask, 2);
      expect(b, iq_emit_gather(b, flat, indices, 0), is_wrong ? "Gather" : NULL, 0);
      continue;
    }
    iq_value *pair[2] = {items, places};
    for (int i = 0; i < 2; i++) {
      pair[i] = iq_emit_unsqueezed(b, iq_emit(b, "Expand", pair[i], iq_emit(b, "Shape", mask)), -1);
    }
    iq_value *indices = iq_emit_joined(b, IQ_VALUES(pair[is_wrong], pair[!is_wrong]), -1);
    expect(b, iq_emit(b, "GatherND", mask, indices), is_wrong ? "Concat" : NULL, 0);
  }
}

TEST(an_axis_is_followed_from_the_middle_of_a_graph) {
  iq_builder builder;
  iq_value *mixed = along(&builder, "Softmax", start(&builder), 1);
  iq_value *result = iq_emit_permuted(&builder, mixed, 0, 2, 1);
  test_output(&builder, "result", result);
  iq_independence analysis;
  assert_ok(iq_independence_start(&analysis, builder.graph));
  iq_independence_follow(&analysis, mixed, 1, 1);
  iq_independence_run(&analysis);
  assert_null(analysis.stopper);
  assert_int_equal(iq_followed_axis(&analysis, result, 1), 2);
  assert_int_equal(iq_followed_axis(&analysis, result, 0), IQ_WITHOUT_ITEMS);
  iq_independence_free(&analysis);
  iq_graph_release(builder.graph);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(images_stay_apart),
      cmocka_unit_test(an_axis_is_found_again_after_it_was_joined),
      cmocka_unit_test(nodes_that_mix_the_items_are_named),
      cmocka_unit_test(a_size_may_only_be_handed_on),
      cmocka_unit_test(masks_are_indexed_within_their_item),
      cmocka_unit_test(an_axis_is_followed_from_the_middle_of_a_graph),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
