// Pooling with vectors that run along the lines of a plane.
#include "kernels/loops/table.h"

typedef enum pooling {
  SUM,
  LARGEST,       // a window of nothing but NaN gives minus infinity
  LARGEST_OR_NAN // and here NaN, at three times the work
} pooling;

// Windows up to this size keep their places in registers.
enum {
  MOST_UNROLLED = 4
};

// What changes no result, and so also serves as padding.
IQ_INLINE vf neutral(pooling kind) {
  return v_splat(kind == SUM ? 0 : kind == LARGEST ? -INFINITY : NAN);
}

IQ_INLINE vf take(pooling kind, vf so_far, vf value) {
  return kind == SUM       ? so_far + value
         : kind == LARGEST ? v_max(value, so_far)
                           : v_select(v_is_nan(so_far), value, v_max(value, so_far));
}

// Adding -0 changes no value.
IQ_INLINE vf even_elements(vf low, vf high) {
  vi is_even = (vi)v_broadcast_pair((const int32_t[]){-1, 0});
  return v_add_pairs(v_select(is_even, low, v_splat(-0.0F)),
                     v_select(is_even, high, v_splat(-0.0F)));
}

// In both passes, the last vector of a row overlaps the one before it.
IQ_INLINE void combine_row(pooling kind, char *to, iq_rows from, const iq_tap *restrict taps,
                           int count, int64_t columns) {
  vf weight = v_splat((float)taps->weight);
  for (int64_t next = 0; next < columns; next += SIMD_WIDTH) {
    int64_t offset = 4 * iq_min(next, columns - SIMD_WIDTH);
    vf result = neutral(kind);
#pragma GCC unroll 4
    for (int i = 0; i < count; i++) {
      vf value = v_load((char *)row_at(from, taps[i].place) + offset);
      result = kind == SUM ? v_fma(value, weight, result) : take(kind, result, value);
    }
    v_store(to + offset, result);
  }
}

IQ_INLINE void pad(pooling kind, char *start, int64_t count) {
  for (int64_t i = 0; i < count; i += SIMD_WIDTH) {
    v_store(start + 4 * i, neutral(kind));
  }
}

IQ_INLINE void combine_rows(pooling kind, const iq_slide *slide) {
  const iq_mixture *lines = &slide->lines;
  for (int64_t row = 0; row < lines->rows; row++) {
    char *to = row_at(lines->output, row);
    const iq_tap *taps = lines->taps + lines->starts[row];
    int count = lines->starts[row + 1] - lines->starts[row];
    pad(kind, to - 4 * slide->before, slide->before);
    pad(kind, to + 4 * lines->columns, slide->after);
    IQ_UNROLL
    for (int each = 1; each <= MOST_UNROLLED; each++) {
      if (kind != LARGEST_OR_NAN && count == each) {
        combine_row(kind, to, lines->input, taps, each, lines->columns);
      }
    }
    if (kind == LARGEST_OR_NAN || count > MOST_UNROLLED) {
      combine_row(kind, to, lines->input, taps, count, lines->columns);
    }
  }
}

// Returns the least of the results.
IQ_INLINE vf slide_along(pooling kind, const iq_slide *slide, const iq_tap *restrict window,
                         int count, int stride) {
  vf least = v_splat(0);
  for (int64_t row = 0; row < slide->lines.rows; row++) {
    const float *from = (const float *)row_at(slide->lines.output, row) - slide->before;
    float *to = row_at(slide->output, row);
    vf divisor = v_splat(kind == SUM ? slide->row_divisors[row] : 1);
    for (int64_t next = 0; next < slide->columns; next += SIMD_WIDTH) {
      int64_t column = iq_min(next, slide->columns - SIMD_WIDTH);
      const float *start = from + column * stride;
      vf low = v_load(start);
      vf high = stride == 2 ? v_load(start + SIMD_WIDTH) : low;
#pragma GCC unroll 4
      for (int i = 1; i < count; i++) {
        low = take(kind, low, v_load(start + window[i].place));
        high = stride == 2 ? take(kind, high, v_load(start + window[i].place + SIMD_WIDTH)) : low;
      }
      vf result = stride == 2 ? even_elements(low, high) : low;
      least = v_min(least, result);
      v_store(to + column,
              kind == SUM ? result / (divisor * v_load(slide->column_divisors + column)) : result);
    }
  }
  return least;
}

IQ_INLINE vf pool(pooling kind, iq_slide slide) {
  combine_rows(kind, &slide);
  IQ_UNROLL
  for (int count = 2; count < MOST_UNROLLED; count++) {
    if (kind != LARGEST_OR_NAN && slide.window_size == count) {
      return slide.stride == 2 ? slide_along(kind, &slide, slide.window, count, 2)
                               : slide_along(kind, &slide, slide.window, count, 1);
    }
  }
  return slide.stride == 2 ? slide_along(kind, &slide, slide.window, slide.window_size, 2)
                           : slide_along(kind, &slide, slide.window, slide.window_size, 1);
}

void KERNEL(slide)(const iq_slide *slide) {
  if (!slide->lines.takes_largest) {
    pool(SUM, *slide);
  } else if (v_largest(-pool(LARGEST, *slide)) == INFINITY) {
    pool(LARGEST_OR_NAN, *slide);
  }
}
