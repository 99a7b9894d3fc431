// One piece of work for the GPU, as the engine describes it to the CUDA module. It is C that CUDA
// C++ also reads. Strides are in elements, and no tensor has 2^31 of them.
#pragma once

#include "inferq.h"
#include "kernels/kernels.h"
#include "ops/core/scalars.h"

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

// Functions of one real number `x` and the iq_unary_settings `s`, which are computed in f64. Each
// entry is X(work, operator, value).
#define IQ_GPU_FUNCTIONS(X)                                                                        \
  X(IQ_GPU_ACOS, "Acos", acos(x))                                                                  \
  X(IQ_GPU_ACOSH, "Acosh", acosh(x))                                                               \
  X(IQ_GPU_ASIN, "Asin", asin(x))                                                                  \
  X(IQ_GPU_ASINH, "Asinh", asinh(x))                                                               \
  X(IQ_GPU_ATAN, "Atan", atan(x))                                                                  \
  X(IQ_GPU_ATANH, "Atanh", atanh(x))                                                               \
  X(IQ_GPU_CELU, "Celu", iq_real_celu(x, s))                                                       \
  X(IQ_GPU_COS, "Cos", cos(x))                                                                     \
  X(IQ_GPU_COSH, "Cosh", cosh(x))                                                                  \
  X(IQ_GPU_ELU, "Elu", iq_real_elu(x, s))                                                          \
  X(IQ_GPU_ERF, "Erf", erf(x))                                                                     \
  X(IQ_GPU_ERF_INV, "inferq.ErfInv", iq_inverse_erf(x))                                            \
  X(IQ_GPU_EXP, "Exp", exp(x))                                                                     \
  X(IQ_GPU_EXPM1, "Expm1", expm1(x))                                                               \
  X(IQ_GPU_GELU, "Gelu", iq_real_gelu(x, s))                                                       \
  X(IQ_GPU_HARD_SIGMOID, "HardSigmoid", iq_real_hard_sigmoid(x, s))                                \
  X(IQ_GPU_HARD_SWISH, "HardSwish", iq_real_hard_swish(x))                                         \
  X(IQ_GPU_IS_INF, "IsInf", iq_is_infinite(x, s))                                                  \
  X(IQ_GPU_LEAKY_RELU, "LeakyRelu", iq_real_leaky_relu(x, s))                                      \
  X(IQ_GPU_LOG, "Log", log(x))                                                                     \
  X(IQ_GPU_LOG1P, "Log1p", log1p(x))                                                               \
  X(IQ_GPU_MISH, "Mish", iq_real_mish(x))                                                          \
  X(IQ_GPU_RECIPROCAL, "Reciprocal", 1 / x)                                                        \
  X(IQ_GPU_SHRINK, "Shrink", iq_real_shrink(x, s))                                                 \
  X(IQ_GPU_SIGMOID, "Sigmoid", iq_real_sigmoid(x))                                                 \
  X(IQ_GPU_SIN, "Sin", sin(x))                                                                     \
  X(IQ_GPU_SINH, "Sinh", sinh(x))                                                                  \
  X(IQ_GPU_SOFTPLUS, "Softplus", iq_real_softplus(x))                                              \
  X(IQ_GPU_SQRT, "Sqrt", sqrt(x))                                                                  \
  X(IQ_GPU_SWISH, "Swish", iq_real_swish(x, s))                                                    \
  X(IQ_GPU_TAN, "Tan", tan(x))                                                                     \
  X(IQ_GPU_TANH, "Tanh", tanh(x))                                                                  \
  X(IQ_GPU_THRESHOLDED_RELU, "ThresholdedRelu", iq_real_thresholded_relu(x, s))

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
  IQ_GPU_FLOOR,
  IQ_GPU_CEIL,
  IQ_GPU_ROUND,
  IQ_GPU_ABS,
  IQ_GPU_SIGN,
  IQ_GPU_RELU,
  IQ_GPU_PRELU,
  IQ_GPU_DIVIDE,
  IQ_GPU_TRUNCATED_REST,
  IQ_GPU_FLOORED_REST,
  IQ_GPU_POWER,
  IQ_GPU_BITS_NOT,
  IQ_GPU_BITS_AND,
  IQ_GPU_BITS_OR,
  IQ_GPU_BITS_XOR,
  IQ_GPU_SHIFT_LEFT,
  IQ_GPU_SHIFT_RIGHT,
  IQ_GPU_FAKE_QUANTIZE, // the first setting is the number of steps between the levels
#define IQ_GPU_WORK(work, name, value) work,
  IQ_GPU_FUNCTIONS(IQ_GPU_WORK)
#undef IQ_GPU_WORK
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

// Pairs each slice of a dense tensor with the slice of the data that its tuple of indices names.
// Finding that takes the operands of an iq_gpu_gather.
typedef struct iq_gpu_tuples {
  iq_gpu_size inner; // of a slice
  uint32_t step;
  uint32_t sorted; // for IQ_GPU_MERGE_KEYS, the length of the runs that are in order
  uint8_t rank;    // of the array of tuples
  uint8_t depth;   // of a tuple
  uint8_t index_type;
  uint8_t type;
  uint8_t element_bytes;
  uint8_t reduction;              // an iq_gpu_typed, which is IQ_GPU_CAST for none
  iq_gpu_size sizes[IQ_MAX_RANK]; // of that array, the innermost first
  uint32_t strides[IQ_MAX_RANK];  // of those axes in the data
  uint32_t index_sizes[IQ_MAX_RANK];
  uint32_t index_strides[IQ_MAX_RANK];
} iq_gpu_tuples;

// A scatter has a 64-bit key for each tuple: its place in the data, and below that its number.
// Sorted, the keys list the updates of each place in the order in which the CPU applies them.
enum {
  IQ_GPU_MERGED_RUNS = 4
};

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

// ---- Quantization ----

// Says which scale and zero point belong to each element of a walk's dense result, which is seen
// as [outer, size, inner]. They are the operands IQ_GPU_SCALE and IQ_GPU_BIAS, or null for zero.
typedef struct iq_gpu_levels {
  iq_gpu_size inner;
  iq_gpu_size size;
  iq_gpu_size block; // of the places along `size` that share parameters
  uint32_t outer_stride;
  uint32_t block_stride;
  uint32_t inner_stride;
  uint8_t scale_type;
  uint8_t zero_type;
  double lowest;
  double highest;
} iq_gpu_levels;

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

// The leaves of a walk give the start of a dense row and of a column, whose elements are i16.
typedef struct iq_gpu_dot {
  uint32_t depth;
  uint32_t column_stride;
} iq_gpu_dot;

typedef enum iq_gpu_kind {
  IQ_GPU_TRANSFER, // `count` bytes to or from pinned memory
  IQ_GPU_MAP,      // of f32
  IQ_GPU_COPY,     // of one leaf of any type
  IQ_GPU_TYPED,
  IQ_GPU_RUNNING_SUM, // of `count` rows
  IQ_GPU_ROWS,        // the same, of a map
  IQ_GPU_GATHER,
  IQ_GPU_GATHER_TUPLES,
  IQ_GPU_MAKE_KEYS,
  IQ_GPU_MERGE_KEYS,
  IQ_GPU_SCATTER, // counts the updates, which are operand 0; operand 1 is the sorted keys
  IQ_GPU_SAMPLE,
  IQ_GPU_QUANTIZE,   // a map, or one leaf of any type; an f32 result is dequantized again
  IQ_GPU_DEQUANTIZE, // a leaf of 4-bit numbers has two in each byte
  IQ_GPU_FIND_RANGE, // `count` threads raise two floats from 0 to the -least and the greatest of
                     // as many dense floats as the walk has columns
  IQ_GPU_FIT_LEVELS, // from that range to the scale and the u8 zero point
  IQ_GPU_INTEGER_PRODUCT,
  IQ_GPU_INTEGER_CONVOLUTION, // of i16, with no epilogue and any padding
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
    iq_gpu_tuples tuples;
    iq_gpu_sample sample;
    iq_gpu_product product;
  };
  union {
    iq_gpu_window window;
    iq_unary_settings settings; // of IQ_GPU_TYPED
    iq_gpu_levels levels;
    iq_gpu_dot dot;
  };
} iq_gpu_launch;
