// Building and editing a graph.
#include <inttypes.h>

#include "base/sizes.h"
#include "ops/builder.h"
#include "ops/infer.h"

iq_status *iq_graph_create_empty(const char *name, iq_graph **out_graph) {
  iq_graph *graph = iq_graph_create();
  const char *copy = graph ? iq_arena_string(&graph->arena, name ? name : "") : NULL;
  *out_graph = copy ? graph : NULL;
  if (!copy) {
    iq_graph_release(graph);
    return iq_out_of_memory();
  }
  graph->name = copy;
  return NULL;
}

iq_status *iq_graph_copy(const iq_graph *graph, iq_graph **out_copy) {
  return iq_graph_duplicate(graph, true, out_copy);
}

// A size that was dynamic and stays so keeps its symbol, and with it its ties to other inputs.
static iq_status *set_shape(iq_graph *graph, const iq_partial_shape *wanted, iq_shape *shape) {
  if (wanted->rank < IQ_UNKNOWN || wanted->rank > IQ_MAX_RANK) {
    return iq_error(IQ_INVALID_ARGUMENT, "the rank is %d; it must be from 0 to %d, or -1",
                    wanted->rank, IQ_MAX_RANK);
  }
  for (int axis = 0; axis < wanted->rank; axis++) {
    int64_t size = wanted->dims[axis];
    if (size < IQ_UNKNOWN) {
      return iq_error(IQ_INVALID_ARGUMENT, "axis %d has the size %" PRId64 "; -1 makes it dynamic",
                      axis, size);
    }
    if (size >= 0) {
      shape->dims[axis] = size;
    } else if (shape->rank != wanted->rank || !iq_is_symbol(shape->dims[axis])) {
      shape->dims[axis] = iq_graph_new_symbol(graph);
    }
  }
  shape->rank = wanted->rank;
  return iq_shape_check(shape);
}

iq_status *iq_graph_append_input(iq_graph *graph, const char *name, iq_type type,
                                 const iq_partial_shape *shape, iq_value **out_value) {
  if (iq_type_size(type) == 0) {
    return iq_error(IQ_INVALID_ARGUMENT, "%d is not an element type", (int)type);
  }
  iq_view view = {.type = type, .shape.rank = IQ_UNKNOWN};
  IQ_TRY(set_shape(graph, shape, &view.shape));
  *out_value = iq_graph_add_value(graph);
  if (!*out_value || !iq_graph_add_input(graph, *out_value, name)) {
    return iq_out_of_memory();
  }
  (*out_value)->view = view;
  return NULL;
}

iq_status *iq_graph_append_output(iq_graph *graph, const char *name, iq_value *value) {
  return iq_graph_add_output(graph, value, name) ? NULL : iq_out_of_memory();
}

iq_status *iq_graph_append_constant(iq_graph *graph, iq_tensor *tensor, iq_value **out_value) {
  *out_value = iq_graph_add_constant(graph, iq_tensor_retain(tensor));
  return *out_value ? NULL : iq_out_of_memory();
}

iq_status *iq_graph_append_node(iq_graph *graph, const iq_operation *operation,
                                iq_value **out_outputs) {
  const iq_node *last = graph->last;
  iq_builder builder = {.graph = graph, .name = operation->name};
  iq_emit_many(&builder, operation->op, (iq_values){operation->inputs, operation->input_count},
               (iq_attributes){operation->attributes, operation->attribute_count}, out_outputs,
               operation->output_count);
  if (!builder.status) {
    return NULL;
  }
  while (graph->last != last) {
    // Without this, removing the node would free constants that the caller may still use.
    for (size_t i = 0; i < graph->last->input_count; i++) {
      iq_node_set_input(graph->last, i, NULL);
    }
    iq_graph_remove_node(graph, graph->last);
  }
  for (size_t i = 0; i < operation->output_count; i++) {
    out_outputs[i] = NULL;
  }
  return builder.status;
}

static iq_status *check_position(const char *kind, size_t index, size_t count) {
  if (index >= count) {
    return iq_error(IQ_INVALID_ARGUMENT, "there is no %s %zu; the graph has %zu", kind, index,
                    count);
  }
  return NULL;
}

static iq_status *label_port(iq_graph *graph, iq_port *port, const iq_port_labels *labels) {
  iq_port labelled = *port;
  labelled.names = NULL;
  labelled.name_count = 0;
  if (!iq_port_add_labels(graph, &labelled, labels)) {
    return iq_out_of_memory();
  }
  *port = labelled;
  return NULL;
}

iq_status *iq_graph_label_input(iq_graph *graph, size_t index, const iq_port_labels *labels) {
  IQ_TRY(check_position("input", index, graph->input_count));
  return label_port(graph, &graph->inputs[index], labels);
}

iq_status *iq_graph_label_output(iq_graph *graph, size_t index, const iq_port_labels *labels) {
  IQ_TRY(check_position("output", index, graph->output_count));
  return label_port(graph, &graph->outputs[index], labels);
}

// Edits that can fail halfway are made on a draft, which replaces the graph if all went well.
static iq_status *finish_draft(iq_graph *graph, iq_graph *draft, iq_status *status) {
  status = status ? status : iq_infer_graph(draft);
  if (!status) {
    iq_graph_swap(graph, draft);
  }
  iq_graph_release(draft);
  return status;
}

static void forget_dim_names(iq_port *port) {
  memset(port->dim_names, 0, sizeof port->dim_names);
  memset(port->dim_denotations, 0, sizeof port->dim_denotations);
  port->declared.rank = 0;
}

static iq_status *reshape_input(iq_graph *graph, iq_port *port, const iq_partial_shape *wanted) {
  iq_shape *shape = &port->value->view.shape;
  for (int axis = 0; axis < IQ_MAX_RANK; axis++) {
    if (axis >= shape->rank || wanted->rank != shape->rank || wanted->dims[axis] >= 0) {
      port->dim_names[axis] = NULL;
    }
  }
  return set_shape(graph, wanted, shape);
}

// Exporters write the batch size into the Reshape that flattens a classifier's input. Wherever the
// rest of a target leaves no doubt, its first size can follow the data instead.
static bool flattens(const iq_node *node) {
  if (!iq_node_is(node, "Reshape") || !node->inputs[1]->constant) {
    return false;
  }
  const iq_view *target = &node->inputs[1]->view;
  const iq_node *user = iq_value_sole_user(node->outputs[0]);
  bool feeds_product = iq_node_is(user, "MatMul") && user->inputs[0] == node->outputs[0];
  int64_t count = iq_view_count(target);
  return (count == 1 || (count == 2 && feeds_product)) && iq_view_integer(target, 0) > 0 &&
         iq_view_integer(target, count - 1) > 0;
}

static iq_status *free_flattened_sizes(iq_graph *graph) {
  iq_builder builder = {.graph = graph};
  IQ_FOR_EACH_NODE (node, graph) {
    if (flattens(node)) {
      iq_value *target = iq_emit_constant(&builder, &node->inputs[1]->view);
      IQ_TRY(builder.status);
      iq_store_float(target->view.type, target->view.data, 0, -1);
      iq_node_set_input(node, 1, target);
    }
  }
  return NULL;
}

iq_status *iq_graph_reshape(iq_graph *graph, const iq_partial_shape *shapes) {
  iq_graph *draft = NULL;
  IQ_TRY(iq_graph_copy(graph, &draft));
  iq_status *status = free_flattened_sizes(draft);
  for (size_t i = 0; !status && i < draft->input_count; i++) {
    status = reshape_input(draft, &draft->inputs[i], &shapes[i]);
    status = iq_status_annotate(status, "input %zu", i);
  }
  for (size_t i = 0; i < draft->output_count; i++) {
    forget_dim_names(&draft->outputs[i]);
  }
  return finish_draft(graph, draft, status);
}

static iq_status *draft_for_part(const iq_graph *graph, const iq_graph *part,
                                 iq_graph **out_draft) {
  if (part->input_count != 1 || part->output_count != 1) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "the graph to attach has %zu inputs and %zu outputs; it needs one of each",
                    part->input_count, part->output_count);
  }
  return iq_graph_copy(graph, out_draft);
}

static iq_status *check_joint(const iq_view *given, const iq_view *taken) {
  const iq_shape *a = &given->shape;
  const iq_shape *b = &taken->shape;
  bool fits = given->type == taken->type && (a->rank == b->rank || a->rank < 0 || b->rank < 0);
  for (int axis = 0; fits && axis < iq_min(a->rank, b->rank); axis++) {
    fits = a->dims[axis] == b->dims[axis] || a->dims[axis] < 0 || b->dims[axis] < 0;
  }
  if (!fits) {
    return iq_error(IQ_INVALID_ARGUMENT, "%s %s cannot feed an input of %s %s",
                    iq_type_name(given->type), iq_shape_format(a).text, iq_type_name(taken->type),
                    iq_shape_format(b).text);
  }
  return NULL;
}

static iq_status *attach_front(iq_graph *graph, iq_port *port, const iq_graph *part) {
  IQ_TRY(check_joint(&part->outputs[0].value->view, &port->value->view));
  iq_value *input = iq_graph_add_value(graph);
  iq_value *output = input ? iq_graph_inline(graph, graph->first, part, input) : NULL;
  if (!output) {
    return iq_out_of_memory();
  }
  iq_graph_replace_uses(graph, port->value, output);
  port->value = input;
  forget_dim_names(port);
  for (size_t i = 0; i < graph->output_count; i++) {
    graph->outputs[i].declared.rank = 0; // the new input may leave more sizes open
  }
  input->view.type = part->inputs[0].value->view.type;
  iq_partial_shape shape = iq_value_get_shape(part->inputs[0].value);
  return set_shape(graph, &shape, &input->view.shape);
}

static iq_status *attach_back(iq_graph *graph, iq_port *port, const iq_graph *part) {
  IQ_TRY(check_joint(&port->value->view, &part->inputs[0].value->view));
  iq_value *output = iq_graph_inline(graph, NULL, part, port->value);
  if (!output) {
    return iq_out_of_memory();
  }
  port->value->port_count--;
  port->value = output;
  output->port_count++;
  forget_dim_names(port);
  return NULL;
}

iq_status *iq_graph_attach_front(iq_graph *graph, size_t index, const iq_graph *part) {
  IQ_TRY(check_position("input", index, graph->input_count));
  iq_graph *draft = NULL;
  IQ_TRY(draft_for_part(graph, part, &draft));
  return finish_draft(graph, draft, attach_front(draft, &draft->inputs[index], part));
}

iq_status *iq_graph_attach_back(iq_graph *graph, size_t index, const iq_graph *part) {
  IQ_TRY(check_position("output", index, graph->output_count));
  iq_graph *draft = NULL;
  IQ_TRY(draft_for_part(graph, part, &draft));
  return finish_draft(graph, draft, attach_back(draft, &draft->outputs[index], part));
}
