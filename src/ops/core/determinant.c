// Det and the inverse, by elimination with partial pivoting.
#include <math.h>

#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"
#include "ops/wide.h"

static iq_status *inverse_shapes(const iq_call *call) {
  iq_shape shape = call->inputs[0]->shape;
  if (shape.rank < 2 || iq_sizes_differ(shape.dims[shape.rank - 2], shape.dims[shape.rank - 1])) {
    return iq_error(IQ_INVALID_ARGUMENT, "the input is %s but must hold square matrices",
                    iq_shape_format(&shape).text);
  }
  return iq_same_shape(call);
}

static iq_status *determinant_shapes(const iq_call *call) {
  IQ_TRY(inverse_shapes(call));
  call->outputs[0]->shape.rank -= 2;
  return NULL;
}

static void exchange(double *a, double *b, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    double value = a[i];
    a[i] = b[i];
    b[i] = value;
  }
}

static void subtract(double *row, double factor, const double *other, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    row[i] -= factor * other[i];
  }
}

// Brings the largest of the column to the diagonal, and returns the row that it was in.
static int64_t raise_pivot(double *matrix, int64_t size, int64_t column) {
  int64_t best = column;
  double largest = fabs(matrix[column * size + column]);
  for (int64_t row = column + 1; row < size; row++) {
    double magnitude = fabs(matrix[row * size + column]);
    // Which is larger cannot be foreseen, so no branch depends on it.
    best += (row - best) & -(int64_t)(magnitude > largest);
    largest = magnitude > largest ? magnitude : largest;
  }
  exchange(matrix + best * size + column, matrix + column * size + column, size - column);
  return best;
}

// Makes the matrix upper triangular, and does the same to the rows of `follower` unless it is null.
static iq_status *eliminate(const iq_call *call, double *matrix, double *follower, int64_t size,
                            double *out_determinant) {
  *out_determinant = 1;
  for (int64_t column = 0; column < size; column++) {
    const double *pivot = matrix + column * size;
    int64_t best = raise_pivot(matrix, size, column);
    *out_determinant *= best == column ? pivot[column] : -pivot[column];
    if (follower) {
      exchange(follower + best * size, follower + column * size, size);
    }
    for (int64_t row = column + 1; row < size && pivot[column] != 0; row++) {
      IQ_TRY(iq_call_poll(call, row));
      double factor = matrix[row * size + column] / pivot[column];
      subtract(matrix + row * size + column + 1, factor, pivot + column + 1, size - column - 1);
      if (follower) {
        subtract(follower + row * size, factor, follower + column * size, size);
      }
    }
  }
  return NULL;
}

static iq_status *evaluate_determinant(const iq_call *call) {
  int64_t size = iq_row_length(&call->inputs[0]->shape);
  iq_wide wide;
  IQ_TRY(iq_widen(call, &wide));
  for (int64_t i = 0; i < iq_view_count(call->outputs[0]); i++) {
    IQ_TRY(iq_call_stopped(call));
    IQ_TRY(eliminate(call, wide.inputs[0] + i * size * size, NULL, size, wide.output + i));
  }
  return iq_narrow(call, &wide);
}

// `inverse` starts as zeros. A singular matrix gives infinities and NaN.
static iq_status *invert(const iq_call *call, double *matrix, double *inverse, int64_t size) {
  for (int64_t i = 0; i < size; i++) {
    inverse[i * size + i] = 1;
  }
  IQ_TRY(eliminate(call, matrix, inverse, size, &(double){0}));
  for (int64_t row = size - 1; row >= 0; row--) {
    IQ_TRY(iq_call_stopped(call));
    for (int64_t below = row + 1; below < size; below++) {
      subtract(inverse + row * size, matrix[row * size + below], inverse + below * size, size);
    }
    for (int64_t i = 0; i < size; i++) {
      inverse[row * size + i] /= matrix[row * size + row];
    }
  }
  return NULL;
}

static iq_status *evaluate_inverse(const iq_call *call) {
  int64_t size = iq_row_length(&call->inputs[0]->shape);
  iq_wide wide;
  IQ_TRY(iq_widen(call, &wide));
  for (int64_t start = 0; start < iq_view_count(call->outputs[0]); start += size * size) {
    IQ_TRY(invert(call, wide.inputs[0] + start, wide.output + start, size));
  }
  return iq_narrow(call, &wide);
}

static const iq_op ops[] = {
    {"Det", 1, 1, .types = iq_all_floats, .shapes = determinant_shapes,
     .evaluate = evaluate_determinant, .scratch_bytes = iq_wide_bytes},
    {"inferq.Inverse", 1, 1, .types = iq_all_floats, .shapes = inverse_shapes,
     .evaluate = evaluate_inverse, .scratch_bytes = iq_wide_bytes},
};

const iq_op_family iq_determinant_ops = IQ_OP_FAMILY(ops);
