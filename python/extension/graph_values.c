// A graph's ports, nodes, shapes and attributes as plain Python values, and back.
#include "graph.h"

static PyObject *describe_numbers(iq_attribute_kind kind, const void *data, size_t count) {
  PyObject *list = PyList_New(0);
  for (size_t i = 0; list && i < count; i++) {
    core_list_append(&list, kind == IQ_ATTRIBUTE_INTS
                                ? PyLong_FromLongLong(((const int64_t *)data)[i])
                                : PyFloat_FromDouble(((const float *)data)[i]));
  }
  return list;
}

static PyObject *describe_constant(iq_tensor *tensor) {
  if (!tensor) {
    Py_RETURN_NONE;
  }
  PyObject *array = core_array_from_tensor(iq_tensor_retain(tensor));
  if (array && PyArray_Check(array)) {
    PyArray_CLEARFLAGS((PyArrayObject *)array, NPY_ARRAY_WRITEABLE);
  }
  return array;
}

static PyObject *describe_shaped_value(iq_value *value, iq_partial_shape shape) {
  PyObject *constant = describe_constant(iq_value_get_constant(value));
  if (!constant) {
    return NULL;
  }
  PyObject *sizes = shape.rank < 0
                        ? Py_NewRef(Py_None)
                        : describe_numbers(IQ_ATTRIBUTE_INTS, shape.dims, (size_t)shape.rank);
  return Py_BuildValue("NiNN", PyLong_FromVoidPtr(value), (int)iq_value_get_type(value), sizes,
                       constant);
}

static PyObject *describe_value(iq_value *value) {
  return value ? describe_shaped_value(value, iq_value_get_shape(value)) : Py_NewRef(Py_None);
}

// An IR declares what OpenVINO inferred, which fills in what inferq leaves open. OpenVINO ignores
// what an ONNX file declares, whose ports have no nodes.
static iq_partial_shape shape_in_openvino(const iq_port *port) {
  iq_partial_shape inferred = iq_value_get_shape(iq_port_get_value(port));
  iq_partial_shape shape = {0};
  const char *name = NULL;
  while (shape.rank < IQ_MAX_RANK &&
         iq_port_declared_dim(port, shape.rank, &shape.dims[shape.rank], &name)) {
    shape.rank++;
  }
  bool fits = shape.rank > 0 && (inferred.rank < 0 || inferred.rank == shape.rank);
  for (int axis = 0; fits && axis < inferred.rank; axis++) {
    shape.dims[axis] = inferred.dims[axis] >= 0 ? inferred.dims[axis] : shape.dims[axis];
  }
  return fits && iq_port_get_labels(port).node_name ? shape : inferred;
}

static PyObject *describe_port(const iq_port *port) {
  iq_port_labels labels = iq_port_get_labels(port);
  PyObject *names = PyList_New(0);
  for (size_t i = 0; names && i < labels.name_count; i++) {
    core_list_append(&names, core_text(labels.names[i]));
  }
  return names
             ? Py_BuildValue(
                   "NNNN", describe_shaped_value(iq_port_get_value(port), shape_in_openvino(port)),
                   names, core_text(labels.node_name), core_text(labels.layout))
             : NULL;
}

PyObject *core_describe_ports(const iq_graph *graph, bool outputs) {
  size_t count = outputs ? iq_graph_output_count(graph) : iq_graph_input_count(graph);
  PyObject *list = PyList_New(0);
  for (size_t i = 0; list && i < count; i++) {
    core_list_append(&list,
                     describe_port(outputs ? iq_graph_output(graph, i) : iq_graph_input(graph, i)));
  }
  return list;
}

static PyObject *describe_strings(const char *const *strings, size_t count) {
  PyObject *list = PyList_New(0);
  for (size_t i = 0; list && i < count; i++) {
    core_list_append(&list, core_text(strings[i]));
  }
  return list;
}

static PyObject *describe_attribute(const iq_attribute *attribute) {
  if (attribute->kind == IQ_ATTRIBUTE_STRINGS) {
    return Py_BuildValue("NN", core_text(attribute->name),
                         describe_strings(attribute->data, attribute->count));
  }
  if (attribute->kind == IQ_ATTRIBUTE_GRAPH) {
    return Py_BuildValue("NN", core_text(attribute->name), core_graph_copy(attribute->data));
  }
  return Py_BuildValue("NN", core_text(attribute->name),
                       attribute->kind == IQ_ATTRIBUTE_STRING
                           ? core_text(attribute->data)
                           : describe_numbers(attribute->kind, attribute->data, attribute->count));
}

static PyObject *describe_node(const iq_node *node) {
  iq_operation operation = iq_node_get_operation(node);
  PyObject *inputs = PyList_New(0);
  for (size_t i = 0; inputs && i < operation.input_count; i++) {
    core_list_append(&inputs, describe_value(operation.inputs[i]));
  }
  PyObject *attributes = inputs ? PyList_New(0) : NULL;
  for (size_t i = 0; attributes && i < operation.attribute_count; i++) {
    core_list_append(&attributes, describe_attribute(&operation.attributes[i]));
  }
  PyObject *outputs = attributes ? PyList_New(0) : NULL;
  for (size_t i = 0; outputs && i < operation.output_count; i++) {
    core_list_append(&outputs, describe_value(iq_node_get_output(node, i)));
  }
  return Py_BuildValue("sNNNN", operation.op, core_text(operation.name), inputs, attributes,
                       outputs);
}

PyObject *core_describe_nodes(const iq_graph *graph) {
  PyObject *list = PyList_New(0);
  for (const iq_node *node = iq_graph_next_node(graph, NULL); list && node;
       node = iq_graph_next_node(graph, node)) {
    core_list_append(&list, describe_node(node));
  }
  return list;
}

static bool parse_numbers(PyObject *tuple, iq_attribute_kind kind, void *out_data) {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple) && !PyErr_Occurred(); i++) {
    if (kind == IQ_ATTRIBUTE_INTS) {
      ((int64_t *)out_data)[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(tuple, i));
    } else {
      ((float *)out_data)[i] = (float)PyFloat_AsDouble(PyTuple_GET_ITEM(tuple, i));
    }
  }
  return !PyErr_Occurred();
}

int core_parse_shape(PyObject *object, void *out_shape) {
  iq_partial_shape *shape = out_shape;
  shape->rank = -1;
  PyObject *sizes = object == Py_None ? NULL : PySequence_Tuple(object);
  if (!sizes) {
    return object == Py_None;
  }
  Py_ssize_t rank = PyTuple_GET_SIZE(sizes);
  if (rank > IQ_MAX_RANK) {
    PyErr_Format(core_error_class(IQ_UNSUPPORTED), "a shape has %zd axes; the limit is %d", rank,
                 IQ_MAX_RANK);
  }
  bool parsed = rank <= IQ_MAX_RANK && parse_numbers(sizes, IQ_ATTRIBUTE_INTS, shape->dims);
  shape->rank = (int)rank;
  Py_DECREF(sizes);
  return parsed;
}

// Takes over `object` and returns it borrowed from `scratch`.
static PyObject *keep(PyObject *scratch, PyObject *object) {
  bool kept = object && PyList_Append(scratch, object) == 0;
  Py_XDECREF(object);
  return kept ? object : NULL;
}

void *core_scratch_allocate(PyObject *scratch, size_t count, size_t size) {
  // An empty bytearray would have no memory of its own, and so no alignment.
  Py_ssize_t bytes = (Py_ssize_t)((count + 1) * size);
  PyObject *memory = keep(scratch, PyByteArray_FromStringAndSize(NULL, bytes));
  return memory ? PyByteArray_AS_STRING(memory) : NULL;
}

static bool parse_strings(PyObject *tuple, PyObject *scratch, iq_attribute *out) {
  const char **strings = core_scratch_allocate(scratch, out->count, sizeof *strings);
  out->kind = IQ_ATTRIBUTE_STRINGS;
  out->data = strings;
  for (size_t i = 0; strings && i < out->count; i++) {
    strings[i] = PyUnicode_AsUTF8(PyTuple_GET_ITEM(tuple, i));
    strings = strings[i] ? strings : NULL;
  }
  return strings != NULL;
}

static bool parse_attribute(PyObject *pair, PyObject *scratch, iq_attribute *out) {
  PyObject *value = NULL;
  *out = (iq_attribute){.kind = IQ_ATTRIBUTE_STRING};
  if (!PyArg_ParseTuple(pair, "sO", &out->name, &value)) {
    return false;
  }
  if (PyUnicode_Check(value)) {
    out->data = PyUnicode_AsUTF8(value);
    return out->data != NULL;
  }
  if (Py_IS_TYPE(value, &core_graph_type)) {
    out->kind = IQ_ATTRIBUTE_GRAPH;
    out->data = core_graph_of(value);
    return true;
  }
  PyObject *numbers =
      keep(scratch, PySequence_Check(value) ? PySequence_Tuple(value) : PyTuple_Pack(1, value));
  if (!numbers) {
    return false;
  }
  out->count = (size_t)PyTuple_GET_SIZE(numbers);
  if (out->count > 0 && PyUnicode_Check(PyTuple_GET_ITEM(numbers, 0))) {
    return parse_strings(numbers, scratch, out);
  }
  bool has_floats = out->count > 0 && PyFloat_Check(PyTuple_GET_ITEM(numbers, 0));
  out->kind = has_floats ? IQ_ATTRIBUTE_FLOATS : IQ_ATTRIBUTE_INTS;
  void *data = core_scratch_allocate(scratch, out->count, sizeof(int64_t));
  out->data = data;
  return data && parse_numbers(numbers, out->kind, data);
}

bool core_parse_attributes(PyObject *dict, PyObject *scratch, iq_operation *operation) {
  PyObject *pairs = keep(scratch, PyDict_Items(dict));
  size_t count = pairs ? (size_t)PyList_GET_SIZE(pairs) : 0;
  iq_attribute *items = pairs ? core_scratch_allocate(scratch, count, sizeof *items) : NULL;
  bool parsed = items != NULL;
  for (size_t i = 0; parsed && i < count; i++) {
    parsed = parse_attribute(PyList_GET_ITEM(pairs, i), scratch, &items[i]);
  }
  operation->attributes = items;
  operation->attribute_count = count;
  return parsed;
}
