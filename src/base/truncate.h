// What Cast does with a float on its way to an integer, on every device.
#pragma once

#include <math.h>
#include <stdint.h>

#ifdef __CUDACC__
#define IQ_ON_ANY_DEVICE __host__ __device__
#else
#define IQ_ON_ANY_DEVICE
#endif

// Rounds towards zero and saturates. NaN gives 0.
IQ_ON_ANY_DEVICE static inline int64_t iq_truncate(double value) {
  if (fabs(value) < 0x1p63) {
    return (int64_t)value;
  }
  return isnan(value) ? 0 : value < 0 ? INT64_MIN : INT64_MAX;
}
