// Conversions between floats and quantized levels.
#include "ops/quant/quantize.h"

#include <inttypes.h>

#include "base/sizes.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"
#include "ops/wide.h"

static iq_status *require_levels(const char *what, int64_t type, size_t most_bytes) {
  size_t size = type > 0 && type <= IQ_BF16 ? iq_type_size((iq_type)type) : 0;
  if (size == 0 || size > most_bytes || type == IQ_BOOL || iq_type_is_float((iq_type)type)) {
    return iq_error(IQ_UNSUPPORTED, "%s is %s but must be an integer type of 8 to %zu bits", what,
                    size ? iq_type_name((iq_type)type) : "of an unsupported type", most_bytes * 8);
  }
  return NULL;
}

static iq_status *require_float(const char *what, int64_t type) {
  if (type < 0 || type > IQ_BF16 || !iq_type_is_float((iq_type)type)) {
    return iq_error(IQ_UNSUPPORTED, "%s must have a float type", what);
  }
  return NULL;
}

static iq_status *require_zero_point_type(const iq_view *zero_point, iq_type type) {
  if (zero_point && zero_point->type != type) {
    return iq_error(IQ_INVALID_ARGUMENT, "a zero point is %s but the quantized tensor is %s",
                    iq_type_name(zero_point->type), iq_type_name(type));
  }
  return NULL;
}

iq_status *iq_integer_product_types(const iq_call *call) {
  for (size_t i = 0; i < 2; i++) {
    IQ_TRY(require_levels(i ? "input 1" : "input 0", call->inputs[i]->type, 1));
    IQ_TRY(require_zero_point_type(iq_call_input(call, 2 + i), call->inputs[i]->type));
  }
  call->outputs[0]->type = IQ_I32;
  return NULL;
}

static iq_status *quantize_types(const iq_call *call) {
  const iq_view *zero_point = iq_call_input(call, 2);
  int64_t type = iq_linear_attributes_of(call->attributes).output_type;
  if (type == 0) {
    type = zero_point ? zero_point->type : IQ_U8;
  }
  IQ_TRY(call->inputs[0]->type == IQ_I32 ? NULL
                                         : require_float("the input", call->inputs[0]->type));
  IQ_TRY(require_levels("the output", type, sizeof(int32_t)));
  call->outputs[0]->type = (iq_type)type;
  return require_zero_point_type(zero_point, (iq_type)type);
}

static iq_status *dequantize_types(const iq_call *call) {
  int64_t type = iq_linear_attributes_of(call->attributes).output_type;
  type = type ? type : call->inputs[1]->type;
  IQ_TRY(require_levels("the input", call->inputs[0]->type, sizeof(int32_t)));
  IQ_TRY(require_float("the scale", call->inputs[1]->type));
  IQ_TRY(require_float("the output", type));
  call->outputs[0]->type = (iq_type)type;
  return require_zero_point_type(iq_call_input(call, 2), call->inputs[0]->type);
}

// Passes if input `index` may have the shape.
static iq_status *require_shape(const iq_call *call, size_t index, const iq_shape *expected) {
  const iq_shape *shape = &call->inputs[index]->shape;
  bool matches = shape->rank == expected->rank;
  for (int axis = 0; matches && axis < shape->rank; axis++) {
    matches = !iq_sizes_differ(shape->dims[axis], expected->dims[axis]);
  }
  if (!matches) {
    return iq_error(IQ_INVALID_ARGUMENT, "the %s is %s but must be %s for the input %s",
                    index == 1 ? "scale" : "zero point", iq_shape_format(shape).text,
                    iq_shape_format(expected).text, iq_shape_format(&call->inputs[0]->shape).text);
  }
  return NULL;
}

static iq_status *linear_shapes(const iq_call *call) {
  const iq_view *scale = call->inputs[1];
  const iq_view *zero_point = iq_call_input(call, 2);
  iq_linear_attributes stated = iq_linear_attributes_of(call->attributes);
  int64_t block = stated.block_size;
  if (block < 0 || block > IQ_MAX_ELEMENTS) {
    return iq_error(IQ_INVALID_ARGUMENT, "block_size is %" PRId64 " but must be from 0 to 2^40",
                    block);
  }
  if (iq_view_count(scale) == 1 || iq_view_count(scale) < 0) {
    if (zero_point && iq_sizes_differ(iq_view_count(zero_point), iq_view_count(scale))) {
      IQ_TRY(require_shape(call, 2, &scale->shape));
    }
    return iq_same_shape(call);
  }
  int axis = 0;
  IQ_TRY(iq_normalize_axis(stated.axis, call->inputs[0]->shape.rank, &axis));
  iq_shape expected = call->inputs[0]->shape;
  if (block == 0) {
    expected = (iq_shape){1, {expected.dims[axis]}};
  } else if (expected.dims[axis] >= 0) {
    expected.dims[axis] = iq_divide_up(expected.dims[axis], block);
  }
  IQ_TRY(require_shape(call, 1, &expected));
  IQ_TRY(zero_point ? require_shape(call, 2, &scale->shape) : NULL);
  return iq_same_shape(call);
}

// Zeros if the view is null.
static void widen_chunk(const iq_view *view, int64_t start, int64_t count, double *values) {
  if (view) {
    iq_convert(view->type, iq_view_at(view, start), IQ_F64, values, count);
  } else {
    memset(values, 0, (size_t)count * sizeof *values);
  }
}

// Converts `length` elements from `start`, with the parameters from `parameter` on, `step` apart.
static iq_status *convert_run(const iq_call *call, int64_t start, int64_t length, int64_t parameter,
                              int64_t step) {
  iq_view *output = call->outputs[0];
  bool quantizes = !iq_type_is_float(output->type);
  double levels = ldexp(1, (int)iq_type_size(output->type) * 8);
  double lowest = iq_type_is_signed(output->type) ? -levels / 2 : 0;
  double values[IQ_CHUNK];
  double scales[IQ_CHUNK];
  double zero_points[IQ_CHUNK];
  for (int64_t done = 0; done < length; done += IQ_CHUNK) {
    IQ_TRY(iq_call_poll(call, done / IQ_CHUNK));
    int64_t count = iq_min(IQ_CHUNK, length - done);
    widen_chunk(call->inputs[0], start + done, count, values);
    widen_chunk(call->inputs[1], parameter + done * step, step ? count : 1, scales);
    widen_chunk(iq_call_input(call, 2), parameter + done * step, step ? count : 1, zero_points);
    for (int64_t i = 0; i < count; i++) {
      float scale = (float)scales[i * step];
      double zero_point = zero_points[i * step];
      values[i] =
          quantizes ? iq_quantize((float)values[i], scale, zero_point, lowest, lowest + levels - 1)
                    : iq_dequantize(values[i], scale, zero_point);
    }
    iq_convert(IQ_F64, values, output->type, iq_view_at(output, start + done), count);
  }
  return NULL;
}

static iq_status *convert_linearly(const iq_call *call) {
  const iq_shape *shape = &call->inputs[0]->shape;
  int64_t count = iq_shape_count(shape);
  if (iq_view_count(call->inputs[1]) == 1) {
    return convert_run(call, 0, count, 0, 0);
  }
  int axis = 0;
  iq_linear_attributes stated = iq_linear_attributes_of(call->attributes);
  IQ_TRY(iq_normalize_axis(stated.axis, shape->rank, &axis));
  int64_t block = stated.block_size;
  int64_t size = shape->dims[axis];
  int64_t inner = iq_shape_product(shape, axis + 1, shape->rank);
  int64_t length = block == 0 && inner == 1 ? size : inner;
  for (int64_t start = 0; start < count; start += length) {
    int64_t place = start / inner % size;
    if (block > 0) {
      place = (start / inner / size * iq_divide_up(size, block) + place / block) * inner;
    }
    IQ_TRY(convert_run(call, start, length, place, block > 0 || inner == 1));
  }
  return NULL;
}

static iq_status *dynamic_types(const iq_call *call) {
  if (call->inputs[0]->type != IQ_F32) {
    return iq_error(IQ_UNSUPPORTED, "the input is %s but must be f32",
                    iq_type_name(call->inputs[0]->type));
  }
  for (size_t i = 0; i < call->output_count; i++) {
    call->outputs[i]->type = i == 1 ? IQ_F32 : IQ_U8;
  }
  return NULL;
}

static iq_status *dynamic_shapes(const iq_call *call) {
  for (size_t i = 1; i < call->output_count; i++) {
    call->outputs[i]->shape = (iq_shape){0};
  }
  return iq_same_shape(call);
}

static iq_status *quantize_dynamically(const iq_call *call) {
  const float *input = call->inputs[0]->data;
  uint8_t *output = call->outputs[0]->data;
  int64_t count = iq_view_count(call->inputs[0]);
  float lowest = 0;
  float highest = 0;
  for (int64_t i = 0; i < count; i++) {
    lowest = input[i] < lowest ? input[i] : lowest;
    highest = input[i] > highest ? input[i] : highest;
  }
  float scale = 0;
  int zero_point = 0;
  iq_dynamic_quantization(lowest, highest, &scale, &zero_point);
  for (int64_t i = 0; i < count; i++) {
    output[i] = (uint8_t)iq_quantize(input[i], scale, zero_point, 0, UINT8_MAX);
  }
  for (size_t i = 1; i < call->output_count; i++) {
    iq_store_float(call->outputs[i]->type, call->outputs[i]->data, 0,
                   i == 1 ? scale : (float)zero_point);
  }
  return NULL;
}

static iq_status *fake_types(const iq_call *call) {
  return iq_require_float_types(call, 1);
}

static iq_status *fake_shapes(const iq_call *call) {
  int64_t levels = iq_fake_quantize_levels(call->attributes);
  if (levels < 2) {
    return iq_error(IQ_INVALID_ARGUMENT, "levels is %" PRId64 " but must be at least 2", levels);
  }
  for (size_t i = 1; i < call->input_count; i++) {
    IQ_TRY(iq_require_fills("a limit", &call->inputs[i]->shape, &call->inputs[0]->shape));
  }
  return iq_same_shape(call);
}

static iq_status *fake_quantize(const iq_call *call) {
  const iq_shape *shape = &call->inputs[0]->shape;
  double steps = (double)iq_fake_quantize_levels(call->attributes) - 1;
  iq_wide wide;
  IQ_TRY(iq_widen(call, &wide));
  iq_walk walks[4];
  double limits[IQ_COUNT_OF(walks)];
  for (size_t j = 0; j < IQ_COUNT_OF(walks); j++) {
    iq_walk_begin_broadcast(&walks[j], &call->inputs[1 + j]->shape, shape);
  }
  for (int64_t i = 0, count = iq_shape_count(shape); i < count; i++) {
    IQ_TRY(iq_call_poll(call, i));
    for (size_t j = 0; j < IQ_COUNT_OF(walks); j++) {
      limits[j] = wide.inputs[1 + j][iq_walk_next(&walks[j])];
    }
    wide.output[i] = iq_snap_to_level(wide.inputs[0][i], limits, steps);
  }
  return iq_narrow(call, &wide);
}

static const iq_op ops[] = {
    {"QuantizeLinear", 2, 3, .types = quantize_types, .shapes = linear_shapes,
     .evaluate = convert_linearly},
    {"DequantizeLinear", 2, 3, .types = dequantize_types, .shapes = linear_shapes,
     .evaluate = convert_linearly},
    {"DynamicQuantizeLinear", 1, 1, 3, .types = dynamic_types, .shapes = dynamic_shapes,
     .evaluate = quantize_dynamically},
    {"org.openvinotoolkit.FakeQuantize", 5, 5, .types = fake_types, .shapes = fake_shapes,
     .evaluate = fake_quantize, .scratch_bytes = iq_wide_bytes},
};

const iq_op_family iq_quantize_ops = IQ_OP_FAMILY(ops);
