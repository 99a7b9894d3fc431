// The module's own kernels: elementwise chains, normalization, softmax, layout and quantization.
#include "devices/cuda/module/common.h"
#include "devices/cuda/module/each.h"
#include "devices/cuda/module/rows.h"

enum {
  WARP = 32,
  BLOCK = 128,
  LARGEST_TEAM = 1024,
  // With fewer elements than the GPU has threads, one each is quickest.
  LEAST_WIDE_ELEMENTS = 1 << 16,
  // With more rows than this, smaller teams fill the GPU as well and wait less for each other.
  MANY_ROWS = 512,
  BUSY_TEAM = 256,
};

#define LAUNCH const __grid_constant__ iq_gpu_launch launch

ELEMENT uint32_t thread_index() {
  return blockIdx.x * BLOCK + threadIdx.x;
}

template <void (*work)(const iq_gpu_launch *, uint32_t)> __global__ void each_element(LAUNCH) {
  if (thread_index() < launch.count) {
    work(&launch, thread_index());
  }
}

ELEMENT void transfer_element(const iq_gpu_launch *launch, uint32_t index) {
  ((uint4 *)launch->operands[IQ_GPU_RESULT])[index] = ((const uint4 *)launch->operands[0])[index];
}

template <int form, int width> __global__ void map(LAUNCH) {
  offsets at = locate_in_form(&launch.walk, thread_index() * width, form);
  if (thread_index() * width < launch.count) {
    map_element(&launch, &at, form, width);
  }
}

template <int form> ELEMENT void im2col(const iq_gpu_launch *launch, uint32_t index) {
  im2col_element(launch, index, form);
}

ELEMENT float pool_warp(bool takes_largest, float value) {
  UNROLL for (int distance = WARP / 2; distance > 0; distance /= 2) {
    float other = __shfl_xor_sync(~0U, value, distance);
    value = takes_largest ? larger_of(value, other) : value + other;
  }
  return value;
}

// A team is one warp or a whole block. No row is pooled more than three times.
ELEMENT float pool_team(member *self, bool takes_largest, float value) {
  __shared__ float all_totals[3][LARGEST_TEAM / WARP];
  float *totals = all_totals[self->poolings++];
  value = pool_warp(takes_largest, value);
  if (self->size == WARP) {
    return value;
  }
  uint32_t in_warp = self->rank % WARP;
  if (in_warp == 0) {
    totals[self->rank / WARP] = value;
  }
  __syncthreads();
  return pool_warp(takes_largest, in_warp < self->size / WARP ? totals[in_warp]
                                  : takes_largest             ? -INFINITY
                                                              : 0);
}

template <int form, int work> __global__ __launch_bounds__(LARGEST_TEAM, 1) void rows(LAUNCH) {
  uint32_t row = blockIdx.x * blockDim.y + threadIdx.y;
  member self = {&launch, form, work, row * launch.walk.columns, threadIdx.x, blockDim.x};
  if (row < launch.count) {
    work_on_row(&self);
  }
}

typedef void kernel(iq_gpu_launch);

static cudaError_t start(const iq_gpu_stream *stream, kernel *function, const iq_gpu_launch *launch,
                         int64_t blocks, dim3 threads) {
  cudaLaunchConfig_t config = {(unsigned)blocks, threads, 0, stream->handle};
  return cudaLaunchKernelEx(&config, function, *launch);
}

static int64_t divide_up(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

static cudaError_t start_each(const iq_gpu_stream *stream, kernel *function,
                              const iq_gpu_launch *launch, int width = 1) {
  return start(stream, function, launch, divide_up(launch->count, BLOCK * width), BLOCK);
}

template <int width> static kernel *choose_map(const iq_gpu_walk *walk) {
  return !walk->is_plain                          ? map<ANY_WALK, width>
         : walk->activation.kind == IQ_MATH_CLAMP ? map<IQ_MATH_CLAMP, width>
         : walk->activation.kind == IQ_MATH_GELU  ? map<IQ_MATH_GELU, width>
         : walk->activation.kind == IQ_MATH_SWISH ? map<IQ_MATH_SWISH, width>
                                                  : map<ANY_ACTIVATION, width>;
}

static cudaError_t start_map(const iq_gpu_stream *stream, const iq_gpu_launch *launch) {
  if (launch->count >= LEAST_WIDE_ELEMENTS && is_wide(launch)) {
    return start_each(stream, choose_map<WIDEST>(&launch->walk), launch, WIDEST);
  }
  return start_each(stream, choose_map<1>(&launch->walk), launch);
}

static bool only_clamps(const iq_gpu_walk *walk) {
  return walk->is_plain && walk->activation.kind == IQ_MATH_CLAMP;
}

template <int work> static kernel *choose_rows(const iq_gpu_walk *walk) {
  return only_clamps(walk) ? rows<IQ_MATH_CLAMP, work> : rows<ANY_WALK, work>;
}

static cudaError_t start_rows(const iq_gpu_stream *stream, const iq_gpu_launch *launch) {
  unsigned team = (unsigned)divide_up(launch->walk.columns, WARP) * WARP;
  team = min(team, (unsigned)(launch->count > MANY_ROWS ? BUSY_TEAM : LARGEST_TEAM));
  unsigned teams = team == WARP ? BLOCK / WARP : 1;
  const iq_gpu_walk *walk = &launch->walk;
  kernel *function = walk->work < IQ_GPU_LAYER_NORM     ? choose_rows<IQ_GPU_SOFTMAX>(walk)
                     : walk->work == IQ_GPU_LAYER_NORM  ? choose_rows<IQ_GPU_LAYER_NORM>(walk)
                     : walk->work == IQ_GPU_LOG_SOFTMAX ? rows<ANY_WALK, IQ_GPU_LOG_SOFTMAX>
                     : walk->work <= IQ_GPU_LARGEST     ? choose_rows<IQ_GPU_SUM>(walk)
                                                        : rows<ANY_WALK, IQ_GPU_FIRST_LARGEST>;
  return start(stream, function, launch, divide_up(launch->count, teams), dim3(team, teams));
}

cudaError_t iq_start_kernel(const iq_gpu_stream *stream, const iq_gpu_launch *launch) {
  switch (launch->kind) {
  case IQ_GPU_TRANSFER: {
    iq_gpu_launch vectors = *launch;
    vectors.count /= sizeof(uint4);
    return start_each(stream, each_element<transfer_element>, &vectors);
  }
  case IQ_GPU_MAP:
    return start_map(stream, launch);
  case IQ_GPU_ROWS:
    return start_rows(stream, launch);
#define START(kind, work)                                                                          \
  case kind:                                                                                       \
    return start_each(stream, each_element<work>, launch);
    EACH_ELEMENT_KINDS(START)
#undef START
  case IQ_GPU_IM2COL:
    return start_each(stream,
                      only_clamps(&launch->walk) ? each_element<im2col<IQ_MATH_CLAMP>>
                                                 : each_element<im2col<ANY_WALK>>,
                      launch);
  case IQ_GPU_CONVOLUTION:
  case IQ_GPU_PRODUCT:
    break; // the libraries do these
  }
  return cudaErrorInvalidValue;
}
