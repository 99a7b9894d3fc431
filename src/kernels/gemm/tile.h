// The one register tile behind every matrix product and dense convolution, in f32, bf16 and int8.
// Each output is one chain of multiply-adds in order of depth, whatever tile it falls in.
#pragma once

#include <math.h>

#include "kernels/table.h"

typedef vf tile[MAX_TILE_ROWS][TILE_VECTORS];

// Constant in each instance of the tile.
typedef struct form {
  iq_arithmetic arithmetic;
  int rows;
  int vectors;
  // A single row has too few sums to keep the multipliers busy, so the tile's "rows" are then that
  // row times successive panels.
  bool is_across;
  bool is_paired; // see iq_panels; `vectors` then counts those of the weights
} form;

// Where a sweep down one panel has got to. Its tiles move the addresses on.
typedef struct cursor {
  const iq_product *product;
  int64_t row;
  int64_t column;
  const char *left;
  int64_t run_remaining;
  const char *weights;
  int64_t depth;
  const char *prefetch;
  ptrdiff_t prefetch_step;
  iq_rows partial; // the sums so far; these two may have no data
  iq_rows residual;
  iq_rows output;
  int last_active;
  int stored_active;
  bool clamps;
} cursor;

// Sets `totals` to the integer sums of `tiles` tiles from `row` on, for a condensed left operand.
void KERNEL(add_short_sums)(cursor *at, iq_rows totals, int64_t row, int64_t tiles, int height);

IQ_INLINE vf dot(iq_arithmetic arithmetic, vf sum, vf activations, vf weights) {
#ifdef IQ_SIMD_BF16
  if (arithmetic == IQ_ARITHMETIC_BF16) {
    return v_dot_bf16(sum, activations, weights);
  }
#endif
  return arithmetic == IQ_ARITHMETIC_I8 ? v_dot_i8(sum, activations, weights)
                                        : v_fma(activations, weights, sum);
}

IQ_INLINE void accumulate(form is, tile sums, const char *const *lines, ptrdiff_t offset,
                          const char *weights, ptrdiff_t panel_stride) {
  vf loaded[TILE_VECTORS];
  IQ_UNROLL
  for (int i = 0; i < is.rows; i++) {
    IQ_UNROLL
    for (int j = 0; j < is.vectors; j++) {
      if (i == 0 || is.is_across) {
        loaded[j] = v_load(weights + i * panel_stride + j * VECTOR_BYTES);
      }
    }
    const char *address = lines[is.is_across ? 0 : i] + offset;
    vf word = is.is_paired ? v_broadcast_pair(address) : v_broadcast(address);
    IQ_UNROLL
    for (int j = 0; j < is.vectors; j++) {
      sums[i][j] = dot(is.arithmetic, sums[i][j], word, loaded[j]);
    }
  }
}

IQ_INLINE void load_tile(form is, tile sums, iq_rows *from, int last_active, bool adds) {
  const char *next = from->data;
  ptrdiff_t stride = from->stride;
  IQ_UNROLL
  for (int i = 0; i < is.rows; i++) {
    const char *row = take_step(&next, stride);
    IQ_UNROLL
    for (int j = 0; j < is.vectors; j++) {
      vf value = j < is.vectors - 1 ? v_load(row + j * VECTOR_BYTES)
                                    : v_load_part(row + j * VECTOR_BYTES, last_active);
      sums[i][j] = adds ? sums[i][j] + value : value;
    }
  }
  from->data = (char *)next;
}

IQ_INLINE void store_tile(form is, tile sums, iq_rows *to, int last_active) {
  const char *next = to->data;
  ptrdiff_t stride = to->stride;
  IQ_UNROLL
  for (int i = 0; i < is.rows; i++) {
    char *row = take_step(&next, stride);
    IQ_UNROLL
    for (int j = 0; j < is.vectors; j++) {
      v_store_some(row + j * VECTOR_BYTES, sums[i][j],
                   j < is.vectors - 1 ? SIMD_WIDTH : last_active);
    }
  }
  to->data = (char *)next;
}

// Float sums start at the bias. Integer sums start at what the left zero point takes away.
IQ_INLINE void start_sums(form is, tile sums, const cursor *at) {
  const iq_panels *right = &at->product->right;
  IQ_UNROLL
  for (int i = 0; i < is.rows; i++) {
    IQ_UNROLL
    for (int j = 0; j < is.vectors; j++) {
      int64_t column = at->column + (i * is.vectors + j) * SIMD_WIDTH;
      if (i > 0 && !is.is_across) {
        sums[i][j] = sums[0][j];
      } else if (is.arithmetic == IQ_ARITHMETIC_I8) {
        uint32_t factor = (uint32_t)(IQ_INT8_BIAS - at->product->left.zero_point);
        sums[i][j] = (vf)((vu)v_load(right->sums + column) * factor);
      } else {
        sums[i][j] = right->bias ? v_load(right->bias + column) : v_splat(0);
      }
    }
  }
}

IQ_INLINE void dequantize_sums(form is, tile sums, cursor *at) {
  const iq_left *left = &at->product->left;
  const iq_panels *right = &at->product->right;
  if (right->zero_points) {
    IQ_UNROLL
    for (int i = 0; i < is.rows; i++) {
      uint32_t row_sum = (uint32_t)left->sums[at->row + i];
      IQ_UNROLL
      for (int j = 0; j < is.vectors; j++) {
        vu zero_points = (vu)v_load(right->zero_points + at->column + j * SIMD_WIDTH);
        sums[i][j] = (vf)((vu)sums[i][j] - zero_points * row_sum);
      }
    }
  }
  at->row += is.rows;
  if (IQ_SELDOM(!right->scales)) {
    return;
  }
  IQ_UNROLL
  for (int j = 0; j < is.vectors; j++) {
    int64_t column = at->column + j * SIMD_WIDTH;
    vf scale = v_load(right->scales + column) * left->scale;
    vf bias = right->bias ? v_load(right->bias + column) : v_splat(0);
    IQ_UNROLL
    for (int i = 0; i < is.rows; i++) {
      sums[i][j] = v_fma(v_from_integers((vi)sums[i][j]), scale, bias);
    }
  }
}

IQ_INLINE void bound_tile(form is, tile sums, float bound, bool from_above) {
  IQ_UNROLL
  for (int i = 0; i < is.rows * is.vectors; i++) {
    vf *sum = &sums[i / is.vectors][i % is.vectors];
    *sum = from_above ? v_min(v_splat(bound), *sum) : v_max(v_splat(bound), *sum);
  }
}

IQ_INLINE void finish_tile(form is, tile sums, cursor *at) {
  if (is.arithmetic == IQ_ARITHMETIC_I8) {
    dequantize_sums(is, sums, at);
  }
  if (IQ_SELDOM(at->residual.data)) {
    load_tile(is, sums, &at->residual, at->last_active, true);
  }
  if (at->clamps) {
    // Some cores do these on their multipliers, so a ReLU skips the second.
    bound_tile(is, sums, at->product->epilogue->lowest, false);
    if (at->product->epilogue->highest != INFINITY) {
      bound_tile(is, sums, at->product->epilogue->highest, true);
    }
  }
  if (IQ_SELDOM(at->stored_active != SIMD_WIDTH)) {
    store_tile(is, sums, &at->output, at->stored_active & (SIMD_WIDTH - 1));
  } else {
    store_tile(is, sums, &at->output, SIMD_WIDTH);
  }
}

IQ_INLINE void find_lines(form is, cursor *at, const char **lines) {
  const iq_left *left = &at->product->left;
  const char *next = at->left;
  int64_t remaining = at->run_remaining;
  if (is.is_across) {
    lines[0] = next;
    return;
  }
  if (IQ_SELDOM(remaining < is.rows)) {
    IQ_UNROLL
    for (int i = 0; i < is.rows; i++) {
      next += remaining ? 0 : left->run_gap;
      remaining = (remaining ? remaining : left->run_length) - 1;
      lines[i] = take_step(&next, left->stride);
    }
  } else {
    IQ_UNROLL
    for (int i = 0; i < is.rows; i++) {
      lines[i] = take_step(&next, left->stride);
    }
    remaining -= is.rows;
  }
  at->left = next;
  at->run_remaining = remaining;
}

IQ_INLINE void multiply_paired_tile(form is, cursor *at) {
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
    accumulate(is, pairs, lines, offsets ? offsets[word] : 4 * word, weights, 0);
    weights += is.vectors * VECTOR_BYTES;
  }
  const form plain = {is.arithmetic, is.rows, (is.vectors + 1) / 2};
  tile sums;
  start_sums(plain, sums, at);
  IQ_UNROLL
  for (int i = 0; i < is.rows; i++) {
    IQ_UNROLL
    for (int j = 0; j < is.vectors; j += 2) {
      sums[i][j / 2] += v_add_pairs(pairs[i][j], pairs[i][j + (j + 1 < is.vectors)]);
    }
  }
  finish_tile(plain, sums, at);
}

// Two tiles' worth of these cover a panel.
IQ_INLINE int prefetches_per_word(int vectors) {
  return (vectors * VECTOR_BYTES + 2 * IQ_ALIGNMENT - 1) / (2 * IQ_ALIGNMENT);
}

IQ_INLINE void prefetch_weights(form is, const char **address, ptrdiff_t step) {
  IQ_UNROLL
  for (int i = 0; i < prefetches_per_word(is.vectors); i++) {
    __builtin_prefetch(take_step(address, step), 0, 2);
  }
}

IQ_INLINE void multiply_tile(form is, cursor *at) {
  const char *lines[MAX_TILE_ROWS];
  find_lines(is, at, lines);
  tile sums;
  if (IQ_SELDOM(at->partial.data)) {
    load_tile(is, sums, &at->partial, at->last_active, false);
  } else {
    start_sums(is, sums, at);
  }
  const char *weights = at->weights;
  const int32_t *offsets = at->product->left.offsets;
  const char *prefetch = at->prefetch;
  ptrdiff_t step = at->prefetch_step;
  ptrdiff_t panel_stride = is.is_across ? at->product->right.stride : 0;
  if (offsets) {
    for (const int32_t *end = offsets + at->depth; offsets < end; offsets++) {
      accumulate(is, sums, lines, *offsets, weights, panel_stride);
      weights += is.vectors * VECTOR_BYTES;
      prefetch_weights(is, &prefetch, step);
    }
  } else {
    for (ptrdiff_t offset = 0, end = 4 * at->depth; offset < end; offset += 4) {
      accumulate(is, sums, lines, offset, weights, panel_stride);
      weights += is.vectors * VECTOR_BYTES;
      prefetch_weights(is, &prefetch, step);
    }
  }
  at->prefetch = prefetch;
  finish_tile(is, sums, at);
}
