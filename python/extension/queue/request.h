// Asynchronous runs, and the queues that bound them.
#pragma once

#include "arguments.h"
#include "model.h"

// ---- Queues (queue.c) ----

// Guarded by the GIL.
typedef struct core_queue {
  PyObject_HEAD
  core_model *model;
  Py_ssize_t depth;
  Py_ssize_t outstanding;
  Py_ssize_t waiting_for_slot; // threads
  Py_ssize_t waiting_for_all;
  unsigned era;
  PyObject *error; // the first that nothing has handled, for wait_all
} core_queue;

extern PyTypeObject core_queue_type;

// Takes a slot, or fails at once if it `refuses`. Otherwise it waits, for no longer than the job's
// timeout, from which it deducts the wait. A callback goes past the depth instead: only its thread
// frees slots.
bool core_queue_claim(core_queue *queue, bool refuses, iq_job *job);
void core_queue_free_slot(core_queue *queue);

// ---- Requests (request.c) ----

// Calls `callback` with a run's list of arrays, or else its error. Gives what the callback returns.
typedef PyObject *core_completion(const core_model *model, PyObject *callback, PyObject *user_data,
                                  PyObject *arrays, PyObject *error);

// Everything is borrowed.
typedef struct core_submission {
  core_model *model;
  core_queue *queue; // may be null
  PyObject *inputs;
  core_targets targets;
  PyObject *callback; // may be None
  PyObject *user_data;
  core_completion *complete; // null for the native form, whose exceptions the queue keeps
  iq_job job;                // only share_inputs, timeout, token and priority
  bool refuses;              // rather than wait for a slot of the queue
} core_submission;

#define CORE_SUBMISSION_PARAMETERS                                                                 \
  "$self, inputs, callback=None, user_data=None, share_inputs=False, timeout=None, token=None, "   \
  "priority=0"

// Reads those arguments, then `block` if the submission has a queue, then `state` and `out`.
bool core_submission_parse(core_submission *submission, core_call call);

PyObject *core_request_submit(const core_submission *submission);

extern PyTypeObject core_request_type;

// ---- ONNX Runtime's sessions (session.c) ----

extern PyTypeObject core_session_type;
