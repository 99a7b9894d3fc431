#include "ops/nn/window.h"

#include <inttypes.h>
#include <string.h>

#include "base/sizes.h"

// A stride or a dilation this large, times any size, still leaves room to add in 64 bits.
#define LARGEST_STEP (INT64_C(1) << 21)

typedef enum padding {
  EXPLICIT,
  VALID,
  SAME_UPPER,
  SAME_LOWER,
} padding;

static iq_status *read_padding(iq_attributes attributes, padding *out_padding) {
  static const char *const names[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"};
  const char *name = iq_attribute_string(attributes, "auto_pad", "");
  for (size_t i = 0; i < IQ_COUNT_OF(names); i++) {
    if (!*name || strcmp(name, names[i]) == 0) {
      *out_padding = (padding)i;
      return NULL;
    }
  }
  return iq_error(IQ_INVALID_ARGUMENT,
                  "auto_pad is \"%s\" but must be NOTSET, VALID, SAME_UPPER or SAME_LOWER", name);
}

// Leaves `values` alone if the attribute is absent or empty.
static iq_status *read_list(iq_attributes attributes, const char *name, int count, int64_t lowest,
                            int64_t highest, int64_t *values) {
  const iq_attribute *list = iq_attribute_find(attributes, name, IQ_ATTRIBUTE_INTS);
  if (!list || list->count == 0) {
    return NULL;
  }
  // Some exporters put the batch and the channels in output_shape too.
  int skipped = list->count == (size_t)count + 2 && strcmp(name, "output_shape") == 0 ? 2 : 0;
  if (list->count != (size_t)count + (size_t)skipped) {
    return iq_error(IQ_INVALID_ARGUMENT, "%s has %zu values but the input calls for %d", name,
                    list->count, count);
  }
  for (int i = 0; i < count; i++) {
    values[i] = ((const int64_t *)list->data)[skipped + i];
    if (values[i] < lowest || values[i] > highest) {
      return iq_error(IQ_INVALID_ARGUMENT,
                      "%s holds %" PRId64 " but must lie from %" PRId64 " to %" PRId64, name,
                      values[i], lowest, highest);
    }
  }
  return NULL;
}

static iq_status *read_kernel(const iq_call *call, int axes, int64_t *kernel) {
  const iq_view *weights = iq_call_input(call, 1);
  if (weights && weights->shape.rank != axes + 2) {
    return iq_error(IQ_INVALID_ARGUMENT, "the weights are %s but the input has %d axes",
                    iq_shape_format(&weights->shape).text, axes + 2);
  }
  int64_t stated[IQ_WINDOW_AXES] = {0};
  IQ_TRY(read_list(call->attributes, "kernel_shape", axes, 1, IQ_MAX_ELEMENTS, stated));
  if (!weights && !stated[0]) {
    return iq_error(IQ_INVALID_ARGUMENT, "the attribute kernel_shape is missing");
  }
  for (int i = 0; i < axes; i++) {
    int64_t actual = weights ? weights->shape.dims[2 + i] : stated[i];
    kernel[i] = stated[i] ? stated[i] : actual;
    if (actual == 0 || (actual > 0 && actual != kernel[i])) {
      return iq_error(IQ_INVALID_ARGUMENT, "the weights are %s, which %s",
                      iq_shape_format(&call->inputs[1]->shape).text,
                      actual ? "does not match kernel_shape" : "is an empty kernel");
    }
  }
  return NULL;
}

static int64_t extent(const iq_window *window, int axis) {
  return (window->kernel[axis] - 1) * window->dilations[axis] + 1;
}

static void share_padding(iq_window *window, int axis, padding mode, int64_t total) {
  int64_t half = iq_max(total, 0) / 2;
  window->pads_begin[axis] = mode == SAME_UPPER ? half : iq_max(total, 0) - half;
  window->pads_end[axis] = total - window->pads_begin[axis];
}

static iq_status *resolve_sliding(iq_attributes attributes, padding mode, int axis,
                                  iq_window *window) {
  int64_t input = window->input[axis];
  int64_t stride = window->strides[axis];
  int64_t pads = window->pads_begin[axis] + window->pads_end[axis];
  if (input < 0) {
    bool keeps_size = stride == 1 && (mode >= SAME_UPPER || pads == extent(window, axis) - 1);
    window->output[axis] = keeps_size ? input : IQ_UNKNOWN;
    return NULL;
  }
  if (mode >= SAME_UPPER) {
    window->output[axis] = iq_divide_up(input, stride);
    int64_t reach = (window->output[axis] - 1) * stride + extent(window, axis);
    share_padding(window, axis, mode, iq_max(reach - input, 0));
    return NULL;
  }
  bool rounds_up = iq_attribute_int(attributes, "ceil_mode", 0);
  int64_t travel = input + pads - extent(window, axis) + (rounds_up ? stride - 1 : 0);
  if (travel < 0 && travel >= -stride && iq_attribute_int(attributes, "may_have_no_window", 0)) {
    window->output[axis] = 0;
    return NULL;
  }
  if (travel < 0) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "the window spans %" PRId64 " elements but the padded input has only %" PRId64,
                    extent(window, axis), input + pads);
  }
  int64_t last = travel / stride;
  bool drops_last = rounds_up && last * stride >= input + window->pads_begin[axis] &&
                    !iq_attribute_int(attributes, "keep_padding_window", 0);
  window->output[axis] = last + !drops_last;
  return NULL;
}

// `wanted` is negative unless output_shape gives it.
static iq_status *resolve_transposed(padding mode, int64_t extra, int64_t wanted, int axis,
                                     iq_window *window) {
  int64_t input = window->input[axis];
  if (input < 0) {
    window->output[axis] = wanted;
    return NULL;
  }
  int64_t reach = (input - 1) * window->strides[axis] + extent(window, axis) + extra;
  if (wanted >= 0 || mode >= SAME_UPPER) {
    share_padding(window, axis, mode,
                  reach - (wanted >= 0 ? wanted : input * window->strides[axis]));
  }
  window->output[axis] = reach - window->pads_begin[axis] - window->pads_end[axis];
  window->pads_end[axis] -= extra;
  if (window->output[axis] < 0) {
    return iq_error(IQ_INVALID_ARGUMENT, "the pads are longer than the output");
  }
  return NULL;
}

static iq_status *read_attributes(const iq_call *call, int axes, padding mode, iq_window *window) {
  iq_attributes attributes = call->attributes;
  int first = IQ_WINDOW_AXES - axes;
  int64_t pads[2 * IQ_WINDOW_AXES] = {0};
  IQ_TRY(read_kernel(call, axes, window->kernel + first));
  IQ_TRY(read_list(attributes, "strides", axes, 1, LARGEST_STEP, window->strides + first));
  IQ_TRY(read_list(attributes, "dilations", axes, 1, LARGEST_STEP, window->dilations + first));
  if (mode == EXPLICIT) {
    IQ_TRY(read_list(attributes, "pads", 2 * axes, 0, IQ_MAX_ELEMENTS, pads));
  }
  for (int i = 0; i < axes; i++) {
    window->input[first + i] = call->inputs[0]->shape.dims[2 + i];
    window->pads_begin[first + i] = pads[i];
    window->pads_end[first + i] = pads[axes + i];
  }
  return NULL;
}

iq_status *iq_window_resolve(const iq_call *call, iq_window *out_window) {
  const iq_shape *shape = &call->inputs[0]->shape;
  int axes = shape->rank - 2;
  *out_window = (iq_window){{1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}};
  if (axes < 1 || axes > IQ_WINDOW_AXES) {
    return iq_error(axes < 1 ? IQ_INVALID_ARGUMENT : IQ_UNSUPPORTED,
                    "the input is %s but must have a batch, channels and one to three more axes",
                    iq_shape_format(shape).text);
  }
  padding mode = EXPLICIT;
  IQ_TRY(read_padding(call->attributes, &mode));
  IQ_TRY(read_attributes(call, axes, mode, out_window));
  bool transposed = strcmp(call->op->name, "ConvTranspose") == 0;
  int64_t extra[IQ_WINDOW_AXES] = {0};
  int64_t wanted[IQ_WINDOW_AXES] = {IQ_UNKNOWN, IQ_UNKNOWN, IQ_UNKNOWN};
  if (transposed) {
    IQ_TRY(read_list(call->attributes, "output_padding", axes, 0, IQ_MAX_ELEMENTS, extra));
    IQ_TRY(read_list(call->attributes, "output_shape", axes, 0, IQ_MAX_ELEMENTS, wanted));
  }
  for (int i = 0; i < axes; i++) {
    int axis = IQ_WINDOW_AXES - axes + i;
    if (out_window->kernel[axis] < 0) {
      out_window->output[axis] = wanted[i];
    } else {
      IQ_TRY(transposed ? resolve_transposed(mode, extra[i], wanted[i], axis, out_window)
                        : resolve_sliding(call->attributes, mode, axis, out_window));
    }
  }
  return NULL;
}

iq_shape iq_window_output_shape(const iq_call *call, const iq_window *window, int64_t channels) {
  iq_shape shape = call->inputs[0]->shape;
  shape.dims[1] = channels;
  for (int axis = 2; axis < shape.rank; axis++) {
    shape.dims[axis] = window->output[IQ_WINDOW_AXES - shape.rank + axis];
  }
  return shape;
}

iq_tap_block iq_window_block(const iq_window *window, int64_t tap) {
  iq_tap_block block = {0};
  int64_t input_stride = 1;
  int64_t output_stride = 1;
  for (int axis = IQ_WINDOW_AXES - 1; axis >= 0; axis--) {
    int64_t step = window->strides[axis];
    int64_t start = tap % window->kernel[axis] * window->dilations[axis] - window->pads_begin[axis];
    iq_window_span span = iq_window_clip(start, step, window->output[axis], window->input[axis]);
    if (span.end == span.first) {
      return (iq_tap_block){0};
    }
    block.output += span.first * output_stride;
    block.input += (start + span.first * step) * input_stride;
    block.counts[axis] = span.end - span.first;
    block.steps[axis] = step * input_stride;
    input_stride *= window->input[axis];
    output_stride *= window->output[axis];
    tap /= window->kernel[axis];
  }
  return block;
}
