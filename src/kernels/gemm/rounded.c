// 4-bit weights times floats that are rounded to int8 while running, with a scale for each group of
// a row. Only for a model or a caller that allows it.
#include <float.h>

#include "kernels/gemm/levels.h"

enum {
  // So many products of a level and a byte still fit two sums of 16 bits.
  GROUP = 32,
  GROUP_WORDS = GROUP / 8,
  GROUP_VECTORS = GROUP / SIMD_WIDTH,
  // Language models have a few huge activations, whose groups would cause most of the error. What
  // rounding leaves of a group with this part of a row's error becomes a further group.
  OUTLIER_SHARE = 3,
  MOST_OUTLIERS = OUTLIER_SHARE - 1,
};

// Word i has the levels i, 8 + i, 16 + i and 24 + i, which takes no shuffle.
typedef struct group {
  int8_t levels[GROUP];
  float scale;
  float sum; // of the levels
} group;

// It follows a row's groups.
typedef struct outliers {
  int32_t count;
  int32_t places[MOST_OUTLIERS];
  group groups[MOST_OUTLIERS];
} outliers;

IQ_INLINE ptrdiff_t row_bytes(const iq_weights *weights) {
  return weights->depth / GROUP * (ptrdiff_t)sizeof(group) + (ptrdiff_t)sizeof(outliers);
}

static bool takes(const iq_gemm_source *source) {
  return source->activation_group >= GROUP && KERNEL(takes_levels)(source) &&
         source->channels % GROUP == 0 && source->block % GROUP == 0 &&
         KERNEL(count_bits)(source, &(uint32_t){0}) == 4;
}

static void lay_out(iq_weights *weights, const iq_gemm_source *source) {
  KERNEL(lay_out_levels)(weights, source, GROUP);
  weights->cycles = (int64_t)weights->bytes / 8;
}

static size_t scratch_bytes(const iq_weights *weights, int64_t rows) {
  return (size_t)(rows * row_bytes(weights));
}

// A word's low nibbles meet one word of a group, and its high nibbles the next.
static int64_t row_of_nibble(int64_t index) {
  return index - index % GROUP + index % 8 / 2 * 8 + index % GROUP / 8 * 2 + index % 2;
}

static void pack(iq_weights *weights, const iq_gemm_source *source, int64_t index, iq_grid from) {
  KERNEL(pack_levels)(weights, source, index, from, row_of_nibble);
}

// A group that is not finite gets NaN as its sum.
IQ_INLINE void round_group(group *to, const float *from) {
  typedef uint32_t words __attribute__((vector_size(GROUP)));
  vf largest = v_splat(0);
  vf sum = v_splat(0);
  IQ_UNROLL
  for (int i = 0; i < GROUP; i += SIMD_WIDTH) {
    largest = v_max(v_abs(v_load(from + i)), largest);
    sum = v_fma(v_load(from + i), v_splat(0), sum);
  }
  to->scale = v_largest(largest) * (1 / 127.5F);
  const vf factor = v_splat(to->scale >= FLT_MIN ? 1 / to->scale : 0);
  vi levels[GROUP_VECTORS];
  vi total = {0};
  IQ_UNROLL
  for (int i = 0; i < GROUP_VECTORS; i++) {
    vf level = v_max(v_load(from + i * SIMD_WIDTH) * factor, v_splat(INT8_MIN));
    levels[i] = v_round(v_min(level, v_splat(INT8_MAX)));
    total += levels[i];
  }
  words parts[4];
  memcpy(parts, levels, sizeof parts);
  parts[0] = (parts[0] & 0xff) | (parts[1] & 0xff) << 8 | (parts[2] & 0xff) << 16 | parts[3] << 24;
  memcpy(to->levels, parts, GROUP);
  to->sum = v_sum(v_from_integers(total) + sum);
}

static void round_again(group *to, const group *first, const float *from) {
  float rest[GROUP];
  for (int i = 0; i < GROUP; i++) {
    const int8_t level = first->levels[i % 8 * 4 + i / 8];
    rest[i] = from[i] - first->scale * (float)level;
  }
  round_group(to, rest);
}

static void prepare(const iq_weights *weights, iq_left *left, char *scratch) {
  const int32_t count = (int32_t)(weights->depth / GROUP);
  left->prepared = scratch;
  for (int64_t row = 0; row < left->rows; row++, scratch += row_bytes(weights)) {
    const float *from = (const float *)iq_left_row(left, row);
    group *groups = (group *)scratch;
    double error = 0;
    for (int32_t i = 0; i < count; i++) {
      round_group(&groups[i], from + i * GROUP);
      error += (double)groups[i].scale * groups[i].scale;
    }
    outliers *own = (outliers *)(groups + count);
    own->count = 0;
    for (int32_t i = 0; i < count && own->count < MOST_OUTLIERS; i++) {
      if ((double)groups[i].scale * groups[i].scale * OUTLIER_SHARE > error) {
        own->places[own->count] = i;
        round_again(&own->groups[own->count++], &groups[i], from + i * GROUP);
      }
    }
  }
}

#ifdef IQ_SIMD_SHORT_SUMS
IQ_INLINE vf add_products(bool is_first, vf sum, vu levels, vf bytes) {
  return is_first ? (vf)_mm256_maddubs_epi16((__m256i)levels, (__m256i)bytes)
                  : v_dot_short(sum, bytes, (vf)levels);
}

IQ_INLINE vf end_products(vf sum) {
  return v_from_integers((vi)_mm256_madd_epi16((__m256i)sum, _mm256_set1_epi16(1)));
}
#else
IQ_INLINE vf add_products(bool is_first, vf sum, vu levels, vf bytes) {
  return v_dot_i8(is_first ? v_splat(0) : sum, (vf)levels, bytes);
}

IQ_INLINE vf end_products(vf sum) {
  return v_from_integers((vi)sum);
}
#endif

IQ_INLINE void add_group(int rows, const char *parameters, const char *from, const char *left,
                         ptrdiff_t stride, iq_rows totals) {
  vf sums[PASS_ROWS][VECTORS] = {{{0}}};
  IQ_UNROLL
  for (int k = 0; k < 2 * GROUP_WORDS; k++) {
    vu levels[VECTORS];
    IQ_UNROLL
    for (int j = 0; j < VECTORS; j++) {
      vu words = (vu)v_load(from + k / 2 * ROW_BYTES + j * VECTOR_BYTES);
      levels[j] = words >> k % 2 * 4 & 0x0f0f0f0fU;
    }
    IQ_UNROLL
    for (int row = 0; row < rows; row++) {
      vf bytes = v_broadcast(left + row * stride + 4 * k);
      IQ_UNROLL
      for (int j = 0; j < VECTORS; j++) {
        sums[row][j] = add_products(k == 0, sums[row][j], levels[j], bytes);
      }
    }
  }
  IQ_UNROLL
  for (int j = 0; j < VECTORS; j++) {
    const vf zero_point = zero_point_at(parameters, j) - IQ_INT8_BIAS;
    const vf scale = v_load(parameters + j * VECTOR_BYTES);
    IQ_UNROLL
    for (int row = 0; row < rows; row++) {
      const group *own = (const group *)(left + row * stride);
      vf sum = v_fma(-zero_point, v_splat(own->sum), end_products(sums[row][j]));
      char *total = element_at(totals, row, j * SIMD_WIDTH, 4);
      v_store(total, v_fma(sum * scale, v_splat(own->scale), v_load(total)));
    }
  }
}

// One group of some rows, for every stream.
IQ_INLINE void add_groups(const pass *at, int rows, const char *block, ptrdiff_t words,
                          const group *left, iq_rows totals, ptrdiff_t ahead) {
  const ptrdiff_t panel_stride = at->spacing * (ptrdiff_t)at->weights->panel_bytes;
  const ptrdiff_t stride = row_bytes(at->weights);
  for (int64_t i = 0; i < at->streams; i++) {
    fetch(block + words - PARAMETER_BYTES + ahead, PARAMETER_BYTES + GROUP_WORDS * ROW_BYTES);
    add_group(rows, block, block + words, (const char *)left, stride, totals);
    block += panel_stride;
    totals.data += at->spacing * PANEL_COLUMNS * 4;
  }
}

static void add_outliers(const pass *at, int row, const outliers *own) {
  const uint32_t block_groups = at->weights->parameters[BLOCK_WORDS] / GROUP_WORDS;
  for (int32_t i = 0; i < own->count; i++) {
    const uint32_t place = (uint32_t)own->places[i];
    add_groups(at, 1, at->panel + place / block_groups * block_bytes_of(at->weights),
               PARAMETER_BYTES + place % block_groups * GROUP_WORDS * ROW_BYTES, &own->groups[i],
               (iq_rows){element_at(at->totals, row, 0, 4)}, 0);
  }
}

IQ_INLINE void add_pass(const pass *given, int rows, int64_t streams) {
  const iq_weights weights = *given->weights;
  pass at = *given;
  at.weights = &weights;
  at.streams = streams;
  const ptrdiff_t block_bytes = block_bytes_of(&weights);
  const group *left =
      (const group *)((const char *)at.prepared + at.first_row * row_bytes(&weights));
  ptrdiff_t words = PARAMETER_BYTES;
  for (const char *block = at.panel, *end = block + weights.panel_bytes; block < end; left++) {
    add_groups(&at, rows, block, words, left, at.totals, at.ahead);
    words += GROUP_WORDS * ROW_BYTES;
    if (words == block_bytes) {
      words = PARAMETER_BYTES;
      block += block_bytes;
      at.ahead -= at.lag;
    }
  }
  for (int row = 0; row < rows; row++) {
    const outliers *own = (const outliers *)((const char *)left + row * row_bytes(&weights));
    if (own->count > 0) {
      add_outliers(given, row, own);
    }
  }
}

// A function for each number of rows, so that it gets the registers to itself.
#define PASS(rows)                                                                                 \
  static void pass_##rows(const pass *at) {                                                        \
    (rows) == PASS_ROWS && at->streams == 1 ? add_pass(at, rows, 1)                                \
                                            : add_pass(at, rows, at->streams);                     \
  }
PASS(1)
PASS(2)
PASS(3)
PASS(4)

static void add_rows(const row_block *block) {
  KERNEL(pass_levels)(block, (pass_function *const[]){pass_1, pass_2, pass_3, pass_4});
}

static void multiply(const iq_product *product) {
  KERNEL(sweep_rows)(product, add_rows);
}

const iq_gemm KERNEL(gemm_rounded) = {takes,
                                      "rounded matmul",
                                      IQ_I8,
                                      IQ_F32,
                                      .word_elements = 1,
                                      .panel_columns = PANEL_COLUMNS,
                                      .tile_rows = PASS_ROWS,
                                      .band_rows = 128,
                                      .cycle_operations = 8 * SIMD_WIDTH,
                                      .pools_rows = true,
                                      .lay_out = lay_out,
                                      .pack = pack,
                                      .scratch_bytes = scratch_bytes,
                                      .prepare = prepare,
                                      .multiply = multiply};
