// Attention, a block of queries at a time, so that the scores never leave the cache. Either of its
// products is an integer one if both operands are quantized.
#include "devices/cpu/gemm/operand.h"
#include "devices/cpu/gemm/product.h"
#include "devices/cpu/lower.h"
#include "devices/plan/formula.h"
#include "ops/core/matmul.h"

// A multiple of every tile height, and few enough that the scores of 512 keys stay near the core.
enum {
  BLOCK_ROWS = 24
};

typedef struct attention_plan {
  iq_quantized queries;
  iq_quantized keys;
  iq_quantized values;
  iq_softmax softmax;
  iq_epilogue after_scores;
  iq_math after_softmax; // a copy stands for nothing
  float probability_scale;
  int32_t probability_zero_point;
  iq_epilogue_plan epilogue;
} attention_plan;

// A unit is one block of one head.
typedef struct attention_action {
  iq_action base;
  const attention_plan *plan;
  iq_stack queries;
  iq_stack keys;
  iq_stack values;
  iq_strided mask;
  iq_strided kept;
  iq_strided output;
  iq_bound_epilogue epilogue;
  iq_weights packed_keys;
  iq_weights packed_values;
  int64_t blocks;
  // The scratch holds the keys, then the values, then the scores, then what the products need.
  size_t values_offset;
  size_t scores_offset;
  ptrdiff_t scores_stride;
  size_t spare_offset;
} attention_action;

typedef struct head {
  int64_t index;
  iq_weights keys;
  iq_weights values;
} head;

static void normalize_scores(const iq_task *task, int64_t index, int64_t row, int64_t rows,
                             iq_rows scores) {
  const attention_action *action = (const attention_action *)task->action;
  iq_softmax softmax = action->plan->softmax;
  softmax.output = softmax.input = scores;
  softmax.rows = rows;
  softmax.columns = action->packed_keys.columns;
  if (action->mask.type) {
    softmax.mask = iq_stack_matrix(&action->mask, task->frame, index, row);
  }
  if (action->kept.type) {
    softmax.kept = iq_stack_matrix(&action->kept, task->frame, index, row);
  }
  task->frame->kernels->softmax(&softmax);
}

static void weigh_keys(const iq_task *task, const head *at, int64_t row, int64_t rows,
                       iq_rows scores) {
  const attention_action *action = (const attention_action *)task->action;
  const attention_plan *plan = action->plan;
  const iq_kernels *kernels = task->frame->kernels;
  iq_epilogue epilogue;
  memcpy(&epilogue, &plan->after_scores, offsetof(iq_epilogue, stages[1]));
  epilogue.output = scores;
  iq_rows queries = iq_stack_matrix(&action->queries.tensor, task->frame, at->index, row);
  iq_product call = {{queries.data, queries.stride, rows}, .epilogue = &epilogue};
  iq_levels_resolve(&action->queries.levels, task->frame, &call.left);
  iq_multiply_packed(&call, &at->keys, task->scratch + action->spare_offset);
  normalize_scores(task, at->index, row, rows, scores);
  const iq_math *after = &plan->after_softmax;
  if (after->kind != IQ_MATH_COPY) {
    kernels->math[after->kind](after, scores, scores, scores, rows, at->keys.columns);
  }
}

static void attend(const iq_task *task, int64_t begin, int64_t end) {
  const attention_action *action = (const attention_action *)task->action;
  const attention_plan *plan = action->plan;
  iq_rows scores = {task->scratch + action->scores_offset, action->scores_stride};
  iq_epilogue epilogue;
  iq_epilogue_resolve(&action->epilogue, task->frame, &epilogue);
  head at = {-1};
  for (int64_t unit = begin; unit < end; unit++) {
    if (at.index != unit / action->blocks) {
      at = (head){unit / action->blocks, action->packed_keys, action->packed_values};
      iq_stack_pack(&action->keys, task->frame, at.index, 0, task->scratch, &at.keys);
      iq_stack_pack(&action->values, task->frame, at.index, 0,
                    task->scratch + action->values_offset, &at.values);
    }
    int64_t row = (unit - at.index * action->blocks) * BLOCK_ROWS;
    int64_t rows = iq_min(BLOCK_ROWS, iq_stack_rows(&action->output) - row);
    weigh_keys(task, &at, row, rows, scores);
    epilogue.output = iq_stack_matrix(&action->output, task->frame, at.index, row);
    iq_product call = {{scores.data, scores.stride, rows, .scale = plan->probability_scale,
                        .zero_point = plan->probability_zero_point},
                       .epilogue = &epilogue};
    iq_multiply_packed(&call, &at.values, task->scratch + action->spare_offset);
  }
}

// For the few queries of a step that generates a token. A unit is a head.
static void attend_unpacked(const iq_task *task, int64_t begin, int64_t end) {
  const attention_action *action = (const attention_action *)task->action;
  const iq_frame *frame = task->frame;
  int64_t rows = iq_stack_rows(&action->output);
  int64_t width = iq_stack_columns(&action->output);
  iq_rows scores = {task->scratch, action->scores_stride};
  iq_rows sums = {scores.data + rows * scores.stride, width * 4};
  iq_epilogue epilogue;
  iq_epilogue_resolve(&action->epilogue, frame, &epilogue);
  iq_epilogue_as_stages(&epilogue);
  for (int64_t index = begin; index < end; index++) {
    iq_rows queries = iq_stack_matrix(&action->queries.tensor, frame, index, 0);
    iq_multiply_unpacked(
        &action->keys, frame, index, 0,
        (iq_unpacked){scores, queries, .rows = rows, .columns = action->packed_keys.columns});
    normalize_scores(task, index, 0, rows, scores);
    iq_multiply_unpacked(&action->values, frame, index, 0,
                         (iq_unpacked){sums, scores, .rows = rows, .columns = width});
    epilogue.output = iq_stack_matrix(&action->output, frame, index, 0);
    frame->kernels->finish(&epilogue, sums, 0, 0, rows, width);
  }
}

static iq_status *read_mask(iq_binding *binding, const iq_value *mask, const iq_shape *result,
                            int64_t keys, iq_strided *out_mask) {
  iq_shape shape = *iq_shape_of(binding, mask);
  shape.rank += shape.rank == 0;
  shape.dims[shape.rank - 1] = keys;
  IQ_TRY(iq_read_as(binding, mask, &shape, IQ_ADJACENT, IQ_ROW_MAJOR, out_mask));
  shape = *result;
  shape.dims[shape.rank - 1] = keys;
  iq_strided_broadcast(out_mask, &shape);
  return NULL;
}

static iq_status *read_operands(iq_binding *binding, const iq_step *step,
                                attention_action *action) {
  const attention_plan *plan = step->plan;
  const iq_shape *result = iq_shape_of(binding, step->result);
  IQ_TRY(iq_stack_bind(binding, &plan->values, result, false, &action->values));
  int64_t keys = iq_stack_rows(&action->values.tensor);
  // The masks may repeat a single query or key.
  iq_shape shape = *iq_shape_of(binding, plan->queries.bytes);
  shape.dims[shape.rank - 2] = result->dims[result->rank - 2];
  IQ_TRY(iq_stack_bind_as(binding, &plan->queries, &shape, result, true, &action->queries));
  shape = *iq_shape_of(binding, plan->keys.bytes);
  shape.dims[shape.rank - 1] = keys;
  IQ_TRY(iq_stack_bind_as(binding, &plan->keys, &shape, result, false, &action->keys));
  const iq_value *mask = iq_node_input(step->node, 3);
  const iq_value *kept = iq_node_input(step->node, 4);
  IQ_TRY(mask ? read_mask(binding, mask, result, keys, &action->mask) : NULL);
  return kept ? read_mask(binding, kept, result, keys, &action->kept) : NULL;
}

static iq_status *store_output(iq_binding *binding, const iq_value *result,
                               iq_strided *out_tensor) {
  int rank = iq_shape_of(binding, result)->rank;
  int order[IQ_MAX_RANK];
  if (iq_find_head_order(result, order) && order[rank - 1] == rank - 1) {
    return iq_store_transposed(binding, result, order, out_tensor);
  }
  return iq_store(binding, result, IQ_ROW_MAJOR, out_tensor);
}

static iq_status *bind(iq_binding *binding, const iq_step *step) {
  const attention_plan *plan = step->plan;
  const iq_kernels *kernels = iq_kernels_of(binding->program);
  const iq_shape *shape = iq_shape_of(binding, step->result);
  attention_action action = {{attend, .flushes_denormals = true}, plan};
  IQ_TRY(read_operands(binding, step, &action));
  int64_t keys = iq_stack_columns(&action.keys.tensor);
  int64_t width = iq_stack_columns(&action.values.tensor);
  IQ_TRY(store_output(binding, step->result, &action.output));
  iq_epilogue_bind_functions(&plan->epilogue, &action.epilogue);

  action.values_offset = iq_stack_lay_out(&action.keys, kernels, keys, &action.packed_keys);
  action.scores_offset = action.values_offset +
                         iq_stack_lay_out(&action.values, kernels, width, &action.packed_values);
  action.scores_stride = (ptrdiff_t)iq_spread((size_t)keys * 4);
  action.spare_offset = action.scores_offset + BLOCK_ROWS * (size_t)action.scores_stride;
  action.base.scratch_bytes = action.spare_offset +
                              iq_left_scratch_bytes(&action.packed_keys, BLOCK_ROWS) +
                              iq_left_scratch_bytes(&action.packed_values, BLOCK_ROWS);
  action.blocks = iq_divide_up(iq_stack_rows(&action.output), BLOCK_ROWS);
  action.base.units = iq_shape_product(shape, 0, shape->rank - 2) * action.blocks;
  action.base.operations = 2.0 * (double)iq_shape_product(shape, 0, shape->rank - 1) *
                           (double)keys * (double)(iq_stack_rows(&action.keys.tensor) + width);
  action.base.cycles = iq_cycles_for(kernels->f32, 2 * action.base.operations);
  int64_t rows = iq_stack_rows(&action.output);
  if (iq_stack_stays_unpacked(&action.keys, rows) &&
      iq_stack_stays_unpacked(&action.values, rows) && !plan->after_scores.stage_count &&
      plan->after_softmax.kind == IQ_MATH_COPY) {
    action.base.work = attend_unpacked;
    action.base.scratch_bytes = (size_t)(rows * (action.scores_stride + width * 4));
  }
  return iq_add_action(binding, &action.base, sizeof action);
}

// `numbers` is null, or holds the scale, the zero point, the lowest level and the highest.
static bool read_levels(const float *numbers, iq_math *out_math) {
  *out_math = (iq_math){IQ_MATH_COPY};
  if (numbers) {
    *out_math = (iq_math){IQ_MATH_FAKE_QUANTIZE, 1 / numbers[0], numbers[0],
                          numbers[2] - numbers[1], numbers[3] - numbers[1]};
  }
  return numbers != NULL;
}

static void choose_arithmetic(const iq_node *node, attention_plan *plan) {
  iq_attention_attributes stated = iq_attention_attributes_of(node->attributes);
  plan->softmax.scale = stated.scale;
  plan->softmax.zero_masked_rows = stated.zero_masked_rows;
  plan->softmax.zero_nan_rows = stated.zero_nan_rows;
  bool as_integers = iq_can_multiply_integers(node->inputs[0], node->inputs[1]);
  plan->queries = iq_operand_of(node->inputs[0], as_integers);
  plan->keys = iq_operand_of(node->inputs[1], as_integers);
  plan->after_scores.stage_count =
      read_levels(stated.score_quantization, &plan->after_scores.stages[0].math);
  iq_math *after = &plan->after_softmax;
  as_integers = read_levels(stated.probability_quantization, after) && after->lowest <= 0 &&
                after->lowest >= -UINT8_MAX && after->highest - after->lowest <= UINT8_MAX;
  plan->values = iq_operand_of(node->inputs[2], as_integers);
  if (plan->values.scale) {
    plan->probability_scale = after->beta;
    after->kind = IQ_MATH_QUANTIZE;
    plan->probability_zero_point = (int32_t)-after->lowest;
    after->beta = (float)plan->probability_zero_point;
  } else {
    plan->probability_scale = 1;
  }
}

iq_status *iq_lower_attention(iq_program *program, iq_node *node) {
  for (size_t i = 0; i < node->input_count; i++) {
    const iq_value *input = node->inputs[i];
    if (input && (input->view.type != (i == 4 ? IQ_BOOL : IQ_F32) || input->view.shape.rank < 0)) {
      return iq_decline(node, "it is not f32, or a rank is not known");
    }
  }
  attention_plan *plan = iq_program_allocate(program, sizeof *plan);
  IQ_TRY_ALLOCATION(plan);
  choose_arithmetic(node, plan);
  iq_step *step = NULL;
  IQ_TRY(iq_step_create(program, node, "attention", bind, plan, &step));
  step->arithmetic = plan->queries.scale ? IQ_I8 : IQ_F32;
  IQ_TRY(iq_step_read_operand(program, step, &plan->queries));
  IQ_TRY(iq_step_read_operand(program, step, &plan->keys));
  IQ_TRY(iq_step_read_operand(program, step, &plan->values));
  IQ_TRY(iq_step_read(program, step, iq_node_input(node, 3)));
  IQ_TRY(iq_step_read(program, step, iq_node_input(node, 4)));
  return iq_epilogue_fuse(program, step, 0, &plan->epilogue);
}
