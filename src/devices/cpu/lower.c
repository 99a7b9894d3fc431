// Offers a graph's nodes to the CPU's fast paths.
#include "devices/cpu/lower.h"

#include "devices/cpu/elementwise/map.h"
#include "devices/cpu/elementwise/recipe.h"
#include "devices/cpu/exec/bundle.h"
#include "ops/infer.h"

static const struct {
  const char *op_name;
  iq_lower_function *lower;
} fast_paths[] = {
    {"ArgMax", iq_lower_reduce},
    {"ArgMin", iq_lower_reduce},
    {"AveragePool", iq_lower_pool},
    {"Col2Im", iq_lower_columns},
    {"Conv", iq_lower_conv},
    {"ConvInteger", iq_lower_integer_product},
    {"ConvTranspose", iq_lower_conv_transpose},
    {"CumProd", iq_lower_reduce},
    {"CumSum", iq_lower_reduce},
    {"DynamicQuantizeLinear", iq_lower_dynamic_quantize},
    {"GridSample", iq_lower_sample},
    {"LayerNormalization", iq_lower_layer_norm},
    {"MatMul", iq_lower_matmul},
    {"MatMulInteger", iq_lower_integer_product},
    {"MaxPool", iq_lower_pool},
    {"Pad", iq_lower_pad},
    {"ReduceMax", iq_lower_reduce},
    {"ReduceMean", iq_lower_reduce},
    {"ReduceMin", iq_lower_reduce},
    {"ReduceProd", iq_lower_reduce},
    {"ReduceSum", iq_lower_reduce},
    {"Resize", iq_lower_resize},
    {"ScatterElements", iq_lower_update},
    {"ScatterND", iq_lower_update},
    {"Softmax", iq_lower_softmax},
    {"TensorScatter", iq_lower_update},
    {"TopK", iq_lower_top},
    {"inferq.Attention", iq_lower_attention},
    {"inferq.CachedAttention", iq_lower_cached_attention},
    {"inferq.Forest", iq_lower_forest},
    {"inferq.RMSNorm", iq_lower_layer_norm},
    {"inferq.Recurrence", iq_lower_recurrence},
    {"inferq.Rotation", iq_lower_rotation},
};

static iq_status *take_fast_paths(iq_program *program) {
  IQ_FOR_EACH_NODE (node, program->graph) {
    bool is_free =
        !program->node_steps[node->id] && !iq_plan_of(program, node->outputs[0])->is_early;
    for (size_t i = 0; is_free && i < IQ_COUNT_OF(fast_paths); i++) {
      if (iq_node_is(node, fast_paths[i].op_name)) {
        IQ_TRY(iq_node_annotate(fast_paths[i].lower(program, node), node));
      }
    }
  }
  IQ_FOR_EACH_NODE (node, program->graph) {
    const iq_step *step = program->node_steps[node->id];
    IQ_TRY(step && step->node == node ? iq_join_chain(program, step) : NULL);
  }
  IQ_FOR_EACH_NODE (node, program->graph) {
    const iq_step *step = program->node_steps[node->id];
    IQ_TRY(step && step->node == node ? iq_join_pair(program, step) : NULL);
  }
  return NULL;
}

static bool find_recipe(const iq_program *program, const iq_node *node, iq_recipe *out_recipe) {
  return iq_recipe_of(iq_kernels_of(program), node, out_recipe);
}

const iq_target iq_cpu_target = {take_fast_paths, iq_add_tiled_map, .find_recipe = find_recipe,
                                 .bind_other = iq_bind_reference_step,
                                 .write_interleaved = iq_write_interleaved};
