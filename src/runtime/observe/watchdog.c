#include "runtime/observe/watchdog.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/os/clock.h"
#include "base/os/console.h"
#include "base/os/thread.h"
#include "base/thread_record.h"
#include "runtime/observe/trace.h"
#include "runtime/schedule/scheduler.h"
#include "runtime/upkeep.h"

static const double default_seconds = 10;
static const double longest_seconds = 1e9;

enum {
  LOOKS_PER_LIMIT = 4,
  SHORTEST_PERIOD_NANOSECONDS = 1000000,
};

typedef struct iq_thread_identity {
  int id;
} iq_thread_identity;

static _Atomic int64_t limit; // in nanoseconds; 0 for off

// Guarded by the scheduler's lock.
static struct recipient {
  iq_stall_handler *handler;
  void *user_data;
} recipient;

static _Thread_local struct {
  iq_activity *innermost;
  iq_thread_identity identity;
  iq_activity delivery;
} own;

// ---- The watched threads ----

static void publish(iq_thread_record *record, iq_activity *innermost) {
  iq_thread_record_publish(record, innermost);
  own.innermost = innermost;
}

void iq_activity_begin(iq_activity *activity) {
  activity->traced_from = activity->is_callback && iq_trace_is_on() ? iq_nanoseconds() : 0;
  activity->record = iq_thread_record_own();
  if (activity->record) {
    if (!own.identity.id) {
      own.identity = (iq_thread_identity){iq_thread_id()};
    }
    activity->thread = &own.identity;
    activity->outer = own.innermost;
    publish(activity->record, activity);
  }
  iq_upkeep_note_use();
}

void iq_activity_end(iq_activity *activity) {
  if (activity->record) {
    publish(activity->record, activity->outer);
  }
  if (activity->traced_from) {
    iq_trace_callback(activity->model, (iq_interval){activity->traced_from, iq_nanoseconds()});
  }
}

void iq_delivery_begin(const iq_model *model) {
  iq_delivery_end();
  own.delivery = (iq_activity){model, .is_callback = true};
  iq_activity_begin(&own.delivery);
}

void iq_delivery_end(void) {
  if (own.delivery.is_callback) {
    iq_activity_end(&own.delivery);
    own.delivery.is_callback = false;
  }
}

// The fork may have come in the middle of an inspection.
static void resume_in_child(void) {
  if (own.identity.id) {
    own.identity.id = iq_thread_id();
    atomic_store(&iq_thread_record_own()->activity, own.innermost);
  }
}

// ---- The watchdog ----

// A copy, so that the thread may go on while the handler runs.
typedef struct finding {
  iq_label model;
  iq_label step;
  iq_label thread_name;
  const char *op;
  iq_stall stall;
} finding;

static void describe(const iq_activity *activity, finding *out_finding) {
  const iq_node *step = activity->seen_step;
  *out_finding = (finding){
      .model = activity->model ? activity->model->name : (iq_label){""},
      .step = iq_label_from(step ? step->name : NULL),
      .thread_name = iq_label_from(iq_thread_name_of(activity->thread->id).text),
      .op = step ? step->op->name : NULL,
      .stall = {.in_callback = activity->is_callback,
                .thread = activity->thread->id,
                .seconds = (double)activity->stalled_for * 1e-9},
  };
  if (activity->model) {
    atomic_fetch_add(&activity->model->accounts->stalls, 1);
  }
}

static void report(finding *found) {
  char what[2 * sizeof(iq_label)];
  if (found->op) {
    snprintf(what, sizeof what, "a run has been in step \"%s\" (%s)", found->step.text, found->op);
  } else {
    snprintf(what, sizeof what, "%s",
             found->stall.in_callback ? "a callback has not returned" : "a run has not ended");
  }
  char message[6 * sizeof(iq_label)];
  snprintf(message, sizeof message, "%s%s%s for %.3g s, on thread %d (%s)%s", found->model.text,
           *found->model.text ? ": " : "", what, found->stall.seconds, found->stall.thread,
           found->thread_name.text,
           found->stall.in_callback ? "; other results may be waiting behind it" : "");
  found->stall.message = message;
  found->stall.model = found->model.text;
  found->stall.step = found->step.text;
  iq_scheduler_lock();
  struct recipient to = recipient;
  iq_scheduler_unlock();
  if (to.handler) {
    to.handler(&found->stall, to.user_data);
  } else {
    iq_console_warn(message);
  }
}

// Time is counted in the watchdog's own sleeps, so a process that was suspended has not stalled.
static bool is_newly_stalled(iq_activity *activity, int64_t elapsed) {
  const iq_node *step = atomic_load_explicit(&activity->step, memory_order_relaxed);
  bool is_still = activity->is_seen && step == activity->seen_step;
  activity->stalled_for = is_still ? activity->stalled_for + elapsed : 0;
  activity->seen_step = step;
  activity->is_seen = true;
  int64_t allowed = atomic_load(&limit);
  return allowed > 0 && activity->stalled_for >= allowed && !activity->is_reported;
}

static bool inspect(iq_thread_record *record, int64_t elapsed) {
  iq_activity *innermost = atomic_load(&record->activity);
  if (!innermost || !atomic_compare_exchange_strong(&record->activity, &innermost,
                                                    iq_thread_record_inspected(record))) {
    return false;
  }
  finding found;
  bool has_finding = false;
  for (iq_activity *activity = innermost; activity; activity = activity->outer) {
    if (is_newly_stalled(activity, elapsed) && !has_finding) {
      activity->is_reported = has_finding = true;
      describe(activity, &found);
    }
  }
  atomic_store(&record->activity, innermost);
  if (has_finding) {
    report(&found);
  }
  return true;
}

bool iq_watchdog_inspect(int64_t elapsed) {
  bool is_active = false;
  for (iq_thread_record *record = iq_thread_record_newest(); record; record = record->older) {
    is_active = inspect(record, elapsed) || is_active;
  }
  return is_active;
}

int64_t iq_watchdog_period(void) {
  int64_t allowed = atomic_load(&limit);
  return allowed ? iq_max(iq_divide_up(allowed, LOOKS_PER_LIMIT), SHORTEST_PERIOD_NANOSECONDS) : 0;
}

static void set_limit(double seconds) {
  atomic_store(&limit, seconds > 0 ? (int64_t)ceil(fmin(seconds, longest_seconds) * 1e9) : 0);
}

void iq_watchdog_set(double seconds, iq_stall_handler *handler, void *user_data) {
  iq_scheduler_lock();
  recipient = (struct recipient){handler, user_data};
  iq_scheduler_unlock();
  set_limit(seconds);
  iq_upkeep_reschedule();
}

double iq_watchdog_seconds(void) {
  return (double)atomic_load(&limit) / 1e9;
}

__attribute__((constructor)) static void set_up(void) {
  const char *setting = getenv("INFERQ_WATCHDOG_SECONDS");
  char *end = NULL;
  double seconds = setting ? strtod(setting, &end) : 0;
  set_limit(setting && end != setting && !*end ? seconds : default_seconds);
  iq_at_fork(NULL, NULL, resume_in_child);
}
