#include "graph/graph.h"

typedef struct copier {
  iq_graph *copy;
  iq_value **values; // by the original's ids
  iq_arena scratch;
  iq_node *before; // where nodes go; null for the end
  bool with_data;
} copier;

static bool copy_knowledge(const copier *state, const iq_value *from, iq_value *to) {
  to->view = from->view;
  if (!state->with_data) {
    to->view.data = NULL;
  } else if (from->constant) {
    to->constant = iq_tensor_retain(from->constant);
  } else if (from->view.data) {
    to->has_symbols = from->has_symbols;
    to->view.data =
        iq_arena_copy(&state->copy->arena, from->view.data, iq_view_bytes(&from->view), 1);
    return to->view.data != NULL;
  }
  return true;
}

static iq_value *copy_value(copier *state, const iq_value *value) {
  iq_value **slot = &state->values[value->id];
  if (!*slot) {
    *slot = iq_graph_add_value(state->copy);
    if (*slot && !copy_knowledge(state, value, *slot)) {
      return NULL;
    }
  }
  return *slot;
}

static bool copy_string(iq_graph *copy, const char *from, const char **to) {
  *to = from ? iq_arena_string(&copy->arena, from) : NULL;
  return !from || *to;
}

bool iq_port_add_labels(iq_graph *graph, iq_port *port, const iq_port_labels *labels) {
  bool copied = copy_string(graph, labels->node_name, &port->node_name) &&
                copy_string(graph, labels->layout, &port->layout);
  for (size_t i = 0; copied && i < labels->name_count; i++) {
    copied = iq_port_add_name(graph, port, labels->names[i]);
  }
  return copied;
}

static bool copy_ports(copier *state, const iq_port *ports, size_t count,
                       iq_port *(*add)(iq_graph *, iq_value *, const char *)) {
  iq_graph *copy = state->copy;
  bool copied = true;
  for (const iq_port *from = ports; copied && count-- > 0; from++) {
    iq_value *value = copy_value(state, from->value);
    iq_port *to = value ? add(copy, value, NULL) : NULL;
    iq_port_labels labels = {from->names, from->name_count, from->node_name, from->layout};
    copied = to && iq_port_add_labels(copy, to, &labels);
    if (copied) {
      to->declared = from->declared;
    }
    for (size_t axis = 0; copied && axis < IQ_MAX_RANK; axis++) {
      copied = copy_string(copy, from->dim_names[axis], &to->dim_names[axis]) &&
               copy_string(copy, from->dim_denotations[axis], &to->dim_denotations[axis]);
    }
  }
  return copied;
}

static bool copy_node(copier *state, const iq_node *from) {
  iq_value **inputs = iq_arena_allocate(&state->scratch, from->input_count, sizeof *inputs);
  if (!inputs) {
    return false;
  }
  for (size_t i = 0; i < from->input_count; i++) {
    inputs[i] = from->inputs[i] ? copy_value(state, from->inputs[i]) : NULL;
    if (from->inputs[i] && !inputs[i]) {
      return false;
    }
  }
  iq_node *to = iq_graph_add_node(state->copy, state->before, from->op, from->name,
                                  (iq_values){inputs, from->input_count}, from->attributes,
                                  from->output_count);
  bool copied = to != NULL;
  for (size_t i = 0; copied && i < from->output_count; i++) {
    state->values[from->outputs[i]->id] = to->outputs[i];
    copied = copy_knowledge(state, from->outputs[i], to->outputs[i]);
  }
  return copied;
}

static iq_status *end_copy(copier *state, const iq_graph *graph, bool copied, iq_graph **out_copy) {
  iq_arena_free(&state->scratch);
  *out_copy = copied ? state->copy : NULL;
  if (!copied) {
    iq_graph_release(state->copy);
    return iq_out_of_memory();
  }
  state->copy->symbol_count = graph->symbol_count;
  return NULL;
}

iq_status *iq_graph_duplicate(const iq_graph *graph, bool with_nodes, iq_graph **out_copy) {
  copier state = {.copy = iq_graph_create(), .with_data = with_nodes};
  state.values = iq_arena_allocate(&state.scratch, graph->value_count, sizeof *state.values);
  bool copied = state.copy && state.values &&
                copy_string(state.copy, graph->name, &state.copy->name) &&
                copy_ports(&state, graph->inputs, graph->input_count, iq_graph_add_input);
  for (const iq_node *node = graph->first; copied && with_nodes && node; node = node->next) {
    copied = copy_node(&state, node);
  }
  copied = copied && copy_ports(&state, graph->outputs, graph->output_count, iq_graph_add_output);
  for (size_t i = 0; copied && i < graph->metadata_count; i++) {
    copied = iq_graph_add_metadata(state.copy, graph->metadata[i].key, graph->metadata[i].value);
  }
  return end_copy(&state, graph, copied, out_copy);
}

static bool extract(copier *state, const iq_graph *graph, iq_values inputs, iq_values outputs) {
  bool *is_needed = iq_arena_allocate(&state->scratch, graph->value_count, sizeof *is_needed);
  bool *is_copied = iq_arena_allocate(&state->scratch, graph->node_count, sizeof *is_copied);
  bool copied = is_needed && is_copied && state->values;
  state->with_data = false;
  for (size_t i = 0; copied && i < inputs.count; i++) {
    iq_value *input = copy_value(state, inputs.items[i]);
    copied = input && iq_graph_add_input(state->copy, input, NULL);
  }
  state->with_data = true;
  for (size_t i = 0; copied && i < outputs.count; i++) {
    is_needed[outputs.items[i]->id] = true;
  }
  for (const iq_node *node = graph->last; copied && node; node = node->previous) {
    for (size_t i = 0; i < node->output_count; i++) {
      size_t id = node->outputs[i]->id;
      is_copied[node->id] |= is_needed[id] && !state->values[id];
    }
    for (size_t i = 0; is_copied[node->id] && i < node->input_count; i++) {
      if (node->inputs[i]) {
        is_needed[node->inputs[i]->id] = true;
      }
    }
  }
  for (const iq_node *node = graph->first; copied && node; node = node->next) {
    copied = !is_copied[node->id] || copy_node(state, node);
  }
  for (size_t i = 0; copied && i < outputs.count; i++) {
    iq_value *output = copy_value(state, outputs.items[i]);
    copied = output && iq_graph_add_output(state->copy, output, NULL);
  }
  return copied;
}

iq_status *iq_graph_extract(const iq_graph *graph, iq_values inputs, iq_values outputs,
                            iq_graph **out_part) {
  copier state = {.copy = iq_graph_create()};
  state.values = iq_arena_allocate(&state.scratch, graph->value_count, sizeof *state.values);
  return end_copy(&state, graph, state.copy && extract(&state, graph, inputs, outputs), out_part);
}

iq_value *iq_graph_inline(iq_graph *graph, iq_node *before, const iq_graph *part, iq_value *input) {
  copier state = {.copy = graph, .before = before, .with_data = true};
  state.values = iq_arena_allocate(&state.scratch, part->value_count, sizeof *state.values);
  bool copied = state.values != NULL;
  if (copied) {
    state.values[part->inputs[0].value->id] = input;
  }
  for (const iq_node *node = part->first; copied && node; node = node->next) {
    copied = copy_node(&state, node);
  }
  iq_value *output = copied ? copy_value(&state, part->outputs[0].value) : NULL;
  iq_arena_free(&state.scratch);
  return output;
}
