// The geometry of Col2Im, for devices that have their own loops.
#pragma once

#include "ops/nn/window.h"

// The window of the convolution whose columns are added up, for a call that is bound.
iq_status *iq_columns_window(const iq_call *call, iq_window *out_window);
