// Processes that load a model, submit and leave, at any moment and with or without cleaning up.
#include <stdio.h>
#include <stdlib.h>

#include "support/any_inputs.h"
#include "support/gated_model.h"

enum {
  AT_ONCE = 2
};

static iq_queue *queue;
static iq_job job;

static void submit_again(iq_request *request, void *unused) {
  (void)request;
  (void)unused;
  iq_status_free(iq_queue_try_submit(queue, &job, NULL));
}

static void leave(iq_request *request, void *unused) {
  (void)request;
  (void)unused;
  exit(0);
}

static void *give_up(void *unused) {
  (void)unused;
  test_sleep(TEST_PATIENCE);
  iq_process_exit(EXIT_FAILURE);
}

static int be_child(uint64_t seed) {
  iq_thread_start("alarm", give_up, NULL);
  test_random random = {seed};
  static test_inputs inputs;
  iq_model *model;
  assert_ok(iq_model_load(&(iq_source){.path = IQ_TEST_ROOT "/demo/digits.onnx"}, NULL, &model));
  assert_ok(iq_queue_create(model, 0, &queue));
  assert_true(test_inputs_make(model, 0, &inputs));
  job = (iq_job){inputs.inputs, inputs.count, .timeout = seed % 5 == 0 ? 1e-4 : 0};
  job.on_done = seed % 4 == 0 ? submit_again : NULL;
  for (uint64_t count = 1 + test_random_below(&random, 40); count > 0; count--) {
    iq_status_free(iq_queue_try_submit(queue, &job, NULL));
  }
  test_sleep((double)test_random_below(&random, 500) * 1e-6);
  if (seed % 4 == 1) {
    iq_queue_release(queue);
    iq_model_release(model);
  } else if (seed % 4 == 2) {
    assert_ok(iq_queue_submit(queue, &(iq_job){job.inputs, 1, .on_done = leave}, NULL));
    give_up(NULL);
  }
  return 0;
}

TEST(every_process_ends_cleanly) {
  if (!TEST_ON_WINDOWS) {
    test_skip_without_fork();
  }
  size_t count = test_is_full_size() ? 5000 : 60;
  intptr_t children[AT_ONCE];
  for (size_t i = 0; i < count + AT_ONCE; i++) {
    if (i >= AT_ONCE) {
      assert_int_equal(test_await_exit(children[i % AT_ONCE]), 0);
    }
    char seed[32];
    snprintf(seed, sizeof seed, "%zu", i);
    children[i % AT_ONCE] = i < count ? test_start_self(seed) : 0;
  }
  print_message("%zu processes\n", count);
}

int main(int argc, char **argv) {
  if (argc > 1) {
    return be_child(strtoull(argv[1], NULL, 10));
  }
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_process_ends_cleanly)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
