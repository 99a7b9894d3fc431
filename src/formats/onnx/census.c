// Finds the operators that a model needs and inferq lacks, in subgraphs and functions too.
#include "formats/onnx/scope.h"

typedef struct census {
  iq_onnx_reader *reader;
  iq_table seen;  // operators by name
  iq_table found; // functions by address
  iq_bytes *functions;
  size_t function_count;
  const char **missing;
  size_t missing_count;
} census;

static iq_status *note_function(census *state, const iq_bytes *function) {
  iq_arena *arena = &state->reader->node_arena;
  const void *key = &function->data;
  if (iq_table_find(&state->found, key, sizeof function->data)) {
    return NULL;
  }
  state->functions =
      iq_arena_grow(arena, state->functions, state->function_count, sizeof *function);
  IQ_TRY_ALLOCATION(state->functions &&
                    iq_table_intern(&state->found, arena, key, sizeof function->data, state));
  state->functions[state->function_count++] = *function;
  return NULL;
}

static iq_status *note_operator(census *state, iq_bytes node) {
  iq_arena *arena = &state->reader->node_arena;
  const char *name = iq_onnx_operator_name(arena, iq_wire_bytes(node, NODE_DOMAIN),
                                           iq_wire_bytes(node, NODE_OP_TYPE));
  const char *first =
      name ? iq_table_intern(&state->seen, arena, name, strlen(name), (void *)name) : NULL;
  IQ_TRY_ALLOCATION(first);
  if (first != name || iq_onnx_find_control(name) || iq_onnx_supports(name)) {
    return NULL;
  }
  state->missing = iq_arena_grow(arena, state->missing, state->missing_count, sizeof name);
  IQ_TRY_ALLOCATION(state->missing);
  state->missing[state->missing_count++] = name;
  return NULL;
}

static iq_status *note_nodes(census *state, iq_bytes message, uint32_t field);

// The check of the framing has bounded this recursion.
static iq_status *note_subgraphs(census *state, iq_bytes message, uint32_t field) {
  for (iq_bytes attribute; iq_wire_next_bytes(&message, field, &attribute);) {
    IQ_TRY(note_nodes(state, iq_wire_bytes(attribute, ATTRIBUTE_G), GRAPH_NODE));
  }
  return NULL;
}

static iq_status *note_nodes(census *state, iq_bytes message, uint32_t field) {
  for (iq_bytes node; iq_wire_next_bytes(&message, field, &node);) {
    iq_bytes *function = NULL;
    IQ_TRY(iq_onnx_find_function(state->reader, node, &function));
    IQ_TRY(function ? note_function(state, function) : note_operator(state, node));
    IQ_TRY(note_subgraphs(state, node, NODE_ATTRIBUTE));
  }
  return NULL;
}

static iq_status *report_missing(const census *state) {
  static const char separator[] = ", ";
  size_t size = 1;
  for (size_t i = 0; i < state->missing_count; i++) {
    size += strlen(separator) + strlen(state->missing[i]);
  }
  char *list = iq_arena_allocate(&state->reader->node_arena, size, 1);
  IQ_TRY_ALLOCATION(list);
  char *end = list;
  for (size_t i = 0; i < state->missing_count; i++) {
    end = stpcpy(stpcpy(end, i ? separator : ""), state->missing[i]);
  }
  return iq_error(IQ_UNSUPPORTED, "the model needs %s not supported: %s",
                  state->missing_count == 1 ? "an operator that is" : "operators that are", list);
}

iq_status *iq_onnx_check_operators(iq_onnx_reader *reader, iq_bytes graph) {
  census state = {reader};
  IQ_TRY(note_nodes(&state, graph, GRAPH_NODE));
  for (size_t i = 0; i < state.function_count; i++) {
    IQ_TRY(note_nodes(&state, state.functions[i], FUNCTION_NODE));
    IQ_TRY(note_subgraphs(&state, state.functions[i], FUNCTION_ATTRIBUTE_PROTO));
  }
  return state.missing_count ? report_missing(&state) : NULL;
}
