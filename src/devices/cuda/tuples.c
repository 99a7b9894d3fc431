// GatherElements, GatherND, ScatterElements and ScatterND.
#include "devices/cuda/steps.h"
#include "ops/layout/index.h"
#include "ops/lists.h"

// Each index is a tuple of its own, whose other coordinates are those of its own place.
static iq_status *describe_elements(const iq_call *call, const int64_t *strides,
                                    iq_gpu_tuples *tuples) {
  const iq_shape *indices = &call->inputs[1]->shape;
  int axis = 0;
  IQ_TRY(iq_axis_attribute(call, 0, &axis));
  tuples->inner = iq_gpu_size_of(1);
  tuples->depth = 1;
  tuples->index_sizes[0] = (uint32_t)call->inputs[0]->shape.dims[axis];
  tuples->index_strides[0] = (uint32_t)strides[axis];
  for (int i = indices->rank - 1; i >= 0; i--) {
    tuples->sizes[tuples->rank] = iq_gpu_size_of(indices->dims[i]);
    tuples->strides[tuples->rank++] = i == axis ? 0 : (uint32_t)strides[i];
  }
  return NULL;
}

// The tuples lie along the last axis, in an array of [batch, the rest].
static void describe_slices(const iq_call *call, const int64_t *strides, iq_gpu_tuples *tuples) {
  const iq_shape *data = &call->inputs[0]->shape;
  const iq_shape *indices = &call->inputs[1]->shape;
  int batch = (int)iq_gather_batch_axes(call->attributes);
  tuples->depth = (uint8_t)indices->dims[indices->rank - 1];
  tuples->inner = iq_gpu_size_of(iq_shape_product(data, batch + tuples->depth, data->rank));
  for (int i = 0; i < tuples->depth; i++) {
    tuples->index_sizes[i] = (uint32_t)data->dims[batch + i];
    tuples->index_strides[i] = (uint32_t)strides[batch + i];
  }
  if (batch > 0) {
    tuples->rank = 2;
    tuples->sizes[0] = iq_gpu_size_of(iq_shape_product(indices, batch, indices->rank - 1));
    tuples->sizes[1] = iq_gpu_size_of(iq_shape_product(indices, 0, batch));
    tuples->strides[1] = (uint32_t)strides[batch - 1];
  }
}

// Starts an action that reads the indices. The dense tensor is not empty.
static iq_status *describe_tuples(iq_binding *binding, const iq_node *node,
                                  iq_gpu_action *out_action) {
  const iq_call *call = iq_call_of(binding, node);
  *out_action = (iq_gpu_action){.places = {[2] = {iq_gpu_fault_base(node->graph)}}};
  iq_gpu_tuples *tuples = &out_action->launch.tuples;
  *tuples = (iq_gpu_tuples){.step = (uint32_t)node->id + 1,
                            .index_type = (uint8_t)call->inputs[1]->type,
                            .type = (uint8_t)call->inputs[0]->type,
                            .element_bytes = (uint8_t)iq_type_size(call->inputs[0]->type)};
  int64_t strides[IQ_MAX_RANK];
  iq_shape_strides(&call->inputs[0]->shape, strides);
  if (iq_node_is(node, "GatherND") || iq_node_is(node, "ScatterND")) {
    describe_slices(call, strides, tuples);
  } else {
    IQ_TRY(describe_elements(call, strides, tuples));
  }
  return iq_gpu_read_dense(binding, node->inputs[1], &out_action->places[1]);
}

iq_status *iq_gpu_bind_gather_tuples(iq_binding *binding, const iq_step *step) {
  iq_gpu_action action;
  IQ_TRY(describe_tuples(binding, step->node, &action));
  IQ_TRY(iq_gpu_read_dense(binding, step->node->inputs[0], &action.places[0]));
  IQ_TRY(iq_gpu_store_dense(binding, step->result, &action.places[IQ_GPU_RESULT]));
  action.launch.kind = IQ_GPU_GATHER_TUPLES;
  action.launch.count = iq_shape_count(iq_shape_of(binding, step->result));
  return iq_gpu_add(binding, &action);
}

// A merge sort, back and forth between two buffers.
static iq_status *add_sorted_keys(iq_binding *binding, iq_gpu_action action, int64_t count,
                                  iq_place *out_keys) {
  iq_place *keys = &action.places[IQ_GPU_RESULT];
  iq_place spare = {0};
  IQ_TRY(iq_reserve(binding, (size_t)count * sizeof(uint64_t), keys));
  IQ_TRY(iq_reserve(binding, (size_t)count * sizeof(uint64_t), &spare));
  action.launch.kind = IQ_GPU_MAKE_KEYS;
  action.launch.count = count;
  IQ_TRY(iq_gpu_add(binding, &action));
  action.launch.kind = IQ_GPU_MERGE_KEYS;
  for (int64_t sorted = 1; sorted < count; sorted *= IQ_GPU_MERGED_RUNS) {
    action.places[0] = *keys;
    *keys = spare;
    spare = action.places[0];
    action.launch.tuples.sorted = (uint32_t)sorted;
    IQ_TRY(iq_gpu_add(binding, &action));
  }
  *out_keys = *keys;
  return NULL;
}

iq_status *iq_gpu_bind_scatter(iq_binding *binding, const iq_step *step) {
  static const uint8_t reductions[] = {[IQ_SCATTER_REPLACES] = IQ_GPU_CAST,
                                       [IQ_SCATTER_ADDS] = IQ_GPU_ADD,
                                       [IQ_SCATTER_MULTIPLIES] = IQ_GPU_MULTIPLY,
                                       [IQ_SCATTER_KEEPS_LEAST] = IQ_GPU_LESSER_OF,
                                       [IQ_SCATTER_KEEPS_GREATEST] = IQ_GPU_GREATER_OF};
  const iq_node *node = step->node;
  iq_strided to;
  IQ_TRY(iq_store(binding, step->result, IQ_ROW_MAJOR, &to));
  IQ_TRY(iq_write(binding, node->inputs[0], &to));
  int64_t count = iq_shape_count(iq_shape_of(binding, node->inputs[2]));
  if (count == 0) {
    return NULL;
  }
  iq_gpu_action action;
  IQ_TRY(describe_tuples(binding, node, &action));
  IQ_TRY(add_sorted_keys(binding, action, count / action.launch.tuples.inner.count,
                         &action.places[1]));
  IQ_TRY(iq_gpu_read_dense(binding, node->inputs[2], &action.places[0]));
  action.places[IQ_GPU_RESULT] = to.place;
  action.launch.kind = IQ_GPU_SCATTER;
  action.launch.count = count;
  action.launch.tuples.reduction = reductions[iq_scatter_reduction_of(node->attributes)];
  return iq_gpu_add(binding, &action);
}
