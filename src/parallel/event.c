#include "parallel/event.h"

#include "base/os/clock.h"
#include "base/os/thread.h"
#include "base/sizes.h"

enum {
  CLEAR,
  SET,
  ASLEEP
};

enum {
  SPIN_NANOSECONDS = 50000, // a few times what a sleep and a wake-up cost
  EAGER_NANOSECONDS = 5000, // the usual gap between two steps of a request
  ROUNDS_PER_CHECK = 16,    // about as long as a system call takes
  // A yield that lasts this long went to a thread that uses up its time slices.
  CROWDED_NANOSECONDS = 500000,
  CROWDED_REST = 16, // times as long is then spent without yielding
  LONGEST_REST_NANOSECONDS = 100000000,
};

bool iq_event_mark(iq_event *event) {
  return atomic_exchange(&event->state, SET) == ASLEEP;
}

void iq_event_wake(iq_event *event) {
  iq_address_wake(&event->state);
}

void iq_event_set(iq_event *event) {
  if (iq_event_mark(event)) {
    iq_event_wake(event);
  }
}

bool iq_event_is_set(const iq_event *event) {
  return atomic_load_explicit(&event->state, memory_order_acquire) == SET;
}

bool iq_event_wait(iq_event *event, int64_t deadline) {
  unsigned state = CLEAR;
  atomic_compare_exchange_strong(&event->state, &state, ASLEEP);
  while (!iq_event_is_set(event) && iq_address_wait(&event->state, ASLEEP, deadline)) {
  }
  return atomic_exchange(&event->state, CLEAR) == SET;
}

static _Thread_local int64_t crowded_until;

// The thread that is being waited for may need this very core. But a thread that has yielded cannot
// be woken, as a sleeping one can, so beside a busy stranger it is better to sleep.
static void yield_core(int64_t now) {
  iq_thread_yield();
  int64_t lost = iq_nanoseconds() - now;
  if (lost > CROWDED_NANOSECONDS) {
    crowded_until = now + iq_min(lost * CROWDED_REST, LONGEST_REST_NANOSECONDS);
  }
}

bool iq_spin_again(iq_spin *spin) {
  iq_pause();
  if (++spin->rounds % ROUNDS_PER_CHECK != 0) {
    return true;
  }
  int64_t now = iq_nanoseconds();
  spin->start = spin->start ? spin->start : now;
  bool is_early = now - spin->start <= EAGER_NANOSECONDS;
  if (is_early && spin->eager) {
    return true;
  }
  if (now - spin->start > SPIN_NANOSECONDS || now < crowded_until) {
    return false;
  }
  yield_core(now);
  return true;
}

bool iq_event_await(iq_event *event, iq_spin spin, int64_t deadline) {
  while (!iq_event_is_set(event)) {
    if (!iq_spin_again(&spin)) {
      return iq_event_wait(event, deadline);
    }
  }
  return true;
}
