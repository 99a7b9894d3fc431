// Narrow f32 weights in one panel. One vector of columns needs a load for every multiply, and part
// of one wastes the rest, so each column takes two elements, for two adjacent words of depth.
#include "kernels/gemm/tile.h"

static bool takes(const iq_gemm_source *source) {
  int64_t part = source->columns % SIMD_WIDTH;
  return source->type == IQ_F32 && source->channels % 2 == 0 &&
         source->channels > IQ_PLANAR_CHANNELS && 2 * source->columns <= PANEL_COLUMNS &&
         (source->columns <= SIMD_WIDTH || (part > 0 && 2 * part <= SIMD_WIDTH));
}

static void pack(iq_weights *weights, const iq_gemm_source *source, int64_t index, iq_grid from) {
  (void)index;
  int64_t width = iq_round_up(2 * source->columns, SIMD_WIDTH);
  float *to = (float *)weights->data;
  for (int64_t word = 0; word < source->depth; word += 2) {
    for (int64_t i = 0; i < width; i++) {
      *to++ = i / 2 < source->columns ? *(float *)cell_at(from, word + i % 2, i / 2) : 0;
    }
  }
}

IQ_INLINE void multiply_paired_tile(form is, cursor *at) {
  is.is_paired = true;
  const char *lines[MAX_TILE_ROWS];
  find_lines(is, at, lines);
  tile pairs;
  IQ_UNROLL
  for (int i = 0; i < is.rows * is.vectors; i++) {
    pairs[i / is.vectors][i % is.vectors] = v_splat(0);
  }
  const char *weights = at->weights;
  const int32_t *offsets = at->product->left.offsets;
  for (int64_t word = 0; word < at->depth; word += 2) {
    accumulate(is, pairs, lines, offsets ? offsets[word] : 4 * word, weights);
    weights += is.vectors * VECTOR_BYTES;
  }
  const form plain = {is.rows, (is.vectors + 1) / 2};
  tile sums;
  start_at_bias(plain, sums, at);
  IQ_UNROLL
  for (int i = 0; i < is.rows; i++) {
    IQ_UNROLL
    for (int j = 0; j < is.vectors; j += 2) {
      sums[i][j / 2] += v_add_pairs(pairs[i][j], pairs[i][j + (j + 1 < is.vectors)]);
    }
  }
  finish_tile(plain, sums, at);
}

DEFINE_TILES(paired, multiply_paired_tile, .is_paired = true)

const iq_gemm KERNEL(gemm_paired) = {takes,
                                     .arithmetic = IQ_F32,
                                     .input = IQ_F32,
                                     TILE_FIELDS(1),
                                     .lay_out = KERNEL(lay_out_words),
                                     .pack = pack,
                                     .multiply = multiply};
