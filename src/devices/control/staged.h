// Control flow, once for all devices. A graph with dynamic operators is cut at each of them into
// plain parts, which the chosen device compiles and runs. Subgraphs are cut in the same way.
#pragma once

#include "devices/device.h"

// As `device->compile`, for any graph. A plain one goes to the device whole.
iq_status *iq_compile_in_stages(const iq_device *device, iq_graph *graph, const iq_setup *setup,
                                iq_executable **out_executable);

// Which part of a plain graph each node is in.
typedef struct iq_partition {
  size_t *distances; // by node id: of its part from the last. No user is in an earlier part
  size_t count;
  const iq_device *devices[2]; // of the parts at even distances, and at odd ones
} iq_partition;

// The same, for a plain graph that is to be cut so. The parts keep its types and shapes.
iq_status *iq_compile_partitioned(iq_graph *graph, const iq_partition *partition,
                                  const iq_setup *setup, iq_executable **out_executable);

// ---- What cutting (cut.c), compiling (staged.c) and running (run.c) share ----

// The place of a tensor that passes between stages.
typedef struct iq_slot {
  size_t index;
  iq_tensor *constant;                     // owned; or null
  const struct iq_graph_stage *last_stage; // that reads or writes it; null if it lasts to the end
  struct iq_slot *older;
} iq_slot;

typedef struct iq_slots {
  iq_slot **items; // null where an operand is left out or not needed
  size_t count;
} iq_slots;

typedef struct iq_stages iq_stages;

// A plain part, or one node that devices cannot run.
typedef struct iq_graph_stage {
  iq_slots inputs;
  iq_slots outputs;
  iq_graph *part;          // until it is compiled
  const iq_device *device; // null unless a partition names one
  iq_executable *executable;
  const iq_node *node;
  iq_stages **subgraphs;      // by the node's attributes
  size_t first_step;          // among those of the whole model
  atomic_uint_fast64_t draws; // the only field that runs change
  struct iq_graph_stage *next;
} iq_graph_stage;

struct iq_stages {
  iq_graph *nodes; // the dynamic ones, unconnected; its arena holds the rest
  iq_graph_stage *first;
  iq_slots inputs;
  iq_slots outputs;
  iq_slot *newest_slot;
  size_t slot_count;
  size_t most_operands; // of any stage, its inputs and outputs together
  iq_status *failure;   // why a branch could not be compiled, for the run that takes it
};

iq_status *iq_graph_check_types(const iq_graph *graph);

// Whether a graph has nodes or values that devices do not handle.
bool iq_graph_needs_stages(const iq_graph *graph);

// Consumes the graph. Without a partition it cuts at the dynamic nodes. The parts are left to be
// compiled. On failure too, release the stages.
iq_status *iq_stages_cut(iq_graph *graph, const iq_partition *partition, iq_stages **out_stages);

// Keeps a subgraph's failure for the run that needs it, or returns it if it cannot wait.
iq_status *iq_stages_defer(iq_stages *subgraph, const iq_node *node, iq_status *status);

// As a device's `run_together`, once the parts are compiled. Returns whether requests like the last
// of these gain from running in lockstep.
bool iq_stages_run(const iq_stages *stages, iq_run *const *runs, size_t count);
