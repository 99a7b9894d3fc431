// Weights that are exactly bf16 or f16 stay 16 bits wide, and are multiplied in f32, with the same
// bits. A few rows take them as they come from memory. More share one panel at a time as floats.
#include "kernels/gemm/rows.h"

enum {
  VECTORS = TILE_VECTORS,
  ROW_BYTES = 2 * PANEL_COLUMNS,
  // Smaller weights stay in cache even as floats.
  LEAST_ELEMENTS = 1 << 16,
  FEW_ROWS = 2 * BLOCK_ROWS,
  PASS_ROWS = 4,
  // For sums enough to hide the latency, a row or two take several panels at once.
  PASS_SUMS = VECTORS > 2 ? 16 : 8,
  STREAM_PREFETCH_BYTES = 1024,
  IS_BF16 = 0, // the weights' parameter
};

typedef uint16_t vh __attribute__((vector_size(2 * SIMD_WIDTH), aligned(2)));

// GCC's own conversion takes four instructions.
IQ_INLINE vu v_load_shorts(const void *from) {
#if defined(IQ_SIMD_AVX512)
  return (vu)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
#elif defined(IQ_SIMD_AVX2)
  return (vu)_mm256_cvtepu16_epi32(_mm_loadu_si128(from));
#else
  return __builtin_convertvector(*(const vh *)from, vu);
#endif
}

IQ_INLINE vf widen(const void *from, bool is_bf16) {
#ifdef IQ_SIMD_HALVES
  if (!is_bf16) {
    return v_load_halves(from);
  }
#endif
  (void)is_bf16;
  return (vf)(v_load_shorts(from) << 16);
}

IQ_INLINE void narrow(void *to, vf value, bool is_bf16) {
#ifdef IQ_SIMD_HALVES
  if (!is_bf16) {
    v_store_halves(to, value);
    return;
  }
#endif
  (void)is_bf16;
  *(vh *)to = __builtin_convertvector((vu)value >> 16, vh);
}

static bool is_exact(const iq_gemm_source *source, bool is_bf16) {
  const float *elements = source->elements;
  vi differences = {0};
  for (int64_t i = 0; i < source->count; i += SIMD_WIDTH) {
    vf value = v_load_some(elements + i, active_at(i, source->count));
    vh halves;
    narrow(&halves, value, is_bf16);
    differences |= (vi)widen(&halves, is_bf16) ^ (vi)value;
    if (i % 1024 == 0 && v_sum(v_from_integers(differences != 0)) != 0) {
      return false;
    }
  }
  return v_sum(v_from_integers(differences != 0)) == 0;
}

static bool takes(const iq_gemm_source *source) {
  return source->type == IQ_F32 && source->has_rows && source->count >= LEAST_ELEMENTS &&
         source->columns >= 2 * PANEL_COLUMNS &&
         (is_exact(source, true) || is_exact(source, false));
}

static void lay_out(iq_weights *weights, const iq_gemm_source *source) {
  weights->parameters[IS_BF16] = is_exact(source, true);
  weights->panel_columns = PANEL_COLUMNS;
  weights->panel_count = iq_divide_up(weights->columns, PANEL_COLUMNS);
  weights->panel_bytes = (size_t)weights->depth * ROW_BYTES;
  weights->bytes = weights->panel_bytes * (size_t)weights->panel_count;
  weights->cycles = (int64_t)weights->bytes / 16;
}

static void pack(iq_weights *weights, const iq_gemm_source *source, int64_t index, iq_grid from) {
  const iq_panels panel = iq_weights_select(weights, index, index + 1);
  char *to = panel.data;
  for (int64_t row = 0; row < source->depth; row++) {
    for (int64_t i = 0; i < PANEL_COLUMNS; i += SIMD_WIDTH, to += 2 * SIMD_WIDTH) {
      narrow(to,
             i < panel.columns ? v_load_some(cell_at(from, row, i), active_at(i, panel.columns))
                               : v_splat(0),
             weights->parameters[IS_BF16]);
    }
  }
}

static void expand(const iq_weights *weights, const char *panel, int64_t vectors, char *to) {
  const bool is_bf16 = weights->parameters[IS_BF16];
  for (const char *end = panel + weights->panel_bytes; panel < end; panel += ROW_BYTES) {
    IQ_UNROLL
    for (int j = 0; j < VECTORS; j++) {
      if (j < vectors) {
        v_store(to + j * VECTOR_BYTES, widen(panel + j * 2 * SIMD_WIDTH, is_bf16));
      }
    }
    to += vectors * VECTOR_BYTES;
  }
}

static size_t scratch_bytes(const iq_weights *weights, int64_t rows) {
  return rows > FEW_ROWS ? expansion_bytes(weights) : 0;
}

static void prepare(const iq_weights *weights, iq_left *left, char *scratch) {
  (void)weights;
  if (left->rows > FEW_ROWS) {
    ((expansion *)scratch)->panel = NULL;
  }
  left->prepared = scratch;
}

IQ_INLINE void add_pass(const row_block *block, int64_t row, int64_t column, bool is_bf16, int rows,
                        int panels) {
  const iq_product *product = block->product;
  const ptrdiff_t stride = product->right.stride;
  const char *from = block->panel + column / PANEL_COLUMNS * stride;
  const char *lines[PASS_ROWS];
  vf sums[PASS_SUMS];
  IQ_UNROLL
  for (int k = 0; k < rows * panels * VECTORS; k++) {
    const int i = k / (panels * VECTORS);
    lines[i] = iq_left_row(&product->left, block->first_row + row + i);
    sums[k] =
        v_load(element_at(block->sums, row + i, column + k % (panels * VECTORS) * SIMD_WIDTH, 4));
  }
  const ptrdiff_t ahead = block->rows > PASS_ROWS ? stride : STREAM_PREFETCH_BYTES;
  for (int64_t word = 0, depth = product->right.depth; word < depth; word++, from += ROW_BYTES) {
    IQ_UNROLL
    for (int j = 0; j < panels * VECTORS; j++) {
      const char *address = from + j / VECTORS * stride + j % VECTORS * 2 * SIMD_WIDTH;
      if (j % VECTORS * 2 * SIMD_WIDTH % IQ_ALIGNMENT == 0) {
        __builtin_prefetch(address + ahead);
      }
      vf weight = widen(address, is_bf16);
      IQ_UNROLL
      for (int i = 0; i < rows; i++) {
        vf *sum = &sums[i * panels * VECTORS + j];
        *sum = v_fma(v_broadcast(lines[i] + 4 * word), weight, *sum);
      }
    }
  }
  IQ_UNROLL
  for (int k = 0; k < rows * panels * VECTORS; k++) {
    v_store(element_at(block->sums, row + k / (panels * VECTORS),
                       column + k % (panels * VECTORS) * SIMD_WIDTH, 4),
            sums[k]);
  }
}

IQ_INLINE void add_kind(const row_block *block, bool is_bf16) {
  enum {
    PANELS = PASS_SUMS / VECTORS
  };
  const int64_t columns = iq_round_up(block->columns, PANEL_COLUMNS);
  int64_t column = 0;
  for (; block->rows == 1 && column + PANELS * PANEL_COLUMNS <= columns;
       column += PANELS * PANEL_COLUMNS) {
    add_pass(block, 0, column, is_bf16, 1, PANELS);
  }
  for (; block->rows <= 2 && column + 2 * PANEL_COLUMNS <= columns; column += 2 * PANEL_COLUMNS) {
    block->rows == 1 ? add_pass(block, 0, column, is_bf16, 1, 2)
                     : add_pass(block, 0, column, is_bf16, 2, 2);
  }
  for (; column < columns; column += PANEL_COLUMNS) {
    for (int64_t row = 0; row < block->rows; row += PASS_ROWS) {
      const int64_t rows = block->rows - row;
      rows >= 4   ? add_pass(block, row, column, is_bf16, 4, 1)
      : rows == 3 ? add_pass(block, row, column, is_bf16, 3, 1)
      : rows == 2 ? add_pass(block, row, column, is_bf16, 2, 1)
                  : add_pass(block, row, column, is_bf16, 1, 1);
    }
  }
}

static void add_rows(const row_block *block) {
  if (block->product->right.weights->parameters[IS_BF16]) {
    add_kind(block, true);
  } else {
    add_kind(block, false);
  }
}

static void multiply(const iq_product *product) {
  if (product->left.rows <= FEW_ROWS) {
    KERNEL(sweep_rows)(product, add_rows);
    return;
  }
  // The first of the requests in lockstep may have had no room for floats.
  iq_product own = *product;
  own.shared = (char *)product->left.prepared;
  KERNEL(multiply_expanded)(&own, expand);
}

const iq_gemm KERNEL(gemm_halves) = {takes,
                                     "16-bit matmul",
                                     IQ_F32,
                                     IQ_F32,
                                     TILE_FIELDS(1),
                                     .pools_rows = true,
                                     .lay_out = lay_out,
                                     .pack = pack,
                                     .scratch_bytes = scratch_bytes,
                                     .prepare = prepare,
                                     .multiply = multiply};
