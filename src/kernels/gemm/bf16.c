// Floats that are rounded to bf16 on both sides, two to a word, and summed in f32.
#include "kernels/gemm/format.h"

#ifdef IQ_SIMD_BF16
#define TILE_DOT v_dot_bf16
#include "kernels/gemm/tile.h"

static bool takes(const iq_gemm_source *source) {
  return source->type == IQ_F32 && source->precision == IQ_PRECISION_BF16 &&
         source->channels % 2 == 0;
}

// In the low half of each element, rounded to nearest even. NaN stays NaN.
IQ_INLINE vu to_bf16(vf value) {
  vu bits = (vu)value;
  vu rounded = bits + 0x7fff + (bits >> 16 & 1);
  return (vu)v_select(v_is_nan(value), (vf)(bits | 0x400000), (vf)rounded) >> 16;
}

static void pack(iq_weights *weights, const iq_gemm_source *source, int64_t index, iq_grid from) {
  const iq_panels panel = iq_weights_select(weights, index, index + 1);
  char *to = panel.data;
  for (int64_t row = 0; row < source->depth; row += 2) {
    for (int64_t i = 0; i < panel.columns; i += SIMD_WIDTH, to += VECTOR_BYTES) {
      vu low = to_bf16(v_load_some(cell_at(from, row, i), active_at(i, panel.columns)));
      vu high = to_bf16(v_load_some(cell_at(from, row + 1, i), active_at(i, panel.columns)));
      v_store(to, (vf)(low | high << 16));
    }
  }
}

static void convert(iq_rows to, iq_rows from, int64_t rows, int64_t columns) {
  KERNEL(math)[IQ_MATH_TO_BF16](&(iq_math){IQ_MATH_TO_BF16}, to, from, from, rows, columns);
}

DEFINE_TILES(bf16, multiply_float_tile, NULL)

const iq_gemm KERNEL(gemm_bf16) = {takes,
                                   .arithmetic = IQ_BF16,
                                   .input = IQ_F32,
                                   TILE_FIELDS(2),
                                   .cuts_depth = true,
                                   .pools_rows = true,
                                   .lay_out = KERNEL(lay_out_words),
                                   .pack = pack,
                                   .convert = convert,
                                   .multiply = multiply,
                                   .spin = spin};
#else
const iq_gemm KERNEL(gemm_bf16) = {NULL};
#endif
