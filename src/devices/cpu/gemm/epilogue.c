#include "devices/cpu/gemm/epilogue.h"

#include <math.h>

#include "devices/cpu/lower.h"
#include "devices/plan/formula.h"

static bool keeps_columns(const iq_node *node) {
  const iq_shape *from = &node->inputs[0]->view.shape;
  const iq_shape *to = &node->outputs[0]->view.shape;
  return (node->op->flags & IQ_OP_RESHAPES) && from->rank > 0 && to->rank > 0 &&
         from->dims[from->rank - 1] == to->dims[to->rank - 1];
}

// Whether the shapes that are known leave room for `to` to be `from`.
static bool may_be_equal(const iq_shape *from, const iq_shape *to) {
  bool may = from->rank == to->rank;
  for (int axis = 0; may && axis < from->rank; axis++) {
    may = from->dims[axis] != 1 || to->dims[axis] == 1;
  }
  return may;
}

static bool is_tiny(float value) {
  return value != 0 && fabsf(value) < 0x1p-64F;
}

static bool may_be_an_epsilon(const iq_value *operand) {
  int64_t count = iq_view_count(&operand->view);
  if (!operand->constant || operand->view.type != IQ_F32) {
    return count == 1;
  }
  bool found = false;
  for (int64_t i = 0; i < count; i++) {
    found |= is_tiny(((const float *)operand->view.data)[i]);
  }
  return found;
}

bool iq_bears_flushing(const iq_math *math, const iq_value *operand) {
  if (operand && !operand->constant && !operand->producer) {
    return false; // the caller's data may be anything
  }
  switch (math->kind) {
  case IQ_MATH_EXP:
  case IQ_MATH_SOFTPLUS:
  case IQ_MATH_LOG:
  case IQ_MATH_SQRT:
  case IQ_MATH_RECIPROCAL:
    return false;
  case IQ_MATH_MULTIPLY:
    return !operand || !operand->constant || !may_be_an_epsilon(operand);
  case IQ_MATH_DIVIDE:
    return operand && operand->constant && !may_be_an_epsilon(operand);
  default:
    return !is_tiny(math->alpha) && !is_tiny(math->beta) && !is_tiny(math->lowest) &&
           !is_tiny(math->highest) && !(operand && may_be_an_epsilon(operand));
  }
}

// The node as a function of `value`, with any other operand in b.
static bool formula_from(const iq_node *node, const iq_value *value, unsigned abilities,
                         iq_formula *formula) {
  if (!node || !iq_formula_of(node, formula) || formula->a == formula->b ||
      !may_be_equal(&value->view.shape, &node->outputs[0]->view.shape)) {
    return false;
  }
  if (formula->b == value && (node->op->flags & IQ_OP_COMMUTES)) {
    *formula = (iq_formula){formula->math, formula->b, formula->a};
  }
  return formula->a == value && (!formula->b || (abilities & IQ_EPILOGUE_OPERANDS)) &&
         iq_bears_flushing(&formula->math, formula->b);
}

static void read_bytes_directly(iq_formula *formula) {
  iq_formula source;
  if (formula->math.kind == IQ_MATH_ADD && formula->b->producer &&
      iq_formula_of(formula->b->producer, &source) && source.math.kind == IQ_MATH_DEQUANTIZE) {
    formula->math = source.math;
    formula->math.kind = IQ_MATH_ADD_DEQUANTIZED;
    formula->b = source.a;
  }
}

// Quantizing and dequantizing is one stage, if what follows wants floats. Returns the second node.
static const iq_node *skip_bytes(const iq_program *program, const iq_node *quantize,
                                 unsigned abilities, iq_formula *formula) {
  const iq_node *next = iq_free_user(program, quantize->outputs[0]);
  iq_formula back;
  iq_formula after;
  if (!formula_from(next, quantize->outputs[0], 0, &back) || back.math.beta != formula->math.beta) {
    return NULL;
  }
  const iq_node *user = iq_free_user(program, next->outputs[0]);
  if (!formula_from(user, next->outputs[0], abilities, &after) &&
      !(iq_node_is(user, "Conv") && iq_is_depthwise(user))) {
    return NULL;
  }
  formula->math.kind = IQ_MATH_FAKE_QUANTIZE;
  formula->math.beta = back.math.alpha;
  return next;
}

// The quicker reciprocal can break a tie the other way. It serves where the sums are of scaled
// levels and the scale was calibrated, so that any tie would be an accident of rounding.
static bool may_tie(const iq_step *step, float scale) {
  const float short_mantissa = 0x1p16F;
  float digits = frexpf(scale, &(int){0}) * short_mantissa;
  return digits == truncf(digits) ||
         !iq_node_is(step->node->inputs[0]->producer, "DequantizeLinear");
}

iq_status *iq_epilogue_fuse(iq_program *program, iq_step *step, unsigned abilities,
                            iq_epilogue_plan *out_epilogue) {
  *out_epilogue = (iq_epilogue_plan){step->result};
  while (out_epilogue->count < IQ_MAX_STAGES && step->result->view.type == IQ_F32) {
    const iq_node *node = iq_free_user(program, step->result);
    if (node && (abilities & IQ_EPILOGUE_RESHAPES) && keeps_columns(node)) {
      iq_step_take(program, step, node);
      continue;
    }
    iq_formula formula;
    if (!node || !formula_from(node, step->result, abilities, &formula)) {
      break;
    }
    iq_step_take(program, step, node);
    if (formula.math.kind == IQ_MATH_QUANTIZE_EXACTLY && !may_tie(step, formula.math.alpha)) {
      formula.math.kind = IQ_MATH_QUANTIZE;
      formula.math.alpha = 1 / formula.math.alpha;
    }
    if (formula.math.kind == IQ_MATH_QUANTIZE) {
      const iq_node *dequantize = skip_bytes(program, node, abilities, &formula);
      if (dequantize) {
        iq_step_take(program, step, dequantize);
      }
    }
    read_bytes_directly(&formula);
    IQ_TRY(iq_step_read(program, step, formula.b));
    out_epilogue->stages[out_epilogue->count].math = formula.math;
    out_epilogue->stages[out_epilogue->count].operand = formula.b;
    out_epilogue->stages[out_epilogue->count++].result = step->result;
  }
  return NULL;
}

// Returns the stage's operand's place, if it keeps one.
static iq_place *add_stage(iq_bound_epilogue *bound, iq_math math, ptrdiff_t stride) {
  iq_epilogue *epilogue = &bound->partial;
  bool is_first = epilogue->stage_count == 0 && !epilogue->clamps;
  if (is_first && math.kind == IQ_MATH_ADD && !math.b_repeats &&
      bound->residual.base == IQ_BASE_ABSOLUTE && bound->residual.offset == 0) {
    epilogue->residual.stride = stride;
    return &bound->residual;
  }
  if (is_first && math.kind == IQ_MATH_CLAMP) {
    epilogue->clamps = true;
    epilogue->lowest = math.lowest;
    epilogue->highest = math.highest;
    return NULL;
  }
  epilogue->stages[epilogue->stage_count] = (iq_stage){math, {NULL, stride}};
  return &bound->operands[epilogue->stage_count++];
}

void iq_epilogue_bind_functions(const iq_epilogue_plan *epilogue, iq_bound_epilogue *out_epilogue) {
  *out_epilogue = (iq_bound_epilogue){.type = IQ_F32};
  for (int i = 0; i < epilogue->count; i++) {
    add_stage(out_epilogue, epilogue->stages[i].math, 0);
    out_epilogue->type = epilogue->stages[i].result->view.type;
  }
}

static bool suits_shapes(const iq_binding *binding, const iq_epilogue_plan *epilogue,
                         const iq_value *result, int inner) {
  const iq_shape *head = iq_shape_of(binding, epilogue->head);
  const iq_shape *last = iq_shape_of(binding, result);
  return iq_shape_count(head) == iq_shape_count(last) &&
         (inner == IQ_ROW_MAJOR || head->rank == last->rank);
}

// One with a single element for each row, such as a scalar or a mask, is repeated by the kernel.
static iq_status *read_operand(iq_binding *binding, const iq_value *value, iq_shape shape,
                               int inner, iq_math *math, iq_placed_rows *out_rows) {
  const iq_shape *own = iq_shape_of(binding, value);
  int axis = iq_inner_axis(&shape, inner);
  int own_axis = axis - (shape.rank - own->rank);
  if (axis >= 0 && value->view.type == IQ_F32 && (own_axis < 0 || own->dims[own_axis] == 1)) {
    math->b_repeats = true;
    shape.dims[axis] = 1;
  }
  iq_strided tensor;
  IQ_TRY(iq_read_as(binding, value, &shape, IQ_ROWS, inner, &tensor));
  *out_rows = iq_rows_of(&tensor, inner);
  return NULL;
}

iq_status *iq_epilogue_bind(iq_binding *binding, const iq_epilogue_plan *epilogue,
                            const iq_value *result, int inner, iq_bound_epilogue *out_epilogue) {
  *out_epilogue = (iq_bound_epilogue){0};
  iq_strided tensor;
  if (!suits_shapes(binding, epilogue, result, inner)) {
    IQ_TRY(iq_reserve_tensor(binding, epilogue->head, IQ_F32, iq_shape_of(binding, epilogue->head),
                             inner, &tensor));
  } else {
    for (int i = 0; i < epilogue->count; i++) {
      iq_placed_rows operand = {0};
      iq_math math = epilogue->stages[i].math;
      if (epilogue->stages[i].operand) {
        IQ_TRY(read_operand(binding, epilogue->stages[i].operand,
                            *iq_shape_of(binding, epilogue->stages[i].result), inner, &math,
                            &operand));
      }
      iq_place *place = add_stage(out_epilogue, math, operand.stride);
      if (place) {
        *place = operand.place;
      }
    }
    IQ_TRY(iq_store_rows(binding, result, inner, &tensor));
  }
  out_epilogue->type = tensor.type;
  out_epilogue->output = tensor.place;
  out_epilogue->partial.output.stride = iq_rows_of(&tensor, inner).stride;
  return NULL;
}

void iq_epilogue_resolve(const iq_bound_epilogue *bound, const iq_frame *frame,
                         iq_epilogue *out_epilogue) {
  int count = bound->partial.stage_count;
  memcpy(out_epilogue, &bound->partial, offsetof(iq_epilogue, stages));
  out_epilogue->output.data = iq_address(frame, bound->output);
  out_epilogue->residual.data = iq_address(frame, bound->residual);
  for (int i = 0; i < count; i++) {
    out_epilogue->stages[i] = bound->partial.stages[i];
    out_epilogue->stages[i].operand.data = iq_address(frame, bound->operands[i]);
  }
}

static void prepend_stage(iq_epilogue *epilogue, iq_stage stage) {
  memmove(epilogue->stages + 1, epilogue->stages, (size_t)epilogue->stage_count++ * sizeof stage);
  epilogue->stages[0] = stage;
}

void iq_epilogue_as_stages(iq_epilogue *epilogue) {
  if (epilogue->clamps) {
    prepend_stage(epilogue, (iq_stage){{IQ_MATH_CLAMP, 0, 0, epilogue->lowest, epilogue->highest}});
  }
  if (epilogue->residual.data) {
    prepend_stage(epilogue, (iq_stage){{IQ_MATH_ADD}, epilogue->residual});
  }
  if (epilogue->stage_count == 0) {
    prepend_stage(epilogue, (iq_stage){{IQ_MATH_COPY}});
  }
}

static void select_rows(iq_rows *rows, int64_t first, int64_t step) {
  if (rows->data) {
    rows->data += first * rows->stride;
    rows->stride *= step;
  }
}

void iq_epilogue_select(iq_epilogue *epilogue, int64_t first, int64_t step) {
  select_rows(&epilogue->output, first, step);
  select_rows(&epilogue->residual, first, step);
  for (int i = 0; i < epilogue->stage_count; i++) {
    select_rows(&epilogue->stages[i].operand, first, step);
  }
}
