#include "passes/batching/single.h"

#include "ops/compose.h"
#include "ops/layout/index.h"
#include "ops/layout/join.h"
#include "passes/independence/axes.h"
#include "passes/match.h"
#include "passes/rules.h"

enum {
  MOST_COPYING_STEPS = 4
};

// Looks through changes of shape, and with `may_repeat` through Expand.
static const iq_value *original_of(const iq_value *value, bool may_repeat) {
  for (int i = 0; i < MOST_COPYING_STEPS && value->producer; i++) {
    const iq_node *node = value->producer;
    const bool copies =
        (node->op->flags & IQ_OP_RESHAPES) || (may_repeat && iq_node_is(node, "Expand"));
    value = copies ? node->inputs[0] : value;
  }
  return value;
}

static bool is_zeros(const iq_value *value) {
  double number = 0;
  return iq_is_uniform(original_of(value, true), &number) && number == 0;
}

// Exporters index a mask by item * length + position, or by pairs of the two, and the item is 0.
static iq_value *drop_item_index(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  const iq_view *result = &node->outputs[0]->view;
  if (iq_node_is(node, "Mul") && !iq_type_is_float(result->type) && iq_view_count(result) == 1 &&
      (is_zeros(node->inputs[0]) || is_zeros(node->inputs[1]))) {
    return iq_emit_constant(builder, &(iq_view){result->type, result->shape, &(int64_t){0}});
  }
  const iq_node *pairs = iq_made_by(iq_operand(node, 1), "Concat");
  if (!iq_node_is(node, "GatherND") || !pairs || !iq_node_has_ranks(node) ||
      !iq_node_has_ranks(pairs)) {
    return NULL;
  }
  const iq_shape *data = &node->inputs[0]->view.shape;
  const iq_shape *indices = &node->inputs[1]->view.shape;
  const int last = indices->rank - 1;
  const int64_t axis = iq_join_axis(pairs->attributes);
  if (data->rank != 2 || data->dims[0] != 1 ||
      iq_attribute_int(node->attributes, "batch_dims", 0) || pairs->input_count != 2 ||
      (axis != -1 && axis != last) || indices->dims[last] != 2 ||
      pairs->inputs[0]->view.shape.dims[last] != 1 || !is_zeros(pairs->inputs[0])) {
    return NULL;
  }
  iq_value *row = iq_emit(builder, "Squeeze", node->inputs[0], iq_emit_list(builder, 0));
  iq_value *positions = iq_emit(builder, "Squeeze", pairs->inputs[1], iq_emit_list(builder, last));
  return iq_emit_gather(builder, row, positions, 0);
}

// Whether tuples of `depth` indices name every place along so many axes, in order.
static bool names_all(const iq_value *indices, const int64_t *dims, int64_t depth) {
  const iq_node *range = iq_made_by(original_of(indices, false), "Range");
  if (range) {
    const iq_value *end = range->inputs[1];
    return depth == 1 && iq_scalar_is(range->inputs[0], 0) && iq_scalar_is(range->inputs[2], 1) &&
           end->has_symbols && iq_view_integer(&end->view, 0) == dims[0];
  }
  int64_t places = 1;
  for (int axis = 0; axis < depth; axis++) {
    places = dims[axis] > 0 ? places * dims[axis] : 0;
  }
  bool names = indices->constant && places > 0 && iq_view_count(&indices->view) == places * depth;
  for (int64_t place = 0; names && place < places; place++) {
    for (int64_t axis = depth - 1, rest = place; axis >= 0; rest /= dims[axis--]) {
      names = names && iq_view_integer(&indices->view, place * depth + axis) == rest % dims[axis];
    }
  }
  return names;
}

static iq_value *reshape_in_place_of_gathering(iq_rewriter *rewriter, iq_node *node) {
  const bool by_tuples = iq_node_is(node, "GatherND");
  if ((!by_tuples && !iq_node_is(node, "Gather")) || !iq_node_has_ranks(node) ||
      iq_attribute_int(node->attributes, "batch_dims", 0)) {
    return NULL;
  }
  const iq_shape *data = &node->inputs[0]->view.shape;
  const iq_shape *indices = &node->inputs[1]->view.shape;
  const int64_t first =
      by_tuples ? 0 : (iq_gather_axis(node->attributes) + data->rank) % data->rank;
  const int64_t depth = by_tuples ? indices->dims[indices->rank - 1] : 1;
  iq_shape shape = node->outputs[0]->view.shape;
  int open_count = 0;
  for (int axis = 0; axis < shape.rank; axis++) {
    open_count += shape.dims[axis] < 0 ? 1 : shape.dims[axis] == 0 ? 2 : 0;
    shape.dims[axis] = shape.dims[axis] < 0 ? -1 : shape.dims[axis];
  }
  iq_builder *builder = &rewriter->builder;
  return open_count <= 1 && depth > 0 && names_all(node->inputs[1], data->dims + first, depth)
             ? iq_emit(builder, "Reshape", node->inputs[0],
                       iq_emit_integers(builder, shape.dims, (size_t)shape.rank))
             : NULL;
}

iq_status *iq_simplify_single_item(iq_graph *graph) {
  static iq_rule *const rules[] = {iq_fold_constants,
                                   iq_remove_no_op,
                                   iq_compare_sizes,
                                   iq_select_sizes,
                                   drop_item_index,
                                   reshape_in_place_of_gathering,
                                   NULL};
  int64_t budget = IQ_SWEEP_ALLOWANCE;
  return iq_sweep(graph, rules, &budget, NULL);
}
