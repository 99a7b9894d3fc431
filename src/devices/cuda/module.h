// What the engine asks of libinferq-cuda.so, which alone knows CUDA. Any thread may call these, one
// at a time for each stream, and finds its current CUDA context as it left it.
#pragma once

#include "devices/cuda/launch.h"

#define IQ_GPU_MODULE_FILE "libinferq-cuda.so"

// The number changes with this header and with launch.h.
#define IQ_GPU_MODULE_VERSION IQ_VERSION "/3"

typedef struct iq_gpu iq_gpu; // lasts as long as the process
typedef struct iq_gpu_stream iq_gpu_stream;
typedef struct iq_gpu_graph iq_gpu_graph;

// Functions return null on success. An error lasts until the thread's next call.
typedef struct iq_gpu_error {
  iq_code code;
  char text[252];
} iq_gpu_error;

typedef enum iq_gpu_memory {
  IQ_GPU_ON_DEVICE,
  IQ_GPU_PINNED, // in the host, where kernels reach it by the same address
} iq_gpu_memory;

typedef struct iq_gpu_module {
  const char *version;
  const iq_gpu_error *(*open)(int number, iq_gpu **out_gpu);

  // Waits for the calls that are under way, and fails all later ones with IQ_CANCELLED.
  void (*close)(void);

  // Aligned to 256 bytes. Freeing may wait for all work on the GPU.
  const iq_gpu_error *(*allocate)(iq_gpu *gpu, iq_gpu_memory where, size_t bytes, void **out_data);
  void (*free)(iq_gpu *gpu, iq_gpu_memory where, void *data);

  // Lets transfers reach ordinary memory directly. Nothing else may share its pages.
  const iq_gpu_error *(*pin)(iq_gpu *gpu, void *data, size_t bytes);
  void (*unpin)(iq_gpu *gpu, void *data);

  // From ordinary memory. It has arrived when this returns.
  const iq_gpu_error *(*upload)(iq_gpu *gpu, void *to, const void *from, size_t bytes);

  // Releasing waits for the stream's work, and accepts null.
  const iq_gpu_error *(*create_stream)(iq_gpu *gpu, iq_gpu_stream **out_stream);
  void (*release_stream)(iq_gpu_stream *stream);

  // Queues the work and does not wait for it.
  const iq_gpu_error *(*launch)(iq_gpu_stream *stream, const iq_gpu_launch *launch);

  // Launches between these two do not run, but make a graph. Their addresses are part of it.
  const iq_gpu_error *(*begin_graph)(iq_gpu_stream *stream);
  const iq_gpu_error *(*end_graph)(iq_gpu_stream *stream, iq_gpu_graph **out_graph);
  const iq_gpu_error *(*replay)(iq_gpu_stream *stream, iq_gpu_graph *graph);
  void (*release_graph)(iq_gpu_stream *stream, iq_gpu_graph *graph);

  // Puts the stream's event behind the work that is queued.
  const iq_gpu_error *(*mark)(iq_gpu_stream *stream);

  // Whether the work before the event has ended. It does not wait. After an error here, the GPU is
  // lost to this process.
  const iq_gpu_error *(*check)(iq_gpu_stream *stream, bool *out_is_done);
} iq_gpu_module;

// The module's one exported symbol.
IQ_API extern const iq_gpu_module iq_cuda_module;
