// A model on one or more devices that have lanes. A run names its member and its lane, which
// runtime/schedule/lanes.h hands out.
#pragma once

#include "devices/batching/batch.h"

typedef struct iq_fleet {
  iq_executable executable;
  iq_arena arena;
  size_t count;
  iq_spec specs[IQ_MOST_MEMBERS];
  iq_executable *members[IQ_MOST_MEMBERS];
  bool joins; // some member has a batch above 1
  iq_batcher batcher;
} iq_fleet;

// Whether the text names providers alone, which read the model's nodes themselves.
iq_status *iq_fleet_is_all_providers(const char *devices, bool *out_answer);

// Proves that requests may be joined, or lowers the members' batches to 1. A fleet of providers
// alone is compiled without the model's nodes, so if it `joins`, it needs this call before its
// first run. The graph is null, and `failure` says why, if it could not be read.
void iq_fleet_plan_batches(iq_fleet *fleet, const iq_graph *signature, const iq_graph *graph,
                           const iq_status *failure);

// Lowers one member's batch to 1. The obstacle lives as long as the fleet, and `cause` may be null.
void iq_fleet_decline_batches(iq_fleet *fleet, iq_spec *spec, const char *obstacle,
                              const iq_status *cause);

// For what iq_fleet_device has compiled.
static inline iq_fleet *iq_fleet_of(iq_executable *executable) {
  return (iq_fleet *)executable;
}
