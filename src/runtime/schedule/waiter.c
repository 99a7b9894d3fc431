#include "runtime/schedule/waiter.h"

#include "parallel/pool.h"
#include "runtime/schedule/lanes.h"

// On the waiting thread's stack.
typedef struct waiter {
  const iq_wait *wait;
  struct waiter *next;
  bool in_callback;
  bool on_worker;
  iq_lanes *on_lanes;
  iq_code outcome;
  iq_event ended;
} waiter;

static struct {
  waiter *oldest;
  size_t callbacks;
  size_t workers;
} blocked;

// The link that points to `target`, which may be null for the end of the list.
static waiter **link_to(const waiter *target) {
  waiter **link = &blocked.oldest;
  while (*link && *link != target) {
    link = &(*link)->next;
  }
  return link;
}

static void end_wait(waiter **link, iq_code outcome) {
  waiter *self = *link;
  *link = self->next;
  blocked.callbacks -= self->in_callback;
  blocked.workers -= self->on_worker;
  if (self->on_lanes) {
    iq_lanes_unblock(self->on_lanes);
  }
  self->outcome = outcome;
  iq_scheduler_signal(&self->ended);
}

// Nothing can finish if every worker is blocked, or every unfinished request is in a blocked
// callback. The wait that began last is then refused.
static void break_deadlock(void) {
  bool no_worker = blocked.workers > 0 && blocked.workers == (size_t)iq_pool_start();
  bool no_request = blocked.callbacks > 0 && blocked.callbacks == iq_scheduler_unfinished();
  if (!no_worker && !no_request) {
    return;
  }
  waiter **newest = NULL;
  for (waiter **link = &blocked.oldest; *link; link = &(*link)->next) {
    newest = (no_worker ? (*link)->on_worker : (*link)->in_callback) ? link : newest;
  }
  if (newest) {
    end_wait(newest, IQ_WOULD_DEADLOCK);
  }
}

iq_code iq_waiter_block(const iq_wait *wait) {
  if (wait->deadline && wait->deadline <= iq_nanoseconds()) {
    iq_scheduler_unlock();
    return IQ_TIMED_OUT;
  }
  waiter self = {wait, .in_callback = iq_scheduler_current() != NULL};
  self.on_lanes = iq_scheduler_own_lanes();
  if (self.on_lanes && !iq_lanes_block(self.on_lanes)) {
    iq_scheduler_unlock();
    return IQ_WOULD_DEADLOCK;
  }
  self.on_worker = self.in_callback && iq_scheduler_stand_aside();
  for (size_t i = 0; i < wait->any_count; i++) {
    wait->any_of[i]->is_awaited = true;
  }
  *link_to(NULL) = &self;
  blocked.callbacks += self.in_callback;
  blocked.workers += self.on_worker;
  break_deadlock();
  iq_scheduler_unlock();
  bool ended = wait->spins ? iq_event_await(&self.ended, (iq_spin){0}, wait->deadline)
                           : iq_event_wait(&self.ended, wait->deadline);
  if (!ended) {
    iq_scheduler_lock();
    waiter **link = link_to(&self);
    if (*link) {
      end_wait(link, IQ_TIMED_OUT);
    }
    iq_scheduler_unlock();
  }
  return self.outcome; // NOLINT(clang-analyzer-core.StackAddressEscape): end_wait has unlinked it
}

void iq_waiters_offer_slots(const iq_queue *queue) {
  for (waiter **link = &blocked.oldest; *link && queue->slots_taken < queue->depth;) {
    iq_request *request = (*link)->wait->to_admit;
    if (request && request->queue == queue) {
      request->submitted = iq_nanoseconds();
      iq_scheduler_admit(request);
      end_wait(link, IQ_OK);
    } else {
      link = &(*link)->next;
    }
  }
}

static bool is_satisfied(const iq_wait *wait, const iq_request *request) {
  for (size_t i = 0; request->is_awaited && i < wait->any_count; i++) {
    if (wait->any_of[i] == request) {
      return true;
    }
  }
  return wait->to_empty == request->queue && request->queue->unfinished == 0;
}

void iq_waiters_notify(const iq_request *request) {
  for (waiter **link = &blocked.oldest; *link;) {
    if (is_satisfied((*link)->wait, request)) {
      end_wait(link, IQ_OK);
    } else {
      link = &(*link)->next;
    }
  }
  break_deadlock();
}

void iq_waiters_forget(void) {
  memset(&blocked, 0, sizeof blocked);
}

iq_status *iq_waiter_error(iq_code outcome) {
  if (outcome == IQ_WOULD_DEADLOCK) {
    return iq_error(outcome, "a callback would wait for work that cannot finish until it returns; "
                             "wait on another thread, or use a deeper queue");
  }
  return outcome == IQ_OK ? NULL : iq_error(outcome, "the wait timed out");
}
