#pragma once

#include <stdint.h>
#include <time.h>

// In nanoseconds.
#define IQ_SECOND INT64_C(1000000000)

static inline int64_t iq_clock_read(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * IQ_SECOND + now.tv_nsec;
}

// Monotonic.
static inline int64_t iq_nanoseconds(void) {
  return iq_clock_read(CLOCK_MONOTONIC);
}
