#include "histogram.h"

#include <math.h>

enum {
  LOWEST_EXPONENT = -30,
  PER_OCTAVE = HISTOGRAM_BUCKETS_PER_OCTAVE
};

void histogram_add(histogram *times, double seconds) {
  int exponent;
  double fraction = 2 * frexp(seconds, &exponent) - 1;
  int bucket =
      seconds > 0 ? (exponent - LOWEST_EXPONENT) * PER_OCTAVE + (int)(fraction * PER_OCTAVE) : 0;
  bucket = bucket < 0 ? 0 : bucket < HISTOGRAM_BUCKETS ? bucket : HISTOGRAM_BUCKETS - 1;
  atomic_fetch_add_explicit(&times->counts[bucket], 1, memory_order_relaxed);
}

// `place` is 0.5 for the bucket's middle and 1 for its end.
static double time_in(int bucket, double place) {
  double fraction = (bucket % PER_OCTAVE + place) / PER_OCTAVE;
  return ldexp((1 + fraction) / 2, bucket / PER_OCTAVE + LOWEST_EXPONENT);
}

static size_t count_between(const histogram *times, int first, int end) {
  size_t count = 0;
  for (int bucket = first; bucket < end; bucket++) {
    count += times->counts[bucket];
  }
  return count;
}

static int find_bucket(const histogram *times, double percent) {
  double rank = fmax(1, percent * (double)count_between(times, 0, HISTOGRAM_BUCKETS) / 100);
  int bucket = 0;
  for (size_t seen = times->counts[0]; (double)seen < rank && bucket + 1 < HISTOGRAM_BUCKETS;) {
    seen += times->counts[++bucket];
  }
  return bucket;
}

double histogram_percentile(const histogram *times, double percent) {
  return time_in(find_bucket(times, percent), 0.5);
}

double histogram_mean(const histogram *times) {
  double sum = 0;
  for (int bucket = 0; bucket < HISTOGRAM_BUCKETS; bucket++) {
    sum += (double)times->counts[bucket] * time_in(bucket, 0.5);
  }
  return sum / (double)count_between(times, 0, HISTOGRAM_BUCKETS);
}

size_t histogram_rows(const histogram *times, histogram_row out_rows[MOST_HISTOGRAM_ROWS]) {
  int first = find_bucket(times, 0);
  int span = find_bucket(times, 100) + 1 - first;
  int count = span < MOST_HISTOGRAM_ROWS ? span : MOST_HISTOGRAM_ROWS;
  for (int row = 0; row < count; row++) {
    int end = first + span * (row + 1) / count;
    out_rows[row] =
        (histogram_row){time_in(end - 1, 1), count_between(times, first + span * row / count, end)};
  }
  return (size_t)count;
}
