#include "ops/compose.h"

#include <inttypes.h>

#include "ops/support.h"
#include "ops/symbols.h"

int iq_require_rank(iq_builder *builder, const char *what, const iq_value *value, int lowest,
                    int highest) {
  int rank = value->view.shape.rank;
  if (rank >= lowest && rank <= highest) {
    return rank;
  }
  if (rank < 0) {
    builder->demand = builder->status ? builder->demand : (iq_rank_demand){value, lowest, highest};
    iq_builder_error(builder, IQ_UNSUPPORTED,
                     "the number of axes of %s must be known when the model is "
                     "read; give the model's inputs shapes",
                     what);
  } else {
    iq_builder_error(builder, IQ_INVALID_ARGUMENT, "%s is %s but must have at %s %d axes", what,
                     iq_shape_format(&value->view.shape).text, rank < lowest ? "least" : "most",
                     rank < lowest ? lowest : highest);
  }
  return lowest;
}

int iq_require_axis(iq_builder *builder, iq_attributes attributes, int rank) {
  int axis = 0;
  iq_builder_fail(builder,
                  iq_normalize_axis(iq_attribute_int(attributes, "axis", -1), rank, &axis));
  return axis;
}

void iq_refuse(iq_builder *builder, bool condition, const char *what) {
  if (condition) {
    iq_builder_error(builder, IQ_UNSUPPORTED, "%s is not supported", what);
  }
}

void iq_require(iq_builder *builder, bool condition, const char *cause) {
  if (!condition) {
    iq_builder_error(builder, IQ_INVALID_ARGUMENT, "%s", cause);
  }
}

int64_t iq_require_int(iq_builder *builder, iq_attributes attributes, const char *name,
                       int64_t fallback, int64_t lowest) {
  int64_t value = iq_attribute_int(attributes, name, fallback);
  if (value >= lowest && value <= IQ_MAX_ELEMENTS) {
    return value;
  }
  iq_builder_error(builder, IQ_INVALID_ARGUMENT,
                   "%s is %" PRId64 " but must be from %" PRId64 " to 2^40", name, value, lowest);
  return lowest;
}

int64_t iq_require_entry(iq_builder *builder, iq_attributes attributes, const char *name, int count,
                         int index, int64_t lowest) {
  const iq_attribute *list = iq_attribute_find(attributes, name, IQ_ATTRIBUTE_INTS);
  if (list && list->count == (size_t)count) {
    iq_attribute entry = IQ_INTS(name, (const int64_t *)list->data + index, 1);
    return iq_require_int(builder, (iq_attributes){&entry, 1}, name, lowest, lowest);
  }
  if (list && list->count > 0) {
    iq_builder_error(builder, IQ_INVALID_ARGUMENT, "%s has %zu values but must have %d", name,
                     list->count, count);
  }
  return lowest;
}

int iq_require_choice(iq_builder *builder, iq_attributes attributes, const char *name,
                      const char *const *choices) {
  int choice = 0;
  iq_builder_fail(builder, iq_read_choice(attributes, name, choices, &choice));
  return choice;
}

iq_type iq_require_type(iq_builder *builder, iq_attributes attributes, const char *name,
                        iq_type fallback) {
  iq_type type = fallback;
  iq_builder_fail(builder, iq_read_type(attributes, name, &type));
  return type;
}

iq_value *iq_emit_parameter(iq_builder *builder, iq_type type, iq_shape shape) {
  iq_value *value = builder->status ? NULL : iq_graph_add_value(builder->graph);
  if (!value) {
    return iq_builder_fail(builder, iq_out_of_memory());
  }
  iq_shape_forget_symbols(&shape, 0);
  iq_name_unknown_sizes(builder->graph, &shape);
  value->view = (iq_view){type, shape};
  return value;
}

iq_value *iq_emit_joined(iq_builder *builder, iq_values parts, int axis) {
  return iq_emit_with(builder, "Concat", parts, IQ_ATTRIBUTES(IQ_INT("axis", axis)));
}

iq_value *iq_emit_reshaped(iq_builder *builder, iq_value *value, iq_values sizes) {
  return iq_emit_with(builder, "Reshape", IQ_VALUES(value, iq_emit_joined(builder, sizes, 0)),
                      IQ_ATTRIBUTES(IQ_INT("allowzero", 1)));
}

iq_value *iq_emit_part(iq_builder *builder, iq_value *value, int axis, iq_value *start,
                       iq_value *end) {
  return iq_emit(builder, "Slice", value, start, end, iq_emit_list(builder, axis));
}

iq_value *iq_emit_gather(iq_builder *builder, iq_value *value, iq_value *indices, int64_t axis) {
  return iq_emit_with(builder, "Gather", IQ_VALUES(value, indices),
                      IQ_ATTRIBUTES(IQ_INT("axis", axis)));
}

iq_value *iq_emit_item(iq_builder *builder, iq_value *value, int axis, int64_t index) {
  return value
             ? iq_emit_gather(builder, value, iq_emit_scalar(builder, IQ_I64, (double)index), axis)
             : NULL;
}

iq_value *iq_emit_reduced(iq_builder *builder, const char *op_name, iq_value *value, int axis) {
  return iq_emit_with(builder, op_name, IQ_VALUES(value, iq_emit_list(builder, axis)),
                      IQ_ATTRIBUTES(IQ_INT("keepdims", 0)));
}

iq_value *iq_emit_widened(iq_builder *builder, iq_value *value) {
  bool is_narrow = value && (value->view.type == IQ_F16 || value->view.type == IQ_BF16);
  return is_narrow ? iq_emit_cast(builder, value, IQ_F32) : value;
}

iq_value *iq_emit_dims(iq_builder *builder, iq_value *value, int first, int end) {
  return iq_emit_with(builder, "Shape", IQ_VALUES(value),
                      IQ_ATTRIBUTES(IQ_INT("start", first), IQ_INT("end", end)));
}

iq_value *iq_emit_count(iq_builder *builder, iq_value *end) {
  end = iq_emit(builder, "Squeeze", iq_emit_cast(builder, end, IQ_I64));
  iq_value *start = iq_emit_scalar(builder, IQ_I64, 0);
  return iq_emit(builder, "Range", start, end, iq_emit_scalar(builder, IQ_I64, 1));
}

iq_value *iq_emit_heads(iq_builder *builder, iq_value *value, iq_value *heads) {
  iq_value *size = iq_emit(builder, "Div", iq_emit_size(builder, value, 2), heads);
  return iq_emit_reshaped(builder, value,
                          IQ_VALUES(iq_emit_dims(builder, value, 0, 2), heads, size));
}

iq_value *iq_emit_axes(iq_builder *builder, int first, int end) {
  int64_t axes[IQ_MAX_RANK] = {0};
  for (int axis = first; axis < end; axis++) {
    axes[axis - first] = axis;
  }
  return iq_emit_integers(builder, axes, (size_t)(end - first));
}

iq_value *iq_emit_column(iq_builder *builder, iq_value *vector, int following) {
  if (following <= 0 || iq_require_rank(builder, "a parameter", vector, 0, IQ_MAX_RANK) != 1) {
    return vector;
  }
  return iq_emit(builder, "Unsqueeze", vector, iq_emit_axes(builder, 1, 1 + following));
}

iq_value *iq_emit_scaled(iq_builder *builder, iq_value *value, double factor) {
  if (factor == 1) {
    return value;
  }
  return iq_emit(builder, "Mul", value, iq_emit_scalar(builder, value->view.type, factor));
}

iq_value *iq_emit_sum(iq_builder *builder, iq_value *a, iq_value *b) {
  if (a && b) {
    return iq_emit(builder, "Add", a, b);
  }
  return a ? a : b;
}

iq_value *iq_emit_filled(iq_builder *builder, iq_type type, double number, iq_value *sizes) {
  return iq_emit(builder, "Expand", iq_emit_scalar(builder, type, number), sizes);
}

iq_value *iq_emit_reordered(iq_builder *builder, iq_value *value, const int64_t *order, int rank) {
  return iq_emit_with(builder, "Transpose", IQ_VALUES(value),
                      IQ_ATTRIBUTES(IQ_INTS("perm", order, (size_t)rank)));
}

iq_value *iq_emit_rotated(iq_builder *builder, iq_value *value, int first, int middle, int end) {
  if (first == middle || middle == end) {
    return value;
  }
  int rank = iq_require_rank(builder, "an operand", value, end, IQ_MAX_RANK);
  int64_t order[IQ_MAX_RANK];
  for (int axis = 0; !builder->status && axis < rank; axis++) {
    bool moves = axis >= first && axis < end;
    order[axis] = moves ? first + (axis + middle - 2 * first) % (end - first) : axis;
  }
  return iq_emit_reordered(builder, value, order, rank);
}

iq_value *iq_emit_transposed(iq_builder *builder, iq_value *value) {
  int rank = iq_require_rank(builder, "a transposed operand", value, 1, IQ_MAX_RANK);
  return rank < 2 ? value : iq_emit_rotated(builder, value, rank - 2, rank - 1, rank);
}

iq_value *iq_emit_size(iq_builder *builder, iq_value *value, int axis) {
  return iq_emit_dims(builder, value, axis, axis == -1 ? IQ_MAX_RANK : axis + 1);
}

iq_value *iq_emit_positions(iq_builder *builder, iq_value *value, int axis) {
  return iq_emit_count(builder, iq_emit_size(builder, value, axis));
}

iq_value *iq_emit_one_hot(iq_builder *builder, iq_value *places, iq_value *depth, int axis,
                          iq_type type) {
  iq_value *values = iq_emit_cast(builder, iq_emit_list(builder, 0, 1), type);
  return iq_emit_with(builder, "OneHot", IQ_VALUES(places, depth, values),
                      IQ_ATTRIBUTES(IQ_INT("axis", axis)));
}

iq_value *iq_emit_shaped_like(iq_builder *builder, iq_value *value, iq_value *model) {
  return iq_emit_with(builder, "Reshape", IQ_VALUES(value, iq_emit(builder, "Shape", model)),
                      IQ_ATTRIBUTES(IQ_INT("allowzero", 1)));
}

iq_value *iq_emit_dequantized(iq_builder *builder, iq_value *levels, iq_value *scale,
                              iq_value *zero_point, int axis) {
  scale = iq_emit_cast(builder, scale, IQ_F32);
  int64_t scales = iq_view_count(&scale->view);
  int64_t zero_points = zero_point ? iq_view_count(&zero_point->view) : scales;
  if (scales == 1 && zero_points != 1) {
    scale = iq_emit(builder, "Expand", scale, iq_emit(builder, "Shape", zero_point));
  } else if (scales != 1 && zero_points == 1) {
    zero_point = iq_emit(builder, "Expand", zero_point, iq_emit(builder, "Shape", scale));
  }
  if (scale->view.shape.rank <= 1 || iq_view_count(&scale->view) == 1) {
    return iq_emit_with(builder, "DequantizeLinear", IQ_VALUES(levels, scale, zero_point),
                        IQ_ATTRIBUTES(IQ_INT("axis", axis)));
  }
  // Parameters that differ between the matrices of a stack have no DequantizeLinear form.
  iq_value *values = iq_emit_cast(builder, levels, IQ_F32);
  if (zero_point) {
    values = iq_emit(builder, "Sub", values, iq_emit_cast(builder, zero_point, IQ_F32));
  }
  return iq_emit(builder, "Mul", values, scale);
}
