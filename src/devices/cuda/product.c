// MatMul and attention, as products of strided matrices.
#include <math.h>

#include "devices/cuda/steps.h"
#include "devices/plan/formula.h"
#include "ops/core/matmul.h"

// A small product has too few tiles to fill the GPU, and takes as long as one tile's loop over the
// depth. So the depth is split, the parts run as a batch, and the next kernel sums them as it
// reads.
enum {
  MOST_TERMS = 16,
  LEAST_TERM_DEPTH = 48,
  MOST_TERM_ELEMENTS = 1600000, // beyond this, summing costs more than the split saves
};

int iq_gpu_split_k(int64_t rows, int64_t columns, int64_t depth) {
  int64_t parts =
      iq_min(iq_min(MOST_TERMS, depth / LEAST_TERM_DEPTH), MOST_TERM_ELEMENTS / rows / columns);
  // Each part starts on a whole vector.
  while (parts > 1 && depth % (4 * parts) != 0) {
    parts--;
  }
  return (int)iq_max(parts, 1);
}

static int64_t rows_of(const iq_shape *shape) {
  return shape->dims[shape->rank - 2];
}

static int64_t columns_of(const iq_shape *shape) {
  return shape->dims[shape->rank - 1];
}

// False if the library cannot read the stack where it lies.
static bool describe_stack(iq_strided stack, iq_gpu_matrix *out_matrix) {
  int64_t batch = iq_shape_product(&stack.shape, 0, stack.shape.rank - 2);
  int64_t rows = rows_of(&stack.shape);
  int64_t columns = columns_of(&stack.shape);
  if (!iq_strided_reshape(&stack, &(iq_shape){3, {batch, rows, columns}})) {
    return false;
  }
  int size = iq_strided_size(&stack);
  int64_t down = stack.strides[1] / size;
  int64_t across = stack.strides[2] / size;
  *out_matrix =
      (iq_gpu_matrix){false, rows > 1 ? down : columns, batch > 1 ? stack.strides[0] / size : 0};
  if (columns > 1 && across != 1) {
    out_matrix->is_transposed = true;
    out_matrix->stride = across;
  }
  return out_matrix->batch_stride >= 0 &&
         (out_matrix->is_transposed ? (rows == 1 || down == 1) && across >= rows
                                    : out_matrix->stride >= columns);
}

// Copies the expression unless it is a stack of `type` that will do, also when seen as `shape`.
static iq_status *make_stack(iq_binding *binding, const iq_expression *given, iq_type type,
                             const iq_shape *shape, iq_strided *out_stack) {
  iq_gpu_matrix matrix;
  *out_stack = given->leaves[0];
  if (given->instruction_count > 0 || out_stack->split_k_parts > 1 || out_stack->type != type ||
      !iq_strided_reshape(out_stack, shape) || !describe_stack(*out_stack, &matrix)) {
    IQ_TRY(
        iq_reserve_tensor(binding, NULL, type, &given->leaves[0].shape, IQ_ROW_MAJOR, out_stack));
    IQ_TRY(iq_gpu_add_map(binding, given, out_stack));
    iq_strided_reshape(out_stack, shape);
  }
  return NULL;
}

// Repeats a stack over the leading axes of `like`.
static iq_status *spread_stack(iq_binding *binding, const iq_shape *like, iq_strided *stack) {
  iq_shape shape = *like;
  shape.dims[shape.rank - 2] = rows_of(&stack->shape);
  shape.dims[shape.rank - 1] = columns_of(&stack->shape);
  IQ_TRY(iq_gpu_check_size(&shape));
  iq_strided_broadcast(stack, &shape);
  return make_stack(binding, &(iq_expression){stack->type, 1, .leaves = {*stack}}, stack->type,
                    &shape, stack);
}

static iq_status *read_stack(iq_binding *binding, const iq_value *value, iq_type type,
                             const iq_shape *shape, iq_strided *out_stack) {
  iq_expression given;
  IQ_TRY(iq_express(binding, value, &given));
  return make_stack(binding, &given, type, shape, out_stack);
}

static iq_status *add_product(iq_binding *binding, iq_strided left, iq_strided right,
                              const iq_strided *result, const iq_gpu_epilogue *epilogue) {
  const iq_shape *shape = &result->shape;
  IQ_TRY(spread_stack(binding, shape, &left));
  IQ_TRY(spread_stack(binding, shape, &right));
  iq_gpu_product product = {iq_shape_product(shape, 0, shape->rank - 2),
                            rows_of(shape),
                            columns_of(shape),
                            columns_of(&left.shape),
                            .type = left.type,
                            .may_round = iq_gpu_precision(binding->program) != IQ_PRECISION_F32,
                            .rectifies = epilogue->clamps};
  describe_stack(left, &product.left);
  describe_stack(right, &product.right);
  describe_stack(*result, &product.result);
  return iq_gpu_add(
      binding,
      &(iq_gpu_action){
          .places =
              {left.place, right.place,
               epilogue->residual, [IQ_GPU_RESULT] = result->place, [IQ_GPU_BIAS] = epilogue->bias},
          {.count = iq_shape_count(shape), IQ_GPU_PRODUCT, .product = product}});
}

iq_status *iq_gpu_add_layer(iq_binding *binding, const iq_value *result, iq_strided left,
                            iq_strided right, const iq_gpu_epilogue *epilogue) {
  int64_t rows = rows_of(&left.shape);
  int64_t depth = columns_of(&left.shape);
  int64_t columns = columns_of(&right.shape);
  // The 16-bit kernels get through the depth quickly enough.
  int parts = left.type == IQ_F32 ? iq_gpu_split_k(rows, columns, depth) : 1;
  iq_strided to =
      iq_strided_dense((iq_place){0}, IQ_F32, &(iq_shape){3, {parts, rows, columns}}, IQ_ROW_MAJOR);
  if (parts == 1) {
    IQ_TRY(iq_gpu_store_epilogue(binding, result, epilogue, &to.place));
    return add_product(binding, left, right, &to, epilogue);
  }
  iq_strided sum =
      iq_strided_dense((iq_place){0}, IQ_F32, iq_shape_of(binding, result), IQ_ROW_MAJOR);
  sum.split_k_parts = parts;
  sum.part_stride = to.strides[0];
  IQ_TRY(iq_store_within(binding, result, (size_t)(parts * sum.part_stride), &sum));
  to.place = sum.place;
  iq_strided_reshape(&left, &(iq_shape){3, {rows, parts, depth / parts}});
  iq_strided_permute(&left, (const int[]){1, 0, 2});
  iq_strided_reshape(&right, &(iq_shape){3, {parts, depth / parts, columns}});
  return add_product(binding, left, right, &to, &(iq_gpu_epilogue){result});
}

// Weights and levels may be kept in 16 bits, and the other operand then follows them.
static iq_type operand_type(const iq_binding *binding, const iq_value *right) {
  const iq_storage *stored = binding->stored[right->id];
  return stored ? stored->tensor.type : IQ_F32;
}

iq_status *iq_gpu_bind_matmul(iq_binding *binding, const iq_step *step) {
  iq_value *const *inputs = step->node->inputs;
  iq_shape shapes[] = {*iq_shape_of(binding, inputs[0]), *iq_shape_of(binding, inputs[1])};
  int64_t depth = columns_of(&shapes[0]);
  if (depth == 0) {
    return iq_gpu_fill(binding, step->result, 0);
  }
  bool has_columns = shapes[1].rank > 1;
  int64_t columns = has_columns ? columns_of(&shapes[1]) : 1;
  bool is_layer = iq_shape_count(&shapes[1]) == depth * columns;
  if (is_layer || shapes[0].rank == 1) {
    shapes[0] = (iq_shape){2, {iq_shape_count(&shapes[0]) / depth, depth}};
  }
  shapes[1] = is_layer ? (iq_shape){2, {depth, columns}} : shapes[1];
  iq_strided operands[2];
  for (int i = 0; i < 2; i++) {
    IQ_TRY(
        read_stack(binding, inputs[i], operand_type(binding, inputs[1]), &shapes[i], &operands[i]));
  }
  iq_gpu_epilogue epilogue = {step->result};
  if (is_layer) {
    int last = iq_shape_of(binding, step->result)->rank - 1;
    epilogue = has_columns ? iq_gpu_find_epilogue(binding, step->result, last, INFINITY) : epilogue;
    return iq_gpu_add_layer(binding, step->result, operands[0], operands[1], &epilogue);
  }
  iq_strided to;
  IQ_TRY(iq_store(binding, step->result, IQ_ROW_MAJOR, &to));
  if (iq_shape_of(binding, inputs[0])->rank == 1) {
    iq_shape shape = shapes[1];
    shape.dims[shape.rank - 2] = 1;
    iq_strided_reshape(&to, &shape);
  }
  return add_product(binding, operands[0], operands[1], &to, &epilogue);
}

// Sums that stay i32 may pass 2^24, so a plain kernel computes each of them.
iq_status *iq_gpu_bind_integer_matmul(iq_binding *binding, const iq_step *step) {
  const iq_node *node = step->node;
  int64_t depth = columns_of(iq_shape_of(binding, node->inputs[0]));
  iq_strided to;
  IQ_TRY(iq_store(binding, step->result, IQ_ROW_MAJOR, &to));
  if (depth == 0) {
    return iq_gpu_add_zeros(binding, &to);
  }
  iq_expression starts = {.leaf_count = 2};
  iq_strided *left = &starts.leaves[0];
  iq_strided *right = &starts.leaves[1];
  // The left operand's vector of zero points has one for each row.
  const iq_value *zero_point = iq_node_input(node, 2);
  bool is_vector = zero_point && iq_shape_of(binding, zero_point)->rank == 1;
  IQ_TRY(iq_gpu_subtract_zero_point(binding, node, 0, is_vector, left));
  IQ_TRY(iq_gpu_subtract_zero_point(binding, node, 1, 0, right));
  if (right->shape.rank == 1) {
    iq_strided_reshape(right, &(iq_shape){2, {depth, 1}});
  }
  iq_gpu_dot dot = {(uint32_t)depth, (uint32_t)columns_of(&right->shape)};
  iq_strided_slice(left, left->shape.rank - 1, 0, 1, 1);
  iq_strided_slice(right, right->shape.rank - 2, 0, 1, 1);
  iq_shape shape;
  IQ_TRY(iq_shape_broadcast(&left->shape, &right->shape, &shape));
  iq_strided_broadcast(left, &shape);
  iq_strided_broadcast(right, &shape);
  iq_strided_reshape(&to, &shape);
  iq_gpu_action action;
  IQ_TRY(iq_gpu_describe_walk(binding, starts, &to, NULL, &action));
  action.launch.kind = IQ_GPU_INTEGER_PRODUCT;
  action.launch.dot = dot;
  return iq_gpu_add(binding, &action);
}

// Where a Transpose joins the heads again, and a product can write them so, that costs nothing.
static iq_status *store_heads(iq_binding *binding, const iq_value *result, iq_strided *out_tensor) {
  int order[IQ_MAX_RANK];
  iq_strided trial = {.type = IQ_F32, *iq_shape_of(binding, result)};
  if (iq_find_head_order(result, order)) {
    iq_gpu_matrix matrix;
    iq_strided_permute(&trial, order);
    trial = iq_strided_dense(trial.place, IQ_F32, &trial.shape, IQ_ROW_MAJOR);
    iq_strided_unpermute(&trial, order);
    if (describe_stack(trial, &matrix) && !matrix.is_transposed) {
      return iq_store_transposed(binding, result, order, out_tensor);
    }
  }
  return iq_store(binding, result, IQ_ROW_MAJOR, out_tensor);
}

iq_status *iq_gpu_bind_attention(iq_binding *binding, const iq_step *step) {
  const iq_node *node = step->node;
  const iq_gpu_epilogue none = {step->result};
  iq_shape shape = *iq_shape_of(binding, step->result);
  shape.dims[shape.rank - 1] = rows_of(iq_shape_of(binding, node->inputs[2]));
  if (columns_of(&shape) == 0) {
    return iq_gpu_fill(binding, step->result, 0);
  }
  if (rows_of(iq_shape_of(binding, node->inputs[1])) == 0) {
    return iq_error(IQ_UNSUPPORTED, "on this device heads cannot be empty");
  }
  iq_strided operands[3];
  for (int i = 0; i < 3; i++) {
    IQ_TRY(read_stack(binding, node->inputs[i], IQ_F32, iq_shape_of(binding, node->inputs[i]),
                      &operands[i]));
  }
  iq_strided scores;
  iq_strided to;
  IQ_TRY(iq_gpu_check_size(&shape));
  IQ_TRY(iq_reserve_tensor(binding, NULL, IQ_F32, &shape, IQ_ROW_MAJOR, &scores));
  // The masks may repeat a single query or key.
  iq_strided products = scores;
  shape.dims[shape.rank - 2] = rows_of(&operands[0].shape);
  shape.dims[shape.rank - 1] = columns_of(&operands[1].shape);
  if (!iq_shape_equal(&shape, &scores.shape)) {
    IQ_TRY(iq_reserve_tensor(binding, NULL, IQ_F32, &shape, IQ_ROW_MAJOR, &products));
  }
  IQ_TRY(add_product(binding, operands[0], operands[1], &products, &none));
  iq_attention_attributes stated = iq_attention_attributes_of(node->attributes);
  IQ_TRY(iq_gpu_add_requantization(binding, stated.score_quantization, &products));
  IQ_TRY(iq_gpu_add_masked_softmax(binding, node, products, &scores));
  IQ_TRY(iq_gpu_add_requantization(binding, stated.probability_quantization, &scores));
  IQ_TRY(store_heads(binding, step->result, &to));
  return add_product(binding, scores, operands[2], &to, &none);
}
