#include "passes/independence/lists.h"

#include "ops/layout/layout.h"
#include "passes/independence/axes.h"
#include "passes/match.h"

// Appends `count` of the operand's elements, from `start` on.
static bool take(const iq_independence *analysis, const iq_value *operand, int64_t start,
                 int64_t count, iq_extent **next) {
  const iq_extent *elements = facts_of(analysis, operand)->elements;
  if (!elements || start < 0 || start + count > list_length(operand)) {
    return false;
  }
  memcpy(*next, elements + start, (size_t)count * sizeof *elements);
  *next += count;
  return true;
}

static bool slice_list(const iq_independence *analysis, const iq_node *node, iq_extent *next) {
  iq_node_call storage;
  int64_t starts[IQ_MAX_RANK];
  int64_t steps[IQ_MAX_RANK];
  iq_shape shape;
  bool is_taken = list_length(node->inputs[0]) > 0;
  for (size_t i = 1; i < node->input_count; i++) {
    is_taken = is_taken && is_plain_list(node->inputs[i]);
  }
  is_taken =
      is_taken && iq_succeeds(iq_slice_resolve(iq_call_of(node, &storage), starts, steps, &shape));
  for (int i = 0; is_taken && i < list_length(node->outputs[0]); i++) {
    is_taken = take(analysis, node->inputs[0], starts[0] + i * steps[0], 1, &next);
  }
  return is_taken;
}

bool iq_compares_with_negatives(const iq_independence *analysis, const iq_node *node) {
  double number = 0;
  if (!iq_node_is(node, "Equal") || !facts_of(analysis, node->inputs[0])->elements ||
      !iq_is_uniform(node->inputs[1], &number) || number >= 0) {
    return false;
  }
  // A product may have a negative factor.
  const iq_extent *elements = facts_of(analysis, node->inputs[0])->elements;
  bool are_sizes = true;
  for (int i = 0; i < list_length(node->inputs[0]); i++) {
    are_sizes = are_sizes && (elements[i].count == 1 || !iq_extent_is_followed(&elements[i]));
  }
  return are_sizes;
}

// What is followed passes a Where that replaces negative elements. The rest stays as inferred.
static bool select_list(const iq_independence *analysis, const iq_node *node, iq_extent *list) {
  const iq_node *test = node->inputs[0]->producer;
  const iq_extent *given = facts_of(analysis, node->inputs[2])->elements;
  const int count = list_length(node->outputs[0]);
  double negative = 0;
  double other = 0;
  if (!iq_compares_with_negatives(analysis, test) || test->inputs[0] != node->inputs[2] || !given ||
      list_length(node->inputs[2]) != count || !iq_is_uniform(node->inputs[1], &other) ||
      !iq_is_uniform(test->inputs[1], &negative)) {
    return false;
  }
  for (int i = 0; i < count; i++) {
    const bool is_unknown = !iq_extent_is_followed(&given[i]) && given[i].count > 0 &&
                            (given[i].count > 1 || iq_is_symbol(given[i].factors[0]));
    list[i] = is_unknown ? facts_of(analysis, node->outputs[0])->elements[i]
              : iq_extent_is(&given[i], (int64_t)negative) ? iq_extent_of((int64_t)other)
                                                           : given[i];
  }
  return true;
}

static bool multiply_list(const iq_independence *analysis, const iq_node *node,
                          iq_extent *product) {
  const iq_extent *factors = facts_of(analysis, node->inputs[0])->elements;
  bool fits = factors && list_length(node->outputs[0]) == 1;
  *product = iq_extent_of(1);
  for (int i = 0; fits && i < list_length(node->inputs[0]); i++) {
    fits = iq_extent_multiply(product, &factors[i]);
  }
  return fits;
}

bool iq_compute_list(const iq_independence *analysis, const iq_node *node, iq_extent *list) {
  const int count = list_length(node->outputs[0]);
  const iq_value *first = node->inputs[0];
  bool is_known = true;
  if (iq_node_is(node, "Shape")) {
    memcpy(list, facts_of(analysis, first)->dims + iq_shape_start(node), count * sizeof *list);
  } else if (iq_node_is(node, "Concat")) {
    for (size_t i = 0; is_known && i < node->input_count; i++) {
      const int64_t length = iq_view_count(&node->inputs[i]->view);
      is_known = length == 0 || (length > 0 && take(analysis, node->inputs[i], 0, length, &list));
    }
  } else if (iq_node_is(node, "Gather")) {
    is_known = is_plain_list(node->inputs[1]) && list_length(first) > 0;
    for (int i = 0; is_known && i < count; i++) {
      const int64_t index = iq_view_integer(&node->inputs[1]->view, i);
      is_known = take(analysis, first, index < 0 ? index + list_length(first) : index, 1, &list);
    }
  } else if (iq_node_is(node, "Mul")) {
    const iq_extent *inner = only_element(analysis, node->inputs[1]);
    iq_extent *next = list;
    is_known = count == 1 && inner && take(analysis, first, 0, 1, &next) &&
               iq_extent_multiply(list, inner);
  } else if (iq_node_is(node, "ReduceProd")) {
    is_known = multiply_list(analysis, node, list);
  } else if (iq_node_is(node, "Where")) {
    is_known = select_list(analysis, node, list);
  } else if (iq_node_is(node, "Slice")) {
    is_known = slice_list(analysis, node, list);
  } else {
    is_known = ((node->op->flags & IQ_OP_RESHAPES) || iq_node_is(node, "Cast")) &&
               take(analysis, first, 0, count, &list);
  }
  return is_known;
}
