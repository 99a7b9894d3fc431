// Cuts a graph with masked attention into two parts, so that its layers can leave out the padding.
//
// The *prelude* makes the embeddings and the masks of the whole padded batch, so positions, mask
// arithmetic and errors are the graph's own. The *body* is the rest. It takes any selection of the
// sequences and of the tokens, and one that holds every token that is needed gives the same
// results.
#pragma once

#include "graph/graph.h"

typedef struct iq_body_input {
  size_t source;       // among the model's inputs, and then the prelude's outputs
  bool is_shape_only;  // the body reads no elements. Of its own values, the prelude gives the sizes
  int batch_axis;      // or -1
  unsigned token_axes; // a bit for each
  double largest;      // the proof holds while no element is larger than this, or NaN
  bool is_gate;        // a token is needed where it is not 0, because a sum takes it in
  // An attention's mask has keys along its last axis, and may have queries along the one before. A
  // query needs the keys whose elements are within this of its largest. 0 for other inputs.
  double margin;
  bool zeroes_masked_rows; // a row of only minus infinity gives no NaN
} iq_body_input;

typedef struct iq_padding_split {
  iq_graph *prelude; // it takes the model's inputs; null if it would be empty
  iq_graph *body;    // it gives the model's outputs; null if the graph cannot be split
  size_t model_input_count;
  iq_body_input *inputs;
  size_t input_count;
  int *output_axes; // where each has the sequences, or -1
  int64_t leading;  // so many of the first and the last tokens are read by their place
  int64_t trailing;
  double multiplications; // by weights, for each token
  size_t node_count;      // of the body
  iq_arena arena;
} iq_padding_split;

// If the graph has masked attention but cannot be split, the first such node gets a note that says
// why. The split is to be freed even if this fails.
iq_status *iq_padding_split_make(iq_graph *graph, iq_padding_split *out_split);
void iq_padding_split_free(iq_padding_split *split);

static inline bool iq_input_has_queries(const iq_body_input *input) {
  return input->margin > 0 && (input->token_axes & (input->token_axes - 1)) != 0;
}
