#pragma once

#include "graph/graph.h"

// Where only one row of a product is read, as of a classifier's last layer, has the nodes compute
// only that. The graph is freshly inferred, before and after.
iq_status *iq_skip_unread_rows(iq_graph *graph);
