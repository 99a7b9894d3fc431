#include "devices/plan/cost.h"

#include <math.h>
#include <stdlib.h>

#include "devices/plan/formula.h"
#include "ops/layout/layout.h"

// Costs are in passes of one cheap instruction over a value.
enum {
  STORING_COST = 1,
  TRANSCENDENTAL_COST = 4,
  // Stands for a dynamic size. A poor guess costs a constant factor, because a step works out each
  // value's expression only once.
  TYPICAL_SIZE = 256,
  SLICE_INPUTS = 5,
  // With fewer parts, reading each cache line once for each costs little more than a copy.
  MANY_PARTS = 16,
};

static float cost_of(const iq_recipe *recipe) {
  int cost = 0;
  for (int i = 0; i < recipe->count; i++) {
    const iq_instruction *instruction = &recipe->steps[i].instruction;
    iq_math_kind kind = instruction->math.kind;
    // A loop may call the C library.
    bool is_slow = instruction->loop || (kind >= IQ_MATH_SIGMOID && kind <= IQ_MATH_RECIPROCAL);
    cost += is_slow ? TRANSCENDENTAL_COST : 1;
  }
  return (float)iq_max(cost, 1);
}

static float waste_with(const iq_value_plan *plan, const iq_recipe *recipe) {
  return plan->waste + fmaxf(plan->reads - 1, 0) * cost_of(recipe);
}

bool iq_storing_pays(const iq_value_plan *plan, const iq_recipe *recipe) {
  return waste_with(plan, recipe) >= STORING_COST;
}

static iq_shape typical_shape(iq_shape shape) {
  for (int axis = 0; axis < shape.rank; axis++) {
    shape.dims[axis] = shape.dims[axis] < 0 ? TYPICAL_SIZE : shape.dims[axis];
  }
  return shape;
}

// What a Slice would make of a value with this shape. Bounds that are computed leave it as it is.
static iq_shape slice_shape(const iq_node *node, const iq_shape *shape) {
  const iq_view *inputs[SLICE_INPUTS] = {&(iq_view){.shape = *shape}};
  for (size_t i = 1; i < node->input_count; i++) {
    if (node->inputs[i] && !node->inputs[i]->constant) {
      return *shape;
    }
    inputs[i] = node->inputs[i] ? &node->inputs[i]->view : NULL;
  }
  int64_t starts[IQ_MAX_RANK];
  int64_t steps[IQ_MAX_RANK];
  iq_shape result;
  iq_status *status = iq_slice_resolve(
      &(iq_call){node->op, node->attributes, inputs, node->input_count}, starts, steps, &result);
  result = status ? *shape : result; // binding will report it
  iq_status_free(status);
  return result;
}

// The fraction of its operand that a view shows. What an Expand repeats is stored first.
static float fraction_shown(const iq_node *node) {
  bool is_slice = iq_node_is(node, "Slice");
  if ((!is_slice && !iq_node_is(node, "Gather")) || node->inputs[0]->view.shape.rank < 0) {
    return 1;
  }
  iq_shape whole = typical_shape(node->inputs[0]->view.shape);
  iq_shape part =
      is_slice ? slice_shape(node, &whole) : typical_shape(node->outputs[0]->view.shape);
  double fraction = 1;
  for (int axis = 0; axis < IQ_MAX_RANK; axis++) {
    fraction *= axis < part.rank ? (double)part.dims[axis] : 1;
    fraction /= axis < whole.rank ? (double)iq_max(whole.dims[axis], 1) : 1;
  }
  return (float)fmin(fraction, 1);
}

void iq_pass_on_reads(iq_program *program, const iq_node *node, const iq_recipe *recipe) {
  const iq_value_plan *plan = iq_plan_of(program, node->outputs[0]);
  bool is_view = iq_node_is_view(node);
  // An expression that grows too long is stored whole, however little of it is then read.
  float reads = is_view ? plan->reads * fraction_shown(node) : fmaxf(plan->reads, 1);
  float waste = is_view ? plan->waste : waste_with(plan, recipe);
  // The two operands of x * x are one leaf.
  bool has_twins =
      recipe->count > 0 && node->input_count == 2 && node->inputs[0] == node->inputs[1];
  for (size_t i = has_twins; i < node->input_count; i++) {
    if (node->inputs[i]) {
      iq_value_plan *operand = iq_plan_of(program, node->inputs[i]);
      operand->reads += reads;
      operand->waste = fmaxf(operand->waste, waste);
    }
  }
}

bool iq_transposing_pays(const iq_program *program, const iq_value *value,
                         const iq_expression *expression, const iq_shape *part, int *out_inner) {
  if (value->use_count < MANY_PARTS || 2 * iq_plan_of(program, value)->reads < 1 ||
      expression->instruction_count > 0) {
    return false;
  }
  bool pays = false;
  for (int axis = 0; axis < part->rank; axis++) {
    if (part->dims[axis] > 1) {
      if (llabs(expression->leaves[0].strides[axis]) < IQ_ALIGNMENT) {
        return false; // the part's elements share cache lines already
      }
      pays = part->dims[axis] >= MANY_PARTS;
      *out_inner = axis;
    }
  }
  return pays;
}
