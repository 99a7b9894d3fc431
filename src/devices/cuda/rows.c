// Softmax, normalization and reductions. Each computes the elementwise nodes before it as it reads.
#include <math.h>

#include "devices/cuda/steps.h"
#include "devices/plan/formula.h"
#include "ops/core/matmul.h"
#include "ops/core/reduce.h"
#include "ops/nn/normalization.h"
#include "ops/nn/softmax.h"
#include "ops/support.h"

// Which axes make up a row.
typedef struct row {
  bool axes[IQ_MAX_RANK];
} row;

static iq_status *describe_rows(iq_binding *binding, const iq_step *step, const row *along,
                                iq_gpu_row_work work, iq_gpu_action *out_action) {
  iq_expression input;
  iq_strided to;
  IQ_TRY(iq_express(binding, step->node->inputs[0], &input));
  IQ_TRY(iq_store(binding, step->result, IQ_ROW_MAJOR, &to));
  if (work >= IQ_GPU_SUM) {
    iq_shape kept = input.leaves[0].shape;
    for (int axis = 0; axis < kept.rank; axis++) {
      kept.dims[axis] = along->axes[axis] ? 1 : kept.dims[axis];
    }
    iq_strided_reshape(&to, &kept);
    iq_strided_broadcast(&to, &input.leaves[0].shape);
  }
  IQ_TRY(iq_gpu_describe_walk(binding, input, &to, along->axes, out_action));
  out_action->launch.kind = IQ_GPU_ROWS;
  out_action->launch.walk.work = (uint8_t)work;
  return NULL;
}

static iq_status *add_rows(iq_binding *binding, const iq_step *step, const row *along,
                           iq_gpu_row_work work) {
  iq_gpu_action action;
  IQ_TRY(describe_rows(binding, step, along, work, &action));
  // The kernel compares columns as floats.
  if (work > IQ_GPU_LARGEST && action.launch.walk.columns > 1 << 24) {
    return iq_error(IQ_UNSUPPORTED, "the axis is past this device's limit of 2^24 elements");
  }
  return iq_gpu_add(binding, &action);
}

static iq_status *mark_axis(const iq_binding *binding, const iq_step *step, int64_t stated,
                            row *out_row) {
  int axis = 0;
  IQ_TRY(iq_normalize_axis(stated, iq_shape_of(binding, step->node->inputs[0])->rank, &axis));
  out_row->axes[axis] = true;
  return NULL;
}

iq_status *iq_gpu_bind_softmax(iq_binding *binding, const iq_step *step) {
  row along = {0};
  IQ_TRY(mark_axis(binding, step, iq_softmax_axis(step->node->attributes), &along));
  return add_rows(binding, step, &along,
                  iq_node_is(step->node, "Softmax") ? IQ_GPU_SOFTMAX : IQ_GPU_LOG_SOFTMAX);
}

iq_status *iq_gpu_bind_find_largest(iq_binding *binding, const iq_step *step) {
  row along = {0};
  int axis = 0;
  IQ_TRY(iq_running_axis(iq_call_of(binding, step->node), &axis));
  along.axes[axis] = true;
  bool takes_last = iq_reduce_attributes_of(step->node->attributes).takes_last;
  return add_rows(binding, step, &along, takes_last ? IQ_GPU_LAST_LARGEST : IQ_GPU_FIRST_LARGEST);
}

iq_status *iq_gpu_bind_reduce(iq_binding *binding, const iq_step *step) {
  const iq_node *node = step->node;
  iq_gpu_row_work work = iq_node_is(node, "ReduceSum")    ? IQ_GPU_SUM
                         : iq_node_is(node, "ReduceMean") ? IQ_GPU_MEAN
                                                          : IQ_GPU_LARGEST;
  if (iq_shape_count(iq_shape_of(binding, node->inputs[0])) == 0) {
    return iq_gpu_fill(binding, step->result,
                       work == IQ_GPU_SUM    ? 0
                       : work == IQ_GPU_MEAN ? NAN
                                             : -INFINITY);
  }
  row along = {0};
  IQ_TRY(iq_reduce_axes(iq_call_of(binding, node), along.axes));
  return add_rows(binding, step, &along, work);
}

// Leaves the place null for a value that is left out or changes nothing.
static iq_status *read_by_column(iq_binding *binding, const iq_value *value, float neutral,
                                 const iq_shape *one_row, iq_place *out_place) {
  float scalar = 0;
  iq_strided tensor = {0};
  if (value && !(iq_constant_scalar(value, &scalar) && scalar == neutral)) {
    IQ_TRY(iq_read_as(binding, value, one_row, IQ_DENSE, IQ_ROW_MAJOR, &tensor));
  }
  *out_place = tensor.place;
  return NULL;
}

iq_status *iq_gpu_bind_layer_norm(iq_binding *binding, const iq_step *step) {
  const iq_node *node = step->node;
  iq_shape one_row = *iq_shape_of(binding, step->result);
  row along = {0};
  IQ_TRY(mark_axis(binding, step, iq_norm_axis(node->attributes), &along));
  for (int axis = 0; axis < one_row.rank; axis++) {
    along.axes[axis] |= axis > 0 && along.axes[axis - 1];
    one_row.dims[axis] = along.axes[axis] ? one_row.dims[axis] : 1;
  }
  iq_gpu_action action;
  IQ_TRY(describe_rows(binding, step, &along, IQ_GPU_LAYER_NORM, &action));
  IQ_TRY(read_by_column(binding, node->inputs[1], 1, &one_row, &action.places[IQ_GPU_SCALE]));
  IQ_TRY(read_by_column(binding, iq_node_input(node, 2), 0, &one_row, &action.places[IQ_GPU_BIAS]));
  action.launch.walk.epsilon = iq_norm_epsilon(node->attributes);
  return iq_gpu_add(binding, &action);
}

// Makes zeros of the scores that are not kept.
static iq_status *hide_scores(iq_binding *binding, const iq_value *kept, const iq_strided *from,
                              const iq_strided *to) {
  iq_expression operands = {.leaf_count = 3, .leaves = {[1] = *from}};
  IQ_TRY(iq_read_as(binding, kept, &to->shape, IQ_ANY_STRIDES, IQ_ROW_MAJOR, &operands.leaves[0]));
  // A condition that is false is also the zero to put there.
  operands.leaves[2] = operands.leaves[0];
  iq_gpu_action action;
  IQ_TRY(iq_gpu_describe_walk(binding, operands, to, NULL, &action));
  action.launch.kind = IQ_GPU_TYPED;
  action.launch.walk.work = IQ_GPU_WHERE;
  return iq_gpu_add(binding, &action);
}

iq_status *iq_gpu_add_masked_softmax(iq_binding *binding, const iq_node *attention,
                                     iq_strided products, const iq_strided *scores) {
  iq_strided_broadcast(&products, &scores->shape);
  if (iq_node_input(attention, 4)) {
    IQ_TRY(hide_scores(binding, attention->inputs[4], &products, scores));
    products = *scores;
  }
  iq_attention_attributes stated = iq_attention_attributes_of(attention->attributes);
  iq_math scale = {IQ_MATH_AFFINE, stated.scale, -0.0F};
  iq_expression input = {IQ_F32, 1, 1, {products}, {{scale, ~0, ~0}, {{IQ_MATH_ADD}, 0, ~1}}};
  const iq_value *mask = iq_node_input(attention, 3);
  if (mask) {
    IQ_TRY(
        iq_read_as(binding, mask, &scores->shape, IQ_ANY_STRIDES, IQ_ROW_MAJOR, &input.leaves[1]));
    input.leaf_count = input.instruction_count = 2;
  }
  row along = {0};
  along.axes[scores->shape.rank - 1] = true;
  iq_gpu_action action;
  IQ_TRY(iq_gpu_describe_walk(binding, input, scores, along.axes, &action));
  action.launch.kind = IQ_GPU_ROWS;
  action.launch.walk.work = stated.zero_nan_rows      ? IQ_GPU_GUARDED_SOFTMAX
                            : stated.zero_masked_rows ? IQ_GPU_MASKED_SOFTMAX
                                                      : IQ_GPU_SOFTMAX;
  return iq_gpu_add(binding, &action);
}

iq_status *iq_gpu_bind_running_sum(iq_binding *binding, const iq_step *step) {
  int axis = 0;
  row along = {0};
  IQ_TRY(iq_running_axis(iq_call_of(binding, step->node), &axis));
  along.axes[axis] = true;
  iq_expression input = {.leaf_count = 1};
  iq_strided to;
  iq_gpu_action action;
  IQ_TRY(iq_read(binding, step->node->inputs[0], IQ_ANY_STRIDES, IQ_ROW_MAJOR, input.leaves));
  IQ_TRY(iq_store(binding, step->result, IQ_ROW_MAJOR, &to));
  IQ_TRY(iq_gpu_describe_walk(binding, input, &to, along.axes, &action));
  action.launch.kind = IQ_GPU_RUNNING_SUM;
  return iq_gpu_add(binding, &action);
}
