// What the CPU's kernels are, and how fast they can be.
#include "kernels/kernels.h"

#include "base/os/clock.h"
#include "inferq.h"
#include "kernels/gemm.h"

const char *iq_instruction_set(void) {
  const iq_kernels *kernels = iq_kernels_best();
  return kernels ? kernels->name : "none";
}

double iq_measure_peak(iq_type arithmetic) {
  // The best of many short trials leaves out interruptions.
  enum {
    REPEATS = 100000,
    NANOSECONDS = 100000000
  };
  const iq_kernels *kernels = iq_kernels_best();
  if (!kernels || (arithmetic == IQ_BF16 && !kernels->has_bf16)) {
    return 0;
  }
  const iq_gemm *const *each = kernels->gemms;
  while (*each && !((*each)->spin && (*each)->arithmetic == arithmetic)) {
    each++;
  }
  double best = 0;
  int64_t now = iq_nanoseconds();
  for (int64_t end = now + NANOSECONDS; *each && now < end;) {
    int64_t start = now;
    double operations = (*each)->spin(REPEATS) * (*each)->word_elements;
    now = iq_nanoseconds();
    double rate = operations * 1e9 / (double)(now - start + 1);
    best = rate > best ? rate : best;
  }
  return best;
}
