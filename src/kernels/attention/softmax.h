// What the two forms of attention share.
#pragma once

#include <math.h>

#include "kernels/attention.h"
#include "kernels/functions.h"

void KERNEL(score_few)(const iq_query_tile *tile, const iq_key_block *keys);
void KERNEL(weigh_few)(const iq_query_tile *tile, const iq_key_block *values);
void KERNEL(score_panel)(const iq_query_tile *tile, const iq_key_block *keys);
void KERNEL(weigh_panel)(const iq_query_tile *tile, const iq_key_block *values);

// What is taken from the scores before they are raised. While all are masked, that is nothing.
IQ_INLINE vf offset_for(vf largest) {
  return v_select(largest == -INFINITY, v_splat(0), largest);
}

typedef struct fetcher {
  const char *ahead[IQ_FETCHED_STREAMS];
  ptrdiff_t done;
  ptrdiff_t step;
} fetcher;

// For a pass that fetches `times` times, or one that is to fetch nothing new.
IQ_INLINE fetcher start_fetching(const iq_key_block *block, int64_t times, bool fetches) {
  fetcher own = {.step = fetches ? iq_min(block->ahead_bytes / iq_max(times, 1), IQ_ALIGNMENT) : 0};
  memcpy(own.ahead, block->ahead, sizeof own.ahead);
  return own;
}

IQ_INLINE void fetch(fetcher *own) {
  IQ_UNROLL
  for (int i = 0; i < IQ_FETCHED_STREAMS; i++) {
    __builtin_prefetch(own->ahead[i] + own->done);
  }
  own->done += own->step;
}
