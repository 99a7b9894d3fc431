// What every way of reading a model has in common.
#pragma once

#include "base/file.h"
#include "graph/graph.h"

// The files that readings of one model have opened. Zeroed, it is empty.
typedef struct iq_stamps {
  iq_arena arena;
  iq_table by_name;
} iq_stamps;

// Fails if an earlier reading had another file, or other contents, under this name. The model's own
// file has the empty name. `stamps` may be null.
iq_status *iq_stamps_check(iq_stamps *stamps, const char *name, const iq_file *file);

// What to read. All but the source may be null.
typedef struct iq_reading {
  const iq_source *source;
  const iq_table
      *fed;           // the default inputs with these names follow the others, and are no constants
  iq_graph *defaults; // gets an input for each of the model's default inputs
  iq_stamps *stamps;
} iq_reading;

static inline bool iq_reading_feeds(const iq_reading *reading, iq_bytes name) {
  return reading->fed && iq_table_find(reading->fed, name.data, name.size);
}

// Fills an empty graph from the source's bytes, which are not those of a foreign file.
typedef iq_status *iq_model_reader(const iq_reading *reading, const iq_file *file, iq_graph *graph);

iq_model_reader iq_read_any_format;

// Opens the source for the reader. Errors start with the path.
iq_status *iq_graph_read_with(iq_model_reader *reader, const iq_reading *reading,
                              iq_graph **out_graph);
