// Attention together with the update of its KV cache, whose past is an input of the model and whose
// present is an output. The node has neither as an operand: its step finds them in the run, so its
// shapes do not depend on the cache's length.
#pragma once

#include "graph/graph.h"

// It is in no family, because no file may name it.
extern const iq_op iq_cached_attention_op;

// Its inputs. All but the first three may be left out.
enum {
  IQ_CACHED_QUERIES, // [batch, heads, count, size]
  IQ_CACHED_KEYS,    // the new ones, whose heads may each serve several of the queries'
  IQ_CACHED_VALUES,
  IQ_CACHED_MASK, // these two are inferq.Attention's
  IQ_CACHED_KEPT,
  IQ_CACHED_FIRST, // for each query: minus infinity is added to the scores outside these keys
  IQ_CACHED_END,
  IQ_CACHED_BEAMS,   // the item of the past that each item continues
  IQ_CACHED_PLACES,  // inferq.CacheUpdate's lengths, or TensorScatter's indices
  IQ_CACHED_ROOM,    // inferq.CacheUpdate's
  IQ_CACHED_LENGTHS, // for each item: the keys and values from here on count as zeros
  IQ_CACHED_INPUT_COUNT,
};

typedef enum iq_cache_update {
  IQ_CACHE_CONCAT,
  IQ_CACHE_UPDATE,
  IQ_CACHE_SCATTER,
} iq_cache_update;

// The node's one attribute. Pairs are for the keys and the values, or for the mask and the kept.
typedef struct iq_cache_site {
  int64_t update;
  int64_t pasts[2];    // among the model's inputs
  int64_t presents[2]; // among its outputs
  int64_t late[2];     // among the run's tensors, for a mask that is not an operand; else -1
  int64_t is_cut[2];   // the mask may have too many columns
  int64_t is_padded;   // or too few, and then masks the other keys
  int64_t zeroes_missing_beams;
  int64_t zero_masked_rows;
  int64_t zero_nan_rows;
  double scale;
} iq_cache_site;

static inline iq_cache_site *iq_cache_site_of(const iq_node *node) {
  return (iq_cache_site *)node->attributes.items[0].data;
}

// Replaces each inferq.Attention that reads a cache. The nodes that updated and repeated the cache
// stay, for the output and for any Shape that reads them, but nothing else needs their elements.
// `start`, if any, computes the variables' first values from the same inputs.
iq_status *iq_fuse_cached_attention(iq_graph *graph, const iq_graph *start);

// Whether a graph's output is one that an attention may turn out to read as its cache.
bool iq_may_be_a_cache(const iq_value *value);
bool iq_may_have_caches(const iq_graph *graph);
