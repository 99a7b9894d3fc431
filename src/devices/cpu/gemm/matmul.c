// MatMul: with constant weights a layer, and otherwise a product that packs as it goes.
#include "devices/cpu/gemm/product.h"
#include "devices/cpu/lower.h"

iq_status *iq_bind_matmul(iq_binding *binding, const iq_step *step) {
  const iq_layer *layer = step->plan;
  iq_bound_product product;
  iq_strided input;
  IQ_TRY(iq_product_start(binding, layer, &product));
  IQ_TRY(iq_read(binding, layer->input.bytes, IQ_ROWS, IQ_ROW_MAJOR, &input));
  int last = input.shape.rank - 1;
  product.input = (iq_image){.place = input.place,
                             .count = 1,
                             .channels = input.shape.dims[last],
                             .line_stride = iq_rows_of(&input, IQ_ROW_MAJOR).stride,
                             .channel_stride = iq_strided_size(&input),
                             .y = IQ_SINGLE_AXIS,
                             .x = IQ_SINGLE_AXIS};
  product.input.y.input = product.input.y.output = iq_shape_product(&input.shape, 0, last);
  IQ_TRY(
      iq_epilogue_bind(binding, &layer->epilogue, step->result, IQ_ROW_MAJOR, &product.epilogue));
  return iq_add_product(binding, &product, NULL);
}

// Takes for the step a following Add of one constant for each column, which it returns. Else null.
static const iq_value *take_bias(iq_program *program, iq_step *step, int64_t columns) {
  const iq_node *add = iq_free_user(program, step->result);
  if (!iq_node_is(add, "Add")) {
    return NULL;
  }
  const iq_value *bias = add->inputs[add->inputs[0] == step->result];
  const iq_shape *shape = &bias->view.shape;
  if (!bias->constant || shape->rank < 1 || shape->rank > step->result->view.shape.rank ||
      shape->dims[shape->rank - 1] != columns || iq_shape_count(shape) != columns ||
      !iq_bears_flushing(&(iq_math){IQ_MATH_ADD}, bias)) {
    return NULL;
  }
  iq_step_take(program, step, add);
  return bias;
}

static iq_status *lower_layer(iq_program *program, iq_node *node) {
  iq_layer *layer = NULL;
  IQ_TRY(iq_layer_create(program, node, "matmul", iq_bind_matmul, 1, &layer));
  iq_constant_source source;
  unsigned inputs = iq_input_abilities(node) | IQ_INPUT_ROWS |
                    (iq_attribute_int(node->attributes, "may_round", 0) ? IQ_INPUT_ROUNDED : 0);
  iq_status *status = iq_source_open(program, node->inputs[1], 1, 1, inputs, &source);
  const iq_matrix matrix = iq_matrix_of(&node->inputs[1]->view.shape);
  status = status ? status : iq_weights_pack(program, &source, &matrix, layer->weights);
  iq_source_close(program, &source);
  IQ_TRY(status);
  iq_step *step = program->node_steps[node->id];
  step->kind = source.gemm->matmul_kind ? source.gemm->matmul_kind : step->kind;
  const iq_value *bias = take_bias(program, step, layer->weights->columns);
  IQ_TRY(bias ? iq_weights_set_bias(program, layer->weights, bias, 0) : NULL);
  return iq_layer_finish(program, node, layer, IQ_EPILOGUE_OPERANDS | IQ_EPILOGUE_RESHAPES);
}

typedef struct stacked_plan {
  iq_quantized left;
  iq_quantized right;
  iq_epilogue_plan epilogue;
} stacked_plan;

// A unit is one panel's columns of one band of one matrix.
typedef struct stacked_action {
  iq_action base;
  iq_stack left;
  iq_stack right;
  iq_bound_epilogue epilogue;
  int64_t bands;
  int64_t panels;
  iq_weights packed[2]; // the sizes of a whole panel, and of the last
  size_t packed_bytes;
} stacked_action;

// Each band packs the panels again, which costs about as much as ten rows.
enum {
  BAND_ROWS = 256
};

static void multiply_stacks(const iq_task *task, int64_t begin, int64_t end) {
  const stacked_action *action = (const stacked_action *)task->action;
  int64_t rows = iq_stack_rows(&action->left.tensor);
  int64_t columns = iq_stack_columns(&action->right.tensor);
  iq_epilogue epilogue;
  iq_epilogue_resolve(&action->epilogue, task->frame, &epilogue);
  for (int64_t unit = begin; unit < end; unit++) {
    int64_t matrix = unit / action->panels / action->bands;
    int64_t band = unit / action->panels % action->bands;
    int64_t row = iq_share_start(rows, action->bands, band);
    int64_t column = unit % action->panels * action->packed->columns;
    iq_weights weights = action->packed[column + action->packed->columns > columns];
    iq_stack_pack(&action->right, task->frame, matrix, column, task->scratch, &weights);
    weights.scales = action->epilogue.type == IQ_I32 ? NULL : weights.scales;
    iq_rows left = iq_stack_matrix(&action->left.tensor, task->frame, matrix, row);
    iq_product call = {
        {left.data, left.stride, iq_share_start(rows, action->bands, band + 1) - row},
        .epilogue = &epilogue,
        .first_row = matrix * rows + row,
        .first_column = column};
    iq_levels_resolve(&action->left.levels, task->frame, &call.left);
    iq_multiply_packed(&call, &weights, task->scratch + action->packed_bytes);
  }
}

static void multiply_unpacked_stacks(const iq_task *task, int64_t begin, int64_t end) {
  const stacked_action *action = (const stacked_action *)task->action;
  const iq_kernels *kernels = task->frame->kernels;
  iq_epilogue epilogue;
  iq_epilogue_resolve(&action->epilogue, task->frame, &epilogue);
  iq_epilogue_as_stages(&epilogue);
  for (int64_t unit = begin; unit < end; unit++) {
    int64_t matrix = unit / action->panels;
    int64_t column = unit % action->panels * action->packed->columns;
    const iq_unpacked product = {
        {task->scratch, action->packed->columns * 4},
        iq_stack_matrix(&action->left.tensor, task->frame, matrix, 0),
        .rows = iq_stack_rows(&action->left.tensor),
        .columns =
            iq_min(action->packed->columns, iq_stack_columns(&action->right.tensor) - column)};
    iq_multiply_unpacked(&action->right, task->frame, matrix, column, product);
    kernels->finish(&epilogue, product.output, matrix * product.rows, column, product.rows,
                    product.columns);
  }
}

static iq_status *bind_stacks(iq_binding *binding, const iq_step *step) {
  const stacked_plan *plan = step->plan;
  const iq_kernels *kernels = iq_kernels_of(binding->program);
  const iq_shape *shape = iq_shape_of(binding, plan->epilogue.head);
  stacked_action action = {{multiply_stacks, .flushes_denormals = true}};
  IQ_TRY(iq_stack_bind(binding, &plan->left, shape, true, &action.left));
  IQ_TRY(iq_stack_bind(binding, &plan->right, shape, false, &action.right));
  IQ_TRY(iq_epilogue_bind(binding, &plan->epilogue, step->result, IQ_ROW_MAJOR, &action.epilogue));
  int64_t width = kernels->f32->panel_columns;
  int64_t columns = iq_stack_columns(&action.right.tensor);
  action.packed_bytes = iq_stack_lay_out(&action.right, kernels, width, &action.packed[0]);
  iq_stack_lay_out(&action.right, kernels, columns % width, &action.packed[1]);
  action.bands = iq_divide_up(iq_stack_rows(&action.left.tensor), BAND_ROWS);
  action.panels = iq_divide_up(columns, width);
  action.base.units = iq_shape_product(shape, 0, shape->rank - 2) * action.bands * action.panels;
  action.base.scratch_bytes = action.packed_bytes + iq_left_scratch_bytes(action.packed, BAND_ROWS);
  action.base.operations =
      2.0 * (double)iq_shape_count(shape) * (double)iq_stack_columns(&action.left.tensor);
  action.base.cycles = iq_cycles_for(action.packed->gemm, action.base.operations) +
                       action.base.units * (int64_t)action.packed_bytes / 16;
  int64_t rows = iq_stack_rows(&action.left.tensor);
  if (iq_stack_stays_unpacked(&action.right, rows)) {
    action.base.work = multiply_unpacked_stacks;
    action.base.scratch_bytes = (size_t)(rows * width * 4);
  }
  return iq_add_action(binding, &action.base, sizeof action);
}

iq_status *iq_lower_stacks(iq_program *program, iq_node *node) {
  stacked_plan *plan = iq_program_allocate(program, sizeof *plan);
  if (!plan) {
    return iq_out_of_memory();
  }
  bool as_integers = iq_can_multiply_integers(node->inputs[0], node->inputs[1]);
  plan->left = iq_operand_of(node->inputs[0], as_integers);
  plan->right = iq_operand_of(node->inputs[1], as_integers);
  if (iq_node_is(node, "MatMulInteger")) {
    as_integers = true;
    plan->left.zero_point = iq_node_input(node, 2);
    plan->right.zero_point = iq_node_input(node, 3);
  }
  iq_step *step = NULL;
  IQ_TRY(iq_step_create(program, node, "batched matmul", bind_stacks, plan, &step));
  step->arithmetic = as_integers ? IQ_I8 : IQ_F32;
  IQ_TRY(iq_step_read_operand(program, step, &plan->left));
  IQ_TRY(iq_step_read_operand(program, step, &plan->right));
  return iq_epilogue_fuse(program, step, IQ_EPILOGUE_OPERANDS | IQ_EPILOGUE_RESHAPES,
                          &plan->epilogue);
}

iq_status *iq_lower_matmul(iq_program *program, iq_node *node) {
  int left_rank = node->inputs[0]->view.shape.rank;
  int right_rank = node->inputs[1]->view.shape.rank;
  if (node->outputs[0]->view.type != IQ_F32) {
    return iq_lower_wide_matmul(program, node);
  }
  if (right_rank == 2 && iq_is_constant_weights(node->inputs[1])) {
    return lower_layer(program, node);
  }
  if (left_rank < 2 || right_rank < 2) {
    return iq_decline(node, "an operand is a vector, or its rank is not known");
  }
  return iq_lower_stacks(program, node);
}
