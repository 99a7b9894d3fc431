// Conversions between floats and levels. Quantizing computes the elementwise nodes before it as it
// reads.
#include "ops/quant/quantize.h"

#include <math.h>

#include "devices/cuda/steps.h"
#include "devices/plan/formula.h"
#include "ops/support.h"

// All threads that look for a range meet at two addresses, so there are not many.
enum {
  LEAST_ELEMENTS_EACH = 16,
  MOST_RANGE_THREADS = 1 << 15,
};

// With one scale and one zero point, whose places are left to the caller.
static iq_status *describe(iq_binding *binding, iq_gpu_kind kind, const iq_expression *input,
                           const iq_strided *to, iq_gpu_action *out_action) {
  IQ_TRY(iq_gpu_describe_walk(binding, *input, to, NULL, out_action));
  iq_gpu_size one = iq_gpu_size_of(1);
  double levels = ldexp(1, 8 * iq_strided_size(to));
  double lowest = iq_type_is_signed(to->type) ? -levels / 2 : 0;
  out_action->launch.kind = kind;
  out_action->launch.levels = (iq_gpu_levels){
      one, one, one, .scale_type = IQ_F32, .zero_type = IQ_U8, lowest, lowest + levels - 1};
  return NULL;
}

// For parameters that vary along an axis, or by blocks along it.
static iq_status *spread_parameters(const iq_call *call, iq_gpu_levels *levels) {
  const iq_shape *shape = &call->inputs[0]->shape;
  iq_linear_attributes stated = iq_linear_attributes_of(call->attributes);
  int axis = 0;
  IQ_TRY(iq_normalize_axis(stated.axis, shape->rank, &axis));
  levels->inner = iq_gpu_size_of(iq_shape_product(shape, axis + 1, shape->rank));
  levels->size = iq_gpu_size_of(shape->dims[axis]);
  levels->block_stride = 1;
  if (stated.block_size > 0) {
    levels->block = iq_gpu_size_of(iq_min(stated.block_size, shape->dims[axis]));
    levels->inner_stride = 1;
    levels->block_stride = levels->inner.count;
    levels->outer_stride = levels->inner.count * (uint32_t)call->inputs[1]->shape.dims[axis];
  }
  return NULL;
}

static iq_status *add_conversion(iq_binding *binding, const iq_node *node, iq_gpu_kind kind,
                                 const iq_strided *to) {
  const iq_call *call = iq_call_of(binding, node);
  const iq_value *zero_point = iq_node_input(node, 2);
  iq_expression input;
  iq_gpu_action action;
  IQ_TRY(iq_express(binding, node->inputs[0], &input));
  IQ_TRY(describe(binding, kind, &input, to, &action));
  iq_gpu_levels *levels = &action.launch.levels;
  levels->scale_type = (uint8_t)node->inputs[1]->view.type;
  levels->zero_type = (uint8_t)(zero_point ? zero_point->view.type : IQ_U8);
  IQ_TRY(iq_view_count(call->inputs[1]) > 1 ? spread_parameters(call, levels) : NULL);
  IQ_TRY(iq_gpu_read_dense(binding, node->inputs[1], &action.places[IQ_GPU_SCALE]));
  IQ_TRY(iq_gpu_read_dense(binding, zero_point, &action.places[IQ_GPU_BIAS]));
  return iq_gpu_add(binding, &action);
}

iq_status *iq_gpu_bind_quantize(iq_binding *binding, const iq_step *step) {
  iq_strided to;
  IQ_TRY(iq_store(binding, step->result, IQ_ROW_MAJOR, &to));
  return add_conversion(binding, step->node, IQ_GPU_QUANTIZE, &to);
}

// Whether a step makes the value for one reader alone, as bytes less their zero point.
static bool holds_levels(const iq_program *program, const iq_value *value) {
  const iq_node *node = value->producer;
  float scale = 0;
  return iq_node_is(node, "DequantizeLinear") && value->view.type == IQ_F32 &&
         iq_type_size(node->inputs[0]->view.type) == 1 &&
         iq_constant_scalar(node->inputs[1], &scale) && scale == 1 && iq_value_sole_user(value) &&
         !iq_plan_of(program, value)->is_early;
}

// Such numbers are exact in f16, so a layer that has them on both sides runs on tensor cores.
static bool multiplies_levels(const iq_program *program, const iq_node *node) {
  return iq_node_is(node, "MatMul") && node->inputs[1]->view.shape.rank == 2 &&
         holds_levels(program, node->inputs[0]) && holds_levels(program, node->inputs[1]);
}

iq_status *iq_gpu_bind_dequantize(iq_binding *binding, const iq_step *step) {
  const iq_shape *shape = iq_shape_of(binding, step->result);
  iq_strided to = iq_strided_dense((iq_place){0}, IQ_F16, shape, IQ_ROW_MAJOR);
  IQ_TRY(multiplies_levels(binding->program, iq_value_sole_user(step->result))
             ? iq_store_within(binding, step->result,
                               (size_t)iq_shape_count(shape) * sizeof(uint16_t), &to)
             : iq_store(binding, step->result, IQ_ROW_MAJOR, &to));
  return add_conversion(binding, step->node, IQ_GPU_DEQUANTIZE, &to);
}

static iq_status *add_range(iq_binding *binding, iq_place floats, int64_t count,
                            iq_place *out_range) {
  iq_strided range;
  IQ_TRY(iq_reserve_tensor(binding, NULL, IQ_U32, &(iq_shape){1, {2}}, IQ_ROW_MAJOR, &range));
  IQ_TRY(iq_gpu_add_zeros(binding, &range));
  *out_range = range.place;
  int64_t threads = iq_min(iq_divide_up(count, LEAST_ELEMENTS_EACH), MOST_RANGE_THREADS);
  return iq_gpu_add(
      binding, &(iq_gpu_action){
                   .places = {floats, [IQ_GPU_RESULT] = range.place},
                   {.count = threads, IQ_GPU_FIND_RANGE, .walk = {.columns = (uint32_t)count}}});
}

// The node may lack the outputs for its scale and its zero point.
static iq_status *store_parameter(iq_binding *binding, const iq_node *node, size_t output,
                                  iq_place *out_place) {
  return output < node->output_count ? iq_gpu_store_dense(binding, node->outputs[output], out_place)
                                     : iq_reserve(binding, sizeof(float), out_place);
}

iq_status *iq_gpu_bind_dynamic_quantize(iq_binding *binding, const iq_step *step) {
  const iq_node *node = step->node;
  iq_expression input = {IQ_F32, 1};
  iq_gpu_action fit = {.launch = {.count = 1, IQ_GPU_FIT_LEVELS}};
  IQ_TRY(iq_read(binding, node->inputs[0], IQ_DENSE, IQ_ROW_MAJOR, input.leaves));
  IQ_TRY(add_range(binding, input.leaves[0].place, iq_shape_count(&input.leaves[0].shape),
                   &fit.places[0]));
  IQ_TRY(store_parameter(binding, node, 1, &fit.places[IQ_GPU_SCALE]));
  IQ_TRY(store_parameter(binding, node, 2, &fit.places[IQ_GPU_BIAS]));
  IQ_TRY(iq_gpu_add(binding, &fit));
  iq_strided to;
  iq_gpu_action action;
  IQ_TRY(iq_store(binding, step->result, IQ_ROW_MAJOR, &to));
  IQ_TRY(describe(binding, IQ_GPU_QUANTIZE, &input, &to, &action));
  action.places[IQ_GPU_SCALE] = fit.places[IQ_GPU_SCALE];
  action.places[IQ_GPU_BIAS] = fit.places[IQ_GPU_BIAS];
  return iq_gpu_add(binding, &action);
}

iq_status *iq_gpu_add_requantization(iq_binding *binding, const float *numbers,
                                     const iq_strided *tensor) {
  if (!numbers) {
    return NULL;
  }
  iq_gpu_action action;
  IQ_TRY(describe(binding, IQ_GPU_QUANTIZE, &(iq_expression){IQ_F32, 1, .leaves = {*tensor}},
                  tensor, &action));
  // Counted from the zero point, the levels need none.
  action.launch.levels.lowest = (double)numbers[2] - numbers[1];
  action.launch.levels.highest = (double)numbers[3] - numbers[1];
  IQ_TRY(iq_gpu_add_known(binding, numbers, sizeof *numbers, &action.places[IQ_GPU_SCALE]));
  return iq_gpu_add(binding, &action);
}
