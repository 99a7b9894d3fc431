#include "devices/cpu/ops/planes.h"

#include "devices/cpu/elementwise/map.h"
#include "kernels/loops.h"

enum {
  // Binding lists every tap, outside the deadline and the memory limit.
  MOST_AXIS_TAPS = 1 << 19,
  // With fewer adjacent elements, vectors run across a block of lines instead.
  LEAST_INNER = 16,
  BLOCK_LINES = 64,
  // Past this many bytes, a block is only one vector wide, so that it stays in cache.
  MOST_BLOCK_BYTES = 256 << 10,
};

typedef struct axis_taps {
  iq_tap *taps; // null if the axis stays as it is
  int *starts;
  float *divisors; // of each output of a mean
} axis_taps;

// The input is `outer` matrices of `length` by `inner`, and each becomes one of `results` by
// `inner`. A unit is one row of those, or if they are narrow a block of matrices.
typedef struct pass_action {
  iq_action base;
  iq_mixture mixture;
  iq_place input;
  iq_place output;
  int64_t outer;
  int64_t length;
  int64_t results;
  int64_t inner;
  int64_t block_lines;
} pass_action;

static void mix_rows(const iq_task *task, int64_t begin, int64_t end) {
  const pass_action *action = (const pass_action *)task->action;
  iq_mixture mixture = action->mixture;
  ptrdiff_t stride = 4 * action->inner;
  mixture.columns = action->inner;
  for (int64_t unit = begin; unit < end; unit += mixture.rows) {
    int64_t first = unit % action->results;
    mixture.input = iq_rows_from(task->frame, (iq_placed_rows){action->input, stride},
                                 unit / action->results * action->length);
    mixture.output = iq_rows_from(task->frame, (iq_placed_rows){action->output, stride}, unit);
    mixture.starts = action->mixture.starts + first;
    mixture.rows = iq_min(action->results - first, end - unit);
    task->frame->kernels->loops->mix(&mixture);
  }
}

static void mix_blocks(const iq_task *task, int64_t begin, int64_t end) {
  const pass_action *action = (const pass_action *)task->action;
  const iq_kernels *kernels = task->frame->kernels;
  const iq_placed_rows inputs = {action->input, 4 * action->length * action->inner};
  const iq_placed_rows outputs = {action->output, 4 * action->results * action->inner};
  iq_mixture mixture = action->mixture;
  for (int64_t unit = begin; unit < end; unit++) {
    int64_t first = unit * action->block_lines;
    int64_t lines = iq_min(action->block_lines, action->outer - first);
    mixture.rows = action->results;
    mixture.columns = action->inner * lines;
    mixture.input = (iq_rows){task->scratch, 4 * mixture.columns};
    mixture.output = (iq_rows){task->scratch + lines * inputs.stride, 4 * mixture.columns};
    kernels->copy((iq_grid){mixture.input.data, 4 * lines, 4},
                  (iq_grid){iq_rows_from(task->frame, inputs, first).data, 4, inputs.stride},
                  inputs.stride / 4, lines, 4);
    kernels->loops->mix(&mixture);
    kernels->copy((iq_grid){iq_rows_from(task->frame, outputs, first).data, outputs.stride, 4},
                  (iq_grid){mixture.output.data, 4, 4 * lines}, lines, outputs.stride / 4, 4);
  }
}

// Both are dense and row-major.
static iq_status *add_pass(iq_binding *binding, iq_planes_kind kind, axis_taps along, int axis,
                           const iq_strided *input, const iq_strided *output) {
  const iq_shape *shape = &input->shape;
  pass_action action = {
      {mix_rows},
      {.taps = along.taps, .starts = along.starts, .takes_largest = kind == IQ_PLANES_LARGEST},
      input->place,
      output->place,
      iq_shape_product(shape, 0, axis),
      shape->dims[axis],
      output->shape.dims[axis],
      iq_shape_product(shape, axis + 1, shape->rank)};
  int64_t lines = action.outer * action.inner;
  action.base.units = action.outer * action.results;
  action.base.cycles = lines / 8 * (action.length + along.starts[action.results]);
  if (action.inner < LEAST_INNER) {
    action.base.work = mix_blocks;
    int64_t line_bytes = 4 * (action.length + action.results) * action.inner;
    action.block_lines = line_bytes > MOST_BLOCK_BYTES / BLOCK_LINES ? LEAST_INNER : BLOCK_LINES;
    action.base.units = iq_divide_up(action.outer, action.block_lines);
    action.base.scratch_bytes = (size_t)(line_bytes * iq_min(action.block_lines, action.outer));
    action.base.cycles *= 3;
  }
  return iq_add_action(binding, &action.base, sizeof action);
}

// Copies a tensor that has the same shape, between f32 and u8 if their types differ.
static iq_status *convert(iq_binding *binding, const iq_strided *from, const iq_strided *to) {
  iq_math math = {to->type == IQ_U8 ? IQ_MATH_QUANTIZE : IQ_MATH_DEQUANTIZE, 1,
                  .highest = UINT8_MAX};
  const iq_expression copy = {to->type, 1, from->type != to->type, {*from}, {{math, ~0, ~0}}};
  return iq_add_map(binding, &copy, to);
}

// Moves a mean's divisors out of its taps, which then only add.
static iq_status *take_divisors(iq_binding *binding, size_t results, axis_taps *along) {
  along->divisors = iq_binding_allocate(binding, results, sizeof(float));
  IQ_TRY_ALLOCATION(along->divisors);
  for (size_t i = 0; i < results; i++) {
    along->divisors[i] = (float)along->taps[along->starts[i]].weight;
    for (int tap = along->starts[i]; tap < along->starts[i + 1]; tap++) {
      along->taps[tap].weight = 1;
    }
  }
  return NULL;
}

static bool are_equal(const float *values, int64_t count) {
  return memcmp(values, values + 1, (size_t)(count - 1) * sizeof *values) == 0;
}

// One division of the whole sum keeps the mean of a mask, or of counts, exact.
static iq_status *divide(iq_binding *binding, const axis_taps *axes, const int *order,
                         const iq_strided *sums, const iq_strided *to) {
  float *common = iq_binding_allocate(binding, 1, sizeof *common);
  IQ_TRY_ALLOCATION(common);
  *common = 1;
  // The divisors vary along the padded axes alone, so one plane of them serves every channel.
  iq_shape plane = to->shape;
  for (int axis = 0; axis < plane.rank; axis++) {
    const float *divisors = axes[order[axis]].divisors;
    if (!divisors || are_equal(divisors, plane.dims[axis])) {
      *common *= divisors ? divisors[0] : 1;
      plane.dims[axis] = 1;
    }
  }
  iq_expression product = {IQ_F32, 1, 0, {{iq_place_of(common), IQ_F32, plane}}};
  for (int axis = 0; axis < plane.rank; axis++) {
    if (plane.dims[axis] > 1) {
      int leaf = product.leaf_count++;
      int last = product.instruction_count++;
      product.leaves[leaf] = (iq_strided){iq_place_of(axes[order[axis]].divisors), IQ_F32, plane};
      product.leaves[leaf].strides[axis] = sizeof(float);
      product.instructions[last] = (iq_instruction){{IQ_MATH_MULTIPLY}, ~leaf, last - 1};
    }
  }
  iq_expression mean = {IQ_F32, 2, 1, {*sums, product.leaves[0]}, {{{IQ_MATH_DIVIDE}, ~0, ~1}}};
  if (product.instruction_count > 0) {
    IQ_TRY(iq_reserve_tensor(binding, NULL, IQ_F32, &plane, IQ_ROW_MAJOR, &mean.leaves[1]));
    IQ_TRY(iq_add_map(binding, &product, &mean.leaves[1]));
  }
  iq_strided_broadcast(&mean.leaves[1], &to->shape);
  return iq_add_map(binding, &mean, to);
}

// Gives the axes from the outermost in, if the tensor is dense in some order.
static void find_order(const iq_strided *tensor, int *order) {
  for (int axis = 0; axis < tensor->shape.rank; axis++) {
    int slot = axis;
    for (; slot > 0 && tensor->strides[order[slot - 1]] < tensor->strides[axis]; slot--) {
      order[slot] = order[slot - 1];
    }
    order[slot] = axis;
  }
  iq_strided sorted = *tensor;
  iq_strided_permute(&sorted, order);
  for (int axis = 0; !iq_strided_is_dense(&sorted, IQ_ROW_MAJOR) && axis < tensor->shape.rank;
       axis++) {
    order[axis] = axis;
  }
}

static iq_status *add_passes(iq_binding *binding, const iq_step *step, iq_planes_kind kind,
                             const axis_taps *axes, iq_strided input) {
  int rank = input.shape.rank;
  int order[IQ_MAX_RANK] = {0};
  iq_strided result;
  iq_strided next;
  find_order(&input, order);
  IQ_TRY(iq_store_transposed(binding, step->result, order, &result));
  iq_strided_permute(&input, order);
  iq_strided_permute(&result, order);
  // Axes that shrink go first, and the inner ones, which may need transposing, in the middle.
  int sequence[IQ_MAX_RANK];
  int count = 0;
  for (int turn = 0; turn < 2 * rank; turn++) {
    int axis = turn < rank ? turn : 2 * rank - 1 - turn;
    if (axes[order[axis]].taps &&
        (result.shape.dims[axis] < input.shape.dims[axis]) == (turn < rank)) {
      sequence[count++] = axis;
    }
  }
  if (input.type != IQ_F32 || !iq_strided_is_dense(&input, IQ_ROW_MAJOR)) {
    IQ_TRY(iq_reserve_tensor(binding, NULL, IQ_F32, &input.shape, IQ_ROW_MAJOR, &next));
    IQ_TRY(convert(binding, &input, &next));
    input = next;
  }
  for (int i = 0; i < count; i++, input = next) {
    iq_shape shape = input.shape;
    shape.dims[sequence[i]] = result.shape.dims[sequence[i]];
    next = result;
    if (i < count - 1 || result.type != IQ_F32 || kind == IQ_PLANES_MEAN) {
      IQ_TRY(iq_reserve_tensor(binding, NULL, IQ_F32, &shape, IQ_ROW_MAJOR, &next));
    }
    IQ_TRY(add_pass(binding, kind, axes[order[sequence[i]]], sequence[i], &input, &next));
  }
  return kind == IQ_PLANES_MEAN ? divide(binding, axes, order, &input, &result)
                                : convert(binding, &input, &result);
}

// A unit is one row of the output.
typedef struct pick_action {
  iq_action base;
  iq_strided input;
  iq_placed_rows output;
  iq_shape shape;
  axis_taps axes[IQ_MAX_RANK];
} pick_action;

static inline void pick_row(char *to, const char *from, ptrdiff_t stride, const iq_tap *taps,
                            int64_t count, size_t size) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; i++) {
    memcpy(to + (size_t)i * size, from + taps[i].place * stride, size);
  }
}

static void pick(const iq_task *task, int64_t begin, int64_t end) {
  const pick_action *action = (const pick_action *)task->action;
  int last = action->shape.rank - 1;
  int size = iq_strided_size(&action->input);
  ptrdiff_t stride = action->input.strides[last];
  int64_t count = action->shape.dims[last];
  const iq_tap *taps = action->axes[last].taps;
  const char *previous = NULL;
  for (int64_t unit = begin; unit < end; unit++) {
    char *to = iq_rows_from(task->frame, action->output, unit).data;
    char *from = iq_address(task->frame, action->input.place);
    for (int64_t axis = last - 1, rest = unit; axis >= 0; rest /= action->shape.dims[axis--]) {
      int64_t index = rest % action->shape.dims[axis];
      const iq_tap *along = action->axes[axis].taps;
      from += (along ? along[index].place : index) * action->input.strides[axis];
    }
    if (from == previous) {
      memcpy(to, to - action->output.stride, (size_t)(count * size));
    } else if (!taps) {
      task->frame->kernels->copy((iq_grid){to, 0, size}, (iq_grid){from, 0, stride}, 1, count,
                                 size);
    } else if (size == 4) {
      pick_row(to, from, stride, taps, count, 4);
    } else if (size == 1) {
      pick_row(to, from, stride, taps, count, 1);
    } else {
      pick_row(to, from, stride, taps, count, size == 2 ? 2 : 8);
    }
    previous = from;
  }
}

static iq_status *add_pick(iq_binding *binding, const iq_step *step, const axis_taps *axes,
                           const iq_strided *input) {
  iq_strided output;
  IQ_TRY(iq_store(binding, step->result, IQ_ROW_MAJOR, &output));
  pick_action action = {{pick}, *input, iq_rows_of(&output, IQ_ROW_MAJOR), output.shape};
  memcpy(action.axes, axes, sizeof action.axes);
  action.base.units = iq_shape_product(&output.shape, 0, output.shape.rank - 1);
  action.base.cycles = iq_shape_count(&output.shape);
  return iq_add_action(binding, &action.base, sizeof action);
}

iq_status *iq_add_planes(iq_binding *binding, const iq_step *step, iq_planes_kind kind,
                         iq_axis_lister *list, iq_strided input) {
  const iq_call *call = iq_call_of(binding, step->node);
  axis_taps axes[IQ_MAX_RANK] = {{0}};
  for (int axis = 0; axis < input.shape.rank; axis++) {
    int64_t most = list(call, axis, NULL, NULL);
    if (most > MOST_AXIS_TAPS) {
      return iq_bind_reference_step(binding, step);
    }
    if (most > 0) {
      size_t results = (size_t)call->outputs[0]->shape.dims[axis];
      axes[axis].taps = iq_binding_allocate(binding, (size_t)most, sizeof(iq_tap));
      axes[axis].starts = iq_binding_allocate(binding, results + 1, sizeof(int));
      IQ_TRY_ALLOCATION(axes[axis].taps && axes[axis].starts);
      list(call, axis, axes[axis].taps, axes[axis].starts);
      IQ_TRY(kind == IQ_PLANES_MEAN ? take_divisors(binding, results, &axes[axis]) : NULL);
    }
  }
  return kind == IQ_PLANES_PICK ? add_pick(binding, step, axes, &input)
                                : add_passes(binding, step, kind, axes, input);
}
