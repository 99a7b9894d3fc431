#include "devices/cuda/staging.h"

#include "base/memory/buffer.h"
#include "base/sizes.h"

enum {
  REQUESTS_PER_BLOCK = 32,
  MOST_BLOCK_BYTES = 64 << 20,
  // Pinned memory cannot be swapped out, so it also takes at most a part of the memory limit.
  MOST_BYTES = 512 << 20,
  PART_OF_LIMIT = 8,
};

_Static_assert(IQ_GPU_MOST_BLOCKS <= 8 * sizeof(iq_gpu_holds), "each block has a bit");

// -1 for other memory. The lock is held.
static int index_of(const iq_gpu_staging *staging, const void *data) {
  for (int i = 0; i < IQ_GPU_MOST_BLOCKS; i++) {
    if ((uintptr_t)data - (uintptr_t)staging->blocks[i].data < staging->blocks[i].capacity) {
      return i;
    }
  }
  return -1;
}

static void drop_holder(iq_gpu_block *block) {
  block->filled = --block->holders ? block->filled : 0;
}

// The fullest that has room, so that the others empty. The lock is held.
static iq_gpu_block *block_for(iq_gpu_staging *staging, size_t bytes) {
  iq_gpu_block *found = NULL;
  for (iq_gpu_block *each = staging->blocks; each < staging->blocks + IQ_GPU_MOST_BLOCKS; each++) {
    if (each->capacity - each->filled >= bytes && (!found || each->filled > found->filled)) {
      found = each;
    }
  }
  return found;
}

void *iq_gpu_staging_lend(iq_gpu_staging *staging, size_t bytes) {
  if (bytes < IQ_GPU_LARGE_INPUT_BYTES || bytes > MOST_BLOCK_BYTES) {
    return NULL;
  }
  bytes = iq_align(bytes);
  iq_mutex_lock(&staging->lock);
  iq_gpu_block *block = block_for(staging, bytes);
  char *data = block ? block->data + block->filled : NULL;
  if (block) {
    block->filled += bytes;
    block->holders++;
    block->was_used = true;
  } else {
    atomic_store(&staging->shortage, bytes);
  }
  iq_mutex_unlock(&staging->lock);
  return data;
}

void iq_gpu_staging_take_back(iq_gpu_staging *staging, const void *data) {
  iq_mutex_lock(&staging->lock);
  drop_holder(&staging->blocks[index_of(staging, data)]);
  iq_mutex_unlock(&staging->lock);
}

bool iq_gpu_staging_hold(iq_gpu_staging *staging, const void *data, iq_gpu_holds *holds) {
  iq_mutex_lock(&staging->lock);
  int index = index_of(staging, data);
  if (index >= 0 && !(*holds >> index & 1)) {
    *holds |= (iq_gpu_holds)1 << index;
    staging->blocks[index].holders++;
  }
  iq_mutex_unlock(&staging->lock);
  return index >= 0;
}

void iq_gpu_staging_let_go(iq_gpu_staging *staging, iq_gpu_holds *holds) {
  if (!*holds) {
    return;
  }
  iq_mutex_lock(&staging->lock);
  for (; *holds; *holds &= *holds - 1) {
    drop_holder(&staging->blocks[__builtin_ctz(*holds)]);
  }
  iq_mutex_unlock(&staging->lock);
}

// A free place, if a block of this capacity stays within the bounds. Only the thread that is
// resizing changes the blocks' memory.
static iq_gpu_block *place_for(iq_gpu_staging *staging, size_t capacity) {
  iq_gpu_block *place = NULL;
  size_t total = capacity;
  for (iq_gpu_block *each = staging->blocks; each < staging->blocks + IQ_GPU_MOST_BLOCKS; each++) {
    total += each->capacity;
    place = place || each->data ? place : each;
  }
  return total <= MOST_BYTES && total <= iq_buffer_limit() / PART_OF_LIMIT ? place : NULL;
}

void iq_gpu_staging_grow(iq_gpu_staging *staging) {
  if (!atomic_load(&staging->shortage) || atomic_exchange(&staging->is_resizing, true)) {
    return;
  }
  size_t bytes = atomic_load(&staging->shortage);
  size_t capacity = (size_t)iq_min((int64_t)bytes * REQUESTS_PER_BLOCK, MOST_BLOCK_BYTES);
  iq_gpu_block *place = capacity ? place_for(staging, capacity) : NULL;
  void *data = NULL;
  if (place &&
      !staging->access.module->allocate(staging->access.gpu, IQ_GPU_PINNED, capacity, &data)) {
    iq_mutex_lock(&staging->lock);
    *place = (iq_gpu_block){data, capacity, .was_used = true};
    iq_mutex_unlock(&staging->lock);
  }
  atomic_store(&staging->shortage, 0);
  atomic_store(&staging->is_resizing, false);
}

static void free_block(const iq_gpu_staging *staging, iq_gpu_block block) {
  if (block.data) {
    staging->access.module->free(staging->access.gpu, IQ_GPU_PINNED, block.data);
  }
}

void iq_gpu_staging_trim(iq_gpu_staging *staging) {
  if (atomic_exchange(&staging->is_resizing, true)) {
    return;
  }
  for (iq_gpu_block *each = staging->blocks; each < staging->blocks + IQ_GPU_MOST_BLOCKS; each++) {
    iq_gpu_block idle = {0};
    iq_mutex_lock(&staging->lock);
    if (!each->was_used && !each->holders) {
      idle = *each;
      *each = (iq_gpu_block){0};
    }
    each->was_used = false;
    iq_mutex_unlock(&staging->lock);
    free_block(staging, idle);
  }
  atomic_store(&staging->is_resizing, false);
}

void iq_gpu_staging_close(iq_gpu_staging *staging) {
  for (int i = 0; i < IQ_GPU_MOST_BLOCKS; i++) {
    free_block(staging, staging->blocks[i]);
  }
}
