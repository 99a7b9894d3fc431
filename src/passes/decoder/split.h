// Splits a decoder so that the shapes of nearly all its nodes stay the same from token to token,
// and one binding serves every length of the KV cache.
#pragma once

#include "graph/graph.h"

// A run numbers its tensors: the model's inputs, and then the prelude's outputs.
typedef struct iq_decoder_split {
  iq_arena arena;
  size_t input_count;

  // From the model's inputs, the first value of each variable. Null if there are none.
  iq_graph *start;
  size_t variable_count;
  size_t *variables;         // among the inputs
  iq_shape *variable_shapes; // what the other parts take for granted

  // From the model's inputs, what follows from the cache's length and comes before any attention:
  // masks and positions. Null if there is nothing.
  iq_graph *prelude;
  size_t tensor_count;
  bool *grows; // by input: whether it is a cache, or has a part in a mask

  iq_graph *body;
  size_t *body_inputs;  // among the tensors
  size_t *body_outputs; // among the model's outputs
  ptrdiff_t *echoes;    // by output of the model: the input that it is, or -1
} iq_decoder_split;

// The graph has been through the passes, and is changed. If it has neither variables nor caches,
// the split has no body, and the graph still means the same. Free the split even on failure.
iq_status *iq_decoder_split_make(iq_graph *graph, iq_decoder_split *out_split);
void iq_decoder_split_free(iq_decoder_split *split);
