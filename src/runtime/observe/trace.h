// A record of which thread ran what and when. It costs one load while it is off.
#pragma once

#include "runtime/model.h"

bool iq_trace_is_on(void);

// Both are about the calling thread, and do nothing while the trace is off.
void iq_trace_run(const iq_model *model, iq_interval run, int64_t waited, iq_code code);
void iq_trace_callback(const iq_model *model, iq_interval call); // `model` may be null
