// What the parts of `inferq bench` share.
#pragma once

#include "histogram.h"
#include "workload.h"

// A trial goes on until it has lasted `seconds` and made `count` requests.
typedef struct plan {
  double seconds;
  size_t count;
  size_t depth; // 0 for the queue's own choice
  double rate;  // requests a second; 0 to submit whenever the queue has room
  bool sync;
  bool share_inputs;
  bool warms_up;
  bool ends_on_whole_round; // the count is a multiple of the depth, or of the sets if they are more
  bool times_each_set;
} plan;

typedef struct trial {
  plan asked;
  size_t depth; // 0 for blocking runs
  size_t count;
  size_t unsent;      // planned requests that were given up, because the rate was far too high
  bool is_overloaded; // it fell behind its rate
  double seconds;
  histogram *latency;
  histogram *queued;
  histogram *running;
  histogram *sets; // the latency of each set of inputs, or null
} trial;

// ---- measure.c ----

size_t default_depth(const workload *work);
trial measure(const workload *work, plan asked);
void release_trial(trial *found);

static inline double throughput(const trial *found) {
  return (double)found->count / found->seconds;
}

// ---- bench.c ----

void print_trial(const trial *found, const char *device); // which may be null

// ---- bench_json.c ----

void print_json_report(const options *given, const workload *work, double load_seconds,
                       const trial *trials, size_t count);

// ---- app_model.c and app_report.c: as benchmark_app would ----

// Prints the steps from reading to compiling. `batch_axes` gets an axis or -1 for each input, and
// the caller frees it.
workload load_for_app(const options *given, int **out_batch_axes);
void print_app_step(int number, const char *remark); // which may be null
void print_app_time(const char *action, double seconds);
void bench_as_app(const options *given);
