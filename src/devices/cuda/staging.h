// Pinned memory into which submissions copy their inputs, so that the GPU reads them from there.
// Submitting never calls CUDA: it notes a shortage, and a lane makes up for it after its run.
#pragma once

#include "base/os/thread.h"
#include "devices/cuda/loader.h"

enum {
  // Below this, copying an input again takes less time than starting a transfer for it.
  IQ_GPU_LARGE_INPUT_BYTES = 64 << 10,
  IQ_GPU_MOST_BLOCKS = 32,
};

// It is filled from the front, and starts again when its last holder lets go.
typedef struct iq_gpu_block {
  char *data; // null for a free place
  size_t capacity;
  size_t filled;
  size_t holders; // requests, and lanes whose transfers may still read it
  bool was_used;  // since the last trim
} iq_gpu_block;

// It is zeroed at first, but for the first field. Any thread may use it.
typedef struct iq_gpu_staging {
  iq_gpu_access access;
  iq_mutex lock;
  atomic_size_t shortage; // the bytes of a request that found no room, or 0
  atomic_bool is_resizing;
  iq_gpu_block blocks[IQ_GPU_MOST_BLOCKS];
} iq_gpu_staging;

// The blocks that a lane holds, a bit for each.
typedef uint32_t iq_gpu_holds;

// Null if the size is too small or too large to gain, or if there is no room.
void *iq_gpu_staging_lend(iq_gpu_staging *staging, size_t bytes);
void iq_gpu_staging_take_back(iq_gpu_staging *staging, const void *data);

// Whether the data is in lent memory. If so, that is not lent again until the holds are let go.
bool iq_gpu_staging_hold(iq_gpu_staging *staging, const void *data, iq_gpu_holds *holds);
void iq_gpu_staging_let_go(iq_gpu_staging *staging, iq_gpu_holds *holds);

// Adds a block if there has been a shortage. A failure only leaves it as it was.
void iq_gpu_staging_grow(iq_gpu_staging *staging);

// Frees the blocks that have not been used since the last call.
void iq_gpu_staging_trim(iq_gpu_staging *staging);

// After all requests and lanes have ended.
void iq_gpu_staging_close(iq_gpu_staging *staging);
