// Convolutions with so few filters that vectors of them would be nearly empty, as in the last layer
// of a vocoder or a segmenter. Here vectors run along the window instead.
#include "devices/cpu/conv/conv.h"
#include "devices/cpu/lower.h"

enum {
  MOST_FILTERS = 4,
  // Adding up a vector's elements costs about as much as this many words of depth.
  LEAST_DEPTH = 16,
  // Along one axis a product's bands are short, which costs it more than fewer words do.
  LEAST_SIGNAL_TAPS = 5,
  RUN_PIXELS = 512,
};

// As a resampler does, with few channels and a long window.
static bool filters_a_signal(const iq_shape *weights) {
  return iq_shape_product(weights, 2, weights->rank - 1) == 1 &&
         weights->dims[weights->rank - 1] >= LEAST_SIGNAL_TAPS;
}

bool iq_thin_conv_gains(const iq_program *program, const iq_node *node) {
  const iq_shape *weights = &node->inputs[1]->view.shape;
  const iq_shape *output = &node->outputs[0]->view.shape;
  return weights->dims[0] <= iq_min(MOST_FILTERS, iq_kernels_of(program)->simd_width / 4) &&
         (weights->dims[1] >= LEAST_DEPTH || filters_a_signal(weights)) && output->rank > 0 &&
         (output->dims[output->rank - 1] < 0 || output->dims[output->rank - 1] >= LEAST_DEPTH) &&
         iq_conv_groups(node->attributes) == 1 && iq_window_attributes_of(node).dilations[2] == 1;
}

// A unit is a run of pixels of one line. The result is planar.
typedef struct thin_action {
  iq_action base;
  const iq_weights *weights; // a row for each filter, with the channels innermost
  iq_image input;
  iq_place output;
  int64_t line_runs;
} thin_action;

// `product` has the line's first window, and only those rows of it that are inside the image.
static void convolve_edge(const iq_kernels *kernels, const iq_image *input, iq_unpacked product,
                          int64_t x) {
  iq_window_span taps = iq_axis_taps(&input->x, x);
  int64_t runs = product.runs;
  float totals[MOST_FILTERS];
  memcpy(totals, product.bias, sizeof totals);
  const iq_rows output = {product.output.data + 4 * x, product.output.stride};
  product.right.data += x * product.right.column_stride + taps.first * input->pixel_stride;
  product.left.data += taps.first * input->pixel_stride;
  product.output = (iq_rows){(char *)totals, 4};
  product.bias = totals;
  product.depth = (taps.end - taps.first) * input->channels;
  product.runs = product.columns = 1;
  for (int64_t run = 0; run < runs && product.depth > 0; run++) {
    kernels->multiply_unpacked(&product);
    product.left.data += input->x.kernel * input->pixel_stride;
    product.right.data += product.run_stride;
  }
  for (int64_t i = 0; i < product.rows; i++) {
    memcpy(output.data + i * output.stride, &totals[i], sizeof(float));
  }
}

static void work(const iq_task *task, int64_t begin, int64_t end) {
  const thin_action *action = (const thin_action *)task->action;
  const iq_kernels *kernels = task->frame->kernels;
  const iq_weights *weights = action->weights;
  const iq_image *input = &action->input;
  const iq_window_axis *across = &input->x;
  int64_t plane_bytes = 4 * input->y.output * across->output;
  iq_window_span whole = iq_window_clip(-across->pad, across->stride, across->output,
                                        iq_max(across->input - across->kernel + 1, 0));
  for (int64_t unit = begin; unit < end; unit++) {
    int64_t image = unit / action->line_runs / input->y.output;
    int64_t y = unit / action->line_runs % input->y.output;
    iq_window_span rows = iq_axis_taps(&input->y, y);
    int64_t top = y * input->y.stride - input->y.pad + rows.first * input->y.dilation;
    iq_place corner = input->place;
    corner.offset +=
        image * input->image_stride + top * input->line_stride - across->pad * input->pixel_stride;
    iq_unpacked product = {
        {iq_address(task->frame, action->output) + image * weights->columns * plane_bytes +
             4 * y * across->output,
         plane_bytes},
        {weights->data + rows.first * across->kernel * input->pixel_stride, 4 * weights->depth},
        {iq_address(task->frame, corner), 4, across->stride * input->pixel_stride},
        .rows = weights->columns,
        .depth = across->kernel * input->channels,
        .runs = rows.end - rows.first,
        .run_stride = input->y.dilation * input->line_stride,
        .bias = weights->bias};
    int64_t x = unit % action->line_runs * RUN_PIXELS;
    for (int64_t last = iq_min(x + RUN_PIXELS, across->output); x < last;) {
      if (x < whole.first || x >= whole.end) {
        convolve_edge(kernels, input, product, x++);
        continue;
      }
      iq_unpacked middle = product;
      middle.output.data += 4 * x;
      middle.right.data += x * product.right.column_stride;
      middle.columns = iq_min(last, whole.end) - x;
      kernels->multiply_unpacked(&middle);
      x += middle.columns;
    }
  }
}

static iq_status *bind(iq_binding *binding, const iq_step *step) {
  thin_action action = {{work, .flushes_denormals = true}, step->plan};
  const iq_image *input = &action.input;
  IQ_TRY(iq_read_image(binding, step->node, step->node->inputs[0], IQ_DENSE, &action.input));
  action.input.pixel_stride = 4 * input->channels; // even if there is only one pixel
  iq_strided output;
  IQ_TRY(iq_store(binding, step->result, IQ_ROW_MAJOR, &output));
  action.output = output.place;
  action.line_runs = iq_divide_up(input->x.output, RUN_PIXELS);
  action.base.units = input->count * input->y.output * action.line_runs;
  action.base.operations =
      2.0 * (double)iq_shape_count(&output.shape) * (double)action.weights->depth;
  action.base.cycles =
      iq_cycles_for(iq_kernels_of(binding->program)->f32, 3 * action.base.operations);
  return iq_add_action(binding, &action.base, sizeof action);
}

iq_status *iq_lower_thin_conv(iq_program *program, iq_node *node, const iq_view *source) {
  int64_t channels = source->shape.dims[1];
  int64_t taps = iq_shape_product(&source->shape, 2, source->shape.rank);
  iq_weights *weights = iq_program_allocate(program, sizeof *weights);
  char *data = weights ? iq_allocate_weights(program, iq_view_bytes(source)) : NULL;
  IQ_TRY_ALLOCATION(data);
  *weights = (iq_weights){iq_kernels_of(program)->f32, taps * channels, source->shape.dims[0],
                          .data = data};
  for (int64_t i = 0; i < weights->columns; i++) {
    ptrdiff_t offset = 4 * i * weights->depth;
    iq_kernels_of(program)->copy((iq_grid){data + offset, 4 * channels, 4},
                                 (iq_grid){(char *)source->data + offset, 4, 4 * taps}, taps,
                                 channels, 4);
  }
  IQ_TRY(iq_weights_set_bias(program, weights, iq_node_input(node, 2), 0));
  iq_step *step = NULL;
  IQ_TRY(iq_step_create(program, node, "thin conv", bind, weights, &step));
  return iq_step_read(program, step, node->inputs[0]);
}
