// Reads only the ports and the metadata of an ONNX model, for a device that reads the nodes itself.
// So the model may have any opset and any operators, and its outputs are as it declares them.
// Only if one of those has no type is the whole model read.
#pragma once

#include "formats/read.h"

iq_model_reader iq_onnx_read_ports_only;
