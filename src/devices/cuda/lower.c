// Which nodes the CUDA device computes, and by which steps.
#include "devices/cuda/steps.h"
#include "devices/plan/formula.h"
#include "ops/core/reduce.h"
#include "ops/infer.h"
#include "ops/vision/resize.h"

typedef struct rule {
  const char *op_name;
  iq_bind_function *bind;
  bool (*accepts)(const iq_node *node);
  bool gives_all_outputs; // the others give only the first
} rule;

static bool takes_floats(const iq_node *node) {
  return node->inputs[0]->view.type == IQ_F32;
}

static bool is_plain_attention(const iq_node *node) {
  const iq_value *mask = iq_node_input(node, 3);
  return takes_floats(node) && (!mask || mask->view.type == IQ_F32);
}

static bool takes_numbers(const iq_node *node) {
  bool all_are = true;
  for (size_t i = 0; i < node->input_count; i++) {
    all_are = all_are && (!node->inputs[i] || iq_gpu_has_arithmetic(node->inputs[i]->view.type));
  }
  return all_are;
}

static bool has_plain_indices(const iq_node *node) {
  return iq_gpu_has_arithmetic(node->inputs[1]->view.type);
}

static bool is_plain_resize(const iq_node *node) {
  return takes_floats(node) && iq_resize_is_plain(node->attributes);
}

static bool is_plain_sum(const iq_node *node) {
  iq_type type = node->inputs[0]->view.type;
  return (type == IQ_F32 || type == IQ_I32 || type == IQ_I64) &&
         !iq_reduce_attributes_of(node->attributes).excludes &&
         !iq_reduce_attributes_of(node->attributes).reverses;
}

static const rule rules[] = {
    {"ArgMax", iq_gpu_bind_find_largest, takes_floats},
    {"AveragePool", iq_gpu_bind_pool, takes_floats},
    {"Conv", iq_gpu_bind_conv, takes_floats},
    {"ConvInteger", iq_gpu_bind_integer_conv},
    {"ConvTranspose", iq_gpu_bind_conv_transpose, takes_floats},
    {"CumSum", iq_gpu_bind_running_sum, is_plain_sum},
    {"DequantizeLinear", iq_gpu_bind_dequantize},
    {"DynamicQuantizeLinear", iq_gpu_bind_dynamic_quantize, .gives_all_outputs = true},
    {"Gather", iq_gpu_bind_gather, has_plain_indices},
    {"GatherElements", iq_gpu_bind_gather_tuples, has_plain_indices},
    {"GatherND", iq_gpu_bind_gather_tuples, has_plain_indices},
    {"LayerNormalization", iq_gpu_bind_layer_norm, takes_floats},
    {"LogSoftmax", iq_gpu_bind_softmax, takes_floats},
    {"MatMul", iq_gpu_bind_matmul, takes_floats},
    {"MatMulInteger", iq_gpu_bind_integer_matmul},
    {"MaxPool", iq_gpu_bind_pool, takes_floats},
    {"Pad", iq_gpu_bind_pad},
    {"QuantizeLinear", iq_gpu_bind_quantize, takes_numbers},
    {"ReduceMax", iq_gpu_bind_reduce, takes_floats},
    {"ReduceMean", iq_gpu_bind_reduce, takes_floats},
    {"ReduceSum", iq_gpu_bind_reduce, takes_floats},
    {"Resize", iq_gpu_bind_resize, is_plain_resize},
    {"ScatterElements", iq_gpu_bind_scatter, takes_numbers},
    {"ScatterND", iq_gpu_bind_scatter, takes_numbers},
    {"Softmax", iq_gpu_bind_softmax, takes_floats},
    {"Tile", iq_gpu_bind_tile},
    {"inferq.Attention", iq_gpu_bind_attention, is_plain_attention},
};

static bool is_float_formula(const iq_node *node) {
  iq_formula formula;
  return iq_formula_of(node, &formula) && formula.math.kind <= IQ_MATH_ABS;
}

static bool is_deferrable(const iq_node *node) {
  return iq_node_is_view(node) || iq_node_is(node, "Concat") || is_float_formula(node);
}

static const rule *find_rule(const iq_node *node) {
  static const rule typed = {"", iq_gpu_bind_typed};
  bool needs_more = false;
  for (size_t i = 1; i < node->output_count; i++) {
    needs_more = needs_more || !iq_value_is_unused(node->outputs[i]);
  }
  for (size_t i = 0; i < IQ_COUNT_OF(rules); i++) {
    if (iq_node_is(node, rules[i].op_name)) {
      bool accepts = !rules[i].accepts || rules[i].accepts(node);
      return accepts && (!needs_more || rules[i].gives_all_outputs) ? &rules[i] : NULL;
    }
  }
  return iq_gpu_typed_work(node) ? &typed : NULL;
}

static bool lacks(const iq_node *node) {
  return !is_deferrable(node) && !find_rule(node);
}

static iq_status *bind_unless_empty(iq_binding *binding, const iq_step *step) {
  const rule *found = step->plan;
  bool is_empty = iq_shape_count(iq_shape_of(binding, step->result)) == 0;
  return is_empty && !found->gives_all_outputs ? NULL : found->bind(binding, step);
}

static iq_status *take_node(iq_program *program, const iq_node *node) {
  if (is_deferrable(node)) {
    // The CPU computes a value for each slice that is taken of it. Here launches cost more.
    const iq_use *use = node->outputs[0]->uses;
    bool is_shared = use && use->next && use->node != use->next->node;
    return is_shared && is_float_formula(node)
               ? iq_step_create_plain(program, node, "map", iq_bind_map_step)
               : NULL;
  }
  const rule *found = find_rule(node);
  if (!found) {
    return iq_error(IQ_UNSUPPORTED, "this device lacks the operator, or this form of it (on %s)",
                    iq_type_name(node->input_count && node->inputs[0]
                                     ? node->inputs[0]->view.type
                                     : node->outputs[0]->view.type));
  }
  IQ_TRY(iq_step_create_plain(program, node, node->op->name, bind_unless_empty));
  program->node_steps[node->id]->plan = found;
  return NULL;
}

static iq_status *take_nodes(iq_program *program) {
  for (const iq_value *value = program->graph->newest_value; value; value = value->older) {
    if (iq_type_holds_tensors(value->view.type)) {
      return iq_error(IQ_UNSUPPORTED, "this device takes only tensors of numbers, not %s",
                      iq_type_name(value->view.type));
    }
    if (iq_plan_of(program, value)->is_observed) {
      iq_status *status =
          iq_error(IQ_UNSUPPORTED, "on this device a shape cannot depend on a tensor's elements");
      return iq_node_annotate(status, value->uses->node);
    }
  }
  IQ_FOR_EACH_NODE (node, program->graph) {
    if (!iq_plan_of(program, node->outputs[0])->is_early) {
      IQ_TRY(iq_node_annotate(take_node(program, node), node));
    }
  }
  return NULL;
}

const iq_target iq_gpu_target = {take_nodes, iq_gpu_add_map, lacks};
