// Copies between any two strided blocks: plain, repeating, transposing or gathering.
#include "kernels/table.h"

IQ_INLINE void copy_elements(iq_grid to, iq_grid from, int64_t rows, int64_t columns, size_t size) {
  for (int64_t row = 0; row < rows; row++) {
    char *target = to.data + row * to.row_stride;
    const char *source = from.data + row * from.row_stride;
    // So short a loop runs at half speed wherever it straddles a line of code.
#pragma GCC unroll 4
    for (int64_t column = 0; column < columns; column++) {
      memcpy(target + column * to.column_stride, source + column * from.column_stride, size);
    }
  }
}

static void copy_words(iq_grid to, iq_grid from, int64_t rows, int64_t words) {
  for (int64_t row = 0; row < rows; row++) {
    char *target = to.data + row * to.row_stride;
    const char *source = from.data + row * from.row_stride;
    int64_t word = 0;
    for (; word + SIMD_WIDTH <= words; word += SIMD_WIDTH) {
      v_store(target + 4 * word, v_load(source + 4 * word));
    }
    if (word < words) {
      int count = (int)(words - word);
      v_store_part(target + 4 * word, v_load_part(source + 4 * word, count), count);
    }
  }
}

static void repeat_words(iq_grid to, iq_grid from, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; row++) {
    vf word = v_broadcast(from.data + row * from.row_stride);
    for (int64_t column = 0; column < columns; column += SIMD_WIDTH) {
      v_store_some(to.data + row * to.row_stride + 4 * column, word, active_at(column, columns));
    }
  }
}

// Reads `columns` vectors of `rows` words, and writes `rows` vectors of `columns` words.
IQ_INLINE void transpose_tile(const char *to, ptrdiff_t to_stride, const char *from,
                              ptrdiff_t from_stride, int rows, int columns) {
  vf tile[SIMD_WIDTH];
  IQ_UNROLL
  for (int i = 0; i < SIMD_WIDTH; i++) {
    tile[i] = i < columns ? v_load_some(take_step(&from, from_stride), rows) : v_splat(0);
  }
  v_transpose(tile);
  IQ_UNROLL
  for (int i = 0; i < SIMD_WIDTH; i++) {
    if (i < rows) {
      v_store_some(take_step(&to, to_stride), tile[i], columns);
    }
  }
}

static iq_grid moved(iq_grid grid, int64_t row, int64_t column) {
  grid.data += row * grid.row_stride + column * grid.column_stride;
  return grid;
}

static iq_grid swapped(iq_grid grid) {
  return (iq_grid){grid.data, grid.column_stride, grid.row_stride};
}

// An edge this thin is quicker word by word than through a whole tile's shuffles.
enum {
  THIN_EDGE = SIMD_WIDTH >= 8 ? 3 : 1
};

static void transpose_narrow(iq_grid to, iq_grid from, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; row += SIMD_WIDTH) {
    for (int64_t column = 0; column < columns; column += SIMD_WIDTH) {
      transpose_tile(moved(to, row, column).data, to.row_stride, moved(from, row, column).data,
                     from.column_stride, active_at(row, rows), active_at(column, columns));
    }
  }
}

// The last tile of each row and column overlaps the one before it.
static void transpose_wide(iq_grid to, iq_grid from, int64_t rows, int64_t columns) {
  for (int64_t next_row = 0; next_row < rows; next_row += SIMD_WIDTH) {
    int64_t row = iq_min(next_row, rows - SIMD_WIDTH);
    char *target = to.data + row * to.row_stride;
    // Stores that miss the cache soon stop the core. The caller's next rows most likely follow.
    const char *coming = target + rows * to.row_stride;
    for (int64_t next_column = 0; next_column < columns; next_column += SIMD_WIDTH) {
      IQ_UNROLL
      for (int line = 0; line < SIMD_WIDTH * VECTOR_BYTES / IQ_ALIGNMENT; line++) {
        __builtin_prefetch(take_step(&coming, IQ_ALIGNMENT), 0, 3);
      }
      int64_t column = iq_min(next_column, columns - SIMD_WIDTH);
      transpose_tile(target + 4 * column, to.row_stride,
                     from.data + 4 * row + column * from.column_stride, from.column_stride,
                     SIMD_WIDTH, SIMD_WIDTH);
    }
  }
}

// The target's columns are adjacent, and the source's rows.
static void transpose_words(iq_grid to, iq_grid from, int64_t rows, int64_t columns) {
  int64_t height = rows - (rows % SIMD_WIDTH < THIN_EDGE ? rows % SIMD_WIDTH : 0);
  int64_t width = columns - (columns % SIMD_WIDTH < THIN_EDGE ? columns % SIMD_WIDTH : 0);
  if (height >= SIMD_WIDTH && width >= SIMD_WIDTH) {
    transpose_wide(to, from, height, width);
  } else if (width > 0) {
    transpose_narrow(to, from, height, width);
  }
  copy_elements(moved(to, height, 0), moved(from, height, 0), rows - height, width, 4);
  copy_elements(swapped(moved(to, 0, width)), swapped(moved(from, 0, width)), columns - width, rows,
                4);
}

// Past this, aligning the stores pays.
enum {
  LONG_ROW_BYTES = 2048
};

// The C library's copy takes several times as long on some cores, for some pairs of addresses.
static void copy_bytes(char *to, const char *from, int64_t bytes) {
  if (bytes < VECTOR_BYTES) {
    memcpy(to, from, (size_t)bytes);
    return;
  }
  int64_t last = bytes - VECTOR_BYTES;
  v_store(to, v_load(from));
  for (int64_t i = VECTOR_BYTES - (int64_t)((uintptr_t)to % VECTOR_BYTES); i < last;
       i += VECTOR_BYTES) {
    v_store(to + i, v_load(from + i));
  }
  v_store(to + last, v_load(from + last));
}

// Whether each word of a list is repeated a few times, which shuffles do best.
static bool interleaves_copies(iq_grid to, iq_grid from, int64_t columns) {
  return columns > 1 && columns <= 4 && from.row_stride == 4 && to.row_stride == 4 * columns;
}

void KERNEL(copy)(iq_grid to, iq_grid from, int64_t rows, int64_t columns, int size) {
  if (to.column_stride != size && to.row_stride == size && rows > 1) {
    KERNEL(copy)(swapped(to), swapped(from), columns, rows, size);
    return;
  }
  int64_t bytes = columns * size;
  bool adjacent = to.column_stride == size;
  if (adjacent && from.column_stride == size && bytes % 4 == 0 && bytes < LONG_ROW_BYTES) {
    copy_words(to, from, rows, bytes / 4);
  } else if (adjacent && from.column_stride == size) {
    for (int64_t row = 0; row < rows; row++) {
      copy_bytes(to.data + row * to.row_stride, from.data + row * from.row_stride, bytes);
    }
  } else if (size == 4 && adjacent && from.column_stride == 0 &&
             !interleaves_copies(to, from, columns)) {
    repeat_words(to, from, rows, columns);
  } else if (adjacent && KERNEL(weave)(to, from, rows, columns, size)) {
    return;
  } else if (size == 4 && adjacent && from.row_stride == 4) {
    transpose_words(to, from, rows, columns);
  } else if (size == 4) {
    copy_elements(to, from, rows, columns, 4);
  } else if (size == 1) {
    copy_elements(to, from, rows, columns, 1);
  } else if (size == 2) {
    copy_elements(to, from, rows, columns, 2);
  } else {
    copy_elements(to, from, rows, columns, 8);
  }
}
