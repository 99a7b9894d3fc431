// The kernels of the instruction set being compiled. kernels.h says what each does.
#pragma once

#include "base/sizes.h"
#include "kernels/kernels.h"
#include "kernels/simd/simd.h"

enum {
  VECTOR_BYTES = 4 * SIMD_WIDTH,
  MAX_TILE_ROWS = 8
};

extern const struct iq_attention_kernels KERNEL(attention);
extern const struct iq_loops KERNEL(loops);
extern const struct iq_gemm *const KERNEL(gemms)[];
extern const struct iq_gemm KERNEL(gemm_f32);
extern iq_math_kernel *const KERNEL(math)[IQ_MATH_KIND_COUNT];
extern iq_math_kernel *const KERNEL(transposing_math)[IQ_MATH_KIND_COUNT];
void KERNEL(copy)(iq_grid to, iq_grid from, int64_t rows, int64_t columns, int size);
// For a target with adjacent columns and a source without. False if it has no way for these
// strides.
bool KERNEL(weave)(iq_grid to, iq_grid from, int64_t rows, int64_t columns, int size);
void KERNEL(finish)(const iq_epilogue *epilogue, iq_rows values, int64_t first_row,
                    int64_t first_column, int64_t rows, int64_t columns);

void KERNEL(depthwise)(const iq_depthwise *line);
// For an undilated window with a stride up to 2, whose centre is never in the padding. False, with
// no effect, if the line is for the tiles.
bool KERNEL(slide_depthwise)(const iq_depthwise *line);
void KERNEL(winograd_weights)(iq_rows planes, iq_rows taps, int64_t columns);
bool KERNEL(winograd_input)(const iq_winograd_tile *tile, iq_grid image, const float *gains);
void KERNEL(winograd_output)(const iq_winograd_tile *tile, const float *bias,
                             const iq_epilogue *epilogue, int64_t first_row, int64_t first_column);

void KERNEL(line_input)(const iq_line_tiles *tiles, const float *gains, bool *out_even);
void KERNEL(line_output)(const iq_line_tiles *tiles, const float *bias, int planes);
void KERNEL(weigh_pixels)(float *out_energies, iq_rows pixels, int64_t count, int64_t channels,
                          const float *gains);

void KERNEL(multiply_unpacked)(const iq_unpacked *product);

void KERNEL(blend)(const iq_taps *taps);
void KERNEL(largest)(const iq_taps *taps, int size);
void KERNEL(reduce_rows)(iq_reduction reduction, float *output, iq_rows input, int64_t rows,
                         int64_t columns, float divisor);
void KERNEL(reduce_columns)(iq_reduction reduction, float *output, iq_rows input, int64_t rows,
                            int64_t columns, float divisor);
void KERNEL(extend_range)(float range[2], const float *values, int64_t count);

void KERNEL(softmax)(const iq_softmax *softmax);
void KERNEL(layer_norm)(const iq_layer_norm *norm);
void KERNEL(rotate)(const iq_rotation *rotation);

IQ_INLINE char *element_at(iq_rows block, int64_t row, int64_t column, int size) {
  return block.data + row * block.stride + column * size;
}

// How many elements are in use at `position` of `count` elements.
IQ_INLINE int active_at(int64_t position, int64_t count) {
  return (int)iq_min(SIMD_WIDTH, count - position);
}
