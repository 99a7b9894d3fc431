// Variables, which ReadValue and Assign keep from one run to the next. A compiled model never
// changes, so each becomes one more input and one more output, and the caller carries it over. An
// input with no elements stands for a variable that has not been set.
#include <stdio.h>

#include "base/sizes.h"
#include "formats/ir/layer.h"
#include "ops/symbols.h"

typedef struct iq_ir_variable {
  const char *id;
  iq_value *input;
  iq_value *next; // what is assigned, or else what was read
  struct iq_ir_variable *later;
} variable;

// The port has at least one axis, and the first is open so that it can be empty.
static iq_value *add_input(iq_graph *graph, const char *id, iq_type type, iq_shape shape) {
  iq_value *input = iq_graph_add_value(graph);
  if (!input || !iq_graph_add_input(graph, input, id)) {
    return NULL;
  }
  shape.rank = (int)iq_max(shape.rank, 1);
  shape.dims[0] = IQ_UNKNOWN;
  iq_name_unknown_sizes(graph, &shape);
  input->view = (iq_view){type, shape};
  return input;
}

// Null if memory is short.
static variable *add_variable(iq_ir_net *net, const char *id, iq_type type, iq_shape shape) {
  iq_arena *arena = &net->reader->arena;
  void **slot = iq_table_slot(&net->variables, arena, id, strlen(id));
  if (!slot || *slot) {
    return slot ? *slot : NULL;
  }
  variable added = {id, add_input(net->builder->graph, id, type, shape)};
  variable *stored = added.input ? iq_arena_copy(arena, &added, 1, sizeof added) : NULL;
  *slot = *net->variable_link = stored;
  net->variable_link = stored ? &stored->later : net->variable_link;
  return stored;
}

static iq_shape declared_shape(iq_builder *builder, const iq_ir_layer *layer) {
  const char *text = iq_xml_attribute(layer->data, "variable_shape");
  iq_shape shape = {IQ_UNKNOWN};
  iq_builder_check(builder,
                   text ? iq_ir_parse_shape(&layer->net->reader->arena, text, &shape) : NULL);
  shape = shape.rank < 0 && layer->inputs[0] ? layer->inputs[0]->view.shape : shape;
  iq_refuse(builder, shape.rank < 0, "a variable whose rank is not fixed");
  iq_shape_forget_symbols(&shape, 0);
  return builder->status ? (iq_shape){0} : shape;
}

// A scalar is carried as a list of one.
static iq_value *emit_variable(iq_builder *builder, iq_value *given, iq_value *first,
                               const iq_shape *shape) {
  iq_shape carried = shape->rank == 0 ? (iq_shape){1, {1}} : *shape;
  if (iq_shape_count(shape) >= 0) {
    iq_value *sizes = iq_emit_integers(builder, carried.dims, (size_t)carried.rank);
    first = iq_emit_reshaped(builder, first, IQ_VALUES(sizes));
  }
  iq_value *value =
      iq_emit_with(builder, "inferq.Variable", IQ_VALUES(given, first),
                   IQ_ATTRIBUTES(IQ_INTS("shape", carried.dims, (size_t)carried.rank)));
  return shape->rank == 0 ? iq_emit(builder, "Squeeze", value) : value;
}

static iq_value *read_value(iq_builder *builder, const iq_ir_layer *layer) {
  const char *id = iq_xml_attribute(layer->data, "variable_id");
  iq_value *first = layer->inputs[0];
  iq_refuse(builder, !layer->net->variable_link, "a variable inside a body");
  iq_require(builder, id && *id, "the attribute variable_id is missing");
  iq_type type = first ? first->view.type : iq_ir_held_type(layer, "variable_type", IQ_F32);
  iq_shape shape = declared_shape(builder, layer);
  variable *state = id && !builder->status ? add_variable(layer->net, id, type, shape) : NULL;
  if (!state) {
    return iq_builder_fail(builder, iq_out_of_memory());
  }
  state->next = emit_variable(builder, state->input,
                              first ? first : iq_ir_emit_zeros(builder, type, shape), &shape);
  return state->next;
}

static iq_value *assign(iq_builder *builder, const iq_ir_layer *layer) {
  iq_refuse(builder, !layer->net->variable_link, "a variable inside a body");
  return layer->inputs[0];
}

static iq_status *add_output(iq_ir_net *net, const variable *state) {
  iq_builder *builder = net->builder;
  builder->name = state->id;
  iq_value *next = iq_emit_cast(builder, state->next, state->input->view.type);
  next = next->view.shape.rank == 0 ? iq_emit_unsqueezed(builder, next, 0) : next;
  IQ_TRY(iq_builder_take_status(builder));
  char *name = iq_arena_format(&net->reader->arena, "%s.next", state->id);
  return name && iq_graph_add_output(builder->graph, next, name) ? NULL : iq_out_of_memory();
}

static bool is_assignment(const iq_ir_vertex *vertex) {
  return iq_ir_vertex_is(vertex, "Assign") && vertex->input_count == 1;
}

iq_status *iq_ir_add_variables(iq_ir_net *net) {
  iq_ir_vertex *end = net->vertices + net->count;
  for (iq_ir_vertex *vertex = net->vertices; vertex < end; vertex++) {
    IQ_TRY(is_assignment(vertex) ? iq_ir_add_result(net, vertex, &(iq_value *){NULL}) : NULL);
  }
  // Only now has every variable been read.
  for (const iq_ir_vertex *vertex = net->vertices; vertex < end; vertex++) {
    const char *id = iq_xml_attribute(vertex->data, "variable_id");
    variable *state = id ? iq_table_find(&net->variables, id, strlen(id)) : NULL;
    if (state && is_assignment(vertex)) {
      state->next = vertex->inputs[0].source->value;
    }
  }
  for (const variable *state = net->first_variable; state; state = state->later) {
    IQ_TRY(add_output(net, state));
  }
  char count[sizeof "18446744073709551615"];
  snprintf(count, sizeof count, "%zu", net->variables.count);
  return net->variables.count == 0 ||
                 iq_graph_add_metadata(net->builder->graph, IQ_IR_VARIABLE_COUNT, count)
             ? NULL
             : iq_out_of_memory();
}

const iq_ir_kind iq_ir_state_kinds[] = {
    {"ReadValue", read_value, 0, 1},
    {"Assign", assign, 1, 1},
    {0},
};
