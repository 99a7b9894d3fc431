// The ONNX reader.
#pragma once

#include "base/file.h"
#include "graph/graph.h"

// Whether the bytes are, or begin like, an ONNX model.
bool iq_onnx_recognise(iq_bytes bytes);

// Fills an empty graph. External data is looked for beside the source's path, and refused if the
// model came as bytes.
iq_status *iq_onnx_read(const iq_source *source, const iq_file *file, iq_graph *graph);
