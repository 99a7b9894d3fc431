#include "runtime/schedule/token.h"

#include <math.h>
#include <stdlib.h>

struct iq_token {
  atomic_bool cancelled;
  atomic_size_t references;
};

iq_status *iq_token_create(iq_token **out_token) {
  iq_token *token = malloc(sizeof *token);
  *out_token = token;
  if (!token) {
    return iq_out_of_memory();
  }
  atomic_init(&token->cancelled, false);
  atomic_init(&token->references, 1);
  return NULL;
}

void iq_token_set(iq_token *token, bool cancelled) {
  atomic_store(&token->cancelled, cancelled);
}

iq_token *iq_token_retain(iq_token *token) {
  if (token) {
    atomic_fetch_add_explicit(&token->references, 1, memory_order_relaxed);
  }
  return token;
}

void iq_token_release(iq_token *token) {
  if (token && atomic_fetch_sub_explicit(&token->references, 1, memory_order_acq_rel) == 1) {
    free(token);
  }
}

iq_status *iq_deadline_after(int64_t now, double seconds, int64_t *out_deadline) {
  static const double longest = 1e9; // thirty years, which still fit as nanoseconds
  if (isnan(seconds)) {
    return iq_error(IQ_INVALID_ARGUMENT, "the timeout is not a number");
  }
  *out_deadline = seconds < 0 ? 0 : now + (int64_t)(fmin(seconds, longest) * 1e9);
  return NULL;
}

iq_status *iq_stop_from_job(const iq_job *job, int64_t now, iq_stop *out_stop) {
  *out_stop = (iq_stop){.token = job->token ? &job->token->cancelled : NULL};
  return job->timeout == 0 ? NULL : iq_deadline_after(now, job->timeout, &out_stop->deadline);
}
