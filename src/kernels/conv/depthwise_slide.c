// Depthwise windows of three columns, whose weights stay in registers along the whole line. Each
// input column is loaded once, and added to the sums of the outputs whose windows hold it.
#include <math.h>

#include "kernels/table.h"

#ifdef IQ_SIMD_AVX512
enum {
  TAPS = 3,
  MOST_LINES = 3,
  // Two vectors of channels have enough sums to cover a multiply's latency, and fill the registers.
  MOST_VECTORS = 2,
};

// Constant in each instance, but for a last vector's count of channels.
typedef struct form {
  int lines;
  int stride;
  int vectors;
  int active;
} form;

typedef struct window {
  vf weights[MOST_VECTORS][MOST_LINES * TAPS];
  vf column[MOST_VECTORS][MOST_LINES];
  const char *lines[MOST_LINES];
  vf lowest;
  vf highest;
} window;

IQ_INLINE void load_column(form is, window *at, ptrdiff_t offset) {
  IQ_UNROLL
  for (int i = 0; i < is.vectors * is.lines; i++) {
    int j = i % is.vectors;
    at->column[j][i / is.vectors] =
        v_load_some(at->lines[i / is.vectors] + offset + j * VECTOR_BYTES, is.active);
#ifdef __AVX512F__
    // GCC would load it again for each of its multiplies.
    __asm__("" : "+v"(at->column[j][i / is.vectors]));
#endif
  }
}

IQ_INLINE void add_column(form is, const window *at, int tap, const vf *from, vf *to) {
  IQ_UNROLL
  for (int i = 0; i < is.vectors * is.lines; i++) {
    int j = i % is.vectors;
    int y = i / is.vectors;
    to[j] = v_fma(at->column[j][y], at->weights[j][y * TAPS + tap], y ? to[j] : from[j]);
  }
}

IQ_INLINE void store_sums(form is, const window *at, const vf *sums, char *to) {
  IQ_UNROLL
  for (int j = 0; j < is.vectors; j++) {
    v_store_some(to + j * VECTOR_BYTES, v_clamp(sums[j], at->lowest, at->highest), is.active);
  }
}

IQ_INLINE void open_window(form is, const iq_depthwise *line, int64_t channel, window *at) {
  const iq_epilogue *epilogue = line->epilogue;
  at->lowest = v_splat(epilogue->clamps ? epilogue->lowest : -INFINITY);
  at->highest = v_splat(epilogue->clamps ? epilogue->highest : INFINITY);
  const char *weights = (const char *)line->weights + channel / SIMD_WIDTH * line->weights_stride;
  IQ_UNROLL
  for (int i = 0; i < is.vectors * is.lines * TAPS; i++) {
    int j = i % is.vectors;
    int tap = i / is.vectors;
    at->weights[j][tap] = v_load(weights + j * line->weights_stride + tap * VECTOR_BYTES);
    at->lines[tap / TAPS] = line->lines[tap / TAPS];
  }
}

IQ_INLINE void slide_vectors(form is, const iq_depthwise *line, int64_t channel) {
  window at;
  open_window(is, line, channel, &at);
  vf bias[MOST_VECTORS];
  vf oldest[MOST_VECTORS]; // the sums that the next column completes
  vf newer[MOST_VECTORS];
  IQ_UNROLL
  for (int j = 0; j < is.vectors; j++) {
    newer[j] = oldest[j] = bias[j] = v_load(line->bias + channel + j * SIMD_WIDTH);
  }
  const ptrdiff_t step = line->pixel_stride;
  const ptrdiff_t output_step = line->epilogue->output.stride;
  const bool ends_in_padding =
      (line->output_width - 1) * is.stride - line->pad + TAPS > line->input_width;
  ptrdiff_t offset = 4 * channel - line->pad * step;
  char *to = element_at(line->epilogue->output, line->first_row, channel, 4);
  if (line->pad <= 0) {
    load_column(is, &at, offset);
    add_column(is, &at, 0, bias, oldest);
  }
  load_column(is, &at, offset += step);
  add_column(is, &at, 1, oldest, oldest);
  if (is.stride == 1) {
    add_column(is, &at, 0, bias, newer);
  }
  for (int64_t left = line->output_width - 1; left > 0; left--, to += output_step) {
    vf sums[MOST_VECTORS];
    load_column(is, &at, offset += step);
    add_column(is, &at, 2, oldest, sums);
    if (is.stride == 1) {
      add_column(is, &at, 1, newer, oldest);
      add_column(is, &at, 0, bias, newer);
    } else {
      add_column(is, &at, 0, bias, oldest);
      load_column(is, &at, offset += step);
      add_column(is, &at, 1, oldest, oldest);
    }
    store_sums(is, &at, sums, to);
  }
  if (!ends_in_padding) {
    load_column(is, &at, offset + step);
    add_column(is, &at, 2, oldest, oldest);
  }
  store_sums(is, &at, oldest, to);
}

IQ_INLINE void slide(int lines, int stride, const iq_depthwise *line) {
  const int64_t channels = line->channels;
  int64_t channel = 0;
  for (; channel + MOST_VECTORS * SIMD_WIDTH <= channels; channel += MOST_VECTORS * SIMD_WIDTH) {
    slide_vectors((form){lines, stride, MOST_VECTORS, SIMD_WIDTH}, line, channel);
  }
  for (; channel + SIMD_WIDTH <= channels; channel += SIMD_WIDTH) {
    slide_vectors((form){lines, stride, 1, SIMD_WIDTH}, line, channel);
  }
  if (channel < channels) {
    int active = (int)(channels - channel) & (SIMD_WIDTH - 1);
    slide_vectors((form){lines, stride, 1, active}, line, channel);
  }
}

#define EACH_FORM(X) X(2, 1) X(3, 1) X(2, 2) X(3, 2)
#define INSTANCE(lines, stride)                                                                    \
  static void slide_##lines##_##stride(const iq_depthwise *line) {                                 \
    slide(lines, stride, line);                                                                    \
  }
#define ENTRY(lines, stride) slide_##lines##_##stride,

EACH_FORM(INSTANCE)

bool KERNEL(slide_depthwise)(const iq_depthwise *line) {
  static void (*const all[])(const iq_depthwise *) = {EACH_FORM(ENTRY)};
  if (line->kernel_width != TAPS || line->line_count < 2 || line->line_count > MOST_LINES ||
      line->epilogue->stage_count || line->epilogue->residual.data) {
    return false;
  }
  all[2 * (line->stride - 1) + line->line_count - 2](line);
  return true;
}
#else
// With 16 registers only one vector fits, and that is slower than the tiles.
bool KERNEL(slide_depthwise)(const iq_depthwise *line) {
  (void)line;
  return false;
}
#endif
