#include "base/os/thread.h"

#include <errno.h>
#include <fenv.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/os/linux/affinity.h"
#include "base/os/linux/timespec.h"
#include "base/sizes.h"

// glibc's, which C++ uses for thread_local. NOLINTBEGIN(bugprone-reserved-identifier)
int __cxa_thread_atexit_impl(void (*destructor)(void *), void *argument, void *library);
// NOLINTEND(bugprone-reserved-identifier)

void iq_mutex_lock(iq_mutex *mutex) {
  pthread_mutex_lock(&mutex->native);
}

bool iq_mutex_try_lock(iq_mutex *mutex) {
  return pthread_mutex_trylock(&mutex->native) == 0;
}

void iq_mutex_unlock(iq_mutex *mutex) {
  pthread_mutex_unlock(&mutex->native);
}

void iq_condition_wait(iq_condition *condition, iq_mutex *mutex, int64_t deadline) {
  if (deadline) {
    pthread_cond_clockwait(&condition->native, &mutex->native, CLOCK_MONOTONIC,
                           IQ_TIMESPEC(deadline));
  } else {
    pthread_cond_wait(&condition->native, &mutex->native);
  }
}

void iq_condition_signal(iq_condition *condition) {
  pthread_cond_signal(&condition->native);
}

void iq_condition_broadcast(iq_condition *condition) {
  pthread_cond_broadcast(&condition->native);
}

void iq_call_once(iq_once *once, void (*function)(void)) {
  pthread_once(&once->native, function);
}

bool iq_address_wait(atomic_uint *word, unsigned value, int64_t deadline) {
  return syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, value,
                 deadline ? IQ_TIMESPEC(deadline) : NULL, NULL, FUTEX_BITSET_MATCH_ANY) == 0 ||
         errno != ETIMEDOUT;
}

void iq_address_wake(atomic_uint *word) {
  syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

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

void iq_thread_exit(void) {
  pthread_exit(NULL);
}

void iq_thread_yield(void) {
  sched_yield();
}

int iq_thread_id(void) {
  return gettid();
}

void iq_thread_set_name(const char *name) {
  prctl(PR_SET_NAME, name);
}

iq_thread_name iq_thread_name_of(int id) {
  iq_thread_name name = {""};
  snprintf(name.text, sizeof name.text, "/proc/self/task/%d/comm", id);
  FILE *file = fopen(name.text, "re");
  bool is_read = file && fgets(name.text, sizeof name.text, file);
  name.text[is_read ? strcspn(name.text, "\n") : 0] = '\0';
  if (file) {
    fclose(file);
  }
  return name;
}

unsigned iq_thread_key_create(void (*at_end)(void *)) {
  pthread_key_t key = -1;
  pthread_key_create(&key, at_end);
  return key;
}

void iq_thread_key_set(unsigned key, void *value) {
  pthread_setspecific(key, value);
}

bool iq_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
  return pthread_atfork(before, in_parent, in_child) == 0;
}

// Only the destructors of the exiting thread come before all the handlers.
void iq_at_main_exit(void (*function)(void *)) {
  static char in_this_library;
  if (gettid() == getpid()) {
    __cxa_thread_atexit_impl(function, NULL, &in_this_library);
  }
}
