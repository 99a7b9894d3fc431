// Shortens chains of Transpose and Reshape, and takes Split apart.
#include "ops/compose.h"
#include "ops/layout/join.h"
#include "ops/support.h"
#include "ops/symbols.h"
#include "passes/quant/quantized.h"
#include "passes/rules.h"

// How many quantization nodes may stand between a Reshape and the product that fixes its width.
enum {
  MOST_CONVERSIONS = 2
};

iq_value *iq_join_transposes(iq_rewriter *rewriter, iq_node *node) {
  const iq_node *first = iq_made_by(iq_operand(node, 0), "Transpose");
  int first_order[IQ_MAX_RANK] = {0};
  int second_order[IQ_MAX_RANK] = {0};
  if (!iq_match_transpose(first, first_order) || !iq_match_transpose(node, second_order)) {
    return NULL;
  }
  size_t rank = (size_t)node->outputs[0]->view.shape.rank;
  int64_t order[IQ_MAX_RANK] = {0};
  for (size_t axis = 0; axis < rank; axis++) {
    order[axis] = first_order[second_order[axis]];
  }
  return iq_emit_reordered(&rewriter->builder, first->inputs[0], order, (int)rank);
}

// Whether a Reshape gives `shape`, which is known to hold as many elements as its input.
static bool reshapes_to(const iq_node *reshape, const iq_shape *shape) {
  const iq_view *list = &reshape->inputs[1]->view;
  const iq_shape *inferred = &reshape->outputs[0]->view.shape;
  bool matches = list->data && inferred->rank == shape->rank;
  for (int axis = 0; matches && axis < shape->rank; axis++) {
    int64_t asked = iq_view_integer(list, axis);
    matches = inferred->dims[axis] == shape->dims[axis] || asked == -1 ||
              (asked != 0 && asked == shape->dims[axis]);
  }
  return matches;
}

// Some exporters join the leading axes, transpose the matrices, and part the leading axes again.
iq_value *iq_unwrap_transpose(iq_rewriter *rewriter, iq_node *node) {
  const iq_node *transpose = iq_made_by(iq_operand(node, 0), "Transpose");
  const iq_node *joining = iq_made_by(iq_operand(transpose, 0), "Reshape");
  int order[IQ_MAX_RANK] = {0};
  if (!iq_node_is(node, "Reshape") || !joining || !iq_match_transpose(transpose, order)) {
    return NULL;
  }
  const iq_shape *joined = &joining->outputs[0]->view.shape;
  iq_shape shape = joining->inputs[0]->view.shape;
  if (joined->rank != 3 || shape.rank < 2 || order[0] != 0 || order[1] != 2) {
    return NULL;
  }
  int64_t *matrix = &shape.dims[shape.rank - 2];
  if (matrix[0] != joined->dims[1] || matrix[1] != joined->dims[2]) {
    return NULL;
  }
  matrix[0] = joined->dims[2];
  matrix[1] = joined->dims[1];
  return reshapes_to(node, &shape) ? iq_emit_transposed(&rewriter->builder, joining->inputs[0])
                                   : NULL;
}

// Whether a Reshape's last size cannot be 1, because it takes in several elements of the input and
// the earlier sizes are no larger than the input's.
static bool joins_last_axes(const iq_graph *graph, const iq_node *reshape) {
  const iq_view *list = &reshape->inputs[1]->view;
  const iq_shape *input = &reshape->inputs[0]->view.shape;
  int last = reshape->outputs[0]->view.shape.rank - 1;
  bool joins = list->data && iq_shape_product(input, last, input->rank) > 1;
  for (int axis = 0; joins && axis < last; axis++) {
    joins = iq_size_absorbs(graph, input->dims[axis], iq_view_integer(list, axis));
  }
  return joins;
}

// The last size that what follows demands of a Reshape's result, or IQ_UNKNOWN.
static int64_t demanded_width(const iq_graph *graph, const iq_node *reshape) {
  const iq_value *value = reshape->outputs[0];
  for (int i = 0; i <= MOST_CONVERSIONS && value->uses && value->uses->index == 0; i++) {
    const iq_node *user = value->uses->node;
    if (iq_node_is(user, "Mul") && user->inputs[1]->constant && joins_last_axes(graph, reshape)) {
      const iq_shape *factors = &user->inputs[1]->view.shape;
      int64_t width = factors->rank > 0 ? factors->dims[factors->rank - 1] : 1;
      return width > 1 ? width : IQ_UNKNOWN;
    }
    if (iq_node_is(user, "MatMul")) {
      const iq_shape *right = &user->inputs[1]->view.shape;
      return right->rank >= 2 && right->dims[right->rank - 2] > 0 ? right->dims[right->rank - 2]
                                                                  : IQ_UNKNOWN;
    }
    if (!iq_is_quantization(user)) {
      break;
    }
    value = user->outputs[0];
  }
  return IQ_UNKNOWN;
}

// Reshapes with a constant list, or returns null if none would do.
static iq_value *emit_fixed_reshape(iq_builder *builder, iq_value *input, const iq_shape *wanted) {
  const iq_shape *own = &input->view.shape;
  int64_t list[IQ_MAX_RANK] = {0};
  int open_count = 0;
  for (int axis = 0; axis < wanted->rank; axis++) {
    int64_t size = wanted->dims[axis];
    if (size == 0) {
      return NULL;
    }
    bool is_own = axis < own->rank && own->dims[axis] == size;
    list[axis] = size > 0 ? size : is_own ? 0 : -1;
    open_count += list[axis] == -1;
  }
  if (open_count > 1) {
    return NULL;
  }
  return iq_emit(builder, "Reshape", input, iq_emit_integers(builder, list, (size_t)wanted->rank));
}

iq_value *iq_fix_reshape(iq_rewriter *rewriter, iq_node *node) {
  iq_shape wanted = node->outputs[0]->view.shape;
  if (!(node->op->flags & IQ_OP_RESHAPES) || wanted.rank < 0) {
    return NULL;
  }
  iq_value *input = node->inputs[0];
  if (input->producer && (input->producer->op->flags & IQ_OP_RESHAPES)) {
    iq_value *direct = emit_fixed_reshape(&rewriter->builder, input->producer->inputs[0], &wanted);
    if (direct) {
      return direct;
    }
  }
  if (!iq_node_is(node, "Reshape") || node->inputs[1]->constant) {
    return NULL;
  }
  if (wanted.rank > 0 && wanted.dims[wanted.rank - 1] < 0) {
    int64_t width = demanded_width(rewriter->builder.graph, node);
    wanted.dims[wanted.rank - 1] = width > 0 ? width : wanted.dims[wanted.rank - 1];
  }
  return emit_fixed_reshape(&rewriter->builder, input, &wanted);
}

iq_value *iq_split_into_slices(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  int axis = 0;
  if (!iq_node_is(node, "Split") || node->outputs[0]->view.shape.rank < 0 ||
      !iq_succeeds(iq_normalize_axis(iq_join_axis(node->attributes),
                                     node->outputs[0]->view.shape.rank, &axis))) {
    return NULL;
  }
  for (size_t i = 0; i < node->output_count; i++) {
    if (node->outputs[i]->view.shape.dims[axis] < 0) {
      return NULL;
    }
  }
  iq_value **parts = iq_rewriter_allocate(rewriter, node->output_count, sizeof *parts);
  if (!parts) {
    return NULL;
  }
  int64_t end = 0;
  for (size_t i = 0; i < node->output_count; i++) {
    int64_t start = end;
    end += node->outputs[i]->view.shape.dims[axis];
    parts[i] = iq_emit_part(builder, node->inputs[0], axis, iq_emit_list(builder, start),
                            iq_emit_list(builder, end));
  }
  return iq_replace_outputs(rewriter, node, parts);
}
