// Loop, Scan and SequenceMap, which all become the Loop of ops/control/control.h.
#include "formats/onnx/control/control.h"
#include "ops/compose.h"
#include "ops/control/control.h"

// ---- Loops of any kind ----

typedef struct loop loop;
struct loop {
  iq_onnx_reader *reader;
  iq_onnx_level *level; // the one around the loop
  const iq_onnx_node *node;
  iq_onnx_attribute body;
  iq_value_list operands; // the trip count, the condition and the carried values
  iq_values scanned;
  iq_attributes layout; // of a Scan
  bool gives_sequences;
  bool has_declared_rows; // the last outputs of `body` are rows of the scan outputs

  // Adds the body's nodes, and appends its condition, its carried values and its scan outputs.
  iq_status *(*fill)(const loop *form, iq_onnx_level *level, iq_value *counter,
                     iq_value_list carried, iq_value_list *outputs);
};

static iq_value *add_input(iq_builder *builder, iq_type type, iq_shape shape) {
  iq_value *input = iq_emit_parameter(builder, type, shape);
  bool is_added = !builder->status && iq_graph_add_input(builder->graph, input, NULL);
  return is_added ? input : iq_builder_fail(builder, iq_out_of_memory());
}

// A body may take an optional and give its item, or the other way round.
static iq_value *wrap_like(iq_builder *builder, iq_value *value, const iq_value *pattern) {
  value = value->view.type == pattern->view.type ? value : iq_onnx_unwrap(builder, value);
  bool wraps = (pattern->view.type & IQ_OPTIONAL) && !(value->view.type & IQ_OPTIONAL);
  return wraps ? iq_emit(builder, "Optional", value) : value;
}

// Sets `out_fits` if the body keeps the carried values within `shapes`, and widens them if not.
static iq_status *build_body(const loop *form, iq_onnx_level *level, iq_shape *shapes,
                             bool *out_fits) {
  iq_builder *builder = &form->reader->builder;
  iq_value *counter = add_input(builder, IQ_I64, (iq_shape){0});
  add_input(builder, IQ_BOOL, (iq_shape){0});
  iq_value_list carried = {0};
  for (size_t i = IQ_FIRST_CARRIED; i < form->operands.count; i++) {
    iq_type type = form->operands.items[i]->view.type;
    iq_onnx_append(form->reader, &carried, add_input(builder, type, shapes[i - IQ_FIRST_CARRIED]));
  }
  IQ_TRY(iq_builder_take_status(builder));
  iq_value_list outputs = {0};
  IQ_TRY(form->fill(form, level, counter, carried, &outputs));
  if (outputs.count <= carried.count) {
    return iq_error(IQ_INVALID_MODEL, "it gives too few outputs for %zu carried values",
                    carried.count);
  }
  *out_fits = true;
  for (size_t i = 0; i < carried.count; i++) {
    outputs.items[1 + i] = wrap_like(builder, outputs.items[1 + i], carried.items[i]);
    const iq_shape *given = &outputs.items[1 + i]->view.shape;
    *out_fits = *out_fits && iq_shape_covers(&shapes[i], given);
    iq_shape_widen(&shapes[i], given);
    iq_shape_forget_symbols(&shapes[i], 0);
  }
  IQ_TRY(iq_builder_take_status(builder));
  return iq_onnx_add_outputs(level->graph, outputs);
}

// The shapes that the file declares for the body's last `count` outputs, as Loop takes them.
static iq_status *read_declared_rows(const loop *form, size_t count, iq_attribute *out_rows) {
  int64_t *row = iq_arena_allocate(&form->reader->arena, count, (1 + IQ_MAX_RANK) * sizeof *row);
  IQ_TRY_ALLOCATION(row);
  *out_rows = IQ_INTS("declared_rows", row, count * (1 + IQ_MAX_RANK));
  iq_bytes rest = form->body.message;
  size_t left = iq_wire_count(rest, GRAPH_OUTPUT);
  for (iq_bytes info; iq_wire_next_bytes(&rest, GRAPH_OUTPUT, &info); left--) {
    if (left > count) {
      continue;
    }
    iq_bytes shape = iq_onnx_declared_shape(info);
    row[0] = shape.data ? (int64_t)iq_wire_count(shape, SHAPE_DIM) : IQ_UNKNOWN;
    iq_bytes dim;
    for (int axis = 0; axis < IQ_MAX_RANK && iq_wire_next_bytes(&shape, SHAPE_DIM, &dim); axis++) {
      row[1 + axis] = iq_wire_integer(dim, DIMENSION_VALUE);
    }
    row += 1 + IQ_MAX_RANK;
  }
  return NULL;
}

static iq_status *try_loop(loop *form, iq_onnx_level *level, iq_shape *shapes,
                           iq_value_list *out_outputs) {
  iq_onnx_reader *reader = form->reader;
  bool fits = false;
  reader->builder.graph = level->graph;
  iq_status *status = build_body(form, level, shapes, &fits);
  reader->builder.graph = form->level->graph;
  IQ_TRY(iq_status_annotate(status, "body"));
  if (!fits) {
    return iq_onnx_spend(reader, form->body.message.size);
  }
  int64_t carried_count = (int64_t)form->operands.count - IQ_FIRST_CARRIED;
  size_t scan_count = level->graph->output_count - 1 - (size_t)carried_count;
  iq_attribute rows;
  IQ_TRY(read_declared_rows(form, form->has_declared_rows ? scan_count : 0, &rows));
  iq_onnx_extend(reader, &form->operands, level->captures, level->capture_count);
  return iq_onnx_emit_control(reader, "Loop", form->operands,
                              IQ_ATTRIBUTES(IQ_GRAPH("body", level->graph),
                                            IQ_INT("carried_count", carried_count),
                                            IQ_INT("gives_sequences", form->gives_sequences), rows),
                              level->graph->output_count - 1, out_outputs);
}

// The nodes that an operator becomes may depend on shapes. So the body is read for the shapes of
// the first iteration, and again for vaguer ones until it keeps within them.
static iq_status *emit_any_loop(loop *form, iq_value_list *out_outputs) {
  IQ_TRY(iq_builder_take_status(&form->reader->builder));
  size_t count = form->operands.count - IQ_FIRST_CARRIED;
  iq_shape *shapes = iq_arena_allocate(&form->reader->arena, count, sizeof *shapes);
  IQ_TRY_ALLOCATION(shapes);
  for (size_t i = 0; i < count; i++) {
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a failed append is in the status
    shapes[i] = form->operands.items[IQ_FIRST_CARRIED + i]->view.shape;
    iq_shape_forget_symbols(&shapes[i], 0);
  }
  for (*out_outputs = (iq_value_list){0}; !out_outputs->items;) {
    iq_onnx_level level = {iq_graph_create(), form->level};
    iq_status *status =
        level.graph ? try_loop(form, &level, shapes, out_outputs) : iq_out_of_memory();
    iq_graph_release(level.graph);
    IQ_TRY(status);
  }
  return NULL;
}

static iq_status *require_inputs(const iq_onnx_node *node, size_t first) {
  for (size_t i = first; i < node->input_count; i++) {
    IQ_TRY(node->inputs[i] ? NULL : iq_error(IQ_INVALID_MODEL, "input %zu is missing", i));
  }
  return NULL;
}

// ---- Loop ----

// A body may declare its counter or its condition as a list of one.
static iq_value *as_declared(iq_builder *builder, iq_bytes *rest, iq_value *scalar) {
  iq_bytes info = {0};
  iq_wire_next_bytes(rest, GRAPH_INPUT, &info);
  bool is_list = iq_wire_count(iq_onnx_declared_shape(info), SHAPE_DIM) == 1;
  return is_list ? iq_emit(builder, "Reshape", scalar, iq_emit_list(builder, 1)) : scalar;
}

static iq_status *fill_loop(const loop *form, iq_onnx_level *level, iq_value *counter,
                            iq_value_list carried, iq_value_list *outputs) {
  iq_builder *builder = &form->reader->builder;
  iq_bytes rest = form->body.message;
  iq_value_list inputs = {0};
  iq_onnx_append(form->reader, &inputs, as_declared(builder, &rest, counter));
  iq_onnx_append(form->reader, &inputs,
                 as_declared(builder, &rest, iq_emit_scalar(builder, IQ_BOOL, 1)));
  iq_onnx_extend(form->reader, &inputs, carried.items, carried.count);
  return iq_onnx_read_subgraph(form->body, level, inputs, outputs);
}

// As in ONNX Runtime, the body's condition ends even a loop that was given none.
iq_status *iq_onnx_emit_loop(iq_onnx_scope *scope, iq_bytes message, iq_onnx_node *node) {
  iq_onnx_reader *reader = scope->reader;
  iq_builder *builder = &reader->builder;
  loop form = {reader, scope->level, node, .has_declared_rows = true, .fill = fill_loop};
  IQ_TRY(iq_onnx_find_subgraph(scope, message, "body", &form.body));
  IQ_TRY(require_inputs(node, IQ_FIRST_CARRIED));
  iq_value *limit = node->inputs[0];
  iq_value *condition = node->inputs[1];
  iq_onnx_append(reader, &form.operands, limit ? limit : iq_emit_list(builder, INT64_MAX));
  iq_onnx_append(reader, &form.operands,
                 condition ? condition : iq_emit_scalar(builder, IQ_BOOL, 1));
  for (size_t i = IQ_FIRST_CARRIED; i < node->input_count; i++) {
    iq_onnx_append(reader, &form.operands, node->inputs[i]);
  }
  iq_value_list outputs = {0};
  IQ_TRY(emit_any_loop(&form, &outputs));
  return iq_onnx_take_outputs(node, outputs);
}

// ---- Scan ----

static void append_slices(const loop *form, iq_onnx_level *level, iq_value *counter,
                          iq_value_list *to) {
  iq_builder *builder = &form->reader->builder;
  for (size_t i = 0; i < form->scanned.count; i++) {
    iq_value *whole = iq_onnx_capture(form->reader, level, form->scanned.items[i]);
    iq_value *index = iq_attribute_entry(form->layout, "scan_input_directions", i, 0)
                          ? iq_emit(builder, "Sub", iq_emit_scalar(builder, IQ_I64, -1), counter)
                          : counter;
    int64_t axis = iq_attribute_entry(form->layout, "scan_input_axes", i, 0);
    iq_onnx_append(form->reader, to, whole ? iq_emit_gather(builder, whole, index, axis) : NULL);
  }
}

static iq_status *fill_scan(const loop *form, iq_onnx_level *level, iq_value *counter,
                            iq_value_list carried, iq_value_list *outputs) {
  append_slices(form, level, counter, &carried);
  iq_onnx_append(form->reader, outputs, iq_emit_scalar(&form->reader->builder, IQ_BOOL, 1));
  return iq_onnx_read_subgraph(form->body, level, carried, outputs);
}

// Gives the loop its first operands, for as many iterations as all of `lengths` say.
static void count_to(loop *form, iq_value_list lengths) {
  iq_builder *builder = &form->reader->builder;
  iq_onnx_append(
      form->reader, &form->operands,
      iq_emit_with(builder, "inferq.CommonLength", iq_values_of(lengths), IQ_NO_ATTRIBUTES));
  iq_onnx_append(form->reader, &form->operands, iq_emit_scalar(builder, IQ_BOOL, 1));
}

// Loops over the slices of the last `scanned_count` inputs, and carries the others.
static iq_status *emit_slicing_loop(loop form, iq_value_list inputs, size_t scanned_count,
                                    iq_value_list *outputs) {
  iq_onnx_reader *reader = form.reader;
  iq_builder *builder = &reader->builder;
  form.scanned = (iq_values){inputs.items + inputs.count - scanned_count, scanned_count};
  iq_value_list lengths = {0};
  for (size_t i = 0; i < scanned_count; i++) {
    iq_value *sizes = iq_emit(builder, "Shape", form.scanned.items[i]);
    iq_value *axis =
        iq_emit_list(builder, iq_attribute_entry(form.layout, "scan_input_axes", i, 0));
    iq_onnx_append(reader, &lengths, iq_emit_gather(builder, sizes, axis, 0));
  }
  count_to(&form, lengths);
  iq_onnx_extend(reader, &form.operands, inputs.items, inputs.count - scanned_count);
  return emit_any_loop(&form, outputs);
}

// Moves the first axis of the node's one input to "axis".
static void move_first_axis(iq_builder *builder, int64_t opset, iq_onnx_node *node) {
  (void)opset;
  int rank = iq_require_rank(builder, "a scan output", node->inputs[0], 1, IQ_MAX_RANK);
  int target = iq_require_axis(builder, iq_onnx_node_attributes(node), rank);
  node->outputs[0] = iq_emit_rotated(builder, node->inputs[0], 0, 1, target + 1);
}

static void lay_out(const iq_onnx_scope *scope, iq_attributes layout, iq_value **stacks,
                    size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (iq_attribute_entry(layout, "scan_output_directions", i, 0)) {
      stacks[i] = iq_emit_reversed(&scope->reader->builder, stacks[i], 0);
    }
    int64_t axis = iq_attribute_entry(layout, "scan_output_axes", i, 0);
    iq_attribute target = IQ_INTS("axis", &axis, 1);
    iq_value *stack = stacks[i];
    iq_onnx_node mover = {"Scan", &stack, 1, &target, 1, &stacks[i], 1};
    if (axis) {
      iq_onnx_emit_for_any_rank(scope, move_first_axis, &mover);
    }
  }
}

static size_t scan_input_count(const iq_onnx_node *node) {
  return (size_t)iq_onnx_node_int(node, "num_scan_inputs", 0);
}

// Cuts the last `count` operands down to `length`, and returns the pads that restore their size.
static iq_value *shorten(iq_builder *builder, iq_value_list operands, size_t count,
                         iq_value *length) {
  iq_value **scanned = operands.items + operands.count - count;
  iq_value *zero = iq_emit_list(builder, 0);
  iq_value *whole = iq_emit_size(builder, scanned[0], 0);
  length = iq_emit(builder, "Reshape", length, iq_emit_list(builder, 1));
  for (size_t i = 0; i < count; i++) {
    scanned[i] = iq_emit_part(builder, scanned[i], 0, zero, length);
  }
  // A slice would hide a length that is out of range.
  length = iq_emit(builder, "inferq.CommonLength", length, iq_emit_size(builder, scanned[0], 0));
  return iq_emit_joined(builder, IQ_VALUES(zero, iq_emit(builder, "Sub", whole, length)), 0);
}

// In opset 8 every input and output has a batch axis in front, which takes a loop of its own.
static iq_status *fill_batch(const loop *form, iq_onnx_level *level, iq_value *counter,
                             iq_value_list carried, iq_value_list *outputs) {
  iq_builder *builder = &form->reader->builder;
  size_t scanned = scan_input_count(form->node);
  append_slices(form, level, counter, &carried);
  IQ_TRY(iq_builder_take_status(builder));
  iq_value *pads = NULL;
  if (form->node->inputs[0]) {
    pads = shorten(builder, carried, scanned, carried.items[0]);
    carried = (iq_value_list){carried.items + 1, carried.count - 1};
  }
  const iq_attribute *directions = iq_onnx_node_find(form->node, "directions", IQ_ATTRIBUTE_INTS);
  iq_attribute renamed = IQ_INTS("scan_input_directions", directions ? directions->data : NULL,
                                 directions ? directions->count : 0);
  loop inner = {form->reader,
                level,
                form->node,
                form->body,
                .layout = {&renamed, 1},
                .has_declared_rows = true,
                .fill = fill_scan};
  iq_value_list results = {0};
  IQ_TRY(emit_slicing_loop(inner, carried, scanned, &results));
  for (size_t i = carried.count - scanned; pads && i < results.count; i++) {
    results.items[i] =
        iq_emit(builder, "Pad", results.items[i], pads, NULL, iq_emit_list(builder, 0));
  }
  iq_onnx_append(form->reader, outputs, iq_emit_scalar(builder, IQ_BOOL, 1));
  iq_onnx_extend(form->reader, outputs, results.items, results.count);
  return iq_builder_take_status(builder);
}

iq_status *iq_onnx_emit_scan(iq_onnx_scope *scope, iq_bytes message, iq_onnx_node *node) {
  // Opset 8 first takes the length of each sequence, which may be left out.
  bool has_batch = scope->opset < 9;
  size_t scanned = scan_input_count(node);
  if (scanned == 0 || scanned > node->input_count || has_batch + scanned > node->input_count) {
    return iq_error(IQ_INVALID_MODEL, "num_scan_inputs does not fit its inputs");
  }
  IQ_TRY(require_inputs(node, has_batch));
  loop form = {scope->reader, scope->level, node, .has_declared_rows = !has_batch,
               .fill = has_batch ? fill_batch : fill_scan};
  IQ_TRY(iq_onnx_find_subgraph(scope, message, "body", &form.body));
  size_t first = node->inputs[0] ? 0 : 1;
  iq_value_list inputs = {node->inputs + first, node->input_count - first};
  iq_value_list outputs = {0};
  form.layout = has_batch ? IQ_NO_ATTRIBUTES : iq_onnx_node_attributes(node);
  IQ_TRY(emit_slicing_loop(form, inputs, has_batch ? inputs.count : scanned, &outputs));
  size_t carried = has_batch ? outputs.count : inputs.count - scanned;
  lay_out(scope, form.layout, outputs.items + carried, outputs.count - carried);
  return iq_onnx_take_outputs(node, outputs);
}

// ---- SequenceMap ----

static iq_status *fill_map(const loop *form, iq_onnx_level *level, iq_value *counter,
                           iq_value_list carried, iq_value_list *outputs) {
  iq_builder *builder = &form->reader->builder;
  for (size_t i = 0; i < form->node->input_count; i++) {
    iq_value *whole = iq_onnx_capture(form->reader, level, form->node->inputs[i]);
    bool is_sequence = whole && (whole->view.type & IQ_SEQUENCE);
    iq_onnx_append(form->reader, &carried,
                   is_sequence ? iq_emit(builder, "SequenceAt", whole, counter) : whole);
  }
  iq_onnx_append(form->reader, outputs, iq_emit_scalar(builder, IQ_BOOL, 1));
  return iq_onnx_read_subgraph(form->body, level, carried, outputs);
}

iq_status *iq_onnx_emit_sequence_map(iq_onnx_scope *scope, iq_bytes message, iq_onnx_node *node) {
  iq_onnx_reader *reader = scope->reader;
  loop form = {reader, scope->level, node, .gives_sequences = true, .fill = fill_map};
  IQ_TRY(iq_onnx_find_subgraph(scope, message, "body", &form.body));
  IQ_TRY(require_inputs(node, 0));
  iq_value_list lengths = {0};
  for (size_t i = 0; i < node->input_count; i++) {
    if (i == 0 || (node->inputs[i]->view.type & IQ_SEQUENCE)) {
      iq_onnx_append(reader, &lengths,
                     iq_emit(&reader->builder, "SequenceLength", node->inputs[i]));
    }
  }
  count_to(&form, lengths);
  iq_value_list outputs = {0};
  IQ_TRY(emit_any_loop(&form, &outputs));
  return iq_onnx_take_outputs(node, outputs);
}
