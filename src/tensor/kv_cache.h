// A KV cache: an f32 tensor of [batch, heads, length, size] whose rows lie in shared pages. Like
// any result it never changes, so a failed step leaves its cache as it was. A longer cache shares
// the pages of the one that it continues, and the first to continue one takes the rest of its last
// page.
#pragma once

#include "tensor/tensor.h"

enum {
  // A page holds whole blocks of this many rows.
  IQ_KV_BLOCK_ROWS = 64,
  // A row of u8 is its levels, and then an f32 scale and offset for each group of this many.
  IQ_KV_GROUP = 16,
};

// One item of the batch. The rows from `length` on are zeros.
typedef struct iq_kv_sequence {
  int64_t length;
  struct iq_kv_page **pages; // it holds the last, and each page holds the one before it
} iq_kv_sequence;

typedef struct iq_kv_cache {
  iq_tensor tensor; // its data is its own address
  iq_type storage;  // IQ_F32, IQ_F16 or IQ_U8
  int64_t page_rows;
  size_t row_bytes;
  iq_kv_sequence sequences[];
} iq_kv_cache;

// Null for null, and for an ordinary tensor.
static inline iq_kv_cache *iq_kv_cache_of(const iq_tensor *tensor) {
  return tensor && tensor->view.data == tensor ? (iq_kv_cache *)tensor : NULL;
}

// Its sequences start empty. Release it as a tensor.
iq_status *iq_kv_cache_create(const iq_shape *shape, iq_type storage, iq_kv_cache **out_cache);
void iq_kv_cache_free(iq_kv_cache *cache);

// Gives an empty sequence the first `kept` rows of `from`, which is of a cache of the same form and
// may be null if that is 0, and then room up to `length` for the caller to fill.
iq_status *iq_kv_cache_continue(iq_kv_cache *cache, int64_t item, const iq_kv_sequence *from,
                                int64_t kept, int64_t length);

// The rows of a block are adjacent.
char *iq_kv_cache_row(const iq_kv_cache *cache, int64_t item, int64_t head, int64_t row);
void iq_kv_cache_store(const iq_kv_cache *cache, char *row, const float *elements);

// An ordinary tensor with the same elements: a new reference, or a copy of a cache.
iq_status *iq_tensor_flatten(iq_tensor *tensor, iq_tensor **out_tensor);
