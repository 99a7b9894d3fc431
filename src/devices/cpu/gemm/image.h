// Tensors with one or two spatial axes, and windows over them, as lines of pixels.
#pragma once

#include "devices/cpu/exec/action.h"
#include "ops/nn/window.h"

typedef struct iq_window_axis {
  int64_t input;
  int64_t output;
  int64_t kernel;
  int64_t stride;
  int64_t dilation;
  int64_t pad; // before the first input; negative to skip some
} iq_window_axis;

// Of an axis that the tensor lacks.
#define IQ_SINGLE_AXIS ((iq_window_axis){1, 1, 1, 1, 1, 0})

// A layer's input, and how its window moves over it.
typedef struct iq_image {
  iq_place place;
  int64_t count;
  int64_t channels;
  ptrdiff_t image_stride;
  ptrdiff_t line_stride;
  ptrdiff_t pixel_stride;
  ptrdiff_t channel_stride;
  iq_window_axis y;
  iq_window_axis x;
} iq_image;

static inline iq_window_axis iq_window_axis_of(const iq_window *window, int axis) {
  return (iq_window_axis){window->input[axis],   window->output[axis],    window->kernel[axis],
                          window->strides[axis], window->dilations[axis], window->pads_begin[axis]};
}

// A tensor with one spatial axis is one line.
static inline iq_image iq_image_of(const iq_strided *tensor, const iq_window *window) {
  int last = tensor->shape.rank - 1;
  return (iq_image){tensor->place,
                    tensor->shape.dims[0],
                    tensor->shape.dims[1],
                    tensor->strides[0],
                    last > 2 ? tensor->strides[2] : 0,
                    tensor->strides[last],
                    tensor->shape.dims[1] > 1 ? tensor->strides[1] : iq_strided_size(tensor),
                    iq_window_axis_of(window, 1),
                    iq_window_axis_of(window, 2)};
}

// Reads `input` for the window of `node`.
static inline iq_status *iq_read_image(iq_binding *binding, const iq_node *node,
                                       const iq_value *input, iq_demand demand,
                                       iq_image *out_image) {
  iq_window window;
  iq_strided tensor;
  IQ_TRY(iq_window_resolve(iq_call_of(binding, node), &window));
  IQ_TRY(iq_read(binding, input, demand, IQ_CHANNELS_LAST, &tensor));
  *out_image = iq_image_of(&tensor, &window);
  return NULL;
}

// How many inputs lie under `outputs` successive windows.
static inline int64_t iq_axis_reach(const iq_window_axis *axis, int64_t outputs) {
  return (outputs - 1) * axis->stride + (axis->kernel - 1) * axis->dilation + 1;
}

// The taps of one output's window that lie inside the input.
static inline iq_window_span iq_axis_taps(const iq_window_axis *axis, int64_t output) {
  int64_t start = output * axis->stride - axis->pad;
  if (axis->dilation > 1) {
    return iq_window_clip(start, axis->dilation, axis->kernel, axis->input);
  }
  int64_t first = iq_min(iq_max(-start, 0), axis->kernel);
  return (iq_window_span){first, iq_max(first, iq_min(axis->kernel, axis->input - start))};
}

// A signal is a single line, which threads can share only in pieces.
static inline int64_t iq_line_pieces(const iq_image *image) {
  const int64_t pixels = 128;
  return image->y.output == 1 && image->x.output > pixels ? image->x.output / pixels : 1;
}
