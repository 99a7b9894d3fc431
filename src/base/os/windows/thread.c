#include "base/os/thread.h"

#include <process.h>
#include <stdlib.h>

#include "base/os/clock.h"
#include "base/os/windows/api.h"
#include "base/sizes.h"

enum {
  // An ordinary wait ends at one of the system's ticks, which are up to 15.6 ms apart.
  TICK_NANOSECONDS = 16000000,
  STACK_BYTES = 8 << 20, // as on Linux, where a program's own default is often 1 MiB
};

void iq_mutex_lock(iq_mutex *mutex) {
  AcquireSRWLockExclusive((SRWLOCK *)mutex);
}

bool iq_mutex_try_lock(iq_mutex *mutex) {
  return TryAcquireSRWLockExclusive((SRWLOCK *)mutex);
}

void iq_mutex_unlock(iq_mutex *mutex) {
  ReleaseSRWLockExclusive((SRWLOCK *)mutex);
}

void iq_condition_wait(iq_condition *condition, iq_mutex *mutex, int64_t deadline) {
  SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)mutex,
                            iq_milliseconds_until(deadline), 0);
}

void iq_condition_signal(iq_condition *condition) {
  WakeConditionVariable((CONDITION_VARIABLE *)condition);
}

void iq_condition_broadcast(iq_condition *condition) {
  WakeAllConditionVariable((CONDITION_VARIABLE *)condition);
}

void iq_call_once(iq_once *once, void (*function)(void)) {
  BOOL is_first = FALSE;
  if (InitOnceBeginInitialize((INIT_ONCE *)once, 0, &is_first, NULL) && is_first) {
    function();
    InitOnceComplete((INIT_ONCE *)once, 0, NULL);
  }
}

static void CALLBACK wake_at_deadline(PTP_CALLBACK_INSTANCE call, void *word, PTP_WAIT wait,
                                      TP_WAIT_RESULT result) {
  (void)call, (void)wait, (void)result;
  WakeByAddressAll(word);
}

// WaitOnAddress takes no timer, so a thread of the system's pool waits for one and then wakes this.
static void wait_precisely(atomic_uint *word, unsigned value, int64_t deadline) {
  HANDLE timer = iq_windows_timer(deadline);
  PTP_WAIT alarm = timer ? CreateThreadpoolWait(wake_at_deadline, word, NULL) : NULL;
  if (alarm) {
    SetThreadpoolWait(alarm, timer, NULL);
  }
  WaitOnAddress(word, &value, sizeof value, iq_milliseconds_until(deadline));
  if (alarm) {
    SetThreadpoolWait(alarm, NULL, NULL);
    WaitForThreadpoolWaitCallbacks(alarm, TRUE);
    CloseThreadpoolWait(alarm);
  }
  if (timer) {
    CloseHandle(timer);
  }
}

bool iq_address_wait(atomic_uint *word, unsigned value, int64_t deadline) {
  int64_t left = deadline ? deadline - iq_nanoseconds() : INT64_MAX;
  if (left > TICK_NANOSECONDS) {
    WaitOnAddress(word, &value, sizeof value,
                  iq_milliseconds_until(deadline ? deadline - TICK_NANOSECONDS : 0));
  } else if (left > 0) {
    wait_precisely(word, value, deadline);
  }
  return left > 0;
}

void iq_address_wake(atomic_uint *word) {
  WakeByAddressSingle(word);
}

typedef struct start {
  const char *name;
  void *(*function)(void *);
  void *argument;
} start;

static unsigned __stdcall begin(void *context) {
  start own = *(start *)context;
  free(context);
  iq_thread_set_name(own.name);
  iq_windows_place_thread(GetCurrentThread());
  own.function(own.argument);
  return 0;
}

bool iq_thread_start(const char *name, void *(*function)(void *), void *argument) {
  start *context = malloc(sizeof *context);
  if (!context) {
    return false;
  }
  *context = (start){name, function, argument};
  uintptr_t thread =
      _beginthreadex(NULL, STACK_BYTES, begin, context, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
  if (!thread) {
    free(context);
    return false;
  }
  CloseHandle(ULongToHandle((ULONG)thread));
  return true;
}

void iq_thread_exit(void) {
  _endthreadex(0);
}

void iq_thread_yield(void) {
  SwitchToThread();
}

int iq_thread_id(void) {
  return (int)GetCurrentThreadId();
}

void iq_thread_set_name(const char *name) {
  wchar_t wide[sizeof(iq_thread_name)] = L"";
  MultiByteToWideChar(CP_UTF8, 0, name, -1, wide, IQ_COUNT_OF(wide) - 1);
  SetThreadDescription(GetCurrentThread(), wide);
}

iq_thread_name iq_thread_name_of(int id) {
  iq_thread_name name = {""};
  HANDLE thread = OpenThread(THREAD_QUERY_LIMITED_INFORMATION, FALSE, (DWORD)id);
  wchar_t *wide = NULL;
  if (thread && SUCCEEDED(GetThreadDescription(thread, &wide))) {
    WideCharToMultiByte(CP_UTF8, 0, wide, -1, name.text, sizeof name.text - 1, NULL, NULL);
    LocalFree(wide);
  }
  if (thread) {
    CloseHandle(thread);
  }
  return name;
}

unsigned iq_thread_key_create(void (*at_end)(void *)) {
  // Threads end, and workers run, after any FreeLibrary.
  iq_windows_own_module();
  return FlsAlloc(at_end);
}

void iq_thread_key_set(unsigned key, void *value) {
  FlsSetValue(key, value);
}

bool iq_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
  (void)before, (void)in_parent, (void)in_child;
  return true;
}

// Windows ends all other threads before it takes any library apart, so nothing need come first.
void iq_at_main_exit(void (*function)(void *)) {
  (void)function;
}
