// A run that several waiting requests, or several blocking calls, share on one lane. A thread of
// the lanes carries it, so that any of them can leave while it goes on.
#pragma once

#include "devices/batching/batch.h"
#include "runtime/model.h"

// A request or a blocking call, as one that may be joined. Guarded by the scheduler's lock.
typedef struct iq_rider {
  iq_portion portion;
  struct iq_joined_run *joined; // that it is in, or null
  size_t index;                 // there
} iq_rider;

// It starts zeroed but for the batch's lock, and serves for one run after another.
typedef struct iq_joined_run {
  struct iq_joined_run *next; // of the lanes, while it runs
  const iq_model *model;
  const iq_model *variant;
  bool has_callers; // and no requests
  size_t staying;
  int64_t expected;   // the nanoseconds that it should take at most, going by recent runs
  int64_t suspect_at; // 0 until a rider leaves
  iq_code reason;     // for which the last rider has stopped the run
  iq_stop stop;
  iq_run run;
  iq_interval time;
  iq_rider *riders[IQ_MOST_JOINED]; // null for those that have left
  iq_batch batch;
} iq_joined_run;

// The variant is on a fleet. Needs no lock.
iq_rider iq_rider_for(const iq_model *variant, const iq_view *inputs);

// Whether others may join it on this member of the fleet.
bool iq_rider_may_lead(const iq_rider *rider, const iq_model *variant, int member);

// Runs it on the calling thread, without the lock. Its batch is to be closed after the riders have
// got off.
void iq_joined_run_execute(iq_joined_run *joined);

// ---- The scheduler's lock is held for these ----

// With a first rider that may lead. It comes to nothing unless another is added.
void iq_joined_run_start(iq_joined_run *joined, const iq_model *model, const iq_model *variant,
                         int member, iq_rider *first);

// For a rider of the same variant. False if it does not fit.
bool iq_joined_run_add(iq_joined_run *joined, iq_rider *rider);

// Whether the rider has left, so that it can end at once. None can while the inputs are being
// copied. The last one stays, which keeps the model alive, and stops the run instead.
bool iq_rider_leave(iq_rider *rider, iq_code reason);

// A rider that has left may have brought an input on which the device hangs. This stops a run that
// has gone on for too long since, so that the others run alone. True if it is to be called again.
bool iq_joined_run_watch(iq_joined_run *joined);

// For each that has stayed to the end. Gives its own run the results, or the last rider's reason.
// False if the joined run failed: the rider must then run alone, to find out whose fault that was.
bool iq_rider_get_off(iq_rider *rider, iq_run *own);
