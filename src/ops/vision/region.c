// Pooling over regions of interest.
#include <inttypes.h>
#include <math.h>

#include "base/sizes.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/vision/taps.h"

enum {
  REGIONS = 1,
  IMAGES
};

// ONNX's "max" takes the largest weighted pixel. IR's takes the largest sample, and at least 0.
enum {
  AVERAGE,
  LARGEST_PIXEL,
  LARGEST_SAMPLE
};

// A region's extent along one axis, cut into bins.
typedef struct span {
  double start;
  double bin;
  int64_t samples; // in each bin
  int64_t size;    // of the image
} span;

typedef struct region {
  const iq_call *call;
  int64_t index;
  int64_t image;
  int mode;
  span rows;
  span columns;
  double *totals; // one for each channel
} region;

static iq_status *region_types(const iq_call *call) {
  IQ_TRY(iq_require_float_types(call, 2));
  return iq_require_integer_type(call, IMAGES);
}

static iq_status *pooled_shapes(const iq_call *call, int64_t numbers, int64_t height,
                                int64_t width) {
  if (height < 1 || width < 1) {
    return iq_error(IQ_INVALID_ARGUMENT, "the output's height and width must be at least 1");
  }
  IQ_TRY(iq_require_shape(call, 0, "the input",
                          (iq_shape){4, {IQ_UNKNOWN, IQ_UNKNOWN, IQ_UNKNOWN, IQ_UNKNOWN}}));
  IQ_TRY(iq_require_shape(call, REGIONS, "rois", (iq_shape){2, {IQ_UNKNOWN, numbers}}));
  int64_t count = call->inputs[REGIONS]->shape.dims[0];
  call->outputs[0]->shape = (iq_shape){4, {count, call->inputs[0]->shape.dims[1], height, width}};
  return iq_require_shape(call, IMAGES, "batch_indices", (iq_shape){1, {count}});
}

static iq_status *check_image(const iq_call *call, int64_t image) {
  int64_t batch = call->inputs[0]->shape.dims[0];
  if (image < 0 || image >= batch) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "a region lies in image %" PRId64 " but the batch has %" PRId64, image, batch);
  }
  return NULL;
}

static iq_status *read_modes(const iq_call *call, int *out_mode, int *out_unshifted) {
  IQ_TRY(
      iq_read_choice(call->attributes, "mode", IQ_CHOICES("avg", "max", "max_sample"), out_mode));
  return iq_read_choice(call->attributes, "coordinate_transformation_mode",
                        IQ_CHOICES("half_pixel", "output_half_pixel"), out_unshifted);
}

static iq_status *align_shapes(const iq_call *call) {
  IQ_TRY(read_modes(call, &(int){0}, &(int){0}));
  return pooled_shapes(call, 4, iq_attribute_int(call->attributes, "output_height", 1),
                       iq_attribute_int(call->attributes, "output_width", 1));
}

static size_t align_scratch(const iq_call *call) {
  return (size_t)call->outputs[0]->shape.dims[1] * sizeof(double);
}

// `axis` is 2 or 3. A box starts with its x.
static span read_span(const iq_call *call, int64_t index, int axis, bool unshifted) {
  const double most_samples = 1 << 30;
  float scale = iq_attribute_float(call->attributes, "spatial_scale", 1);
  double start = iq_view_float(call->inputs[REGIONS], 4 * index + 3 - axis) * scale;
  double length = iq_view_float(call->inputs[REGIONS], 4 * index + 5 - axis) * scale - start;
  double bin = (unshifted ? fmax(length, 1) : length) / (double)call->outputs[0]->shape.dims[axis];
  int64_t ratio = iq_attribute_int(call->attributes, "sampling_ratio", 0);
  double samples = fmin(fmax(ratio > 0 ? (double)ratio : ceilf((float)bin), 0), most_samples);
  return (span){start - (unshifted ? 0 : 0.5), bin, (int64_t)samples,
                call->inputs[0]->shape.dims[axis]};
}

// False for a sample that lies more than a pixel outside the image.
static bool locate(const span *s, int64_t bin, int64_t sample, iq_tap *pair) {
  double x = s->start + s->bin * ((double)bin + ((double)sample + 0.5) / (double)s->samples);
  if (!(x >= -1 && x <= (double)s->size) || s->size == 0) {
    return false;
  }
  x = fmin(fmax(x, 0), (double)(s->size - 1));
  int64_t low = (int64_t)x;
  pair[0] = (iq_tap){low, 1 - (x - (double)low)};
  pair[1] = (iq_tap){iq_min(low + 1, s->size - 1), x - (double)low};
  return true;
}

// Planes that share each tap, and whose sums do not wait for one another.
enum {
  PLANES = 4
};

static void add_planes(const float *first, int64_t area, const iq_tap *taps, int64_t count,
                       double *totals) {
  double sums[PLANES] = {0};
  for (const iq_tap *tap = taps; tap < taps + count; tap++) {
    for (int i = 0; i < PLANES; i++) {
      sums[i] += tap->weight * first[i * area + tap->place];
    }
  }
  for (int i = 0; i < PLANES; i++) {
    totals[i] += sums[i];
  }
}

static iq_status *take_taps(const region *r, const iq_tap *taps, int64_t count) {
  const iq_view *input = r->call->inputs[0];
  int64_t channels = input->shape.dims[1];
  int64_t area = r->rows.size * r->columns.size;
  int64_t each = r->mode == LARGEST_SAMPLE ? 4 : 1;
  for (int64_t channel = 0; channel < channels; channel++) {
    IQ_TRY(iq_call_poll(r->call, channel));
    int64_t start = (r->image * channels + channel) * area;
    if (input->type == IQ_F32 && r->mode == AVERAGE && channel + PLANES <= channels) {
      add_planes((const float *)input->data + start, area, taps, count, r->totals + channel);
      channel += PLANES - 1;
      continue;
    }
    for (int64_t i = 0; r->mode != AVERAGE && i < count; i += each) {
      r->totals[channel] = fmax(r->totals[channel], iq_blend(input, start, taps + i, each));
    }
    r->totals[channel] += r->mode == AVERAGE ? iq_blend(input, start, taps, count) : 0;
  }
  return NULL;
}

static iq_status *align_bin(const region *r, int64_t y, int64_t x) {
  const iq_view *output = r->call->outputs[0];
  const int64_t *dims = output->shape.dims;
  int64_t samples = r->rows.samples * r->columns.samples;
  bool has_zero = samples == 0 || r->mode == LARGEST_SAMPLE;
  iq_tap taps[IQ_CHUNK];
  int64_t count = 0;
  for (int64_t channel = 0; channel < dims[1]; channel++) {
    r->totals[channel] = r->mode == AVERAGE ? 0 : -INFINITY;
  }
  for (int64_t sample = 0; sample < samples; sample++) {
    IQ_TRY(iq_call_poll(r->call, sample + 1));
    iq_tap rows[2];
    iq_tap columns[2];
    bool is_inside = locate(&r->rows, y, sample / r->columns.samples, rows) &&
                     locate(&r->columns, x, sample % r->columns.samples, columns);
    has_zero = has_zero || !is_inside;
    for (int i = 0; is_inside && i < 4; i++) {
      taps[count++] = (iq_tap){rows[i / 2].place * r->columns.size + columns[i % 2].place,
                               rows[i / 2].weight * columns[i % 2].weight};
    }
    if (count == IQ_CHUNK) {
      IQ_TRY(take_taps(r, taps, count));
      count = 0;
    }
  }
  IQ_TRY(take_taps(r, taps, count));
  for (int64_t channel = 0; channel < dims[1]; channel++) {
    double total = r->totals[channel];
    total = r->mode == AVERAGE ? total / (double)iq_max(samples, 1)
            : has_zero         ? fmax(total, 0)
                               : total;
    iq_store_float(output->type, output->data,
                   ((r->index * dims[1] + channel) * dims[2] + y) * dims[3] + x, total);
  }
  return NULL;
}

static iq_status *evaluate_align(const iq_call *call) {
  const int64_t *dims = call->outputs[0]->shape.dims;
  int mode = 0;
  int unshifted = 0;
  IQ_TRY(read_modes(call, &mode, &unshifted));
  iq_share own = iq_call_share(call, dims[0]);
  for (int64_t index = own.begin; index < own.end; index++) {
    region r = {call, index, iq_view_integer(call->inputs[IMAGES], index), mode};
    IQ_TRY(check_image(call, r.image));
    r.rows = read_span(call, index, 2, unshifted);
    r.columns = read_span(call, index, 3, unshifted);
    r.totals = call->scratch;
    for (int64_t bin = 0; bin < dims[2] * dims[3]; bin++) {
      IQ_TRY(align_bin(&r, bin / dims[3], bin % dims[3]));
    }
  }
  return NULL;
}

static iq_status *largest_shapes(const iq_call *call) {
  const iq_attribute *list = iq_attribute_find(call->attributes, "pooled_shape", IQ_ATTRIBUTE_INTS);
  if (!list || list->count != 2) {
    return iq_error(IQ_INVALID_ARGUMENT, "pooled_shape must have a height and a width");
  }
  const int64_t *sizes = list->data;
  return pooled_shapes(call, 5, sizes[0], sizes[1]);
}

// The pixels of one bin along `axis`, from bounds[0] up to bounds[1].
static void bin_bounds(const iq_call *call, int64_t index, int axis, int64_t bin, int64_t *bounds) {
  float scale = iq_attribute_float(call->attributes, "spatial_scale", 1);
  float first = roundf((float)iq_view_float(call->inputs[REGIONS], 5 * index + 4 - axis) * scale);
  float last = roundf((float)iq_view_float(call->inputs[REGIONS], 5 * index + 6 - axis) * scale);
  float length = fmaxf(last - first + 1, 1) / (float)call->outputs[0]->shape.dims[axis];
  double size = (double)call->inputs[0]->shape.dims[axis];
  bounds[0] = (int64_t)fmin(fmax(first + floorf((float)bin * length), 0), size);
  bounds[1] = (int64_t)fmin(fmax(first + ceilf((float)(bin + 1) * length), 0), size);
}

static iq_status *pool_bin(const iq_call *call, int64_t index, int64_t image, int64_t bin) {
  const iq_view *input = call->inputs[0];
  const iq_view *output = call->outputs[0];
  const int64_t *dims = output->shape.dims;
  int64_t rows[2];
  int64_t columns[2];
  bin_bounds(call, index, 2, bin / dims[3], rows);
  bin_bounds(call, index, 3, bin % dims[3], columns);
  for (int64_t channel = 0; channel < dims[1]; channel++) {
    double largest = rows[0] < rows[1] && columns[0] < columns[1] ? -INFINITY : 0;
    IQ_TRY(iq_call_poll(call, rows[1] - rows[0] > IQ_CHUNK ? 0 : channel));
    for (int64_t y = rows[0]; y < rows[1]; y++) {
      int64_t line =
          ((image * dims[1] + channel) * input->shape.dims[2] + y) * input->shape.dims[3];
      for (int64_t x = columns[0]; x < columns[1]; x++) {
        double value = input->type == IQ_F32 ? ((const float *)input->data)[line + x]
                                             : iq_view_float(input, line + x);
        largest = value > largest ? value : largest;
      }
    }
    int64_t place = (index * dims[1] + channel) * dims[2] * dims[3] + bin;
    if (output->type == IQ_F32) {
      ((float *)output->data)[place] = (float)largest;
    } else {
      iq_store_float(output->type, output->data, place, largest);
    }
  }
  return NULL;
}

static iq_status *evaluate_largest(const iq_call *call) {
  const int64_t *dims = call->outputs[0]->shape.dims;
  iq_share own = iq_call_share(call, dims[0]);
  for (int64_t index = own.begin; index < own.end; index++) {
    int64_t image = iq_view_integer(call->inputs[REGIONS], 5 * index);
    IQ_TRY(check_image(call, image));
    for (int64_t bin = 0; bin < dims[2] * dims[3]; bin++) {
      IQ_TRY(pool_bin(call, index, image, bin));
    }
  }
  return NULL;
}

static const iq_op ops[] = {
    {"RoiAlign", 3, 3, .types = region_types, .shapes = align_shapes, .evaluate = evaluate_align,
     .scratch_bytes = align_scratch, .cycles = iq_element_cycles},
    {"MaxRoiPool", 2, 2, .types = region_types, .shapes = largest_shapes,
     .evaluate = evaluate_largest, .cycles = iq_element_cycles},
};

const iq_op_family iq_region_ops = IQ_OP_FAMILY(ops);
