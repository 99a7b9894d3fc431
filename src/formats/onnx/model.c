// The outermost message: versions and metadata.
#include <inttypes.h>
#include <stdio.h>

#include "base/sizes.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/scope.h"

enum {
  OLDEST_OPSET = 1,
  // The newest whose changes upgrade.c and the operators have been checked against.
  NEWEST_OPSET = 29
};

bool iq_onnx_recognise(iq_bytes bytes) {
  // Writers put the IR version first, which identifies even a truncated file.
  if (bytes.size > 0 && bytes.data[0] == MODEL_IR_VERSION << 3) {
    return true;
  }
  return iq_wire_integer(bytes, MODEL_IR_VERSION) > 0 && iq_wire_bytes(bytes, MODEL_GRAPH).data &&
         iq_wire_bytes(bytes, MODEL_OPSET_IMPORT).data;
}

iq_status *iq_onnx_read_opset(iq_bytes message, uint32_t field, int64_t *out_opset) {
  for (iq_bytes import; iq_wire_next_bytes(&message, field, &import);) {
    if (!iq_onnx_is_own_domain(iq_wire_bytes(import, OPSET_DOMAIN))) {
      continue;
    }
    *out_opset = iq_wire_integer(import, OPSET_VERSION);
    if (*out_opset < OLDEST_OPSET || *out_opset > NEWEST_OPSET) {
      return iq_error(IQ_UNSUPPORTED,
                      "the model uses opset %" PRId64 " but inferq reads %d to %d; export it again "
                      "or convert it with onnx.version_converter",
                      *out_opset, OLDEST_OPSET, NEWEST_OPSET);
    }
  }
  return NULL;
}

static bool add_metadata(iq_onnx_reader *reader, const char *key, iq_bytes value) {
  const char *text = iq_onnx_text(&reader->arena, value);
  return key && text && iq_graph_add_metadata(reader->builder.graph, key, text);
}

static bool read_metadata(iq_onnx_reader *reader, iq_bytes model, iq_bytes graph) {
  char version[sizeof "-9223372036854775808"];
  int length = snprintf(version, sizeof version, "%" PRId64, iq_wire_integer(model, MODEL_VERSION));
  const struct {
    const char *key;
    iq_bytes value;
  } fields[] = {
      {"onnx.producer_name", iq_wire_bytes(model, MODEL_PRODUCER_NAME)},
      {"onnx.producer_version", iq_wire_bytes(model, MODEL_PRODUCER_VERSION)},
      {"onnx.domain", iq_wire_bytes(model, MODEL_DOMAIN)},
      {"onnx.model_version",
       {(const uint8_t *)version, iq_wire_integer(model, MODEL_VERSION) ? (size_t)length : 0}},
      {"onnx.doc_string", iq_wire_bytes(model, MODEL_DOC_STRING)},
      {"onnx.graph_doc_string", iq_wire_bytes(graph, GRAPH_DOC_STRING)},
  };
  for (size_t i = 0; i < IQ_COUNT_OF(fields); i++) {
    if (fields[i].value.size && !add_metadata(reader, fields[i].key, fields[i].value)) {
      return false;
    }
  }
  for (iq_bytes entry; iq_wire_next_bytes(&model, MODEL_METADATA_PROPS, &entry);) {
    const char *key = iq_onnx_text(&reader->arena, iq_wire_bytes(entry, ENTRY_KEY));
    if (!add_metadata(reader, key, iq_wire_bytes(entry, ENTRY_VALUE))) {
      return false;
    }
  }
  return true;
}

static iq_status *read_model(iq_onnx_reader *reader, iq_bytes model) {
  IQ_TRY(iq_onnx_check_framing(model));
  iq_bytes graph = iq_wire_bytes(model, MODEL_GRAPH);
  if (!graph.data) {
    return iq_error(IQ_INVALID_MODEL, "the file holds no graph; it is truncated or not a model");
  }
  IQ_TRY(iq_onnx_index_functions(reader, model));
  IQ_TRY(iq_onnx_check_operators(reader, graph));
  if (!iq_wire_bytes(model, MODEL_OPSET_IMPORT).data) {
    return iq_error(IQ_INVALID_MODEL, "the model names no opset; the file may be truncated");
  }
  int64_t opset = 0;
  IQ_TRY(iq_onnx_read_opset(model, MODEL_OPSET_IMPORT, &opset));
  iq_graph *result = reader->builder.graph;
  const char *name = iq_onnx_text(&result->arena, iq_wire_bytes(graph, GRAPH_NAME));
  IQ_TRY_ALLOCATION(name && read_metadata(reader, model, graph));
  result->name = name;
  return iq_onnx_read_graph(reader, graph, opset);
}

iq_status *iq_onnx_read(const iq_reading *reading, const iq_file *file, iq_graph *graph) {
  iq_onnx_reader reader = {.builder.graph = graph, .file = file, .reading = reading};
  iq_status *status = read_model(&reader, file->bytes);
  iq_file_close(&reader.external_file);
  iq_arena_free(&reader.node_arena);
  iq_arena_free(&reader.arena);
  return status;
}
