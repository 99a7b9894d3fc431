// Matrix products of doubles and of wide integers. Every result is one chain of multiply-adds, in
// the same instructions wherever it lies.
#include "kernels/loops/table.h"

enum {
  ROWS = TILE_ROWS(TILE_VECTORS)
};

// A last tile that is too tall takes the last row again.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type
#define DEFINE_PRODUCT(T)                                                                          \
  static void multiply_##T(iq_rows output, iq_rows left, const char *panel, int64_t rows,          \
                           int64_t columns, int64_t depth) {                                       \
    typedef T vector __attribute__((vector_size(VECTOR_BYTES)));                                   \
    for (int64_t top = 0; top < rows; top += ROWS) {                                               \
      const T *lines[ROWS];                                                                        \
      vector sums[ROWS * TILE_VECTORS];                                                            \
      IQ_UNROLL                                                                                    \
      for (int i = 0; i < ROWS * TILE_VECTORS; i++) {                                              \
        lines[i / TILE_VECTORS] = row_at(left, iq_min(top + i / TILE_VECTORS, rows - 1));          \
        sums[i] = (vector){0};                                                                     \
      }                                                                                            \
      for (int64_t k = 0; k < depth; k++) {                                                        \
        const vector *weights = (const vector *)panel + k * TILE_VECTORS;                          \
        IQ_UNROLL                                                                                  \
        for (int i = 0; i < ROWS * TILE_VECTORS; i++) {                                            \
          sums[i] += lines[i / TILE_VECTORS][k] * weights[i % TILE_VECTORS];                       \
        }                                                                                          \
      }                                                                                            \
      vf stored[ROWS * TILE_VECTORS];                                                              \
      IQ_UNROLL                                                                                    \
      for (int i = 0; i < ROWS * TILE_VECTORS; i++) {                                              \
        stored[i] = (vf)sums[i];                                                                   \
      }                                                                                            \
      for (int64_t i = 0; i < iq_min(ROWS, rows - top); i++) {                                     \
        memcpy(row_at(output, top + i), stored + i * TILE_VECTORS, (size_t)columns * sizeof(T));   \
      }                                                                                            \
    }                                                                                              \
  }
// NOLINTEND(bugprone-macro-parentheses)

DEFINE_PRODUCT(f64)
DEFINE_PRODUCT(i64)
DEFINE_PRODUCT(i32)

iq_panel_kernel *const KERNEL(multiply_panel)[IQ_ELEMENT_COUNT] = {
    [IQ_ELEMENT_F64] = multiply_f64,
    [IQ_ELEMENT_I64] = multiply_i64,
    [IQ_ELEMENT_I32] = multiply_i32,
};
