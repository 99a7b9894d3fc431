// Floats times quantized weights, in f32. A few rows take the levels as they come from memory. More
// rows share one panel at a time that is made into floats.
#include "kernels/gemm/levels.h"

enum {
  // A row's sums have the same order in any pass, so lockstep may pool up to this many.
  FEW_ROWS = BLOCK_ROWS,
  // A row or two take several panels at once, for sums enough to hide the latency.
  LEAST_SUMS = 8,
};

// What follows the expansion in the scratch.
typedef struct prepared {
  uint32_t uneven; // a bit for each row that needs the floats
  _Alignas(IQ_ALIGNMENT) char rows[];
} prepared;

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

static void lay_out(iq_weights *weights, const iq_gemm_source *source) {
  KERNEL(lay_out_levels)(weights, source, (uint32_t)word_levels(4));
}

static void pack(iq_weights *weights, const iq_gemm_source *source, int64_t index, iq_grid from) {
  KERNEL(pack_levels)(weights, source, index, from, NULL);
}

IQ_INLINE void expand_bits(const uint32_t *panel, int bits, const char *from, int64_t vectors,
                           char *to) {
  const int levels = word_levels(bits);
  for (int64_t blocks = panel[BLOCKS], words = panel[BLOCK_WORDS]; blocks > 0; blocks--) {
    const char *parameters = take_step(&from, PARAMETER_BYTES);
    for (int64_t j = 0; j < vectors; j++) {
      const vf scale = v_load(parameters + j * VECTOR_BYTES);
      const vf zero_point = zero_point_at(parameters, j);
      for (int64_t word = 0; word < words; word++) {
        vu packed = (vu)v_load(from + word * ROW_BYTES + j * VECTOR_BYTES);
        IQ_UNROLL
        for (int i = 0; i < levels; i++) {
          vf level = v_fma(level_at(packed, bits, i), v_splat(level_factor(bits, i)), -zero_point);
          v_store(to + ((word * levels + i) * vectors + j) * VECTOR_BYTES, level * scale);
        }
      }
    }
    from += words * ROW_BYTES;
    to += words * levels * vectors * VECTOR_BYTES;
  }
}

static void expand(const iq_weights *weights, const char *panel, int64_t vectors, char *to) {
  if (weights->parameters[BITS] == 4) {
    expand_bits(weights->parameters, 4, panel, vectors, to);
  } else {
    expand_bits(weights->parameters, 8, panel, vectors, to);
  }
}

// A row becomes its elements times their levels' factors, and then each block's sum.
static void prepare_row(const iq_weights *weights, const float *row, float *to) {
  const int bits = (int)weights->parameters[BITS];
  const int64_t length = weights->depth / weights->parameters[BLOCKS];
  float factors[SIMD_WIDTH + 8];
  IQ_UNROLL
  for (int i = 0; i < SIMD_WIDTH + 8; i++) {
    factors[i] = bits == 4 ? level_factor(4, i % 8) : level_factor(8, i % 4);
  }
  float *sums = to + iq_round_up(weights->depth, SIMD_WIDTH) + SIMD_WIDTH;
  for (int64_t first = 0; first < weights->depth; first += length) {
    vf sum = v_splat(0);
    for (int64_t i = 0; i < length; i += SIMD_WIDTH) {
      vf elements = v_load_some(row + first + i, active_at(i, length));
      v_store(to + first + i, elements * v_load(factors + i % 8));
      sum += elements;
    }
    *sums++ = v_sum(sum);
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
  size_t floats = (size_t)weights->depth + 2 * SIMD_WIDTH + weights->parameters[BLOCKS];
  return (ptrdiff_t)iq_align(floats * 4) | IQ_ALIGNMENT;
}

static size_t scratch_bytes(const iq_weights *weights, int64_t rows) {
  return iq_align(expansion_bytes(weights)) + sizeof(prepared) +
         (size_t)(iq_min(rows, FEW_ROWS) * prepared_bytes(weights));
}

static void prepare(const iq_weights *weights, iq_left *left, char *scratch) {
  ((expansion *)scratch)->panel = NULL;
  prepared *own = (prepared *)(scratch + iq_align(expansion_bytes(weights)));
  own->uneven = 0;
  left->prepared = left->rows <= FEW_ROWS ? own : NULL;
  for (int64_t i = 0; left->prepared && i < left->rows; i++) {
    const float *row = (const float *)iq_left_row(left, i);
    prepare_row(weights, row, (float *)(own->rows + i * prepared_bytes(weights)));
    own->uneven |= (uint32_t)!is_even(row, weights->depth) << i;
  }
}

// One block of the left rows, and of one or more panels.
typedef struct crossing {
  iq_rows left;
  const char *block_sums;
  const char *from;
  ptrdiff_t panel_stride;
  ptrdiff_t block_bytes;
  ptrdiff_t ahead;
  iq_grid totals; // a column for each panel
} crossing;

IQ_INLINE void add_block(crossing at, int bits, int rows, int panels) {
  const int levels = word_levels(bits);
  const char *left = at.left.data;
  vf sums[PASS_ROWS][LEAST_SUMS] = {{{0}}};
  for (const char *from = at.from + PARAMETER_BYTES, *end = at.from + at.block_bytes; from < end;
       from += ROW_BYTES, left += levels * 4) {
    IQ_UNROLL
    for (int panel = 0; panel < panels; panel++) {
      fetch(from + panel * at.panel_stride + at.ahead, ROW_BYTES);
    }
    IQ_UNROLL
    for (int i = 0; i < levels; i++) {
      // Or the compiler would keep all the words, and spill the sums.
      __asm__("" : "+r"(from));
      IQ_UNROLL
      for (int k = 0; k < panels * VECTORS; k++) {
        const char *words = from + k / VECTORS * at.panel_stride + k % VECTORS * VECTOR_BYTES;
        vf level = level_at((vu)v_load(words), bits, i);
        IQ_UNROLL
        for (int row = 0; row < rows; row++) {
          sums[row][k] =
              v_fma(v_broadcast(left + row * at.left.stride + 4 * i), level, sums[row][k]);
        }
      }
    }
  }
  IQ_UNROLL
  for (int k = 0; k < panels * VECTORS; k++) {
    const int j = k % VECTORS;
    const char *parameters = at.from + k / VECTORS * at.panel_stride;
    const vf zero_point = zero_point_at(parameters, j);
    fetch(parameters + at.ahead + j * IQ_ALIGNMENT, 1);
    IQ_UNROLL
    for (int row = 0; row < rows; row++) {
      vf sum = v_fma(-zero_point, v_broadcast(at.block_sums + row * at.left.stride), sums[row][k]);
      char *total = cell_at(at.totals, row, k / VECTORS) + j * VECTOR_BYTES;
      v_store(total, v_fma(sum, v_load(parameters + j * VECTOR_BYTES), v_load(total)));
    }
  }
}

IQ_INLINE void take_panels(crossing *at, int64_t *streams, int bits, int rows, int panels) {
  for (; *streams >= panels; *streams -= panels) {
    add_block(*at, bits, rows, panels);
    at->from += panels * at->panel_stride;
    at->totals.data += panels * at->totals.column_stride;
  }
}

IQ_INLINE void add_pass(const pass *own, int bits, int rows) {
  const iq_weights *weights = own->weights;
  const ptrdiff_t stride = prepared_bytes(weights);
  char *left = (char *)((const prepared *)own->prepared)->rows + own->first_row * stride;
  crossing first = {{left, stride},
                    left + (iq_round_up(weights->depth, SIMD_WIDTH) + SIMD_WIDTH) * 4,
                    own->panel,
                    own->spacing * (ptrdiff_t)weights->panel_bytes,
                    block_bytes_of(weights),
                    own->ahead,
                    {own->totals.data, own->totals.stride, own->spacing * PANEL_COLUMNS * 4}};
  for (int64_t blocks = weights->parameters[BLOCKS]; blocks > 0; blocks--) {
    crossing at = first;
    int64_t streams = own->streams;
    if (rows * VECTORS * 3 <= LEAST_SUMS && streams != 4) {
      take_panels(&at, &streams, bits, rows, 3);
    }
    if (rows * VECTORS * 2 <= LEAST_SUMS) {
      take_panels(&at, &streams, bits, rows, 2);
    }
    take_panels(&at, &streams, bits, rows, 1);
    first.left.data += weights->parameters[BLOCK_WORDS] * word_levels(bits) * 4;
    first.block_sums += 4;
    first.from += first.block_bytes;
    first.ahead -= own->lag;
  }
}

// A function for each form, so that it gets the registers to itself.
#define PASS(bits, rows)                                                                           \
  static void pass_##bits##_##rows(const pass *at) {                                               \
    add_pass(at, bits, rows);                                                                      \
  }
#define PASSES(bits) PASS(bits, 1) PASS(bits, 2) PASS(bits, 3) PASS(bits, 4)
PASSES(4)
PASSES(8)

static pass_function *const passes[2][PASS_ROWS] = {{pass_4_1, pass_4_2, pass_4_3, pass_4_4},
                                                    {pass_8_1, pass_8_2, pass_8_3, pass_8_4}};

static void redo_uneven_rows(const row_block *block, uint32_t uneven) {
  const iq_product *product = block->product;
  const int64_t column =
      (block->panel - product->right.data) / product->right.stride * PANEL_COLUMNS;
  for (int64_t row = 0; uneven >> row != 0; row++) {
    const iq_epilogue plain = {{element_at(block->sums, row, 0, 4)}};
    iq_product one = {{iq_left_row(&product->left, row), .rows = 1},
                      product->right,
                      &plain,
                      .shared = product->shared};
    one.right.data = (char *)block->panel;
    one.right.columns = block->columns;
    one.right.bias = one.right.bias ? one.right.bias + column : NULL;
    if (uneven >> row & 1) {
      KERNEL(multiply_expanded)(&one, expand);
    }
  }
}

static void add_rows(const row_block *block) {
  const prepared *left = block->product->left.prepared;
  if (left->uneven != (1U << block->rows) - 1) {
    KERNEL(pass_levels)(block, passes[block->product->right.weights->parameters[BITS] == 8]);
  }
  if (left->uneven) {
    redo_uneven_rows(block, left->uneven);
  }
}

static void multiply(const iq_product *product) {
  if (product->left.prepared) {
    KERNEL(sweep_rows)(product, add_rows);
  } else {
    KERNEL(multiply_expanded)(product, expand);
  }
}

// Every band expands the panels again, and a band's number of rows decides its bits.
const iq_gemm KERNEL(gemm_compressed) = {KERNEL(takes_levels),
                                         "compressed matmul",
                                         IQ_F32,
                                         IQ_F32,
                                         TILE_FIELDS(1),
                                         .band_rows = 256,
                                         .pools_rows = true,
                                         .lay_out = lay_out,
                                         .pack = pack,
                                         .scratch_bytes = scratch_bytes,
                                         .prepare = prepare,
                                         .multiply = multiply};
