#include "graph/graph.h"

#include <stdlib.h>

iq_graph *iq_graph_create(void) {
  iq_graph *graph = calloc(1, sizeof *graph);
  if (graph) {
    graph->name = "";
  }
  return graph;
}

void iq_graph_release(iq_graph *graph) {
  if (!graph || (atomic_load(&graph->holders) && atomic_fetch_sub(&graph->holders, 1) > 1)) {
    return;
  }
  for (size_t i = 0; i < graph->subgraph_count; i++) {
    iq_graph_release(graph->subgraphs[i]);
  }
  for (iq_value *value = graph->newest_value; value; value = value->older) {
    iq_tensor_release(value->constant);
  }
  iq_arena_free(&graph->arena);
  free(graph);
}

iq_value *iq_graph_add_value(iq_graph *graph) {
  iq_value *value = iq_arena_allocate(&graph->arena, 1, sizeof *value);
  if (value) {
    value->id = graph->value_count++;
    value->view.shape.rank = IQ_UNKNOWN;
    value->older = graph->newest_value;
    graph->newest_value = value;
  }
  return value;
}

iq_value *iq_graph_add_constant(iq_graph *graph, iq_tensor *tensor) {
  iq_value *value = iq_graph_add_value(graph);
  if (!value) {
    iq_tensor_release(tensor);
    return NULL;
  }
  value->constant = tensor;
  value->view = tensor->view;
  return value;
}

bool iq_value_learn(iq_graph *graph, iq_value *input, const iq_value *outer) {
  input->view = (iq_view){outer->view.type, outer->view.shape};
  if (!outer->view.data || outer->has_symbols || outer->constant) {
    return true;
  }
  input->view.data = iq_arena_copy(&graph->arena, outer->view.data, iq_view_bytes(&outer->view), 1);
  return input->view.data != NULL;
}

int64_t iq_graph_new_symbol(iq_graph *graph) {
  return IQ_FIRST_SYMBOL + graph->symbol_count++;
}

bool iq_port_add_name(iq_graph *graph, iq_port *port, const char *name) {
  const char **names = iq_arena_grow(&graph->arena, port->names, port->name_count, sizeof *names);
  const char *copy = iq_arena_string(&graph->arena, name);
  if (!names || !copy) {
    return false;
  }
  port->names = names;
  names[port->name_count++] = copy;
  return true;
}

static iq_port *add_port(iq_graph *graph, iq_port **ports, size_t *count, iq_value *value,
                         const char *name) {
  iq_port *grown = iq_arena_grow(&graph->arena, *ports, *count, sizeof *grown);
  if (!grown) {
    return NULL;
  }
  *ports = grown;
  iq_port *port = &grown[*count];
  *port = (iq_port){.value = value};
  if (name && !iq_port_add_name(graph, port, name)) {
    return NULL;
  }
  ++*count;
  return port;
}

iq_port *iq_graph_add_input(iq_graph *graph, iq_value *value, const char *name) {
  return add_port(graph, &graph->inputs, &graph->input_count, value, name);
}

iq_port *iq_graph_add_output(iq_graph *graph, iq_value *value, const char *name) {
  iq_port *port = add_port(graph, &graph->outputs, &graph->output_count, value, name);
  value->port_count += port != NULL;
  return port;
}

bool iq_graph_add_metadata(iq_graph *graph, const char *key, const char *value) {
  iq_arena *arena = &graph->arena;
  iq_metadata *grown = iq_arena_grow(arena, graph->metadata, graph->metadata_count, sizeof *grown);
  iq_metadata entry = {iq_arena_string(arena, key), iq_arena_string(arena, value)};
  if (!grown || !entry.key || !entry.value) {
    return false;
  }
  graph->metadata = grown;
  grown[graph->metadata_count++] = entry;
  return true;
}

void iq_node_set_input(iq_node *node, size_t index, iq_value *value) {
  iq_use *use = &node->uses[index];
  iq_value *old = node->inputs[index];
  if (old) {
    *(use->previous ? &use->previous->next : &old->uses) = use->next;
    if (use->next) {
      use->next->previous = use->previous;
    }
    old->use_count--;
  }
  node->inputs[index] = value;
  if (value) {
    *use = (iq_use){node, index, NULL, value->uses};
    if (use->next) {
      use->next->previous = use;
    }
    value->uses = use;
    value->use_count++;
  }
}

// Points the attribute at a graph that nothing will change, and keeps that alive.
static bool hold_subgraph(iq_graph *graph, iq_attribute *attribute) {
  iq_graph *subgraph = (iq_graph *)attribute->data;
  iq_graph **grown =
      iq_arena_grow(&graph->arena, graph->subgraphs, graph->subgraph_count, sizeof *grown);
  if (grown && atomic_load(&subgraph->holders) == 0) {
    iq_status_free(iq_graph_duplicate(subgraph, true, &subgraph));
  }
  if (!grown || !subgraph) {
    return false;
  }
  atomic_fetch_add(&subgraph->holders, 1);
  attribute->data = subgraph;
  graph->subgraphs = grown;
  grown[graph->subgraph_count++] = subgraph;
  graph->nesting = subgraph->nesting >= graph->nesting ? subgraph->nesting + 1 : graph->nesting;
  return true;
}

bool iq_node_set_attributes(iq_graph *graph, iq_node *node, iq_attributes attributes) {
  bool copied = iq_attributes_copy(&graph->arena, attributes, &node->attributes);
  for (size_t i = 0; copied && i < attributes.count; i++) {
    iq_attribute *item = (iq_attribute *)&node->attributes.items[i];
    copied = item->kind != IQ_ATTRIBUTE_GRAPH || hold_subgraph(graph, item);
  }
  return copied;
}

iq_node *iq_graph_add_node(iq_graph *graph, iq_node *before, const iq_op *op, const char *name,
                           iq_values inputs, iq_attributes attributes, size_t output_count) {
  iq_arena *arena = &graph->arena;
  iq_node *node = iq_arena_allocate(arena, 1, sizeof *node);
  if (!node) {
    return NULL;
  }
  node->graph = graph;
  node->op = op;
  node->name = iq_arena_string(arena, name ? name : "");
  node->inputs = iq_arena_allocate(arena, inputs.count, sizeof *node->inputs);
  node->uses = iq_arena_allocate(arena, inputs.count, sizeof *node->uses);
  node->outputs = iq_arena_allocate(arena, output_count, sizeof *node->outputs);
  if (!node->name || !node->inputs || !node->uses || !node->outputs ||
      !iq_node_set_attributes(graph, node, attributes)) {
    return NULL;
  }
  for (; node->output_count < output_count; node->output_count++) {
    iq_value *output = iq_graph_add_value(graph);
    if (!output) {
      return NULL;
    }
    output->producer = node;
    node->outputs[node->output_count] = output;
  }
  for (; node->input_count < inputs.count; node->input_count++) {
    iq_node_set_input(node, node->input_count, inputs.items[node->input_count]);
  }
  node->id = graph->node_count++;
  node->next = before;
  node->previous = before ? before->previous : graph->last;
  *(node->previous ? &node->previous->next : &graph->first) = node;
  *(before ? &before->previous : &graph->last) = node;
  return node;
}

void iq_graph_replace_uses(iq_graph *graph, iq_value *from, iq_value *to) {
  if (from == to) {
    return;
  }
  while (from->uses) {
    iq_node_set_input(from->uses->node, from->uses->index, to);
  }
  for (size_t i = 0; from->port_count > 0 && i < graph->output_count; i++) {
    if (graph->outputs[i].value == from) {
      graph->outputs[i].value = to;
      from->port_count--;
      to->port_count++;
    }
  }
}

bool iq_node_is_unused(const iq_node *node) {
  for (size_t i = 0; i < node->output_count; i++) {
    if (!iq_value_is_unused(node->outputs[i])) {
      return false;
    }
  }
  return true;
}

static void free_if_unused(iq_value *value) {
  if (value && value->constant && iq_value_is_unused(value)) {
    iq_tensor_release(value->constant);
    value->constant = NULL;
    value->view.data = NULL;
  }
}

void iq_graph_remove_node(iq_graph *graph, iq_node *node) {
  for (size_t i = 0; i < node->input_count; i++) {
    iq_value *input = node->inputs[i];
    iq_node_set_input(node, i, NULL);
    free_if_unused(input);
  }
  *(node->previous ? &node->previous->next : &graph->first) = node->next;
  *(node->next ? &node->next->previous : &graph->last) = node->previous;
  node->removed = true;
}

void iq_graph_prune(iq_graph *graph) {
  for (iq_node *node = graph->last; node; node = node->previous) {
    if (iq_node_is_unused(node)) {
      iq_graph_remove_node(graph, node);
    }
  }
  for (iq_value *value = graph->newest_value; value; value = value->older) {
    free_if_unused(value);
  }
}

void iq_graph_swap(iq_graph *a, iq_graph *b) {
  iq_graph first = *a;
  *a = *b;
  *b = first;
  IQ_FOR_EACH_NODE (node, a) {
    node->graph = a;
  }
  IQ_FOR_EACH_NODE (node, b) {
    node->graph = b;
  }
}
