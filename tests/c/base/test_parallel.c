// parallel_for and the count of busy threads, on a pool of four workers.
#include <pthread.h>
#include <stdlib.h>

#include "base/memory/buffer.h"
#include "base/memory/workspace.h"
#include "base/sizes.h"
#include "parallel/pool.h"
#include "support/gated_model.h"

enum {
  WORKERS = 4,
  MAX_TASKS = 100
};

typedef struct tally {
  int limit;
  int runs[MAX_TASKS]; // plain, so that ThreadSanitizer checks the join
  atomic_bool slot_in_use[WORKERS];
} tally;

static atomic_size_t faults;

static void count_task(void *context, size_t index, int slot) {
  tally *own = context;
  if (slot < 0 || slot >= own->limit || atomic_exchange(&own->slot_in_use[slot], true)) {
    faults++;
    return;
  }
  own->runs[index]++;
  if (index == MAX_TASKS - 2) {
    test_sleep(1e-4); // long enough for the caller to fall asleep
  }
  own->slot_in_use[slot] = false;
}

static void *fork_many_times(void *seed) {
  for (int round = 0; round < 2000; round++) {
    tally own = {1 + (int)test_random_below(seed, WORKERS)};
    size_t count = test_random_below(seed, MAX_TASKS + 1);
    iq_pool_enter();
    iq_parallel_for(own.limit, count, count_task, &own);
    iq_pool_leave();
    for (size_t i = 0; i < MAX_TASKS; i++) {
      faults += own.runs[i] != (i < count);
    }
  }
  return NULL;
}

TEST(each_task_runs_once_in_a_slot_of_its_own) {
  fork_many_times(&(test_random){1});
  pthread_t other;
  assert_int_equal(pthread_create(&other, NULL, fork_many_times, &(test_random){2}), 0);
  fork_many_times(&(test_random){3});
  pthread_join(other, NULL);
  assert_int_equal(faults, 0);
}

// The pool settles a moment after the threads that it counts have changed.
static void await_width(int width) {
  for (int i = 0; i < TEST_PATIENCE * 1000 && iq_parallel_width(WORKERS + 1) != width; i++) {
    test_sleep(1e-3);
  }
  assert_int_equal(iq_parallel_width(WORKERS + 1), width);
}

static void meet(void *arrived, size_t index, int slot) {
  (void)index;
  (void)slot;
  ++*(atomic_int *)arrived;
  for (int i = 0; i < TEST_PATIENCE * 1000 && *(atomic_int *)arrived < WORKERS; i++) {
    test_sleep(1e-3);
  }
  faults += *(atomic_int *)arrived != WORKERS;
}

TEST(sleeping_workers_come_to_help) {
  await_width(WORKERS);
  test_sleep(0.01);
  atomic_int arrived = 0;
  iq_parallel_for(WORKERS, WORKERS, meet, &arrived);
  assert_int_equal(faults, 0);
}

typedef struct meeting {
  size_t scratch_bytes;
  atomic_int arrived;
} meeting;

static void mark_scratch_and_meet(void *context, size_t index, int slot) {
  meeting *at = context;
  char *scratch = slot > 0 ? memset(iq_helper_scratch(), slot, at->scratch_bytes) : NULL;
  meet(&at->arrived, index, slot);
  faults += scratch && ((uintptr_t)scratch % IQ_ALIGNMENT != 0 || scratch[0] != slot ||
                        scratch[at->scratch_bytes - 1] != slot);
}

static void stay_with_the_caller(void *done, size_t index, int slot) {
  (void)index;
  test_sleep(1e-3);
  faults += slot != 0;
  ++*(atomic_int *)done;
}

TEST(helpers_bring_their_own_scratch_or_stay_away) {
  size_t large = 4 << 20;
  for (size_t bytes = 64; bytes <= large; bytes *= 4) {
    await_width(WORKERS);
    iq_parallel_for_with_scratch(WORKERS, WORKERS, bytes, mark_scratch_and_meet, &(meeting){bytes});
  }
  await_width(WORKERS);
  iq_workspaces_trim();
  iq_buffer_set_limit(large / 2);
  atomic_int done = 0;
  iq_parallel_for_with_scratch(WORKERS, 20, large, stay_with_the_caller, &done);
  iq_buffer_set_limit(0);
  assert_int_equal(done, 20);
  assert_int_equal(faults, 0);
}

static void *run_blocking(void *model) {
  iq_input input = {NULL, IQ_I64, 1, (int64_t[]){1}, (int64_t[]){1}};
  iq_tensor *output;
  faults += test_code(iq_model_run(model, &(iq_job){&input, 1}, &output)) != IQ_OK;
  iq_tensor_release(output);
  return NULL;
}

TEST(blocking_callers_displace_helpers_but_not_requests) {
  iq_model *model = test_gated_model();
  test_gate.closed = true;
  pthread_t callers[WORKERS];
  for (int i = 0; i < WORKERS; i++) {
    await_width(WORKERS - i);
    assert_int_equal(pthread_create(&callers[i], NULL, run_blocking, model), 0);
    test_await(&test_gate.started, (size_t)i + 1);
  }
  iq_queue *queue;
  assert_ok(iq_queue_create(model, 0, &queue));
  assert_ok(test_submit(queue, 1, (iq_job){0}, NULL));
  test_await(&test_gate.started, WORKERS + 1);
  test_gate.closed = false;
  for (int i = 0; i < WORKERS; i++) {
    pthread_join(callers[i], NULL);
  }
  assert_ok(iq_queue_wait_all(queue, TEST_PATIENCE));
  iq_queue_release(queue);
  iq_model_release(model);
  await_width(WORKERS);
  assert_int_equal(faults, 0);
}

static atomic_size_t helped_tasks;

// The caller's first task fills the pool with requests, and sees them all start while the helpers
// still have nearly endless tasks before them.
static void submit_or_dawdle(void *queue, size_t index, int slot) {
  if (slot == 0 && index == 0) {
    while (helped_tasks < WORKERS) {
      test_sleep(1e-3);
    }
    for (int i = 0; i < WORKERS; i++) {
      assert_ok(test_submit(queue, 1, (iq_job){0}, NULL));
    }
    test_await(&test_gate.started, WORKERS);
  } else if (slot != 0) {
    helped_tasks++;
    test_sleep(1e-3);
  }
}

TEST(helpers_leave_for_waiting_requests) {
  iq_model *model = test_gated_model();
  iq_queue *queue;
  assert_ok(iq_queue_create(model, 0, &queue));
  test_gate.started = 0;
  test_gate.closed = true;
  await_width(WORKERS);
  iq_parallel_for(WORKERS, 1000000, submit_or_dawdle, queue);
  test_gate.closed = false;
  assert_ok(iq_queue_wait_all(queue, TEST_PATIENCE));
  iq_queue_release(queue);
  iq_model_release(model);
}

int main(void) {
  setenv("INFERQ_THREADS", "4", 1);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_task_runs_once_in_a_slot_of_its_own),
      cmocka_unit_test(sleeping_workers_come_to_help),
      cmocka_unit_test(helpers_bring_their_own_scratch_or_stay_away),
      cmocka_unit_test(blocking_callers_displace_helpers_but_not_requests),
      cmocka_unit_test(helpers_leave_for_waiting_requests),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
