// Tells a graph's layers from what comes before them.
#pragma once

#include "graph/graph.h"

// What a value depends on. The layers start at each attention, and at each product with weights.
enum {
  IQ_ON_INPUTS = 1 << 0, // be it only on their sizes
  IQ_ON_INPUT_DATA = 1 << 1,
  IQ_ON_LAYERS = 1 << 2, // be it only on their sizes
  IQ_ON_LAYER_DATA = 1 << 3,
};

// Those flags by value id, in the arena. Null if memory is short.
unsigned char *iq_find_stages(const iq_graph *graph, iq_arena *arena);

// Where a mask is made with the sizes of a layer's result, takes them from earlier values instead.
// No result changes. The graph is freshly inferred, and may be left with unused nodes.
iq_status *iq_make_masks_early(iq_graph *graph);
