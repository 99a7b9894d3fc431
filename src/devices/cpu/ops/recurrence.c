// Recurrent layers: the operator's own steps, with packed products and the kernels' activations.
#include "ops/nn/recurrence.h"

#include "devices/cpu/gemm/product.h"
#include "devices/cpu/lower.h"
#include "kernels/float_mode.h"

typedef struct recurrence_plan {
  iq_cell_arithmetic base;
  const iq_kernels *kernels;
  int64_t size;        // of a state
  iq_weights parts[2]; // the second is for a GRU's candidate
  char *scratch;       // for int8 weights, in an evaluation's own copy
} recurrence_plan;

static size_t levels_bytes(const iq_weights *weights, int64_t rows) {
  return iq_align((size_t)(rows * weights->depth * 4));
}

// The states as the bytes that they were rounded to.
static iq_left quantize_states(const recurrence_plan *plan, const iq_cell_product *product) {
  const iq_weights *weights = plan->parts;
  const iq_cell_levels *levels = &product->levels;
  int64_t size = plan->size;
  float zero = (float)levels->zero_point;
  const iq_math math = {IQ_MATH_QUANTIZE_EXACTLY, levels->scale, zero, -zero, UINT8_MAX - zero};
  const iq_rows states = {(char *)product->states, 4 * size};
  const iq_rows bytes = {plan->scratch, 4 * weights->depth};
  // A row's last word may be padded.
  memset(bytes.data, levels->zero_point, (size_t)(product->rows * bytes.stride));
  plan->kernels->math[math.kind](&math, bytes, states, states, product->rows, size);
  return (iq_left){bytes.data, bytes.stride, product->rows, .scale = levels->scale,
                   .zero_point = levels->zero_point};
}

// Every other step takes the panels backwards, and so starts with those that are still in cache.
static void add_products(const iq_cell_arithmetic *arithmetic, const iq_cell_product *product) {
  const recurrence_plan *plan = (const recurrence_plan *)arithmetic;
  const iq_weights *weights = &plan->parts[product->first > 0];
  iq_epilogue epilogue;
  memset(&epilogue, 0, offsetof(iq_epilogue, stages));
  epilogue.output = epilogue.residual = (iq_rows){(char *)product->sums, 4 * product->sums_stride};
  iq_product call = {{(const char *)product->states, 4 * weights->depth, product->rows},
                     .epilogue = &epilogue};
  if (weights->gemm->input == IQ_U8) {
    call.left = quantize_states(plan, product);
    iq_prepare_left(weights, &call, plan->scratch + levels_bytes(weights, product->rows));
  }
  const int64_t step = 4; // a single row takes up to this many panels at once
  int64_t turns = iq_divide_up(weights->panel_count, step);
  for (int64_t turn = 0; turn < turns; turn++) {
    int64_t first = step * (product->turn % 2 ? turns - 1 - turn : turn);
    call.right = iq_weights_select(weights, first, iq_min(first + step, weights->panel_count));
    call.first_column = first * weights->panel_columns;
    weights->gemm->multiply(&call);
  }
}

static void activate(const iq_cell_arithmetic *arithmetic, bool is_tanh, float *values,
                     int64_t count) {
  const iq_math math = {is_tanh ? IQ_MATH_TANH : IQ_MATH_SIGMOID};
  const iq_rows row = {(char *)values};
  ((const recurrence_plan *)arithmetic)->kernels->math[math.kind](&math, row, row, row, 1, count);
}

static iq_status *evaluate(const iq_call *call, const void *plan) {
  recurrence_plan own = *(const recurrence_plan *)plan;
  own.scratch = (char *)call->scratch + iq_align(call->op->scratch_bytes(call));
  uint64_t saved = iq_float_mode_enter(true);
  iq_status *status = iq_recurrence_evaluate(call, &own.base);
  iq_float_mode_leave(saved);
  return status;
}

static iq_status *bind(iq_binding *binding, const iq_step *step) {
  const iq_node *node = step->node;
  const recurrence_plan *plan = step->plan;
  const iq_view *gates = iq_view_of(binding, node->inputs[IQ_RECURRENCE_PROJECTED]);
  iq_evaluation how = {evaluate, IQ_INPUT_BIT(IQ_RECURRENCE_WEIGHTS),
                       2 * (double)iq_view_count(gates) * (double)plan->size};
  if (plan->parts->gemm->input == IQ_U8) {
    int64_t rows = gates->shape.dims[1];
    how.scratch_bytes =
        IQ_ALIGNMENT + levels_bytes(plan->parts, rows) + iq_left_scratch_bytes(plan->parts, rows);
  }
  // Every share reads all the weights at each step, so there is at most one for each thread.
  if (!iq_recurrence_attributes_of(node->attributes).quantizes_state) {
    how.shares = iq_min(gates->shape.dims[1], iq_cpu_of(binding->program)->threads);
  }
  return iq_add_evaluation(binding, step, &how);
}

// The last `late` columns are a product of their own. States that are not quantized stay f32.
static iq_status *pack(iq_program *program, iq_constant_source *source, int64_t late,
                       iq_weights out_parts[2]) {
  source->gemm = source->view->type == IQ_F32 ? iq_kernels_of(program)->f32 : source->gemm;
  iq_matrix matrix = iq_matrix_of(&source->view->shape);
  matrix.columns -= late;
  IQ_TRY(iq_weights_pack(program, source, &matrix, &out_parts[0]));
  matrix.offset = matrix.columns;
  matrix.columns = late;
  return late ? iq_weights_pack(program, source, &matrix, &out_parts[1]) : NULL;
}

iq_status *iq_lower_recurrence(iq_program *program, iq_node *node) {
  iq_value *weights = node->inputs[IQ_RECURRENCE_WEIGHTS];
  const iq_shape *shape = &weights->view.shape;
  if (!iq_is_constant_weights(weights) || node->outputs[0]->view.shape.rank < 0) {
    return iq_decline(node, "its weights are not constant, or a rank is not known");
  }
  recurrence_plan *plan = iq_program_allocate(program, sizeof *plan);
  IQ_TRY_ALLOCATION(plan);
  *plan = (recurrence_plan){{add_products, activate}, iq_kernels_of(program), shape->dims[0]};
  int64_t late =
      iq_recurrence_attributes_of(node->attributes).cell == IQ_CELL_GRU ? shape->dims[0] : 0;
  bool as_integers = !late && iq_recurrence_attributes_of(node->attributes).quantizes_state;
  iq_constant_source source;
  iq_status *status =
      iq_source_open(program, weights, 1, 1, as_integers ? IQ_INPUT_BYTES : 0, &source);
  status = status ? status : pack(program, &source, late, plan->parts);
  iq_source_close(program, &source);
  IQ_TRY(status);
  iq_step *step = NULL;
  IQ_TRY(iq_step_create(program, node, "recurrence", bind, plan, &step));
  step->arithmetic = plan->parts->gemm->arithmetic;
  for (size_t i = 0; i < node->input_count; i++) {
    IQ_TRY(iq_step_read(program, step, i == IQ_RECURRENCE_WEIGHTS ? NULL : node->inputs[i]));
  }
  return NULL;
}
