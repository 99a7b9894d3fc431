// Turns expressions over strided tensors into the walks that kernels take.
#include <math.h>
#include <stdlib.h>

#include "devices/cuda/steps.h"

_Static_assert((int)IQ_MAX_LEAVES <= IQ_GPU_LEAVES &&
                   (int)IQ_MAX_INSTRUCTIONS <= IQ_GPU_INSTRUCTIONS,
               "every expression fits a walk");

// A kernel sums the parts of one leaf. Any others are summed beforehand.
static iq_status *leave_one_sum(iq_binding *binding, iq_expression *expression) {
  bool has_one = false;
  for (iq_strided *leaf = expression->leaves; leaf < expression->leaves + expression->leaf_count;
       leaf++) {
    if (leaf->split_k_parts > 1 && has_one) {
      iq_expression sum = {IQ_F32, 1, .leaves = {*leaf}};
      IQ_TRY(iq_reserve_tensor(binding, NULL, IQ_F32, &sum.leaves[0].shape, IQ_ROW_MAJOR, leaf));
      IQ_TRY(iq_gpu_add_map(binding, &sum, leaf));
    }
    has_one = has_one || leaf->split_k_parts > 1;
  }
  return NULL;
}

// Numbers the leaves in the order in which they are read, but that one with parts comes first.
static void number_leaves(const iq_expression *expression, uint8_t *out_numbers) {
  int keys[IQ_MAX_LEAVES];
  for (int leaf = 0; leaf < expression->leaf_count; leaf++) {
    keys[leaf] = leaf;
    for (int i = 0; i < expression->instruction_count; i++) {
      const iq_instruction *reader = &expression->instructions[i];
      keys[leaf] = reader->a == ~leaf ? 2 * i : reader->b == ~leaf ? 2 * i + 1 : keys[leaf];
    }
    keys[leaf] = expression->leaves[leaf].split_k_parts > 1 ? -1 : keys[leaf];
  }
  for (int leaf = 0; leaf < expression->leaf_count; leaf++) {
    out_numbers[leaf] = 0;
    for (int other = 0; other < expression->leaf_count; other++) {
      out_numbers[leaf] += keys[other] < keys[leaf];
    }
  }
}

// An expression is a tree, so a result can take the register of its first operand.
static void assign_registers(const iq_expression *expression, const uint8_t *numbers,
                             iq_gpu_walk *walk) {
  walk->instruction_count = (uint8_t)expression->instruction_count;
  for (int i = 0; i < expression->instruction_count; i++) {
    const iq_instruction *given = &expression->instructions[i];
    bool clamps = given->math.kind == IQ_MATH_CLAMP;
    walk->instructions[i] = (iq_gpu_instruction){
        (uint8_t)given->math.kind,
        given->a < 0 ? (uint8_t)(1 << numbers[~given->a]) : walk->instructions[given->a].a,
        given->b < 0 ? (uint8_t)(1 << numbers[~given->b]) : walk->instructions[given->b].a,
        clamps ? given->math.lowest : given->math.alpha,
        clamps ? given->math.highest : given->math.beta};
  }
}

// Rows keep the order of their axes. Otherwise neighbouring threads write neighbouring elements.
static void order_axes(const iq_strided *to, const bool *in_row, int *out_order) {
  for (int count = 0; count < to->shape.rank; count++) {
    int axis = to->shape.rank - 1 - count;
    int place = count;
    for (; place > 0; place--) {
      int other = out_order[place - 1];
      if (in_row ? in_row[axis] <= in_row[other]
                 : llabs(to->strides[axis]) >= llabs(to->strides[other])) {
        break;
      }
      out_order[place] = other;
    }
    out_order[place] = axis;
  }
}

// Joins it to the last if every tensor steps evenly across both.
static void append_axis(iq_gpu_walk *walk, const iq_strided *const *tensors, int axis) {
  int64_t size = tensors[IQ_GPU_RESULT]->shape.dims[axis];
  iq_gpu_axis added = {iq_gpu_size_of(size)};
  iq_gpu_axis *last = &walk->axes[walk->rank - (walk->rank > 0)];
  bool continues = walk->rank > 0;
  for (int i = 0; i <= IQ_GPU_RESULT; i++) {
    added.strides[i] =
        tensors[i] ? (int32_t)(tensors[i]->strides[axis] / iq_strided_size(tensors[i])) : 0;
    continues = continues && added.strides[i] == (int64_t)last->strides[i] * last->size.count;
  }
  if (continues) {
    last->size = iq_gpu_size_of(size * last->size.count);
  } else {
    walk->axes[walk->rank++] = added;
  }
}

// Finds the plain form where the instructions add the leaves to leaf 0 in their order.
static void simplify(iq_gpu_walk *walk) {
  const iq_gpu_instruction *step = walk->instructions;
  const iq_gpu_instruction *end = step + walk->instruction_count;
  walk->factor = 1;
  walk->activation = (iq_gpu_instruction){IQ_MATH_CLAMP, .alpha = -INFINITY, INFINITY};
  if (step < end && step->kind == IQ_MATH_AFFINE && step->a == 1 && step->beta == 0 &&
      signbit(step->beta)) {
    walk->factor = step++->alpha;
  }
  int added = 1;
  for (int sum = 1;
       step < end && step->kind == IQ_MATH_ADD && (step->a | step->b) == (sum | 1 << added);
       added++) {
    sum = step++->a;
  }
  if (step < end && !iq_math_is_binary((iq_math_kind)step->kind)) {
    walk->activation = *step++;
  }
  walk->is_plain = step == end && added == walk->leaf_count && added <= IQ_GPU_PLAIN_LEAVES &&
                   walk->rank <= IQ_GPU_PLAIN_AXES;
}

iq_status *iq_gpu_describe_walk(iq_binding *binding, iq_expression expression, const iq_strided *to,
                                const bool *in_row, iq_gpu_action *out_action) {
  IQ_TRY(leave_one_sum(binding, &expression));
  uint8_t numbers[IQ_MAX_LEAVES];
  number_leaves(&expression, numbers);
  const iq_strided *tensors[IQ_GPU_RESULT + 1] = {expression.leaves, [IQ_GPU_RESULT] = to};
  for (int i = 0; i < expression.leaf_count; i++) {
    tensors[numbers[i]] = &expression.leaves[i];
  }
  *out_action = (iq_gpu_action){.launch = {.count = 1}};
  iq_gpu_walk *walk = &out_action->launch.walk;
  *walk = (iq_gpu_walk){.leaf_count = (uint8_t)expression.leaf_count,
                        .element_bytes = (uint8_t)iq_strided_size(to),
                        .split_k_parts = (int32_t)iq_max(tensors[0]->split_k_parts, 1),
                        .part_stride = (int32_t)(tensors[0]->part_stride / 4),
                        .columns = 1};
  assign_registers(&expression, numbers, walk);
  for (int i = 0; i <= IQ_GPU_RESULT; i++) {
    if (tensors[i]) {
      out_action->places[i] = tensors[i]->place;
      walk->types[i] = (uint8_t)tensors[i]->type;
    }
  }
  int order[IQ_MAX_RANK];
  order_axes(to, in_row, order);
  for (int i = 0; i < to->shape.rank; i++) {
    int64_t size = to->shape.dims[order[i]];
    if (size > 1) {
      append_axis(walk, tensors, order[i]);
    }
    walk->columns *= in_row && in_row[order[i]] ? (uint32_t)size : 1;
    out_action->launch.count *= in_row && in_row[order[i]] ? 1 : size;
  }
  simplify(walk);
  return NULL;
}

iq_status *iq_gpu_add_map(iq_binding *binding, const iq_expression *expression,
                          const iq_strided *to) {
  const iq_place *from = &expression->leaves[0].place;
  bool is_in_place = expression->instruction_count == 0 && from->base == to->place.base &&
                     from->offset == to->place.offset;
  if (is_in_place || iq_shape_count(&to->shape) == 0) {
    return NULL;
  }
  iq_gpu_action action;
  IQ_TRY(iq_gpu_describe_walk(binding, *expression, to, NULL, &action));
  action.launch.kind = expression->leaves[0].type == IQ_F32 ? IQ_GPU_MAP : IQ_GPU_COPY;
  return iq_gpu_add(binding, &action);
}

// A copy from null gives zeros.
iq_status *iq_gpu_add_zeros(iq_binding *binding, const iq_strided *to) {
  return iq_gpu_add_map(
      binding, &(iq_expression){to->type, 1, .leaves = {{.type = to->type, to->shape}}}, to);
}

iq_status *iq_gpu_read_dense(iq_binding *binding, const iq_value *value, iq_place *out_place) {
  iq_strided tensor = {0};
  if (value && iq_shape_count(iq_shape_of(binding, value)) > 0) {
    IQ_TRY(iq_read(binding, value, IQ_DENSE, IQ_ROW_MAJOR, &tensor));
  }
  *out_place = tensor.place;
  return NULL;
}

iq_status *iq_gpu_store_dense(iq_binding *binding, const iq_value *value, iq_place *out_place) {
  iq_strided tensor = {0};
  IQ_TRY(iq_store(binding, value, IQ_ROW_MAJOR, &tensor));
  *out_place = tensor.place;
  return NULL;
}
