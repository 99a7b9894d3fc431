#include "base/os/clock.h"

#include <sys/prctl.h>

#include "base/os/linux/timespec.h"

enum {
  // By default the kernel lets a sleep run 50 us over.
  SLACK_NANOSECONDS = 1000
};

static int64_t read_clock(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * IQ_SECOND + now.tv_nsec;
}

int64_t iq_nanoseconds(void) {
  return read_clock(CLOCK_MONOTONIC);
}

int64_t iq_coarse_nanoseconds(void) {
  return read_clock(CLOCK_MONOTONIC_COARSE);
}

int64_t iq_thread_nanoseconds(void) {
  return read_clock(CLOCK_THREAD_CPUTIME_ID);
}

void iq_sleep_until(int64_t deadline) {
  // The thread may be the caller's.
  int slack = prctl(PR_GET_TIMERSLACK);
  prctl(PR_SET_TIMERSLACK, (unsigned long)SLACK_NANOSECONDS);
  clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, IQ_TIMESPEC(deadline), NULL);
  prctl(PR_SET_TIMERSLACK, (unsigned long)slack);
}
