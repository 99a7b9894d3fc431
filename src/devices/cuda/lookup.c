// Steps whose elements are looked up: Gather by its indices, and the others by a table for each
// axis.
#include "devices/cuda/steps.h"
#include "ops/layout/index.h"
#include "ops/layout/pad.h"
#include "ops/support.h"
#include "ops/vision/resize.h"

iq_status *iq_gpu_bind_gather(iq_binding *binding, const iq_step *step) {
  const iq_node *node = step->node;
  const iq_call *call = iq_call_of(binding, node);
  const iq_view *data = call->inputs[0];
  int axis = 0;
  IQ_TRY(iq_normalize_axis(iq_gather_axis(call->attributes), data->shape.rank, &axis));
  iq_gpu_gather gather = {
      iq_gpu_size_of(iq_shape_product(&data->shape, axis + 1, data->shape.rank)),
      iq_gpu_size_of(iq_view_count(call->inputs[1])),
      (uint32_t)data->shape.dims[axis],
      (uint32_t)node->id + 1,
      (uint8_t)call->inputs[1]->type,
      (uint8_t)iq_type_size(data->type)};
  iq_gpu_action action = {
      .launch = {.count = iq_view_count(call->outputs[0]), IQ_GPU_GATHER, .gather = gather}};
  if (!iq_gather_is_lenient(node->attributes)) {
    action.places[2].base = iq_gpu_fault_base(node->graph);
  }
  IQ_TRY(iq_gpu_read_dense(binding, node->inputs[0], &action.places[0]));
  IQ_TRY(iq_gpu_read_dense(binding, node->inputs[1], &action.places[1]));
  IQ_TRY(iq_gpu_store_dense(binding, step->result, &action.places[IQ_GPU_RESULT]));
  return iq_gpu_add(binding, &action);
}

// Where one index of the result's axis reads from.
typedef iq_resize_tap locator(const iq_call *call, int axis, int64_t index);

// Takes either a locator or a padding.
static iq_status *add_sample(iq_binding *binding, const iq_step *step, locator *locate,
                             const iq_padding *padding) {
  const iq_value *filler = padding ? iq_node_input(step->node, 2) : NULL;
  const iq_call *call = iq_call_of(binding, step->node);
  const iq_view *result = call->outputs[0];
  int rank = result->shape.rank;
  size_t count = 0;
  for (int axis = 0; axis < rank; axis++) {
    count += (size_t)result->shape.dims[axis];
  }
  iq_gpu_tap *taps = iq_binding_allocate(binding, count, sizeof *taps);
  IQ_TRY_ALLOCATION(taps);
  iq_gpu_action action = {.launch = {.count = iq_view_count(result), IQ_GPU_SAMPLE}};
  IQ_TRY(iq_gpu_add_known(binding, taps, count * sizeof *taps, &action.places[1]));
  iq_gpu_sample *sample = &action.launch.sample;
  *sample = (iq_gpu_sample){(uint8_t)rank, 0, (uint8_t)iq_type_size(result->type)};
  int64_t strides[IQ_MAX_RANK];
  iq_shape_strides(&call->inputs[0]->shape, strides);
  for (int inner = 0, axis = rank - 1; axis >= 0; inner++, axis--) {
    sample->sizes[inner] = iq_gpu_size_of(result->shape.dims[axis]);
    for (int64_t i = 0; i < result->shape.dims[axis]; i++) {
      iq_resize_tap tap =
          padding ? (iq_resize_tap){iq_pad_locate(padding, axis, i)} : locate(call, axis, i);
      *taps++ = (iq_gpu_tap){tap.low < 0 ? -1 : (int32_t)(tap.low * strides[axis]),
                             (int32_t)(tap.high * strides[axis]), tap.fraction};
      sample->blended |= (uint8_t)((tap.fraction != 0) << inner);
    }
  }
  IQ_TRY(iq_gpu_read_dense(binding, filler, &action.places[2]));
  IQ_TRY(iq_gpu_read_dense(binding, step->node->inputs[0], &action.places[0]));
  IQ_TRY(iq_gpu_store_dense(binding, step->result, &action.places[IQ_GPU_RESULT]));
  return iq_gpu_add(binding, &action);
}

iq_status *iq_gpu_bind_resize(iq_binding *binding, const iq_step *step) {
  return add_sample(binding, step, iq_resize_locate, NULL);
}

iq_status *iq_gpu_bind_pad(iq_binding *binding, const iq_step *step) {
  iq_padding padding;
  IQ_TRY(iq_padding_read(iq_call_of(binding, step->node), &padding));
  return add_sample(binding, step, NULL, &padding);
}

static iq_resize_tap locate_tiled(const iq_call *call, int axis, int64_t index) {
  return (iq_resize_tap){index % call->inputs[0]->shape.dims[axis]};
}

iq_status *iq_gpu_bind_tile(iq_binding *binding, const iq_step *step) {
  return add_sample(binding, step, locate_tiled, NULL);
}
