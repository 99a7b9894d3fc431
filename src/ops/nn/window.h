// The geometry that Conv, ConvInteger, ConvTranspose and the pools share.
#pragma once

#include "base/sizes.h"
#include "graph/graph.h"

enum {
  IQ_WINDOW_AXES = 3
};

typedef enum iq_auto_pad {
  IQ_PADS_EXPLICIT,
  IQ_PADS_VALID,
  IQ_PADS_SAME_UPPER,
  IQ_PADS_SAME_LOWER,
} iq_auto_pad;

// What the attributes say, whatever the input's sizes. The lists end with the last spatial axis.
typedef struct iq_window_attributes {
  iq_auto_pad auto_pad;
  int64_t kernel[IQ_WINDOW_AXES]; // the weights' sizes, if there are weights
  int64_t strides[IQ_WINDOW_AXES];
  int64_t dilations[IQ_WINDOW_AXES];
  int64_t pads_begin[IQ_WINDOW_AXES]; // 0 unless the pads are explicit
  int64_t pads_end[IQ_WINDOW_AXES];
  int64_t output_padding[IQ_WINDOW_AXES];
  int64_t output_shape[IQ_WINDOW_AXES]; // IQ_UNKNOWN where it is not stated
} iq_window_attributes;

// A node that the shape rule will refuse gets defaults for what is wrong.
iq_window_attributes iq_window_attributes_of(const iq_node *node);

static inline int64_t iq_conv_groups(iq_attributes attributes) {
  return iq_attribute_int(attributes, "group", 1);
}

static inline bool iq_pool_counts_padding(iq_attributes attributes) {
  return iq_attribute_int(attributes, "count_include_pad", 0);
}

// Fewer spatial axes are padded at the front with axes of size 1 that have no effect. `input` and
// `output` are the operator's own. A pool's last window may reach past `pads_end` under ceil_mode,
// and ConvTranspose's `pads_end` is negative where its output is longer than the windows reach.
typedef struct iq_window {
  int64_t input[IQ_WINDOW_AXES];
  int64_t output[IQ_WINDOW_AXES];
  int64_t kernel[IQ_WINDOW_AXES];
  int64_t strides[IQ_WINDOW_AXES];
  int64_t dilations[IQ_WINDOW_AXES];
  int64_t pads_begin[IQ_WINDOW_AXES];
  int64_t pads_end[IQ_WINDOW_AXES];
} iq_window;

// Checks the attributes and applies auto_pad, ceil_mode, output_padding and output_shape. It reads
// only the inputs' shapes. On an axis whose size is not known, only `output` means anything.
iq_status *iq_window_resolve(const iq_call *call, iq_window *out_window);

// Input 0's batch, then `channels`, then the window's output sizes.
iq_shape iq_window_output_shape(const iq_call *call, const iq_window *window, int64_t channels);

static inline int64_t iq_window_volume(const int64_t sizes[IQ_WINDOW_AXES]) {
  return sizes[0] * sizes[1] * sizes[2];
}

// The i in [0, count) for which 0 <= start + i * step < limit. `end` is never below `first`.
typedef struct iq_window_span {
  int64_t first;
  int64_t end;
} iq_window_span;

static inline iq_window_span iq_window_clip(int64_t start, int64_t step, int64_t count,
                                            int64_t limit) {
  int64_t first = start >= 0 ? 0 : step == 1 ? -start : iq_divide_up(-start, step);
  int64_t end = start >= limit ? 0 : step == 1 ? limit - start : iq_divide_up(limit - start, step);
  return (iq_window_span){first, iq_max(first, iq_min(count, end))};
}

// The outputs of a convolution for which one element of the kernel lies on the input, and what it
// reads there. Places count the elements of a plane.
typedef struct iq_tap_block {
  int64_t output; // the first
  int64_t input;
  int64_t counts[IQ_WINDOW_AXES];
  int64_t steps[IQ_WINDOW_AXES]; // in the input
} iq_tap_block;

iq_tap_block iq_window_block(const iq_window *window, int64_t tap);
