// Pooling of f32 planes in one pass, where their lines are long enough to fill vectors.
#pragma once

#include "devices/cpu/exec/action.h"
#include "ops/nn/window.h"

// The number of elements that one output of an AveragePool counts along an axis of the window.
float iq_pool_divisor(const iq_call *call, const iq_window *window, int index, int64_t output);

// Halves are exact, so a mean of at most two inputs along each axis needs no division.
bool iq_pool_needs_division(const iq_window *window);

bool iq_slide_gains(const iq_binding *binding, const iq_window *window, const iq_strided *input);

// No window is empty.
iq_status *iq_add_slide(iq_binding *binding, const iq_step *step, const iq_window *window,
                        const iq_strided *input);
