// Clocks and sleeping, in nanoseconds.
#pragma once

#include <stdint.h>

#define IQ_SECOND INT64_C(1000000000)

// Monotonic. Deadlines are on this clock.
int64_t iq_nanoseconds(void);

static inline double iq_seconds(void) {
  return (double)iq_nanoseconds() * 1e-9;
}

// Another monotonic clock, several times cheaper, which moves only at the system's ticks.
int64_t iq_coarse_nanoseconds(void);

// The calling thread's CPU time.
int64_t iq_thread_nanoseconds(void);

// With as little delay as the system can manage. A signal may end it early.
void iq_sleep_until(int64_t deadline);

static inline void iq_sleep(int64_t nanoseconds) {
  iq_sleep_until(iq_nanoseconds() + nanoseconds);
}
