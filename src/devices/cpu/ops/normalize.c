// Softmax, LayerNormalization and RMS normalization.
#include "devices/cpu/elementwise/map.h"
#include "devices/cpu/lower.h"
#include "devices/plan/formula.h"
#include "ops/nn/normalization.h"
#include "ops/nn/softmax.h"
#include "ops/support.h"

// The kernels take this many rows together, and a unit is one such group unless they are long.
enum {
  GROUP_ROWS = 4,
  LONG_ROW = 8192,
  // Softmax takes rows up to this long with vectors across a block of them.
  SHORT_ROW = 8,
  BLOCK_ROWS = 256,
};

typedef struct rows_action {
  iq_action base;
  iq_placed_rows input;
  iq_placed_rows output;
  int64_t rows;
  int64_t unit_rows;
  int64_t columns;
  iq_place scale;
  iq_place bias;
  float epsilon;
  bool is_rms;
  const iq_math *quantization; // null if the output is floats
} rows_action;

static iq_status *add_rows(iq_binding *binding, rows_action *action, const iq_shape *shape,
                           int64_t cycles_per_vector) {
  action->rows = iq_shape_count(shape) / action->columns;
  if (!action->unit_rows) {
    action->unit_rows = action->columns < LONG_ROW ? GROUP_ROWS : 1;
  }
  action->base.units = iq_divide_up(action->rows, action->unit_rows);
  action->base.cycles = action->rows * cycles_per_vector *
                        (action->columns / iq_kernels_of(binding->program)->simd_width + 3);
  return iq_add_action(binding, &action->base, sizeof *action);
}

static void softmax(const iq_task *task, int64_t begin, int64_t end) {
  const rows_action *action = (const rows_action *)task->action;
  int64_t first = begin * action->unit_rows;
  task->frame->kernels->softmax(
      &(iq_softmax){iq_rows_from(task->frame, action->output, first),
                    iq_rows_from(task->frame, action->input, first),
                    .rows = iq_min(end * action->unit_rows, action->rows) - first,
                    .columns = action->columns, .scale = 1});
}

// Combines every row of `block` with `other`, or with a stride of 0 gathers them all in the first.
static void combine(const iq_kernels *kernels, iq_math_kind kind, iq_rows block, iq_rows other,
                    int64_t rows, int64_t columns) {
  // Kernels may take two rows at once, so each must be stored before the next is begun.
  for (int64_t row = 0; row < rows; row++) {
    const iq_rows to = {block.data + row * block.stride};
    kernels->math[kind](&(iq_math){kind}, to, to, (iq_rows){other.data + row * other.stride}, 1,
                        columns);
  }
}

static void softmax_across(const iq_task *task, int64_t begin, int64_t end) {
  const rows_action *action = (const rows_action *)task->action;
  const iq_kernels *kernels = task->frame->kernels;
  const iq_rows totals = {task->scratch};
  const iq_rows block = {task->scratch + 4 * BLOCK_ROWS, 4 * BLOCK_ROWS};
  const iq_grid turned = {block.data, block.stride, 4};
  int64_t length = action->columns;
  for (int64_t first = begin * BLOCK_ROWS; first < iq_min(end * BLOCK_ROWS, action->rows);
       first += BLOCK_ROWS) {
    int64_t count = iq_min(BLOCK_ROWS, action->rows - first);
    iq_rows from = iq_rows_from(task->frame, action->input, first);
    iq_rows to = iq_rows_from(task->frame, action->output, first);
    kernels->copy(turned, (iq_grid){from.data, 4, from.stride}, length, count, 4);
    memcpy(totals.data, block.data, (size_t)count * 4);
    combine(kernels, IQ_MATH_MAX, totals, block, length, count);
    combine(kernels, IQ_MATH_SUBTRACT, block, totals, length, count);
    combine(kernels, IQ_MATH_EXP, block, block, length, count);
    memset(totals.data, 0, (size_t)count * 4);
    combine(kernels, IQ_MATH_ADD, totals, block, length, count);
    combine(kernels, IQ_MATH_DIVIDE, block, totals, length, count);
    kernels->copy((iq_grid){to.data, 4, to.stride}, turned, length, count, 4);
  }
}

static iq_status *bind_softmax(iq_binding *binding, const iq_step *step) {
  const iq_shape *shape = iq_shape_of(binding, step->result);
  int axis = 0;
  iq_strided input;
  iq_strided output;
  IQ_TRY(iq_normalize_axis(iq_softmax_axis(step->node->attributes), shape->rank, &axis));
  IQ_TRY(iq_read(binding, step->node->inputs[0], IQ_ROWS, axis, &input));
  IQ_TRY(iq_store(binding, step->result, axis, &output));
  rows_action action = {
      {softmax}, iq_rows_of(&input, axis), iq_rows_of(&output, axis), .columns = shape->dims[axis]};
  if (action.columns <= SHORT_ROW && iq_shape_count(shape) >= BLOCK_ROWS) {
    action.base.work = softmax_across;
    action.unit_rows = BLOCK_ROWS;
    action.base.scratch_bytes = (size_t)(4 * BLOCK_ROWS * (1 + action.columns));
    return add_rows(binding, &action, shape, 1);
  }
  return add_rows(binding, &action, shape, 10);
}

iq_status *iq_lower_softmax(iq_program *program, iq_node *node) {
  if (node->outputs[0]->view.type != IQ_F32) {
    return iq_decline(node, "it is not f32");
  }
  return iq_step_create_plain(program, node, "softmax", bind_softmax);
}

static void normalize(const iq_task *task, int64_t begin, int64_t end) {
  const rows_action *action = (const rows_action *)task->action;
  const iq_frame *frame = task->frame;
  const iq_math *after = action->quantization;
  const int64_t last = iq_min(end * action->unit_rows, action->rows);
  iq_layer_norm norm = {{task->scratch, action->columns * 4},
                        .columns = action->columns,
                        .scale = (const float *)iq_address(frame, action->scale),
                        .bias = (const float *)iq_address(frame, action->bias),
                        .epsilon = action->epsilon,
                        .is_rms = action->is_rms};
  // Floats that are only quantized never leave the first-level cache.
  for (int64_t first = begin * action->unit_rows; first < last; first += norm.rows) {
    const iq_rows output = iq_rows_from(frame, action->output, first);
    norm.output = after ? norm.output : output;
    norm.input = iq_rows_from(frame, action->input, first);
    norm.rows = iq_min(last - first, after ? action->unit_rows : action->rows);
    frame->kernels->layer_norm(&norm);
    if (after) {
      frame->kernels->math[after->kind](after, output, norm.output, norm.output, norm.rows,
                                        norm.columns);
    }
  }
}

// Whether the value, if there is one, has one element for each column.
static bool runs_along_rows(const iq_binding *binding, const iq_value *value, const iq_shape *shape,
                            int axis) {
  const iq_shape *own = value ? iq_shape_of(binding, value) : NULL;
  return !own || (iq_shape_count(own) == iq_shape_product(shape, axis, shape->rank) &&
                  iq_shape_product(own, 0, (int)iq_max(own->rank - (shape->rank - axis), 0)) == 1);
}

static iq_status *read_vector(iq_binding *binding, const iq_value *value, iq_place *out_place) {
  iq_strided tensor = {0};
  IQ_TRY(value ? iq_read(binding, value, IQ_DENSE, IQ_ROW_MAJOR, &tensor) : NULL);
  *out_place = tensor.place;
  return NULL;
}

// A scale and a bias of any other shape are applied in a pass of their own.
static iq_status *add_affine(iq_binding *binding, const iq_step *step, const iq_strided *plain) {
  iq_expression expression = {IQ_F32, 1, .leaves = {*plain}};
  for (int i = 1; i < 3 && iq_node_input(step->node, (size_t)i); i++) {
    IQ_TRY(iq_read_as(binding, step->node->inputs[i], &plain->shape, IQ_ANY_STRIDES, IQ_ROW_MAJOR,
                      &expression.leaves[expression.leaf_count++]));
    expression.instructions[expression.instruction_count++] =
        (iq_instruction){{i == 1 ? IQ_MATH_MULTIPLY : IQ_MATH_ADD}, i == 1 ? ~0 : 0, ~i};
  }
  iq_strided output;
  IQ_TRY(iq_store(binding, step->result, IQ_ROW_MAJOR, &output));
  return iq_add_map(binding, &expression, &output);
}

static iq_status *bind_layer_norm(iq_binding *binding, const iq_step *step) {
  const iq_node *node = step->node;
  const iq_shape *shape = iq_shape_of(binding, step->result);
  if (iq_shape_count(shape) == 0) {
    return NULL;
  }
  int axis = 0;
  iq_strided input;
  iq_strided output;
  IQ_TRY(iq_normalize_axis(iq_norm_axis(node->attributes), shape->rank, &axis));
  if (iq_only_standardizes(node) && shape->dims[1] >= iq_kernels_of(binding->program)->simd_width &&
      iq_natural_order(binding, node->inputs[0]) == IQ_CHANNELS_LAST) {
    return iq_bind_channel_norm(binding, step);
  }
  bool is_last = axis == shape->rank - 1;
  IQ_TRY(iq_read(binding, node->inputs[0], is_last ? IQ_ROWS : IQ_DENSE, IQ_ROW_MAJOR, &input));
  rows_action action = {{normalize},
                        .columns = iq_shape_product(shape, axis, shape->rank),
                        .epsilon = iq_norm_epsilon(node->attributes),
                        .is_rms = !iq_norm_subtracts_mean(node->op),
                        .quantization = step->plan};
  action.base.scratch_bytes = step->plan ? (size_t)(GROUP_ROWS * action.columns * 4) : 0;
  float factor = 0;
  const iq_value *scale =
      iq_constant_scalar(node->inputs[1], &factor) && factor == 1 ? NULL : node->inputs[1];
  bool is_fused = runs_along_rows(binding, scale, shape, axis) &&
                  runs_along_rows(binding, iq_node_input(node, 2), shape, axis);
  if (is_fused) {
    IQ_TRY(read_vector(binding, scale, &action.scale));
    IQ_TRY(read_vector(binding, iq_node_input(node, 2), &action.bias));
    IQ_TRY(iq_store(binding, step->result, IQ_ROW_MAJOR, &output));
  } else {
    IQ_TRY(iq_reserve_tensor(binding, NULL, IQ_F32, shape, IQ_ROW_MAJOR, &output));
  }
  action.output = (iq_placed_rows){output.place, action.columns * (step->plan ? 1 : 4)};
  action.input = is_last ? iq_rows_of(&input, IQ_ROW_MAJOR)
                         : (iq_placed_rows){input.place, action.columns * 4};
  IQ_TRY(add_rows(binding, &action, shape, 4));
  return is_fused ? NULL : add_affine(binding, step, &output);
}

iq_status *iq_bind_group_norm(iq_binding *binding, const iq_step *step) {
  if (iq_natural_order(binding, step->reads[0]) == IQ_CHANNELS_LAST) {
    return iq_bind_channel_norm(binding, step);
  }
  const iq_shape *groups = iq_shape_of(binding, step->node->inputs[0]);
  iq_strided input;
  iq_strided output;
  IQ_TRY(iq_read(binding, step->reads[0], IQ_DENSE, IQ_ROW_MAJOR, &input));
  IQ_TRY(iq_store(binding, step->result, IQ_ROW_MAJOR, &output));
  rows_action action = {{normalize},
                        {input.place, 4 * groups->dims[2]},
                        {output.place, 4 * groups->dims[2]},
                        .columns = groups->dims[2],
                        .epsilon = iq_norm_epsilon(step->node->attributes)};
  return add_rows(binding, &action, groups, 4);
}

static bool is_row_vector(const iq_value *value, int64_t columns) {
  return !value || (value->view.shape.rank == 1 && value->view.shape.dims[0] == columns);
}

// Takes the QuantizeLinear that alone reads the result, if binding is sure to need only one pass.
static iq_status *fuse_quantization(iq_program *program, iq_step *step) {
  const iq_node *node = step->node;
  const iq_shape *shape = &step->result->view.shape;
  const int64_t axis = iq_norm_axis(node->attributes);
  const int64_t columns = shape->rank > 0 ? shape->dims[shape->rank - 1] : 0;
  const iq_node *user = iq_free_user(program, step->result);
  iq_formula formula;
  if (columns > 1 && columns < LONG_ROW && (axis == -1 || axis == shape->rank - 1) &&
      !iq_only_standardizes(node) && is_row_vector(node->inputs[1], columns) &&
      is_row_vector(iq_node_input(node, 2), columns) && user && iq_formula_of(user, &formula) &&
      formula.math.kind == IQ_MATH_QUANTIZE_EXACTLY && formula.a == step->result) {
    step->plan = iq_arena_copy(&program->graph->arena, &formula.math, 1, sizeof formula.math);
    IQ_TRY_ALLOCATION(step->plan);
    iq_step_take(program, step, user);
  }
  return NULL;
}

iq_status *iq_lower_layer_norm(iq_program *program, iq_node *node) {
  bool gives_statistics = false;
  for (size_t i = 1; i < node->output_count; i++) {
    gives_statistics = gives_statistics || !iq_value_is_unused(node->outputs[i]);
  }
  if (node->outputs[0]->view.type != IQ_F32 || gives_statistics) {
    return iq_decline(node, "it is not f32, or its statistics are used");
  }
  IQ_TRY(iq_lower_group_norm(program, node));
  const char *kind = iq_norm_subtracts_mean(node->op) ? "layer norm" : "rms norm";
  if (program->node_steps[node->id]) {
    return NULL;
  }
  IQ_TRY(iq_step_create_plain(program, node, kind, bind_layer_norm));
  return fuse_quantization(program, program->node_steps[node->id]);
}
