// The Model type: loading, blocking runs and profiles.
#include "model.h"
#include "interrupt.h"
#include "queue/request.h"
#include "state.h"

#include <structmember.h>

// More requests than memory can hold.
static const size_t unbounded_depth = INT32_MAX;

static void model_release(core_model *self) {
  iq_queue_release(self->queue);
  iq_model_release(self->handle);
  self->queue = NULL;
  self->handle = NULL;
  Py_CLEAR(self->source);
}

bool core_model_check_open(const core_model *model) {
  if (model->is_closed) {
    PyErr_SetString(core_error_class(IQ_INVALID_ARGUMENT), "the model is closed");
  }
  return !model->is_closed;
}

void core_model_leave(core_model *model) {
  if (--model->users == 0 && model->is_closed) {
    model_release(model);
  }
}

static PyObject *model_close(core_model *self, PyObject *Py_UNUSED(nothing)) {
  self->is_closed = true;
  if (self->users == 0) {
    model_release(self);
  }
  Py_RETURN_NONE;
}

static void model_free(PyObject *object) {
  core_model *self = (core_model *)object;
  model_release(self);
  Py_XDECREF(self->name);
  Py_XDECREF(self->inputs);
  Py_XDECREF(self->default_inputs);
  Py_XDECREF(self->outputs);
  Py_XDECREF(self->default_positions);
  Py_XDECREF(self->input_positions);
  Py_XDECREF(self->output_positions);
  Py_TYPE(self)->tp_free(self);
}

static iq_status *model_open_queue(core_model *self) {
  iq_queue *default_queue = NULL;
  iq_status *status = iq_queue_create(self->handle, 0, &default_queue);
  if (status) {
    return status;
  }
  self->default_depth = (Py_ssize_t)iq_queue_depth(default_queue);
  iq_queue_release(default_queue);
  return iq_queue_create(self->handle, unbounded_depth, &self->queue);
}

// `source` is the object whose bytes the engine has borrowed, or null.
static PyObject *model_adopt(PyTypeObject *type, iq_model *handle, PyObject *source) {
  core_model *self = (core_model *)type->tp_alloc(type, 0);
  if (!self) {
    iq_model_release(handle);
    return NULL;
  }
  self->handle = handle;
  self->source = iq_model_default_input_count(handle) ? Py_XNewRef(source) : NULL;
  iq_status *status = model_open_queue(self);
  self->name = status ? core_raise(status) : core_text(iq_graph_name(iq_model_signature(handle)));
  if (!self->name || !core_ports_describe(self)) {
    Py_CLEAR(self);
  }
  return (PyObject *)self;
}

PyObject *core_model_wrap(iq_model *model) {
  return model_adopt(&core_model_type, model, NULL);
}

static PyObject *model_share(core_model *self, PyObject *Py_UNUSED(nothing)) {
  return core_model_check_open(self)
             ? model_adopt(Py_TYPE(self), iq_model_retain(self->handle), self->source)
             : NULL;
}

static PyObject *model_load(PyTypeObject *type, PyObject *object, iq_source source,
                            const iq_model_options *options) {
  source.keeps_bytes = PyBytes_Check(object);
  iq_model *handle = NULL;
  if (!core_devices_prepare(options->device)) {
    return NULL;
  }
  PyThreadState *thread = PyEval_SaveThread();
  iq_status *status = iq_model_load(&source, options, &handle);
  PyEval_RestoreThread(thread);
  return status ? core_raise(status)
                : model_adopt(type, handle, source.keeps_bytes ? object : NULL);
}

// A file that the caller gave as a path or as bytes. Zeroed, it is absent.
typedef struct given_file {
  PyObject *path;
  Py_buffer bytes;
} given_file;

static bool given_file_open(PyObject *object, given_file *file) {
  return PyObject_CheckBuffer(object) ? PyObject_GetBuffer(object, &file->bytes, PyBUF_SIMPLE) == 0
                                      : PyUnicode_FSConverter(object, &file->path) != 0;
}

static const char *given_file_path(const given_file *file) {
  return file->path ? PyBytes_AS_STRING(file->path) : NULL;
}

static void given_file_close(given_file *file) {
  Py_XDECREF(file->path);
  PyBuffer_Release(&file->bytes);
}

static PyObject *model_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
  static char *names[] = {"source",  "device",   "precision",        "threads",
                          "weights", "kv_cache", "activation_group", NULL};
  PyObject *source;
  PyObject *weights = Py_None;
  const char *precision = NULL;
  iq_model_options options = {0};
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|szO&OO&O&:Model", names, &source,
                                   &options.device, &precision, core_convert_int, &options.threads,
                                   &weights, core_convert_cache_type, &options.kv_cache_type,
                                   core_convert_int, &options.activation_group) ||
      !core_choose_precision(precision, &options)) {
    return NULL;
  }
  PyObject *model = NULL;
  given_file graph = {0};
  given_file bin = {0};
  if (given_file_open(source, &graph) && (weights == Py_None || given_file_open(weights, &bin))) {
    model =
        model_load(type, source,
                   (iq_source){given_file_path(&graph), graph.bytes.buf, (size_t)graph.bytes.len,
                               given_file_path(&bin), bin.bytes.buf, (size_t)bin.bytes.len},
                   &options);
  }
  given_file_close(&graph);
  given_file_close(&bin);
  return model;
}

// A model may have an input of the same name, and then only a value of `type` is the option.
static bool is_option(const core_model *model, PyObject *key, PyObject *value, const char *name,
                      PyTypeObject *type) {
  return PyUnicode_Check(key) && PyUnicode_CompareWithASCIIString(key, name) == 0 &&
         (PyObject_TypeCheck(value, type) || (!PyDict_GetItem(model->input_positions, key) &&
                                              !PyDict_GetItem(model->default_positions, key)));
}

// Takes `state` and `out` from the keywords. Gives the others, or None if there are none.
static PyObject *split_keywords(const core_model *model, PyObject *named, core_targets *targets) {
  PyObject *inputs = Py_NewRef(Py_None);
  PyObject *state = Py_None;
  PyObject *out = Py_None;
  PyObject *key;
  PyObject *value;
  for (Py_ssize_t cursor = 0; inputs && named && PyDict_Next(named, &cursor, &key, &value);) {
    if (is_option(model, key, value, "state", &core_state_type)) {
      state = value;
    } else if (is_option(model, key, value, "out", &PyDict_Type)) {
      out = value;
    } else {
      Py_SETREF(inputs, inputs == Py_None ? PyDict_New() : Py_NewRef(inputs));
      if (inputs && PyDict_SetItem(inputs, key, value) < 0) {
        Py_CLEAR(inputs);
      }
    }
  }
  if (inputs && !core_targets_parse(state, out, targets)) {
    Py_CLEAR(inputs);
  }
  return inputs;
}

static PyObject *run_feed(core_feed *feed, iq_job job) {
  core_result_ports ports = core_result_ports_of(feed->model, feed->state);
  return core_outputs_wrap(ports, core_feed_run(feed, job));
}

static PyObject *model_call(PyObject *object, PyObject *args, PyObject *named) {
  core_model *self = (core_model *)object;
  core_targets targets;
  core_feed feed;
  PyObject *inputs = split_keywords(self, named, &targets);
  bool opened =
      inputs && core_feed_open_call(&feed, self, args, inputs == Py_None ? NULL : inputs, targets);
  Py_XDECREF(inputs);
  return opened ? run_feed(&feed, (iq_job){0}) : NULL;
}

static PyObject *model_run(core_model *self, PyObject *const *args, Py_ssize_t count,
                           PyObject *keywords) {
  enum {
    INPUTS,
    TIMEOUT,
    TOKEN,
    STATE,
    OUT,
    COUNT
  };
  static const char *const names[] = {"inputs", "timeout", "token", "state", "out", NULL};
  PyObject *values[COUNT];
  iq_job job = {0};
  core_targets targets;
  core_feed feed;
  if (!core_call_parse((core_call){args, count, keywords}, names, 1, values) ||
      !core_limits_parse(values[TIMEOUT], values[TOKEN], &job) ||
      !core_targets_parse(values[STATE], values[OUT], &targets) ||
      !core_feed_open(&feed, self, values[INPUTS], targets)) {
    return NULL;
  }
  return run_feed(&feed, job);
}

static PyObject *model_start(core_model *self, PyObject *const *args, Py_ssize_t count,
                             PyObject *keywords) {
  core_submission submission = {.model = self};
  if (!core_submission_parse(&submission, (core_call){args, count, keywords})) {
    return NULL;
  }
  return core_request_submit(&submission);
}

static PyObject *steps_to_list(const iq_step_report *steps, size_t count) {
  PyObject *list = PyList_New((Py_ssize_t)count);
  for (size_t i = 0; list && i < count; i++) {
    const iq_step_report *step = &steps[i];
    core_sequence_fill(&list, i,
                       Py_BuildValue("sNNsdd", step->kind, core_text(step->name),
                                     core_text(step->note), iq_type_name(step->arithmetic),
                                     step->operations, step->seconds));
  }
  return list;
}

static PyObject *profile_job(iq_model *model, iq_job job) {
  size_t count = iq_model_step_count(model);
  iq_step_report *steps = PyMem_Calloc(count, sizeof *steps);
  if (!steps) {
    return PyErr_NoMemory();
  }
  core_blocking blocking;
  core_blocking_begin(&blocking, &job);
  bool succeeded = core_blocking_end(&blocking, iq_model_profile(model, &job, steps));
  PyObject *list = succeeded ? steps_to_list(steps, count) : NULL;
  PyMem_Free(steps);
  return list;
}

static PyObject *model_profile_steps(core_model *self, PyObject *args) {
  PyObject *inputs;
  PyObject *state = Py_None;
  core_targets targets;
  core_feed feed;
  if (!PyArg_ParseTuple(args, "O|O", &inputs, &state) ||
      !core_targets_parse(state, Py_None, &targets) ||
      !core_feed_open(&feed, self, inputs, targets)) {
    return NULL;
  }
  iq_job job = {0};
  core_feed_fill_job(&feed, &job);
  iq_model *variant = NULL;
  PyThreadState *thread = PyEval_SaveThread();
  iq_status *status = iq_model_variant(self->handle, &job, &variant);
  PyEval_RestoreThread(thread);
  PyObject *list = status ? core_raise(status) : profile_job(variant, job);
  iq_model_release(variant);
  core_feed_close(&feed);
  return list;
}

static PyObject *model_metadata(PyObject *object, void *Py_UNUSED(closure)) {
  core_model *self = (core_model *)object;
  return core_model_check_open(self) ? core_graph_metadata(iq_model_signature(self->handle)) : NULL;
}

static PyObject *model_precision(PyObject *object, void *Py_UNUSED(closure)) {
  core_model *self = (core_model *)object;
  return core_model_check_open(self)
             ? PyUnicode_FromString(iq_precision_name(iq_model_precision(self->handle)))
             : NULL;
}

PyObject *core_graph_metadata(const iq_graph *graph) {
  PyObject *metadata = PyDict_New();
  const char *key;
  const char *value;
  for (size_t i = 0; metadata && iq_graph_metadata(graph, i, &key, &value); i++) {
    PyObject *pair = Py_BuildValue("((NN))", core_text(key), core_text(value));
    if (!pair || PyDict_MergeFromSeq2(metadata, pair, true) < 0) {
      Py_CLEAR(metadata);
    }
    Py_XDECREF(pair);
  }
  return metadata;
}

static PyMethodDef model_methods[] = {
    {"run", CORE_METHOD(model_run), METH_FASTCALL | METH_KEYWORDS,
     "run($self, inputs, timeout=None, token=None, state=None, out=None)\n--\n\n"
     "Like calling the model, with a time limit or a token."},
    {"start", CORE_METHOD(model_start), METH_FASTCALL | METH_KEYWORDS,
     "start(" CORE_SUBMISSION_PARAMETERS ", state=None, out=None)\n--\n\n"
     "Submits a run without any bound and gives its Request."},
    {"state", CORE_METHOD(core_model_create_state), METH_VARARGS | METH_KEYWORDS,
     "state($self, pairs=None)\n--\n\n"
     "A new State, in which each input of `pairs` is renewed by its output."},
    {"close", CORE_METHOD(model_close), METH_NOARGS,
     "Refuses new runs, and frees the model once those under way have ended."},
    {"_share", CORE_METHOD(model_share), METH_NOARGS,
     "Another object for the same compiled model, which is closed separately."},
    {"statistics", core_model_statistics, METH_NOARGS,
     "A dict of counts since loading, and of the times of recent runs."},
    {"device_reports", core_model_device_reports, METH_NOARGS,
     "The fields of a DeviceReport for each device."},
    {"profile_steps", CORE_METHOD(model_profile_steps), METH_VARARGS,
     "Each step's kind, name, note, arithmetic type, operations and seconds."},
    {NULL},
};

static PyMemberDef model_members[] = {
    {"name", T_OBJECT_EX, offsetof(core_model, name), READONLY},
    {"inputs", T_OBJECT_EX, offsetof(core_model, inputs), READONLY},
    {"default_inputs", T_OBJECT_EX, offsetof(core_model, default_inputs), READONLY,
     "The inputs that have default values, and may be fed by name."},
    {"outputs", T_OBJECT_EX, offsetof(core_model, outputs), READONLY},
    {"closed", T_BOOL, offsetof(core_model, is_closed), READONLY},
    {"default_depth", T_PYSSIZET, offsetof(core_model, default_depth), READONLY,
     "How many outstanding requests keep the machine full."},
    {NULL},
};

static PyGetSetDef model_properties[] = {
    {"metadata", model_metadata}, {"precision", model_precision}, {NULL}};

PyTypeObject core_model_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "inferq._core.Model",
    .tp_doc = "A compiled model, shared by all threads.",
    .tp_basicsize = sizeof(core_model),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = model_new,
    .tp_dealloc = model_free,
    .tp_call = model_call,
    .tp_methods = model_methods,
    .tp_members = model_members,
    .tp_getset = model_properties,
};
