#include "devices/cpu/gemm/band.h"

#include "devices/device.h"

enum {
  // With more rows a request's own tiles keep the multipliers busy.
  POOLABLE_ROWS = 3,
  POOL_ROWS = POOLABLE_ROWS * IQ_MAX_LOCKSTEP,
  // Pooled sums wait on the stack for each request's epilogue.
  POOL_COLUMNS = 256,
};

size_t iq_pooling_bytes(const iq_weights *weights, int64_t rows) {
  bool can = rows <= POOLABLE_ROWS && weights->gemm->pools_rows;
  return can ? POOL_ROWS * iq_spread((size_t)weights->depth * 4) +
                   iq_left_scratch_bytes(weights, POOL_ROWS)
             : 0;
}

static int64_t choose_depth(const iq_weights *weights, const iq_band *bands, size_t count) {
  // A few rows stay in the cache whole, and their weights are best read in long runs.
  bool can_cut = weights->gemm->cuts_depth && (count > 1 || bands->call.left.rows > POOLABLE_ROWS);
  for (size_t i = 0; i < count; i++) {
    can_cut = can_cut && bands[i].has_float_output;
  }
  return can_cut && weights->depth > IQ_LONG_DEPTH
             ? iq_divide_up(weights->depth, iq_divide_up(weights->depth, IQ_LONG_DEPTH))
             : weights->depth;
}

// Passes every request's rows through some panels, fetching what follows each meanwhile.
static void multiply_some(const iq_weights *weights, iq_band *bands, size_t count, int64_t begin,
                          int64_t end, int64_t first_column) {
  int64_t step = choose_depth(weights, bands, count);
  int64_t word_bytes = (int64_t)weights->panel_bytes / weights->depth;
  int64_t share = count > 1 ? iq_divide_up(word_bytes, (int64_t)count) : word_bytes;
  for (int64_t word = 0; word < weights->depth; word += step) {
    int64_t depth = iq_min(step, weights->depth - word);
    // In lockstep the rest of this panel comes next, and otherwise the same part of the next one.
    ptrdiff_t distance = (count > 1 ? depth : weights->depth) * word_bytes;
    for (size_t i = 0; i < count; i++) {
      iq_product *call = &bands[i].call;
      const char *data = call->left.data;
      const int32_t *offsets = call->left.offsets;
      iq_rows output = call->epilogue->output;
      output.data += call->first_row * output.stride + 4 * first_column;
      call->left.data += offsets ? 0 : 4 * word;
      call->left.offsets = offsets ? offsets + word : NULL;
      call->right = iq_weights_select(weights, begin, end);
      call->right.first_word = word;
      call->right.depth = depth;
      call->first_column = first_column;
      call->partial = word > 0 ? output : (iq_rows){NULL};
      call->suspends = word + depth < weights->depth;
      call->prefetch_word_bytes = share;
      call->prefetch_distance = distance + (ptrdiff_t)i * share * depth;
      weights->gemm->multiply(call);
      call->left.data = data;
      call->left.offsets = offsets;
    }
  }
}

static iq_left pool_rows(const iq_weights *weights, const iq_band *bands, size_t count) {
  iq_left pooled = {bands->spare, (ptrdiff_t)iq_spread((size_t)weights->depth * 4)};
  for (size_t i = 0; i < count; i++) {
    for (int64_t row = 0; row < bands[i].call.left.rows; row++) {
      memcpy(bands->spare + pooled.rows++ * pooled.stride, iq_left_row(&bands[i].call.left, row),
             (size_t)weights->depth * 4);
    }
  }
  return pooled;
}

// Takes all the requests' sums in one product, and then applies each one's epilogue.
static void multiply_pooled(const iq_kernels *kernels, const iq_weights *weights, iq_band *bands,
                            size_t count, int64_t begin, int64_t end, int64_t first_column) {
  _Alignas(IQ_ALIGNMENT) float sums[POOL_ROWS][POOL_COLUMNS];
  const iq_epilogue plain = {{(char *)sums, sizeof *sums}};
  iq_band pool = {{pool_rows(weights, bands, count), .epilogue = &plain}, .has_float_output = true};
  iq_prepare_left(weights, &pool.call, bands->spare + POOL_ROWS * pool.call.left.stride);
  int64_t step = POOL_COLUMNS / weights->panel_columns;
  for (int64_t first = begin; first < end; first += step) {
    int64_t last = iq_min(first + step, end);
    multiply_some(weights, &pool, 1, first, last, 0);
    int64_t row = 0;
    for (size_t i = 0; i < count; row += bands[i++].call.left.rows) {
      bands[i].call.first_column = first_column;
      iq_finish_sums(kernels->f32, &bands[i].call, (iq_rows){(char *)sums[row], sizeof *sums},
                     first * weights->panel_columns, pool.call.right.columns);
    }
  }
}

void iq_multiply_bands(const iq_kernels *kernels, const iq_weights *weights, iq_band *bands,
                       size_t count, int64_t begin, int64_t end) {
  int64_t panels = weights->panel_count;
  for (int64_t group = begin ? begin / panels : 0; group * panels < end; group++) {
    const iq_weights *own = &weights[group];
    bool pools = count > 1;
    for (iq_band *band = bands; band < bands + count; band++) {
      band->call.left.data = band->first_channel + group * band->group_stride;
      pools = pools && band->is_poolable;
    }
    int64_t first = iq_max(begin - group * panels, 0);
    int64_t last = iq_min(end - group * panels, panels);
    if (pools) {
      multiply_pooled(kernels, own, bands, count, first, last, group * own->columns);
      continue;
    }
    for (iq_band *band = bands; band < bands + count; band++) {
      iq_prepare_left(own, &band->call, band->spare);
      band->call.shared = bands->spare;
    }
    // In lockstep, a panel must stay in cache from one request to the next.
    for (int64_t step = count == 1 ? panels : 1; first < last; first += step) {
      multiply_some(own, bands, count, first, iq_min(first + step, last),
                    group * own->columns + first * own->panel_columns);
    }
  }
}
