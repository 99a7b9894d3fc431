// What the CPU device promises about requests: that a warm one allocates only its results, whatever
// its shape, and that its bits do not depend on the others. The build sends allocations here.
#include <stdlib.h>

#include "base/memory/buffer.h"
#include "devices/cpu/cpu.h"
#include "devices/device.h"
#include "devices/plan/program.h"
#include "kernels/kernels.h"
#include "support/trial.h"

enum {
  WIDTH = 128,
  LONGEST = 60
};

// What is quantized.
enum {
  NOTHING,
  WEIGHTS,
  EVERYTHING,
  FORMS
};

static atomic_size_t allocations;

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): the linker's names
#define COUNT(type, name, parameters, arguments)                                                   \
  type __real_##name parameters;                                                                   \
  type __wrap_##name parameters;                                                                   \
  type __wrap_##name parameters {                                                                  \
    allocations++;                                                                                 \
    return __real_##name arguments;                                                                \
  }

COUNT(void *, malloc, (size_t size), (size))
COUNT(void *, calloc, (size_t count, size_t size), (count, size))
COUNT(void *, realloc, (void *block, size_t size), (block, size))
COUNT(void *, iq_aligned_allocate, (size_t alignment, size_t size), (alignment, size))
COUNT(void *, iq_pages_allocate, (size_t size), (size))

void __real_iq_pages_free(void *at, size_t size);
void __wrap_iq_pages_free(void *at, size_t size);
void __wrap_iq_pages_free(void *at, size_t size) {
  allocations++;
  __real_iq_pages_free(at, size);
}
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)

static iq_value *project(trial *test, iq_value *input, int64_t width, int form) {
  iq_builder *builder = &test->builder;
  iq_shape shape = TEST_SHAPE(input->view.shape.dims[1], width);
  iq_value *weights = trial_constant(test, form == NOTHING ? IQ_F32 : IQ_I8, shape);
  if (form == EVERYTHING) {
    iq_value *parts[3];
    iq_emit_many(builder, "DynamicQuantizeLinear", IQ_VALUES(input), IQ_NO_ATTRIBUTES, parts, 3);
    input = iq_emit_with(builder, "DequantizeLinear", (iq_values){parts, 3}, IQ_NO_ATTRIBUTES);
  }
  weights = form == NOTHING ? weights : trial_dequantize(test, weights, 1);
  return iq_emit(builder, "Add", iq_emit(builder, "MatMul", input, weights),
                 trial_constant(test, IQ_F32, TEST_SHAPE(width)));
}

// One layer of a transformer, for any length. Its result is small and has a fixed size.
static iq_graph *build_encoder(int form) {
  trial test = {test_builder()};
  iq_builder *builder = &test.builder;
  iq_value *input = test_input(builder, "tokens", IQ_F32, TEST_SHAPE(IQ_UNKNOWN, WIDTH));
  iq_value *keys = iq_emit(builder, "Transpose", project(&test, input, WIDTH, form));
  iq_value *value = iq_emit_with(builder, "inferq.Attention", IQ_VALUES(input, keys, input),
                                 IQ_ATTRIBUTES(IQ_FLOAT("scale", 0.1F)));
  value = iq_emit(builder, "Gelu", project(&test, value, 5 * WIDTH, form));
  value = iq_emit(builder, "Add", project(&test, value, WIDTH, form), input);
  value = iq_emit(builder, "LayerNormalization", value,
                  trial_constant(&test, IQ_F32, TEST_SHAPE(WIDTH)));
  value = iq_emit(builder, "ReduceMean", value, iq_emit_list(builder, 0));
  trial_output(&test, project(&test, value, 300, form));
  return builder->graph;
}

static size_t count_allocations(iq_model *model, const iq_tensor *tokens, int64_t length) {
  iq_input input = {NULL, IQ_F32, 2, (int64_t[]){length, WIDTH}, tokens->view.data};
  iq_tensor *output = NULL;
  size_t before = allocations;
  assert_ok(iq_model_run(model, &(iq_job){&input, 1}, &output));
  size_t count = allocations - before;
  iq_tensor_release(output);
  return count;
}

TEST(warm_runs_allocate_only_their_results) {
  test_random random = {1};
  iq_tensor *tokens = test_random_tensor(&random, IQ_F32, TEST_SHAPE(LONGEST, WIDTH));
  size_t before = allocations;
  iq_tensor_release(test_random_tensor(&random, IQ_F32, TEST_SHAPE(1, 300)));
  size_t for_result = allocations - before;
  assert_true(for_result > 0);
  for (int form = 0; form < FORMS; form++) {
    iq_graph *graph = build_encoder(form);
    iq_model *model = test_compile(graph, NULL);
    // The first few shapes each get a binding, and the longest sizes the thread's workspace.
    for (int64_t length = LONGEST; length > LONGEST - 20; length--) {
      count_allocations(model, tokens, length);
    }
    for (int64_t length = 1; length <= LONGEST; length += 3) {
      // Or a slow machine would give the workspace back after seconds of short runs.
      count_allocations(model, tokens, LONGEST);
      // Under AddressSanitizer each run also gets a workspace of its exact size.
      assert_int_equal(count_allocations(model, tokens, length), for_result + IQ_BUFFER_IS_EXACT);
    }
    iq_model_release(model);
    iq_graph_release(graph);
  }
  iq_tensor_release(tokens);
}

// Whether the run had to bind.
static bool misses_cache(iq_program *program, const iq_tensor *tokens, int64_t length) {
  static const iq_stop never;
  iq_view input = {IQ_F32, TEST_SHAPE(length, WIDTH), tokens->view.data};
  iq_tensor *output = NULL;
  iq_run run = {&input, &output, &never};
  uint64_t before = iq_cpu_of(program)->cache_misses;
  iq_executable_run(&iq_cpu_of(program)->executable, (iq_run *[]){&run}, 1);
  assert_ok(run.status);
  iq_tensor_release(output);
  return iq_cpu_of(program)->cache_misses > before;
}

TEST(the_shapes_in_recent_use_stay_bound) {
  iq_tensor *tokens = test_random_tensor(&(test_random){3}, IQ_F32, TEST_SHAPE(LONGEST, WIDTH));
  iq_program *program = test_plan(build_encoder(NOTHING));
  // One shape keeps coming back among many that do not.
  for (int64_t length = 21; length <= LONGEST; length++) {
    assert_true(misses_cache(program, tokens, length));
    assert_int_equal(misses_cache(program, tokens, 20), length == 21);
  }
  // Then the traffic moves on to as many others as are kept.
  for (int round = 0; round < 3; round++) {
    for (int64_t length = 1; length <= 16; length++) {
      assert_int_equal(misses_cache(program, tokens, length), round == 0);
    }
  }
  iq_executable_release(&iq_cpu_of(program)->executable);
  iq_tensor_release(tokens);
}

static void check_group(iq_program *program, test_random *random) {
  static const iq_stop never;
  static const iq_stop cancelled = {true};
  size_t count = 2 + test_random_below(random, IQ_MAX_LOCKSTEP - 1);
  size_t victim = test_random_below(random, 3 * count);
  uint64_t longest = test_random_below(random, 2) ? 3 : LONGEST;
  iq_tensor *inputs[IQ_MAX_LOCKSTEP];
  iq_tensor *outputs[IQ_MAX_LOCKSTEP] = {NULL};
  iq_run runs[IQ_MAX_LOCKSTEP];
  iq_run *group[IQ_MAX_LOCKSTEP];
  for (size_t i = 0; i < count; i++) {
    int64_t length = 1 + (int64_t)test_random_below(random, longest);
    inputs[i] = test_random_tensor(random, IQ_F32, TEST_SHAPE(length, WIDTH));
    runs[i] = (iq_run){&inputs[i]->view, &outputs[i], i == victim ? &cancelled : &never};
    group[i] = &runs[i];
  }
  iq_executable_run(&iq_cpu_of(program)->executable, group, count);
  for (size_t i = 0; i < count; i++) {
    assert_int_equal(test_code(runs[i].status), i == victim ? IQ_CANCELLED : IQ_OK);
    iq_tensor *alone = NULL;
    runs[i] = (iq_run){&inputs[i]->view, &alone, &never};
    iq_executable_run(&iq_cpu_of(program)->executable, &group[i], 1);
    assert_ok(runs[i].status);
    if (i != victim) {
      // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the run succeeded
      assert_memory_equal(outputs[i]->view.data, alone->view.data, iq_tensor_bytes(alone));
    }
    assert_true(inputs[i]->view.shape.dims[0] > 3 ||
                iq_lockstep_limit(&iq_cpu_of(program)->executable, &inputs[i]->view) > 1);
    iq_tensor_release(alone);
    iq_tensor_release(outputs[i]);
    iq_tensor_release(inputs[i]);
  }
}

TEST(lockstep_changes_no_bit) {
  test_random random = {2};
  for (size_t i = 0; iq_kernels_at(i / FORMS); i++) {
    assert_int_equal(setenv("INFERQ_ISA", iq_kernels_at(i / FORMS)->name, 1), 0);
    iq_program *program = test_plan(build_encoder((int)(i % FORMS)));
    for (int round = 0; round < 8; round++) {
      check_group(program, &random);
    }
    iq_executable_release(&iq_cpu_of(program)->executable);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(warm_runs_allocate_only_their_results),
      cmocka_unit_test(the_shapes_in_recent_use_stay_bound),
      cmocka_unit_test(lockstep_changes_no_bit),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
