// The watchdog, the statistics, and polling during a blocking run.
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/model.h"
#include "support/gated_model.h"

static const double stall_seconds = 0.004;

static iq_model *model;
static iq_queue *queue;
static iq_token *token;
static atomic_size_t report_count;
static iq_stall last;
static char last_message[1000];

static void keep_report(const iq_stall *stall, void *unused) {
  (void)unused;
  if (report_count == 0) {
    last = *stall;
    snprintf(last_message, sizeof last_message, "%s|%s|%s", stall->message, stall->model,
             stall->step);
  }
  report_count++;
  iq_token_set(token, true);
}

static int set_up(void **state) {
  (void)state;
  test_gate = (struct test_gate){0};
  report_count = 0;
  iq_token_set(token, false);
  model = test_gated_model();
  assert_ok(iq_queue_create(model, 0, &queue));
  return 0;
}

static int tear_down(void **state) {
  (void)state;
  iq_watchdog_set(0, NULL, NULL);
  test_gate.closed = false;
  iq_queue_release(queue);
  iq_model_release(model);
  test_await(&test_gate.released, 1);
  return 0;
}

static void expect_one_report(const char *text) {
  iq_watchdog_set(stall_seconds, keep_report, NULL);
  test_await(&report_count, 1);
  test_sleep(10 * stall_seconds);
  assert_int_equal(report_count, 1);
  assert_non_null(strstr(last_message, text));
  assert_true(last.seconds >= stall_seconds && last.thread != iq_thread_id());
  assert_int_equal(iq_model_statistics(model).stalls, 1);
}

TEST(a_stalled_run_is_reported_once) {
  test_gate.closed = true;
  assert_ok(test_submit(queue, 1, (iq_job){0}, NULL));
  test_await(&test_gate.started, 1);
  expect_one_report("(inferq-worker)");
  assert_false(last.in_callback);
}

static void block(iq_request *request, void *entries) {
  (void)request;
  ++*(atomic_size_t *)entries;
  while (test_gate.closed) {
    test_sleep(1e-4);
  }
}

TEST(a_callback_that_blocks_is_reported_once) {
  static atomic_size_t entries;
  test_gate.closed = true;
  iq_job expired = {.timeout = 1e-9, .on_done = block, .user_data = &entries};
  assert_ok(test_submit(queue, 1, expired, NULL));
  test_await(&entries, 1);
  expect_one_report("a callback has not returned");
  assert_true(last.in_callback);
}

static void *end_during_delivery(void *unused) {
  iq_delivery_begin(model);
  return unused;
}

TEST(a_thread_that_ends_in_a_callback_is_forgotten) {
  for (int i = 0; i < 2; i++) {
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, end_during_delivery, NULL), 0);
    pthread_join(thread, NULL);
  }
  iq_watchdog_set(stall_seconds, keep_report, NULL);
  test_sleep(10 * stall_seconds);
  assert_int_equal(report_count, 0);
}

static iq_model *long_product(const char *device, iq_tensor **out_input) {
  iq_shape shape = TEST_SHAPE(2048, 2048);
  iq_builder builder = test_builder();
  iq_value *x = test_input(&builder, "x", IQ_F32, shape);
  builder.name = "big \"one\"\n";
  test_output(&builder, "y", iq_emit(&builder, "MatMul", x, x));
  iq_model *product = test_compile(builder.graph, device);
  iq_graph_release(builder.graph);
  assert_ok(iq_tensor_create(IQ_F32, 2, shape.dims, out_input));
  memset(iq_tensor_data(*out_input), 0, iq_tensor_bytes(*out_input));
  return product;
}

// A machine may be fast enough to finish a run before anything stops it.
static void run_until_cancelled(const char *device, iq_job job) {
  iq_tensor *x;
  iq_model *product = long_product(device, &x);
  iq_input input = test_as_input("x", x);
  job.inputs = &input;
  job.input_count = 1;
  iq_code code = IQ_OK;
  for (int attempt = 0; attempt < 100 && code == IQ_OK; attempt++) {
    iq_tensor *y;
    code = test_code(iq_model_run(product, &job, &y));
    iq_tensor_release(y);
  }
  assert_int_equal(code, IQ_CANCELLED);
  iq_tensor_release(x);
  iq_model_release(product);
}

static void keep_report_of_step(const iq_stall *stall, void *unused) {
  if (*stall->step) {
    keep_report(stall, unused);
  }
}

static void a_report_names_the_step_and_the_thread(void **state) {
  // Starvation before the first step must not use up the run's one report.
  iq_watchdog_set(5 * stall_seconds, keep_report_of_step, NULL);
  run_until_cancelled(*state, (iq_job){.token = token});
  test_await(&report_count, 1);
  assert_non_null(strstr(last_message, "in step \"big %22one%22%0A\" (MatMul)"));
  assert_int_equal(last.thread, iq_thread_id());
}

static bool run_another_and_stop(void *caller) {
  iq_input input = {NULL, IQ_I64, 1, (int64_t[]){1}, (int64_t[]){3}};
  iq_tensor *output;
  assert_int_equal(iq_thread_id(), *(int *)caller);
  assert_ok(iq_model_run(model, &(iq_job){&input, 1}, &output));
  iq_tensor_release(output);
  return true;
}

static void a_poll_runs_on_the_caller_and_may_run_models(void **state) {
  int caller = iq_thread_id();
  run_until_cancelled(*state, (iq_job){.should_stop = run_another_and_stop, .user_data = &caller});
  assert_true(iq_model_statistics(model).succeeded >= 1);
}

TEST(statistics_tell_waiting_from_computing) {
  assert_true(isnan(iq_model_statistics(model).run_seconds.p50));
  const double held = 0.1;
  test_gate.closed = true;
  assert_ok(test_submit(queue, 1, (iq_job){0}, NULL));
  assert_ok(test_submit(queue, TEST_POISON, (iq_job){0}, NULL));
  assert_ok(test_submit(queue, 1, (iq_job){.timeout = 1e-9}, NULL));
  test_await(&test_gate.started, 1);
  test_sleep(held);
  test_gate.closed = false;
  assert_ok(iq_queue_wait_all(queue, TEST_PATIENCE));
  iq_statistics found = iq_model_statistics(model);
  assert_true(found.succeeded == 1 && found.failed == 1 && found.timed_out == 1);
  assert_true(found.runs == 2 && found.cancelled == 0 && found.waiting == 0);
  assert_true(found.run_seconds.max >= held && found.total_run_seconds >= held);
  assert_true(found.queue_seconds.max >= held && found.total_queue_seconds >= held);
  assert_true(found.cpu_seconds.max < found.run_seconds.max && found.cpu_share < 1);
}

TEST(percentiles_are_those_of_the_newest_runs_of_all_threads) {
  static iq_tally tallies[2];
  int64_t now = iq_nanoseconds();
  int64_t count = 3 * IQ_RECENT_RUNS;
  for (int64_t i = 1; i <= count; i++) {
    iq_tally_add_run(&tallies[i % 5 == 0], 2 * i, (iq_interval){now - count, now - count + i});
  }
  iq_statistics found = {0};
  iq_tallies_read(tallies, 2, &found);
  assert_int_equal(found.runs, count);
  assert_int_equal(lround(found.run_seconds.p50 * 1e9), count - IQ_RECENT_RUNS / 2);
  assert_int_equal(lround(found.run_seconds.p99 * 1e9), count - IQ_RECENT_RUNS / 100);
  assert_int_equal(lround(found.queue_seconds.max * 1e9), 2 * count);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
#define ON(device, name)                                                                           \
  { #name " on " device, name, set_up, tear_down, (device) }

int main(void) {
  setenv("INFERQ_THREADS", "1", 1);
  assert_ok(iq_token_create(&token));
  const struct CMUnitTest tests[] = {
      CASE(a_stalled_run_is_reported_once),
      CASE(a_callback_that_blocks_is_reported_once),
      CASE(a_thread_that_ends_in_a_callback_is_forgotten),
      ON("reference", a_report_names_the_step_and_the_thread),
      ON("cpu", a_report_names_the_step_and_the_thread),
      ON("reference", a_poll_runs_on_the_caller_and_may_run_models),
      ON("cpu", a_poll_runs_on_the_caller_and_may_run_models),
      CASE(statistics_tell_waiting_from_computing),
      CASE(percentiles_are_those_of_the_newest_runs_of_all_threads),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
