// Between NumPy's arrays and the engine's tensors.
#include "core.h"

_Static_assert(sizeof(npy_intp) == sizeof(int64_t), "shapes are passed to NumPy as they are");

static const char tensor_capsule[] = "inferq.tensor";

static const struct {
  iq_type type;
  int number;
} numpy_types[] = {
    {IQ_F32, NPY_FLOAT32},  {IQ_I64, NPY_INT64},     {IQ_I32, NPY_INT32},   {IQ_U8, NPY_UINT8},
    {IQ_BOOL, NPY_BOOL},    {IQ_I8, NPY_INT8},       {IQ_F16, NPY_FLOAT16}, {IQ_F64, NPY_FLOAT64},
    {IQ_U16, NPY_UINT16},   {IQ_I16, NPY_INT16},     {IQ_U32, NPY_UINT32},  {IQ_U64, NPY_UINT64},
    {IQ_I64, NPY_LONGLONG}, {IQ_U64, NPY_ULONGLONG}, {IQ_I32, NPY_INT},     {IQ_U32, NPY_UINT},
};
enum {
  NUMPY_TYPE_COUNT = sizeof numpy_types / sizeof numpy_types[0]
};

// NumPy lacks these.
static const char *const ml_dtypes_names[] = {
    [IQ_BF16] = "bfloat16",
    [IQ_F8E4M3FN] = "float8_e4m3fn",
    [IQ_F8E4M3FNUZ] = "float8_e4m3fnuz",
    [IQ_F8E5M2] = "float8_e5m2",
    [IQ_F8E5M2FNUZ] = "float8_e5m2fnuz",
    [IQ_U4] = "uint4",
    [IQ_I4] = "int4",
    [IQ_F4E2M1] = "float4_e2m1fn",
    [IQ_F8E8M0] = "float8_e8m0fnu",
    [IQ_U2] = "uint2",
    [IQ_I2] = "int2",
    [IQ_F6E2M3] = "float6_e2m3fn",
    [IQ_F6E3M2] = "float6_e3m2fn",
};

static PyArray_Descr *import_dtype(iq_type type) {
  PyObject *module = PyImport_ImportModule("ml_dtypes");
  if (!module) {
    PyErr_Format(core_error_class(IQ_UNSUPPORTED),
                 "NumPy has no %s type of its own; run \"pip install ml_dtypes\"",
                 iq_type_name(type));
    return NULL;
  }
  PyObject *scalar_type = PyObject_GetAttrString(module, ml_dtypes_names[type]);
  Py_DECREF(module);
  PyArray_Descr *dtype = NULL;
  if (scalar_type) {
    PyArray_DescrConverter(scalar_type, &dtype);
    Py_DECREF(scalar_type);
  }
  return dtype;
}

PyArray_Descr *core_dtype_from_type(iq_type type) {
  for (size_t i = 0; i < NUMPY_TYPE_COUNT; i++) {
    if (numpy_types[i].type == type) {
      return PyArray_DescrFromType(numpy_types[i].number);
    }
  }
  if (iq_type_holds_tensors(type)) {
    return PyArray_DescrFromType(NPY_OBJECT);
  }
  if (type >= IQ_BF16 && type <= IQ_F6E3M2) {
    return import_dtype(type);
  }
  PyErr_Format(core_error_class(IQ_UNSUPPORTED), "NumPy has no type for %s", iq_type_name(type));
  return NULL;
}

iq_type core_type_from_dtype(PyArray_Descr *dtype) {
  for (size_t i = 0; i < NUMPY_TYPE_COUNT; i++) {
    if (numpy_types[i].number == dtype->type_num) {
      return numpy_types[i].type;
    }
  }
  const char *name = dtype->typeobj->tp_name;
  const char *last_dot = strrchr(name, '.');
  for (int type = IQ_BF16; type <= IQ_F6E3M2; type++) {
    if (strcmp(last_dot ? last_dot + 1 : name, ml_dtypes_names[type]) == 0) {
      return (iq_type)type;
    }
  }
  return IQ_TYPE_NONE;
}

static void release_tensor(PyObject *capsule) {
  iq_tensor_release(PyCapsule_GetPointer(capsule, tensor_capsule));
}

PyObject *core_tensor_owner(iq_tensor *tensor) {
  PyObject *owner = PyCapsule_New(tensor, tensor_capsule, release_tensor);
  if (!owner) {
    iq_tensor_release(tensor);
  }
  return owner;
}

PyObject *core_array_from_tensor(iq_tensor *tensor) {
  if (iq_type_holds_tensors(iq_tensor_type(tensor))) {
    PyObject *object = core_object_from_holder(tensor);
    iq_tensor_release(tensor);
    return object;
  }
  PyObject *owner = core_tensor_owner(tensor);
  if (!owner) {
    return NULL;
  }
  PyArray_Descr *dtype = core_dtype_from_type(iq_tensor_type(tensor));
  PyObject *array = NULL;
  if (dtype) {
    array = PyArray_NewFromDescr(&PyArray_Type, dtype, (int)iq_tensor_rank(tensor),
                                 (const npy_intp *)iq_tensor_dims(tensor), NULL,
                                 iq_tensor_data(tensor), NPY_ARRAY_CARRAY, NULL);
  }
  if (!array) {
    Py_DECREF(owner);
    return NULL;
  }
  if (PyArray_SetBaseObject((PyArrayObject *)array, owner) < 0) {
    Py_CLEAR(array);
  }
  return array;
}

static PyObject *array_from_foreign(PyObject *object) {
  static PyObject *convert;
  convert = convert ? convert : core_import("inferq._arrays", "to_array");
  PyObject *array = convert ? PyObject_CallOneArg(convert, object) : NULL;
  if (array && !PyArray_Check(array)) {
    Py_SETREF(array, PyArray_FROM_O(array));
  }
  return array;
}

static PyObject *array_of_any_layout(PyObject *object, iq_type list_type) {
  if (PyArray_Check(object)) {
    return Py_NewRef(object);
  }
  bool untyped = PyList_Check(object) || PyTuple_Check(object) || PyLong_Check(object) ||
                 PyFloat_CheckExact(object);
  if (untyped && list_type != IQ_TYPE_NONE) {
    PyArray_Descr *dtype = core_dtype_from_type(list_type);
    return dtype ? PyArray_FromAny(object, dtype, 0, 0, 0, NULL) : NULL;
  }
  return array_from_foreign(object);
}

PyArrayObject *core_array_from_object(PyObject *object, iq_type list_type) {
  PyArrayObject *array = (PyArrayObject *)array_of_any_layout(object, list_type);
  if (!array || PyArray_ISCARRAY_RO(array)) {
    return array;
  }
  PyArray_Descr *dtype = PyArray_ISNOTSWAPPED(array)
                             ? (PyArray_Descr *)Py_NewRef(PyArray_DESCR(array))
                             : PyArray_DescrNewByteorder(PyArray_DESCR(array), NPY_NATIVE);
  PyObject *plain = dtype ? PyArray_FromArray(array, dtype, NPY_ARRAY_CARRAY_RO) : NULL;
  Py_DECREF(array);
  return (PyArrayObject *)plain;
}
