// Where GridSample reads from, for devices that have their own loops.
#pragma once

#include "base/tap.h"
#include "graph/op.h"

// The operator's scratch memory holds the taps of this many points.
enum {
  IQ_GRID_STRIP = 64
};

typedef struct iq_grid_sampler {
  int mode;
  int padding;
  bool aligns_corners;
  bool counts_pixels;    // the grid has indices, and not numbers from -1 to 1
  const iq_shape *shape; // the input's
  iq_type type;          // the grid's
  const void *grid;
} iq_grid_sampler;

// For a call whose rules have passed.
iq_grid_sampler iq_grid_sampler_of(const iq_call *call);

// Lists the taps of a strip of points, as places in one plane. `starts` gets one more for the end.
void iq_grid_list(const iq_grid_sampler *s, int64_t first, int64_t count, iq_tap *taps,
                  int *starts);
