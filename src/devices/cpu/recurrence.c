// Recurrent layers: the operator's own steps, with packed products and the kernels' activations.
#include "ops/recurrence.h"

#include "devices/cpu/lower.h"
#include "devices/cpu/operand.h"
#include "kernels/float_mode.h"

typedef struct recurrence_plan {
  iq_cell_arithmetic base;
  const iq_kernels *kernels;
  iq_weights parts[2]; // the second is for a GRU's candidate
} recurrence_plan;

// Every other step takes the panels backwards, and so starts with those that are still in cache.
static void add_products(const iq_cell_arithmetic *arithmetic, const iq_cell_product *product) {
  const recurrence_plan *plan = (const recurrence_plan *)arithmetic;
  const iq_weights *weights = &plan->parts[product->first > 0];
  iq_epilogue epilogue;
  memset(&epilogue, 0, offsetof(iq_epilogue, stages));
  epilogue.output = epilogue.residual = (iq_rows){(char *)product->sums, 4 * product->sums_stride};
  iq_product call = {{(const char *)product->states, 4 * weights->depth, product->rows},
                     .epilogue = &epilogue};
  const int64_t step = 4; // a single row takes up to this many panels at once
  int64_t turns = iq_divide_up(weights->panel_count, step);
  for (int64_t turn = 0; turn < turns; turn++) {
    int64_t first = step * (product->turn % 2 ? turns - 1 - turn : turn);
    iq_weights_select(weights, first, iq_min(first + step, weights->panel_count), &call.right);
    call.first_column = first * weights->panel_columns;
    plan->kernels->multiply[IQ_ARITHMETIC_F32](&call);
  }
}

static void activate(const iq_cell_arithmetic *arithmetic, bool is_tanh, float *values,
                     int64_t count) {
  const iq_math math = {is_tanh ? IQ_MATH_TANH : IQ_MATH_SIGMOID};
  const iq_rows row = {(char *)values};
  ((const recurrence_plan *)arithmetic)->kernels->math[math.kind](&math, row, row, row, 1, count);
}

static iq_status *evaluate(const iq_call *call, const void *plan) {
  uint64_t saved = iq_float_mode_enter(true);
  iq_status *status = iq_recurrence_evaluate(call, plan);
  iq_float_mode_leave(saved);
  return status;
}

static iq_status *bind(iq_binding *binding, const iq_step *step) {
  const iq_node *node = step->node;
  int64_t size = node->inputs[IQ_RECURRENCE_WEIGHTS]->view.shape.dims[0];
  const iq_view *gates = iq_view_of(binding, node->inputs[IQ_RECURRENCE_PROJECTED]);
  iq_evaluation how = {evaluate, IQ_INPUT_BIT(IQ_RECURRENCE_WEIGHTS),
                       2 * (double)iq_view_count(gates) * (double)size};
  // Every share reads all the weights at each step, so there is at most one for each thread.
  if (!iq_attribute_int(node->attributes, "quantizes_state", 0)) {
    how.shares = iq_min(gates->shape.dims[1], binding->program->threads);
  }
  return iq_add_evaluation(binding, step, &how);
}

static iq_status *pack(iq_program *program, const iq_view *source, int64_t first, int64_t columns,
                       iq_weights *out_weights) {
  int64_t depth = source->shape.dims[0];
  size_t bytes =
      iq_weights_lay_out(out_weights, program->kernels, IQ_ARITHMETIC_F32, depth, columns);
  out_weights->data = iq_allocate_weights(program, bytes);
  for (int64_t i = 0; out_weights->data && i < out_weights->panel_count; i++) {
    char *corner = (char *)source->data + 4 * (first + i * out_weights->panel_columns);
    iq_weights_fill(out_weights, program->kernels, i,
                    (iq_grid){corner, 4 * source->shape.dims[1], 4}, depth, 0);
  }
  return out_weights->data ? NULL : iq_out_of_memory();
}

// The last `late` columns are a product of their own. Layers with the same weights share the
// panels.
static iq_status *pack_once(iq_program *program, const iq_value *weights, int64_t late,
                            iq_weights out_parts[2]) {
  void **slot = iq_packing_slot(program, weights, &late, sizeof late);
  if (!slot) {
    return iq_out_of_memory();
  }
  if (*slot) {
    memcpy(out_parts, *slot, 2 * sizeof *out_parts);
    return NULL;
  }
  *slot = out_parts;
  int64_t early = weights->view.shape.dims[1] - late;
  IQ_TRY(pack(program, &weights->view, 0, early, &out_parts[0]));
  return late ? pack(program, &weights->view, early, late, &out_parts[1]) : NULL;
}

iq_status *iq_lower_recurrence(iq_program *program, iq_node *node) {
  iq_value *weights = node->inputs[IQ_RECURRENCE_WEIGHTS];
  const iq_shape *shape = &weights->view.shape;
  if (!weights->constant || iq_shape_count(shape) == 0 || node->outputs[0]->view.shape.rank < 0) {
    return iq_decline(node, "its weights are not constant, or a rank is not known");
  }
  recurrence_plan *plan = iq_program_allocate(program, sizeof *plan);
  if (!plan) {
    return iq_out_of_memory();
  }
  *plan = (recurrence_plan){{add_products, activate}, program->kernels};
  int64_t late = iq_attribute_int(node->attributes, "cell", 0) == IQ_CELL_GRU ? shape->dims[0] : 0;
  IQ_TRY(pack_once(program, weights, late, plan->parts));
  iq_constant_packed(program, weights);
  iq_step *step = NULL;
  IQ_TRY(iq_step_create(program, node, "recurrence", bind, plan, &step));
  for (size_t i = 0; i < node->input_count; i++) {
    IQ_TRY(iq_step_read(program, step, i == IQ_RECURRENCE_WEIGHTS ? NULL : node->inputs[i]));
  }
  return NULL;
}
