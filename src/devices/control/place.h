// Decides which nodes of a prepared graph an accelerator runs, and in which of its parts.
#pragma once

#include "devices/control/split.h"
#include "devices/control/staged.h"

typedef enum iq_verdict {
  IQ_NODE_FLOATS, // it follows from constants and sizes, and goes with its first user
  IQ_NODE_ACCELERATED,
  // The rest run on the CPU.
  IQ_NODE_LACKED,
  IQ_NODE_OVERSIZED,
  IQ_NODE_TRIVIAL,
} iq_verdict;

// Parts alternate between the devices, though some may be empty.
typedef struct iq_placement {
  iq_verdict *verdicts; // by node id
  iq_partition partition;
  bool ends_on_host;
  size_t part_count; // of those that are not empty
} iq_placement;

// Makes the fewest parts that there can be. The tables are in the arena.
iq_status *iq_place_nodes(const iq_accelerator *accelerator, iq_graph *graph, iq_arena *arena,
                          iq_placement *out_placement);

// Gives the CPU those parts whose work would not repay their copies.
iq_status *iq_place_trivial_parts(const iq_graph *graph, iq_arena *arena, iq_placement *placement);
