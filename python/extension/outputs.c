// A run's arrays, by position or by name.
#include "state.h"

// The ports are held instead of the model, so that a result does not keep the weights alive.
typedef struct core_outputs {
  PyObject_HEAD
  PyObject *arrays;
  PyObject *ports;
  PyObject *positions;
} core_outputs;

// Takes over `arrays`.
static PyObject *outputs_create(PyObject *arrays, PyObject *ports, PyObject *positions) {
  core_outputs *self = arrays ? PyObject_New(core_outputs, &core_outputs_type) : NULL;
  if (!self) {
    Py_XDECREF(arrays);
    return NULL;
  }
  self->arrays = arrays;
  self->ports = Py_NewRef(ports);
  self->positions = Py_NewRef(positions);
  return (PyObject *)self;
}

PyObject *core_outputs_wrap(core_result_ports ports, PyObject *arrays) {
  return outputs_create(arrays, ports.ports, ports.positions);
}

core_result_ports core_result_ports_of(const core_model *model, const core_state *state) {
  return state ? (core_result_ports){state->outputs, state->output_positions}
               : (core_result_ports){model->outputs, model->output_positions};
}

void core_results_append(PyObject **arrays, iq_tensor *tensor, PyObject *given, size_t index) {
  PyObject *supplied = given ? PyList_GET_ITEM(given, index) : NULL;
  if (!*arrays) {
    iq_tensor_release(tensor);
  } else if (tensor || supplied) {
    core_list_append(arrays, tensor ? core_array_from_tensor(tensor) : Py_NewRef(supplied));
  }
}

static PyObject *outputs_restore(PyObject *Py_UNUSED(type), PyObject *args) {
  PyObject *arrays;
  PyObject *ports;
  PyObject *positions;
  return PyArg_ParseTuple(args, "OO!O!", &arrays, &PyTuple_Type, &ports, &PyDict_Type, &positions)
             ? outputs_create(PySequence_List(arrays), ports, positions)
             : NULL;
}

static PyObject *outputs_reduce(PyObject *object, PyObject *Py_UNUSED(nothing)) {
  core_outputs *self = (core_outputs *)object;
  return Py_BuildValue("N(NON)", PyObject_GetAttrString(object, "_restore"),
                       PyList_AsTuple(self->arrays), self->ports, PyDict_Copy(self->positions));
}

static void outputs_free(PyObject *object) {
  core_outputs *self = (core_outputs *)object;
  Py_DECREF(self->arrays);
  Py_DECREF(self->ports);
  Py_DECREF(self->positions);
  PyObject_Free(self);
}

static Py_ssize_t outputs_length(PyObject *self) {
  return PyList_GET_SIZE(((core_outputs *)self)->arrays);
}

static PyObject *outputs_iterate(PyObject *self) {
  return PyObject_GetIter(((core_outputs *)self)->arrays);
}

static int outputs_contain(PyObject *self, PyObject *name) {
  return PyDict_Contains(((core_outputs *)self)->positions, name);
}

static PyObject *outputs_keys(PyObject *object, PyObject *Py_UNUSED(nothing)) {
  PyObject *ports = ((core_outputs *)object)->ports;
  PyObject *names = PyTuple_New(PyTuple_GET_SIZE(ports));
  for (Py_ssize_t i = 0; names && i < PyTuple_GET_SIZE(ports); i++) {
    core_sequence_fill(&names, i, PyObject_GetAttrString(PyTuple_GET_ITEM(ports, i), "name"));
  }
  return names;
}

static PyObject *outputs_values(PyObject *self, PyObject *Py_UNUSED(nothing)) {
  return PyList_AsTuple(((core_outputs *)self)->arrays);
}

static PyObject *outputs_items(PyObject *self, PyObject *Py_UNUSED(nothing)) {
  PyObject *pairs =
      PyObject_CallFunction((PyObject *)&PyZip_Type, "NO", outputs_keys(self, NULL), self);
  PyObject *items = pairs ? PySequence_List(pairs) : NULL;
  Py_XDECREF(pairs);
  return items;
}

static PyObject *outputs_get(PyObject *object, PyObject *key) {
  core_outputs *self = (core_outputs *)object;
  if (!PyUnicode_Check(key)) {
    return PyObject_GetItem(self->arrays, key);
  }
  PyObject *position = PyDict_GetItem(self->positions, key);
  if (position) {
    return PyObject_GetItem(self->arrays, position);
  }
  PyObject *names = outputs_keys(object, NULL);
  if (names) {
    PyErr_Format(PyExc_KeyError, "the model has no output %R; it has %R", key, names);
    Py_DECREF(names);
  }
  return NULL;
}

static PyObject *outputs_describe(PyObject *self) {
  PyObject *items = outputs_items(self, NULL);
  PyObject *text = items ? PyUnicode_FromFormat("Outputs(%R)", items) : NULL;
  Py_XDECREF(items);
  return text;
}

// NumPy would otherwise take this for one object, and numpy.argmax would always answer 0.
static PyObject *outputs_refuse_array(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(args),
                                      PyObject *Py_UNUSED(keywords)) {
  PyErr_SetString(PyExc_TypeError,
                  "these are all of a run's outputs, not an array; choose one, as in outputs[0]");
  return NULL;
}

static PyMethodDef outputs_methods[] = {
    {"__array__", CORE_METHOD(outputs_refuse_array), METH_VARARGS | METH_KEYWORDS},
    {"__reduce__", outputs_reduce, METH_NOARGS},
    {"_restore", outputs_restore, METH_VARARGS | METH_CLASS},
    {"keys", outputs_keys, METH_NOARGS, "The outputs' names."},
    {"values", outputs_values, METH_NOARGS, "The arrays."},
    {"items", outputs_items, METH_NOARGS, "Pairs of name and array."},
    {NULL},
};

static PyMappingMethods outputs_mapping = {.mp_length = outputs_length,
                                           .mp_subscript = outputs_get};
static PySequenceMethods outputs_sequence = {.sq_contains = outputs_contain};

PyTypeObject core_outputs_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "inferq.Outputs",
    .tp_doc = "A run's arrays, by position or name. Iteration gives the arrays.",
    .tp_basicsize = sizeof(core_outputs),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = outputs_free,
    .tp_repr = outputs_describe,
    .tp_iter = outputs_iterate,
    .tp_as_mapping = &outputs_mapping,
    .tp_as_sequence = &outputs_sequence,
    .tp_methods = outputs_methods,
};
