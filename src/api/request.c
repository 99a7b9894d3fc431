
#include "base/os/clock.h"
#include "base/os/thread.h"
#include "runtime/schedule/token.h"
#include "runtime/schedule/waiter.h"

// Whether the request was in flight when this process was forked. The parent completes it.
static bool is_inherited(const iq_request *request) {
  return request->generation != iq_scheduler_generation() && !atomic_load(&request->done);
}

bool iq_request_is_done(const iq_request *request) {
  return atomic_load(&request->done) || is_inherited(request);
}

static bool find_done(iq_request *const *requests, size_t count, size_t *out_index) {
  for (size_t i = 0; i < count; i++) {
    if (iq_request_is_done(requests[i])) {
      *out_index = i;
      return true;
    }
  }
  return false;
}

iq_status *iq_request_wait_any(iq_request *const *requests, size_t count, double timeout,
                               size_t *out_index) {
  if (count == 0) {
    return iq_error(IQ_INVALID_ARGUMENT, "there are no requests to wait for");
  }
  if (find_done(requests, count, out_index)) {
    return NULL;
  }
  if (count == 1 && requests[0] == iq_scheduler_current()) {
    return iq_waiter_error(IQ_WOULD_DEADLOCK);
  }
  iq_wait wait = {.any_of = requests, .any_count = count};
  IQ_TRY(iq_deadline_after(iq_nanoseconds(), timeout, &wait.deadline));
  iq_scheduler_lock();
  if (find_done(requests, count, out_index)) {
    iq_scheduler_unlock();
    return NULL;
  }
  wait.spins = requests[0]->queue->is_quick;
  iq_code outcome = iq_waiter_block(&wait);
  return find_done(requests, count, out_index) ? NULL : iq_waiter_error(outcome);
}

iq_status *iq_request_wait(iq_request *request, double timeout) {
  size_t index;
  return iq_request_wait_any(&request, 1, timeout, &index);
}

bool iq_callback_has_follower(void) {
  return iq_scheduler_has_follower();
}

void iq_request_cancel(iq_request *request) {
  atomic_store(&request->stop.cancelled, true);
  iq_scheduler_lock();
  iq_scheduler_drop(request, IQ_CANCELLED);
  iq_scheduler_unlock();
}

static iq_status *inherited_status;

static void make_inherited_status(void) {
  inherited_status = iq_error(IQ_CANCELLED, "the request was in flight when the process forked; "
                                            "only the parent completes it");
}

const iq_status *iq_request_status(const iq_request *request) {
  static iq_once once;
  if (is_inherited(request)) {
    iq_call_once(&once, make_inherited_status);
    return inherited_status;
  }
  return request->run.status;
}

iq_tensor *iq_request_output(const iq_request *request, size_t index) {
  return index < request->output_count && !is_inherited(request) ? request->run.outputs[index]
                                                                 : NULL;
}

double iq_request_queue_seconds(const iq_request *request) {
  return request->has_ended ? (double)(request->started - request->submitted) * 1e-9 : 0;
}

double iq_request_run_seconds(const iq_request *request) {
  return request->has_ended ? (double)(request->ended - request->started) * 1e-9 : 0;
}
