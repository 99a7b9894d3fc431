// Nodes whose expansion depends on a rank that is known only in a run. Such a node becomes a tree
// of Ifs that finds the rank, with the expansion for one rank in each leaf.
#include "formats/onnx/control/control.h"

enum {
  // How far up to look for a node that fixes a rank.
  MOST_STEPS = 16,
  // What a branch counts for against the limit on expansion. Each operand of unknown rank
  // multiplies their number.
  BRANCH_BYTES = 16 << 10
};

// The ranks that are left for one input of a node.
typedef struct search {
  iq_onnx_scope scope;
  iq_onnx_emitter *emit;
  iq_onnx_node node;
  size_t input;
  int lowest;
  int highest;
  iq_status **first_failure;
} search;

// Emitters edit the inputs and the attributes. The outputs stay shared.
static iq_status *copy_node(iq_arena *arena, const iq_onnx_node *node, iq_onnx_node *out_copy) {
  *out_copy = *node;
  out_copy->inputs =
      iq_arena_allocate(arena, node->input_count + IQ_ONNX_SPARE_INPUTS, sizeof *node->inputs);
  out_copy->attributes = iq_arena_allocate(arena, node->attribute_count + IQ_ONNX_SPARE_ATTRIBUTES,
                                           sizeof *node->attributes);
  IQ_TRY_ALLOCATION(out_copy->inputs && out_copy->attributes);
  memcpy(out_copy->inputs, node->inputs, node->input_count * sizeof *node->inputs);
  memcpy(out_copy->attributes, node->attributes, node->attribute_count * sizeof *node->attributes);
  return NULL;
}

static const iq_value *first_of_unknown_rank(iq_value *const *values, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (values[i] && values[i]->view.shape.rank < 0) {
      return values[i];
    }
  }
  return NULL;
}

// The input of the node because of which the value's rank is unknown, or else the input count.
static size_t find_cause(const iq_onnx_node *node, const iq_value *value) {
  while (value) {
    for (size_t i = 0; i < node->input_count; i++) {
      if (node->inputs[i] == value) {
        return i;
      }
    }
    const iq_node *producer = value->producer;
    value = producer ? first_of_unknown_rank(producer->inputs, producer->input_count) : NULL;
  }
  return node->input_count;
}

// The rank that a value has in any run that gets as far, or a negative number.
static int64_t implied_rank(const iq_value *value) {
  for (int step = 0; step < MOST_STEPS && value->view.shape.rank < 0 && value->producer; step++) {
    const iq_node *node = value->producer;
    if (iq_node_is(node, "Reshape") || iq_node_is(node, "Flatten")) {
      return node->input_count > 1 ? iq_view_count(&node->inputs[1]->view) : 2;
    }
    if (iq_node_is(node, "Conv") || iq_node_is(node, "ConvTranspose")) {
      value = node->inputs[1];
    } else if ((node->op->flags & IQ_OP_ELEMENTWISE) && node->input_count == 1) {
      value = node->inputs[0];
    } else {
      break;
    }
  }
  return value->view.shape.rank;
}

iq_value *iq_onnx_assume_rank(iq_builder *builder, iq_value *value, int rank) {
  if (value->view.shape.rank >= 0) {
    return value;
  }
  return iq_emit_with(builder, "inferq.WithRank", IQ_VALUES(value),
                      IQ_ATTRIBUTES(IQ_INT("rank", rank)));
}

// A rank that the operator does not support is an error only in a run that has it.
static iq_status *emit_leaf(search *leaf) {
  iq_builder *builder = &leaf->scope.reader->builder;
  iq_value *open = leaf->node.inputs[leaf->input];
  iq_value *ranked = iq_onnx_assume_rank(builder, open, leaf->lowest);
  for (size_t i = 0; i < leaf->node.input_count; i++) {
    leaf->node.inputs[i] = leaf->node.inputs[i] == open ? ranked : leaf->node.inputs[i];
  }
  iq_onnx_emit_for_any_rank(&leaf->scope, leaf->emit, &leaf->node);
  iq_status *status = iq_builder_take_status(builder);
  if (!status || iq_status_code(status) == IQ_OUT_OF_MEMORY) {
    return status;
  }
  iq_status *waiting = iq_error(IQ_INVALID_ARGUMENT, "%s", iq_status_message(status));
  if (*leaf->first_failure) {
    iq_status_free(status);
  } else {
    *leaf->first_failure = status;
  }
  return waiting;
}

static int middle_of(const search *state) {
  return (state->lowest + state->highest) / 2;
}

static iq_status *emit_tree(search *state);

static iq_status *fill_half(void *context, bool is_lower, iq_onnx_level *level,
                            iq_value_list *outputs) {
  const search *whole = context;
  iq_onnx_reader *reader = whole->scope.reader;
  search half = *whole;
  half.scope.level = level;
  half.lowest = is_lower ? whole->lowest : middle_of(whole) + 1;
  half.highest = is_lower ? middle_of(whole) : whole->highest;
  IQ_TRY(iq_onnx_spend(reader, BRANCH_BYTES));
  IQ_TRY(copy_node(&reader->node_arena, &whole->node, &half.node));
  for (size_t i = 0; i < half.node.input_count; i++) {
    iq_value *outer = whole->node.inputs[i];
    half.node.inputs[i] = outer ? iq_onnx_capture(reader, level, outer) : NULL;
    IQ_TRY(outer && !half.node.inputs[i] ? iq_out_of_memory() : NULL);
  }
  reader->builder.graph = level->graph;
  iq_status *status = emit_tree(&half);
  reader->builder.graph = whole->scope.level->graph;
  IQ_TRY(status);
  iq_onnx_extend(reader, outputs, half.node.outputs, half.node.output_count);
  return iq_builder_take_status(&reader->builder);
}

static iq_status *emit_tree(search *state) {
  iq_onnx_reader *reader = state->scope.reader;
  iq_builder *builder = &reader->builder;
  if (state->lowest == state->highest) {
    return emit_leaf(state);
  }
  iq_value *sizes = iq_emit(builder, "Shape", state->node.inputs[state->input]);
  iq_value *is_lower = iq_emit(builder, "LessOrEqual", iq_emit(builder, "Size", sizes),
                               iq_emit_scalar(builder, IQ_I64, middle_of(state)));
  iq_onnx_branches branches = {reader, state->scope.level, fill_half, state};
  return iq_onnx_emit_branches(branches, is_lower, &state->node);
}

static iq_status *emit_for_each_rank(search state, iq_rank_demand demand) {
  iq_value *input = iq_onnx_unwrap(&state.scope.reader->builder, state.node.inputs[state.input]);
  state.node.inputs[state.input] = input;
  int64_t implied = implied_rank(input);
  bool is_implied = implied >= 0 && implied <= IQ_MAX_RANK;
  state.lowest = is_implied ? (int)implied : demand.value == input ? demand.lowest : 0;
  state.highest = is_implied ? (int)implied : demand.value == input ? demand.highest : IQ_MAX_RANK;
  state.highest = state.highest < IQ_MAX_RANK ? state.highest : IQ_MAX_RANK;
  iq_status *first_failure = NULL;
  state.first_failure = &first_failure;
  iq_status *status = emit_tree(&state);
  // If no rank will do, one rank's own error says why best.
  bool is_hopeless = first_failure && iq_status_code(status) == IQ_INVALID_ARGUMENT;
  iq_status_free(is_hopeless ? status : first_failure);
  return is_hopeless ? first_failure : status;
}

void iq_onnx_emit_for_any_rank(const iq_onnx_scope *scope, iq_onnx_emitter *emit,
                               iq_onnx_node *node) {
  iq_builder *builder = &scope->reader->builder;
  if (builder->status || !first_of_unknown_rank(node->inputs, node->input_count)) {
    emit(builder, scope->opset, node);
    return;
  }
  search state = {*scope, emit};
  builder->status = copy_node(&scope->reader->node_arena, node, &state.node);
  builder->demand = (iq_rank_demand){0};
  emit(builder, scope->opset, node);
  state.input = find_cause(&state.node, builder->demand.value);
  if (builder->demand.value && state.input < state.node.input_count) {
    iq_status_free(iq_builder_take_status(builder));
    iq_status *status = emit_for_each_rank(state, builder->demand);
    builder->status = status;
  }
}
