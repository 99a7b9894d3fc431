// What shape rules say while sizes are still symbols. Fusions depend on it, and on its being true.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/sizes.h"
#include "ops/builder.h"
#include "ops/compose.h"

// The symbols of every test's graph, and the mark of a size that is neither known nor one of them.
#define BATCH IQ_FIRST_SYMBOL
#define LENGTH (IQ_FIRST_SYMBOL + 1)
#define OTHER (IQ_FIRST_SYMBOL + 2)
#define NEW IQ_UNKNOWN

#define SHAPE(...) ((iq_shape){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})

static int create_builder(void **state) {
  static iq_builder builder;
  builder = (iq_builder){.graph = iq_graph_create()};
  *state = &builder;
  assert_non_null(builder.graph);
  assert_int_equal(iq_graph_new_symbol(builder.graph), BATCH);
  assert_int_equal(iq_graph_new_symbol(builder.graph), LENGTH);
  assert_int_equal(iq_graph_new_symbol(builder.graph), OTHER);
  return 0;
}

static int release_builder(void **state) {
  iq_builder *builder = *state;
  assert_null(builder->status);
  iq_graph_release(builder->graph);
  return 0;
}

static iq_value *input(iq_builder *builder, iq_type type, iq_shape shape) {
  iq_value *value = iq_graph_add_value(builder->graph);
  value->view = (iq_view){type, shape};
  return value;
}

// A list of sizes, made as exporters make it: from the shape of a tensor for each symbol.
static iq_value *sizes(iq_builder *builder, iq_shape list) {
  iq_value *parts[IQ_MAX_RANK];
  for (int i = 0; i < list.rank; i++) {
    if (iq_is_symbol(list.dims[i])) {
      iq_value *shape = iq_emit(builder, "Shape", input(builder, IQ_F32, SHAPE(5, list.dims[i])));
      iq_value *size = iq_emit(builder, "Gather", shape, iq_emit_scalar(builder, IQ_I64, 1));
      parts[i] = iq_emit(builder, "Unsqueeze", size, iq_emit_list(builder, 0));
    } else {
      parts[i] = iq_emit_list(builder, list.dims[i]);
    }
  }
  return iq_emit_joined(builder, (iq_values){parts, (size_t)list.rank}, 0);
}

static void expect(const iq_value *value, iq_shape expected) {
  assert_int_equal(value->view.shape.rank, expected.rank);
  for (int axis = 0; axis < expected.rank; axis++) {
    int64_t size = value->view.shape.dims[axis];
    assert_int_equal(iq_is_symbol(size) && size > OTHER ? NEW : size, expected.dims[axis]);
  }
}

static void reshape_cancels_equal_symbols(void **state) {
  const iq_shape cases[][2] = {
      {SHAPE(BATCH, LENGTH, 12, -1), SHAPE(BATCH, LENGTH, 12, 32)},
      {SHAPE(0, 0, -1, 32), SHAPE(BATCH, LENGTH, 12, 32)},
      {SHAPE(BATCH, -1, 12, 32), SHAPE(BATCH, LENGTH, 12, 32)},
      {SHAPE(-1, 384), SHAPE(NEW, 384)},
      {SHAPE(BATCH, -1, 32), SHAPE(BATCH, NEW, 32)},
      // A foreign symbol may be 0 or -1, but alone it has no choice.
      {SHAPE(OTHER, LENGTH, 384), SHAPE(BATCH, LENGTH, 384)},
      {SHAPE(OTHER, LENGTH, -1), SHAPE(NEW, LENGTH, NEW)},
  };
  iq_value *x = input(*state, IQ_F32, SHAPE(BATCH, LENGTH, 384));
  for (size_t i = 0; i < IQ_COUNT_OF(cases); i++) {
    expect(iq_emit(*state, "Reshape", x, sizes(*state, cases[i][0])), cases[i][1]);
  }
}

static void slice_keeps_a_symbol_only_for_the_whole_axis(void **state) {
  // Start, end and step along axis 1, and the size that results.
  const int64_t cases[][4] = {
      {0, INT64_MAX, 1, LENGTH}, {0, LENGTH, 1, LENGTH}, {-1, INT64_MIN, -1, LENGTH},
      {0, OTHER, 1, NEW},        {-1, OTHER, -1, NEW},   {1, INT64_MAX, 1, NEW},
      {0, 512, 1, NEW},          {0, INT64_MAX, 2, NEW},
  };
  iq_value *x = input(*state, IQ_F32, SHAPE(BATCH, LENGTH, 384));
  for (size_t i = 0; i < IQ_COUNT_OF(cases); i++) {
    iq_value *slice = iq_emit(*state, "Slice", x, sizes(*state, SHAPE(cases[i][0])),
                              sizes(*state, SHAPE(cases[i][1])), iq_emit_list(*state, 1),
                              iq_emit_list(*state, cases[i][2]));
    expect(slice, SHAPE(BATCH, cases[i][3], 384));
  }
}

static void unknown_lists_still_give_the_rank(void **state) {
  iq_value *x = input(*state, IQ_F32, SHAPE(1, LENGTH, 384));
  iq_value *two = input(*state, IQ_I64, SHAPE(2));
  expect(iq_emit(*state, "Reshape", x, two), SHAPE(NEW, NEW));
  expect(iq_emit(*state, "Expand", x, two), SHAPE(1, NEW, 384));
  expect(iq_emit(*state, "Squeeze", x, two), SHAPE(NEW));
  expect(iq_emit(*state, "Unsqueeze", x, two), SHAPE(NEW, NEW, NEW, NEW, NEW));
  expect(iq_emit(*state, "Slice", x, two, two), SHAPE(NEW, NEW, 384));
  expect(iq_emit(*state, "ReduceSum", x, two), SHAPE(NEW, NEW, NEW));
  expect(iq_emit(*state, "NonZero", x), SHAPE(3, NEW));
  // The length may be 1, and then goes too.
  expect(iq_emit(*state, "Squeeze", x), (iq_shape){IQ_UNKNOWN});
}

static void symbols_pass_through_layout_operators(void **state) {
  iq_value *x = input(*state, IQ_F32, SHAPE(BATCH, 8, 1, LENGTH));
  iq_value *one = iq_emit_scalar(*state, IQ_F32, 1);
  expect(iq_emit(*state, "Expand", one, iq_emit(*state, "Shape", x)), x->view.shape);
  expect(iq_emit(*state, "Transpose", x), SHAPE(LENGTH, 1, 8, BATCH));
  expect(iq_emit(*state, "Flatten", x), SHAPE(BATCH, NEW));
  expect(iq_emit(*state, "Tile", x, sizes(*state, SHAPE(1, 2, OTHER, 2))),
         SHAPE(BATCH, 16, OTHER, NEW));
  expect(iq_emit(*state, "Pad", x, iq_emit_list(*state, 0, 1, 0, 1, 0, 2, 0, 0)),
         SHAPE(BATCH, 11, 1, NEW));
  expect(iq_emit_joined(*state, IQ_VALUES(x, x), 1), SHAPE(BATCH, 16, 1, LENGTH));
  expect(iq_emit_with(*state, "DepthToSpace", IQ_VALUES(x), IQ_ATTRIBUTES(IQ_INT("blocksize", 2))),
         SHAPE(BATCH, 2, 2, NEW));
}

static void gather_can_give_zeros_out_of_range(void **state) {
  iq_values operands = IQ_VALUES(iq_emit_list(*state, 7, 8), iq_emit_list(*state, 2, -1, -3, 0));
  iq_value *picked =
      iq_emit_with(*state, "Gather", operands, IQ_ATTRIBUTES(IQ_INT("zero_out_of_range", 1)));
  const int64_t expected[] = {0, 8, 0, 7};
  assert_memory_equal(picked->view.data, expected, sizeof expected);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, create_builder, release_builder)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(reshape_cancels_equal_symbols),      TEST(slice_keeps_a_symbol_only_for_the_whole_axis),
      TEST(unknown_lists_still_give_the_rank),  TEST(symbols_pass_through_layout_operators),
      TEST(gather_can_give_zeros_out_of_range),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
