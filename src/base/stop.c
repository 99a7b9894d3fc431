#include "base/stop.h"

#include <fenv.h>
#include <unistd.h>

enum {
  // With the coarse clock's tick and a tile of work, this stays under 50 ms.
  POLL_NANOSECONDS = 25000000
};

// Several times cheaper than the exact clock, and behind it by at most one tick of the kernel.
static int64_t coarse_nanoseconds(void) {
  return iq_clock_read(CLOCK_MONOTONIC_COARSE);
}

void iq_poller_start(iq_poller *poller, iq_stop *stop, iq_poll *should_stop, void *user_data) {
  *poller = (iq_poller){should_stop, user_data, pthread_self(), &stop->cancelled,
                        coarse_nanoseconds() + POLL_NANOSECONDS};
  stop->poller = poller;
}

void iq_poller_tick(iq_poller *poller) {
  if (!pthread_equal(poller->thread, pthread_self()) || coarse_nanoseconds() < poller->next ||
      atomic_load(poller->cancelled)) {
    return;
  }
  pid_t process = getpid();
  // A kernel may be flushing denormals.
  fenv_t environment;
  fegetenv(&environment);
  fesetenv(FE_DFL_ENV);
  bool stops = poller->should_stop(poller->user_data);
  fesetenv(&environment);
  // If the function forked, the child lacks the threads that were helping with the run.
  if (stops || getpid() != process) {
    atomic_store(poller->cancelled, true);
  }
  poller->next = coarse_nanoseconds() + POLL_NANOSECONDS;
}
