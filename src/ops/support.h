// Small pieces that operator families share.
#pragma once

#include "graph/op.h"

// Accepts -rank to rank - 1.
iq_status *iq_normalize_axis(int64_t axis, int rank, int *out_axis);

// For an index that lies outside an axis of `size`.
IQ_FAILURE iq_status *iq_index_error(int64_t index, int64_t size);

// The shape rule of an operator whose first output is shaped like its first input.
iq_status *iq_same_shape(const iq_call *call);

// The shape rule of an operator whose inputs all broadcast to its output.
iq_status *iq_broadcast_shapes(const iq_call *call);

// The `cycles` of an operator that copies its output in long runs, or takes a few for each element.
int64_t iq_copying_cycles(const iq_call *call);
int64_t iq_element_cycles(const iq_call *call);

// Type rules: the first `count` inputs that are present have one type, or one float type.
iq_status *iq_require_same_types(const iq_call *call, size_t count);
iq_status *iq_require_float_types(const iq_call *call, size_t count);

// Passes if the input is left out.
iq_status *iq_require_integer_type(const iq_call *call, size_t index);

// The type rules of operators whose inputs and outputs all have one type, or one float type.
iq_status *iq_all_alike(const iq_call *call);
iq_status *iq_all_floats(const iq_call *call);

// Passes if input `index` is left out or may have the shape, in which IQ_UNKNOWN suits any size.
iq_status *iq_require_shape(const iq_call *call, size_t index, const char *what, iq_shape expected);

// Which of the choices a string attribute holds. The first is the default, and null ends them.
iq_status *iq_read_choice(iq_attributes attributes, const char *name, const char *const *choices,
                          int *out_choice);

#define IQ_CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

// An attribute that names an element type. If it is absent, `type` stays as it is.
iq_status *iq_read_type(iq_attributes attributes, const char *name, iq_type *type);
