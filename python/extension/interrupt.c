#include "interrupt.h"

#include <unistd.h>

// Python runs signal handlers on this thread alone.
static _Thread_local enum {
  UNKNOWN,
  MAIN,
  OTHER
} role;

static void become_main(void) {
  role = MAIN;
}

bool core_interrupt_install(void) {
  return core_process_hook(become_main, NULL);
}

static bool serve_signals(void *user_data) {
  core_blocking *blocking = user_data;
  PyEval_RestoreThread(blocking->thread);
  blocking->interrupted = PyErr_CheckSignals() < 0;
  blocking->thread = PyEval_SaveThread();
  return blocking->interrupted;
}

void core_blocking_begin(core_blocking *blocking, iq_job *job) {
  if (role == UNKNOWN) {
    role = gettid() == getpid() ? MAIN : OTHER;
  }
  job->should_stop = role == MAIN ? serve_signals : NULL;
  job->user_data = blocking;
  *blocking = (core_blocking){PyEval_SaveThread()};
}

bool core_blocking_end(core_blocking *blocking, iq_status *status) {
  PyEval_RestoreThread(blocking->thread);
  if (blocking->interrupted) {
    iq_status_free(status);
    return false;
  }
  return core_succeeded(status);
}
