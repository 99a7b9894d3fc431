// Nodes and values, and the edits that keep them consistent. Everything lives in the graph's arena.
#pragma once

#include <string.h>

#include "base/table.h"
#include "graph/op.h"

// One operand of one node, in the list of its value's uses.
typedef struct iq_use {
  iq_node *node;
  size_t index;
  struct iq_use *previous;
  struct iq_use *next;
} iq_use;

// A model input, a constant or a node's output.
struct iq_value {
  size_t id;           // below the graph's value_count, for tables beside the graph
  iq_view view;        // what inference knows; the data of small computed values too
  bool has_symbols;    // some elements of view.data are symbols
  iq_tensor *constant; // owned; null unless this is a constant
  iq_node *producer;
  iq_use *uses;
  size_t use_count;  // by nodes
  size_t port_count; // as an output of the model
  iq_value *older;
};

struct iq_node {
  size_t id; // below the graph's node_count
  iq_graph *graph;
  const iq_op *op;
  const char *name; // never null
  iq_attributes attributes;
  iq_value **inputs; // null where left out; change them with iq_node_set_input
  size_t input_count;
  iq_value **outputs;
  size_t output_count;
  iq_use *uses;
  const char *note; // why a fusion did not apply here, or null; static or in the arena
  bool removed;
  iq_node *previous;
  iq_node *next; // still valid after removal, so that a loop may remove the node it is at
};

struct iq_port {
  iq_value *value;
  const char **names; // grown with iq_port_add_name
  size_t name_count;
  const char *dim_names[IQ_MAX_RANK]; // null where the size has no name
  const char *dim_denotations[IQ_MAX_RANK];
  iq_shape declared;     // what the file says of an output; it has no axes for other ports
  const char *node_name; // of IR's Parameter or Result; may be null
  const char *layout;    // such as "[N,C,H,W]"; may be null
};

typedef struct iq_metadata {
  const char *key;
  const char *value;
} iq_metadata;

// The key of the metadata that says how many of the last inputs and outputs are an IR's variables.
#define IQ_IR_VARIABLE_COUNT "inferq.variable_count"

struct iq_graph {
  iq_arena arena;
  const char *name; // never null
  iq_node *first;   // nodes are always in an order in which they can run
  iq_node *last;
  iq_value *newest_value;
  size_t node_count; // ever made
  size_t value_count;
  int64_t symbol_count;
  iq_table broadcasts; // for ops/symbols.c
  iq_port *inputs;
  size_t input_count;
  iq_port *outputs;
  size_t output_count;
  iq_metadata *metadata;
  size_t metadata_count;
  iq_graph **subgraphs; // that its nodes' attributes point to
  size_t subgraph_count;
  int nesting;           // how deep they go
  atomic_size_t holders; // of a subgraph, which copies share and nothing changes; otherwise 0
};

#define IQ_FOR_EACH_NODE(node, graph)                                                              \
  for (iq_node * (node) = iq_node_live((graph)->first); (node); (node) = iq_node_live((node)->next))
#define IQ_FOR_EACH_USE(use, value) for (iq_use * (use) = (value)->uses; (use); (use) = (use)->next)

static inline iq_node *iq_node_live(iq_node *node) {
  while (node && node->removed) {
    node = node->next;
  }
  return node;
}

// False for null.
static inline bool iq_node_is(const iq_node *node, const char *op_name) {
  return node && strcmp(node->op->name, op_name) == 0;
}

// Null if the input is left out.
static inline iq_value *iq_node_input(const iq_node *node, size_t index) {
  return index < node->input_count ? node->inputs[index] : NULL;
}

// The one node that uses the value, once, if the value is not an output of the model. Else null.
static inline iq_node *iq_value_sole_user(const iq_value *value) {
  return value->use_count == 1 && value->port_count == 0 ? value->uses->node : NULL;
}

static inline bool iq_value_is_unused(const iq_value *value) {
  return value->use_count == 0 && value->port_count == 0;
}

// For the output views that inference hands to an operator's rules.
static inline const iq_value *iq_value_of_view(const iq_view *view) {
  return (const iq_value *)((const char *)view - offsetof(iq_value, view));
}

bool iq_node_is_unused(const iq_node *node);

// Functions that return a pointer give null, and those that return bool false, if memory is short.
// Strings and attributes are copied.
iq_graph *iq_graph_create(void);

// A value with no type, an unknown rank and no producer.
iq_value *iq_graph_add_value(iq_graph *graph);

// Takes over the caller's reference, even on failure.
iq_value *iq_graph_add_constant(iq_graph *graph, iq_tensor *tensor);

// Tells a subgraph's input what inference knows of the outer value that feeds it.
bool iq_value_learn(iq_graph *graph, iq_value *input, const iq_value *outer);

int64_t iq_graph_new_symbol(iq_graph *graph);

// The port is valid until the next of its kind is added. An input's value comes from
// iq_graph_add_value, with its type and shape filled in. `name` may be null.
iq_port *iq_graph_add_input(iq_graph *graph, iq_value *value, const char *name);
iq_port *iq_graph_add_output(iq_graph *graph, iq_value *value, const char *name);
bool iq_port_add_name(iq_graph *graph, iq_port *port, const char *name);
bool iq_port_add_labels(iq_graph *graph, iq_port *port, const iq_port_labels *labels);
bool iq_graph_add_metadata(iq_graph *graph, const char *key, const char *value);

// Puts a node before `before`, or last for null, and infers nothing: see ops/builder.h.
iq_node *iq_graph_add_node(iq_graph *graph, iq_node *before, const iq_op *op, const char *name,
                           iq_values inputs, iq_attributes attributes, size_t output_count);

void iq_node_set_input(iq_node *node, size_t index, iq_value *value);
bool iq_node_set_attributes(iq_graph *graph, iq_node *node, iq_attributes attributes);

// Redirects every node and output port from one value to another.
void iq_graph_replace_uses(iq_graph *graph, iq_value *from, iq_value *to);

// Removes a node whose outputs are unused, and frees the constants that only it used.
void iq_graph_remove_node(iq_graph *graph, iq_node *node);

// Removes every node and constant that no output depends on.
void iq_graph_prune(iq_graph *graph);

// Exchanges the contents of two graphs.
void iq_graph_swap(iq_graph *a, iq_graph *b);

// The copy shares the constants' tensors. Without nodes, it has only the ports and the metadata.
iq_status *iq_graph_duplicate(const iq_graph *graph, bool with_nodes, iq_graph **out_copy);

// A graph with these ports, and with copies of the nodes that lie between them.
iq_status *iq_graph_extract(const iq_graph *graph, iq_values inputs, iq_values outputs,
                            iq_graph **out_part);

// Copies the nodes of `part`, which has one input and one output, before `before` or last for null,
// fed by `input`. Returns the output's copy. The graph must then be inferred again.
iq_value *iq_graph_inline(iq_graph *graph, iq_node *before, const iq_graph *part, iq_value *input);
