// If, Loop and TensorIterator, whose bodies become the subgraphs of ops/control/control.h. A port
// map joins the layer's inputs and outputs to the Parameter and Result layers of a body.
#include <inttypes.h>

#include "base/sizes.h"
#include "formats/ir/layer.h"

// Every entry of a map adds nodes, and each node copies its name.
enum {
  MOST_NAME_BYTES = 256
};

typedef struct body {
  const iq_ir_layer *layer;
  iq_builder *outer;
  iq_builder builder; // with a graph of its own
  iq_ir_net net;
  const iq_xml *map;
  iq_value_list captured; // outer values, and the inputs that stand for them
  iq_value_list captures;
  // The rest is for loops.
  iq_value *counter;
  iq_value *limit;      // outer; null while nothing bounds the iterations
  iq_value_list firsts; // the carried values: outer ones to start with, inputs, and results
  iq_value_list taken;
  iq_value_list given;
  iq_value_list scanned;
} body;

static void append(body *b, iq_value_list *to, iq_value *value) {
  iq_value_list_append(&b->builder, &b->net.reader->arena, to, value);
}

static void extend(body *b, iq_value_list *to, iq_value_list values) {
  for (size_t i = 0; i < values.count; i++) {
    append(b, to, values.items[i]);
  }
}

// Errors stick in the body's builder, until close_body hands them on.
static void open_body(body *b, const iq_ir_layer *layer, const char *tag, const char *map_tag) {
  const iq_xml *element = layer->vertex->element;
  bool is_long = strlen(layer->vertex->name) > MOST_NAME_BYTES;
  layer->net->builder->name = is_long ? layer->vertex->type : layer->vertex->name;
  *b = (body){layer,
              layer->net->builder,
              {iq_graph_create(), .name = layer->net->builder->name},
              {layer->net->reader, &b->builder},
              iq_xml_child(element, map_tag)};
  iq_builder_check(&b->builder, b->builder.graph ? NULL : iq_out_of_memory());
  iq_require(&b->builder, b->map && iq_xml_child(element, tag), "a body or its map is missing");
  iq_builder_check(&b->builder,
                   b->builder.status ? NULL : iq_ir_link(&b->net, iq_xml_child(element, tag)));
}

static void hand_on_error(body *b) {
  iq_builder_check(b->outer, iq_builder_take_status(&b->builder));
}

static void close_body(body *b) {
  hand_on_error(b);
  iq_graph_release(b->builder.graph);
}

static bool has_failed(const body *b) {
  return b->builder.status || b->outer->status;
}

// A map's entries have attributes as a layer's data does.
static int64_t setting(body *b, const iq_xml *entry, const char *name, int64_t fallback) {
  return iq_ir_integer(&(iq_ir_layer){&b->net, .data = entry}, name, fallback);
}

// Null after a failure.
static iq_ir_vertex *find_layer(body *b, const iq_xml *entry, const char *name, const char *type) {
  int64_t id = setting(b, entry, name, IQ_IR_REQUIRED);
  iq_ir_vertex *found = iq_table_find(&b->net.layers, &id, sizeof id);
  if (!found || !iq_ir_vertex_is(found, type)) {
    iq_builder_error(&b->builder, IQ_INVALID_MODEL, "its body has no %s with the id %" PRId64, type,
                     id);
  }
  return has_failed(b) ? NULL : found;
}

static iq_value *outer_input(body *b, const iq_xml *entry) {
  uint64_t index = (uint64_t)setting(b, entry, "external_port_id", IQ_IR_REQUIRED);
  iq_require(&b->builder, index < b->layer->input_count, "its map names an input that it lacks");
  return b->layer->inputs[index < b->layer->input_count ? index : 0];
}

// Writers count the outputs from 0 or after the inputs.
static int64_t first_output_id(body *b) {
  int64_t first = IQ_UNKNOWN;
  IQ_FOR_EACH_CHILD (entry, b->map, "output") {
    int64_t id = setting(b, entry, "external_port_id", IQ_IR_REQUIRED);
    first = id >= 0 && (first < 0 || id < first) ? id : first;
  }
  return first;
}

// The place among the layer's outputs, or null for an entry that names none.
static iq_value **outer_output(body *b, const iq_xml *entry, int64_t first_id, iq_value **outputs) {
  int64_t id = setting(b, entry, "external_port_id", IQ_IR_REQUIRED);
  iq_require(&b->builder, id < 0 || (uint64_t)(id - first_id) < b->layer->vertex->output_count,
             "its map names an output that it lacks");
  return id < 0 || has_failed(b) ? NULL : &outputs[id - first_id];
}

static iq_value *capture(body *b, iq_value *outer) {
  if (outer->constant && !has_failed(b)) {
    iq_value *shared = iq_graph_add_constant(b->builder.graph, iq_tensor_retain(outer->constant));
    return shared ? shared : iq_builder_fail(&b->builder, iq_out_of_memory());
  }
  iq_value *input = iq_emit_parameter(&b->builder, outer->view.type, outer->view.shape);
  append(b, &b->captured, outer);
  append(b, &b->captures, input);
  return input;
}

// Adds the nodes behind a Result.
static iq_value *emit_result(body *b, iq_ir_vertex *result) {
  iq_value *value = NULL;
  iq_builder_check(&b->builder,
                   result && !has_failed(b) ? iq_ir_add_result(&b->net, result, &value) : NULL);
  b->builder.name = b->outer->name;
  return value ? value : &b->builder.placeholder;
}

static void add_ports(body *b, iq_value_list values, bool are_inputs) {
  for (size_t i = 0; i < values.count && !has_failed(b); i++) {
    bool added = (are_inputs ? iq_graph_add_input : iq_graph_add_output)(b->builder.graph,
                                                                         values.items[i], NULL);
    iq_builder_check(&b->builder, added ? NULL : iq_out_of_memory());
  }
}

// ---- If ----

static void read_branch(body *b) {
  IQ_FOR_EACH_CHILD (entry, b->map, "input") {
    iq_ir_vertex *parameter = find_layer(b, entry, "internal_layer_id", "Parameter");
    if (parameter) {
      parameter->outputs[0].value = capture(b, outer_input(b, entry));
    }
  }
  // The layer's outputs lend their room for putting the results in order.
  iq_value_list results = {b->layer->outputs, b->layer->vertex->output_count};
  memset(results.items, 0, results.count * sizeof *results.items);
  int64_t first_id = first_output_id(b);
  IQ_FOR_EACH_CHILD (entry, b->map, "output") {
    iq_value **place = outer_output(b, entry, first_id, results.items);
    if (place) {
      *place = emit_result(b, find_layer(b, entry, "internal_layer_id", "Result"));
    }
  }
  for (size_t i = 0; i < results.count; i++) {
    iq_require(&b->builder, results.items[i], "a branch lacks one of the outputs");
  }
  add_ports(b, b->captures, true);
  add_ports(b, results, false);
}

static iq_value *branch(iq_builder *builder, const iq_ir_layer *layer) {
  body branches[2];
  iq_value_list operands = {0};
  for (size_t i = 0; i < 2; i++) {
    open_body(&branches[i], layer, i ? "else_body" : "then_body",
              i ? "else_port_map" : "then_port_map");
    if (i == 0) {
      append(&branches[i], &operands, layer->inputs[0]);
    }
    read_branch(&branches[i]);
    extend(&branches[i], &operands, branches[i].captured);
    hand_on_error(&branches[i]);
  }
  iq_emit_many(builder, "If", iq_values_of(operands),
               IQ_ATTRIBUTES(IQ_GRAPH("then_branch", branches[0].builder.graph),
                             IQ_GRAPH("else_branch", branches[1].builder.graph)),
               layer->outputs, layer->vertex->output_count);
  close_body(&branches[0]);
  close_body(&branches[1]);
  return layer->outputs[0];
}

// ---- Loops ----

static iq_shape declared_shape(body *b, const iq_ir_vertex *parameter) {
  const char *text = iq_xml_attribute(parameter->data, "shape");
  iq_shape shape = {0};
  iq_builder_check(&b->builder, iq_ir_parse_shape(&b->net.reader->arena, text, &shape));
  return has_failed(b) ? (iq_shape){0} : shape;
}

static iq_value *emit_counter(body *b, const iq_ir_vertex *parameter) {
  iq_ir_layer declaration = {&b->net, .data = parameter->data};
  iq_value *counter =
      iq_emit_cast(&b->builder, b->counter, iq_ir_held_type(&declaration, "element_type", IQ_I64));
  return declared_shape(b, parameter).rank == 1 ? iq_emit_unsqueezed(&b->builder, counter, 0)
                                                : counter;
}

// The stride of an entry that goes along the whole of an axis, part by part.
static int64_t read_stride(body *b, const iq_xml *entry, int64_t size) {
  int64_t stride = setting(b, entry, "stride", 1);
  int64_t low = setting(b, entry, stride > 0 ? "start" : "end", 0);
  int64_t high = setting(b, entry, stride > 0 ? "end" : "start", -1);
  int64_t part = setting(b, entry, "part_size", 1);
  iq_refuse(&b->builder,
            part < 1 || (stride != part && stride != -part) || low != 0 ||
                (high != -1 && (high < 0 || high < size - 1)),
            "iterating over only some of an axis");
  return has_failed(b) ? 1 : stride;
}

// This iteration's part of an input, which also bounds the number of iterations.
static iq_value *emit_part(body *b, const iq_xml *entry, iq_value *whole) {
  iq_builder *inner = &b->builder;
  int rank = iq_require_rank(inner, "a sliced input", whole, 1, IQ_MAX_RANK);
  int axis = iq_ir_axis(inner, setting(b, entry, "axis", 0), rank);
  int64_t stride = read_stride(b, entry, whole->view.shape.dims[axis]);
  int64_t part = iq_max(stride, -stride);
  iq_value *count = iq_emit_size(b->outer, whole, axis);
  count = iq_emit(b->outer, "Div", count, iq_emit_list(b->outer, part));
  b->limit = b->limit ? iq_emit(b->outer, "Min", b->limit, count) : count;
  iq_value *start = iq_emit(inner, "Mul", b->counter, iq_emit_list(inner, stride));
  start = stride > 0 ? start : iq_emit(inner, "Add", start, iq_emit_list(inner, stride));
  iq_value *places = iq_emit(inner, "Add", start, iq_emit_count(inner, iq_emit_list(inner, part)));
  return iq_emit_gather(inner, capture(b, whole), places, axis);
}

static iq_value *carry(body *b, iq_value *first, iq_shape shape) {
  iq_shape_widen(&shape, &first->view.shape);
  iq_value *input = iq_emit_parameter(&b->builder, first->view.type, shape);
  append(b, &b->firsts, first);
  append(b, &b->taken, input);
  return input;
}

static void read_loop_inputs(body *b) {
  IQ_FOR_EACH_CHILD (edge, iq_xml_child(b->layer->vertex->element, "back_edges"), "edge") {
    iq_ir_vertex *parameter = find_layer(b, edge, "to-layer", "Parameter");
    if (parameter) {
      parameter->back_edge = find_layer(b, edge, "from-layer", "Result");
    }
  }
  IQ_FOR_EACH_CHILD (entry, b->map, "input") {
    iq_ir_vertex *parameter = find_layer(b, entry, "internal_layer_id", "Parameter");
    if (!parameter) {
      return;
    }
    // The iteration's number may take the place of an input.
    if (++parameter->mappings > 2) {
      iq_require(&b->builder, false, "its map names a Parameter again and again");
      return;
    }
    iq_value **value = &parameter->outputs[0].value;
    if (iq_xml_attribute(entry, "purpose")) {
      *value = emit_counter(b, parameter);
    } else if (iq_xml_attribute(entry, "axis")) {
      *value = emit_part(b, entry, outer_input(b, entry));
    } else if (parameter->back_edge) {
      *value = carry(b, outer_input(b, entry), declared_shape(b, parameter));
      parameter->back_edge->place = b->taken.count;
    } else {
      *value = capture(b, outer_input(b, entry));
    }
  }
}

// OpenVINO may have inferred more of a carried value's shape than inferq does. Reshape checks it.
static iq_value *emit_as_taken(body *b, iq_value *given, iq_shape taken) {
  iq_shape_forget_symbols(&taken, 0);
  if (iq_shape_covers(&taken, &given->view.shape)) {
    return given;
  }
  for (int axis = 0; axis < taken.rank; axis++) {
    taken.dims[axis] = iq_max(taken.dims[axis], 0);
  }
  return iq_emit(&b->builder, "Reshape", given,
                 iq_emit_integers(&b->builder, taken.dims, (size_t)taken.rank));
}

static void read_back_edges(body *b) {
  IQ_FOR_EACH_CHILD (entry, b->map, "input") {
    const iq_ir_vertex *parameter = find_layer(b, entry, "internal_layer_id", "Parameter");
    if (parameter && parameter->back_edge && !iq_xml_attribute(entry, "purpose") &&
        !iq_xml_attribute(entry, "axis")) {
      iq_shape taken = b->taken.items[b->given.count]->view.shape;
      append(b, &b->given, emit_as_taken(b, emit_result(b, parameter->back_edge), taken));
    }
  }
}

// Carries a result only to have it after the last iteration. It starts as zeros.
static void keep_last(body *b, iq_ir_vertex *result, iq_value *value) {
  carry(b, iq_ir_emit_zeros(b->outer, value->view.type, value->view.shape), value->view.shape);
  append(b, &b->given, value);
  result->place = b->given.count;
}

// Returns the condition for going on.
static iq_value *read_loop_outputs(body *b) {
  iq_value *condition = iq_emit_scalar(&b->builder, IQ_BOOL, 1);
  IQ_FOR_EACH_CHILD (entry, b->map, "output") {
    iq_ir_vertex *result = find_layer(b, entry, "internal_layer_id", "Result");
    iq_value *value = emit_result(b, result);
    if (has_failed(b)) {
      break;
    }
    condition = iq_xml_attribute(entry, "purpose") ? value : condition;
    if (setting(b, entry, "external_port_id", IQ_IR_REQUIRED) < 0) {
      continue;
    }
    if (iq_xml_attribute(entry, "axis")) {
      append(b, &b->scanned, value);
    } else if (result->place == 0) {
      keep_last(b, result, value);
    }
  }
  return condition;
}

// From one part for each iteration to their concatenation. `count` is null unless it is known.
static iq_value *emit_concatenation(body *b, const iq_xml *entry, iq_value *stack,
                                    iq_value *count) {
  iq_builder *outer = b->outer;
  int rank = iq_require_rank(outer, "a concatenated output", stack, 2, IQ_MAX_RANK) - 1;
  int axis = iq_ir_axis(outer, setting(b, entry, "axis", 0), rank);
  if (setting(b, entry, "stride", 1) < 0) {
    stack = iq_emit_reversed(outer, stack, 0);
  }
  count = count ? count : iq_emit_size(outer, stack, 0);
  iq_value *front = iq_emit_dims(outer, stack, 1, axis + 1);
  iq_value *length = iq_emit(outer, "Mul", count, iq_emit_size(outer, stack, axis + 1));
  iq_value *rest = iq_emit_dims(outer, stack, axis + 2, IQ_MAX_RANK);
  return iq_emit_reshaped(outer, iq_emit_rotated(outer, stack, 0, 1, axis + 1),
                          IQ_VALUES(front, length, rest));
}

static void hand_out(body *b, iq_value *const *results, iq_value *count) {
  int64_t first_id = first_output_id(b);
  iq_value *const *scanned = results + b->given.count;
  IQ_FOR_EACH_CHILD (entry, b->map, "output") {
    const iq_ir_vertex *result = find_layer(b, entry, "internal_layer_id", "Result");
    iq_value **place = outer_output(b, entry, first_id, b->layer->outputs);
    if (place && result) {
      *place = iq_xml_attribute(entry, "axis") ? emit_concatenation(b, entry, *scanned++, count)
                                               : results[result->place - 1];
    }
  }
}

// Returns the Loop's outputs, or null after a failure.
static iq_value **emit_loop(body *b, iq_value *first_condition, iq_value *condition) {
  iq_value_list operands = {0};
  iq_value_list inputs = {0};
  iq_value_list outputs = {0};
  append(b, &operands, b->limit);
  append(b, &operands, first_condition);
  append(b, &inputs, b->counter);
  append(b, &inputs, iq_emit_parameter(&b->builder, IQ_BOOL, (iq_shape){0}));
  extend(b, &operands, b->firsts);
  extend(b, &inputs, b->taken);
  extend(b, &operands, b->captured);
  extend(b, &inputs, b->captures);
  append(b, &outputs, condition);
  extend(b, &outputs, b->given);
  extend(b, &outputs, b->scanned);
  add_ports(b, inputs, true);
  add_ports(b, outputs, false);
  hand_on_error(b);
  if (has_failed(b)) {
    return NULL;
  }
  iq_emit_many(b->outer, "Loop", iq_values_of(operands),
               IQ_ATTRIBUTES(IQ_GRAPH("body", b->builder.graph),
                             IQ_INT("carried_count", (int64_t)b->given.count)),
               outputs.items, outputs.count - 1);
  return has_failed(b) ? NULL : outputs.items;
}

// A Loop first takes a count, which is negative for no limit, and a condition. A TensorIterator
// goes through its sliced inputs.
static iq_value *loop(iq_builder *builder, const iq_ir_layer *layer) {
  bool is_iterator = layer->variant != NULL;
  body b;
  open_body(&b, layer, "body", "port_map");
  b.counter = iq_emit_parameter(&b.builder, IQ_I64, (iq_shape){0});
  if (!is_iterator) {
    iq_value *count = iq_ir_emit_vector(builder, layer->inputs[0]);
    iq_value *is_open = iq_emit(builder, "Less", count, iq_emit_list(builder, 0));
    b.limit = iq_emit(builder, "Where", is_open, iq_emit_list(builder, INT64_MAX), count);
  }
  read_loop_inputs(&b);
  read_back_edges(&b);
  iq_value *condition = read_loop_outputs(&b);
  b.limit = b.limit ? b.limit : iq_emit_list(builder, 1);
  iq_value **results = emit_loop(
      &b, is_iterator ? iq_emit_scalar(builder, IQ_BOOL, 1) : layer->inputs[1], condition);
  if (results) {
    hand_out(&b, results, is_iterator ? b.limit : NULL);
  }
  close_body(&b);
  return layer->outputs[0];
}

const iq_ir_kind iq_ir_control_kinds[] = {
    {"If", branch, 1, IQ_ANY_COUNT},
    {"Loop", loop, 2, IQ_ANY_COUNT},
    {"TensorIterator", loop, 1, IQ_ANY_COUNT, "iterator"},
    {0},
};
