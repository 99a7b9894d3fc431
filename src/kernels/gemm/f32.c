// Floats times floats: the format that takes whatever floats the others leave.
#include "kernels/gemm/tile.h"

static bool takes(const iq_gemm_source *source) {
  return source->type == IQ_F32;
}

void KERNEL(lay_out_vectors)(iq_weights *weights, int64_t vector_bytes) {
  // Panels of even width: 96 columns in vectors of 16 run better as 3 + 3 than as 4 + 2.
  int64_t vectors = iq_divide_up(weights->columns, SIMD_WIDTH);
  int64_t panels = iq_max(iq_divide_up(vectors, TILE_VECTORS), 1);
  int64_t width = iq_max(iq_divide_up(vectors, panels), 1);
  weights->panel_columns = (int)width * SIMD_WIDTH;
  weights->panel_count = iq_divide_up(vectors, width);
  weights->panel_bytes = (size_t)(weights->depth * width * vector_bytes);
  weights->bytes = (size_t)(weights->depth * vectors * vector_bytes);
  weights->cycles = (int64_t)weights->bytes / 32;
}

void KERNEL(lay_out_words)(iq_weights *weights, const iq_gemm_source *source) {
  (void)source;
  KERNEL(lay_out_vectors)(weights, VECTOR_BYTES);
}

void KERNEL(pack_words)(const iq_panels *panel, iq_grid from, uint8_t flip) {
  char *to = panel->data;
  int64_t columns = panel->columns;
  if (from.column_stride != 4) {
    const iq_grid words = {to, iq_round_up(columns, SIMD_WIDTH) * 4, 4};
    KERNEL(copy)(words, from, panel->depth, columns, 4);
    if (!flip && columns % SIMD_WIDTH == 0) {
      return;
    }
    from = words;
  }
  for (int64_t rows = panel->depth; rows > 0; rows--, from.data += from.row_stride) {
    for (int64_t i = 0; i < columns; i += SIMD_WIDTH, to += VECTOR_BYTES) {
      v_store(to,
              (vf)((vu)v_load_some(from.data + 4 * i, active_at(i, columns)) ^ flip * 0x01010101U));
    }
  }
}

static void pack(iq_weights *weights, const iq_gemm_source *source, int64_t index, iq_grid from) {
  (void)source;
  const iq_panels panel = iq_weights_select(weights, index, index + 1);
  KERNEL(pack_words)(&panel, from, 0);
}

IQ_INLINE void start_across(int panels, tile sums, cursor *at) {
  if (IQ_SELDOM(at->partial.data)) {
    load_tile((form){panels, TILE_VECTORS}, sums, &at->partial, SIMD_WIDTH, false);
    return;
  }
  cursor panel = {at->product, .column = at->column};
  IQ_UNROLL
  for (int i = 0; i < panels; i++, panel.column += PANEL_COLUMNS) {
    start_at_bias((form){1, TILE_VECTORS}, sums + i, &panel);
  }
}

IQ_INLINE void multiply_across(int rows, int panels, cursor *at) {
  tile sums[ACROSS_ROWS];
  IQ_UNROLL
  for (int row = 0; row < rows; row++) {
    start_across(panels, sums[row], &at[row]);
  }
  const int32_t *offsets = at->product->left.offsets;
  ptrdiff_t stride = at->product->right.stride;
  const char *weights = at->weights;
  for (int64_t word = 0; word < at->depth; word++, weights += 4 * PANEL_COLUMNS) {
    ptrdiff_t offset = IQ_SELDOM(offsets) ? offsets[word] : 4 * word;
    IQ_UNROLL
    for (int i = 0; i < panels * TILE_VECTORS; i++) {
      int panel = i / TILE_VECTORS;
      int j = i % TILE_VECTORS;
      vf loaded = v_load(weights + panel * stride + j * VECTOR_BYTES);
      IQ_UNROLL
      for (int row = 0; row < rows; row++) {
        sums[row][panel][j] =
            v_fma(v_broadcast(at[row].left + offset), loaded, sums[row][panel][j]);
      }
    }
  }
  IQ_UNROLL
  for (int row = 0; row < rows; row++) {
    finish_tile((form){panels, TILE_VECTORS}, sums[row], &at[row]);
  }
}

static void sweep_across(cursor *at, int rows, int panels) {
  if (rows == 1 && panels == LONE_ROW_PANELS) {
    multiply_across(1, LONE_ROW_PANELS, at);
    return;
  }
  IQ_UNROLL
  for (int count = 1; count <= ACROSS_ROWS; count++) {
    if (count == rows) {
      multiply_across(count, ACROSS_PANELS, at);
    }
  }
}

DEFINE_TILES(f32, multiply_float_tile, sweep_across)

const iq_gemm KERNEL(gemm_f32) = {takes,
                                  .arithmetic = IQ_F32,
                                  .input = IQ_F32,
                                  TILE_FIELDS(1),
                                  .packs_any_layout = true,
                                  .cuts_depth = true,
                                  .pools_rows = true,
                                  .lay_out = KERNEL(lay_out_words),
                                  .pack = pack,
                                  .multiply = multiply,
                                  .spin = spin};
