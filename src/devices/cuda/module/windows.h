// Pools, and im2col.
#pragma once

#include "devices/cuda/module/map.h"

typedef struct point {
  int32_t at[IQ_GPU_WINDOW_AXES];
} point;

ELEMENT uint32_t count_taps(const iq_gpu_window *window) {
  return window->axes[0].kernel.count * window->axes[1].kernel.count * window->axes[2].kernel.count;
}

// Where the window of an output starts. Leaves the rest of the index.
ELEMENT point find_window(const iq_gpu_window *window, uint32_t *index) {
  point start;
  UNROLL for (int axis = IQ_GPU_WINDOW_AXES - 1; axis >= 0; axis--) {
    const iq_gpu_window_axis *along = &window->axes[axis];
    start.at[axis] = peel(index, along->output) * (int32_t)along->stride.count - along->pad_begin;
  }
  return start;
}

// Moves to one of the window's taps. Leaves the rest of the index.
ELEMENT point find_tap(const iq_gpu_window *window, point start, uint32_t *index) {
  UNROLL for (int axis = IQ_GPU_WINDOW_AXES - 1; axis >= 0; axis--) {
    start.at[axis] += peel(index, window->axes[axis].kernel) * window->axes[axis].dilation;
  }
  return start;
}

// -1 outside the image.
ELEMENT int32_t place_of(const iq_gpu_window *window, uint32_t plane, point tap) {
  bool is_inside = true;
  UNROLL for (int axis = 0; axis < IQ_GPU_WINDOW_AXES; axis++) {
    is_inside = is_inside && (uint32_t)tap.at[axis] < (uint32_t)window->axes[axis].input;
    plane = plane * (uint32_t)window->axes[axis].input + (uint32_t)tap.at[axis];
  }
  return is_inside ? (int32_t)plane : -1;
}

// The first plane of the image that a plane of a convolution's output reads.
ELEMENT uint32_t first_plane_read(const iq_gpu_window *window, uint32_t plane) {
  uint32_t group = plane / (uint32_t)(window->filters / window->groups);
  return group * (uint32_t)(window->channels / window->groups);
}

// The output whose window has `place`, which counts from the padding's start, as that tap. Or -1.
ELEMENT int32_t output_reading(const iq_gpu_window_axis *along, int32_t place, uint32_t tap) {
  int32_t start = place - (int32_t)tap * along->dilation;
  uint32_t output = (uint32_t)start;
  bool is_start = peel(&output, along->stride) == 0 && start >= 0;
  return is_start && output < along->output.count ? (int32_t)output : -1;
}

// Computes one element of the padded image, and writes it wherever a window reads it.
ELEMENT void im2col_element(const iq_gpu_launch *launch, uint32_t index, int form) {
  const iq_gpu_window_axis *axes = launch->window.axes;
  point padded;
  point plain;
  UNROLL for (int axis = IQ_GPU_WINDOW_AXES - 1; axis >= 0; axis--) {
    padded.at[axis] = peel(&index, axes[axis].reach);
    plain.at[axis] = padded.at[axis] - axes[axis].pad_begin;
  }
  int32_t place = place_of(&launch->window, index, plain);
  float value = 0;
  if (place >= 0) {
    offsets at = locate_in_form(&launch->walk, (uint32_t)place, form);
    value = evaluate(launch, &at, form, 1).items[0];
  }
  uint32_t pixels = axes[0].output.count * axes[1].output.count * axes[2].output.count;
  uint32_t row = index * count_taps(&launch->window) * pixels;
  ROLLED for (uint32_t i = 0; i < axes[0].kernel.count; i++) {
    int32_t z = output_reading(&axes[0], padded.at[0], i);
    ROLLED for (uint32_t j = 0; j < axes[1].kernel.count; j++) {
      int32_t y = output_reading(&axes[1], padded.at[1], j);
      uint32_t line = ((uint32_t)z * axes[1].output.count + (uint32_t)y) * axes[2].output.count;
      ROLLED for (uint32_t k = 0; k < axes[2].kernel.count; k++, row += pixels) {
        int32_t x = output_reading(&axes[2], padded.at[2], k);
        if ((x | y | z) >= 0) {
          ((float *)launch->operands[IQ_GPU_RESULT])[row + line + (uint32_t)x] = value;
        }
      }
    }
  }
}

ELEMENT void pool_element(const iq_gpu_launch *launch, uint32_t index) {
  const iq_gpu_window *window = &launch->window;
  uint32_t plane = index;
  point start = find_window(window, &plane);
  // As on the CPU, the largest passes over NaN unless there is nothing else.
  float largest = NAN;
  float sum = 0;
  int32_t inside = 0;
  int32_t padded = 0;
  for (uint32_t i = 0; i < count_taps(window); i++) {
    uint32_t rest = i;
    point tap = find_tap(window, start, &rest);
    int32_t place = place_of(window, plane, tap);
    if (place >= 0) {
      float value = ((const float *)launch->operands[0])[place];
      largest = fmaxf(largest, value);
      sum += value;
      inside++;
    }
    bool is_padded = true;
    UNROLL for (int axis = 0; axis < IQ_GPU_WINDOW_AXES; axis++) {
      is_padded = is_padded && tap.at[axis] < window->axes[axis].input + window->axes[axis].pad_end;
    }
    padded += is_padded;
  }
  float *to = (float *)launch->operands[IQ_GPU_RESULT] + index;
  if (window->pooling == IQ_GPU_POOL_LARGEST) {
    *to = inside ? largest : -FLT_MAX;
  } else {
    *to = inside ? sum / (float)(window->pooling == IQ_GPU_POOL_MEAN ? inside : padded) : 0;
  }
}
