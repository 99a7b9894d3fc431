#include "devices/cpu/conv/winograd_guard.h"

#include "base/memory/buffer.h"
#include "devices/cpu/lower.h"
#include "passes/fuse/grid.h"

// ---- The filters, at load ----

// Weights on a grid with this many steps give exact sums of whole inputs. Those that were trained,
// even in bf16, lie on a finer one.
#define COARSE_STEPS 0x1p10F
// Past this, a transformed weight times a transformed input could overflow.
#define LARGEST_ENERGY 0x1p80
// Training leaves some filters this far below the mean energy, and f16 then rounds them coarsely.
#define FADED_SHARE 0x1p-16

typedef struct filter {
  const float *weights;
  int64_t channels;
  int64_t taps;
} filter;

static double energy_of(const float *weights, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; i++) {
    sum += (double)weights[i] * weights[i];
  }
  return sum;
}

static bool averages(filter own) {
  float common = 0;
  for (int64_t i = 0; i < own.channels * own.taps; i++) {
    common = common == 0 ? own.weights[i] : common;
    if (own.weights[i] != 0 && own.weights[i] != common) {
      return false;
    }
  }
  return true;
}

// The test of a tile takes every filter to see its whole window, and most of the channels.
static bool selects(filter own, const double *energies) {
  for (int64_t tap = 0; tap < own.taps; tap++) {
    int64_t channel = 0;
    while (channel < own.channels && own.weights[channel * own.taps + tap] == 0) {
      channel++;
    }
    if (channel == own.channels) {
      return true;
    }
  }
  int64_t seen = 0;
  for (int64_t channel = 0; channel < own.channels; channel++) {
    seen += energies[channel] > 0;
  }
  return 4 * seen <= own.channels;
}

// Adds each filter's share of its energy in each channel to the gains. False if one is designed.
static bool add_gains(const iq_view *weights, double *energies, float *gains) {
  const iq_shape *shape = &weights->shape;
  filter own = {weights->data, shape->dims[1], iq_shape_product(shape, 2, shape->rank)};
  double all = 0;
  double strongest_designed = 0;
  for (int64_t i = 0; i < shape->dims[0]; i++, own.weights += own.channels * own.taps) {
    double total = 0;
    for (int64_t channel = 0; channel < own.channels; channel++) {
      energies[channel] = energy_of(own.weights + channel * own.taps, own.taps);
      total += energies[channel];
    }
    if (!(total < LARGEST_ENERGY)) {
      return false;
    }
    if (total > strongest_designed &&
        (averages(own) || iq_lies_on_grid(own.weights, own.channels * own.taps, 1, COARSE_STEPS) ||
         selects(own, energies))) {
      strongest_designed = total;
    }
    double share = total > 0 ? 1 / total : 0;
    for (int64_t channel = 0; channel < own.channels; channel++) {
      gains[channel] += (float)(energies[channel] * share);
    }
    all += total;
  }
  return strongest_designed < all / (double)shape->dims[0] * FADED_SHARE;
}

iq_status *iq_winograd_weigh_filters(iq_program *program, const iq_view *weights,
                                     const float **out_gains) {
  size_t channels = (size_t)weights->shape.dims[1];
  float *gains = iq_program_allocate(program, iq_align(channels * sizeof *gains));
  double *energies = gains ? iq_buffer_allocate(channels * sizeof *energies) : NULL;
  IQ_TRY_ALLOCATION(energies);
  *out_gains = add_gains(weights, energies, gains) ? gains : NULL;
  iq_buffer_free(energies, channels * sizeof *energies);
  return NULL;
}

// ---- The tiles, in each run ----

// The scratch holds the patch, the energy of each of its pixels, and the product's own.
static size_t patch_bytes(const iq_image *patch) {
  return iq_align((size_t)(patch->y.input * patch->line_stride));
}

static size_t product_offset(const iq_winograd_guard *guard) {
  const iq_image *patch = &guard->product.input;
  return guard->scratch_offset + patch_bytes(patch) +
         iq_align((size_t)(patch->y.input * patch->x.input) * sizeof(float));
}

iq_status *iq_winograd_guard_bind(iq_binding *binding, const iq_layer *layer, const iq_image *input,
                                  int64_t lines, int64_t pixels, int64_t width, iq_action *action,
                                  iq_winograd_guard *guard) {
  guard->gains = layer->gains;
  guard->scratch_offset = iq_align(action->scratch_bytes);
  guard->product = (iq_bound_product){&layer->weights[IQ_DIRECT_WEIGHTS], 1,
                                      .epilogue.type = IQ_F32, .band_lines = lines};
  guard->product.input =
      (iq_image){.count = 1,
                 .channels = input->channels,
                 .line_stride = width * input->channels * 4,
                 .pixel_stride = input->channels * 4,
                 .channel_stride = 4,
                 .y = {lines + input->y.kernel - 1, lines, input->y.kernel, 1, 1},
                 .x = {width, pixels, input->x.kernel, 1, 1}};
  IQ_TRY(iq_product_prepare(binding, &guard->product));
  action->scratch_bytes = product_offset(guard) + guard->product.scratch_bytes;
  return NULL;
}

static char *copy_patch(const iq_winograd_guard *guard, const iq_task *task, const iq_image *input,
                        iq_tile_corner corner) {
  const iq_image *patch = &guard->product.input;
  char *copy = task->scratch + guard->scratch_offset;
  int64_t top = corner.y - input->y.pad;
  int64_t left = corner.x - input->x.pad;
  iq_window_span down = iq_window_clip(top, 1, patch->y.input, input->y.input);
  iq_window_span across = iq_window_clip(left, input->x.dilation, patch->x.input, input->x.input);
  int64_t pixels = across.end - across.first;
  if (pixels < patch->x.input || down.end - down.first < patch->y.input) {
    memset(copy, 0, patch_bytes(patch));
  }
  for (int64_t y = down.first; y < down.end && pixels > 0; y++) {
    iq_place start = input->place;
    start.offset += corner.image * input->image_stride + (top + y) * input->line_stride +
                    (left + across.first * input->x.dilation) * input->pixel_stride;
    iq_rows from = {iq_address(task->frame, start), input->x.dilation * input->pixel_stride};
    iq_rows to = {copy + y * patch->line_stride + across.first * patch->pixel_stride,
                  patch->pixel_stride};
    task->frame->kernels->math[guard->before.kind](&guard->before, to, from, from, pixels,
                                                   input->channels);
  }
  return copy;
}

static float sum_block(const float *energies, int64_t stride, int64_t lines, int64_t pixels) {
  float sum = 0;
  for (int64_t y = 0; y < lines; y++) {
    for (int64_t x = 0; x < pixels; x++) {
      sum += energies[y * stride + x];
    }
  }
  return sum;
}

bool iq_winograd_spoils(const iq_winograd_guard *guard, const iq_task *task, const iq_image *input,
                        iq_tile_corner corner) {
  const iq_kernels *kernels = task->frame->kernels;
  const iq_image *patch = &guard->product.input;
  int64_t width = patch->x.input;
  char *copy = copy_patch(guard, task, input, corner);
  float *energies = (float *)(copy + patch_bytes(patch));
  kernels->weigh_pixels(energies, (iq_rows){copy, patch->pixel_stride}, patch->y.input * width,
                        patch->channels, guard->gains);
  float total = sum_block(energies, width, patch->y.input, width);
  if (total == 0) {
    // Either there are only zeros, which mix exactly, or the squares are too small to tell.
    float range[2] = {0, 0};
    kernels->extend_range(range, (float *)copy, patch->y.input * width * patch->channels);
    return range[0] != range[1];
  }
  int64_t lines = iq_min(patch->y.output, input->y.output - corner.y);
  int64_t pixels =
      iq_min(patch->x.output, iq_divide_up(input->x.output - corner.x, input->x.dilation));
  for (int64_t y = 0; y < lines; y++) {
    for (int64_t x = 0; x < pixels; x++) {
      float window = sum_block(energies + y * width + x, width, patch->y.kernel, patch->x.kernel);
      if (!(total < IQ_WINOGRAD_SPREAD * window)) {
        return true;
      }
    }
  }
  return false;
}

void iq_winograd_compute_directly(const iq_winograd_guard *guard, const iq_task *task,
                                  const iq_image *input, iq_tile_corner corner, int64_t panel,
                                  iq_rows sums) {
  iq_task own = *task;
  own.scratch += product_offset(guard);
  iq_product_compute_panel(&guard->product, &own, copy_patch(guard, task, input, corner), panel,
                           sums);
}
