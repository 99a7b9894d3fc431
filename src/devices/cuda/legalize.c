// The decompositions that the GPU selects, after the portable ones.
#include "devices/cuda/steps.h"
#include "devices/plan/formula.h"
#include "ops/nn/normalization.h"
#include "passes/decompose/decompose.h"
#include "passes/rules.h"

static bool gives_floats(const iq_node *node) {
  return node->outputs[0]->view.type == IQ_F32;
}

static bool varies_by_row(const iq_node *norm, const iq_value *factors) {
  int rank = norm->inputs[0]->view.shape.rank;
  int64_t axis = iq_norm_axis(norm->attributes);
  const iq_shape *shape = factors ? &factors->view.shape : &(iq_shape){0};
  int64_t outer = shape->rank + (axis < 0 ? axis : axis - rank);
  return shape->rank < 0 || (shape->rank > 0 && axis >= 0 && rank < 0) ||
         iq_shape_product(shape, 0, (int)iq_max(iq_min(outer, shape->rank), 0)) != 1;
}

static bool has_varying_factors(const iq_node *node) {
  return gives_floats(node) &&
         (varies_by_row(node, node->inputs[1]) || varies_by_row(node, iq_node_input(node, 2)));
}

static bool pools_volume(const iq_node *node) {
  return node->inputs[0]->view.shape.rank == 5;
}

static bool pools_bytes(const iq_node *node) {
  iq_type type = node->inputs[0]->view.type;
  return node->output_count == 1 && (type == IQ_U8 || type == IQ_I8);
}

static bool has_arithmetic(const iq_node *node) {
  return iq_gpu_has_arithmetic(node->outputs[0]->view.type);
}

static bool lacks_formula(const iq_node *node) {
  return !iq_formula_of(node, &(iq_formula){0});
}

static bool lacks_kernel(const iq_node *node) {
  return !iq_node_is(node, "LogSoftmax");
}

static const iq_legalization selection[] = {
    {"AveragePool", pools_volume, iq_decompose_any_volume_pool},
    {"Clip", lacks_formula, iq_decompose_clip},
    {"Conv", iq_has_scaled_levels, iq_decompose_scaled_levels},
    {"Conv", iq_dequantizes_early, iq_dequantize_late},
    // The bias then joins whichever kernel comes next, unless an epilogue takes it back.
    {"Conv", gives_floats, iq_decompose_bias},
    {"ConvTranspose", gives_floats, iq_decompose_bias},
    {"LayerNormalization", has_varying_factors, iq_decompose_norm_factors},
    {"MatMul", iq_has_scaled_levels, iq_decompose_scaled_levels},
    {"MatMul", iq_dequantizes_early, iq_dequantize_late},
    {"MatMul", gives_floats, iq_join_siblings},
    {"MaxPool", pools_bytes, iq_decompose_byte_pool},
    {"MaxPool", pools_volume, iq_decompose_any_volume_pool},
    {"ReduceMin", gives_floats, iq_decompose_minimum},
    {"Trilu", has_arithmetic, iq_decompose_triangle},
    {"inferq.RMSNorm", gives_floats, iq_decompose_layer_norm},
    {"inferq.Rotation", gives_floats, iq_decompose_rotation},
    {"inferq.Variable", NULL, iq_decompose_variable},
    // The portable pass leaves small tensors to the reference, which this device does not have.
    {NULL, lacks_kernel, iq_decompose_operator},
    {NULL},
};

iq_status *iq_gpu_legalize(iq_graph *graph) {
  return iq_legalize(graph, selection, iq_sweep_budget(graph));
}
