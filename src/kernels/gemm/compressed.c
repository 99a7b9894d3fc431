// Floats times quantized weights, which stay 4 or 8 bits wide. A few rows take the levels as they
// come from memory. More rows share one panel at a time that is made into floats.
//
// Each block of a panel's depth has a row of f32 scales, a row of zero points as bytes, and rows of
// words of unsigned levels, whose lowest bits hold the first.
#include "kernels/gemm/format.h"

enum {
  VECTORS = TILE_VECTORS,
  ROW_BYTES = VECTORS * VECTOR_BYTES,
  PARAMETER_BYTES = ROW_BYTES + VECTORS * SIMD_WIDTH,
  // Far enough that a line has come from memory when its turn comes.
  PREFETCH_BYTES = 4096,
  // Smaller weights stay in cache even as floats.
  LEAST_ELEMENTS = 1 << 16,
  // Levels are unsigned and their zero point is taken away after each block, so long ones would
  // lose precision.
  LONGEST_BLOCK = 128,
  WORD_LEVELS = 8, // at most
  FEW_ROWS = 4,
  // The sums of a few rows wait on the stack for the epilogue.
  SUMMED_COLUMNS = 256,
};

// The weights' parameters. The last is the level that is stored as 0.
enum {
  BITS,
  BLOCKS,
  BLOCK_WORDS,
  LOWEST
};

typedef struct layout {
  int64_t blocks;
  int64_t block_words;
} layout;

// The scratch. Prepared rows follow the floats.
typedef struct workspace {
  const char *expanded; // the panel that the floats are of
  _Alignas(IQ_ALIGNMENT) char floats[];
} workspace;

IQ_INLINE layout layout_of(const iq_weights *weights) {
  return (layout){weights->parameters[BLOCKS], weights->parameters[BLOCK_WORDS]};
}

IQ_INLINE int word_levels(int bits) {
  return bits == 4 ? 8 : 4;
}

// Level `index` of each word. Unless it is the last, it is left where it stands in the word, and so
// is too large by a power of two. That spares a shift.
IQ_INLINE vf level_at(vu words, int bits, int index) {
  int shift = bits * index;
  vu level = shift + bits == 32 ? words >> shift : words & (((1U << bits) - 1) << shift);
  return v_from_integers((vi)level);
}

IQ_INLINE float level_factor(int bits, int index) {
  return bits * (index + 1) == 32 ? 1 : 1 / (float)(1U << (bits * index));
}

IQ_INLINE vf zero_point_at(const char *parameters, int64_t vector) {
  return v_from_integers(v_load_bytes(parameters + ROW_BYTES + vector * SIMD_WIDTH, SIMD_WIDTH));
}

static bool takes(const iq_gemm_source *source) {
  return source->type != IQ_F32 && source->has_rows && source->count >= LEAST_ELEMENTS &&
         source->channels % WORD_LEVELS == 0 && source->block % WORD_LEVELS == 0 &&
         (source->block || (!source->has_bytes && source->precision == IQ_PRECISION_F32));
}

static void widen_range(const uint8_t *bytes, int64_t count, uint8_t flip, uint8_t range[2]) {
  typedef uint8_t vb __attribute__((vector_size(VECTOR_BYTES)));
  for (int64_t first = 0; first < count; first += VECTOR_BYTES) {
    if (first + VECTOR_BYTES <= count) {
      vb levels = (vb)v_load(bytes + first) ^ flip;
      vi outside = (vi)((levels < range[0]) | (levels > range[1]));
      if (v_sum(v_from_integers(outside != 0)) == 0) {
        continue;
      }
    }
    for (int64_t i = first; i < iq_min(first + VECTOR_BYTES, count); i++) {
      range[0] = (uint8_t)iq_min(range[0], bytes[i] ^ flip);
      range[1] = (uint8_t)iq_max(range[1], bytes[i] ^ flip);
    }
  }
}

static void lay_out(iq_weights *weights, const iq_gemm_source *source) {
  uint8_t flip = source->type == IQ_I8 ? 0x80 : 0;
  uint8_t range[2] = {UINT8_MAX, 0};
  widen_range(source->elements, source->count, flip, range);
  for (int64_t i = 0; i < (source->block ? iq_divide_up(source->depth, source->block) : 1); i++) {
    widen_range((uint8_t *)cell_at(source->zero_points, i, 0),
                source->zero_points.column_stride ? source->columns : 1, flip, range);
  }
  uint32_t block = LONGEST_BLOCK;
  while (source->depth % block != 0 || source->block % block != 0) {
    block -= WORD_LEVELS;
  }
  uint32_t *own = weights->parameters;
  own[BITS] = range[1] - range[0] < 1 << 4 ? 4 : 8;
  own[BLOCKS] = (uint32_t)(source->depth / block);
  own[BLOCK_WORDS] = block * own[BITS] / 32;
  own[LOWEST] = range[0];
  weights->panel_columns = PANEL_COLUMNS;
  weights->panel_count = iq_divide_up(source->columns, PANEL_COLUMNS);
  weights->panel_bytes = (size_t)own[BLOCKS] * (PARAMETER_BYTES + own[BLOCK_WORDS] * ROW_BYTES);
  weights->bytes = weights->panel_bytes * (size_t)weights->panel_count;
  // Widening a level takes about as long as multiplying it.
  weights->cycles = source->depth * source->columns / SIMD_WIDTH;
}

static void pack(iq_weights *weights, const iq_gemm_source *source, int64_t index, iq_grid from) {
  const iq_panels panel = iq_weights_select(weights, index, index + 1);
  const uint32_t *own = weights->parameters;
  uint8_t flip = source->type == IQ_I8 ? 0x80 : 0;
  char *to = memset(panel.data, 0, weights->panel_bytes);
  for (int64_t row = 0; row < source->depth;) {
    int64_t block = source->block ? row / source->block : 0;
    for (int64_t i = 0, column = index * PANEL_COLUMNS; i < panel.columns; i++, column++) {
      memcpy(to + 4 * i, cell_at(source->scales, block, column), sizeof(float));
      to[ROW_BYTES + i] =
          (char)((*(uint8_t *)cell_at(source->zero_points, block, column) ^ flip) - own[LOWEST]);
    }
    to += PARAMETER_BYTES;
    for (int64_t word = 0; word < own[BLOCK_WORDS]; word++, to += ROW_BYTES) {
      for (uint32_t shift = 0; shift < 32; shift += own[BITS], row++) {
        for (int64_t i = 0; i < panel.columns; i += SIMD_WIDTH) {
          vu levels = (vu)v_load_bytes(cell_at(from, row, i), active_at(i, panel.columns)) ^ flip;
          v_store(to + 4 * i, (vf)((vu)v_load(to + 4 * i) | (levels - own[LOWEST]) << shift));
        }
      }
    }
  }
}

IQ_INLINE void prefetch_row(const char *row) {
  IQ_UNROLL
  for (int offset = 0; offset < ROW_BYTES; offset += IQ_ALIGNMENT) {
    __builtin_prefetch(row + offset + PREFETCH_BYTES);
  }
}

IQ_INLINE void expand(layout panel, int bits, const char *from, int64_t vectors, char *to) {
  const int levels = word_levels(bits);
  for (int64_t block = 0; block < panel.blocks; block++) {
    const char *parameters = take_step(&from, PARAMETER_BYTES);
    for (int64_t word = 0; word < panel.block_words; word++, from += ROW_BYTES) {
      prefetch_row(from);
      for (int64_t j = 0; j < vectors; j++) {
        vf scale = v_load(parameters + j * VECTOR_BYTES);
        vf zero_point = zero_point_at(parameters, j);
        vu words = (vu)v_load(from + j * VECTOR_BYTES);
        IQ_UNROLL
        for (int i = 0; i < levels; i++) {
          vf level = v_fma(level_at(words, bits, i), v_splat(level_factor(bits, i)), -zero_point);
          v_store(to + (i * vectors + j) * VECTOR_BYTES, level * scale);
        }
      }
      to += word_levels(bits) * vectors * VECTOR_BYTES;
    }
  }
}

static void multiply_as_floats(const iq_product *product, const char *panel, int64_t column) {
  const iq_panels *right = &product->right;
  workspace *shared = (workspace *)product->shared;
  iq_product call = {product->left,
                     {.data = shared->floats,
                      .width = PANEL_COLUMNS,
                      .columns = iq_min(PANEL_COLUMNS, right->columns - column),
                      .depth = right->depth,
                      .bias = right->bias ? right->bias + column : NULL},
                     product->epilogue,
                     product->first_row,
                     product->first_column + column};
  int64_t vectors = iq_divide_up(call.right.columns, SIMD_WIDTH);
  if (shared->expanded != panel && right->weights->parameters[BITS] == 4) {
    expand(layout_of(right->weights), 4, panel, vectors, shared->floats);
  } else if (shared->expanded != panel) {
    expand(layout_of(right->weights), 8, panel, vectors, shared->floats);
  }
  shared->expanded = panel;
  KERNEL(gemm_f32).multiply(&call);
}

// Each block becomes its elements times their levels' factors, and then their sum.
IQ_INLINE void prepare_row(layout panel, int bits, const float *row, float *to) {
  const int levels = word_levels(bits);
  for (int64_t block = 0; block < panel.blocks; block++) {
    float sums[8] = {0};
    for (int64_t word = 0; word < panel.block_words; word++) {
      IQ_UNROLL
      for (int i = 0; i < levels; i++) {
        sums[i] += *row;
        *to++ = *row++ * level_factor(bits, i);
      }
    }
    *to++ =
        ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
  }
}

// The zero point comes off whole sums, so a weight of zero leaves its element's rounding error
// behind. That must stay small beside the median element, and no level's factor may underflow.
static bool is_even(const float *row, int64_t depth) {
  const float widest_spread = 0x1p14F;
  vf largest = v_splat(0);
  vf sum = v_splat(0);
  for (int64_t i = 0; i < depth; i += SIMD_WIDTH) {
    vf magnitude = v_abs(v_load_some(row + i, active_at(i, depth)));
    largest = v_max(magnitude, largest);
    sum += magnitude;
  }
  float least = v_largest(largest) / widest_spread;
  vi surplus = {0}; // of elements within the spread over those below it
  for (int64_t i = 0; i < depth; i += SIMD_WIDTH) {
    vf magnitude = v_abs(v_load_some(row + i, active_at(i, depth)));
    surplus += (magnitude > 0) - 2 * (magnitude > least);
  }
  return v_sum(sum) < 0x1p100F && (v_sum(sum) == 0 || least > 0x1p-90F) &&
         v_sum(v_from_integers(surplus)) >= 0;
}

// An odd number of cache lines.
static ptrdiff_t prepared_bytes(const iq_weights *weights) {
  return (ptrdiff_t)iq_align((size_t)(weights->depth + weights->parameters[BLOCKS]) * 4) |
         IQ_ALIGNMENT;
}

static size_t scratch_bytes(const iq_weights *weights, int64_t rows) {
  return sizeof(workspace) +
         (size_t)(weights->depth * ROW_BYTES + iq_min(rows, FEW_ROWS) * prepared_bytes(weights));
}

static void prepare(const iq_weights *weights, iq_left *left, char *scratch) {
  workspace *own = (workspace *)scratch;
  own->expanded = NULL;
  const iq_rows to = {own->floats + weights->depth * ROW_BYTES, prepared_bytes(weights)};
  left->prepared = left->rows <= FEW_ROWS ? to.data : NULL;
  for (int64_t i = 0; left->prepared && i < left->rows; i++) {
    const float *row = (const float *)iq_left_row(left, i);
    if (weights->parameters[BITS] == 4) {
      prepare_row(layout_of(weights), 4, row, (float *)element_at(to, i, 0, 0));
    } else {
      prepare_row(layout_of(weights), 8, row, (float *)element_at(to, i, 0, 0));
    }
    left->prepared = is_even(row, weights->depth) ? to.data : NULL;
  }
}

// Even and odd levels have sums of their own, to hide the latency.
IQ_INLINE void add_word(int bits, int rows, vf sums[][2][VECTORS], const char *from, iq_rows left) {
  const int levels = word_levels(bits);
  IQ_UNROLL
  for (int j = 0; j < VECTORS; j++) {
    vu words = (vu)v_load(from + j * VECTOR_BYTES);
    IQ_UNROLL
    for (int i = 0; i < levels; i++) {
      vf level = level_at(words, bits, i);
      IQ_UNROLL
      for (int row = 0; row < rows; row++) {
        vf *sum = &sums[row][i % 2][j];
        *sum = v_fma(v_broadcast(element_at(left, row, i, 4)), level, *sum);
      }
    }
  }
}

IQ_INLINE void add_panel(layout panel, int bits, int rows, const char *from, iq_rows left,
                         iq_rows totals) {
  for (int64_t block = 0; block < panel.blocks; block++) {
    prefetch_row(from);
    prefetch_row(from + ROW_BYTES);
    const char *parameters = take_step(&from, PARAMETER_BYTES);
    vf sums[2][2][VECTORS] = {{{{0}}}};
    for (int64_t word = 0; word < panel.block_words; word++, from += ROW_BYTES) {
      prefetch_row(from);
      add_word(bits, rows, sums, from, left);
      left.data += 4 * word_levels(bits);
    }
    IQ_UNROLL
    for (int i = 0; i < rows * VECTORS; i++) {
      int row = i / VECTORS;
      int j = i % VECTORS;
      vf zero_point = zero_point_at(parameters, j);
      vf sum = v_fma(-zero_point, v_broadcast(element_at(left, row, 0, 0)),
                     sums[row][0][j] + sums[row][1][j]);
      char *total = element_at(totals, row, j * SIMD_WIDTH, 4);
      v_store(total, v_fma(sum, v_load(parameters + j * VECTOR_BYTES), v_load(total)));
    }
    left.data += 4;
  }
}

IQ_INLINE void add_rows(const iq_product *product, int bits, const char *panel, iq_rows totals) {
  const iq_weights *weights = product->right.weights;
  iq_rows left = {(char *)product->left.prepared, prepared_bytes(weights)};
  int64_t rows = product->left.rows;
  for (; rows >= 2; rows -= 2) {
    add_panel(layout_of(weights), bits, 2, panel, left, totals);
    left.data += 2 * left.stride;
    totals.data += 2 * totals.stride;
  }
  if (rows) {
    add_panel(layout_of(weights), bits, 1, panel, left, totals);
  }
}

// A function of its own, so that it gets the registers to itself.
__attribute__((noinline)) static void multiply_levels(const iq_product *product, const char *panel,
                                                      iq_rows totals) {
  if (product->right.weights->parameters[BITS] == 4) {
    add_rows(product, 4, panel, totals);
  } else {
    add_rows(product, 8, panel, totals);
  }
}

static void multiply(const iq_product *product) {
  const iq_panels *right = &product->right;
  const char *panel = right->data;
  _Alignas(VECTOR_BYTES) float totals[FEW_ROWS][SUMMED_COLUMNS];
  for (int64_t column = 0; column < right->columns;
       column += PANEL_COLUMNS, panel += right->stride) {
    if (!product->left.prepared) {
      multiply_as_floats(product, panel, column);
      continue;
    }
    int64_t place = column % SUMMED_COLUMNS;
    for (int64_t row = 0; row < product->left.rows; row++) {
      for (int64_t i = 0; i < PANEL_COLUMNS; i += SIMD_WIDTH) {
        bool has_bias = right->bias && column + i < right->columns;
        v_store(&totals[row][place + i], has_bias ? v_load(right->bias + column + i) : v_splat(0));
      }
    }
    multiply_levels(product, panel, (iq_rows){(char *)&totals[0][place], sizeof *totals});
    int64_t end = iq_min(column + PANEL_COLUMNS, right->columns);
    if (end == right->columns || end % SUMMED_COLUMNS == 0) {
      iq_finish_sums(&KERNEL(gemm_f32), product, (iq_rows){(char *)totals, sizeof *totals},
                     column - place, end - column + place);
    }
  }
}

// Every band expands the panels again, and a band's number of rows decides its bits.
const iq_gemm KERNEL(gemm_compressed) = {takes,
                                         "compressed matmul",
                                         IQ_F32,
                                         IQ_F32,
                                         TILE_FIELDS(1),
                                         .band_rows = 256,
                                         .lay_out = lay_out,
                                         .pack = pack,
                                         .scratch_bytes = scratch_bytes,
                                         .prepare = prepare,
                                         .multiply = multiply};
