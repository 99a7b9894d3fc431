// Operators that put elements at computed places.
#include "ops/layout/place.h"

#include <inttypes.h>

#include "base/sizes.h"
#include "ops/compose.h"
#include "ops/decoder/cache.h"
#include "ops/lists.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"
#include "ops/wide.h"

IQ_EXPANSION(expand_eye) {
  iq_value *input = inputs.items[0];
  iq_require_rank(builder, "the input", input, 2, 2);
  iq_type type = iq_require_type(builder, attributes, "dtype", input->view.type);
  iq_value *columns = iq_emit_size(builder, input, 1);
  iq_value *places = iq_emit(builder, "Add", iq_emit_positions(builder, input, 0),
                             iq_emit_list(builder, iq_attribute_int(attributes, "k", 0)));
  // OneHot would count a negative place from the end.
  iq_value *is_before = iq_emit(builder, "Less", places, iq_emit_list(builder, 0));
  outputs[0] = iq_emit_one_hot(builder, iq_emit(builder, "Where", is_before, columns, places),
                               columns, -1, type);
}

// Negative padding crops, and division towards zero leaves the odd element at the end for both.
IQ_EXPANSION(expand_centre) {
  const iq_attribute *listed = iq_attribute_find(attributes, "axes", IQ_ATTRIBUTE_INTS);
  iq_value *axes = listed ? iq_emit_integers(builder, listed->data, listed->count) : NULL;
  iq_value *sizes = iq_emit(builder, "Shape", inputs.items[0]);
  sizes = axes ? iq_emit(builder, "Gather", sizes, axes) : sizes;
  iq_value *added = iq_emit(builder, "Sub", iq_emit_cast(builder, inputs.items[1], IQ_I64), sizes);
  iq_value *before = iq_emit(builder, "Div", added, iq_emit_list(builder, 2));
  iq_value *after = iq_emit(builder, "Sub", added, before);
  iq_value *pads = iq_emit_joined(builder, IQ_VALUES(before, after), 0);
  outputs[0] = iq_emit(builder, "Pad", inputs.items[0], pads, NULL, axes);
}

IQ_EXPANSION(expand_reverse) {
  iq_value *input = inputs.items[0];
  int64_t time = iq_attribute_int(attributes, "time_axis", 0);
  int64_t batch = iq_attribute_int(attributes, "batch_axis", 1);
  iq_require(builder, (time == 0 && batch == 1) || (time == 1 && batch == 0),
             "time_axis and batch_axis must be 0 and 1, in either order");
  iq_value *lengths = iq_emit_cast(builder, inputs.items[1], IQ_I64);
  lengths = iq_emit_column(builder, lengths, batch == 0);
  iq_value *steps =
      iq_emit_column(builder, iq_emit_positions(builder, input, time != 0), time == 0);
  iq_value *last = iq_emit(builder, "Sub", lengths, iq_emit_scalar(builder, IQ_I64, 1));
  iq_value *mirrored = iq_emit(builder, "Sub", last, steps);
  iq_value *sources =
      iq_emit(builder, "Where", iq_emit(builder, "Less", steps, lengths), mirrored, steps);
  iq_value *members = iq_emit_positions(builder, input, batch != 0);
  members = iq_emit(builder, "Expand", iq_emit_column(builder, members, batch == 0),
                    iq_emit(builder, "Shape", sources));
  sources = iq_emit_unsqueezed(builder, sources, 2);
  members = iq_emit_unsqueezed(builder, members, 2);
  iq_values pair = time == 0 ? IQ_VALUES(sources, members) : IQ_VALUES(members, sources);
  outputs[0] = iq_emit(builder, "GatherND", input, iq_emit_joined(builder, pair, 2));
}

// The input shape of the pooling that is undone.
static iq_value *unpooled_shape(iq_builder *builder, iq_value *input, iq_attributes attributes) {
  int axes = iq_require_rank(builder, "the input", input, 3, IQ_MAX_RANK) - 2;
  int64_t factors[IQ_MAX_RANK] = {1, 1};
  int64_t margins[IQ_MAX_RANK] = {0};
  for (int axis = 0; axis < axes; axis++) {
    factors[2 + axis] = iq_require_entry(builder, attributes, "strides", axes, axis, 1);
    margins[2 + axis] = iq_require_entry(builder, attributes, "kernel_shape", axes, axis, 1) -
                        iq_require_entry(builder, attributes, "pads", 2 * axes, axis, 0) -
                        iq_require_entry(builder, attributes, "pads", 2 * axes, axes + axis, 0) -
                        factors[2 + axis];
  }
  iq_value *shape = iq_emit(builder, "Shape", input);
  shape = iq_emit(builder, "Mul", shape, iq_emit_integers(builder, factors, (size_t)axes + 2));
  return iq_emit(builder, "Add", shape, iq_emit_integers(builder, margins, (size_t)axes + 2));
}

IQ_EXPANSION(expand_unpool) {
  iq_value *input = inputs.items[0];
  iq_value *shape = iq_values_at(inputs, 2);
  shape = shape ? shape : unpooled_shape(builder, input, attributes);
  iq_value *flat = iq_emit_list(builder, -1);
  iq_value *zeros = iq_emit(builder, "Expand", iq_emit_scalar(builder, input->view.type, 0),
                            iq_emit(builder, "ReduceProd", shape));
  iq_value *places = iq_emit(builder, "Reshape", inputs.items[1], flat);
  iq_value *result =
      iq_emit(builder, "ScatterElements", zeros, places, iq_emit(builder, "Reshape", input, flat));
  outputs[0] = iq_emit_reshaped(builder, result, IQ_VALUES(shape));
}

// The window of the convolution whose columns are added up. Both lists of sizes are known.
static iq_status *read_columns(const iq_call *call, iq_shape *out_image, iq_window *out_window) {
  static const char *const names[] = {"strides", "dilations", "pads"};
  int axes = out_image->rank - 2;
  int64_t kernel[IQ_MAX_RANK];
  for (int axis = 0; axis < axes; axis++) {
    out_image->dims[2 + axis] = iq_view_integer(call->inputs[1], axis);
    kernel[axis] = iq_view_integer(call->inputs[2], axis);
  }
  iq_view image = {0};
  IQ_TRY(iq_shape_from_dims((size_t)axes, kernel, &image.shape));
  out_image->dims[0] = out_image->dims[1] = 1;
  IQ_TRY(iq_shape_from_dims((size_t)axes + 2, out_image->dims, &image.shape));
  // Such are the columns of an empty image's ConvTranspose.
  iq_attribute attributes[2 + IQ_COUNT_OF(names)] = {IQ_INTS("kernel_shape", kernel, (size_t)axes),
                                                     IQ_INT("may_have_no_window", 1)};
  size_t count = 2;
  for (size_t i = 0; i < IQ_COUNT_OF(names); i++) {
    const iq_attribute *found = iq_attribute_find(call->attributes, names[i], IQ_ATTRIBUTE_INTS);
    if (found) {
      attributes[count++] = *found;
    }
  }
  iq_call convolution = {call->op, {attributes, count}, (const iq_view *const[]){&image}, 1};
  IQ_TRY(iq_window_resolve(&convolution, out_window));
  return iq_shape_from_dims(IQ_WINDOW_AXES, out_window->output, &image.shape);
}

static iq_status *columns_shapes(const iq_call *call) {
  const int64_t *dims = call->inputs[0]->shape.dims;
  iq_shape *output = &call->outputs[0]->shape;
  int64_t axes = iq_view_count(call->inputs[1]);
  IQ_TRY(
      iq_require_shape(call, 0, "the input", (iq_shape){3, {IQ_UNKNOWN, IQ_UNKNOWN, IQ_UNKNOWN}}));
  IQ_TRY(iq_require_length(call, 2, axes));
  IQ_TRY(axes < 0 ? NULL : iq_shape_of_rank(2 + axes, output));
  if (!call->inputs[1]->data || !call->inputs[2]->data) {
    return NULL;
  }
  iq_window window = {0};
  IQ_TRY(read_columns(call, output, &window));
  int64_t taps = iq_max(iq_window_volume(window.kernel), 1);
  output->dims[0] = dims[0];
  output->dims[1] = dims[1] < 0 ? IQ_UNKNOWN : dims[1] / taps;
  return iq_require_shape(call, 0, "the input",
                          (iq_shape){3,
                                     {dims[0], dims[1] < 0 ? IQ_UNKNOWN : dims[1] / taps * taps,
                                      iq_window_volume(window.output)}});
}

iq_status *iq_columns_window(const iq_call *call, iq_window *out_window) {
  return read_columns(call, &(iq_shape){call->outputs[0]->shape.rank}, out_window);
}

// Adds what one kernel element read from one plane.
static void add_column(const iq_window *window, int64_t tap, const double *column, double *plane) {
  iq_tap_block block = iq_window_block(window, tap);
  for (int64_t z = 0; z < block.counts[0]; z++) {
    for (int64_t y = 0; y < block.counts[1]; y++) {
      for (int64_t x = 0; x < block.counts[2]; x++) {
        plane[block.input + z * block.steps[0] + y * block.steps[1] + x * block.steps[2]] +=
            column[block.output + (z * window->output[1] + y) * window->output[2] + x];
      }
    }
  }
}

static iq_status *evaluate_columns(const iq_call *call) {
  const int64_t *dims = call->inputs[0]->shape.dims;
  iq_window window = {0};
  IQ_TRY(iq_columns_window(call, &window));
  int64_t taps = iq_max(iq_window_volume(window.kernel), 1);
  iq_wide wide;
  IQ_TRY(iq_widen(call, &wide));
  for (int64_t row = 0; row < dims[0] * dims[1]; row++) {
    IQ_TRY(iq_call_stopped(call));
    add_column(&window, row % taps, wide.inputs[0] + row * dims[2],
               wide.output + row / taps * iq_window_volume(window.input));
  }
  return iq_narrow(call, &wide);
}

static iq_status *read_cache(const iq_call *call, int *out_axis, int *out_circular) {
  IQ_TRY(iq_axis_attribute(call, -2, out_axis));
  if (*out_axis == 0) {
    return iq_error(IQ_INVALID_ARGUMENT, "the axis must not be the batch's");
  }
  return iq_read_choice(call->attributes, "mode", IQ_CHOICES("linear", "circular"), out_circular);
}

static iq_status *cache_types(const iq_call *call) {
  IQ_TRY(iq_require_same_types(call, 2));
  return iq_require_integer_lists(call);
}

static iq_status *cache_shapes(const iq_call *call) {
  iq_shape update = call->inputs[0]->shape;
  int axis = 0;
  IQ_TRY(read_cache(call, &axis, &(int){0}));
  update.dims[axis] = IQ_UNKNOWN;
  IQ_TRY(iq_require_shape(call, 1, "the update", update));
  IQ_TRY(iq_require_shape(call, 2, "write_indices", (iq_shape){1, {update.dims[0]}}));
  return iq_same_shape(call);
}

static iq_status *evaluate_cache(const iq_call *call) {
  const iq_view *output = call->outputs[0];
  const iq_view *starts = iq_call_input(call, 2);
  int axis = 0;
  int circular = 0;
  IQ_TRY(read_cache(call, &axis, &circular));
  int64_t room = output->shape.dims[axis];
  int64_t count = call->inputs[1]->shape.dims[axis];
  int64_t lines = iq_shape_product(&output->shape, 1, axis);
  int64_t width = iq_shape_product(&output->shape, axis + 1, output->shape.rank);
  // A device may have put the cache in place already.
  if (output->data != call->inputs[0]->data) {
    IQ_TRY(iq_copy_bytes(call, output->data, call->inputs[0]->data, iq_view_bytes(output)));
  }
  for (int64_t line = 0; line < output->shape.dims[0] * lines; line++) {
    int64_t start = starts ? iq_view_integer(starts, line / lines) : 0;
    IQ_TRY(iq_cache_check_room(circular && start > 0 ? 0 : start, count, room));
    for (int64_t i = 0; i < count; i++) {
      IQ_TRY(iq_call_poll(call, line * count + i));
      memcpy(iq_view_at(output, (line * room + (start % room + i) % room) * width),
             iq_view_at(call->inputs[1], (line * count + i) * width),
             (size_t)width * iq_type_size(output->type));
    }
  }
  return NULL;
}

static const iq_op ops[] = {
    {"EyeLike", 1, 1, .expand = expand_eye},
    {"CenterCropPad", 2, 2, .expand = expand_centre},
    {"ReverseSequence", 2, 2, .expand = expand_reverse},
    {"MaxUnpool", 2, 3, .expand = expand_unpool},
    {"Col2Im", 3, 3, .shape_inputs = IQ_INPUT_BIT(1) | IQ_INPUT_BIT(2),
     .types = iq_require_integer_lists, .shapes = columns_shapes, .evaluate = evaluate_columns,
     .scratch_bytes = iq_wide_bytes},
    {"TensorScatter", 2, 3, .flags = IQ_OP_MOVES_ELEMENTS, .index_inputs = IQ_INPUT_BIT(2),
     .types = cache_types, .shapes = cache_shapes, .evaluate = evaluate_cache},
};

const iq_op_family iq_place_ops = IQ_OP_FAMILY(ops);
