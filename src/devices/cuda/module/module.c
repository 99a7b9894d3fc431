// The CUDA module's entry points: contexts, memory, streams and graphs.
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "devices/cuda/module/common.h"

enum {
  LONGEST_CLOSE_MS = 10000, // a call may be loading a library, or waiting for a hung kernel
  // Below this a kernel copies sooner than a copy engine starts.
  LEAST_ENGINE_TRANSFER = 256 << 10,
};

const iq_gpu_error *iq_gpu_fail(iq_code code, const char *format, ...) {
  static _Thread_local iq_gpu_error error;
  va_list arguments;
  va_start(arguments, format);
  error.code = code;
  vsnprintf(error.text, sizeof error.text, format, arguments);
  va_end(arguments);
  return &error;
}

static const iq_gpu_error *describe(cudaError_t result, const char *action) {
  if (result == cudaSuccess) {
    return NULL;
  }
  return iq_gpu_fail(result == cudaErrorMemoryAllocation ? IQ_OUT_OF_MEMORY : IQ_SYSTEM_ERROR,
                     "CUDA failed to %s: %s (%s)", action, cudaGetErrorString(result),
                     cudaGetErrorName(result));
}

static atomic_int calls; // that are under way
static atomic_bool is_closed;

// The program may use another GPU on the same thread, so the context is ours only for a call.
static bool enter(const iq_gpu *gpu) {
  atomic_fetch_add(&calls, 1);
  if (atomic_load(&is_closed)) {
    atomic_fetch_sub(&calls, 1);
    return false;
  }
  cuCtxPushCurrent(gpu->context);
  return true;
}

static const iq_gpu_error *leave(const iq_gpu_error *error) {
  CUcontext ours;
  cuCtxPopCurrent(&ours);
  atomic_fetch_sub(&calls, 1);
  return error;
}

#define ENTER(gpu)                                                                                 \
  do {                                                                                             \
    if (!enter(gpu)) {                                                                             \
      return iq_gpu_fail(IQ_CANCELLED, "the program is exiting");                                  \
    }                                                                                              \
  } while (0)

static void close_module(void) {
  atomic_store(&is_closed, true);
  for (int waited = 0; atomic_load(&calls) > 0 && waited < LONGEST_CLOSE_MS; waited++) {
    nanosleep(&(struct timespec){0, 1000000}, NULL);
  }
}

// A context of our own. In the primary one, which PyTorch and most other libraries share, it is
// invalid to synchronize the device while any stream records a graph, and that can end the process.
// The runtime, cuBLASLt and cuDNN all work in whichever context is current. It lasts as long as the
// process, because the libraries' handles and plans do.
static const iq_gpu_error *create_context(iq_gpu *gpu) {
  CUdevice device = 0;
  CUresult result = cuDeviceGet(&device, gpu->number);
  // Kernels read and write pinned memory.
  result = result ? result : cuCtxCreate(&gpu->context, NULL, CU_CTX_MAP_HOST, device);
  // Creating it has pushed it, over any context of the caller's.
  result = result ? result : cuCtxPopCurrent(&(CUcontext){NULL});
  // The driver's and the runtime's errors have the same numbers.
  return describe((cudaError_t)result, "make a context");
}

static const iq_gpu_error *start_gpu(iq_gpu *gpu) {
  int count = 0;
  const iq_gpu_error *error = describe(cudaGetDeviceCount(&count), "start");
  if (error || gpu->number >= count) {
    return error ? error
                 : iq_gpu_fail(IQ_INVALID_ARGUMENT, "device_id is %d, but the last GPU is %d",
                               gpu->number, count - 1);
  }
  error = create_context(gpu);
  if (error) {
    return error;
  }
  ENTER(gpu);
  error = leave(iq_open_products(gpu));
  if (error) {
    cuCtxDestroy(gpu->context); // the next load makes another
  }
  return error;
}

static const iq_gpu_error *open_gpu(int number, iq_gpu **out_gpu) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static iq_gpu *opened;
  const iq_gpu_error *error = NULL;
  pthread_mutex_lock(&lock);
  iq_gpu *gpu = opened;
  while (gpu && gpu->number != number) {
    gpu = gpu->next;
  }
  if (!gpu) {
    iq_gpu started = {number, .next = opened};
    gpu = malloc(sizeof *gpu);
    error = gpu ? start_gpu(&started) : iq_gpu_fail(IQ_OUT_OF_MEMORY, "out of memory");
    if (gpu && !error) {
      *gpu = started;
      opened = gpu;
    } else {
      free(gpu);
    }
  }
  pthread_mutex_unlock(&lock);
  *out_gpu = error ? NULL : gpu;
  return error;
}

static const iq_gpu_error *allocate(iq_gpu *gpu, iq_gpu_memory where, size_t bytes,
                                    void **out_data) {
  ENTER(gpu);
  return leave(where == IQ_GPU_PINNED
                   ? describe(cudaMallocHost(out_data, bytes), "allocate pinned memory")
                   : describe(cudaMalloc(out_data, bytes), "allocate the GPU's memory"));
}

static void free_memory(iq_gpu *gpu, iq_gpu_memory where, void *data) {
  if (!enter(gpu)) {
    return;
  }
  (where == IQ_GPU_PINNED ? cudaFreeHost : cudaFree)(data);
  leave(NULL);
}

static const iq_gpu_error *pin(iq_gpu *gpu, void *data, size_t bytes) {
  ENTER(gpu);
  return leave(describe(cudaHostRegister(data, bytes, cudaHostRegisterDefault), "pin memory"));
}

static void unpin(iq_gpu *gpu, void *data) {
  if (!enter(gpu)) {
    return;
  }
  cudaHostUnregister(data);
  leave(NULL);
}

static const iq_gpu_error *upload(iq_gpu *gpu, void *to, const void *from, size_t bytes) {
  ENTER(gpu);
  cudaError_t result = cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, cudaStreamPerThread);
  return leave(describe(result ? result : cudaStreamSynchronize(cudaStreamPerThread), "upload"));
}

static void release_stream(iq_gpu_stream *stream) {
  if (!stream) {
    return;
  }
  if (!enter(stream->gpu)) {
    return;
  }
  if (stream->handle) {
    cudaStreamSynchronize(stream->handle);
    iq_release_convolver(stream);
    cudaStreamDestroy(stream->handle);
  }
  if (stream->done) {
    cudaEventDestroy(stream->done);
  }
  cudaFree(stream->workspace);
  leave(NULL);
  free(stream);
}

static const iq_gpu_error *create_stream(iq_gpu *gpu, iq_gpu_stream **out_stream) {
  ENTER(gpu);
  iq_gpu_stream *stream = calloc(1, sizeof *stream);
  if (!stream) {
    return leave(iq_gpu_fail(IQ_OUT_OF_MEMORY, "out of memory"));
  }
  stream->gpu = gpu;
  cudaError_t result = cudaStreamCreateWithFlags(&stream->handle, cudaStreamNonBlocking);
  result = result ? result : cudaEventCreateWithFlags(&stream->done, cudaEventDisableTiming);
  result = result ? result : cudaMalloc(&stream->workspace, IQ_WORKSPACE_BYTES);
  if (result) {
    release_stream(stream);
  }
  *out_stream = result ? NULL : stream;
  return leave(describe(result, "make a stream"));
}

// The kernel copies aligned vectors of 16 bytes.
static bool suits_a_kernel(const iq_gpu_launch *transfer) {
  uintptr_t bits = (uintptr_t)transfer->operands[0] | (uintptr_t)transfer->operands[IQ_GPU_RESULT] |
                   (uintptr_t)transfer->count;
  return transfer->count < LEAST_ENGINE_TRANSFER && bits % 16 == 0;
}

static const iq_gpu_error *launch_work(iq_gpu_stream *stream, const iq_gpu_launch *launch) {
  ENTER(stream->gpu);
  if (launch->kind == IQ_GPU_PRODUCT) {
    return leave(iq_start_product(stream, launch));
  }
  if (launch->kind == IQ_GPU_CONVOLUTION) {
    return leave(iq_start_convolution(stream, launch));
  }
  if (launch->kind == IQ_GPU_TRANSFER && !suits_a_kernel(launch)) {
    return leave(describe(cudaMemcpyAsync(launch->operands[IQ_GPU_RESULT], launch->operands[0],
                                          (size_t)launch->count, cudaMemcpyDefault, stream->handle),
                          "copy"));
  }
  return leave(describe(iq_start_kernel(stream, launch), "launch a kernel"));
}

// Relaxed, so that it forbids nothing to the program's other threads.
static const iq_gpu_error *begin_graph(iq_gpu_stream *stream) {
  ENTER(stream->gpu);
  return leave(describe(cudaStreamBeginCapture(stream->handle, cudaStreamCaptureModeRelaxed),
                        "begin a graph"));
}

static const iq_gpu_error *end_graph(iq_gpu_stream *stream, iq_gpu_graph **out_graph) {
  cudaGraph_t captured = NULL;
  cudaGraphExec_t graph = NULL;
  ENTER(stream->gpu);
  cudaError_t result = cudaStreamEndCapture(stream->handle, &captured);
  if (captured) {
    result = cudaGraphInstantiate(&graph, captured, 0);
    cudaGraphDestroy(captured);
  }
  *out_graph = result ? NULL : (iq_gpu_graph *)graph;
  return leave(describe(result, "make a graph"));
}

static const iq_gpu_error *replay(iq_gpu_stream *stream, iq_gpu_graph *graph) {
  ENTER(stream->gpu);
  return leave(describe(cudaGraphLaunch((cudaGraphExec_t)graph, stream->handle), "launch a graph"));
}

static void release_graph(iq_gpu_stream *stream, iq_gpu_graph *graph) {
  if (!enter(stream->gpu)) {
    return;
  }
  cudaGraphExecDestroy((cudaGraphExec_t)graph);
  leave(NULL);
}

static const iq_gpu_error *mark(iq_gpu_stream *stream) {
  ENTER(stream->gpu);
  return leave(describe(cudaEventRecord(stream->done, stream->handle), "run"));
}

static const iq_gpu_error *check(iq_gpu_stream *stream, bool *out_is_done) {
  ENTER(stream->gpu);
  cudaError_t result = cudaEventQuery(stream->done);
  *out_is_done = result != cudaErrorNotReady;
  return leave(describe(*out_is_done ? result : cudaSuccess, "run"));
}

const iq_gpu_module iq_cuda_module = {IQ_GPU_MODULE_VERSION,
                                      open_gpu,
                                      close_module,
                                      allocate,
                                      free_memory,
                                      pin,
                                      unpin,
                                      upload,
                                      create_stream,
                                      release_stream,
                                      launch_work,
                                      begin_graph,
                                      end_graph,
                                      replay,
                                      release_graph,
                                      mark,
                                      check};
