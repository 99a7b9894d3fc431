#include "runtime/schedule/lanes.h"

#include <stdlib.h>

#include "parallel/pool.h"
#include "runtime/execute.h"
#include "runtime/schedule/routing.h"
#include "runtime/schedule/scheduler.h"

enum {
  LOOK_NANOSECONDS = 5000000 // how often a blocking call that waits looks at its deadline
};

// A thread that waits: a blocking caller for a lane, or one of the lanes' own for a request.
typedef struct sleeper {
  struct sleeper *next;
  iq_run *run;         // a caller's own
  iq_request *request; // that a thread of the lanes has been given
  bool is_served;
  iq_event woken;
} sleeper;

struct iq_lanes {
  size_t total;
  size_t route_count;
  unsigned generation; // of the process that the rest belongs to
  bool is_listed;
  bool is_released;
  bool is_callers_turn;
  iq_lanes *next;
  iq_run_queue run_queue;
  sleeper *callers; // the oldest first
  size_t caller_count;
  sleeper *idle; // the newest first
  size_t threads;
  size_t starting; // of those
  size_t blocked;
  iq_route routes[];
};

static struct {
  iq_lanes *first;
  unsigned generation;
} used;

static iq_lanes **first_used(void) {
  if (used.generation != iq_scheduler_generation()) {
    used.first = NULL;
    used.generation = iq_scheduler_generation();
  }
  return &used.first;
}

iq_lanes *iq_lanes_next(const iq_lanes *lanes) {
  return lanes ? lanes->next : *first_used();
}

// The child of a fork has none of the parent's threads and runs.
static void lock_lanes(iq_lanes *lanes) {
  iq_scheduler_lock();
  if (lanes->generation != iq_scheduler_generation()) {
    *lanes = (iq_lanes){lanes->total, lanes->route_count, iq_scheduler_generation()};
    for (size_t i = 0; i < lanes->route_count; i++) {
      lanes->routes[i].busy = 0;
    }
  }
  if (!lanes->is_listed) {
    lanes->is_listed = true;
    lanes->next = *first_used();
    used.first = lanes;
  }
}

iq_lanes *iq_lanes_create(const iq_fleet *fleet) {
  iq_lanes *lanes = calloc(1, sizeof *lanes + fleet->count * sizeof(iq_route));
  for (size_t i = 0; lanes && i < fleet->count; i++) {
    lanes->routes[lanes->route_count++].lane_count = fleet->specs[i].lanes;
    lanes->total += (size_t)fleet->specs[i].lanes;
  }
  return lanes;
}

// ---- Handing out lanes ----

static void *serve(void *argument);

static bool add_thread(iq_lanes *lanes) {
  bool started = iq_thread_start("inferq-lane", serve, lanes);
  lanes->threads += started;
  lanes->starting += started;
  return started;
}

// Starts one if that is allowed. It dispatches when it arrives.
static bool expects_thread(iq_lanes *lanes) {
  return lanes->starting > 0 || (lanes->threads < lanes->total && add_thread(lanes));
}

static void seat(iq_lanes *lanes, sleeper **link, int member, int64_t now) {
  sleeper *chosen = *link;
  *link = chosen->next;
  chosen->run->member = member;
  chosen->run->lane = iq_route_enter(&lanes->routes[member], now);
  chosen->is_served = true;
  iq_scheduler_signal(&chosen->woken);
}

static void seat_caller(iq_lanes *lanes, size_t place, int member, int64_t now) {
  sleeper **link = &lanes->callers;
  for (; place > 0; place--) {
    link = &(*link)->next;
  }
  lanes->caller_count--;
  seat(lanes, link, member, now);
}

static void seat_request(iq_lanes *lanes, size_t place, int member, int64_t now) {
  iq_request *request = iq_run_queue_next(&lanes->run_queue, NULL);
  for (; place > 0; place--) {
    request = iq_run_queue_next(&lanes->run_queue, request);
  }
  lanes->idle->request = iq_run_queue_remove(&lanes->run_queue, request);
  lanes->idle->run = &request->run;
  seat(lanes, &lanes->idle, member, now);
}

// Callers and requests take turns at the front, so that neither kind starves the other.
static bool dispatch_one(iq_lanes *lanes) {
  size_t callers = lanes->caller_count;
  size_t requests = lanes->run_queue.count;
  int64_t now = iq_nanoseconds();
  int member;
  size_t place;
  if (!iq_routes_choose(lanes->routes, lanes->route_count, now, &member, &place)) {
    return false;
  }
  if (place >= callers + requests) {
    iq_scheduler_want_sweeps();
    return false;
  }
  bool is_caller = lanes->is_callers_turn ? place < callers : place >= requests;
  if (is_caller) {
    seat_caller(lanes, lanes->is_callers_turn ? place : place - requests, member, now);
  } else if (lanes->idle) {
    seat_request(lanes, lanes->is_callers_turn ? place - callers : place, member, now);
  } else if (expects_thread(lanes) || place >= callers) {
    return false;
  } else {
    // Every thread is busy, and one may be in a callback that is this very caller.
    seat_caller(lanes, place, member, now);
  }
  lanes->is_callers_turn = !is_caller;
  return true;
}

void iq_lanes_dispatch(iq_lanes *lanes) {
  while (lanes->caller_count + lanes->run_queue.count > 0 && dispatch_one(lanes)) {
  }
}

static void vacate(iq_lanes *lanes, const iq_run *run) {
  iq_route_leave(&lanes->routes[run->member], run->lane, iq_status_code(run->status),
                 iq_nanoseconds());
}

// ---- Queued requests ----

// The lane is free again before the callback, which may want it for a blocking call.
static void *serve(void *argument) {
  iq_lanes *lanes = argument;
  iq_scheduler_lock();
  lanes->starting--;
  while (!lanes->is_released) {
    sleeper self = {lanes->idle};
    lanes->idle = &self;
    iq_lanes_dispatch(lanes);
    iq_scheduler_unlock();
    iq_event_wait(&self.woken, 0);
    if (self.request) {
      iq_request_execute(&self.request, 1);
    }
    iq_scheduler_lock();
    if (self.request) {
      vacate(lanes, self.run);
      iq_lanes_dispatch(lanes);
      iq_scheduler_complete(self.request);
    }
  }
  bool is_last = --lanes->threads == 0;
  iq_scheduler_unlock();
  if (is_last) {
    free(lanes);
  }
  return NULL; // NOLINT(clang-analyzer-core.StackAddressEscape): whoever woke it has unlinked it
}

bool iq_lanes_start(iq_lanes *lanes) {
  lock_lanes(lanes);
  bool has_thread = lanes->threads > 0 || add_thread(lanes);
  iq_scheduler_unlock();
  return has_thread;
}

void iq_lanes_release(iq_lanes *lanes) {
  if (!lanes) {
    return;
  }
  lock_lanes(lanes);
  iq_lanes **link = first_used();
  while (*link != lanes) {
    link = &(*link)->next;
  }
  *link = lanes->next;
  lanes->is_released = true;
  for (sleeper *next; lanes->idle; lanes->idle = next) {
    next = lanes->idle->next;
    iq_scheduler_signal(&lanes->idle->woken);
  }
  bool has_threads = lanes->threads > 0;
  iq_scheduler_unlock();
  if (!has_threads) {
    free(lanes);
  }
}

iq_run_queue *iq_lanes_run_queue(iq_lanes *lanes) {
  return &lanes->run_queue;
}

bool iq_lanes_block(iq_lanes *lanes) {
  bool leaves_one = lanes->blocked + 1 < lanes->total;
  lanes->blocked += leaves_one;
  return leaves_one;
}

void iq_lanes_unblock(iq_lanes *lanes) {
  lanes->blocked--;
}

// ---- Blocking calls ----

static sleeper **link_to(iq_lanes *lanes, const sleeper *caller) {
  sleeper **link = &lanes->callers;
  while (*link != caller) {
    link = &(*link)->next;
  }
  return link;
}

// A caller's own function may fork. The child's run is then cancelled, and holds nothing there.
static iq_code await_lane(iq_lanes *lanes, iq_run *run) {
  unsigned generation = iq_scheduler_generation();
  sleeper self = {.run = run};
  lock_lanes(lanes);
  *link_to(lanes, NULL) = &self;
  lanes->caller_count++;
  iq_lanes_dispatch(lanes);
  iq_code reason = IQ_OK;
  while (!self.is_served && reason == IQ_OK) {
    iq_scheduler_unlock();
    iq_event_wait(&self.woken, iq_nanoseconds() + LOOK_NANOSECONDS);
    reason = iq_stop_reason(run->stop);
    if (generation != iq_scheduler_generation()) {
      return IQ_CANCELLED; // NOLINT(clang-analyzer-core.StackAddressEscape): the list is void
    }
    iq_scheduler_lock();
    iq_lanes_dispatch(lanes);
  }
  if (!self.is_served) {
    *link_to(lanes, &self) = self.next;
    lanes->caller_count--;
  }
  iq_scheduler_unlock();
  return self.is_served ? IQ_OK : reason; // NOLINT(clang-analyzer-core.StackAddressEscape)
}

void iq_lanes_run(const iq_model *model, const iq_model *variant, iq_run *run) {
  unsigned generation = iq_scheduler_generation();
  int64_t called = iq_nanoseconds();
  iq_code reason = await_lane(model->lanes, run);
  if (reason != IQ_OK) {
    run->status = iq_stop_error(reason);
    iq_model_count_dropped(model, reason);
    return;
  }
  iq_model_execute(model, variant, &run, 1, &called);
  if (generation == iq_scheduler_generation()) {
    iq_scheduler_lock();
    vacate(model->lanes, run);
    iq_lanes_dispatch(model->lanes);
    iq_scheduler_unlock();
  }
}

uint64_t iq_lanes_count_runs(const iq_lanes *lanes, size_t member) {
  iq_scheduler_lock();
  uint64_t runs = lanes->routes[member].runs;
  iq_scheduler_unlock();
  return runs;
}

size_t iq_lanes_count(const iq_lanes *lanes) {
  return lanes->total;
}
