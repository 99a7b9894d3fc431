// Where a node puts each axis of an operand.
#pragma once

#include "graph/graph.h"

// In place of an axis along which the node combines, chooses or reorders the indices.
enum {
  IQ_MIXED = -1
};

typedef struct iq_axis_map {
  int to[IQ_MAX_RANK]; // by the operand's axis: the axis of the first output, or IQ_MIXED
} iq_axis_map;

// Index i along a mapped axis of the outputs depends on index i of the operand alone, and in the
// same way for every i. The ranks are known. Every axis of a Reshape, a Flatten or an operator that
// is not known here counts as mixed. Further outputs line up with the first by their last axes.
iq_axis_map iq_axis_map_of(const iq_node *node, size_t input);

// Whether a mapped axis of size 1 is repeated to suit the other operands.
bool iq_node_broadcasts(const iq_node *node);

// Whether the ranks of all inputs and outputs are known.
bool iq_node_has_ranks(const iq_node *node);

// The first axis whose size a Shape gives.
int iq_shape_start(const iq_node *shape);

// The indices that a Slice or a Gather takes from one axis, however long that is.
typedef struct iq_pick {
  int axis;
  int64_t start; // negative if it counts from the end
  int64_t count;
} iq_pick;

// Matches a Slice of one axis with a step of 1, and a Gather of one index. The bounds are constants
// that count from the same end.
bool iq_match_pick(const iq_node *node, iq_pick *out_pick);
