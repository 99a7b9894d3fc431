// One asynchronous run, from submission to its callback.
#include "request.h"
#include "delivery.h"

// A smaller copy takes less time than handing the GIL to another thread and getting it back.
enum {
  LONG_COPY_BYTES = 256 * 1024
};

// One that has a callback or a queue holds a reference to itself until it is delivered. Others
// are only waited for, and never involve the delivery thread.
typedef struct core_request {
  PyObject_HEAD
  core_parcel parcel;
  iq_request *handle;
  iq_request *finished; // the same, from the worker, which may be done before `handle` is stored
  core_model *model;
  core_result_ports ports;
  PyObject *given; // as in a feed
  unsigned era;
  bool delivered;
  // These are dropped on delivery, so a request is in no lasting cycle.
  core_queue *queue;
  core_completion *complete;
  PyObject *callback;
  PyObject *user_data;
  PyObject *shared_arrays;
} core_request;

static core_request *request_of(core_parcel *parcel) {
  return (core_request *)((char *)parcel - offsetof(core_request, parcel));
}

// A list of the outputs, or the run's error raised.
static PyObject *collect_arrays(const core_request *self, const iq_request *request) {
  const iq_status *status = iq_request_status(request);
  if (status) {
    return core_raise_borrowed(status);
  }
  PyObject *arrays = PyList_New(0);
  for (size_t i = 0; arrays && i < (size_t)PyTuple_GET_SIZE(self->model->outputs); i++) {
    iq_tensor *tensor = iq_request_output(request, i);
    core_results_append(&arrays, tensor ? iq_tensor_retain(tensor) : NULL, self->given, i);
  }
  return arrays;
}

// ---- Completion ----

static void on_done(iq_request *request, void *user_data) {
  core_request *self = user_data;
  self->finished = request;
  core_delivery_post(&self->parcel, !iq_callback_has_follower());
}

static PyObject *complete_natively(const core_request *self, PyObject *arrays, PyObject *error) {
  PyObject *outputs =
      arrays ? core_outputs_wrap(self->ports, Py_NewRef(arrays)) : Py_NewRef(Py_None);
  if (!outputs) {
    return NULL;
  }
  PyObject *args[] = {outputs, self->user_data, error ? error : Py_None};
  PyObject *result = PyObject_Vectorcall(self->callback, args, Py_ARRAY_LENGTH(args), NULL);
  Py_DECREF(outputs);
  return result;
}

// False, with an exception, if the callback raised or there is none to take the run's error.
static bool request_call_back(core_request *self) {
  PyObject *arrays = collect_arrays(self, self->finished);
  if (self->callback == Py_None) {
    bool handled = arrays || iq_status_code(iq_request_status(self->finished)) == IQ_CANCELLED;
    Py_XDECREF(arrays);
    if (handled) {
      PyErr_Clear();
    }
    return handled;
  }
  PyObject *error = arrays ? NULL : core_error_take();
  PyObject *result =
      self->complete ? self->complete(self->model, self->callback, self->user_data, arrays, error)
                     : complete_natively(self, arrays, error);
  bool returned = result != NULL;
  Py_XDECREF(result);
  Py_XDECREF(arrays);
  Py_XDECREF(error);
  return returned;
}

static void request_drop_references(core_request *self) {
  Py_CLEAR(self->callback);
  Py_CLEAR(self->user_data);
  Py_CLEAR(self->shared_arrays);
  if (self->queue) {
    core_queue_free_slot(self->queue);
    Py_CLEAR(self->queue);
  }
}

static void request_deliver(core_parcel *parcel) {
  core_request *self = request_of(parcel);
  self->delivered = true;
  core_delivery_note_run(iq_request_run_seconds(self->finished));
  iq_delivery_begin(self->model->handle);
  if (!request_call_back(self)) {
    bool queue_keeps_it = self->queue && !self->queue->error && !self->complete &&
                          !PyErr_ExceptionMatches(PyExc_SystemExit);
    if (queue_keeps_it) {
      self->queue->error = core_error_take();
    } else {
      core_delivery_report(self->callback);
    }
  }
  request_drop_references(self);
  iq_delivery_end();
  core_model_leave(self->model);
  Py_DECREF(self);
}

// ---- Submission ----

// Whether the flag is given and has the truth value `wanted`.
static bool parse_flag(PyObject *flag, bool wanted, bool *out_matches) {
  int truth = PyObject_IsTrue(flag);
  *out_matches = flag != Py_None && truth == wanted;
  return truth >= 0;
}

static bool parse_priority(PyObject *priority, iq_priority *out_priority) {
  Py_ssize_t number = priority == Py_None ? 0 : PyNumber_AsSsize_t(priority, NULL);
  if (number == -1 && PyErr_Occurred()) {
    return false;
  }
  if (number < IQ_PRIORITY_LOW || number > IQ_PRIORITY_HIGH) {
    PyErr_Format(core_error_class(IQ_INVALID_ARGUMENT),
                 "the priority is %R; give an inferq.Priority", priority);
    return false;
  }
  *out_priority = (iq_priority)number;
  return true;
}

bool core_submission_parse(core_submission *submission, core_call call) {
  enum {
    INPUTS,
    CALLBACK,
    USER_DATA,
    SHARE_INPUTS,
    TIMEOUT,
    TOKEN,
    PRIORITY,
    BLOCK,
    STATE,
    OUT,
    COUNT
  };
  const char *names[] = {"inputs",   "callback", "user_data", "share_inputs", "timeout", "token",
                         "priority", "block",    "state",     "out",          NULL};
  PyObject *values[COUNT];
  size_t skipped = submission->queue ? 0 : 1;
  memmove(names + BLOCK, names + BLOCK + skipped, (COUNT - BLOCK) * sizeof *names);
  if (!core_call_parse(call, names, 1, values)) {
    return false;
  }
  if (values[CALLBACK] != Py_None && !PyCallable_Check(values[CALLBACK])) {
    PyErr_Format(PyExc_TypeError, "the callback must be callable, not %R", values[CALLBACK]);
    return false;
  }
  submission->inputs = values[INPUTS];
  submission->callback = values[CALLBACK];
  submission->user_data = values[USER_DATA];
  return parse_flag(values[SHARE_INPUTS], true, &submission->job.share_inputs) &&
         parse_flag(skipped ? Py_None : values[BLOCK], false, &submission->refuses) &&
         core_targets_parse(values[STATE - skipped], values[OUT - skipped], &submission->targets) &&
         parse_priority(values[PRIORITY], &submission->job.priority) &&
         core_limits_parse(values[TIMEOUT], values[TOKEN], &submission->job);
}

// A forked child has copies of its parent's requests, which no worker will run.
static bool request_is_live(const core_request *self) {
  return self->handle && self->era == core_delivery_era();
}

static void request_cancel_parcel(core_parcel *parcel) {
  core_request *self = request_of(parcel);
  if (request_is_live(self)) {
    iq_request_cancel(self->handle);
  }
}

static core_request *request_create(const core_submission *submission, const core_feed *feed) {
  core_request *self = (core_request *)core_request_type.tp_alloc(&core_request_type, 0);
  if (!self) {
    return NULL;
  }
  self->parcel.deliver = request_deliver;
  self->parcel.cancel = request_cancel_parcel;
  self->parcel.group = submission->queue;
  self->model = (core_model *)Py_NewRef(submission->model);
  self->ports = core_result_ports_of(feed->model, feed->state);
  Py_INCREF(self->ports.ports);
  Py_INCREF(self->ports.positions);
  self->given = Py_XNewRef(feed->given);
  self->complete = submission->complete;
  self->callback = Py_NewRef(submission->callback);
  self->user_data = submission->callback == Py_None ? NULL : Py_NewRef(submission->user_data);
  if (submission->job.share_inputs) {
    self->shared_arrays = PyTuple_New((Py_ssize_t)feed->count);
    if (!self->shared_arrays) {
      Py_DECREF(self);
      return NULL;
    }
    for (size_t i = 0; i < feed->count; i++) {
      PyTuple_SET_ITEM(self->shared_arrays, i, Py_NewRef(feed->entries[i].value));
    }
  }
  return self;
}

static bool request_start(core_request *self, const core_submission *submission,
                          const core_feed *feed) {
  iq_job job = submission->job;
  if (submission->queue && !core_queue_claim(submission->queue, submission->refuses, &job)) {
    return false;
  }
  self->queue = (core_queue *)Py_XNewRef(submission->queue);
  self->era = core_delivery_era();
  core_feed_fill_job(feed, &job);
  if (self->queue || self->callback != Py_None) {
    if (!core_delivery_expect(&self->parcel)) {
      return false;
    }
    self->model->users++;
    job.on_done = on_done;
    job.user_data = Py_NewRef(self);
  }
  bool long_copy = !job.share_inputs && feed->bytes >= LONG_COPY_BYTES;
  PyThreadState *thread = long_copy ? PyEval_SaveThread() : NULL;
  iq_request *handle = NULL;
  iq_status *status = iq_queue_try_submit(self->model->queue, &job, &handle);
  if (thread) {
    PyEval_RestoreThread(thread);
  }
  if (!status) {
    self->handle = handle;
    return true;
  }
  if (job.on_done) {
    core_delivery_withdraw(&self->parcel);
    core_model_leave(self->model);
    Py_DECREF(self);
  }
  core_raise(status);
  return false;
}

PyObject *core_request_submit(const core_submission *submission) {
  core_feed feed;
  if (!core_feed_open(&feed, submission->model, submission->inputs, submission->targets)) {
    return NULL;
  }
  // The engine copies only numbers, so beside strings or sequences they are copied here.
  core_submission own = *submission;
  bool copies = submission->model->takes_holders && !submission->job.share_inputs;
  own.job.share_inputs |= copies;
  core_request *self = !copies || core_feed_copy_arrays(&feed) ? request_create(&own, &feed) : NULL;
  if (self && !request_start(self, &own, &feed)) {
    Py_CLEAR(self);
  }
  core_feed_close(&feed);
  return (PyObject *)self;
}

// ---- The Request type ----

static bool request_is_done(const core_request *self) {
  return self->delivered || iq_request_is_done(self->handle);
}

static void request_wait(core_request *self, double seconds) {
  PyThreadState *thread = PyEval_SaveThread();
  iq_status_free(iq_request_wait(self->handle, seconds));
  PyEval_RestoreThread(thread);
}

static void request_free(PyObject *object) {
  core_request *self = (core_request *)object;
  if (self->handle && !request_is_done(self)) {
    // Nobody can see the result now, but a worker may still be using the caller's arrays.
    if (!request_is_live(self)) {
      self->shared_arrays = NULL;
      self->given = NULL;
    }
    request_cancel_parcel(&self->parcel);
    if (self->shared_arrays || self->given) {
      request_wait(self, IQ_FOREVER);
    }
  }
  request_drop_references(self);
  iq_request_release(self->handle);
  Py_XDECREF(self->given);
  Py_DECREF(self->ports.ports);
  Py_DECREF(self->ports.positions);
  Py_DECREF(self->model);
  Py_TYPE(self)->tp_free(self);
}

static PyObject *request_cancel(core_request *self, PyObject *Py_UNUSED(nothing)) {
  request_cancel_parcel(&self->parcel);
  Py_RETURN_NONE;
}

static PyObject *request_done(core_request *self, PyObject *Py_UNUSED(nothing)) {
  return PyBool_FromLong(request_is_done(self));
}

static PyObject *request_result(core_request *self, PyObject *const *args, Py_ssize_t count,
                                PyObject *keywords) {
  static const char *const names[] = {"timeout", NULL};
  PyObject *timeout;
  double seconds;
  if (!core_call_parse((core_call){args, count, keywords}, names, 0, &timeout) ||
      !core_timeout_parse(timeout, &seconds)) {
    return NULL;
  }
  double deadline = core_deadline_after(seconds);
  while (!request_is_done(self)) {
    if (!request_is_live(self)) {
      PyErr_SetString(core_error_class(IQ_CANCELLED),
                      "the request was submitted before the process forked or began to exit");
      return NULL;
    }
    if (!core_wait_slice(deadline, "a request", &seconds)) {
      return NULL;
    }
    request_wait(self, seconds);
  }
  return core_outputs_wrap(self->ports, collect_arrays(self, self->handle));
}

static PyObject *request_queue_seconds(PyObject *object, void *Py_UNUSED(closure)) {
  core_request *self = (core_request *)object;
  return PyFloat_FromDouble(request_is_done(self) ? iq_request_queue_seconds(self->handle) : 0);
}

static PyObject *request_run_seconds(PyObject *object, void *Py_UNUSED(closure)) {
  core_request *self = (core_request *)object;
  return PyFloat_FromDouble(request_is_done(self) ? iq_request_run_seconds(self->handle) : 0);
}

static PyObject *request_abandoned(PyObject *object, void *Py_UNUSED(closure)) {
  return PyBool_FromLong(!request_is_live((core_request *)object));
}

static PyObject *request_describe(PyObject *object) {
  core_request *self = (core_request *)object;
  if (!request_is_done(self)) {
    return PyUnicode_FromFormat("<inferq.Request of %R: %s>", self->model->name,
                                request_is_live(self) ? "in flight" : "abandoned");
  }
  const iq_status *status = iq_request_status(self->handle);
  return PyUnicode_FromFormat("<inferq.Request of %R: %s>", self->model->name,
                              status ? iq_status_message(status) : "done");
}

static PyMethodDef request_methods[] = {
    {"cancel", CORE_METHOD(request_cancel), METH_NOARGS,
     "Ends the run with CancelledError, unless it finishes first."},
    {"done", CORE_METHOD(request_done), METH_NOARGS,
     "Whether the run has ended. Its callback may be yet to come."},
    {"result", CORE_METHOD(request_result), METH_FASTCALL | METH_KEYWORDS,
     "result($self, timeout=None)\n--\n\nWaits for the run, but not for its callback."},
    {NULL},
};

static PyGetSetDef request_properties[] = {
    {"abandoned", request_abandoned, NULL,
     "Whether the process has forked or begun to exit since, so that no callback is to come."},
    {"queue_seconds", request_queue_seconds, NULL, "Time spent waiting; 0 until done."},
    {"run_seconds", request_run_seconds, NULL, "Time spent running; 0 until done."},
    {NULL},
};

PyTypeObject core_request_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "inferq.Request",
    .tp_doc = "A submitted run.",
    .tp_basicsize = sizeof(core_request),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = request_free,
    .tp_repr = request_describe,
    .tp_methods = request_methods,
    .tp_getset = request_properties,
};
