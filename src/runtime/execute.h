// Hands runs to their device under the watchdog's eye, and keeps the accounts of them.
#pragma once

#include "runtime/model.h"

// Runs up to IQ_MAX_LOCKSTEP on the calling thread, with the program of `variant`, which may be the
// model itself. `submitted` has a time for each, or is null if
// they have not waited.
iq_interval iq_model_execute(const iq_model *model, const iq_model *variant, iq_run *const *runs,
                             size_t count, const int64_t *submitted);

// Its two halves, for a run that several requests share.
iq_interval iq_model_execute_uncounted(const iq_model *model, const iq_model *variant,
                                       iq_run *const *runs, size_t count);
void iq_model_count_run(const iq_model *model, const iq_run *run, int64_t waited, iq_interval time);

// For a request that ends without having run.
void iq_model_count_dropped(const iq_model *model, iq_code reason);
