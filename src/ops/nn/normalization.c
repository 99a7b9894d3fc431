// Normalizations. Most are written in terms of LayerNormalization or of elementwise operators.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "ops/compose.h"
#include "ops/lists.h"
#include "ops/nn/normalization.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"
#include "ops/wide.h"

static iq_status *normalization_types(const iq_call *call) {
  for (size_t i = 1; i < call->output_count; i++) {
    call->outputs[i]->type =
        iq_attribute_int(call->attributes, "stash_type", IQ_F32) == IQ_BF16 ? IQ_BF16 : IQ_F32;
  }
  return iq_require_float_types(call, 3);
}

static iq_status *layer_shapes(const iq_call *call) {
  iq_shape shape = call->inputs[0]->shape;
  int axis = 0;
  IQ_TRY(iq_normalize_axis(iq_norm_axis(call->attributes), shape.rank, &axis));
  for (size_t i = 1; i < call->input_count; i++) {
    IQ_TRY(iq_require_fills(i == 1 ? "the scale" : "the bias", &call->inputs[i]->shape, &shape));
  }
  for (; axis < shape.rank; axis++) {
    shape.dims[axis] = 1;
  }
  for (size_t i = 1; i < call->output_count; i++) {
    call->outputs[i]->shape = shape;
  }
  return iq_same_shape(call);
}

bool iq_norm_subtracts_mean(const iq_op *op) {
  return strcmp(op->name, "inferq.RMSNorm") != 0;
}

static void standardize(const iq_call *call, int64_t row, int64_t length, double *values) {
  double mean = 0;
  double squares = 0;
  for (int64_t i = 0; i < length; i++) {
    mean += values[i];
  }
  mean = iq_norm_subtracts_mean(call->op) ? mean / (double)length : 0;
  for (int64_t i = 0; i < length; i++) {
    values[i] -= mean;
    squares += values[i] * values[i];
  }
  double factor = 1 / sqrt(squares / (double)length + iq_norm_epsilon(call->attributes));
  for (int64_t i = 0; i < length; i++) {
    values[i] *= factor;
  }
  for (size_t i = 1; i < call->output_count; i++) {
    iq_store_float(call->outputs[i]->type, call->outputs[i]->data, row, i == 1 ? mean : factor);
  }
}

static iq_status *normalize_layer(const iq_call *call) {
  const iq_shape *shape = &call->inputs[0]->shape;
  int axis = 0;
  IQ_TRY(iq_normalize_axis(iq_norm_axis(call->attributes), shape->rank, &axis));
  int64_t length = iq_shape_product(shape, axis, shape->rank);
  iq_wide wide;
  IQ_TRY(iq_widen(call, &wide));
  for (int64_t row = 0; row < iq_shape_product(shape, 0, axis); row++) {
    IQ_TRY(iq_call_poll(call, row));
    standardize(call, row, length, wide.inputs[0] + row * length);
  }
  iq_walk scales;
  iq_walk_begin_broadcast(&scales, &call->inputs[1]->shape, shape);
  for (int64_t i = 0, count = iq_shape_count(shape); i < count; i++) {
    wide.output[i] = wide.inputs[0][i] * wide.inputs[1][iq_walk_next(&scales)];
  }
  if (wide.inputs[2]) {
    iq_add_repeated(wide.output, shape, 1, wide.inputs[2], &call->inputs[2]->shape);
  }
  return iq_narrow(call, &wide);
}

static iq_status *response_shapes(const iq_call *call) {
  int64_t size = iq_attribute_int(call->attributes, "size", 0);
  if (size < 1 || call->inputs[0]->shape.rank < 2) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "it needs an input with channels and a positive size, but has %s and %" PRId64,
                    iq_shape_format(&call->inputs[0]->shape).text, size);
  }
  return iq_same_shape(call);
}

static iq_status *normalize_response(const iq_call *call) {
  const iq_shape *shape = &call->inputs[0]->shape;
  int64_t size = iq_attribute_int(call->attributes, "size", 0);
  double alpha = iq_attribute_float(call->attributes, "alpha", 1e-4F) / (double)size;
  double beta = iq_attribute_float(call->attributes, "beta", 0.75F);
  double bias = iq_attribute_float(call->attributes, "bias", 1);
  int64_t area = iq_shape_product(shape, 2, shape->rank);
  iq_wide wide;
  IQ_TRY(iq_widen(call, &wide));
  for (int64_t plane = 0; plane < shape->dims[0] * shape->dims[1]; plane++) {
    IQ_TRY(iq_stop_error(iq_stop_reason(call->stop)));
    int64_t channel = plane % shape->dims[1];
    int64_t last = iq_min(size / 2, shape->dims[1] - 1 - channel);
    const double *input = wide.inputs[0] + plane * area;
    double *output = wide.output + plane * area;
    for (int64_t near = -iq_min((size - 1) / 2, channel); near <= last; near++) {
      for (int64_t i = 0; i < area; i++) {
        output[i] += input[near * area + i] * input[near * area + i];
      }
    }
    for (int64_t i = 0; i < area; i++) {
      double base = bias + alpha * output[i];
      // Nearly all models have the default power, for which roots are much quicker.
      output[i] = input[i] * (beta == 0.75 && base > 0 ? 1 / (sqrt(base) * sqrt(sqrt(base)))
                                                       : pow(base, -beta));
    }
  }
  return iq_narrow(call, &wide);
}

// Statistics of 16-bit floats are computed in f32.
static iq_value *widened(iq_builder *builder, iq_value *value, const iq_value *input) {
  return iq_emit_cast(builder, value, input->view.type == IQ_F64 ? IQ_F64 : IQ_F32);
}

static iq_value *root_of(iq_builder *builder, iq_value *variance, iq_attributes attributes) {
  iq_value *epsilon = iq_emit_scalar(builder, variance->view.type, iq_norm_epsilon(attributes));
  return iq_emit(builder, "Sqrt", iq_emit(builder, "Add", variance, epsilon));
}

// input * factor + shift, with one of each for every channel.
static iq_value *adjust_channels(iq_builder *builder, iq_value *input, int rank, iq_value *factor,
                                 iq_value *shift) {
  factor = iq_emit_column(builder, iq_emit_cast(builder, factor, input->view.type), rank - 2);
  shift = iq_emit_column(builder, iq_emit_cast(builder, shift, input->view.type), rank - 2);
  return iq_emit(builder, "Add", iq_emit(builder, "Mul", input, factor), shift);
}

// Replaces the mean and the variance with the batch's own.
static void measure_batch(iq_builder *builder, iq_value *input, int rank, iq_value **statistics) {
  iq_value *axes = iq_emit_joined(
      builder, IQ_VALUES(iq_emit_list(builder, 0), iq_emit_axes(builder, 2, rank < 2 ? 2 : rank)),
      0);
  input = widened(builder, input, input);
  iq_value *mean = iq_emit(builder, "ReduceMean", input, axes);
  iq_value *centered = iq_emit(builder, "Sub", input, mean);
  iq_value *variance =
      iq_emit(builder, "ReduceMean", iq_emit(builder, "Mul", centered, centered), axes);
  statistics[0] = iq_emit(builder, "Squeeze", mean, axes);
  statistics[1] = iq_emit(builder, "Squeeze", variance, axes);
}

// Parameters of unknown rank can only be lists, which spares a reader from trying other ranks.
static void require_lists(iq_builder *builder, iq_values inputs) {
  for (size_t i = 1; i < inputs.count; i++) {
    if (inputs.items[i]->view.shape.rank < 0) {
      iq_require_rank(builder, "a parameter", inputs.items[i], 1, 1);
    }
  }
}

IQ_EXPANSION(expand_batch) {
  iq_value *input = inputs.items[0];
  require_lists(builder, inputs);
  int rank = iq_require_rank(builder, "the input", input, 1, IQ_MAX_RANK);
  iq_value *scale = widened(builder, inputs.items[1], input);
  iq_value *bias = widened(builder, inputs.items[2], input);
  iq_value *statistics[] = {widened(builder, inputs.items[3], input),
                            widened(builder, inputs.items[4], input)};
  if (iq_attribute_int(attributes, "training_mode", 0)) {
    measure_batch(builder, input, rank, statistics);
  } else {
    iq_refuse(builder, output_count > 1, "giving statistics without training_mode");
  }
  double momentum = iq_attribute_float(attributes, "momentum", 0.9F);
  for (size_t i = 1; i < output_count && i <= IQ_COUNT_OF(statistics); i++) {
    iq_value *running = inputs.items[2 + i];
    iq_value *kept = iq_emit_scaled(builder, widened(builder, running, input), momentum);
    kept = iq_emit(builder, "Add", kept, iq_emit_scaled(builder, statistics[i - 1], 1 - momentum));
    outputs[i] = iq_emit_cast(builder, kept, running->view.type);
  }
  iq_value *mean = statistics[0];
  iq_value *variance = statistics[1];
  iq_value *factor = iq_emit(builder, "Div", scale, root_of(builder, variance, attributes));
  iq_value *shift = iq_emit(builder, "Sub", bias, iq_emit(builder, "Mul", mean, factor));
  outputs[0] = adjust_channels(builder, input, rank, factor, shift);
}

// InstanceNormalization has no variant, and a group for each channel.
IQ_EXPANSION(expand_groups) {
  iq_value *input = inputs.items[0];
  require_lists(builder, inputs);
  int rank = iq_require_rank(builder, "the input", input, 2, IQ_MAX_RANK);
  int64_t groups = op->variant ? iq_attribute_int(attributes, op->variant, 0) : 0;
  int64_t channels = input->view.shape.dims[1];
  if (op->variant && (groups < 1 || (channels > 0 && channels % groups != 0))) {
    iq_builder_fail(builder,
                    iq_error(IQ_INVALID_ARGUMENT,
                             "num_groups is %" PRId64 " but must divide the channels of %s", groups,
                             iq_shape_format(&input->view.shape).text));
  }
  iq_value *rows = iq_emit(builder, "Reshape", input, iq_emit_list(builder, 0, groups, -1));
  iq_value *one = iq_emit_scalar(builder, input->view.type, 1);
  rows = iq_emit_with(
      builder, "LayerNormalization", IQ_VALUES(rows, one),
      IQ_ATTRIBUTES(IQ_INT("axis", -1), IQ_FLOAT("epsilon", iq_norm_epsilon(attributes))));
  iq_value *standard = iq_emit_shaped_like(builder, rows, input);
  outputs[0] = adjust_channels(builder, standard, rank, inputs.items[1], inputs.items[2]);
}

IQ_EXPANSION(expand_root_mean_square) {
  iq_value *input = widened(builder, inputs.items[0], inputs.items[0]);
  iq_value *scale = inputs.items[1];
  int rank = iq_require_rank(builder, "the input", input, 1, IQ_MAX_RANK);
  int axis = iq_require_axis(builder, attributes, rank);
  iq_value *squares = iq_emit(builder, "Mul", input, input);
  iq_value *mean = iq_emit(builder, "ReduceMean", squares, iq_emit_axes(builder, axis, rank));
  iq_value *root = root_of(builder, mean, attributes);
  iq_value *standard = iq_emit(builder, "Div", input, root);
  iq_value *scaled =
      iq_emit(builder, "Mul", standard, iq_emit_cast(builder, scale, standard->view.type));
  outputs[0] = iq_emit_cast(builder, scaled, scale->view.type);
  if (output_count > 1) {
    outputs[1] = iq_emit_cast(builder, iq_emit(builder, "Reciprocal", root), IQ_F32);
  }
}

IQ_EXPANSION(expand_mean_variance) {
  // Unlike the other normalizations, this one adds it outside the root.
  float guard = iq_attribute_float(attributes, "epsilon", 1e-9F);
  const iq_attribute *listed = iq_attribute_find(attributes, "axes", IQ_ATTRIBUTE_INTS);
  iq_value *axes = listed ? iq_emit_integers(builder, listed->data, listed->count)
                          : iq_emit_list(builder, 0, 2, 3);
  iq_value *input = widened(builder, inputs.items[0], inputs.items[0]);
  iq_value *centered = iq_emit(builder, "Sub", input, iq_emit(builder, "ReduceMean", input, axes));
  iq_value *squares = iq_emit(builder, "Mul", centered, centered);
  iq_value *deviation = iq_emit(builder, "Sqrt", iq_emit(builder, "ReduceMean", squares, axes));
  deviation = iq_emit(builder, "Add", deviation, iq_emit_scalar(builder, input->view.type, guard));
  iq_value *standard = iq_emit(builder, "Div", centered, deviation);
  outputs[0] = iq_emit_cast(builder, standard, inputs.items[0]->view.type);
}

IQ_EXPANSION(expand_unit_length) {
  int64_t order = iq_attribute_int(attributes, "p", 2);
  if (order != 1 && order != 2) {
    iq_builder_fail(builder,
                    iq_error(IQ_INVALID_ARGUMENT, "p is %" PRId64 " but must be 1 or 2", order));
  }
  iq_value *input = inputs.items[0];
  iq_value *axes = iq_emit_list(builder, iq_attribute_int(attributes, "axis", -1));
  iq_value *norm = iq_emit(builder, order == 1 ? "ReduceL1" : "ReduceL2", input, axes);
  // A vector of zeros stays as it is.
  iq_value *is_zero = iq_emit(builder, "Equal", norm, iq_emit_scalar(builder, norm->view.type, 0));
  norm = iq_emit(builder, "Where", is_zero, iq_emit_scalar(builder, norm->view.type, 1), norm);
  outputs[0] = iq_emit(builder, "Div", input, norm);
}

static const iq_op ops[] = {
    {"LayerNormalization", 2, 3, 3, .types = normalization_types, .shapes = layer_shapes,
     .evaluate = normalize_layer, .scratch_bytes = iq_wide_bytes},
    {"inferq.RMSNorm", 2, 3, .types = normalization_types, .shapes = layer_shapes,
     .evaluate = normalize_layer, .scratch_bytes = iq_wide_bytes},
    {"LRN", 1, 1, .types = normalization_types, .shapes = response_shapes,
     .evaluate = normalize_response, .scratch_bytes = iq_wide_bytes},
    {"BatchNormalization", 5, 5, 3, .expand = expand_batch},
    {"InstanceNormalization", 3, 3, .expand = expand_groups},
    {"GroupNormalization", 3, 3, .variant = "num_groups", .expand = expand_groups},
    {"RMSNormalization", 2, 2, .expand = expand_root_mean_square},
    {"SimplifiedLayerNormalization", 2, 2, 2, .expand = expand_root_mean_square},
    {"MeanVarianceNormalization", 1, 1, .expand = expand_mean_variance},
    {"LpNormalization", 1, 1, .expand = expand_unit_length},
};

const iq_op_family iq_normalization_ops = IQ_OP_FAMILY(ops);
