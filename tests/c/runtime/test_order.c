// Priorities, and fairness between models, on a pool of one worker.
#include <stdlib.h>

#include "runtime/schedule/request.h"
#include "support/gated_model.h"

static iq_model *models[2];
static iq_queue *queues[2];
static atomic_size_t calls;

static int set_up(void **state) {
  (void)state;
  test_gate = (struct test_gate){0};
  calls = 0;
  for (size_t i = 0; i < IQ_COUNT_OF(models); i++) {
    models[i] = test_gated_model();
    assert_ok(iq_queue_create(models[i], 100, &queues[i]));
  }
  return 0;
}

static void drain(void) {
  test_gate.closed = false;
  for (size_t i = 0; i < IQ_COUNT_OF(models); i++) {
    assert_ok(iq_queue_wait_all(queues[i], TEST_PATIENCE));
  }
}

static int tear_down(void **state) {
  (void)state;
  drain();
  for (size_t i = 0; i < IQ_COUNT_OF(models); i++) {
    iq_queue_release(queues[i]);
    iq_model_release(models[i]);
  }
  test_await(&test_gate.released, IQ_COUNT_OF(models));
  return 0;
}

static void occupy_worker(void) {
  test_gate.closed = true;
  assert_ok(test_submit(queues[0], 0, (iq_job){0}, NULL));
  test_await(&test_gate.started, 1);
}

static void record_turn(iq_request *request, void *turn) {
  (void)request;
  *(size_t *)turn = calls++;
}

static void submit(size_t model, iq_priority priority, size_t *turn) {
  iq_job job = {.on_done = record_turn, .user_data = turn, .priority = priority};
  assert_ok(test_submit(queues[model], 1, job, NULL));
}

TEST(higher_priorities_start_first_whatever_their_model) {
  test_gate.lockstep_limit = IQ_MAX_LOCKSTEP;
  occupy_worker();
  size_t turns[5];
  submit(0, IQ_PRIORITY_LOW, &turns[4]);
  submit(1, IQ_PRIORITY_NORMAL, &turns[2]);
  submit(0, IQ_PRIORITY_HIGH, &turns[0]);
  submit(1, IQ_PRIORITY_NORMAL, &turns[3]);
  submit(0, IQ_PRIORITY_HIGH, &turns[1]);
  assert_int_equal(iq_model_statistics(models[0]).waiting, 3);
  drain();
  for (size_t i = 0; i < IQ_COUNT_OF(turns); i++) {
    assert_int_equal(turns[i], i);
  }
  assert_error(test_submit(queues[0], 1, (iq_job){.priority = 2}, NULL), IQ_INVALID_ARGUMENT,
               "2 is not a priority");
}

TEST(a_model_does_not_wait_behind_anothers_backlog) {
  occupy_worker();
  size_t turns[51];
  for (size_t i = 0; i < IQ_COUNT_OF(turns); i++) {
    submit(i == 50, IQ_PRIORITY_NORMAL, &turns[i]);
  }
  drain();
  assert_int_equal(turns[50], 0);
}

TEST(requests_of_every_priority_and_model_expire) {
  occupy_worker();
  size_t turns[12];
  for (size_t i = 0; i < IQ_COUNT_OF(turns); i++) {
    iq_job job = {.timeout = 0.002, .on_done = record_turn, .user_data = &turns[i]};
    job.priority = (iq_priority)((int)i % 3 - 1);
    assert_ok(test_submit(queues[i % 2], 1, job, NULL));
  }
  test_await(&calls, IQ_COUNT_OF(turns));
  assert_int_equal(test_gate.started, 1);
  assert_int_equal(iq_model_statistics(models[1]).timed_out, IQ_COUNT_OF(turns) / 2);
}

TEST(a_timeout_ends_the_wait_for_a_slot) {
  iq_queue *narrow;
  assert_ok(iq_queue_create(models[0], 1, &narrow));
  test_gate.closed = true;
  assert_ok(test_submit(narrow, 1, (iq_job){0}, NULL));
  iq_job job = {.timeout = 0.002, .on_done = record_turn, .user_data = &(size_t){0}};
  assert_error(test_submit(narrow, 1, job, NULL), IQ_TIMED_OUT, "a place in the queue");
  test_gate.closed = false;
  assert_ok(iq_queue_wait_all(narrow, TEST_PATIENCE));
  iq_queue_release(narrow);
  assert_int_equal(calls, 0);
}

// Serves a line of made-up requests, each of which comes back at once, and adds up their costs.
static void simulate(iq_run_queue *run_queue, iq_request *requests, int64_t duration,
                     int64_t *out_times) {
  out_times[0] = out_times[1] = 0;
  while (out_times[0] + out_times[1] < duration) {
    iq_request *taken;
    assert_int_equal(iq_run_queue_take(run_queue, 1, &taken), 1);
    out_times[taken - requests] += taken->cost;
    iq_run_queue_settle(run_queue, taken);
    iq_run_queue_add(run_queue, taken);
  }
}

TEST(models_share_time_and_not_turns_and_save_nothing_up) {
  enum {
    LONG = 100000,
    SHORT = 1000,
    DURATION = 200 * LONG
  };
  iq_request requests[] = {{.model = models[0], .cost = LONG}, {.model = models[1], .cost = SHORT}};
  iq_run_queue run_queue = {0};
  int64_t times[2];
  iq_run_queue_add(&run_queue, &requests[0]);
  simulate(&run_queue, requests, DURATION, times);
  iq_run_queue_add(&run_queue, &requests[1]);
  simulate(&run_queue, requests, DURATION, times);
  assert_in_range(times[0], DURATION / 2 - LONG, DURATION / 2 + LONG);
}

TEST(a_wrong_estimate_does_not_hold_up_a_newcomer) {
  iq_request requests[] = {{.model = models[0], .cost = 1000000000},
                           {.model = models[1], .cost = 10},
                           {.model = models[0], .cost = 10}};
  iq_run_queue run_queue = {0};
  iq_request *taken;
  int64_t times[2];
  iq_run_queue_add(&run_queue, &requests[0]);
  simulate(&run_queue, requests, 1, times);
  // Two workers take requests that are expected to be as long, and are not.
  requests[0].cost = 10;
  iq_run_queue_add(&run_queue, &requests[2]);
  assert_int_equal(
      iq_run_queue_take(&run_queue, 1, &taken) + iq_run_queue_take(&run_queue, 1, &taken), 2);
  iq_run_queue_add(&run_queue, &requests[1]);
  iq_run_queue_settle(&run_queue, &requests[0]);
  iq_run_queue_settle(&run_queue, &requests[2]);
  iq_run_queue_add(&run_queue, &requests[0]);
  simulate(&run_queue, requests, 1000, times);
  assert_in_range(times[1], 450, 550);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
  setenv("INFERQ_THREADS", "1", 1);
  const struct CMUnitTest tests[] = {
      CASE(higher_priorities_start_first_whatever_their_model),
      CASE(a_model_does_not_wait_behind_anothers_backlog),
      CASE(requests_of_every_priority_and_model_expire),
      CASE(a_timeout_ends_the_wait_for_a_slot),
      CASE(models_share_time_and_not_turns_and_save_nothing_up),
      CASE(a_wrong_estimate_does_not_hold_up_a_newcomer),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
