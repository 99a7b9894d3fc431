// Matrix products: takes tiles down each panel in turn.
#include "kernels/gemm/tile.h"

enum {
  ROW_PANELS = MAX_TILE_ROWS / TILE_VECTORS,
  // Results wait for the epilogue's stages in blocks of this many tiles.
  STAGED_TILES = 4,
};

typedef void sweep_function(cursor *at, int64_t tiles);

IQ_INLINE void sweep(form is, cursor *at, int64_t tiles) {
  if (is.vectors <= TILE_VECTORS && is.rows <= TILE_ROWS(is.vectors)) {
    for (; tiles > 0; tiles--) {
      if (is.is_paired) {
        multiply_paired_tile(is, at);
      } else {
        multiply_tile(is, at);
      }
    }
  }
}

#define F32_FORM(rows, vectors) IQ_ARITHMETIC_F32, rows, vectors
#define PAIRED_FORM(rows, vectors) IQ_ARITHMETIC_F32, rows, vectors, .is_paired = true
#define BF16_FORM(rows, vectors) IQ_ARITHMETIC_BF16, rows, vectors
#define I8_FORM(rows, vectors) IQ_ARITHMETIC_I8, rows, vectors

// One function for each form, so that each gets the registers to itself.
// clang-format off
#define EACH_HEIGHT(X, kind, vectors) \
  X(kind, vectors, 1) X(kind, vectors, 2) X(kind, vectors, 3) X(kind, vectors, 4) \
  X(kind, vectors, 5) X(kind, vectors, 6) X(kind, vectors, 7) X(kind, vectors, 8)
#define EACH_FORM(X, kind) \
  EACH_HEIGHT(X, kind, 1) EACH_HEIGHT(X, kind, 2) EACH_HEIGHT(X, kind, 3) EACH_HEIGHT(X, kind, 4)
// clang-format on
#define INSTANCE(kind, vectors, rows)                                                              \
  static void sweep_##kind##_##vectors##_##rows(cursor *at, int64_t tiles) {                       \
    sweep((form){kind##_FORM(rows, vectors)}, at, tiles);                                          \
  }
#define ENTRY(kind, vectors, rows) sweep_##kind##_##vectors##_##rows,

static void sweep_across(cursor *at, int64_t tiles) {
  sweep((form){IQ_ARITHMETIC_F32, ROW_PANELS, TILE_VECTORS, true}, at, tiles);
}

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

// Starts on the panel at `data`.
IQ_INLINE void start_panel(cursor *at, const char *data, const tiling *tiles, int columns) {
  const iq_product *product = at->product;
  const iq_epilogue *epilogue = product->epilogue;
  at->row = 0;
  at->left = product->left.data;
  at->run_remaining = product->left.run_length ? product->left.run_length : INT64_MAX;
  at->weights = data + product->right.first_word * tiles->vectors * VECTOR_BYTES;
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

// For results that have stages ahead of them, or that start as short sums.
static void sweep_in_blocks(sweep_function *sweep_tiles, cursor *at, int64_t first_row,
                            int64_t tiles, int64_t height, int columns) {
  _Alignas(VECTOR_BYTES) char memory[STAGED_TILES * MAX_TILE_ROWS * TILE_VECTORS * VECTOR_BYTES];
  const iq_product *product = at->product;
  const iq_rows staged = {memory, iq_round_up(columns, SIMD_WIDTH) * 4};
  bool has_stages = product->epilogue->stage_count > 0 && !product->suspends;
  for (int64_t done = 0; done < tiles; done += STAGED_TILES) {
    int64_t count = iq_min(STAGED_TILES, tiles - done);
    int64_t row = first_row + done * height;
#ifdef IQ_SIMD_SHORT_SUMS
    if (product->left.condensed) {
      KERNEL(add_short_sums)(at, staged, row, count, (int)height);
      at->partial = staged;
    }
#endif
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

IQ_INLINE void multiply(sweep_function *const *all, const iq_product *product, int64_t column) {
  const iq_panels *right = &product->right;
  bool is_direct =
      (product->suspends || !product->epilogue->stage_count) && !product->left.condensed;
  cursor at;
  at.product = product;
  at.depth = product->left.condensed ? 0 : right->depth;
  at.clamps = product->epilogue->clamps && !product->suspends;
  tiling tiles = {-1};
  const char *data = right->data + (column ? column / right->width * right->stride : 0);
  for (at.column = column; at.column < right->columns; at.column += right->width) {
    int columns = (int)iq_min(right->width, right->columns - at.column);
    int vectors = (int)iq_divide_up(right->is_paired ? 2 * columns : columns, SIMD_WIDTH);
    tiles = vectors == tiles.vectors ? tiles : choose_tiling(product, vectors);
    start_panel(&at, data, &tiles, columns);
    data += right->stride;
    sweep_function *const *sweeps = all + (vectors - 1) * MAX_TILE_ROWS + tiles.height - 1;
    if (is_direct) {
      if (tiles.taller) {
        sweeps[1](&at, tiles.taller);
      }
      sweeps[0](&at, tiles.tiles - tiles.taller);
      continue;
    }
    if (tiles.taller) {
      sweep_in_blocks(sweeps[1], &at, 0, tiles.taller, tiles.height + 1, columns);
    }
    sweep_in_blocks(sweeps[0], &at, tiles.taller * (tiles.height + 1), tiles.tiles - tiles.taller,
                    tiles.height, columns);
  }
}

// Returns the number of columns that are done.
static int64_t multiply_row(const iq_product *product) {
  enum {
    WIDTH = TILE_VECTORS * SIMD_WIDTH,
    COLUMNS = ROW_PANELS * WIDTH
  };
  const iq_panels *right = &product->right;
  const tiling tiles = {TILE_VECTORS};
  cursor at = {product, .depth = right->depth,
               .clamps = product->epilogue->clamps && !product->suspends};
  for (; right->width == WIDTH && at.column + COLUMNS <= right->columns; at.column += COLUMNS) {
    start_panel(&at, right->data + at.column / WIDTH * right->stride, &tiles, WIDTH);
    at.output.stride = at.partial.stride = at.residual.stride = WIDTH * 4;
    if (product->suspends || !product->epilogue->stage_count) {
      sweep_across(&at, 1);
      continue;
    }
    _Alignas(VECTOR_BYTES) char staged[COLUMNS * 4];
    at.output.data = staged;
    sweep_across(&at, 1);
    KERNEL(finish)
    (product->epilogue, (iq_rows){staged}, product->first_row, product->first_column + at.column, 1,
     COLUMNS);
  }
  return at.column;
}

EACH_FORM(INSTANCE, F32)
EACH_FORM(INSTANCE, PAIRED)

void KERNEL(multiply_f32)(const iq_product *product) {
  static sweep_function *const sweeps[] = {EACH_FORM(ENTRY, F32)};
  static sweep_function *const paired[] = {EACH_FORM(ENTRY, PAIRED)};
  multiply(product->right.is_paired ? paired : sweeps, product,
           product->left.rows == 1 ? multiply_row(product) : 0);
}

EACH_FORM(INSTANCE, I8)

void KERNEL(multiply_i8)(const iq_product *product) {
  static sweep_function *const sweeps[] = {EACH_FORM(ENTRY, I8)};
  multiply(sweeps, product, 0);
}

#ifdef IQ_SIMD_BF16
EACH_FORM(INSTANCE, BF16)

void KERNEL(multiply_bf16)(const iq_product *product) {
  static sweep_function *const sweeps[] = {EACH_FORM(ENTRY, BF16)};
  multiply(sweeps, product, 0);
}
#endif

// Enough independent sums to cover the latency of any core's multipliers, in any register file.
enum {
  SPIN_SUMS = TILE_VECTORS * TILE_ROWS(TILE_VECTORS)
};

IQ_INLINE vf spin_once(iq_arithmetic arithmetic, vf sum, vf operand) {
#ifdef IQ_SIMD_SHORT_SUMS
  if (arithmetic == IQ_ARITHMETIC_I8) {
    __asm__ volatile("" : "+x"(operand));
    return v_dot_short(sum, operand, operand);
  }
#endif
  // Where the multiply is an instruction apart, a constant operand would be hoisted.
  return dot(arithmetic, sum, sum, operand);
}

IQ_INLINE void spin(iq_arithmetic arithmetic, int64_t repeats) {
  volatile float unknown = 0;
  vf sums[SPIN_SUMS];
  IQ_UNROLL
  for (int i = 0; i < SPIN_SUMS; i++) {
    sums[i] = v_splat(unknown);
  }
  vf operand = v_splat(unknown);
  for (; repeats > 0; repeats--) {
    IQ_UNROLL
    for (int i = 0; i < SPIN_SUMS; i++) {
      sums[i] = spin_once(arithmetic, sums[i], operand);
    }
  }
  IQ_UNROLL
  for (int i = 0; i < SPIN_SUMS; i++) {
    unknown = v_sum(sums[i]);
  }
}

double KERNEL(spin)(iq_arithmetic arithmetic, int64_t repeats) {
  if (arithmetic == IQ_ARITHMETIC_I8) {
    spin(IQ_ARITHMETIC_I8, repeats);
  } else if (arithmetic == IQ_ARITHMETIC_BF16) {
    spin(IQ_ARITHMETIC_BF16, repeats);
  } else {
    spin(IQ_ARITHMETIC_F32, repeats);
  }
  return 2.0 * (double)repeats * SPIN_SUMS * SIMD_WIDTH * iq_word_elements(arithmetic);
}
