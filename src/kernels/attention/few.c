// Attention for the few queries of a decoding step, with vectors along a key or a value.
#include "kernels/attention/softmax.h"

// Their product, and one more for each query and one, fit 16 registers.
enum {
  QUERIES = 3,
  KEYS = 4,
  VECTORS = 4,
};

IQ_INLINE void add_products(int queries, vf sums[QUERIES][KEYS], iq_rows from,
                            const char *const keys[KEYS], int64_t column, int active) {
  vf parts[QUERIES];
  IQ_UNROLL
  for (int i = 0; i < queries; i++) {
    parts[i] = v_load(element_at(from, i, column, 4));
  }
  IQ_UNROLL
  for (int j = 0; j < KEYS; j++) {
    vf key = v_load_some(keys[j] + 4 * column, active);
    IQ_UNROLL
    for (int i = 0; i < queries; i++) {
      sums[i][j] = v_fma(parts[i], key, sums[i][j]);
    }
  }
}

// The last key stands in for those that are missing from a whole vector of scores.
IQ_INLINE void score(const iq_query_tile *tile, const iq_key_block *block, int first, int queries) {
  const int64_t size = tile->key_size;
  const ptrdiff_t stride = iq_round_up(size, SIMD_WIDTH) * 4;
  const iq_rows from = {(char *)tile->queries + first * stride, stride};
  fetcher ahead = start_fetching(block, IQ_KEY_BLOCK / KEYS * (size / SIMD_WIDTH), first == 0);
  const int count = (int)iq_round_up(block->count, SIMD_WIDTH);
  vf parts[QUERIES][IQ_KEY_BLOCK / KEYS];
  for (int key = 0; key < count; key += KEYS) {
    const char *keys[KEYS];
    IQ_UNROLL
    for (int j = 0; j < KEYS; j++) {
      keys[j] = element_at(block->rows, iq_min(key + j, block->count - 1), 0, 4);
    }
    vf sums[QUERIES][KEYS] = {{{0}}};
    int64_t column = 0;
    for (; column + SIMD_WIDTH <= size; column += SIMD_WIDTH) {
      fetch(&ahead);
      add_products(queries, sums, from, keys, column, SIMD_WIDTH);
    }
    if (column < size) {
      add_products(queries, sums, from, keys, column, (int)(size - column) & (SIMD_WIDTH - 1));
    }
    IQ_UNROLL
    for (int i = 0; i < queries; i++) {
      parts[i][key / KEYS] =
          v_add_pairs(v_add_pairs(sums[i][0], sums[i][1]), v_add_pairs(sums[i][2], sums[i][3]));
    }
  }
  for (int i = 0; i < queries; i++) {
    for (int key = 0; key < count; key += SIMD_WIDTH) {
      const vf *own = &parts[i][key / KEYS];
      vf sum = SIMD_WIDTH == KEYS ? own[0] : v_add_pairs(own[0], own[1]);
      sum = SIMD_WIDTH == 4 * KEYS ? v_add_pairs(sum, v_add_pairs(own[2], own[3])) : sum;
      v_store(tile->scores + (first + i) * IQ_KEY_BLOCK + key, sum * tile->scale);
    }
  }
}

// Four go as two pairs, since a lone query has too few sums to hide their latency.
IQ_INLINE int next_queries(int left) {
  return left == 4 ? 2 : (int)iq_min(left, QUERIES);
}

void KERNEL(score_few)(const iq_query_tile *tile, const iq_key_block *keys) {
  for (int first = 0, queries = 0; first < tile->count; first += queries) {
    queries = next_queries(tile->count - first);
    queries == 3   ? score(tile, keys, first, 3)
    : queries == 2 ? score(tile, keys, first, 2)
                   : score(tile, keys, first, 1);
  }
}

// Turns a query's scores into weights. Returns the factor for what it has summed before.
static float raise_scores(const iq_query_tile *tile, int query, int count) {
  float *scores = tile->scores + query * IQ_KEY_BLOCK;
  for (; count % SIMD_WIDTH != 0; count++) {
    scores[count] = -INFINITY;
  }
  const vf before = v_splat(tile->largest[query]);
  vf largest = before;
  for (int key = 0; key < count; key += SIMD_WIDTH) {
    largest = v_max(v_load(scores + key), largest);
  }
  tile->largest[query] = v_largest(largest);
  const vf offset = offset_for(v_splat(tile->largest[query]));
  vf sum = v_splat(0);
  for (int key = 0; key < count; key += SIMD_WIDTH) {
    vf weights = v_exp(v_load(scores + key) - offset, false);
    v_store(scores + key, weights);
    sum += weights;
  }
  float factor = v_exp(before - offset, false)[0];
  tile->sums[query] = tile->sums[query] * factor + v_sum(sum);
  return factor;
}

typedef struct weighing {
  const iq_key_block *block;
  const float *weights;
  iq_rows totals;
  fetcher ahead;
  float factors[QUERIES];
} weighing;

IQ_INLINE void add_values(weighing *at, int queries, int64_t column, int vectors, int active) {
  vf sums[QUERIES][VECTORS];
  IQ_UNROLL
  for (int k = 0; k < queries * vectors; k++) {
    const char *total = element_at(at->totals, k / vectors, column + k % vectors * SIMD_WIDTH, 4);
    sums[k / vectors][k % vectors] = v_load(total) * at->factors[k / vectors];
  }
  const iq_rows rows = at->block->rows;
  const char *values = rows.data + 4 * column;
  fetcher ahead = at->ahead;
  for (const float *weights = at->weights, *end = weights + at->block->count; weights < end;
       weights++, values += rows.stride) {
    fetch(&ahead);
    IQ_UNROLL
    for (int j = 0; j < vectors; j++) {
      vf value = v_load_some(values + j * VECTOR_BYTES, active);
      IQ_UNROLL
      for (int i = 0; i < queries; i++) {
        sums[i][j] = v_fma(v_splat(weights[i * IQ_KEY_BLOCK]), value, sums[i][j]);
      }
    }
  }
  at->ahead.done = ahead.done;
  IQ_UNROLL
  for (int k = 0; k < queries * vectors; k++) {
    v_store(element_at(at->totals, k / vectors, column + k % vectors * SIMD_WIDTH, 4),
            sums[k / vectors][k % vectors]);
  }
}

IQ_INLINE void weigh(const iq_query_tile *tile, const iq_key_block *block, int first, int queries) {
  const int64_t size = tile->value_size;
  const ptrdiff_t stride = iq_round_up(size, SIMD_WIDTH) * 4;
  weighing at = {
      block,
      tile->scores + first * IQ_KEY_BLOCK,
      {(char *)tile->totals + first * stride, stride},
      start_fetching(block, IQ_KEY_BLOCK * iq_divide_up(size, VECTORS * SIMD_WIDTH), first == 0)};
  for (int i = 0; i < queries; i++) {
    at.factors[i] = raise_scores(tile, first + i, block->count);
  }
  int64_t column = 0;
  for (; column + VECTORS * SIMD_WIDTH <= size; column += VECTORS * SIMD_WIDTH) {
    add_values(&at, queries, column, VECTORS, SIMD_WIDTH);
  }
  for (; column < size; column += SIMD_WIDTH) {
    add_values(&at, queries, column, 1, active_at(column, size));
  }
}

void KERNEL(weigh_few)(const iq_query_tile *tile, const iq_key_block *values) {
  for (int first = 0, queries = 0; first < tile->count; first += queries) {
    queries = next_queries(tile->count - first);
    queries == 3   ? weigh(tile, values, first, 3)
    : queries == 2 ? weigh(tile, values, first, 2)
                   : weigh(tile, values, first, 1);
  }
}
