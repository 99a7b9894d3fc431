// The kernels for every type: elementwise loops, casts, reductions, rankings and copies.
#include <float.h>
#include <math.h>

#include "base/sizes.h"
#include "ops/compose.h"
#include "support/hard_input.h"
#include "support/trial.h"

static iq_type any_type(trial *test) {
  return trial_pick(test, IQ_F32, IQ_F64, IQ_I64, IQ_I32, IQ_U8, IQ_I8, IQ_BOOL, IQ_F16, IQ_BF16);
}

static iq_shape any_shape(trial *test) {
  iq_shape shape = {(int)trial_between(test, 1, 4)};
  for (int axis = 0; axis < shape.rank; axis++) {
    shape.dims[axis] = trial_pick(test, 1, 2, 3, 4, 17, 35, 67, 530);
    shape.dims[axis] = iq_shape_product(&shape, 0, axis + 1) > 40000 ? 2 : shape.dims[axis];
  }
  return shape;
}

static iq_value *broadcast_input(trial *test, iq_type type, iq_shape shape) {
  for (int axis = 0; axis < shape.rank; axis++) {
    shape.dims[axis] = trial_chance(test, 4) ? 1 : shape.dims[axis];
  }
  return hard_input(test, type, shape);
}

static iq_value *permuted(trial *test, iq_value *value) {
  int64_t order[IQ_MAX_RANK] = {0};
  for (int axis = 0; axis < value->view.shape.rank; axis++) {
    int64_t other = trial_between(test, 0, axis);
    order[axis] = order[other];
    order[other] = axis;
  }
  return iq_emit_reordered(&test->builder, value, order, value->view.shape.rank);
}

static iq_value *integer_step(trial *test, iq_value *a, iq_value *b) {
  const char *name = trial_pick_name(test, "Add", "Sub", "Mul", "Div", "Mod", "Mod", "BitwiseAnd",
                                     "BitwiseOr", "BitwiseXor", "BitShift");
  a = iq_emit(
      &test->builder,
      trial_pick_name(test, "Identity", "Identity", "Neg", "Abs", "Sign", "Relu", "BitwiseNot"), a);
  return iq_emit_with(
      &test->builder, name, IQ_VALUES(a, b),
      IQ_ATTRIBUTES(IQ_INT("fmod", trial_chance(test, 2)),
                    IQ_STRING("direction", trial_pick_name(test, "LEFT", "RIGHT"))));
}

static iq_value *any_step(trial *test, iq_value *a, iq_value *b) {
  iq_builder *builder = &test->builder;
  iq_type type = a->view.type;
  if (trial_chance(test, 3)) {
    const char *name =
        trial_pick_name(test, "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual");
    iq_value *mask = iq_emit(builder, name, a, b);
    iq_value *other = iq_emit(builder, "Not", iq_emit(builder, "Less", b, a));
    mask = trial_chance(test, 2)
               ? mask
               : iq_emit(builder, trial_pick_name(test, "And", "Or", "Xor"), mask, other);
    return iq_emit(builder, "Where", mask, a, b);
  }
  if (trial_chance(test, 4)) {
    return iq_emit(builder, trial_pick_name(test, "Min", "Max"), b, a,
                   trial_constant(test, type, TEST_SHAPE(1)));
  }
  if (type == IQ_F32) {
    return iq_emit(builder, trial_pick_name(test, "Floor", "Ceil", "Round", "Sign"), a);
  }
  if (trial_chance(test, 5)) {
    return iq_emit(builder, "Clip", a,
                   trial_chance(test, 3) ? NULL : iq_emit_scalar(builder, type, 2),
                   iq_emit_scalar(builder, type, 7));
  }
  if (type != IQ_F64) {
    return integer_step(test, a, b);
  }
  a = iq_emit(builder,
              trial_pick_name(test, "Floor", "Ceil", "Round", "Sign", "Neg", "Abs", "Relu", "Sqrt",
                              "Reciprocal"),
              a);
  return iq_emit(builder, trial_pick_name(test, "Add", "Sub", "Mul"), a, b);
}

static void build_arithmetic(trial *test) {
  iq_type type =
      trial_pick(test, IQ_F32, IQ_F64, IQ_I64, IQ_I32, IQ_U8, IQ_I8, IQ_U32, IQ_U64, IQ_I16);
  iq_shape shape = any_shape(test);
  iq_value *value = broadcast_input(test, type, shape);
  for (int64_t count = trial_between(test, 1, 6); count > 0; count--) {
    value =
        any_step(test, value, trial_chance(test, 8) ? value : broadcast_input(test, type, shape));
  }
  trial_output(test, trial_chance(test, 3) ? permuted(test, value) : value);
  test->tolerance = 0;
}

TEST(arithmetic_is_exact) {
  trial_repeat(400, 400, build_arithmetic);
}

static void build_function(trial *test) {
  iq_builder *builder = &test->builder;
  iq_type type = trial_pick(test, IQ_F32, IQ_F32, IQ_F64);
  const char *name =
      trial_chance(test, 5) ? trial_pick_name(test, "IsNaN", "IsInf", "Pow")
      : type == IQ_F64
          ? trial_pick_name(test, "Exp", "Log", "Sin", "Cos", "Tanh", "Sigmoid", "Div")
          : trial_pick_name(test, "ThresholdedRelu", "Shrink", "Atan", "Asin", "Acos", "Tan",
                            "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Celu", "Pow", "Mod");
  iq_shape shape = TEST_SHAPE(trial_between(test, 1, 30), trial_between(test, 40, 200));
  iq_value *inputs[] = {hard_input(test, type, shape), broadcast_input(test, type, shape)};
  bool is_binary = !strcmp(name, "Pow") || !strcmp(name, "Mod") || !strcmp(name, "Div");
  if (type == IQ_F64 && trial_chance(test, 2)) {
    inputs[1] = iq_emit_scalar(builder, type, (double)trial_between(test, 2, 4));
  }
  trial_output(test, iq_emit_with(builder, name, (iq_values){inputs, 1 + is_binary},
                                  IQ_ATTRIBUTES(IQ_INT("fmod", 1), IQ_FLOAT("alpha", 1.5F),
                                                IQ_FLOAT("bias", 0.25F),
                                                IQ_INT("detect_negative", trial_chance(test, 2)))));
  test->tolerance = 4 * (type == IQ_F32 ? FLT_EPSILON : DBL_EPSILON);
  test->is_relative = true;
}

TEST(functions_are_right_to_the_last_bits) {
  trial_repeat(200, 200, build_function);
}

// Two operators whose second operands repeat along the rows may run as one.
static void build_pair(trial *test) {
  static const char *const names[][2] = {
      {"Mul", "Add"}, {"Sub", "Mul"}, {"Max", "Min"}, {"Add", "Mul"}};
  const char *const *pair = names[trial_between(test, 0, 3)];
  iq_type type = trial_pick(test, IQ_F32, IQ_F64);
  iq_shape column = TEST_SHAPE(trial_between(test, 2, 40), 1);
  iq_value *value =
      trial_input(test, type, TEST_SHAPE(column.dims[0], trial_between(test, 5, 200)), 1);
  for (int64_t i = 0, count = trial_between(test, 2, 5); i < count; i++) {
    value = iq_emit(&test->builder, pair[i % 2], value, trial_input(test, type, column, 0));
  }
  trial_output(test, trial_chance(test, 2) ? permuted(test, value) : value);
  test->tolerance = 0;
}

TEST(pairs_are_exact) {
  trial_repeat(60, 60, build_pair);
}

static void build_half_test(trial *test) {
  iq_value *input = hard_input(test, IQ_F16, TEST_SHAPE(700));
  trial_output(test, iq_emit_with(&test->builder, trial_pick_name(test, "IsNaN", "IsInf"),
                                  IQ_VALUES(input),
                                  IQ_ATTRIBUTES(IQ_INT("detect_negative", trial_chance(test, 2)),
                                                IQ_INT("detect_positive", trial_chance(test, 2)))));
  test->tolerance = 0;
}

TEST(odd_halves_are_found) {
  trial_repeat(30, 30, build_half_test);
}

static void build_cast(trial *test) {
  iq_value *input = hard_input(test, any_type(test), any_shape(test));
  trial_output(test, iq_emit_cast(&test->builder, input, any_type(test)));
  test->tolerance = 0;
}

TEST(casts_are_exact) {
  trial_repeat(400, 400, build_cast);
}

static void build_copy(trial *test) {
  iq_builder *builder = &test->builder;
  iq_shape shape = any_shape(test);
  iq_value *value = trial_input(test, any_type(test), shape, 1);
  int64_t step = trial_pick(test, 1, 1, 1, -1, 2, 3, 4, 5);
  value = iq_emit(builder, "Slice", value, iq_emit_list(builder, step < 0 ? -1 : 0),
                  iq_emit_list(builder, step < 0 ? INT32_MIN : INT32_MAX),
                  iq_emit_list(builder, trial_between(test, 0, shape.rank - 1)),
                  iq_emit_list(builder, step));
  value = permuted(test, value);
  if (trial_chance(test, 4)) {
    value = iq_emit(builder, "Expand", iq_emit_unsqueezed(builder, value, -1),
                    iq_emit_list(builder, trial_pick(test, 2, 9)));
  }
  trial_output(test, value);
  test->tolerance = 0;
}

TEST(copies_of_every_width_are_exact) {
  trial_repeat(300, 300, build_copy);
}

// With four axes, half of the time with the channels innermost in memory, as a pool leaves them.
static iq_value *laid_out(trial *test, iq_value *value) {
  if (value->view.shape.rank != 4 || value->view.type != IQ_U8 || trial_chance(test, 2)) {
    return value;
  }
  return iq_emit_with(&test->builder, "MaxPool",
                      IQ_VALUES(iq_emit_permuted(&test->builder, value, 0, 3, 1, 2)),
                      IQ_ATTRIBUTES(IQ_INTS("kernel_shape", ((int64_t[]){1, 1}), 2)));
}

static void build_reduction(trial *test) {
  iq_builder *builder = &test->builder;
  iq_type type = trial_pick(test, IQ_F32, IQ_F64, IQ_I64, IQ_I32, IQ_U8, IQ_U8);
  iq_shape shape = any_shape(test);
  if (trial_chance(test, 16)) {
    // Long enough to be reduced in stretches.
    shape = trial_chance(test, 2) ? TEST_SHAPE(37, 3600) : TEST_SHAPE(44001, 3);
  }
  const char *name =
      type == IQ_U8 || trial_chance(test, 2) ? trial_pick_name(test, "ReduceMax", "ReduceMin")
      : iq_type_is_float(type) ? trial_pick_name(test, "ReduceSum", "ReduceMean", "ReduceProd")
                               : trial_pick_name(test, "ReduceSum", "ReduceProd");
  bool rounds =
      iq_type_is_float(type) && name[strlen("ReduceM")] != 'a' && name[strlen("ReduceM")] != 'i';
  iq_value *input = rounds ? trial_input(test, type, shape, 1) : hard_input(test, type, shape);
  int64_t axes[IQ_MAX_RANK];
  size_t count = 0;
  for (int axis = 0; axis < shape.rank; axis++) {
    axes[count] = axis;
    count += trial_chance(test, 2);
  }
  trial_output(
      test, iq_emit_with(builder, name,
                         IQ_VALUES(laid_out(test, input), iq_emit_integers(builder, axes, count)),
                         IQ_ATTRIBUTES(IQ_INT("keepdims", trial_chance(test, 2)))));
  test->tolerance = type == IQ_F32 ? 2e-5 : rounds ? 1e-12 : 0;
  test->expected_kind = iq_shape_count(&shape) > 64 ? "reduce" : NULL;
}

TEST(reductions_agree) {
  trial_repeat(400, 44, build_reduction);
}

static void build_scan(trial *test) {
  iq_type type = trial_pick(test, IQ_F32, IQ_F64, IQ_I64, IQ_I32);
  iq_shape shape = any_shape(test);
  iq_value *axis =
      iq_emit_scalar(&test->builder, IQ_I64, (double)trial_between(test, 0, shape.rank - 1));
  trial_output(test, iq_emit_with(&test->builder, trial_pick_name(test, "CumSum", "CumProd"),
                                  IQ_VALUES(trial_input(test, type, shape, 1), axis),
                                  IQ_ATTRIBUTES(IQ_INT("exclusive", trial_chance(test, 2)),
                                                IQ_INT("reverse", trial_chance(test, 2)))));
  test->tolerance = type == IQ_F32 ? 2e-6 : 0;
  test->expected_kind = "scan";
}

TEST(running_totals_agree) {
  trial_repeat(150, 13, build_scan);
}

static void build_ranking(trial *test) {
  iq_builder *builder = &test->builder;
  iq_shape shape = any_shape(test);
  iq_value *input =
      hard_input(test, trial_pick(test, IQ_F32, IQ_F64, IQ_I64, IQ_I32, IQ_U8), shape);
  int64_t axis = trial_between(test, 0, shape.rank - 1);
  test->tolerance = 0;
  if (trial_chance(test, 2)) {
    trial_output(
        test,
        iq_emit_with(builder, trial_pick_name(test, "ArgMax", "ArgMin"),
                     IQ_VALUES(laid_out(test, input)),
                     IQ_ATTRIBUTES(IQ_INT("axis", axis), IQ_INT("keepdims", trial_chance(test, 2)),
                                   IQ_INT("select_last_index", trial_chance(test, 2)))));
    test->expected_kind = "reduce";
    return;
  }
  int64_t wanted = iq_min(trial_pick(test, 0, 1, 3, 64, 65, 100, 530), shape.dims[axis]);
  iq_value *outputs[2];
  size_t count = (size_t)trial_between(test, 1, 2);
  iq_emit_many(builder, "TopK", IQ_VALUES(input, iq_emit_list(builder, wanted)),
               IQ_ATTRIBUTES(IQ_INT("axis", axis), IQ_INT("largest", trial_chance(test, 2))),
               outputs, count);
  for (size_t i = 0; i < count; i++) {
    trial_output(test, outputs[i]);
  }
  test->expected_kind = "top k";
}

TEST(rankings_are_exact) {
  trial_repeat(400, 19, build_ranking);
}

static void build_wide_product(trial *test) {
  iq_type type = trial_pick(test, IQ_F64, IQ_I64, IQ_I32);
  int64_t depth = trial_pick(test, 0, 1, 5, 40);
  int64_t columns = trial_pick(test, 1, 7, 32, 70);
  iq_shape left = TEST_SHAPE(trial_between(test, 1, 2), trial_pick(test, 1, 5, 13, 260), depth);
  iq_value *right =
      trial_chance(test, 2)
          ? trial_constant(test, type, TEST_SHAPE(depth, columns))
          : iq_emit_transposed(&test->builder,
                               trial_input(test, type, TEST_SHAPE(2, 1, columns, depth), 0));
  trial_output(test, iq_emit(&test->builder, "MatMul", trial_input(test, type, left, 2), right));
  test->tolerance = type == IQ_F64 ? 1e-14 : 0;
  test->expected_kind = "wide matmul";
}

TEST(wide_products_agree) {
  trial_repeat(80, 0, build_wide_product);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(arithmetic_is_exact), cmocka_unit_test(functions_are_right_to_the_last_bits),
      cmocka_unit_test(pairs_are_exact),     cmocka_unit_test(odd_halves_are_found),
      cmocka_unit_test(casts_are_exact),     cmocka_unit_test(copies_of_every_width_are_exact),
      cmocka_unit_test(reductions_agree),    cmocka_unit_test(running_totals_agree),
      cmocka_unit_test(rankings_are_exact),  cmocka_unit_test(wide_products_agree),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
