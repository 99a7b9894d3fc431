// The planner's cost rule: what a binding computes and holds grows no faster than the graph's own
// work, and the results are the reference's.
#include "devices/cpu/exec/action.h"
#include "devices/cpu/lower.h"
#include "devices/plan/expression.h"
#include "ops/compose.h"
#include "support/trial.h"

enum {
  SIDE = 96,
  ELEMENTS = SIDE * SIDE,
  STAGES = 24,
};

// What the maps of one binding do.
typedef struct work {
  int64_t maps;
  int64_t written;  // elements
  int64_t computed; // elements times instructions
  size_t arena_bytes;
} work;

static work counted;

static iq_status *count_map(iq_binding *binding, const iq_expression *expression,
                            const iq_strided *to) {
  iq_action **next = iq_cpu_binding_of(binding)->next_action;
  IQ_TRY(iq_cpu_target.add_map(binding, expression, to));
  if (*next) {
    counted.maps++;
    counted.written += iq_shape_count(&to->shape);
    counted.computed += iq_shape_count(&to->shape) * expression->instruction_count;
  }
  return NULL;
}

// Binds the graph for one input of SIDE by SIDE, and releases it.
static work measure(iq_builder *builder, iq_value *result) {
  test_output(builder, "y", result);
  iq_program *program = test_plan(builder->graph);
  iq_target counting = iq_cpu_target;
  counting.add_map = count_map;
  program->target = &counting;
  iq_cpu_binding own = {.next_action = &own.first_action};
  iq_binding *binding = &own.plan;
  assert_true(iq_binding_open(binding, program));
  counted = (work){0};
  iq_binding_start(binding, &(iq_view){IQ_F32, TEST_SHAPE(SIDE, SIDE)});
  assert_ok(iq_binding_bind(binding, &program->first_segment, &(iq_stop){0}));
  counted.arena_bytes = binding->arena_bytes;
  iq_binding_close(binding);
  iq_executable_release(&iq_cpu_of(program)->executable);
  return counted;
}

static iq_value *square_input(iq_builder *builder, bool is_dynamic) {
  int64_t side = is_dynamic ? IQ_UNKNOWN : SIDE;
  return test_input(builder, "x", IQ_F32, TEST_SHAPE(side, side));
}

static iq_value *part(iq_builder *builder, iq_value *value, int axis, int64_t start, int64_t end) {
  return iq_emit_part(builder, value, axis, iq_emit_list(builder, start),
                      iq_emit_list(builder, end ? end : INT64_MAX));
}

// Each of these has two arithmetic nodes.
typedef iq_value *stage(iq_builder *builder, iq_value *value);

static iq_value *stencil(iq_builder *builder, iq_value *value) {
  return iq_emit(
      builder, "Max", part(builder, value, 1, 1, -1),
      iq_emit(builder, "Min", part(builder, value, 1, 0, -2), part(builder, value, 1, 2, 0)));
}

static iq_value *difference(iq_builder *builder, iq_value *value) {
  return iq_emit(
      builder, "Sin",
      iq_emit(builder, "Sub", part(builder, value, 0, 1, 0), part(builder, value, 0, 0, -1)));
}

static iq_value *diamond_of_views(iq_builder *builder, iq_value *value) {
  iq_value *turned = iq_emit(builder, "Transpose", value);
  return iq_emit(builder, "Max", turned, iq_emit(builder, "Cos", turned));
}

// Little of each stage is read, but by several paths.
static iq_value *spread_rows(iq_builder *builder, iq_value *value) {
  iq_value *row =
      iq_emit(builder, "Add", part(builder, value, 0, 0, 1), part(builder, value, 0, 1, 2));
  return iq_emit(builder, "Expand", iq_emit(builder, "Tanh", row),
                 iq_emit_list(builder, SIDE, SIDE));
}

TEST(overlapping_reads_are_not_computed_again_at_every_stage) {
  stage *const stages[] = {stencil, difference, diamond_of_views, spread_rows};
  for (size_t i = 0; i < 2 * IQ_COUNT_OF(stages); i++) {
    iq_builder builder = test_builder();
    iq_value *value = square_input(&builder, i % 2);
    for (int count = 0; count < STAGES; count++) {
      value = stages[i / 2](&builder, value);
    }
    work done = measure(&builder, value);
    assert_in_range(done.maps, 1, 2 * STAGES);
    assert_in_range(done.computed, 1, 2 * STAGES * ELEMENTS);
    // Two stages, and a map's registers.
    assert_in_range(done.arena_bytes, 1, 2 * ELEMENTS * sizeof(float) + (64 << 10));
  }
}

TEST(slices_that_divide_a_value_share_its_pass) {
  for (int is_dynamic = 0; is_dynamic < 2; is_dynamic++) {
    iq_builder builder = test_builder();
    iq_value *cells = iq_emit(&builder, "Sigmoid", square_input(&builder, is_dynamic));
    iq_value *parts[] = {iq_emit(&builder, "Neg", part(&builder, cells, 1, 0, 2)),
                         iq_emit(&builder, "Sqrt", part(&builder, cells, 1, 2, 4)),
                         part(&builder, cells, 1, 4, 0)};
    work done = measure(&builder, iq_emit_joined(&builder, (iq_values){parts, 3}, 1));
    assert_int_equal(done.written, ELEMENTS);
  }
}

enum {
  ONE_ROW,
  TWO_ROWS,
  TUPLE,
  ELEMENTS_OF_A_ROW,
  SLICE_OF_A_RESHAPE,
  SELECTIONS
};

static iq_value *select_row(iq_builder *builder, iq_value *view, int how, int64_t row) {
  iq_value *index = iq_emit_list(builder, row);
  switch (how) {
  case ONE_ROW:
    return iq_emit(builder, "Gather", view, index);
  case TWO_ROWS:
    return iq_emit(builder, "Gather", view, iq_emit_list(builder, row, 0));
  case TUPLE:
    return iq_emit(builder, "GatherND", view, index);
  case ELEMENTS_OF_A_ROW:
    return iq_emit(builder, "GatherElements", view,
                   iq_emit(builder, "Expand", index, iq_emit_list(builder, 1, 4)));
  default:
    return part(builder, iq_emit(builder, "Reshape", view, iq_emit_list(builder, -1)), 0,
                row * SIDE, (row + 1) * SIDE);
  }
}

TEST(a_view_is_copied_once_however_many_select_from_it) {
  for (int i = 0; i < 2 * SELECTIONS; i++) {
    iq_builder builder = test_builder();
    iq_value *view = iq_emit(&builder, "Transpose", square_input(&builder, i % 2));
    iq_value *total = select_row(&builder, view, i / 2, 0);
    for (int64_t row = 1; row < SIDE; row++) {
      total = iq_emit(&builder, "Max", total, select_row(&builder, view, i / 2, row));
    }
    assert_in_range(measure(&builder, total).written, 1, 2 * ELEMENTS);
  }
}

TEST(one_slice_is_gathered_without_a_copy_of_the_rest) {
  iq_builder builder = test_builder();
  iq_value *view = iq_emit(&builder, "Transpose", square_input(&builder, true));
  assert_int_equal(measure(&builder, select_row(&builder, view, ONE_ROW, -1)).written, SIDE);
}

static iq_value *concat(iq_builder *builder, iq_value *a, iq_value *b, int axis) {
  return iq_emit_joined(builder, IQ_VALUES(a, b), axis);
}

// Another square of the same size.
static iq_value *derive(trial *test, iq_value *a, iq_value *b, int64_t side) {
  iq_builder *builder = &test->builder;
  int axis = (int)trial_between(test, 0, 1);
  int64_t cut = trial_between(test, 1, side - 1);
  iq_attribute along[] = {IQ_INT("axis", axis)};
  switch (trial_between(test, 0, 8)) {
  case 0:
    return iq_emit(builder, "Transpose", a);
  case 1:
    return concat(builder, part(builder, a, axis, cut, 0), part(builder, b, axis, 0, cut), axis);
  case 2: {
    iq_value *flat = iq_emit(builder, "Reshape", a, iq_emit_list(builder, -1));
    return iq_emit(builder, "Min", b, part(builder, flat, 0, cut, cut + side));
  }
  case 3:
    return iq_emit(builder, "Max", b,
                   iq_emit_with(builder, "Gather",
                                IQ_VALUES(a, iq_emit_scalar(builder, IQ_I64, (double)(cut - side))),
                                (iq_attributes){along, 1}));
  case 4: {
    iq_value *two = iq_emit_with(builder, "Gather", IQ_VALUES(a, iq_emit_list(builder, cut, 0)),
                                 (iq_attributes){along, 1});
    return concat(builder, two, part(builder, b, axis, 2, 0), axis);
  }
  case 5: {
    iq_value *line =
        iq_emit(builder, "Sub", part(builder, a, axis, 0, 1), part(builder, a, axis, -1, 0));
    return iq_emit(builder, "Expand", line, iq_emit_list(builder, side, side));
  }
  case 6:
    // Enough columns for one transposition to pay.
    for (int64_t i = 0; i < side; i++) {
      b = iq_emit(builder, i % 2 ? "Max" : "Min", b, part(builder, a, axis, i, i + 1));
    }
    return b;
  case 7:
    return iq_emit(builder, "Neg", a);
  default:
    return iq_emit(builder, "Sub", a, b);
  }
}

static void build_web(trial *test) {
  int64_t side = trial_pick(test, 3, 8, 17, 32);
  iq_value *values[STAGES] = {trial_input(test, IQ_F32, TEST_SHAPE(side, side), 3)};
  for (int64_t i = 1; i < STAGES; i++) {
    iq_value *a = values[trial_between(test, iq_max(i - 3, 0), i - 1)];
    values[i] = derive(test, a, values[trial_between(test, iq_max(i - 5, 0), i - 1)], side);
  }
  trial_output(test, values[STAGES - 1]);
  trial_output(test, values[trial_between(test, 1, STAGES - 2)]);
}

TEST(webs_of_views_give_the_references_results) {
  trial_repeat(100, 100, build_web);
}

TEST(weights_before_a_predicted_length_are_not_dequantized_while_binding) {
  iq_builder builder = test_builder();
  iq_value *bytes =
      test_random_constant(&builder, &(test_random){0}, IQ_U8, TEST_SHAPE(SIDE, SIDE));
  iq_value *weights =
      iq_emit(&builder, "DequantizeLinear", bytes, iq_emit_scalar(&builder, IQ_F32, 0.5));
  iq_value *product = iq_emit(&builder, "MatMul", square_input(&builder, true), weights);
  iq_value *length = iq_emit_cast(&builder, iq_emit(&builder, "ReduceMax", product), IQ_I64);
  length = iq_emit(&builder, "Reshape", length, iq_emit_list(&builder, 1));
  test_output(&builder, "y", iq_emit(&builder, "Expand", length, length));
  iq_program *program = test_plan(builder.graph);
  int found = 0;
  IQ_FOR_EACH_NODE (node, program->graph) {
    if (iq_node_is(node, "DequantizeLinear")) {
      assert_false(iq_plan_of(program, node->outputs[0])->is_early);
      found++;
    }
  }
  assert_int_equal(found, 1);
  iq_executable_release(&iq_cpu_of(program)->executable);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(overlapping_reads_are_not_computed_again_at_every_stage),
      cmocka_unit_test(slices_that_divide_a_value_share_its_pass),
      cmocka_unit_test(a_view_is_copied_once_however_many_select_from_it),
      cmocka_unit_test(one_slice_is_gathered_without_a_copy_of_the_rest),
      cmocka_unit_test(weights_before_a_predicted_length_are_not_dequantized_while_binding),
      cmocka_unit_test(webs_of_views_give_the_references_results),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
