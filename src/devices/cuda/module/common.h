// What the files of the CUDA module share. The GPU's context is current for all of these.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "devices/cuda/module.h"

// For cuBLASLt and cuDNN, in each stream. An algorithm that needs more is passed over.
#define IQ_WORKSPACE_BYTES ((size_t)32 << 20)

struct iq_gpu {
  int number;
  CUcontext context;
  struct cublasLtContext *products;
  struct iq_plans *convolutions;
  iq_gpu *next;
};

struct iq_gpu_stream {
  iq_gpu *gpu;
  cudaStream_t handle;
  cudaEvent_t done;
  void *workspace;
  struct cudnnContext *convolver; // made on first use
};

#ifdef __cplusplus
extern "C" {
#endif

// The thread's error.
__attribute__((format(printf, 2, 3))) const iq_gpu_error *iq_gpu_fail(iq_code code,
                                                                      const char *format, ...);

// For the kinds that no library does.
cudaError_t iq_start_kernel(const iq_gpu_stream *stream, const iq_gpu_launch *launch);

const iq_gpu_error *iq_open_products(iq_gpu *gpu);
const iq_gpu_error *iq_start_product(iq_gpu_stream *stream, const iq_gpu_launch *launch);

const iq_gpu_error *iq_start_convolution(iq_gpu_stream *stream, const iq_gpu_launch *launch);
void iq_release_convolver(iq_gpu_stream *stream);

// The largest power of two up to 16 that divides an address. No library asks for more.
static inline uint32_t iq_alignment_of(uintptr_t address) {
  return (uint32_t)1 << __builtin_ctzll(address | 16);
}

#ifdef __cplusplus
}
#endif
