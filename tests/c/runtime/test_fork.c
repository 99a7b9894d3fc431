// Forks and exits while requests are in flight.
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "parallel/parallel.h"
#include "support/gated_model.h"

enum {
  DEPTH = 4
};

static iq_model *model;
static iq_queue *queue;
static iq_request *inherited;
static struct pollfd watch = {.events = POLLIN};

static void expect_of_child(bool (*body)(void), void (*leave)(int)) {
  fflush(NULL);
  pid_t child = fork();
  if (child == 0) {
    alarm((unsigned)TEST_PATIENCE);
    leave(body() ? 0 : 1);
  }
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
}

static bool can_fill_the_queue(void) {
  test_gate.closed = false;
  iq_request *request = NULL;
  bool works = true;
  for (int i = 0; i < DEPTH; i++) {
    iq_request_release(request);
    works = test_code(test_try_submit(queue, i, (iq_job){0}, &request)) == IQ_OK && works;
  }
  works = works && test_code(iq_queue_wait_all(queue, IQ_FOREVER)) == IQ_OK &&
          test_has_answer(request, DEPTH - 1);
  iq_request_release(request);
  return works;
}

static bool starts_afresh(void) {
  iq_request_cancel(inherited);
  return test_code(iq_request_wait(inherited, IQ_FOREVER)) == IQ_OK &&
         iq_status_code(iq_request_status(inherited)) == IQ_CANCELLED && can_fill_the_queue() &&
         poll(&watch, 1, 0) == 1;
}

TEST(a_child_leaves_the_parents_requests_alone) {
  test_skip_without_fork();
  assert_ok(iq_queue_descriptor(queue, &watch.fd));
  test_gate.closed = true;
  for (int i = 0; i < DEPTH; i++) {
    assert_ok(test_submit(queue, 5, (iq_job){0}, i == 0 ? &inherited : NULL));
  }
  test_await(&test_gate.started, (size_t)iq_pool_size());
  expect_of_child(starts_afresh, _exit);
  assert_int_equal(poll(&watch, 1, 0), 0);
  test_gate.closed = false;
  assert_ok(iq_queue_wait_all(queue, TEST_PATIENCE));
  assert_true(test_has_answer(inherited, 5));
  iq_request_release(inherited);
}

static atomic_bool stopping;

static void resubmit(iq_request *request, void *unused) {
  (void)request;
  (void)unused;
  if (!stopping) {
    test_code(test_submit(queue, 1, (iq_job){.on_done = resubmit}, NULL));
  }
}

static bool keep_busy(void) {
  bool accepted = true;
  for (int i = 0; i < DEPTH; i++) {
    accepted = accepted && !test_code(test_submit(queue, 1, (iq_job){.on_done = resubmit}, NULL));
  }
  return accepted;
}

static bool works_and_leaves_work_in_flight(void) {
  iq_input input = {NULL, IQ_I64, 1, (int64_t[]){1}, (int64_t[]){1}};
  iq_tensor *output;
  return iq_parallel_width(2) == 2 &&
         test_code(iq_model_run(model, &(iq_job){&input, 1}, &output)) == IQ_OK &&
         can_fill_the_queue() && keep_busy();
}

TEST(a_fork_at_any_moment_works_and_so_does_an_exit) {
  test_skip_without_fork();
  assert_true(keep_busy());
  for (int i = 0; i < 20; i++) {
    expect_of_child(works_and_leaves_work_in_flight, exit);
  }
  stopping = true;
  assert_ok(iq_queue_wait_all(queue, TEST_PATIENCE));
}

static int set_up(void **state) {
  (void)state;
  model = test_gated_model();
  assert_ok(iq_queue_create(model, DEPTH, &queue));
  return 0;
}

static int tear_down(void **state) {
  (void)state;
  iq_queue_release(queue);
  iq_model_release(model);
  return 0;
}

int main(void) {
  setenv("INFERQ_THREADS", "2", 1);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_child_leaves_the_parents_requests_alone),
      cmocka_unit_test(a_fork_at_any_moment_works_and_so_does_an_exit),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
