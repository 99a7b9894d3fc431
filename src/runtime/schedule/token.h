// Cancellation and deadlines, as a job asks for them.
#pragma once

#include "base/stop.h"

// Accepts null.
iq_token *iq_token_retain(iq_token *token);

// `seconds` after `now`, or 0, which is no deadline, for a negative number.
iq_status *iq_deadline_after(int64_t now, double seconds, int64_t *out_deadline);

// The stop borrows the job's token. `now` matters only if the job has a timeout.
iq_status *iq_stop_from_job(const iq_job *job, int64_t now, iq_stop *out_stop);
