#include <fenv.h>
#include <pthread.h>
#include <signal.h>

#include "base/affinity.h"
#include "base/sizes.h"
#include "parallel/pool.h"

// A new thread inherits its creator's signal mask, floating-point state and affinity. Which caller
// happens to start it must not matter, so all three are replaced.
bool iq_thread_start(const char *name, void *(*function)(void *), void *argument) {
  // Faults still reach the program's crash handler.
  static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
  sigset_t blocked;
  sigfillset(&blocked);
  for (size_t i = 0; i < IQ_COUNT_OF(faults); i++) {
    sigdelset(&blocked, faults[i]);
  }
  sigset_t callers_signals;
  fenv_t callers_environment;
  pthread_sigmask(SIG_SETMASK, &blocked, &callers_signals);
  fegetenv(&callers_environment);
  fesetenv(FE_DFL_ENV);
  pthread_t thread;
  bool started = pthread_create(&thread, NULL, function, argument) == 0;
  fesetenv(&callers_environment);
  pthread_sigmask(SIG_SETMASK, &callers_signals, NULL);
  if (!started) {
    return false;
  }
  iq_cpu_mask mask;
  if (iq_process_affinity(&mask)) {
    pthread_setaffinity_np(thread, sizeof mask, mask.sets);
  }
  pthread_setname_np(thread, name);
  pthread_detach(thread);
  return true;
}
