// What the CPU computes in, when it is allowed a precision.
#pragma once

#include "inferq.h"
#include "kernels/kernels.h"

static inline iq_precision iq_cpu_precision(const iq_kernels *kernels, iq_precision allowed) {
  return kernels->has_bf16 && allowed == IQ_PRECISION_BF16 ? IQ_PRECISION_BF16 : IQ_PRECISION_F32;
}
