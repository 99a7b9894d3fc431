#include "kernels/gemm/levels.h"

enum {
  // Smaller weights stay in cache even as floats.
  LEAST_ELEMENTS = 1 << 16,
  // Levels are unsigned and their zero point is taken away after each block, so long ones would
  // lose precision.
  LONGEST_BLOCK = 128,
  WORD_LEVELS = 8, // at most
  // Measured: Zen 3 reads memory half as fast again in several streams as in one, and Zen 5 as much
  // faster in one that is fetched far ahead.
  MOST_STREAMS = SIMD_WIDTH == 16 ? 1 : 8,
  PREFETCH_BYTES = SIMD_WIDTH == 16 ? 6144 : 512,
};

bool KERNEL(takes_levels)(const iq_gemm_source *source) {
  return source->type != IQ_F32 && source->has_rows && source->count >= LEAST_ELEMENTS &&
         source->channels % WORD_LEVELS == 0 && source->block % WORD_LEVELS == 0 &&
         (source->block || (!source->has_bytes && source->precision != IQ_PRECISION_BF16));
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

int KERNEL(count_bits)(const iq_gemm_source *source, uint32_t *out_lowest) {
  uint8_t flip = source->type == IQ_I8 ? 0x80 : 0;
  uint8_t range[2] = {UINT8_MAX, 0};
  widen_range(source->elements, source->count, flip, range);
  for (int64_t i = 0; i < (source->block ? iq_divide_up(source->channels, source->block) : 1);
       i++) {
    widen_range((uint8_t *)cell_at(source->zero_points, i, 0),
                source->zero_points.column_stride ? source->columns : 1, flip, range);
  }
  *out_lowest = range[0];
  return range[1] - range[0] < 1 << 4 ? 4 : 8;
}

void KERNEL(lay_out_levels)(iq_weights *weights, const iq_gemm_source *source, uint32_t step) {
  uint32_t block = LONGEST_BLOCK;
  while (source->depth % block != 0 || source->block % block != 0) {
    block -= step;
  }
  uint32_t *own = weights->parameters;
  own[BITS] = (uint32_t)KERNEL(count_bits)(source, &own[LOWEST]);
  own[BLOCKS] = (uint32_t)(source->depth / block);
  own[BLOCK_WORDS] = block * own[BITS] / 32;
  weights->panel_columns = PANEL_COLUMNS;
  weights->panel_count = iq_divide_up(source->columns, PANEL_COLUMNS);
  weights->panel_bytes = (size_t)own[BLOCKS] * (PARAMETER_BYTES + own[BLOCK_WORDS] * ROW_BYTES);
  weights->bytes = weights->panel_bytes * (size_t)weights->panel_count;
  // Widening a level takes about as long as multiplying it.
  weights->cycles = source->depth * source->columns / SIMD_WIDTH;
}

void KERNEL(pack_levels)(iq_weights *weights, const iq_gemm_source *source, int64_t index,
                         iq_grid from, int64_t (*row_of)(int64_t index)) {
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
        const char *line = cell_at(from, row_of ? row_of(row) : row, 0);
        for (int64_t i = 0; i < panel.columns; i += SIMD_WIDTH) {
          vu levels = (vu)v_load_bytes(line + i, active_at(i, panel.columns)) ^ flip;
          v_store(to + 4 * i, (vf)((vu)v_load(to + 4 * i) | (levels - own[LOWEST]) << shift));
        }
      }
    }
  }
}

// One pass is bound by memory. Several take one panel at a time, and each fetches a part of the
// next.
void KERNEL(pass_levels)(const row_block *block, pass_function *const passes[PASS_ROWS]) {
  const iq_weights *weights = block->product->right.weights;
  const ptrdiff_t panel_bytes = (ptrdiff_t)weights->panel_bytes;
  const int64_t panels = iq_divide_up(block->columns, PANEL_COLUMNS);
  const int64_t count = iq_divide_up(block->rows, PASS_ROWS);
  const int64_t rounds = count == 1 ? iq_divide_up(panels, MOST_STREAMS) : panels;
  const ptrdiff_t share = panel_bytes / count;
  pass at = {weights, .prepared = block->product->left.prepared, .spacing = rounds,
             .totals.stride = block->sums.stride,
             .lag = block_bytes_of(weights) - block_bytes_of(weights) / count};
  for (int64_t round = 0; round < rounds; round++) {
    at.panel = block->panel + round * panel_bytes;
    at.streams = count == 1 ? iq_divide_up(panels - round, rounds) : 1;
    for (int64_t i = 0, row = 0; i < count; i++) {
      int64_t rows = count == 1 ? block->rows : iq_divide_up(block->rows - row, count - i);
      at.first_row = block->first_row + row;
      at.totals.data = element_at(block->sums, row, round * PANEL_COLUMNS, 4);
      at.ahead = count == 1 ? PREFETCH_BYTES : panel_bytes + i * share;
      passes[rows - 1](&at);
      row += rows;
    }
  }
}
