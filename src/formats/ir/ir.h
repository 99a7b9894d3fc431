// The reader of OpenVINO's IR, versions 10 and 11.
#pragma once

#include "base/file.h"
#include "graph/graph.h"

// Fills an empty graph. `source` says where the weights are, which are opened only if needed.
iq_status *iq_ir_read(const iq_source *source, const iq_file *xml, iq_graph *graph);
