// The process's one run queue. One lock guards it, every queue and every waiter; no
// run, copy or callback happens under it. docs/scheduler.md gives the reasons.
#pragma once

#include "parallel/event.h"
#include "runtime/schedule/request.h"

struct iq_queue {
  iq_model *model;
  size_t depth;
  atomic_bool may_be_full; // false spares a look under the lock
  // Guarded by the lock.
  unsigned generation; // of the process that the counts belong to
  size_t slots_taken;
  size_t unfinished; // a request may have passed its slot on and still be in its callback
  size_t finished;
  iq_handle descriptor; // none until it is asked for
  bool is_quick;        // its last run took less time than a wake-up does
  bool is_released;
  iq_queue *next_dead;
};

// Starts the thread that ends unwanted requests, unless it is running. False if the system refuses.
bool iq_scheduler_start(void);

void iq_scheduler_lock(void);

// Also does what was put off while the lock was held: waking threads and freeing memory.
void iq_scheduler_unlock(void);

// Changes in the child of each fork. Needs no lock.
unsigned iq_scheduler_generation(void);

// The request whose callback the calling thread is in, or null. Needs no lock.
iq_request *iq_scheduler_current(void);

// Whether the callback that this thread is in is also the next that it will call. Needs no lock.
bool iq_scheduler_has_follower(void);

// ---- The lock is held for all of these ----

// Puts the request in the run queue if its queue has a slot for it, and takes over one reference.
bool iq_scheduler_admit(iq_request *request);

// If a worker could start the request at once, accepts it, takes over one reference and runs it on
// the calling thread, which leaves only its completion to the pool. Releases the lock meanwhile.
bool iq_scheduler_run_here(iq_request *request);

// Has a request completed without running, if it is still waiting, or leave its joined run.
void iq_scheduler_drop(iq_request *request, iq_code reason);

// Has the sweeper look at the waiting requests soon.
void iq_scheduler_want_sweeps(void);

// For a thread of a model's lanes: calls back requests that have ended, and finishes them. Releases
// the lock meanwhile.
void iq_scheduler_complete(iq_request **requests, size_t count);

// The lanes whose thread this is, if it is in a callback. Otherwise null.
iq_lanes *iq_scheduler_own_lanes(void);

// Frees the queue once nothing of it is unfinished.
void iq_scheduler_retire(iq_queue *queue);

// Sets the event, and wakes its thread once the lock is free.
void iq_scheduler_signal(iq_event *event);

// Called before the calling thread's callback blocks, so that it holds up nothing else: it gives up
// its slot and the requests that ran with its own. True if the thread is one of the pool's workers.
bool iq_scheduler_stand_aside(void);

// How many requests are accepted and not done.
size_t iq_scheduler_unfinished(void);
