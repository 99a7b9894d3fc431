// Rewrites for the GPU alone, after the portable ones.
#include "devices/cuda/steps.h"
#include "devices/plan/formula.h"
#include "ops/compose.h"
#include "ops/decoder/rotation.h"
#include "ops/infer.h"
#include "passes/rules.h"

// As many as a fused layer of attention has, and few enough to keep the search linear.
enum {
  MOST_SIBLINGS = 8
};

// Each returns what replaces the node's first output, or null.
typedef iq_value *rewriting(iq_builder *builder, const iq_node *node);

// The bias then joins whichever kernel comes next, unless an epilogue takes it back.
static iq_value *free_bias(iq_builder *builder, const iq_node *node) {
  iq_value *bias = iq_node_input(node, 2);
  int rank = node->inputs[1]->view.shape.rank;
  if (!bias) {
    return NULL;
  }
  iq_refuse(builder, rank < 0, "on this device a bias with weights of an unknown rank");
  iq_value *plain = iq_emit_with(builder, node->op->name,
                                 IQ_VALUES(node->inputs[0], node->inputs[1]), node->attributes);
  return iq_emit(builder, "Add", plain, iq_emit_column(builder, bias, (int)iq_max(rank - 2, 0)));
}

static bool is_same_for_all_rows(const iq_node *norm, const iq_value *factors) {
  int rank = norm->inputs[0]->view.shape.rank;
  int64_t axis = iq_attribute_int(norm->attributes, "axis", -1);
  const iq_shape *shape = factors ? &factors->view.shape : &(iq_shape){0};
  int64_t outer = shape->rank + (axis < 0 ? axis : axis - rank);
  return shape->rank >= 0 && (axis < 0 || rank >= 0) &&
         iq_shape_product(shape, 0, (int)iq_max(iq_min(outer, shape->rank), 0)) == 1;
}

static iq_value *free_factors(iq_builder *builder, const iq_node *node) {
  iq_value *bias = iq_node_input(node, 2);
  if (is_same_for_all_rows(node, node->inputs[1]) && is_same_for_all_rows(node, bias)) {
    return NULL;
  }
  iq_value *plain = iq_emit_with(builder, node->op->name,
                                 IQ_VALUES(node->inputs[0], iq_emit_scalar(builder, IQ_F32, 1)),
                                 node->attributes);
  return iq_emit_sum(builder, iq_emit(builder, "Mul", plain, node->inputs[1]), bias);
}

static iq_value *negate_minimum(iq_builder *builder, const iq_node *node) {
  iq_value *negated = iq_emit(builder, "Neg", node->inputs[0]);
  return iq_emit(builder, "Neg",
                 iq_emit_with(builder, "ReduceMax", IQ_VALUES(negated, iq_node_input(node, 1)),
                              node->attributes));
}

static iq_value *spell_rotation(iq_builder *builder, const iq_node *node) {
  return iq_emit_rotation_in_parts(builder, node->inputs[0], node->inputs[1], node->inputs[2],
                                   iq_attribute_int(node->attributes, "interleaved", 0));
}

static iq_value *spell_clip(iq_builder *builder, const iq_node *node) {
  iq_formula formula;
  iq_value *value = node->inputs[0];
  if (iq_formula_of(node, &formula)) {
    return NULL;
  }
  value = iq_node_input(node, 1) ? iq_emit(builder, "Max", value, node->inputs[1]) : value;
  return iq_node_input(node, 2) ? iq_emit(builder, "Min", value, node->inputs[2]) : value;
}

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

// Layers that read one value, as queries, keys and values do, become one launch.
static iq_value *join_siblings(iq_builder *builder, const iq_node *node) {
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
  iq_value *all =
      iq_emit(builder, "MatMul", input, iq_emit_joined(builder, (iq_values){weights, count}, 1));
  all = iq_emit_sum(builder, all,
                    first.bias ? iq_emit_joined(builder, (iq_values){biases, count}, 0) : NULL);
  int64_t end = 0;
  for (size_t i = 0; i < count; i++) {
    iq_value *start = iq_emit_list(builder, end);
    end += weights[i]->view.shape.dims[1];
    iq_value *part = iq_emit_part(builder, all, -1, start, iq_emit_list(builder, end));
    if (!builder->status) {
      iq_graph_replace_uses(builder->graph, results[i], part);
    }
  }
  return NULL;
}

static const struct {
  const char *op_name;
  rewriting *rewrite;
} rewritings[] = {
    {"Conv", free_bias},       {"ConvTranspose", free_bias},  {"LayerNormalization", free_factors},
    {"MatMul", join_siblings}, {"ReduceMin", negate_minimum}, {"inferq.Rotation", spell_rotation},
};

static iq_value *rewrite(iq_builder *builder, const iq_node *node) {
  if (iq_node_is(node, "Clip")) {
    return spell_clip(builder, node);
  }
  for (size_t i = 0; i < IQ_COUNT_OF(rewritings); i++) {
    if (iq_node_is(node, rewritings[i].op_name) && node->outputs[0]->view.type == IQ_F32) {
      return rewritings[i].rewrite(builder, node);
    }
  }
  // The portable pass leaves small tensors to the reference, which this device does not have.
  return iq_node_is(node, "LogSoftmax") ? NULL : iq_spell(builder, node);
}

iq_status *iq_gpu_legalize(iq_graph *graph) {
  IQ_FOR_EACH_NODE (node, graph) {
    iq_builder builder = {graph, node, node->name};
    iq_value *result = rewrite(&builder, node);
    IQ_TRY(iq_node_annotate(builder.status, node));
    if (result) {
      iq_graph_replace_uses(graph, node->outputs[0], result);
    }
  }
  iq_graph_prune(graph);
  // Only weights that were just joined or reshaped are left to fold.
  int64_t budget = INT64_MAX;
  return iq_sweep(graph, (iq_rule *const[]){iq_fold_constants, NULL}, &budget);
}
