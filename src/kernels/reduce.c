// Sums and extremes: over the pixels of a window, and along rows or columns.
#include <math.h>

#include "kernels/table.h"

// Independent partial results hide the latency of each addition.
enum {
  GROUP = 4
};

typedef enum mixture {
  BLEND,
  MEAN,
  LARGEST,
  LARGEST_BYTES
} mixture;

IQ_INLINE vf mix(mixture kind, vf so_far, vf value, vf weight) {
  typedef uint8_t bytes __attribute__((vector_size(VECTOR_BYTES)));
  if (kind == LARGEST_BYTES) {
    return v_select((vi)((bytes)value > (bytes)so_far), value, so_far);
  }
  if (kind == MEAN) {
    return so_far + value;
  }
  // A NaN gives way to any number.
  return kind == BLEND ? v_fma(value, weight, so_far)
                       : v_select(v_is_nan(so_far), value, v_max(value, so_far));
}

IQ_INLINE void mix_vectors(mixture kind, const iq_taps *taps, char *to, const char *from,
                           int vectors, int active) {
  vf results[GROUP];
  IQ_UNROLL
  for (int j = 0; j < vectors; j++) {
    results[j] = v_load_some(from + j * VECTOR_BYTES, active);
    results[j] = kind == BLEND ? results[j] * taps->first_weight : results[j];
  }
  for (int64_t i = 1; i < taps->count; i++) {
    from += taps->tap_stride;
    IQ_UNROLL
    for (int j = 0; j < vectors; j++) {
      results[j] = mix(kind, results[j], v_load_some(from + j * VECTOR_BYTES, active),
                       v_splat(taps->other_weight));
    }
  }
  IQ_UNROLL
  for (int j = 0; j < vectors; j++) {
    results[j] = kind == MEAN ? results[j] / taps->divisor : results[j];
    v_store_some(to + j * VECTOR_BYTES, results[j], active);
  }
}

IQ_INLINE void mix_pixels(mixture kind, const iq_taps *taps, int64_t words) {
  for (int64_t pixel = 0; pixel < taps->pixels; pixel++) {
    char *to = element_at(taps->output, pixel, 0, 0);
    const char *from = element_at(taps->input, pixel, 0, 0);
    int64_t word = 0;
    for (; word + GROUP * SIMD_WIDTH <= words; word += GROUP * SIMD_WIDTH) {
      mix_vectors(kind, taps, to + 4 * word, from + 4 * word, GROUP, SIMD_WIDTH);
    }
    for (; word < words; word += SIMD_WIDTH) {
      mix_vectors(kind, taps, to + 4 * word, from + 4 * word, 1, active_at(word, words));
    }
  }
}

void KERNEL(blend)(const iq_taps *taps) {
  if (taps->divisor != 0) {
    mix_pixels(MEAN, taps, taps->channels);
  } else {
    mix_pixels(BLEND, taps, taps->channels);
  }
}

void KERNEL(largest)(const iq_taps *taps, int size) {
  if (size == 4) {
    mix_pixels(LARGEST, taps, taps->channels);
    return;
  }
  mix_pixels(LARGEST_BYTES, taps, taps->channels / 4);
  for (int64_t channel = taps->channels & -4; channel < taps->channels; channel++) {
    for (int64_t pixel = 0; pixel < taps->pixels; pixel++) {
      const char *from = element_at(taps->input, pixel, channel, 1);
      int64_t best = 0;
      for (int64_t i = 0; i < taps->count; i++) {
        best = iq_max(best, (uint8_t)from[i * taps->tap_stride]);
      }
      *element_at(taps->output, pixel, channel, 1) = (char)best;
    }
  }
}

IQ_INLINE float identity(iq_reduction reduction) {
  return reduction == IQ_REDUCE_SUM ? 0 : reduction == IQ_REDUCE_MAX ? -INFINITY : INFINITY;
}

// A NaN, once met, stays.
IQ_INLINE vf combine(iq_reduction reduction, vf total, vf value) {
  if (reduction == IQ_REDUCE_SUM) {
    return total + value;
  }
  vf extreme = reduction == IQ_REDUCE_MAX ? v_max(value, total) : v_min(value, total);
  return v_select(v_is_nan(value), value, extreme);
}

// Summing in blocks, and then the blocks, keeps the rounding error of long sums small.
enum {
  BLOCK = 256
};

// Combines `count` vectors that lie `stride` apart.
IQ_INLINE vf combine_many(iq_reduction reduction, const char *from, ptrdiff_t stride, int64_t count,
                          int active) {
  vf total = v_splat(identity(reduction));
  for (int64_t i = 0; i < count;) {
    vf parts[GROUP];
    IQ_UNROLL
    for (int j = 0; j < GROUP; j++) {
      parts[j] = v_splat(identity(reduction));
    }
    int64_t end = iq_min(i + BLOCK, count);
    for (; i + GROUP <= end; i += GROUP) {
      IQ_UNROLL
      for (int j = 0; j < GROUP; j++) {
        parts[j] = combine(reduction, parts[j], v_load_some(from + (i + j) * stride, active));
      }
    }
    for (; i < end; i++) {
      parts[0] = combine(reduction, parts[0], v_load_some(from + i * stride, active));
    }
    total = combine(reduction, total,
                    combine(reduction, combine(reduction, parts[0], parts[1]),
                            combine(reduction, parts[2], parts[3])));
  }
  return total;
}

IQ_INLINE float reduce_row(iq_reduction reduction, const char *row, int64_t columns) {
  vf total = combine_many(reduction, row, VECTOR_BYTES, columns / SIMD_WIDTH, SIMD_WIDTH);
  int rest = (int)(columns % SIMD_WIDTH);
  vf last = v_load_part(row + 4 * (columns - rest), rest);
  total = combine(reduction, total, v_fill_rest(last, rest, identity(reduction)));
  if (reduction == IQ_REDUCE_SUM) {
    return v_sum(total);
  }
  // A NaN passes for an infinity, so that only an infinite result needs a second look.
  vi is_nan = v_is_nan(total);
  float largest =
      v_largest(v_select(is_nan, v_splat(INFINITY), reduction == IQ_REDUCE_MAX ? total : -total));
  if (IQ_SELDOM(largest == INFINITY) && v_sum(v_from_integers(is_nan)) != 0) {
    return NAN;
  }
  return reduction == IQ_REDUCE_MAX ? largest : -largest;
}

void KERNEL(reduce_rows)(iq_reduction reduction, float *output, iq_rows input, int64_t rows,
                         int64_t columns, float divisor) {
  for (int64_t i = 0; i < rows; i++) {
    const char *row = element_at(input, i, 0, 0);
    output[i] = reduction == IQ_REDUCE_SUM   ? reduce_row(IQ_REDUCE_SUM, row, columns) / divisor
                : reduction == IQ_REDUCE_MAX ? reduce_row(IQ_REDUCE_MAX, row, columns)
                                             : reduce_row(IQ_REDUCE_MIN, row, columns);
  }
}

// Takes whole cache lines of each row.
IQ_INLINE void reduce_wide_columns(iq_reduction reduction, float *output, const char *top,
                                   ptrdiff_t stride, int64_t rows, float divisor) {
  const vf none = v_splat(identity(reduction));
  vf totals[GROUP] = {none, none, none, none};
  for (int64_t row = 0; row < rows;) {
    vf parts[GROUP] = {none, none, none, none};
    for (int64_t end = iq_min(row + BLOCK, rows); row < end; row++) {
      IQ_UNROLL
      for (int j = 0; j < GROUP; j++) {
        parts[j] = combine(reduction, parts[j], v_load(top + row * stride + j * VECTOR_BYTES));
      }
    }
    IQ_UNROLL
    for (int j = 0; j < GROUP; j++) {
      totals[j] = combine(reduction, totals[j], parts[j]);
    }
  }
  IQ_UNROLL
  for (int j = 0; j < GROUP; j++) {
    v_store(output + j * SIMD_WIDTH, totals[j] / divisor);
  }
}

void KERNEL(reduce_columns)(iq_reduction reduction, float *output, iq_rows input, int64_t rows,
                            int64_t columns, float divisor) {
  int64_t column = 0;
  for (; column + GROUP * SIMD_WIDTH <= columns; column += GROUP * SIMD_WIDTH) {
    const char *top = input.data + 4 * column;
    if (reduction == IQ_REDUCE_SUM) {
      reduce_wide_columns(IQ_REDUCE_SUM, output + column, top, input.stride, rows, divisor);
    } else {
      reduce_wide_columns(reduction, output + column, top, input.stride, rows, divisor);
    }
  }
  for (; column < columns; column += SIMD_WIDTH) {
    int active = active_at(column, columns);
    const char *top = input.data + 4 * column;
    vf total = reduction == IQ_REDUCE_SUM
                   ? combine_many(IQ_REDUCE_SUM, top, input.stride, rows, active)
                   : combine_many(reduction, top, input.stride, rows, active);
    v_store_some(output + column, total / divisor, active);
  }
}

void KERNEL(extend_range)(float range[2], const float *values, int64_t count) {
  vf lowest[2] = {v_splat(range[0]), v_splat(range[0])};
  vf highest[2] = {v_splat(range[1]), v_splat(range[1])};
  int64_t i = 0;
  for (; i + 2 * SIMD_WIDTH <= count; i += 2 * SIMD_WIDTH) {
    IQ_UNROLL
    for (int j = 0; j < 2; j++) {
      vf value = v_load(values + i + j * SIMD_WIDTH);
      lowest[j] = v_min(value, lowest[j]);
      highest[j] = v_max(value, highest[j]);
    }
  }
  range[0] = -v_largest(-v_min(lowest[0], lowest[1]));
  range[1] = v_largest(v_max(highest[0], highest[1]));
  for (; i < count; i++) {
    range[0] = values[i] < range[0] ? values[i] : range[0];
    range[1] = values[i] > range[1] ? values[i] : range[1];
  }
}
