// Rewrites a graph that has a fixed batch of 1 for any number of items.
#pragma once

#include "passes/batching/batching.h"

// The inputs' item axes have the size 1, and become dynamic. Every edit multiplies a size by the
// number of items, so for one item the graph computes what it did. Where the items go is only a
// guess, so it remains to be proved that they stay apart. The graph is freshly inferred, before and
// after. On failure it is fit only to be released.
iq_status *iq_widen_batch(iq_graph *graph, const iq_batching_port *inputs);
