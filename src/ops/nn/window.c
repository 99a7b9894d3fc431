#include "ops/nn/window.h"

#include <inttypes.h>
#include <string.h>

#include "base/sizes.h"

// A stride or a dilation this large, times any size, still leaves room to add in 64 bits.
#define LARGEST_STEP (INT64_C(1) << 21)

static iq_status *read_padding(iq_attributes attributes, iq_auto_pad *out_padding) {
  static const char *const names[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"};
  const char *name = iq_attribute_string(attributes, "auto_pad", "");
  for (size_t i = 0; i < IQ_COUNT_OF(names); i++) {
    if (!*name || strcmp(name, names[i]) == 0) {
      *out_padding = (iq_auto_pad)i;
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
    int64_t value = ((const int64_t *)list->data)[skipped + i];
    if (value < lowest || value > highest) {
      return iq_error(IQ_INVALID_ARGUMENT,
                      "%s holds %" PRId64 " but must lie from %" PRId64 " to %" PRId64, name, value,
                      lowest, highest);
    }
    values[i] = value;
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

static void share_padding(iq_window *window, int axis, iq_auto_pad mode, int64_t total) {
  int64_t half = iq_max(total, 0) / 2;
  window->pads_begin[axis] = mode == IQ_PADS_SAME_UPPER ? half : iq_max(total, 0) - half;
  window->pads_end[axis] = total - window->pads_begin[axis];
}

static iq_status *resolve_sliding(iq_attributes attributes, iq_auto_pad mode, int axis,
                                  iq_window *window) {
  int64_t input = window->input[axis];
  int64_t stride = window->strides[axis];
  int64_t pads = window->pads_begin[axis] + window->pads_end[axis];
  if (input < 0) {
    bool keeps_size =
        stride == 1 && (mode >= IQ_PADS_SAME_UPPER || pads == extent(window, axis) - 1);
    window->output[axis] = keeps_size ? input : IQ_UNKNOWN;
    return NULL;
  }
  if (mode >= IQ_PADS_SAME_UPPER) {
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
static iq_status *resolve_transposed(iq_auto_pad mode, int64_t extra, int64_t wanted, int axis,
                                     iq_window *window) {
  int64_t input = window->input[axis];
  if (input < 0) {
    window->output[axis] = wanted;
    return NULL;
  }
  int64_t reach = (input - 1) * window->strides[axis] + extent(window, axis) + extra;
  if (wanted >= 0 || mode >= IQ_PADS_SAME_UPPER) {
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

static bool is_transposed(const iq_call *call) {
  return strcmp(call->op->name, "ConvTranspose") == 0;
}

static iq_status *read_attributes(const iq_call *call, const iq_shape *shape,
                                  iq_window_attributes *out) {
  iq_attributes given = call->attributes;
  int axes = shape->rank - 2;
  int first = IQ_WINDOW_AXES - axes;
  *out = (iq_window_attributes){IQ_PADS_EXPLICIT,
                                {1, 1, 1},
                                {1, 1, 1},
                                {1, 1, 1},
                                .output_shape = {IQ_UNKNOWN, IQ_UNKNOWN, IQ_UNKNOWN}};
  if (axes < 1 || axes > IQ_WINDOW_AXES) {
    return iq_error(axes < 1 ? IQ_INVALID_ARGUMENT : IQ_UNSUPPORTED,
                    "the input is %s but must have a batch, channels and one to three more axes",
                    iq_shape_format(shape).text);
  }
  IQ_TRY(read_padding(given, &out->auto_pad));
  IQ_TRY(read_kernel(call, axes, out->kernel + first));
  IQ_TRY(read_list(given, "strides", axes, 1, LARGEST_STEP, out->strides + first));
  IQ_TRY(read_list(given, "dilations", axes, 1, LARGEST_STEP, out->dilations + first));
  if (out->auto_pad == IQ_PADS_EXPLICIT) {
    int64_t pads[2 * IQ_WINDOW_AXES] = {0};
    IQ_TRY(read_list(given, "pads", 2 * axes, 0, IQ_MAX_ELEMENTS, pads));
    memcpy(out->pads_begin + first, pads, (size_t)axes * sizeof *pads);
    memcpy(out->pads_end + first, pads + axes, (size_t)axes * sizeof *pads);
  }
  if (!is_transposed(call)) {
    return NULL;
  }
  IQ_TRY(read_list(given, "output_padding", axes, 0, IQ_MAX_ELEMENTS, out->output_padding + first));
  return read_list(given, "output_shape", axes, 0, IQ_MAX_ELEMENTS, out->output_shape + first);
}

iq_window_attributes iq_window_attributes_of(const iq_node *node) {
  const iq_view *inputs[] = {&node->inputs[0]->view,
                             iq_node_input(node, 1) ? &node->inputs[1]->view : NULL};
  iq_window_attributes stated;
  iq_status_free(read_attributes(&(iq_call){node->op, node->attributes, inputs, 2},
                                 &inputs[inputs[1] != NULL]->shape, &stated));
  return stated;
}

iq_status *iq_window_resolve(const iq_call *call, iq_window *out_window) {
  const iq_shape *shape = &call->inputs[0]->shape;
  iq_window_attributes stated;
  *out_window = (iq_window){{1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}};
  IQ_TRY(read_attributes(call, shape, &stated));
  for (int axis = IQ_WINDOW_AXES + 2 - shape->rank; axis < IQ_WINDOW_AXES; axis++) {
    out_window->input[axis] = shape->dims[shape->rank - IQ_WINDOW_AXES + axis];
    out_window->output[axis] = stated.output_shape[axis];
    out_window->kernel[axis] = stated.kernel[axis];
    out_window->strides[axis] = stated.strides[axis];
    out_window->dilations[axis] = stated.dilations[axis];
    out_window->pads_begin[axis] = stated.pads_begin[axis];
    out_window->pads_end[axis] = stated.pads_end[axis];
    if (stated.kernel[axis] >= 0) {
      IQ_TRY(is_transposed(call)
                 ? resolve_transposed(stated.auto_pad, stated.output_padding[axis],
                                      stated.output_shape[axis], axis, out_window)
                 : resolve_sliding(call->attributes, stated.auto_pad, axis, out_window));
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
