#include "arguments.h"

// The engine takes a timeout of 0 as none, so one that has already expired becomes this.
static const double shortest_timeout = 1e-9;

// ---- Tokens ----

typedef struct core_token {
  PyObject_HEAD
  iq_token *handle;
  bool cancelled;
} core_token;

static PyObject *token_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
  static char *names[] = {NULL};
  if (!PyArg_ParseTupleAndKeywords(args, keywords, ":Token", names)) {
    return NULL;
  }
  core_token *self = (core_token *)type->tp_alloc(type, 0);
  if (self && !core_succeeded(iq_token_create(&self->handle))) {
    Py_CLEAR(self);
  }
  return (PyObject *)self;
}

static void token_free(PyObject *self) {
  iq_token_release(((core_token *)self)->handle);
  Py_TYPE(self)->tp_free(self);
}

static PyObject *token_get(PyObject *self, void *Py_UNUSED(closure)) {
  return PyBool_FromLong(((core_token *)self)->cancelled);
}

static int token_set(PyObject *object, PyObject *value, void *Py_UNUSED(closure)) {
  core_token *self = (core_token *)object;
  int cancelled = value ? PyObject_IsTrue(value) : 0;
  if (cancelled < 0) {
    return -1;
  }
  self->cancelled = cancelled;
  iq_token_set(self->handle, cancelled);
  return 0;
}

static PyObject *token_describe(PyObject *self) {
  return PyUnicode_FromFormat("<inferq.Token: %s>",
                              ((core_token *)self)->cancelled ? "cancelled" : "not cancelled");
}

static PyGetSetDef token_properties[] = {{"cancelled", token_get, token_set}, {NULL}};

PyTypeObject core_token_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "inferq.Token",
    .tp_doc = "Cancels every run that carries it, while `cancelled` is true.",
    .tp_basicsize = sizeof(core_token),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = token_new,
    .tp_dealloc = token_free,
    .tp_repr = token_describe,
    .tp_getset = token_properties,
};

// ---- Parsing ----

static bool place_keyword(PyObject *keyword, PyObject *value, const char *const *names,
                          PyObject **values) {
  for (size_t i = 0; names[i]; i++) {
    if (PyUnicode_CompareWithASCIIString(keyword, names[i]) != 0) {
      continue;
    }
    if (values[i]) {
      PyErr_Format(PyExc_TypeError, "got multiple values for argument %R", keyword);
      return false;
    }
    values[i] = value;
    return true;
  }
  PyErr_Format(PyExc_TypeError, "got an unexpected keyword argument %R", keyword);
  return false;
}

bool core_call_parse(core_call call, const char *const *names, Py_ssize_t required_count,
                     PyObject **out_values) {
  Py_ssize_t count = 0;
  for (; names[count]; count++) {
    out_values[count] = count < call.positional_count ? call.values[count] : NULL;
  }
  if (call.positional_count > count) {
    PyErr_Format(PyExc_TypeError, "takes at most %zd arguments but got %zd", count,
                 call.positional_count);
    return false;
  }
  for (Py_ssize_t i = 0; call.keywords && i < PyTuple_GET_SIZE(call.keywords); i++) {
    PyObject *value = call.values[call.positional_count + i];
    if (!place_keyword(PyTuple_GET_ITEM(call.keywords, i), value, names, out_values)) {
      return false;
    }
  }
  for (Py_ssize_t i = 0; i < count; i++) {
    if (!out_values[i] && i < required_count) {
      PyErr_Format(PyExc_TypeError, "missing required argument '%s'", names[i]);
      return false;
    }
    out_values[i] = out_values[i] ? out_values[i] : Py_None;
  }
  return true;
}

bool core_timeout_parse(PyObject *timeout, double *out_seconds) {
  *out_seconds = IQ_FOREVER;
  if (timeout == Py_None) {
    return true;
  }
  if (!PyNumber_Check(timeout)) {
    PyErr_Format(PyExc_TypeError, "timeout must be seconds or None, not %s",
                 Py_TYPE(timeout)->tp_name);
    return false;
  }
  double seconds = PyFloat_AsDouble(timeout);
  if (seconds == -1.0 && PyErr_Occurred()) {
    return false;
  }
  if (isnan(seconds)) {
    PyErr_SetString(core_error_class(IQ_INVALID_ARGUMENT),
                    "the timeout is NaN; give seconds, or None for no limit");
    return false;
  }
  if (seconds < INFINITY) {
    *out_seconds = fmax(seconds, shortest_timeout);
  }
  return true;
}

bool core_limits_parse(PyObject *timeout, PyObject *token, iq_job *job) {
  if (token != Py_None && !Py_IS_TYPE(token, &core_token_type)) {
    PyErr_Format(PyExc_TypeError, "token must be an inferq.Token, not %s", Py_TYPE(token)->tp_name);
    return false;
  }
  job->token = token == Py_None ? NULL : ((core_token *)token)->handle;
  double seconds;
  if (!core_timeout_parse(timeout, &seconds)) {
    return false;
  }
  job->timeout = seconds == IQ_FOREVER ? 0 : seconds;
  return true;
}

int core_convert_int(PyObject *number, void *out_int) {
  return number == Py_None || PyArg_Parse(number, "i", out_int);
}

bool core_choose_precision(const char *name, iq_model_options *options) {
  options->keeps_f32 = name != NULL;
  return !name || core_succeeded(iq_precision_parse(name, &options->precision));
}

int core_convert_cache_type(PyObject *name, void *out_type) {
  static const iq_type types[] = {IQ_F32, IQ_F16, IQ_U8};
  for (size_t i = 0; PyUnicode_Check(name) && i < Py_ARRAY_LENGTH(types); i++) {
    if (PyUnicode_CompareWithASCIIString(name, iq_type_name(types[i])) == 0) {
      *(iq_type *)out_type = types[i] == IQ_F32 ? IQ_TYPE_NONE : types[i];
      return true;
    }
  }
  if (name != Py_None) {
    PyErr_Format(core_error_class(IQ_INVALID_ARGUMENT),
                 "kv_cache is %R; give \"f32\", \"f16\" or \"u8\"", name);
  }
  return name == Py_None;
}
