// The model's own graph: its inputs and outputs.
#include "formats/onnx/onnx.h"
#include "formats/onnx/scope.h"

enum {
  // Before this, every initializer had to be listed as an input, and is a constant all the same.
  FIRST_IR_VERSION_WITH_DEFAULTS = 4
};

// Callers find a port by its name, so the name must reach them unchanged.
static iq_status *read_port_name(iq_onnx_reader *reader, iq_bytes info, const char **out_name) {
  iq_bytes name = iq_wire_bytes(info, VALUE_INFO_NAME);
  *out_name = iq_onnx_text(&reader->arena, name);
  IQ_TRY_ALLOCATION(*out_name);
  if (name.size == 0 || !iq_bytes_equal(name, *out_name)) {
    return iq_error(IQ_INVALID_MODEL, "its name is empty, holds a NUL or is not UTF-8");
  }
  return NULL;
}

// Leaves the text null if it is empty. False if memory is short.
static bool read_dim_text(iq_graph *graph, iq_bytes dim, uint32_t field, const char **out_text) {
  iq_bytes text = iq_wire_bytes(dim, field);
  *out_text = text.size ? iq_onnx_text(&graph->arena, text) : NULL;
  return !text.size || *out_text;
}

// Negative where the size is open.
static int64_t read_dim_size(iq_bytes dim) {
  return iq_wire_number(dim, DIMENSION_VALUE, IQ_WIRE_VARINT, IQ_UNKNOWN);
}

static iq_status *describe_dims(iq_graph *graph, iq_bytes info, iq_port *port, bool is_output) {
  IQ_TRY_ALLOCATION(port);
  iq_bytes shape = iq_onnx_declared_shape(info);
  int rank = port->value->view.shape.rank;
  size_t count = iq_wire_count(shape, SHAPE_DIM);
  if (rank < 0 ? count > IQ_MAX_RANK : count != (size_t)rank) {
    return NULL;
  }
  iq_bytes dim;
  for (int axis = 0; iq_wire_next_bytes(&shape, SHAPE_DIM, &dim); axis++) {
    IQ_TRY_ALLOCATION(
        read_dim_text(graph, dim, DIMENSION_PARAM, &port->dim_names[axis]) &&
        read_dim_text(graph, dim, DIMENSION_DENOTATION, &port->dim_denotations[axis]));
    if (is_output) {
      int64_t size = read_dim_size(dim);
      port->declared.dims[port->declared.rank++] = size < 0 ? IQ_UNKNOWN : size;
    }
  }
  return NULL;
}

// Each open size gets its own symbol. Sizes that share a name need not be equal: ONNX Runtime does
// not check it, and models rely on that.
static iq_status *read_input_shape(iq_graph *graph, iq_bytes shape, iq_shape *out_shape) {
  if (!shape.data) {
    return NULL;
  }
  size_t rank = iq_wire_count(shape, SHAPE_DIM);
  IQ_TRY(iq_shape_from_dims(rank, (const int64_t[IQ_MAX_RANK]){0}, out_shape));
  int64_t *size = out_shape->dims;
  for (iq_bytes dim; iq_wire_next_bytes(&shape, SHAPE_DIM, &dim); size++) {
    *size = read_dim_size(dim);
    *size = *size < 0 ? iq_graph_new_symbol(graph) : *size;
  }
  return iq_shape_check(out_shape);
}

static iq_status *declare_input(iq_onnx_reader *reader, iq_bytes info, iq_value **out_value) {
  iq_graph *graph = reader->builder.graph;
  const char *name;
  IQ_TRY(read_port_name(reader, info, &name));
  iq_value *value = *out_value = iq_graph_add_value(graph);
  IQ_TRY_ALLOCATION(value);
  IQ_TRY(iq_onnx_read_type(iq_wire_bytes(info, VALUE_INFO_TYPE), &value->view.type));
  IQ_TRY(read_input_shape(graph, iq_onnx_declared_shape(info), &value->view.shape));
  return describe_dims(graph, info, iq_graph_add_input(graph, value, name), false);
}

static iq_status *add_input(iq_onnx_scope *names, iq_bytes info) {
  iq_bytes key = iq_wire_bytes(info, VALUE_INFO_NAME);
  const iq_onnx_definition *earlier = iq_onnx_find(names, key);
  if (earlier && earlier->initializer.data) {
    return NULL;
  }
  iq_value *value = NULL;
  IQ_TRY(declare_input(names->reader, info, &value));
  return iq_onnx_define(names, key, (iq_onnx_definition){.value = value});
}

// Once the name has a value, its initializer is never read.
static iq_status *add_fed_default(iq_onnx_scope *names, iq_bytes info) {
  iq_bytes key = iq_wire_bytes(info, VALUE_INFO_NAME);
  iq_onnx_definition *earlier = iq_onnx_find(names, key);
  return earlier && !earlier->value && iq_reading_feeds(names->reader->reading, key)
             ? declare_input(names->reader, info, &earlier->value)
             : NULL;
}

// The type and the sizes are the inferred ones, because exporters often declare stale sizes.
static iq_status *add_output(iq_onnx_scope *names, iq_bytes info) {
  iq_graph *graph = names->reader->builder.graph;
  const char *name;
  iq_value *value = NULL;
  IQ_TRY(read_port_name(names->reader, info, &name));
  IQ_TRY(iq_onnx_resolve(names, iq_wire_bytes(info, VALUE_INFO_NAME), &value));
  return describe_dims(graph, info, iq_graph_add_output(graph, value, name), true);
}

static iq_status *add_ports(iq_onnx_scope *names, iq_bytes graph, uint32_t field,
                            iq_status *(*add)(iq_onnx_scope *, iq_bytes)) {
  for (iq_bytes info; iq_wire_next_bytes(&graph, field, &info);) {
    iq_status *status = add(names, info);
    if (status) {
      return iq_status_annotate(status, "%s \"%s\"", field == GRAPH_INPUT ? "input" : "output",
                                iq_onnx_label(names->reader, iq_wire_bytes(info, VALUE_INFO_NAME)));
    }
  }
  return NULL;
}

iq_status *iq_onnx_read_graph(iq_onnx_reader *reader, iq_bytes graph, int64_t opset) {
  iq_onnx_level level = {reader->builder.graph};
  iq_onnx_scope names = {reader, &level, opset};
  IQ_TRY(iq_onnx_define_initializers(&names, graph));
  IQ_TRY(add_ports(&names, graph, GRAPH_INPUT, add_input));
  IQ_TRY(add_ports(&names, graph, GRAPH_INPUT, add_fed_default));
  IQ_TRY(iq_onnx_add_nodes(&names, graph, GRAPH_NODE));
  IQ_TRY(add_ports(&names, graph, GRAPH_OUTPUT, add_output));
  if (level.graph->output_count == 0) {
    return iq_error(IQ_INVALID_MODEL, "the model has no outputs");
  }
  return NULL;
}

static iq_status *list_defaults(iq_onnx_reader *reader, iq_bytes graph) {
  iq_onnx_scope names = {reader};
  for (iq_bytes rest = graph, tensor; iq_wire_next_bytes(&rest, GRAPH_INITIALIZER, &tensor);) {
    iq_bytes name = iq_wire_bytes(tensor, TENSOR_NAME);
    IQ_TRY(iq_onnx_find(&names, name) ? NULL
                                      : iq_onnx_define(&names, name, (iq_onnx_definition){0}));
  }
  for (iq_bytes info; iq_wire_next_bytes(&graph, GRAPH_INPUT, &info);) {
    iq_onnx_definition *found = iq_onnx_find(&names, iq_wire_bytes(info, VALUE_INFO_NAME));
    iq_status *status = found && !found->value ? declare_input(reader, info, &found->value) : NULL;
    if (iq_status_code(status) == IQ_OUT_OF_MEMORY) {
      return status;
    }
    // Without a sound declaration it stays a constant, which needs none.
    iq_status_free(status);
  }
  return NULL;
}

iq_status *iq_onnx_list_defaults(iq_bytes model, iq_graph *defaults) {
  if (!defaults || iq_wire_integer(model, MODEL_IR_VERSION) < FIRST_IR_VERSION_WITH_DEFAULTS) {
    return NULL;
  }
  iq_onnx_reader reader = {.builder.graph = defaults};
  iq_status *status = list_defaults(&reader, iq_wire_bytes(model, MODEL_GRAPH));
  iq_arena_free(&reader.arena);
  return status;
}
