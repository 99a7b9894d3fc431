#include "delivery.h"
#include "arguments.h"

#include <stdatomic.h>

#include "base/os/clock.h"
#include "base/os/thread.h"

// The longest that Ctrl-C goes unnoticed.
static const double wait_slice_seconds = 0.05;

// Waiters are woken after a whole batch, when they can have the GIL at once. A batch that takes
// longer than this wakes them as it goes, so that they can feed the workers.
static const double notification_delay_seconds = 200e-6;

// How long a leaving interpreter waits for outstanding requests, and again after cancelling them.
static const double exit_grace_seconds = 1.0;

// Around a run this short, a sleep and a wake-up cost more than the run, so threads linger first.
static const double quick_run_seconds = 10e-6;
static const double linger_seconds = 50e-6;

// A yield this long went to a thread that uses up its time slices, beside which sleeping is better.
static const double crowded_seconds = 500e-6;
static const double crowded_rest_seconds = 0.1;

static const double nanoseconds_per_second = 1e9;

// Topics share this many conditions by their addresses, so few threads are woken for nothing.
enum {
  CHANNEL_BITS = 6,
  CHANNEL_COUNT = 1 << CHANNEL_BITS
};
typedef uint64_t channel_set;
static const channel_set all_channels = UINT64_MAX;

typedef struct channel {
  iq_condition notified;
  atomic_uint notifications;
} channel;

// Shared with threads that do not hold the GIL.
typedef struct shared_state {
  iq_mutex lock;
  iq_condition posted;
  _Atomic(core_parcel *) first_ready;
  core_parcel *last_ready;
  bool sleeping;
  atomic_uint waits; // counts the times that a waiter has let go of the GIL
  channel channels[CHANNEL_COUNT];
} shared_state;

static shared_state shared;

// Guarded by the GIL.
static struct {
  core_parcel *expected;
  unsigned era;
  bool started;
  bool delivering;
  bool runs_are_quick;
  channel_set due;
  bool leaving;
  unsigned long leaving_thread;
} state;

static _Thread_local bool is_delivery_thread;

// ---- Waiting ----

double core_deadline_after(double timeout) {
  return timeout == IQ_FOREVER ? INFINITY : iq_seconds() + timeout;
}

bool core_wait_slice(double deadline, const char *awaited, double *out_seconds) {
  if (PyErr_CheckSignals() < 0) {
    return false;
  }
  *out_seconds = fmin(deadline - iq_seconds(), wait_slice_seconds);
  if (*out_seconds <= 0) {
    PyErr_Format(core_error_class(IQ_TIMED_OUT), "timed out waiting for %s", awaited);
    return false;
  }
  return true;
}

static unsigned channel_of(const void *topic) {
  static const uint64_t golden_ratio = 0x9E3779B97F4A7C15;
  return (unsigned)((uintptr_t)topic * golden_ratio >>
                    (sizeof(uint64_t) * CHAR_BIT - CHANNEL_BITS));
}

static unsigned count_notifications(const void *topic) {
  return shared.channels[channel_of(topic)].notifications;
}

void core_delivery_note_run(double seconds) {
  state.runs_are_quick = seconds < quick_run_seconds;
}

// Until when to linger; 0 for not at all.
static double linger_limit(void) {
  return state.runs_are_quick ? iq_seconds() + linger_seconds : 0;
}

// Offers the core to other threads once. False when it is time to sleep. Needs no GIL.
static bool linger(double limit) {
  static _Thread_local double crowded_until;
  double start = limit > 0 ? iq_seconds() : 0;
  if (start >= limit || start < crowded_until) {
    return false;
  }
  iq_thread_yield();
  if (iq_seconds() - start > crowded_seconds) {
    crowded_until = start + crowded_rest_seconds;
  }
  return true;
}

static void sleep_unless_notified(const void *topic, unsigned seen, double end) {
  channel *own = &shared.channels[channel_of(topic)];
  double limit = linger_limit();
  PyThreadState *thread = PyEval_SaveThread();
  shared.waits++;
  while (own->notifications == seen && linger(limit)) {
  }
  iq_mutex_lock(&shared.lock);
  if (own->notifications == seen) {
    iq_condition_wait(&own->notified, &shared.lock, (int64_t)(end * nanoseconds_per_second));
  }
  iq_mutex_unlock(&shared.lock);
  PyEval_RestoreThread(thread);
}

bool core_delivery_wait(const void *topic, double deadline, const char *awaited) {
  // Read before signal handlers run, since they may let a delivery through.
  unsigned seen = count_notifications(topic);
  double seconds;
  if (!core_wait_slice(deadline, awaited, &seconds)) {
    return false;
  }
  sleep_unless_notified(topic, seen, iq_seconds() + seconds);
  return true;
}

static void wake_waiters(channel_set due) {
  for (; due; due &= due - 1) {
    channel *next = &shared.channels[__builtin_ctzll(due)];
    iq_mutex_lock(&shared.lock);
    next->notifications++;
    iq_mutex_unlock(&shared.lock);
    iq_condition_broadcast(&next->notified);
  }
}

void core_delivery_notify(const void *topic) {
  channel_set one = (channel_set)1 << channel_of(topic);
  if (is_delivery_thread) {
    state.due |= one;
  } else {
    wake_waiters(one);
  }
}

// ---- The thread ----

void core_delivery_post(core_parcel *parcel, bool is_last) {
  parcel->next_ready = NULL;
  iq_mutex_lock(&shared.lock);
  if (shared.first_ready) {
    shared.last_ready->next_ready = parcel;
  } else {
    shared.first_ready = parcel;
  }
  shared.last_ready = parcel;
  bool must_wake = shared.sleeping && is_last;
  shared.sleeping = shared.sleeping && !is_last;
  iq_mutex_unlock(&shared.lock);
  if (must_wake) {
    iq_condition_signal(&shared.posted);
  }
}

static void wait_until_posted(void) {
  iq_mutex_lock(&shared.lock);
  while (!shared.first_ready) {
    shared.sleeping = true;
    iq_condition_wait(&shared.posted, &shared.lock, 0);
  }
  iq_mutex_unlock(&shared.lock);
}

static core_parcel *take_ready(void) {
  iq_mutex_lock(&shared.lock);
  core_parcel *batch = shared.first_ready;
  shared.first_ready = NULL;
  iq_mutex_unlock(&shared.lock);
  return batch;
}

static void deliver_batch(core_parcel *batch, unsigned era) {
  double woken_at = iq_seconds();
  while (batch && era == state.era) {
    core_parcel *parcel = batch;
    batch = parcel->next_ready;
    core_delivery_withdraw(parcel);
    state.delivering = true;
    parcel->deliver(parcel);
    state.delivering = false;
    if (batch && state.due && iq_seconds() - woken_at > notification_delay_seconds) {
      wake_waiters(state.due);
      state.due = 0;
      woken_at = iq_seconds();
    }
  }
}

static void delivery_main(void *Py_UNUSED(nothing)) {
  is_delivery_thread = true;
  iq_thread_set_name("inferq-deliver");
  PyGILState_STATE gil = PyGILState_Ensure();
  for (unsigned era = state.era; era == state.era;) {
    deliver_batch(take_ready(), era);
    channel_set due = state.leaving ? all_channels : state.due;
    state.due = 0;
    unsigned waits = shared.waits;
    double limit = linger_limit();
    PyThreadState *thread = PyEval_SaveThread();
    wake_waiters(due);
    // A woken producer has the GIL until it waits again, and asking for it sooner means a sleep.
    while ((!shared.first_ready || (due && shared.waits == waits)) && linger(limit)) {
    }
    wait_until_posted();
    // While the interpreter is being finalised, CPython stops the thread here, as it does daemons.
    PyEval_RestoreThread(thread);
  }
  PyGILState_Release(gil);
}

bool core_delivery_is_current(void) {
  return is_delivery_thread;
}

unsigned core_delivery_era(void) {
  return state.era;
}

// SystemExit ends a daemon thread, or a chain of callbacks, without a traceback.
static bool refuse_while_leaving(void) {
  if (PyThread_get_thread_ident() == state.leaving_thread) {
    PyErr_SetString(
        core_error_class(IQ_CANCELLED),
        "the interpreter is exiting, so callbacks no longer run; call the model instead");
  } else {
    PyErr_SetNone(PyExc_SystemExit);
  }
  return false;
}

bool core_delivery_expect(core_parcel *parcel) {
  if (state.leaving) {
    return refuse_while_leaving();
  }
  if (!state.started) {
    if (PyThread_start_new_thread(delivery_main, NULL) == PYTHREAD_INVALID_THREAD_ID) {
      PyErr_SetString(core_error_class(IQ_SYSTEM_ERROR), "cannot start the thread for callbacks");
      return false;
    }
    state.started = true;
  }
  parcel->previous_expected = NULL;
  parcel->next_expected = state.expected;
  if (state.expected) {
    state.expected->previous_expected = parcel;
  }
  state.expected = parcel;
  return true;
}

void core_delivery_withdraw(core_parcel *parcel) {
  core_parcel *previous = parcel->previous_expected;
  *(previous ? &previous->next_expected : &state.expected) = parcel->next_expected;
  if (parcel->next_expected) {
    parcel->next_expected->previous_expected = previous;
  }
}

void core_delivery_cancel(const void *group) {
  for (core_parcel *parcel = state.expected; parcel; parcel = parcel->next_expected) {
    if (parcel->cancel && (!group || parcel->group == group)) {
      parcel->cancel(parcel);
    }
  }
}

void core_delivery_report(PyObject *culprit) {
  if (state.leaving && PyErr_ExceptionMatches(PyExc_SystemExit)) {
    PyErr_Clear();
  } else {
    PyErr_WriteUnraisable(culprit);
  }
}

// ---- Waiting and notifying, for Python ----

PyObject *core_delivery_wait_until(PyObject *Py_UNUSED(module), PyObject *const *args,
                                   Py_ssize_t count) {
  static const char *const names[] = {"topic", "is_ready", "timeout", NULL};
  PyObject *values[3];
  double seconds;
  if (!core_call_parse((core_call){args, count}, names, 2, values) ||
      !core_timeout_parse(values[2], &seconds)) {
    return NULL;
  }
  for (double deadline = core_deadline_after(seconds);;) {
    // Other threads may run during `is_ready`, so what they notify meanwhile must count.
    unsigned seen = count_notifications(values[0]);
    PyObject *answer = PyObject_CallNoArgs(values[1]);
    int is_ready = answer ? PyObject_IsTrue(answer) : -1;
    Py_XDECREF(answer);
    if (is_ready < 0 || (!is_ready && PyErr_CheckSignals() < 0)) {
      return NULL;
    }
    if (is_ready || iq_seconds() >= deadline) {
      return PyBool_FromLong(is_ready);
    }
    sleep_unless_notified(values[0], seen, fmin(deadline, iq_seconds() + wait_slice_seconds));
  }
}

PyObject *core_delivery_notify_topic(PyObject *Py_UNUSED(module), PyObject *topic) {
  core_delivery_notify(topic);
  Py_RETURN_NONE;
}

// ---- Deferred calls ----

typedef struct deferred_call {
  core_parcel parcel;
  PyObject *function;
} deferred_call;

static void deliver_call(core_parcel *parcel) {
  PyObject *function = ((deferred_call *)parcel)->function;
  PyMem_Free(parcel);
  iq_delivery_begin(NULL);
  PyObject *result = PyObject_CallNoArgs(function);
  iq_delivery_end();
  if (!result) {
    core_delivery_report(function);
  }
  Py_XDECREF(result);
  Py_DECREF(function);
}

PyObject *core_delivery_defer(PyObject *Py_UNUSED(module), PyObject *function) {
  deferred_call *call = PyMem_Calloc(1, sizeof *call);
  if (!call) {
    return PyErr_NoMemory();
  }
  if (!core_delivery_expect(&call->parcel)) {
    PyMem_Free(call);
    return NULL;
  }
  call->parcel.deliver = deliver_call;
  call->function = Py_NewRef(function);
  core_delivery_post(&call->parcel, true);
  Py_RETURN_NONE;
}

// ---- Fork and exit ----

// The parent's requests stay with the parent.
static void restart_in_child(void) {
  shared = (shared_state){0};
  state.expected = NULL;
  state.started = false;
  state.delivering = false;
  state.era++;
  is_delivery_thread = false;
}

// False if the time ran out or the user interrupted.
static bool drain(void) {
  double deadline = core_deadline_after(exit_grace_seconds);
  while (state.expected || state.delivering) {
    if (!core_delivery_wait(NULL, deadline, "callbacks")) {
      PyErr_Clear();
      return false;
    }
  }
  return true;
}

// What is still undelivered afterwards keeps its references, so workers may go on reading inputs.
static PyObject *leave(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(nothing)) {
  state.leaving = true;
  state.leaving_thread = PyThread_get_thread_ident();
  if (!drain()) {
    core_delivery_cancel(NULL);
    drain();
  }
  state.era++;
  Py_RETURN_NONE;
}

bool core_delivery_install(void) {
  static PyMethodDef leave_definition = {"leave", leave, METH_NOARGS};
  return core_process_hook(restart_in_child, &leave_definition);
}
