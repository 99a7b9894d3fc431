// Pooling and Resize. With the channels innermost, both combine a few lines into one, and then a
// few of its pixels into each output. planes.c takes the rest.
#include "devices/cpu/gemm/image.h"
#include "devices/cpu/lower.h"
#include "devices/cpu/ops/planes.h"
#include "devices/cpu/ops/slide.h"
#include "ops/nn/window.h"
#include "ops/vision/resize.h"

enum {
  // Binding lists every output along an axis, outside the deadline and the memory limit.
  LONGEST_AXIS = 1 << 17,
  // Each pixel of a linear resize is a call of its own, which fewer channels do not repay.
  LEAST_BLENDED_CHANNELS = 8,
};

// The inputs of one output along one axis.
typedef struct reach {
  int64_t first;
  int64_t step;
  int64_t count;
  float first_weight;
  float other_weight;
  float divisor; // of a mean, or 0
  int64_t run;   // how many outputs from this one on are alike but for an even step
} reach;

// A unit is one line of the output, or a piece of its only line.
typedef struct resample_action {
  iq_action base;
  iq_image input; // of its axes, only the sizes count
  iq_placed_rows output;
  int size;
  bool blends; // or takes the largest
  reach *down;
  reach *across;
  int64_t pieces;
} resample_action;

// `stride` is that of the axis along which the taps lie.
static void combine(const iq_task *task, const reach *over, ptrdiff_t stride, iq_taps *taps) {
  const resample_action *action = (const resample_action *)task->action;
  taps->input.data += over->first * stride;
  taps->tap_stride = over->step * stride;
  taps->count = over->count;
  taps->first_weight = over->first_weight;
  taps->other_weight = over->other_weight;
  if (action->blends) {
    task->frame->kernels->blend(taps);
  } else {
    task->frame->kernels->largest(taps, action->size);
  }
}

static bool is_one_input(const reach *over) {
  return over->count == 1 && over->first_weight == 1;
}

// Returns the pixels of the combined line.
static iq_rows combine_lines(const iq_task *task, const reach *over, char *image) {
  const resample_action *action = (const resample_action *)task->action;
  const iq_image *input = &action->input;
  if (is_one_input(over)) {
    return (iq_rows){image + over->first * input->line_stride, input->pixel_stride};
  }
  iq_taps taps = {{task->scratch, input->channels * action->size}, {image, input->pixel_stride}};
  taps.pixels = input->pixel_stride == taps.output.stride ? 1 : input->x.input;
  taps.channels = input->channels * input->x.input / taps.pixels;
  combine(task, over, input->line_stride, &taps);
  return taps.output;
}

static void work(const iq_task *task, int64_t begin, int64_t end) {
  const resample_action *action = (const resample_action *)task->action;
  const iq_image *input = &action->input;
  iq_taps taps = {.channels = input->channels};
  for (int64_t unit = begin; unit < end; unit++) {
    int64_t number = unit / action->pieces;
    int64_t piece = unit % action->pieces;
    char *image =
        iq_address(task->frame, input->place) + number / input->y.output * input->image_stride;
    const reach *down = &action->down[number % input->y.output];
    iq_rows line = combine_lines(task, down, image);
    int64_t end_x = iq_share_start(input->x.output, action->pieces, piece + 1);
    for (int64_t x = iq_share_start(input->x.output, action->pieces, piece); x < end_x;
         x += taps.pixels) {
      const reach *over = &action->across[x];
      taps.pixels = iq_min(over->run, end_x - x);
      taps.divisor = down->divisor * over->divisor;
      taps.output = iq_rows_from(task->frame, action->output, number * input->x.output + x);
      taps.input =
          (iq_rows){line.data, over->run > 1 ? (over[1].first - over->first) * line.stride : 0};
      combine(task, over, line.stride, &taps);
    }
  }
}

static void find_runs(reach *reaches, int64_t count) {
  reaches[count - 1].run = 1;
  for (reach *at = reaches + count - 1; at > reaches; at--) {
    reach *before = at - 1;
    bool is_alike = before->count == at->count && before->step == at->step &&
                    before->first_weight == at->first_weight &&
                    before->other_weight == at->other_weight && before->divisor == at->divisor;
    bool is_even = at->run > 1 && at[1].first - at->first == at->first - before->first;
    before->run = !is_alike ? 1 : is_even ? at->run + 1 : 2;
  }
}

static bool has_long_axis(const iq_shape *shape) {
  for (int axis = 0; axis < shape->rank; axis++) {
    if (shape->dims[axis] > LONGEST_AXIS) {
      return true;
    }
  }
  return false;
}

static iq_status *allocate_reaches(iq_binding *binding, resample_action *action) {
  action->down = iq_binding_allocate(binding, (size_t)action->input.y.output, sizeof(reach));
  action->across = iq_binding_allocate(binding, (size_t)action->input.x.output, sizeof(reach));
  return action->down && action->across ? NULL : iq_out_of_memory();
}

static iq_status *add_resample(iq_binding *binding, const iq_step *step, int inner,
                               resample_action *action) {
  const iq_image *input = &action->input;
  find_runs(action->across, input->x.output);
  iq_strided output;
  IQ_TRY(iq_store_rows(binding, step->result, inner, &output));
  action->output = iq_rows_of(&output, inner);
  action->size = iq_strided_size(&output);
  action->base.units = input->count * input->y.output;
  action->base.scratch_bytes = (size_t)(input->x.input * input->channels * action->size);
  action->base.cycles = action->base.units *
                        (input->x.input * input->y.kernel + input->x.output * input->x.kernel) *
                        (input->channels / 4 + 8);
  action->pieces = is_one_input(action->down) ? iq_line_pieces(input) : 1;
  action->base.units *= action->pieces;
  return iq_add_action(binding, &action->base, sizeof *action);
}

static reach window_of(const iq_call *call, const iq_window *window, int index, int64_t output) {
  iq_window_axis axis = iq_window_axis_of(window, index);
  iq_window_span taps = iq_axis_taps(&axis, output);
  float weight = 1;
  float divisor = 0;
  if (strcmp(call->op->name, "AveragePool") == 0) {
    float count = iq_pool_divisor(call, window, index, output);
    if (iq_pool_needs_division(window)) {
      divisor = count;
    } else {
      weight /= count;
    }
  }
  return (reach){output * axis.stride - axis.pad + taps.first * axis.dilation,
                 axis.dilation,
                 taps.end - taps.first,
                 weight,
                 weight,
                 divisor};
}

static bool has_empty_window(const iq_window *window) {
  for (int index = 0; index < IQ_WINDOW_AXES; index++) {
    iq_window_axis axis = iq_window_axis_of(window, index);
    for (int64_t i = 0; i < axis.output; i++) {
      iq_window_span taps = iq_axis_taps(&axis, i);
      if (taps.end == taps.first) {
        return true;
      }
    }
  }
  return false;
}

static int64_t list_windows(const iq_call *call, int axis, iq_tap *taps, int *starts) {
  iq_window window;
  iq_status_free(iq_window_resolve(call, &window)); // it has passed before
  int index = IQ_WINDOW_AXES - call->inputs[0]->shape.rank + axis;
  if (axis < 2 || (window.kernel[index] == 1 && window.strides[index] == 1)) {
    return 0;
  }
  for (int64_t i = 0; taps && i < window.output[index]; i++) {
    reach over = window_of(call, &window, index, i);
    starts[i + 1] = starts[i] + (int)over.count;
    for (int64_t j = 0; j < over.count; j++) {
      *taps++ = (iq_tap){over.first + j * over.step,
                         over.divisor != 0 ? over.divisor : over.first_weight};
    }
  }
  return window.output[index] * iq_min(window.kernel[index], window.input[index]);
}

static iq_status *read_as_it_lies(iq_binding *binding, const iq_step *step,
                                  iq_strided *out_tensor) {
  const iq_value *input = step->node->inputs[0];
  return iq_read(binding, input, IQ_ANY_STRIDES, iq_natural_order(binding, input), out_tensor);
}

static bool is_innermost(const iq_strided *tensor, int axis) {
  return tensor->shape.dims[axis] > 1 && iq_strided_is_adjacent(tensor, axis);
}

static iq_status *bind_pool(iq_binding *binding, const iq_step *step) {
  const iq_call *call = iq_call_of(binding, step->node);
  iq_window window;
  IQ_TRY(iq_window_resolve(call, &window));
  if (has_long_axis(&call->outputs[0]->shape) || has_empty_window(&window)) {
    return iq_bind_reference_step(binding, step);
  }
  resample_action action = {{work}, .blends = iq_node_is(step->node, "AveragePool")};
  iq_strided tensor;
  IQ_TRY(read_as_it_lies(binding, step, &tensor));
  if (iq_slide_gains(binding, &window, &tensor)) {
    return iq_add_slide(binding, step, &window, &tensor);
  }
  if (tensor.shape.rank > 4 || !is_innermost(&tensor, IQ_CHANNELS_LAST)) {
    iq_planes_kind mean = iq_pool_needs_division(&window) ? IQ_PLANES_MEAN : IQ_PLANES_BLEND;
    return iq_add_planes(binding, step, action.blends ? mean : IQ_PLANES_LARGEST, list_windows,
                         tensor);
  }
  action.input = iq_image_of(&tensor, &window);
  IQ_TRY(allocate_reaches(binding, &action));
  for (int index = 1; index < IQ_WINDOW_AXES; index++) {
    for (int64_t i = 0; i < window.output[index]; i++) {
      (index == 1 ? action.down : action.across)[i] = window_of(call, &window, index, i);
    }
  }
  return add_resample(binding, step, IQ_CHANNELS_LAST, &action);
}

static iq_status *create_step(iq_program *program, const iq_node *node, const char *kind,
                              iq_bind_function *bind) {
  IQ_TRY(iq_step_create_plain(program, node, kind, bind));
  program->node_steps[node->id]->takes_a_home = true;
  return NULL;
}

iq_status *iq_lower_pool(iq_program *program, iq_node *node) {
  iq_type type = node->outputs[0]->view.type;
  if ((type != IQ_F32 && type != IQ_U8) || node->output_count > 1) {
    return iq_decline(node, "it is not f32 or u8, or gives indices");
  }
  return create_step(program, node, "pool", bind_pool);
}

static bool keeps_axis(const iq_call *call, int axis) {
  int64_t size = call->inputs[0]->shape.dims[axis];
  bool keeps = call->outputs[0]->shape.dims[axis] == size;
  for (int64_t i = 0; keeps && i < size; i++) {
    iq_resize_tap tap = iq_resize_locate(call, axis, i);
    keeps = tap.low == i && tap.fraction == 0;
  }
  return keeps;
}

// Returns whether any output lies between two inputs.
static bool list_taps(const iq_call *call, int axis, reach *out_reaches) {
  bool blends = false;
  for (int64_t i = 0; i < call->outputs[0]->shape.dims[axis]; i++) {
    iq_resize_tap tap = iq_resize_locate(call, axis, i);
    out_reaches[i] = (reach){tap.low, tap.high - tap.low, 1 + (tap.fraction != 0), 1 - tap.fraction,
                             tap.fraction};
    blends = blends || tap.fraction != 0;
  }
  return blends;
}

// The axis of a plain resize's channels, if they are innermost. Otherwise 0.
static int find_channels(const iq_call *call, const iq_strided *tensor) {
  int rank = tensor->shape.rank;
  bool takes_type =
      tensor->type == IQ_F32 || (tensor->type == IQ_U8 && iq_resize_is_nearest(call->attributes));
  if (!takes_type || !iq_resize_is_plain(call->attributes) || rank < 3 || rank > 4 ||
      !keeps_axis(call, 0)) {
    return 0;
  }
  int inner = is_innermost(tensor, IQ_CHANNELS_LAST) ? IQ_CHANNELS_LAST : rank - 1;
  bool is_wide =
      tensor->shape.dims[inner] >= LEAST_BLENDED_CHANNELS || iq_resize_is_nearest(call->attributes);
  return is_wide && is_innermost(tensor, inner) && keeps_axis(call, inner) ? inner : 0;
}

static iq_status *bind_resize(iq_binding *binding, const iq_step *step) {
  const iq_call *call = iq_call_of(binding, step->node);
  const iq_shape *to = &call->outputs[0]->shape;
  if (has_long_axis(to) || to->rank == 0) {
    return iq_bind_reference_step(binding, step);
  }
  iq_strided tensor;
  IQ_TRY(read_as_it_lies(binding, step, &tensor));
  int inner = find_channels(call, &tensor);
  if (inner == 0) {
    bool picks = iq_resize_is_nearest(call->attributes);
    return iq_add_planes(binding, step, picks ? IQ_PLANES_PICK : IQ_PLANES_BLEND, iq_resize_list,
                         tensor);
  }
  int x = to->rank - 1 - (inner != IQ_CHANNELS_LAST);
  resample_action action = {{work},
                            {tensor.place, to->dims[0], to->dims[inner], tensor.strides[0],
                             .pixel_stride = tensor.strides[x], .y = {1, 1, 1},
                             .x = {tensor.shape.dims[x], to->dims[x], 2}}};
  if (to->rank == 4) {
    action.input.y = (iq_window_axis){tensor.shape.dims[x - 1], to->dims[x - 1], 2};
    action.input.line_stride = tensor.strides[x - 1];
  }
  IQ_TRY(allocate_reaches(binding, &action));
  action.down[0] = (reach){0, 0, 1, 1};
  action.blends = to->rank == 4 && list_taps(call, x - 1, action.down);
  action.blends |= list_taps(call, x, action.across);
  return add_resample(binding, step, inner, &action);
}

iq_status *iq_lower_resize(iq_program *program, iq_node *node) {
  iq_type type = node->outputs[0]->view.type;
  if ((type != IQ_F32 && type != IQ_U8 && !iq_resize_is_nearest(node->attributes)) ||
      iq_resize_crops(node->attributes)) {
    return iq_decline(node, "it crops, or blends what is not f32 or u8");
  }
  return create_step(program, node, "resize", bind_resize);
}
