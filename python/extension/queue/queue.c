// The Queue type. A request holds its slot until its callback has returned, so slow callbacks
// hold the producer back instead of letting results pile up.
#include "delivery.h"
#include "request.h"

#include <float.h>
#include <structmember.h>

static Py_ssize_t queue_outstanding(core_queue *self) {
  if (self->era != core_delivery_era()) {
    self->era = core_delivery_era();
    self->outstanding = 0;
  }
  return self->outstanding;
}

static bool wait_for_slot(core_queue *queue, iq_job *job) {
  double deadline = core_deadline_after(job->timeout > 0 ? job->timeout : IQ_FOREVER);
  while (queue_outstanding(queue) >= queue->depth) {
    queue->waiting_for_slot++;
    bool waited = core_delivery_wait(queue, deadline, "a place in the queue");
    queue->waiting_for_slot--;
    if (!waited) {
      return false;
    }
  }
  // To the engine, 0 would be no limit.
  job->timeout = job->timeout > 0 ? fmax(deadline - core_deadline_after(0), DBL_MIN) : 0;
  return true;
}

bool core_queue_claim(core_queue *queue, bool refuses, iq_job *job) {
  // A callback may take the place of its own request, which still counts.
  bool in_callback = core_delivery_is_current();
  if (queue_outstanding(queue) - in_callback >= queue->depth) {
    if (refuses) {
      PyErr_Format(core_error_class(IQ_QUEUE_FULL),
                   "the queue is full, with %zd requests outstanding", queue->outstanding);
      return false;
    }
    if (!in_callback && !wait_for_slot(queue, job)) {
      return false;
    }
  }
  queue->outstanding++;
  return true;
}

void core_queue_free_slot(core_queue *queue) {
  if (queue_outstanding(queue) > 0) {
    queue->outstanding--;
  }
  if (queue->waiting_for_slot > 0 || (queue->waiting_for_all > 0 && queue->outstanding == 0)) {
    core_delivery_notify(queue);
  }
}

static PyObject *queue_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
  static char *names[] = {"model", "depth", NULL};
  core_model *model;
  Py_ssize_t depth = 0;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "O!|n:Queue", names, &core_model_type, &model,
                                   &depth)) {
    return NULL;
  }
  if (depth < 0) {
    return PyErr_Format(core_error_class(IQ_INVALID_ARGUMENT),
                        "the depth is %zd; give a positive number, or 0 for the default", depth);
  }
  core_queue *self = (core_queue *)type->tp_alloc(type, 0);
  if (self) {
    self->model = (core_model *)Py_NewRef(model);
    self->depth = depth ? depth : model->default_depth;
  }
  return (PyObject *)self;
}

static int queue_traverse(PyObject *object, visitproc visit, void *arg) {
  core_queue *self = (core_queue *)object;
  Py_VISIT(self->model);
  Py_VISIT(self->error);
  return 0;
}

// An error that no wait_all came for is not lost. Dropping it also breaks its traceback's cycles.
static void queue_report_error(PyObject *object) {
  core_queue *self = (core_queue *)object;
  PyObject *error = self->error;
  if (!error) {
    return;
  }
  self->error = NULL;
  PyObject *current = PyErr_Occurred() ? core_error_take() : NULL;
  core_error_restore(error);
  core_delivery_report(NULL);
  if (current) {
    core_error_restore(current);
  }
}

static void queue_free(PyObject *self) {
  PyObject_GC_UnTrack(self);
  queue_report_error(self);
  Py_XDECREF(((core_queue *)self)->model);
  Py_TYPE(self)->tp_free(self);
}

static PyObject *queue_submit(core_queue *self, PyObject *const *args, Py_ssize_t count,
                              PyObject *keywords) {
  core_submission submission = {.model = self->model, .queue = self};
  if (!core_submission_parse(&submission, (core_call){args, count, keywords})) {
    return NULL;
  }
  return core_request_submit(&submission);
}

static bool wait_until_empty(core_queue *self, double seconds) {
  double deadline = core_deadline_after(seconds);
  while (queue_outstanding(self) > 0) {
    if (core_delivery_is_current()) {
      PyErr_SetString(core_error_class(IQ_WOULD_DEADLOCK),
                      "wait_all was called in a callback, and no other callback can run until "
                      "that one returns; wait on another thread");
      return false;
    }
    self->waiting_for_all++;
    bool waited = core_delivery_wait(self, deadline, "the queue's requests");
    self->waiting_for_all--;
    if (!waited) {
      return false;
    }
  }
  return true;
}

static PyObject *raise_kept_error(core_queue *self) {
  if (self->error) {
    PyObject *error = self->error;
    self->error = NULL;
    core_error_restore(error);
    return NULL;
  }
  Py_RETURN_NONE;
}

static PyObject *queue_wait_all(core_queue *self, PyObject *args, PyObject *keywords) {
  static char *names[] = {"timeout", NULL};
  PyObject *timeout = Py_None;
  double seconds;
  bool is_empty = PyArg_ParseTupleAndKeywords(args, keywords, "|O:wait_all", names, &timeout) &&
                  core_timeout_parse(timeout, &seconds) && wait_until_empty(self, seconds);
  return is_empty ? raise_kept_error(self) : NULL;
}

static PyObject *queue_enter(PyObject *self, PyObject *Py_UNUSED(nothing)) {
  return Py_NewRef(self);
}

// The block's own exception comes before any that the queue has kept.
static PyObject *queue_exit(core_queue *self, PyObject *args) {
  PyObject *type;
  PyObject *error;
  PyObject *traceback;
  if (!PyArg_ParseTuple(args, "OOO:__exit__", &type, &error, &traceback)) {
    return NULL;
  }
  if (type != Py_None) {
    core_delivery_cancel(self);
  }
  if (!wait_until_empty(self, IQ_FOREVER)) {
    core_delivery_cancel(self);
    return NULL;
  }
  return type == Py_None ? raise_kept_error(self) : Py_NewRef(Py_None);
}

static PyObject *queue_describe(PyObject *object) {
  core_queue *self = (core_queue *)object;
  return PyUnicode_FromFormat("<inferq.Queue of %R: %zd outstanding, depth %zd>", self->model->name,
                              queue_outstanding(self), self->depth);
}

static PyObject *queue_get_outstanding(PyObject *self, void *Py_UNUSED(closure)) {
  return PyLong_FromSsize_t(queue_outstanding((core_queue *)self));
}

static PyMethodDef queue_methods[] = {
    {"submit", CORE_METHOD(queue_submit), METH_FASTCALL | METH_KEYWORDS,
     "submit(" CORE_SUBMISSION_PARAMETERS ", block=True, state=None, out=None)\n--\n\n"
     "Starts a run that ends in callback(outputs, user_data, error). While the queue is full "
     "it waits, except in a callback, or with block=False raises QueueFullError."},
    {"wait_all", CORE_METHOD(queue_wait_all), METH_VARARGS | METH_KEYWORDS,
     "wait_all($self, timeout=None)\n--\n\n"
     "Waits for runs and callbacks, then raises the first error that nothing has handled."},
    {"__enter__", queue_enter, METH_NOARGS},
    {"__exit__", CORE_METHOD(queue_exit), METH_VARARGS,
     "Like wait_all. After an exception it first cancels what is outstanding."},
    {NULL},
};

static PyMemberDef queue_members[] = {
    {"depth", T_PYSSIZET, offsetof(core_queue, depth), READONLY},
    {NULL},
};

static PyGetSetDef queue_properties[] = {{"outstanding", queue_get_outstanding}, {NULL}};

PyTypeObject core_queue_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "inferq.Queue",
    .tp_doc = "Queue(model, depth=0)\n--\n\n"
              "Keeps up to `depth` requests in flight; 0 chooses what keeps the machine full.",
    .tp_basicsize = sizeof(core_queue),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = queue_new,
    .tp_traverse = queue_traverse,
    .tp_finalize = queue_report_error,
    .tp_dealloc = queue_free,
    .tp_repr = queue_describe,
    .tp_methods = queue_methods,
    .tp_members = queue_members,
    .tp_getset = queue_properties,
};
