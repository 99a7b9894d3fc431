// Attention, a block of queries at a time, so that the scores never leave the cache. Either of its
// products is an integer one if both operands are quantized. Masked keys at either end are skipped.
#include "devices/cpu/gemm/operand.h"
#include "devices/cpu/gemm/product.h"
#include "devices/cpu/lower.h"
#include "devices/cpu/ops/key_span.h"
#include "devices/plan/formula.h"
#include "ops/core/matmul.h"

enum {
  // A multiple of every tile height, and few enough that the scores of 512 keys stay near the core.
  BLOCK_ROWS = 24,
  // Proving that keys can be skipped costs about as much as this many queries.
  PROOF_ROWS = 12,
  // A longer head is done in many turns, and each would read its whole mask to pack fewer keys.
  MOST_SURVEYED_BLOCKS = 22,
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
  bool may_skip;
  // The scratch holds the keys, the values, the scores, the spans, and what the products need.
  size_t values_offset;
  size_t scores_offset;
  ptrdiff_t scores_stride;
  size_t spans_offset;
  size_t spare_offset;
} attention_action;

typedef struct head {
  int64_t index;
  iq_rows mask;       // heads that share it also share the spans
  iq_key_span *spans; // for each block; empty until it is found
  float spread;       // negative until it is found
  iq_key_span packed;
  iq_weights keys;
  iq_weights values;
} head;

// ---- Which keys are needed ----

static float bound_operand(const iq_frame *frame, const iq_stack *operand, int64_t index,
                           bool by_columns) {
  const iq_strided *tensor = &operand->tensor;
  const int along = tensor->shape.rank - 1 - by_columns;
  const int across = tensor->shape.rank - 2 + by_columns;
  if (tensor->type != IQ_F32) {
    iq_left levels;
    iq_levels_resolve(&operand->levels, frame, &levels);
    const int64_t farthest = iq_max(levels.zero_point, UINT8_MAX - levels.zero_point);
    return fabsf(levels.scale) * (float)farthest * sqrtf((float)tensor->shape.dims[along]);
  }
  const iq_grid matrix = {iq_stack_matrix(tensor, frame, index, 0).data, tensor->strides[across],
                          tensor->strides[along]};
  return iq_bound_lengths(frame->kernels, matrix, tensor->shape.dims[across],
                          tensor->shape.dims[along]);
}

// The most by which two of a head's scaled scores can differ. Infinite unless all is finite.
static float find_spread(const iq_task *task, int64_t index) {
  const attention_action *action = (const attention_action *)task->action;
  const attention_plan *plan = action->plan;
  float largest = bound_operand(task->frame, &action->queries, index, false) *
                  bound_operand(task->frame, &action->keys, index, true);
  if (!isfinite(largest) || !isfinite(bound_operand(task->frame, &action->values, index, false))) {
    return INFINITY;
  }
  if (plan->after_scores.stage_count) {
    const iq_math *levels = &plan->after_scores.stages[0].math;
    largest = fabsf(levels->beta) * fmaxf(fabsf(levels->lowest), fabsf(levels->highest));
  }
  return 2 * largest * fabsf(plan->softmax.scale);
}

static iq_key_span propose_span(const iq_task *task, head *at, int64_t block) {
  const attention_action *action = (const attention_action *)task->action;
  const int64_t keys = action->packed_keys.columns;
  const int64_t queries = iq_stack_rows(&action->output);
  block = at->mask.stride ? block : 0;
  iq_key_span *span = &at->spans[block];
  if (span->end == 0) {
    const iq_rows mask = {at->mask.data + block * BLOCK_ROWS * at->mask.stride, at->mask.stride};
    *span = iq_key_span_find(task->frame->kernels, mask,
                             iq_min(BLOCK_ROWS, queries - block * BLOCK_ROWS), keys);
    if ((keys - (span->end - span->begin)) * queries < PROOF_ROWS * keys) {
      *span = iq_all_keys(keys);
    }
  }
  return *span;
}

static iq_key_span prove_span(const iq_task *task, head *at, iq_key_span span,
                              iq_key_span otherwise) {
  if (span.begin == otherwise.begin && span.end == otherwise.end) {
    return span;
  }
  at->spread = at->spread < 0 ? find_spread(task, at->index) : at->spread;
  return iq_key_span_suffices(span, at->spread) ? span : otherwise;
}

// It covers all the head's blocks, whichever of them this thread has.
static iq_key_span find_head_span(const iq_task *task, head *at) {
  const attention_action *action = (const attention_action *)task->action;
  const iq_key_span all = iq_all_keys(action->packed_keys.columns);
  const iq_rows mask = iq_stack_matrix(&action->mask, task->frame, at->index, 0);
  if (mask.data != at->mask.data) {
    at->mask = mask;
    memset(at->spans, 0, (size_t)action->blocks * sizeof *at->spans);
  }
  at->spread = -1;
  if (mask.stride && action->blocks > MOST_SURVEYED_BLOCKS) {
    return all;
  }
  iq_key_span span = propose_span(task, at, action->blocks - 1);
  for (int64_t i = 0; mask.stride && i < action->blocks && span.end - span.begin < all.end; i++) {
    span = iq_key_span_join(span, propose_span(task, at, i));
  }
  return prove_span(task, at, span, all);
}

// ---- Running ----

// Packs the span of an operand whose keys lie along the last axis, or the one before it.
static void pack_span(const iq_task *task, const head *at, iq_stack operand, bool is_last,
                      char *memory, iq_weights *weights) {
  iq_strided *tensor = &operand.tensor;
  const int axis = tensor->shape.rank - 2 + is_last;
  tensor->place.offset += at->packed.begin * tensor->strides[axis];
  tensor->shape.dims[axis] = at->packed.end - at->packed.begin;
  iq_stack_lay_out(&operand, task->frame->kernels, iq_stack_columns(tensor), weights);
  iq_stack_pack(&operand, task->frame, at->index, 0, memory, weights);
}

static void start_head(const iq_task *task, head *at, int64_t index) {
  const attention_action *action = (const attention_action *)task->action;
  const int64_t keys = action->packed_keys.columns;
  char *values = task->scratch + action->values_offset;
  at->index = index;
  at->packed = action->may_skip ? find_head_span(task, at) : iq_all_keys(keys);
  if (at->packed.end - at->packed.begin < keys) {
    pack_span(task, at, action->keys, true, task->scratch, &at->keys);
    pack_span(task, at, action->values, false, values, &at->values);
    return;
  }
  at->keys = action->packed_keys;
  at->values = action->packed_values;
  iq_stack_pack(&action->keys, task->frame, index, 0, task->scratch, &at->keys);
  iq_stack_pack(&action->values, task->frame, index, 0, values, &at->values);
}

// `scores` starts at the span.
static void normalize_scores(const iq_task *task, int64_t index, int64_t row, int64_t rows,
                             iq_key_span span, iq_rows scores) {
  const attention_action *action = (const attention_action *)task->action;
  iq_softmax softmax = action->plan->softmax;
  softmax.output = softmax.input = scores;
  softmax.rows = rows;
  softmax.columns = span.end - span.begin;
  if (action->mask.type) {
    softmax.mask = iq_stack_matrix(&action->mask, task->frame, index, row);
    softmax.mask.data += 4 * span.begin;
  }
  if (action->kept.type) {
    softmax.kept = iq_stack_matrix(&action->kept, task->frame, index, row);
    softmax.kept.data += span.begin;
  }
  task->frame->kernels->softmax(&softmax);
}

// Some queries of a head. The columns count from the first packed key.
typedef struct block {
  int64_t row;
  int64_t rows;
  int64_t begin;
  int64_t end;
  iq_rows scores;
} block;

static iq_rows needed_scores(const block *own) {
  return (iq_rows){own->scores.data + 4 * own->begin, own->scores.stride};
}

static void score_keys(const iq_task *task, const head *at, const block *own) {
  const attention_action *action = (const attention_action *)task->action;
  iq_epilogue epilogue;
  memcpy(&epilogue, &action->plan->after_scores, offsetof(iq_epilogue, stages[1]));
  epilogue.output = own->scores;
  iq_rows queries = iq_stack_matrix(&action->queries.tensor, task->frame, at->index, own->row);
  const int width = at->keys.panel_columns;
  iq_product call = {
      {queries.data, queries.stride, own->rows},
      iq_weights_select(&at->keys, own->begin / width, iq_divide_up(own->end, width)),
      &epilogue,
      .first_column = own->begin / width * width};
  iq_levels_resolve(&action->queries.levels, task->frame, &call.left);
  iq_prepare_left(&at->keys, &call, task->scratch + action->spare_offset);
  at->keys.gemm->multiply(&call);
}

// For a format that takes its whole depth at once.
static void clear_skipped(block *own, int64_t keys) {
  for (int64_t i = 0; own->end - own->begin < keys && i < own->rows; i++) {
    float *row = (float *)(own->scores.data + i * own->scores.stride);
    memset(row, 0, (size_t)own->begin * 4);
    memset(row + own->end, 0, (size_t)(keys - own->end) * 4);
  }
  own->begin = 0;
  own->end = keys;
}

static void weigh_values(const iq_task *task, const head *at, block own,
                         const iq_epilogue *epilogue) {
  const attention_action *action = (const attention_action *)task->action;
  const attention_plan *plan = action->plan;
  const iq_gemm *gemm = at->values.gemm;
  iq_panels values = iq_weights_select(&at->values, 0, at->values.panel_count);
  if (gemm->cuts_depth && gemm->word_elements == 1) {
    values.first_word = own.begin;
    values.depth = own.end - own.begin;
  } else {
    clear_skipped(&own, at->keys.columns);
  }
  const iq_rows weights = needed_scores(&own);
  const iq_math *after = &plan->after_softmax;
  if (after->kind != IQ_MATH_COPY) {
    task->frame->kernels->math[after->kind](after, weights, weights, weights, own.rows,
                                            own.end - own.begin);
  }
  iq_product call = {{weights.data, weights.stride, own.rows, .scale = plan->probability_scale,
                      .zero_point = plan->probability_zero_point},
                     values,
                     epilogue};
  iq_prepare_left(&at->values, &call, task->scratch + action->spare_offset);
  gemm->multiply(&call);
}

static void attend(const iq_task *task, int64_t begin, int64_t end) {
  const attention_action *action = (const attention_action *)task->action;
  iq_epilogue epilogue;
  iq_epilogue_resolve(&action->epilogue, task->frame, &epilogue);
  head at = {.spans = (iq_key_span *)(task->scratch + action->spans_offset)};
  for (int64_t unit = begin; unit < end; unit++) {
    if (unit == begin || unit % action->blocks == 0) {
      start_head(task, &at, unit / action->blocks);
    }
    const int64_t number = unit - at.index * action->blocks;
    const iq_key_span span = action->may_skip
                                 ? prove_span(task, &at, propose_span(task, &at, number), at.packed)
                                 : at.packed;
    const int64_t row = number * BLOCK_ROWS;
    const block own = {row,
                       iq_min(BLOCK_ROWS, iq_stack_rows(&action->output) - row),
                       span.begin - at.packed.begin,
                       span.end - at.packed.begin,
                       {task->scratch + action->scores_offset, action->scores_stride}};
    score_keys(task, &at, &own);
    normalize_scores(task, at.index, row, own.rows, span, needed_scores(&own));
    epilogue.output = iq_stack_matrix(&action->output, task->frame, at.index, row);
    weigh_values(task, &at, own, &epilogue);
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
    normalize_scores(task, index, 0, rows, iq_all_keys(action->packed_keys.columns), scores);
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

// Narrowed values are multiplied whole, so a causal mask would no longer spare half of them.
static void narrow_operands(const iq_program *program, int64_t rows, attention_action *action) {
  const iq_strided *mask = &action->mask;
  iq_stack_narrow(program, rows, &action->keys);
  if (!mask->type || mask->strides[mask->shape.rank - 2] == 0) {
    iq_stack_narrow(program, rows, &action->values);
  }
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
  narrow_operands(binding->program, shape->dims[shape->rank - 2], &action);
  int64_t keys = iq_stack_columns(&action.keys.tensor);
  int64_t width = iq_stack_columns(&action.values.tensor);
  IQ_TRY(store_output(binding, step->result, &action.output));
  iq_epilogue_bind_functions(&plan->epilogue, &action.epilogue);

  action.values_offset = iq_stack_lay_out(&action.keys, kernels, keys, &action.packed_keys);
  action.scores_offset = action.values_offset +
                         iq_stack_lay_out(&action.values, kernels, width, &action.packed_values);
  action.scores_stride = (ptrdiff_t)iq_spread((size_t)keys * 4);
  action.blocks = iq_divide_up(iq_stack_rows(&action.output), BLOCK_ROWS);
  action.spans_offset = action.scores_offset + BLOCK_ROWS * (size_t)action.scores_stride;
  action.spare_offset = action.spans_offset + iq_align((size_t)action.blocks * sizeof(iq_key_span));
  action.base.scratch_bytes = action.spare_offset +
                              iq_left_scratch_bytes(&action.packed_keys, BLOCK_ROWS) +
                              iq_left_scratch_bytes(&action.packed_values, BLOCK_ROWS);
  action.base.units = iq_shape_product(shape, 0, shape->rank - 2) * action.blocks;
  action.base.operations = 2.0 * (double)iq_shape_product(shape, 0, shape->rank - 1) *
                           (double)keys * (double)(iq_stack_rows(&action.keys.tensor) + width);
  action.base.cycles = iq_cycles_for(kernels->f32, 2 * action.base.operations);
  int64_t rows = iq_stack_rows(&action.output);
  // Quantized probabilities must have a level for 0.
  action.may_skip = action.mask.type && keys > kernels->simd_width && rows > PROOF_ROWS &&
                    plan->after_softmax.lowest <= 0 && plan->after_softmax.highest >= 0;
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
