#include "trial.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "devices/cpu/gemm/precision.h"
#include "devices/cuda/lane.h"
#include "gpu_support.h"
#include "kernels/kernels.h"
#include "poison.h"

enum {
  MAX_OUTPUTS = 8
};

#ifdef IQ_TEST_IS_SLOW
#define IS_SLOW true
#else
#define IS_SLOW false
#endif

// Each operand is rounded to 8 bits of precision.
#define BF16_TOLERANCE 0.03
// For the worst element of a layer, also after Winograd's transforms.
#define I16_TOLERANCE 0.003

int64_t trial_between(trial *test, int64_t lowest, int64_t highest) {
  return lowest + (int64_t)test_random_below(&test->random, (uint64_t)(highest - lowest + 1));
}

bool trial_chance(trial *test, int one_in) {
  return trial_between(test, 1, one_in) == 1;
}

iq_value *trial_input(trial *test, iq_type type, iq_shape shape, unsigned dynamic) {
  size_t index = test->builder.graph->input_count;
  char name[32];
  (void)snprintf(name, sizeof name, "input %zu", index);
  test->inputs[index] = test_random_tensor(&test->random, type, shape);
  for (int axis = 0; axis < shape.rank && test->seed % 2; axis++) {
    shape.dims[axis] = dynamic >> axis & 1 ? IQ_UNKNOWN : shape.dims[axis];
  }
  return test_input(&test->builder, name, type, shape);
}

iq_value *trial_constant(trial *test, iq_type type, iq_shape shape) {
  return test_random_constant(&test->builder, &test->random, type, shape);
}

void trial_output(trial *test, iq_value *value) {
  char name[32];
  (void)snprintf(name, sizeof name, "output %zu", test->builder.graph->output_count);
  test_output(&test->builder, name, value);
}

iq_value *trial_dequantize(trial *test, iq_value *bytes, int axis) {
  iq_shape shape = axis < 0 ? (iq_shape){0} : TEST_SHAPE(bytes->view.shape.dims[axis]);
  iq_value *scale = trial_constant(test, IQ_F32, shape);
  for (int64_t i = 0; i < iq_shape_count(&shape); i++) {
    ((float *)scale->view.data)[i] = ldexpf(1, (int)trial_between(test, -8, -7));
  }
  iq_value *zero_point =
      trial_chance(test, 3) ? NULL : trial_constant(test, bytes->view.type, shape);
  return iq_emit_with(&test->builder, "DequantizeLinear", IQ_VALUES(bytes, scale, zero_point),
                      IQ_ATTRIBUTES(IQ_INT("axis", axis < 0 ? 0 : axis)));
}

iq_value *trial_activations(trial *test, iq_value *bytes) {
  iq_value *floats = trial_dequantize(test, bytes, -1);
  const iq_value *zero_point = iq_node_input(floats->producer, 2);
  double centre = zero_point ? iq_view_float(&zero_point->view, 0) : 0;
  int64_t spread = trial_pick(test, 3, 12, 30, 64, 255);
  // Equal activations give the largest sums.
  int64_t lowest = trial_chance(test, 3) ? spread : -spread;
  const iq_view *view = &test->inputs[test->builder.graph->input_count - 1]->view;
  for (int64_t i = 0; i < iq_view_count(view); i++) {
    double level = fmin(fmax(centre + (double)trial_between(test, lowest, spread), 0), UINT8_MAX);
    ((uint8_t *)view->data)[i] =
        trial_chance(test, 60) ? ((uint8_t *)view->data)[i] : (uint8_t)level;
  }
  return floats;
}

iq_value *trial_round(trial *test, iq_value *value, double scale) {
  iq_builder *builder = &test->builder;
  iq_value *step = iq_emit_scalar(builder, IQ_F32, scale);
  iq_value *zero_point = trial_constant(test, trial_chance(test, 2) ? IQ_U8 : IQ_I8, (iq_shape){0});
  value = iq_emit(builder, "QuantizeLinear", value, step, zero_point);
  return iq_emit(builder, "DequantizeLinear", value, step, zero_point);
}

iq_value *trial_activation(trial *test, iq_value *value) {
  static const char *const names[] = {"Relu",    "LeakyRelu", "HardSigmoid", "HardSwish",
                                      "Sigmoid", "Tanh",      "Mish",        "Erf",
                                      "Gelu",    "Neg",       "Abs",         "Identity"};
  iq_builder *builder = &test->builder;
  switch (trial_between(test, 0, 7)) {
  case 0:
    return iq_emit(builder, "Clip", value, iq_emit_scalar(builder, IQ_F32, -0.5),
                   iq_emit_scalar(builder, IQ_F32, 6));
  case 1:
    return iq_emit(builder, "Mul", value, iq_emit(builder, "Sigmoid", value));
  case 2:
    return iq_emit_with(builder, "Gelu", IQ_VALUES(value),
                        IQ_ATTRIBUTES(IQ_STRING("approximate", "tanh")));
  default:
    return iq_emit(builder, names[trial_between(test, 0, sizeof names / sizeof *names - 1)], value);
  }
}

static void compare(const trial *test, const char *where, double tolerance, const iq_view *actual,
                    const iq_view *expected) {
  assert_int_equal(actual->type, expected->type);
  assert_true(iq_shape_equal(&actual->shape, &expected->shape));
  int64_t count = iq_view_count(expected);
  double largest = 1;
  for (int64_t i = 0; i < count; i++) {
    double magnitude = fabs(iq_view_float(expected, i));
    largest = isfinite(magnitude) ? fmax(largest, magnitude) : largest;
  }
  int64_t allowed = (int64_t)ceil(test->tipping * (double)count);
  for (int64_t i = 0; i < count; i++) {
    double ours = iq_view_float(actual, i);
    double theirs = iq_view_float(expected, i);
    double least = expected->type == IQ_F64 ? DBL_MIN : FLT_MIN;
    double scale = test->is_relative && isfinite(theirs) ? fmax(fabs(theirs), least) : largest;
    bool agrees = ours == theirs || (isnan(ours) && isnan(theirs)) ||
                  fabs(ours - theirs) <= tolerance * scale;
    if (tolerance == 0 && !iq_type_is_float(expected->type)) {
      // Doubles do not tell large integers apart.
      agrees = iq_view_integer(actual, i) == iq_view_integer(expected, i);
    }
    if (!agrees && allowed-- == 0) {
      fail_msg("seed %" PRIu64 " on %s: element %" PRId64 " of %s is %.9g, not %.9g", test->seed,
               where, i, iq_shape_format(&actual->shape).text, ours, theirs);
    }
  }
}

static iq_job job_of(const trial *test, iq_input inputs[TRIAL_MAX_INPUTS]) {
  for (size_t i = 0; i < test->builder.graph->input_count; i++) {
    inputs[i] = test_as_input(NULL, test->inputs[i]);
  }
  return (iq_job){inputs, test->builder.graph->input_count};
}

static iq_status *run(const trial *test, const iq_model_options *options, int poison,
                      iq_tensor **out_outputs) {
  iq_model *model = NULL;
  iq_input inputs[TRIAL_MAX_INPUTS];
  const iq_job job = job_of(test, inputs);
  test_poison_with(poison);
  assert_ok(iq_model_compile(test->builder.graph, options, &model));
  iq_status *status = iq_model_run(model, &job, out_outputs);
  iq_model_release(model);
  test_poison_with(TEST_NO_POISON);
  return status;
}

static void release_outputs(const trial *test, iq_tensor **outputs) {
  for (size_t i = 0; i < test->builder.graph->output_count; i++) {
    iq_tensor_release(outputs[i]);
  }
}

static void check_table(const trial *test, iq_precision precision, double tolerance,
                        iq_tensor *const *expected) {
  iq_tensor *split[MAX_OUTPUTS];
  iq_tensor *whole[MAX_OUTPUTS];
  assert_ok(run(test, &(iq_model_options){.precision = precision}, TEST_POISON_NAN, split));
  assert_ok(run(test, &(iq_model_options){.precision = precision, .threads = 1}, TEST_POISON_HUGE,
                whole));
  for (size_t i = 0; i < test->builder.graph->output_count; i++) {
    compare(test, getenv("INFERQ_ISA"), tolerance, &split[i]->view, &expected[i]->view);
    assert_memory_equal(split[i]->view.data, whole[i]->view.data, iq_tensor_bytes(split[i]));
    iq_tensor_release(split[i]);
    iq_tensor_release(whole[i]);
  }
}

// Returns whether the GPU has all of it. These graphs are too small to repay copies, so most of the
// rest keep their parts on the GPU only because they ask to.
static bool compile_for_gpu(const trial *test, iq_precision precision, iq_model **out_model) {
  assert_int_equal(setenv("INFERQ_CUDA_LIBRARY", test_gpu_module(), true), 0);
  iq_model_options options = {"cuda(fallback=never)", precision};
  iq_status *status = iq_model_compile(test->builder.graph, &options, out_model);
  bool is_whole = iq_status_code(status) != IQ_UNSUPPORTED || test->needs_gpu;
  if (!is_whole) {
    iq_status_free(status);
    options.device = test->seed % 5 == 4 ? "cuda" : "cuda(fallback=needed)";
    status = iq_model_compile(test->builder.graph, &options, out_model);
  }
  assert_ok(status);
  return is_whole;
}

// Returns whether the GPU ran all of it. Some run often enough to replay a graph.
static bool check_gpu(const trial *test, iq_precision precision, double tolerance,
                      iq_tensor *const *expected) {
  if (!IQ_HAS_CUDA_MODULE || (IS_SLOW && test->seed % 8 != 1)) {
    return false;
  }
  iq_model *model = NULL;
  bool is_whole = compile_for_gpu(test, precision, &model);
  iq_tensor *launched[MAX_OUTPUTS];
  test_run(model, test->inputs, launched);
  for (int more = test->seed % 8 != 1 && !test_gpu_is_real() ? 0 : IQ_GPU_RUNS_BEFORE_GRAPH;
       more > 0; more--) {
    iq_tensor *again[MAX_OUTPUTS];
    test_run(model, test->inputs, again);
    for (size_t i = 0; i < test->builder.graph->output_count; i++) {
      assert_memory_equal(launched[i]->view.data, again[i]->view.data, iq_tensor_bytes(again[i]));
      iq_tensor_release(again[i]);
    }
  }
  iq_model_release(model);
  for (size_t i = 0; i < test->builder.graph->output_count; i++) {
    compare(test, "cuda", tolerance, &launched[i]->view, &expected[i]->view);
    iq_tensor_release(launched[i]);
  }
  return is_whole;
}

static bool has_expected_step(const trial *test, iq_precision precision) {
  iq_model *model = NULL;
  assert_ok(
      iq_model_compile(test->builder.graph, &(iq_model_options){.precision = precision}, &model));
  iq_input inputs[TRIAL_MAX_INPUTS];
  const iq_job job = job_of(test, inputs);
  iq_step_report *steps = test_calloc(iq_model_step_count(model), sizeof *steps);
  assert_ok(iq_model_profile(model, &job, steps));
  bool found = false;
  for (size_t i = 0; i < iq_model_step_count(model); i++) {
    found = found || ((!test->expected_kind || strcmp(steps[i].kind, test->expected_kind) == 0) &&
                      (precision != IQ_PRECISION_I16 || steps[i].arithmetic == IQ_I16));
  }
  test_free(steps);
  iq_model_release(model);
  return found;
}

// Returns whether the GPU ran all of it.
static bool check_devices(const trial *test, iq_tensor **expected) {
  for (size_t i = 0; iq_kernels_at(i); i++) {
    assert_int_equal(setenv("INFERQ_ISA", iq_kernels_at(i)->name, 1), 0);
    check_table(test, IQ_PRECISION_F32, test->tolerance, expected);
    if (test->tries_bf16 && iq_kernels_at(i)->has_bf16) {
      check_table(test, IQ_PRECISION_BF16, BF16_TOLERANCE, expected);
    }
    if ((test->tries_bf16 || test->needs_i16) && iq_i16_gemm(iq_kernels_at(i))) {
      assert_true(!test->needs_i16 || has_expected_step(test, IQ_PRECISION_I16));
      check_table(test, IQ_PRECISION_I16, I16_TOLERANCE, expected);
    }
  }
  assert_int_equal(unsetenv("INFERQ_ISA"), 0);
  bool ran_on_gpu = check_gpu(test, IQ_PRECISION_F32, test->tolerance, expected);
  if (test->tries_bf16) {
    check_gpu(test, (iq_precision)(IQ_PRECISION_BF16 + test->seed % 3), BF16_TOLERANCE, expected);
  }
  release_outputs(test, expected);
  return ran_on_gpu;
}

static bool is_dynamic(const trial *test, size_t input, int axis) {
  return test->builder.graph->inputs[input].value->view.shape.dims[axis] < 0;
}

// Empties every dynamic axis of this size. Where the reference takes that, the devices must.
static void check_empty(const trial *test, int64_t size) {
  trial emptied = *test;
  for (size_t i = 0; i < test->builder.graph->input_count; i++) {
    iq_view view = test->inputs[i]->view;
    for (int axis = 0; axis < view.shape.rank; axis++) {
      view.shape.dims[axis] *= view.shape.dims[axis] != size || !is_dynamic(test, i, axis);
    }
    assert_ok(iq_tensor_from_view(&view, &emptied.inputs[i]));
  }
  iq_tensor *outputs[MAX_OUTPUTS];
  if (test_code(run(&emptied, &(iq_model_options){"reference"}, TEST_POISON_NAN, outputs)) ==
      IQ_OK) {
    check_devices(&emptied, outputs);
  } else if (test_code(run(&emptied, &(iq_model_options){0}, TEST_POISON_NAN, outputs)) == IQ_OK) {
    release_outputs(test, outputs);
  }
  for (size_t i = 0; i < test->builder.graph->input_count; i++) {
    iq_tensor_release(emptied.inputs[i]);
  }
}

// One dynamic size in each trial, and all of them in a longer search.
static void check_empty_axes(trial *test, bool tries_all) {
  int64_t sizes[TRIAL_MAX_INPUTS * IQ_MAX_RANK];
  int64_t count = 0;
  for (size_t i = 0; i < test->builder.graph->input_count; i++) {
    const iq_shape *shape = &test->inputs[i]->view.shape;
    for (int axis = 0; axis < shape->rank; axis++) {
      sizes[count] = shape->dims[axis];
      count += is_dynamic(test, i, axis);
    }
  }
  int64_t chosen = count > 0 ? trial_between(test, 0, count - 1) : 0;
  for (int64_t i = 0; i < count; i++) {
    if (tries_all || i == chosen) {
      check_empty(test, sizes[i]);
    }
  }
}

static bool check(const trial *test) {
  iq_tensor *expected[MAX_OUTPUTS];
  assert_ok(run(test, &(iq_model_options){"reference"}, TEST_POISON_NAN, expected));
  if (test->expected_kind && !has_expected_step(test, IQ_PRECISION_F32)) {
    fail_msg("seed %" PRIu64 ": no step is \"%s\"", test->seed, test->expected_kind);
  }
  return check_devices(test, expected);
}

uint64_t trial_count(uint64_t usual) {
  const char *factor = getenv("INFERQ_TRIALS");
  return factor ? (uint64_t)ceil((double)usual * strtod(factor, NULL)) : usual;
}

void trial_repeat(uint64_t usual, uint64_t on_cuda, void (*build)(trial *test)) {
  const uint64_t count = trial_count(usual);
  uint64_t ran = 0;
  for (uint64_t seed = 0; seed < count; seed++) {
    trial test = {test_builder(), {seed}, seed, .tolerance = 1e-5};
    build(&test);
    ran += check(&test);
    check_empty_axes(&test, count > usual);
    for (size_t i = 0; i < test.builder.graph->input_count; i++) {
      iq_tensor_release(test.inputs[i]);
    }
    iq_graph_release(test.builder.graph);
  }
  if (ran < on_cuda && count >= usual && !IS_SLOW) {
    fail_msg("the GPU ran %" PRIu64 " of %" PRIu64 " graphs whole, not %" PRIu64, ran, count,
             on_cuda);
  }
}
