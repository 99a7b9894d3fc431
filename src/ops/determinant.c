// Det, by elimination with partial pivoting.
#include <math.h>

#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"
#include "ops/wide.h"

static iq_status *determinant_shapes(const iq_call *call) {
  iq_shape shape = call->inputs[0]->shape;
  if (shape.rank < 2 || iq_sizes_differ(shape.dims[shape.rank - 2], shape.dims[shape.rank - 1])) {
    return iq_error(IQ_INVALID_ARGUMENT, "the input is %s but must hold square matrices",
                    iq_shape_format(&shape).text);
  }
  shape.rank -= 2;
  call->outputs[0]->shape = shape;
  return NULL;
}

// Brings the largest of the column to the diagonal, and returns the sign of that exchange.
static double raise_pivot(double *matrix, int64_t size, int64_t column) {
  int64_t best = column;
  double largest = fabs(matrix[column * size + column]);
  for (int64_t row = column + 1; row < size; row++) {
    double magnitude = fabs(matrix[row * size + column]);
    // Which is larger cannot be foreseen, so no branch depends on it.
    best += (row - best) & -(int64_t)(magnitude > largest);
    largest = magnitude > largest ? magnitude : largest;
  }
  for (int64_t i = column; i < size; i++) {
    double value = matrix[best * size + i];
    matrix[best * size + i] = matrix[column * size + i];
    matrix[column * size + i] = value;
  }
  return best == column ? 1 : -1;
}

static iq_status *eliminate(const iq_call *call, double *matrix, int64_t size, double *product) {
  *product = 1;
  for (int64_t column = 0; column < size; column++) {
    const double *pivot = matrix + column * size;
    *product *= raise_pivot(matrix, size, column);
    *product *= pivot[column];
    for (int64_t row = column + 1; row < size && pivot[column] != 0; row++) {
      IQ_TRY(iq_call_poll(call, row));
      double factor = matrix[row * size + column] / pivot[column];
      for (int64_t i = column + 1; i < size; i++) {
        matrix[row * size + i] -= factor * pivot[i];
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
    IQ_TRY(eliminate(call, wide.inputs[0] + i * size * size, size, wide.output + i));
  }
  return iq_narrow(call, &wide);
}

static const iq_op ops[] = {
    {"Det", 1, 1, .types = iq_all_floats, .shapes = determinant_shapes,
     .evaluate = evaluate_determinant, .scratch_bytes = iq_wide_bytes},
};

const iq_op_family iq_determinant_ops = IQ_OP_FAMILY(ops);
