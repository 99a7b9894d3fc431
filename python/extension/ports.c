// A model's inputs and outputs, described once when it is loaded.
#include "model.h"

static PyTypeObject *port_type;

PyTypeObject *core_port_type_create(void) {
  static PyStructSequence_Field fields[] = {
      {"name", "The main name, or the empty string."},
      {"type", "Such as \"f32\"."},
      {"shape", "Each size is a number, a name or None. None if the rank is not fixed."},
      {"dtype", "NumPy's type, or None if it has none."},
      {"names", "Every name."},
      {"denotations", "ONNX's denotation of each axis, or the empty string."},
      {"declared_shape", "What the file says of an output, which may be stale; else empty."},
      {NULL},
  };
  enum {
    PRINTED_FIELD_COUNT = 3
  };
  static PyStructSequence_Desc description = {"inferq.Port", "An input or output of a model.",
                                              fields, PRINTED_FIELD_COUNT};
  port_type = PyStructSequence_NewType(&description);
  return port_type;
}

static PyObject *size_or_name(int64_t size, const char *name) {
  if (size >= 0) {
    return PyLong_FromLongLong(size);
  }
  return name ? core_text(name) : Py_NewRef(Py_None);
}

static PyObject *port_size(const iq_port *port, int axis) {
  return size_or_name(iq_port_dim(port, axis), iq_port_dim_name(port, axis));
}

static PyObject *port_declared_shape(const iq_port *port) {
  int64_t size;
  const char *name;
  int rank = 0;
  while (iq_port_declared_dim(port, rank, &size, &name)) {
    rank++;
  }
  PyObject *shape = PyTuple_New(rank);
  for (int axis = 0; shape && iq_port_declared_dim(port, axis, &size, &name); axis++) {
    core_sequence_fill(&shape, axis, size_or_name(size, name));
  }
  return shape;
}

static PyObject *port_denotation(const iq_port *port, int axis) {
  return core_text(iq_port_dim_denotation(port, axis));
}

static PyObject *port_axes(const iq_port *port, PyObject *(*describe)(const iq_port *, int)) {
  int rank = iq_port_rank(port);
  if (rank < 0) {
    Py_RETURN_NONE;
  }
  PyObject *shape = PyTuple_New(rank);
  for (int axis = 0; shape && axis < rank; axis++) {
    core_sequence_fill(&shape, axis, describe(port, axis));
  }
  return shape;
}

static PyObject *port_dtype(const iq_port *port) {
  PyObject *dtype = (PyObject *)core_dtype_from_type(iq_port_type(port));
  if (!dtype && PyErr_ExceptionMatches(core_error_class(IQ_UNSUPPORTED))) {
    PyErr_Clear();
    Py_RETURN_NONE;
  }
  return dtype;
}

// Also enters the names into `positions`.
static PyObject *port_names(const iq_port *port, size_t index, PyObject *positions) {
  size_t count = 0;
  while (iq_port_name(port, count)) {
    count++;
  }
  PyObject *position = PyLong_FromSize_t(index);
  PyObject *names = position ? PyTuple_New((Py_ssize_t)count) : NULL;
  for (size_t i = 0; names && i < count; i++) {
    core_sequence_fill(&names, i, core_text(iq_port_name(port, i)));
    if (names && !PyDict_SetDefault(positions, PyTuple_GET_ITEM(names, i), position)) {
      Py_CLEAR(names);
    }
  }
  Py_XDECREF(position);
  return names;
}

static PyObject *port_create(const iq_port *port, size_t index, PyObject *positions) {
  PyObject *names = port_names(port, index, positions);
  PyObject *dtype = names ? port_dtype(port) : NULL;
  if (!dtype) {
    Py_XDECREF(names);
    return NULL;
  }
  return PyObject_CallFunction((PyObject *)port_type, "((NsNNNNN))",
                               core_text(iq_port_name(port, 0)), iq_type_name(iq_port_type(port)),
                               port_axes(port, port_size), dtype, names,
                               port_axes(port, port_denotation), port_declared_shape(port));
}

static const iq_port *get_input(const iq_model *model, size_t index) {
  return iq_graph_input(iq_model_signature(model), index);
}

static const iq_port *get_output(const iq_model *model, size_t index) {
  return iq_graph_output(iq_model_signature(model), index);
}

static bool ports_create(core_model *model, const iq_port *(*get_port)(const iq_model *, size_t),
                         PyObject **out_ports, PyObject **out_positions) {
  size_t count = 0;
  for (const iq_port *port; (port = get_port(model->handle, count)); count++) {
    model->takes_holders |= get_port != get_output && iq_type_holds_tensors(iq_port_type(port));
  }
  *out_positions = PyDict_New();
  *out_ports = *out_positions ? PyTuple_New((Py_ssize_t)count) : NULL;
  for (size_t i = 0; *out_ports && i < count; i++) {
    core_sequence_fill(out_ports, i, port_create(get_port(model->handle, i), i, *out_positions));
  }
  return *out_ports != NULL;
}

bool core_ports_describe(core_model *model) {
  return ports_create(model, get_input, &model->inputs, &model->input_positions) &&
         ports_create(model, iq_model_default_input, &model->default_inputs,
                      &model->default_positions) &&
         ports_create(model, get_output, &model->outputs, &model->output_positions);
}
