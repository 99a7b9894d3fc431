// Times, counted in buckets so that memory does not grow with the length of a run.
#pragma once

#include <stdatomic.h>
#include <stddef.h>

// The buckets reach from about a nanosecond to a day and a half, and each is at most 0.4% wide.
enum {
  HISTOGRAM_OCTAVES = 48,
  HISTOGRAM_BUCKETS_PER_OCTAVE = 256,
  HISTOGRAM_BUCKETS = HISTOGRAM_OCTAVES * HISTOGRAM_BUCKETS_PER_OCTAVE,
  MOST_HISTOGRAM_ROWS = 12
};

// A zeroed one is empty.
typedef struct histogram {
  atomic_size_t counts[HISTOGRAM_BUCKETS];
} histogram;

typedef struct histogram_row {
  double end; // in seconds
  size_t count;
} histogram_row;

// Any thread may call this.
void histogram_add(histogram *times, double seconds);

// The rest need at least one time. A percentile is the nearest rank, so 0 gives the shortest.
double histogram_percentile(const histogram *times, double percent);
double histogram_mean(const histogram *times);

// Parts the range from the shortest to the longest into rows of about equal ratio, and returns
// their number.
size_t histogram_rows(const histogram *times, histogram_row out_rows[MOST_HISTOGRAM_ROWS]);
