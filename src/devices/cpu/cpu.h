// The CPU device's executable: the planner's program, and what the CPU adds to it.
#pragma once

#include "devices/device.h"
#include "devices/plan/program.h"
#include "kernels/kernels.h"

enum {
  IQ_SHAPE_BUCKETS = 256
};

// Its last three fields alone change while running.
typedef struct iq_cpu_program {
  iq_executable executable;
  iq_program plan;
  const iq_kernels *kernels;
  iq_precision precision;
  int threads;
  int activation_group;
  size_t constant_bytes; // before any were packed
  struct iq_slab *slabs; // the packed weights
  iq_table packings;     // which weights have been packed, and how
  size_t *packed_uses;   // by value id
  _Atomic(struct iq_cpu_binding *) bindings;
  atomic_uint_fast64_t cache_misses; // a clock for the bindings that a warm run only reads
  atomic_bool gains_from_lockstep[IQ_SHAPE_BUCKETS];   // by a hash of the input shapes
  atomic_uint_fast64_t light_shapes[IQ_SHAPE_BUCKETS]; // the whole hashes of those that are light
} iq_cpu_program;

static inline iq_cpu_program *iq_cpu_of(const iq_program *program) {
  return IQ_CONTAINER_OF(program, iq_cpu_program, plan);
}

static inline const iq_kernels *iq_kernels_of(const iq_program *program) {
  return iq_cpu_of(program)->kernels;
}

// Says that one use of a constant has been packed. After the last, its elements are freed.
void iq_constant_packed(iq_program *program, iq_value *value);

void iq_cpu_run(iq_executable *executable, iq_run *const *runs, size_t count);
bool iq_cpu_is_light(const iq_executable *executable, const iq_view *inputs);
size_t iq_cpu_lockstep_limit(const iq_executable *executable, const iq_view *inputs);
