// What every way of reading a model has in common.
#pragma once

#include "base/file.h"
#include "graph/graph.h"

// Fills an empty graph from the source's bytes, which are not those of a foreign file.
typedef iq_status *iq_model_reader(const iq_source *source, const iq_file *file, iq_graph *graph);

// Opens the source for the reader. Errors start with the path.
iq_status *iq_graph_read_with(iq_model_reader *reader, const iq_source *source,
                              iq_graph **out_graph);
