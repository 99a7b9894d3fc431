#include "devices/provider/stopper.h"

#include "base/os/clock.h"
#include "base/os/thread.h"
#include "parallel/pool.h"

enum {
  LOOK_NANOSECONDS = 5000000
};

// Returns whether any lane has a run.
static bool look(iq_stopper *stopper) {
  bool is_busy = false;
  for (int i = 0; i < stopper->lane_count; i++) {
    struct iq_stopped_lane *lane = &stopper->lanes[i];
    is_busy = is_busy || lane->stop;
    if (lane->stop && lane->reason == IQ_OK) {
      lane->reason = iq_stop_reason(lane->stop);
      if (lane->reason != IQ_OK) {
        iq_status_free(IQ_ORT_CALL(stopper->library, RunOptionsSetTerminate, lane->options));
      }
    }
  }
  return is_busy;
}

// It stays awake between runs that come close together, so that they need not wake it.
static void *watch(void *argument) {
  iq_stopper *stopper = argument;
  iq_mutex_lock(&stopper->lock);
  while (!stopper->is_closing) {
    stopper->is_asleep = !look(stopper) && !stopper->was_used;
    stopper->was_used = false;
    int64_t until = stopper->is_asleep ? 0 : iq_nanoseconds() + LOOK_NANOSECONDS;
    iq_mutex_unlock(&stopper->lock);
    iq_event_wait(&stopper->alarm, until);
    iq_mutex_lock(&stopper->lock);
  }
  iq_mutex_unlock(&stopper->lock);
  iq_event_set(&stopper->gone);
  return NULL;
}

iq_status *iq_stopper_open(const iq_library *library, int lane_count, iq_stopper *stopper) {
  *stopper = (iq_stopper){library, lane_count};
  for (int i = 0; i < lane_count; i++) {
    IQ_ORT_TRY(library, CreateRunOptions, &stopper->lanes[i].options);
  }
  stopper->has_thread = iq_thread_start("inferq-stopper", watch, stopper);
  return stopper->has_thread ? NULL : iq_error(IQ_SYSTEM_ERROR, "cannot start a thread");
}

void iq_stopper_close(iq_stopper *stopper) {
  if (stopper->has_thread) {
    iq_mutex_lock(&stopper->lock);
    stopper->is_closing = true;
    iq_mutex_unlock(&stopper->lock);
    iq_event_set(&stopper->alarm);
    iq_event_wait(&stopper->gone, 0);
  }
  for (int i = 0; i < stopper->lane_count; i++) {
    stopper->library->api->ReleaseRunOptions(stopper->lanes[i].options);
  }
}

const iq_ort_run_options *iq_stopper_begin(iq_stopper *stopper, int lane, const iq_stop *stop) {
  iq_mutex_lock(&stopper->lock);
  stopper->lanes[lane].stop = stop;
  stopper->lanes[lane].reason = IQ_OK;
  stopper->was_used = true;
  bool was_asleep = stopper->is_asleep;
  stopper->is_asleep = false;
  iq_mutex_unlock(&stopper->lock);
  if (was_asleep) {
    iq_event_set(&stopper->alarm);
  }
  return stopper->lanes[lane].options;
}

iq_code iq_stopper_end(iq_stopper *stopper, int lane) {
  struct iq_stopped_lane *own = &stopper->lanes[lane];
  iq_mutex_lock(&stopper->lock);
  own->stop = NULL;
  iq_code reason = own->reason;
  iq_mutex_unlock(&stopper->lock);
  if (reason != IQ_OK) {
    iq_status_free(IQ_ORT_CALL(stopper->library, RunOptionsUnsetTerminate, own->options));
  }
  return reason;
}
