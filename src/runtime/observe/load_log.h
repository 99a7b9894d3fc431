// With INFERQ_LOG_LOADS set, a line on standard error for each model, to confirm what runs it.
#pragma once

#include "runtime/model.h"

void iq_log_load(const iq_model *model, const iq_model_options *options);
