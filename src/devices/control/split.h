// Shares a model between an accelerator and the CPU device, which runs what the accelerator lacks.
// Control flow is cut first, and then each plain graph is cut again where the device changes.
#pragma once

#include "devices/device.h"
#include "devices/plan/program.h"

typedef struct iq_accelerator {
  const iq_device *device; // compiles a prepared graph, or a part of one; it lists no steps
  const iq_target *target; // the one that it lowers with, which alone says what it lacks
  int64_t most_elements;   // of a tensor

  // Runs the passes. The result is a new graph whose nodes are numbered in order.
  iq_status *(*prepare)(iq_graph *graph, iq_graph **out_prepared);

  // A copy of the graph that a part was compiled from, with its weights.
  iq_status *(*recover)(iq_executable *part, const iq_stop *stop, iq_graph **out_graph);
} iq_accelerator;

// As a device's `compile`, for any graph. `setup->spec` says what may fall back on the CPU. In a
// profile, the result's first steps describe the split.
iq_status *iq_compile_split(const iq_accelerator *accelerator, iq_graph *graph,
                            const iq_setup *setup, iq_executable **out_executable);
