// Joins layers by their edges, and adds them in an order that can run.
#include <inttypes.h>

#include "formats/ir/reader.h"

bool iq_ir_vertex_is(const iq_ir_vertex *vertex, const char *type) {
  return strcasecmp(vertex->type, type) == 0;
}

iq_status *iq_ir_annotate(iq_status *status, const iq_ir_vertex *vertex) {
  return status ? iq_status_annotate(status, "layer \"%s\" (%s)", vertex->name, vertex->type)
                : NULL;
}

static iq_status *read_id(const iq_xml *element, const char *name, int64_t *out_id) {
  if (!iq_ir_parse_integer(iq_xml_attribute(element, name), out_id)) {
    return iq_error(IQ_INVALID_MODEL, "the \"%s\" of a <%s> is missing or not a number", name,
                    element->tag);
  }
  return NULL;
}

static const char *layout_in(const iq_xml *element) {
  IQ_FOR_EACH_CHILD (attribute, iq_xml_child(element, "rt_info"), "attribute") {
    const char *name = iq_xml_attribute(attribute, "name");
    if (name && strcmp(name, "layout") == 0) {
      return iq_xml_attribute(attribute, "layout");
    }
  }
  return NULL;
}

static iq_status *read_ports(iq_ir_net *net, iq_ir_vertex *vertex, bool are_outputs,
                             iq_ir_port **out_ports, size_t *out_count) {
  iq_arena *arena = &net->reader->arena;
  const iq_xml *list = iq_xml_child(vertex->element, are_outputs ? "output" : "input");
  *out_count = iq_xml_count(list, "port");
  iq_ir_port *port = *out_ports = iq_arena_allocate(arena, *out_count, sizeof *port);
  IQ_TRY_ALLOCATION(port);
  IQ_FOR_EACH_CHILD (element, list, "port") {
    *port = (iq_ir_port){element, vertex, {vertex->id, 0, are_outputs}, layout_in(element)};
    IQ_TRY(read_id(element, "id", &port->key[1]));
    const iq_ir_port *first =
        iq_table_intern(&net->ports, arena, port->key, sizeof port->key, port);
    if (first != port) {
      return first ? iq_error(IQ_INVALID_MODEL, "port %" PRId64 " is defined twice", port->key[1])
                   : iq_out_of_memory();
    }
    port++;
  }
  return NULL;
}

static iq_status *read_vertex(iq_ir_net *net, iq_ir_vertex *vertex) {
  IQ_TRY(read_id(vertex->element, "id", &vertex->id));
  const iq_ir_vertex *first =
      iq_table_intern(&net->layers, &net->reader->arena, &vertex->id, sizeof vertex->id, vertex);
  if (first != vertex) {
    return first
               ? iq_error(IQ_INVALID_MODEL, "another layer has the id %" PRId64 " too", vertex->id)
               : iq_out_of_memory();
  }
  IQ_TRY(read_ports(net, vertex, false, &vertex->inputs, &vertex->input_count));
  IQ_TRY(read_ports(net, vertex, true, &vertex->outputs, &vertex->output_count));
  if (iq_ir_vertex_is(vertex, "Parameter") && (vertex->input_count || vertex->output_count != 1)) {
    return iq_error(IQ_INVALID_MODEL, "it must have no input and one output");
  }
  if (iq_ir_vertex_is(vertex, "Result") && (vertex->input_count != 1 || vertex->output_count)) {
    return iq_error(IQ_INVALID_MODEL, "it must have one input and no output");
  }
  return NULL;
}

static iq_status *find_end(const iq_ir_net *net, const iq_xml *edge, bool is_output,
                           iq_ir_port **out_port) {
  int64_t key[] = {0, 0, is_output};
  IQ_TRY(read_id(edge, is_output ? "from-layer" : "to-layer", &key[0]));
  IQ_TRY(read_id(edge, is_output ? "from-port" : "to-port", &key[1]));
  *out_port = iq_table_find(&net->ports, key, sizeof key);
  if (!*out_port) {
    return iq_error(IQ_INVALID_MODEL,
                    "an edge names %s port %" PRId64 " of layer %" PRId64 ", which does not exist",
                    is_output ? "output" : "input", key[1], key[0]);
  }
  return NULL;
}

static iq_status *read_edge(const iq_ir_net *net, const iq_xml *edge) {
  iq_ir_port *from = NULL;
  iq_ir_port *to = NULL;
  IQ_TRY(find_end(net, edge, true, &from));
  IQ_TRY(find_end(net, edge, false, &to));
  if (to->source) {
    return iq_ir_annotate(iq_error(IQ_INVALID_MODEL, "two edges lead to port %" PRId64, to->key[1]),
                          to->owner);
  }
  to->source = from;
  from->is_used = true;
  return NULL;
}

iq_status *iq_ir_link(iq_ir_net *net, const iq_xml *element) {
  const iq_xml *layers = iq_xml_child(element, "layers");
  net->count = iq_xml_count(layers, "layer");
  net->vertices = iq_arena_allocate(&net->reader->arena, net->count, sizeof *net->vertices);
  IQ_TRY_ALLOCATION(net->vertices);
  iq_ir_vertex *vertex = net->vertices;
  IQ_FOR_EACH_CHILD (layer, layers, "layer") {
    const char *name = iq_xml_attribute(layer, "name");
    const char *type = iq_xml_attribute(layer, "type");
    *vertex = (iq_ir_vertex){layer, iq_xml_child(layer, "data"), .name = name ? name : "",
                             .type = type ? type : ""};
    IQ_TRY(iq_ir_annotate(read_vertex(net, vertex), vertex));
    vertex++;
  }
  IQ_FOR_EACH_CHILD (edge, iq_xml_child(element, "edges"), "edge") {
    IQ_TRY(read_edge(net, edge));
  }
  return NULL;
}

// Looks at the vertex's next input, and moves to its producer if that is still to be added.
static iq_status *descend(iq_ir_vertex **vertex) {
  const iq_ir_port *input = &(*vertex)->inputs[(*vertex)->visited_inputs++];
  if (!input->source) {
    return iq_error(IQ_INVALID_MODEL, "no edge leads to port %" PRId64, input->key[1]);
  }
  iq_ir_vertex *producer = input->source->owner;
  if (input->source->value) {
    return NULL;
  }
  if (producer->is_started) {
    return iq_error(IQ_INVALID_MODEL, "it depends on itself");
  }
  producer->is_started = true;
  producer->waiter = *vertex;
  *vertex = producer;
  return NULL;
}

// With a stack of its own, so that any depth is safe.
iq_status *iq_ir_add_result(iq_ir_net *net, iq_ir_vertex *result, iq_value **out_value) {
  iq_ir_vertex *vertex = result;
  while (vertex != result || result->visited_inputs == 0) {
    iq_ir_vertex *current = vertex;
    if (current->visited_inputs < current->input_count) {
      IQ_TRY(iq_ir_annotate(descend(&vertex), current));
    } else {
      IQ_TRY(iq_ir_annotate(iq_ir_translate(net, current), current));
      vertex = current->waiter;
    }
  }
  *out_value = result->inputs[0].source->value;
  return NULL;
}
