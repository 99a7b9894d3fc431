// Convolutions along one axis by Winograd's method, which needs two fifths to a half of the
// multiplications. A long kernel is cut into parts of four taps. Each part sees the tiles one group
// further on, so they are transformed once, and the parts only lengthen the products' depth.
#include <math.h>

#include "devices/cpu/conv/conv.h"
#include "devices/cpu/conv/winograd_guard.h"
#include "devices/cpu/lower.h"

enum {
  PLANES = IQ_LINE_PLANES,
  PART_TAPS = IQ_LINE_SHORT_TILE,
  // With fewer channels the transforms cost more than they save.
  LEAST_CHANNELS = 32,
  // With fewer tiles, reading the larger weights does.
  LEAST_TILES = 6,
  // Where the length is not fixed, wider layers are taken to see short inputs.
  MOST_OPEN_PAIRS = 1 << 17,
  // A band holds whole groups, and should stay in the second-level cache.
  MOST_DILATION = 64,
  BAND_TILES = 48,
};

typedef struct line_form {
  int64_t outputs; // of a tile
  int64_t parts;
  int planes;
} line_form;

static line_form form_for(int64_t taps) {
  if (taps == 3) {
    return (line_form){IQ_LINE_LONG_TILE, 1, PLANES};
  }
  // The point at infinity gives the last part a fifth tap.
  bool has_fifth = taps % PART_TAPS == 1;
  return (line_form){IQ_LINE_SHORT_TILE, iq_divide_up(taps - has_fifth, PART_TAPS),
                     PLANES - !has_fifth};
}

// The axis of a result that has no other spatial extent. 0 if there is none.
static int line_axis(const iq_node *node) {
  const iq_shape *weights = &node->inputs[1]->view.shape;
  if (weights->rank != 4) {
    return weights->rank == 3 ? 2 : 0;
  }
  int other = weights->dims[2] == 1 ? 2 : 3;
  const iq_shape *input = &node->inputs[0]->view.shape;
  const iq_shape *output = &node->outputs[0]->view.shape;
  bool is_flat = weights->dims[other] == 1 && input->rank == 4 && input->dims[other] == 1 &&
                 output->dims[other] == 1 && !iq_window_attributes_of(node).pads_begin[other - 1];
  return is_flat ? 5 - other : 0;
}

static int64_t known_length(const iq_node *node) {
  const iq_shape *output = &node->outputs[0]->view.shape;
  return output->rank > 0 ? output->dims[line_axis(node)] : IQ_UNKNOWN;
}

static bool is_long_enough(int64_t length, int64_t taps, int64_t dilation) {
  return length >= form_for(taps).outputs * iq_max(LEAST_TILES, 2 * dilation);
}

bool iq_line_winograd_gains(const iq_program *program, const iq_node *node) {
  const iq_shape *weights = &node->inputs[1]->view.shape;
  int axis = line_axis(node);
  iq_window_attributes window = iq_window_attributes_of(node);
  int own_axis = axis ? IQ_WINDOW_AXES - weights->rank + axis : 0;
  int64_t dilation = window.dilations[own_axis];
  if (!axis || iq_cpu_of(program)->precision == IQ_PRECISION_BF16 || weights->dims[axis] < 3 ||
      iq_conv_groups(node->attributes) != 1 || dilation > MOST_DILATION ||
      window.strides[own_axis] != 1 ||
      iq_min(weights->dims[0], weights->dims[1]) < LEAST_CHANNELS) {
    return false;
  }
  return known_length(node) < 0 ? weights->dims[0] * weights->dims[1] <= MOST_OPEN_PAIRS
                                : is_long_enough(known_length(node), weights->dims[axis], dilation);
}

// A unit is one panel of one band of groups.
typedef struct line_action {
  iq_action base;
  const iq_weights *weights;
  line_form form;
  iq_image input; // along x
  iq_bound_epilogue epilogue;
  iq_winograd_guard guard;
  const int32_t *offsets;
  int64_t groups;
  int64_t bands; // of each image
  // The scratch holds the planes of inputs, those of products, the positions of either, and a flag
  // for each tile.
  ptrdiff_t row_bytes;
  ptrdiff_t input_plane_bytes;
  ptrdiff_t product_plane_bytes;
  ptrdiff_t flags_offset;
} line_action;

typedef struct band {
  int64_t image;
  int64_t first; // position
  int64_t groups;
} band;

static char *products_of(const iq_task *task) {
  return task->scratch + PLANES * ((const line_action *)task->action)->input_plane_bytes;
}

static char *positions_of(const iq_task *task) {
  return products_of(task) + PLANES * ((const line_action *)task->action)->product_plane_bytes;
}

static int64_t positions_under(const line_action *action, int64_t groups) {
  return ((groups - 1) * action->form.outputs + PLANES) * action->input.x.dilation;
}

// Whether Winograd's method serves each tile of the band.
static bool *flags_of(const iq_task *task) {
  return (bool *)(task->scratch + ((const line_action *)task->action)->flags_offset);
}

static iq_tile_corner locate_tile(const line_action *action, band own, int64_t number) {
  int64_t dilation = action->input.x.dilation;
  return (iq_tile_corner){own.image, 0,
                          own.first + number / dilation * dilation * action->form.outputs +
                              number % dilation};
}

// Turns the flags of the transformed tiles into those of the tiles of outputs, which see several.
static void settle_flags(const iq_task *task, band own) {
  const line_action *action = (const line_action *)task->action;
  int64_t dilation = action->input.x.dilation;
  bool *serves = flags_of(task);
  if (!memchr(serves, false, (size_t)((own.groups + action->form.parts - 1) * dilation))) {
    return;
  }
  for (int64_t i = 0; i < own.groups * dilation; i++) {
    for (int64_t part = 1; part < action->form.parts; part++) {
      serves[i] &= serves[i + part * dilation];
    }
    serves[i] = serves[i] || !iq_winograd_spoils(&action->guard, task, &action->input,
                                                 locate_tile(action, own, i));
  }
}

static void transform_inputs(const iq_task *task, band own) {
  const line_action *action = (const line_action *)task->action;
  const iq_kernels *kernels = task->frame->kernels;
  const iq_image *input = &action->input;
  iq_line_tiles tiles = {{positions_of(task), action->row_bytes},
                         {task->scratch, action->row_bytes, action->input_plane_bytes},
                         own.groups + action->form.parts - 1,
                         input->x.dilation,
                         action->form.outputs,
                         input->channels};
  int64_t start = own.first - input->x.pad;
  int64_t count = positions_under(action, tiles.groups);
  iq_window_span inside = iq_window_clip(start, 1, count, input->x.input);
  iq_rows to = {tiles.positions.data + inside.first * action->row_bytes, action->row_bytes};
  if (inside.end - inside.first < count || input->channels * 4 < action->row_bytes) {
    memset(tiles.positions.data, 0, (size_t)(count * action->row_bytes));
  }
  if (inside.end > inside.first) {
    iq_placed_rows line = {input->place, input->pixel_stride};
    line.place.offset += own.image * input->image_stride;
    iq_rows from = iq_rows_from(task->frame, line, start + inside.first);
    const iq_math *before = &action->guard.before;
    kernels->math[before->kind](before, to, from, from, inside.end - inside.first, input->channels);
  }
  kernels->line_input(&tiles, action->guard.gains, flags_of(task));
  settle_flags(task, own);
}

static void compute_panel(const iq_task *task, band own, int64_t index,
                          const iq_epilogue *epilogue) {
  const line_action *action = (const line_action *)task->action;
  const iq_kernels *kernels = task->frame->kernels;
  const iq_window_axis *axis = &action->input.x;
  iq_epilogue plain;
  memset(&plain, 0, offsetof(iq_epilogue, stages));
  iq_product call = {
      {task->scratch, action->row_bytes, own.groups * axis->dilation, .offsets = action->offsets},
      .epilogue = &plain};
  call.right = iq_weights_select(action->weights, index, index + 1);
  int64_t columns = call.right.columns;
  const float *bias = call.right.bias;
  ptrdiff_t stride = iq_round_up(columns, kernels->simd_width) * 4;
  call.right.columns = stride / 4;
  call.right.depth = action->form.parts * action->input.channels;
  call.right.bias = NULL;
  plain.output = (iq_rows){products_of(task), stride};
  call.prefetch_word_bytes = stride;
  call.prefetch_distance = call.right.depth * stride;
  for (int plane = 0; plane < action->form.planes; plane++) {
    kernels->f32->multiply(&call);
    call.right.first_word += call.right.depth;
    call.left.data += action->input_plane_bytes;
    plain.output.data += action->product_plane_bytes;
  }
  iq_line_tiles tiles = {{positions_of(task), stride},
                         {products_of(task), stride, action->product_plane_bytes},
                         own.groups,
                         axis->dilation,
                         action->form.outputs,
                         columns};
  kernels->line_output(&tiles, bias, action->form.planes);
  const bool *serves = flags_of(task);
  const bool *end = serves + own.groups * axis->dilation;
  for (const bool *at = serves; (at = memchr(at, false, (size_t)(end - at))); at++) {
    iq_tile_corner corner = locate_tile(action, own, at - serves);
    iq_rows sums = {tiles.positions.data + (corner.x - own.first) * stride,
                    axis->dilation * stride};
    iq_winograd_compute_directly(&action->guard, task, &action->input, corner, index, sums);
  }
  kernels->finish(epilogue, tiles.positions, own.image * axis->output + own.first,
                  index * action->weights->panel_columns,
                  iq_min(own.groups * axis->dilation * tiles.outputs, axis->output - own.first),
                  columns);
}

static void work(const iq_task *task, int64_t begin, int64_t end) {
  const line_action *action = (const line_action *)task->action;
  int64_t panels = action->weights->panel_count;
  iq_epilogue epilogue;
  iq_epilogue_resolve(&action->epilogue, task->frame, &epilogue);
  iq_epilogue_as_stages(&epilogue);
  for (int64_t unit = begin; unit < end;) {
    int64_t number = unit / panels;
    int64_t first = iq_share_start(action->groups, action->bands, number % action->bands);
    band own = {number / action->bands, first * action->form.outputs * action->input.x.dilation,
                iq_share_start(action->groups, action->bands, number % action->bands + 1) - first};
    transform_inputs(task, own);
    for (; unit < iq_min(end, (number + 1) * panels); unit++) {
      compute_panel(task, own, unit - number * panels, &epilogue);
    }
  }
}

// A function of the input that no step has stored is applied on the way into the band.
static iq_status *read_input(iq_binding *binding, const iq_step *step, line_action *action) {
  const iq_value *value = step->node->inputs[0];
  iq_formula formula;
  action->guard.before = (iq_math){IQ_MATH_COPY};
  if (!binding->stored[value->id] && !iq_view_of(binding, value)->data && value->producer &&
      iq_formula_of(value->producer, &formula) && !formula.b && formula.a->view.type == IQ_F32 &&
      iq_bears_flushing(&formula.math, NULL) &&
      iq_shape_equal(iq_shape_of(binding, formula.a), iq_shape_of(binding, value))) {
    action->guard.before = formula.math;
    value = formula.a;
  }
  iq_image *input = &action->input;
  IQ_TRY(iq_read_image(binding, step->node, value, IQ_ADJACENT, input));
  if (input->y.kernel > 1) {
    input->x = input->y;
    input->y = IQ_SINGLE_AXIS;
    input->pixel_stride = input->line_stride;
  }
  return NULL;
}

static iq_status *lay_out_scratch(iq_binding *binding, line_action *action) {
  int64_t dilation = action->input.x.dilation;
  int64_t channels = action->input.channels;
  int64_t parts = action->form.parts;
  int64_t groups = iq_divide_up(action->groups, action->bands);
  int64_t panel_bytes = action->weights->panel_columns * 4;
  action->row_bytes = iq_round_up(channels, iq_kernels_of(binding->program)->simd_width) * 4;
  action->input_plane_bytes =
      (ptrdiff_t)iq_spread((size_t)((groups + parts - 1) * dilation * action->row_bytes));
  action->product_plane_bytes = (ptrdiff_t)iq_spread((size_t)(groups * dilation * panel_bytes));
  action->flags_offset =
      PLANES * (action->input_plane_bytes + action->product_plane_bytes) +
      positions_under(action, groups + parts - 1) * iq_max(action->row_bytes, panel_bytes);
  action->base.scratch_bytes = (size_t)(action->flags_offset + (groups + parts - 1) * dilation);
  if (parts == 1) {
    return NULL;
  }
  if (action->input_plane_bytes > INT32_MAX) {
    return iq_error(IQ_UNSUPPORTED, "the inputs under one window are past the limit of 2 GB");
  }
  int32_t *offsets = iq_binding_allocate(binding, (size_t)(parts * channels), sizeof *offsets);
  for (int64_t i = 0; offsets && i < parts * channels; i++) {
    offsets[i] = (int32_t)(i / channels * dilation * action->row_bytes + i % channels * 4);
  }
  action->offsets = offsets;
  return offsets ? NULL : iq_out_of_memory();
}

static iq_status *bind(iq_binding *binding, const iq_step *step) {
  const iq_layer *layer = step->plan;
  const iq_weights *weights = &layer->weights[IQ_TRANSFORMED_WEIGHTS];
  iq_window window;
  IQ_TRY(iq_window_resolve(iq_call_of(binding, step->node), &window));
  const iq_window_axis axis = iq_window_axis_of(&window, window.kernel[1] > 1 ? 1 : 2);
  if (!is_long_enough(axis.output, axis.kernel, axis.dilation)) {
    return iq_bind_conv(binding, step);
  }
  line_action action = {{work, .flushes_denormals = true}, weights, form_for(axis.kernel)};
  IQ_TRY(read_input(binding, step, &action));
  IQ_TRY(iq_epilogue_bind(binding, &layer->epilogue, step->result, IQ_CHANNELS_LAST,
                          &action.epilogue));
  action.groups = iq_divide_up(axis.output, action.form.outputs * axis.dilation);
  // A band also transforms the groups that its later parts see, which must stay a small share.
  action.bands = iq_divide_up(
      action.groups, iq_max(iq_divide_up(BAND_TILES, axis.dilation), 4 * (action.form.parts - 1)));
  IQ_TRY(lay_out_scratch(binding, &action));
  int64_t mixed = (action.form.parts - 1) * action.form.outputs + action.form.planes;
  IQ_TRY(iq_winograd_guard_bind(binding, layer, &action.input, 1, action.form.outputs, mixed,
                                &action.base, &action.guard));
  action.base.units = action.input.count * action.bands * weights->panel_count;
  action.base.coarse_units = weights->panel_count;
  action.base.operations = 2.0 * (double)(action.input.channels * weights->columns) *
                           (double)axis.kernel * (double)(action.input.count * axis.output);
  action.base.cycles =
      iq_cycles_for(iq_kernels_of(binding->program)->f32, action.base.operations / 2);
  return iq_add_action(binding, &action.base, sizeof action);
}

// What each of a part's taps adds to a plane. The divisors undo what the input's transform leaves.
static void list_factors(int plane, int64_t last_tap, double *out_factors) {
  static const double divisors[PLANES - 1] = {1, -4.5, -4.5, 90, 90, 45.0 / 32, 45.0 / 32};
  for (int tap = 0; tap <= PART_TAPS; tap++) {
    out_factors[tap] =
        plane == PLANES - 1 ? tap == last_tap : pow(iq_line_points[plane], tap) / divisors[plane];
  }
}

// `taps` has a row of `width` columns for each tap of each channel.
static void transform_panel(const iq_kernels *kernels, const float *taps, int64_t tap_count,
                            int64_t channels, int64_t width, float *panel) {
  (void)kernels;
  line_form form = form_for(tap_count);
  for (int plane = 0; plane < form.planes; plane++) {
    double factors[PART_TAPS + 1];
    list_factors(plane, PLANES - form.outputs, factors);
    for (int64_t part = 0; part < form.parts; part++) {
      int64_t count = part < form.parts - 1 ? PART_TAPS : tap_count - part * PART_TAPS;
      for (int64_t channel = 0; channel < channels; channel++) {
        const float *first = taps + (channel * tap_count + part * PART_TAPS) * width;
        // Every width is a multiple of four, and a fixed count lets the compiler use vectors.
        for (int64_t column = 0; column < width; column += 4, panel += 4) {
          double sums[4] = {0};
          for (int64_t tap = 0; tap < count; tap++) {
            for (int i = 0; i < 4; i++) {
              sums[i] += factors[tap] * first[tap * width + column + i];
            }
          }
          for (int i = 0; i < 4; i++) {
            panel[i] = (float)sums[i];
          }
        }
      }
    }
  }
}

iq_status *iq_lower_line_winograd(iq_program *program, iq_node *node, const iq_view *weights,
                                  iq_layer **out_layer) {
  IQ_TRY(iq_layer_create(program, node, "line winograd", bind, 2, out_layer));
  line_form form = form_for(weights->shape.dims[line_axis(node)]);
  return iq_pack_transformed(program, node, weights, form.planes * form.parts, transform_panel,
                             &(*out_layer)->weights[IQ_TRANSFORMED_WEIGHTS]);
}
