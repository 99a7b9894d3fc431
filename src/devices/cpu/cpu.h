// What the CPU adds to the planner's program.
#pragma once

#include "devices/plan/program.h"
#include "kernels/kernels.h"

enum {
  IQ_SHAPE_BUCKETS = 256
};

// Its last three fields alone change while running.
typedef struct iq_cpu_program {
  iq_program plan;
  const iq_kernels *kernels;
  int threads;
  struct iq_slab *slabs; // the packed weights
  iq_table packings;     // which weights have been packed, and how
  _Atomic(iq_binding *) bindings;
  atomic_uint_fast64_t cache_misses; // a clock for the bindings that a warm run only reads
  atomic_bool gains_from_lockstep[IQ_SHAPE_BUCKETS]; // by a hash of the input shapes
} iq_cpu_program;

static inline iq_cpu_program *iq_cpu_of(const iq_program *program) {
  return (iq_cpu_program *)program;
}

static inline const iq_kernels *iq_kernels_of(const iq_program *program) {
  return iq_cpu_of(program)->kernels;
}
