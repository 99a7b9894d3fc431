// Attention over a KV cache, for a tile of the queries that share one of its heads.
#pragma once

#include "devices/cpu/decoder/cache.h"

// A tensor that broadcasts to [batch, heads, queries, columns].
typedef struct iq_query_rows {
  char *data; // null if it is left out
  ptrdiff_t strides[4];
  int64_t columns;
} iq_query_rows;

// One step of one request.
typedef struct iq_attending {
  iq_cache cache;
  const iq_kernels *kernels;
  iq_query_rows queries;
  iq_query_rows output;
  iq_query_rows mask;
  iq_query_rows kept;
  iq_query_rows bounds[2];
  int64_t batch;  // the cache's, unless that is 1
  int64_t tokens; // each has `group` queries for each head of the cache
  int64_t group;
  bool uses_panels;
  int tile_queries;
  // For each head of the cache, the length of its longest key, which is infinite unless all its
  // keys and values are finite. If this is null, no block is skipped.
  float *longest_keys;
} iq_attending;

// The queries from `first` on, counting over tokens and within those over the group.
typedef struct iq_tile_place {
  int64_t item;
  int64_t head;
  int64_t first;
} iq_tile_place;

enum {
  // The most that any instruction set's panel has.
  IQ_MOST_TILE_QUERIES = 64
};

// What one query has summed over some keys: its largest score, its sum of weights, and its totals.
static inline int64_t iq_partial_floats(int64_t value_size) {
  return 2 + value_size;
}

size_t iq_attend_scratch_bytes(int64_t key_size, int64_t value_size, int tile_queries);

// Attends to the rows from `begin` up to `end`, and writes a partial for each query, `stride`
// floats apart. With null `partials` those are all the rows, and it writes the output.
void iq_attend(const iq_attending *all, iq_tile_place place, int64_t begin, int64_t end,
               float *partials, ptrdiff_t stride, char *scratch);

// Writes the output of the first query of `place` from its `count` adjacent partials.
void iq_attend_finish(const iq_attending *all, iq_tile_place place, float *partials, int64_t count,
                      char *scratch);

// The last row that any query of the item may see, and 1.
int64_t iq_attend_reach(const iq_attending *all, int64_t item);
