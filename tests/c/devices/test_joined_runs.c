// Which requests share a run, and how each of them keeps its own fate.
#include <pthread.h>

#include "base/sizes.h"
#include "devices/batching/batch.h"
#include "support/fleet_support.h"

enum {
  MOST = 12
};

// A model with one lane, whose requests are taken together when the lane is released.
typedef struct rig {
  iq_model *model;
  iq_queue *queue;
  size_t count;
  int64_t values[MOST];
  iq_request *requests[MOST];
} rig;

static rig open_rig(void **state, const char *settings) {
  rig self = {test_load_on("ort:cuda(lanes=1,isolate=%d,log=%s%s)", *state != NULL, test_new_log(),
                           settings)};
  assert_ok(iq_queue_create(self.model, 2 * (size_t)MOST, &self.queue));
  iq_input input = {"x", IQ_I64, 1, (int64_t[]){1}, (int64_t[]){0}};
  test_hold_lane(self.queue, (iq_job){&input, 1});
  return self;
}

static iq_request *add(rig *self, int64_t value, iq_job job) {
  self->values[self->count] = value;
  assert_ok(test_submit(self->queue, value, job, &self->requests[self->count]));
  return iq_request_retain(self->requests[self->count++]);
}

static void add_plain(rig *self, int count) {
  for (int i = 0; i < count; i++) {
    iq_request_release(add(self, 100 + (int64_t)self->count, (iq_job){0}));
  }
}

// Returns the report, without the request that held the lane.
static iq_device_report close_rig(rig *self, size_t successes) {
  assert_ok(iq_queue_wait_all(self->queue, TEST_PATIENCE));
  size_t answered = 0;
  for (size_t i = 0; i < self->count; i++) {
    answered += test_has_answer(self->requests[i], self->values[i]);
    iq_request_release(self->requests[i]);
  }
  assert_int_equal(answered, successes);
  assert_int_equal(iq_model_statistics(self->model).succeeded, successes + 1);
  iq_device_report report = test_report(self->model, 0);
  report.runs--;
  report.requests--;
  iq_queue_release(self->queue);
  iq_model_release(self->model);
  return report;
}

static void a_run_takes_up_to_the_batch(void **state) {
  static const struct {
    const char *settings;
    uint64_t runs;
  } cases[] = {{"", 1}, {",batch=4", 3}, {",batch=1", 11}};
  for (size_t i = 0; i < IQ_COUNT_OF(cases); i++) {
    rig self = open_rig(state, cases[i].settings);
    add_plain(&self, 11);
    test_release_lane();
    iq_device_report report = close_rig(&self, 11);
    assert_int_equal(report.runs, cases[i].runs);
    assert_int_equal(report.requests, 11);
  }
}

static void large_requests_and_other_priorities_run_apart(void **state) {
  static const int64_t many[32];
  rig self = open_rig(state, "");
  add_plain(&self, 2);
  iq_input input = {"x", IQ_I64, 1, (int64_t[]){IQ_COUNT_OF(many)}, many};
  iq_request *large = NULL;
  assert_ok(iq_queue_submit(self.queue, &(iq_job){&input, 1}, &large));
  iq_request_release(add(&self, 7, (iq_job){.priority = IQ_PRIORITY_LOW}));
  add_plain(&self, 2);
  test_release_lane();
  test_expect_end(large, IQ_OK, "");
  assert_ok(iq_queue_wait_all(self.queue, TEST_PATIENCE));
  assert_int_equal(test_report(self.model, 0).runs, 1 + 3);
  assert_int_equal(iq_model_statistics(self.model).succeeded, 1 + 6);
  for (size_t i = 0; i < self.count; i++) {
    test_expect_end(self.requests[i], IQ_OK, "");
  }
  iq_queue_release(self.queue);
  iq_model_release(self.model);
}

static void a_bad_input_fails_alone(void **state) {
  rig self = open_rig(state, "");
  add_plain(&self, 2);
  iq_request *bad = add(&self, FAKE_FAIL, (iq_job){0});
  add_plain(&self, 2);
  test_release_lane();
  test_expect_end(bad, IQ_SYSTEM_ERROR, "the run failed as asked");
  assert_int_equal(close_rig(&self, 4).runs, 1 + 5);
}

// The run lasts until it is stopped, which only the last of them may do.
static void requests_leave_a_run_that_goes_on(void **state) {
  rig self = open_rig(state, "");
  iq_token *token = NULL;
  assert_ok(iq_token_create(&token));
  iq_request *first = add(&self, FAKE_WAIT, (iq_job){0});
  iq_request *on_token = add(&self, FAKE_WAIT, (iq_job){.token = token});
  iq_request *late = add(&self, FAKE_WAIT, (iq_job){.timeout = 0.3});
  iq_request *last = add(&self, FAKE_WAIT, (iq_job){0});
  test_release_lane();
  test_await_in_log("run", 1);
  iq_request_cancel(first);
  test_expect_end(first, IQ_CANCELLED, "was cancelled");
  iq_token_set(token, true);
  test_expect_end(on_token, IQ_CANCELLED, "was cancelled");
  test_expect_end(late, IQ_TIMED_OUT, "timed out");
  assert_false(iq_request_is_done(last));
  iq_request_cancel(last);
  test_expect_end(last, IQ_CANCELLED, "was cancelled");
  iq_statistics counts = iq_model_statistics(self.model);
  assert_true(counts.cancelled == 3 && counts.timed_out == 1);
  iq_device_report report = close_rig(&self, 0);
  assert_true(report.requests > report.runs && report.restarts == 0);
  iq_token_release(token);
}

static void those_that_stay_get_their_results(void **state) {
  rig self = open_rig(state, "");
  iq_request *unwanted = add(&self, FAKE_PAUSE, (iq_job){0});
  add_plain(&self, 4);
  test_release_lane();
  test_await_in_log("run", 1);
  iq_request_cancel(unwanted);
  assert_ok(iq_request_wait(unwanted, TEST_PATIENCE));
  size_t successes = 4 + !iq_request_status(unwanted);
  iq_request_release(unwanted);
  assert_int_equal(close_rig(&self, successes).runs, 1);
}

static void a_run_that_hangs_for_one_that_left_is_given_up(void **state) {
  rig self = open_rig(state, "");
  add_plain(&self, 2);
  iq_request *culprit = add(&self, *state ? FAKE_HANG : FAKE_WAIT, (iq_job){0});
  test_release_lane();
  test_await_in_log("run", 1);
  iq_request_cancel(culprit);
  test_expect_end(culprit, IQ_CANCELLED, "was cancelled");
  assert_int_equal(close_rig(&self, 2).runs, 1 + 2);
}

static void only_the_culprit_fails_with_its_helper(void **state) {
  for (int hangs = 0; hangs < 2; hangs++) {
    rig self = open_rig(state, hangs ? ",stall_ms=700" : "");
    add_plain(&self, 2);
    iq_request *culprit = add(&self, hangs ? FAKE_HANG : FAKE_CRASH, (iq_job){0});
    add_plain(&self, 2);
    test_release_lane();
    test_expect_end(culprit, hangs ? IQ_TIMED_OUT : IQ_SYSTEM_ERROR,
                    hangs ? "stall limit" : "ran nothing else");
    close_rig(&self, 4);
  }
}

// ---- Blocking calls ----

enum {
  CALLERS = 6,
  CALLS = 30
};

static atomic_size_t as_expected;

static void *call_with_mishaps(void *model) {
  for (int i = 0; i < CALLS; i++) {
    bool is_bad = i == 3;
    bool is_short = i % 7 == 5;
    iq_code code = test_code(
        test_run_value(model, is_bad ? FAKE_FAIL : i, (iq_job){.timeout = is_short ? 1e-3 : 0}));
    as_expected += code == (is_bad ? IQ_SYSTEM_ERROR : IQ_OK) || (is_short && code == IQ_TIMED_OUT);
  }
  return NULL;
}

static void blocking_calls_are_joined_too(void **state) {
  iq_model *model = test_load_on("ort:cuda(lanes=1,isolate=%d,latency_us=6000)", *state != NULL);
  pthread_t threads[CALLERS];
  as_expected = 0;
  for (int i = 0; i < CALLERS; i++) {
    assert_int_equal(pthread_create(&threads[i], NULL, call_with_mishaps, model), 0);
  }
  for (int i = 0; i < CALLERS; i++) {
    pthread_join(threads[i], NULL);
  }
  assert_int_equal(as_expected, CALLERS * CALLS);
  iq_statistics counts = iq_model_statistics(model);
  assert_int_equal(counts.failed, CALLERS);
  assert_int_equal(counts.succeeded + counts.timed_out, CALLERS * (CALLS - 1));
  assert_true(test_report(model, 0).requests > test_report(model, 0).runs);
  iq_model_release(model);
}

TEST(the_default_depth_fills_the_batches) {
  static const struct {
    const char *device;
    int batch;
    size_t depth;
  } cases[] = {{"ort:cuda(isolate=0)", 32, 288},
               {"ort:openvino(isolate=0,lanes=3)", 1, 6},
               {"cpu(lanes=2,batch=5),cpu(lanes=1)", 5, 17}};
  for (size_t i = 0; i < IQ_COUNT_OF(cases); i++) {
    iq_model *model = test_load_on("%s", cases[i].device);
    iq_queue *queue = NULL;
    assert_ok(iq_queue_create(model, 0, &queue));
    assert_int_equal(test_report(model, 0).batch, cases[i].batch);
    assert_int_equal(iq_queue_depth(queue), cases[i].depth);
    iq_queue_release(queue);
    iq_model_release(model);
  }
  assert_error(iq_device_check("cpu(batch=0)"), IQ_INVALID_ARGUMENT, "from 1 to 256");
}

// ---- One batch, under a plan of the test's own ----

static iq_batching_port tokens = {0, 1};
static const iq_spec accelerator = {.batch = 32, .rounds_batches = true};
static iq_batch batch;

static iq_batcher token_batcher(void) {
  return (iq_batcher){{NULL, &tokens, 1, &tokens, 1, .max_length = 100}};
}

static bool offer(iq_batcher *batcher, const iq_view *input) {
  iq_portion portion = iq_batcher_portion(batcher, input);
  return iq_batch_add(&batch, &portion);
}

TEST(padding_is_zeros_and_filler_is_a_real_item) {
  iq_batcher batcher = token_batcher();
  iq_view inputs[] = {{IQ_U8, TEST_SHAPE(2, 2), (uint8_t[]){1, 2, 3, 4}},
                      {IQ_U8, TEST_SHAPE(1, 1), (uint8_t[]){5}},
                      {IQ_U8, TEST_SHAPE(2, 3), (uint8_t[]){6, 7, 8, 9, 10, 11}},
                      {IQ_U8, TEST_SHAPE(1, 40), (uint8_t[40]){0}}};
  iq_portion first = iq_batcher_portion(&batcher, inputs);
  iq_batch_start(&batch, &batcher, &accelerator, &first);
  assert_true(offer(&batcher, &inputs[1]) && offer(&batcher, &inputs[2]));
  assert_false(offer(&batcher, &inputs[3]));
  iq_run run = {0};
  assert_ok(iq_batch_open(&batch, &run));
  iq_batch_hold(&batch);
  assert_false(iq_batch_withdraw(&batch, 0));
  iq_batch_let_go(&batch);
  assert_true(iq_batch_withdraw(&batch, 0));
  static const uint8_t expected[] = {5, 0, 0, 5, 0, 0, 5, 0, 0, 6, 7, 8, 9, 10, 11, 5, 0, 0};
  uint8_t joined[sizeof expected];
  assert_true(iq_shape_equal(&run.inputs->shape, &TEST_SHAPE(6, 3)));
  iq_batch_gather(&batch, 0, joined);
  assert_memory_equal(joined, expected, sizeof expected);
  assert_error(iq_batch_split(&batch, 0, &(iq_view){IQ_U8, TEST_SHAPE(3, 6), joined}),
               IQ_INVALID_MODEL, "does not hold");
  assert_ok(iq_batch_split(&batch, 0, &(iq_view){IQ_U8, TEST_SHAPE(6, 3), joined}));
  for (size_t i = 1; i < 3; i++) {
    const iq_view *result = &(*iq_batch_results(&batch, i))->view;
    assert_true(iq_shape_equal(&result->shape, &inputs[i].shape));
    assert_memory_equal(result->data, inputs[i].data, iq_view_bytes(result));
  }
  iq_batch_close(&batch);
}

TEST(memory_bounds_a_batch) {
  enum {
    MIB = 1 << 20
  };
  iq_batcher batcher = token_batcher();
  assert_int_equal(iq_batcher_room(&batcher, &accelerator, MIB), 32);
  assert_int_equal(iq_batcher_room(&batcher, &accelerator, 40 * (int64_t)MIB), 1);
  iq_view input = {IQ_U8, TEST_SHAPE(8, MIB)};
  iq_tensor output = {{IQ_U8, TEST_SHAPE(8, 7, MIB)}};
  iq_batcher_learn(&batcher, &(iq_run){&input, (iq_tensor *[]){&output}});
  assert_int_equal(iq_batcher_room(&batcher, &accelerator, MIB), 8);
  iq_run failed = {&input, .status = iq_out_of_memory(), .batch = &batch};
  iq_batcher_learn(&batcher, &failed);
  iq_status_free(failed.status);
  assert_int_equal(iq_batcher_room(&batcher, &accelerator, MIB), 4);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      BOTH_WAYS(a_run_takes_up_to_the_batch),
      BOTH_WAYS(large_requests_and_other_priorities_run_apart),
      BOTH_WAYS(a_bad_input_fails_alone),
      BOTH_WAYS(requests_leave_a_run_that_goes_on),
      BOTH_WAYS(those_that_stay_get_their_results),
      BOTH_WAYS(a_run_that_hangs_for_one_that_left_is_given_up),
      BOTH_WAYS(blocking_calls_are_joined_too),
      cmocka_unit_test_prestate(only_the_culprit_fails_with_its_helper, "isolated"),
      cmocka_unit_test(the_default_depth_fills_the_batches),
      cmocka_unit_test(padding_is_zeros_and_filler_is_a_real_item),
      cmocka_unit_test(memory_bounds_a_batch),
  };
  return cmocka_run_group_tests(tests, test_use_fake_provider, NULL);
}
