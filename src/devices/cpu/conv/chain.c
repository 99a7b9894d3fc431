// A depthwise convolution with the dense ones before and after it, or two dense ones alone, run a
// few lines at a time so that the wide tensors between them never leave the cache. The bits are
// those of separate steps.
#include "devices/cpu/conv/conv.h"
#include "devices/cpu/lower.h"

enum {
  // A smaller tensor stays in the second-level cache anyway.
  LEAST_BYTES = 96 << 10,
  // Larger weights would not stay there from one band of lines to the next.
  MOST_WEIGHT_BYTES = 96 << 10,
  // Enough pixels at a time to fill the products' tiles.
  BAND_PIXELS = 48,
  // Or more, if their lines still fit the first-level cache.
  BAND_BYTES = 12 << 10,
  // Cores with AVX-512 have a large second-level cache, and gain more from fewer calls.
  WIDE_BAND_BYTES = 96 << 10,
  // Each share computes again the lines that it has in common with the one before.
  SHARE_LINES = 12,
  // Dense layers alone do enough arithmetic to hide the third-level cache, but not memory.
  PAIR_LEAST_BYTES = 1 << 20,
  PAIR_MOST_WEIGHT_BYTES = 320 << 10,
  PAIR_BAND_PIXELS = 96,
};

enum {
  BEFORE,
  MIDDLE,
  AFTER,
  PARTS
};

// Any one may be null.
typedef struct chain_plan {
  const iq_step *parts[PARTS];
} chain_plan;

// A unit is one line of the output.
typedef struct chain_action {
  iq_action base;
  iq_bound_product before; // no weights if there is no such part
  iq_bound_product after;
  const iq_weights *filters;
  iq_image middle; // what follows `before` reads, in a ring; without that, the chain's input
  iq_bound_epilogue middle_epilogue;
  int64_t band_lines;
  int64_t ring_lines;
  // The scratch holds what the products need, then the ring, then the band.
  size_t ring_offset;
  size_t band_offset;
} chain_action;

typedef struct progress {
  const iq_task *task;
  iq_epilogue epilogues[PARTS];
  iq_depthwise line;
  int64_t image;
  int64_t next_input; // the first line that is not yet in the ring
} progress;

static const char *current_image(const progress *at, const iq_image *input) {
  return iq_address(at->task->frame, input->place) + at->image * input->image_stride;
}

static void fill_ring(progress *at, int64_t first, int64_t end) {
  const chain_action *action = (const chain_action *)at->task->action;
  const iq_image *input = &action->before.input;
  const char *image = current_image(at, input);
  for (first = iq_max(first, at->next_input); first < end; at->next_input = first) {
    int64_t slot = first % action->ring_lines;
    int64_t count = iq_min(end - first, action->ring_lines - slot);
    iq_product_compute(&action->before, at->task, image, first, count, &at->epilogues[BEFORE],
                       slot * input->x.output);
    first += count;
    iq_product_fetch(&action->before, image, first, action->band_lines * action->middle.y.stride);
  }
}

static void filter_band(progress *at, int64_t first, int64_t lines, int64_t first_row) {
  const chain_action *action = (const chain_action *)at->task->action;
  const iq_image *middle = &action->middle;
  const char *input = current_image(at, middle);
  if (action->before.weights) {
    int64_t top = first * middle->y.stride - middle->y.pad;
    fill_ring(at, top, iq_min(top + iq_axis_reach(&middle->y, lines), middle->y.input));
    input = at->epilogues[BEFORE].output.data;
  }
  for (int64_t i = 0; i < lines; i++) {
    at->line.first_row = first_row + i * middle->x.output;
    iq_depthwise_compute(at->task->frame->kernels, middle, input, action->ring_lines, first + i,
                         &at->line);
  }
}

static void compute_band(progress *at, int64_t first, int64_t lines) {
  const chain_action *action = (const chain_action *)at->task->action;
  int64_t first_row = (at->image * action->middle.y.output + first) * action->middle.x.output;
  if (action->filters) {
    filter_band(at, first, lines, action->after.weights ? 0 : first_row);
  } else {
    iq_product_compute(&action->before, at->task, current_image(at, &action->before.input), first,
                       lines, &at->epilogues[BEFORE], 0);
  }
  if (action->after.weights) {
    iq_product_compute(&action->after, at->task, at->epilogues[MIDDLE].output.data, 0, lines,
                       &at->epilogues[AFTER], first_row);
  }
}

static void work(const iq_task *task, int64_t begin, int64_t end) {
  const chain_action *action = (const chain_action *)task->action;
  int64_t height = action->middle.y.output;
  progress at;
  at.task = task;
  if (action->filters) {
    at.line = iq_depthwise_of(action->filters, &action->middle, task->frame->kernels);
    at.line.epilogue = &at.epilogues[MIDDLE];
  }
  iq_epilogue_resolve(&action->before.epilogue, task->frame, &at.epilogues[BEFORE]);
  iq_epilogue_resolve(&action->middle_epilogue, task->frame, &at.epilogues[MIDDLE]);
  iq_epilogue_resolve(&action->after.epilogue, task->frame, &at.epilogues[AFTER]);
  at.epilogues[BEFORE].output.data = task->scratch + action->ring_offset;
  if (action->after.weights) {
    at.epilogues[MIDDLE].output.data = task->scratch + action->band_offset;
  }
  for (at.image = begin / height; at.image * height < end; at.image++) {
    int64_t last = iq_min(end - at.image * height, height);
    at.next_input = 0;
    for (int64_t y = iq_max(begin - at.image * height, 0); y < last; y += action->band_lines) {
      compute_band(&at, y, iq_min(action->band_lines, last - y));
    }
  }
}

static const iq_layer *layer_of(const iq_step *step) {
  return step->plan;
}

// A part's input as lines that are in the scratch.
static iq_status *describe_inner(iq_binding *binding, const iq_step *part, iq_image *out_image) {
  const iq_value *input = layer_of(part)->input.bytes;
  iq_window window;
  IQ_TRY(iq_window_resolve(iq_call_of(binding, part->node), &window));
  iq_strided tensor = iq_strided_dense((iq_place){0}, input->view.type, iq_shape_of(binding, input),
                                       IQ_CHANNELS_LAST);
  *out_image = iq_image_of(&tensor, &window);
  return NULL;
}

static iq_status *count_product(iq_binding *binding, iq_bound_product *product, int64_t band_lines,
                                chain_action *action) {
  product->band_lines = band_lines;
  IQ_TRY(iq_product_prepare(binding, product));
  double operations = iq_product_operations(product);
  action->base.operations += operations;
  action->base.cycles += iq_cycles_for(product->weights->gemm, operations);
  action->ring_offset =
      (size_t)iq_max((int64_t)action->ring_offset, (int64_t)iq_align(product->scratch_bytes));
  return NULL;
}

static iq_status *bind_before(iq_binding *binding, const iq_step *part, chain_action *action) {
  action->ring_lines = iq_axis_reach(&action->middle.y, action->band_lines);
  IQ_TRY(iq_conv_start(binding, part, &action->before));
  iq_epilogue_bind_functions(&layer_of(part)->epilogue, &action->before.epilogue);
  action->before.epilogue.partial.output.stride = action->middle.pixel_stride;
  return count_product(binding, &action->before, action->ring_lines, action);
}

static iq_status *bind_after(iq_binding *binding, const iq_step *part, chain_action *action) {
  iq_bound_product *after = &action->after;
  IQ_TRY(iq_product_start(binding, layer_of(part), after));
  IQ_TRY(describe_inner(binding, part, &after->input));
  action->middle_epilogue.partial.output.stride = after->input.pixel_stride;
  IQ_TRY(iq_epilogue_bind(binding, &layer_of(part)->epilogue, part->result, IQ_CHANNELS_LAST,
                          &after->epilogue));
  return count_product(binding, after, action->band_lines, action);
}

static iq_status *bind_together(iq_binding *binding, const iq_step *const *parts) {
  const iq_layer *layer = layer_of(parts[MIDDLE]);
  chain_action action = {{work, .coarse_units = SHARE_LINES, .flushes_denormals = true},
                         .filters = layer->weights};
  const iq_image *middle = &action.middle;
  IQ_TRY(parts[BEFORE] ? describe_inner(binding, parts[MIDDLE], &action.middle)
                       : iq_read_image(binding, parts[MIDDLE]->node, layer->input.bytes,
                                       IQ_ADJACENT, &action.middle));
  int64_t bytes = iq_kernels_of(binding->program)->simd_width >= 16 ? WIDE_BAND_BYTES : BAND_BYTES;
  int64_t fitting = bytes / (middle->y.stride * middle->x.input * middle->channels * 4);
  action.band_lines =
      iq_min(iq_max(iq_divide_up(BAND_PIXELS, middle->x.output), fitting), middle->y.output);
  IQ_TRY(parts[BEFORE] ? bind_before(binding, parts[BEFORE], &action) : NULL);
  if (parts[AFTER]) {
    iq_epilogue_bind_functions(&layer->epilogue, &action.middle_epilogue);
    IQ_TRY(bind_after(binding, parts[AFTER], &action));
  } else {
    IQ_TRY(iq_epilogue_bind(binding, &layer->epilogue, parts[MIDDLE]->result, IQ_CHANNELS_LAST,
                            &action.middle_epilogue));
  }
  action.band_offset =
      action.ring_offset + iq_align((size_t)(action.ring_lines * middle->line_stride));
  action.base.scratch_bytes =
      action.band_offset + (size_t)(action.band_lines * action.after.input.line_stride);
  iq_depthwise_count(iq_kernels_of(binding->program), middle, &action.base);
  return iq_add_action(binding, &action.base, sizeof action);
}

// The ring is the band.
static iq_status *bind_pair(iq_binding *binding, const iq_step *const *parts) {
  chain_action action = {{work, .flushes_denormals = true}};
  const iq_image *middle = &action.middle;
  IQ_TRY(describe_inner(binding, parts[AFTER], &action.middle));
  action.band_lines = iq_min(iq_divide_up(PAIR_BAND_PIXELS, middle->x.output), middle->y.output);
  IQ_TRY(bind_before(binding, parts[BEFORE], &action));
  IQ_TRY(bind_after(binding, parts[AFTER], &action));
  action.band_offset = action.ring_offset;
  action.base.scratch_bytes =
      action.band_offset + (size_t)(action.band_lines * middle->line_stride);
  action.base.units = middle->count * middle->y.output;
  action.base.coarse_units = action.band_lines;
  return iq_add_action(binding, &action.base, sizeof action);
}

static bool may_be_large(const iq_shape *shape) {
  int64_t count = iq_shape_product(shape, 1, shape->rank);
  return count < 0 || count * 4 >= LEAST_BYTES;
}

// A band is at least a line, so a few long lines gain nothing and would leave cores idle.
static bool may_suit_a_pair(const iq_shape *shape) {
  int64_t count = iq_shape_count(shape);
  return count < 0 ||
         (count * 4 >= PAIR_LEAST_BYTES && shape->dims[0] * shape->dims[2] >= SHARE_LINES);
}

static iq_status *bind(iq_binding *binding, const iq_step *step) {
  const iq_step *const *parts = ((const chain_plan *)step->plan)->parts;
  if (parts[MIDDLE] && may_be_large(iq_shape_of(binding, parts[MIDDLE]->node->inputs[0]))) {
    return bind_together(binding, parts);
  }
  if (!parts[MIDDLE] && may_suit_a_pair(iq_shape_of(binding, parts[BEFORE]->result))) {
    return bind_pair(binding, parts);
  }
  for (int i = 0; i < PARTS; i++) {
    IQ_TRY(parts[i] ? parts[i]->bind(binding, parts[i]) : NULL);
  }
  return NULL;
}

static bool is_small_dense(const iq_step *step, size_t most_bytes) {
  return step && step->bind == iq_bind_conv && layer_of(step)->groups == 1 &&
         !layer_of(step)->gives_integers && layer_of(step)->weights->bytes <= most_bytes;
}

// Whether all that `from` computes is the input of `to`, and nothing else.
static bool feeds(const iq_program *program, const iq_step *from, const iq_step *to) {
  const iq_epilogue_plan *epilogue = &layer_of(from)->epilogue;
  bool does = layer_of(to)->input.bytes == from->result && iq_value_sole_user(from->result) &&
              iq_value_sole_user(to->node->inputs[0]) &&
              !iq_plan_of(program, from->result)->is_observed;
  for (int i = 0; i < epilogue->count; i++) {
    does = does && !epilogue->stages[i].operand;
  }
  return does;
}

static bool is_pointwise(const iq_node *node) {
  const iq_shape *weights = &node->inputs[1]->view.shape;
  bool is = weights->dims[2] * weights->dims[3] == 1;
  iq_window_attributes window = iq_window_attributes_of(node);
  for (int axis = 0; axis < IQ_WINDOW_AXES; axis++) {
    is = is && window.strides[axis] == 1 && !window.pads_begin[axis] && !window.pads_end[axis];
  }
  return is;
}

// The pointwise layer that alone reads the step's result, or null.
static const iq_step *find_follower(const iq_program *program, const iq_step *step,
                                    size_t most_bytes) {
  const iq_node *user = iq_value_sole_user(step->result);
  user = iq_node_is(user, "DequantizeLinear") ? iq_value_sole_user(user->outputs[0]) : user;
  const iq_step *after = user ? program->node_steps[user->id] : NULL;
  bool suits =
      is_small_dense(after, most_bytes) && is_pointwise(after->node) && feeds(program, step, after);
  return suits ? after : NULL;
}

static iq_status *join(iq_program *program, chain_plan found) {
  const chain_plan *plan = iq_arena_copy(&program->graph->arena, &found, 1, sizeof found);
  return plan ? iq_step_join(program, "conv chain", bind, plan, found.parts, PARTS)
              : iq_out_of_memory();
}

iq_status *iq_join_chain(iq_program *program, const iq_step *middle) {
  const iq_value *input = middle->node->inputs[0];
  if (middle->bind != iq_bind_depthwise || input->view.shape.rank != 4 ||
      !may_be_large(&input->view.shape)) {
    return NULL;
  }
  const iq_step *before = input->producer ? program->node_steps[input->producer->id] : NULL;
  before =
      is_small_dense(before, MOST_WEIGHT_BYTES) && feeds(program, before, middle) ? before : NULL;
  const iq_step *after = find_follower(program, middle, MOST_WEIGHT_BYTES);
  return before || after ? join(program, (chain_plan){{before, middle, after}}) : NULL;
}

iq_status *iq_join_pair(iq_program *program, const iq_step *before) {
  const iq_shape *shape = &before->result->view.shape;
  if (!is_small_dense(before, PAIR_MOST_WEIGHT_BYTES) || shape->rank != 4 ||
      !may_suit_a_pair(shape)) {
    return NULL;
  }
  const iq_step *after = find_follower(program, before, PAIR_MOST_WEIGHT_BYTES);
  return after ? join(program, (chain_plan){{before, NULL, after}}) : NULL;
}
