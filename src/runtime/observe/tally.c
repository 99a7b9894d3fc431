#include "runtime/observe/tally.h"

#include <math.h>
#include <stdlib.h>

#include "base/os/clock.h"

#define RECENT_NANOSECONDS (60 * IQ_SECOND)

enum {
  // Two system calls in this time cost a few hundredths of a percent.
  CPU_SAMPLE_NANOSECONDS = 10000000
};

#define ADD(counter, amount) atomic_fetch_add_explicit(&(counter), (amount), memory_order_relaxed)
#define PUT(field, value) atomic_store_explicit(&(field), (value), memory_order_relaxed)
#define GET(field) atomic_load_explicit(&(field), memory_order_relaxed)

void iq_tally_add_outcome(iq_tally *tally, iq_code code) {
  ADD(*(code == IQ_OK          ? &tally->succeeded
        : code == IQ_TIMED_OUT ? &tally->timed_out
        : code == IQ_CANCELLED ? &tally->cancelled
                               : &tally->failed),
      1);
}

static void put_sample(iq_sample *sample, iq_interval run, int64_t other) {
  PUT(sample->run_seconds, (float)(run.ended - run.started) * 1e-9F);
  PUT(sample->other_seconds, (float)other * 1e-9F);
  PUT(sample->ended, run.ended);
}

void iq_tally_add_run(iq_tally *tally, int64_t waited, iq_interval run) {
  put_sample(&tally->runs[ADD(tally->run_count, 1) % IQ_RECENT_RUNS], run, waited);
  ADD(tally->run_nanoseconds, (uint64_t)(run.ended - run.started));
  if (waited > 0) {
    ADD(tally->queue_nanoseconds, (uint64_t)waited);
  }
}

int64_t iq_tally_start_cpu(iq_tally *tally, int64_t now) {
  if (now < GET(tally->next_cpu_sample)) {
    return -1;
  }
  PUT(tally->next_cpu_sample, now + CPU_SAMPLE_NANOSECONDS);
  return iq_thread_nanoseconds();
}

int64_t iq_tally_stop_cpu(int64_t reading) {
  return reading < 0 ? reading : iq_thread_nanoseconds() - reading;
}

void iq_tally_add_cpu(iq_tally *tally, int64_t nanoseconds, iq_interval run) {
  if (nanoseconds >= 0) {
    put_sample(&tally->cpu[ADD(tally->cpu_count, 1) % IQ_RECENT_CPU_SAMPLES], run, nanoseconds);
  }
}

// ---- Reading ----

typedef struct ring {
  const iq_sample *samples;
  size_t unread; // the newest such sample is the one before this number
} ring;

typedef struct recent {
  size_t count;
  float run_seconds[IQ_RECENT_RUNS];
  float other_seconds[IQ_RECENT_RUNS];
} recent;

// The newest `size` samples of all the rings, which have that many each.
static void gather(ring *rings, size_t count, size_t size, recent *out_recent) {
  int64_t cutoff = iq_max(iq_nanoseconds() - RECENT_NANOSECONDS, 0);
  for (out_recent->count = 0; out_recent->count < size; out_recent->count++) {
    ring *newest = NULL;
    int64_t latest = cutoff;
    for (ring *each = rings; each < rings + count; each++) {
      int64_t ended = each->unread ? GET(each->samples[(each->unread - 1) % size].ended) : 0;
      newest = ended > latest ? each : newest;
      latest = iq_max(latest, ended);
    }
    if (!newest) {
      return;
    }
    const iq_sample *sample = &newest->samples[--newest->unread % size];
    out_recent->run_seconds[out_recent->count] = GET(sample->run_seconds);
    out_recent->other_seconds[out_recent->count] = GET(sample->other_seconds);
  }
}

static int compare(const void *a, const void *b) {
  return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static double percentile(const float *sorted, size_t count, size_t percent) {
  return count ? sorted[(count * percent - 1) / 100] : NAN;
}

static iq_percentiles percentiles(float *values, size_t count) {
  qsort(values, count, sizeof *values, compare);
  return (iq_percentiles){percentile(values, count, 50), percentile(values, count, 90),
                          percentile(values, count, 99), percentile(values, count, 100)};
}

static double sum(const float *values, size_t count) {
  double total = 0;
  for (size_t i = 0; i < count; i++) {
    total += values[i];
  }
  return total;
}

void iq_tallies_read(const iq_tally *tallies, size_t count, iq_statistics *statistics) {
  ring runs[IQ_MOST_TALLIES];
  ring cpu[IQ_MOST_TALLIES];
  for (size_t i = 0; i < count; i++) {
    const iq_tally *tally = &tallies[i];
    runs[i] = (ring){tally->runs, GET(tally->run_count)};
    cpu[i] = (ring){tally->cpu, GET(tally->cpu_count)};
    statistics->succeeded += GET(tally->succeeded);
    statistics->failed += GET(tally->failed);
    statistics->timed_out += GET(tally->timed_out);
    statistics->cancelled += GET(tally->cancelled);
    statistics->runs += runs[i].unread;
    statistics->total_queue_seconds += (double)GET(tally->queue_nanoseconds) * 1e-9;
    statistics->total_run_seconds += (double)GET(tally->run_nanoseconds) * 1e-9;
  }
  recent found;
  gather(runs, count, IQ_RECENT_RUNS, &found);
  statistics->queue_seconds = percentiles(found.other_seconds, found.count);
  statistics->run_seconds = percentiles(found.run_seconds, found.count);
  gather(cpu, count, IQ_RECENT_CPU_SAMPLES, &found);
  statistics->cpu_seconds = percentiles(found.other_seconds, found.count);
  double wall = sum(found.run_seconds, found.count);
  statistics->cpu_share = wall > 0 ? sum(found.other_seconds, found.count) / wall : NAN;
}
