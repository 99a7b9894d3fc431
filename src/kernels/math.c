// Elementwise arithmetic on blocks.
#include "kernels/series.h"

typedef struct parameters {
  vf alpha;
  vf beta;
  vf lowest;
  vf highest;
} parameters;

IQ_INLINE parameters parameters_of(const iq_math *math) {
  return (parameters){v_splat(math->alpha), v_splat(math->beta), v_splat(math->lowest),
                      v_splat(math->highest)};
}

IQ_INLINE vi quantized(vf a, const parameters *given) {
  // NaN becomes the lowest value.
  return v_round(v_min(v_max(a, given->lowest), given->highest));
}

IQ_INLINE vf compute(iq_math_kind kind, vf a, vf b, const parameters *given) {
  vf zero = v_splat(0);
  vf one = v_splat(1);
  switch (kind) {
  case IQ_MATH_ADD:
    return a + b;
  case IQ_MATH_SUBTRACT:
    return a - b;
  case IQ_MATH_MULTIPLY:
    return a * b;
  case IQ_MATH_DIVIDE:
    return a / b;
  case IQ_MATH_MIN:
    return v_select(v_is_nan(a), a, v_min(a, b));
  case IQ_MATH_MAX:
    return v_select(v_is_nan(a), a, v_max(a, b));
  case IQ_MATH_PRELU:
    return v_select(a < 0, a * b, a);
  case IQ_MATH_ADD_DEQUANTIZED:
    return v_fma(b - given->beta, given->alpha, a);
  case IQ_MATH_AFFINE:
    return v_fma(a, given->alpha, given->beta);
  case IQ_MATH_CLAMP:
    return v_clamp(a, given->lowest, given->highest);
  case IQ_MATH_LEAKY_RELU:
    return v_select(a < 0, a * given->alpha, a);
  case IQ_MATH_HARD_SIGMOID:
    return v_clamp(v_fma(a, given->alpha, given->beta), zero, one);
  case IQ_MATH_HARD_SWISH:
    return a * v_clamp(v_fma(a, v_splat(1.0F / 6), v_splat(0.5F)), zero, one);
  case IQ_MATH_SIGMOID:
    return v_gate(one, a, one);
  case IQ_MATH_SWISH:
    return v_gate(a, a, given->alpha);
  case IQ_MATH_TANH:
    return v_tanh(a);
  case IQ_MATH_MISH:
    return v_mish(a);
  case IQ_MATH_ERF:
    return v_erf(a);
  case IQ_MATH_GELU:
    return v_gelu(a);
  case IQ_MATH_GELU_TANH:
    return v_gelu_tanh(a);
  case IQ_MATH_EXP:
    return v_exp_gradual(a, true);
  case IQ_MATH_LOG:
    return v_log(a);
  case IQ_MATH_SOFTPLUS:
    return v_softplus(a);
  case IQ_MATH_ELU:
    return v_elu(a, given->alpha);
  case IQ_MATH_SIN:
  case IQ_MATH_COS:
    return v_wave(a, kind == IQ_MATH_COS);
  case IQ_MATH_SQRT:
    return v_sqrt(a);
  case IQ_MATH_RECIPROCAL:
    return one / a;
  case IQ_MATH_NEGATE:
    return -a;
  case IQ_MATH_ABS:
    return v_abs(a);
  case IQ_MATH_FAKE_QUANTIZE:
    return v_from_integers(quantized(a * given->alpha, given)) * given->beta;
  case IQ_MATH_QUANTIZE:
    return (vf)(quantized(a * given->alpha, given) + v_round(given->beta));
  case IQ_MATH_QUANTIZE_EXACTLY:
    return (vf)(quantized(a / given->alpha, given) + v_round(given->beta));
  case IQ_MATH_DEQUANTIZE:
  case IQ_MATH_DEQUANTIZE_I8:
    return (a - given->beta) * given->alpha;
  default:
    return a;
  }
}

IQ_INLINE vf load_a(iq_math_kind kind, const char *row, int64_t column, int count) {
  if (kind == IQ_MATH_DEQUANTIZE) {
    return v_from_integers(v_load_bytes(row + column, count));
  }
  if (kind == IQ_MATH_DEQUANTIZE_I8) {
    return v_from_integers((v_load_bytes(row + column, count) ^ 0x80) - 0x80);
  }
  return v_load_some(row + 4 * column, count);
}

IQ_INLINE vf load_b(iq_math_kind kind, const char *row, int64_t column, int count) {
  if (kind == IQ_MATH_ADD_DEQUANTIZED) {
    return v_from_integers(v_load_bytes(row + column, count));
  }
  return v_load_some(row + 4 * column, count);
}

IQ_INLINE void store(iq_math_kind kind, char *row, int64_t column, vf value, int count) {
  if (iq_math_result_size(kind) == 1) {
    v_store_bytes(row + column, (vi)value, count);
#ifdef IQ_SIMD_BF16
  } else if (kind == IQ_MATH_TO_BF16) {
    v_store_bf16(row + 2 * column, value, count);
#endif
  } else {
    v_store_some(row + 4 * column, value, count);
  }
}

// Independent vectors side by side hide the latency of the longer functions.
enum {
  GROUP = 4
};

typedef struct block {
  iq_rows output;
  iq_rows a;
  iq_rows b;
} block;

// Computes `vectors` vectors from `column` on, in the first `rows` rows.
IQ_INLINE void apply(iq_math_kind kind, bool b_varies, const parameters *given, block at,
                     int64_t column, int rows, int vectors, int count) {
  vf results[GROUP];
  IQ_UNROLL
  for (int i = 0; i < rows * vectors; i++) {
    int64_t place = column + i % vectors * SIMD_WIDTH;
    const char *b = element_at(at.b, i / vectors, 0, 0);
    vf second = !iq_math_is_binary(kind) ? v_splat(0)
                : b_varies               ? load_b(kind, b, place, count)
                                         : v_broadcast(b);
    vf first = load_a(kind, element_at(at.a, i / vectors, 0, 0), place, count);
    results[i] = compute(kind, first, second, given);
  }
  IQ_UNROLL
  for (int i = 0; i < rows * vectors; i++) {
    store(kind, element_at(at.output, i / vectors, 0, 0), column + i % vectors * SIMD_WIDTH,
          results[i], count);
  }
}

IQ_INLINE void move_down(block *at, int rows) {
  at->output.data += rows * at->output.stride;
  at->a.data += rows * at->a.stride;
  at->b.data += rows * at->b.stride;
}

IQ_INLINE void prefetch(const char *address, int vectors) {
  IQ_UNROLL
  for (int line = 0; line < vectors * VECTOR_BYTES; line += IQ_ALIGNMENT) {
    __builtin_prefetch(address + line, 0, 2);
  }
}

IQ_INLINE void sweep(iq_math_kind kind, bool b_varies, const iq_math *math, block at, int64_t rows,
                     int64_t columns) {
  const parameters given = parameters_of(math);
  ptrdiff_t ahead = math->ahead;
  // Where rows are too narrow for a group, the group takes two.
  for (; columns == GROUP / 2 * SIMD_WIDTH && rows >= 2; rows -= 2) {
    prefetch(at.a.data + ahead, GROUP / 2);
    prefetch(at.a.data + ahead + at.a.stride, GROUP / 2);
    apply(kind, b_varies, &given, at, 0, 2, GROUP / 2, SIMD_WIDTH);
    move_down(&at, 2);
  }
  for (; rows > 0; rows--, move_down(&at, 1)) {
    int64_t column = 0;
    for (; column + GROUP * SIMD_WIDTH <= columns; column += GROUP * SIMD_WIDTH) {
      prefetch(at.a.data + ahead + 4 * column, GROUP);
      apply(kind, b_varies, &given, at, column, 1, GROUP, SIMD_WIDTH);
    }
    for (; column + SIMD_WIDTH <= columns; column += SIMD_WIDTH) {
      prefetch(at.a.data + ahead + 4 * column, 1);
      apply(kind, b_varies, &given, at, column, 1, 1, SIMD_WIDTH);
    }
    if (column < columns) {
      apply(kind, b_varies, &given, at, column, 1, 1, (int)(columns - column) & (SIMD_WIDTH - 1));
    }
  }
}

IQ_INLINE void run(iq_math_kind kind, const iq_math *math, iq_rows output, iq_rows a, iq_rows b,
                   int64_t rows, int64_t columns) {
  if (iq_math_is_binary(kind) && !math->b_repeats) {
    sweep(kind, true, math, (block){output, a, b}, rows, columns);
  } else {
    sweep(kind, false, math, (block){output, a, iq_math_is_binary(kind) ? b : a}, rows, columns);
  }
}

// clang-format off
#define KINDS(X) \
  X(ADD) X(SUBTRACT) X(MULTIPLY) X(DIVIDE) X(MIN) X(MAX) X(PRELU) X(ADD_DEQUANTIZED) X(COPY) \
  X(AFFINE) X(CLAMP) X(LEAKY_RELU) X(HARD_SIGMOID) X(HARD_SWISH) X(SIGMOID) X(SWISH) X(TANH) \
  X(MISH) X(ERF) X(GELU) X(GELU_TANH) X(EXP) X(SQRT) X(RECIPROCAL) X(NEGATE) X(ABS) \
  X(FAKE_QUANTIZE) X(QUANTIZE) X(QUANTIZE_EXACTLY) X(DEQUANTIZE) X(DEQUANTIZE_I8) X(TO_BF16) \
  X(LOG) X(SOFTPLUS) X(ELU) X(SIN) X(COS)
// clang-format on

#define INSTANCE(kind)                                                                             \
  static void run_##kind(const iq_math *math, iq_rows output, iq_rows a, iq_rows b, int64_t rows,  \
                         int64_t columns) {                                                        \
    run(IQ_MATH_##kind, math, output, a, b, rows, columns);                                        \
  }
KINDS(INSTANCE)

#define ENTRY(kind) [IQ_MATH_##kind] = run_##kind,
iq_math_kernel *const KERNEL(math)[IQ_MATH_KIND_COUNT] = {KINDS(ENTRY)};

// Fetches a line of each of a square's rows.
IQ_INLINE void prefetch_square(const char *corner, ptrdiff_t stride) {
  IQ_UNROLL
  for (int i = 0; i < SIMD_WIDTH; i++) {
    __builtin_prefetch(take_step(&corner, stride), 0, 2);
  }
}

IQ_INLINE void transpose_square(iq_math_kind kind, const parameters *given, iq_rows to,
                                iq_rows from) {
  vf square[SIMD_WIDTH];
  const char *next = from.data;
  IQ_UNROLL
  for (int i = 0; i < SIMD_WIDTH; i++) {
    square[i] = compute(kind, v_load(take_step(&next, from.stride)), v_splat(0), given);
  }
  v_transpose(square);
  next = to.data;
  IQ_UNROLL
  for (int i = 0; i < SIMD_WIDTH; i++) {
    v_store(take_step(&next, to.stride), square[i]);
  }
}

IQ_INLINE void transpose_row(iq_math_kind kind, const parameters *given, iq_rows to,
                             const char *from, int64_t columns) {
  for (int64_t next = 0; next < columns; next += SIMD_WIDTH) {
    int64_t column = iq_min(next, columns - SIMD_WIDTH);
    vf values = compute(kind, v_load(from + 4 * column), v_splat(0), given);
    IQ_UNROLL
    for (int i = 0; i < SIMD_WIDTH; i++) {
      float value = values[i];
      memcpy(element_at(to, column + i, 0, 4), &value, sizeof value);
    }
  }
}

// In one pass the arithmetic hides the shuffles and the cache misses on both sides. The last square
// each way overlaps the one before it, unless only a few rows are left.
IQ_INLINE void transpose(iq_math_kind kind, const iq_math *math, iq_rows output, iq_rows a,
                         int64_t rows, int64_t columns) {
  const parameters given = parameters_of(math);
  ptrdiff_t ahead = math->ahead;
  int64_t top = 0;
  for (; rows - top > SIMD_WIDTH / 2; top += SIMD_WIDTH) {
    int64_t row = iq_min(top, rows - SIMD_WIDTH);
    for (int64_t left = 0; left < columns; left += SIMD_WIDTH) {
      int64_t column = iq_min(left, columns - SIMD_WIDTH);
      iq_rows from = {element_at(a, row, column, 4), a.stride};
      iq_rows to = {element_at(output, column, row, 4), output.stride};
      if (4 * left % IQ_ALIGNMENT == 0) {
        prefetch_square(from.data + ahead, from.stride);
      }
      if (4 * top % IQ_ALIGNMENT == 0) {
        prefetch_square(to.data + columns * to.stride, to.stride);
      }
      transpose_square(kind, &given, to, from);
    }
  }
  for (; top < rows; top++) {
    const char *from = element_at(a, top, 0, 4);
    prefetch(from + ahead, GROUP);
    transpose_row(kind, &given, (iq_rows){output.data + 4 * top, output.stride}, from, columns);
  }
}

// What networks commonly apply to their outputs, or just before a change of layout.
#define TRANSPOSING_KINDS(X) X(AFFINE) X(SIGMOID) X(SWISH) X(TANH) X(GELU) X(EXP)

#define TRANSPOSING_INSTANCE(kind)                                                                 \
  static void transpose_##kind(const iq_math *math, iq_rows output, iq_rows a, iq_rows b,          \
                               int64_t rows, int64_t columns) {                                    \
    (void)b;                                                                                       \
    transpose(IQ_MATH_##kind, math, output, a, rows, columns);                                     \
  }
TRANSPOSING_KINDS(TRANSPOSING_INSTANCE)

#define TRANSPOSING_ENTRY(kind) [IQ_MATH_##kind] = transpose_##kind,
iq_math_kernel *const KERNEL(transposing_math)[IQ_MATH_KIND_COUNT] = {
    TRANSPOSING_KINDS(TRANSPOSING_ENTRY)};

void KERNEL(finish)(const iq_epilogue *epilogue, iq_rows values, int64_t first_row,
                    int64_t first_column, int64_t rows, int64_t columns) {
  for (int i = 0; i < epilogue->stage_count; i++) {
    const iq_stage *stage = &epilogue->stages[i];
    iq_math_kind kind = stage->math.kind;
    iq_rows output = values;
    if (i == epilogue->stage_count - 1) {
      output.data =
          element_at(epilogue->output, first_row, first_column, iq_math_result_size(kind));
      output.stride = epilogue->output.stride;
    }
    iq_rows operand = stage->operand;
    if (iq_math_is_binary(kind)) {
      int size = stage->math.b_repeats ? 0 : kind == IQ_MATH_ADD_DEQUANTIZED ? 1 : 4;
      operand.data = element_at(operand, first_row, first_column, size);
    }
    KERNEL(math)[kind](&stage->math, output, values, operand, rows, columns);
  }
}
