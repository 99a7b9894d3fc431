// Convolutions with one filter for each channel. They are bound by memory, so all run in f32.
#include "devices/cpu/conv/conv.h"
#include "devices/cpu/lower.h"

iq_depthwise iq_depthwise_of(const iq_weights *weights, const iq_image *input,
                             const iq_kernels *kernels) {
  return (iq_depthwise){.pixel_stride = input->pixel_stride,
                        .input_width = input->x.input,
                        .output_width = input->x.output,
                        .channels = input->channels,
                        .kernel_width = (int)input->x.kernel,
                        .stride = input->x.stride,
                        .dilation = input->x.dilation,
                        .pad = input->x.pad,
                        .weights = (const float *)weights->data,
                        .weights_stride = weights->depth * kernels->simd_width * 4,
                        .bias = weights->bias};
}

void iq_depthwise_compute(const iq_kernels *kernels, const iq_image *input, const char *image,
                          int64_t ring_lines, int64_t y, iq_depthwise *line) {
  iq_window_span taps = iq_axis_taps(&input->y, y);
  int64_t top = y * input->y.stride - input->y.pad;
  const float *weights = line->weights;
  line->line_count = 0;
  for (int64_t tap = taps.first; tap < taps.end; tap++) {
    int64_t number = top + tap * input->y.dilation;
    number = ring_lines ? number % ring_lines : number;
    line->lines[line->line_count++] = image + number * input->line_stride;
  }
  line->weights += taps.first * line->kernel_width * kernels->simd_width;
  kernels->depthwise(line);
  line->weights = weights;
}

void iq_depthwise_count(const iq_kernels *kernels, const iq_image *input, iq_action *action) {
  action->units = input->count * input->y.output;
  double operations = 2.0 * (double)(action->units * input->x.output * input->channels) *
                      (double)(input->y.kernel * input->x.kernel);
  action->operations += operations;
  action->cycles += iq_cycles_for(kernels->f32, 2 * operations);
}

// A unit is one line of the output, or a piece of its only line.
typedef struct depthwise_action {
  iq_action base;
  const iq_weights *weights;
  iq_image input;
  iq_bound_epilogue epilogue;
  iq_scatter scatter;
} depthwise_action;

static void work(const iq_task *task, int64_t begin, int64_t end) {
  const depthwise_action *action = (const depthwise_action *)task->action;
  const iq_image *input = &action->input;
  const iq_scatter *scatter = &action->scatter;
  iq_epilogue epilogue;
  iq_epilogue_resolve(&action->epilogue, task->frame, &epilogue);
  iq_depthwise line = iq_depthwise_of(action->weights, input, task->frame->kernels);
  line.epilogue = &epilogue;
  const char *images = iq_address(task->frame, input->place);
  int64_t pieces = iq_line_pieces(input);
  for (int64_t unit = begin; unit < end; unit++) {
    int64_t image = unit / (input->y.output * pieces);
    int64_t y = unit - image * input->y.output * pieces;
    int64_t x = 0;
    if (pieces > 1) {
      x = iq_share_start(input->x.output, pieces, y);
      line.output_width = iq_share_start(input->x.output, pieces, y + 1) - x;
      line.pad = input->x.pad - x * line.stride;
      y = 0;
    }
    line.first_row = scatter->first + image * scatter->image_step + y * scatter->line_step +
                     x * scatter->pixel_step;
    if (scatter->pixel_step > 1) {
      iq_epilogue_resolve(&action->epilogue, task->frame, &epilogue);
      iq_epilogue_select(&epilogue, line.first_row, scatter->pixel_step);
      line.first_row = 0;
    }
    iq_depthwise_compute(task->frame->kernels, input, images + image * input->image_stride, 0, y,
                         &line);
  }
}

iq_status *iq_add_depthwise(iq_binding *binding, const iq_bound_product *product,
                            const iq_scatter *scatter) {
  depthwise_action action = {{work, .flushes_denormals = true},
                             product->weights,
                             product->input,
                             product->epilogue,
                             *scatter};
  iq_depthwise_count(iq_kernels_of(binding->program), &action.input, &action.base);
  action.base.units *= iq_line_pieces(&action.input);
  return iq_add_action(binding, &action.base, sizeof action);
}

iq_status *iq_bind_depthwise(iq_binding *binding, const iq_step *step) {
  const iq_layer *layer = step->plan;
  iq_bound_product product = {layer->weights};
  IQ_TRY(iq_read_image(binding, step->node, layer->input.bytes, IQ_ADJACENT, &product.input));
  IQ_TRY(iq_epilogue_bind(binding, &layer->epilogue, step->result, IQ_CHANNELS_LAST,
                          &product.epilogue));
  int64_t width = product.input.x.output;
  return iq_add_depthwise(binding, &product,
                          &(iq_scatter){0, 1, width, product.input.y.output * width});
}

iq_status *iq_pack_depthwise(iq_program *program, const iq_node *node, const iq_view *source,
                             const iq_matrix *taps, iq_weights *out_weights) {
  int64_t channels = source->shape.dims[0];
  int64_t all = iq_view_count(source) / channels;
  int64_t depth = taps->tap_rows * taps->tap_columns;
  int simd_width = iq_kernels_of(program)->simd_width;
  // Panels that are one vector wide.
  *out_weights = (iq_weights){iq_kernels_of(program)->f32,
                              depth,
                              channels,
                              simd_width,
                              iq_divide_up(channels, simd_width),
                              (size_t)(depth * simd_width * 4)};
  out_weights->bytes = out_weights->panel_bytes * (size_t)out_weights->panel_count;
  out_weights->data = iq_allocate_weights(program, out_weights->bytes);
  IQ_TRY_ALLOCATION(out_weights->data);
  float *to = (float *)out_weights->data;
  for (int64_t first = 0; first < channels; first += simd_width) {
    for (int64_t tap = 0; tap < depth; tap++) {
      const float *from = (const float *)source->data + taps->offset +
                          tap / taps->tap_columns * taps->tap_row_stride +
                          tap % taps->tap_columns * taps->tap_column_stride;
      for (int64_t channel = first; channel < first + simd_width; channel++) {
        *to++ = channel < channels ? from[channel * all] : 0;
      }
    }
  }
  return iq_weights_set_bias(program, out_weights, iq_node_input(node, 2), 0);
}
