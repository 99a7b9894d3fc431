#include "runtime/schedule/scheduler.h"

#include <stdlib.h>

#include "base/memory/buffer.h"
#include "base/os/clock.h"
#include "base/os/handle.h"
#include "base/os/thread.h"
#include "base/sizes.h"
#include "parallel/pool.h"
#include "runtime/observe/watchdog.h"
#include "runtime/schedule/lanes.h"
#include "runtime/schedule/waiter.h"

enum {
  LOCK_ATTEMPTS = 100,       // the lock is held for far less time than sleeping on it takes
  QUICK_NANOSECONDS = 10000, // about what a sleep and a wake-up cost
  SWEEP_NANOSECONDS = 5000000,
  SWEEP_REST = 20,      // a long run queue is swept less often, for at most a twentieth of the time
  BURST_REQUESTS = 512, // so many may leave megabytes behind in the heap
  // A group's next steps are awaited for at most this part of its time, within these bounds.
  PATIENCE_SHARE = 8,
  LEAST_PATIENCE_NANOSECONDS = 100000,
  LONGEST_PATIENCE_NANOSECONDS = 2000000,
  PATIENCE_STEP_NANOSECONDS = 20000,
};

// What iq_scheduler_unlock has to do.
typedef struct chores {
  size_t sleeper_count;
  iq_event *sleepers[IQ_MAX_LOCKSTEP];
  iq_request *finished;
  iq_queue *dead;
} chores;

// The requests that one thread has taken, and how far it is with their callbacks.
typedef struct group {
  iq_request **requests;
  size_t count;
  size_t index;
  bool on_worker;
  iq_lanes *on_lanes;
} group;

static struct { // NOLINT(clang-analyzer-optin.performance.Padding)
  _Alignas(IQ_ALIGNMENT) iq_mutex lock;
  iq_run_queue waiting;
  iq_request_list ending; // need only their completion, from any thread of ours
  size_t backlog;
  size_t slots_taken; // by requests for the pool
  size_t unfinished;
  size_t expected; // next steps of the sequences whose last steps have just ended
  int64_t expected_until;
  bool needs_sweeps; // a waiting request may have a deadline or a token
  chores chores;
  _Alignas(IQ_ALIGNMENT) iq_event sweeper_alarm;
  atomic_bool has_sweeper;
} scheduler;

static unsigned generation;
static _Thread_local group *in_callback;

// ---- The lock ----

static void serve(void);

void iq_scheduler_lock(void) {
  for (int attempt = 0; attempt < LOCK_ATTEMPTS; attempt++) {
    if (iq_mutex_try_lock(&scheduler.lock)) {
      return;
    }
    iq_pause();
    iq_pause();
  }
  iq_mutex_lock(&scheduler.lock);
}

static void free_queue(iq_queue *queue) {
  iq_handle_close(queue->descriptor);
  iq_model_release(queue->model);
  free(queue);
}

void iq_scheduler_unlock(void) {
  size_t backlog = scheduler.waiting.count + scheduler.ending.count;
  bool backlog_grew = backlog > scheduler.backlog;
  if (backlog != scheduler.backlog) {
    scheduler.backlog = backlog;
    iq_pool_set_backlog(backlog, serve);
  }
  chores due = scheduler.chores;
  scheduler.chores = (chores){0};
  iq_mutex_unlock(&scheduler.lock);
  if (backlog_grew) {
    iq_pool_wake();
  }
  for (size_t i = 0; i < due.sleeper_count; i++) {
    iq_event_wake(due.sleepers[i]);
  }
  for (iq_request *next; due.finished; due.finished = next) {
    next = due.finished->next;
    iq_request_release(due.finished);
  }
  for (iq_queue *next; due.dead; due.dead = next) {
    next = due.dead->next_dead;
    free_queue(due.dead);
  }
}

void iq_scheduler_signal(iq_event *event) {
  chores *due = &scheduler.chores;
  if (due->sleeper_count == IQ_COUNT_OF(due->sleepers)) {
    iq_event_set(event);
  } else if (iq_event_mark(event)) {
    due->sleepers[due->sleeper_count++] = event;
  }
}

// ---- Slots ----

iq_request *iq_scheduler_current(void) {
  return in_callback ? in_callback->requests[in_callback->index] : NULL;
}

bool iq_scheduler_has_follower(void) {
  const group *own = in_callback;
  return own && own->index + 1 < own->count &&
         own->requests[own->index + 1]->on_done == own->requests[own->index]->on_done;
}

size_t iq_scheduler_unfinished(void) {
  return scheduler.unfinished;
}

static void take_slot(iq_request *request) {
  iq_queue *queue = request->queue;
  queue->slots_taken++;
  atomic_store_explicit(&queue->may_be_full, queue->slots_taken == queue->depth,
                        memory_order_relaxed);
  queue->unfinished++;
  scheduler.unfinished++;
  scheduler.slots_taken += !request->model->lanes;
  request->holds_slot = true;
}

static void free_slot(iq_request *request) {
  request->queue->slots_taken -= request->holds_slot;
  scheduler.slots_taken -= request->holds_slot && !request->model->lanes;
  request->holds_slot = false;
}

void iq_scheduler_want_sweeps(void) {
  if (!scheduler.needs_sweeps) {
    scheduler.needs_sweeps = true;
    iq_scheduler_signal(&scheduler.sweeper_alarm);
  }
}

static iq_run_queue *run_queue_of(const iq_request *request) {
  return request->model->lanes ? iq_lanes_run_queue(request->model->lanes) : &scheduler.waiting;
}

// Whether it is a step of a sequence that gains from lockstep.
static bool is_step(const iq_request *request) {
  return request->outputs.state && request->lockstep_limit > 1;
}

bool iq_scheduler_admit(iq_request *request) {
  iq_queue *queue = request->queue;
  iq_request *current = iq_scheduler_current();
  if (current && current->queue == queue) {
    free_slot(current);
  }
  if (queue->slots_taken == queue->depth) {
    return false;
  }
  take_slot(request);
  iq_run_queue_add(run_queue_of(request), request);
  if (request->stop.deadline || request->stop.token) {
    iq_scheduler_want_sweeps();
  }
  if (request->model->lanes) {
    iq_lanes_dispatch(request->model->lanes);
  } else {
    scheduler.expected -= scheduler.expected > 0 && is_step(request);
  }
  return true;
}

bool iq_scheduler_run_here(iq_request *request) {
  bool has_worker = scheduler.slots_taken < scheduler.ending.count + (size_t)iq_pool_size();
  if (in_callback || scheduler.waiting.count > 0 || !has_worker ||
      request->queue->slots_taken == request->queue->depth) {
    return false;
  }
  take_slot(request);
  iq_scheduler_unlock();
  iq_pool_enter();
  iq_request_execute(&request, 1);
  iq_pool_leave();
  iq_scheduler_lock();
  iq_request_list_append(&scheduler.ending, request);
  return true;
}

void iq_scheduler_drop(iq_request *request, iq_code reason) {
  if (request->generation != generation || (!request->is_waiting && !request->rider.joined)) {
    return;
  }
  if (request->is_waiting) {
    iq_run_queue_remove(run_queue_of(request), request);
  } else {
    // To try again, or else to watch the run that it has left.
    iq_scheduler_want_sweeps();
    if (!iq_rider_leave(&request->rider, reason)) {
      return;
    }
  }
  request->dropped = reason;
  iq_request_list_append(&scheduler.ending, request);
  iq_scheduler_signal(&scheduler.sweeper_alarm);
}

void iq_scheduler_retire(iq_queue *queue) {
  queue->is_released = true;
  if (queue->unfinished == 0) {
    queue->next_dead = scheduler.chores.dead;
    scheduler.chores.dead = queue;
  }
}

bool iq_scheduler_stand_aside(void) {
  group *own = in_callback;
  for (size_t i = own->index + 1; i < own->count; i++) {
    iq_request_list_append(&scheduler.ending, own->requests[i]);
    iq_scheduler_signal(&scheduler.sweeper_alarm);
  }
  own->count = own->index + 1;
  free_slot(own->requests[own->index]);
  iq_waiters_offer_slots(own->requests[own->index]->queue);
  return own->on_worker;
}

// ---- Running ----

static void finish(iq_request *request) {
  iq_queue *queue = request->queue;
  free_slot(request);
  queue->unfinished--;
  queue->finished++;
  queue->is_quick = request->ended - request->started < QUICK_NANOSECONDS;
  iq_run_queue_settle(&scheduler.waiting, request);
  if (--scheduler.unfinished == 0) {
    iq_run_queue_forgive(&scheduler.waiting);
  } else if (scheduler.unfinished >= BURST_REQUESTS) {
    iq_buffer_note_burst();
  }
  atomic_store_explicit(&request->done, true, memory_order_release);
  if (queue->descriptor != IQ_NO_HANDLE) {
    iq_notifier_raise(queue->descriptor);
  }
  iq_waiters_offer_slots(queue);
  iq_waiters_notify(request);
  request->next = scheduler.chores.finished;
  scheduler.chores.finished = request;
  if (queue->is_released) {
    iq_scheduler_retire(queue);
  }
}

static void call_back(group *taken, iq_request *request) {
  iq_activity activity = {request->model, .is_callback = true};
  in_callback = taken;
  iq_activity_begin(&activity);
  request->on_done(request, request->user_data);
  iq_activity_end(&activity);
  if (!in_callback) {
    // The callback forked, and this copy of the thread is no part of the child's pool.
    iq_thread_exit();
  }
  in_callback = NULL;
}

// Returns whether it has taken the lock.
static bool expect_next_steps(const group *taken) {
  const iq_request *first = taken->requests[0];
  int64_t patience = (first->ended - first->started) / PATIENCE_SHARE;
  if (patience < LEAST_PATIENCE_NANOSECONDS) {
    return false;
  }
  iq_scheduler_lock();
  scheduler.expected = first->ended < scheduler.expected_until ? scheduler.expected : 0;
  scheduler.expected += taken->count;
  scheduler.expected_until = first->ended + iq_min(patience, LONGEST_PATIENCE_NANOSECONDS);
  return true;
}

// Called with the lock, which it releases for the run and for each callback.
static void complete(group *taken) {
  // A request has no state once it has run.
  const bool are_steps = taken->on_worker && is_step(taken->requests[0]);
  iq_scheduler_unlock();
  iq_request_execute(taken->requests, taken->count);
  bool locked = are_steps && expect_next_steps(taken);
  for (taken->index = 0; taken->index < taken->count; taken->index++) {
    iq_request *request = taken->requests[taken->index];
    if (request->on_done && locked) {
      iq_scheduler_unlock();
    }
    if (request->on_done) {
      call_back(taken, request);
    }
    if (request->on_done || !locked) {
      iq_scheduler_lock();
    }
    locked = true;
    finish(request);
  }
}

void iq_scheduler_complete(iq_request **requests, size_t count) {
  complete(&(group){requests, count, .on_lanes = requests[0]->model->lanes});
}

iq_lanes *iq_scheduler_own_lanes(void) {
  return in_callback ? in_callback->on_lanes : NULL;
}

static bool take_ending(group *taken) {
  iq_request *first = scheduler.ending.first;
  taken->requests[0] = first ? iq_request_list_remove(&scheduler.ending, first) : NULL;
  taken->count = first != NULL;
  return first != NULL;
}

static bool only_steps_wait(void) {
  bool only = scheduler.waiting.count <= IQ_MAX_LOCKSTEP;
  for (iq_request *each = NULL; only && (each = iq_run_queue_next(&scheduler.waiting, each));) {
    only = is_step(each);
  }
  return only;
}

// Sequences come back one by one, as their callers choose the next tokens. A worker that took the
// first alone would read all the weights for it, and keep the others waiting. Returns whether the
// steps that wait should all run together, with idle workers as helpers.
static bool gather_steps(void) {
  if (!scheduler.expected_until || iq_nanoseconds() >= scheduler.expected_until) {
    scheduler.expected = 0;
    scheduler.expected_until = 0;
    return false;
  }
  while (scheduler.expected > 0 && scheduler.waiting.count > 0 &&
         scheduler.waiting.count < IQ_MAX_LOCKSTEP && scheduler.ending.count == 0 &&
         only_steps_wait() && iq_nanoseconds() < scheduler.expected_until) {
    iq_scheduler_unlock();
    iq_event_wait(&(iq_event){0}, iq_nanoseconds() + PATIENCE_STEP_NANOSECONDS);
    iq_scheduler_lock();
  }
  return only_steps_wait();
}

// Takes the request whose turn it is, and more of its model up to this worker's share of all
// outstanding.
static bool take_waiting(group *taken) {
  int64_t share = gather_steps() ? IQ_MAX_LOCKSTEP
                                 : iq_divide_up((int64_t)scheduler.slots_taken, iq_pool_size());
  taken->count = iq_run_queue_take(&scheduler.waiting, (size_t)iq_min(share, IQ_MAX_LOCKSTEP),
                                   taken->requests);
  return taken->count > 0 || take_ending(taken);
}

static void serve(void) {
  group taken = {(iq_request *[IQ_MAX_LOCKSTEP]){NULL}, .on_worker = true};
  iq_scheduler_lock();
  while (take_ending(&taken) || take_waiting(&taken)) {
    complete(&taken);
  }
  iq_scheduler_unlock();
}

// ---- The sweeper ----

// Drops a request that has expired or whose token is set.
static void drop_if_unwanted(iq_request *request) {
  iq_code reason = iq_stop_reason(&request->stop);
  if (reason != IQ_OK) {
    iq_scheduler_drop(request, reason);
  } else if (request->stop.deadline || request->stop.token) {
    scheduler.needs_sweeps = true;
  }
}

static void drop_unwanted(const iq_run_queue *run_queue) {
  for (iq_request *request = iq_run_queue_next(run_queue, NULL), *next; request; request = next) {
    next = iq_run_queue_next(run_queue, request);
    drop_if_unwanted(request);
  }
}

// Returns when to look again.
static int64_t sweep_lines(void) {
  int64_t start = iq_nanoseconds();
  scheduler.needs_sweeps = false;
  drop_unwanted(&scheduler.waiting);
  for (iq_lanes *lanes = NULL; (lanes = iq_lanes_next(lanes));) {
    drop_unwanted(iq_lanes_run_queue(lanes));
    iq_lanes_visit_joined(lanes, drop_if_unwanted);
    iq_lanes_dispatch(lanes);
  }
  return start + iq_max(SWEEP_NANOSECONDS, (iq_nanoseconds() - start) * SWEEP_REST);
}

// Workers may all be inside long runs, so promptness needs a thread of its own.
static void *sweep(void *unused) {
  (void)unused;
  int64_t next_sweep = 0;
  iq_request *only = NULL;
  for (group taken = {&only};;) {
    int64_t now = iq_nanoseconds();
    iq_scheduler_lock();
    if (scheduler.needs_sweeps && now >= next_sweep) {
      next_sweep = sweep_lines();
    }
    bool has_work = take_ending(&taken);
    if (has_work) {
      complete(&taken);
    }
    int64_t until = scheduler.needs_sweeps ? iq_max(next_sweep, now) : 0;
    iq_scheduler_unlock();
    if (!has_work) {
      iq_event_wait(&scheduler.sweeper_alarm, until);
    }
  }
  return NULL;
}

// ---- Starting, and starting again after a fork ----

unsigned iq_scheduler_generation(void) {
  return generation;
}

// The requests in flight are the parent's to complete. The child keeps none of this state, so the
// parent need not hold the lock across the fork.
static void forget_parent(void) {
  memset(&scheduler, 0, sizeof scheduler);
  iq_waiters_forget();
  in_callback = NULL;
  generation++;
}

__attribute__((constructor)) static void watch_for_forks(void) {
  iq_at_fork(NULL, NULL, forget_parent);
}

bool iq_scheduler_start(void) {
  if (!atomic_load(&scheduler.has_sweeper)) {
    iq_scheduler_lock();
    if (!atomic_load(&scheduler.has_sweeper)) {
      atomic_store(&scheduler.has_sweeper, iq_thread_start("inferq-sweeper", sweep, NULL));
    }
    iq_scheduler_unlock();
  }
  return atomic_load(&scheduler.has_sweeper);
}
