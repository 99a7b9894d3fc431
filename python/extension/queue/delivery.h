// The one thread that runs Python's callbacks. Workers hand it completions and never take the GIL.
#pragma once

#include "core.h"

// Something that will be delivered, embedded in its owner.
typedef struct core_parcel core_parcel;
struct core_parcel {
  void (*deliver)(core_parcel *parcel); // called once, with the GIL; may free the parcel
  void (*cancel)(core_parcel *parcel);  // may be null
  const void *group;                    // may be null
  core_parcel *next_ready;
  core_parcel *previous_expected;
  core_parcel *next_expected;
};

// Hooks into fork and the interpreter's exit.
bool core_delivery_install(void);

// Announces a parcel, which must then be posted or withdrawn. Fails once the interpreter is
// leaving.
bool core_delivery_expect(core_parcel *parcel);
void core_delivery_withdraw(core_parcel *parcel);

// Cancels the expected parcels of a group, or for null all. They are still delivered.
void core_delivery_cancel(const void *group);

// For any thread, with or without the GIL. Of several that are posted in a row, only the last wakes
// the delivery thread, which might otherwise take the core before the others are posted.
void core_delivery_post(core_parcel *parcel, bool is_last);

// Whether the caller is the delivery thread.
bool core_delivery_is_current(void);

// Changes in a forked child and when the interpreter leaves. What was expected under an earlier
// number will never be delivered.
unsigned core_delivery_era(void);

// Reports the exception being raised, which no caller can take.
void core_delivery_report(PyObject *culprit);

// For `deliver`: how long the run took, from which threads judge whether to sleep at once.
void core_delivery_note_run(double seconds);

// Makes the threads that wait for `topic`, any address, look again. On the delivery thread that is
// put off until they can have the GIL.
void core_delivery_notify(const void *topic);

// _core.defer, _core.wait_until and _core.notify
PyObject *core_delivery_defer(PyObject *module, PyObject *function);
PyObject *core_delivery_wait_until(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *core_delivery_notify_topic(PyObject *module, PyObject *topic);

// ---- Waiting, in slices between which signal handlers run ----

// When a timeout that starts now ends. IQ_FOREVER gives infinity.
double core_deadline_after(double timeout);

// How long to wait next. Fails, naming `awaited`, past the deadline or if a signal handler raises.
bool core_wait_slice(double deadline, const char *awaited, double *out_seconds);

// Waits one slice or until a notification, without the GIL. The caller then checks its condition.
bool core_delivery_wait(const void *topic, double deadline, const char *awaited);
