// Depthwise convolution of channels-last lines. Taps in the padding are skipped.
#include "kernels/table.h"

enum {
  MAX_WIDTH = 8,
  MAX_KERNEL = 7,
  // Results wait for the epilogue's stages in blocks of this many channels.
  STAGED_CHANNELS = 128,
};

// Constant in each instance of the tile. A kernel width of 0 stands for any window.
typedef struct form {
  int kernel_width;
  int stride;
  int width;
} form;

// The tile's input columns from `first` up to `end` are inside the image.
typedef struct span {
  int64_t start;
  int first;
  int end;
} span;

// Loads each input column once, for all the outputs whose windows hold it. Taking columns a kernel
// apart gives each sum one multiply in turn, so that none waits for another.
IQ_INLINE void add_line(form is, vf *sums, const char *pixel, ptrdiff_t stride,
                        const float *weights, span inside, int active) {
  vf taps[MAX_KERNEL];
  IQ_UNROLL
  for (int tap = 0; tap < is.kernel_width; tap++) {
    taps[tap] = v_load(weights + tap * SIMD_WIDTH);
  }
  int columns = (is.width - 1) * is.stride + is.kernel_width;
  int reach = is.kernel_width / 2;
  IQ_UNROLL
  for (int phase = 0; phase < is.kernel_width; phase++) {
    const char *next = take_step(&pixel, stride);
    IQ_UNROLL
    for (int column = phase; column < columns; column += is.kernel_width) {
      const char *address = take_step(&next, is.kernel_width * stride);
      if (IQ_SELDOM((column < reach && column < inside.first) ||
                    (column >= columns - reach && column >= inside.end))) {
        continue;
      }
      vf value = v_load_some(address, active);
      IQ_UNROLL
      for (int i = 0; i < is.width; i++) {
        int tap = column - i * is.stride;
        if (tap >= 0 && tap < is.kernel_width) {
          sums[i] = v_fma(value, taps[tap], sums[i]);
        }
      }
    }
  }
}

IQ_INLINE void add_any_line(form is, vf *sums, const char *pixel, const iq_depthwise *line,
                            const float *weights, span inside, int active) {
  for (int tap = 0; tap < line->kernel_width; tap++) {
    vf weight = v_load(weights + tap * SIMD_WIDTH);
    IQ_UNROLL
    for (int i = 0; i < is.width; i++) {
      int64_t column = i * line->stride + tap * line->dilation;
      if ((uint64_t)(inside.start + column) < (uint64_t)line->input_width) {
        sums[i] = v_fma(v_load_some(pixel + column * line->pixel_stride, active), weight, sums[i]);
      }
    }
  }
}

IQ_INLINE void convolve_vector(form is, const iq_depthwise *line, span inside, int64_t row,
                               int64_t channel, const float *weights, int active, iq_rows to) {
  const iq_epilogue *epilogue = line->epilogue;
  vf sums[MAX_WIDTH];
  IQ_UNROLL
  for (int i = 0; i < is.width; i++) {
    sums[i] = v_load(line->bias + channel);
  }
  ptrdiff_t offset = inside.start * line->pixel_stride + 4 * channel;
  for (int y = 0; y < line->line_count; y++) {
    if (is.kernel_width) {
      add_line(is, sums, line->lines[y] + offset, line->pixel_stride, weights, inside, active);
    } else {
      add_any_line(is, sums, line->lines[y] + offset, line, weights, inside, active);
    }
    weights += (is.kernel_width ? is.kernel_width : line->kernel_width) * SIMD_WIDTH;
  }
  if (IQ_SELDOM(epilogue->residual.data)) {
    IQ_UNROLL
    for (int i = 0; i < is.width; i++) {
      sums[i] += v_load_some(element_at(epilogue->residual, row + i, channel, 4), active);
    }
  }
  if (epilogue->clamps) {
    IQ_UNROLL
    for (int i = 0; i < is.width; i++) {
      sums[i] = v_clamp(sums[i], v_splat(epilogue->lowest), v_splat(epilogue->highest));
    }
  }
  const char *next = to.data;
  IQ_UNROLL
  for (int i = 0; i < is.width; i++) {
    v_store_some(take_step(&next, to.stride), sums[i], active);
  }
}

IQ_INLINE void convolve_tile(form is, const iq_depthwise *line, int64_t x) {
  const iq_epilogue *epilogue = line->epilogue;
  _Alignas(VECTOR_BYTES) char staged[MAX_WIDTH * STAGED_CHANNELS * 4];
  int64_t start = x * line->stride - line->pad;
  span inside = {start, (int)iq_max(-start, 0), (int)iq_min(line->input_width - start, INT32_MAX)};
  int64_t row = line->first_row + x;
  int64_t block = epilogue->stage_count ? STAGED_CHANNELS : line->channels;
  const char *weights = (const char *)line->weights;
  for (int64_t first = 0; first < line->channels; first += block) {
    int64_t end = iq_min(first + block, line->channels);
    iq_rows to = {staged, STAGED_CHANNELS * 4};
    if (!epilogue->stage_count) {
      to = (iq_rows){element_at(epilogue->output, row, 0, 0), epilogue->output.stride};
    }
    int64_t channel = first;
    for (; channel + SIMD_WIDTH <= end; channel += SIMD_WIDTH) {
      convolve_vector(is, line, inside, row, channel,
                      (const float *)take_step(&weights, line->weights_stride), SIMD_WIDTH, to);
      to.data += VECTOR_BYTES;
    }
    if (channel < end) {
      convolve_vector(is, line, inside, row, channel, (const float *)weights,
                      (int)(end - channel) & (SIMD_WIDTH - 1), to);
    }
    if (epilogue->stage_count) {
      KERNEL(finish)
      (epilogue, (iq_rows){staged, STAGED_CHANNELS * 4}, row, first, is.width, end - first);
    }
  }
}

typedef void sweep_function(const iq_depthwise *line, int64_t x, int64_t tiles);

IQ_INLINE void sweep(form is, const iq_depthwise *line, int64_t x, int64_t tiles) {
  for (; tiles > 0; tiles--, x += is.width) {
    convolve_tile(is, line, x);
  }
}

// clang-format off
#define EACH_WIDTH(X, kernel, stride)                                                              \
  X(kernel, stride, 1) X(kernel, stride, 2) X(kernel, stride, 3) X(kernel, stride, 4)              \
  X(kernel, stride, 5) X(kernel, stride, 6) X(kernel, stride, 7) X(kernel, stride, 8)
#define EACH_FORM(X)                                                                               \
  EACH_WIDTH(X, 0, 0) EACH_WIDTH(X, 3, 1) EACH_WIDTH(X, 3, 2) EACH_WIDTH(X, 5, 1)                  \
  EACH_WIDTH(X, 5, 2) EACH_WIDTH(X, 7, 1)
// clang-format on
#define INSTANCE(kernel, stride, width)                                                            \
  static void sweep_##kernel##_##stride##_##width(const iq_depthwise *line, int64_t x,             \
                                                  int64_t tiles) {                                 \
    sweep((form){kernel, stride, width}, line, x, tiles);                                          \
  }
#define ENTRY(kernel, stride, width) sweep_##kernel##_##stride##_##width,

EACH_FORM(INSTANCE)

// The window's place in EACH_FORM. The fixed forms expect at most half a kernel in the padding.
static int choose_form(const iq_depthwise *line) {
  int64_t reach = line->kernel_width / 2;
  int64_t last_centre = (line->output_width - 1) * line->stride - line->pad + reach;
  if (line->dilation != 1 || line->stride > 2 || line->pad > reach ||
      last_centre >= line->input_width) {
    return 0;
  }
  if (line->kernel_width == 3 || line->kernel_width == 5) {
    return line->kernel_width - 3 + (int)line->stride;
  }
  return line->kernel_width == 7 && line->stride == 1 ? 5 : 0;
}

void KERNEL(depthwise)(const iq_depthwise *line) {
  static sweep_function *const all[] = {EACH_FORM(ENTRY)};
  const int place = choose_form(line);
  if (place > 0 && KERNEL(slide_depthwise)(line)) {
    return;
  }
  int64_t tiles = iq_divide_up(line->output_width, MAX_WIDTH);
  int64_t width = line->output_width / tiles;
  int64_t wider = line->output_width % tiles;
  sweep_function *const *sweeps = all + place * MAX_WIDTH + width - 1;
  if (wider) {
    sweeps[1](line, 0, wider);
  }
  sweeps[0](line, wider * (width + 1), tiles - wider);
}
