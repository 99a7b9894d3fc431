// Runs actions on the calling thread and on whatever workers are idle.
#pragma once

#include "devices/cpu/exec/action.h"

// `count` is 1, or the actions have the same weights and run in lockstep. A frame that is told to
// stop gets its status set.
void iq_execute(const iq_action *const *actions, iq_frame *const *frames, size_t count,
                int threads);
