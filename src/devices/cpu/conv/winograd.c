// 3x3 convolutions by Winograd's F(4x4, 3x3), which needs a quarter of the multiplications.
#include "base/memory/buffer.h"
#include "devices/cpu/conv/conv.h"
#include "devices/cpu/conv/winograd_guard.h"
#include "devices/cpu/lower.h"

enum {
  PLANES = IQ_WINOGRAD_PLANES,
  SIDE = IQ_WINOGRAD_OUTPUT,
  TAPS = 9,
  // With fewer channels the transforms cost more than they save.
  LEAST_CHANNELS = 16,
  // The weights grow fourfold, and each must be used often enough to pay for reading it and for
  // its memory.
  LEAST_TILES = 9,
  PAIRS_PER_TILE = 4096,
  // What is assumed of an image whose size is not fixed.
  USUAL_TILES = 64,
  BAND_TILES = 24,
  // So many are narrowed at a time, while their floats are still in cache.
  NARROWED_TILES = 8,
};

static int64_t count_tiles(int64_t size) {
  return iq_divide_up(size, SIDE);
}

bool iq_winograd_gains(const iq_node *node) {
  const iq_shape *weights = &node->inputs[1]->view.shape;
  const iq_shape *output = &node->outputs[0]->view.shape;
  bool suits = weights->rank == 4 && weights->dims[2] == 3 && weights->dims[3] == 3 &&
               iq_conv_groups(node->attributes) == 1 &&
               iq_min(weights->dims[0], weights->dims[1]) >= LEAST_CHANNELS;
  iq_window_attributes window = iq_window_attributes_of(node);
  suits = suits && window.strides[1] * window.strides[2] == 1 &&
          window.dilations[1] * window.dilations[2] == 1;
  int64_t tiles = USUAL_TILES;
  if (output->rank == 4 && output->dims[2] >= 0 && output->dims[3] >= 0) {
    tiles = count_tiles(output->dims[2]) * count_tiles(output->dims[3]);
    suits = suits && iq_min(output->dims[2], output->dims[3]) >= SIDE - 1;
  }
  return suits && tiles >= LEAST_TILES &&
         weights->dims[0] * weights->dims[1] <= tiles * PAIRS_PER_TILE;
}

// A unit is one panel of one band of tiles.
typedef struct winograd_action {
  iq_action base;
  const iq_weights *weights;
  const iq_weights *planes; // may be null
  iq_image input;
  iq_bound_epilogue epilogue;
  iq_winograd_guard guard;
  int64_t tiles;
  int64_t bands;
  // The scratch holds 36 planes of inputs and then 36 of products, each with a row for each tile.
  // For narrowed weights it has inputs for only a few tiles, and ends with their narrowed planes.
  int64_t input_rows;
  ptrdiff_t input_row_stride;
  ptrdiff_t input_plane_stride;
  ptrdiff_t product_plane_stride;
  ptrdiff_t narrow_plane_stride;
} winograd_action;

typedef struct band {
  int64_t first; // tile
  int64_t count;
  bool is_spoiled[BAND_TILES];
} band;

static iq_tile_corner locate_tile(const iq_image *input, int64_t number) {
  int64_t across = count_tiles(input->x.output);
  int64_t down = count_tiles(input->y.output);
  return (iq_tile_corner){number / across / down, number / across % down * SIDE,
                          number % across * SIDE};
}

static char *narrow_planes(const iq_task *task) {
  const winograd_action *action = (const winograd_action *)task->action;
  return task->scratch + PLANES * (action->input_plane_stride + action->product_plane_stride);
}

static void narrow_inputs(const iq_task *task, band *own, int64_t first, int64_t end) {
  const winograd_action *action = (const winograd_action *)task->action;
  const iq_gemm *gemm = action->planes->gemm;
  char *to = narrow_planes(task) + gemm->scratch_bytes(action->planes, first);
  iq_left left = {task->scratch, action->input_row_stride, end - first,
                  .refusals = own->is_spoiled + first};
  for (int plane = 0; plane < PLANES; plane++) {
    gemm->prepare(&action->planes[plane], &left, to + plane * action->narrow_plane_stride);
    left.data += action->input_plane_stride;
  }
}

static void transform_inputs(const iq_task *task, band *own, int64_t first, int64_t end) {
  const winograd_action *action = (const winograd_action *)task->action;
  const iq_image *input = &action->input;
  for (int64_t i = first; i < end; i++) {
    iq_tile_corner corner = locate_tile(input, own->first + i);
    const iq_winograd_tile tile = {
        corner.y - input->y.pad,
        corner.x - input->x.pad,
        input->y.input,
        input->x.input,
        input->channels,
        {task->scratch + (i - first) * action->input_row_stride, action->input_plane_stride}};
    iq_grid pixels = {iq_address(task->frame, input->place) + corner.image * input->image_stride,
                      input->line_stride, input->pixel_stride};
    own->is_spoiled[i] =
        !task->frame->kernels->winograd_input(&tile, pixels, action->guard.gains) &&
        iq_winograd_spoils(&action->guard, task, input, corner);
  }
  if (action->planes) {
    narrow_inputs(task, own, first, end);
  }
}

// The tile's planes of products are of no use, and take the direct sums.
static void compute_directly(const iq_task *task, iq_tile_corner corner,
                             const iq_winograd_tile *tile, int64_t index, iq_epilogue epilogue) {
  const winograd_action *action = (const winograd_action *)task->action;
  iq_winograd_compute_directly(&action->guard, task, &action->input, corner, index, tile->planes);
  iq_epilogue_as_stages(&epilogue);
  for (int64_t y = 0; y < iq_min(SIDE, tile->height - tile->y); y++) {
    iq_rows sums = {tile->planes.data + y * SIDE * tile->planes.stride, tile->planes.stride};
    task->frame->kernels->finish(
        &epilogue, sums, (corner.image * tile->height + tile->y + y) * tile->width + tile->x,
        index * action->weights->panel_columns, iq_min(SIDE, tile->width - tile->x),
        tile->channels);
  }
}

static void multiply_planes(const iq_task *task, iq_product *call, iq_rows *products) {
  const winograd_action *action = (const winograd_action *)task->action;
  call->right.depth = action->input.channels;
  call->prefetch_word_bytes = products->stride;
  call->prefetch_distance = action->input.channels * products->stride;
  for (int plane = 0; plane < PLANES; plane++) {
    task->frame->kernels->f32->multiply(call);
    call->right.first_word += action->input.channels;
    call->left.data += action->input_plane_stride;
    products->data += action->product_plane_stride;
  }
}

static void multiply_narrow_planes(const iq_task *task, iq_product *call, int64_t index,
                                   iq_rows *products) {
  const winograd_action *action = (const winograd_action *)task->action;
  call->prefetch_word_bytes = products->stride / 2;
  for (int plane = 0; plane < PLANES; plane++) {
    const iq_weights *own = &action->planes[plane];
    call->left.prepared = narrow_planes(task) + plane * action->narrow_plane_stride;
    call->right = iq_weights_select(own, index, index + 1);
    call->right.columns = products->stride / 4;
    // After the last plane comes the next panel of the first.
    call->prefetch_distance = plane + 1 < PLANES
                                  ? (ptrdiff_t)((uintptr_t)own[1].data - (uintptr_t)own->data)
                                  : (ptrdiff_t)((uintptr_t)action->planes->data + own->panel_bytes -
                                                (uintptr_t)own->data);
    own->gemm->multiply(call);
    products->data += action->product_plane_stride;
  }
}

static void compute_panel(const iq_task *task, const band *own, int64_t index,
                          const iq_epilogue *epilogue) {
  const winograd_action *action = (const winograd_action *)task->action;
  const iq_kernels *kernels = task->frame->kernels;
  const iq_image *input = &action->input;
  char *products = task->scratch + PLANES * action->input_plane_stride;
  iq_epilogue plain;
  memset(&plain, 0, offsetof(iq_epilogue, stages));
  iq_product call = {{task->scratch, action->input_row_stride, own->count}, .epilogue = &plain};
  call.right = iq_weights_select(action->weights, index, index + 1);
  int64_t columns = call.right.columns;
  call.right.columns = iq_round_up(columns, kernels->simd_width);
  call.right.bias = NULL;
  plain.output = (iq_rows){products, call.right.columns * 4};
  if (action->planes) {
    multiply_narrow_planes(task, &call, index, &plain.output);
  } else {
    multiply_planes(task, &call, &plain.output);
  }
  for (int64_t i = 0; i < own->count; i++) {
    iq_tile_corner corner = locate_tile(input, own->first + i);
    const iq_winograd_tile tile = {
        corner.y,        corner.x,
        input->y.output, input->x.output,
        columns,         {products + i * plain.output.stride, action->product_plane_stride}};
    if (own->is_spoiled[i]) {
      compute_directly(task, corner, &tile, index, *epilogue);
    } else {
      kernels->winograd_output(&tile, action->weights->bias, epilogue,
                               corner.image * input->y.output * input->x.output,
                               index * action->weights->panel_columns);
    }
  }
}

static void work(const iq_task *task, int64_t begin, int64_t end) {
  const winograd_action *action = (const winograd_action *)task->action;
  int64_t panels = action->weights->panel_count;
  iq_epilogue epilogue;
  iq_epilogue_resolve(&action->epilogue, task->frame, &epilogue);
  for (int64_t unit = begin; unit < end;) {
    int64_t number = unit / panels;
    int64_t first = iq_share_start(action->tiles, action->bands, number);
    band own = {first, iq_share_start(action->tiles, action->bands, number + 1) - first};
    for (int64_t i = 0; i < own.count; i += action->input_rows) {
      transform_inputs(task, &own, i, iq_min(i + action->input_rows, own.count));
    }
    for (; unit < iq_min(end, (number + 1) * panels); unit++) {
      compute_panel(task, &own, unit - number * panels, &epilogue);
    }
  }
}

static iq_status *bind(iq_binding *binding, const iq_step *step) {
  const iq_layer *layer = step->plan;
  const iq_kernels *kernels = iq_kernels_of(binding->program);
  const iq_weights *weights = &layer->weights[IQ_TRANSFORMED_WEIGHTS];
  winograd_action action = {
      {work, .flushes_denormals = true}, weights, layer->planes, .guard.before = {IQ_MATH_COPY}};
  const iq_image *input = &action.input;
  IQ_TRY(iq_read_image(binding, step->node, layer->input.bytes, IQ_ADJACENT, &action.input));
  IQ_TRY(iq_epilogue_bind(binding, &layer->epilogue, step->result, IQ_CHANNELS_LAST,
                          &action.epilogue));
  action.tiles = input->count * count_tiles(input->y.output) * count_tiles(input->x.output);
  action.bands = iq_divide_up(action.tiles, BAND_TILES);
  size_t rows = (size_t)iq_divide_up(action.tiles, action.bands);
  action.input_row_stride = iq_round_up(input->channels, kernels->simd_width) * 4;
  action.input_rows = layer->planes ? iq_min(NARROWED_TILES, (int64_t)rows) : (int64_t)rows;
  action.input_plane_stride =
      (ptrdiff_t)iq_spread((size_t)(action.input_rows * action.input_row_stride));
  action.narrow_plane_stride =
      layer->planes ? (ptrdiff_t)iq_spread(iq_left_scratch_bytes(layer->planes, (int64_t)rows)) : 0;
  action.product_plane_stride = (ptrdiff_t)iq_spread(rows * (size_t)weights->panel_columns * 4);
  action.base.scratch_bytes =
      PLANES * (size_t)(action.input_plane_stride + action.product_plane_stride +
                        action.narrow_plane_stride);
  IQ_TRY(iq_winograd_guard_bind(binding, layer, input, SIDE, SIDE, IQ_WINOGRAD_INPUT, &action.base,
                                &action.guard));
  action.base.units = action.bands * weights->panel_count;
  action.base.operations = 2.0 * TAPS * (double)(input->channels * weights->columns) *
                           (double)(input->count * input->y.output * input->x.output);
  action.base.cycles = iq_cycles_for(weights->gemm, action.base.operations / 3);
  action.base.coarse_units = weights->panel_count;
  return iq_add_action(binding, &action.base, sizeof action);
}

static size_t lay_out_floats(const iq_program *program, const iq_view *source, int64_t planes,
                             iq_weights *out_weights) {
  const int64_t *dims = source->shape.dims;
  return iq_weights_lay_out(out_weights, iq_kernels_of(program)->f32,
                            &(iq_gemm_source){.columns = dims[0], .depth = planes * dims[1]});
}

// Fills weights that are laid out. They have no data if memory was short.
static iq_status *pack(iq_program *program, const iq_view *source, iq_panel_transform *transform,
                       iq_weights *out_weights) {
  const iq_kernels *kernels = iq_kernels_of(program);
  int64_t channels = source->shape.dims[1];
  int64_t tap_count = iq_shape_product(&source->shape, 2, source->shape.rank);
  int64_t depth = channels * tap_count;
  size_t taps_bytes = (size_t)(depth * out_weights->panel_columns * 4);
  char *taps = out_weights->data ? iq_buffer_allocate(taps_bytes) : NULL;
  IQ_TRY_ALLOCATION(taps);
  for (int64_t i = 0; i < out_weights->panel_count; i++) {
    const iq_panels panel = iq_weights_select(out_weights, i, i + 1);
    int64_t width = iq_round_up(panel.columns, kernels->simd_width);
    iq_grid from = {(char *)source->data + i * out_weights->panel_columns * depth * 4, 4,
                    depth * 4};
    memset(taps, 0, width > panel.columns ? taps_bytes : 0);
    kernels->copy((iq_grid){taps, width * 4, 4}, from, depth, panel.columns, 4);
    transform(kernels, (float *)taps, tap_count, channels, width, (float *)panel.data);
  }
  iq_buffer_free(taps, taps_bytes);
  return NULL;
}

iq_status *iq_pack_transformed(iq_program *program, const iq_node *node, const iq_view *source,
                               int64_t planes, iq_panel_transform *transform,
                               iq_weights *out_weights) {
  iq_weights *shared = iq_shared_weights(program, node->inputs[1], &transform, sizeof transform);
  IQ_TRY_ALLOCATION(shared);
  if (!shared->data) {
    char *memory = iq_allocate_weights(program, lay_out_floats(program, source, planes, shared));
    shared->data = memory;
    IQ_TRY(pack(program, source, transform, shared));
  }
  *out_weights = *shared;
  return NULL;
}

static void transform_panel(const iq_kernels *kernels, const float *taps, int64_t tap_count,
                            int64_t channels, int64_t width, float *panel) {
  for (int64_t channel = 0; channel < channels; channel++) {
    kernels->winograd_weights((iq_rows){(char *)(panel + channel * width), channels * width * 4},
                              (iq_rows){(char *)(taps + channel * tap_count * width), width * 4},
                              width);
  }
}

// Each plane is a matrix with scales of its own, since their magnitudes differ a hundredfold.
static iq_status *pack_narrowed(iq_program *program, const iq_constant_source *source,
                                iq_weights *out_planes) {
  const int64_t *dims = source->view->shape.dims;
  const iq_gemm_source part = {IQ_F32, dims[0], dims[1], dims[1]};
  iq_weights floats;
  size_t bytes = lay_out_floats(program, source->view, PLANES, &floats);
  floats.data = iq_buffer_allocate(bytes);
  iq_status *status = pack(program, source->view, transform_panel, &floats);
  for (int i = 0; i < PLANES && !status; i++) {
    status = iq_weights_narrow(program, source->gemm, &part, &floats, i * dims[1], &out_planes[i]);
  }
  iq_buffer_free(floats.data, bytes);
  return status;
}

static iq_status *share_narrowed(iq_program *program, const iq_constant_source *source,
                                 iq_layer *layer) {
  iq_weights *planes =
      iq_shared_matrices(program, source->value, &source->gemm, sizeof(void *), PLANES);
  IQ_TRY_ALLOCATION(planes);
  IQ_TRY(planes->data ? NULL : pack_narrowed(program, source, planes));
  layer->planes = planes;
  layer->weights[IQ_TRANSFORMED_WEIGHTS] = *planes;
  return NULL;
}

iq_status *iq_lower_winograd(iq_program *program, iq_node *node, const iq_constant_source *source,
                             iq_layer **out_layer) {
  IQ_TRY(iq_layer_create(program, node, "winograd", bind, 2, out_layer));
  if (source->gemm->narrow) {
    return share_narrowed(program, source, *out_layer);
  }
  return iq_pack_transformed(program, node, source->view, PLANES, transform_panel,
                             &(*out_layer)->weights[IQ_TRANSFORMED_WEIGHTS]);
}
