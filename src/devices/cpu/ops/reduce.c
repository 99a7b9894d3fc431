// Reductions, the places of extremes and running totals. Each pass takes axes that are adjacent in
// memory.
#include "ops/core/reduce.h"

#include "devices/cpu/elementwise/recipe.h"
#include "devices/cpu/lower.h"

enum {
  // The sums and extremes of f32 keep this many columns in registers.
  REGISTER_COLUMNS = 64,
  // A lone matrix of this many elements is first reduced in stretches of its rows. Threads can then
  // share it, and each reads what it most likely wrote itself.
  LEAST_CUT_ELEMENTS = 1 << 17,
  LEAST_STRETCH_ROWS = 16,
  MOST_STRETCHES = 16,
  // A kernel cannot be stopped, and counts places in 32 bits.
  MOST_UNIT_ELEMENTS = 1 << 24,
};

// The input is `outer` matrices of `length` by `inner`, and `length` is reduced. A unit is part of
// one matrix's columns.
typedef struct reduce_action {
  iq_action base;
  iq_reducer *kernel; // null for those sums and extremes
  iq_reduction reduction;
  iq_reduce pass; // its options
  bool is_running;
  iq_place input;
  iq_place output;
  int input_size;
  int output_size;
  int64_t outer;
  int64_t length;
  int64_t inner;
  int64_t unit_columns;
  int64_t cut_length; // if not 0, the matrices are even shares of this many rows
} reduce_action;

static void apply(const iq_task *task, const iq_reduce *pass) {
  const reduce_action *action = (const reduce_action *)task->action;
  const iq_kernels *kernels = task->frame->kernels;
  if (action->kernel) {
    action->kernel(pass);
  } else {
    (pass->along_rows ? kernels->reduce_rows : kernels->reduce_columns)(
        action->reduction, (float *)pass->output.data, pass->input, pass->rows, pass->columns,
        (float)pass->divisor);
  }
}

static void work(const iq_task *task, int64_t begin, int64_t end) {
  const reduce_action *action = (const reduce_action *)task->action;
  char *input = iq_address(task->frame, action->input);
  char *output = iq_address(task->frame, action->output);
  int64_t results = action->is_running ? action->length : 1;
  iq_reduce pass = action->pass;
  pass.along_rows = action->inner == 1;
  pass.input.stride = (pass.along_rows ? action->length : action->inner) * action->input_size;
  pass.output.stride = (pass.along_rows ? results : action->inner) * action->output_size;
  int64_t parts = action->base.units / action->outer;
  bool takes_all = pass.along_rows && !action->cut_length;
  int64_t all_rows = action->cut_length ? action->cut_length : action->outer * action->length;
  for (int64_t unit = begin; unit < end; unit = takes_all ? end : unit + 1) {
    int64_t matrix = unit / parts;
    int64_t column = unit % parts * action->unit_columns;
    int64_t first = iq_share_start(all_rows, action->outer, matrix);
    int64_t length = iq_share_start(all_rows, action->outer, matrix + 1) - first;
    pass.input.data = input + (first * action->inner + column) * action->input_size;
    pass.output.data = output + (matrix * results * action->inner + column) * action->output_size;
    pass.rows = takes_all ? end - begin : pass.along_rows ? 1 : length;
    pass.columns = pass.along_rows ? length : iq_min(action->unit_columns, action->inner - column);
    apply(task, &pass);
  }
}

// Takes the innermost run of marked axes in this order of memory, which then have the size 1 in
// `shape`. Returns whether there is another.
static bool take_axes(iq_shape *shape, const bool *marked, int order, reduce_action *action) {
  bool has_more = false;
  action->outer = action->length = action->inner = 1;
  for (int i = shape->rank - 1; i >= 0; i--) {
    int axis = order == IQ_ROW_MAJOR || i == 0 ? i : i == shape->rank - 1 ? 1 : i + 1;
    if (marked[axis] && action->outer == 1) {
      action->length *= shape->dims[axis];
      shape->dims[axis] = 1;
    } else {
      *(action->length > 1 ? &action->outer : &action->inner) *= shape->dims[axis];
      has_more = has_more || (marked[axis] && shape->dims[axis] > 1);
    }
  }
  return has_more;
}

static iq_status *add_pass(iq_binding *binding, reduce_action *action, const iq_strided *input,
                           const iq_strided *output) {
  action->input = input->place;
  action->output = output->place;
  action->input_size = iq_strided_size(input);
  action->output_size = iq_strided_size(output);
  action->unit_columns = action->kernel ? IQ_REDUCER_COLUMNS : REGISTER_COLUMNS;
  action->base.units = action->outer * iq_divide_up(action->inner, action->unit_columns);
  action->base.cycles = iq_shape_count(&input->shape) / (action->kernel ? 2 : 8);
  return iq_add_action(binding, &action->base, sizeof *action);
}

// Makes `tensor` the results of the stretches, and the action one that reduces those.
static iq_status *reduce_stretches(iq_binding *binding, reduce_action *action, iq_strided *tensor) {
  reduce_action first = *action;
  first.cut_length = action->length;
  first.outer = 2;
  while (first.outer < MOST_STRETCHES && 2 * first.outer * LEAST_STRETCH_ROWS <= action->length) {
    first.outer *= 2;
  }
  action->length = first.outer;
  const iq_strided whole = *tensor;
  IQ_TRY(iq_reserve_tensor(binding, NULL, whole.type, &(iq_shape){2, {first.outer, first.inner}},
                           IQ_ROW_MAJOR, tensor));
  return add_pass(binding, &first, &whole, tensor);
}

static bool is_search(const iq_node *node) {
  return iq_node_is(node, "ArgMax") || iq_node_is(node, "ArgMin");
}

// False if no kernel has the node's operator and type.
static bool start_action(const iq_kernels *kernels, const iq_node *node,
                         reduce_action *out_action) {
  iq_type type = node->inputs[0]->view.type;
  bool averages = iq_node_is(node, "ReduceMean") && iq_type_is_float(type);
  const char *name = averages ? "ReduceSum" : node->op->name;
  *out_action = (reduce_action){{work},
                                iq_find_reducer(kernels, name, type),
                                iq_node_is(node, "ReduceMax")   ? IQ_REDUCE_MAX
                                : iq_node_is(node, "ReduceMin") ? IQ_REDUCE_MIN
                                                                : IQ_REDUCE_SUM,
                                {.divisor = 1},
                                iq_node_is(node, "CumSum") || iq_node_is(node, "CumProd")};
  iq_reduce_attributes stated = iq_reduce_attributes_of(node->attributes);
  out_action->pass.excludes = stated.excludes;
  out_action->pass.reverses = is_search(node) ? stated.takes_last : stated.reverses;
  return out_action->kernel || type == IQ_F32;
}

static iq_status *mark_axes(const iq_call *call, bool is_running, bool searches, bool *out_marked) {
  if (!is_running && !searches) {
    return iq_reduce_axes(call, out_marked);
  }
  int axis = 0;
  IQ_TRY(iq_running_axis(call, &axis));
  out_marked[axis] = true;
  return NULL;
}

static iq_status *bind(iq_binding *binding, const iq_step *step) {
  const iq_node *node = step->node;
  iq_shape shape = *iq_shape_of(binding, node->inputs[0]);
  int64_t count = iq_shape_count(&shape);
  int64_t results = iq_shape_count(iq_shape_of(binding, step->result));
  if (count == 0) {
    return iq_bind_reference_step(binding, step);
  }
  reduce_action action;
  start_action(iq_kernels_of(binding->program), node, &action);
  bool marked[IQ_MAX_RANK] = {false};
  IQ_TRY(mark_axes(iq_call_of(binding, node), action.is_running, is_search(node), marked));
  // Otherwise the result's channels are its axis 1, or it has none.
  int order = marked[0] ? IQ_ROW_MAJOR : iq_natural_order(binding, node->inputs[0]);
  iq_shape rest = shape;
  take_axes(&rest, marked, order, &action);
  if ((action.is_running || is_search(node)) &&
      action.length * iq_min(action.inner, IQ_REDUCER_COLUMNS) > MOST_UNIT_ELEMENTS) {
    return iq_bind_reference_step(binding, step);
  }
  iq_strided input;
  iq_strided output;
  IQ_TRY(iq_read(binding, node->inputs[0], IQ_DENSE, order, &input));
  for (; take_axes(&shape, marked, order, &action); input = output) {
    IQ_TRY(iq_reserve_tensor(binding, NULL, input.type, &shape, order, &output));
    IQ_TRY(add_pass(binding, &action, &input, &output));
  }
  if (action.outer == 1 && !action.is_running && !is_search(node) &&
      action.length >= 2 * LEAST_STRETCH_ROWS &&
      action.length * action.inner >= LEAST_CUT_ELEMENTS) {
    IQ_TRY(reduce_stretches(binding, &action, &input));
  }
  order = marked[1] && !action.is_running ? IQ_ROW_MAJOR : order;
  IQ_TRY(iq_store(binding, step->result, order, &output));
  action.pass.divisor = iq_node_is(node, "ReduceMean") ? (double)count / (double)results : 1;
  return add_pass(binding, &action, &input, &output);
}

iq_status *iq_lower_reduce(iq_program *program, iq_node *node) {
  reduce_action action;
  if (!start_action(iq_kernels_of(program), node, &action)) {
    return iq_decline(node, "there is no kernel for its type");
  }
  return iq_step_create_plain(program, node, action.is_running ? "scan" : "reduce", bind);
}
