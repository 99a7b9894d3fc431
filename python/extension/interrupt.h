// Blocking runs during which the main thread still serves signals, so that Ctrl-C ends them.
#pragma once

#include "core.h"

bool core_interrupt_install(void);

typedef struct core_blocking {
  PyThreadState *thread;
  bool interrupted;
} core_blocking;

// Releases the GIL for a run of the job.
void core_blocking_begin(core_blocking *blocking, iq_job *job);

// Takes the GIL back and consumes the run's status. Fails with what a signal handler raised, even
// if the run succeeded, or else with the run's error.
bool core_blocking_end(core_blocking *blocking, iq_status *status);
