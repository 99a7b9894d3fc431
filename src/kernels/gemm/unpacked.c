// Products that read their right operand where it lies, for when few rows would share its packing.
#include "kernels/table.h"

// Independent sums hide the latency of each multiply-add.
enum {
  GROUP = 4
};

// In each element, part of the product of the left row with one of four columns. The elements come
// in the order of the columns.
IQ_INLINE vf dot_four(const iq_unpacked *at, const char *left, int64_t first, int64_t last) {
  vf sums[GROUP];
  const char *columns[GROUP];
  IQ_UNROLL
  for (int j = 0; j < GROUP; j++) {
    sums[j] = v_splat(0);
    columns[j] = at->right.data + iq_min(first + j, last) * at->right.column_stride;
  }
  ptrdiff_t whole = 4 * (at->depth & -SIMD_WIDTH);
  int rest = (int)(at->depth & (SIMD_WIDTH - 1));
  for (int64_t run = 0; run < at->runs; run++) {
    for (ptrdiff_t offset = 0; offset < whole; offset += VECTOR_BYTES) {
      vf factor = v_load(left + offset);
      IQ_UNROLL
      for (int j = 0; j < GROUP; j++) {
        sums[j] = v_fma(factor, v_load(columns[j] + offset), sums[j]);
      }
    }
    if (rest) {
      vf factor = v_load_part(left + whole, rest);
      IQ_UNROLL
      for (int j = 0; j < GROUP; j++) {
        sums[j] = v_fma(factor, v_load_part(columns[j] + whole, rest), sums[j]);
      }
    }
    left += 4 * at->depth;
    IQ_UNROLL
    for (int j = 0; j < GROUP; j++) {
      columns[j] += at->run_stride;
    }
  }
  return v_add_pairs(v_add_pairs(sums[0], sums[1]), v_add_pairs(sums[2], sums[3]));
}

IQ_INLINE vf dot_vector(const iq_unpacked *at, const char *left, int64_t first) {
  vf parts[SIMD_WIDTH / GROUP];
  IQ_UNROLL
  for (int i = 0; i < SIMD_WIDTH / GROUP; i++) {
    parts[i] = dot_four(at, left, first + i * GROUP, at->columns - 1);
  }
#if SIMD_WIDTH == 16
  return v_add_pairs(v_add_pairs(parts[0], parts[1]), v_add_pairs(parts[2], parts[3]));
#elif SIMD_WIDTH == 8
  return v_add_pairs(parts[0], parts[1]);
#else
  return parts[0];
#endif
}

static void multiply_by_columns(const iq_unpacked *product) {
  const iq_unpacked at = *product;
  for (int64_t column = 0; column < at.columns; column += SIMD_WIDTH) {
    for (int64_t row = 0; row < at.rows; row++) {
      vf sums = dot_vector(&at, element_at(at.left, row, 0, 0), column);
      v_store_some(element_at(at.output, row, column, 4), at.bias ? sums + at.bias[row] : sums,
                   active_at(column, at.columns));
    }
  }
}

IQ_INLINE void add_row(vf *sums, const char *factor, const char *right, int vectors, int active) {
  IQ_UNROLL
  for (int j = 0; j < vectors; j++) {
    sums[j] = v_fma(v_broadcast(factor), v_load_some(right + j * VECTOR_BYTES, active), sums[j]);
  }
}

// Even and odd rows have sums of their own.
IQ_INLINE void mix_rows(const iq_unpacked *at, int64_t column, int vectors, int active) {
  ptrdiff_t stride = at->right.row_stride;
  for (int64_t row = 0; row < at->rows; row++) {
    const char *left = element_at(at->left, row, 0, 0);
    const char *right = at->right.data + 4 * column;
    vf sums[2][GROUP] = {{{0}}};
    int64_t word = 0;
    for (; word + 1 < at->depth; word += 2) {
      add_row(sums[0], left + 4 * word, right + word * stride, vectors, active);
      add_row(sums[1], left + 4 * word + 4, right + (word + 1) * stride, vectors, active);
    }
    if (word < at->depth) {
      add_row(sums[0], left + 4 * word, right + word * stride, vectors, active);
    }
    IQ_UNROLL
    for (int j = 0; j < vectors; j++) {
      v_store_some(element_at(at->output, row, column + j * SIMD_WIDTH, 4), sums[0][j] + sums[1][j],
                   active);
    }
  }
}

static void multiply_by_rows(const iq_unpacked *product) {
  const iq_unpacked at = *product;
  int64_t column = 0;
  for (; column + GROUP * SIMD_WIDTH <= at.columns; column += GROUP * SIMD_WIDTH) {
    mix_rows(&at, column, GROUP, SIMD_WIDTH);
  }
  for (; column + SIMD_WIDTH <= at.columns; column += SIMD_WIDTH) {
    mix_rows(&at, column, 1, SIMD_WIDTH);
  }
  if (column < at.columns) {
    mix_rows(&at, column, 1, (int)(at.columns - column) & (SIMD_WIDTH - 1));
  }
}

void KERNEL(multiply_unpacked)(const iq_unpacked *product) {
  if (product->right.row_stride == 4) {
    multiply_by_columns(product);
  } else {
    multiply_by_rows(product);
  }
}
