#include "tensor/kv_cache.h"

#include <stdlib.h>

#include "base/half.h"
#include "base/memory/buffer.h"
#include "base/sizes.h"
#include "base/status.h"

// Smaller buffers would not count against the memory limit.
enum {
  LEAST_PAGE_BYTES = 32 << 10
};

// It is followed by each head's rows.
typedef struct iq_kv_page {
  _Alignas(IQ_ALIGNMENT) atomic_size_t references;
  _Atomic int64_t taken; // the rows that some cache has
  struct iq_kv_page *previous;
} page;

static int64_t heads_of(const iq_kv_cache *cache) {
  return cache->tensor.view.shape.dims[1];
}

static int64_t size_of(const iq_kv_cache *cache) {
  return cache->tensor.view.shape.dims[3];
}

static size_t page_bytes(const iq_kv_cache *cache) {
  return sizeof(page) + (size_t)(heads_of(cache) * cache->page_rows) * cache->row_bytes;
}

static char *row_in(const iq_kv_cache *cache, page *own, int64_t head, int64_t row) {
  return (char *)(own + 1) + (size_t)(head * cache->page_rows + row) * cache->row_bytes;
}

static page *retain(page *own) {
  if (own) {
    atomic_fetch_add_explicit(&own->references, 1, memory_order_relaxed);
  }
  return own;
}

iq_status *iq_kv_cache_create(const iq_shape *shape, iq_type storage, iq_kv_cache **out_cache) {
  const int64_t batch = shape->dims[0];
  const int64_t size = shape->dims[3];
  int64_t row_bytes = size * (int64_t)iq_type_size(storage);
  if (storage == IQ_U8) {
    row_bytes = iq_round_up(size, 4) + 8 * iq_divide_up(size, IQ_KV_GROUP);
  }
  int64_t rows = iq_round_up(iq_divide_up(LEAST_PAGE_BYTES, iq_max(shape->dims[1] * row_bytes, 1)),
                             IQ_KV_BLOCK_ROWS);
  int64_t pages = iq_divide_up(shape->dims[2], rows);
  iq_kv_cache *cache = malloc(
      sizeof *cache + (size_t)batch * (sizeof(iq_kv_sequence) + (size_t)pages * sizeof(page *)));
  *out_cache = cache;
  if (!cache) {
    return iq_out_of_memory();
  }
  *cache = (iq_kv_cache){{{IQ_F32, *shape, cache}, 1}, storage, rows, (size_t)row_bytes};
  for (int64_t i = 0; i < batch; i++) {
    cache->sequences[i] = (iq_kv_sequence){0, (page **)(cache->sequences + batch) + i * pages};
  }
  return NULL;
}

void iq_kv_cache_free(iq_kv_cache *cache) {
  for (int64_t i = 0; i < cache->tensor.view.shape.dims[0]; i++) {
    const iq_kv_sequence *own = &cache->sequences[i];
    page *last = own->length ? own->pages[(own->length - 1) / cache->page_rows] : NULL;
    while (last && atomic_fetch_sub_explicit(&last->references, 1, memory_order_acq_rel) == 1) {
      page *previous = last->previous;
      iq_buffer_free(last, page_bytes(cache));
      last = previous;
    }
  }
  free(cache);
}

// Adds a page to a sequence of whole pages, and as many rows as it holds of `length`.
static iq_status *add_page(const iq_kv_cache *cache, iq_kv_sequence *own, int64_t length) {
  int64_t index = own->length / cache->page_rows;
  int64_t rows = iq_min(length - own->length, cache->page_rows);
  page *added = iq_buffer_allocate(page_bytes(cache));
  if (!added) {
    return iq_error(IQ_OUT_OF_MEMORY, "no memory for a KV cache of %s",
                    iq_shape_format(&cache->tensor.view.shape).text);
  }
  *added = (page){1, rows, index > 0 ? own->pages[index - 1] : NULL};
  own->pages[index] = added;
  own->length += rows;
  return NULL;
}

iq_status *iq_kv_cache_continue(iq_kv_cache *cache, int64_t item, const iq_kv_sequence *from,
                                int64_t kept, int64_t length) {
  iq_kv_sequence *own = &cache->sequences[item];
  const int64_t whole = kept / cache->page_rows;
  const int64_t rest = kept % cache->page_rows;
  const int64_t rows = iq_min(length - (kept - rest), cache->page_rows);
  page *last = rest > 0 ? from->pages[whole] : NULL;
  bool shares = last && (rows == rest ||
                         atomic_compare_exchange_strong(&last->taken, &(int64_t){rest}, rows));
  if (whole + shares > 0) {
    memcpy(own->pages, from->pages, (size_t)(whole + shares) * sizeof(page *));
    retain(own->pages[whole + shares - 1]);
  }
  own->length = kept - rest + (shares ? rows : 0);
  while (own->length < length) {
    IQ_TRY(add_page(cache, own, length));
  }
  for (int64_t head = 0; last && !shares && head < heads_of(cache); head++) {
    memcpy(row_in(cache, own->pages[whole], head, 0), row_in(cache, last, head, 0),
           (size_t)rest * cache->row_bytes);
  }
  return NULL;
}

char *iq_kv_cache_row(const iq_kv_cache *cache, int64_t item, int64_t head, int64_t row) {
  page *own = cache->sequences[item].pages[row / cache->page_rows];
  return row_in(cache, own, head, row % cache->page_rows);
}

// A group that is not finite becomes NaN.
static void quantize(uint8_t *levels, float parameters[2], const float *elements, int64_t count) {
  float lowest = elements[0];
  float highest = elements[0];
  float poison = 0;
  for (int64_t i = 0; i < count; i++) {
    lowest = elements[i] < lowest ? elements[i] : lowest;
    highest = elements[i] > highest ? elements[i] : highest;
    poison += elements[i] * 0;
  }
  float scale = highest / UINT8_MAX - lowest / UINT8_MAX + poison;
  double factor = scale > 0 ? 1 / (double)scale : 0;
  for (int64_t i = 0; i < count; i++) {
    double level = ((double)elements[i] - lowest) * factor + 0.5;
    levels[i] = (uint8_t)(level < UINT8_MAX ? level : UINT8_MAX);
  }
  parameters[0] = scale;
  parameters[1] = lowest;
}

void iq_kv_cache_store(const iq_kv_cache *cache, char *row, const float *elements) {
  const int64_t size = size_of(cache);
  if (cache->storage == IQ_F32) {
    memcpy(row, elements, cache->row_bytes);
  }
  for (int64_t i = 0; cache->storage == IQ_F16 && i < size; i++) {
    ((uint16_t *)row)[i] = iq_f16_from_float(elements[i]);
  }
  for (int64_t i = 0; cache->storage == IQ_U8 && i < size; i += IQ_KV_GROUP) {
    quantize((uint8_t *)row + i, (float *)(row + iq_round_up(size, 4)) + i / IQ_KV_GROUP * 2,
             elements + i, iq_min(IQ_KV_GROUP, size - i));
  }
}

static float element_of(const iq_kv_cache *cache, const char *row, int64_t index) {
  if (cache->storage != IQ_U8) {
    return (float)iq_load_float(cache->storage, row, index);
  }
  const float *parameters = (const float *)(row + iq_round_up(size_of(cache), 4));
  parameters += index / IQ_KV_GROUP * 2;
  return (float)((uint8_t)row[index] * (double)parameters[0] + parameters[1]);
}

iq_status *iq_tensor_flatten(iq_tensor *tensor, iq_tensor **out_tensor) {
  const iq_kv_cache *cache = iq_kv_cache_of(tensor);
  if (!cache) {
    return iq_tensor_keep(tensor, out_tensor);
  }
  const int64_t *dims = tensor->view.shape.dims;
  IQ_TRY(iq_tensor_create(IQ_F32, 4, dims, out_tensor));
  float *to = (*out_tensor)->view.data;
  for (int64_t matrix = 0; matrix < dims[0] * dims[1]; matrix++) {
    int64_t item = matrix / dims[1];
    for (int64_t row = 0; row < dims[2]; row++) {
      bool is_stored = row < cache->sequences[item].length;
      const char *from = is_stored ? iq_kv_cache_row(cache, item, matrix % dims[1], row) : NULL;
      for (int64_t i = 0; i < dims[3]; i++) {
        *to++ = from ? element_of(cache, from, i) : 0;
      }
    }
  }
  return NULL;
}
