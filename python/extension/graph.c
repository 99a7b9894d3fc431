// _core.Graph: a model that is not yet compiled, to be looked into, built and edited.
#include "graph.h"
#include "arguments.h"

typedef struct graph_object {
  PyObject_HEAD
  iq_graph *graph;
  // Python names a value by its place here, so that it never holds a pointer that can dangle.
  iq_value **values;
  size_t value_count;
  size_t value_capacity;
} graph_object;

// Takes over the graph, even on failure.
static PyObject *wrap(iq_status *status, iq_graph *graph) {
  if (status) {
    return core_raise(status);
  }
  graph_object *self = (graph_object *)core_graph_type.tp_alloc(&core_graph_type, 0);
  if (!self) {
    iq_graph_release(graph);
    return NULL;
  }
  self->graph = graph;
  return (PyObject *)self;
}

static PyObject *graph_new(PyTypeObject *Py_UNUSED(type), PyObject *arguments, PyObject *keywords) {
  const char *name = NULL;
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "s", (char *[]){"name", NULL}, &name)) {
    return NULL;
  }
  iq_graph *graph = NULL;
  iq_status *status = iq_graph_create_empty(name, &graph);
  return wrap(status, graph);
}

static void graph_dealloc(graph_object *self) {
  iq_graph_release(self->graph);
  PyMem_Free(self->values);
  Py_TYPE(self)->tp_free(self);
}

static PyObject *graph_read(PyObject *Py_UNUSED(type), PyObject *arguments) {
  iq_source source = {0};
  PyObject *path = NULL;
  PyObject *weights_path = NULL;
  Py_buffer bytes;
  Py_buffer weights;
  if (!PyArg_ParseTuple(arguments, "Oz*Oz*", &path, &bytes, &weights_path, &weights)) {
    return NULL;
  }
  PyObject *result = NULL;
  if ((path == Py_None || PyArg_Parse(path, "y", &source.path)) &&
      (weights_path == Py_None || PyArg_Parse(weights_path, "y", &source.weights_path))) {
    source.bytes = bytes.buf;
    source.size = (size_t)bytes.len;
    source.weights = weights.buf;
    source.weights_size = (size_t)weights.len;
    iq_graph *graph = NULL;
    iq_status *status = NULL;
    Py_BEGIN_ALLOW_THREADS
    status = iq_graph_read(&source, &graph);
    Py_END_ALLOW_THREADS
    result = wrap(status, graph);
  }
  PyBuffer_Release(&bytes);
  PyBuffer_Release(&weights);
  return result;
}

PyObject *core_graph_copy(const iq_graph *graph) {
  iq_graph *copy = NULL;
  iq_status *status = iq_graph_copy(graph, &copy);
  return wrap(status, copy);
}

const iq_graph *core_graph_of(PyObject *object) {
  return ((graph_object *)object)->graph;
}

static PyObject *graph_copy(graph_object *self, PyObject *Py_UNUSED(nothing)) {
  return core_graph_copy(self->graph);
}

static PyObject *graph_compile(graph_object *self, PyObject *arguments, PyObject *keywords) {
  static char *names[] = {"precision", "threads",          "gather_zero_out_of_range",
                          "kv_cache",  "activation_group", NULL};
  iq_model_options options = {0};
  const char *precision = NULL;
  int gathers_zero = 0;
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "zip|O&O&", names, &precision,
                                   &options.threads, &gathers_zero, core_convert_cache_type,
                                   &options.kv_cache_type, core_convert_int,
                                   &options.activation_group) ||
      !core_choose_precision(precision, &options)) {
    return NULL;
  }
  options.gather_zero_out_of_range = gathers_zero;
  // Another thread may edit the original as soon as the GIL is released.
  iq_graph *copy = NULL;
  iq_model *model = NULL;
  iq_status *status = iq_graph_copy(self->graph, &copy);
  Py_BEGIN_ALLOW_THREADS
  status = status ? status : iq_model_compile(copy, &options, &model);
  iq_graph_release(copy);
  Py_END_ALLOW_THREADS
  return status ? core_raise(status) : core_model_wrap(model);
}

static PyObject *graph_name(graph_object *self, void *Py_UNUSED(closure)) {
  return core_text(iq_graph_name(self->graph));
}

static PyObject *graph_metadata(graph_object *self, void *Py_UNUSED(closure)) {
  return core_graph_metadata(self->graph);
}

static PyObject *graph_ports(graph_object *self, PyObject *arguments, PyObject *keywords) {
  int outputs = 0;
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "p", (char *[]){"outputs", NULL},
                                   &outputs)) {
    return NULL;
  }
  return core_describe_ports(self->graph, outputs);
}

static PyObject *graph_nodes(graph_object *self, PyObject *Py_UNUSED(nothing)) {
  return core_describe_nodes(self->graph);
}

// Room for `count` more values.
static iq_value **reserve_values(graph_object *self, size_t count) {
  size_t needed = self->value_count + count;
  if (needed >= self->value_capacity) {
    iq_value **values = PyMem_Realloc(self->values, (2 * needed + 1) * sizeof *values);
    if (!values) {
      PyErr_NoMemory();
      return NULL;
    }
    self->values = values;
    self->value_capacity = 2 * needed + 1;
  }
  return self->values + self->value_count;
}

static PyObject *keep_value(graph_object *self, iq_status *status) {
  return status ? core_raise(status) : PyLong_FromSize_t(self->value_count++);
}

static iq_value *find_value(const graph_object *self, PyObject *handle) {
  size_t index = PyLong_AsSize_t(handle);
  if (index < self->value_count) {
    return self->values[index];
  }
  if (!PyErr_Occurred()) {
    PyErr_Format(PyExc_IndexError, "the graph has no value %zu", index);
  }
  return NULL;
}

static PyObject *graph_add_input(graph_object *self, PyObject *arguments) {
  int type = 0;
  iq_partial_shape shape;
  if (!PyArg_ParseTuple(arguments, "iO&", &type, core_parse_shape, &shape)) {
    return NULL;
  }
  iq_value **value = reserve_values(self, 1);
  return value ? keep_value(self, iq_graph_append_input(self->graph, NULL, type, &shape, value))
               : NULL;
}

static PyObject *graph_add_constant(graph_object *self, PyObject *object) {
  PyArrayObject *array = core_array_from_object(object, IQ_TYPE_NONE);
  iq_value **value = array ? reserve_values(self, 1) : NULL;
  if (!value) {
    Py_XDECREF(array);
    return NULL;
  }
  iq_tensor *tensor = NULL;
  iq_status *status = iq_tensor_create(core_type_from_dtype(PyArray_DESCR(array)),
                                       (size_t)PyArray_NDIM(array), PyArray_DIMS(array), &tensor);
  if (!status) {
    memcpy(iq_tensor_data(tensor), PyArray_DATA(array), iq_tensor_bytes(tensor));
    status = iq_graph_append_constant(self->graph, tensor, value);
  }
  iq_tensor_release(tensor);
  PyObject *handle = keep_value(self, status);
  Py_DECREF(array);
  return handle;
}

static PyObject *append_node(graph_object *self, iq_operation operation, PyObject *handles,
                             PyObject *scratch) {
  operation.input_count = (size_t)PyList_GET_SIZE(handles);
  iq_value **inputs = core_scratch_allocate(scratch, operation.input_count, sizeof *inputs);
  for (size_t i = 0; inputs && i < operation.input_count; i++) {
    PyObject *handle = PyList_GET_ITEM(handles, i);
    inputs[i] = handle == Py_None ? NULL : find_value(self, handle);
    if (handle != Py_None && !inputs[i]) {
      return NULL;
    }
  }
  operation.inputs = inputs;
  iq_value **outputs = inputs ? reserve_values(self, operation.output_count) : NULL;
  if (!outputs) {
    return NULL;
  }
  iq_status *status = iq_graph_append_node(self->graph, &operation, outputs);
  if (status) {
    return core_raise(status);
  }
  size_t first = self->value_count;
  self->value_count += operation.output_count;
  return PyObject_CallFunction((PyObject *)&PyRange_Type, "nn", first, self->value_count);
}

static PyObject *graph_add_node(graph_object *self, PyObject *arguments) {
  iq_operation operation = {0};
  PyObject *handles = NULL;
  PyObject *attributes = NULL;
  int output_count = 0;
  if (!PyArg_ParseTuple(arguments, "ssO!O!i", &operation.op, &operation.name, &PyList_Type,
                        &handles, &PyDict_Type, &attributes, &output_count)) {
    return NULL;
  }
  operation.output_count = output_count > 0 ? (size_t)output_count : 0;
  PyObject *scratch = PyList_New(0);
  PyObject *result = scratch && core_parse_attributes(attributes, scratch, &operation)
                         ? append_node(self, operation, handles, scratch)
                         : NULL;
  Py_XDECREF(scratch);
  return result;
}

static PyObject *graph_add_output(graph_object *self, PyObject *handle) {
  iq_value *value = find_value(self, handle);
  return value ? core_none_or_raise(iq_graph_append_output(self->graph, NULL, value)) : NULL;
}

static PyObject *graph_label(graph_object *self, PyObject *arguments) {
  int is_output = 0;
  Py_ssize_t index = 0;
  PyObject *list = NULL;
  iq_port_labels labels = {0};
  if (!PyArg_ParseTuple(arguments, "pnO!zz", &is_output, &index, &PyList_Type, &list,
                        &labels.node_name, &labels.layout)) {
    return NULL;
  }
  labels.name_count = (size_t)PyList_GET_SIZE(list);
  const char **names = PyMem_Calloc(labels.name_count, sizeof *names);
  bool parsed = names || PyErr_NoMemory();
  for (size_t i = 0; parsed && i < labels.name_count; i++) {
    parsed = PyArg_Parse(PyList_GET_ITEM(list, i), "s", &names[i]);
  }
  labels.names = names;
  PyObject *result = NULL;
  if (parsed) {
    result =
        core_none_or_raise(is_output ? iq_graph_label_output(self->graph, (size_t)index, &labels)
                                     : iq_graph_label_input(self->graph, (size_t)index, &labels));
  }
  PyMem_Free(names);
  return result;
}

// These edits make new values, so every handle lapses.
static PyObject *finish_edit(graph_object *self, iq_status *status) {
  self->value_count = status ? self->value_count : 0;
  return core_none_or_raise(status);
}

static PyObject *graph_reshape(graph_object *self, PyObject *sequence) {
  PyObject *items = PySequence_Tuple(sequence);
  if (!items) {
    return NULL;
  }
  size_t count = (size_t)PyTuple_GET_SIZE(items);
  iq_partial_shape *shapes = PyMem_Calloc(count, sizeof *shapes);
  bool parsed = shapes || PyErr_NoMemory();
  for (size_t i = 0; parsed && i < count; i++) {
    parsed = core_parse_shape(PyTuple_GET_ITEM(items, i), &shapes[i]);
  }
  if (parsed && count != iq_graph_input_count(self->graph)) {
    PyErr_SetString(PyExc_ValueError, "reshape needs one shape for each input");
    parsed = false;
  }
  PyObject *result = parsed ? finish_edit(self, iq_graph_reshape(self->graph, shapes)) : NULL;
  PyMem_Free(shapes);
  Py_DECREF(items);
  return result;
}

static PyObject *graph_attach(graph_object *self, PyObject *arguments) {
  int is_output = 0;
  Py_ssize_t index = 0;
  graph_object *part = NULL;
  if (!PyArg_ParseTuple(arguments, "pnO!", &is_output, &index, &core_graph_type, &part)) {
    return NULL;
  }
  iq_status *status = is_output ? iq_graph_attach_back(self->graph, (size_t)index, part->graph)
                                : iq_graph_attach_front(self->graph, (size_t)index, part->graph);
  return finish_edit(self, status);
}

static PyMethodDef methods[] = {
    {"read", graph_read, METH_VARARGS | METH_STATIC},
    {"copy", CORE_METHOD(graph_copy), METH_NOARGS},
    {"compile", CORE_METHOD(graph_compile), METH_VARARGS | METH_KEYWORDS},
    {"ports", CORE_METHOD(graph_ports), METH_VARARGS | METH_KEYWORDS},
    {"nodes", CORE_METHOD(graph_nodes), METH_NOARGS},
    {"add_input", CORE_METHOD(graph_add_input), METH_VARARGS},
    {"add_constant", CORE_METHOD(graph_add_constant), METH_O},
    {"add_node", CORE_METHOD(graph_add_node), METH_VARARGS},
    {"add_output", CORE_METHOD(graph_add_output), METH_O},
    {"label", CORE_METHOD(graph_label), METH_VARARGS},
    {"reshape", CORE_METHOD(graph_reshape), METH_O},
    {"attach", CORE_METHOD(graph_attach), METH_VARARGS},
    {NULL},
};

static PyGetSetDef properties[] = {
    {"name", (getter)graph_name}, {"metadata", (getter)graph_metadata}, {NULL}};

PyTypeObject core_graph_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "inferq._core.Graph",
    .tp_basicsize = sizeof(graph_object),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = graph_new,
    .tp_dealloc = (destructor)graph_dealloc,
    .tp_methods = methods,
    .tp_getset = properties,
};
