// Adds the nodes of a graph or a function, in an order that can run.
#include "formats/onnx/scope.h"
#include "ops/control/control.h"
#include "ops/registry.h"

// What a node counts for against the limit on expansion, however short its message is.
enum {
  NODE_BYTES = 256
};

typedef struct iq_onnx_pending {
  iq_bytes message;
  iq_bytes unvisited;             // the part of the message whose inputs are still to be looked at
  struct iq_onnx_pending *waiter; // the node below this one on the search's stack
  bool is_started;
} pending_node;

// Unnamed outputs at the end are not asked for, except where their number has a meaning.
static size_t count_outputs(iq_bytes message, const char *op_name) {
  size_t count = 0;
  size_t wanted = 0;
  for (iq_bytes name; iq_wire_next_bytes(&message, NODE_OUTPUT, &name);) {
    count++;
    wanted = name.size ? count : wanted;
  }
  const iq_op *op = wanted < count ? iq_op_find(op_name) : NULL;
  return op && op->max_outputs == IQ_ANY_COUNT ? count : wanted;
}

static iq_status *read_operands(iq_onnx_scope *scope, iq_bytes message, iq_onnx_node *node) {
  iq_onnx_reader *reader = scope->reader;
  IQ_TRY(reader->depth > 1 ? iq_onnx_spend(reader, NODE_BYTES) : NULL);
  size_t input_room = iq_wire_count(message, NODE_INPUT) + IQ_ONNX_SPARE_INPUTS;
  node->output_count = count_outputs(message, node->op_name);
  node->inputs = iq_arena_allocate(&reader->node_arena, input_room, sizeof *node->inputs);
  node->outputs = iq_arena_allocate(&reader->node_arena, node->output_count, sizeof *node->outputs);
  IQ_TRY_ALLOCATION(node->inputs && node->outputs);
  for (iq_bytes name; iq_wire_next_bytes(&message, NODE_INPUT, &name); node->input_count++) {
    IQ_TRY(name.size ? iq_onnx_resolve(scope, name, &node->inputs[node->input_count]) : NULL);
  }
  return NULL;
}

// Leaves the errors of plain operators in the builder, since they name the node themselves.
static iq_status *emit_node(iq_onnx_scope *scope, iq_bytes message, iq_onnx_node *node) {
  iq_bytes *function = NULL;
  IQ_TRY(read_operands(scope, message, node));
  IQ_TRY(iq_onnx_find_function(scope->reader, message, &function));
  if (function) {
    return iq_onnx_inline(scope, message, *function, node);
  }
  if (scope->opset == 0 && iq_onnx_is_own_domain(iq_wire_bytes(message, NODE_DOMAIN))) {
    return iq_error(IQ_INVALID_MODEL, "the model names no opset for it; it may be truncated");
  }
  IQ_TRY(iq_onnx_read_attributes(scope, message, node));
  iq_onnx_control *control = iq_onnx_find_control(node->op_name);
  if (control) {
    return control(scope, message, node);
  }
  iq_onnx_move_attributes(&scope->reader->builder, scope->opset, node);
  iq_onnx_emit_for_any_rank(scope, iq_onnx_emit_any, node);
  return NULL;
}

// A node without a name goes by its first output's.
static iq_bytes node_name(iq_bytes message) {
  iq_bytes name = iq_wire_bytes(message, NODE_NAME);
  if (name.size == 0) {
    iq_wire_next_bytes(&message, NODE_OUTPUT, &name);
  }
  return name;
}

static iq_status *add_node(iq_onnx_scope *scope, iq_bytes message) {
  iq_builder *builder = &scope->reader->builder;
  iq_arena *arena = &scope->reader->node_arena;
  iq_arena_reset(arena);
  builder->name = iq_onnx_text(arena, node_name(message));
  iq_onnx_node node = {iq_onnx_operator_name(arena, iq_wire_bytes(message, NODE_DOMAIN),
                                             iq_wire_bytes(message, NODE_OP_TYPE))};
  IQ_TRY_ALLOCATION(builder->name && node.op_name);
  iq_status *status = emit_node(scope, message, &node);
  if (status) {
    iq_status_free(iq_builder_take_status(builder));
    return iq_status_annotate(status, "node \"%s\" (%s)", builder->name, node.op_name);
  }
  IQ_TRY(iq_builder_take_status(builder));
  iq_value **output = node.outputs;
  for (iq_bytes name; iq_wire_next_bytes(&message, NODE_OUTPUT, &name); output++) {
    if (name.size) {
      iq_onnx_find(scope, name)->value = *output;
    }
  }
  return NULL;
}

// Adds a node after all that it depends on, with a stack of its own so that any depth is safe.
// A cycle shows as an input whose producer has started but has no value.
static iq_status *add_with_producers(iq_onnx_scope *scope, pending_node *node) {
  while (node) {
    node->is_started = true;
    iq_bytes name;
    if (iq_wire_next_bytes(&node->unvisited, NODE_INPUT, &name)) {
      const iq_onnx_definition *input = iq_onnx_find(scope, name);
      if (input && input->producer && !input->producer->is_started) {
        input->producer->waiter = node;
        node = input->producer;
      }
    } else {
      IQ_TRY(add_node(scope, node->message));
      node = node->waiter;
    }
  }
  return NULL;
}

// Another node may be half read, so this sets aside what belongs to it.
static iq_status *add_nested(iq_onnx_scope *scope, pending_node *nodes, size_t count) {
  iq_onnx_reader *reader = scope->reader;
  if (reader->depth > IQ_MAX_NESTING) {
    return iq_error(IQ_UNSUPPORTED,
                    "subgraphs and calls are nested more than %d deep, or a function calls itself",
                    IQ_MAX_NESTING);
  }
  iq_builder builder = reader->builder;
  iq_arena node_arena = reader->node_arena;
  reader->builder = (iq_builder){scope->level->graph};
  reader->node_arena = (iq_arena){0};
  reader->depth++;
  iq_status *status = NULL;
  for (size_t i = 0; !status && i < count; i++) {
    status = nodes[i].is_started ? NULL : add_with_producers(scope, &nodes[i]);
  }
  reader->depth--;
  iq_arena_free(&reader->node_arena);
  reader->node_arena = node_arena;
  reader->builder = builder;
  return status;
}

iq_status *iq_onnx_add_early(iq_onnx_scope *scope, pending_node *node) {
  return node->is_started ? NULL : add_nested(scope, node, 1);
}

iq_status *iq_onnx_add_nodes(iq_onnx_scope *scope, iq_bytes graph, uint32_t field) {
  size_t count = iq_wire_count(graph, field);
  pending_node *nodes = iq_arena_allocate(&scope->reader->arena, count, sizeof *nodes);
  IQ_TRY_ALLOCATION(nodes);
  pending_node *node = nodes;
  for (iq_bytes message; iq_wire_next_bytes(&graph, field, &message); node++) {
    *node = (pending_node){message, message};
    for (iq_bytes name; iq_wire_next_bytes(&message, NODE_OUTPUT, &name);) {
      IQ_TRY(name.size ? iq_onnx_define(scope, name, (iq_onnx_definition){.producer = node})
                       : NULL);
    }
  }
  return add_nested(scope, nodes, count);
}
