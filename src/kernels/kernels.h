// The CPU's inner loops, reached through one table for each instruction set. Kernels allocate
// nothing, make no system call and touch no byte outside what they are given. Strides are in bytes.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// ---- Blocks: rows of adjacent elements ----

typedef struct iq_rows {
  char *data;
  ptrdiff_t stride;
} iq_rows;

// Operands and results are f32 unless said otherwise.
typedef enum iq_math_kind {
  // Of two operands.
  IQ_MATH_ADD,
  IQ_MATH_SUBTRACT,
  IQ_MATH_MULTIPLY,
  IQ_MATH_DIVIDE,
  IQ_MATH_MIN,
  IQ_MATH_MAX,
  IQ_MATH_PRELU,
  IQ_MATH_ADD_DEQUANTIZED, // a + (b - beta) * alpha, for unsigned bytes b
  // Of one.
  IQ_MATH_COPY,
  IQ_MATH_AFFINE, // a * alpha + beta
  IQ_MATH_CLAMP,
  IQ_MATH_LEAKY_RELU,
  IQ_MATH_HARD_SIGMOID,
  IQ_MATH_HARD_SWISH,
  IQ_MATH_SIGMOID,
  IQ_MATH_SWISH, // a * sigmoid(a * alpha)
  IQ_MATH_TANH,
  IQ_MATH_MISH,
  IQ_MATH_ERF,
  IQ_MATH_GELU,
  IQ_MATH_GELU_TANH,
  IQ_MATH_EXP,
  IQ_MATH_LOG,
  IQ_MATH_SOFTPLUS,
  IQ_MATH_ELU,
  IQ_MATH_SIN,
  IQ_MATH_COS,
  IQ_MATH_SQRT,
  IQ_MATH_RECIPROCAL,
  IQ_MATH_NEGATE,
  IQ_MATH_ABS,
  IQ_MATH_FAKE_QUANTIZE,    // round(clamp(a * alpha)) * beta
  IQ_MATH_QUANTIZE,         // round(clamp(a * alpha)) + beta, as a byte
  IQ_MATH_QUANTIZE_EXACTLY, // the same from a / alpha, which differs at ties
  IQ_MATH_DEQUANTIZE,       // (a - beta) * alpha, for unsigned bytes a
  IQ_MATH_DEQUANTIZE_I8,    // the same for signed bytes
  IQ_MATH_TO_BF16,          // only where the table has bf16
  IQ_MATH_KIND_COUNT,
} iq_math_kind;

static inline bool iq_math_is_binary(iq_math_kind kind) {
  return kind < IQ_MATH_COPY;
}

// Bytes in one element of the result.
static inline int iq_math_result_size(iq_math_kind kind) {
  return kind == IQ_MATH_QUANTIZE || kind == IQ_MATH_QUANTIZE_EXACTLY ? 1
         : kind == IQ_MATH_TO_BF16                                    ? 2
                                                                      : 4;
}

typedef struct iq_math {
  iq_math_kind kind;
  float alpha;
  float beta;
  float lowest;
  float highest;
  ptrdiff_t ahead; // what lies this far beyond a is fetched into the cache meanwhile
  bool b_repeats;  // b has one element for each row
} iq_math;

// `output` may be `a` or `b`.
typedef void iq_math_kernel(const iq_math *math, iq_rows output, iq_rows a, iq_rows b, int64_t rows,
                            int64_t columns);

// A block with any strides, for copying.
typedef struct iq_grid {
  char *data;
  ptrdiff_t row_stride;
  ptrdiff_t column_stride;
} iq_grid;

// ---- Epilogues: what happens to a layer's results before they leave the cache ----

enum {
  IQ_MAX_STAGES = 8
};

typedef struct iq_stage {
  iq_math math;
  iq_rows operand; // shaped like the output, or one row with a stride of 0
} iq_stage;

// In order: add the residual, clamp, apply the stages. The first two happen in registers.
typedef struct iq_epilogue {
  iq_rows output;
  iq_rows residual; // data may be null
  bool clamps;
  float lowest;
  float highest;
  int stage_count;
  iq_stage stages[IQ_MAX_STAGES];
} iq_epilogue;

// ---- Windows over channels-last images ----

enum {
  IQ_MAX_WINDOW = 32
};

// One line of a depthwise convolution's output.
typedef struct iq_depthwise {
  const char *lines[IQ_MAX_WINDOW]; // the input under each kernel row that is not in the padding
  int line_count;
  ptrdiff_t pixel_stride;
  int64_t input_width;
  int64_t output_width;
  int64_t channels;
  int kernel_width;
  int64_t stride;
  int64_t dilation;
  int64_t pad;
  const float *weights; // for each vector of channels, the taps of those kernel rows
  ptrdiff_t weights_stride;
  const float *bias;
  const iq_epilogue *epilogue;
  int64_t first_row;
} iq_depthwise;

// A run of output pixels, each of which combines `count` evenly spaced inputs.
typedef struct iq_taps {
  iq_rows output;
  iq_rows input; // each output's first
  ptrdiff_t tap_stride;
  int64_t count;
  int64_t pixels;
  int64_t channels;
  float first_weight;
  float other_weight;
  float divisor; // if not 0, of the plain sum, which then has no weights
} iq_taps;

// Winograd's F(4x4, 3x3): tiles of 6x6 inputs give 4x4 outputs from 36 products.
enum {
  IQ_WINOGRAD_OUTPUT = 4,
  IQ_WINOGRAD_INPUT = 6,
  IQ_WINOGRAD_PLANES = 36
};

// A pixel's energy is the sum of its squared channels, each times a gain. A tile may have up to
// this many times the energy of any of its windows, which bounds the error beside that window's
// own.
#define IQ_WINOGRAD_SPREAD 128.0F

typedef struct iq_winograd_tile {
  int64_t y; // of the tile's corner, which may lie in the padding
  int64_t x;
  int64_t height; // of the image
  int64_t width;
  int64_t channels;
  iq_rows planes; // a row for each of the 36 planes, padded to whole vectors
} iq_winograd_tile;

// Winograd's method along one axis: tiles of 8 inputs give 6 outputs of 3 taps, or 4 of up to 5.
enum {
  IQ_LINE_PLANES = 8,
  IQ_LINE_LONG_TILE = 6,
  IQ_LINE_SHORT_TILE = 4
};

// Of each plane but the last, which is at infinity.
static const float iq_line_points[IQ_LINE_PLANES - 1] = {0, 1, -1, 2, -2, 0.5F, -0.5F};

// Tiles come in groups of `dilation`, whose positions interleave. Rows are whole vectors.
typedef struct iq_line_tiles {
  iq_rows positions;
  iq_grid planes; // a row for each tile, and a column for each plane
  int64_t groups;
  int64_t dilation;
  int64_t outputs; // of a tile
  int64_t channels;
} iq_line_tiles;

// ---- Products of few rows ----

// The right operand has adjacent rows or adjacent columns. Only in the first case may there be a
// bias, or several runs: the depth is then that of one, and a left row has them in turn.
typedef struct iq_unpacked {
  iq_rows output;
  iq_rows left;
  iq_grid right;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  int64_t runs;
  ptrdiff_t run_stride;
  const float *bias; // for each row; may be null
} iq_unpacked;

// ---- Rows ----

typedef struct iq_softmax {
  iq_rows output;
  iq_rows input; // may be the output
  iq_rows mask;  // added after scaling; data may be null
  int64_t rows;
  int64_t columns;
  float scale;
  bool zero_masked_rows; // for a row of only minus infinity
  bool zero_nan_rows;    // for every row that would be NaN
  iq_rows kept;          // bytes; where one is 0, so is the input; data may be null
} iq_softmax;

typedef struct iq_layer_norm {
  iq_rows output;
  iq_rows input;
  int64_t rows;
  int64_t columns;
  const float *scale; // these two may be null
  const float *bias;
  float epsilon;
  bool is_rms; // the mean is not subtracted
} iq_layer_norm;

// Rotary embeddings. ops/decoder/rotation.h describes the pairs and the angles.
typedef struct iq_rotation {
  iq_rows output;
  iq_rows input;
  iq_rows cosines;
  iq_rows sines;
  int64_t rows;
  int64_t columns; // those after the pairs are copied
  int64_t pairs;
  bool is_interleaved;
  bool is_full_width;
} iq_rotation;

typedef enum iq_reduction {
  IQ_REDUCE_SUM,
  IQ_REDUCE_MAX,
  IQ_REDUCE_MIN,
} iq_reduction;

typedef struct iq_kernels {
  const char *name;
  int simd_width; // of f32 in a vector
  bool has_bf16;

  iq_math_kernel *const *math; // by kind
  // The same, but each column of `a` becomes a row of the output. Rows and columns number at least
  // `simd_width`. Null for most kinds.
  iq_math_kernel *const *transposing_math;
  // Applies an epilogue's stages to `values`, which it may overwrite, and stores the results.
  void (*finish)(const iq_epilogue *epilogue, iq_rows values, int64_t first_row,
                 int64_t first_column, int64_t rows, int64_t columns);
  // Elements are 1, 2, 4 or 8 bytes. The two do not overlap.
  void (*copy)(iq_grid to, iq_grid from, int64_t rows, int64_t columns, int size);

  // The weight formats, best first and then null, and the plain one among them. See gemm.h.
  const struct iq_gemm *const *gemms;
  const struct iq_gemm *f32;

  void (*depthwise)(const iq_depthwise *line);
  // From a row for each of the nine taps. The columns are whole vectors.
  void (*winograd_weights)(iq_rows planes, iq_rows taps, int64_t columns);
  // True only if the tile is within IQ_WINOGRAD_SPREAD. The gains are padded with zeros.
  bool (*winograd_input)(const iq_winograd_tile *tile, iq_grid image, const float *gains);
  // The epilogue's rows are pixels, from `first_row` on. Columns start at `first_column`.
  void (*winograd_output)(const iq_winograd_tile *tile, const float *bias,
                          const iq_epilogue *epilogue, int64_t first_row, int64_t first_column);

  // From positions to planes, and back. The last plane may be left out of short tiles. The first
  // says of each tile what `winograd_input` returns.
  void (*line_input)(const iq_line_tiles *tiles, const float *gains, bool *out_even);
  void (*line_output)(const iq_line_tiles *tiles, const float *bias, int planes);
  void (*weigh_pixels)(float *out_energies, iq_rows pixels, int64_t count, int64_t channels,
                       const float *gains);

  void (*multiply_unpacked)(const iq_unpacked *product);

  // For each channel of each pixel: the weighted sum, and the largest f32 or unsigned byte.
  void (*blend)(const iq_taps *taps);
  void (*largest)(const iq_taps *taps, int size);

  void (*softmax)(const iq_softmax *softmax);
  void (*layer_norm)(const iq_layer_norm *norm);
  void (*rotate)(const iq_rotation *rotation);
  // One result for each row, or for each column. A sum is divided by `divisor`, and for an extreme
  // that is 1.
  void (*reduce_rows)(iq_reduction reduction, float *output, iq_rows input, int64_t rows,
                      int64_t columns, float divisor);
  void (*reduce_columns)(iq_reduction reduction, float *output, iq_rows input, int64_t rows,
                         int64_t columns, float divisor);
  // Widens `range`, the lowest and the highest, to hold the values.
  void (*extend_range)(float range[2], const float *values, int64_t count);

  const struct iq_attention_kernels *attention; // see attention.h
  const struct iq_loops *loops;                 // see loops.h
} iq_kernels;

// The best table that the CPU has, no better than the one that INFERQ_ISA names. Null if that is
// not the name of any table.
const iq_kernels *iq_kernels_best(void);

// The tables that the CPU can run, best first. Null past the end.
const iq_kernels *iq_kernels_at(size_t index);
