#include "interrupt.h"

// Python runs signal handlers on this thread alone.
static _Thread_local bool is_main;

static void become_main(void) {
  is_main = true;
}

static int note_main(void *Py_UNUSED(nothing)) {
  become_main();
  return 0;
}

// Pending calls run on the main thread, whichever one imports the module.
bool core_interrupt_install(void) {
  Py_AddPendingCall(note_main, NULL);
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
  job->should_stop = is_main ? serve_signals : NULL;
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
