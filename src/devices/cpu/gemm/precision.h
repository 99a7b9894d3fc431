// What the CPU computes in, when it is allowed a precision.
#pragma once

#include "inferq.h"
#include "kernels/gemm.h"

// Null if the instruction set lacks the format.
static inline const iq_gemm *iq_i16_gemm(const iq_kernels *kernels) {
  const iq_gemm *const *each = kernels->gemms;
  while (*each && (*each)->arithmetic != IQ_I16) {
    each++;
  }
  return *each;
}

static inline iq_precision iq_cpu_precision(const iq_kernels *kernels, iq_precision allowed) {
  if (allowed == IQ_PRECISION_BF16) {
    return kernels->has_bf16 ? allowed : IQ_PRECISION_F32;
  }
  // It is as accurate as f16 and TF32, so it stands in for them.
  return allowed != IQ_PRECISION_F32 && iq_i16_gemm(kernels) ? IQ_PRECISION_I16 : IQ_PRECISION_F32;
}
