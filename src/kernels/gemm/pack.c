// Lays the right operand of a product out in panels, and takes the sums that zero points need.
#include "kernels/table.h"

// In the low half of each element, rounded to nearest even. NaN stays NaN.
IQ_INLINE vu to_bf16(vf value) {
  vu bits = (vu)value;
  vu rounded = bits + 0x7fff + (bits >> 16 & 1);
  return (vu)v_select(v_is_nan(value), (vf)(bits | 0x400000), (vf)rounded) >> 16;
}

// One vector of words, from the `rows` rows that are left for it.
IQ_INLINE vf gather_words(iq_arithmetic arithmetic, iq_rows from, int rows, int active,
                          uint8_t flip) {
  if (arithmetic == IQ_ARITHMETIC_F32) {
    return (vf)((vu)v_load_some(from.data, active) ^ flip * 0x01010101U);
  }
  vu words = {0};
  IQ_UNROLL
  for (int i = 0; i < iq_word_elements(arithmetic); i++) {
    if (i < rows && arithmetic == IQ_ARITHMETIC_I8) {
      words |= ((vu)v_load_bytes(from.data + i * from.stride, active) ^ flip) << 8 * i;
    } else if (i < rows) {
      words |= to_bf16(v_load_some(from.data + i * from.stride, active)) << 16 * i;
    }
  }
  return (vf)(words ^ (arithmetic == IQ_ARITHMETIC_I8 ? IQ_WEIGHTS_FLIP * 0x01010101U : 0));
}

IQ_INLINE void pack(iq_arithmetic arithmetic, char *panel, iq_rows from, int64_t depth, int columns,
                    uint8_t flip) {
  int size = arithmetic == IQ_ARITHMETIC_I8 ? 1 : 4;
  for (int64_t row = 0; row < depth; row += iq_word_elements(arithmetic)) {
    int rows = (int)iq_min(depth - row, iq_word_elements(arithmetic));
    for (int column = 0; column < columns; column += SIMD_WIDTH) {
      iq_rows part = {element_at(from, row, column, size), from.stride};
      v_store(panel, gather_words(arithmetic, part, rows, active_at(column, columns), flip));
      panel += VECTOR_BYTES;
    }
  }
}

void KERNEL(pack)(iq_arithmetic arithmetic, char *panel, iq_rows from, int64_t depth, int columns,
                  uint8_t flip) {
  if (arithmetic == IQ_ARITHMETIC_I8) {
    pack(IQ_ARITHMETIC_I8, panel, from, depth, columns, flip);
  } else if (arithmetic == IQ_ARITHMETIC_BF16) {
    pack(IQ_ARITHMETIC_BF16, panel, from, depth, columns, flip);
  } else {
    pack(IQ_ARITHMETIC_F32, panel, from, depth, columns, flip);
  }
}

void KERNEL(sum_columns)(int32_t *sums, const char *panel, int64_t depth, int columns) {
  int vectors = (columns + SIMD_WIDTH - 1) / SIMD_WIDTH;
  vf ones = (vf)((vu){0} + (1U + IQ_INT8_BIAS) * 0x01010101U);
  for (int j = 0; j < vectors; j++) {
    vf sum = v_splat(0);
    for (int64_t word = 0; word < depth; word++) {
      sum = v_dot_i8(sum, ones, v_load(panel + (word * vectors + j) * VECTOR_BYTES));
    }
    v_store(sums + j * SIMD_WIDTH, sum);
  }
}

// How many words from `word` on lie side by side, up to a vector's worth.
IQ_INLINE int adjacent_words(const int32_t *offsets, int64_t word, int64_t depth) {
  int active = active_at(word, depth);
  int count = offsets ? 1 : active;
  while (count < active && offsets[word + count] == offsets[word] + 4 * count) {
    count++;
  }
  return count;
}

// Not unrolled, so that the compiler sees a reduction and halves the vector.
IQ_INLINE uint32_t add_elements(vf vector) {
  uint32_t parts[SIMD_WIDTH];
  memcpy(parts, &vector, sizeof parts);
  uint32_t total = 0;
  for (int i = 0; i < SIMD_WIDTH; i++) {
    total += parts[i];
  }
  return total;
}

// Rows are summed together, so that they share the search for adjacent words.
enum {
  SUMMED_ROWS = 32
};

// Less IQ_INT8_BIAS for each byte that counts.
static void sum_some_rows(uint32_t *sums, const char *const *rows, int64_t count,
                          const int32_t *offsets, const uint8_t *ones, int64_t depth) {
  vf totals[SUMMED_ROWS];
  memset(totals, 0, (size_t)count * sizeof *totals);
  for (int64_t word = 0; word < depth;) {
    int active = adjacent_words(offsets, word, depth);
    ptrdiff_t offset = offsets ? offsets[word] : 4 * word;
    vu weights = (vu)v_load_some(ones + 4 * word, active) ^ IQ_WEIGHTS_FLIP * 0x01010101U;
    for (int64_t i = 0; i < count; i++) {
      totals[i] = v_dot_i8(totals[i], v_load_some(rows[i] + offset, active), (vf)weights);
    }
    word += active;
  }
  for (int64_t i = 0; i < count; i++) {
    sums[i] = add_elements(totals[i]);
  }
}

void KERNEL(sum_rows)(int32_t *sums, const iq_left *left, const uint8_t *ones, int64_t depth) {
  const char *rows[SUMMED_ROWS] = {(const char *)ones};
  uint32_t some[SUMMED_ROWS];
  sum_some_rows(some, rows, 1, NULL, ones, depth);
  uint32_t bytes = (uint32_t)((int32_t)some[0] / (1 - IQ_INT8_BIAS));
  for (int64_t first = 0; first < left->rows; first += SUMMED_ROWS) {
    int64_t count = iq_min(SUMMED_ROWS, left->rows - first);
    for (int64_t i = 0; i < count; i++) {
      rows[i] = iq_left_row(left, first + i);
    }
    sum_some_rows(some, rows, count, left->offsets, ones, depth);
    for (int64_t i = 0; i < count; i++) {
      sums[first + i] = (int32_t)(some[i] + bytes * (uint32_t)(IQ_INT8_BIAS - left->zero_point));
    }
  }
}
