// Gather as OpenVINO has it, for models that are loaded with gather_zero_out_of_range.
#include "passes/decompose/decompose.h"

static iq_status *set_attribute(iq_graph *graph, iq_node *node, iq_attribute attribute) {
  iq_attributes all = node->attributes;
  bool is_set =
      iq_attributes_set(&graph->arena, &all, attribute) && iq_node_set_attributes(graph, node, all);
  return is_set ? NULL : iq_out_of_memory();
}

// Other models may share a body, so the node gets a copy.
static iq_status *make_body_lenient(iq_graph *graph, iq_node *node, iq_attribute body) {
  iq_graph *copy = NULL;
  IQ_TRY(iq_graph_duplicate(body.data, true, &copy));
  iq_status *status = iq_make_gathers_lenient(copy);
  status = status ? status : set_attribute(graph, node, IQ_GRAPH(body.name, copy));
  iq_graph_release(copy);
  return status;
}

iq_status *iq_make_gathers_lenient(iq_graph *graph) {
  IQ_FOR_EACH_NODE (node, graph) {
    if (iq_node_is(node, "Gather")) {
      IQ_TRY(set_attribute(graph, node, IQ_INT("zero_out_of_range", 1)));
    }
    for (size_t i = 0; i < node->attributes.count; i++) {
      if (node->attributes.items[i].kind == IQ_ATTRIBUTE_GRAPH) {
        IQ_TRY(make_body_lenient(graph, node, node->attributes.items[i]));
      }
    }
  }
  return NULL;
}
