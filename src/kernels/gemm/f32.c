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

static void sweep_across(cursor *at, int64_t tiles) {
  (void)tiles;
  multiply_float_tile(ACROSS_FORM, at);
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
