// Undoes the broadcasting of attention's mask, which attention does for itself at no cost.
#include "base/sizes.h"
#include "ops/symbols.h"
#include "passes/match.h"
#include "passes/rules.h"
#include "passes/simplify/sizes.h"

enum {
  MASK = 3, // these two are inputs of inferq.Attention
  KEPT = 4,
  MOST_VISITS = 64, // for each attention; exporters build a mask from about twenty values
  MOST_RESHAPES = 4
};

// These broadcast every operand, so they give the same elements from narrower ones.
static const char *const broadcasting[] = {"Add", "And", "Cast", "Equal", "Mul",
                                           "Not", "Or",  "Sub",  "Where"};

typedef struct narrowing {
  iq_rewriter *rewriter;
  const iq_shape *queries;
  int visits;
} narrowing;

// Whether the scores have this size at the axis even if the mask does not.
static bool is_implied(const narrowing *state, const iq_shape *shape, int axis) {
  int back = shape->rank - axis;
  int64_t size = state->queries->dims[state->queries->rank - back];
  return back <= 2 || iq_size_absorbs(state->rewriter->builder.graph, size, shape->dims[axis]);
}

static bool is_all_implied(const narrowing *state, const iq_shape *shape) {
  bool implied = true;
  for (int axis = 0; axis < shape->rank; axis++) {
    implied = implied && is_implied(state, shape, axis);
  }
  return implied;
}

// PyTorch writes "every query attends" as positions >= 0.
static bool is_always_true(const iq_value *value) {
  const iq_node *comparison = iq_made_by(value, "GreaterOrEqual");
  if (!iq_scalar_is(iq_operand(comparison, 1), 0)) {
    return false;
  }
  const iq_node *node = iq_operand(comparison, 0)->producer;
  for (int i = 0; i < MOST_RESHAPES && node && (node->op->flags & IQ_OP_RESHAPES); i++) {
    node = node->inputs[0]->producer;
  }
  return iq_node_is(node, "Range") && iq_scalar_is(iq_operand(node, 0), 0) &&
         iq_scalar_is(iq_operand(node, 2), 1);
}

static iq_value *narrow(narrowing *state, iq_value *value);

static iq_value *narrow_expansion(narrowing *state, const iq_node *expand) {
  const iq_view *list = &expand->inputs[1]->view;
  iq_shape target = {(int)iq_view_count(list)};
  if (!list->data) {
    return expand->outputs[0];
  }
  bool shrinks = false;
  for (int axis = 0; axis < target.rank; axis++) {
    target.dims[axis] = iq_view_integer(list, axis);
    if (target.dims[axis] != 1 && is_implied(state, &target, axis)) {
      target.dims[axis] = 1;
      shrinks = true;
    }
  }
  if (is_all_implied(state, &target)) {
    return narrow(state, expand->inputs[0]);
  }
  iq_value *sizes = shrinks ? iq_emit_sizes(state->rewriter, target.dims, target.rank) : NULL;
  return sizes
             ? iq_emit(&state->rewriter->builder, "Expand", narrow(state, expand->inputs[0]), sizes)
             : expand->outputs[0];
}

static iq_value *narrow_operands(narrowing *state, const iq_node *node) {
  iq_value *inputs[3] = {NULL};
  bool changed = false;
  for (size_t i = 0; i < node->input_count; i++) {
    inputs[i] = narrow(state, node->inputs[i]);
    changed = changed || inputs[i] != node->inputs[i];
  }
  return changed ? iq_emit_with(&state->rewriter->builder, node->op->name,
                                (iq_values){inputs, node->input_count}, node->attributes)
                 : node->outputs[0];
}

// A value that is the same once both are broadcast against the scores.
static iq_value *narrow(narrowing *state, iq_value *value) {
  const iq_view *view = &value->view;
  double number = 0;
  if (++state->visits > MOST_VISITS || iq_view_count(view) == 1) {
    return value;
  }
  if (is_all_implied(state, &view->shape)) {
    if (iq_is_uniform(value, &number)) {
      return iq_emit_constant(&state->rewriter->builder, &(iq_view){view->type, {0}, view->data});
    }
    if (is_always_true(value)) {
      return iq_emit_scalar(&state->rewriter->builder, IQ_BOOL, 1);
    }
  }
  if (iq_made_by(value, "Expand")) {
    return narrow_expansion(state, value->producer);
  }
  for (size_t i = 0; i < IQ_COUNT_OF(broadcasting); i++) {
    if (iq_made_by(value, broadcasting[i])) {
      return narrow_operands(state, value->producer);
    }
  }
  return value;
}

static iq_value *narrow_input(iq_rewriter *rewriter, iq_node *node, size_t index, double neutral) {
  iq_value *mask = iq_node_input(node, index);
  if (!mask || mask->view.shape.rank < 0 ||
      mask->view.shape.rank > node->inputs[0]->view.shape.rank) {
    return NULL;
  }
  narrowing state = {rewriter, &node->inputs[0]->view.shape};
  iq_value *narrowed = iq_scalar_is(mask, neutral) ? NULL : narrow(&state, mask);
  return narrowed == mask ? NULL : iq_emit_copy(rewriter, node, index, narrowed);
}

iq_value *iq_narrow_mask(iq_rewriter *rewriter, iq_node *node) {
  if (!iq_node_is(node, "inferq.Attention")) {
    return NULL;
  }
  iq_value *result = narrow_input(rewriter, node, MASK, 0);
  return result ? result : narrow_input(rewriter, node, KEPT, 1);
}
