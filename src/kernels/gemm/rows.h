// The loops of the formats that take a few rows at a time through weights as they come from memory.
#pragma once

#include "kernels/gemm/format.h"

enum {
  // As many as lockstep pools.
  BLOCK_ROWS = 16,
  // Sums wait on the stack for the epilogue.
  BLOCK_SUMS = 4096,
};

// Some rows and panels of a product. The sums start at the bias, and are padded to whole panels.
typedef struct row_block {
  const iq_product *product;
  int64_t first_row;
  int64_t rows;
  const char *panel;
  int64_t columns;
  iq_rows sums;
} row_block;

void KERNEL(sweep_rows)(const iq_product *product, void (*add)(const row_block *block));

// The scratch of a format that can make a panel into floats. Its own memory follows those.
typedef struct expansion {
  const char *panel; // that the floats are of
  _Alignas(IQ_ALIGNMENT) char floats[];
} expansion;

IQ_INLINE size_t expansion_bytes(const iq_weights *weights) {
  return sizeof(expansion) + (size_t)weights->depth * PANEL_COLUMNS * 4;
}

typedef void expander(const iq_weights *weights, const char *panel, int64_t vectors, char *to);

// Multiplies in f32, by one panel after another. Requests in lockstep share the floats.
void KERNEL(multiply_expanded)(const iq_product *product, expander *expand);
