// Takes a band of rows through a layer's panels: one request's, or in lockstep several requests'.
#pragma once

#include "devices/cpu/exec/action.h"
#include "devices/cpu/gemm/weights.h"

// A panel is cut along its depth so that two parts fit the second-level cache.
enum {
  IQ_LONG_DEPTH = 512
};

typedef struct iq_band {
  iq_product
      call; // the caller sets its left operand but for `data`, its epilogue and its first row
  const char *first_channel;
  ptrdiff_t group_stride; // from one group's channels to the next's
  char *spare;            // iq_left_scratch_bytes, and iq_pooling_bytes if the rows are poolable
  bool has_float_output;
  bool is_poolable;
} iq_band;

// Requests of a few adjacent rows each can share their tiles. Returns the spare memory that this
// takes, or 0 if these rows cannot.
size_t iq_pooling_bytes(const iq_weights *weights, int64_t rows);

// There are weights for each group, and the panels are numbered through all of them.
void iq_multiply_bands(const iq_kernels *kernels, const iq_weights *weights, iq_band *bands,
                       size_t count, int64_t begin, int64_t end);
