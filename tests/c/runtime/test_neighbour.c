// What the engine leaves alone in the program around it.
#include <fenv.h>
#include <float.h>

#include "support/any_inputs.h"
#include "support/gated_model.h"
#include "support/sample_models.h"

static void use(iq_model *model) {
  test_inputs inputs;
  assert_true(test_inputs_make(model, 0, &inputs));
  iq_tensor *output;
  test_run(model, inputs.tensors, &output);
  iq_tensor_release(output);
  iq_queue *queue;
  assert_ok(iq_queue_create(model, 0, &queue));
  assert_ok(iq_queue_submit(queue, &(iq_job){inputs.inputs, inputs.count}, NULL));
  assert_ok(iq_queue_wait_all(queue, TEST_PATIENCE));
  iq_queue_release(queue);
  test_inputs_release(&inputs);
}

static iq_model *load_sample(size_t index) {
  iq_graph *graph = test_samples[index % TEST_SAMPLE_COUNT].build();
  iq_model *model = test_compile(graph, NULL);
  iq_graph_release(graph);
  return model;
}

static bool keeps_denormals(void) {
  volatile float smallest = FLT_MIN;
  volatile float half = smallest / 2;
  return half * 2 == FLT_MIN;
}

TEST(the_callers_arithmetic_and_affinity_stay_as_they_were) {
  const uint64_t before = test_affinity();
  fesetround(FE_TOWARDZERO);
  for (size_t i = 0; i < TEST_SAMPLE_COUNT; i++) {
    iq_model *model = load_sample(i);
    use(model);
    iq_model_release(model);
    assert_true(keeps_denormals());
    assert_int_equal(fegetround(), FE_TOWARDZERO);
  }
  fesetround(FE_TONEAREST);
  assert_int_equal(test_affinity(), before);
}

TEST(more_models_take_no_more_threads) {
  iq_model *models[8];
  size_t threads = 0;
  for (size_t i = 0; i < sizeof models / sizeof *models; i++) {
    models[i] = load_sample(i);
    use(models[i]);
    threads = i == 0 ? test_thread_count() : threads;
  }
  assert_int_equal(test_thread_count(), threads);
  for (size_t i = 0; i < sizeof models / sizeof *models; i++) {
    iq_model_release(models[i]);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_callers_arithmetic_and_affinity_stay_as_they_were),
      cmocka_unit_test(more_models_take_no_more_threads),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
