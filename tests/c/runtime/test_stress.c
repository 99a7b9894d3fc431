// Every accepted request completes exactly once and no slot is lost, whatever several threads do.
#include <pthread.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "runtime/schedule/scheduler.h"
#include "support/gated_model.h"

enum {
  THREADS = 4,
  HELD = 4, // requests that a thread keeps to cancel, wait for and release later
};

typedef struct ticket {
  iq_queue *queue;
  struct ticket *follower; // submitted by the callback, if not null
  bool waits;              // the callback waits for its follower
  bool may_stop;
  int64_t value;
  bool accepted;
  atomic_int calls;
} ticket;

typedef struct player {
  test_random random;
  ticket *tickets;
  iq_queue *own_queue;
  iq_token *token;
  iq_request *held[HELD];
} player;

static size_t steps;
static iq_model *models[2];
static iq_queue *queues[3];
static atomic_size_t models_made = IQ_COUNT_OF(models);
static atomic_size_t faults;
static atomic_size_t outcomes[IQ_SYSTEM_ERROR + 1];

static void expect(bool condition) {
  faults += !condition;
}

static void expect_code(iq_code code, iq_code allowed) {
  expect(code == IQ_OK || code == allowed);
}

static void on_done(iq_request *request, void *user_data) {
  ticket *own = user_data;
  iq_code code = iq_status_code(iq_request_status(request));
  outcomes[code]++;
  if (code == IQ_CANCELLED || code == IQ_TIMED_OUT) {
    expect(own->may_stop && !iq_request_output(request, 0));
  } else {
    expect(own->value == TEST_POISON ? code == IQ_INVALID_ARGUMENT
                                     : test_has_answer(request, own->value));
  }
  own->calls++;
  ticket *follower = own->follower;
  if (follower) {
    iq_job job = {.on_done = on_done, .user_data = follower};
    iq_request *next;
    code = test_code(test_submit(follower->queue, follower->value, job, &next));
    expect_code(code, follower->queue == own->queue ? IQ_OK : IQ_WOULD_DEADLOCK);
    follower->accepted = code == IQ_OK;
    if (next && own->waits) {
      expect_code(test_code(iq_request_wait(next, IQ_FOREVER)), IQ_WOULD_DEADLOCK);
    }
    iq_request_release(next);
  }
}

static bool one_in(player *self, uint64_t odds) {
  return test_random_below(&self->random, odds) == 0;
}

static iq_queue *shared_queue(player *self) {
  return queues[test_random_below(&self->random, IQ_COUNT_OF(queues))];
}

static void submit(player *self, ticket *own, iq_request **place) {
  own->queue = one_in(self, 4) ? self->own_queue : shared_queue(self);
  own->value = one_in(self, 10) ? TEST_POISON : own - self->tickets;
  if (one_in(self, 5)) {
    own->follower = own + 1;
    own->follower->queue = shared_queue(self);
    own->waits = one_in(self, 4);
  }
  iq_job job = {.on_done = on_done, .user_data = own};
  job.timeout = one_in(self, 5) ? (double)test_random_below(&self->random, 50) * 1e-6 : 0;
  job.priority = (iq_priority)((int)test_random_below(&self->random, 3) - 1);
  job.token = one_in(self, 5) ? self->token : NULL;
  place = one_in(self, 3) ? NULL : place;
  own->may_stop = job.timeout > 0 || job.token || place;
  if (place) {
    iq_request_release(*place);
  }
  iq_code code;
  if (one_in(self, 20)) {
    code = test_code(iq_queue_submit(own->queue, &job, place));
    expect(code == IQ_INVALID_ARGUMENT);
  } else if (one_in(self, 3)) {
    code = test_code(test_try_submit(own->queue, own->value, job, place));
    expect_code(code, IQ_QUEUE_FULL);
  } else {
    code = test_code(test_submit(own->queue, own->value, job, place));
    expect_code(code, job.timeout > 0 ? IQ_TIMED_OUT : IQ_OK);
  }
  own->accepted = code == IQ_OK;
}

static void wait_for_any(player *self) {
  iq_request *requests[HELD];
  size_t count = 0;
  for (size_t i = 0; i < HELD; i++) {
    requests[count] = self->held[i];
    count += self->held[i] != NULL;
  }
  size_t index = 0;
  if (count) {
    expect(test_code(iq_request_wait_any(requests, count, TEST_PATIENCE, &index)) == IQ_OK &&
           iq_request_is_done(requests[index]));
  }
}

// Now and then with a model of its own, which goes when the queue's last request does.
static void replace_own_queue(player *self) {
  iq_queue_release(self->own_queue);
  bool is_fresh = one_in(self, 4);
  iq_model *model = is_fresh ? test_gated_model() : iq_model_retain(models[one_in(self, 2)]);
  models_made += is_fresh;
  expect(test_code(iq_queue_create(model, 3, &self->own_queue)) == IQ_OK);
  iq_model_release(model);
}

static void observe(player *self) {
  char *text;
  expect(test_code(iq_metrics_text(&text)) == IQ_OK);
  free(text);
  expect_code(test_code(one_in(self, 2) ? iq_trace_start() : iq_trace_stop(NULL)),
              IQ_INVALID_ARGUMENT);
}

static void ignore_stall(const iq_stall *stall, void *unused) {
  (void)unused;
  expect(*stall->message);
}

static void meddle(player *self, iq_request *request) {
  if (request && one_in(self, 4)) {
    iq_request_cancel(request);
  }
  if (request && one_in(self, 8)) {
    expect_code(test_code(iq_request_wait(request, 1e-5)), IQ_TIMED_OUT);
  }
  if (one_in(self, 10)) {
    wait_for_any(self);
  }
  if (one_in(self, 10)) {
    iq_token_set(self->token, one_in(self, 2));
  }
  if (one_in(self, 50)) {
    expect_code(test_code(iq_queue_wait_all(shared_queue(self), 1e-4)), IQ_TIMED_OUT);
  }
  if (one_in(self, 50)) {
    replace_own_queue(self);
  }
  if (one_in(self, 2000)) {
    observe(self);
  }
}

static void *play(void *argument) {
  player *self = argument;
  for (size_t step = 0; step < steps; step++) {
    iq_request **place = &self->held[test_random_below(&self->random, HELD)];
    submit(self, &self->tickets[2 * step], place);
    meddle(self, *place);
  }
  for (size_t i = 0; i < HELD; i++) {
    iq_request_release(self->held[i]);
  }
  iq_queue_release(self->own_queue);
  iq_token_release(self->token);
  return NULL;
}

static void check_slots(iq_queue *queue) {
  test_gate.closed = true;
  for (size_t i = 0; i < iq_queue_depth(queue); i++) {
    assert_ok(test_try_submit(queue, 1, (iq_job){0}, NULL));
  }
  assert_error(test_try_submit(queue, 1, (iq_job){0}, NULL), IQ_QUEUE_FULL, "");
  test_gate.closed = false;
  assert_ok(iq_queue_wait_all(queue, TEST_PATIENCE));
}

static void wait_until_idle(void) {
  for (size_t unfinished = 1; unfinished;) {
    test_sleep(1e-3);
    iq_scheduler_lock();
    unfinished = iq_scheduler_unfinished();
    iq_scheduler_unlock();
  }
}

TEST(every_request_completes_exactly_once) {
  // Most steps have a request accepted, so this gives over a million.
  steps = test_is_full_size() ? 320000 : 6000;
  // So short that the watchdog looks at the threads all the time.
  iq_watchdog_set(1e-3, ignore_stall, NULL);
  test_gate.lockstep_limit = 3;
  models[0] = test_gated_model();
  models[1] = test_gated_model();
  static const size_t depths[] = {1, 4, 16};
  for (size_t i = 0; i < IQ_COUNT_OF(queues); i++) {
    assert_ok(iq_queue_create(models[i % 2], depths[i], &queues[i]));
  }
  player players[THREADS];
  pthread_t threads[THREADS];
  for (size_t i = 0; i < THREADS; i++) {
    players[i] = (player){{i}, calloc(2 * steps, sizeof(ticket))};
    assert_ok(iq_queue_create(models[0], 3, &players[i].own_queue));
    assert_ok(iq_token_create(&players[i].token));
    assert_int_equal(pthread_create(&threads[i], NULL, play, &players[i]), 0);
  }
  for (size_t i = 0; i < THREADS; i++) {
    pthread_join(threads[i], NULL);
  }
  wait_until_idle();
  size_t accepted = 0;
  for (size_t i = 0; i < THREADS; i++) {
    for (size_t j = 0; j < 2 * steps; j++) {
      assert_int_equal(players[i].tickets[j].calls, players[i].tickets[j].accepted);
      accepted += players[i].tickets[j].accepted;
    }
    free(players[i].tickets);
  }
  print_message("%zu requests\n", accepted);
  assert_true(accepted >= (test_is_full_size() ? 1000000 : steps));
  assert_int_equal(faults, 0);
  assert_true(outcomes[IQ_OK] && outcomes[IQ_CANCELLED] && outcomes[IQ_TIMED_OUT] &&
              outcomes[IQ_INVALID_ARGUMENT]);
  for (size_t i = 0; i < IQ_COUNT_OF(queues); i++) {
    check_slots(queues[i]);
    iq_queue_release(queues[i]);
  }
  iq_model_release(models[0]);
  iq_model_release(models[1]);
  test_await(&test_gate.released, models_made);
}

int main(void) {
  setenv("INFERQ_THREADS", "3", 0);
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_request_completes_exactly_once)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
