// The step of inferq.CachedAttention. Its action is bound once for any length of the cache, and
// shares out its work only when it runs.
#include <math.h>

#include "devices/cpu/decoder/attend.h"
#include "devices/cpu/exec/action.h"
#include "devices/cpu/lower.h"
#include "ops/infer.h"

enum {
  // Up to this many new tokens, threads share the keys of a head, and not only its queries.
  MOST_DECODED_TOKENS = 4,
  // The keys are cut by their number alone, so that the bits do not depend on the threads.
  MOST_STRETCHES = 16,
  STRETCH_BLOCKS = 4,
  // What one core reads from memory.
  BYTES_PER_CYCLE = 4,
};

// A small operand, which is dense.
typedef struct operand {
  iq_place place;
  iq_type type; // none if it is left out
  int rank;
  int64_t dims[4];
} operand;

typedef struct step_action {
  iq_action base;
  const iq_cache_site *site;
  iq_strided tensors[IQ_CACHED_VALUES + 1];
  iq_strided output;
  operand operands[IQ_CACHED_INPUT_COUNT];
  iq_place items;
  iq_place sums; // the partials when decoding, and otherwise the longest keys
  int tile_queries;
  int threads;
} step_action;

// One of the step's three parts.
typedef struct phase {
  iq_action base;
  const iq_attending *all;
  int64_t tiles;
  int64_t stretches; // the most that any item has
  float *partials;   // null unless decoding
} phase;

static int64_t count_blocks(const iq_attending *all, int64_t item) {
  return iq_divide_up(all->cache.items[all->cache.batch == 1 ? 0 : item].reach, IQ_KEY_BLOCK);
}

// An even number, since a model may have one head or three for two cores.
static int64_t count_stretches(int64_t blocks) {
  return blocks < 2 ? 1 : iq_min(2 * iq_divide_up(blocks, 2 * STRETCH_BLOCKS), MOST_STRETCHES);
}

static float longest_key(const iq_cache *cache, int64_t item, int64_t head, char *spare) {
  float most[2] = {0};
  for (int64_t row = 0; row < cache->items[item].reach; row += IQ_KEY_BLOCK) {
    for (int part = 0; part < 2; part++) {
      iq_key_block block = iq_cache_read(cache, part, item, head, row, spare);
      most[part] = fmaxf(most[part],
                         cache->kernels->longest(block.rows, block.count, cache->parts[part].size));
    }
  }
  return isfinite(most[1]) ? sqrtf(most[0]) : INFINITY;
}

// A unit is a head of the cache.
static void fill(const iq_task *task, int64_t begin, int64_t end) {
  const iq_attending *all = ((const phase *)task->action)->all;
  const iq_cache *cache = &all->cache;
  for (int64_t unit = begin; unit < end; unit++) {
    iq_cache_fill(cache, 0, unit / cache->heads, unit % cache->heads);
    iq_cache_fill(cache, 1, unit / cache->heads, unit % cache->heads);
    if (all->longest_keys) {
      all->longest_keys[unit] =
          longest_key(cache, unit / cache->heads, unit % cache->heads, task->scratch);
    }
  }
}

static float *partials_of(const phase *own, iq_tile_place place) {
  const iq_attending *all = own->all;
  int64_t query = (place.item * all->cache.heads + place.head) * all->tokens * all->group;
  return own->partials +
         (query + place.first) * own->stretches * iq_partial_floats(all->cache.parts[1].size);
}

// A unit is a stretch of keys for one tile. Tiles that read the same rows of a mask are adjacent.
static void attend(const iq_task *task, int64_t begin, int64_t end) {
  const phase *own = (const phase *)task->action;
  const iq_attending *all = own->all;
  const int64_t floats = iq_partial_floats(all->cache.parts[1].size);
  for (int64_t unit = begin; unit < end; unit++) {
    int64_t stretch = unit % own->stretches;
    int64_t tile = unit / own->stretches / all->cache.heads;
    iq_tile_place place = {tile / own->tiles, unit / own->stretches % all->cache.heads,
                           tile % own->tiles * all->tile_queries};
    int64_t reach = all->cache.items[all->cache.batch == 1 ? 0 : place.item].reach;
    int64_t blocks = count_blocks(all, place.item);
    int64_t stretches = own->partials ? count_stretches(blocks) : 1;
    if (stretch < stretches) {
      iq_attend(all, place, iq_share_start(blocks, stretches, stretch) * IQ_KEY_BLOCK,
                iq_min(iq_share_start(blocks, stretches, stretch + 1) * IQ_KEY_BLOCK, reach),
                own->partials ? partials_of(own, place) + stretch * floats : NULL,
                own->stretches * floats, task->scratch);
    }
  }
}

// A unit is a query.
static void finish(const iq_task *task, int64_t begin, int64_t end) {
  const phase *own = (const phase *)task->action;
  const iq_attending *all = own->all;
  const int64_t queries = all->tokens * all->group;
  for (int64_t unit = begin; unit < end; unit++) {
    iq_tile_place place = {unit / queries / all->cache.heads, unit / queries % all->cache.heads,
                           unit % queries};
    iq_attend_finish(all, place, partials_of(own, place),
                     count_stretches(count_blocks(all, place.item)), task->scratch);
  }
}

// False if the run has been stopped.
static bool run_phase(const iq_task *task, phase *own, iq_work *work, int64_t units,
                      double cycles) {
  const step_action *action = (const step_action *)task->action;
  own->base.work = work;
  own->base.units = units;
  own->base.cycles = (int64_t)fmin(cycles, (double)IQ_MAX_ELEMENTS);
  if (units > 0) {
    iq_share_out((const iq_action *[]){&own->base}, &task->frame, 1, action->threads);
  }
  return atomic_load_explicit(&task->frame->stopped, memory_order_relaxed) == IQ_OK;
}

static void run_phases(const iq_task *task, iq_attending *all) {
  const step_action *action = (const step_action *)task->action;
  const iq_cache *cache = &all->cache;
  const int64_t queries = all->tokens * all->group;
  float *sums = (float *)iq_address(task->frame, action->sums);
  phase own = {action->base, all, iq_divide_up(queries, all->tile_queries), 1};
  double rows = 0;
  for (int64_t item = 0; item < all->batch; item++) {
    rows += (double)(count_blocks(all, item) * IQ_KEY_BLOCK * cache->heads);
    own.stretches = iq_max(own.stretches, count_stretches(count_blocks(all, item)));
  }
  const bool decodes = all->tokens <= MOST_DECODED_TOKENS;
  own.partials = decodes ? sums : NULL;
  own.stretches = decodes ? own.stretches : 1;
  all->longest_keys = decodes ? NULL : sums;
  const double elements = rows * (double)(cache->parts[0].size + cache->parts[1].size);
  const int64_t matrices = all->batch * cache->heads;
  (void)(run_phase(task, &own, fill, cache->batch * cache->heads,
                   (double)iq_cache_fill_bytes(cache) / BYTES_PER_CYCLE +
                       (decodes ? 0 : elements)) &&
         run_phase(task, &own, attend, matrices * own.tiles * own.stretches,
                   elements *
                       (4.0 / BYTES_PER_CYCLE + (double)queries / all->kernels->simd_width)) &&
         run_phase(task, &own, finish, decodes ? matrices * queries : 0,
                   (double)(matrices * queries * own.stretches * cache->parts[1].size) / 4));
}

static iq_query_rows rows_of(const iq_frame *frame, const iq_strided *tensor) {
  const ptrdiff_t *strides = tensor->strides;
  return (iq_query_rows){iq_address(frame, tensor->place),
                         {tensor->shape.dims[0] > 1 ? strides[0] : 0, strides[1], strides[2]}};
}

// Any number of columns will do.
static iq_status *broadcast(const iq_view *view, const iq_shape *scores, iq_query_rows *out_rows) {
  *out_rows = (iq_query_rows){view->data, .columns = 1};
  ptrdiff_t stride = (ptrdiff_t)iq_type_size(view->type);
  for (int back = 1; view->data && back <= view->shape.rank; back++) {
    int64_t size = view->shape.dims[view->shape.rank - back];
    if (back > 1 && size != 1 && size != scores->dims[4 - back]) {
      return iq_error(IQ_INVALID_ARGUMENT, "the mask %s does not suit the scores %s",
                      iq_shape_format(&view->shape).text, iq_shape_format(scores).text);
    }
    out_rows->strides[4 - back] = size == 1 ? 0 : stride;
    out_rows->columns = back == 1 ? size : out_rows->columns;
    stride *= size;
  }
  return NULL;
}

static iq_status *take_masks(iq_attending *all, const iq_view *operands) {
  const iq_cache *cache = &all->cache;
  const iq_shape scores = {4, {all->batch, cache->heads * all->group, all->tokens, cache->length}};
  for (int i = 0; i < 2; i++) {
    iq_query_rows *mask = i ? &all->kept : &all->mask;
    IQ_TRY(broadcast(&operands[IQ_CACHED_MASK + i], &scores, mask));
    IQ_TRY(broadcast(&operands[IQ_CACHED_FIRST + i], &scores, &all->bounds[i]));
    bool fits = mask->columns > cache->length
                    ? cache->site->is_cut[i]
                    : mask->columns == cache->length || (i == 0 && cache->site->is_padded);
    if (!fits && mask->columns != 1) {
      return iq_error(IQ_INVALID_ARGUMENT, "the mask %s does not suit the scores %s",
                      iq_shape_format(&operands[IQ_CACHED_MASK + i].shape).text,
                      iq_shape_format(&scores).text);
    }
  }
  for (int64_t item = 0; all->batch == cache->batch && item < all->batch; item++) {
    iq_cache_item *own = &cache->items[item];
    own->reach = iq_max(own->visible, all->tokens ? iq_attend_reach(all, item) : 0);
  }
  return NULL;
}

static void find_operands(const step_action *action, const iq_frame *frame,
                          const iq_decoder_run *run, iq_view *out_operands) {
  for (int i = IQ_CACHED_MASK; i < IQ_CACHED_INPUT_COUNT; i++) {
    const operand *own = &action->operands[i];
    out_operands[i].type = own->type;
    out_operands[i].shape.rank = own->rank;
    memcpy(out_operands[i].shape.dims, own->dims, sizeof own->dims);
    out_operands[i].data = own->type ? iq_address(frame, own->place) : NULL;
    if (i <= IQ_CACHED_KEPT && action->site->late[i - IQ_CACHED_MASK] >= 0) {
      out_operands[i] = run->tensors[action->site->late[i - IQ_CACHED_MASK]];
    }
  }
}

static void work(const iq_task *task, int64_t begin, int64_t end) {
  (void)begin, (void)end;
  const step_action *action = (const step_action *)task->action;
  const iq_frame *frame = task->frame;
  const iq_decoder_run *run = IQ_CONTAINER_OF(frame->run, const iq_decoder_run, body);
  const int64_t *keys = action->tensors[IQ_CACHED_KEYS].shape.dims;
  const int64_t *output = action->output.shape.dims;
  iq_attending all = {
      {action->site, frame->kernels->attention, keys[0], keys[1], keys[2],
       output[2] <= MOST_DECODED_TOKENS && iq_shape_product(&action->output.shape, 0, 3) > 0,
       (iq_cache_item *)iq_address(frame, action->items)},
      frame->kernels,
      rows_of(frame, &action->tensors[IQ_CACHED_QUERIES]),
      rows_of(frame, &action->output),
      .batch = output[0],
      .tokens = output[2],
      .group = output[1] / keys[1],
      .uses_panels = action->tile_queries == frame->kernels->attention->panel_queries,
      .tile_queries = action->tile_queries};
  for (int i = 0; i < 2; i++) {
    const iq_strided *added = &action->tensors[IQ_CACHED_KEYS + i];
    all.cache.parts[i] =
        (iq_cache_part){iq_address(frame, added->place), added->strides, added->shape.dims[3]};
  }
  iq_view operands[IQ_CACHED_INPUT_COUNT];
  find_operands(action, frame, run, operands);
  iq_status *status = iq_cache_open(&all.cache, run, operands);
  status = status ? status : take_masks(&all, operands);
  if (status) {
    iq_task_report(task, iq_node_annotate(status, action->base.node));
  } else {
    run_phases(task, &all);
  }
}

static iq_status *read_operands(iq_binding *binding, const iq_node *node, step_action *action) {
  for (size_t i = 0; i <= IQ_CACHED_VALUES; i++) {
    IQ_TRY(iq_read(binding, node->inputs[i], IQ_ADJACENT, IQ_ROW_MAJOR, &action->tensors[i]));
  }
  for (size_t i = IQ_CACHED_MASK; i < node->input_count; i++) {
    iq_strided tensor = {0};
    IQ_TRY(node->inputs[i] ? iq_read(binding, node->inputs[i], IQ_DENSE, IQ_ROW_MAJOR, &tensor)
                           : NULL);
    action->operands[i] = (operand){tensor.place, tensor.type, tensor.shape.rank};
    memcpy(action->operands[i].dims, tensor.shape.dims, sizeof action->operands[i].dims);
  }
  return NULL;
}

static iq_status *bind(iq_binding *binding, const iq_step *step) {
  const iq_kernels *kernels = iq_kernels_of(binding->program);
  step_action action = {{work, .units = 1, .flushes_denormals = true},
                        iq_cache_site_of(step->node),
                        .threads = iq_cpu_of(binding->program)->threads};
  IQ_TRY(read_operands(binding, step->node, &action));
  // As the next layer reads it, with each token's heads together.
  IQ_TRY(iq_store_transposed(binding, step->result, (const int[]){0, 2, 1, 3}, &action.output));
  const int64_t *keys = action.tensors[IQ_CACHED_KEYS].shape.dims;
  const int64_t *output = action.output.shape.dims;
  int64_t queries = output[2] * (output[1] / keys[1]);
  action.tile_queries = 2 * queries > kernels->attention->panel_queries
                            ? kernels->attention->panel_queries
                            : (int)iq_max(queries, 1);
  action.base.scratch_bytes = iq_attend_scratch_bytes(keys[3], output[3], action.tile_queries);
  int64_t floats =
      output[2] > MOST_DECODED_TOKENS
          ? keys[0] * keys[1]
          : output[0] * keys[1] * queries * MOST_STRETCHES * iq_partial_floats(output[3]);
  IQ_TRY(iq_reserve(binding, (size_t)floats * sizeof(float), &action.sums));
  IQ_TRY(iq_reserve(binding, (size_t)keys[0] * sizeof(iq_cache_item), &action.items));
  return iq_add_action(binding, &action.base, sizeof action);
}

iq_status *iq_lower_cached_attention(iq_program *program, iq_node *node) {
  return iq_step_create_plain(program, node, "cached attention", bind);
}
