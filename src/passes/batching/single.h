// Takes out what is left of the indexing by item where a batch has only one.
#pragma once

#include "graph/graph.h"

// No result changes. The graph is freshly inferred, before and after.
iq_status *iq_simplify_single_item(iq_graph *graph);
