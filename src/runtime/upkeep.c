#include "runtime/upkeep.h"

#include "base/memory/buffer.h"
#include "base/memory/workspace.h"
#include "base/os/clock.h"
#include "base/os/thread.h"
#include "parallel/event.h"
#include "parallel/pool.h"
#include "runtime/observe/watchdog.h"

enum {
  BUFFER_EXPIRY_SECONDS = 2,
};

enum {
  UNSTARTED,
  DORMANT,
  UNUSED, // in the current second
  USED,
};

static struct {
  _Alignas(IQ_ALIGNMENT) atomic_int state;
  iq_event alarm;
} upkeep;

// Watches for one second. Returns whether the library was used in it.
static bool keep_watch(void) {
  bool is_active = false;
  for (int64_t left = IQ_SECOND; left > 0;) {
    int64_t period = iq_watchdog_period();
    period = period ? iq_min(period, left) : left;
    if (!iq_event_wait(&upkeep.alarm, iq_nanoseconds() + period)) {
      is_active = iq_watchdog_inspect(period) || is_active;
      left -= period;
    }
  }
  return atomic_exchange(&upkeep.state, UNUSED) == USED || is_active;
}

static void sleep_until_used(void) {
  iq_workspaces_trim();
  iq_buffer_set_recycling(false);
  int expected = UNUSED;
  atomic_compare_exchange_strong(&upkeep.state, &expected, DORMANT);
  while (atomic_load(&upkeep.state) == DORMANT) {
    iq_event_wait(&upkeep.alarm, 0);
  }
  iq_buffer_set_recycling(true);
}

static void *keep_up(void *unused) {
  (void)unused;
  for (unsigned seconds = 1, idle_seconds = 0;; seconds++) {
    idle_seconds = keep_watch() ? 0 : idle_seconds + 1;
    iq_workspaces_expire();
    if (seconds % BUFFER_EXPIRY_SECONDS == 0) {
      iq_buffer_expire();
    }
    if (idle_seconds >= IQ_WORKSPACE_SECONDS) {
      sleep_until_used();
    }
  }
  return NULL;
}

void iq_upkeep_note_use(void) {
  if (atomic_load(&upkeep.state) == USED) {
    return;
  }
  int before = atomic_exchange(&upkeep.state, USED);
  if (before == DORMANT) {
    iq_event_set(&upkeep.alarm);
  } else if (before == UNSTARTED) {
    // A run goes ahead without this thread, and the next one tries again.
    bool started = iq_thread_start("inferq-upkeep", keep_up, NULL);
    iq_buffer_set_recycling(started);
    if (!started) {
      atomic_store(&upkeep.state, UNSTARTED);
    }
  }
}

void iq_upkeep_reschedule(void) {
  iq_event_set(&upkeep.alarm);
}

static void forget_parent(void) {
  memset(&upkeep, 0, sizeof upkeep);
}

__attribute__((constructor)) static void watch_for_forks(void) {
  iq_at_fork(NULL, NULL, forget_parent);
}
