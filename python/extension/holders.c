// Strings, sequences, optionals and maps: between Python's objects and tensors that hold tensors.
#include "core.h"

// With this, bytes that are not UTF-8 survive the way out and back in.
static const char text_errors[] = "surrogateescape";

static iq_tensor **items_of(const iq_tensor *tensor) {
  return iq_tensor_data(tensor);
}

static Py_ssize_t count_items(const iq_tensor *tensor) {
  return (Py_ssize_t)(iq_tensor_bytes(tensor) / sizeof(iq_tensor *));
}

// ---- To Python ----

static PyObject *string_of(const iq_tensor *bytes) {
  return PyUnicode_DecodeUTF8(bytes ? iq_tensor_data(bytes) : "",
                              bytes ? (Py_ssize_t)iq_tensor_bytes(bytes) : 0, text_errors);
}

enum {
  // Labels and gathered strings repeat, and the repeats of this many share one object each.
  SEEN_BITS = 11
};

static size_t seen_slot(const iq_tensor *item, int bits) {
  return (size_t)((uint64_t)(uintptr_t)item * 0x9e3779b97f4a7c15U >> (64 - bits));
}

static PyObject *array_of_strings(const iq_tensor *tensor) {
  PyObject *array = PyArray_SimpleNew((int)iq_tensor_rank(tensor),
                                      (const npy_intp *)iq_tensor_dims(tensor), NPY_OBJECT);
  PyObject **objects = array ? PyArray_DATA((PyArrayObject *)array) : NULL;
  iq_tensor **items = items_of(tensor);
  Py_ssize_t count = count_items(tensor);
  int bits = count >> SEEN_BITS ? SEEN_BITS : SEEN_BITS / 2;
  Py_ssize_t seen[1 << SEEN_BITS]; // where an item with that slot last stood
  memset(seen, 0, sizeof *seen << bits);
  for (Py_ssize_t i = 0; array && i < count; i++) {
    Py_ssize_t *earlier = &seen[seen_slot(items[i], bits)];
    PyObject *string =
        i > 0 && items[*earlier] == items[i] ? Py_NewRef(objects[*earlier]) : string_of(items[i]);
    *earlier = i;
    Py_XSETREF(objects[i], string);
    if (!string) {
      Py_CLEAR(array);
    }
  }
  return array;
}

static PyObject *convert_item(const iq_tensor *tensor, Py_ssize_t index) {
  return core_array_from_tensor(iq_tensor_retain(items_of(tensor)[index]));
}

static PyObject *dict_of_map(const iq_tensor *map) {
  const iq_tensor *keys = items_of(map)[0];
  const float *values = iq_tensor_data(items_of(map)[1]);
  PyObject *dict = PyDict_New();
  for (size_t i = 0; dict && i < iq_tensor_bytes(items_of(map)[1]) / sizeof *values; i++) {
    PyObject *key = iq_tensor_type(keys) == IQ_TEXT
                        ? string_of(items_of(keys)[i])
                        : PyLong_FromLongLong(((const int64_t *)iq_tensor_data(keys))[i]);
    PyObject *value = key ? PyFloat_FromDouble(values[i]) : NULL;
    if (!value || PyDict_SetItem(dict, key, value) < 0) {
      Py_CLEAR(dict);
    }
    Py_XDECREF(key);
    Py_XDECREF(value);
  }
  return dict;
}

PyObject *core_object_from_holder(const iq_tensor *tensor) {
  iq_type type = iq_tensor_type(tensor);
  if (type & IQ_OPTIONAL) {
    return count_items(tensor) ? convert_item(tensor, 0) : Py_NewRef(Py_None);
  }
  if (!(type & IQ_SEQUENCE)) {
    return type & IQ_MAP ? dict_of_map(tensor) : array_of_strings(tensor);
  }
  PyObject *list = PyList_New(count_items(tensor));
  for (Py_ssize_t i = 0; list && i < count_items(tensor); i++) {
    core_sequence_fill(&list, i, convert_item(tensor, i));
  }
  return list;
}

// ---- From Python ----

static bool create(iq_type type, int rank, const npy_intp *dims, const void *data,
                   iq_tensor **out_tensor) {
  bool created = core_succeeded(iq_tensor_create(type, (size_t)rank, dims, out_tensor));
  if (created && data) {
    memcpy(iq_tensor_data(*out_tensor), data, iq_tensor_bytes(*out_tensor));
  }
  return created;
}

static bool refuse(PyObject *object, const char *expected) {
  PyErr_Format(core_error_class(IQ_INVALID_ARGUMENT), "the model takes %s, and is given %s",
               expected, Py_TYPE(object)->tp_name);
  return false;
}

static bool encode_string(PyObject *object, iq_tensor **out_tensor) {
  if (!PyUnicode_Check(object)) {
    return refuse(object, "strings");
  }
  PyObject *bytes = PyUnicode_AsEncodedString(object, "utf-8", text_errors);
  bool copied = bytes && create(IQ_U8, 1, &(npy_intp){PyBytes_GET_SIZE(bytes)},
                                PyBytes_AS_STRING(bytes), out_tensor);
  Py_XDECREF(bytes);
  return copied;
}

// Null for a str that needs encoding, and for what is no string.
static const char *bytes_inside(PyObject *object, size_t *out_size) {
  if (object && PyUnicode_Check(object) && PyUnicode_IS_COMPACT_ASCII(object)) {
    *out_size = (size_t)PyUnicode_GET_LENGTH(object);
    return PyUnicode_DATA(object);
  }
  bool is_bytes = object && PyBytes_Check(object);
  *out_size = is_bytes ? (size_t)PyBytes_GET_SIZE(object) : 0;
  return is_bytes ? PyBytes_AS_STRING(object) : NULL;
}

static bool copy_objects(PyArrayObject *array, iq_tensor **out_tensor) {
  PyObject **objects = PyArray_DATA(array);
  size_t count = (size_t)PyArray_SIZE(array);
  size_t *sizes = PyMem_Malloc(count * (sizeof(size_t) + sizeof(char *)));
  if (!sizes) {
    return PyErr_NoMemory();
  }
  const char **strings = (const char **)(sizes + count);
  for (size_t i = 0; i < count; i++) {
    strings[i] = bytes_inside(objects[i], &sizes[i]);
  }
  bool copied = core_succeeded(iq_tensor_create_text(
      (size_t)PyArray_NDIM(array), PyArray_DIMS(array), strings, sizes, out_tensor));
  for (size_t i = 0; copied && i < count; i++) {
    copied =
        strings[i] || encode_string(objects[i] ? objects[i] : Py_None, &items_of(*out_tensor)[i]);
  }
  PyMem_Free(sizes);
  return copied;
}

static bool copy_strings(PyObject *object, iq_tensor **out_tensor) {
  PyArrayObject *array = (PyArrayObject *)PyArray_FROM_OTF(object, NPY_OBJECT, NPY_ARRAY_CARRAY_RO);
  bool copied = array && copy_objects(array, out_tensor);
  Py_XDECREF(array);
  return copied;
}

// An array of the wrong type is left for the engine to name.
static bool copy_numbers(PyObject *object, iq_type type, iq_tensor **out_tensor) {
  PyArrayObject *array = core_array_from_object(object, type);
  iq_type own = array ? core_type_from_dtype(PyArray_DESCR(array)) : IQ_TYPE_NONE;
  bool copied =
      array && (own == IQ_TYPE_NONE ? refuse(object, "arrays of numbers")
                                    : create(own, PyArray_NDIM(array), PyArray_DIMS(array),
                                             PyArray_DATA(array), out_tensor));
  Py_XDECREF(array);
  return copied;
}

static bool copy_map(PyObject *dict, iq_type type, iq_tensor **out_tensor) {
  if (!PyDict_Check(dict)) {
    return refuse(dict, "a dict");
  }
  PyObject *keys = PyDict_Keys(dict);
  PyObject *values = keys ? PyDict_Values(dict) : NULL;
  bool copied = values && create(type, 1, &(npy_intp){2}, NULL, out_tensor) &&
                core_tensor_from_object(keys, type & ~IQ_MAP, &items_of(*out_tensor)[0]) &&
                copy_numbers(values, IQ_F32, &items_of(*out_tensor)[1]);
  Py_XDECREF(keys);
  Py_XDECREF(values);
  return copied;
}

bool core_tensor_from_object(PyObject *object, iq_type type, iq_tensor **out_tensor) {
  if (!(type & (IQ_OPTIONAL | IQ_SEQUENCE))) {
    return type & IQ_MAP     ? copy_map(object, type, out_tensor)
           : type == IQ_TEXT ? copy_strings(object, out_tensor)
                             : copy_numbers(object, type, out_tensor);
  }
  bool is_optional = type & IQ_OPTIONAL;
  if (!is_optional && !PyList_Check(object) && !PyTuple_Check(object)) {
    return refuse(object, "a list of arrays");
  }
  PyObject *items =
      is_optional ? PyTuple_Pack(object != Py_None, object) : PySequence_Tuple(object);
  bool copied = items && create(type, 1, &(npy_intp){PyTuple_GET_SIZE(items)}, NULL, out_tensor);
  iq_type item_type = type & ~(is_optional ? IQ_OPTIONAL : IQ_SEQUENCE);
  for (Py_ssize_t i = 0; copied && i < PyTuple_GET_SIZE(items); i++) {
    copied =
        core_tensor_from_object(PyTuple_GET_ITEM(items, i), item_type, &items_of(*out_tensor)[i]);
  }
  Py_XDECREF(items);
  return copied;
}
