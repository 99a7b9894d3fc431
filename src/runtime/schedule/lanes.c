#include "runtime/schedule/lanes.h"

#include <stdlib.h>

#include "base/os/clock.h"
#include "base/os/thread.h"
#include "parallel/pool.h"
#include "runtime/execute.h"
#include "runtime/schedule/routing.h"
#include "runtime/schedule/scheduler.h"

enum {
  LOOK_NANOSECONDS = 5000000, // how often a blocking call that waits looks at its deadline
  // A lane passes over so many that do not fit its batch, which bounds the time under the lock.
  MOST_MISFITS = 256,
};

// A thread that waits: a blocking caller for a lane, or one of the lanes' own for a request.
typedef struct sleeper {
  struct sleeper *next;
  iq_run *run; // a caller's own
  bool is_served;
  iq_event woken;
  // For a thread of the lanes.
  iq_request *request;   // that it has been given to run alone
  iq_joined_run *joined; // its own, which it has been given if `run` is that one's
  // For a caller.
  const iq_model *model;
  const iq_model *variant;
  iq_rider rider;
  bool is_answered; // by a joined run, at this time
  iq_interval time;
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
  iq_joined_run *running;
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

static iq_request *request_of(iq_rider *rider) {
  return (iq_request *)((char *)rider - offsetof(iq_request, rider));
}

static sleeper *caller_of(iq_rider *rider) {
  return (sleeper *)((char *)rider - offsetof(sleeper, rider));
}

// Gives the first idle thread its own joined run, which has been filled.
static void seat_joined(iq_lanes *lanes, bool has_callers, int member, int64_t now) {
  iq_joined_run *joined = lanes->idle->joined;
  joined->has_callers = has_callers;
  joined->expected = lanes->routes[member].slowest * joined->batch.items;
  joined->next = lanes->running;
  lanes->running = joined;
  lanes->idle->run = &joined->run;
  seat(lanes, &lanes->idle, member, now);
}

// Takes the later callers that fit out of the list, and says whether there were any.
static bool join_callers(iq_lanes *lanes, sleeper *first, int member) {
  iq_joined_run *joined = lanes->idle->joined;
  iq_joined_run_start(joined, first->model, first->variant, member, &first->rider);
  sleeper **link = &first->next;
  for (int misfits = 0; *link && misfits < MOST_MISFITS && !iq_batch_is_full(&joined->batch);) {
    if ((*link)->variant == first->variant && iq_joined_run_add(joined, &(*link)->rider)) {
      *link = (*link)->next;
      lanes->caller_count--;
    } else {
      link = &(*link)->next;
      misfits++;
    }
  }
  return first->rider.joined != NULL;
}

// The same for the later requests of its priority.
static bool join_requests(iq_lanes *lanes, iq_request *first, int member) {
  iq_joined_run *joined = lanes->idle->joined;
  iq_joined_run_start(joined, first->model, iq_request_variant(first), member, &first->rider);
  int misfits = 0;
  for (iq_request *each = first->next, *next;
       each && misfits < MOST_MISFITS && !iq_batch_is_full(&joined->batch); each = next) {
    next = each->next;
    if (each->variant == first->variant && iq_stop_reason(&each->stop) == IQ_OK &&
        iq_joined_run_add(joined, &each->rider)) {
      iq_run_queue_remove(&lanes->run_queue, each);
    } else {
      misfits++;
    }
  }
  return first->rider.joined != NULL;
}

// False if it is left for a thread that is starting, to be joined there.
static bool seat_caller(iq_lanes *lanes, size_t place, int member, int64_t now) {
  sleeper **link = &lanes->callers;
  for (; place > 0; place--) {
    link = &(*link)->next;
  }
  sleeper *caller = *link;
  bool may_lead = caller->next && iq_rider_may_lead(&caller->rider, caller->variant, member);
  if (may_lead && !lanes->idle && expects_thread(lanes)) {
    return false;
  }
  lanes->caller_count--;
  if (may_lead && lanes->idle && join_callers(lanes, caller, member)) {
    *link = caller->next;
    seat_joined(lanes, true, member, now);
  } else {
    seat(lanes, link, member, now);
  }
  return true;
}

static void seat_request(iq_lanes *lanes, size_t place, int member, int64_t now) {
  iq_request *request = iq_run_queue_next(&lanes->run_queue, NULL);
  for (; place > 0; place--) {
    request = iq_run_queue_next(&lanes->run_queue, request);
  }
  bool is_joined = request->next &&
                   iq_rider_may_lead(&request->rider, iq_request_variant(request), member) &&
                   iq_stop_reason(&request->stop) == IQ_OK && join_requests(lanes, request, member);
  iq_run_queue_remove(&lanes->run_queue, request);
  if (is_joined) {
    seat_joined(lanes, false, member, now);
    return;
  }
  lanes->idle->request = request;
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
  bool is_seated = true;
  if (is_caller) {
    is_seated = seat_caller(lanes, lanes->is_callers_turn ? place : place - requests, member, now);
  } else if (lanes->idle) {
    seat_request(lanes, lanes->is_callers_turn ? place - callers : place, member, now);
  } else {
    // Every thread may be busy, and one may be in a callback that is this very caller.
    is_seated = !expects_thread(lanes) && place < callers && seat_caller(lanes, place, member, now);
  }
  lanes->is_callers_turn = is_seated ? !is_caller : lanes->is_callers_turn;
  return is_seated;
}

void iq_lanes_dispatch(iq_lanes *lanes) {
  while (lanes->caller_count + lanes->run_queue.count > 0 && dispatch_one(lanes)) {
  }
}

static void vacate(iq_lanes *lanes, const iq_run *run, size_t requests) {
  iq_route *route = &lanes->routes[run->member];
  iq_route_leave(route, run->lane, iq_status_code(run->status), iq_nanoseconds());
  iq_route_count(route, requests);
}

// ---- Joined runs ----

// In both of these, a rider that must run again goes back to the front.
static void let_callers_off(iq_lanes *lanes, const iq_joined_run *joined) {
  for (size_t i = joined->batch.count; i-- > 0;) {
    sleeper *caller = joined->riders[i] ? caller_of(joined->riders[i]) : NULL;
    if (caller && iq_rider_get_off(&caller->rider, caller->run)) {
      caller->time = joined->time;
      caller->is_served = caller->is_answered = true;
      iq_scheduler_signal(&caller->woken);
    } else if (caller) {
      caller->next = lanes->callers;
      lanes->callers = caller;
      lanes->caller_count++;
    }
  }
}

// Returns how many have their outcome, and puts them just before `end`, in order.
static size_t let_requests_off(iq_lanes *lanes, const iq_joined_run *joined, iq_request **end) {
  size_t count = 0;
  for (size_t i = joined->batch.count; i-- > 0;) {
    iq_request *request = joined->riders[i] ? request_of(joined->riders[i]) : NULL;
    if (request && iq_rider_get_off(&request->rider, &request->run)) {
      *(end - ++count) = request;
    } else if (request) {
      iq_run_queue_put_back(&lanes->run_queue, request);
    }
  }
  return count;
}

// Called without the lock, and returns with it.
static void carry_joined(iq_lanes *lanes, iq_joined_run *joined) {
  iq_request *room[IQ_MOST_JOINED];
  size_t count = 0;
  iq_joined_run_execute(joined);
  iq_scheduler_lock();
  iq_joined_run **link = &lanes->running;
  while (*link != joined) {
    link = &(*link)->next;
  }
  *link = joined->next;
  if (joined->has_callers) {
    let_callers_off(lanes, joined);
  } else {
    count = let_requests_off(lanes, joined, room + IQ_MOST_JOINED);
  }
  vacate(lanes, &joined->run, joined->batch.count);
  iq_lanes_dispatch(lanes);
  iq_scheduler_unlock();
  iq_status_free(joined->run.status);
  iq_batch_close(&joined->batch);
  iq_request **ended = room + IQ_MOST_JOINED - count;
  for (size_t i = 0; i < count; i++) {
    iq_request_end_joined(ended[i], joined->time, count);
  }
  iq_scheduler_lock();
  if (count > 0) {
    iq_scheduler_complete(ended, count);
  }
}

void iq_lanes_visit_joined(const iq_lanes *lanes, void (*visit)(iq_request *request)) {
  for (iq_joined_run *joined = lanes->running; joined; joined = joined->next) {
    if (iq_joined_run_watch(joined)) {
      iq_scheduler_want_sweeps();
    }
    for (size_t i = 0; !joined->has_callers && i < joined->batch.count; i++) {
      if (joined->riders[i]) {
        visit(request_of(joined->riders[i]));
      }
    }
  }
}

// ---- Queued requests ----

// Called without the lock, and returns with it. The lane is free again before the callback, which
// may want it for a blocking call.
static void carry_alone(iq_lanes *lanes, iq_request *request) {
  iq_request_execute(&request, 1);
  iq_scheduler_lock();
  vacate(lanes, &request->run, 1);
  iq_lanes_dispatch(lanes);
  iq_scheduler_complete(&request, 1);
}

static void *serve(void *argument) {
  iq_lanes *lanes = argument;
  iq_joined_run joined = {0};
  iq_scheduler_lock();
  lanes->starting--;
  while (!lanes->is_released) {
    sleeper self = {lanes->idle, .joined = &joined};
    lanes->idle = &self;
    iq_lanes_dispatch(lanes);
    iq_scheduler_unlock();
    iq_event_wait(&self.woken, 0);
    if (self.request) {
      carry_alone(lanes, self.request);
    } else if (self.run) {
      carry_joined(lanes, &joined);
    } else {
      iq_scheduler_lock();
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

// Whether a caller that has a reason to stop is out of the list, or out of its joined run.
static bool gives_up(iq_lanes *lanes, sleeper *self, iq_code reason) {
  if (self->rider.joined) {
    return iq_rider_leave(&self->rider, reason);
  }
  *link_to(lanes, self) = self->next;
  lanes->caller_count--;
  return true;
}

// A caller's own function may fork. The child's run is then cancelled, and holds nothing there.
static iq_code await_lane(iq_lanes *lanes, sleeper *self) {
  unsigned generation = iq_scheduler_generation();
  lock_lanes(lanes);
  *link_to(lanes, NULL) = self;
  lanes->caller_count++;
  iq_lanes_dispatch(lanes);
  iq_code reason = IQ_OK;
  while (!self->is_served && (reason == IQ_OK || !gives_up(lanes, self, reason))) {
    iq_scheduler_unlock();
    iq_event_wait(&self->woken, iq_nanoseconds() + LOOK_NANOSECONDS);
    reason = reason ? reason : iq_stop_reason(self->run->stop);
    if (generation != iq_scheduler_generation()) {
      return IQ_CANCELLED;
    }
    iq_scheduler_lock();
    if (self->rider.joined) {
      iq_joined_run_watch(self->rider.joined);
    }
    iq_lanes_dispatch(lanes);
  }
  iq_scheduler_unlock();
  return self->is_served ? IQ_OK : reason;
}

// NOLINTBEGIN(clang-analyzer-core.StackAddressEscape): the wait ends with the caller unlinked
void iq_lanes_run(const iq_model *model, const iq_model *variant, iq_run *run) {
  unsigned generation = iq_scheduler_generation();
  int64_t called = iq_nanoseconds();
  sleeper self = {.run = run, .model = model, .variant = variant};
  self.rider = run->reports ? self.rider : iq_rider_for(variant, run->inputs);
  iq_code reason = await_lane(model->lanes, &self);
  if (reason != IQ_OK) {
    run->status = iq_stop_error(reason);
    iq_model_count_dropped(model, reason);
    return;
  }
  if (self.is_answered) {
    iq_model_count_run(model, run, self.time.started - called, self.time);
    return;
  }
  iq_model_execute(model, variant, &run, 1, &called);
  if (generation == iq_scheduler_generation()) {
    iq_scheduler_lock();
    vacate(model->lanes, run, 1);
    iq_lanes_dispatch(model->lanes);
    iq_scheduler_unlock();
  }
}
// NOLINTEND(clang-analyzer-core.StackAddressEscape)

void iq_lanes_count_runs(const iq_lanes *lanes, size_t member, iq_device_report *report) {
  iq_scheduler_lock();
  report->runs = lanes->routes[member].runs;
  report->requests = lanes->routes[member].requests;
  iq_scheduler_unlock();
}
