// Arguments of fast calls, which CPython has no public parser for.
#pragma once

#include "core.h"

// What METH_FASTCALL | METH_KEYWORDS passes.
typedef struct core_call {
  PyObject *const *values;
  Py_ssize_t positional_count;
  PyObject *keywords;
} core_call;

// `names` ends with null. Gives one borrowed value for each name, None where it was left out.
bool core_call_parse(core_call call, const char *const *names, Py_ssize_t required_count,
                     PyObject **out_values);

// None gives IQ_FOREVER.
bool core_timeout_parse(PyObject *timeout, double *out_seconds);

// Reads a job's timeout and token, either of which may be None.
bool core_limits_parse(PyObject *timeout, PyObject *token, iq_job *job);

// Converters for "O&" that leave their result as it is for None.
int core_convert_int(PyObject *number, void *out_int);
int core_convert_cache_type(PyObject *name, void *out_type);

// Null leaves the choice to INFERQ_PRECISION. False after raising.
bool core_choose_precision(const char *name, iq_model_options *options);

extern PyTypeObject core_token_type;
