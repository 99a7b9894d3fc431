// The decompositions that the CPU selects, after the portable ones.
#include "devices/cpu/conv/conv.h"
#include "devices/cpu/lower.h"
#include "devices/plan/formula.h"
#include "passes/decoder/cached_attention.h"
#include "passes/decompose/decompose.h"
#include "passes/rules.h"

// Only weights, and bytes with one scale, mean anything to the products.
static bool is_plain_quantization(const iq_node *node) {
  bool quantizes = iq_node_is(node, "QuantizeLinear");
  iq_type levels = (quantizes ? node->outputs[0] : node->inputs[0])->view.type;
  iq_type reals = (quantizes ? node->inputs[0] : node->outputs[0])->view.type;
  return !node->inputs[0]->constant && reals == IQ_F32 &&
         (levels == IQ_U8 || levels == IQ_I8
              ? iq_view_count(&node->inputs[1]->view) > 1
              : levels == IQ_I32 && !quantizes && !iq_node_input(node, 2));
}

static bool has_signed_left(const iq_node *node) {
  return node->inputs[0]->view.type == IQ_I8 &&
         (iq_is_integer_layer(node) || iq_is_integer_stack(node));
}

static bool has_signed_right(const iq_node *node) {
  return node->inputs[1]->view.type == IQ_I8 && iq_is_integer_stack(node);
}

static bool is_other_integer_product(const iq_node *node) {
  return !iq_is_integer_layer(node) && !iq_is_integer_stack(node) &&
         node->outputs[0]->view.shape.rank >= 0 && node->inputs[0]->view.shape.rank >= 2 &&
         node->inputs[1]->view.shape.rank >= 2;
}

// With more than 8 filters, each group's product fills enough of a vector.
static bool multiplies_depth(const iq_node *node) {
  const int64_t *dims = node->inputs[1]->view.shape.dims;
  int64_t groups = iq_conv_groups(node->attributes);
  return node->inputs[1]->constant && node->outputs[0]->view.type == IQ_F32 &&
         node->inputs[0]->view.shape.rank == 4 && groups > 1 && dims[1] == 1 && dims[0] > groups &&
         dims[0] / groups <= 8;
}

static bool is_other_transposed(const iq_node *node) {
  return node->outputs[0]->view.type == IQ_F32 && node->outputs[0]->view.shape.rank >= 0 &&
         iq_view_count(&node->inputs[1]->view) > 0 && iq_transposed_conv_obstacle(node);
}

static bool normalizes_doubles(const iq_node *node) {
  return node->output_count == 1 && node->outputs[0]->view.type == IQ_F64 &&
         node->outputs[0]->view.shape.rank > 0;
}

// Widening changes neither answer.
static bool tests_halves(const iq_node *node) {
  const iq_node *cast = node->inputs[0]->producer;
  return iq_node_is(cast, "Cast") && cast->inputs[0]->view.type == IQ_F16 &&
         cast->outputs[0]->view.type == IQ_F32;
}

static const iq_legalization selection[] = {
    {"Conv", multiplies_depth, iq_decompose_depth_multiplier},
    {"ConvInteger", has_signed_left, iq_make_left_unsigned},
    {"ConvTranspose", is_other_transposed, iq_decompose_transposed_to_columns},
    {"DequantizeLinear", is_plain_quantization, iq_decompose_quantization},
    {"IsInf", tests_halves, iq_skip_cast},
    {"IsNaN", tests_halves, iq_skip_cast},
    {"LayerNormalization", normalizes_doubles, iq_decompose_layer_norm},
    {"MatMulInteger", has_signed_left, iq_make_left_unsigned},
    {"MatMulInteger", has_signed_right, iq_make_right_unsigned},
    {"MatMulInteger", is_other_integer_product, iq_decompose_integer_product},
    {"QuantizeLinear", is_plain_quantization, iq_decompose_quantization},
    {NULL},
};

// Whether a layer's result is split into heads, as queries, keys and values are.
static bool gives_heads(const iq_node *node) {
  const iq_node *user = iq_value_sole_user(node->outputs[0]);
  user = iq_node_is(user, "Add") ? iq_value_sole_user(user->outputs[0]) : user;
  return iq_node_is(user, "Reshape") && user->outputs[0]->view.shape.rank == 4 &&
         node->outputs[0]->view.type == IQ_F32;
}

// A decoding step spends as long in sharing a small product among threads as in computing it.
static const iq_legalization for_decoders[] = {{"MatMul", gives_heads, iq_join_siblings}, {NULL}};

static bool moves_bytes(const iq_node *node) {
  return iq_node_is_view(node) || iq_node_is(node, "MaxPool");
}

iq_status *iq_cpu_legalize(iq_graph *graph) {
  IQ_TRY(iq_legalize(graph, selection, IQ_SWEEP_ALLOWANCE));
  IQ_TRY(iq_may_have_caches(graph) ? iq_legalize(graph, for_decoders, iq_sweep_budget(graph))
                                   : NULL);
  return iq_make_activations_unsigned(graph, moves_bytes);
}
