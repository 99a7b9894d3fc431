// FlexAttention, whose subgraphs are read into the graph around it.
#pragma once

#include "formats/onnx/scope.h"

iq_onnx_control iq_onnx_emit_flex_attention;
