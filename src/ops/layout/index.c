// Operators that gather or scatter elements at the places that another input names.
#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "ops/core/arithmetic.h"
#include "ops/layout/index.h"
#include "ops/lists.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"
#include "ops/wide.h"

enum {
  DATA,
  INDICES,
  UPDATES
};

// Elements between two looks at the stop flag.
enum {
  LONGEST_RUN = 1 << 16
};

// Element `position` of the indices, as a place among `size`, or -1 if there is no such place.
static inline int64_t place_of(const iq_view *indices, int64_t position, int64_t size) {
  int64_t index = indices->type == IQ_I64   ? ((const int64_t *)indices->data)[position]
                  : indices->type == IQ_I32 ? ((const int32_t *)indices->data)[position]
                                            : iq_view_integer(indices, position);
  if (index < -size || index >= size || (index < 0 && indices->type == IQ_U64)) {
    return -1;
  }
  return index < 0 ? index + size : index;
}

// Looks at the stop flag after every large slice, and after some of the small ones.
static inline iq_status *poll_slices(const iq_call *call, int64_t slice, size_t bytes) {
  return iq_call_poll(call, bytes > 1 << 16 ? 0 : slice);
}

static iq_status *out_of_bounds(const iq_call *call, int64_t position, int64_t size) {
  return iq_index_error(iq_view_integer(call->inputs[INDICES], position), size);
}

static iq_status *mismatch(const iq_call *call, const char *what, size_t input) {
  return iq_error(IQ_INVALID_ARGUMENT, "the %s are %s, which does not suit the data %s", what,
                  iq_shape_format(&call->inputs[input]->shape).text,
                  iq_shape_format(&call->inputs[DATA]->shape).text);
}

static iq_status *gather_shapes(const iq_call *call) {
  const iq_shape *data = &call->inputs[DATA]->shape;
  const iq_shape *indices = &call->inputs[INDICES]->shape;
  iq_shape *output = &call->outputs[0]->shape;
  int axis = 0;
  IQ_TRY(
      iq_normalize_axis(iq_gather_axis(call->attributes), call->inputs[DATA]->shape.rank, &axis));
  IQ_TRY(iq_shape_of_rank(data->rank - 1 + indices->rank, output));
  for (int i = 0; i < output->rank; i++) {
    if (i < axis) {
      output->dims[i] = data->dims[i];
    } else if (i < axis + indices->rank) {
      output->dims[i] = indices->dims[i - axis];
    } else {
      output->dims[i] = data->dims[i + 1 - indices->rank];
    }
  }
  return NULL;
}

// With constant `bytes`, each slice is one move. The copy of the indices can stay in registers.
static inline iq_status *gather_slices(const iq_call *call, int axis, size_t bytes) {
  const iq_view *data = call->inputs[DATA];
  const iq_view indices = *call->inputs[INDICES];
  bool zeroes = iq_gather_is_lenient(call->attributes);
  int64_t size = data->shape.dims[axis];
  int64_t count = iq_view_count(call->inputs[INDICES]);
  iq_share own = iq_call_share(call, iq_shape_product(&data->shape, 0, axis) * count);
  const int64_t *plain = indices.type == IQ_I64 ? indices.data : NULL;
  char *to = (char *)call->outputs[0]->data + own.begin * bytes;
  const char *block = (const char *)data->data + own.begin / count * size * bytes;
  int64_t stretch = iq_max(LONGEST_RUN / (int64_t)bytes, 1);
  for (int64_t left = own.end - own.begin, i = own.begin % count; left > 0; left -= stretch) {
    IQ_TRY(iq_call_stopped(call));
    for (char *end = to + iq_min(left, stretch) * bytes; to < end; to += bytes) {
      int64_t place =
          plain && (uint64_t)plain[i] < (uint64_t)size ? plain[i] : place_of(&indices, i, size);
      if (place >= 0) {
        memcpy(to, block + place * bytes, bytes);
      } else if (zeroes) {
        memset(to, 0, bytes);
      } else {
        return out_of_bounds(call, i, size);
      }
      if (++i == count) {
        i = 0;
        block += size * bytes;
      }
    }
  }
  return NULL;
}

__attribute__((flatten)) static iq_status *evaluate_gather(const iq_call *call) {
  const iq_view *data = call->inputs[DATA];
  int axis = 0;
  IQ_TRY(
      iq_normalize_axis(iq_gather_axis(call->attributes), call->inputs[DATA]->shape.rank, &axis));
  size_t bytes =
      (size_t)iq_shape_product(&data->shape, axis + 1, data->shape.rank) * iq_type_size(data->type);
  return bytes == 1   ? gather_slices(call, axis, 1)
         : bytes == 2 ? gather_slices(call, axis, 2)
         : bytes == 4 ? gather_slices(call, axis, 4)
         : bytes == 8 ? gather_slices(call, axis, 8)
                      : gather_slices(call, axis, bytes);
}

// The other operators pair each slice of a dense tensor, their output or their updates, with a
// slice of the data. Gathering and scattering differ only in the direction of the copy.
typedef struct transfer {
  const iq_call *call;
  const iq_arithmetic *reduction; // null for a plain copy
  size_t size;                    // of an element
  int64_t length;                 // of a slice
} transfer;

typedef struct addressing {
  iq_status *(*dense_shape)(const iq_call *call, iq_shape *out_shape);
  iq_status *(*visit)(transfer *t);
} addressing;

static void reduce_slice(const transfer *t, void *to, const void *from) {
  iq_type type = t->call->outputs[0]->type;
  iq_integer_function *integer = iq_arithmetic_for(t->reduction, type);
  float *totals = to;
  const float *terms = from;
  if (type == IQ_F32 && t->reduction == &iq_addition) {
    for (int64_t i = 0; i < t->length; i++) {
      totals[i] += terms[i];
    }
  } else if (type == IQ_F32 && t->reduction == &iq_multiplication) {
    for (int64_t i = 0; i < t->length; i++) {
      totals[i] *= terms[i];
    }
  } else if (type == IQ_F32 && t->reduction == &iq_maximum) {
    for (int64_t i = 0, length = t->length; i < length; i++) {
      totals[i] = (totals[i] > terms[i]) | isnan(totals[i]) ? totals[i] : terms[i];
    }
  } else if (type == IQ_F32) {
    for (int64_t i = 0, length = t->length; i < length; i++) {
      totals[i] = (totals[i] < terms[i]) | isnan(totals[i]) ? totals[i] : terms[i];
    }
  } else if (iq_type_is_float(type)) {
    for (int64_t i = 0; i < t->length; i++) {
      iq_store_float(type, to, i,
                     t->reduction->real(iq_load_float(type, to, i), iq_load_float(type, from, i)));
    }
  } else {
    for (int64_t i = 0; i < t->length; i++) {
      iq_store_integer(type, to, i,
                       integer(iq_load_integer(type, to, i), iq_load_integer(type, from, i)));
    }
  }
}

static inline void transfer_slice(const transfer *t, int64_t slice, int64_t offset) {
  size_t bytes = (size_t)t->length * t->size;
  char *output = t->call->outputs[0]->data;
  const iq_view *updates = iq_call_input(t->call, UPDATES);
  if (!updates) {
    const char *data = t->call->inputs[DATA]->data;
    iq_copy_slice(output + slice * bytes, data + offset * t->size, bytes);
  } else if (t->reduction) {
    reduce_slice(t, output + offset * t->size, (const char *)updates->data + slice * bytes);
  } else {
    iq_copy_slice(output + offset * t->size, (const char *)updates->data + slice * bytes, bytes);
  }
}

static iq_status *elements_shape(const iq_call *call, iq_shape *out_shape) {
  const iq_shape *data = &call->inputs[DATA]->shape;
  *out_shape = call->inputs[INDICES]->shape;
  int axis = 0;
  IQ_TRY(iq_axis_attribute(call, 0, &axis));
  bool fits = out_shape->rank == data->rank;
  for (int i = 0; fits && i < data->rank; i++) {
    fits = i == axis || data->dims[i] < 0 || out_shape->dims[i] <= data->dims[i];
  }
  return fits ? NULL : mismatch(call, "indices", INDICES);
}

// Some of a row of indices, and where they lead in the data.
typedef struct run {
  int64_t first;
  int64_t count;
  int64_t offset; // of the first, were its index 0
  int64_t step;   // from each to the next
  int64_t stride; // of the indexed axis
  int64_t size;
} run;

typedef enum motion {
  GATHERS,
  SCATTERS,
  ADDS_FLOATS
} motion;

// With constants for the last two, the loop has no branch on them.
static inline int64_t move_run(const iq_call *call, run r, motion kind, int64_t bytes) {
  const int64_t *indices = (const int64_t *)call->inputs[INDICES]->data + r.first;
  char *dense = iq_view_at(kind == GATHERS ? call->outputs[0] : call->inputs[UPDATES], r.first);
  char *sparse = iq_view_at(kind == GATHERS ? call->inputs[DATA] : call->outputs[0], r.offset);
  int64_t i = 0;
  for (; i < r.count && (uint64_t)indices[i] < (uint64_t)r.size; i++) {
    char *place = sparse + bytes * (i * r.step + indices[i] * r.stride);
    if (kind == ADDS_FLOATS) {
      *(float *)place += ((const float *)dense)[i];
    } else {
      memcpy(kind == GATHERS ? dense + bytes * i : place,
             kind == GATHERS ? place : dense + bytes * i, (size_t)bytes);
    }
  }
  return i;
}

// Takes the usual kinds of run, up to an index that is not plainly in range. Returns how many.
__attribute__((flatten)) static int64_t move_quickly(const transfer *t, run r) {
  const iq_call *call = t->call;
  if (call->inputs[INDICES]->type != IQ_I64 || t->size < 4) {
    return 0;
  }
  if (t->reduction) {
    bool adds = t->reduction == &iq_addition && call->outputs[0]->type == IQ_F32;
    return adds ? move_run(call, r, ADDS_FLOATS, 4) : 0;
  }
  if (call->input_count > UPDATES) {
    return t->size == 4 ? move_run(call, r, SCATTERS, 4) : move_run(call, r, SCATTERS, 8);
  }
  return t->size == 4 ? move_run(call, r, GATHERS, 4) : move_run(call, r, GATHERS, 8);
}

static iq_status *visit_elements(transfer *t) {
  const iq_shape *data = &t->call->inputs[DATA]->shape;
  const iq_shape *indices = &t->call->inputs[INDICES]->shape;
  int axis = 0;
  IQ_TRY(iq_axis_attribute(t->call, 0, &axis));
  int64_t strides[IQ_MAX_RANK];
  iq_shape_strides(data, strides);
  int last = data->rank - 1;
  int64_t width = iq_max(indices->dims[last], 1);
  iq_share rows = iq_call_share(t->call, iq_shape_count(indices) / width);
  iq_walk walk;
  iq_walk_begin(&walk, 0);
  for (int i = 0; i < last; i++) {
    iq_walk_add_axis(&walk, indices->dims[i], i == axis ? 0 : strides[i]);
  }
  iq_walk_skip(&walk, rows.begin);
  t->length = 1;
  int64_t step = axis != last;
  for (int64_t row = rows.begin; row < rows.end; row++) {
    int64_t offset = iq_walk_next(&walk);
    int64_t i = row * width;
    int64_t end = i + width;
    IQ_TRY(poll_slices(t->call, row, (size_t)width * t->size));
    int64_t done = move_quickly(
        t, (run){i, iq_min(width, LONGEST_RUN), offset, step, strides[axis], data->dims[axis]});
    for (i += done, offset += done * step; i < end; i++, offset += step) {
      IQ_TRY(iq_call_poll(t->call, i));
      int64_t place = place_of(t->call->inputs[INDICES], i, data->dims[axis]);
      if (place < 0) {
        return out_of_bounds(t->call, i, data->dims[axis]);
      }
      transfer_slice(t, i, offset + place * strides[axis]);
    }
  }
  return NULL;
}

static iq_status *tuples_shape(const iq_call *call, iq_shape *out_shape) {
  const iq_shape *data = &call->inputs[DATA]->shape;
  const iq_shape *indices = &call->inputs[INDICES]->shape;
  int64_t batch = iq_gather_batch_axes(call->attributes);
  int leading = indices->rank - 1;
  bool fits = batch >= 0 && batch <= leading && batch + indices->dims[leading] <= data->rank &&
              batch <= data->rank;
  for (int axis = 0; fits && axis < batch; axis++) {
    fits = !iq_sizes_differ(data->dims[axis], indices->dims[axis]);
  }
  if (!fits) {
    return mismatch(call, "indices", INDICES);
  }
  if (indices->dims[leading] < 0) {
    out_shape->rank = IQ_UNKNOWN;
    return NULL;
  }
  int64_t first = batch + indices->dims[leading];
  IQ_TRY(iq_shape_of_rank(leading + data->rank - first, out_shape));
  for (int axis = 0; axis < out_shape->rank; axis++) {
    out_shape->dims[axis] =
        axis < leading ? indices->dims[axis] : data->dims[first + axis - leading];
  }
  return NULL;
}

static iq_status *visit_tuples(transfer *t) {
  const iq_shape *data = &t->call->inputs[DATA]->shape;
  const iq_shape *indices = &t->call->inputs[INDICES]->shape;
  int batch = (int)iq_gather_batch_axes(t->call->attributes);
  int depth = (int)indices->dims[indices->rank - 1];
  t->length = iq_shape_product(data, batch + depth, data->rank);
  iq_walk batches;
  iq_walk_begin(&batches, 0);
  iq_walk_add_axis(&batches, iq_shape_product(data, 0, batch), 1);
  iq_walk_add_axis(&batches, iq_shape_product(indices, batch, indices->rank - 1), 0);
  iq_share own = iq_call_share(t->call, iq_shape_product(indices, 0, indices->rank - 1));
  iq_walk_skip(&batches, own.begin);
  for (int64_t i = own.begin; i < own.end; i++) {
    IQ_TRY(poll_slices(t->call, i, (size_t)t->length * t->size));
    int64_t slice = iq_walk_next(&batches);
    for (int j = 0; j < depth; j++) {
      int64_t size = data->dims[batch + j];
      int64_t place = place_of(t->call->inputs[INDICES], i * depth + j, size);
      if (place < 0) {
        return out_of_bounds(t->call, i * depth + j, size);
      }
      slice = slice * size + place;
    }
    transfer_slice(t, i, slice * t->length);
  }
  return NULL;
}

static iq_status *gathering_shapes(const iq_call *call) {
  const addressing *a = call->op->variant;
  return a->dense_shape(call, &call->outputs[0]->shape);
}

static iq_status *evaluate_gathering(const iq_call *call) {
  const addressing *a = call->op->variant;
  return a->visit(&(transfer){call, .size = iq_type_size(call->outputs[0]->type)});
}

static iq_status *read_reduction(iq_attributes given, int *out_choice) {
  return iq_read_choice(given, "reduction", IQ_CHOICES("none", "add", "mul", "min", "max"),
                        out_choice);
}

iq_scatter_reduction iq_scatter_reduction_of(iq_attributes given) {
  int choice = 0;
  iq_status_free(read_reduction(given, &choice));
  return (iq_scatter_reduction)choice;
}

static iq_status *scattering_types(const iq_call *call) {
  if (call->inputs[UPDATES]->type != call->inputs[DATA]->type) {
    return iq_error(IQ_INVALID_ARGUMENT, "the updates are %s but the data is %s",
                    iq_type_name(call->inputs[UPDATES]->type),
                    iq_type_name(call->inputs[DATA]->type));
  }
  IQ_TRY(read_reduction(call->attributes, &(int){0}));
  return iq_require_integer_lists(call);
}

static iq_status *scattering_shapes(const iq_call *call) {
  const addressing *a = call->op->variant;
  const iq_shape *updates = &call->inputs[UPDATES]->shape;
  iq_shape expected;
  IQ_TRY(a->dense_shape(call, &expected));
  bool fits = !iq_sizes_differ(expected.rank, updates->rank);
  for (int axis = 0; fits && axis < expected.rank; axis++) {
    fits = !iq_sizes_differ(expected.dims[axis], updates->dims[axis]);
  }
  call->outputs[0]->shape = call->inputs[DATA]->shape;
  return fits ? NULL : mismatch(call, "updates", UPDATES);
}

static iq_status *evaluate_scattering(const iq_call *call) {
  static const iq_arithmetic *const reductions[] = {NULL, &iq_addition, &iq_multiplication,
                                                    &iq_minimum, &iq_maximum};
  const addressing *a = call->op->variant;
  transfer t = {call, reductions[iq_scatter_reduction_of(call->attributes)],
                iq_type_size(call->outputs[0]->type)};
  // A device may have put the data in place already.
  if (call->outputs[0]->data != call->inputs[DATA]->data) {
    IQ_TRY(iq_copy_bytes(call, call->outputs[0]->data, call->inputs[DATA]->data,
                         iq_view_bytes(call->outputs[0])));
  }
  return a->visit(&t);
}

static int64_t gathering_cycles(const iq_call *call) {
  return iq_copying_cycles(call) + 4 * iq_view_count(call->inputs[INDICES]);
}

static const addressing by_element = {elements_shape, visit_elements};
static const addressing by_tuple = {tuples_shape, visit_tuples};

#define GATHERING(name, how)                                                                       \
  {                                                                                                \
    (name), 2, 2, .flags = IQ_OP_MOVES_ELEMENTS, .index_inputs = IQ_INPUT_BIT(INDICES),            \
                  .variant = &(how), .types = iq_require_integer_lists,                            \
                  .shapes = gathering_shapes, .evaluate = evaluate_gathering,                      \
                  .cycles = gathering_cycles                                                       \
  }

// A reduction computes with the elements, so these may not be given symbols.
#define SCATTERING(name, how)                                                                      \
  {                                                                                                \
    (name), 3, 3, .index_inputs = IQ_INPUT_BIT(INDICES), .variant = &(how),                        \
                  .types = scattering_types, .shapes = scattering_shapes,                          \
                  .evaluate = evaluate_scattering                                                  \
  }

static const iq_op ops[] = {
    {"Gather", 2, 2, .flags = IQ_OP_MOVES_ELEMENTS, .index_inputs = IQ_INPUT_BIT(INDICES),
     .types = iq_require_integer_lists, .shapes = gather_shapes, .evaluate = evaluate_gather,
     .cycles = gathering_cycles},
    GATHERING("GatherElements", by_element),
    GATHERING("GatherND", by_tuple),
    SCATTERING("ScatterElements", by_element),
    SCATTERING("ScatterND", by_tuple),
};

const iq_op_family iq_index_ops = IQ_OP_FAMILY(ops);
