// Attention for the many queries of a prompt. Vectors run across the queries, so the keys and
// values need no packing, and the softmax no sums across a vector.
#include "kernels/attention/softmax.h"

enum {
  VECTORS = TILE_VECTORS,
  ROWS = TILE_ROWS(TILE_VECTORS),
  COLUMNS = VECTORS * SIMD_WIDTH,
};

// to = (to * before + left x right) * after, for a left operand with any strides.
typedef struct product {
  float *to;
  iq_grid left;
  const float *right;
  int64_t depth;
  const vf *before; // null for 0
  float after;
  const iq_key_block *block;
  int stream; // of the block, that the next tile fetches
  ptrdiff_t fetched;
} product;

IQ_INLINE void multiply_tile(product *at, int rows) {
  vf sums[ROWS][VECTORS];
  IQ_UNROLL
  for (int k = 0; k < rows * VECTORS; k++) {
    sums[k / VECTORS][k % VECTORS] =
        at->before ? v_load(at->to + k * SIMD_WIDTH) * at->before[k % VECTORS] : v_splat(0);
  }
  const iq_grid left = at->left;
  const char *column = left.data;
  const char *next = at->block->ahead[at->stream] + at->fetched;
  for (const float *right = at->right, *end = right + at->depth * COLUMNS; right < end;
       right += COLUMNS, column += left.column_stride) {
    __builtin_prefetch(take_step(&next, 4 * ROWS + 8), 0, 2);
    IQ_UNROLL
    for (int i = 0; i < rows; i++) {
      vf factor = v_broadcast(column + i * left.row_stride);
      IQ_UNROLL
      for (int j = 0; j < VECTORS; j++) {
        sums[i][j] = v_fma(factor, v_load(right + j * SIMD_WIDTH), sums[i][j]);
      }
    }
  }
  IQ_UNROLL
  for (int k = 0; k < rows * VECTORS; k++) {
    v_store(at->to + k * SIMD_WIDTH, sums[k / VECTORS][k % VECTORS] * at->after);
  }
  at->stream = (at->stream + 1) % IQ_FETCHED_STREAMS;
  at->fetched += at->stream ? 0 : at->depth * (4 * ROWS + 8);
  at->to += rows * COLUMNS;
  at->left.data += rows * left.row_stride;
}

IQ_INLINE void multiply(product at, int64_t rows) {
  for (; rows >= ROWS && rows != 8; rows -= ROWS) {
    multiply_tile(&at, ROWS);
  }
  for (; rows >= 4; rows -= 4) {
    multiply_tile(&at, 4);
  }
  for (; rows > 0; rows--) {
    multiply_tile(&at, 1);
  }
}

void KERNEL(score_panel)(const iq_query_tile *tile, const iq_key_block *keys) {
  multiply((product){tile->scores,
                     {keys->rows.data, keys->rows.stride, 4},
                     tile->queries,
                     tile->key_size,
                     NULL,
                     tile->scale,
                     keys},
           keys->count);
}

void KERNEL(weigh_panel)(const iq_query_tile *tile, const iq_key_block *values) {
  float *const end = tile->scores + values->count * COLUMNS;
  vf largest[VECTORS];
  vf factors[VECTORS];
  vf sums[VECTORS] = {{0}};
  IQ_UNROLL
  for (int j = 0; j < VECTORS; j++) {
    largest[j] = factors[j] = v_load(tile->largest + j * SIMD_WIDTH);
  }
  for (const float *row = tile->scores; row < end; row += COLUMNS) {
    IQ_UNROLL
    for (int j = 0; j < VECTORS; j++) {
      largest[j] = v_max(v_load(row + j * SIMD_WIDTH), largest[j]);
    }
  }
  IQ_UNROLL
  for (int j = 0; j < VECTORS; j++) {
    v_store(tile->largest + j * SIMD_WIDTH, largest[j]);
    largest[j] = offset_for(largest[j]);
    factors[j] = v_exp(factors[j] - largest[j], false);
  }
  for (float *row = tile->scores; row < end; row += COLUMNS) {
    IQ_UNROLL
    for (int j = 0; j < VECTORS; j++) {
      vf weights = v_exp(v_load(row + j * SIMD_WIDTH) - largest[j], false);
      v_store(row + j * SIMD_WIDTH, weights);
      sums[j] += weights;
    }
  }
  IQ_UNROLL
  for (int j = 0; j < VECTORS; j++) {
    float *own = tile->sums + j * SIMD_WIDTH;
    v_store(own, v_fma(v_load(own), factors[j], sums[j]));
  }
  multiply((product){tile->totals,
                     {values->rows.data, 4, values->rows.stride},
                     tile->scores,
                     values->count,
                     factors,
                     1,
                     values},
           tile->value_size);
}
