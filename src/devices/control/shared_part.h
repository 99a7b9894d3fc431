// The two kinds of part in a model that an accelerator and the CPU share. Both run on the thread of
// an accelerator's lane. These functions consume the graph, even on failure.
#pragma once

#include "devices/control/split.h"

iq_status *iq_host_part_compile(iq_graph *graph, const iq_model_options *options,
                                iq_executable **out_executable);

// It is one step of a profile. The CPU stands in for the runs whose sizes the accelerator refuses.
iq_status *iq_accelerated_part_compile(const iq_accelerator *accelerator, iq_graph *graph,
                                       const iq_setup *setup, iq_executable **out_executable);
