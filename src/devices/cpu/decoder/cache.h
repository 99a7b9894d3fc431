// One step's KV cache. Its present is pages for a state, the past itself where the caller has bound
// both to one buffer, and otherwise a copy.
#pragma once

#include "base/sizes.h"
#include "devices/cpu/decoder/decoder.h"
#include "kernels/attention.h"
#include "passes/decoder/cached_attention.h"
#include "tensor/kv_cache.h"

// The keys or the values.
typedef struct iq_cache_part {
  const char *added; // the new rows, as [batch, heads, count, size]
  const ptrdiff_t *added_strides;
  int64_t size;
  const iq_view *past;
  const iq_kv_cache *past_pages; // null if the view has the elements
  iq_kv_cache *pages;            // or else
  char *present;
} iq_cache_part;

typedef struct iq_cache_item {
  int64_t source;  // in the past, or -1 for zeros
  int64_t start;   // of the new rows
  int64_t visible; // the rows from here on are zeros to attention
  int64_t reach;   // and from here on they are masked too
} iq_cache_item;

// The caller sets the fields up to `items`, and the first three of each part.
typedef struct iq_cache {
  const iq_cache_site *site;
  const iq_attention_kernels *kernels;
  int64_t batch;
  int64_t heads;
  int64_t count; // of the new rows
  // Whether whole blocks of the past are left for iq_cache_pass_on to copy.
  bool copies_later;
  iq_cache_item *items;
  int64_t length; // of the present
  iq_cache_part parts[2];
} iq_cache;

// Checks the past against the operands, which are by IQ_CACHED_ number and have no data if they are
// left out, and gives the run the two presents.
iq_status *iq_cache_open(iq_cache *cache, const iq_decoder_run *run, const iq_view *operands);

// Writes one head of a present. Here and below, `index` is 0 for the keys and 1 for the values.
void iq_cache_fill(const iq_cache *cache, int index, int64_t item, int64_t head);

// A guess at the bytes that filling all heads writes.
int64_t iq_cache_fill_bytes(const iq_cache *cache);

// A block of a filled present as f32, from where it lies or else from `spare`. `row` is a multiple
// of IQ_KEY_BLOCK. What lies ahead is the block that attention reads next.
iq_key_block iq_cache_read(const iq_cache *cache, int index, int64_t item, int64_t head,
                           int64_t row, char *spare);

// Copies that block to the present, if it has been left for this.
void iq_cache_pass_on(const iq_cache *cache, int index, int64_t item, int64_t head, int64_t row);

static inline size_t iq_cache_spare_bytes(int64_t size) {
  return IQ_KEY_BLOCK * iq_align((size_t)size * 4);
}
