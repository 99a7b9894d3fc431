// The usual reader is given a copy of the model without nodes, whose outputs are inputs too.
#include "formats/onnx/ports_only.h"

#include "base/table.h"
#include "devices/provider/kinds.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/reader.h"

enum {
  ANY_OPSET = 17 // that the reader knows
};

// With null data it only counts.
typedef struct writer {
  uint8_t *data;
  size_t size;
} writer;

typedef struct outline {
  iq_arena arena;
  iq_table names; // of the initializers, and of the inputs so far
  iq_bytes *inputs;
  size_t input_count;
  size_t own_input_count;
} outline;

static void put(writer *to, const void *bytes, size_t size) {
  if (to->data && size) {
    memcpy(to->data + to->size, bytes, size);
  }
  to->size += size;
}

static void put_varint(writer *to, uint64_t value) {
  do {
    uint8_t byte = (uint8_t)((value & 0x7f) | (value > 0x7f ? 0x80 : 0));
    put(to, &byte, 1);
    value >>= 7;
  } while (value);
}

static void put_heading(writer *to, uint32_t field, size_t size) {
  put_varint(to, field << 3 | IQ_WIRE_BYTES);
  put_varint(to, size);
}

static void put_field(writer *to, uint32_t field, iq_bytes bytes) {
  put_heading(to, field, bytes.size);
  put(to, bytes.data, bytes.size);
}

static void copy_fields(writer *to, iq_bytes message, uint32_t field) {
  for (iq_bytes bytes; iq_wire_next_bytes(&message, field, &bytes);) {
    put_field(to, field, bytes);
  }
}

static void put_graph(writer *to, iq_bytes graph, const outline *ports) {
  copy_fields(to, graph, GRAPH_NAME);
  copy_fields(to, graph, GRAPH_DOC_STRING);
  copy_fields(to, graph, GRAPH_OUTPUT);
  for (size_t i = 0; i < ports->input_count; i++) {
    put_field(to, GRAPH_INPUT, ports->inputs[i]);
  }
}

static void put_model(writer *to, iq_bytes model, const outline *ports) {
  static const uint8_t opset[] = {OPSET_VERSION << 3, ANY_OPSET};
  iq_wire_field field;
  for (iq_bytes rest = model, before = model; iq_wire_next(&rest, &field); before = rest) {
    if (field.number != MODEL_GRAPH && field.number != MODEL_OPSET_IMPORT &&
        field.number != MODEL_FUNCTIONS) {
      put(to, before.data, before.size - rest.size);
    }
  }
  put_field(to, MODEL_OPSET_IMPORT, (iq_bytes){opset, sizeof opset});
  iq_bytes graph = iq_wire_bytes(model, MODEL_GRAPH);
  if (graph.data) {
    writer measure = {0};
    put_graph(&measure, graph, ports);
    put_heading(to, MODEL_GRAPH, measure.size);
    put_graph(to, graph, ports);
  }
}

// Sets `out_is_new` if the name was not known.
static iq_status *note_name(outline *ports, iq_bytes name, bool *out_is_new) {
  void **slot = iq_table_slot(&ports->names, &ports->arena, name.data, name.size);
  IQ_TRY_ALLOCATION(slot);
  *out_is_new = !*slot;
  *slot = ports;
  return NULL;
}

// With `only`, just the ports that it feeds.
static iq_status *add_inputs(outline *ports, iq_bytes graph, uint32_t field,
                             const iq_reading *only) {
  for (iq_bytes info; iq_wire_next_bytes(&graph, field, &info);) {
    iq_bytes name = iq_wire_bytes(info, VALUE_INFO_NAME);
    bool is_new = false;
    IQ_TRY(only && !iq_reading_feeds(only, name) ? NULL : note_name(ports, name, &is_new));
    if (!is_new) {
      continue;
    }
    const char *text = iq_onnx_text(&ports->arena, name);
    ports->inputs = iq_arena_grow(&ports->arena, ports->inputs, ports->input_count, sizeof info);
    IQ_TRY_ALLOCATION(text && ports->inputs);
    int64_t type = iq_wire_integer(iq_onnx_tensor_type(info), TENSOR_TYPE_ELEM_TYPE);
    IQ_TRY(iq_provider_check_port(text, type > 0 && type < IQ_MAP ? (iq_type)type : IQ_TYPE_NONE));
    ports->inputs[ports->input_count++] = info;
  }
  return NULL;
}

static iq_status *find_inputs(const iq_reading *reading, outline *ports, iq_bytes graph) {
  bool is_new;
  for (iq_bytes rest = graph, tensor; iq_wire_next_bytes(&rest, GRAPH_INITIALIZER, &tensor);) {
    IQ_TRY(note_name(ports, iq_wire_bytes(tensor, TENSOR_NAME), &is_new));
  }
  IQ_TRY(add_inputs(ports, graph, GRAPH_INPUT, NULL));
  // An output may be an initializer, and must then become an input all the same.
  ports->names = (iq_table){0};
  for (size_t i = 0; i < ports->input_count; i++) {
    IQ_TRY(note_name(ports, iq_wire_bytes(ports->inputs[i], VALUE_INFO_NAME), &is_new));
  }
  IQ_TRY(add_inputs(ports, graph, GRAPH_INPUT, reading));
  ports->own_input_count = ports->input_count;
  return add_inputs(ports, graph, GRAPH_OUTPUT, NULL);
}

static bool declares_its_outputs(iq_bytes graph) {
  for (iq_bytes info; iq_wire_next_bytes(&graph, GRAPH_OUTPUT, &info);) {
    if (iq_wire_bytes(info, VALUE_INFO_TYPE).size == 0) {
      return false;
    }
  }
  return true;
}

static iq_status *read_outline(const iq_reading *reading, iq_bytes model, outline *ports,
                               iq_graph *graph) {
  IQ_TRY(find_inputs(reading, ports, iq_wire_bytes(model, MODEL_GRAPH)));
  writer measure = {0};
  put_model(&measure, model, ports);
  writer copy = {iq_arena_allocate(&ports->arena, measure.size, 1)};
  IQ_TRY_ALLOCATION(copy.data);
  put_model(&copy, model, ports);
  IQ_TRY(iq_onnx_read(reading, &(iq_file){{copy.data, copy.size}}, graph));
  graph->input_count = ports->own_input_count;
  return NULL;
}

static iq_status *read_ports(const iq_reading *reading, const iq_file *file, iq_graph *graph) {
  iq_bytes model = file->bytes;
  if (!iq_onnx_recognise(model)) {
    return iq_error(IQ_UNSUPPORTED, "this is not an ONNX model, and providers read nothing else");
  }
  IQ_TRY(iq_onnx_check_framing(model));
  if (!declares_its_outputs(iq_wire_bytes(model, MODEL_GRAPH))) {
    return iq_status_annotate(iq_onnx_read(reading, file, graph),
                              "an output declares no type, and inferq cannot infer it");
  }
  outline ports = {0};
  iq_status *status = read_outline(reading, model, &ports, graph);
  iq_arena_free(&ports.arena);
  return status;
}

iq_status *iq_onnx_read_ports_only(const iq_reading *reading, const iq_file *file,
                                   iq_graph *graph) {
  IQ_TRY(read_ports(reading, file, graph));
  return iq_onnx_list_defaults(file->bytes, reading->defaults);
}
