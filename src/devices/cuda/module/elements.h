// What each kernel does for one element. It is also plain C, so that tests run it without a GPU.
#pragma once

#include <float.h>
#include <math.h>

#include "devices/cuda/launch.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define ELEMENT static __device__ __forceinline__
#define RARELY static __device__ __noinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define UNREACHABLE __builtin_unreachable
#define iq_f16_from_float(value) __half_as_ushort(__float2half(value))
#define iq_bf16_from_float(value) __bfloat16_as_ushort(__float2bfloat16(value))
#define iq_f16_to_float(bits) __half2float(__ushort_as_half(bits))
#define iq_bf16_to_float(bits) __bfloat162float(__ushort_as_bfloat16(bits))
#define iq_float_bits __float_as_uint
#define iq_float_from_bits __uint_as_float
#else
#include "base/half.h"
#define rsqrtf(value) (1 / sqrtf(value))
#define ELEMENT static inline
#define RARELY static inline
#define UNROLL
#define ROLLED
#define UNREACHABLE __builtin_trap
#endif

// Returns the remainder, and leaves the quotient in `index`.
ELEMENT int32_t peel(uint32_t *index, iq_gpu_size size) {
  uint32_t whole = *index;
  *index = ((uint32_t)((uint64_t)whole * size.multiplier >> 32) + whole) >> size.shift;
  return (int32_t)(whole - *index * size.count);
}

typedef struct offsets {
  int32_t of[IQ_GPU_RESULT + 1];
} offsets;

ELEMENT void advance(offsets *at, const iq_gpu_axis *axis, int32_t place) {
  UNROLL for (int i = 0; i <= IQ_GPU_RESULT; i++) {
    at->of[i] += place * axis->strides[i];
  }
}

ELEMENT offsets locate(const iq_gpu_walk *walk, uint32_t index) {
  offsets at = {{0}};
  ROLLED for (int axis = 0; axis < walk->rank; axis++) {
    advance(&at, &walk->axes[axis], peel(&index, walk->axes[axis].size));
  }
  return at;
}

// A null source gives zeros.
ELEMENT void copy_element(void *to, int32_t to_place, const void *from, int32_t place, int bytes) {
  if (bytes == 4) {
    ((uint32_t *)to)[to_place] = from ? ((const uint32_t *)from)[place] : 0;
  } else if (bytes == 8) {
    ((uint64_t *)to)[to_place] = from ? ((const uint64_t *)from)[place] : 0;
  } else if (bytes == 2) {
    ((uint16_t *)to)[to_place] = from ? ((const uint16_t *)from)[place] : 0;
  } else {
    ((uint8_t *)to)[to_place] = from ? ((const uint8_t *)from)[place] : 0;
  }
}

ELEMENT void copy_along_walk(const iq_gpu_launch *launch, uint32_t index) {
  offsets at = locate(&launch->walk, index);
  copy_element(launch->operands[IQ_GPU_RESULT], at.of[IQ_GPU_RESULT], launch->operands[0], at.of[0],
               launch->walk.element_bytes);
}

ELEMENT void store_float(void *to, int32_t place, int type, float value) {
  if (type == IQ_F32) {
    ((float *)to)[place] = value;
  } else {
    ((uint16_t *)to)[place] = type == IQ_F16 ? iq_f16_from_float(value) : iq_bf16_from_float(value);
  }
}

// NaN wins.
ELEMENT float larger_of(float a, float b) {
  return a > b || isnan(a) ? a : b;
}
