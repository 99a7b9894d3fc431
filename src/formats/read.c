// Recognises a model's format by its content and hands it to the reader for that format.
#include "formats/read.h"

#include "formats/foreign.h"
#include "formats/ir/ir.h"
#include "formats/onnx/onnx.h"

static iq_status *read_any_format(const iq_source *source, const iq_file *file, iq_graph *graph) {
  if (iq_onnx_recognise(file->bytes)) {
    return iq_onnx_read(source, file, graph);
  }
  if (iq_is_markup(file->bytes)) {
    return iq_ir_read(source, file, graph);
  }
  return iq_error(IQ_INVALID_MODEL, "this is neither an ONNX model nor an OpenVINO IR model");
}

static iq_status *read_source(iq_model_reader *reader, const iq_source *source, iq_graph *graph) {
  iq_file file = {{source->bytes, source->size}};
  IQ_TRY(source->bytes ? NULL : iq_file_open(source->path, &file));
  iq_status *status = iq_refuse_foreign(file.bytes);
  status = status ? status : reader(source, &file, graph);
  iq_file_close(&file);
  // Operators blame their arguments, which here are the model's.
  return iq_status_recode(status, IQ_INVALID_ARGUMENT, IQ_INVALID_MODEL);
}

iq_status *iq_graph_read_with(iq_model_reader *reader, const iq_source *source,
                              iq_graph **out_graph) {
  *out_graph = NULL;
  if (!source || (!source->path && !source->bytes)) {
    return iq_error(IQ_INVALID_ARGUMENT, "the model's source has neither a path nor bytes");
  }
  iq_graph *graph = iq_graph_create();
  iq_status *status = graph ? read_source(reader, source, graph) : iq_out_of_memory();
  if (status) {
    iq_graph_release(graph);
    return iq_status_annotate(status, "%s", source->path ? source->path : "model bytes");
  }
  *out_graph = graph;
  return NULL;
}

iq_status *iq_graph_read(const iq_source *source, iq_graph **out_graph) {
  return iq_graph_read_with(read_any_format, source, out_graph);
}
