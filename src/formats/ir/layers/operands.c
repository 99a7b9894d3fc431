// Pieces that the translations of layers share.
#include <inttypes.h>

#include "base/sizes.h"
#include "formats/ir/layer.h"
#include "ops/lists.h"

bool iq_ir_is_number(const iq_value *value, double *out_number) {
  if (!value || !value->constant || iq_view_count(&value->view) != 1) {
    return false;
  }
  *out_number = iq_view_float(&value->view, 0);
  return true;
}

int iq_ir_length(iq_builder *builder, const char *what, const iq_value *list, int most) {
  int64_t count = iq_view_count(&list->view);
  if (count < 0) {
    iq_builder_error(builder, IQ_UNSUPPORTED,
                     "the length of %s must be known when the model is read", what);
  } else if (count > most) {
    iq_builder_error(builder, IQ_INVALID_MODEL, "%s has %" PRId64 " elements but may have only %d",
                     what, count, most);
  }
  return builder->status ? 0 : (int)count;
}

iq_shape iq_ir_known_list(iq_builder *builder, const char *what, const iq_value *value) {
  if (!iq_list_is_known(&value->view) || value->has_symbols) {
    iq_builder_error(builder, IQ_UNSUPPORTED, "%s must be known when the model is read", what);
  }
  iq_shape list = {iq_ir_length(builder, what, value, IQ_MAX_RANK)};
  for (int i = 0; i < list.rank; i++) {
    list.dims[i] = iq_view_integer(&value->view, i);
  }
  return list;
}

int64_t iq_ir_known_integer(iq_builder *builder, const char *what, const iq_value *value) {
  iq_shape list = iq_ir_known_list(builder, what, value);
  if (list.rank != 1) {
    iq_builder_error(builder, IQ_INVALID_MODEL, "%s must be one number", what);
  }
  return list.dims[0];
}

int iq_ir_axis(iq_builder *builder, int64_t axis, int rank) {
  return iq_require_axis(builder, IQ_ATTRIBUTES(IQ_INT("axis", axis)), rank);
}

iq_value *iq_ir_emit_vector(iq_builder *builder, iq_value *value) {
  if (!value) {
    return NULL;
  }
  if (value->view.shape.rank != 1) {
    value = iq_emit(builder, "Reshape", value, iq_emit_list(builder, -1));
  }
  return iq_emit_cast(builder, value, IQ_I64);
}

iq_value *iq_ir_emit_zeros(iq_builder *builder, iq_type type, iq_shape shape) {
  for (int axis = 0; axis < shape.rank; axis++) {
    shape.dims[axis] = iq_max(shape.dims[axis], 0);
  }
  iq_value *zero = iq_emit_scalar(builder, type, 0);
  return iq_emit(builder, "Expand", zero,
                 iq_emit_integers(builder, shape.dims, (size_t)iq_max(shape.rank, 0)));
}

iq_value *iq_ir_emit_range(iq_builder *builder, iq_value *start, iq_value *end) {
  start = iq_emit(builder, "Squeeze", start);
  end = iq_emit(builder, "Squeeze", end);
  return iq_emit(builder, "Range", start, end, iq_emit_scalar(builder, IQ_I64, 1));
}

iq_value *iq_ir_emit_slice(iq_builder *builder, iq_value *data, iq_value *const *bounds) {
  iq_value *lists[4];
  for (size_t i = 0; i < IQ_COUNT_OF(lists); i++) {
    lists[i] = iq_ir_emit_vector(builder, bounds[i]);
  }
  return iq_emit(builder, "Slice", data, lists[0], lists[1], lists[3], lists[2]);
}

iq_value *iq_ir_emit_lookup(iq_builder *builder, iq_value *data, iq_value *indices, int64_t axis) {
  return iq_emit_with(builder, "Gather", IQ_VALUES(data, indices),
                      IQ_ATTRIBUTES(IQ_INT("axis", axis), IQ_INT("zero_out_of_range", 1)));
}

iq_value *iq_ir_emit_unwrapped(iq_builder *builder, iq_value *indices) {
  indices = iq_emit_cast(builder, indices, IQ_I64);
  iq_value *is_negative = iq_emit(builder, "Less", indices, iq_emit_scalar(builder, IQ_I64, 0));
  iq_value *beyond = iq_emit_scalar(builder, IQ_I64, (double)IQ_MAX_ELEMENTS);
  return iq_emit(builder, "Where", is_negative, beyond, indices);
}

iq_value *iq_ir_emit_search(iq_builder *builder, iq_value *sorted, iq_value *values,
                            bool counts_equals) {
  return iq_emit_with(builder, "inferq.SearchSorted", IQ_VALUES(values, sorted),
                      IQ_ATTRIBUTES(IQ_INT("right", counts_equals)));
}

iq_value *iq_ir_emit_floor_division(iq_builder *builder, iq_value *dividend, iq_value *divisor) {
  iq_type type = dividend->view.type;
  if (!iq_type_is_float(type) && iq_type_is_signed(type)) {
    dividend = iq_emit(builder, "Sub", dividend, iq_emit(builder, "Mod", dividend, divisor));
  }
  return iq_emit(builder, "Div", dividend, divisor);
}
