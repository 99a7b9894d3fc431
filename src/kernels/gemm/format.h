// What the weight formats have in common.
#pragma once

#include "kernels/gemm.h"
#include "kernels/table.h"

enum {
  PANEL_COLUMNS = TILE_VECTORS * SIMD_WIDTH
};

// The sizes and the cost of a format on the register tile, whose words have so many elements.
#define TILE_FIELDS(elements)                                                                      \
  .word_elements = (elements), .panel_columns = PANEL_COLUMNS,                                     \
  .tile_rows = TILE_ROWS(TILE_VECTORS), .cycle_operations = 2 * SIMD_WIDTH * (elements)

IQ_INLINE char *cell_at(iq_grid grid, int64_t row, int64_t column) {
  return grid.data + row * grid.row_stride + column * grid.column_stride;
}

// Panels that hold, for each word of depth, whole vectors of columns in `vector_bytes` each.
void KERNEL(lay_out_vectors)(iq_weights *weights, int64_t vector_bytes);

// The same with a word for each column, and their packing from words, whose bytes are XORed with
// `flip`.
void KERNEL(lay_out_words)(iq_weights *weights, const iq_gemm_source *source);
void KERNEL(pack_words)(const iq_panels *panel, iq_grid from, uint8_t flip);
