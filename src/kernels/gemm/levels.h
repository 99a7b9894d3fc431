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

// `row_of` may reorder the rows within each block, and may be null.
void KERNEL(pack_levels)(iq_weights *weights, const iq_gemm_source *source, int64_t index,
                         iq_grid from, int64_t (*row_of)(int64_t index));

IQ_INLINE vf zero_point_at(const char *parameters, int64_t vector) {
  return v_from_integers(v_load_bytes(parameters + ROW_BYTES + vector * SIMD_WIDTH, SIMD_WIDTH));
}

// Some rows on their way down some panels, a block of each in turn.
typedef struct pass {
  const iq_weights *weights;
  int64_t first_row;
  const void *prepared;
  const char *panel; // the first
  int64_t streams;
  int64_t spacing; // in panels
  iq_rows totals;  // of the first panel
  // What lies this far beyond a block is fetched, and `lag` less for each further block.
  ptrdiff_t ahead;
  ptrdiff_t lag;
} pass;

typedef void pass_function(const pass *at);

// `passes` has a function for each number of rows.
void KERNEL(pass_levels)(const row_block *block, pass_function *const passes[PASS_ROWS]);

IQ_INLINE ptrdiff_t block_bytes_of(const iq_weights *weights) {
  return PARAMETER_BYTES + (ptrdiff_t)weights->parameters[BLOCK_WORDS] * ROW_BYTES;
}

IQ_INLINE void fetch(const char *from, int bytes) {
  IQ_UNROLL
  for (int offset = 0; offset < bytes; offset += IQ_ALIGNMENT) {
    __builtin_prefetch(from + offset);
  }
}
