// A register tile that broadcasts one word of each row a step, for the formats that want it.
// Each output is one chain of multiply-adds in order of depth, whatever tile it falls in.
#pragma once

#include <math.h>

#include "kernels/gemm/format.h"

// A format may define these first: its multiply-add, and how it loads a vector of weights.
#ifndef TILE_DOT
#define TILE_DOT(sum, left, weights) v_fma(left, weights, sum)
#endif
#ifndef TILE_LOAD
#define TILE_LOAD v_load
#define TILE_LOAD_BYTES VECTOR_BYTES
#endif
// Where the multiply is an instruction apart, a constant operand would be hoisted.
#ifndef TILE_SPIN
#define TILE_SPIN(sum, operand) TILE_DOT(sum, sum, operand)
#endif

typedef vf tile[MAX_TILE_ROWS][TILE_VECTORS];

// Constant in each instance of the tile.
typedef struct form {
  int rows;
  int vectors;
  bool is_paired; // see paired.c; `vectors` then counts those of the weights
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

typedef void sweep_function(cursor *at, int64_t tiles);

// Sets `totals` to the whole sums of `tiles` tiles from `row` on, which the tiles only finish.
typedef void sum_function(cursor *at, iq_rows totals, int64_t row, int64_t tiles, int height);

// A few rows have too few sums to keep the multipliers busy, and one panel at a time is read from
// the outer caches more slowly than several, so such rows go across successive panels together.
enum {
  ACROSS_ROWS = (MAX_TILE_ROWS - 1) / TILE_VECTORS,
  ACROSS_PANELS = 2,
  LONE_ROW_PANELS = MAX_TILE_ROWS / TILE_VECTORS,
};

// Each row has a cursor, in which the parts of successive panels stand for the rows of a tile.
typedef void across_function(cursor *at, int rows, int panels);

// A format's instances of the tile.
typedef struct tile_set {
  sweep_function *sweeps[4 * MAX_TILE_ROWS]; // by vectors, then by rows
  int vector_bytes;
  across_function *across; // may be null
  bool is_paired;
} tile_set;

// Takes tiles down each panel in turn. `sum` may be null.
void KERNEL(sweep)(const tile_set *set, const iq_product *product, sum_function *sum);

// One function for each form, so that each gets the registers to itself.
// clang-format off
#define EACH_HEIGHT(X, body, vectors) \
  X(body, vectors, 1) X(body, vectors, 2) X(body, vectors, 3) X(body, vectors, 4) \
  X(body, vectors, 5) X(body, vectors, 6) X(body, vectors, 7) X(body, vectors, 8)
#define EACH_FORM(X, body) \
  EACH_HEIGHT(X, body, 1) EACH_HEIGHT(X, body, 2) EACH_HEIGHT(X, body, 3) EACH_HEIGHT(X, body, 4)
// clang-format on
#define SWEEP(body, vectors, rows)                                                                 \
  static void sweep_##vectors##_##rows(cursor *at, int64_t tiles) {                                \
    for (; (vectors) <= TILE_VECTORS && (rows) <= TILE_ROWS(vectors) && tiles > 0; tiles--) {      \
      body((form){rows, vectors}, at);                                                             \
    }                                                                                              \
  }
#define SWEEP_NAME(body, vectors, rows) sweep_##vectors##_##rows,

// Defines the set `KERNEL(name_tiles)` and the function `multiply` from the body of one tile. The
// other arguments are further fields of the set.
#define DEFINE_TILES(name, body, ...)                                                              \
  EACH_FORM(SWEEP, body)                                                                           \
  const tile_set KERNEL(name##_tiles) = {                                                          \
      {EACH_FORM(SWEEP_NAME, body)}, TILE_LOAD_BYTES, __VA_ARGS__};                                \
  static void multiply(const iq_product *product) {                                                \
    KERNEL(sweep)(&KERNEL(name##_tiles), product, NULL);                                           \
  }

IQ_INLINE void accumulate(form is, tile sums, const char *const *lines, ptrdiff_t offset,
                          const char *weights) {
  vf loaded[TILE_VECTORS];
  IQ_UNROLL
  for (int j = 0; j < is.vectors; j++) {
    loaded[j] = TILE_LOAD(weights + j * TILE_LOAD_BYTES);
  }
  IQ_UNROLL
  for (int i = 0; i < is.rows; i++) {
    const char *address = lines[i] + offset;
    vf word = is.is_paired ? v_broadcast_pair(address) : v_broadcast(address);
    IQ_UNROLL
    for (int j = 0; j < is.vectors; j++) {
      sums[i][j] = TILE_DOT(sums[i][j], word, loaded[j]);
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

IQ_INLINE void start_at_bias(form is, tile sums, const cursor *at) {
  const float *bias = at->product->right.bias;
  IQ_UNROLL
  for (int i = 0; i < is.rows; i++) {
    IQ_UNROLL
    for (int j = 0; j < is.vectors; j++) {
      int64_t column = at->column + j * SIMD_WIDTH;
      sums[i][j] = i > 0 ? sums[0][j] : bias ? v_load(bias + column) : v_splat(0);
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

IQ_INLINE void add_words(form is, tile sums, const char *const *lines, cursor *at) {
  const char *weights = at->weights;
  const int32_t *offsets = at->product->left.offsets;
  const char *prefetch = at->prefetch;
  ptrdiff_t step = at->prefetch_step;
  if (offsets) {
    for (const int32_t *end = offsets + at->depth; offsets < end; offsets++) {
      accumulate(is, sums, lines, *offsets, weights);
      weights += is.vectors * TILE_LOAD_BYTES;
      prefetch_weights(is, &prefetch, step);
    }
  } else {
    for (ptrdiff_t offset = 0, end = 4 * at->depth; offset < end; offset += 4) {
      accumulate(is, sums, lines, offset, weights);
      weights += is.vectors * TILE_LOAD_BYTES;
      prefetch_weights(is, &prefetch, step);
    }
  }
  at->prefetch = prefetch;
}

IQ_INLINE void multiply_float_tile(form is, cursor *at) {
  const char *lines[MAX_TILE_ROWS];
  find_lines(is, at, lines);
  tile sums;
  if (IQ_SELDOM(at->partial.data)) {
    load_tile(is, sums, &at->partial, at->last_active, false);
  } else {
    start_at_bias(is, sums, at);
  }
  add_words(is, sums, lines, at);
  finish_tile(is, sums, at);
}

// Enough independent sums to cover the latency of any core's multipliers, in any register file.
enum {
  SPIN_SUMS = TILE_VECTORS * TILE_ROWS(TILE_VECTORS)
};

static inline double spin(int64_t repeats) {
  volatile float unknown = 0;
  vf sums[SPIN_SUMS];
  IQ_UNROLL
  for (int i = 0; i < SPIN_SUMS; i++) {
    sums[i] = v_splat(unknown);
  }
  vf operand = v_splat(unknown);
  for (int64_t left = repeats; left > 0; left--) {
    IQ_UNROLL
    for (int i = 0; i < SPIN_SUMS; i++) {
      sums[i] = TILE_SPIN(sums[i], operand);
    }
  }
  IQ_UNROLL
  for (int i = 0; i < SPIN_SUMS; i++) {
    unknown = v_sum(sums[i]);
  }
  return 2.0 * (double)repeats * SPIN_SUMS * SIMD_WIDTH;
}
