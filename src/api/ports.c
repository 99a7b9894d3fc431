// What a caller may read of a graph.
#include "graph/graph.h"

const char *iq_graph_name(const iq_graph *graph) {
  return graph->name;
}

size_t iq_graph_input_count(const iq_graph *graph) {
  return graph->input_count;
}

size_t iq_graph_output_count(const iq_graph *graph) {
  return graph->output_count;
}

const iq_port *iq_graph_input(const iq_graph *graph, size_t index) {
  return index < graph->input_count ? &graph->inputs[index] : NULL;
}

const iq_port *iq_graph_output(const iq_graph *graph, size_t index) {
  return index < graph->output_count ? &graph->outputs[index] : NULL;
}

bool iq_graph_metadata(const iq_graph *graph, size_t index, const char **out_key,
                       const char **out_value) {
  if (index >= graph->metadata_count) {
    return false;
  }
  *out_key = graph->metadata[index].key;
  *out_value = graph->metadata[index].value;
  return true;
}

const char *iq_port_name(const iq_port *port, size_t index) {
  return index < port->name_count ? port->names[index] : NULL;
}

iq_type iq_port_type(const iq_port *port) {
  return port->value->view.type;
}

int iq_port_rank(const iq_port *port) {
  return port->value->view.type >= IQ_MAP ? IQ_UNKNOWN : port->value->view.shape.rank;
}

static bool has_axis(const iq_port *port, int axis) {
  return axis >= 0 && axis < iq_port_rank(port);
}

int64_t iq_port_dim(const iq_port *port, int axis) {
  const int64_t *dims = port->value->view.shape.dims;
  return has_axis(port, axis) && dims[axis] >= 0 ? dims[axis] : -1;
}

const char *iq_port_dim_name(const iq_port *port, int axis) {
  return has_axis(port, axis) && iq_port_dim(port, axis) < 0 ? port->dim_names[axis] : NULL;
}

const char *iq_port_dim_denotation(const iq_port *port, int axis) {
  return has_axis(port, axis) ? port->dim_denotations[axis] : NULL;
}

bool iq_port_declared_dim(const iq_port *port, int axis, int64_t *out_size, const char **out_name) {
  if (axis < 0 || axis >= port->declared.rank) {
    return false;
  }
  *out_size = port->declared.dims[axis];
  *out_name = port->dim_names[axis];
  return true;
}
