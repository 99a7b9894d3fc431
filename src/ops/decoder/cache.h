// The rules for adding rows to a KV cache.
#pragma once

#include "graph/op.h"

// Where inferq.CacheUpdate puts `count` new rows. A sequence with fewer is padded at its end.
static inline int64_t iq_cache_start(int64_t length, int64_t count) {
  return length > count ? length - count : 0;
}

iq_status *iq_cache_check_room(int64_t start, int64_t count, int64_t room);
