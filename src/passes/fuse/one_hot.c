// A product of one-hot rows and a table is a Gather of the table's rows.
#include <math.h>

#include "base/sizes.h"
#include "passes/match.h"
#include "passes/rules.h"

// The integers that Equal compares with 0, 1, 2 and so on up to `count`, along a last axis that is
// 1 in them. Null if the value is anything else.
static iq_value *match_one_hot(const iq_value *rows, int64_t count) {
  const iq_node *equal = iq_made_by(iq_operand(iq_made_by(rows, "Cast"), 0), "Equal");
  if (!equal) {
    return NULL;
  }
  size_t side = equal->inputs[0]->constant != NULL;
  iq_value *indices = equal->inputs[side];
  const iq_value *numbers = equal->inputs[!side];
  const iq_shape *shape = &indices->view.shape;
  bool matches = numbers->constant && iq_view_count(&numbers->view) == count &&
                 (indices->view.type == IQ_I32 || indices->view.type == IQ_I64) &&
                 shape->rank >= iq_max(numbers->view.shape.rank, 1) &&
                 shape->dims[shape->rank - 1] == 1 &&
                 rows->view.shape.dims[shape->rank - 1] == count;
  for (int64_t i = 0; matches && i < count; i++) {
    matches = iq_view_integer(&numbers->view, i) == i;
  }
  return matches ? indices : NULL;
}

static bool is_finite(const iq_view *floats) {
  bool finite = true;
  for (int64_t i = 0, count = iq_view_count(floats); i < count; i++) {
    finite &= isfinite(((const float *)floats->data)[i]) != 0;
  }
  return finite;
}

// An index that is out of range takes a row of zeros at one end of the table or the other.
iq_value *iq_gather_one_hot(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_value *table = iq_node_is(node, "MatMul") && iq_gives_floats(node) ? node->inputs[1] : NULL;
  if (!table || !table->constant || table->view.shape.rank != 2) {
    return NULL;
  }
  int64_t count = table->view.shape.dims[0];
  iq_value *indices = match_one_hot(node->inputs[0], count);
  if (!indices || count >= INT32_MAX || !iq_rewriter_spend(rewriter, iq_view_bytes(&table->view)) ||
      !is_finite(&table->view)) {
    return NULL;
  }
  iq_type type = indices->view.type;
  indices = iq_emit(builder, "Squeeze", indices, iq_emit_list(builder, -1));
  indices = iq_emit(builder, "Clip", indices, iq_emit_scalar(builder, type, -1),
                    iq_emit_scalar(builder, type, (double)count));
  // The index -1 counts from the end, so one row serves both.
  table = iq_emit(builder, "Pad", table, iq_emit_list(builder, 0, 0, 1, 0));
  return iq_emit(builder, "Gather", table, indices);
}
