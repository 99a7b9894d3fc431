// A model with variables or KV caches, which runs as the parts of passes/decoder/split.h.
#pragma once

#include "devices/device.h"
#include "passes/decoder/split.h"

// Consumes the graph, even on failure.
typedef iq_status *iq_part_compiler(iq_graph *graph, const iq_setup *setup,
                                    iq_executable **out_executable);

// Consumes the split, even on failure.
iq_status *iq_decoder_compile(iq_decoder_split *split, size_t output_count, const iq_setup *setup,
                              iq_part_compiler *compile, iq_executable **out_executable);

// The part that is bound once for every length of the cache.
iq_executable *iq_decoder_body(const iq_executable *executable);

// What a step of the body finds around its run.
typedef struct iq_decoder_run {
  iq_run body;
  iq_run *whole;
  iq_view *tensors; // as the split numbers them
  iq_type storage;  // of the caches that a state holds
} iq_decoder_run;
