// Providers, their lanes and the choice between devices. Most run both in a helper and without.
#include <pthread.h>

#include "runtime/schedule/routing.h"
#include "support/fleet_support.h"

enum {
  LANES = 3,
  MILLISECOND = 1000000,
};

static int isolation(void **state) {
  return *state != NULL;
}

static iq_queue *queue_on(iq_model *model, size_t depth) {
  iq_queue *queue = NULL;
  assert_ok(iq_queue_create(model, depth, &queue));
  iq_model_release(model);
  return queue;
}

TEST(names_are_checked) {
  static const struct {
    const char *device;
    iq_code code;
    const char *text;
  } cases[] = {
      {"gpu", IQ_INVALID_ARGUMENT, "there is no device \"gpu\""},
      {"", IQ_INVALID_ARGUMENT, "there is no device \"\""},
      {"ort:", IQ_INVALID_ARGUMENT, "there is no device"},
      {"cpu,", IQ_INVALID_ARGUMENT, "there is no device \"\""},
      {"cpu(", IQ_INVALID_ARGUMENT, "write its settings as in"},
      {"cpu(lanes)", IQ_INVALID_ARGUMENT, "write its settings as in"},
      {"cpu(lanes=2\\", IQ_INVALID_ARGUMENT, "write its settings as in"},
      {"cpu(lanes=2)cpu", IQ_INVALID_ARGUMENT, "a comma is missing"},
      {"cpu(lanes=65)", IQ_INVALID_ARGUMENT, "from 1 to 64, not \"65\""},
      {"cpu(isolate=yes)", IQ_INVALID_ARGUMENT, "from 0 to 1"},
      {"cpu(device_id=0)", IQ_INVALID_ARGUMENT, "no setting \"device_id\""},
      {"cpu,cpu,cpu,cpu,cpu,cpu,cpu,cpu,cpu,cpu,cpu,cpu,cpu,cpu,cpu,cpu,cpu", IQ_INVALID_ARGUMENT,
       "at most 16"},
      {"ort:fake(library=/nowhere)", IQ_NOT_FOUND, "cannot open the library /nowhere"},
      {"ort:fake(library=" IQ_TEST_ROOT "/LICENSE)", IQ_NOT_FOUND, "cannot load ONNX Runtime"},
      {"ort:tensorrt", IQ_NOT_FOUND, "install onnxruntime-gpu"},
      {"cpu(isolate=1),ort:imagined", IQ_NOT_FOUND, "built without the provider imagined"},
      {"ort:cuda+ort:tensorrt", IQ_NOT_FOUND, "the provider tensorrt; install onnxruntime-gpu"},
      {"ort:fake+ort:cuda(colour=red)", IQ_SYSTEM_ERROR, "ort:fake+ort:cuda: no such option"},
      {"ort:cuda+", IQ_INVALID_ARGUMENT, "there is no device \"\""},
      {"ort:fake+cuda", IQ_INVALID_ARGUMENT, "joins only providers"},
      {"cpu+ort:cuda", IQ_INVALID_ARGUMENT, "joins only providers"},
      {"ort:cpu+ort:cuda", IQ_INVALID_ARGUMENT, "must come last"},
      {"ort:fake(log=/a+b) + ort:cuda + ort:cpu , ort:fake+ort:cuda(lanes=1)", IQ_OK, ""},
      {"ort:cuda(colour=red)", IQ_SYSTEM_ERROR, "ort:cuda: no such option"},
      {" cpu ( lanes = 2 ) , ort:cuda(serial=1,log=\\,\\)/no,serial=0) ", IQ_OK, ""},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    assert_error(iq_device_check(cases[i].device), cases[i].code, cases[i].text);
  }
}

TEST(a_graph_runs_only_where_no_file_is_needed) {
  iq_source source = test_negation_source();
  iq_graph *graph = NULL;
  iq_model *model = NULL;
  assert_ok(iq_graph_read(&source, &graph));
  assert_error(iq_model_compile(graph, &(iq_model_options){"ort:fake"}, &model), IQ_UNSUPPORTED,
               "cannot take a graph");
  model = test_compile(graph, "cpu,reference");
  assert_ok(test_run_value(model, 3, (iq_job){0}));
  iq_model_release(model);
  iq_graph_release(graph);
}

static void results_errors_and_accounts(void **state) {
  iq_model *model = test_load_on("ort:cuda(isolate=%d)", isolation(state));
  assert_string_equal(iq_port_dim_name(iq_graph_output(iq_model_signature(model), 0), 0), "n");
  assert_ok(test_run_value(model, 5, (iq_job){0}));
  assert_error(test_run_value(model, FAKE_FAIL, (iq_job){0}), IQ_SYSTEM_ERROR,
               "negation: ort:cuda: the run failed as asked");
  test_random random = {1};
  static const int64_t lengths[] = {0, 300000, 7, 900000};
  for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
    iq_tensor *input = test_random_tensor(&random, IQ_I64, TEST_SHAPE(lengths[i]));
    iq_tensor *output = NULL;
    for (int64_t at = 0; at < lengths[i]; at++) {
      ((int64_t *)input->view.data)[at] &= INT64_MAX;
    }
    test_run(model, &input, &output);
    assert_int_equal(iq_view_count(&output->view), lengths[i]);
    for (int64_t at = 0; at < lengths[i]; at++) {
      assert_true(((int64_t *)output->view.data)[at] == -((int64_t *)input->view.data)[at]);
    }
    iq_tensor_release(input);
    iq_tensor_release(output);
  }
  iq_statistics statistics = iq_model_statistics(model);
  assert_int_equal(statistics.succeeded, 5);
  assert_int_equal(statistics.failed, 1);
  iq_device_report report = test_report(model, 0);
  assert_int_equal(report.runs, 6);
  assert_int_equal(report.helper != 0, isolation(state));
  iq_model_release(model);
}

// Each run lasts until it is stopped, so they reach the device only by overlapping.
static void each_lane_holds_a_request_and_the_rest_wait(void **state) {
  iq_model *model = test_load_on("ort:cuda(isolate=%d,lanes=%d,batch=1,log=%s)", isolation(state),
                                 LANES, test_new_log());
  iq_queue *queue = queue_on(model, 0);
  assert_int_equal(iq_queue_depth(queue), 2 * LANES);
  iq_request *held[LANES];
  iq_request *late = NULL;
  iq_request *unwanted = NULL;
  for (int i = 0; i < LANES; i++) {
    assert_ok(test_submit(queue, FAKE_WAIT, (iq_job){0}, &held[i]));
  }
  test_await_in_log("run", LANES);
  assert_ok(test_submit(queue, FAKE_WAIT, (iq_job){0}, &unwanted));
  assert_int_equal(iq_model_statistics(model).waiting, 1);
  assert_ok(test_submit(queue, FAKE_WAIT, (iq_job){.timeout = 0.01}, &late));
  test_expect_end(late, IQ_TIMED_OUT, "timed out");
  assert_error(test_run_value(model, 1, (iq_job){.timeout = 0.01}), IQ_TIMED_OUT, "timed out");
  iq_request_cancel(unwanted);
  test_expect_end(unwanted, IQ_CANCELLED, "was cancelled");
  for (int i = 0; i < LANES; i++) {
    iq_request_cancel(held[i]);
    test_expect_end(held[i], IQ_CANCELLED, "was cancelled");
  }
  assert_int_equal(test_count_in_log("run"), LANES);
  assert_int_equal(test_count_in_log("session"), 1);
  assert_error(test_run_value(model, FAKE_WAIT, (iq_job){.timeout = 0.02}), IQ_TIMED_OUT, "timed");
  assert_ok(test_run_value(model, 1, (iq_job){0}));
  iq_queue_release(queue);
}

static void a_serial_provider_gets_a_session_for_each_lane_in_use(void **state) {
  iq_model *model =
      test_load_on("ort:fake(isolate=%d,serial=1,log=%s)", isolation(state), test_new_log());
  iq_queue *queue = queue_on(model, 0);
  iq_request *held = NULL;
  assert_ok(test_submit(queue, FAKE_WAIT, (iq_job){0}, &held));
  test_await_in_log("run", 1);
  assert_int_equal(test_count_in_log("session"), 1);
  // Until its own session is there, the second lane may be stuck behind the first.
  iq_request *second = NULL;
  assert_ok(test_submit(queue, 2, (iq_job){0}, &second));
  test_await_in_log("session", 2);
  iq_request_cancel(held);
  test_expect_end(held, IQ_CANCELLED, "");
  test_expect_end(second, IQ_OK, "");
  test_sleep(0.5);
  assert_ok(test_submit(queue, FAKE_WAIT, (iq_job){0}, &held));
  test_await_in_log("run", 2);
  assert_ok(test_run_value(model, 2, (iq_job){0}));
  iq_request_cancel(held);
  test_expect_end(held, IQ_CANCELLED, "");
  assert_int_equal(test_count_in_log("session"), 2);
  iq_queue_release(queue);
}

TEST(openvino_sessions_on_the_cpu_share_the_cores) {
  iq_model_release(test_load_on("ort:openvino(lanes=64,log=%s)", test_new_log()));
  assert_int_equal(test_count_in_log("load_config"), 1);
  assert_int_equal(test_count_in_log("num_of_threads"), 1);
  assert_int_equal(test_count_in_log("num_of_threads 1\n"), iq_thread_count() < 2 * IQ_MOST_LANES);
  iq_model_release(test_load_on("ort:openvino(log=%s,num_of_threads=7)", test_new_log()));
  assert_int_equal(test_count_in_log("num_of_threads"), 1);
  assert_int_equal(test_count_in_log("num_of_threads 7"), 1);
}

static void record_order(iq_request *request, void *last) {
  *(iq_request **)last = request;
}

static void priorities_order_the_line(void **state) {
  iq_queue *queue = queue_on(test_load_on("ort:cuda(isolate=%d,lanes=1)", isolation(state)), 8);
  iq_request *held = NULL;
  iq_request *low = NULL;
  iq_request *last = NULL;
  iq_job job = {.on_done = record_order, .user_data = (void *)&last, .priority = IQ_PRIORITY_HIGH};
  assert_ok(test_submit(queue, FAKE_WAIT, (iq_job){.priority = IQ_PRIORITY_HIGH}, &held));
  job.priority = IQ_PRIORITY_LOW;
  assert_ok(test_submit(queue, 1, job, &low));
  job.priority = IQ_PRIORITY_NORMAL;
  assert_ok(test_submit(queue, 2, job, NULL));
  iq_request_cancel(held);
  assert_ok(iq_queue_wait_all(queue, TEST_PATIENCE));
  assert_ptr_equal(last, low);
  iq_request_release(held);
  iq_request_release(low);
  iq_queue_release(queue);
}

typedef struct nested {
  iq_model *model;
  iq_queue *queue;
  iq_code run;
  iq_code wait;
} nested;

static void run_and_wait(iq_request *request, void *user_data) {
  (void)request;
  nested *with = user_data;
  iq_request *next = NULL;
  with->run = test_code(test_run_value(with->model, 4, (iq_job){0}));
  test_code(test_submit(with->queue, FAKE_PAUSE, (iq_job){0}, &next));
  with->wait = test_code(iq_request_wait(next, IQ_FOREVER));
  iq_request_release(next);
}

static void a_callback_may_run_and_wait_unless_that_blocks_every_lane(void **state) {
  for (int lanes = 1; lanes <= 2; lanes++) {
    nested with = {test_load_on("ort:cuda(isolate=%d,lanes=%d)", isolation(state), lanes)};
    with.queue = queue_on(with.model, 0);
    assert_ok(
        test_submit(with.queue, 1, (iq_job){.on_done = run_and_wait, .user_data = &with}, NULL));
    assert_ok(iq_queue_wait_all(with.queue, TEST_PATIENCE));
    assert_int_equal(with.run, IQ_OK);
    assert_int_equal(with.wait, lanes == 1 ? IQ_WOULD_DEADLOCK : IQ_OK);
    iq_queue_release(with.queue);
  }
}

enum {
  CALLERS = 4,
  CALLS = 100
};

static atomic_size_t right_answers;

static void *call_often(void *model) {
  for (int i = 0; i < CALLS; i++) {
    right_answers += test_code(test_run_value(model, i, (iq_job){0})) == IQ_OK;
  }
  return NULL;
}

static void count_answer(iq_request *request, void *unused) {
  (void)unused;
  right_answers += test_has_answer(request, 9);
}

// The last request frees the model, on one of its own threads.
static void callers_and_a_queue_share_several_devices(void **state) {
  iq_model *model =
      test_load_on("ort:cuda(isolate=%d,lanes=2,compute_us=100),cpu(isolate=%d,lanes=1)",
                   isolation(state), isolation(state));
  iq_queue *queue = queue_on(model, CALLS);
  pthread_t threads[CALLERS];
  right_answers = 0;
  for (int i = 0; i < CALLERS; i++) {
    assert_int_equal(pthread_create(&threads[i], NULL, call_often, model), 0);
  }
  for (int i = 0; i < CALLS; i++) {
    assert_ok(test_submit(queue, 9, (iq_job){.on_done = count_answer}, NULL));
  }
  for (int i = 0; i < CALLERS; i++) {
    pthread_join(threads[i], NULL);
  }
  assert_true(test_report(model, 0).runs > 0 && test_report(model, 1).runs > 0);
  for (int i = 0; i < CALLS; i++) {
    assert_ok(test_submit(queue, 9, (iq_job){.on_done = count_answer}, NULL));
  }
  iq_queue_release(queue);
  test_await(&right_answers, (CALLERS + 2) * CALLS);
}

static void a_stuck_device_does_not_hold_up_the_other(void **state) {
  iq_model *model = test_load_on(
      "ort:cuda(isolate=%d,lanes=1,batch=1),ort:fake(isolate=0,batch=1,latency_us=20000)",
      isolation(state));
  iq_queue *queue = queue_on(model, 0);
  for (int i = 0; i < 6; i++) {
    assert_ok(test_run_value(model, i, (iq_job){0}));
  }
  iq_request *held = NULL;
  iq_request *next = NULL;
  assert_ok(test_submit(queue, FAKE_WAIT, (iq_job){0}, &held));
  assert_ok(test_submit(queue, 1, (iq_job){0}, &next));
  test_expect_end(next, IQ_OK, "");
  iq_request_cancel(held);
  test_expect_end(held, IQ_CANCELLED, "");
  iq_queue_release(queue);
}

// On a clock of the test's own.
TEST(the_route_is_the_one_that_finishes_first) {
  static iq_route routes[2] = {{1}, {1}};
  static const int64_t took[] = {10 * MILLISECOND, MILLISECOND};
  int64_t now = 1;
  int member;
  size_t place;
  for (int i = 0; i < 4; i++) {
    int lane = iq_route_enter(&routes[i % 2], now);
    now += i < 2 ? 500 * MILLISECOND : took[i % 2];
    iq_route_leave(&routes[i % 2], lane, IQ_OK, now);
  }
  assert_true(iq_routes_choose(routes, 2, now, &member, &place));
  assert_true(member == 1 && place == 0);
  // Place 8 would end after 10 ms on the fast one, which has a run to finish first.
  iq_route_enter(&routes[1], now);
  assert_true(iq_routes_choose(routes, 2, now, &member, &place));
  assert_true(member == 0 && (place == 8 || place == 9));
  assert_true(iq_routes_choose(routes, 2, now + took[0], &member, &place));
  assert_true(member == 0 && place == 0);
  iq_route_enter(&routes[0], now);
  assert_false(iq_routes_choose(routes, 2, now, &member, &place));
  iq_route_leave(&routes[0], 0, IQ_OK, now + took[0]);
  for (int i = 0; i < 3; i++) {
    iq_route_leave(&routes[1], i ? iq_route_enter(&routes[1], now) : 0, IQ_SYSTEM_ERROR, now);
  }
  assert_true(iq_routes_choose(routes, 2, now + took[0], &member, &place));
  assert_true(member == 0 && place == 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(names_are_checked),
      cmocka_unit_test(a_graph_runs_only_where_no_file_is_needed),
      cmocka_unit_test(the_route_is_the_one_that_finishes_first),
      cmocka_unit_test(openvino_sessions_on_the_cpu_share_the_cores),
      BOTH_WAYS(results_errors_and_accounts),
      BOTH_WAYS(each_lane_holds_a_request_and_the_rest_wait),
      BOTH_WAYS(a_serial_provider_gets_a_session_for_each_lane_in_use),
      BOTH_WAYS(priorities_order_the_line),
      BOTH_WAYS(a_callback_may_run_and_wait_unless_that_blocks_every_lane),
      BOTH_WAYS(a_stuck_device_does_not_hold_up_the_other),
      BOTH_WAYS(callers_and_a_queue_share_several_devices),
  };
  return cmocka_run_group_tests(tests, test_use_fake_provider, NULL);
}
