#include "devices/cpu/decoder/attend.h"

#include <float.h>
#include <math.h>

#include "base/sizes.h"
#include "devices/cpu/ops/key_span.h"

enum {
  TRIMMED_KEYS = 12
};

typedef struct query {
  const float *elements;
  float *output;
  const char *mask; // these two may be null
  const char *kept;
  int64_t first; // the keys that are not masked by their position
  int64_t end;
} query;

typedef struct tile {
  const iq_attending *all;
  int64_t item; // of the cache
  int64_t head;
  iq_query_tile state;
  ptrdiff_t query_stride; // these two are among the scores
  ptrdiff_t key_stride;
  bool may_skip;
  float negligible; // a key whose mask is below this has no weight for any of the queries
  int64_t any[2]; // the first and the end of the keys that any query's bounds hold, and that all do
  int64_t each[2];
  query queries[IQ_MOST_TILE_QUERIES];
  int mask_count;
  const query *masks[IQ_MOST_TILE_QUERIES]; // the heads of one token mostly share theirs
} tile;

static char *row_of(const iq_query_rows *rows, int64_t item, int64_t head, int64_t token) {
  return rows->data + item * rows->strides[0] + head * rows->strides[1] + token * rows->strides[2];
}

static char *row_if_any(const iq_query_rows *rows, int64_t item, int64_t head, int64_t token) {
  return rows->data ? row_of(rows, item, head, token) : NULL;
}

static int64_t bound_of(const iq_attending *all, int which, int64_t item, int64_t head,
                        int64_t token) {
  const int64_t *bound = (const int64_t *)row_if_any(&all->bounds[which], item, head, token);
  int64_t end = all->cache.site->is_padded && all->mask.data
                    ? iq_min(all->mask.columns, all->cache.length)
                    : all->cache.length;
  return bound ? iq_max(iq_min(*bound, end), 0) : which ? end : 0;
}

static query query_at(const iq_attending *all, iq_tile_place place, int64_t index) {
  int64_t token = (place.first + index) / all->group;
  int64_t head = place.head * all->group + (place.first + index) % all->group;
  return (query){(const float *)row_of(&all->queries, place.item, head, token),
                 (float *)row_of(&all->output, place.item, head, token),
                 row_if_any(&all->mask, place.item, head, token),
                 row_if_any(&all->kept, place.item, head, token),
                 bound_of(all, 0, place.item, head, token),
                 bound_of(all, 1, place.item, head, token)};
}

int64_t iq_attend_reach(const iq_attending *all, int64_t item) {
  const iq_query_rows *ends = &all->bounds[1];
  int64_t reach = 0;
  for (int64_t head = 0; head < (ends->strides[1] ? all->cache.heads * all->group : 1); head++) {
    for (int64_t token = 0; token < (ends->strides[2] ? all->tokens : 1); token++) {
      reach = iq_max(reach, bound_of(all, 1, item, head, token));
    }
  }
  return reach;
}

static int64_t cache_item(const iq_attending *all, int64_t item) {
  return all->cache.batch == 1 ? 0 : item;
}

static float mask_score(const iq_attending *all, const query *own, int64_t key, float score) {
  score = !own->kept || own->kept[key * all->kept.strides[3]] ? score : 0;
  if (key < own->first || key >= own->end) {
    return score - INFINITY;
  }
  return own->mask ? score + *(const float *)(own->mask + key * all->mask.strides[3]) : score;
}

// ---- The plain way, for a query that meets a NaN, an infinity or only masked keys ----

static float plain_score(const iq_attending *all, const query *own, const iq_key_block *keys,
                         int64_t row, int index) {
  const float *key = (const float *)(keys->rows.data + index * keys->rows.stride);
  double sum = 0;
  for (int64_t i = 0; i < all->cache.parts[0].size; i++) {
    sum += (double)own->elements[i] * key[i];
  }
  return mask_score(all, own, row + index, (float)(sum * all->cache.site->scale));
}

static void attend_plainly(const iq_attending *all, iq_tile_place place, const query *own,
                           char *scratch) {
  const iq_cache *cache = &all->cache;
  const int64_t item = cache_item(all, place.item);
  const int64_t size = cache->parts[1].size;
  char *spare = scratch + iq_align((size_t)size * sizeof(double));
  double *totals = memset(scratch, 0, (size_t)size * sizeof *totals);
  float largest = -INFINITY;
  for (int64_t row = 0; row < cache->items[item].reach; row += IQ_KEY_BLOCK) {
    iq_key_block keys = iq_cache_read(cache, 0, item, place.head, row, spare);
    for (int i = 0; i < keys.count; i++) {
      float score = plain_score(all, own, &keys, row, i);
      largest = isnan(score) || score > largest ? score : largest;
    }
  }
  bool is_zeroed = !isfinite(largest) && (cache->length == 0 || cache->site->zero_nan_rows ||
                                          (largest < 0 && cache->site->zero_masked_rows));
  double sum = 0;
  for (int64_t row = 0; row < cache->items[item].reach; row += IQ_KEY_BLOCK) {
    float weights[IQ_KEY_BLOCK];
    iq_key_block block = iq_cache_read(cache, 0, item, place.head, row, spare);
    for (int i = 0; i < block.count; i++) {
      weights[i] = is_zeroed ? 0 : expf(plain_score(all, own, &block, row, i) - largest);
      sum += weights[i];
    }
    int count = block.count;
    block = iq_cache_read(cache, 1, item, place.head, row, spare);
    for (int i = 0; i < count; i++) {
      const float *value = (const float *)(block.rows.data + i * block.rows.stride);
      for (int64_t j = 0; j < size; j++) {
        totals[j] += (double)weights[i] * value[j];
      }
    }
  }
  for (int64_t j = 0; j < size; j++) {
    own->output[j] = (float)(is_zeroed ? totals[j] : totals[j] / sum);
  }
}

// ---- Finishing ----

// False unless the result is finite.
static bool divide(float *restrict to, const float *restrict totals, ptrdiff_t step, int64_t size,
                   float sum) {
  const float factor = 1 / sum;
  int is_finite = sum > 0 && sum <= FLT_MAX;
  for (int64_t i = 0; i < size; i++) {
    to[i] = totals[i * step] * factor;
    is_finite &= fabsf(to[i]) <= FLT_MAX;
  }
  return is_finite;
}

void iq_attend_finish(const iq_attending *all, iq_tile_place place, float *partials, int64_t count,
                      char *scratch) {
  const query own = query_at(all, place, 0);
  const int64_t floats = iq_partial_floats(all->cache.parts[1].size);
  float largest = -INFINITY;
  for (int64_t i = 0; i < count; i++) {
    largest = fmaxf(largest, partials[i * floats]);
  }
  for (int64_t i = 0; count > 1 && i < count; i++) {
    const float *part = partials + i * floats;
    const float factor = expf(part[0] - largest);
    for (int64_t j = 1; j < floats; j++) {
      partials[j] = (i > 0 ? partials[j] : 0) + part[j] * factor;
    }
  }
  if (!divide(own.output, partials + 2, 1, floats - 2, partials[1])) {
    attend_plainly(all, place, &own, scratch);
  }
}

// ---- A tile ----

static size_t tile_floats(int64_t size, int queries) {
  return iq_align((size_t)size * 4) / 4 * (size_t)queries;
}

size_t iq_attend_scratch_bytes(int64_t key_size, int64_t value_size, int tile_queries) {
  size_t floats = tile_floats(key_size, tile_queries) + tile_floats(value_size, tile_queries) +
                  tile_floats(IQ_KEY_BLOCK, tile_queries) + 2 * IQ_MOST_TILE_QUERIES;
  return 4 * floats + iq_align((size_t)value_size * sizeof(double)) +
         iq_cache_spare_bytes(iq_max(key_size, value_size));
}

// Returns the scratch that is left.
static char *start_tile(tile *at, iq_tile_place place, char *scratch) {
  const iq_attending *all = at->all;
  const int room = all->tile_queries;
  iq_query_tile *state = &at->state;
  *state = (iq_query_tile){(int)iq_min(room, all->tokens * all->group - place.first),
                           all->cache.parts[0].size, all->cache.parts[1].size,
                           (float)all->cache.site->scale, (float *)scratch};
  state->totals = state->queries + tile_floats(state->key_size, room);
  state->sums = state->totals + tile_floats(state->value_size, room);
  state->largest = state->sums + IQ_MOST_TILE_QUERIES;
  state->scores = state->largest + IQ_MOST_TILE_QUERIES;
  memset(scratch, 0, (size_t)((char *)state->largest - scratch));
  for (int i = 0; i < room; i++) {
    state->largest[i] = -INFINITY;
  }
  at->query_stride = all->uses_panels ? 1 : IQ_KEY_BLOCK;
  at->key_stride = all->uses_panels ? room : 1;
  const int64_t padded = iq_round_up(state->key_size, all->kernels->simd_width);
  for (int i = 0; i < state->count; i++) {
    const query *own = &at->queries[i];
    at->queries[i] = query_at(all, place, i);
    for (int64_t j = 0; all->uses_panels && j < state->key_size; j++) {
      state->queries[j * room + i] = own->elements[j];
    }
    if (!all->uses_panels) {
      memcpy(state->queries + i * padded, own->elements, (size_t)state->key_size * 4);
    }
  }
  return (char *)(state->scores + tile_floats(IQ_KEY_BLOCK, room));
}

static void survey_queries(tile *at) {
  at->any[0] = at->each[1] = INT64_MAX;
  at->any[1] = at->each[0] = 0;
  at->mask_count = 0;
  for (const query *own = at->queries; own < at->queries + at->state.count; own++) {
    at->any[0] = iq_min(at->any[0], own->first);
    at->any[1] = iq_max(at->any[1], own->end);
    at->each[0] = iq_max(at->each[0], own->first);
    at->each[1] = iq_min(at->each[1], own->end);
    if (own->mask && (own == at->queries || own->mask != own[-1].mask ||
                      own->first != own[-1].first || own->end != own[-1].end)) {
      at->masks[at->mask_count++] = own;
    }
  }
}

// Widens the range to hold the mask of the keys from `begin` up to `end` that the query may see.
static void measure_mask(const iq_attending *all, const query *own, int64_t begin, int64_t end,
                         float range[2]) {
  begin = iq_max(begin, own->first);
  int64_t count = iq_min(end, own->end) - begin;
  if (count > 0) {
    const ptrdiff_t step = all->mask.strides[3];
    all->cache.kernels->measure(range, (const float *)(own->mask + begin * step), step ? count : 1);
  }
}

static void find_negligible(tile *at) {
  const iq_attending *all = at->all;
  at->may_skip = all->longest_keys;
  if (!at->may_skip) {
    return;
  }
  float longest = 0;
  for (const query *own = at->queries; own < at->queries + at->state.count; own++) {
    iq_rows row = {(char *)own->elements};
    float squares = all->cache.kernels->longest(row, 1, at->state.key_size);
    longest = squares > longest ? squares : longest;
  }
  float least = at->mask_count ? INFINITY : 0;
  for (int i = 0; i < at->mask_count; i++) {
    float range[2] = {INFINITY, -INFINITY};
    measure_mask(all, at->masks[i], 0, INT64_MAX, range);
    least = fminf(least, isfinite(range[1]) ? range[1] : -INFINITY);
  }
  float spread = 2 * sqrtf(longest) * all->longest_keys[at->item * all->cache.heads + at->head] *
                 fabsf(at->state.scale);
  at->may_skip = spread <= FLT_MAX;
  at->negligible = iq_negligible_mask(least, spread);
}

typedef enum block_kind {
  SKIPPED,
  OPEN,
  MASKED,
} block_kind;

static block_kind classify(const tile *at, int64_t begin, int64_t end) {
  if (at->may_skip && (end <= at->any[0] || begin >= at->any[1])) {
    return SKIPPED;
  }
  float range[2] = {at->mask_count ? INFINITY : 0, at->mask_count ? -INFINITY : 0};
  for (int i = 0; i < at->mask_count; i++) {
    measure_mask(at->all, at->masks[i], begin, end, range);
  }
  if (at->may_skip && (range[1] < at->negligible || range[1] == -INFINITY)) {
    return SKIPPED;
  }
  bool is_within = !at->all->kept.data && at->each[0] <= begin && end <= at->each[1];
  return is_within && range[0] == 0 && range[1] == 0 ? OPEN : MASKED;
}

// How many of a masked block's keys are needed. On a causal mask's diagonal that is about half.
static int count_needed(const tile *at, int64_t row, int count) {
  int needed = (count - 1) / TRIMMED_KEYS * TRIMMED_KEYS;
  while (at->may_skip && needed > 0 && classify(at, row + needed, row + count) == SKIPPED) {
    count = needed;
    needed -= TRIMMED_KEYS;
  }
  return count;
}

static void mask_block(const tile *at, int64_t row, int count) {
  const iq_attending *all = at->all;
  const ptrdiff_t step = at->key_stride;
  const ptrdiff_t mask_step = all->mask.strides[3];
  for (int i = 0; i < at->state.count; i++) {
    const query own = at->queries[i];
    float *restrict scores = at->state.scores + i * at->query_stride;
    for (int64_t key = 0; own.kept && key < count; key++) {
      scores[key * step] = own.kept[(row + key) * all->kept.strides[3]] ? scores[key * step] : 0;
    }
    const int64_t first = iq_min(iq_max(own.first - row, 0), count);
    const int64_t end = iq_min(iq_max(own.end - row, first), count);
    for (int64_t key = 0; key < first; key++) {
      scores[key * step] -= INFINITY;
    }
    for (int64_t key = first; own.mask && key < end; key++) {
      scores[key * step] += *(const float *)(own.mask + (row + key) * mask_step);
    }
    for (int64_t key = end; key < count; key++) {
      scores[key * step] -= INFINITY;
    }
  }
}

static void end_tile(const tile *at, iq_tile_place place, float *partials, ptrdiff_t stride,
                     char *spare) {
  const iq_attending *all = at->all;
  const iq_query_tile *state = &at->state;
  const iq_cache_site *site = all->cache.site;
  const int64_t size = state->value_size;
  const ptrdiff_t step = all->uses_panels ? all->tile_queries : 1;
  const ptrdiff_t gap = all->uses_panels ? 1 : iq_round_up(size, all->kernels->simd_width);
  for (int i = 0; i < state->count; i++) {
    const float *totals = state->totals + i * gap;
    float *output = at->queries[i].output;
    if (partials) {
      float *own = partials + i * stride;
      own[0] = state->largest[i];
      own[1] = state->sums[i];
      for (int64_t j = 0; j < size; j++) {
        own[2 + j] = totals[j * step];
      }
    } else if (state->sums[i] == 0 && at->may_skip &&
               (site->zero_masked_rows || site->zero_nan_rows)) {
      memset(output, 0, (size_t)size * 4);
    } else if (!divide(output, totals, step, size, state->sums[i])) {
      attend_plainly(all, place, &at->queries[i], spare);
    }
  }
}

void iq_attend(const iq_attending *all, iq_tile_place place, int64_t begin, int64_t end,
               float *partials, ptrdiff_t stride, char *scratch) {
  const iq_cache *cache = &all->cache;
  const iq_attention_form *form = all->uses_panels ? &cache->kernels->panel : &cache->kernels->few;
  tile at;
  at.all = all;
  at.item = cache_item(all, place.item);
  at.head = place.head;
  char *spare = start_tile(&at, place, scratch);
  survey_queries(&at);
  find_negligible(&at);
  const bool passes_on = place.first == 0 && place.item == at.item;
  for (int64_t row = begin; row < end; row += IQ_KEY_BLOCK) {
    int count = (int)iq_min(IQ_KEY_BLOCK, end - row);
    block_kind kind = classify(&at, row, row + count);
    count = kind == MASKED ? count_needed(&at, row, count) : count;
    for (int part = 0; kind != SKIPPED && part < 2; part++) {
      iq_key_block block = iq_cache_read(cache, part, at.item, at.head, row, spare);
      block.count = count;
      (part ? form->weigh : form->score)(&at.state, &block);
      if (part == 0 && kind == MASKED) {
        mask_block(&at, row, block.count);
      }
      if (passes_on) {
        iq_cache_pass_on(cache, part, at.item, at.head, row);
      }
    }
  }
  end_tile(&at, place, partials, stride, spare);
}
