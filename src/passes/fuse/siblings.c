// Layers that read one value, as queries, keys and values do, become one product.
#include "ops/compose.h"
#include "passes/rules.h"

// As many as a fused layer of attention has, and few enough to keep the search linear.
enum {
  MOST_SIBLINGS = 8
};

// A product with constant weights, and then a constant bias or not.
typedef struct layer {
  iq_value *weights;
  iq_value *bias;
  iq_value *result;
} layer;

static bool match_layer(const iq_node *node, layer *out_layer) {
  if (!iq_node_is(node, "MatMul") || !node->inputs[1]->constant ||
      node->inputs[1]->view.shape.rank != 2 || iq_value_is_unused(node->outputs[0])) {
    return false;
  }
  *out_layer = (layer){node->inputs[1], NULL, node->outputs[0]};
  const iq_node *add = iq_value_sole_user(node->outputs[0]);
  iq_value *other = iq_node_is(add, "Add") ? add->inputs[add->inputs[0] == node->outputs[0]] : NULL;
  if (other && other->constant &&
      iq_shape_equal(&other->view.shape, &(iq_shape){1, {node->inputs[1]->view.shape.dims[1]}})) {
    *out_layer = (layer){node->inputs[1], other, add->outputs[0]};
  }
  // Shared weights would be copied.
  return node->inputs[1]->use_count == 1 && !iq_value_is_unused(out_layer->result);
}

iq_value *iq_join_siblings(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  layer first;
  layer next;
  iq_value *input = node->inputs[0];
  if (input->use_count > MOST_SIBLINGS || !match_layer(node, &first)) {
    return NULL;
  }
  iq_value *weights[MOST_SIBLINGS];
  iq_value *biases[MOST_SIBLINGS];
  iq_value *results[MOST_SIBLINGS];
  size_t count = 0;
  IQ_FOR_EACH_USE (use, input) {
    if (use->index == 0 && match_layer(use->node, &next) && !next.bias == !first.bias) {
      weights[count] = next.weights;
      biases[count] = next.bias;
      results[count++] = next.result;
    }
  }
  if (count < 2) {
    return NULL;
  }
  // The biases come first, so that they are one constant when the new product is visited.
  iq_value *bias = first.bias ? iq_emit_joined(builder, (iq_values){biases, count}, 0) : NULL;
  iq_value *all =
      iq_emit(builder, "MatMul", input, iq_emit_joined(builder, (iq_values){weights, count}, 1));
  all = iq_emit_sum(builder, all, bias);
  iq_value *own = NULL;
  int64_t end = 0;
  for (size_t i = 0; i < count; i++) {
    iq_value *start = iq_emit_list(builder, end);
    end += weights[i]->view.shape.dims[1];
    iq_value *part = iq_emit_part(builder, all, -1, start, iq_emit_list(builder, end));
    own = results[i] == first.result ? part : own;
    if (!builder->status) {
      iq_graph_replace_uses(builder->graph, results[i], part);
    }
  }
  // Nothing reads the node's own Add any more, so it does not matter that this has the bias.
  return own;
}
