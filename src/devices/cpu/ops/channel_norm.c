// Instance and group normalization of channels-last images, without transposing them. Both arrive
// as a LayerNormalization over the last axis of [images, groups, the rest].
#include <math.h>

#include "devices/cpu/elementwise/map.h"
#include "devices/cpu/lower.h"
#include "devices/plan/formula.h"
#include "ops/nn/normalization.h"

// A block is read twice, so it should stay in the first-level cache beside its deviations.
enum {
  BLOCK_ELEMENTS = 4096,
  LEAST_BLOCK_ROWS = 16
};

// Each block gives these rows. Differences from its first pixel keep their digits beside any
// offset.
enum {
  PIVOTS,
  MEAN_DIFFERENCES,
  SUMMED_SQUARES, // of the differences
  BLOCK_RESULTS
};

// Each image then gives a row of means and a row of factors.
typedef struct moments_action {
  iq_action base;
  iq_placed_rows input;
  iq_place blocks;
  iq_place results;
  int64_t pixels;
  int64_t channels;
  int64_t group_channels;
  int64_t block_count; // of one image
  float epsilon;
} moments_action;

static int64_t block_start(const moments_action *action, int64_t block) {
  return iq_share_start(action->pixels, action->block_count, block);
}

static void measure_blocks(const iq_task *task, int64_t begin, int64_t end) {
  const moments_action *action = (const moments_action *)task->action;
  const iq_kernels *kernels = task->frame->kernels;
  int64_t channels = action->channels;
  const iq_rows spare = {task->scratch, 4 * channels};
  for (int64_t unit = begin; unit < end; unit++) {
    int64_t first = block_start(action, unit % action->block_count);
    int64_t count = block_start(action, unit % action->block_count + 1) - first;
    iq_rows rows = iq_rows_from(task->frame, action->input,
                                unit / action->block_count * action->pixels + first);
    float *results =
        (float *)iq_address(task->frame, action->blocks) + BLOCK_RESULTS * unit * channels;
    memcpy(results, rows.data, (size_t)channels * sizeof *results);
    kernels->math[IQ_MATH_SUBTRACT](&(iq_math){IQ_MATH_SUBTRACT}, spare, rows, (iq_rows){rows.data},
                                    count, channels);
    kernels->reduce_columns(IQ_REDUCE_SUM, results + MEAN_DIFFERENCES * channels, spare, count,
                            channels, (float)count);
    kernels->math[IQ_MATH_MULTIPLY](&(iq_math){IQ_MATH_MULTIPLY}, spare, spare, spare, count,
                                    channels);
    kernels->reduce_columns(IQ_REDUCE_SUM, results + SUMMED_SQUARES * channels, spare, count,
                            channels, 1);
  }
}

// A unit is an image. Deviations are taken from a pivot of the first block, so that little cancels.
static void combine_blocks(const iq_task *task, int64_t begin, int64_t end) {
  const moments_action *action = (const moments_action *)task->action;
  int64_t channels = action->channels;
  int64_t width = action->group_channels;
  double *sums = (double *)task->scratch;
  double *squares = sums + channels;
  for (int64_t image = begin; image < end; image++) {
    const float *origins = (float *)iq_address(task->frame, action->blocks) +
                           BLOCK_RESULTS * image * action->block_count * channels;
    memset(sums, 0, 2 * (size_t)channels * sizeof *sums);
    for (int64_t block = 0; block < action->block_count; block++) {
      const float *pivots = origins + BLOCK_RESULTS * block * channels;
      double count = (double)(block_start(action, block + 1) - block_start(action, block));
      for (int64_t first = 0; first < channels; first += width) {
        for (int64_t i = first; i < first + width; i++) {
          double offset = (double)pivots[i] - origins[first];
          double difference = pivots[MEAN_DIFFERENCES * channels + i];
          sums[first] += count * (offset + difference);
          squares[first] +=
              pivots[SUMMED_SQUARES * channels + i] + count * offset * (offset + 2 * difference);
        }
      }
    }
    float *results = (float *)iq_address(task->frame, action->results) + 2 * image * channels;
    double count = (double)(action->pixels * width);
    for (int64_t i = 0; i < channels; i++) {
      int64_t first = i - i % width;
      double shift = sums[first] / count;
      results[i] = (float)(origins[first] + shift);
      results[channels + i] =
          (float)(1 / sqrt(squares[first] / count - shift * shift + action->epsilon));
    }
  }
}

static iq_status *add_moments(iq_binding *binding, const iq_strided *input, int64_t groups,
                              float epsilon, iq_place *out_results) {
  int64_t images = input->shape.dims[0];
  int64_t channels = input->shape.dims[1];
  moments_action action = {{measure_blocks},
                           iq_rows_of(input, IQ_CHANNELS_LAST),
                           .pixels = iq_shape_product(&input->shape, 2, input->shape.rank),
                           .channels = channels,
                           .group_channels = channels / groups,
                           .epsilon = epsilon};
  int64_t rows = iq_max(BLOCK_ELEMENTS / channels, LEAST_BLOCK_ROWS);
  action.block_count = iq_divide_up(action.pixels, rows);
  action.base.units = images * action.block_count;
  action.base.cycles = iq_shape_count(&input->shape) / 3;
  action.base.scratch_bytes = (size_t)(rows * channels * 4);
  IQ_TRY(iq_reserve(binding, (size_t)(action.base.units * channels * BLOCK_RESULTS * 4),
                    &action.blocks));
  IQ_TRY(iq_reserve(binding, (size_t)(images * channels * 8), &action.results));
  IQ_TRY(iq_add_action(binding, &action.base, sizeof action));
  action.base = (iq_action){combine_blocks, images, .cycles = 3 * action.base.units * channels,
                            .scratch_bytes = 2 * (size_t)channels * sizeof(double)};
  *out_results = action.results;
  return iq_add_action(binding, &action.base, sizeof action);
}

iq_status *iq_bind_channel_norm(iq_binding *binding, const iq_step *step) {
  iq_strided input;
  IQ_TRY(iq_read(binding, step->reads[0], IQ_ROWS, IQ_CHANNELS_LAST, &input));
  iq_strided means = {
      .type = IQ_F32, .shape = input.shape, .strides = {8 * input.shape.dims[1], 4}};
  IQ_TRY(add_moments(binding, &input, iq_shape_of(binding, step->node->inputs[0])->dims[1],
                     iq_norm_epsilon(step->node->attributes), &means.place));
  iq_strided factors = means;
  factors.place.offset += 4 * input.shape.dims[1];
  const iq_expression expression = {IQ_F32,
                                    3,
                                    2,
                                    {input, means, factors},
                                    {{{IQ_MATH_SUBTRACT}, ~0, ~1}, {{IQ_MATH_MULTIPLY}, 0, ~2}}};
  iq_strided output;
  IQ_TRY(iq_store(binding, step->result, IQ_CHANNELS_LAST, &output));
  output = iq_strided_dense(output.place, IQ_F32, &input.shape, IQ_CHANNELS_LAST);
  return iq_add_map(binding, &expression, &output);
}

bool iq_only_standardizes(const iq_node *node) {
  float scale = 0;
  int64_t axis = iq_norm_axis(node->attributes);
  return iq_norm_subtracts_mean(node->op) && node->inputs[0]->view.shape.rank == 3 &&
         (axis == -1 || axis == 2) && node->outputs[0]->view.shape.rank == 3 &&
         !iq_node_input(node, 2) && iq_constant_scalar(node->inputs[1], &scale) && scale == 1;
}

// The Reshape back to the images and channels that the node's groups were made from, or null.
static const iq_node *find_regrouping(const iq_program *program, const iq_node *node) {
  const iq_node *before = node->inputs[0]->producer;
  const iq_node *after = iq_free_user(program, node->outputs[0]);
  if (!iq_only_standardizes(node) || !iq_node_is(before, "Reshape") ||
      program->node_steps[before->id] || !iq_node_is(after, "Reshape")) {
    return NULL;
  }
  const iq_shape *images = &before->inputs[0]->view.shape;
  const iq_shape *groups = &node->inputs[0]->view.shape;
  const iq_shape *result = &after->outputs[0]->view.shape;
  bool matches = images->rank > 2 && result->rank > 2 && result->dims[0] == images->dims[0] &&
                 result->dims[1] == images->dims[1] && groups->dims[0] == images->dims[0] &&
                 groups->dims[1] > 0 && images->dims[1] >= iq_kernels_of(program)->simd_width &&
                 images->dims[1] % groups->dims[1] == 0;
  return matches ? after : NULL;
}

iq_status *iq_lower_group_norm(iq_program *program, iq_node *node) {
  const iq_node *after = find_regrouping(program, node);
  if (!after) {
    return NULL;
  }
  iq_step *step = NULL;
  IQ_TRY(iq_step_create(program, node, "group norm", iq_bind_group_norm, NULL, &step));
  iq_step_take(program, step, after);
  return iq_step_read(program, step, node->inputs[0]->producer->inputs[0]);
}
