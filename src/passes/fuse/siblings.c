// Layers that read one value, as queries, keys and values do, become one product.
#include "ops/compose.h"
#include "ops/quant/quantize.h"
#include "passes/match.h"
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

// The DequantizeLinear of a matrix of constant levels in blocks of rows, or null.
static const iq_node *in_blocks(const iq_value *weights) {
  const iq_node *node = iq_made_by(weights, "DequantizeLinear");
  bool has_blocks = node && iq_linear_attributes_of(node->attributes).block_size > 0 &&
                    iq_linear_attributes_of(node->attributes).axis == 0;
  for (size_t i = 0; has_blocks && i < node->input_count; i++) {
    has_blocks =
        node->inputs[i] && node->inputs[i]->constant && node->inputs[i]->view.shape.rank == 2;
  }
  return has_blocks && node->inputs[0]->use_count == 1 ? node : NULL;
}

static bool are_alike(const iq_node *a, const iq_node *b) {
  const iq_node *own = in_blocks(a->inputs[1]);
  const iq_node *other = in_blocks(b->inputs[1]);
  if (!own || !other) {
    return !own && !other;
  }
  return own->input_count == other->input_count &&
         own->inputs[0]->view.type == other->inputs[0]->view.type &&
         own->inputs[1]->view.type == other->inputs[1]->view.type &&
         iq_linear_attributes_of(own->attributes).block_size ==
             iq_linear_attributes_of(other->attributes).block_size &&
         iq_attribute_int(a->attributes, "may_round", 0) ==
             iq_attribute_int(b->attributes, "may_round", 0);
}

static iq_value *emit_weights(iq_builder *builder, iq_value *const *weights, size_t count) {
  const iq_node *first = in_blocks(weights[0]);
  if (!first) {
    return iq_emit_joined(builder, (iq_values){weights, count}, 1);
  }
  iq_value *operands[3];
  for (size_t i = 0; i < first->input_count; i++) {
    iq_value *parts[MOST_SIBLINGS];
    for (size_t j = 0; j < count; j++) {
      parts[j] = weights[j]->producer->inputs[i];
    }
    operands[i] = iq_emit_joined(builder, (iq_values){parts, count}, 1);
  }
  return iq_emit_with(builder, "DequantizeLinear", (iq_values){operands, first->input_count},
                      first->attributes);
}

static bool match_layer(const iq_node *node, layer *out_layer) {
  if (!iq_node_is(node, "MatMul") || !(node->inputs[1]->constant || in_blocks(node->inputs[1])) ||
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
    if (use->index == 0 && match_layer(use->node, &next) && !next.bias == !first.bias &&
        are_alike(node, use->node)) {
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
  iq_value *all = iq_emit_with(
      builder, "MatMul", IQ_VALUES(input, emit_weights(builder, weights, count)), node->attributes);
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
