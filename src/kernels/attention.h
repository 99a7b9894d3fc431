// Attention over a block of keys at a time, with a running softmax, as in FlashAttention. Keys and
// values are rows of f32 that are read where they lie.
#pragma once

#include "kernels/kernels.h"

enum {
  IQ_KEY_BLOCK = 64,
  // A core reads memory half as fast again in several streams as in one.
  IQ_FETCHED_STREAMS = 4,
};

// Some queries that read the same keys. The arrays are aligned, and padded to whole vectors.
typedef struct iq_query_tile {
  int count;
  int64_t key_size;
  int64_t value_size;
  float scale;
  float *queries;
  float *scores;  // of one block
  float *totals;  // the weighted sums of the values so far
  float *largest; // for each query: the score that its weights are relative to, and their sum
  float *sums;
} iq_query_tile;

// A block's rows. Meanwhile `ahead_bytes` are fetched from each of the places ahead.
typedef struct iq_key_block {
  iq_rows rows;
  int count;
  const char *ahead[IQ_FETCHED_STREAMS];
  int64_t ahead_bytes;
} iq_key_block;

typedef struct iq_attention_form {
  void (*score)(const iq_query_tile *tile, const iq_key_block *keys);
  void (*weigh)(const iq_query_tile *tile, const iq_key_block *values);
} iq_attention_form;

typedef struct iq_attention_kernels {
  // For a few queries. Each has a row in `queries`, `scores` and `totals`.
  iq_attention_form few;
  // For up to `panel_queries`. Each has a column, and there are always that many.
  iq_attention_form panel;
  int panel_queries;

  // Makes f32 of adjacent rows of tensor/kv_cache.h: f16 if `group` is 0, and otherwise u8.
  void (*widen)(iq_rows to, iq_rows from, int rows, int64_t size, int group);
  // A copy that bypasses the cache.
  void (*stream)(char *to, const char *from, size_t bytes);
  // The largest squared length among the rows. Infinite if one is not finite.
  float (*longest)(iq_rows rows, int count, int64_t size);
  // Widens `range`, the lowest and the highest, to hold the values. A NaN needs all of it.
  void (*measure)(float range[2], const float *values, int64_t count);
} iq_attention_kernels;
