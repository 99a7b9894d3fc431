// Pooling over windows, and over whole planes.
#include <float.h>
#include <math.h>

#include "ops/compose.h"
#include "ops/nn/window.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"

// One window over one plane.
typedef struct patch {
  const iq_window *window;
  const double *plane;
  int64_t starts[IQ_WINDOW_AXES];
  iq_window_span spans[IQ_WINDOW_AXES]; // the kernel's elements that lie on the input
} patch;

typedef struct summary {
  double sum; // of the elements or of their magnitudes to a power, or else the largest
  int64_t count;
  int64_t largest; // the place of the first largest in the plane; -1 if the patch is all padding
} summary;

typedef enum pool_kind {
  LARGEST,
  AVERAGE,
  NORM,
} pool_kind;

static iq_status *pool_types(const iq_call *call) {
  iq_type type = call->inputs[0]->type;
  if (call->output_count > 1) {
    call->outputs[1]->type = IQ_I64;
  }
  bool takes_bytes = *(const pool_kind *)call->op->variant == LARGEST;
  return takes_bytes && (type == IQ_U8 || type == IQ_I8) ? NULL : iq_require_float_types(call, 1);
}

static iq_status *pool_shapes(const iq_call *call) {
  iq_window window;
  IQ_TRY(iq_window_resolve(call, &window));
  if (iq_attribute_int(call->attributes, "p", 2) < 1) {
    return iq_error(IQ_INVALID_ARGUMENT, "the attribute p must be at least 1");
  }
  for (size_t i = 0; i < call->output_count; i++) {
    call->outputs[i]->shape = iq_window_output_shape(call, &window, call->inputs[0]->shape.dims[1]);
  }
  return NULL;
}

static void move_patch(patch *at, int axis, int64_t output) {
  const iq_window *window = at->window;
  at->starts[axis] = output * window->strides[axis] - window->pads_begin[axis];
  at->spans[axis] = iq_window_clip(at->starts[axis], window->dilations[axis], window->kernel[axis],
                                   window->input[axis]);
}

// A NaN gives way to any number. `power` is for a norm.
static inline summary summarize(const patch *at, pool_kind kind, double power) {
  const iq_window *window = at->window;
  summary result = {kind == LARGEST ? NAN : 0, .largest = -1};
  for (int64_t z = at->spans[0].first; z < at->spans[0].end; z++) {
    for (int64_t y = at->spans[1].first; y < at->spans[1].end; y++) {
      int64_t row = (at->starts[0] + z * window->dilations[0]) * window->input[1] + at->starts[1] +
                    y * window->dilations[1];
      for (int64_t x = at->spans[2].first; x < at->spans[2].end; x++) {
        int64_t place = row * window->input[2] + at->starts[2] + x * window->dilations[2];
        double value = at->plane[place];
        result.count++;
        if (kind != LARGEST) {
          result.sum += kind == AVERAGE ? value
                        : power == 2    ? value * value
                                        : pow(fabs(value), power);
        } else if (isnan(result.sum)) {
          result = (summary){value, result.count, place};
        } else {
          // Which is larger cannot be foreseen, so no branch depends on it.
          result.largest += (place - result.largest) & -(int64_t)(value > result.sum);
          result.sum = value > result.sum ? value : result.sum;
        }
      }
    }
  }
  return result;
}

// How many of the kernel's elements lie on the input or its padding.
static double padded_count(const patch *at) {
  const iq_window *window = at->window;
  double count = 1;
  for (int axis = 0; axis < IQ_WINDOW_AXES; axis++) {
    int64_t before = window->pads_begin[axis];
    iq_window_span span =
        iq_window_clip(at->starts[axis] + before, window->dilations[axis], window->kernel[axis],
                       before + window->input[axis] + window->pads_end[axis]);
    count *= (double)(span.end - span.first);
  }
  return count;
}

static double lowest_of(iq_type type) {
  if (type == IQ_F32 || type == IQ_F64) {
    return type == IQ_F32 ? -FLT_MAX : -DBL_MAX;
  }
  return iq_type_is_float(type) ? -INFINITY : iq_type_is_signed(type) * (double)INT8_MIN;
}

// The largest element's index in the whole input.
static int64_t index_of(const iq_window *window, bool column_major, int64_t plane, int64_t place) {
  const int64_t *sizes = window->input;
  if (place < 0) {
    return -1;
  }
  if (column_major) {
    int64_t row = place / sizes[2];
    place = (place % sizes[2] * sizes[1] + row % sizes[1]) * sizes[0] + row / sizes[1];
  }
  return plane * iq_window_volume(sizes) + place;
}

typedef struct pooling {
  pool_kind kind;
  double power;
  bool counts_padding;
  bool column_major;
  double lowest;
} pooling;

static double pool_patch(const pooling *how, const patch *at, int64_t *out_largest) {
  if (how->kind == LARGEST) {
    summary found = summarize(at, LARGEST, 0);
    *out_largest = found.largest;
    return found.largest < 0 ? how->lowest : found.sum;
  }
  summary found = summarize(at, how->kind, how->power);
  if (how->kind == NORM) {
    return how->power == 2 ? sqrt(found.sum) : pow(found.sum, 1 / how->power);
  }
  return found.count == 0
             ? 0
             : found.sum / (how->counts_padding ? padded_count(at) : (double)found.count);
}

// One plane of the input and one of the output, as doubles.
static size_t pool_scratch(const iq_call *call) {
  const iq_shape *input = &call->inputs[0]->shape;
  const iq_shape *output = &call->outputs[0]->shape;
  int64_t count =
      iq_shape_product(input, 2, input->rank) + iq_shape_product(output, 2, output->rank);
  return iq_shape_count(output) ? (size_t)count * sizeof(double) : 0;
}

static iq_status *pool_plane(const iq_call *call, const pooling *how, const iq_window *window,
                             int64_t plane) {
  const iq_view *input = call->inputs[0];
  const iq_view *output = call->outputs[0];
  int64_t volume = iq_window_volume(window->input);
  int64_t area = iq_window_volume(window->output);
  int64_t *indices = call->output_count > 1 ? iq_view_at(call->outputs[1], plane * area) : NULL;
  double *results = (double *)call->scratch + volume;
  patch at = {window, call->scratch};
  IQ_TRY(iq_convert_all(call, input->type, iq_view_at(input, plane * volume), IQ_F64, call->scratch,
                        volume));
  for (int64_t line = 0, i = 0; i < area; line++) {
    move_patch(&at, 0, line / window->output[1]);
    move_patch(&at, 1, line % window->output[1]);
    for (int64_t x = 0; x < window->output[2]; x++, i++) {
      IQ_TRY(iq_call_poll(call, i));
      move_patch(&at, 2, x);
      int64_t largest = -1;
      results[i] = pool_patch(how, &at, &largest);
      if (indices) {
        indices[i] = index_of(window, how->column_major, plane, largest);
      }
    }
  }
  return iq_convert_all(call, IQ_F64, results, output->type, iq_view_at(output, plane * area),
                        area);
}

static iq_status *pool(const iq_call *call) {
  const pooling how = {
      *(const pool_kind *)call->op->variant, (double)iq_attribute_int(call->attributes, "p", 2),
      iq_pool_counts_padding(call->attributes),
      iq_attribute_int(call->attributes, "storage_order", 0), lowest_of(call->inputs[0]->type)};
  iq_window window;
  IQ_TRY(iq_window_resolve(call, &window));
  iq_share own = iq_call_share(call, iq_shape_product(&call->outputs[0]->shape, 0, 2));
  for (int64_t plane = own.begin; plane < own.end; plane++) {
    IQ_TRY(pool_plane(call, &how, &window, plane));
  }
  return NULL;
}

static iq_value *reduce_planes(iq_builder *builder, const char *reduction, iq_value *input) {
  int rank = iq_require_rank(builder, "the input", input, 3, IQ_MAX_RANK);
  return iq_emit(builder, reduction, input, iq_emit_axes(builder, 2, rank));
}

IQ_EXPANSION(expand_global) {
  outputs[0] = reduce_planes(builder, op->variant, inputs.items[0]);
}

IQ_EXPANSION(expand_global_norm) {
  iq_value *input = inputs.items[0];
  int64_t order = iq_require_int(builder, attributes, "p", 2, 1);
  if (order <= 2) {
    outputs[0] = reduce_planes(builder, order == 1 ? "ReduceL1" : "ReduceL2", input);
    return;
  }
  iq_value *powers = iq_emit(builder, "Abs", iq_emit_cast(builder, input, IQ_F64));
  powers = iq_emit(builder, "Pow", powers, iq_emit_scalar(builder, IQ_F64, (double)order));
  iq_value *sums = reduce_planes(builder, "ReduceSum", powers);
  sums = iq_emit(builder, "Pow", sums, iq_emit_scalar(builder, IQ_F64, 1 / (double)order));
  outputs[0] = iq_emit_cast(builder, sums, input->view.type);
}

static const pool_kind kinds[] = {LARGEST, AVERAGE, NORM};

#define POOL(kind)                                                                                 \
  .variant = &kinds[kind], .types = pool_types, .shapes = pool_shapes, .evaluate = pool,           \
  .scratch_bytes = pool_scratch, .cycles = iq_element_cycles

static const iq_op ops[] = {
    {"MaxPool", 1, 1, 2, POOL(LARGEST)},
    {"AveragePool", 1, 1, POOL(AVERAGE)},
    {"LpPool", 1, 1, POOL(NORM)},
    {"GlobalAveragePool", 1, 1, .variant = "ReduceMean", .expand = expand_global},
    {"GlobalLpPool", 1, 1, .expand = expand_global_norm},
    {"GlobalMaxPool", 1, 1, .variant = "ReduceMax", .expand = expand_global},
};

const iq_op_family iq_pool_ops = IQ_OP_FAMILY(ops);
