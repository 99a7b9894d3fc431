// A provider's run cannot ask whether it should stop, so a thread asks for it and tells it.
#pragma once

#include "base/os/thread.h"
#include "base/stop.h"
#include "devices/provider/library.h"
#include "parallel/event.h"

// A zeroed stopper is closed.
typedef struct iq_stopper {
  const iq_library *library;
  int lane_count;
  bool has_thread;
  iq_event alarm;
  iq_event gone;
  iq_mutex lock;
  bool is_asleep;
  bool was_used; // since the thread last looked
  bool is_closing;
  struct iq_stopped_lane {
    iq_ort_run_options *options;
    const iq_stop *stop; // null between runs
    iq_code reason;
  } lanes[IQ_MOST_LANES];
} iq_stopper;

// The caller closes it even after a failure.
iq_status *iq_stopper_open(const iq_library *library, int lane_count, iq_stopper *stopper);
void iq_stopper_close(iq_stopper *stopper);

// Gives the options to run with.
const iq_ort_run_options *iq_stopper_begin(iq_stopper *stopper, int lane, const iq_stop *stop);

// Gives the reason for which the run was told to stop, or IQ_OK.
iq_code iq_stopper_end(iq_stopper *stopper, int lane);
