// The model's inputs and outputs, with their names and layouts.
#include "formats/ir/reader.h"
#include "ops/symbols.h"

enum {
  MOST_NAME_MEBIBYTES = 16
};

static bool is_legacy(const iq_ir_net *net) {
  return net->reader->version == 10;
}

// `old_name` is what version 10 calls the port, after the listed names. A port that would have no
// name gets it too, because callers of the ONNX kind know ports only by name.
static iq_status *label(iq_ir_net *net, iq_port *port, const char *list, const char *old_name,
                        iq_port_labels labels) {
  iq_graph *graph = net->builder->graph;
  const char **names;
  size_t count;
  IQ_TRY(iq_ir_split(&net->reader->arena, list, &names, &count));
  labels.layout = is_legacy(net) ? NULL : labels.layout;
  bool labelled = port && old_name && iq_port_add_labels(graph, port, &labels);
  bool needs_old_name = labelled && (is_legacy(net) || count == 0) && *old_name;
  for (size_t i = 0; labelled && i < count; i++) {
    needs_old_name = needs_old_name && strcmp(names[i], old_name) != 0;
    labelled = !*names[i] || iq_port_add_name(graph, port, names[i]);
  }
  labelled = labelled && (!needs_old_name || iq_port_add_name(graph, port, old_name));
  return labelled ? NULL : iq_out_of_memory();
}

static iq_status *add_input(iq_ir_net *net, iq_ir_vertex *parameter) {
  iq_graph *graph = net->builder->graph;
  const iq_xml *data = parameter->data;
  const iq_ir_type *type = NULL;
  IQ_TRY(iq_ir_find_type(iq_xml_attribute(data, "element_type"), &type));
  if (type->port == IQ_TYPE_NONE) {
    return iq_error(IQ_UNSUPPORTED, "an input cannot be %s", type->name);
  }
  iq_value *value = iq_graph_add_value(graph);
  IQ_TRY_ALLOCATION(value);
  value->view.type = is_legacy(net) ? type->held : type->port;
  IQ_TRY(
      iq_ir_parse_shape(&net->reader->arena, iq_xml_attribute(data, "shape"), &value->view.shape));
  iq_name_unknown_sizes(graph, &value->view.shape);
  iq_ir_port *output = &parameter->outputs[0];
  IQ_TRY(label(net, iq_graph_add_input(graph, value, NULL),
               iq_xml_attribute(output->element, "names"), parameter->name,
               (iq_port_labels){.node_name = parameter->name, output->layout}));
  net->builder->name = parameter->name;
  output->value = iq_emit_cast(net->builder, value, type->held);
  return iq_builder_take_status(net->builder);
}

// 16-bit floats were computed in f32. Version 10 gives every output as i32 or f32.
static iq_type output_type(const iq_ir_net *net, const iq_ir_port *source) {
  iq_type held = source->value->view.type;
  if (is_legacy(net)) {
    return held == IQ_I64 || held == IQ_I32 ? IQ_I32 : IQ_F32;
  }
  const iq_ir_type *declared = NULL;
  iq_status_free(iq_ir_find_type(iq_xml_attribute(source->element, "precision"), &declared));
  return declared && declared->port && declared->held == held ? declared->port : held;
}

// The layer's name, and the port's position if the layer has several. Null if memory is short.
static const char *old_name_of(iq_arena *arena, const iq_ir_port *source) {
  const iq_ir_vertex *owner = source->owner;
  return owner->output_count == 1
             ? owner->name
             : iq_arena_format(arena, "%s.%td", owner->name, source - owner->outputs);
}

// Outputs copy their producer's names, so many on one port with long names must be bounded.
static iq_status *charge(size_t *allowance, const char *label) {
  size_t size = label ? strlen(label) : 0;
  if (size > *allowance) {
    return iq_error(IQ_UNSUPPORTED, "the names of the outputs take more than %d MiB",
                    MOST_NAME_MEBIBYTES);
  }
  *allowance -= size;
  return NULL;
}

// No axes if they are too many. A size that is not a count is open.
static iq_shape declared_shape(const iq_xml *port) {
  iq_shape shape = {0};
  IQ_FOR_EACH_CHILD (dim, iq_xml_count(port, "dim") <= IQ_MAX_RANK ? port : NULL, "dim") {
    int64_t size = IQ_UNKNOWN;
    bool is_count = iq_ir_parse_integer(dim->text, &size) && size >= 0;
    shape.dims[shape.rank++] = is_count ? size : IQ_UNKNOWN;
  }
  return shape;
}

static iq_status *add_output(iq_ir_net *net, const iq_ir_vertex *result, iq_value *value,
                             size_t *name_allowance) {
  const iq_ir_port *source = result->inputs[0].source;
  net->builder->name = result->name;
  value = iq_emit_cast(net->builder, value, output_type(net, source));
  IQ_TRY(iq_builder_take_status(net->builder));
  const char *names = iq_xml_attribute(result->element, "output_names");
  names = names && *names ? names : iq_xml_attribute(source->element, "names");
  const char *layout = result->inputs[0].layout ? result->inputs[0].layout : source->layout;
  IQ_TRY(charge(name_allowance, names));
  IQ_TRY(charge(name_allowance, layout));
  IQ_TRY(charge(name_allowance, source->owner->name));
  iq_port *port = iq_graph_add_output(net->builder->graph, value, NULL);
  if (port) {
    port->declared = declared_shape(result->inputs[0].element);
  }
  return label(net, port, names, old_name_of(&net->reader->arena, source),
               (iq_port_labels){.node_name = result->name, layout});
}

iq_status *iq_ir_read_model(iq_ir_net *net) {
  iq_ir_vertex *end = net->vertices + net->count;
  for (iq_ir_vertex *vertex = net->vertices; vertex < end; vertex++) {
    if (iq_ir_vertex_is(vertex, "Parameter")) {
      IQ_TRY(iq_ir_annotate(add_input(net, vertex), vertex));
    }
  }
  size_t name_allowance = (size_t)MOST_NAME_MEBIBYTES << 20;
  for (iq_ir_vertex *vertex = net->vertices; vertex < end; vertex++) {
    if (iq_ir_vertex_is(vertex, "Result")) {
      iq_value *value = NULL;
      IQ_TRY(iq_ir_add_result(net, vertex, &value));
      IQ_TRY(iq_ir_annotate(add_output(net, vertex, value, &name_allowance), vertex));
    }
  }
  if (net->builder->graph->output_count == 0) {
    return iq_error(IQ_INVALID_MODEL, "the model has no outputs");
  }
  return iq_ir_add_variables(net);
}
