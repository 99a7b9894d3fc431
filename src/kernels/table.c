#include "kernels/table.h"

const iq_kernels KERNEL(table) = {
    .simd_width = SIMD_WIDTH,
    .panel_columns = TILE_VECTORS * SIMD_WIDTH,
    .tile_rows = TILE_ROWS(TILE_VECTORS),
    .weights_flip = IQ_WEIGHTS_FLIP,
    .math = KERNEL(math),
    .finish = KERNEL(finish),
    .copy = KERNEL(copy),
    .multiply[IQ_ARITHMETIC_F32] = KERNEL(multiply_f32),
#ifdef IQ_SIMD_BF16
    .multiply[IQ_ARITHMETIC_BF16] = KERNEL(multiply_bf16),
#endif
    .multiply[IQ_ARITHMETIC_I8] = KERNEL(multiply_i8),
    .pack = KERNEL(pack),
    .sum_columns = KERNEL(sum_columns),
    .sum_rows = KERNEL(sum_rows),
#ifdef IQ_SIMD_SHORT_SUMS
    .measure_runs = KERNEL(measure_runs),
    .condensed_bytes = KERNEL(condensed_bytes),
    .condense = KERNEL(condense),
#endif
    .depthwise = KERNEL(depthwise),
    .winograd_weights = KERNEL(winograd_weights),
    .winograd_input = KERNEL(winograd_input),
    .winograd_output = KERNEL(winograd_output),
    .line_input = KERNEL(line_input),
    .line_output = KERNEL(line_output),
    .weigh_pixels = KERNEL(weigh_pixels),
    .multiply_unpacked = KERNEL(multiply_unpacked),
    .expand_compressed = KERNEL(expand_compressed),
    .prepare_compressed = KERNEL(prepare_compressed),
    .multiply_compressed = KERNEL(multiply_compressed),
    .blend = KERNEL(blend),
    .largest = KERNEL(largest),
    .softmax = KERNEL(softmax),
    .layer_norm = KERNEL(layer_norm),
    .reduce_rows = KERNEL(reduce_rows),
    .reduce_columns = KERNEL(reduce_columns),
    .extend_range = KERNEL(extend_range),
    .loops = &KERNEL(loops),
    .spin = KERNEL(spin),
};
