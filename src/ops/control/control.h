// If and Loop. A subgraph is a graph of its own, and takes the outer values that it uses, its
// captures, as its last inputs.
//
// If takes the condition, the captures of "then_branch" and those of "else_branch". In place of one
// branch it may have a string, which is the error of a run that takes that branch.
//
// Loop takes the most iterations, the first condition, "carried_count" values and the captures.
// Its "body" has the same inputs, with the iteration's number first, and ONNX's outputs. With
// "gives_sequences", its scan outputs are sequences instead of stacks. "declared_rows" may hold,
// for each scan output, a rank and IQ_MAX_RANK sizes, which shape it after no iteration.
#pragma once

#include "graph/graph.h"

// Bounds the stack that reading, compiling and running need.
enum {
  IQ_MAX_NESTING = 32
};

// The position of the first carried value among the inputs of a Loop and of its body.
enum {
  IQ_FIRST_CARRIED = 2
};

// A subgraph's inputs from `first_input` on are the node's from `first_operand` on.
typedef struct iq_captures {
  size_t first_input;
  size_t first_operand;
} iq_captures;

iq_captures iq_subgraph_captures(const iq_node *node, const iq_attribute *subgraph);

// A copy of a subgraph, inferred for the node's present inputs. It shares the node's symbols.
iq_status *iq_subgraph_specialize(const iq_node *node, const iq_attribute *subgraph,
                                  iq_graph **out_graph);

// The branch that an If takes for these inputs. If has no `compute`: the stages run the branch
// themselves, for several requests at once.
iq_status *iq_if_choose(const iq_node *node, iq_tensor *const *inputs,
                        const iq_attribute **out_branch);

// A branch is often guarded by a test of the very shapes that it does not suit. So an operator's
// complaint about its operands is an error only in a run that takes the branch.
static inline bool iq_branch_failure_can_wait(const iq_status *status) {
  return iq_status_code(status) == IQ_INVALID_ARGUMENT;
}
