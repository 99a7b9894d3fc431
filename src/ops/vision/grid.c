// GridSample, and the operators that make grids for it.
#include "ops/vision/grid.h"

#include <math.h>

#include "base/sizes.h"
#include "ops/compose.h"
#include "ops/nn/window.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/vision/taps.h"

enum {
  LINEAR,
  NEAREST,
  CUBIC
};

enum {
  ZEROS,
  BORDER,
  REFLECTION
};

enum {
  MOST_AXES = 3,
  MOST_AXIS_TAPS = 4,
  MOST_POINT_TAPS = MOST_AXIS_TAPS * MOST_AXIS_TAPS * MOST_AXIS_TAPS,
};

typedef iq_grid_sampler sampler;

static iq_status *read_sampler(const iq_call *call, sampler *out) {
  iq_attributes attributes = call->attributes;
  // Before opset 20, two of the modes had other names.
  IQ_TRY(iq_read_choice(attributes, "mode",
                        IQ_CHOICES("linear", "nearest", "cubic", "bilinear", "nearest", "bicubic"),
                        &out->mode));
  out->mode %= CUBIC + 1;
  out->aligns_corners = iq_attribute_int(attributes, "align_corners", 0);
  out->counts_pixels = iq_attribute_int(attributes, "counts_pixels", 0);
  out->shape = &call->inputs[0]->shape;
  out->type = call->inputs[1]->type;
  out->grid = call->inputs[1]->data;
  return iq_read_choice(attributes, "padding_mode", IQ_CHOICES("zeros", "border", "reflection"),
                        &out->padding);
}

static iq_status *sample_types(const iq_call *call) {
  if (!iq_type_is_float(call->inputs[1]->type)) {
    return iq_error(IQ_INVALID_ARGUMENT, "the grid is %s but must be a float type",
                    iq_type_name(call->inputs[1]->type));
  }
  return read_sampler(call, &(sampler){0});
}

static iq_status *sample_shapes(const iq_call *call) {
  iq_shape shape = call->inputs[0]->shape;
  int axes = shape.rank - 2;
  if (axes < 1 || axes > MOST_AXES) {
    return iq_error(IQ_UNSUPPORTED,
                    "the input is %s but must have a batch, channels and one to three more axes",
                    iq_shape_format(&shape).text);
  }
  iq_shape grid = {shape.rank, {shape.dims[0], IQ_UNKNOWN, IQ_UNKNOWN, IQ_UNKNOWN}};
  grid.dims[axes + 1] = axes;
  IQ_TRY(iq_require_shape(call, 1, "the grid", grid));
  memcpy(shape.dims + 2, call->inputs[1]->shape.dims + 1, (size_t)axes * sizeof(int64_t));
  call->outputs[0]->shape = shape;
  return NULL;
}

// NaN lies far before the first pixel.
static double to_pixels(const sampler *s, double x, int64_t size) {
  if (!s->counts_pixels) {
    // Rounding as the grid's type does decides the ties of "nearest".
    x = s->type == IQ_F64 ? x + 1 : (float)(x + 1);
    x *= (double)(size - s->aligns_corners);
    x = ((s->type == IQ_F64 ? x : (float)x) - !s->aligns_corners) / 2;
  }
  const double far = 4.0 * IQ_MAX_ELEMENTS;
  return x > far ? far : x > -far ? x : -far;
}

// The pixel that stands at `index`, or -1 for a zero.
static int64_t padded_index(const sampler *s, int64_t index, int64_t size) {
  if (index >= 0 && index < size) {
    return index;
  }
  if (s->padding == ZEROS || size == 0) {
    return -1;
  }
  if (s->padding == BORDER || size == 1) {
    return index < 0 ? 0 : size - 1;
  }
  int64_t period = 2 * (size - s->aligns_corners);
  index = (index % period + period) % period;
  return index < size ? index : period - index - !s->aligns_corners;
}

static double cubic_weight(double distance) {
  const double a = -0.75;
  return distance <= 1 ? ((a + 2) * distance - (a + 3)) * distance * distance + 1
                       : a * (((distance - 5) * distance + 8) * distance - 4);
}

// Without SSE4.1, floor and llrint would be calls.
static int axis_taps(const sampler *s, double x, int64_t size, iq_tap *taps) {
  int mode = s->mode;
  const double rounder = 0x1.8p52;
  int width = mode == NEAREST ? 1 : mode == LINEAR ? 2 : MOST_AXIS_TAPS;
  double nearest = x + rounder - rounder;
  int64_t first = (int64_t)nearest - (mode != NEAREST && nearest > x) - (mode == CUBIC);
  int count = 0;
  for (int i = 0; i < width; i++) {
    double distance = fabs(x - (double)(first + i));
    iq_tap tap = {padded_index(s, first + i, size), width == 1   ? 1
                                                    : width == 2 ? 1 - distance
                                                                 : cubic_weight(distance)};
    if (tap.place >= 0) {
      taps[count++] = tap;
    }
  }
  return count;
}

// A point's coordinates, in pixels, start with that of the last axis.
static int point_taps(const sampler *s, int axes, const double *point, iq_tap *taps) {
  const int64_t *sizes = s->shape->dims + 2;
  iq_tap along[MOST_AXES][MOST_AXIS_TAPS] = {{{0, 1}}, {{0, 1}}};
  int counts[MOST_AXES] = {1, 1};
  for (int axis = 0; axis < axes; axis++) {
    int own = MOST_AXES - axes + axis;
    counts[own] = axis_taps(s, point[axes - 1 - axis], sizes[axis], along[own]);
  }
  int count = 0;
  for (const iq_tap *z = along[0]; z < along[0] + counts[0]; z++) {
    for (const iq_tap *y = along[1]; y < along[1] + counts[1]; y++) {
      int64_t line = (z->place * sizes[axes - 2] + y->place) * sizes[axes - 1];
      for (const iq_tap *x = along[2]; x < along[2] + counts[2]; x++) {
        taps[count++] = (iq_tap){line + x->place, z->weight * y->weight * x->weight};
      }
    }
  }
  return count;
}

// The commonest kind of point lies between four pixels of a picture.
static bool list_four(const sampler *s, const double *point, iq_tap *taps) {
  const int64_t *sizes = s->shape->dims + 2;
  double x = point[0];
  double y = point[1];
  if (!((x >= 0) & (y >= 0) & (x < (double)(sizes[1] - 1)) & (y < (double)(sizes[0] - 1)))) {
    return false;
  }
  int64_t corner = (int64_t)y * sizes[1] + (int64_t)x;
  x -= (double)(int64_t)x;
  y -= (double)(int64_t)y;
  taps[0] = (iq_tap){corner, (1 - y) * (1 - x)};
  taps[1] = (iq_tap){corner + 1, (1 - y) * x};
  taps[2] = (iq_tap){corner + sizes[1], y * (1 - x)};
  taps[3] = (iq_tap){corner + sizes[1] + 1, y * x};
  return true;
}

void iq_grid_list(const sampler *s, int64_t first, int64_t count, iq_tap *taps, int *starts) {
  const sampler own = *s;
  int axes = own.shape->rank - 2;
  double points[IQ_GRID_STRIP * MOST_AXES];
  iq_convert(own.type, (const char *)own.grid + first * axes * (int64_t)iq_type_size(own.type),
             IQ_F64, points, count * axes);
  for (int axis = 0; axis < axes; axis++) {
    int64_t size = own.shape->dims[own.shape->rank - 1 - axis];
    for (int64_t i = axis; i < count * axes; i += axes) {
      points[i] = to_pixels(&own, points[i], size);
    }
  }
  int listed = starts[0] = 0;
  for (int64_t i = 0; i < count; i++) {
    const double *point = points + axes * i;
    listed += own.mode == LINEAR && axes == 2 && list_four(&own, point, taps + listed)
                  ? 4
                  : point_taps(&own, axes, point, taps + listed);
    starts[i + 1] = listed;
  }
}

iq_grid_sampler iq_grid_sampler_of(const iq_call *call) {
  sampler s = {0};
  iq_status_free(read_sampler(call, &s));
  return s;
}

static size_t sample_scratch(const iq_call *call) {
  (void)call;
  return (size_t)IQ_GRID_STRIP * MOST_POINT_TAPS * sizeof(iq_tap);
}

static iq_status *sample_strip(const iq_call *call, const sampler *s, int64_t image, int64_t first,
                               int64_t count) {
  const iq_view *input = call->inputs[0];
  const iq_view *output = call->outputs[0];
  int64_t channels = input->shape.dims[1];
  int64_t area = iq_shape_product(&input->shape, 2, input->shape.rank);
  int64_t points = iq_shape_product(&output->shape, 2, output->shape.rank);
  iq_tap *taps = call->scratch;
  int starts[IQ_GRID_STRIP + 1];
  iq_grid_list(s, image * points + first, count, taps, starts);
  for (int64_t channel = 0; channel < channels; channel++) {
    IQ_TRY(iq_call_poll(call, channel));
    int64_t plane = image * channels + channel;
    double results[IQ_GRID_STRIP];
    for (int64_t i = 0; i < count; i++) {
      results[i] = iq_blend(input, plane * area, taps + starts[i], starts[i + 1] - starts[i]);
    }
    iq_convert(IQ_F64, results, output->type, iq_view_at(output, plane * points + first), count);
  }
  return NULL;
}

static iq_status *evaluate_sample(const iq_call *call) {
  const iq_shape *shape = &call->outputs[0]->shape;
  int64_t points = iq_shape_product(shape, 2, shape->rank);
  int64_t strips = iq_divide_up(points, IQ_GRID_STRIP);
  sampler s = iq_grid_sampler_of(call);
  iq_share own = iq_call_share(call, shape->dims[0] * strips);
  for (int64_t strip = own.begin; strip < own.end; strip++) {
    int64_t first = strip % strips * IQ_GRID_STRIP;
    IQ_TRY(sample_strip(call, &s, strip / strips, first, iq_min(IQ_GRID_STRIP, points - first)));
  }
  return NULL;
}

// The centres of `size` pixels, from -1 to 1.
static iq_value *centres(iq_builder *builder, iq_value *size, bool aligns_corners, iq_type type) {
  iq_value *one = iq_emit_scalar(builder, type, 1);
  iq_value *twice =
      iq_emit_scaled(builder, iq_emit_cast(builder, iq_emit_count(builder, size), type), 2);
  iq_value *span = iq_emit_cast(builder, size, type);
  if (aligns_corners) {
    span = iq_emit(builder, "Max", iq_emit(builder, "Sub", span, one), one);
  } else {
    twice = iq_emit(builder, "Add", twice, one);
  }
  return iq_emit(builder, "Sub", iq_emit(builder, "Div", twice, span), one);
}

// Each axis's centres scale one column of theta, and the last column is the shift.
IQ_EXPANSION(expand_affine) {
  iq_value *theta = iq_emit_widened(builder, inputs.items[0]);
  iq_require_rank(builder, "theta", theta, 3, 3);
  iq_require_rank(builder, "size", inputs.items[1], 1, 1);
  int64_t length = iq_view_count(&inputs.items[1]->view);
  int64_t axes = length < 0 ? theta->view.shape.dims[1] : length - 2;
  iq_refuse(builder, axes != 2 && axes != 3, "a size that is not known to have 4 or 5 elements");
  if (builder->status) {
    return;
  }
  bool aligns_corners = iq_attribute_int(attributes, "align_corners", 0);
  theta = iq_emit(builder, "Unsqueeze", theta, iq_emit_axes(builder, 1, 1 + (int)axes));
  iq_value *grid = iq_emit_item(builder, theta, -1, axes);
  for (int column = 0; column < axes; column++) {
    iq_value *size = iq_emit_item(builder, inputs.items[1], 0, -1 - column);
    iq_value *steps = centres(builder, size, aligns_corners, theta->view.type);
    steps = iq_emit_column(builder, steps, column + 1);
    grid = iq_emit(builder, "Add", grid,
                   iq_emit(builder, "Mul", steps, iq_emit_item(builder, theta, -1, column)));
  }
  outputs[0] = iq_emit_cast(builder, grid, inputs.items[0]->view.type);
}

// Where each kernel element reads along one axis before the offsets, as [kernel..., output...].
static iq_value *plain_places(iq_builder *builder, iq_values inputs, iq_attributes attributes,
                              int axes, int axis) {
  int64_t stride = iq_require_entry(builder, attributes, "strides", axes, axis, 1);
  int64_t dilation = iq_require_entry(builder, attributes, "dilations", axes, axis, 1);
  int64_t pad = iq_require_entry(builder, attributes, "pads", 2 * axes, axis, 0);
  iq_value *within = iq_emit_positions(builder, inputs.items[1], 2 + axis);
  within = iq_emit_column(builder, iq_emit_scaled(builder, within, (double)dilation),
                          2 * axes - 1 - axis);
  iq_value *starts = iq_emit_positions(builder, inputs.items[2], 2 + axis);
  starts = iq_emit(builder, "Sub", iq_emit_scaled(builder, starts, (double)stride),
                   iq_emit_list(builder, pad));
  return iq_emit(builder, "Add", within, iq_emit_column(builder, starts, axes - 1 - axis));
}

// With "hard_border", as in IR, nothing is blended with the zeros around the image: a place outside
// it reads 0, and one within its last pixel reads that pixel.
static iq_value *harden(iq_builder *builder, iq_value *places, iq_value *size) {
  iq_type type = places->view.type;
  size = iq_emit_cast(builder, size, type);
  iq_value *above = iq_emit(builder, "GreaterOrEqual", places, iq_emit_scalar(builder, type, 0));
  iq_value *inside = iq_emit(builder, "And", above, iq_emit(builder, "Less", places, size));
  iq_value *last = iq_emit(builder, "Sub", size, iq_emit_scalar(builder, type, 1));
  return iq_emit(builder, "Where", inside, iq_emit(builder, "Min", places, last), size);
}

// The grid [images, ones, output pixels * kernel elements, axes].
static iq_value *deformed_grid(iq_builder *builder, iq_values inputs, iq_attributes attributes,
                               int axes, iq_value *images) {
  iq_value *offsets = iq_emit_widened(builder, inputs.items[2]);
  iq_value *kernel = iq_emit_dims(builder, inputs.items[1], 2, IQ_MAX_RANK);
  iq_value *output = iq_emit_dims(builder, offsets, 2, IQ_MAX_RANK);
  iq_value *count = iq_emit_list(builder, axes);
  offsets = iq_emit_reshaped(builder, offsets, IQ_VALUES(images, kernel, count, output));
  iq_value *coordinates[MOST_AXES];
  for (int axis = 0; axis < axes; axis++) {
    iq_value *places = plain_places(builder, inputs, attributes, axes, axis);
    places = iq_emit_cast(builder, places, offsets->view.type);
    places = iq_emit(builder, "Add", iq_emit_item(builder, offsets, 1 + axes, axis), places);
    if (iq_attribute_int(attributes, "hard_border", 0)) {
      places = harden(builder, places, iq_emit_size(builder, inputs.items[0], 2 + axis));
    }
    coordinates[axes - 1 - axis] = iq_emit_unsqueezed(builder, places, -1);
  }
  iq_value *grid = iq_emit_joined(builder, (iq_values){coordinates, (size_t)axes}, -1);
  iq_value *taps = iq_emit(builder, "ReduceProd", kernel);
  iq_value *pixels = iq_emit(builder, "ReduceProd", output);
  grid = iq_emit_permuted(
      builder, iq_emit_reshaped(builder, grid, IQ_VALUES(images, taps, pixels, count)), 0, 2, 1, 3);
  iq_value *ones = iq_emit_integers(builder, (const int64_t[]){1, 1}, (size_t)axes - 1);
  return iq_emit_reshaped(builder, grid,
                          IQ_VALUES(images, ones, iq_emit(builder, "Mul", taps, pixels), count));
}

// X, W, offset, B, mask. What the kernel would read is sampled into channels, for a 1x1 Conv.
IQ_EXPANSION(expand_deformed) {
  iq_value *input = inputs.items[0];
  iq_value *weights = inputs.items[1];
  int axes = iq_require_rank(builder, "X", input, 3, 2 + MOST_AXES) - 2;
  iq_value *groups =
      iq_emit_list(builder, iq_require_int(builder, attributes, "offset_group", 1, 1));
  iq_value *batch = iq_emit_size(builder, input, 0);
  iq_value *images = iq_emit(builder, "Mul", batch, groups);
  iq_value *channels = iq_emit(builder, "Div", iq_emit_size(builder, input, 1), groups);
  iq_value *planes = iq_emit_reshaped(
      builder, input, IQ_VALUES(images, channels, iq_emit_dims(builder, input, 2, IQ_MAX_RANK)));
  iq_value *grid = deformed_grid(builder, inputs, attributes, axes, images);
  iq_value *samples = iq_emit_with(builder, "GridSample", IQ_VALUES(planes, grid),
                                   IQ_ATTRIBUTES(IQ_INT("counts_pixels", 1)));
  iq_value *kernel = iq_emit(builder, "ReduceProd", iq_emit_dims(builder, weights, 2, IQ_MAX_RANK));
  iq_value *output = iq_emit_dims(builder, inputs.items[2], 2, IQ_MAX_RANK);
  iq_value *pixels = iq_emit(builder, "ReduceProd", output);
  if (iq_values_at(inputs, 4)) {
    iq_value *mask = iq_emit_reshaped(builder, inputs.items[4], IQ_VALUES(images, kernel, pixels));
    iq_value *points = iq_emit_dims(builder, samples, 2, IQ_MAX_RANK);
    mask = iq_emit_reshaped(builder, iq_emit_permuted(builder, mask, 0, 2, 1),
                            IQ_VALUES(images, iq_emit_list(builder, 1), points));
    samples = iq_emit(builder, "Mul", samples, mask);
  }
  // With a group's channels inside the kernel's elements, channels-last samples need not move.
  iq_value *each = iq_emit_size(builder, weights, 1);
  iq_value *parts = iq_emit_list(builder, iq_require_int(builder, attributes, "group", 1, 1));
  samples = iq_emit_reshaped(builder, samples, IQ_VALUES(batch, parts, each, pixels, kernel));
  iq_value *depth = iq_emit(builder, "Mul", iq_emit_size(builder, input, 1), kernel);
  samples = iq_emit_reshaped(builder, iq_emit_permuted(builder, samples, 0, 1, 4, 2, 3),
                             IQ_VALUES(batch, depth, output));
  weights =
      iq_emit_reshaped(builder, weights, IQ_VALUES(iq_emit_dims(builder, weights, 0, 2), kernel));
  weights = iq_emit(builder, "Flatten", iq_emit_permuted(builder, weights, 0, 2, 1));
  weights = iq_emit(builder, "Unsqueeze", weights, iq_emit_axes(builder, 2, 2 + axes));
  outputs[0] = iq_emit_with(builder, "Conv", IQ_VALUES(samples, weights, iq_values_at(inputs, 3)),
                            IQ_ATTRIBUTES(IQ_INT("group", iq_conv_groups(attributes))));
}

static const iq_op ops[] = {
    {"GridSample", 2, 2, .types = sample_types, .shapes = sample_shapes,
     .evaluate = evaluate_sample, .scratch_bytes = sample_scratch, .cycles = iq_element_cycles},
    {"AffineGrid", 2, 2, .expand = expand_affine},
    {"DeformConv", 3, 5, .expand = expand_deformed},
};

const iq_op_family iq_grid_ops = IQ_OP_FAMILY(ops);
