#include "ops/control/control.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/memory/buffer.h"
#include "base/sizes.h"
#include "ops/control/dynamic.h"
#include "ops/infer.h"
#include "ops/registry.h"

// Positions among the inputs of a Loop and of its body.
enum {
  COUNTER,
  CONDITION
};

// ---- Subgraphs ----

static const iq_attribute *find_subgraph(const iq_node *node, const char *name) {
  return iq_attribute_find(node->attributes, name, IQ_ATTRIBUTE_GRAPH);
}

static const iq_graph *graph_of(const iq_attribute *subgraph) {
  return subgraph->data;
}

static size_t carried_count(const iq_node *loop) {
  return (size_t)iq_attribute_int(loop->attributes, "carried_count", 0);
}

static bool gives_sequences(const iq_node *loop) {
  return iq_attribute_int(loop->attributes, "gives_sequences", 0) != 0;
}

iq_captures iq_subgraph_captures(const iq_node *node, const iq_attribute *subgraph) {
  if (iq_node_is(node, "Loop")) {
    size_t first = IQ_FIRST_CARRIED + carried_count(node);
    return (iq_captures){first, first};
  }
  bool is_first = subgraph == find_subgraph(node, "then_branch");
  return (iq_captures){0, is_first ? 1 : node->input_count - graph_of(subgraph)->input_count};
}

static iq_status *bind_input(iq_graph *graph, iq_value *input, const iq_value *operand,
                             bool is_capture) {
  if (input->view.type != operand->view.type) {
    return iq_error(IQ_INVALID_ARGUMENT, "it is given %s for %s", iq_type_name(operand->view.type),
                    iq_type_name(input->view.type));
  }
  if (is_capture) {
    return iq_value_learn(graph, input, operand) ? NULL : iq_out_of_memory();
  }
  iq_shape *shape = &input->view.shape;
  iq_shape_forget_symbols(shape, 0);
  if (!iq_shape_covers(shape, &operand->view.shape)) {
    // The model has been reshaped, and there is no telling which sizes the body keeps.
    for (int axis = 0; axis < shape->rank; axis++) {
      shape->dims[axis] = IQ_UNKNOWN;
    }
    iq_shape_widen(shape, &operand->view.shape);
  }
  input->view.data = NULL;
  return NULL;
}

static iq_status *specialize(const iq_node *node, iq_captures captures, iq_graph *graph) {
  if (graph->nesting >= IQ_MAX_NESTING) {
    return iq_error(IQ_UNSUPPORTED, "subgraphs are nested more than %d deep", IQ_MAX_NESTING);
  }
  graph->symbol_count = node->graph->symbol_count;
  size_t offset = captures.first_operand - captures.first_input;
  for (size_t i = iq_node_is(node, "Loop") ? IQ_FIRST_CARRIED : 0; i < graph->input_count; i++) {
    bool is_capture = i >= captures.first_input;
    IQ_TRY(bind_input(graph, graph->inputs[i].value, node->inputs[offset + i], is_capture));
  }
  return iq_infer_graph(graph);
}

iq_status *iq_subgraph_specialize(const iq_node *node, const iq_attribute *subgraph,
                                  iq_graph **out_graph) {
  IQ_TRY(iq_graph_duplicate(graph_of(subgraph), true, out_graph));
  iq_status *status = specialize(node, iq_subgraph_captures(node, subgraph), *out_graph);
  if (status) {
    iq_graph_release(*out_graph);
    *out_graph = NULL;
  }
  return iq_status_annotate(status, "%s", subgraph->name);
}

// What the node's graph may know of a specialized subgraph's output.
static iq_view seen_outside(const iq_node *node, const iq_graph *graph, size_t index) {
  iq_view view = graph->outputs[index].value->view;
  iq_shape_forget_symbols(&view.shape, node->graph->symbol_count);
  view.data = NULL;
  return view;
}

static iq_status *check_single(const iq_view *view, iq_type type, const char *what) {
  int64_t count = iq_view_count(view);
  if (view->type != type || (count >= 0 && count != 1)) {
    return iq_error(IQ_INVALID_ARGUMENT, "%s is %s %s but must be one %s", what,
                    iq_type_name(view->type), iq_shape_format(&view->shape).text,
                    iq_type_name(type));
  }
  return NULL;
}

static iq_status *read_condition(const iq_tensor *condition, bool *out_holds) {
  IQ_TRY(check_single(&condition->view, IQ_BOOL, "the condition"));
  *out_holds = iq_view_integer(&condition->view, 0);
  return NULL;
}

// ---- If ----

static iq_status *join_branch(const iq_node *node, const iq_graph *branch, bool is_first) {
  if (branch->output_count != node->output_count) {
    return iq_error(IQ_INVALID_ARGUMENT, "it has %zu outputs but a branch has %zu",
                    node->output_count, branch->output_count);
  }
  for (size_t i = 0; i < node->output_count; i++) {
    iq_view view = seen_outside(node, branch, i);
    iq_view *output = &node->outputs[i]->view;
    *output = is_first ? view : *output;
    if (output->type != view.type) {
      return iq_error(IQ_INVALID_ARGUMENT, "output %zu is %s in one branch and %s in the other", i,
                      iq_type_name(output->type), iq_type_name(view.type));
    }
    iq_shape_widen(&output->shape, &view.shape);
  }
  return NULL;
}

static iq_status *infer_if(const iq_node *node) {
  IQ_TRY(check_single(&node->inputs[0]->view, IQ_BOOL, "the condition"));
  const iq_attribute *branches[] = {find_subgraph(node, "then_branch"),
                                    find_subgraph(node, "else_branch")};
  size_t input_count = 1;
  for (size_t i = 0; i < IQ_COUNT_OF(branches); i++) {
    input_count += branches[i] ? graph_of(branches[i])->input_count : 0;
  }
  if ((!branches[0] && !branches[1]) || input_count != node->input_count) {
    return iq_error(IQ_INVALID_ARGUMENT, "its branches are missing or do not fit its inputs");
  }
  bool is_first = true;
  for (size_t i = 0; i < IQ_COUNT_OF(branches); i++) {
    iq_graph *branch = NULL;
    iq_status *status = branches[i] ? iq_subgraph_specialize(node, branches[i], &branch) : NULL;
    bool is_last_hope = is_first && (i == 1 || !branches[1]);
    if (!is_last_hope && iq_branch_failure_can_wait(status)) {
      iq_status_free(status);
      continue;
    }
    status = branch ? join_branch(node, branch, is_first) : status;
    is_first = is_first && !branch;
    iq_graph_release(branch);
    IQ_TRY(status);
  }
  return NULL;
}

iq_status *iq_if_choose(const iq_node *node, iq_tensor *const *inputs,
                        const iq_attribute **out_branch) {
  bool holds = false;
  IQ_TRY(read_condition(inputs[0], &holds));
  const char *name = holds ? "then_branch" : "else_branch";
  *out_branch = find_subgraph(node, name);
  return *out_branch ? NULL
                     : iq_error(IQ_INVALID_ARGUMENT, "%s: %s", name,
                                iq_attribute_string(node->attributes, name, "it is missing"));
}

// ---- Loop ----

static iq_status *infer_carried(const iq_node *node, const iq_graph *body, size_t index) {
  iq_view taken = body->inputs[IQ_FIRST_CARRIED + index].value->view;
  iq_view given = seen_outside(node, body, 1 + index);
  iq_shape_forget_symbols(&taken.shape, 0);
  if (given.type != taken.type || !iq_shape_covers(&taken.shape, &given.shape)) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "the body takes carried value %zu as %s %s but gives %s %s", index,
                    iq_type_name(taken.type), iq_shape_format(&taken.shape).text,
                    iq_type_name(given.type), iq_shape_format(&given.shape).text);
  }
  iq_shape_widen(&given.shape, &node->inputs[IQ_FIRST_CARRIED + index]->view.shape);
  node->outputs[index]->view = given;
  return NULL;
}

static iq_status *stack_shape(const iq_shape *row, int64_t count, iq_shape *out_shape) {
  if (row->rank == IQ_MAX_RANK) {
    return iq_error(IQ_UNSUPPORTED, "a scan output would have more than %d axes", IQ_MAX_RANK);
  }
  *out_shape = (iq_shape){row->rank < 0 ? IQ_UNKNOWN : row->rank + 1, {count}};
  for (int axis = 0; axis < row->rank; axis++) {
    out_shape->dims[axis + 1] = row->dims[axis];
  }
  return iq_shape_check(out_shape);
}

// After no iteration the open sizes of a row are 0, so they cannot keep their symbols.
static iq_status *infer_scanned(const iq_node *node, const iq_graph *body, size_t index) {
  iq_view row = seen_outside(node, body, 1 + index);
  iq_shape_forget_symbols(&row.shape, 0);
  if (row.type >= IQ_MAP) {
    return iq_error(IQ_UNSUPPORTED, "a scan output is %s", iq_type_name(row.type));
  }
  if (gives_sequences(node)) {
    node->outputs[index]->view = (iq_view){IQ_SEQUENCE | row.type, row.shape};
    return NULL;
  }
  node->outputs[index]->view.type = row.type;
  return stack_shape(&row.shape, IQ_UNKNOWN, &node->outputs[index]->view.shape);
}

static iq_status *infer_from_body(const iq_node *node, const iq_graph *body) {
  const iq_view *counter = &body->inputs[COUNTER].value->view;
  const iq_view *condition = &body->inputs[CONDITION].value->view;
  if (counter->type != IQ_I64 || counter->shape.rank != 0 || condition->type != IQ_BOOL ||
      condition->shape.rank != 0) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "the body must first take an i64 and a bool, both scalars");
  }
  IQ_TRY(check_single(&body->outputs[0].value->view, IQ_BOOL, "the body's condition"));
  for (size_t i = 0; i < node->output_count; i++) {
    IQ_TRY(i < carried_count(node) ? infer_carried(node, body, i) : infer_scanned(node, body, i));
  }
  return NULL;
}

static iq_status *infer_loop(const iq_node *node) {
  IQ_TRY(check_single(&node->inputs[COUNTER]->view, IQ_I64, "the trip count"));
  IQ_TRY(check_single(&node->inputs[CONDITION]->view, IQ_BOOL, "the condition"));
  const iq_attribute *subgraph = find_subgraph(node, "body");
  size_t carried = carried_count(node);
  if (!subgraph || graph_of(subgraph)->input_count != node->input_count ||
      graph_of(subgraph)->output_count != 1 + node->output_count ||
      carried > node->input_count - IQ_FIRST_CARRIED || carried > node->output_count) {
    return iq_error(IQ_INVALID_ARGUMENT, "its body is missing or does not fit it");
  }
  iq_graph *body = NULL;
  IQ_TRY(iq_subgraph_specialize(node, subgraph, &body));
  iq_status *status = infer_from_body(node, body);
  iq_graph_release(body);
  return status;
}

// The rows of a scan output so far.
typedef struct scan_output {
  iq_shape row;
  char *bytes;
  size_t used;
  size_t capacity;
} scan_output;

typedef struct loop {
  const iq_computation *computation;
  size_t carried;
  int64_t iteration;
  bool goes_on;
  iq_tensor **inputs; // the body's; the carried ones are held in the computation's outputs
  iq_tensor **outputs;
  scan_output *scans; // by output
} loop;

static iq_status *add_row(scan_output *rows, int64_t index, const iq_view *row) {
  rows->row = index == 0 ? row->shape : rows->row;
  if (!iq_shape_equal(&rows->row, &row->shape)) {
    return iq_error(IQ_INVALID_ARGUMENT, "a scan output changes its shape from %s to %s",
                    iq_shape_format(&rows->row).text, iq_shape_format(&row->shape).text);
  }
  size_t size = iq_view_bytes(row);
  size_t used = rows->used;
  if (used + size > rows->capacity) {
    char *grown = iq_buffer_allocate(2 * used + size);
    if (!grown) {
      return iq_error(IQ_OUT_OF_MEMORY, "no memory for a scan output of %zu bytes", used + size);
    }
    if (used > 0) {
      memcpy(grown, rows->bytes, used);
    }
    iq_buffer_free(rows->bytes, rows->capacity);
    rows->bytes = grown;
    rows->capacity = 2 * used + size;
  }
  if (size > 0) {
    memcpy(rows->bytes + used, row->data, size);
  }
  rows->used += size;
  iq_view_retain_items(row);
  return NULL;
}

static void free_scan(const scan_output *rows, iq_type type) {
  int64_t count = (int64_t)(rows->used / sizeof(iq_tensor *));
  iq_view_release_items(&(iq_view){type, {1, {count}}, rows->bytes});
  iq_buffer_free(rows->bytes, rows->capacity);
}

static iq_status *iterate(loop *state, const iq_attribute *body) {
  const iq_computation *computation = state->computation;
  memcpy(state->inputs + IQ_FIRST_CARRIED, computation->outputs,
         state->carried * sizeof(iq_tensor *));
  IQ_TRY(computation->run(computation, body, state->inputs, state->outputs));
  iq_status *status = read_condition(state->outputs[0], &state->goes_on);
  iq_tensor_drop(&state->outputs[0]);
  for (size_t i = 0; i < computation->node->output_count; i++) {
    iq_tensor **result = &state->outputs[1 + i];
    if (i < state->carried) {
      iq_tensor *previous = computation->outputs[i];
      computation->outputs[i] = *result;
      *result = previous;
    } else if (!status) {
      iq_view item = {computation->node->outputs[i]->view.type, {0}, result};
      status = add_row(&state->scans[i], state->iteration,
                       gives_sequences(computation->node) ? &item : &(*result)->view);
    }
    iq_tensor_drop(result);
  }
  return status;
}

// What the file declares for a row of a scan output. Only an empty result relies on it.
static iq_shape declared_row(const iq_node *node, size_t index) {
  const iq_attribute *rows =
      iq_attribute_find(node->attributes, "declared_rows", IQ_ATTRIBUTE_INTS);
  size_t start = (index - carried_count(node)) * (1 + IQ_MAX_RANK);
  iq_shape row = {IQ_UNKNOWN};
  if (rows && start + IQ_MAX_RANK < rows->count) {
    const int64_t *entry = (const int64_t *)rows->data + start;
    row.rank = entry[0] >= 0 && entry[0] < IQ_MAX_RANK ? (int)entry[0] : IQ_UNKNOWN;
    memcpy(row.dims, entry + 1, sizeof row.dims);
  }
  return row;
}

// After no iteration, a size that is neither inferred nor declared is 0, as in ONNX Runtime.
static iq_shape absent_row(const iq_node *node, size_t index) {
  const iq_shape *stack = &node->outputs[index]->view.shape;
  iq_shape declared = declared_row(node, index);
  iq_shape row = {(int)iq_max(stack->rank < 0 ? declared.rank : stack->rank - 1, 0)};
  for (int axis = 0; axis < row.rank; axis++) {
    int64_t size = stack->rank < 0 ? IQ_UNKNOWN : stack->dims[axis + 1];
    row.dims[axis] = iq_max(size < 0 && declared.rank == row.rank ? declared.dims[axis] : size, 0);
  }
  return row;
}

static iq_status *finish_scan(const loop *state, size_t index) {
  const iq_node *node = state->computation->node;
  const scan_output *rows = &state->scans[index];
  iq_shape row =
      state->iteration > 0 || gives_sequences(node) ? rows->row : absent_row(node, index);
  iq_view view = {node->outputs[index]->view.type, .data = rows->bytes};
  IQ_TRY(stack_shape(&row, state->iteration, &view.shape));
  return iq_tensor_from_view(&view, &state->computation->outputs[index]);
}

static iq_status *run_loop(loop *state) {
  const iq_computation *computation = state->computation;
  const iq_view *limit = &computation->inputs[COUNTER]->view;
  IQ_TRY(check_single(limit, IQ_I64, "the trip count"));
  IQ_TRY(read_condition(computation->inputs[CONDITION], &state->goes_on));
  for (size_t i = 0; i < state->carried; i++) {
    IQ_TRY(iq_tensor_keep(computation->inputs[IQ_FIRST_CARRIED + i], &computation->outputs[i]));
  }
  const iq_attribute *body = find_subgraph(computation->node, "body");
  for (; state->goes_on && state->iteration < iq_view_integer(limit, 0); state->iteration++) {
    IQ_TRY(iq_stop_error(iq_stop_reason(computation->stop)));
    iq_status *status = iterate(state, body);
    IQ_TRY(status ? iq_status_annotate(status, "iteration %" PRId64, state->iteration) : NULL);
  }
  for (size_t i = state->carried; i < computation->node->output_count; i++) {
    IQ_TRY(finish_scan(state, i));
  }
  return NULL;
}

static iq_status *compute_loop(const iq_computation *computation) {
  const iq_node *node = computation->node;
  loop state = {computation, carried_count(node)};
  iq_tensor counter = {{IQ_I64, {0}, &state.iteration}};
  iq_tensor condition = {{IQ_BOOL, {0}, &state.goes_on}};
  state.inputs = calloc(node->input_count + 1 + node->output_count, sizeof *state.inputs);
  state.scans = calloc(node->output_count, sizeof *state.scans);
  iq_status *status = NULL;
  if (state.inputs && state.scans) {
    memcpy(state.inputs, computation->inputs, node->input_count * sizeof *state.inputs);
    state.inputs[COUNTER] = &counter;
    state.inputs[CONDITION] = &condition;
    state.outputs = state.inputs + node->input_count;
    status = run_loop(&state);
  } else {
    status = iq_out_of_memory();
  }
  for (size_t i = 0; state.scans && i < node->output_count; i++) {
    free_scan(&state.scans[i], node->outputs[i]->view.type);
  }
  free(state.scans);
  free(state.inputs);
  return status;
}

// ---- Checks that readers add ----

// Stands where an If was replaced by a branch because of the model's sizes, so that reshaping the
// model cannot change the answer unnoticed. Nothing uses its result, so it never runs.
static iq_status *assumption_types(const iq_call *call) {
  const iq_view *condition = call->inputs[0];
  if (!condition->data || iq_view_count(condition) != 1 ||
      iq_view_integer(condition, 0) != iq_attribute_int(call->attributes, "value", 0)) {
    return iq_error(IQ_UNSUPPORTED, "its branch was chosen for the shapes in the model's file, and "
                                    "may be wrong for these; export the model with these shapes");
  }
  return NULL;
}

static iq_status *common_length_types(const iq_call *call) {
  for (size_t i = 0; i < call->input_count; i++) {
    IQ_TRY(check_single(call->inputs[i], IQ_I64, "a length"));
  }
  return NULL;
}

static iq_status *scalar_shapes(const iq_call *call) {
  call->outputs[0]->shape.rank = 0;
  return call->op->types(call);
}

// The one number that all inputs hold.
static iq_status *evaluate_common_length(const iq_call *call) {
  int64_t length = iq_view_integer(call->inputs[0], 0);
  for (size_t i = 1; i < call->input_count; i++) {
    if (iq_view_integer(call->inputs[i], 0) != length) {
      return iq_error(IQ_INVALID_ARGUMENT, "its inputs have the lengths %" PRId64 " and %" PRId64,
                      length, iq_view_integer(call->inputs[i], 0));
    }
  }
  iq_store_integer(call->outputs[0]->type, call->outputs[0]->data, 0, length);
  return NULL;
}

static iq_status *check_rank(const iq_node *node, const iq_shape *shape) {
  int64_t rank = iq_attribute_int(node->attributes, "rank", 0);
  if (rank < 0 || rank > IQ_MAX_RANK || (shape->rank >= 0 && shape->rank != rank)) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "an operand is %s but the nearest rank it may have is %" PRId64,
                    iq_shape_format(shape).text, rank);
  }
  return NULL;
}

// Passes on a tensor whose rank inference does not know, and checks that it is "rank". It cuts the
// graph, because passes and devices take a node's known ranks to mean that its operands' are known.
static iq_status *infer_with_rank(const iq_node *node) {
  const iq_shape *given = &node->inputs[0]->view.shape;
  iq_shape *shape = &node->outputs[0]->view.shape;
  IQ_TRY(check_rank(node, given));
  shape->rank = (int)iq_attribute_int(node->attributes, "rank", 0);
  for (int axis = 0; axis < shape->rank; axis++) {
    shape->dims[axis] = given->rank < 0 ? IQ_UNKNOWN : given->dims[axis];
  }
  return NULL;
}

static iq_status *compute_with_rank(const iq_computation *computation) {
  IQ_TRY(check_rank(computation->node, &computation->inputs[0]->view.shape));
  return iq_tensor_keep(computation->inputs[0], &computation->outputs[0]);
}

static const iq_op ops[] = {
    IQ_DYNAMIC_OP("If", 1, IQ_ANY_COUNT, IQ_ANY_COUNT, infer_if, NULL),
    IQ_DYNAMIC_OP("Loop", 2, IQ_ANY_COUNT, IQ_ANY_COUNT, infer_loop, compute_loop),
    IQ_DYNAMIC_OP("inferq.WithRank", 1, 1, 1, infer_with_rank, compute_with_rank),
    {"inferq.Assumption", 1, 1, .types = assumption_types, .shapes = scalar_shapes,
     .evaluate = evaluate_common_length},
    {"inferq.CommonLength", 1, IQ_ANY_COUNT, .types = common_length_types, .shapes = scalar_shapes,
     .evaluate = evaluate_common_length},
};

const iq_op_family iq_control_ops = IQ_OP_FAMILY(ops);
