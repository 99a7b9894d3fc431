// Quantized weights that stay 4 or 8 bits wide. Each block of a panel's depth has a row of f32
// scales, a row of zero points as bytes, and rows of words of unsigned levels, whose lowest bits
// hold the first.
#pragma once

#include "kernels/gemm/rows.h"

enum {
  VECTORS = TILE_VECTORS,
  ROW_BYTES = VECTORS * VECTOR_BYTES,
  PARAMETER_BYTES = ROW_BYTES + VECTORS * SIMD_WIDTH,
  // Rows that share the work of taking a word apart.
  PASS_ROWS = 4,
};

// The weights' parameters. The last is the level that is stored as 0.
enum {
  BITS,
  BLOCKS,
  BLOCK_WORDS,
  LOWEST
};

bool KERNEL(takes_levels)(const iq_gemm_source *source);
int KERNEL(count_bits)(const iq_gemm_source *source, uint32_t *out_lowest);

// Blocks are a multiple of `step` long.
void KERNEL(lay_out_levels)(iq_weights *weights, const iq_gemm_source *source, uint32_t step);
void KERNEL(pack_levels)(iq_weights *weights, const iq_gemm_source *source, int64_t index,
                         iq_grid from);

IQ_INLINE vf zero_point_at(const char *parameters, int64_t vector) {
  return v_from_integers(v_load_bytes(parameters + ROW_BYTES + vector * SIMD_WIDTH, SIMD_WIDTH));
}

// Rows are shared evenly among the fewest passes.
IQ_INLINE int pass_rows(int64_t left) {
  return (int)iq_divide_up(left, iq_divide_up(left, PASS_ROWS));
}
