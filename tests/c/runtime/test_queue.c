// The queue's contract, one case at a time, on a pool of two workers.
#include <stdlib.h>
#include <unistd.h>

#include "base/sizes.h"
#include "support/gated_model.h"

enum {
  WORKERS = 2
};

static iq_model *model;
static iq_queue *queue;
static atomic_size_t calls;
static atomic_size_t deadlocks;

static int set_up(void **state) {
  (void)state;
  test_gate = (struct test_gate){0};
  calls = 0;
  deadlocks = 0;
  model = test_gated_model();
  return 0;
}

static int tear_down(void **state) {
  (void)state;
  test_gate.closed = false;
  iq_queue_release(queue);
  iq_model_release(model);
  queue = NULL;
  test_await(&test_gate.released, 1);
  return 0;
}

static void count_call(iq_request *request, void *unused) {
  (void)request;
  (void)unused;
  calls++;
}

static const iq_job counted = {.on_done = count_call};

static void open_queue(size_t depth) {
  assert_ok(iq_queue_create(model, depth, &queue));
}

// Leaves every worker inside a run.
static void occupy_workers(void) {
  test_gate.closed = true;
  for (size_t i = 0; i < WORKERS; i++) {
    assert_ok(test_submit(queue, 0, (iq_job){0}, NULL));
    test_await(&test_gate.started, i + 1);
  }
}

static void drain(void) {
  test_gate.closed = false;
  assert_ok(iq_queue_wait_all(queue, TEST_PATIENCE));
}

static iq_code finish(iq_request *request) {
  assert_ok(iq_request_wait(request, TEST_PATIENCE));
  iq_code code = iq_status_code(iq_request_status(request));
  assert_true((code == IQ_OK) == (iq_request_output(request, 0) != NULL));
  iq_request_release(request);
  return code;
}

TEST(a_full_queue_refuses_without_calling_back) {
  open_queue(WORKERS);
  occupy_workers();
  iq_request *request;
  assert_error(test_try_submit(queue, 1, counted, &request), IQ_QUEUE_FULL, "2 requests");
  assert_null(request);
  assert_error(iq_queue_wait_all(queue, 0), IQ_TIMED_OUT, "");
  assert_error(iq_queue_wait_all(queue, 0.002), IQ_TIMED_OUT, "");
  drain();
  assert_int_equal(calls, 0);
}

TEST(inputs_are_copied_and_results_are_kept) {
  static const int64_t lengths[] = {0, 3, 100, 20000, 300000};
  open_queue(WORKERS + 2 * IQ_COUNT_OF(lengths));
  occupy_workers();
  iq_request *requests[IQ_COUNT_OF(lengths)];
  for (size_t i = 0; i < IQ_COUNT_OF(lengths); i++) {
    iq_tensor *x = test_random_tensor(&(test_random){i}, IQ_I64, TEST_SHAPE(lengths[i]));
    iq_input input = test_as_input("x", x);
    assert_ok(iq_queue_submit(queue, &(iq_job){&input, 1}, &requests[i]));
    memset(iq_tensor_data(x), 0, iq_tensor_bytes(x));
    assert_ok(iq_queue_submit(queue, &(iq_job){&input, 1}, NULL));
    iq_tensor_release(x);
  }
  drain();
  for (size_t i = 0; i < IQ_COUNT_OF(lengths); i++) {
    iq_tensor *y = iq_tensor_retain(iq_request_output(requests[i], 0));
    iq_request_release(requests[i]);
    iq_tensor *x = test_random_tensor(&(test_random){i}, IQ_I64, TEST_SHAPE(lengths[i]));
    iq_tensor *expected;
    test_run(model, &x, &expected);
    assert_int_equal(iq_tensor_bytes(y), iq_tensor_bytes(expected));
    assert_memory_equal(iq_tensor_data(y), iq_tensor_data(expected), iq_tensor_bytes(y));
    iq_tensor_release(x);
    iq_tensor_release(y);
    iq_tensor_release(expected);
  }
}

TEST(shared_inputs_are_read_in_place) {
  open_queue(0);
  occupy_workers();
  int64_t value = 1;
  iq_input input = {NULL, IQ_I64, 1, (int64_t[]){1}, &value};
  iq_request *request;
  assert_ok(iq_queue_submit(queue, &(iq_job){&input, 1, .share_inputs = true}, &request));
  value = 2;
  drain();
  assert_true(test_has_answer(request, 2));
  assert_true(iq_request_queue_seconds(request) > 0 && iq_request_run_seconds(request) > 0);
  iq_request_release(request);
}

TEST(unwanted_requests_end_while_every_worker_is_busy) {
  open_queue(WORKERS + 1);
  occupy_workers();
  iq_request *request;
  assert_ok(test_submit(queue, 1, counted, &request));
  iq_request_cancel(request);
  assert_int_equal(finish(request), IQ_CANCELLED);

  assert_ok(test_submit(queue, 1, (iq_job){.timeout = 0.002, .on_done = count_call}, &request));
  assert_int_equal(finish(request), IQ_TIMED_OUT);

  iq_token *token;
  assert_ok(iq_token_create(&token));
  assert_ok(test_submit(queue, 1, (iq_job){.token = token, .on_done = count_call}, &request));
  iq_token_set(token, true);
  iq_token_release(token);
  assert_int_equal(finish(request), IQ_CANCELLED);
  drain();
  assert_int_equal(calls, 3);
  assert_int_equal(test_gate.started, WORKERS);
}

TEST(a_running_request_can_be_cancelled) {
  open_queue(1);
  test_gate.closed = true;
  iq_request *request;
  assert_ok(test_submit(queue, 1, counted, &request));
  test_await(&test_gate.started, 1);
  assert_error(iq_request_wait(request, 0.001), IQ_TIMED_OUT, "");
  assert_false(iq_request_is_done(request));
  iq_request_cancel(request);
  assert_int_equal(finish(request), IQ_CANCELLED);
  assert_int_equal(calls, 1);
}

TEST(wait_any_finds_the_first_of_two_queues) {
  open_queue(1);
  iq_queue *other;
  assert_ok(iq_queue_create(model, 1, &other));
  test_gate.closed = true;
  iq_request *requests[2];
  assert_ok(test_submit(queue, 1, counted, &requests[0]));
  assert_ok(test_submit(other, 1, (iq_job){.timeout = 0.005}, &requests[1]));
  iq_queue_release(other);
  size_t index;
  assert_ok(iq_request_wait_any(requests, 2, TEST_PATIENCE, &index));
  assert_int_equal(index, 1);
  assert_error(iq_request_wait_any(requests, 0, 0, &index), IQ_INVALID_ARGUMENT, "no requests");
  drain();
  assert_int_equal(finish(requests[0]), IQ_OK);
  assert_int_equal(finish(requests[1]), IQ_TIMED_OUT);
}

TEST(the_descriptor_counts_completions) {
  open_queue(1);
  assert_ok(test_submit(queue, 1, counted, NULL));
  drain();
  int descriptor = -1;
  assert_ok(iq_queue_descriptor(queue, &descriptor));
  for (int round = 0; round < 2; round++) {
    assert_int_equal(test_take_notifications(descriptor, (int)TEST_PATIENCE * 1000), 1);
    assert_int_equal(test_take_notifications(descriptor, 0), 0);
    assert_ok(test_submit(queue, TEST_POISON, counted, NULL));
  }
}

enum {
  CHAIN_LENGTH = 200
};

static void resubmit(iq_request *request, void *unused) {
  (void)request;
  (void)unused;
  if (++calls < CHAIN_LENGTH) {
    deadlocks += test_code(test_try_submit(queue, 1, (iq_job){.on_done = resubmit}, NULL)) != IQ_OK;
  }
}

TEST(a_callback_keeps_its_slot_against_other_submitters) {
  open_queue(1);
  assert_ok(test_submit(queue, 1, (iq_job){.on_done = resubmit}, NULL));
  assert_ok(test_submit(queue, 1, (iq_job){0}, NULL));
  drain();
  assert_int_equal(calls, CHAIN_LENGTH);
  assert_int_equal(deadlocks, 0);
}

static void note(iq_status *status) {
  deadlocks += test_code(status) == IQ_WOULD_DEADLOCK;
}

static void wait_for_self(iq_request *request, void *unused) {
  (void)unused;
  note(iq_request_wait(request, IQ_FOREVER));
  note(iq_request_wait_any((iq_request *[]){request, request}, 2, IQ_FOREVER, &(size_t){0}));
  note(iq_queue_wait_all(queue, IQ_FOREVER));
}

TEST(a_callback_cannot_wait_for_itself) {
  open_queue(1);
  assert_ok(test_submit(queue, 1, (iq_job){.on_done = wait_for_self}, NULL));
  drain();
  assert_int_equal(deadlocks, 3);
}

static void wait_for(iq_request *request, void *other) {
  (void)request;
  note(iq_request_wait(*(iq_request **)other, IQ_FOREVER));
}

// Both callbacks have begun before the request that they wait for exists.
static void wait_for_later(iq_request *request, void *other) {
  calls++;
  while (calls <= WORKERS) {
    test_sleep(1e-4);
  }
  wait_for(request, other);
}

TEST(the_last_worker_is_never_blocked) {
  open_queue(0);
  iq_request *last;
  for (size_t i = 0; i < WORKERS; i++) {
    assert_ok(test_submit(queue, 1, (iq_job){.on_done = wait_for_later, .user_data = &last}, NULL));
  }
  test_await(&calls, WORKERS);
  assert_ok(test_submit(queue, 1, (iq_job){0}, &last));
  calls++;
  drain();
  assert_int_equal(deadlocks, 1);
  assert_int_equal(finish(last), IQ_OK);
}

TEST(callbacks_that_wait_for_each_other_are_parted) {
  open_queue(0);
  test_gate.closed = true;
  iq_request *pair[2];
  for (size_t i = 0; i < 2; i++) {
    iq_job job = {.on_done = wait_for, .user_data = &pair[1 - i]};
    assert_ok(test_submit(queue, 1, job, &pair[i]));
  }
  drain();
  assert_int_equal(deadlocks, 1);
  assert_int_equal(finish(pair[0]), IQ_OK);
  assert_int_equal(finish(pair[1]), IQ_OK);
}

TEST(a_callback_may_wait_for_a_request_that_ran_with_it) {
  test_gate.lockstep_limit = 2;
  open_queue(8);
  occupy_workers();
  iq_request *second;
  assert_ok(test_submit(queue, 1, (iq_job){.on_done = wait_for, .user_data = &second}, NULL));
  assert_ok(test_submit(queue, 2, counted, &second));
  assert_ok(test_submit(queue, 3, counted, NULL));
  drain();
  assert_int_equal(test_gate.largest_group, 2);
  assert_int_equal(deadlocks, 0);
  assert_int_equal(finish(second), IQ_OK);
}

static void count_follower(iq_request *request, void *counter) {
  (void)request;
  *(atomic_size_t *)counter += iq_callback_has_follower();
}

// Frees both workers with two pairs waiting. The second pair may be split between them.
static size_t followers_beside(iq_callback *second) {
  atomic_size_t followers = 0;
  test_gate.started = 0;
  occupy_workers();
  for (int i = 0; i < 4; i++) {
    iq_job job = {.on_done = i % 2 ? second : count_follower, .user_data = &followers};
    assert_ok(test_submit(queue, i, job, NULL));
  }
  drain();
  return followers;
}

TEST(a_callback_knows_whether_it_is_called_again_at_once) {
  test_gate.lockstep_limit = 2;
  open_queue(8);
  assert_in_range(followers_beside(count_follower), 1, 2);
  assert_int_equal(followers_beside(count_call), 0);
  assert_false(iq_callback_has_follower());
}

// Frees both workers with `count` requests waiting, and returns the largest group that they take.
static size_t group_for(size_t count, size_t limit) {
  test_gate.lockstep_limit = limit;
  test_gate.started = 0;
  test_gate.largest_group = 0;
  test_gate.closed = true;
  iq_request *blockers[WORKERS];
  for (size_t i = 0; i < WORKERS; i++) {
    assert_ok(test_submit(queue, 0, counted, &blockers[i]));
    test_await(&test_gate.started, i + 1);
  }
  // The second blocker is still outstanding when the first worker chooses.
  for (size_t i = 1; i < count; i++) {
    assert_ok(test_submit(queue, 1, counted, NULL));
  }
  iq_request_cancel(blockers[0]);
  assert_int_equal(finish(blockers[0]), IQ_CANCELLED);
  while (test_gate.started == WORKERS) {
    test_sleep(1e-4);
  }
  size_t group = test_gate.started - WORKERS;
  drain();
  iq_request_release(blockers[1]);
  return group;
}

TEST(a_worker_takes_only_its_share) {
  open_queue(32);
  assert_int_equal(group_for(2, 4), 1);
  assert_int_equal(group_for(4, 4), 2);
  assert_int_equal(group_for(20, 4), 4);
  assert_int_equal(group_for(20, 3), 3);
  assert_int_equal(group_for(20, 1), 1);
}

static void record_turn(iq_request *request, void *turn) {
  (void)request;
  *(size_t *)turn = calls++;
}

static void hold_worker(iq_request *request, void *until_calls) {
  (void)request;
  while (calls < *(size_t *)until_calls) {
    test_sleep(1e-4);
  }
}

TEST(requests_start_in_order_across_queues) {
  open_queue(0);
  iq_queue *other;
  assert_ok(iq_queue_create(model, 0, &other));
  size_t turns[8];
  size_t count = IQ_COUNT_OF(turns);
  test_gate.closed = true;
  assert_ok(test_submit(queue, 1, (iq_job){.on_done = hold_worker, .user_data = &count}, NULL));
  for (size_t i = 0; i < count; i++) {
    iq_job job = {.on_done = record_turn, .user_data = &turns[i]};
    assert_ok(test_submit(i % 3 ? queue : other, 1, job, NULL));
  }
  iq_queue_release(other);
  drain();
  for (size_t i = 0; i < count; i++) {
    assert_int_equal(turns[i], i);
  }
}

static void release_everything(iq_request *request, void *own) {
  iq_queue_release(own);
  iq_request_release(request);
  calls++;
}

TEST(a_callback_may_release_everything) {
  iq_queue *own;
  assert_ok(iq_queue_create(model, 0, &own));
  iq_model_release(model);
  model = NULL;
  test_gate.closed = true;
  iq_request *request;
  assert_ok(
      test_submit(own, 1, (iq_job){.on_done = release_everything, .user_data = own}, &request));
  assert_ok(test_submit(own, 2, counted, &request));
  test_gate.closed = false;
  test_await(&test_gate.released, 1);
  assert_int_equal(calls, 2);
  assert_true(test_has_answer(request, 2));
  iq_request_release(request);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
  setenv("INFERQ_THREADS", "2", 1);
  const struct CMUnitTest tests[] = {
      CASE(a_full_queue_refuses_without_calling_back),
      CASE(inputs_are_copied_and_results_are_kept),
      CASE(shared_inputs_are_read_in_place),
      CASE(unwanted_requests_end_while_every_worker_is_busy),
      CASE(a_running_request_can_be_cancelled),
      CASE(wait_any_finds_the_first_of_two_queues),
      CASE(the_descriptor_counts_completions),
      CASE(a_callback_keeps_its_slot_against_other_submitters),
      CASE(a_callback_cannot_wait_for_itself),
      CASE(the_last_worker_is_never_blocked),
      CASE(callbacks_that_wait_for_each_other_are_parted),
      CASE(a_callback_may_wait_for_a_request_that_ran_with_it),
      CASE(a_callback_knows_whether_it_is_called_again_at_once),
      CASE(a_worker_takes_only_its_share),
      CASE(requests_start_in_order_across_queues),
      CASE(a_callback_may_release_everything),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
