// Products of floats with weights that stay 4 or 8 bits wide in memory.
#include "kernels/table.h"

enum {
  VECTORS = TILE_VECTORS,
  ROW_BYTES = VECTORS * VECTOR_BYTES,
  PARAMETER_BYTES = ROW_BYTES + VECTORS * SIMD_WIDTH,
  // Far enough that a line has come from memory when its turn comes.
  PREFETCH_BYTES = 4096,
};

IQ_INLINE int word_levels(int bits) {
  return bits == 4 ? 8 : 4;
}

// Level `index` of each word. Unless it is the last, it is left where it stands in the word, and so
// is too large by a power of two. That spares a shift.
IQ_INLINE vf level_at(vu words, int bits, int index) {
  int shift = bits * index;
  vu level = shift + bits == 32 ? words >> shift : words & (((1U << bits) - 1) << shift);
  return v_from_integers((vi)level);
}

IQ_INLINE float level_factor(int bits, int index) {
  return bits * (index + 1) == 32 ? 1 : 1 / (float)(1U << (bits * index));
}

IQ_INLINE vf zero_point_at(const char *parameters, int64_t vector) {
  return v_from_integers(v_load_bytes(parameters + ROW_BYTES + vector * SIMD_WIDTH, SIMD_WIDTH));
}

IQ_INLINE void prefetch_row(const char *row) {
  IQ_UNROLL
  for (int offset = 0; offset < ROW_BYTES; offset += IQ_ALIGNMENT) {
    __builtin_prefetch(row + offset + PREFETCH_BYTES);
  }
}

IQ_INLINE void expand(iq_compressed panel, int bits, char *to) {
  const int levels = word_levels(bits);
  const char *from = panel.data;
  int64_t vectors = iq_divide_up(panel.columns, SIMD_WIDTH);
  for (int64_t block = 0; block < panel.blocks; block++) {
    const char *parameters = take_step(&from, PARAMETER_BYTES);
    for (int64_t word = 0; word < panel.block_words; word++, from += ROW_BYTES) {
      prefetch_row(from);
      for (int64_t j = 0; j < vectors; j++) {
        vf scale = v_load(parameters + j * VECTOR_BYTES);
        vf zero_point = zero_point_at(parameters, j);
        vu words = (vu)v_load(from + j * VECTOR_BYTES);
        IQ_UNROLL
        for (int i = 0; i < levels; i++) {
          vf level = v_fma(level_at(words, bits, i), v_splat(level_factor(bits, i)), -zero_point);
          v_store(to + (i * vectors + j) * VECTOR_BYTES, level * scale);
        }
      }
      to += word_levels(bits) * vectors * VECTOR_BYTES;
    }
  }
}

void KERNEL(expand_compressed)(const iq_compressed *panel, char *to) {
  if (panel->bits == 4) {
    expand(*panel, 4, to);
  } else {
    expand(*panel, 8, to);
  }
}

// Each block becomes its elements times their levels' factors, and then their sum.
IQ_INLINE void prepare(iq_compressed panel, int bits, const float *row, float *to) {
  const int levels = word_levels(bits);
  for (int64_t block = 0; block < panel.blocks; block++) {
    float sums[8] = {0};
    for (int64_t word = 0; word < panel.block_words; word++) {
      IQ_UNROLL
      for (int i = 0; i < levels; i++) {
        sums[i] += *row;
        *to++ = *row++ * level_factor(bits, i);
      }
    }
    *to++ =
        ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
  }
}

// The zero point comes off whole sums, so a weight of zero leaves its element's rounding error
// behind. That must stay small beside the median element, and no level's factor may underflow.
static bool is_even(const float *row, int64_t depth) {
  const float widest_spread = 0x1p14F;
  vf largest = v_splat(0);
  vf sum = v_splat(0);
  for (int64_t i = 0; i < depth; i += SIMD_WIDTH) {
    vf magnitude = v_abs(v_load_some(row + i, active_at(i, depth)));
    largest = v_max(magnitude, largest);
    sum += magnitude;
  }
  float least = v_largest(largest) / widest_spread;
  vi surplus = {0}; // of elements within the spread over those below it
  for (int64_t i = 0; i < depth; i += SIMD_WIDTH) {
    vf magnitude = v_abs(v_load_some(row + i, active_at(i, depth)));
    surplus += (magnitude > 0) - 2 * (magnitude > least);
  }
  return v_sum(sum) < 0x1p100F && (v_sum(sum) == 0 || least > 0x1p-90F) &&
         v_sum(v_from_integers(surplus)) >= 0;
}

bool KERNEL(prepare_compressed)(const iq_compressed *panel, const float *row, float *to) {
  if (panel->bits == 4) {
    prepare(*panel, 4, row, to);
  } else {
    prepare(*panel, 8, row, to);
  }
  return is_even(row, panel->blocks * panel->block_words * word_levels(panel->bits));
}

// Even and odd levels have sums of their own, to hide the latency.
IQ_INLINE void add_word(int bits, int rows, vf sums[][2][VECTORS], const char *from, iq_rows left) {
  const int levels = word_levels(bits);
  IQ_UNROLL
  for (int j = 0; j < VECTORS; j++) {
    vu words = (vu)v_load(from + j * VECTOR_BYTES);
    IQ_UNROLL
    for (int i = 0; i < levels; i++) {
      vf level = level_at(words, bits, i);
      IQ_UNROLL
      for (int row = 0; row < rows; row++) {
        vf *sum = &sums[row][i % 2][j];
        *sum = v_fma(v_broadcast(element_at(left, row, i, 4)), level, *sum);
      }
    }
  }
}

IQ_INLINE void multiply(iq_compressed panel, int bits, int rows, iq_rows left, iq_rows totals) {
  const char *from = panel.data;
  for (int64_t block = 0; block < panel.blocks; block++) {
    prefetch_row(from);
    prefetch_row(from + ROW_BYTES);
    const char *parameters = take_step(&from, PARAMETER_BYTES);
    vf sums[2][2][VECTORS] = {{{{0}}}};
    for (int64_t word = 0; word < panel.block_words; word++, from += ROW_BYTES) {
      prefetch_row(from);
      add_word(bits, rows, sums, from, left);
      left.data += 4 * word_levels(bits);
    }
    IQ_UNROLL
    for (int i = 0; i < rows * VECTORS; i++) {
      int row = i / VECTORS;
      int j = i % VECTORS;
      vf zero_point = zero_point_at(parameters, j);
      vf sum = v_fma(-zero_point, v_broadcast(element_at(left, row, 0, 0)),
                     sums[row][0][j] + sums[row][1][j]);
      char *total = element_at(totals, row, j * SIMD_WIDTH, 4);
      v_store(total, v_fma(sum, v_load(parameters + j * VECTOR_BYTES), v_load(total)));
    }
    left.data += 4;
  }
}

IQ_INLINE void multiply_rows(const iq_compressed *panel, int bits, int64_t rows, iq_rows left,
                             iq_rows totals) {
  for (; rows >= 2; rows -= 2) {
    multiply(*panel, bits, 2, left, totals);
    left.data += 2 * left.stride;
    totals.data += 2 * totals.stride;
  }
  if (rows) {
    multiply(*panel, bits, 1, left, totals);
  }
}

void KERNEL(multiply_compressed)(const iq_compressed *panel, int64_t rows, iq_rows left,
                                 iq_rows totals) {
  if (panel->bits == 4) {
    multiply_rows(panel, 4, rows, left, totals);
  } else {
    multiply_rows(panel, 8, rows, left, totals);
  }
}
