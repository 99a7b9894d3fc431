#include "ops/support.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

iq_status *iq_normalize_axis(int64_t axis, int rank, int *out_axis) {
  if (axis < -rank || axis >= rank) {
    return iq_error(IQ_INVALID_ARGUMENT, "axis %" PRId64 " is out of range for %d axes", axis,
                    rank);
  }
  *out_axis = (int)(axis < 0 ? axis + rank : axis);
  return NULL;
}

// Programs look for the first words.
iq_status *iq_index_error(int64_t index, int64_t size) {
  return iq_error(IQ_INVALID_ARGUMENT,
                  "indices element out of data bounds, idx=%" PRId64
                  " must be within the inclusive range [%" PRId64 ",%" PRId64 "]",
                  index, -size, size - 1);
}

iq_status *iq_same_shape(const iq_call *call) {
  call->outputs[0]->shape = call->inputs[0]->shape;
  return NULL;
}

iq_status *iq_broadcast_shapes(const iq_call *call) {
  iq_shape *shape = &call->outputs[0]->shape;
  *shape = call->inputs[0]->shape;
  for (size_t i = 1; i < call->input_count; i++) {
    IQ_TRY(iq_shape_broadcast(shape, &call->inputs[i]->shape, shape));
  }
  return NULL;
}

iq_status *iq_require_same_types(const iq_call *call, size_t count) {
  for (size_t i = 1; i < count && i < call->input_count; i++) {
    if (call->inputs[i] && call->inputs[i]->type != call->inputs[0]->type) {
      return iq_error(IQ_INVALID_ARGUMENT, "input %zu is %s but input 0 is %s", i,
                      iq_type_name(call->inputs[i]->type), iq_type_name(call->inputs[0]->type));
    }
  }
  return NULL;
}

iq_status *iq_require_float_types(const iq_call *call, size_t count) {
  if (!iq_type_is_float(call->inputs[0]->type)) {
    return iq_error(IQ_UNSUPPORTED, "input 0 is %s but must be a float type",
                    iq_type_name(call->inputs[0]->type));
  }
  return iq_require_same_types(call, count);
}

iq_status *iq_require_integer_type(const iq_call *call, size_t index) {
  const iq_view *input = iq_call_input(call, index);
  if (input && (iq_type_is_float(input->type) || input->type == IQ_BOOL)) {
    return iq_error(IQ_INVALID_ARGUMENT, "input %zu is %s but must be an integer type", index,
                    iq_type_name(input->type));
  }
  return NULL;
}

iq_status *iq_all_alike(const iq_call *call) {
  return iq_require_same_types(call, call->input_count);
}

iq_status *iq_all_floats(const iq_call *call) {
  return iq_require_float_types(call, call->input_count);
}

iq_status *iq_require_shape(const iq_call *call, size_t index, const char *what,
                            iq_shape expected) {
  const iq_view *input = iq_call_input(call, index);
  bool matches = !input || input->shape.rank == expected.rank;
  for (int axis = 0; input && matches && axis < expected.rank; axis++) {
    int64_t size = input->shape.dims[axis];
    matches = size < 0 || expected.dims[axis] < 0 || size == expected.dims[axis];
  }
  return matches ? NULL
                 : iq_error(IQ_INVALID_ARGUMENT, "%s is %s but must be %s", what,
                            iq_shape_format(&input->shape).text, iq_shape_format(&expected).text);
}

iq_status *iq_read_choice(iq_attributes attributes, const char *name, const char *const *choices,
                          int *out_choice) {
  const char *stated = iq_attribute_string(attributes, name, choices[0]);
  for (int i = 0; choices[i]; i++) {
    if (strcmp(stated, choices[i]) == 0) {
      *out_choice = i;
      return NULL;
    }
  }
  char listed[256] = "";
  for (size_t i = 0, used = 0; choices[i] && used < sizeof listed; i++) {
    used += (size_t)snprintf(listed + used, sizeof listed - used, "%s\"%s\"", i ? ", " : "",
                             choices[i]);
  }
  return iq_error(IQ_UNSUPPORTED, "%s \"%s\" is not supported; use one of %s", name, stated,
                  listed);
}

iq_status *iq_read_type(iq_attributes attributes, const char *name, iq_type *type) {
  int64_t number = iq_attribute_int(attributes, name, *type);
  if (number < 0 || number > INT8_MAX || iq_type_size((iq_type)number) == 0) {
    return iq_error(IQ_UNSUPPORTED, "%s is ONNX's type %" PRId64 ", which is not supported", name,
                    number);
  }
  *type = (iq_type)number;
  return NULL;
}

int64_t iq_copying_cycles(const iq_call *call) {
  return (int64_t)iq_view_bytes(call->outputs[0]) / 16;
}

int64_t iq_element_cycles(const iq_call *call) {
  return 8 * iq_view_count(call->outputs[0]);
}
