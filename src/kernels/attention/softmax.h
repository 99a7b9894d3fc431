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

IQ_INLINE void prefetch_bytes(const char *from, int64_t bytes) {
  IQ_UNROLL
  for (int64_t i = 0; i < bytes; i += IQ_ALIGNMENT) {
    __builtin_prefetch(from + i);
  }
}
