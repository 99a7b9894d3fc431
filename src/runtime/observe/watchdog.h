// Finds runs that stay in one step, and callbacks that do not return.
#pragma once

#include "runtime/model.h"

// A run or a callback, from iq_activity_begin to iq_activity_end. They nest. Set the first two
// fields and zero the rest.
typedef struct iq_activity {
  const iq_model *model; // may be null for a callback
  bool is_callback;
  _Atomic(const iq_node *) step;
  struct iq_activity *outer;
  struct iq_thread_record *record;
  const struct iq_thread_identity *thread;
  int64_t traced_from;
  // The watchdog's own.
  const iq_node *seen_step;
  int64_t stalled_for;
  bool is_seen;
  bool is_reported;
} iq_activity;

// Each is one compare-and-swap on the thread's own cache line.
void iq_activity_begin(iq_activity *activity);
void iq_activity_end(iq_activity *activity);

// For the upkeep thread, which has slept for `elapsed` nanoseconds since its last call. Reports new
// stalls, and returns whether any thread is active.
bool iq_watchdog_inspect(int64_t elapsed);

// How often the upkeep thread should inspect, in nanoseconds, or 0 if the watchdog is off.
int64_t iq_watchdog_period(void);
