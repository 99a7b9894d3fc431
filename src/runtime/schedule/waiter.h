// Threads that wait for a slot, a request or a whole queue. The scheduler's lock is held for all of
// these functions.
#pragma once

#include "runtime/schedule/scheduler.h"

// Exactly one of the three aims is set.
typedef struct iq_wait {
  iq_request *to_admit; // is admitted by whoever frees a slot
  const iq_queue *to_empty;
  iq_request *const *any_of;
  size_t any_count;
  int64_t deadline; // 0 for none
  bool spins;       // the wait is likely to be shorter than a wake-up
} iq_wait;

// Releases the lock and waits. Returns IQ_OK, IQ_TIMED_OUT or IQ_WOULD_DEADLOCK, without the lock.
iq_code iq_waiter_block(const iq_wait *wait);

// Gives the queue's free slots to the submitters that have waited longest.
void iq_waiters_offer_slots(const iq_queue *queue);

// Ends the waits that the request's completion satisfies.
void iq_waiters_notify(const iq_request *request);

// For the child of a fork, where the waiting threads do not exist.
void iq_waiters_forget(void);

// The error for an outcome of iq_waiter_block, or null. Needs no lock.
iq_status *iq_waiter_error(iq_code outcome);
