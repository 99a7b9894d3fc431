#include "base/stop.h"

#include <fenv.h>

#include "base/os/process.h"

enum {
  // With the coarse clock's tick and a tile of work, this stays under 50 ms.
  POLL_NANOSECONDS = 25000000
};

// Its address tells a thread from the others, and stays the same in the child of a fork.
static _Thread_local char this_thread;

void iq_poller_start(iq_poller *poller, iq_stop *stop, iq_poll *should_stop, void *user_data) {
  *poller = (iq_poller){should_stop, user_data, &this_thread, &stop->cancelled,
                        iq_coarse_nanoseconds() + POLL_NANOSECONDS};
  stop->poller = poller;
}

void iq_poller_tick(iq_poller *poller) {
  if (poller->thread != &this_thread || iq_coarse_nanoseconds() < poller->next ||
      atomic_load(poller->cancelled)) {
    return;
  }
  int process = iq_process_id();
  // A kernel may be flushing denormals.
  fenv_t environment;
  fegetenv(&environment);
  fesetenv(FE_DFL_ENV);
  bool stops = poller->should_stop(poller->user_data);
  fesetenv(&environment);
  // If the function forked, the child lacks the threads that were helping with the run.
  if (stops || iq_process_id() != process) {
    atomic_store(poller->cancelled, true);
  }
  poller->next = iq_coarse_nanoseconds() + POLL_NANOSECONDS;
}
