// Takes tiles down each panel in turn.
#include "kernels/gemm/tile.h"

enum {
  // Results wait for the epilogue's stages in blocks of this many tiles.
  STAGED_TILES = 4,
};

// Rows are shared evenly among the fewest tiles, so that none is too short to fill the pipeline.
typedef struct tiling {
  int vectors;
  int64_t tiles;
  int64_t height;
  int64_t taller; // how many tiles have one more row
  ptrdiff_t prefetch_step;
} tiling;

static tiling choose_tiling(const iq_product *product, int vectors) {
  int64_t rows = product->left.rows;
  int64_t tiles = iq_divide_up(rows, TILE_ROWS(vectors));
  int64_t step = iq_divide_up(product->prefetch_word_bytes, tiles * prefetches_per_word(vectors));
  // Skipping lines would leave gaps that the hardware's own prefetcher does not fill.
  return (tiling){vectors, tiles, rows / tiles, rows % tiles, step > IQ_ALIGNMENT ? 0 : step};
}

IQ_INLINE iq_rows part_of(iq_rows whole, const cursor *at) {
  const iq_product *product = at->product;
  char *corner = element_at(whole, product->first_row, product->first_column + at->column, 4);
  return (iq_rows){corner, whole.stride};
}

IQ_INLINE void start_panel(const tile_set *set, cursor *at, const char *data, const tiling *tiles,
                           int columns) {
  const iq_product *product = at->product;
  const iq_epilogue *epilogue = product->epilogue;
  at->row = 0;
  at->left = product->left.data;
  at->run_remaining = product->left.run_length ? product->left.run_length : INT64_MAX;
  at->weights = data + product->right.first_word * tiles->vectors * set->vector_bytes;
  at->prefetch = at->weights + product->prefetch_distance;
  at->prefetch_step = tiles->prefetch_step;
  at->output = part_of(epilogue->output, at);
  at->partial = product->partial;
  at->partial.data = at->partial.data ? at->partial.data + 4 * at->column : NULL;
  at->residual = (iq_rows){NULL};
  if (epilogue->residual.data && !product->suspends) {
    at->residual = part_of(epilogue->residual, at);
  }
  at->stored_active = at->last_active = (columns - 1) % SIMD_WIDTH + 1;
}

// For results that have stages ahead of them, or that are summed apart.
static void sweep_in_blocks(sweep_function *sweep_tiles, sum_function *sum, cursor *at,
                            int64_t first_row, int64_t tiles, int64_t height, int columns) {
  _Alignas(VECTOR_BYTES) char memory[STAGED_TILES * MAX_TILE_ROWS * TILE_VECTORS * VECTOR_BYTES];
  const iq_product *product = at->product;
  const iq_rows staged = {memory, iq_round_up(columns, SIMD_WIDTH) * 4};
  bool has_stages = product->epilogue->stage_count > 0 && !product->suspends;
  for (int64_t done = 0; done < tiles; done += STAGED_TILES) {
    int64_t count = iq_min(STAGED_TILES, tiles - done);
    int64_t row = first_row + done * height;
    if (sum) {
      sum(at, staged, row, count, (int)height);
      at->partial = staged;
    }
    if (has_stages) {
      at->output = staged;
      at->stored_active = SIMD_WIDTH;
    }
    sweep_tiles(at, count);
    if (has_stages) {
      KERNEL(finish)
      (product->epilogue, staged, product->first_row + row, product->first_column + at->column,
       count * height, columns);
    }
  }
}

// Returns the number of columns that are done.
static int64_t multiply_row(const tile_set *set, const iq_product *product) {
  enum {
    COLUMNS = MAX_TILE_ROWS * SIMD_WIDTH
  };
  const iq_panels *right = &product->right;
  const tiling tiles = {TILE_VECTORS};
  cursor at = {product, .depth = right->depth,
               .clamps = product->epilogue->clamps && !product->suspends};
  for (; right->width == PANEL_COLUMNS && at.column + COLUMNS <= right->columns;
       at.column += COLUMNS) {
    start_panel(set, &at, right->data + at.column / PANEL_COLUMNS * right->stride, &tiles,
                PANEL_COLUMNS);
    at.output.stride = at.partial.stride = at.residual.stride = PANEL_COLUMNS * 4;
    if (product->suspends || !product->epilogue->stage_count) {
      set->across(&at, 1);
      continue;
    }
    _Alignas(VECTOR_BYTES) char staged[COLUMNS * 4];
    at.output.data = staged;
    set->across(&at, 1);
    KERNEL(finish)
    (product->epilogue, (iq_rows){staged}, product->first_row, product->first_column + at.column, 1,
     COLUMNS);
  }
  return at.column;
}

void KERNEL(sweep)(const tile_set *set, const iq_product *product, sum_function *sum) {
  int64_t column = product->left.rows == 1 && set->across ? multiply_row(set, product) : 0;
  const iq_panels *right = &product->right;
  bool is_direct = (product->suspends || !product->epilogue->stage_count) && !sum;
  cursor at;
  at.product = product;
  at.depth = sum ? 0 : right->depth;
  at.clamps = product->epilogue->clamps && !product->suspends;
  tiling tiles = {-1};
  const char *data = right->data + (column ? column / right->width * right->stride : 0);
  for (at.column = column; at.column < right->columns; at.column += right->width) {
    int columns = (int)iq_min(right->width, right->columns - at.column);
    int vectors = (int)iq_divide_up(set->is_paired ? 2 * columns : columns, SIMD_WIDTH);
    tiles = vectors == tiles.vectors ? tiles : choose_tiling(product, vectors);
    start_panel(set, &at, data, &tiles, columns);
    data += right->stride;
    sweep_function *const *sweeps = set->sweeps + (vectors - 1) * MAX_TILE_ROWS + tiles.height - 1;
    if (is_direct) {
      if (tiles.taller) {
        sweeps[1](&at, tiles.taller);
      }
      sweeps[0](&at, tiles.tiles - tiles.taller);
      continue;
    }
    if (tiles.taller) {
      sweep_in_blocks(sweeps[1], sum, &at, 0, tiles.taller, tiles.height + 1, columns);
    }
    sweep_in_blocks(sweeps[0], sum, &at, tiles.taller * (tiles.height + 1),
                    tiles.tiles - tiles.taller, tiles.height, columns);
  }
}
