// The elementwise operators and types that maps do not compute, a launch each.
#include "devices/cuda/steps.h"
#include "ops/core/binary.h"
#include "ops/core/unary.h"
#include "ops/quant/quantize.h"
#include "tensor/narrow.h"

#define FUNCTION(work, name, value) {name, work},

static const struct {
  const char *op_name;
  iq_gpu_typed work;
} works[] = {{"Abs", IQ_GPU_ABS},
             {"Add", IQ_GPU_ADD},
             {"And", IQ_GPU_LESSER_OF},
             {"BitShift", IQ_GPU_SHIFT_LEFT},
             {"BitwiseAnd", IQ_GPU_BITS_AND},
             {"BitwiseNot", IQ_GPU_BITS_NOT},
             {"BitwiseOr", IQ_GPU_BITS_OR},
             {"BitwiseXor", IQ_GPU_BITS_XOR},
             {"Cast", IQ_GPU_CAST},
             {"Ceil", IQ_GPU_CEIL},
             {"Div", IQ_GPU_DIVIDE},
             {"Equal", IQ_GPU_EQUAL},
             {"Floor", IQ_GPU_FLOOR},
             {"Greater", IQ_GPU_GREATER},
             {"GreaterOrEqual", IQ_GPU_AT_LEAST},
             {"IsNaN", IQ_GPU_IS_NAN},
             {"Less", IQ_GPU_LESS},
             {"LessOrEqual", IQ_GPU_AT_MOST},
             {"Max", IQ_GPU_GREATER_OF},
             {"Min", IQ_GPU_LESSER_OF},
             {"Mod", IQ_GPU_FLOORED_REST},
             {"Mul", IQ_GPU_MULTIPLY},
             {"Neg", IQ_GPU_NEGATE},
             {"Not", IQ_GPU_NOT},
             {"Or", IQ_GPU_GREATER_OF},
             {"PRelu", IQ_GPU_PRELU},
             {"Pow", IQ_GPU_POWER},
             {"Relu", IQ_GPU_RELU},
             {"Round", IQ_GPU_ROUND},
             {"Sign", IQ_GPU_SIGN},
             {"Sub", IQ_GPU_SUBTRACT},
             {"Where", IQ_GPU_WHERE},
             {"Xor", IQ_GPU_UNEQUAL},
             {"inferq.Convert", IQ_GPU_CAST},
             {"org.openvinotoolkit.FakeQuantize", IQ_GPU_FAKE_QUANTIZE},
             IQ_GPU_FUNCTIONS(FUNCTION)};

bool iq_gpu_has_arithmetic(iq_type type) {
  return iq_type_size(type) > 0 && !iq_type_holds_tensors(type) && !iq_narrow_bits(type);
}

// Integers of under 8 bits are only converted.
static bool suits(const iq_node *node, const iq_value *value) {
  iq_type type = value ? value->view.type : IQ_TYPE_NONE;
  return iq_gpu_has_arithmetic(type) ||
         (iq_node_is(node, "inferq.Convert") && iq_narrow_bits(type) && !iq_narrow_is_float(type));
}

const iq_gpu_typed *iq_gpu_typed_work(const iq_node *node) {
  bool all_suit = suits(node, node->outputs[0]);
  for (size_t i = 0; i < node->input_count; i++) {
    all_suit = all_suit && suits(node, node->inputs[i]);
  }
  for (size_t i = 0; all_suit && i < IQ_COUNT_OF(works); i++) {
    if (iq_node_is(node, works[i].op_name)) {
      return &works[i].work;
    }
  }
  return NULL;
}

// Where the attributes or the inputs make it another than the operator's usual one.
static iq_gpu_typed choose_work(const iq_node *node) {
  iq_gpu_typed work = *iq_gpu_typed_work(node);
  if (work == IQ_GPU_FLOORED_REST && iq_mod_truncates(node->attributes)) {
    return IQ_GPU_TRUNCATED_REST;
  }
  if (work == IQ_GPU_SHIFT_LEFT && strcmp(iq_shift_direction(node->attributes), "RIGHT") == 0) {
    return IQ_GPU_SHIFT_RIGHT;
  }
  bool is_alone = node->input_count == 1 && (work == IQ_GPU_LESSER_OF || work == IQ_GPU_GREATER_OF);
  return is_alone ? IQ_GPU_CAST : work;
}

// Limits and zero points may have more axes than what they apply to, if those have the size 1.
static void repeat(iq_strided *tensor, const iq_shape *shape) {
  iq_shape kept = {(int)iq_min(tensor->shape.rank, shape->rank)};
  memcpy(kept.dims, tensor->shape.dims + tensor->shape.rank - kept.rank,
         (size_t)kept.rank * sizeof *kept.dims);
  iq_strided_reshape(tensor, &kept);
  iq_strided_broadcast(tensor, shape);
}

static iq_status *append_leaf(iq_binding *binding, const iq_value *value, const iq_shape *shape,
                              iq_expression *operands) {
  iq_strided *leaf = &operands->leaves[operands->leaf_count++];
  IQ_TRY(iq_read(binding, value, IQ_ANY_STRIDES, IQ_ROW_MAJOR, leaf));
  repeat(leaf, shape);
  return NULL;
}

static iq_status *add_typed(iq_binding *binding, iq_gpu_typed work, iq_unary_settings settings,
                            const iq_expression *operands, const iq_strided *to) {
  iq_gpu_action action;
  IQ_TRY(iq_gpu_describe_walk(binding, *operands, to, NULL, &action));
  action.launch.kind = IQ_GPU_TYPED;
  action.launch.walk.work = (uint8_t)work;
  action.launch.settings = settings;
  return iq_gpu_add(binding, &action);
}

iq_status *iq_gpu_bind_typed(iq_binding *binding, const iq_step *step) {
  const iq_node *node = step->node;
  iq_gpu_typed work = choose_work(node);
  iq_unary_settings settings = iq_unary_settings_of(node);
  if (work == IQ_GPU_FAKE_QUANTIZE) {
    settings.first = (double)iq_fake_quantize_levels(node->attributes) - 1;
  }
  iq_strided to;
  IQ_TRY(iq_store(binding, step->result, IQ_ROW_MAJOR, &to));
  // Min and Max take any number of inputs, one more in each launch.
  bool is_chained = work == IQ_GPU_LESSER_OF || work == IQ_GPU_GREATER_OF;
  iq_expression operands = {0};
  for (size_t i = 0; i < node->input_count; i++) {
    if (is_chained && operands.leaf_count == 2) {
      IQ_TRY(add_typed(binding, work, settings, &operands, &to));
      operands = (iq_expression){.leaf_count = 1, .leaves = {to}};
    }
    IQ_TRY(append_leaf(binding, node->inputs[i], &to.shape, &operands));
  }
  return add_typed(binding, work, settings, &operands, &to);
}

iq_status *iq_gpu_subtract_zero_point(iq_binding *binding, const iq_node *product, size_t operand,
                                      int following, iq_strided *out_tensor) {
  const iq_shape *shape = iq_shape_of(binding, product->inputs[operand]);
  const iq_value *zero_point = iq_node_input(product, 2 + operand);
  iq_expression operands = {.leaf_count = 0};
  IQ_TRY(iq_reserve_tensor(binding, NULL, IQ_I16, shape, IQ_ROW_MAJOR, out_tensor));
  IQ_TRY(append_leaf(binding, product->inputs[operand], shape, &operands));
  if (zero_point) {
    iq_shape own = *iq_shape_of(binding, zero_point);
    own = following > 0 ? (iq_shape){1, {iq_shape_count(&own)}} : own;
    IQ_TRY(append_leaf(binding, zero_point, &own, &operands));
    while (own.rank <= following && following > 0) {
      own.dims[own.rank++] = 1;
    }
    iq_strided_reshape(&operands.leaves[1], &own);
    repeat(&operands.leaves[1], shape);
  }
  // Without a second leaf it subtracts 0.
  return add_typed(binding, IQ_GPU_SUBTRACT, (iq_unary_settings){0}, &operands, out_tensor);
}
