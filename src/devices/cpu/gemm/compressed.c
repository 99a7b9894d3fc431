// MatMul of floats with quantized weights, which stay 4 or 8 bits wide. A few rows take the levels
// as they come from memory. More rows share one panel at a time that is made into floats.
#include "devices/cpu/gemm/product.h"
#include "devices/cpu/lower.h"

enum {
  // Smaller weights stay in cache even as floats.
  LEAST_ELEMENTS = 1 << 16,
  // Levels are unsigned and their zero point is taken away after each block, so long ones would
  // lose precision.
  LONGEST_BLOCK = 128,
  WORD_LEVELS = 8, // at most
  FEW_ROWS = 4,
  BAND_ROWS = 256,
  // Up to this many, reading the weights is a large part of the time.
  WEIGHT_BOUND_ROWS = 8,
};

typedef struct compressed_plan {
  iq_compressed first_panel;
  size_t panel_bytes;
  iq_weights layer; // with the sizes and the bias, but no panels
  iq_epilogue_plan epilogue;
} compressed_plan;

// A unit is one panel of one band.
typedef struct compressed_action {
  iq_action base;
  const compressed_plan *plan;
  iq_placed_rows input;
  iq_bound_epilogue epilogue;
  int64_t rows;
  int64_t bands;
} compressed_action;

static iq_compressed panel_at(const compressed_plan *plan, int64_t index) {
  iq_compressed panel = plan->first_panel;
  panel.data += (size_t)index * plan->panel_bytes;
  panel.columns = iq_min(panel.columns, plan->layer.columns - index * panel.columns);
  return panel;
}

static ptrdiff_t prepared_bytes(const compressed_plan *plan) {
  return (ptrdiff_t)iq_spread((size_t)(plan->layer.depth + plan->first_panel.blocks) * 4);
}

// False if the request needs the floats.
static bool prepare_few_rows(const iq_task *task) {
  const compressed_action *action = (const compressed_action *)task->action;
  bool suits = action->rows <= FEW_ROWS;
  for (int64_t row = 0; suits && row < action->rows; row++) {
    suits = task->frame->kernels->prepare_compressed(
        &action->plan->first_panel,
        (const float *)iq_rows_from(task->frame, action->input, row).data,
        (float *)(task->scratch + row * prepared_bytes(action->plan)));
  }
  return suits;
}

static void multiply_few_rows(const iq_task *task, int64_t index) {
  const compressed_action *action = (const compressed_action *)task->action;
  const compressed_plan *plan = action->plan;
  const iq_kernels *kernels = task->frame->kernels;
  const iq_compressed panel = panel_at(plan, index);
  const iq_rows left = {task->scratch, prepared_bytes(plan)};
  const iq_rows totals = {left.data + FEW_ROWS * left.stride, kernels->panel_columns * 4};
  int64_t column = index * kernels->panel_columns;
  for (int64_t row = 0; row < action->rows; row++) {
    memset(totals.data + row * totals.stride, 0, (size_t)totals.stride);
    memcpy(totals.data + row * totals.stride, plan->layer.bias + column, (size_t)panel.columns * 4);
  }
  kernels->multiply_compressed(&panel, action->rows, left, totals);
  iq_epilogue epilogue;
  iq_epilogue_resolve(&action->epilogue, task->frame, &epilogue);
  iq_epilogue_as_stages(&epilogue);
  kernels->finish(&epilogue, totals, 0, column, action->rows, panel.columns);
}

// `floats` has the panel.
static void multiply_band(const iq_task *task, int64_t band, int64_t index, char *floats) {
  const compressed_action *action = (const compressed_action *)task->action;
  const compressed_plan *plan = action->plan;
  const iq_kernels *kernels = task->frame->kernels;
  iq_weights weights;
  iq_weights_lay_out(&weights, kernels, IQ_ARITHMETIC_F32, plan->layer.depth,
                     panel_at(plan, index).columns);
  weights.data = floats;
  weights.bias = plan->layer.bias + index * kernels->panel_columns;
  iq_epilogue epilogue;
  iq_epilogue_resolve(&action->epilogue, task->frame, &epilogue);
  int64_t row = iq_share_start(action->rows, action->bands, band);
  iq_rows left = iq_rows_from(task->frame, action->input, row);
  iq_product call = {
      {left.data, left.stride, iq_share_start(action->rows, action->bands, band + 1) - row},
      .epilogue = &epilogue,
      .first_row = row,
      .first_column = index * kernels->panel_columns};
  iq_multiply_packed(kernels, &call, &weights, NULL);
}

// Requests in lockstep have one band each, and share the floats of the first that needs them.
static void work(const iq_task *task, int64_t begin, int64_t end) {
  const compressed_plan *plan = ((const compressed_action *)task->action)->plan;
  bool is_prepared[IQ_MAX_LOCKSTEP];
  for (int64_t unit = begin; unit < end; unit++) {
    int64_t index = unit % plan->layer.panel_count;
    char *floats = NULL;
    bool *prepared = is_prepared;
    for (const iq_task *each = task; each; each = each->partner, prepared++) {
      *prepared = unit == begin ? prepare_few_rows(each) : *prepared;
      if (*prepared) {
        multiply_few_rows(each, index);
        continue;
      }
      if (!floats) {
        floats = each->scratch;
        const iq_compressed panel = panel_at(plan, index);
        task->frame->kernels->expand_compressed(&panel, floats);
      }
      multiply_band(each, unit / plan->layer.panel_count, index, floats);
    }
  }
}

static iq_status *bind(iq_binding *binding, const iq_step *step) {
  const compressed_plan *plan = step->plan;
  const iq_kernels *kernels = iq_kernels_of(binding->program);
  const iq_weights *layer = &plan->layer;
  iq_strided input;
  IQ_TRY(iq_read(binding, step->node->inputs[0], IQ_ROWS, IQ_ROW_MAJOR, &input));
  compressed_action action = {
      {work, .flushes_denormals = true}, plan, iq_rows_of(&input, IQ_ROW_MAJOR)};
  IQ_TRY(iq_epilogue_bind(binding, &plan->epilogue, step->result, IQ_ROW_MAJOR, &action.epilogue));
  action.rows = iq_shape_count(&input.shape) / layer->depth;
  action.bands = iq_divide_up(action.rows, BAND_ROWS);
  action.base.units = action.bands * layer->panel_count;
  action.base.scratch_bytes =
      (size_t)iq_max(FEW_ROWS * (prepared_bytes(plan) + kernels->panel_columns * 4),
                     layer->depth * kernels->panel_columns * 4);
  double each = 2.0 * (double)layer->depth * (double)layer->columns;
  action.base.operations = each * (double)action.rows;
  // Widening a level takes about as long as multiplying it.
  action.base.cycles = iq_cycles_for(kernels, IQ_ARITHMETIC_F32, action.base.operations + each);
  action.base.weight_bytes = plan->panel_bytes * (size_t)layer->panel_count;
  action.base.weights = action.rows <= WEIGHT_BOUND_ROWS ? plan : NULL;
  return iq_add_action(binding, &action.base, sizeof action);
}

// The operands of a DequantizeLinear of constants. Its parameters are matrices whose strides are 0
// along an axis that they lack.
typedef struct source {
  const iq_view *levels;
  const float *scales;
  const uint8_t *zero_points; // may be null
  int64_t block;              // rows that share their parameters
  int64_t row_stride;
  int64_t column_stride;
  uint8_t flip;   // makes the bytes unsigned
  uint8_t lowest; // of those, with the zero points
} source;

static bool read_source(const iq_value *weights, source *out) {
  const iq_node *node = weights->producer;
  const iq_view *levels = &node->inputs[0]->view;
  const iq_view *scales = &node->inputs[1]->view;
  const iq_value *zero_points = iq_node_input(node, 2);
  bool varies = iq_view_count(scales) > 1;
  int64_t block = varies ? iq_attribute_int(node->attributes, "block_size", 0) : 0;
  bool runs_down = iq_attribute_int(node->attributes, "axis", 1) % 2 == 0;
  *out = (source){levels,
                  scales->data,
                  zero_points ? zero_points->view.data : NULL,
                  block ? block : levels->shape.dims[0],
                  block ? levels->shape.dims[1] : 0,
                  varies,
                  levels->type == IQ_I8 ? 0x80 : 0};
  return scales->type == IQ_F32 && (levels->type == IQ_I8 || levels->type == IQ_U8) &&
         (!varies || runs_down == (block > 0)) && levels->shape.dims[0] % WORD_LEVELS == 0 &&
         out->block % WORD_LEVELS == 0;
}

bool iq_stays_compressed(const iq_program *program, const iq_node *node) {
  source from;
  if (!node->inputs[1]->producer || !read_source(node->inputs[1], &from) ||
      iq_view_count(from.levels) < LEAST_ELEMENTS) {
    return false;
  }
  return from.row_stride || (!iq_has_integer_input(node) && program->precision == IQ_PRECISION_F32);
}

static void widen_range(const uint8_t *bytes, int64_t count, uint8_t flip, uint8_t range[2]) {
  uint8_t lowest = range[0];
  uint8_t highest = range[1];
  for (int64_t i = 0; i < count; i++) {
    uint8_t level = bytes[i] ^ flip;
    lowest = level < lowest ? level : lowest;
    highest = level > highest ? level : highest;
  }
  range[0] = lowest;
  range[1] = highest;
}

// Sets `lowest`, and returns the bits that the levels need above it.
static int measure_levels(source *from, int64_t parameter_count) {
  uint8_t range[2] = {UINT8_MAX, 0};
  widen_range(from->levels->data, iq_view_count(from->levels), from->flip, range);
  widen_range(from->zero_points ? from->zero_points : &(uint8_t){0},
              from->zero_points ? parameter_count : 1, from->flip, range);
  from->lowest = range[0];
  return range[1] - range[0] < 1 << 4 ? 4 : 8;
}

// `to` is zeroed.
static void fill_block(const source *from, const iq_compressed *panel, int64_t first_row,
                       int64_t first_column, int width, char *to) {
  uint8_t *zero_points = (uint8_t *)to + 4 * width;
  for (int64_t i = 0; i < panel->columns; i++) {
    int64_t place =
        first_row / from->block * from->row_stride + (first_column + i) * from->column_stride;
    memcpy(to + 4 * i, &from->scales[place], sizeof(float));
    zero_points[i] =
        (uint8_t)(((from->zero_points ? from->zero_points[place] : 0) ^ from->flip) - from->lowest);
  }
  int64_t stride = from->levels->shape.dims[1];
  const uint8_t *restrict row = (uint8_t *)from->levels->data + first_row * stride + first_column;
  uint32_t *restrict words = (uint32_t *)(zero_points + width);
  const source own = *from;
  for (int64_t word = 0, columns = panel->columns; word < panel->block_words; word++) {
    for (int shift = 0; shift < 32; shift += panel->bits, row += stride) {
      for (int64_t i = 0; i < columns; i++) {
        words[word * width + i] |= (uint32_t)((row[i] ^ own.flip) - own.lowest) << shift;
      }
    }
  }
}

static iq_status *pack(iq_program *program, const iq_value *weights, compressed_plan *plan) {
  source from;
  read_source(weights, &from);
  int width = iq_kernels_of(program)->panel_columns;
  int64_t depth = weights->view.shape.dims[0];
  int64_t columns = weights->view.shape.dims[1];
  int bits = measure_levels(&from, iq_view_count(&weights->producer->inputs[1]->view));
  int64_t block = LONGEST_BLOCK;
  while (depth % block != 0 || from.block % block != 0) {
    block -= WORD_LEVELS;
  }
  plan->layer =
      (iq_weights){IQ_ARITHMETIC_F32, depth, columns, width, iq_divide_up(columns, width)};
  plan->first_panel = (iq_compressed){NULL, width, bits, depth / block, block * bits / 32};
  size_t block_bytes = (size_t)(width * (5 + 4 * plan->first_panel.block_words));
  plan->panel_bytes = block_bytes * (size_t)plan->first_panel.blocks;
  char *to = iq_allocate_weights(program, plan->panel_bytes * (size_t)plan->layer.panel_count);
  if (!to) {
    return iq_out_of_memory();
  }
  plan->first_panel.data = to;
  for (int64_t index = 0; index < plan->layer.panel_count; index++) {
    const iq_compressed panel = panel_at(plan, index);
    for (int64_t row = 0; row < depth; row += block, to += block_bytes) {
      memset(to, 0, block_bytes);
      fill_block(&from, &panel, row, index * width, width, to);
    }
  }
  return NULL;
}

static iq_status *pack_once(iq_program *program, const iq_value *weights, compressed_plan *plan) {
  static const char form[] = "compressed";
  void **slot = iq_packing_slot(program, weights, form, sizeof form);
  if (!slot) {
    return iq_out_of_memory();
  }
  const compressed_plan *earlier = *slot;
  if (earlier) {
    *plan = (compressed_plan){earlier->first_panel, earlier->panel_bytes, earlier->layer};
    return NULL;
  }
  *slot = plan;
  return pack(program, weights, plan);
}

iq_status *iq_lower_compressed(iq_program *program, iq_node *node) {
  compressed_plan *plan = iq_program_allocate(program, sizeof *plan);
  if (!plan) {
    return iq_out_of_memory();
  }
  iq_value *weights = node->inputs[1];
  IQ_TRY(pack_once(program, weights, plan));
  for (size_t i = 0; i < weights->producer->input_count; i++) {
    iq_value *part = weights->producer->inputs[i];
    if (part) {
      iq_source_close(program, &(iq_constant_source){weights, part});
    }
  }
  iq_step *step = NULL;
  IQ_TRY(iq_step_create(program, node, "compressed matmul", bind, plan, &step));
  IQ_TRY(iq_step_read(program, step, node->inputs[0]));
  const iq_value *bias = iq_take_bias(program, step, plan->layer.columns);
  IQ_TRY(iq_weights_set_bias(program, &plan->layer, bias, 0));
  return iq_epilogue_fuse(program, step, IQ_EPILOGUE_OPERANDS | IQ_EPILOGUE_RESHAPES,
                          &plan->epilogue);
}
