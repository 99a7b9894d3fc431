// Takes tiles down each panel in turn.
#include "kernels/gemm/tile.h"

enum {
  // Results wait for the epilogue's stages in blocks of this many tiles.
  STAGED_TILES = 4,
  // The sums of successive tiles that are shallower than this overlap in the pipeline.
  ACROSS_DEPTH = 128,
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

static void move_to_row(iq_rows *part, int row) {
  *part = (iq_rows){part->data ? part->data + row * part->stride : NULL, PANEL_COLUMNS * 4};
}

static void go_across(const tile_set *set, const iq_product *product, int64_t column, int panels) {
  _Alignas(VECTOR_BYTES) char staged[ACROSS_ROWS][LONE_ROW_PANELS * PANEL_COLUMNS * 4];
  const iq_panels *right = &product->right;
  bool has_stages = product->epilogue->stage_count > 0 && !product->suspends;
  int rows = (int)product->left.rows;
  cursor all[ACROSS_ROWS];
  for (int row = 0; row < rows; row++) {
    cursor *at = &all[row];
    at->product = product;
    at->column = column;
    at->depth = right->depth;
    at->clamps = product->epilogue->clamps && !product->suspends;
    start_panel(set, at, right->data + column / PANEL_COLUMNS * right->stride,
                &(tiling){TILE_VECTORS}, PANEL_COLUMNS);
    at->left = iq_left_row(&product->left, row);
    at->output = has_stages ? (iq_rows){staged[row]} : at->output;
    move_to_row(&at->output, row);
    move_to_row(&at->partial, row);
    move_to_row(&at->residual, row);
  }
  set->across(all, rows, panels);
  if (has_stages) {
    KERNEL(finish)
    (product->epilogue, (iq_rows){*staged, sizeof *staged}, product->first_row,
     product->first_column + column, rows, panels * PANEL_COLUMNS);
  }
}

// Returns the number of columns that are done.
static int64_t multiply_few_rows(const tile_set *set, const iq_product *product) {
  const iq_panels *right = &product->right;
  bool is_lone = product->left.rows == 1;
  if (right->width != PANEL_COLUMNS || (!is_lone && right->depth < ACROSS_DEPTH)) {
    return 0;
  }
  int64_t panel = 0;
  for (int64_t count = right->columns / PANEL_COLUMNS; count - panel >= ACROSS_PANELS;) {
    int panels = is_lone && count - panel >= LONE_ROW_PANELS ? LONE_ROW_PANELS : ACROSS_PANELS;
    go_across(set, product, panel * PANEL_COLUMNS, panels);
    panel += panels;
  }
  return panel * PANEL_COLUMNS;
}

void KERNEL(sweep)(const tile_set *set, const iq_product *product, sum_function *sum) {
  bool goes_across = product->left.rows <= ACROSS_ROWS && set->across;
  int64_t column = goes_across ? multiply_few_rows(set, product) : 0;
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
