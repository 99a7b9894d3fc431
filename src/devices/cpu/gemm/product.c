#include "devices/cpu/gemm/product.h"

#include <stdlib.h>

#include "devices/cpu/gemm/band.h"
#include "devices/cpu/lower.h"

enum {
  // Weights up to this size stay in the second-level cache while short bands pass by.
  RESIDENT_BYTES = 192 << 10,
  // With larger weights, a band's input should stay there while the panels pass by.
  BAND_BYTES = 256 << 10,
  // From this many rows on, weights stream from memory faster than they are used.
  STREAMING_ROWS = 96,
  // Up to this many, reading the weights is a large part of the time.
  WEIGHT_BOUND_ROWS = 48,
  WEIGHT_BOUND_BYTES = 32 << 10,
  // A call of the kernel should have this many vector multiplies, to hide its set-up.
  LEAST_CALL_MULTIPLIES = 8192,
};

unsigned iq_input_abilities(const iq_node *node) {
  iq_quantized quantized;
  return iq_quantized_of(node->inputs[0], &quantized) ? IQ_INPUT_BYTES : 0;
}

iq_status *iq_layer_create(iq_program *program, const iq_node *node, const char *kind,
                           iq_bind_function *bind, int64_t matrices, iq_layer **out_layer) {
  iq_layer *layer = iq_program_allocate(program, sizeof *layer);
  iq_weights *weights = iq_program_allocate(program, (size_t)matrices * sizeof *weights);
  if (!layer || !weights) {
    return iq_out_of_memory();
  }
  *layer = (iq_layer){.weights = weights, .groups = 1};
  *out_layer = layer;
  iq_step *step = NULL;
  return iq_step_create(program, node, kind, bind, layer, &step);
}

iq_status *iq_layer_finish(iq_program *program, const iq_node *node, iq_layer *layer,
                           unsigned abilities) {
  iq_step *step = program->node_steps[node->id];
  step->arithmetic = (layer->planes ? layer->planes : layer->weights)->gemm->arithmetic;
  step->takes_a_home = true;
  layer->input = iq_operand_of(node->inputs[0], layer->weights->gemm->input == IQ_U8);
  IQ_TRY(iq_step_read_operand(program, step, &layer->input));
  return iq_epilogue_fuse(program, step, abilities, &layer->epilogue);
}

iq_status *iq_product_start(iq_binding *binding, const iq_layer *layer,
                            iq_bound_product *out_product) {
  *out_product = (iq_bound_product){layer->weights, layer->groups};
  return iq_levels_bind(binding, &layer->input, &out_product->levels);
}

static int element_size(const iq_bound_product *product) {
  return 4 / product->weights->gemm->word_elements;
}

static bool is_padded(const iq_window_axis *axis) {
  return axis->pad > 0 || iq_axis_reach(axis, axis->output) - axis->pad > axis->input;
}

static bool needs_staging(const iq_bound_product *product) {
  const iq_image *input = &product->input;
  int64_t span = llabs(input->y.kernel * input->y.dilation * input->line_stride) +
                 llabs(input->x.kernel * input->x.dilation * input->pixel_stride) +
                 llabs(input->channels * input->channel_stride);
  // A row's last word would otherwise reach past the tensor.
  bool has_part_words =
      input->channels / product->groups % product->weights->gemm->word_elements != 0;
  return product->weights->gemm->convert || has_part_words || is_padded(&input->y) ||
         is_padded(&input->x) || span > INT32_MAX;
}

// The copy is planar if the input is, since the offsets reach floats anywhere.
static void lay_out_staging(iq_bound_product *product) {
  iq_image *staged = &product->staged;
  int size = element_size(product);
  int64_t width = iq_axis_reach(&staged->x, staged->x.output);
  int64_t height = iq_axis_reach(&staged->y, product->band_lines);
  bool is_planar = size == 4 && product->input.channel_stride != 4;
  staged->pixel_stride = is_planar ? size : staged->channels * size;
  staged->line_stride = width * staged->pixel_stride;
  staged->channel_stride = is_planar ? height * staged->line_stride : size;
  product->staged_bytes = iq_align((size_t)(height * width * staged->channels * size) + 4);
}

static iq_status *list_offsets(iq_binding *binding, iq_bound_product *product) {
  const iq_image *read = &product->staged;
  int per_word = product->weights->gemm->word_elements;
  int64_t taps = read->y.kernel * read->x.kernel;
  int64_t words = product->weights->depth / taps;
  if (taps == 1 && read->channel_stride * per_word == 4) {
    return NULL;
  }
  int32_t *offsets = iq_binding_allocate(binding, (size_t)product->weights->depth, sizeof *offsets);
  if (!offsets) {
    return iq_out_of_memory();
  }
  product->offsets = offsets;
  for (int64_t tap = 0; tap < taps; tap++) {
    ptrdiff_t start = tap / read->x.kernel * read->y.dilation * read->line_stride +
                      tap % read->x.kernel * read->x.dilation * read->pixel_stride;
    for (int64_t word = 0; word < words; word++) {
      *offsets++ = (int32_t)(start + word * per_word * read->channel_stride);
    }
  }
  return NULL;
}

iq_status *iq_product_prepare(iq_binding *binding, iq_bound_product *product) {
  const iq_image *input = &product->input;
  product->staged = *input;
  product->is_staged = needs_staging(product);
  if (product->is_staged) {
    double bytes = (double)iq_axis_reach(&input->y, product->band_lines) *
                   (double)iq_axis_reach(&input->x, input->x.output) * (double)input->channels * 4;
    if (bytes > INT32_MAX) {
      return iq_error(IQ_UNSUPPORTED, "the lines under one window are past the limit of 2 GB");
    }
    lay_out_staging(product);
  }
  product->scratch_bytes =
      product->staged_bytes +
      iq_left_scratch_bytes(product->weights, product->band_lines * input->x.output);
  return list_offsets(binding, product);
}

static void copy_block(const iq_kernels *kernels, const iq_gemm *gemm, iq_rows to, iq_rows from,
                       int64_t rows, int64_t columns) {
  int size = 4 / gemm->word_elements;
  if (gemm->convert) {
    gemm->convert(to, from, rows, columns);
  } else {
    kernels->copy((iq_grid){to.data, to.stride, size}, (iq_grid){from.data, from.stride, size},
                  rows, columns, size);
  }
}

static void stage_band(const iq_bound_product *product, const iq_kernels *kernels, char *band,
                       const char *image, int64_t first_line, int64_t lines, int zero_point) {
  const iq_image *input = &product->input;
  const iq_image *staged = &product->staged;
  const iq_gemm *gemm = product->weights->gemm;
  int64_t top = first_line * input->y.stride - input->y.pad;
  int64_t height = iq_axis_reach(&input->y, lines);
  int64_t width = iq_axis_reach(&input->x, input->x.output);
  iq_window_span down = iq_window_clip(top, 1, height, input->y.input);
  iq_window_span across = iq_window_clip(-input->x.pad, 1, width, input->x.input);
  int64_t rows = down.end - down.first;
  int64_t pixels = across.end - across.first;
  bool is_planar = element_size(product) == 4 && input->channel_stride != 4;
  for (int64_t plane = 0;
       (rows < height || pixels < width) && plane < (is_planar ? input->channels : 1); plane++) {
    memset(band + plane * staged->channel_stride, zero_point,
           (size_t)(height * staged->line_stride));
  }
  if (rows == 0 || pixels == 0) {
    return;
  }
  char *to = band + down.first * staged->line_stride + across.first * staged->pixel_stride;
  char *from = (char *)image + (top + down.first) * input->line_stride +
               (across.first - input->x.pad) * input->pixel_stride;
  if (is_planar) {
    for (int64_t channel = 0; channel < input->channels; channel++) {
      kernels->copy((iq_grid){to + channel * staged->channel_stride, staged->line_stride, 4},
                    (iq_grid){from + channel * input->channel_stride, input->line_stride,
                              input->pixel_stride},
                    rows, pixels, 4);
    }
  } else if (pixels == 1 || input->pixel_stride == input->channels * input->channel_stride) {
    copy_block(kernels, gemm, (iq_rows){to, staged->line_stride},
               (iq_rows){from, input->line_stride}, rows, pixels * input->channels);
  } else {
    for (int64_t row = 0; row < rows; row++) {
      copy_block(kernels, gemm, (iq_rows){to + row * staged->line_stride, staged->pixel_stride},
                 (iq_rows){from + row * input->line_stride, input->pixel_stride}, pixels,
                 input->channels);
    }
  }
}

static void open_band(iq_band *own, const iq_bound_product *product, const iq_task *task,
                      const char *image, int64_t first_line, int64_t lines) {
  const iq_image *read = &product->staged;
  iq_left *left = &own->call.left;
  *left = (iq_left){.rows = lines * read->x.output, .offsets = product->offsets};
  if (product->weights->gemm->input == IQ_U8) {
    iq_levels_resolve(&product->levels, task->frame, left);
  }
  own->spare = task->scratch + product->staged_bytes;
  if (product->is_staged) {
    stage_band(product, task->frame->kernels, task->scratch, image, first_line, lines,
               left->zero_point);
    own->first_channel = task->scratch;
  } else {
    own->first_channel = image + (first_line * read->y.stride - read->y.pad) * read->line_stride -
                         read->x.pad * read->pixel_stride;
  }
  ptrdiff_t line_step = read->y.stride * read->line_stride;
  left->stride = read->x.output == 1 ? line_step : read->x.stride * read->pixel_stride;
  left->run_gap = line_step - read->x.output * left->stride;
  left->run_length = left->run_gap ? read->x.output : 0;
  own->group_stride =
      product->groups > 1 ? product->input.channels / product->groups * read->channel_stride : 0;
  own->has_float_output = product->epilogue.type == IQ_F32;
  own->is_poolable = product->is_poolable;
}

void iq_product_compute(const iq_bound_product *product, const iq_task *task, const char *image,
                        int64_t first_line, int64_t lines, const iq_epilogue *epilogue,
                        int64_t first_row) {
  iq_band own;
  open_band(&own, product, task, image, first_line, lines);
  own.call.epilogue = epilogue;
  own.call.first_row = first_row;
  iq_multiply_bands(task->frame->kernels, product->weights, &own, 1, 0,
                    product->groups * product->weights->panel_count);
}

void iq_product_fetch(const iq_bound_product *product, const char *image, int64_t first_line,
                      int64_t lines) {
  const iq_image *input = &product->input;
  if (input->pixel_stride != 4 || input->channels > IQ_PLANAR_CHANNELS) {
    return;
  }
  int64_t end = first_line * input->y.stride - input->y.pad + iq_axis_reach(&input->y, lines);
  for (int64_t y = iq_max(end - lines * input->y.stride, 0); y < iq_min(end, input->y.input); y++) {
    for (int64_t channel = 0; channel < input->channels; channel++) {
      const char *line = image + y * input->line_stride + channel * input->channel_stride;
      for (int64_t byte = 0; byte < 4 * input->x.input; byte += IQ_ALIGNMENT) {
        __builtin_prefetch(line + byte, 0, 2);
      }
    }
  }
}

void iq_product_compute_panel(const iq_bound_product *product, const iq_task *task,
                              const char *image, int64_t panel, iq_rows sums) {
  const iq_epilogue plain = {sums};
  iq_band own;
  open_band(&own, product, task, image, 0, product->band_lines);
  own.call = (iq_product){own.call.left, .epilogue = &plain};
  own.call.left.data = own.first_channel;
  own.call.right = iq_weights_select(product->weights, panel, panel + 1);
  iq_prepare_left(product->weights, &own.call, own.spare);
  product->weights->gemm->multiply(&own.call);
}

// A unit is one panel of one band.
typedef struct product_action {
  iq_action base;
  iq_bound_product product;
  int64_t image_bands;
  iq_scatter scatter;
} product_action;

static void open_numbered_band(iq_band *own, const iq_task *task, int64_t number,
                               iq_epilogue *epilogue) {
  const product_action *action = (const product_action *)task->action;
  const iq_image *input = &action->product.input;
  int64_t image = number / action->image_bands;
  number -= image * action->image_bands;
  int64_t first = iq_share_start(input->y.output, action->image_bands, number);
  int64_t end = iq_share_start(input->y.output, action->image_bands, number + 1);
  open_band(own, &action->product, task,
            iq_address(task->frame, input->place) + image * input->image_stride, first,
            end - first);
  const iq_scatter *scatter = &action->scatter;
  iq_epilogue_resolve(&action->product.epilogue, task->frame, epilogue);
  iq_epilogue_select(epilogue,
                     scatter->first + image * scatter->image_step + first * scatter->line_step,
                     scatter->pixel_step);
  own->call.epilogue = epilogue;
  own->call.first_row = 0;
}

static void work(const iq_task *task, int64_t begin, int64_t end) {
  const iq_bound_product *product = &((const product_action *)task->action)->product;
  int64_t panels = product->groups * product->weights->panel_count;
  for (int64_t number = begin / panels; number * panels < end; number++) {
    iq_band bands[IQ_MAX_LOCKSTEP];
    iq_epilogue epilogues[IQ_MAX_LOCKSTEP];
    size_t count = 0;
    int64_t first = number * panels;
    for (const iq_task *each = task; each; each = each->partner) {
      if (first < each->action->units) {
        open_numbered_band(&bands[count], each, number, &epilogues[count]);
        count++;
      }
    }
    if (count > 0) {
      iq_multiply_bands(task->frame->kernels, product->weights, bands, count,
                        iq_max(begin - first, 0), iq_min(end - first, panels));
    }
  }
}

double iq_product_operations(const iq_bound_product *product) {
  const iq_image *input = &product->input;
  return 2.0 * (double)(input->count * input->y.output * input->x.output) *
         (double)(input->y.kernel * input->x.kernel * input->channels) *
         (double)product->weights->columns;
}

int64_t iq_cycles_for(const iq_gemm *gemm, double operations) {
  double cycles = operations / gemm->cycle_operations;
  return cycles < 0x1p50 ? (int64_t)cycles : INT64_C(1) << 50;
}

static int64_t count_bands(const iq_binding *binding, const iq_bound_product *product) {
  const iq_kernels *kernels = iq_kernels_of(binding->program);
  const iq_image *input = &product->input;
  const iq_weights *weights = product->weights;
  int64_t rows = weights->gemm->band_rows;
  if (rows) {
    return iq_min(iq_divide_up(input->y.output * input->x.output, rows), input->y.output);
  }
  if (weights->bytes * (size_t)product->groups <= RESIDENT_BYTES) {
    int64_t row_multiplies = (int64_t)weights->panel_bytes / (4 * kernels->simd_width);
    rows = iq_max(WEIGHT_BOUND_ROWS, LEAST_CALL_MULTIPLIES / row_multiplies);
  } else {
    int64_t row_bytes = iq_min(input->channels * element_size(product), 4 * IQ_LONG_DEPTH) *
                        input->y.stride * input->x.stride;
    row_bytes = weights->gemm->narrow ? (int64_t)iq_left_scratch_bytes(weights, 1) : row_bytes;
    rows = iq_max(STREAMING_ROWS, BAND_BYTES / iq_max(row_bytes, 1));
  }
  int64_t lines = iq_divide_up(rows, input->x.output);
  int64_t bands = iq_max((input->y.output + lines / 2) / lines, 1);
  int threads = iq_cpu_of(binding->program)->threads;
  int64_t units = input->count * bands * product->groups * weights->panel_count;
  if (units % threads != 0 && units < 4 * threads) {
    int64_t most = input->y.output * input->x.output / iq_max(weights->gemm->tile_rows - 2, 1);
    bands = iq_max(bands, iq_min(iq_round_up(bands, threads), most));
  }
  return iq_min(bands, input->y.output);
}

// Windows of one pixel that step evenly through every image are the rows of one matrix.
static void join_pixels(iq_image *input) {
  ptrdiff_t step = input->x.stride * input->pixel_stride;
  int64_t pixels = input->y.output * input->x.output;
  if (input->y.kernel == 1 && input->x.kernel == 1 && !is_padded(&input->y) &&
      !is_padded(&input->x) && input->y.pad == 0 && input->x.pad == 0) {
    step = pixels == 1 ? input->image_stride : step;
    if ((input->y.output == 1 || input->y.stride * input->line_stride == input->x.output * step) &&
        (input->count == 1 || input->image_stride == pixels * step)) {
      input->x = IQ_SINGLE_AXIS;
      input->x.input = input->x.output = input->count * pixels;
      input->y = IQ_SINGLE_AXIS;
      input->count = 1;
      input->pixel_stride = step;
    }
  }
}

// A single line is better cut into bands as a column.
static bool turn_line(iq_image *input) {
  if (input->y.input != 1 || input->y.output != 1 || input->y.kernel != 1 || input->y.pad != 0) {
    return false;
  }
  input->y = input->x;
  input->x = IQ_SINGLE_AXIS;
  input->line_stride = input->pixel_stride;
  return true;
}

iq_status *iq_add_product(iq_binding *binding, const iq_bound_product *product,
                          const iq_scatter *scatter) {
  product_action action = {{work, .flushes_denormals = true}, *product};
  iq_image *input = &action.product.input;
  const iq_weights *weights = product->weights;
  if (scatter) {
    action.scatter = *scatter;
    action.image_bands = input->y.output;
    if (turn_line(input)) {
      action.scatter.line_step = scatter->pixel_step;
      action.image_bands = count_bands(binding, &action.product);
    }
  } else {
    join_pixels(input);
    turn_line(input);
    action.scatter = (iq_scatter){0, 1, input->x.output, input->y.output * input->x.output};
    action.image_bands = count_bands(binding, &action.product);
  }
  action.product.band_lines = iq_divide_up(input->y.output, action.image_bands);
  IQ_TRY(iq_product_prepare(binding, &action.product));
  action.base.units = input->count * action.image_bands * product->groups * weights->panel_count;
  action.base.scratch_bytes = action.product.scratch_bytes;
  action.base.operations = iq_product_operations(&action.product);
  action.base.weight_bytes = weights->bytes * (size_t)product->groups;
  action.base.cycles =
      iq_cycles_for(weights->gemm, action.base.operations) + weights->cycles * product->groups;
  int64_t rows = input->count * input->y.output * input->x.output;
  if (rows <= WEIGHT_BOUND_ROWS && action.base.weight_bytes >= WEIGHT_BOUND_BYTES) {
    size_t pooling_bytes = action.product.offsets ? 0 : iq_pooling_bytes(weights, rows);
    action.base.weights = weights;
    action.base.scratch_bytes += pooling_bytes;
    action.product.is_poolable = pooling_bytes > 0;
  }
  return iq_add_action(binding, &action.base, sizeof action);
}
