// Proves that padding a sequence at its end changes no result at the sequence's own tokens.
#pragma once

#include "passes/batching/batching.h"

// The plan has its item axes, and the graph is optimized. This adds the rest, or the obstacle to
// padding. With `computes_in_f16`, any value may overflow where f16 does.
iq_status *iq_plan_padding(iq_batching_plan *plan, const iq_graph *graph, bool computes_in_f16);
