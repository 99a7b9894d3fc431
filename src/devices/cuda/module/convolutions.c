// Convolutions on cuDNN. A plan comes from the library's own guess, with no trial runs and no
// compiling, and is kept for all streams.
#include <cudnn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "devices/cuda/module/common.h"

enum {
  KEPT_PLANS = 1024,
  MOST_CANDIDATES = 64,
  MOST_NOTES = 16,
  MOST_DESCRIPTORS = 32 + 4 * MOST_CANDIDATES,
  MOST_AXES = 2 + IQ_GPU_WINDOW_AXES,
};

// A tensor's id is its place among the launch's operands. Those between two operations follow.
enum {
  IMAGE,
  FILTERS,
  RESIDUAL,
  FIRST_BETWEEN = IQ_GPU_OPERANDS,
};

typedef cudnnBackendDescriptor_t descriptor;

// All that a plan depends on. It has no padding.
typedef struct problem {
  iq_gpu_window window;
  uint32_t alignments[IQ_GPU_OPERANDS]; // 0 for an operand that is left out
} problem;

typedef struct iq_plans {
  cudnnHandle_t handle; // that they were made with
  size_t oldest;
  struct {
    problem key;
    descriptor plan;
  } kept[KEPT_PLANS];
} iq_plans;

// Guards the plans, and their use. A graph's replay does not take it.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// ---- Descriptors that end together. The first error sticks. ----

typedef struct draft {
  cudnnStatus_t status;
  size_t count;
  descriptor made[MOST_DESCRIPTORS];
  const problem *key;
  int first_axis; // cuDNN's kernels for two axes are the faster
  int64_t between;
} draft;

static descriptor create(draft *work, cudnnBackendDescriptorType_t type) {
  descriptor made = NULL;
  work->status = work->status ? work->status : cudnnBackendCreateDescriptor(type, &made);
  work->made[work->count++] = made;
  return made;
}

static void set(draft *work, descriptor object, cudnnBackendAttributeName_t name,
                cudnnBackendAttributeType_t type, int64_t count, const void *values) {
  work->status =
      work->status ? work->status : cudnnBackendSetAttribute(object, name, type, count, values);
}

#define SET(work, object, name, type, count, values)                                               \
  set((work), (object), CUDNN_ATTR_##name, CUDNN_TYPE_##type, (count), (values))
#define LINK(work, object, name, other)                                                            \
  SET(work, object, name, BACKEND_DESCRIPTOR, 1, &(descriptor){other})

// Returns how many there are.
static int64_t get(descriptor object, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, int64_t room, void *out_values) {
  int64_t count = 0;
  return cudnnBackendGetAttribute(object, name, type, room, &count, out_values) ? 0 : count;
}

static descriptor finish(draft *work, descriptor object) {
  work->status = work->status ? work->status : cudnnBackendFinalize(object);
  return object;
}

static void discard(draft *work) {
  while (work->count > 0) {
    if (work->made[--work->count]) {
      cudnnBackendDestroyDescriptor(work->made[work->count]);
    }
  }
}

// ---- The operations ----

static const cudnnDataType_t f32 = CUDNN_DATA_FLOAT;

// The result's and the image's roles are exchanged when it runs backwards.
static descriptor tensor(draft *work, int64_t id) {
  const iq_gpu_window *window = &work->key->window;
  bool is_input = id == (window->is_backwards ? IQ_GPU_RESULT : IMAGE);
  int64_t dims[MOST_AXES] = {id == FILTERS       ? window->filters
                             : id == IQ_GPU_BIAS ? 1
                                                 : window->batch,
                             id == FILTERS ? window->channels / window->groups
                             : is_input    ? window->channels
                                           : window->filters};
  int rank = 2;
  for (int axis = work->first_axis; axis < IQ_GPU_WINDOW_AXES; axis++) {
    const iq_gpu_window_axis *along = &window->axes[axis];
    dims[rank++] = id == FILTERS       ? along->kernel.count
                   : id == IQ_GPU_BIAS ? 1
                   : is_input          ? (uint32_t)along->input
                                       : along->output.count;
  }
  int64_t strides[MOST_AXES];
  for (int axis = rank - 1; axis >= 0; axis--) {
    strides[axis] = axis == rank - 1 ? 1 : strides[axis + 1] * dims[axis + 1];
  }
  bool is_virtual = id >= FIRST_BETWEEN;
  descriptor made = create(work, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  SET(work, made, TENSOR_DATA_TYPE, DATA_TYPE, 1, &f32);
  SET(work, made, TENSOR_DIMENSIONS, INT64, rank, dims);
  SET(work, made, TENSOR_STRIDES, INT64, rank, strides);
  SET(work, made, TENSOR_UNIQUE_ID, INT64, 1, &id);
  SET(work, made, TENSOR_BYTE_ALIGNMENT, INT64, 1,
      &(int64_t){work->key->alignments[is_virtual ? IQ_GPU_RESULT : id]});
  SET(work, made, TENSOR_IS_VIRTUAL, BOOLEAN, 1, &is_virtual);
  return finish(work, made);
}

static descriptor geometry(draft *work) {
  int64_t count = IQ_GPU_WINDOW_AXES - work->first_axis;
  int64_t pads[IQ_GPU_WINDOW_AXES];
  int64_t strides[IQ_GPU_WINDOW_AXES];
  int64_t dilations[IQ_GPU_WINDOW_AXES];
  for (int i = 0; i < count; i++) {
    const iq_gpu_window_axis *along = &work->key->window.axes[work->first_axis + i];
    pads[i] = along->pad_begin;
    strides[i] = along->stride.count;
    dilations[i] = along->dilation;
  }
  descriptor made = create(work, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  SET(work, made, CONVOLUTION_COMP_TYPE, DATA_TYPE, 1, &f32);
  SET(work, made, CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, 1,
      &(cudnnConvolutionMode_t){CUDNN_CROSS_CORRELATION});
  SET(work, made, CONVOLUTION_SPATIAL_DIMS, INT64, 1, &count);
  SET(work, made, CONVOLUTION_PRE_PADDINGS, INT64, count, pads);
  SET(work, made, CONVOLUTION_POST_PADDINGS, INT64, count, pads);
  SET(work, made, CONVOLUTION_FILTER_STRIDES, INT64, count, strides);
  SET(work, made, CONVOLUTION_DILATIONS, INT64, count, dilations);
  return finish(work, made);
}

static descriptor forwards(draft *work, descriptor result) {
  descriptor made = create(work, CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
  LINK(work, made, OPERATION_CONVOLUTION_FORWARD_X, tensor(work, IMAGE));
  LINK(work, made, OPERATION_CONVOLUTION_FORWARD_W, tensor(work, FILTERS));
  LINK(work, made, OPERATION_CONVOLUTION_FORWARD_Y, result);
  LINK(work, made, OPERATION_CONVOLUTION_FORWARD_CONV_DESC, geometry(work));
  SET(work, made, OPERATION_CONVOLUTION_FORWARD_ALPHA, FLOAT, 1, &(float){1});
  SET(work, made, OPERATION_CONVOLUTION_FORWARD_BETA, FLOAT, 1, &(float){0});
  return finish(work, made);
}

static descriptor backwards(draft *work, descriptor result) {
  descriptor made = create(work, CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR);
  LINK(work, made, OPERATION_CONVOLUTION_BWD_DATA_DY, tensor(work, IMAGE));
  LINK(work, made, OPERATION_CONVOLUTION_BWD_DATA_W, tensor(work, FILTERS));
  LINK(work, made, OPERATION_CONVOLUTION_BWD_DATA_DX, result);
  LINK(work, made, OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, geometry(work));
  SET(work, made, OPERATION_CONVOLUTION_BWD_DATA_ALPHA, FLOAT, 1, &(float){1});
  SET(work, made, OPERATION_CONVOLUTION_BWD_DATA_BETA, FLOAT, 1, &(float){0});
  return finish(work, made);
}

// Adds `other` to `value`, or without one clamps it into the result. `value` becomes its output.
static descriptor pointwise(draft *work, descriptor *value, descriptor other) {
  descriptor kind = create(work, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  SET(work, kind, POINTWISE_MODE, POINTWISE_MODE, 1,
      &(cudnnPointwiseMode_t){other ? CUDNN_POINTWISE_ADD : CUDNN_POINTWISE_RELU_FWD});
  SET(work, kind, POINTWISE_MATH_PREC, DATA_TYPE, 1, &f32);
  SET(work, kind, POINTWISE_NAN_PROPAGATION, NAN_PROPOGATION, 1, &(int){1});
  if (!other && work->key->window.highest < __builtin_inff()) {
    SET(work, kind, POINTWISE_RELU_UPPER_CLIP, DOUBLE, 1, &(double){work->key->window.highest});
  }
  descriptor made = create(work, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  LINK(work, made, OPERATION_POINTWISE_PW_DESCRIPTOR, finish(work, kind));
  LINK(work, made, OPERATION_POINTWISE_XDESC, *value);
  if (other) {
    LINK(work, made, OPERATION_POINTWISE_BDESC, other);
  }
  *value = tensor(work, other ? work->between++ : IQ_GPU_RESULT);
  LINK(work, made, OPERATION_POINTWISE_YDESC, *value);
  return finish(work, made);
}

static descriptor operations(draft *work, cudnnHandle_t handle) {
  const problem *key = work->key;
  bool has_epilogue = key->alignments[IQ_GPU_BIAS];
  descriptor value = tensor(work, has_epilogue ? work->between++ : IQ_GPU_RESULT);
  descriptor list[4] = {(key->window.is_backwards ? backwards : forwards)(work, value)};
  int count = 1;
  if (key->alignments[RESIDUAL]) {
    list[count++] = pointwise(work, &value, tensor(work, RESIDUAL));
  }
  if (has_epilogue) {
    list[count++] = pointwise(work, &value, tensor(work, IQ_GPU_BIAS));
    list[count++] = pointwise(work, &value, NULL);
  }
  descriptor made = create(work, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  SET(work, made, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, count, list);
  SET(work, made, OPERATIONGRAPH_HANDLE, HANDLE, 1, &handle);
  return finish(work, made);
}

// ---- Choosing ----

static bool is_acceptable(draft *work, descriptor candidate) {
  descriptor engine = create(work, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendNumericalNote_t numerics[MOST_NOTES];
  cudnnBackendBehaviorNote_t habits[MOST_NOTES];
  bool is_fit =
      get(candidate, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine);
  int64_t count = get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                      MOST_NOTES, numerics);
  for (int64_t i = 0; i < count; i++) {
    // The first two mix an input into outputs whose windows do not hold it.
    is_fit = is_fit && numerics[i] != CUDNN_NUMERICAL_NOTE_FFT &&
             numerics[i] != CUDNN_NUMERICAL_NOTE_WINOGRAD &&
             numerics[i] != CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS &&
             numerics[i] != CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC &&
             numerics[i] != CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION &&
             (numerics[i] != CUDNN_NUMERICAL_NOTE_TENSOR_CORE || work->key->window.may_round);
  }
  count =
      get(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, MOST_NOTES, habits);
  for (int64_t i = 0; i < count; i++) {
    is_fit = is_fit && habits[i] != CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
  }
  return is_fit;
}

// Null if the candidate cannot do it after all. The plan outlives the draft.
static descriptor try_plan(descriptor candidate, cudnnHandle_t handle) {
  draft work = {0};
  int64_t bytes = INT64_MAX;
  descriptor plan = create(&work, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  LINK(&work, plan, EXECUTION_PLAN_ENGINE_CONFIG, candidate);
  SET(&work, plan, EXECUTION_PLAN_HANDLE, HANDLE, 1, &handle);
  finish(&work, plan);
  if (work.status ||
      !get(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &bytes) ||
      bytes > (int64_t)IQ_WORKSPACE_BYTES) {
    discard(&work);
    return NULL;
  }
  return plan;
}

static descriptor consult(draft *work, descriptor graph, cudnnBackendHeurMode_t mode,
                          cudnnHandle_t handle) {
  descriptor advice = create(work, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  LINK(work, advice, ENGINEHEUR_OPERATION_GRAPH, graph);
  SET(work, advice, ENGINEHEUR_MODE, HEUR_MODE, 1, &mode);
  finish(work, advice);
  descriptor candidates[MOST_CANDIDATES];
  for (int i = 0; i < MOST_CANDIDATES; i++) {
    candidates[i] = create(work, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  }
  int64_t count = work->status ? 0
                               : get(advice, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                     CUDNN_TYPE_BACKEND_DESCRIPTOR, MOST_CANDIDATES, candidates);
  descriptor plan = NULL;
  for (int i = 0; i < count && i < MOST_CANDIDATES && !plan; i++) {
    plan = is_acceptable(work, candidates[i]) ? try_plan(candidates[i], handle) : NULL;
  }
  return plan;
}

static cudnnStatus_t make_plan(const problem *key, cudnnHandle_t handle, descriptor *out_plan) {
  const iq_gpu_window_axis *depth = &key->window.axes[0];
  bool is_flat = depth->input == 1 && depth->output.count == 1 && depth->pad_begin == 0;
  draft work = {.key = key, .first_axis = is_flat, .between = FIRST_BETWEEN};
  descriptor graph = operations(&work, handle);
  *out_plan = consult(&work, graph, CUDNN_HEUR_MODE_A, handle);
  *out_plan = *out_plan ? *out_plan : consult(&work, graph, CUDNN_HEUR_MODE_FALLBACK, handle);
  discard(&work);
  return *out_plan ? CUDNN_STATUS_SUCCESS : work.status ? work.status : CUDNN_STATUS_NOT_SUPPORTED;
}

static cudnnStatus_t find_plan(iq_gpu *gpu, const problem *key, descriptor *out_plan) {
  iq_plans *plans = gpu->convolutions =
      gpu->convolutions ? gpu->convolutions : calloc(1, sizeof *plans);
  if (!plans) {
    return CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
  }
  for (size_t i = 0; i < KEPT_PLANS && plans->kept[i].plan; i++) {
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): other bits only make another plan
    if (memcmp(&plans->kept[i].key, key, sizeof *key) == 0) {
      *out_plan = plans->kept[i].plan;
      return CUDNN_STATUS_SUCCESS;
    }
  }
  cudnnStatus_t status = plans->handle ? CUDNN_STATUS_SUCCESS : cudnnCreate(&plans->handle);
  status = status ? status : make_plan(key, plans->handle, out_plan);
  if (!status) {
    size_t place = plans->oldest++ % KEPT_PLANS;
    if (plans->kept[place].plan) {
      cudnnBackendDestroyDescriptor(plans->kept[place].plan);
    }
    plans->kept[place].key = *key;
    plans->kept[place].plan = *out_plan;
  }
  return status;
}

// ---- Running ----

static cudnnStatus_t execute(iq_gpu_stream *stream, const iq_gpu_launch *launch) {
  problem key = {launch->window};
  int64_t ids[IQ_GPU_OPERANDS];
  void *addresses[IQ_GPU_OPERANDS];
  int count = 0;
  for (int i = 0; i < IQ_GPU_OPERANDS; i++) {
    if (launch->operands[i]) {
      key.alignments[i] = iq_alignment_of((uintptr_t)launch->operands[i]);
      ids[count] = i;
      addresses[count++] = launch->operands[i];
    }
  }
  descriptor plan = NULL;
  draft work = {find_plan(stream->gpu, &key, &plan)};
  descriptor pack = create(&work, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  SET(&work, pack, VARIANT_PACK_UNIQUE_IDS, INT64, count, ids);
  SET(&work, pack, VARIANT_PACK_DATA_POINTERS, VOID_PTR, count, addresses);
  SET(&work, pack, VARIANT_PACK_WORKSPACE, VOID_PTR, 1, &stream->workspace);
  finish(&work, pack);
  work.status = work.status ? work.status : cudnnBackendExecute(stream->convolver, plan, pack);
  discard(&work);
  return work.status;
}

const iq_gpu_error *iq_start_convolution(iq_gpu_stream *stream, const iq_gpu_launch *launch) {
  cudnnStatus_t status = stream->convolver ? CUDNN_STATUS_SUCCESS : cudnnCreate(&stream->convolver);
  status = status ? status : cudnnSetStream(stream->convolver, stream->handle);
  pthread_mutex_lock(&lock);
  status = status ? status : execute(stream, launch);
  pthread_mutex_unlock(&lock);
  if (!status) {
    return NULL;
  }
  bool is_short = status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
                  status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
  // The more specific codes of that category include those of a broken installation.
  iq_code other = status == CUDNN_STATUS_NOT_SUPPORTED ? IQ_UNSUPPORTED : IQ_SYSTEM_ERROR;
  return iq_gpu_fail(is_short ? IQ_OUT_OF_MEMORY : other, "cuDNN failed: %s",
                     cudnnGetErrorString(status));
}

void iq_release_convolver(iq_gpu_stream *stream) {
  if (stream->convolver) {
    cudnnDestroy(stream->convolver);
  }
}
