// Applies operators' rules to nodes.
#pragma once

#include "graph/graph.h"

// Whether the outputs hold copies of that input's elements, which may therefore be symbols.
bool iq_op_moves_input(const iq_op *op, size_t index);

// Inference evaluates values up to this size, which holds any shape, index list or padding.
enum {
  IQ_SMALL_VALUE_ELEMENTS = 64
};

// Sets what can be known of the node's outputs: types, shapes, and the data of small values.
iq_status *iq_infer_node(iq_graph *graph, iq_node *node);

// The same for every node, after giving each IQ_UNKNOWN size of an input its own symbol.
iq_status *iq_infer_graph(iq_graph *graph);

// Applies the shape rule to inputs that are wholly known, and checks that the outputs are too.
iq_status *iq_call_bind(const iq_call *call);

// Runs the reference evaluation on a bound call, unless every output is empty.
iq_status *iq_call_evaluate(const iq_call *call);

// Computes a node's outputs as new tensors from `inputs`, of which there are node->input_count.
iq_status *iq_node_evaluate(const iq_node *node, const iq_view *const *inputs, const iq_stop *stop,
                            iq_tensor **out_outputs);

// Consumes `status` and adds the node's name and operator. Null stays null.
iq_status *iq_node_annotate(iq_status *status, const iq_node *node);
