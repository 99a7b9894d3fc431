// What a soak measures: one number for each window of time, in each of several series.
#pragma once

#include "support/sample_models.h"

enum {
  WINDOWS = 70,
  WARM_UP_WINDOWS = 5,
  COMPARED_WINDOWS = 15, // at each end
};

typedef struct series {
  const char *name;
  double values[WINDOWS];
} series;

typedef struct record {
  double minutes;
  uint64_t requests;
  series medians[TEST_SAMPLE_COUNT]; // latencies, in calibration loops
  series tails[TEST_SAMPLE_COUNT];
  series memory;      // resident bytes
  series calibration; // seconds
} record;

// The last windows over the first ones after warm-up, less 1. Each end is taken by its median.
double series_drift(const series *of);

// False if the file cannot be written.
bool record_plot(const record *of, const char *path);
