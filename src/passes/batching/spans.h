// The intervals in which a value's elements lie, told apart by where their tokens are. They show
// what a mask holds for the padding, however an exporter computed it.
#pragma once

#include "passes/independence/independence.h"
#include "passes/padding/bounds.h"

// The parts of a padded sequence. Sets of them are bit masks.
enum {
  IQ_FIRST_TOKEN,
  IQ_LATER_TOKENS,
  IQ_PADDING_TOKENS,
  IQ_TOKEN_PARTS,
  IQ_ANY_TOKEN = (1 << IQ_TOKEN_PARTS) - 1
};

// Both ends are NaN if an element may be.
typedef struct iq_span {
  double low;
  double high;
} iq_span;

// By the part along a value's last token axis, and along the one before. The parts of an axis that
// the value lacks have equal spans.
typedef struct iq_span_grid {
  iq_span at[IQ_TOKEN_PARTS][IQ_TOKEN_PARTS];
  bool is_set;
} iq_span_grid;

typedef struct iq_spans {
  const iq_independence *analysis; // ordered, with the tokens as followed axis 0
  const iq_bound *bounds;          // by value id
  iq_span_grid *grids;             // by value id; a constant's is set when it is first read
  int64_t max_length;
} iq_spans;

// For an input. Padding is zeros, and a mask is as iq_batching_port says.
void iq_span_input(iq_spans *spans, const iq_value *input, bool has_tokens, bool is_mask);

// Sets the spans of the node's results, whose bounds are set.
void iq_span_node(iq_spans *spans, const iq_node *node);

// Of the elements in these sets of parts, along the last token axis and the one before.
iq_span iq_span_of(iq_spans *spans, const iq_value *value, unsigned last, unsigned earlier);

// Of the elements that lie in the padding along any token axis.
iq_span iq_span_of_padding(iq_spans *spans, const iq_value *value);
