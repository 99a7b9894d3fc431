// Arithmetic on quantized tensors. Each element of a vector holds four bytes, which are taken in
// turn, so that nothing is shuffled.
#include "kernels/loops/table.h"

_Static_assert(sizeof(vf) <= IQ_LEAST_LEVEL_COLUMNS, "the last vector overlaps the one before");

// Signed bytes become unsigned ones, with a zero point 128 higher, when XORed with `flip`.
typedef struct levels {
  vf scale;
  vf zero;
  uint32_t flip;
} levels;

IQ_INLINE levels levels_of(const iq_math *math, bool is_signed) {
  return (levels){v_splat(math->alpha), v_splat(math->beta + (is_signed ? 128.0F : 0)),
                  is_signed ? 0x80808080U : 0};
}

IQ_INLINE vf dequantize(vu words, int byte, const levels *given) {
  // A middle byte stays where it is, since the subtraction can scale it exactly.
  vu alone = byte == 3 ? words >> 24 : words & (0xffU << 8 * byte);
  vf level = v_from_integers((vi)alone);
  level = byte % 3 == 0 ? level - given->zero
                        : v_fma(level, v_splat(byte == 1 ? 0x1p-8F : 0x1p-16F), -given->zero);
  return level * given->scale;
}

IQ_INLINE void combine(iq_math_kind kind, bool divides, const iq_math *const *steps, iq_rows output,
                       iq_rows a, iq_rows b, int64_t rows, int64_t columns) {
  const levels left = levels_of(steps[0], steps[0]->kind == IQ_MATH_DEQUANTIZE_I8);
  const levels right = levels_of(steps[1], steps[1]->kind == IQ_MATH_DEQUANTIZE_I8);
  const levels result = levels_of(steps[3], steps[3]->lowest + steps[3]->beta < 0);
  const vu zeros = (vu)v_round(result.zero) * 0x01010101U;
  const vf lowest = v_splat(steps[3]->lowest);
  const vf highest = v_splat(steps[3]->highest);
  for (int64_t row = 0; row < rows; row++) {
    for (int64_t next = 0; next < columns; next += VECTOR_BYTES) {
      int64_t column = iq_min(next, columns - VECTOR_BYTES);
      vu first = (vu)v_load((char *)row_at(a, row) + column) ^ left.flip;
      vu second = (vu)v_load((char *)row_at(b, row) + column) ^ right.flip;
      vu words = zeros;
      IQ_UNROLL
      for (int byte = 0; byte < 4; byte++) {
        vf x = dequantize(first, byte, &left);
        vf y = dequantize(second, byte, &right);
        vf value = kind == IQ_MATH_ADD ? x + y : kind == IQ_MATH_SUBTRACT ? x - y : x * y;
        value = divides ? value / result.scale : value * result.scale;
        words += (vu)v_round(v_min(v_max(value, lowest), highest)) << 8 * byte;
      }
      v_store((char *)row_at(output, row) + column, (vf)(words ^ result.flip));
    }
  }
}

void KERNEL(combine_levels)(const iq_math *const *steps, iq_rows output, iq_rows a, iq_rows b,
                            int64_t rows, int64_t columns) {
  const iq_math_kind kinds[] = {IQ_MATH_ADD, IQ_MATH_SUBTRACT, IQ_MATH_MULTIPLY};
  IQ_UNROLL
  for (int i = 0; i < 3; i++) {
    if (steps[2]->kind == kinds[i] && steps[3]->kind == IQ_MATH_QUANTIZE_EXACTLY) {
      combine(kinds[i], true, steps, output, a, b, rows, columns);
    } else if (steps[2]->kind == kinds[i]) {
      combine(kinds[i], false, steps, output, a, b, rows, columns);
    }
  }
}
