// Recognises a model's format by its content and hands it to the reader for that format.
#include "formats/read.h"

#include "formats/foreign.h"
#include "formats/ir/ir.h"
#include "formats/onnx/onnx.h"

iq_status *iq_stamps_check(iq_stamps *stamps, const char *name, const iq_file *file) {
  if (!stamps || !file->is_mapped) {
    return NULL;
  }
  const uint64_t *earlier = iq_table_find(&stamps->by_name, name, strlen(name));
  if (earlier) {
    return *earlier == file->stamp
               ? NULL
               : iq_error(IQ_NOT_FOUND, "the file has changed since the model was loaded");
  }
  const char *key = iq_arena_string(&stamps->arena, name);
  void *stamp = key ? iq_arena_copy(&stamps->arena, &file->stamp, 1, sizeof file->stamp) : NULL;
  return iq_table_intern(&stamps->by_name, &stamps->arena, key, strlen(name), stamp)
             ? NULL
             : iq_out_of_memory();
}

iq_status *iq_read_any_format(const iq_reading *reading, const iq_file *file, iq_graph *graph) {
  if (iq_onnx_recognise(file->bytes)) {
    IQ_TRY(iq_onnx_read(reading, file, graph));
    return iq_onnx_list_defaults(file->bytes, reading->defaults);
  }
  if (iq_is_markup(file->bytes)) {
    return iq_ir_read(reading->source, file, graph);
  }
  return iq_error(IQ_INVALID_MODEL, "this is neither an ONNX model nor an OpenVINO IR model");
}

static iq_status *read_source(iq_model_reader *reader, const iq_reading *reading, iq_graph *graph) {
  const iq_source *source = reading->source;
  iq_file file = {{source->bytes, source->size}};
  IQ_TRY(source->bytes ? NULL : iq_file_open(source->path, &file));
  iq_status *status = iq_refuse_foreign(file.bytes);
  status = status ? status : iq_stamps_check(reading->stamps, "", &file);
  status = status ? status : reader(reading, &file, graph);
  iq_file_close(&file);
  // Operators blame their arguments, which here are the model's.
  return iq_status_recode(status, IQ_INVALID_ARGUMENT, IQ_INVALID_MODEL);
}

iq_status *iq_graph_read_with(iq_model_reader *reader, const iq_reading *reading,
                              iq_graph **out_graph) {
  const iq_source *source = reading->source;
  *out_graph = NULL;
  if (!source || (!source->path && !source->bytes)) {
    return iq_error(IQ_INVALID_ARGUMENT, "the model's source has neither a path nor bytes");
  }
  iq_graph *graph = iq_graph_create();
  iq_status *status = graph ? read_source(reader, reading, graph) : iq_out_of_memory();
  if (status) {
    iq_graph_release(graph);
    return iq_status_annotate(status, "%s", source->path ? source->path : "model bytes");
  }
  *out_graph = graph;
  return NULL;
}

iq_status *iq_graph_read(const iq_source *source, iq_graph **out_graph) {
  return iq_graph_read_with(iq_read_any_format, &(iq_reading){source}, out_graph);
}
