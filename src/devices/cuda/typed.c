// Casts, comparisons, logic and integer arithmetic, a launch each.
#include "devices/cuda/steps.h"

static const struct {
  const char *op_name;
  iq_gpu_typed work;
} works[] = {
    {"Add", IQ_GPU_ADD},
    {"And", IQ_GPU_LESSER_OF},
    {"Cast", IQ_GPU_CAST},
    {"Ceil", IQ_GPU_CEIL},
    {"Equal", IQ_GPU_EQUAL},
    {"Floor", IQ_GPU_FLOOR},
    {"Greater", IQ_GPU_GREATER},
    {"GreaterOrEqual", IQ_GPU_AT_LEAST},
    {"IsNaN", IQ_GPU_IS_NAN},
    {"Less", IQ_GPU_LESS},
    {"LessOrEqual", IQ_GPU_AT_MOST},
    {"Max", IQ_GPU_GREATER_OF},
    {"Min", IQ_GPU_LESSER_OF},
    {"Mul", IQ_GPU_MULTIPLY},
    {"Neg", IQ_GPU_NEGATE},
    {"Not", IQ_GPU_NOT},
    {"Or", IQ_GPU_GREATER_OF},
    {"Pow", IQ_GPU_POWER},
    {"Round", IQ_GPU_ROUND},
    {"Sub", IQ_GPU_SUBTRACT},
    {"Where", IQ_GPU_WHERE},
    {"Xor", IQ_GPU_UNEQUAL},
};

static bool is_common(const iq_value *value) {
  static const iq_type types[] = {IQ_F32, IQ_F64, IQ_F16, IQ_BF16, IQ_I64,
                                  IQ_I32, IQ_I16, IQ_I8,  IQ_U8,   IQ_BOOL};
  for (size_t i = 0; value && i < IQ_COUNT_OF(types); i++) {
    if (value->view.type == types[i]) {
      return true;
    }
  }
  return false;
}

const iq_gpu_typed *iq_gpu_typed_work(const iq_node *node) {
  bool suits = is_common(node->outputs[0]) && (node->input_count <= 2 || iq_node_is(node, "Where"));
  for (size_t i = 0; i < node->input_count; i++) {
    suits = suits && is_common(node->inputs[i]);
  }
  for (size_t i = 0; suits && i < IQ_COUNT_OF(works); i++) {
    if (iq_node_is(node, works[i].op_name) &&
        (works[i].work < IQ_GPU_POWER || iq_type_is_float(node->inputs[0]->view.type))) {
      return &works[i].work;
    }
  }
  return NULL;
}

iq_status *iq_gpu_bind_typed(iq_binding *binding, const iq_step *step) {
  const iq_node *node = step->node;
  iq_gpu_typed work = *iq_gpu_typed_work(node);
  iq_expression operands = {.leaf_count = (int)node->input_count};
  for (size_t i = 0; i < node->input_count; i++) {
    IQ_TRY(iq_read_as(binding, node->inputs[i], iq_shape_of(binding, step->result), IQ_ANY_STRIDES,
                      IQ_ROW_MAJOR, &operands.leaves[i]));
  }
  iq_strided to;
  iq_gpu_action action;
  IQ_TRY(iq_store(binding, step->result, IQ_ROW_MAJOR, &to));
  IQ_TRY(iq_gpu_describe_walk(binding, operands, &to, NULL, &action));
  bool is_alone = node->input_count == 1 && (work == IQ_GPU_LESSER_OF || work == IQ_GPU_GREATER_OF);
  action.launch.kind = IQ_GPU_TYPED;
  action.launch.walk.work = (uint8_t)(is_alone ? IQ_GPU_CAST : work);
  return iq_gpu_add(binding, &action);
}
