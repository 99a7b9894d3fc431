// Random graphs of layout, elementwise and reducing nodes. The reference device fuses nothing, so
// this compares fusions on with fusions off.
#include "ops/compose.h"
#include "support/trial.h"

enum {
  MAX_VALUES = 16,
  MOST_ELEMENTS = 20000
};

// The values so far, with the shapes that they will have.
typedef struct web {
  trial *test;
  iq_builder *builder;
  iq_value *values[MAX_VALUES];
  iq_shape shapes[MAX_VALUES];
  int count;
} web;

// Makes a node of `value`, and changes `shape` from the value's to the node's.
typedef iq_value *move(web *graph, iq_value *value, iq_shape *shape);

static int some_axis(web *graph, const iq_shape *shape) {
  return (int)trial_between(graph->test, 0, shape->rank - 1);
}

static iq_value *activate(web *graph, iq_value *value, iq_shape *shape) {
  (void)shape;
  return trial_activation(graph->test, value);
}

// An earlier value of that shape, or `fallback`.
static iq_value *sibling(web *graph, const iq_shape *shape, iq_value *fallback) {
  int index = (int)trial_between(graph->test, 0, graph->count - 1);
  return iq_shape_equal(&graph->shapes[index], shape) ? graph->values[index] : fallback;
}

static iq_value *combine(web *graph, iq_value *value, iq_shape *shape) {
  static const char *const names[] = {"Add", "Sub", "Mul", "Min", "Max"};
  iq_shape smaller = *shape;
  for (int axis = 0; axis < shape->rank; axis++) {
    smaller.dims[axis] = trial_chance(graph->test, 2) ? 1 : shape->dims[axis];
  }
  iq_value *other = sibling(graph, shape, trial_constant(graph->test, IQ_F32, smaller));
  const char *name = names[trial_between(graph->test, 0, 4)];
  return trial_chance(graph->test, 2) ? iq_emit(graph->builder, name, value, other)
                                      : iq_emit(graph->builder, name, other, value);
}

static iq_value *take_root(web *graph, iq_value *value, iq_shape *shape) {
  (void)shape;
  iq_builder *builder = graph->builder;
  iq_value *positive = iq_emit(builder, "Exp", iq_emit(builder, "Tanh", value));
  return trial_chance(graph->test, 2)
             ? iq_emit(builder, "Div", value, iq_emit(builder, "Sqrt", positive))
             : iq_emit(builder, "Reciprocal", positive);
}

static iq_value *transpose(web *graph, iq_value *value, iq_shape *shape) {
  int64_t order[IQ_MAX_RANK] = {0};
  for (int axis = 0; axis < shape->rank; axis++) {
    int64_t other = trial_between(graph->test, 0, axis);
    order[axis] = order[other];
    order[other] = axis;
  }
  const iq_shape before = *shape;
  for (int axis = 0; axis < shape->rank; axis++) {
    shape->dims[axis] = before.dims[order[axis]];
  }
  return iq_emit_reordered(graph->builder, value, order, shape->rank);
}

static iq_value *reshape(web *graph, iq_value *value, iq_shape *shape) {
  int from = some_axis(graph, shape);
  int to = some_axis(graph, shape);
  int64_t factor = trial_pick(graph->test, 2, 3, shape->dims[from]);
  if (shape->dims[from] % factor == 0) {
    shape->dims[from] /= factor;
    shape->dims[to] *= factor;
  }
  if (shape->rank < 5 && trial_chance(graph->test, 4)) {
    shape->dims[shape->rank++] = 1;
  }
  return iq_emit(graph->builder, "Reshape", value,
                 iq_emit_integers(graph->builder, shape->dims, (size_t)shape->rank));
}

static iq_value *slice(web *graph, iq_value *value, iq_shape *shape) {
  iq_builder *builder = graph->builder;
  int axis = some_axis(graph, shape);
  int64_t start = trial_between(graph->test, 0, shape->dims[axis] - 1);
  int64_t step = trial_pick(graph->test, 1, 1, 2, -1);
  shape->dims[axis] = step < 0 ? start + 1 : (shape->dims[axis] - start + step - 1) / step;
  return iq_emit(builder, "Slice", value, iq_emit_list(builder, start),
                 iq_emit_list(builder, step < 0 ? INT32_MIN : INT32_MAX),
                 iq_emit_list(builder, axis), iq_emit_list(builder, step));
}

static iq_value *join(web *graph, iq_value *value, iq_shape *shape) {
  int axis = some_axis(graph, shape);
  iq_value *other = sibling(graph, shape, trial_activation(graph->test, value));
  shape->dims[axis] *= 2;
  return iq_emit_joined(graph->builder, IQ_VALUES(other, value), axis);
}

// Splits, changes the parts in their own ways, and joins them again, as a detector's head does.
static iq_value *rework_parts(web *graph, iq_value *value, iq_shape *shape) {
  int axis = some_axis(graph, shape);
  int64_t first = trial_between(graph->test, 0, shape->dims[axis] > 3 ? 3 : 0);
  iq_value *parts[2];
  iq_value *sizes = iq_emit_list(graph->builder, first, shape->dims[axis] - first);
  iq_emit_many(graph->builder, "Split", IQ_VALUES(value, sizes),
               IQ_ATTRIBUTES(IQ_INT("axis", axis)), parts, 2);
  parts[0] = trial_activation(graph->test, parts[0]);
  return iq_emit_joined(graph->builder, (iq_values){parts, 2}, axis);
}

static iq_value *expand(web *graph, iq_value *value, iq_shape *shape) {
  int axis = some_axis(graph, shape);
  shape->dims[axis] = shape->dims[axis] == 1 ? 3 : shape->dims[axis];
  return iq_emit(graph->builder, "Expand", value,
                 iq_emit_integers(graph->builder, shape->dims, (size_t)shape->rank));
}

static iq_value *reduce(web *graph, iq_value *value, iq_shape *shape) {
  static const char *const names[] = {"ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum"};
  int64_t axes[] = {some_axis(graph, shape), some_axis(graph, shape)};
  size_t count = axes[0] == axes[1] || trial_chance(graph->test, 2) ? 1 : 2;
  shape->dims[axes[0]] = shape->dims[axes[count - 1]] = 1;
  const char *name = names[trial_between(graph->test, 0, 3)];
  iq_value *list = iq_emit_integers(graph->builder, axes, count);
  return iq_emit(graph->builder, "Tanh", iq_emit(graph->builder, name, value, list));
}

static iq_value *normalize(web *graph, iq_value *value, iq_shape *shape) {
  int axis = some_axis(graph, shape);
  if (trial_chance(graph->test, 2)) {
    return iq_emit_with(graph->builder, "Softmax", IQ_VALUES(value),
                        IQ_ATTRIBUTES(IQ_INT("axis", axis)));
  }
  iq_shape factors = *shape;
  for (int i = (int)trial_pick(graph->test, 0, axis, axis); i > 0; i--) {
    factors.dims[i - 1] = 1;
  }
  iq_value *scale = trial_constant(graph->test, IQ_F32, factors);
  iq_value *bias =
      trial_chance(graph->test, 3) ? NULL : trial_constant(graph->test, IQ_F32, factors);
  // A large epsilon keeps nearly constant rows from magnifying their rounding errors.
  return iq_emit_with(graph->builder, "LayerNormalization", IQ_VALUES(value, scale, bias),
                      IQ_ATTRIBUTES(IQ_INT("axis", axis), IQ_FLOAT("epsilon", 0.1F)));
}

static iq_value *multiply(web *graph, iq_value *value, iq_shape *shape) {
  int64_t *last = &shape->dims[shape->rank - 1];
  iq_value *weights = trial_constant(graph->test, IQ_F32, TEST_SHAPE(*last, 6));
  *last = 6;
  return iq_emit(graph->builder, "Tanh", iq_emit(graph->builder, "MatMul", value, weights));
}

// Leaves the channels innermost in memory.
static iq_value *pool(web *graph, iq_value *value, iq_shape *shape) {
  if (shape->rank != 4) {
    return value;
  }
  return iq_emit_with(graph->builder, "MaxPool", IQ_VALUES(value),
                      IQ_ATTRIBUTES(IQ_INTS("kernel_shape", ((int64_t[]){1, 1}), 2)));
}

static void build_web(trial *test) {
  static move *const moves[] = {activate,  activate,  combine,  combine, take_root,    transpose,
                                transpose, reshape,   slice,    join,    rework_parts, expand,
                                reduce,    normalize, multiply, pool};
  iq_shape shape = {(int)trial_between(test, 1, 4)};
  for (int axis = 0; axis < shape.rank; axis++) {
    shape.dims[axis] = trial_pick(test, 1, 2, 3, 6, 18, 35);
    shape.dims[axis] =
        iq_shape_product(&shape, 0, axis + 1) > MOST_ELEMENTS / 4 ? 2 : shape.dims[axis];
  }
  web graph = {test, &test->builder, {trial_input(test, IQ_F32, shape, 5)}, {shape}, 1};
  for (int64_t count = trial_between(test, 2, MAX_VALUES); graph.count < count; graph.count++) {
    int from =
        trial_chance(test, 5) ? (int)trial_between(test, 0, graph.count - 1) : graph.count - 1;
    shape = graph.shapes[from];
    move *next = iq_shape_count(&shape) > MOST_ELEMENTS
                     ? slice
                     : moves[trial_between(test, 0, sizeof moves / sizeof *moves - 1)];
    graph.values[graph.count] = next(&graph, graph.values[from], &shape);
    graph.shapes[graph.count] = shape;
  }
  trial_output(test, graph.values[graph.count - 1]);
  if (trial_chance(test, 3)) {
    trial_output(test, graph.values[trial_between(test, 0, graph.count - 1)]);
  }
  test->tolerance = 5e-5;
  test->needs_gpu = true;
}

TEST(random_graphs_agree) {
  trial_repeat(500, 500, build_web);
}

// Some functions are computed and transposed in one pass, in squares that may overlap.
static void build_transposed_function(trial *test) {
  iq_builder *builder = &test->builder;
  iq_shape shape = TEST_SHAPE(trial_between(test, 1, 2), trial_between(test, 6, 150),
                              trial_between(test, 6, 150));
  iq_value *value = trial_input(test, IQ_F32, shape, 6);
  value = trial_chance(test, 3) ? trial_activation(test, value) : value;
  value = iq_emit_with(builder, "Transpose", IQ_VALUES(value),
                       IQ_ATTRIBUTES(IQ_INTS("perm", ((const int64_t[]){0, 2, 1}), 3)));
  value = trial_chance(test, 3)
              ? trial_activation(test, value)
              : iq_emit(builder, trial_pick_name(test, "Sigmoid", "Tanh", "Gelu", "Exp"), value);
  trial_output(test, value);
  test->tolerance = 1e-5;
}

TEST(transposed_functions_agree) {
  trial_repeat(40, 40, build_transposed_function);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(random_graphs_agree),
                                     cmocka_unit_test(transposed_functions_agree)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
