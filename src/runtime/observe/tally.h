// Counts and recent timings of one model's requests. Threads write to different tallies where they
// can, and never wait; a reader adds them up.
#pragma once

#include <stdatomic.h>

#include "base/sizes.h"
#include "inferq.h"

enum {
  IQ_RECENT_RUNS = 1024,
  IQ_RECENT_CPU_SAMPLES = 128,
  IQ_MOST_TALLIES = 8,
};

// A run's wall time, and either its wait or its CPU time. A reader may see parts of two samples.
typedef struct iq_sample {
  _Atomic int64_t ended;
  _Atomic float run_seconds;
  _Atomic float other_seconds;
} iq_sample;

// A zeroed tally is empty.
typedef struct iq_tally {
  _Alignas(IQ_ALIGNMENT) atomic_size_t run_count;
  atomic_size_t cpu_count;
  _Atomic int64_t next_cpu_sample;
  _Atomic uint64_t queue_nanoseconds;
  _Atomic uint64_t run_nanoseconds;
  _Atomic uint64_t succeeded;
  _Atomic uint64_t failed;
  _Atomic uint64_t timed_out;
  _Atomic uint64_t cancelled;
  iq_sample runs[IQ_RECENT_RUNS];
  iq_sample cpu[IQ_RECENT_CPU_SAMPLES];
} iq_tally;

// On the clock of iq_nanoseconds.
typedef struct iq_interval {
  int64_t started;
  int64_t ended;
} iq_interval;

void iq_tally_add_outcome(iq_tally *tally, iq_code code);
void iq_tally_add_run(iq_tally *tally, int64_t waited, iq_interval run);

// Reading a thread's CPU time is a system call, so only some runs are measured. The first function
// returns the reading for the second, or a negative number if this run is not one of them.
int64_t iq_tally_start_cpu(iq_tally *tally, int64_t now);
int64_t iq_tally_stop_cpu(int64_t reading);
void iq_tally_add_cpu(iq_tally *tally, int64_t nanoseconds, iq_interval run);

// Adds to the counts and totals, and sets the percentiles.
void iq_tallies_read(const iq_tally *tallies, size_t count, iq_statistics *statistics);
