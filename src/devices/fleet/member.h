// One device of a fleet: inferq's own engine, its CUDA device, a provider, or any of them in a
// helper process.
#pragma once

#include "devices/device.h"
#include "devices/fleet/spec.h"

// What a member is made from. The spec and the signature outlive it, and the rest the call.
typedef struct iq_order {
  const iq_spec *spec; // with its lanes chosen
  const iq_graph *signature;
  const iq_graph *graph;   // without nodes if every member is a provider
  const iq_source *source; // null for a graph that was built or edited
  const iq_model_options *options;
} iq_order;

// The first field of each kind's own struct.
typedef struct iq_member iq_member;

struct iq_member {
  // Blocks until the run has ended. Each lane has one run at a time.
  void (*run)(iq_member *member, iq_run *run);
  void (*release)(iq_member *member);
  // Null for a member without a helper.
  void (*count_helpers)(iq_member *member, int *out_process, uint64_t *out_restarts);
};

typedef iq_status *iq_member_open(const iq_order *order, iq_member **out_member);

iq_member_open iq_engine_open;
iq_member_open iq_cuda_open;
iq_member_open iq_provider_open;
iq_member_open iq_isolated_open;

// For a run that fails after it has made some outputs.
static inline void iq_run_drop_outputs(const iq_run *run, size_t count) {
  for (size_t i = 0; i < count; i++) {
    iq_tensor_drop(&run->outputs[i]);
  }
}
