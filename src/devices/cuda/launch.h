// One piece of work for the GPU, as the engine describes it to the CUDA module. It is C that CUDA
// C++ also reads. Strides are in elements, and no tensor has 2^31 of them.
#pragma once

#include "inferq.h"
#include "kernels/kernels.h"

enum {
  IQ_GPU_LEAVES = 6,
  IQ_GPU_INSTRUCTIONS = 12,
  IQ_GPU_WINDOW_AXES = 3,
};

// Places among a launch's operands. Its inputs come first.
enum {
  IQ_GPU_RESULT = IQ_GPU_LEAVES,
  IQ_GPU_SCALE,
  IQ_GPU_BIAS,
  IQ_GPU_OPERANDS,
};

// A size, with what turns dividing by it into a multiplication.
typedef struct iq_gpu_size {
  uint32_t count;
  uint32_t multiplier;
  uint32_t shift;
} iq_gpu_size;

static inline iq_gpu_size iq_gpu_size_of(int64_t count) {
  iq_gpu_size size = {(uint32_t)count, 0, 0};
  while (INT64_C(1) << size.shift < count) {
    size.shift++;
  }
  uint64_t excess = (UINT64_C(1) << size.shift) - size.count;
  size.multiplier = count > 0 ? (uint32_t)((excess << 32) / size.count + 1) : 0;
  return size;
}

// ---- Walks: strided leaves and a strided result, all of one shape ----

typedef struct iq_gpu_axis {
  iq_gpu_size size;
  int32_t strides[IQ_GPU_RESULT + 1];
} iq_gpu_axis;

// A register starts as the leaf of its number, and is named by that bit. The result replaces `a`.
typedef struct iq_gpu_instruction {
  uint8_t kind; // an iq_math_kind
  uint8_t a;
  uint8_t b;
  float alpha; // or the lowest of a clamp
  float beta;  // or the highest
} iq_gpu_instruction;

// What IQ_GPU_TYPED does with one element of each leaf.
typedef enum iq_gpu_typed {
  IQ_GPU_CAST,
  IQ_GPU_WHERE,
  IQ_GPU_EQUAL,
  IQ_GPU_UNEQUAL,
  IQ_GPU_LESS,
  IQ_GPU_AT_MOST,
  IQ_GPU_GREATER,
  IQ_GPU_AT_LEAST,
  IQ_GPU_NOT,
  IQ_GPU_IS_NAN,
  IQ_GPU_NEGATE,
  IQ_GPU_ADD,
  IQ_GPU_SUBTRACT,
  IQ_GPU_MULTIPLY,
  IQ_GPU_LESSER_OF,
  IQ_GPU_GREATER_OF,
  // Of floats alone.
  IQ_GPU_POWER,
  IQ_GPU_FLOOR,
  IQ_GPU_CEIL,
  IQ_GPU_ROUND,
} iq_gpu_typed;

// What IQ_GPU_ROWS does with each row. From the sum on, a row has one result.
typedef enum iq_gpu_row_work {
  IQ_GPU_SOFTMAX,
  IQ_GPU_MASKED_SOFTMAX,  // a row of only -inf becomes zeros
  IQ_GPU_GUARDED_SOFTMAX, // so does every row that would be NaN
  IQ_GPU_LAYER_NORM,      // with a scale and a bias for each column, either of which may be null
  IQ_GPU_LOG_SOFTMAX,
  IQ_GPU_SUM,
  IQ_GPU_MEAN,
  IQ_GPU_LARGEST,
  IQ_GPU_FIRST_LARGEST, // the column, as i64
  IQ_GPU_LAST_LARGEST,
} iq_gpu_row_work;

// What follows a layer has no instructions, and is quicker so: it is
// activation(leaf 0 * factor + the other leaves), of at most this many leaves and axes.
enum {
  IQ_GPU_PLAIN_LEAVES = 4,
  IQ_GPU_PLAIN_AXES = 3,
};

typedef struct iq_gpu_walk {
  uint8_t rank;
  uint8_t leaf_count;
  uint8_t instruction_count;
  uint8_t work; // an iq_gpu_typed or an iq_gpu_row_work
  uint8_t types[IQ_GPU_RESULT + 1];
  uint8_t element_bytes; // of the result
  bool is_plain;
  int32_t split_k_parts; // leaf 0 is the sum of this many tensors
  int32_t part_stride;
  uint32_t columns; // of a row, which the innermost axes make up
  float epsilon;
  float factor;
  iq_gpu_instruction activation;
  iq_gpu_axis axes[IQ_MAX_RANK]; // the innermost first; those past the rank are zeroed
  iq_gpu_instruction instructions[IQ_GPU_INSTRUCTIONS];
} iq_gpu_walk;

// ---- Looking elements up ----

// What went wrong on the GPU. `step` counts from 1, and is 0 while nothing has.
typedef struct iq_gpu_fault {
  uint32_t step;
  uint32_t size;
  int64_t index;
} iq_gpu_fault;

// Operands: dense data, dense indices, and the iq_gpu_fault or null for zeros instead.
typedef struct iq_gpu_gather {
  iq_gpu_size inner;
  iq_gpu_size indices;
  uint32_t size;
  uint32_t step;
  uint8_t index_type;
  uint8_t element_bytes;
} iq_gpu_gather;

// For one place on one axis of a result: (1 - fraction) * input[low] + fraction * input[high].
typedef struct iq_gpu_tap {
  int32_t low; // negative for the filler
  int32_t high;
  float fraction;
} iq_gpu_tap;

// Operands: a dense input, the taps of each axis in turn, and one filler element or null for zero.
typedef struct iq_gpu_sample {
  uint8_t rank;
  uint8_t blended; // a bit for each axis that has fractions
  uint8_t element_bytes;
  iq_gpu_size sizes[IQ_MAX_RANK]; // the innermost first
} iq_gpu_sample;

// ---- Windows over dense, channels-first images ----

typedef struct iq_gpu_window_axis {
  iq_gpu_size output;
  iq_gpu_size kernel;
  iq_gpu_size stride;
  iq_gpu_size reach; // of all the windows together, padding included
  int32_t input;
  int32_t dilation;
  int32_t pad_begin;
  int32_t pad_end;
} iq_gpu_window_axis;

typedef enum iq_gpu_pooling {
  IQ_GPU_POOL_LARGEST,
  IQ_GPU_POOL_MEAN,
  IQ_GPU_POOL_PADDED_MEAN,
} iq_gpu_pooling;

// A convolution's operands are the image, the filters, and with a bias also a residual or null. It
// is clamped only with a bias. `input` and `output` are the forward operation's, even if it is run
// backwards, and its padding is even.
typedef struct iq_gpu_window {
  iq_gpu_window_axis axes[IQ_GPU_WINDOW_AXES]; // the outermost first
  int32_t pooling;
  int32_t batch;
  int32_t channels;
  int32_t filters;
  int32_t groups;
  int32_t is_backwards;
  int32_t may_round; // to TF32
  float highest;     // of a clamp from 0
} iq_gpu_window;

// ---- Products ----

typedef struct iq_gpu_matrix {
  bool is_transposed; // its rows are adjacent, and not its columns
  int64_t stride;     // of the other axis
  int64_t batch_stride;
} iq_gpu_matrix;

// Operands: the left, the right, and a residual that lies like the result or null. The bias has an
// element for each column, and may be null.
typedef struct iq_gpu_product {
  int64_t batch;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  iq_gpu_matrix left;
  iq_gpu_matrix right;
  iq_gpu_matrix result; // f32, and never transposed
  iq_type type;         // of the left and the right
  bool may_round;       // f32 to TF32
  bool rectifies;
} iq_gpu_product;

typedef enum iq_gpu_kind {
  IQ_GPU_TRANSFER, // `count` bytes to or from pinned memory; under 1 MiB, a multiple of 16
  IQ_GPU_MAP,      // of f32
  IQ_GPU_COPY,     // of one leaf of any type
  IQ_GPU_TYPED,
  IQ_GPU_RUNNING_SUM, // of `count` rows
  IQ_GPU_ROWS,        // the same, of a map
  IQ_GPU_GATHER,
  IQ_GPU_SAMPLE,
  IQ_GPU_POOL,
  IQ_GPU_IM2COL, // a map into a matrix with a row for each channel and tap; counts the reach
  IQ_GPU_CONVOLUTION,
  IQ_GPU_PRODUCT,
} iq_gpu_kind;

typedef struct iq_gpu_launch {
  void *operands[IQ_GPU_OPERANDS];
  int64_t count; // of the result's elements, unless the kind says otherwise; never 0
  iq_gpu_kind kind;
  union {
    iq_gpu_walk walk;
    iq_gpu_gather gather;
    iq_gpu_sample sample;
    iq_gpu_product product;
  };
  iq_gpu_window window;
} iq_gpu_launch;
