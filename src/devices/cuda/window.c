// Convolutions and pools. Images stay channels-first, which is what cuDNN's f32 kernels read.
#include <math.h>
#include <stdlib.h>

#include "devices/cuda/steps.h"
#include "ops/nn/window.h"

enum {
  // Leaves room in 32 bits for a place plus a stride.
  MOST_REACH = 1 << 29,
  // cuDNN does not split the depth, so one small image with deep filters leaves the GPU idle. It is
  // turned into a product by im2col instead. A pointwise one already is a product, and needs no
  // plan.
  LEAST_IM2COL_DEPTH = 256,
  MOST_IM2COL_ELEMENTS = 4 << 20,
  // Past this, cuDNN's depthwise kernel with an epilogue is slower than its plain one and a map.
  MOST_FUSED_DEPTHWISE_ELEMENTS = 1 << 17,
};

static int64_t reach_of(const iq_window *window, int axis) {
  return (window->output[axis] - 1) * window->strides[axis] +
         (window->kernel[axis] - 1) * window->dilations[axis] + 1;
}

static iq_status *describe_axes(const iq_window *window, iq_gpu_window *described) {
  for (int axis = 0; axis < IQ_WINDOW_AXES; axis++) {
    int64_t pads = window->pads_begin[axis] + llabs(window->pads_end[axis]);
    int64_t step = iq_max(window->strides[axis], window->dilations[axis]);
    if (iq_max(iq_max(window->input[axis] + pads, reach_of(window, axis)), step) > MOST_REACH) {
      return iq_error(IQ_UNSUPPORTED, "the window is past this device's limit of 2^29 elements");
    }
    described->axes[axis] = (iq_gpu_window_axis){
        iq_gpu_size_of(window->output[axis]),  iq_gpu_size_of(window->kernel[axis]),
        iq_gpu_size_of(window->strides[axis]), iq_gpu_size_of(reach_of(window, axis)),
        (int32_t)window->input[axis],          (int32_t)window->dilations[axis],
        (int32_t)window->pads_begin[axis],     (int32_t)window->pads_end[axis]};
  }
  return iq_gpu_check_size(
      &(iq_shape){3, {window->kernel[0], window->kernel[1], window->kernel[2]}});
}

iq_status *iq_gpu_bind_pool(iq_binding *binding, const iq_step *step) {
  const iq_node *node = step->node;
  iq_window window;
  iq_gpu_action action = {
      .launch = {.count = iq_shape_count(iq_shape_of(binding, step->result)), IQ_GPU_POOL}};
  IQ_TRY(iq_window_resolve(iq_call_of(binding, node), &window));
  IQ_TRY(describe_axes(&window, &action.launch.window));
  bool counts_padding = iq_pool_counts_padding(node->attributes);
  action.launch.window.pooling = iq_node_is(node, "MaxPool") ? IQ_GPU_POOL_LARGEST
                                 : counts_padding            ? IQ_GPU_POOL_PADDED_MEAN
                                                             : IQ_GPU_POOL_MEAN;
  IQ_TRY(iq_gpu_read_dense(binding, node->inputs[0], &action.places[0]));
  IQ_TRY(iq_gpu_store_dense(binding, step->result, &action.places[IQ_GPU_RESULT]));
  return iq_gpu_add(binding, &action);
}

// Fills in all of a convolution's action but its axes, its image, its result and its epilogue.
static iq_status *begin_convolution(iq_binding *binding, const iq_step *step, bool is_backwards,
                                    iq_gpu_action *out_action) {
  const iq_node *node = step->node;
  const iq_shape *image = iq_shape_of(binding, node->inputs[0]);
  const iq_shape *result = iq_shape_of(binding, step->result);
  iq_gpu_window window = {.batch = (int32_t)image->dims[0],
                          (int32_t)(is_backwards ? result : image)->dims[1],
                          (int32_t)(is_backwards ? image : result)->dims[1],
                          (int32_t)iq_conv_groups(node->attributes),
                          is_backwards,
                          iq_gpu_precision(binding->program) != IQ_PRECISION_F32};
  *out_action = (iq_gpu_action){
      .launch = {.count = iq_shape_count(result), IQ_GPU_CONVOLUTION, .window = window}};
  return iq_gpu_read_dense(binding, node->inputs[1], &out_action->places[1]);
}

static iq_strided dense_floats(iq_place place, iq_shape shape) {
  return iq_strided_dense(place, IQ_F32, &shape, IQ_ROW_MAJOR);
}

static bool is_pointwise(const iq_window *window) {
  bool keeps = true;
  for (int axis = 0; axis < IQ_WINDOW_AXES; axis++) {
    keeps = keeps && window->kernel[axis] == 1 && window->strides[axis] == 1 &&
            window->pads_begin[axis] == 0 && window->pads_end[axis] == 0;
  }
  return keeps;
}

// The kernel computes the elementwise nodes before it as it goes.
static iq_status *im2col(iq_binding *binding, const iq_value *image, const iq_gpu_window *window,
                         iq_strided *matrix) {
  iq_expression given;
  iq_gpu_action action;
  IQ_TRY(iq_express(binding, image, &given));
  IQ_TRY(
      iq_reserve(binding, (size_t)iq_shape_count(&matrix->shape) * sizeof(float), &matrix->place));
  iq_strided in_order = dense_floats(matrix->place, given.leaves[0].shape);
  IQ_TRY(iq_gpu_describe_walk(binding, given, &in_order, NULL, &action));
  iq_shape reach = {4,
                    {window->channels, window->axes[0].reach.count, window->axes[1].reach.count,
                     window->axes[2].reach.count}};
  IQ_TRY(iq_gpu_check_size(&reach));
  action.launch.kind = IQ_GPU_IM2COL;
  action.launch.count = iq_shape_count(&reach);
  action.launch.window = *window;
  return iq_gpu_add(binding, &action);
}

// One image's convolution as the product of its filters and its im2col matrix.
static iq_status *add_as_product(iq_binding *binding, const iq_step *step, const iq_window *window,
                                 const iq_gpu_action *convolution) {
  const iq_gpu_window *sizes = &convolution->launch.window;
  const iq_value *image = step->node->inputs[0];
  int64_t depth = sizes->channels * iq_window_volume(window->kernel);
  iq_strided filters = dense_floats(convolution->places[1], (iq_shape){2, {sizes->filters, depth}});
  iq_strided matrix =
      dense_floats((iq_place){0}, (iq_shape){2, {depth, iq_window_volume(window->output)}});
  IQ_TRY(is_pointwise(window) ? iq_gpu_read_dense(binding, image, &matrix.place)
                              : im2col(binding, image, sizes, &matrix));
  return iq_gpu_add_layer(binding, step->result, filters, matrix, &(iq_gpu_epilogue){step->result});
}

static bool suits_product(const iq_gpu_window *sizes, const iq_window *window) {
  int64_t depth = sizes->channels * iq_window_volume(window->kernel);
  int64_t pixels = iq_window_volume(window->output);
  if (sizes->batch > 1 || sizes->groups > 1) {
    return false;
  }
  return is_pointwise(window) ||
         (depth >= LEAST_IM2COL_DEPTH && pixels <= MOST_IM2COL_ELEMENTS / depth &&
          iq_gpu_split_k(sizes->filters, pixels, depth) > 1);
}

// cuDNN pads both ends alike, so an image with uneven padding is first copied into zeros.
static iq_status *pad_evenly(iq_binding *binding, iq_window *window, iq_gpu_action *action) {
  const iq_gpu_window *sizes = &action->launch.window;
  iq_shape shape = {1 + IQ_WINDOW_AXES, {(int64_t)sizes->batch * sizes->channels}};
  memcpy(&shape.dims[1], window->input, sizeof window->input);
  iq_expression image = {IQ_F32, 1, .leaves = {dense_floats(action->places[0], shape)}};
  for (int axis = 0; axis < IQ_WINDOW_AXES; axis++) {
    shape.dims[1 + axis] += window->pads_begin[axis] + window->pads_end[axis];
  }
  iq_strided padded;
  IQ_TRY(iq_gpu_check_size(&shape));
  IQ_TRY(iq_reserve_tensor(binding, NULL, IQ_F32, &shape, IQ_ROW_MAJOR, &padded));
  IQ_TRY(iq_gpu_add_filler(binding, 0, &padded));
  action->places[0] = padded.place;
  for (int axis = 0; axis < IQ_WINDOW_AXES; axis++) {
    iq_strided_slice(&padded, 1 + axis, window->pads_begin[axis], 1, window->input[axis]);
    window->input[axis] = shape.dims[1 + axis];
    window->pads_begin[axis] = window->pads_end[axis] = 0;
  }
  IQ_TRY(iq_gpu_add_map(binding, &image, &padded));
  return describe_axes(window, &action->launch.window);
}

// cuDNN's quick kernels have an epilogue only as far as a Relu. Its depthwise one also has a
// ceiling.
static iq_gpu_epilogue find_epilogue(const iq_binding *binding, const iq_value *result,
                                     const iq_gpu_launch *launch) {
  bool is_depthwise = launch->window.groups > 1 && launch->window.groups == launch->window.channels;
  iq_gpu_epilogue epilogue = iq_gpu_find_epilogue(binding, result, 1, is_depthwise ? 1 : INFINITY);
  bool gains = epilogue.clamps && (!is_depthwise || launch->count <= MOST_FUSED_DEPTHWISE_ELEMENTS);
  return gains ? epilogue : (iq_gpu_epilogue){result};
}

iq_status *iq_gpu_bind_conv(iq_binding *binding, const iq_step *step) {
  if (iq_shape_count(iq_shape_of(binding, step->node->inputs[0])) == 0) {
    return iq_gpu_fill(binding, step->result, 0);
  }
  iq_window window;
  iq_gpu_action action;
  IQ_TRY(iq_window_resolve(iq_call_of(binding, step->node), &window));
  IQ_TRY(begin_convolution(binding, step, false, &action));
  IQ_TRY(describe_axes(&window, &action.launch.window));
  if (suits_product(&action.launch.window, &window)) {
    return add_as_product(binding, step, &window, &action);
  }
  IQ_TRY(iq_gpu_read_dense(binding, step->node->inputs[0], &action.places[0]));
  if (memcmp(window.pads_begin, window.pads_end, sizeof window.pads_end) != 0) {
    IQ_TRY(pad_evenly(binding, &window, &action));
  }
  iq_gpu_epilogue epilogue = find_epilogue(binding, step->result, &action.launch);
  action.places[2] = epilogue.residual;
  action.places[IQ_GPU_BIAS] = epilogue.bias;
  action.launch.window.highest = epilogue.highest;
  IQ_TRY(iq_gpu_store_epilogue(binding, step->result, &epilogue, &action.places[IQ_GPU_RESULT]));
  return iq_gpu_add(binding, &action);
}

// Sums that stay i32 may pass 2^24, so a plain kernel computes each of them.
iq_status *iq_gpu_bind_integer_conv(iq_binding *binding, const iq_step *step) {
  const iq_node *node = step->node;
  iq_strided to;
  IQ_TRY(iq_store(binding, step->result, IQ_ROW_MAJOR, &to));
  if (iq_shape_count(iq_shape_of(binding, node->inputs[0])) == 0) {
    return iq_gpu_add_zeros(binding, &to);
  }
  iq_window window;
  iq_gpu_action action;
  IQ_TRY(iq_window_resolve(iq_call_of(binding, node), &window));
  IQ_TRY(begin_convolution(binding, step, false, &action));
  IQ_TRY(describe_axes(&window, &action.launch.window));
  for (size_t i = 0; i < 2; i++) {
    iq_strided levels;
    IQ_TRY(iq_gpu_subtract_zero_point(binding, node, i, to.shape.rank - 1, &levels));
    action.places[i] = levels.place;
  }
  action.places[IQ_GPU_RESULT] = to.place;
  action.launch.kind = IQ_GPU_INTEGER_CONVOLUTION;
  return iq_gpu_add(binding, &action);
}

// It is a convolution run backwards, with no padding. The result is the middle of that one's.
iq_status *iq_gpu_bind_conv_transpose(iq_binding *binding, const iq_step *step) {
  if (iq_shape_count(iq_shape_of(binding, step->node->inputs[0])) == 0) {
    return iq_gpu_fill(binding, step->result, 0);
  }
  iq_window given;
  iq_gpu_action action;
  IQ_TRY(iq_window_resolve(iq_call_of(binding, step->node), &given));
  IQ_TRY(begin_convolution(binding, step, true, &action));
  IQ_TRY(iq_gpu_read_dense(binding, step->node->inputs[0], &action.places[0]));
  const iq_shape *shape = iq_shape_of(binding, step->result);
  iq_shape whole = {2 + IQ_WINDOW_AXES, {shape->dims[0], shape->dims[1]}};
  iq_window forward = given;
  for (int axis = 0; axis < IQ_WINDOW_AXES; axis++) {
    if (given.pads_begin[axis] < 0 || -given.pads_end[axis] >= given.strides[axis]) {
      return iq_error(IQ_UNSUPPORTED,
                      "on this device the output cannot reach a stride past the windows");
    }
    forward.output[axis] = given.input[axis];
    forward.input[axis] = whole.dims[2 + axis] =
        given.pads_begin[axis] + given.output[axis] + iq_max(given.pads_end[axis], 0);
    forward.pads_begin[axis] = forward.pads_end[axis] = 0;
  }
  IQ_TRY(iq_gpu_check_size(&whole));
  IQ_TRY(describe_axes(&forward, &action.launch.window));
  iq_strided middle = dense_floats((iq_place){0}, whole);
  for (int axis = 0; axis < IQ_WINDOW_AXES; axis++) {
    iq_strided_slice(&middle, 2 + axis, given.pads_begin[axis], 1, given.output[axis]);
  }
  iq_strided_reshape(&middle, shape);
  ptrdiff_t skipped = middle.place.offset;
  IQ_TRY(iq_store_within(binding, step->result, (size_t)iq_shape_count(&whole) * sizeof(float),
                         &middle));
  action.places[IQ_GPU_RESULT] = (iq_place){middle.place.base, middle.place.offset - skipped};
  return iq_gpu_add(binding, &action);
}
