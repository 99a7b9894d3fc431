// InferenceSession.run and run_async without a Python frame. Whatever is unusual is handed to the
// subclass's _run or _run_async, and the subclass words every failure as ONNX Runtime does.
#include "queue/request.h"

typedef struct core_session {
  PyObject_HEAD
  core_queue *queue; // null while every call must go to the subclass
} core_session;

static void session_free(PyObject *self) {
  Py_XDECREF(((core_session *)self)->queue);
  Py_TYPE(self)->tp_free(self);
}

static PyObject *session_attach(core_session *self, PyObject *args) {
  PyObject *queue;
  if (!PyArg_ParseTuple(args, "O!", &core_queue_type, &queue)) {
    return NULL;
  }
  if (self->queue) {
    PyErr_SetString(PyExc_RuntimeError, "the session is already attached");
    return NULL;
  }
  self->queue = (core_queue *)Py_NewRef(queue);
  Py_RETURN_NONE;
}

static bool selects_all(PyObject *names) {
  return names == Py_None || PyList_GET_SIZE(names) == 0;
}

static bool is_common_case(const core_session *self, PyObject *names, PyObject *feed,
                           PyObject *options) {
  if (!self->queue || options != Py_None || !PyDict_Check(feed)) {
    return false;
  }
  if (!PyList_Check(names)) {
    return names == Py_None;
  }
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(names); i++) {
    if (!PyDict_GetItem(self->queue->model->output_positions, PyList_GET_ITEM(names, i))) {
      return false;
    }
  }
  return true;
}

static PyObject *select_arrays(const core_model *model, PyObject *arrays, PyObject *names) {
  PyObject *selected = PyList_New(0);
  for (Py_ssize_t i = 0; selected && i < PyList_GET_SIZE(names); i++) {
    PyObject *position = PyObject_GetItem(model->output_positions, PyList_GET_ITEM(names, i));
    if (!position ||
        PyList_Append(selected, PyList_GET_ITEM(arrays, PyLong_AsSsize_t(position))) < 0) {
      Py_CLEAR(selected);
    }
    Py_XDECREF(position);
  }
  return selected;
}

// Others pass through, such as what a signal handler raised during a run.
static bool is_engines_error(void) {
  return PyErr_ExceptionMatches(core_error_class(IQ_OK));
}

static PyObject *run_directly(core_model *model, PyObject *names, PyObject *inputs) {
  core_feed feed;
  if (!core_feed_open(&feed, model, inputs, (core_targets){0})) {
    return NULL;
  }
  PyObject *arrays = core_feed_run(&feed, (iq_job){0});
  if (arrays && !selects_all(names)) {
    Py_SETREF(arrays, select_arrays(model, arrays, names));
  }
  return arrays;
}

static PyObject *session_run(core_session *self, PyObject *const *args, Py_ssize_t count,
                             PyObject *keywords) {
  enum {
    NAMES,
    FEED,
    OPTIONS,
    COUNT
  };
  static const char *const names[] = {"output_names", "input_feed", "run_options", NULL};
  PyObject *values[COUNT];
  if (!core_call_parse((core_call){args, count, keywords}, names, OPTIONS, values)) {
    return NULL;
  }
  if (is_common_case(self, values[NAMES], values[FEED], values[OPTIONS])) {
    PyObject *arrays = run_directly(self->queue->model, values[NAMES], values[FEED]);
    if (arrays || !is_engines_error()) {
      return arrays;
    }
    return PyObject_CallMethod((PyObject *)self, "_fail", "ON", values[FEED], core_error_take());
  }
  return PyObject_CallMethod((PyObject *)self, "_run", "OOO", values[NAMES], values[FEED],
                             values[OPTIONS]);
}

// `context` is a tuple of the output names and the caller's user data.
static PyObject *complete_like_peer(const core_model *model, PyObject *callback, PyObject *context,
                                    PyObject *arrays, PyObject *error) {
  PyObject *names = PyTuple_GET_ITEM(context, 0);
  PyObject *user_data = PyTuple_GET_ITEM(context, 1);
  if (error) {
    return PyObject_CallFunction(callback, "[]ON", user_data, PyObject_Str(error));
  }
  PyObject *selected = names == Py_None ? Py_NewRef(arrays) : select_arrays(model, arrays, names);
  return PyObject_CallFunction(callback, "NOs", selected, user_data, "");
}

static bool submit_directly(core_queue *queue, PyObject *names, PyObject *inputs,
                            PyObject *callback, PyObject *user_data) {
  PyObject *own_names = selects_all(names) ? Py_NewRef(Py_None) : PySequence_List(names);
  PyObject *context = Py_BuildValue("NO", own_names, user_data);
  if (!context) {
    return false;
  }
  core_submission submission = {.model = queue->model,
                                .queue = queue,
                                .inputs = inputs,
                                .callback = callback,
                                .user_data = context,
                                .complete = complete_like_peer};
  PyObject *request = core_request_submit(&submission);
  bool submitted = request != NULL;
  Py_XDECREF(request);
  Py_DECREF(context);
  return submitted;
}

static PyObject *session_run_async(core_session *self, PyObject *const *args, Py_ssize_t count,
                                   PyObject *keywords) {
  enum {
    NAMES,
    FEED,
    CALLBACK,
    USER_DATA,
    OPTIONS,
    COUNT
  };
  static const char *const names[] = {"output_names", "input_feed",  "callback",
                                      "user_data",    "run_options", NULL};
  PyObject *values[COUNT];
  if (!core_call_parse((core_call){args, count, keywords}, names, OPTIONS, values)) {
    return NULL;
  }
  if (is_common_case(self, values[NAMES], values[FEED], values[OPTIONS]) &&
      PyCallable_Check(values[CALLBACK])) {
    if (submit_directly(self->queue, values[NAMES], values[FEED], values[CALLBACK],
                        values[USER_DATA])) {
      Py_RETURN_NONE;
    }
    if (!is_engines_error()) {
      return NULL;
    }
    PyErr_Clear(); // Nothing has run, so the subclass may try again.
  }
  return PyObject_CallMethod((PyObject *)self, "_run_async", "OOOOO", values[NAMES], values[FEED],
                             values[CALLBACK], values[USER_DATA], values[OPTIONS]);
}

static PyMethodDef session_methods[] = {
    {"_attach", CORE_METHOD(session_attach), METH_VARARGS,
     "Lets the common cases run directly, on this queue and its model."},
    {"run", CORE_METHOD(session_run), METH_FASTCALL | METH_KEYWORDS,
     "run($self, output_names, input_feed, run_options=None)\n--\n\n"
     "Runs the model and gives a list of the named outputs, or of all for None."},
    {"run_async", CORE_METHOD(session_run_async), METH_FASTCALL | METH_KEYWORDS,
     "run_async($self, output_names, input_feed, callback, user_data, run_options=None)\n--\n\n"
     "Copies the inputs and starts a run that ends in callback(outputs, user_data, error_text)."},
    {NULL},
};

PyTypeObject core_session_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "inferq._core.Session",
    .tp_basicsize = sizeof(core_session),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = session_free,
    .tp_methods = session_methods,
};
