// Shortens the arithmetic on shapes, which runs again for every new shape.
#include "passes/simplify/sizes.h"

#include "ops/compose.h"
#include "ops/infer.h"
#include "passes/match.h"
#include "passes/rules.h"

typedef struct source {
  iq_value *value; // null for a symbol that began as a computed number, which may be negative
  int axis;
} source;

static bool is_gone(const source *found) {
  return found->value && found->value->producer && found->value->producer->removed;
}

static void record(iq_rewriter *rewriter, int64_t symbol, source place) {
  source *found = iq_table_find(&rewriter->sizes, &symbol, sizeof symbol);
  if (found) {
    *found = is_gone(found) && place.value ? place : *found;
    return;
  }
  found = iq_rewriter_allocate(rewriter, 1, sizeof *found);
  void **slot = iq_rewriter_slot(rewriter, &rewriter->sizes, &symbol, sizeof symbol);
  if (found && slot) {
    *found = place;
    *slot = found;
  }
}

void iq_sizes_record(iq_rewriter *rewriter, iq_value *value) {
  const iq_view *view = &value->view;
  for (int axis = 0; axis < view->shape.rank; axis++) {
    if (iq_is_symbol(view->shape.dims[axis])) {
      record(rewriter, view->shape.dims[axis], (source){value, axis});
    }
  }
  for (int64_t i = 0; value->has_symbols && i < iq_view_count(view); i++) {
    if (iq_is_symbol(iq_view_integer(view, i))) {
      record(rewriter, iq_view_integer(view, i), (source){0});
    }
  }
}

// Null for a number, too.
static const source *source_of(const iq_rewriter *rewriter, int64_t symbol) {
  const source *found = iq_table_find(&rewriter->sizes, &symbol, sizeof symbol);
  return found && found->value && !is_gone(found) ? found : NULL;
}

static bool all_have_sources(const iq_rewriter *rewriter, const int64_t *sizes, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    if (iq_is_symbol(sizes[i]) && !source_of(rewriter, sizes[i])) {
      return false;
    }
  }
  return true;
}

// How many of the sizes one constant or one Shape can give, starting with the first.
static int64_t run_length(const iq_rewriter *rewriter, const int64_t *sizes, int64_t count) {
  const source *first = source_of(rewriter, sizes[0]);
  int64_t length = 1;
  for (; length < count; length++) {
    const source *next = source_of(rewriter, sizes[length]);
    bool follows =
        first && next && next->value == first->value && next->axis == first->axis + length;
    if (!follows && (first || next)) {
      break;
    }
  }
  return length;
}

iq_value *iq_emit_sizes(iq_rewriter *rewriter, const int64_t *sizes, int64_t count) {
  iq_builder *builder = &rewriter->builder;
  if (count < 1 || count > IQ_MAX_RANK || !all_have_sources(rewriter, sizes, count)) {
    return NULL;
  }
  iq_value *runs[IQ_MAX_RANK];
  size_t run_count = 0;
  for (int64_t done = 0, length = 0; done < count; done += length) {
    length = run_length(rewriter, sizes + done, count - done);
    const source *from = source_of(rewriter, sizes[done]);
    runs[run_count++] =
        from ? iq_emit_dims(builder, from->value, from->axis, from->axis + (int)length)
             : iq_emit_integers(builder, sizes + done, (size_t)length);
  }
  return run_count == 1 ? runs[0] : iq_emit_joined(builder, (iq_values){runs, run_count}, 0);
}

static bool is_known_list(const iq_value *value) {
  return value->view.data && value->view.shape.rank <= 1 &&
         iq_view_count(&value->view) <= IQ_MAX_RANK;
}

static bool has_known_lists(const iq_node *node) {
  for (size_t i = 0; i < node->input_count; i++) {
    if (!is_known_list(node->inputs[i])) {
      return false;
    }
  }
  return true;
}

static int64_t broadcast_element(const iq_value *list, int64_t index) {
  return iq_view_integer(&list->view, iq_view_count(&list->view) == 1 ? 0 : index);
}

// PyTorch's expand asks which elements of a shape are -1. A size never is.
iq_value *iq_compare_sizes(iq_rewriter *rewriter, iq_node *node) {
  if (!iq_node_is(node, "Equal") || !node->inputs[0]->has_symbols || !node->inputs[1]->constant ||
      !has_known_lists(node)) {
    return NULL;
  }
  bool answers[IQ_MAX_RANK] = {false};
  iq_view result = {IQ_BOOL, node->outputs[0]->view.shape, answers};
  for (int64_t i = 0; i < iq_view_count(&result); i++) {
    int64_t size = broadcast_element(node->inputs[0], i);
    int64_t number = broadcast_element(node->inputs[1], i);
    if (iq_is_symbol(size) && (number >= 0 || !source_of(rewriter, size))) {
      return NULL;
    }
    answers[i] = !iq_is_symbol(size) && size == number;
  }
  return iq_emit_constant(&rewriter->builder, &result);
}

iq_value *iq_select_sizes(iq_rewriter *rewriter, iq_node *node) {
  const iq_view *output = &node->outputs[0]->view;
  if (!iq_node_is(node, "Where") || output->type != IQ_I64 || output->shape.rank != 1 ||
      !node->inputs[0]->constant || !has_known_lists(node)) {
    return NULL;
  }
  int64_t sizes[IQ_MAX_RANK] = {0};
  for (int64_t i = 0; i < iq_view_count(output); i++) {
    sizes[i] = broadcast_element(node->inputs[broadcast_element(node->inputs[0], i) ? 1 : 2], i);
  }
  return iq_emit_sizes(rewriter, sizes, iq_view_count(output));
}

// Whether the node is one that iq_take_earliest_sizes builds, or as cheap.
static bool is_direct(const iq_rewriter *rewriter, const iq_node *node) {
  const iq_view *list = &node->outputs[0]->view;
  bool direct = true;
  if (iq_node_is(node, "Shape")) {
    for (int64_t i = 0; i < iq_view_count(list); i++) {
      const source *from = source_of(rewriter, iq_view_integer(list, i));
      direct = direct && (!from || from->value == node->inputs[0]);
    }
    return direct;
  }
  if (!iq_node_is(node, "Concat") && !iq_node_is(node, "Squeeze")) {
    return false;
  }
  for (size_t i = 0; i < node->input_count; i++) {
    const iq_value *input = node->inputs[i];
    direct = direct && (!input || input->constant || iq_made_by(input, "Shape"));
  }
  return direct;
}

iq_value *iq_take_earliest_sizes(iq_rewriter *rewriter, iq_node *node) {
  const iq_value *list = node->outputs[0];
  if (node->output_count > 1 || !list->has_symbols || !is_known_list(list) ||
      is_direct(rewriter, node)) {
    return NULL;
  }
  iq_value *sizes = iq_emit_sizes(rewriter, list->view.data, iq_view_count(&list->view));
  return sizes && list->view.shape.rank == 0 ? iq_emit(&rewriter->builder, "Squeeze", sizes)
                                             : sizes;
}

// The i64 list of sizes that the value is an i32 copy of, or null.
static iq_value *under_narrowing(const iq_value *value) {
  iq_value *wide = iq_operand(iq_made_by(value, "Cast"), 0);
  return wide && wide->has_symbols && value->view.type == IQ_I32 ? wide : NULL;
}

static bool is_moved(const iq_node *node, size_t index) {
  return node->inputs[index] && iq_op_moves_input(node->op, index);
}

static iq_value *emit_wide_copy(iq_rewriter *rewriter, const iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_value **inputs = iq_rewriter_allocate(rewriter, node->input_count, sizeof *inputs);
  for (size_t i = 0; inputs && i < node->input_count; i++) {
    iq_value *input = node->inputs[i];
    inputs[i] = !is_moved(node, i) ? input
                : input->constant  ? iq_emit_cast(builder, input, IQ_I64)
                                   : under_narrowing(input);
  }
  return inputs ? iq_emit_with(builder, node->op->name, (iq_values){inputs, node->input_count},
                               node->attributes)
                : iq_builder_fail(builder, NULL);
}

// IR from PyTorch keeps shapes in i32, which holds no symbols. So the cast moves down until it
// meets its inverse.
iq_value *iq_widen_sizes(iq_rewriter *rewriter, iq_node *node) {
  const iq_view *output = &node->outputs[0]->view;
  if (iq_node_is(node, "Cast") && output->type == IQ_I64) {
    return under_narrowing(node->inputs[0]);
  }
  if (!(node->op->flags & IQ_OP_MOVES_ELEMENTS) || output->type != IQ_I32 ||
      node->output_count > 1 || iq_view_count(output) < 0 || iq_view_count(output) > IQ_MAX_RANK) {
    return NULL;
  }
  bool has_sizes = false;
  for (size_t i = 0; i < node->input_count; i++) {
    if (is_moved(node, i) && !node->inputs[i]->constant) {
      if (!under_narrowing(node->inputs[i])) {
        return NULL;
      }
      has_sizes = true;
    }
  }
  return has_sizes ? iq_emit_cast(&rewriter->builder, emit_wide_copy(rewriter, node), IQ_I32)
                   : NULL;
}
