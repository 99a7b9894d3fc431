// What Cast does with a float on its way to an integer, on every device.
#pragma once

#include <math.h>
#include <stdint.h>

// Starts a function that CUDA kernels call too.
#ifdef __CUDACC__
#define IQ_SCALAR __host__ __device__ static inline
#else
#define IQ_SCALAR static inline
#endif

// Rounds towards zero and saturates. NaN gives 0.
IQ_SCALAR int64_t iq_truncate(double value) {
  if (fabs(value) < 0x1p63) {
    return (int64_t)value;
  }
  return isnan(value) ? 0 : value < 0 ? INT64_MIN : INT64_MAX;
}
