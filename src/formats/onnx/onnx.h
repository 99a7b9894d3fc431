// The ONNX reader.
#pragma once

#include "formats/read.h"

// Whether the bytes are, or begin like, an ONNX model.
bool iq_onnx_recognise(iq_bytes bytes);

iq_model_reader iq_onnx_read;

// Adds an input to `defaults`, which may be null, for each initializer that a run may replace.
iq_status *iq_onnx_list_defaults(iq_bytes model, iq_graph *defaults);
