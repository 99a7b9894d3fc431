// Python's inputs in the engine's form, and the blocking run.
#include "interrupt.h"
#include "state.h"

// A run with up to this many outputs collects them on the stack.
enum {
  INLINE_OUTPUT_COUNT = 16
};

bool core_targets_parse(PyObject *state, PyObject *out, core_targets *out_targets) {
  out_targets->out = out == Py_None ? NULL : out;
  return core_state_parse(state, &out_targets->state);
}

static bool feed_reserve(core_feed *feed, core_model *model, size_t capacity) {
  if (!core_model_check_open(model)) {
    return false;
  }
  model->users++;
  feed->model = model;
  feed->given = NULL;
  feed->outputs = NULL;
  feed->count = 0;
  feed->bytes = 0;
  feed->inputs = feed->inline_inputs;
  feed->entries = feed->inline_entries;
  if (capacity <= CORE_FEED_INLINE_COUNT) {
    return true;
  }
  feed->inputs = PyMem_Calloc(capacity, sizeof *feed->inputs);
  feed->entries = PyMem_Calloc(capacity, sizeof *feed->entries);
  if (!feed->inputs || !feed->entries) {
    core_feed_close(feed);
    PyErr_NoMemory();
    return false;
  }
  return true;
}

void core_feed_close(core_feed *feed) {
  for (size_t i = 0; i < feed->count; i++) {
    Py_XDECREF(feed->entries[i].name);
    Py_DECREF(feed->entries[i].value);
  }
  if (feed->inputs != feed->inline_inputs) {
    PyMem_Free(feed->inputs);
    PyMem_Free(feed->entries);
  }
  if (feed->outputs) {
    PyMem_Free(feed->outputs);
    Py_XDECREF(feed->given);
  }
  core_model_leave(feed->model);
}

static void feed_append(core_feed *feed, PyObject *name, PyObject *value) {
  core_feed_entry *entry = &feed->entries[feed->count++];
  entry->name = Py_XNewRef(name);
  entry->value = Py_NewRef(value);
}

// How many inputs may be given by position.
static Py_ssize_t count_positions(const core_model *model, const core_state *state) {
  return Py_SIZE(state ? state->fed_inputs : model->inputs);
}

static size_t input_at(const core_feed *feed, size_t position) {
  if (position >= (size_t)count_positions(feed->model, feed->state)) {
    return SIZE_MAX;
  }
  return feed->state ? PyLong_AsSize_t(PyList_GET_ITEM(feed->state->fed_inputs, position))
                     : position;
}

// Null for a name or a position that the model lacks, which the engine reports later.
static const iq_port *find_port(const core_feed *feed, PyObject *name, size_t index) {
  const core_model *model = feed->model;
  index = input_at(feed, index);
  if (name) {
    PyObject *position = PyDict_GetItem(model->input_positions, name);
    if (!position) {
      position = PyDict_GetItem(model->default_positions, name);
      return position ? iq_model_default_input(model->handle, PyLong_AsSize_t(position)) : NULL;
    }
    index = PyLong_AsSize_t(position);
  }
  return iq_graph_input(iq_model_signature(model->handle), index);
}

static bool name_to_text(PyObject *name, const char **out_text) {
  if (!PyUnicode_Check(name)) {
    PyErr_Format(PyExc_TypeError, "the name of an input must be a str, not %R", name);
    return false;
  }
  Py_ssize_t size;
  *out_text = PyUnicode_AsUTF8AndSize(name, &size);
  if (*out_text && strlen(*out_text) != (size_t)size) {
    PyErr_Format(core_error_class(IQ_INVALID_ARGUMENT), "the model has no input %R", name);
    return false;
  }
  return *out_text != NULL;
}

static bool refuse_array(const iq_input *input, const iq_port *port, PyArrayObject *array) {
  const char *name = port ? iq_port_name(port, 0) : input->name;
  PyObject *error = core_error_class(IQ_INVALID_ARGUMENT);
  if (input->rank > IQ_MAX_RANK) {
    PyErr_Format(error, "input \"%s\" has %zu axes; the limit is %d", name ? name : "", input->rank,
                 IQ_MAX_RANK);
  } else {
    PyErr_Format(error, "input \"%s\" has dtype %S; give an array of %s", name ? name : "",
                 PyArray_DESCR(array), port ? iq_type_name(iq_port_type(port)) : "numbers");
  }
  return false;
}

// For the error of a conversion, which knows no names.
static bool name_culprit(const iq_port *port) {
  bool is_about_value = PyErr_ExceptionMatches(PyExc_ValueError) ||
                        PyErr_ExceptionMatches(PyExc_TypeError) ||
                        PyErr_ExceptionMatches(PyExc_OverflowError);
  if (port && iq_port_name(port, 0) && is_about_value) {
    PyObject *error = core_error_take();
    PyErr_Format(core_error_class(IQ_INVALID_ARGUMENT), "input \"%s\": %S", iq_port_name(port, 0),
                 error);
    Py_DECREF(error);
  }
  return false;
}

static bool describe_holder(core_feed_entry *entry, iq_type type, iq_input *input) {
  iq_tensor *tensor = NULL;
  if (!core_tensor_from_object(entry->value, type, &tensor)) {
    iq_tensor_release(tensor);
    return false;
  }
  PyObject *owner = core_tensor_owner(tensor);
  if (owner) {
    Py_SETREF(entry->value, owner);
    *input = (iq_input){input->name, type, iq_tensor_rank(tensor), iq_tensor_dims(tensor),
                        iq_tensor_data(tensor)};
  }
  return owner != NULL;
}

static bool feed_describe(core_feed *feed, const core_model *model, size_t index) {
  core_feed_entry *entry = &feed->entries[index];
  iq_input *input = &feed->inputs[index];
  input->name = NULL;
  if (entry->name && !name_to_text(entry->name, &input->name)) {
    return false;
  }
  bool needs_port = model->takes_holders || !PyArray_Check(entry->value);
  const iq_port *port = needs_port ? find_port(feed, entry->name, index) : NULL;
  if (port && iq_type_holds_tensors(iq_port_type(port))) {
    return describe_holder(entry, iq_port_type(port), input);
  }
  PyArrayObject *array =
      core_array_from_object(entry->value, port ? iq_port_type(port) : IQ_TYPE_NONE);
  if (!array) {
    return name_culprit(port);
  }
  Py_SETREF(entry->value, (PyObject *)array);
  input->type = core_type_from_dtype(PyArray_DESCR(array));
  input->rank = (size_t)PyArray_NDIM(array);
  if (input->type == IQ_TYPE_NONE || input->rank > IQ_MAX_RANK) {
    return refuse_array(input, find_port(feed, entry->name, index), array);
  }
  size_t bytes = iq_type_size(input->type);
  for (size_t axis = 0; axis < input->rank; axis++) {
    entry->dims[axis] = PyArray_DIM(array, (int)axis);
    bytes *= (size_t)entry->dims[axis];
  }
  input->dims = entry->dims;
  input->data = PyArray_DATA(array);
  feed->bytes += bytes;
  return true;
}

bool core_feed_copy_arrays(core_feed *feed) {
  for (size_t i = 0; i < feed->count; i++) {
    PyObject **value = &feed->entries[i].value;
    if (PyArray_Check(*value)) {
      PyObject *copy = PyArray_NewCopy((PyArrayObject *)*value, NPY_CORDER);
      if (!copy) {
        return false;
      }
      Py_SETREF(*value, copy);
      feed->inputs[i].data = PyArray_DATA((PyArrayObject *)copy);
    }
  }
  return true;
}

// An optional that is not given is empty.
static void append_missing_optionals(core_feed *feed, const core_model *model, Py_ssize_t first,
                                     PyObject *named) {
  for (Py_ssize_t i = first; i < count_positions(model, feed->state); i++) {
    PyObject *port = PyTuple_GET_ITEM(model->inputs, input_at(feed, (size_t)i));
    PyObject *name = PyStructSequence_GET_ITEM(port, 0);
    bool is_optional = iq_port_type(find_port(feed, NULL, (size_t)i)) & IQ_OPTIONAL;
    if (is_optional && !(named && PyDict_GetItem(named, name))) {
      feed_append(feed, name, Py_None);
    }
  }
}

// Everything is held before anything is converted, since a conversion may change the containers.
static bool feed_fill(core_feed *feed, core_model *model, PyObject *const *values, Py_ssize_t count,
                      PyObject *named, core_targets targets) {
  if (targets.state && model->handle &&
      targets.state->signature != iq_model_signature(model->handle)) {
    PyErr_SetString(core_error_class(IQ_INVALID_ARGUMENT), "the state was made for another model");
    return false;
  }
  feed->state = targets.state;
  Py_ssize_t spare = model->takes_holders ? PyTuple_GET_SIZE(model->inputs) : 0;
  if (!feed_reserve(feed, model, (size_t)(spare + count + (named ? PyDict_GET_SIZE(named) : 0)))) {
    return false;
  }
  for (Py_ssize_t i = 0; i < count; i++) {
    feed_append(feed, NULL, values[i]);
  }
  PyObject *name;
  PyObject *value;
  for (Py_ssize_t cursor = 0; named && PyDict_Next(named, &cursor, &name, &value);) {
    if (value != Py_None || !PyDict_GetItem(model->default_positions, name)) {
      feed_append(feed, name, value);
    }
  }
  if (model->takes_holders) {
    append_missing_optionals(feed, model, count, named);
  }
  for (size_t i = 0; i < feed->count; i++) {
    if (!feed_describe(feed, model, i)) {
      core_feed_close(feed);
      return false;
    }
  }
  if (targets.out && !core_destinations_open(feed, targets.out)) {
    core_feed_close(feed);
    return false;
  }
  return true;
}

static bool is_mapping(PyObject *object) {
  return !PyArray_Check(object) && PyObject_HasAttrString(object, "keys") &&
         (Py_IS_TYPE(object, &core_outputs_type) || !PyObject_HasAttrString(object, "__array__"));
}

bool core_feed_open(core_feed *feed, core_model *model, PyObject *inputs, core_targets targets) {
  if (PyDict_Check(inputs)) {
    return feed_fill(feed, model, NULL, 0, inputs, targets);
  }
  if (PyTuple_Check(inputs) ||
      (PyList_Check(inputs) && count_positions(model, targets.state) != 1)) {
    return feed_fill(feed, model, PySequence_Fast_ITEMS(inputs), Py_SIZE(inputs), NULL, targets);
  }
  if (!is_mapping(inputs)) {
    return feed_fill(feed, model, &inputs, 1, NULL, targets);
  }
  PyObject *named = PyObject_CallOneArg((PyObject *)&PyDict_Type, inputs);
  bool opened = named && feed_fill(feed, model, NULL, 0, named, targets);
  Py_XDECREF(named);
  return opened;
}

bool core_feed_open_call(core_feed *feed, core_model *model, PyObject *args, PyObject *named,
                         core_targets targets) {
  if (PyTuple_GET_SIZE(args) == 1 && (!named || PyDict_GET_SIZE(named) == 0)) {
    return core_feed_open(feed, model, PyTuple_GET_ITEM(args, 0), targets);
  }
  return feed_fill(feed, model, PySequence_Fast_ITEMS(args), PyTuple_GET_SIZE(args), named,
                   targets);
}

void core_feed_fill_job(const core_feed *feed, iq_job *job) {
  job->inputs = feed->inputs;
  job->input_count = feed->count;
  job->state = feed->state ? feed->state->handle : NULL;
  job->outputs = feed->outputs;
}

PyObject *core_feed_run(core_feed *feed, iq_job job) {
  const core_model *model = feed->model;
  size_t count = (size_t)PyTuple_GET_SIZE(model->outputs);
  iq_tensor *inline_tensors[INLINE_OUTPUT_COUNT];
  iq_tensor **tensors =
      count <= INLINE_OUTPUT_COUNT ? inline_tensors : PyMem_Calloc(count, sizeof *tensors);
  if (!tensors) {
    core_feed_close(feed);
    return PyErr_NoMemory();
  }
  core_feed_fill_job(feed, &job);
  core_blocking blocking;
  core_blocking_begin(&blocking, &job);
  bool succeeded = core_blocking_end(&blocking, iq_model_run(model->handle, &job, tensors));
  PyObject *arrays = succeeded ? PyList_New(0) : NULL;
  for (size_t i = 0; i < count; i++) {
    core_results_append(&arrays, tensors[i], feed->given, i);
  }
  core_feed_close(feed);
  if (tensors != inline_tensors) {
    PyMem_Free(tensors);
  }
  return arrays;
}
