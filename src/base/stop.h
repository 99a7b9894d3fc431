// The reasons for which a run gives up early. A zeroed iq_stop never fires.
#pragma once

#include <stdatomic.h>

#include "base/os/clock.h"
#include "base/status.h"

// Asks a function of the caller's, now and then and on the caller's thread, whether to stop.
typedef struct iq_poller {
  iq_poll *should_stop;
  void *user_data;
  const void *thread;
  atomic_bool *cancelled;
  int64_t next;
} iq_poller;

typedef struct iq_stop {
  atomic_bool cancelled;
  const atomic_bool *token; // may be null
  int64_t deadline;         // on the clock of iq_nanoseconds; 0 for none
  iq_poller *poller;        // may be null
} iq_stop;

// The poller must last as long as the stop is used.
void iq_poller_start(iq_poller *poller, iq_stop *stop, iq_poll *should_stop, void *user_data);
void iq_poller_tick(iq_poller *poller);

// IQ_OK, IQ_CANCELLED or IQ_TIMED_OUT. Cheap enough to ask between tiles.
static inline iq_code iq_stop_reason(const iq_stop *stop) {
  if (stop->poller) {
    iq_poller_tick(stop->poller);
  }
  if (atomic_load_explicit(&stop->cancelled, memory_order_relaxed) ||
      (stop->token && atomic_load_explicit(stop->token, memory_order_relaxed))) {
    return IQ_CANCELLED;
  }
  return stop->deadline && iq_nanoseconds() > stop->deadline ? IQ_TIMED_OUT : IQ_OK;
}

// Null for IQ_OK.
static inline iq_status *iq_stop_error(iq_code reason) {
  if (reason == IQ_OK) {
    return NULL;
  }
  return iq_error(reason, "the request %s", reason == IQ_CANCELLED ? "was cancelled" : "timed out");
}
