// Proves that requests may be joined into one run, and says how.
//
// A request holds one or more *items*, such as images or sequences. Requests whose other sizes are
// equal are joined by concatenating each input along its item axis. An item's results are then
// those of its lone run, up to rounding, whatever the other items are. So a batch may be filled up
// with copies of an item. If one item is bad the joined run fails, without saying which.
#pragma once

#include "graph/graph.h"

typedef struct iq_batching_port {
  // Each item has an equal and contiguous share of this axis, which for an input is one index. With
  // -1, an input must have the same shape and bytes in all the requests, and an output is theirs
  // alike.
  int item_axis;
  // Or -1. An input is padded at the end of this axis with zero bytes, and an output is cut back to
  // the request's own length. Only a port with an item axis has one.
  int token_axis;
  bool is_mask; // padding requires it to hold only 0 and 1, and 1 for the first token of each item
} iq_batching_port;

typedef struct iq_batching_plan {
  const char *obstacle; // why requests cannot be joined, or null. With one, the rest means nothing
  iq_batching_port *inputs; // every port is a tensor of numbers or booleans
  size_t input_count;
  iq_batching_port *outputs;
  size_t output_count;
  // If the model has a fixed batch of 1, the graph that joined requests need; else null. It has the
  // model's ports with dynamic item axes, and for one item it gives the model's results and shapes.
  // The caller may take it, and leave null.
  iq_graph *widened;
  int64_t max_length;           // to which tokens may be padded; 0 if they may not
  const char *padding_obstacle; // why they may not, if the model has masked attention; else null
  iq_arena arena;
} iq_batching_plan;

// The graph is the model as it was read, and stays unchanged. `may_widen` is for a device that runs
// the graph after iq_optimize. Without it, the proof is about the file as it stands, whose ports
// must allow the joined sizes. The plan is to be freed even if this fails, which it does only if
// memory is short.
iq_status *iq_batching_plan_make(const iq_graph *graph, bool may_widen, iq_batching_plan *out_plan);
void iq_batching_plan_free(iq_batching_plan *plan);

// These two take a request's inputs, which have been checked against the model's ports. Any thread
// may call them.

// The number of items. It is 0 if the request must run alone, because the plan has an obstacle, an
// input is empty, or the inputs differ in their numbers of items.
int64_t iq_batching_count_items(const iq_batching_plan *plan, const iq_view *inputs);

// The number of tokens, if the request may be padded to any length up to the plan's `max_length`.
// With 0, it may still join a run whose sizes are its own. This reads the masks' elements.
int64_t iq_batching_paddable_length(const iq_batching_plan *plan, const iq_view *inputs);
