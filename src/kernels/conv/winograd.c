// The transforms of Winograd's F(4x4, 3x3), at the points 0, 1, -1, 2, -2 and infinity.
#include "kernels/conv/energy.h"

enum {
  IN = IQ_WINOGRAD_INPUT,
  OUT = IQ_WINOGRAD_OUTPUT,
  STAGED_CHANNELS = 64,
  // Of two by two inputs.
  BLOCKS = IN / 2,
};

IQ_INLINE void transform_input(const vf d[IN], vf out[IN]) {
  vf even_1 = v_fma(d[2], v_splat(-4), d[4]);
  vf odd_1 = v_fma(d[1], v_splat(-4), d[3]);
  vf even_2 = d[4] - d[2];
  vf odd_2 = d[3] - d[1];
  out[0] = v_fma(d[0] - d[2], v_splat(4), even_2);
  out[1] = even_1 + odd_1;
  out[2] = even_1 - odd_1;
  out[3] = v_fma(odd_2, v_splat(2), even_2);
  out[4] = v_fma(odd_2, v_splat(-2), even_2);
  out[5] = v_fma(odd_2, v_splat(-4), d[5] - d[3]);
}

IQ_INLINE void transform_output(const vf m[IN], vf out[OUT]) {
  vf sum_1 = m[1] + m[2];
  vf difference_1 = m[1] - m[2];
  vf sum_2 = m[3] + m[4];
  vf difference_2 = m[3] - m[4];
  out[0] = m[0] + sum_1 + sum_2;
  out[1] = v_fma(difference_2, v_splat(2), difference_1);
  out[2] = v_fma(sum_2, v_splat(4), sum_1);
  out[3] = v_fma(difference_2, v_splat(8), difference_1) + m[5];
}

IQ_INLINE void transform_weights(vf first, vf middle, vf last, vf out[IN]) {
  vf even_1 = first + last;
  vf even_2 = v_fma(last, v_splat(4), first);
  out[0] = first * (1.0F / 4);
  out[1] = (even_1 + middle) * (-1.0F / 6);
  out[2] = (even_1 - middle) * (-1.0F / 6);
  out[3] = v_fma(middle, v_splat(2), even_2) * (1.0F / 24);
  out[4] = v_fma(middle, v_splat(-2), even_2) * (1.0F / 24);
  out[5] = last;
}

void KERNEL(winograd_weights)(iq_rows planes, iq_rows taps, int64_t columns) {
  for (int64_t column = 0; column < columns; column += SIMD_WIDTH) {
    vf halfway[3][IN];
    for (int y = 0; y < 3; y++) {
      transform_weights(v_load(element_at(taps, 3 * y, column, 4)),
                        v_load(element_at(taps, 3 * y + 1, column, 4)),
                        v_load(element_at(taps, 3 * y + 2, column, 4)), halfway[y]);
    }
    for (int x = 0; x < IN; x++) {
      vf results[IN];
      transform_weights(halfway[0][x], halfway[1][x], halfway[2][x], results);
      IQ_UNROLL
      for (int y = 0; y < IN; y++) {
        v_store(element_at(planes, y * IN + x, column, 4), results[y]);
      }
    }
  }
}

IQ_INLINE bool is_inside(int64_t position, int64_t size) {
  return (uint64_t)position < (uint64_t)size;
}

IQ_INLINE void input_vector(const iq_winograd_tile *tile, iq_grid image, int64_t channel,
                            int active, bool at_edge, vf gain, vf energies[BLOCKS * BLOCKS]) {
  const char *corner = image.data + tile->y * image.row_stride + tile->x * image.column_stride;
  vf halfway[IN][IN];
  vf squares[BLOCKS];
  IQ_UNROLL
  for (int y = 0; y < IN; y++) {
    vf line[IN];
    IQ_UNROLL
    for (int x = 0; x < IN; x++) {
      bool inside =
          !at_edge || (is_inside(tile->y + y, tile->height) && is_inside(tile->x + x, tile->width));
      const char *pixel = corner + y * image.row_stride + x * image.column_stride;
      line[x] = inside ? v_load_some(pixel + 4 * channel, active) : v_splat(0);
    }
    transform_input(line, halfway[y]);
    IQ_UNROLL
    for (int i = 0; i < BLOCKS; i++) {
      vf first = line[2 * i];
      squares[i] = y % 2 ? v_fma(first, first, squares[i]) : first * first;
      squares[i] = v_fma(line[2 * i + 1], line[2 * i + 1], squares[i]);
      if (y % 2) {
        energies[y / 2 * BLOCKS + i] = v_fma(squares[i], gain, energies[y / 2 * BLOCKS + i]);
      }
    }
  }
  IQ_UNROLL
  for (int x = 0; x < IN; x++) {
    vf column[IN] = {halfway[0][x], halfway[1][x], halfway[2][x],
                     halfway[3][x], halfway[4][x], halfway[5][x]};
    vf planes[IN];
    transform_input(column, planes);
    IQ_UNROLL
    for (int y = 0; y < IN; y++) {
      v_store(element_at(tile->planes, y * IN + x, channel, 4), planes[y]);
    }
  }
}

bool KERNEL(winograd_input)(const iq_winograd_tile *tile, iq_grid image, const float *gains) {
  vf energies[BLOCKS * BLOCKS];
  IQ_UNROLL
  for (int i = 0; i < BLOCKS * BLOCKS; i++) {
    energies[i] = v_splat(0);
  }
  const iq_winograd_tile local = *tile;
  bool at_edge =
      local.y < 0 || local.x < 0 || local.y + IN > local.height || local.x + IN > local.width;
  for (int64_t channel = 0; channel < local.channels; channel += SIMD_WIDTH) {
    int active = active_at(channel, local.channels);
    vf gain = v_load(gains + channel);
    if (active < SIMD_WIDTH) {
      input_vector(&local, image, channel, active & (SIMD_WIDTH - 1), true, gain, energies);
    } else if (at_edge) {
      input_vector(&local, image, channel, SIMD_WIDTH, true, gain, energies);
    } else {
      input_vector(&local, image, channel, SIMD_WIDTH, false, gain, energies);
    }
  }
  return is_even(energies, BLOCKS * BLOCKS);
}

void KERNEL(weigh_pixels)(float *out_energies, iq_rows pixels, int64_t count, int64_t channels,
                          const float *gains) {
  for (int64_t i = 0; i < count; i++) {
    vf sum = v_splat(0);
    for (int64_t channel = 0; channel < channels; channel += SIMD_WIDTH) {
      vf value = v_load_some(element_at(pixels, i, channel, 4), active_at(channel, channels));
      sum = v_fma(value * value, v_load(gains + channel), sum);
    }
    out_energies[i] = v_sum(sum);
  }
}

// Where one vector of a tile's results goes.
typedef struct target {
  iq_grid output;
  iq_grid residual;
  int height;
  int width;
} target;

IQ_INLINE void output_vector(iq_rows planes, vf bias, const iq_epilogue *epilogue, target to,
                             int active) {
  vf halfway[IN][OUT];
  IQ_UNROLL
  for (int x = 0; x < IN; x++) {
    vf column[IN];
    IQ_UNROLL
    for (int y = 0; y < IN; y++) {
      column[y] = v_load(element_at(planes, y * IN + x, 0, 0));
    }
    transform_output(column, halfway[x]);
  }
  IQ_UNROLL
  for (int y = 0; y < OUT; y++) {
    vf line[IN] = {halfway[0][y], halfway[1][y], halfway[2][y],
                   halfway[3][y], halfway[4][y], halfway[5][y]};
    vf results[OUT];
    transform_output(line, results);
    IQ_UNROLL
    for (int x = 0; x < OUT; x++) {
      if (y < to.height && x < to.width) {
        vf value = results[x] + bias;
        if (to.residual.data) {
          iq_grid from = to.residual;
          value += v_load_some(from.data + y * from.row_stride + x * from.column_stride, active);
        }
        if (epilogue->clamps) {
          value = v_clamp(value, v_splat(epilogue->lowest), v_splat(epilogue->highest));
        }
        v_store_some(to.output.data + y * to.output.row_stride + x * to.output.column_stride, value,
                     active);
      }
    }
  }
}

IQ_INLINE iq_grid pixels_at(iq_rows rows, int64_t row, int64_t column, int64_t width) {
  return (iq_grid){rows.data ? element_at(rows, row, column, 4) : NULL, width * rows.stride,
                   rows.stride};
}

void KERNEL(winograd_output)(const iq_winograd_tile *tile, const float *bias,
                             const iq_epilogue *epilogue, int64_t first_row, int64_t first_column) {
  _Alignas(VECTOR_BYTES) char staged[OUT * OUT * STAGED_CHANNELS * 4];
  const iq_rows staged_rows = {staged, STAGED_CHANNELS * 4};
  int64_t row = first_row + tile->y * tile->width + tile->x;
  target to = {.height = (int)iq_min(OUT, tile->height - tile->y),
               .width = (int)iq_min(OUT, tile->width - tile->x)};
  for (int64_t first = 0; first < tile->channels; first += STAGED_CHANNELS) {
    int64_t end = iq_min(first + STAGED_CHANNELS, tile->channels);
    for (int64_t channel = first; channel < end; channel += SIMD_WIDTH) {
      int64_t column = first_column + channel;
      to.output = epilogue->stage_count ? pixels_at(staged_rows, 0, channel - first, OUT)
                                        : pixels_at(epilogue->output, row, column, tile->width);
      to.residual = pixels_at(epilogue->residual, row, column, tile->width);
      iq_rows planes = {tile->planes.data + 4 * channel, tile->planes.stride};
      if (channel + SIMD_WIDTH <= end) {
        output_vector(planes, v_load(bias + column), epilogue, to, SIMD_WIDTH);
      } else {
        output_vector(planes, v_load(bias + column), epilogue, to,
                      (int)(end - channel) & (SIMD_WIDTH - 1));
      }
    }
    for (int y = 0; epilogue->stage_count && y < to.height; y++) {
      iq_rows values = {element_at(staged_rows, y * OUT, 0, 0), staged_rows.stride};
      KERNEL(finish)
      (epilogue, values, row + y * tile->width, first_column + first, to.width, end - first);
    }
  }
}
