// Conv, ConvTranspose and ConvInteger. Sums of 8-bit products are exact in double.
#include <inttypes.h>

#include "ops/lists.h"
#include "ops/nn/window.h"
#include "ops/quant/quantize.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/wide.h"

typedef struct convolution_kind {
  bool transposed;
  bool integer;
} convolution_kind;

static iq_status *count_output_channels(const iq_call *call, int64_t *out_channels) {
  const convolution_kind *kind = call->op->variant;
  const iq_shape *input = &call->inputs[0]->shape;
  const iq_shape *weights = &call->inputs[1]->shape;
  int64_t groups = iq_conv_groups(call->attributes);
  int64_t whole = weights->dims[0];
  int64_t grouped = IQ_UNKNOWN;
  if (groups < 1 || (whole >= 0 && whole % groups != 0) ||
      (weights->dims[1] >= 0 && __builtin_mul_overflow(weights->dims[1], groups, &grouped)) ||
      iq_sizes_differ(input->dims[1], kind->transposed ? whole : grouped)) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "the channels of the input %s do not match the weights %s with group=%" PRId64,
                    iq_shape_format(input).text, iq_shape_format(weights).text, groups);
  }
  *out_channels = kind->transposed ? grouped : whole;
  return NULL;
}

static iq_status *convolution_shapes(const iq_call *call) {
  const convolution_kind *kind = call->op->variant;
  iq_window window;
  int64_t channels = 0;
  IQ_TRY(iq_window_resolve(call, &window));
  IQ_TRY(count_output_channels(call, &channels));
  call->outputs[0]->shape = iq_window_output_shape(call, &window, channels);
  const iq_view *third = iq_call_input(call, 2);
  const iq_view *fourth = iq_call_input(call, 3);
  if (kind->integer) {
    IQ_TRY(third ? iq_require_fills("the input's zero point", &third->shape, &(iq_shape){0})
                 : NULL);
    return fourth ? iq_require_fills("the weights' zero point", &fourth->shape,
                                     &(iq_shape){1, {channels}})
                  : NULL;
  }
  return iq_require_shape(call, 2, "the bias", (iq_shape){1, {channels}});
}

// The shape rule waits for the input's rank, but constant weights are folded and packed before
// that. So they are checked against an input of the only rank that could suit them.
static iq_status *check_weights_early(const iq_call *call) {
  const iq_view *weights = call->inputs[1];
  const iq_view *bias = iq_call_input(call, 2);
  bias = bias && bias->shape.rank >= 0 ? bias : NULL;
  if ((call->inputs[0]->shape.rank >= 0 && bias == iq_call_input(call, 2)) ||
      weights->shape.rank < 0) {
    return NULL;
  }
  iq_view input = {weights->type};
  iq_view output = {weights->type};
  IQ_TRY(iq_shape_of_rank(weights->shape.rank, &input.shape));
  iq_call early = *call;
  early.inputs = (const iq_view *[]){&input, weights, bias};
  early.input_count = 3;
  early.outputs = (iq_view *[]){&output};
  return convolution_shapes(&early);
}

static iq_status *float_types(const iq_call *call) {
  IQ_TRY(iq_require_float_types(call, 3));
  return check_weights_early(call);
}

// The window of the convolution that joins the same places in the other direction.
static iq_window reverse(const iq_window *window) {
  iq_window reversed = *window;
  memcpy(reversed.input, window->output, sizeof reversed.input);
  memcpy(reversed.output, window->input, sizeof reversed.output);
  return reversed;
}

static void add_tap(const iq_window *window, const iq_tap_block *block, bool transposed,
                    double weight, const double *input, double *output) {
  int64_t stride = block->steps[2];
  for (int64_t z = 0; z < block->counts[0]; z++) {
    for (int64_t y = 0; y < block->counts[1]; y++) {
      int64_t fine = block->input + z * block->steps[0] + y * block->steps[1];
      int64_t coarse = block->output + (z * window->output[1] + y) * window->output[2];
      if (transposed) {
        for (int64_t x = 0; x < block->counts[2]; x++) {
          output[fine + x * stride] += weight * input[coarse + x];
        }
      } else {
        for (int64_t x = 0; x < block->counts[2]; x++) {
          output[coarse + x] += weight * input[fine + x * stride];
        }
      }
    }
  }
}

// One output channel of one image.
static iq_status *convolve_plane(const iq_call *call, const iq_window *window, const iq_wide *wide,
                                 int64_t plane) {
  const convolution_kind *kind = call->op->variant;
  int64_t groups = iq_conv_groups(call->attributes);
  int64_t inputs = call->inputs[0]->shape.dims[1] / groups;
  int64_t outputs = call->outputs[0]->shape.dims[1] / groups;
  int64_t taps = iq_window_volume(window->kernel);
  int64_t area = iq_window_volume(window->input);
  int64_t group = plane / outputs % groups;
  int64_t first_kernel =
      group * inputs * outputs + plane % outputs * (kind->transposed ? 1 : inputs);
  int64_t kernel_step = kind->transposed ? outputs : 1;
  const double *input = wide->inputs[0] + plane / outputs * inputs * area;
  double *output = wide->output + plane * iq_window_volume(window->output);
  iq_window sliding = kind->transposed ? reverse(window) : *window;
  for (int64_t index = 0; inputs > 0 && index < taps; index++) {
    IQ_TRY(iq_stop_error(iq_stop_reason(call->stop)));
    iq_tap_block block = iq_window_block(&sliding, index);
    for (int64_t channel = 0; channel < inputs; channel++) {
      double weight = wide->inputs[1][(first_kernel + channel * kernel_step) * taps + index];
      add_tap(&sliding, &block, kind->transposed, weight, input + channel * area, output);
    }
  }
  return NULL;
}

// Adds `factor` times input `index`, one number or one for each place on `axis`, to `target`.
static void add_along(const iq_call *call, const iq_wide *wide, size_t index, double factor,
                      double *target, const iq_shape *shape, int axis) {
  if (wide->inputs[index]) {
    iq_shape flat = {3,
                     {iq_shape_product(shape, 0, axis), shape->dims[axis],
                      iq_shape_product(shape, axis + 1, shape->rank)}};
    iq_shape column = {2, {iq_view_count(call->inputs[index]), 1}};
    iq_add_repeated(target, &flat, factor, wide->inputs[index], &column);
  }
}

static iq_status *convolve(const iq_call *call) {
  const convolution_kind *kind = call->op->variant;
  const iq_shape *shape = &call->outputs[0]->shape;
  iq_window window;
  IQ_TRY(iq_window_resolve(call, &window));
  iq_wide wide;
  IQ_TRY(iq_widen(call, &wide));
  if (kind->integer) {
    add_along(call, &wide, 2, -1, wide.inputs[0], &call->inputs[0]->shape, 0);
    add_along(call, &wide, 3, -1, wide.inputs[1], &call->inputs[1]->shape, 0);
  } else {
    add_along(call, &wide, 2, 1, wide.output, shape, 1);
  }
  for (int64_t plane = 0; plane < shape->dims[0] * shape->dims[1]; plane++) {
    IQ_TRY(convolve_plane(call, &window, &wide, plane));
  }
  return iq_narrow(call, &wide);
}

static const convolution_kind plain = {false, false};
static const convolution_kind transposed_kind = {.transposed = true};
static const convolution_kind integer = {.integer = true};

#define CONVOLUTION                                                                                \
  .shapes = convolution_shapes, .evaluate = convolve, .scratch_bytes = iq_wide_bytes

static const iq_op ops[] = {
    {"Conv", 2, 3, .variant = &plain, .types = float_types, CONVOLUTION},
    {"ConvTranspose", 2, 3, .variant = &transposed_kind, .types = float_types, CONVOLUTION},
    {"ConvInteger", 2, 4, .variant = &integer, .types = iq_integer_product_types, CONVOLUTION},
};

const iq_op_family iq_convolution_ops = IQ_OP_FAMILY(ops);
