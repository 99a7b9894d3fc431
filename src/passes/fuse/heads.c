// Lets the query heads of a group read the same keys and values, instead of a copy each.
#include "ops/compose.h"
#include "passes/decoder/cached_attention.h"
#include "passes/match.h"
#include "passes/rules.h"

// What a value of [batch, groups * copies, length, size] repeats: [batch, groups, 1, length, size].
static iq_value *match_repeats(const iq_value *value) {
  const iq_node *expand = iq_made_by(iq_operand(iq_made_by(value, "Reshape"), 0), "Expand");
  if (!expand) {
    return NULL;
  }
  const iq_shape *own = &expand->inputs[0]->view.shape;
  const iq_shape *expanded = &expand->outputs[0]->view.shape;
  if (own->rank != 5 || expanded->rank != 5 || own->dims[1] < 1 || own->dims[2] != 1 ||
      own->dims[4] < 1 || expanded->dims[2] < 2) {
    return NULL;
  }
  iq_shape copies = *own;
  copies.dims[2] = expanded->dims[2];
  iq_shape joined = {4, {own->dims[0], own->dims[1] * copies.dims[2], own->dims[3], own->dims[4]}};
  bool matches = iq_shape_equal(&copies, expanded) && iq_shape_equal(&joined, &value->view.shape);
  // The attention that reads a KV cache shares its heads itself.
  const iq_value *rows = iq_operand(expand->inputs[0]->producer, 0);
  bool is_cache =
      iq_may_be_a_cache(rows) || iq_may_be_a_cache(iq_operand(iq_made_by(rows, "Where"), 1));
  return matches && !is_cache ? expand->inputs[0] : NULL;
}

static iq_value *match_repeated_keys(const iq_value *keys) {
  const iq_node *transpose = iq_made_by(keys, "Transpose");
  int order[IQ_MAX_RANK] = {0};
  bool turns = iq_match_transpose(transpose, order) && keys->view.shape.rank == 4 &&
               order[0] == 0 && order[1] == 1 && order[2] == 3;
  return turns ? match_repeats(transpose->inputs[0]) : NULL;
}

// The mask may be null.
static bool serves_all_heads(const iq_value *mask) {
  const iq_shape *shape = mask ? &mask->view.shape : &(iq_shape){0};
  return shape->rank >= 0 && shape->rank <= 4 &&
         (shape->rank <= 2 || shape->dims[shape->rank - 3] == 1);
}

static iq_value *emit_grouped_mask(iq_builder *builder, iq_value *mask) {
  return mask && mask->view.shape.rank == 4 ? iq_emit_unsqueezed(builder, mask, 1) : mask;
}

iq_value *iq_share_heads(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  if (!iq_node_is(node, "inferq.Attention")) {
    return NULL;
  }
  iq_value *queries = node->inputs[0];
  iq_value *keys = match_repeated_keys(node->inputs[1]);
  iq_value *values = match_repeats(node->inputs[2]);
  iq_value *mask = iq_node_input(node, 3);
  iq_value *kept = iq_node_input(node, 4);
  if (!keys || !values || queries->view.shape.rank != 4 || !serves_all_heads(mask) ||
      !serves_all_heads(kept)) {
    return NULL;
  }
  int64_t heads = queries->view.shape.dims[1];
  int64_t groups = keys->view.shape.dims[1];
  if (values->view.shape.dims[1] != groups || node->inputs[1]->view.shape.dims[1] != heads ||
      node->inputs[2]->view.shape.dims[1] != heads) {
    return NULL;
  }
  queries = iq_emit_reshaped(builder, queries,
                             IQ_VALUES(iq_emit_size(builder, queries, 0),
                                       iq_emit_list(builder, groups, heads / groups),
                                       iq_emit_dims(builder, queries, 2, 4)));
  mask = emit_grouped_mask(builder, mask);
  kept = emit_grouped_mask(builder, kept);
  iq_value *result = iq_emit_with(
      builder, node->op->name,
      IQ_VALUES(queries, iq_emit_transposed(builder, keys), values, mask, kept), node->attributes);
  return iq_emit_reshaped(builder, result,
                          IQ_VALUES(iq_emit_size(builder, result, 0), iq_emit_list(builder, heads),
                                    iq_emit_dims(builder, result, 3, 5)));
}
