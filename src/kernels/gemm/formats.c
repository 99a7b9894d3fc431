// The weight formats. A layer gets the first that takes its weights.
#include "kernels/gemm/format.h"

#define EACH_FORMAT(X)                                                                             \
  X(rounded)                                                                                       \
  X(compressed)                                                                                    \
  X(short_sums)                                                                                    \
  X(int8)                                                                                          \
  X(i16)                                                                                           \
  X(bf16)                                                                                          \
  X(paired)                                                                                        \
  X(halves)                                                                                        \
  X(f32)

#define DECLARE(name) extern const iq_gemm KERNEL(gemm_##name);
#define ENTRY(name) &KERNEL(gemm_##name),

EACH_FORMAT(DECLARE)

const iq_gemm *const KERNEL(gemms)[] = {EACH_FORMAT(ENTRY) NULL};
