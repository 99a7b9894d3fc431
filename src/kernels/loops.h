// Kernels for the types and operators that networks spend little of their time in. Most are plain
// loops, which the compiler vectorizes for each instruction set. Integers wrap.
#pragma once

#include "base/tap.h"
#include "kernels/kernels.h"

typedef enum iq_element {
  IQ_ELEMENT_F32,
  IQ_ELEMENT_F64,
  IQ_ELEMENT_I64,
  IQ_ELEMENT_I32,
  IQ_ELEMENT_U8,
  // These have conversions and little else: the first two to and from those above, and the last
  // two f32 alone.
  IQ_ELEMENT_I8,
  IQ_ELEMENT_BOOL,
  IQ_ELEMENT_F16,
  IQ_ELEMENT_BF16,
  IQ_ELEMENT_COUNT,
} iq_element;

// Of the math they read alpha, beta and b_repeats. The output overlaps no operand.
typedef struct iq_named_loop {
  char name[24]; // the ONNX operator's, where there is one
  iq_math_kernel *run;
} iq_named_loop;

// Two such kernels in one pass, for a `b` and a `c` that have one element for each row.
typedef void iq_pair_kernel(iq_rows output, iq_rows a, iq_rows b, iq_rows c, int64_t rows,
                            int64_t columns);

// Combines the elements of each row of a matrix, or of each column.
typedef struct iq_reduce {
  iq_rows output; // for a running total a matrix, and otherwise one row
  iq_rows input;
  int64_t rows;
  int64_t columns; // down columns, at most IQ_REDUCER_COLUMNS
  bool along_rows;
  bool reverses;  // a running total starts at the end, and the last extreme is the one that counts
  bool excludes;  // a running total leaves out the element at its own place
  double divisor; // of a sum of floats
} iq_reduce;

enum {
  IQ_REDUCER_COLUMNS = 512
};

typedef void iq_reducer(const iq_reduce *pass);

typedef struct iq_named_reducer {
  char name[24];
  iq_reducer *run;
} iq_named_reducer;

// Each row of the output is made of the rows of the input that its taps name.
typedef struct iq_mixture {
  iq_rows output;
  iq_rows input;
  const iq_tap *taps;
  const int *starts; // of each row's taps, and one more for the end
  int64_t rows;
  int64_t columns;
  bool takes_largest; // instead of the weighted sum; a NaN gives way to any number
} iq_mixture;

// Pools a block of lines. `lines` first combines the input's rows into scratch rows, where padding
// is then put around them, and a window slides along each of those.
typedef struct iq_slide {
  iq_mixture lines; // its output is past the padding; at least a vector of columns
  int64_t before;   // columns of padding, with a vector of room past those after
  int64_t after;
  const iq_tap *window; // columns from the window's start; the weights are not read
  int window_size;
  int stride; // 1 or 2, with which one more column is read
  iq_rows output;
  int64_t columns;           // at least a vector
  const float *row_divisors; // a sum is divided by the product of its row's and its column's
  const float *column_divisors;
} iq_slide;

enum {
  // Four bytes for each element of the widest vector.
  IQ_LEAST_LEVEL_COLUMNS = 64
};

// The right operand is one panel, as many bytes wide as the widest of f32.
typedef void iq_panel_kernel(iq_rows output, iq_rows left, const char *panel, int64_t rows,
                             int64_t columns, int64_t depth);

// The tables are by element, and null where there is no kernel. Lists end with an empty entry.
typedef struct iq_loops {
  const iq_named_loop *const *elementwise;
  const iq_named_reducer *const *reducers;
  iq_math_kernel *const (*convert)[IQ_ELEMENT_COUNT]; // from, then to
  iq_panel_kernel *const *multiply;

  // Null for most pairs. The first may be one of kernels.h.
  iq_pair_kernel *(*fuse)(iq_math_kernel *first, iq_math_kernel *second);
  // Takes from `a` where the condition's byte is not 0, and else from `b`.
  void (*choose)(iq_rows output, iq_rows condition, iq_rows a, iq_rows b, int64_t rows,
                 int64_t columns, int size);
  void (*mix)(const iq_mixture *mixture); // f32
  void (*slide)(const iq_slide *slide);   // f32
  // Four steps in one pass, with the same bits: dequantizes `a`, then `b`, adds, subtracts or
  // multiplies them, and quantizes. There are at least IQ_LEAST_LEVEL_COLUMNS.
  void (*combine_levels)(const iq_math *const *steps, iq_rows output, iq_rows a, iq_rows b,
                         int64_t rows, int64_t columns);
} iq_loops;
