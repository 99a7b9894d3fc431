#include "base/os/clock.h"

#include "base/os/windows/api.h"
#include "base/sizes.h"

enum {
  MILLISECOND = 1000000,
  UNIT = 100, // the nanoseconds in which Windows counts
};

int64_t iq_nanoseconds(void) {
  LARGE_INTEGER count;
  LARGE_INTEGER rate;
  QueryPerformanceCounter(&count);
  QueryPerformanceFrequency(&rate);
  return count.QuadPart / rate.QuadPart * IQ_SECOND +
         count.QuadPart % rate.QuadPart * IQ_SECOND / rate.QuadPart;
}

int64_t iq_coarse_nanoseconds(void) {
  return (int64_t)GetTickCount64() * MILLISECOND;
}

static int64_t nanoseconds_of(FILETIME time) {
  return ((int64_t)time.dwHighDateTime << 32 | time.dwLowDateTime) * UNIT;
}

int64_t iq_thread_nanoseconds(void) {
  FILETIME times[4] = {0};
  GetThreadTimes(GetCurrentThread(), &times[0], &times[1], &times[2], &times[3]);
  return nanoseconds_of(times[2]) + nanoseconds_of(times[3]);
}

DWORD iq_milliseconds_until(int64_t deadline) {
  if (!deadline) {
    return INFINITE;
  }
  return (DWORD)iq_min(iq_divide_up(iq_max(deadline - iq_nanoseconds(), 0), MILLISECOND),
                       INT32_MAX);
}

HANDLE iq_windows_timer(int64_t deadline) {
  HANDLE timer =
      CreateWaitableTimerExW(NULL, NULL, CREATE_WAITABLE_TIMER_HIGH_RESOLUTION, TIMER_ALL_ACCESS);
  // A negative time counts from now.
  LARGE_INTEGER due = {.QuadPart = -iq_divide_up(iq_max(deadline - iq_nanoseconds(), 1), UNIT)};
  if (timer) {
    SetWaitableTimer(timer, &due, 0, NULL, NULL, FALSE);
  }
  return timer;
}

void iq_sleep_until(int64_t deadline) {
  HANDLE timer = iq_windows_timer(deadline);
  if (timer) {
    WaitForSingleObject(timer, INFINITE);
    CloseHandle(timer);
  } else {
    Sleep(iq_milliseconds_until(deadline));
  }
}
