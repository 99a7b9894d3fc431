#include "devices/cpu/decoder/cache.h"

#include <inttypes.h>

#include "base/sizes.h"
#include "ops/decoder/cache.h"
#include "ops/support.h"

_Static_assert(IQ_KV_BLOCK_ROWS % IQ_KEY_BLOCK == 0, "a block lies in one page");

static int64_t past_length(const iq_cache *cache) {
  return cache->parts[0].past->shape.dims[2];
}

static bool is_in_place(const iq_cache_part *part) {
  return part->present && part->present == part->past->data;
}

// The rows before the new ones that come from the past.
static int64_t kept_rows(const iq_cache *cache, const iq_cache_part *part, int64_t item) {
  const iq_cache_item *own = &cache->items[item];
  return own->source < 0    ? 0
         : part->past_pages ? iq_min(own->start, part->past_pages->sequences[own->source].length)
                            : iq_min(own->start, past_length(cache));
}

// ---- Opening ----

static iq_status *check_past(const iq_cache *cache, const iq_cache_part *part, bool has_beams) {
  const iq_shape *past = &part->past->shape;
  int64_t batch = has_beams ? cache->parts[0].past->shape.dims[0] : cache->batch;
  iq_shape wanted = {4, {batch, cache->heads, past_length(cache), part->size}};
  if (past->dims[2] == 0 ? wanted.dims[2] != 0 : !iq_shape_equal(past, &wanted)) {
    return iq_error(IQ_INVALID_ARGUMENT, "the KV cache is %s but must be %s",
                    iq_shape_format(past).text, iq_shape_format(&wanted).text);
  }
  return NULL;
}

static iq_status *find_source(const iq_cache *cache, const iq_view *beams, int64_t item) {
  int64_t count = cache->parts[0].past->shape.dims[0];
  int64_t index = beams->data ? iq_view_integer(beams, item) : item;
  bool exists = index >= -count && index < count;
  cache->items[item].source = !exists ? -1 : index < 0 ? index + count : index;
  return exists || cache->site->zeroes_missing_beams || past_length(cache) == 0
             ? NULL
             : iq_index_error(index, count);
}

static iq_status *place_item(iq_cache *cache, const iq_view *operands, int64_t item) {
  const iq_view *places = &operands[IQ_CACHED_PLACES];
  const iq_view *lengths = &operands[IQ_CACHED_LENGTHS];
  iq_cache_item *own = &cache->items[item];
  int64_t place = places->data ? iq_view_integer(places, item) : 0;
  own->start = cache->site->update == IQ_CACHE_CONCAT   ? past_length(cache)
               : cache->site->update == IQ_CACHE_UPDATE ? iq_cache_start(place, cache->count)
                                                        : place;
  IQ_TRY(iq_cache_check_room(own->start, cache->count, cache->length));
  own->visible =
      cache->site->update == IQ_CACHE_SCATTER ? cache->length : own->start + cache->count;
  if (lengths->data) {
    int64_t length = iq_view_integer(lengths, iq_view_count(lengths) > 1 ? item : 0);
    own->visible = iq_min(own->visible, iq_max(length, 0));
  }
  own->reach = cache->length;
  return find_source(cache, &operands[IQ_CACHED_BEAMS], item);
}

static iq_status *open_pages(iq_cache *cache, iq_cache_part *part, const iq_shape *shape,
                             iq_type storage, iq_tensor **out_present) {
  IQ_TRY(iq_kv_cache_create(shape, storage, &part->pages));
  *out_present = &part->pages->tensor;
  for (int64_t item = 0; item < cache->batch; item++) {
    const iq_cache_item *own = &cache->items[item];
    int64_t kept = part->past_pages ? kept_rows(cache, part, item) : 0;
    IQ_TRY(iq_kv_cache_continue(part->pages, item,
                                kept ? &part->past_pages->sequences[own->source] : NULL, kept,
                                own->start + cache->count));
  }
  return NULL;
}

static iq_status *open_present(iq_cache *cache, int index, const iq_decoder_run *own,
                               bool has_beams) {
  iq_cache_part *part = &cache->parts[index];
  const iq_run *run = own->whole;
  const int64_t input = cache->site->pasts[index];
  const int64_t output = cache->site->presents[index];
  const iq_view view = {IQ_F32, {4, {cache->batch, cache->heads, cache->length, part->size}}};
  IQ_TRY(iq_shape_check(&view.shape));
  if (run->carry && run->carry->next_inputs[output] == input &&
      cache->site->update != IQ_CACHE_SCATTER) {
    return open_pages(cache, part, &view.shape, own->storage, &run->outputs[output]);
  }
  if (part->past_pages) {
    return iq_error(IQ_SYSTEM_ERROR, "a KV cache has left its state");
  }
  iq_destination *to = run->destinations ? &run->destinations[output] : NULL;
  if (to && to->view.data && to->view.type == IQ_F32 &&
      iq_shape_equal(&to->view.shape, &view.shape) &&
      (to->input < 0 || (to->input == input && !has_beams))) {
    to->is_written = true;
    part->present = to->view.data;
    return NULL;
  }
  IQ_TRY(iq_tensor_from_view(&view, &run->outputs[output]));
  part->present = run->outputs[output]->view.data;
  return NULL;
}

static iq_status *check_counts(const iq_cache *cache, const iq_view *operands) {
  for (int i = IQ_CACHED_BEAMS; i <= IQ_CACHED_LENGTHS; i++) {
    int64_t count = iq_view_count(&operands[i]);
    bool is_shared = i == IQ_CACHED_ROOM || (i == IQ_CACHED_LENGTHS && count == 1);
    if (operands[i].data && count != (is_shared ? 1 : cache->batch)) {
      return iq_error(IQ_INVALID_ARGUMENT, "there are %" PRId64 " %s for a batch of %" PRId64,
                      count, i == IQ_CACHED_BEAMS ? "beam indices" : "lengths", cache->batch);
    }
  }
  return NULL;
}

iq_status *iq_cache_open(iq_cache *cache, const iq_decoder_run *run, const iq_view *operands) {
  const iq_carry *carry = run->whole->carry;
  const bool has_beams = operands[IQ_CACHED_BEAMS].data;
  for (int i = 0; i < 2; i++) {
    iq_cache_part *part = &cache->parts[i];
    part->past = &run->tensors[cache->site->pasts[i]];
    part->past_pages = carry ? iq_kv_cache_of(carry->held[cache->site->pasts[i]]) : NULL;
    part->past_pages = part->past->data == part->past_pages ? part->past_pages : NULL;
    IQ_TRY(check_past(cache, part, has_beams));
  }
  IQ_TRY(check_counts(cache, operands));
  cache->length = past_length(cache) + (cache->site->update == IQ_CACHE_CONCAT ? cache->count : 0);
  if (cache->site->update == IQ_CACHE_UPDATE) {
    cache->length = iq_max(cache->length, iq_view_integer(&operands[IQ_CACHED_ROOM], 0));
  }
  for (int64_t item = 0; item < cache->batch; item++) {
    IQ_TRY(place_item(cache, operands, item));
  }
  IQ_TRY(open_present(cache, 0, run, has_beams));
  return open_present(cache, 1, run, has_beams);
}

// ---- Rows ----

static char *past_row(const iq_cache *cache, const iq_cache_part *part, int64_t item, int64_t head,
                      int64_t row) {
  int64_t matrix = cache->items[item].source * cache->heads + head;
  return (char *)part->past->data + (matrix * past_length(cache) + row) * part->size * 4;
}

static char *present_row(const iq_cache *cache, const iq_cache_part *part, int64_t item,
                         int64_t head, int64_t row) {
  return part->pages ? iq_kv_cache_row(part->pages, item, head, row)
                     : part->present +
                           ((item * cache->heads + head) * cache->length + row) * part->size * 4;
}

static const char *added_row(const iq_cache_part *part, int64_t item, int64_t head, int64_t index) {
  const ptrdiff_t *strides = part->added_strides;
  return part->added + item * strides[0] + head * strides[1] + index * strides[2];
}

// The rows that attention reads in the past, and copies as it goes.
static int64_t later_rows(const iq_cache *cache, const iq_cache_part *part, int64_t item) {
  if (!cache->copies_later || part->pages || is_in_place(part)) {
    return 0;
  }
  int64_t rows = iq_min(kept_rows(cache, part, item), cache->items[item].visible);
  return rows - rows % IQ_KEY_BLOCK;
}

static void fill_pages(const iq_cache *cache, const iq_cache_part *part, int64_t item,
                       int64_t head) {
  const int64_t start = cache->items[item].start;
  const int64_t kept = kept_rows(cache, part, item);
  for (int64_t row = part->past_pages ? kept : 0; row < start + cache->count; row++) {
    char *to = iq_kv_cache_row(part->pages, item, head, row);
    const char *from = row >= start ? added_row(part, item, head, row - start)
                       : row < kept ? past_row(cache, part, item, head, row)
                                    : NULL;
    if (from) {
      iq_kv_cache_store(part->pages, to, (const float *)from);
    } else {
      memset(to, 0, part->pages->row_bytes);
    }
  }
}

// Those of the rows from `begin` up to `end` that are below `kept` come from the past.
static void copy_or_clear(const iq_cache *cache, const iq_cache_part *part, int64_t item,
                          int64_t head, int64_t begin, int64_t kept, int64_t end) {
  kept = iq_max(kept, begin);
  if (kept > begin) {
    memcpy(present_row(cache, part, item, head, begin), past_row(cache, part, item, head, begin),
           (size_t)((kept - begin) * part->size * 4));
  }
  memset(present_row(cache, part, item, head, kept), 0, (size_t)((end - kept) * part->size * 4));
}

void iq_cache_fill(const iq_cache *cache, int index, int64_t item, int64_t head) {
  const iq_cache_part *part = &cache->parts[index];
  const iq_cache_item *own = &cache->items[item];
  if (part->pages) {
    fill_pages(cache, part, item, head);
    return;
  }
  if (!is_in_place(part)) {
    bool keeps_rest = cache->site->update == IQ_CACHE_SCATTER && own->source >= 0;
    copy_or_clear(cache, part, item, head, later_rows(cache, part, item),
                  kept_rows(cache, part, item), own->start);
    copy_or_clear(cache, part, item, head, own->start + cache->count,
                  keeps_rest ? cache->length : 0, cache->length);
  }
  for (int64_t i = 0; i < cache->count; i++) {
    memcpy(present_row(cache, part, item, head, own->start + i), added_row(part, item, head, i),
           (size_t)part->size * 4);
  }
}

int64_t iq_cache_fill_bytes(const iq_cache *cache) {
  const iq_cache_part *part = &cache->parts[0];
  int64_t rows = part->past_pages || is_in_place(part) || cache->batch == 0
                     ? cache->count
                     : cache->length - later_rows(cache, part, 0);
  return cache->batch * cache->heads * rows * (part->size + cache->parts[1].size) * 4;
}

// Null past the rows that are visible.
static char *block_at(const iq_cache *cache, int index, int64_t item, int64_t head, int64_t row) {
  const iq_cache_part *part = &cache->parts[index];
  return head == cache->heads || row >= cache->items[item].visible ? NULL
         : row < later_rows(cache, part, item) ? past_row(cache, part, item, head, row)
                                               : present_row(cache, part, item, head, row);
}

// The new rows are taken as they were before the cache rounded them.
static void widen_block(const iq_cache *cache, const iq_cache_part *part, int64_t item,
                        int64_t head, int64_t row, iq_key_block from, iq_rows to) {
  const int64_t start = cache->items[item].start;
  const bool is_rounded = part->pages && part->pages->storage != IQ_F32;
  int old = is_rounded ? (int)iq_max(iq_min(start - row, from.count), 0) : 0;
  cache->kernels->widen(to, from.rows, old, part->size,
                        is_rounded && part->pages->storage == IQ_U8 ? IQ_KV_GROUP : 0);
  for (int i = old; i < from.count; i++) {
    // NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): a block with rows has data
    memcpy(to.data + i * to.stride,
           is_rounded ? added_row(part, item, head, row + i - start)
                      : from.rows.data + i * from.rows.stride,
           (size_t)part->size * 4);
  }
}

static ptrdiff_t row_bytes(const iq_cache_part *part) {
  return part->pages ? (ptrdiff_t)part->pages->row_bytes : part->size * 4;
}

// The next block's keys and values are fetched in halves, a quarter of each while the keys are
// scored and a quarter while the values are weighed.
static void look_ahead(const iq_cache *cache, int index, int64_t item, int64_t head, int64_t row,
                       iq_key_block *block) {
  const bool is_last = row + IQ_KEY_BLOCK >= cache->items[item].visible;
  for (int i = 0; i < 2; i++) {
    const char *next = block_at(cache, i, item, head + is_last, is_last ? 0 : row + IQ_KEY_BLOCK);
    block->ahead_bytes = next ? IQ_KEY_BLOCK / 4 * row_bytes(&cache->parts[i]) : 0;
    block->ahead[2 * i] = (next ? next : block->rows.data) + index * block->ahead_bytes;
    block->ahead[2 * i + 1] = block->ahead[2 * i] + 2 * block->ahead_bytes;
  }
}

iq_key_block iq_cache_read(const iq_cache *cache, int index, int64_t item, int64_t head,
                           int64_t row, char *spare) {
  const iq_cache_part *part = &cache->parts[index];
  const iq_cache_item *own = &cache->items[item];
  const int count = (int)iq_min(IQ_KEY_BLOCK, own->reach - row);
  iq_key_block block = {{block_at(cache, index, item, head, row), row_bytes(part)},
                        (int)iq_max(iq_min(count, own->visible - row), 0)};
  if (block.count < count || (part->pages && part->pages->storage != IQ_F32)) {
    iq_rows to = {spare, (ptrdiff_t)iq_align((size_t)part->size * 4)};
    widen_block(cache, part, item, head, row, block, to);
    memset(spare + block.count * to.stride, 0, (size_t)((count - block.count) * to.stride));
    block = (iq_key_block){to, count};
  }
  look_ahead(cache, index, item, head, row, &block);
  return block;
}

void iq_cache_pass_on(const iq_cache *cache, int index, int64_t item, int64_t head, int64_t row) {
  const iq_cache_part *part = &cache->parts[index];
  if (row < later_rows(cache, part, item)) {
    cache->kernels->stream(present_row(cache, part, item, head, row),
                           past_row(cache, part, item, head, row),
                           (size_t)(IQ_KEY_BLOCK * part->size * 4));
  }
}
