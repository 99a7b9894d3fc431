// Joins requests as a batching plan says, and compares the results with those of lone runs.
#pragma once

#include "passes/batching/batching.h"
#include "support.h"

enum {
  JOINING_MAX_PORTS = 4,
  JOINING_REQUESTS = 3
};

typedef iq_tensor *joining_requests[JOINING_REQUESTS][JOINING_MAX_PORTS];

// `may_widen` is what the plan was made with. Pads the tokens to `length`, unless that is 0. The
// joined run must fail just if a lone one does. Returns whether it succeeded.
bool joining_check(const iq_graph *graph, bool may_widen, const iq_batching_plan *plan,
                   joining_requests requests, int64_t length, uint64_t seed);

// The views of one request's inputs.
void joining_views(iq_tensor *const *request, size_t count, iq_view *out_views);

void joining_release(joining_requests requests);
