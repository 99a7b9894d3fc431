#include "kernels/gemm/rows.h"

void KERNEL(sweep_rows)(const iq_product *product, void (*add)(const row_block *block)) {
  _Alignas(IQ_ALIGNMENT) float sums[BLOCK_SUMS + BLOCK_ROWS * IQ_ALIGNMENT / 4];
  const iq_panels *right = &product->right;
  const int64_t panels = iq_divide_up(right->columns, PANEL_COLUMNS);
  const int64_t most =
      BLOCK_SUMS / PANEL_COLUMNS / iq_max(iq_min(product->left.rows, BLOCK_ROWS), 1);
  const int64_t width = iq_divide_up(panels, iq_max(iq_divide_up(panels, most), 1)) * PANEL_COLUMNS;
  row_block block = {product, .sums = {(char *)sums, width * 4 + IQ_ALIGNMENT}};
  iq_product part = {.epilogue = product->epilogue, .first_column = product->first_column};
  for (int64_t column = 0; column < right->columns; column += width) {
    block.panel = right->data + column / PANEL_COLUMNS * right->stride;
    block.columns = iq_min(width, right->columns - column);
    for (block.first_row = 0; block.first_row < product->left.rows; block.first_row += BLOCK_ROWS) {
      block.rows = iq_min(BLOCK_ROWS, product->left.rows - block.first_row);
      for (int64_t i = 0; i < iq_round_up(block.columns, PANEL_COLUMNS); i += SIMD_WIDTH) {
        vf bias = right->bias && i < block.columns ? v_load(right->bias + column + i) : v_splat(0);
        for (int64_t row = 0; row < block.rows; row++) {
          v_store(element_at(block.sums, row, i, 4), bias);
        }
      }
      add(&block);
      part.left.rows = block.rows;
      part.first_row = product->first_row + block.first_row;
      iq_finish_sums(&KERNEL(gemm_f32), &part, block.sums, column, block.columns);
    }
  }
}

void KERNEL(multiply_expanded)(const iq_product *product, expander *expand) {
  const iq_panels *right = &product->right;
  expansion *shared = (expansion *)product->shared;
  const char *panel = right->data;
  for (int64_t column = 0; column < right->columns;
       column += PANEL_COLUMNS, panel += right->stride) {
    const iq_product call = {
        product->left,
        {.data = shared->floats,
         .width = PANEL_COLUMNS,
         .columns = iq_min(PANEL_COLUMNS, right->columns - column),
         .depth = right->depth,
         .bias = right->bias ? right->bias + column : NULL},
        product->epilogue,
        product->first_row,
        product->first_column + column,
        .prefetch_word_bytes = right->stride / right->depth,
        .prefetch_distance =
            (ptrdiff_t)((uintptr_t)panel + (size_t)right->stride - (uintptr_t)shared->floats)};
    if (shared->panel != panel) {
      expand(right->weights, panel, iq_divide_up(call.right.columns, SIMD_WIDTH), shared->floats);
      shared->panel = panel;
    }
    KERNEL(gemm_f32).multiply(&call);
  }
}
