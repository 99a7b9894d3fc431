// The State type.
#include "state.h"

#include <structmember.h>

static void state_free(PyObject *object) {
  core_state *self = (core_state *)object;
  iq_state_release(self->handle);
  Py_XDECREF(self->model);
  Py_XDECREF(self->names);
  Py_XDECREF(self->fed_inputs);
  Py_XDECREF(self->outputs);
  Py_XDECREF(self->output_positions);
  Py_TYPE(self)->tp_free(self);
}

// Takes over the handle.
static core_state *state_adopt(iq_state *handle, core_model *model, const iq_graph *signature) {
  core_state *self = (core_state *)core_state_type.tp_alloc(&core_state_type, 0);
  if (!self) {
    iq_state_release(handle);
    return NULL;
  }
  self->handle = handle;
  self->model = (core_model *)Py_NewRef(model);
  self->signature = signature;
  return self;
}

static bool describe_inputs(core_state *self) {
  size_t count = iq_state_count(self->handle);
  self->names = PyTuple_New((Py_ssize_t)count);
  for (size_t i = 0; self->names && i < count; i++) {
    core_sequence_fill(&self->names, i, core_text(iq_state_name(self->handle, i)));
  }
  self->fed_inputs = self->names ? PyList_New(0) : NULL;
  for (size_t i = 0; self->fed_inputs && i < iq_graph_input_count(self->signature); i++) {
    if (!iq_state_holds_input(self->handle, i)) {
      core_list_append(&self->fed_inputs, PyLong_FromSize_t(i));
    }
  }
  return self->fed_inputs != NULL;
}

static bool add_output(core_state *self, PyObject *ports, size_t index) {
  PyObject *position = PyLong_FromSsize_t(PyList_GET_SIZE(ports));
  const iq_port *port = iq_graph_output(self->signature, index);
  bool added = position && PyList_Append(ports, PyTuple_GET_ITEM(self->model->outputs, index)) == 0;
  for (size_t i = 0; added && iq_port_name(port, i); i++) {
    PyObject *name = core_text(iq_port_name(port, i));
    added = name && PyDict_SetDefault(self->output_positions, name, position);
    Py_XDECREF(name);
  }
  Py_XDECREF(position);
  return added;
}

static bool describe_outputs(core_state *self) {
  self->output_positions = PyDict_New();
  PyObject *ports = self->output_positions ? PyList_New(0) : NULL;
  for (size_t i = 0; ports && i < iq_graph_output_count(self->signature); i++) {
    if (!iq_state_takes_output(self->handle, i) && !add_output(self, ports, i)) {
      Py_CLEAR(ports);
    }
  }
  self->outputs = ports ? PyList_AsTuple(ports) : NULL;
  Py_XDECREF(ports);
  return self->outputs != NULL;
}

// `items` is a list of pairs of names, which the state needs only for this call.
static iq_state *create_handle(const core_model *model, PyObject *items) {
  size_t count = (size_t)PyList_GET_SIZE(items);
  iq_state_pair *pairs = PyMem_Calloc(count, sizeof *pairs);
  bool parsed = pairs || PyErr_NoMemory();
  for (size_t i = 0; parsed && i < count; i++) {
    parsed = PyArg_Parse(PyList_GET_ITEM(items, i),
                         "(sz);pairs must map an input's name to an output's name or to None",
                         &pairs[i].input, &pairs[i].output);
  }
  iq_state *handle = NULL;
  if (parsed && core_model_check_open(model)) {
    core_succeeded(iq_state_create(model->handle, pairs, count, &handle));
  }
  PyMem_Free(pairs);
  return handle;
}

PyObject *core_model_create_state(core_model *model, PyObject *args, PyObject *keywords) {
  static char *names[] = {"pairs", NULL};
  PyObject *pairs = Py_None;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "|O:state", names, &pairs)) {
    return NULL;
  }
  if (pairs != Py_None && !PyDict_Check(pairs)) {
    return PyErr_Format(PyExc_TypeError, "pairs must be a dict, not %s", Py_TYPE(pairs)->tp_name);
  }
  PyObject *items = pairs == Py_None ? PyList_New(0) : PyDict_Items(pairs);
  iq_state *handle = items ? create_handle(model, items) : NULL;
  Py_XDECREF(items);
  core_state *self = handle ? state_adopt(handle, model, iq_model_signature(model->handle)) : NULL;
  if (self && !(describe_inputs(self) && describe_outputs(self))) {
    Py_CLEAR(self);
  }
  return (PyObject *)self;
}

bool core_state_parse(PyObject *object, core_state **out_state) {
  *out_state = Py_IS_TYPE(object, &core_state_type) ? (core_state *)object : NULL;
  if (!*out_state && object != Py_None) {
    PyErr_Format(PyExc_TypeError, "state must be what Model.state gives, not %s",
                 Py_TYPE(object)->tp_name);
  }
  return *out_state || object == Py_None;
}

static PyObject *state_copy(core_state *self, PyObject *Py_UNUSED(ignored)) {
  iq_state *handle = NULL;
  core_state *copy = core_succeeded(iq_state_copy(self->handle, &handle))
                         ? state_adopt(handle, self->model, self->signature)
                         : NULL;
  if (copy) {
    copy->names = Py_NewRef(self->names);
    copy->fed_inputs = Py_NewRef(self->fed_inputs);
    copy->outputs = Py_NewRef(self->outputs);
    copy->output_positions = Py_NewRef(self->output_positions);
  }
  return (PyObject *)copy;
}

static PyObject *state_reset(core_state *self, PyObject *Py_UNUSED(nothing)) {
  return core_none_or_raise(iq_state_reset(self->handle));
}

// The variable's input, or else null without an exception.
static const iq_port *find_port(const core_state *self, PyObject *name) {
  PyObject *position = PyDict_GetItem(self->model->input_positions, name);
  size_t input = position ? PyLong_AsSize_t(position) : SIZE_MAX;
  return iq_state_holds_input(self->handle, input) ? iq_graph_input(self->signature, input) : NULL;
}

// By name or by position. The engine checks a position.
static bool find_variable(const core_state *self, PyObject *key, size_t *out_index) {
  if (PyLong_Check(key)) {
    *out_index = PyLong_AsSize_t(key);
    return !PyErr_Occurred();
  }
  const iq_port *port = find_port(self, key);
  if (!port) {
    PyErr_Format(PyExc_KeyError, "the state has no variable %R; it has %R", key, self->names);
  }
  return port && core_succeeded(iq_state_find(self->handle, iq_port_name(port, 0), out_index));
}

static PyObject *state_get(PyObject *object, PyObject *name) {
  core_state *self = (core_state *)object;
  size_t index = 0;
  iq_tensor *tensor = NULL;
  return find_variable(self, name, &index) &&
                 core_succeeded(iq_state_get(self->handle, index, &tensor))
             ? core_array_from_tensor(tensor)
             : NULL;
}

static int state_set(PyObject *object, PyObject *name, PyObject *value) {
  core_state *self = (core_state *)object;
  size_t index = 0;
  if (!find_variable(self, name, &index)) {
    return -1;
  }
  if (!value) {
    return core_succeeded(iq_state_set(self->handle, index, NULL)) ? 0 : -1;
  }
  const iq_port *port = find_port(self, name);
  PyArrayObject *array = core_array_from_object(value, port ? iq_port_type(port) : IQ_TYPE_NONE);
  if (!array) {
    return -1;
  }
  iq_input input = {NULL, core_type_from_dtype(PyArray_DESCR(array)), (size_t)PyArray_NDIM(array),
                    (const int64_t *)PyArray_DIMS(array), PyArray_DATA(array)};
  bool is_set = core_succeeded(iq_state_set(self->handle, index, &input));
  Py_DECREF(array);
  return is_set ? 0 : -1;
}

static int state_contain(PyObject *self, PyObject *name) {
  return find_port((core_state *)self, name) != NULL;
}

static PyObject *state_iterate(PyObject *self) {
  return PyObject_GetIter(((core_state *)self)->names);
}

static Py_ssize_t state_length(PyObject *self) {
  return PyTuple_GET_SIZE(((core_state *)self)->names);
}

static PyObject *state_describe(PyObject *self) {
  return PyUnicode_FromFormat("<inferq.State of %R: %zd variables>",
                              ((core_state *)self)->model->name, state_length(self));
}

static PyMethodDef state_methods[] = {
    {"reset", CORE_METHOD(state_reset), METH_NOARGS, "Unsets every variable."},
    {"copy", CORE_METHOD(state_copy), METH_NOARGS,
     "A state that goes its own way from here, and shares the memory so far."},
    {"__copy__", CORE_METHOD(state_copy), METH_NOARGS},
    {"__deepcopy__", CORE_METHOD(state_copy), METH_O},
    {NULL},
};

static PyMemberDef state_members[] = {
    {"names", T_OBJECT_EX, offsetof(core_state, names), READONLY, "Of the inputs that it holds."},
    {NULL},
};

static PyMappingMethods state_mapping = {state_length, state_get, state_set};
static PySequenceMethods state_sequence = {.sq_contains = state_contain};

PyTypeObject core_state_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "inferq.State",
    .tp_doc = "What one sequence carries from run to run. Reading or setting a variable copies it.",
    .tp_basicsize = sizeof(core_state),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = state_free,
    .tp_repr = state_describe,
    .tp_iter = state_iterate,
    .tp_as_mapping = &state_mapping,
    .tp_as_sequence = &state_sequence,
    .tp_methods = state_methods,
    .tp_members = state_members,
};
