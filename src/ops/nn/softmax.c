// Softmax and its relatives, over one axis.
#include "ops/nn/softmax.h"

#include <math.h>

#include "ops/compose.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/wide.h"

void iq_softmax_row(double *row, int64_t count, int64_t step, bool logarithm) {
  double largest = -INFINITY;
  for (int64_t i = 0; i < count; i++) {
    largest = row[i * step] > largest ? row[i * step] : largest;
  }
  // The largest value's own term, which is 1, stays out, so that it does not swallow tiny ones.
  double others = 0;
  bool passed_largest = false;
  for (int64_t i = 0; i < count; i++) {
    double shifted = row[i * step] - largest;
    double exponential = exp(shifted);
    row[i * step] = logarithm ? shifted : exponential;
    others += shifted == 0 && !passed_largest ? 0 : exponential;
    passed_largest = passed_largest || shifted == 0;
  }
  double correction = logarithm ? log1p(others) : 1 / (1 + others);
  for (int64_t i = 0; i < count; i++) {
    row[i * step] = logarithm ? row[i * step] - correction : row[i * step] * correction;
  }
}

static iq_status *softmax_shapes(const iq_call *call) {
  int axis = 0;
  IQ_TRY(iq_normalize_axis(iq_softmax_axis(call->attributes), call->inputs[0]->shape.rank, &axis));
  return iq_same_shape(call);
}

static iq_status *softmax(const iq_call *call) {
  const iq_shape *shape = &call->inputs[0]->shape;
  int axis = 0;
  IQ_TRY(iq_normalize_axis(iq_softmax_axis(call->attributes), call->inputs[0]->shape.rank, &axis));
  int64_t inner = iq_shape_product(shape, axis + 1, shape->rank);
  iq_wide wide;
  IQ_TRY(iq_widen(call, &wide));
  wide.output = wide.inputs[0];
  for (int64_t start = 0; start < iq_shape_count(shape); start += shape->dims[axis] * inner) {
    for (int64_t i = 0; i < inner; i++) {
      IQ_TRY(iq_stop_error(iq_stop_reason(call->stop)));
      iq_softmax_row(wide.output + start + i, shape->dims[axis], inner, call->op->variant != NULL);
    }
  }
  return iq_narrow(call, &wide);
}

IQ_EXPANSION(expand_hardmax) {
  iq_value *input = inputs.items[0];
  int rank = iq_require_rank(builder, "the input", input, 1, IQ_MAX_RANK);
  int axis = iq_require_axis(builder, attributes, rank);
  iq_value *best = iq_emit_with(builder, "ArgMax", inputs,
                                IQ_ATTRIBUTES(IQ_INT("axis", axis), IQ_INT("keepdims", 0)));
  outputs[0] =
      iq_emit_one_hot(builder, best, iq_emit_size(builder, input, axis), axis, input->view.type);
}

#define SOFTMAX                                                                                    \
  .types = iq_all_floats, .shapes = softmax_shapes, .evaluate = softmax,                           \
  .scratch_bytes = iq_wide_bytes

static const iq_op ops[] = {
    {"Softmax", 1, 1, SOFTMAX},
    {"LogSoftmax", 1, 1, .variant = "logarithm", SOFTMAX},
    {"Hardmax", 1, 1, .expand = expand_hardmax},
};

const iq_op_family iq_softmax_ops = IQ_OP_FAMILY(ops);
