// The sessions behind a provider's lanes. Where a session runs one request at a time, each lane
// gets its own. That costs the device's memory and may take minutes, so only the first is made at
// loading. Another is made in the background once its lane is used, and until then the lane shares.
#pragma once

#include "base/os/thread.h"
#include "devices/device.h"
#include "devices/fleet/kept.h"
#include "devices/fleet/spec.h"
#include "devices/provider/library.h"
#include "parallel/event.h"

typedef struct iq_sessions {
  const iq_library *library; // null while it is zeroed, and so closed
  iq_ort_session_options *options;
  iq_kept_source source;
  int most;
  iq_mutex lock;
  int count;
  int wanted;
  bool is_building;
  bool is_closing;
  iq_event built; // for the thread that closes
  iq_ort_session *items[IQ_MOST_LANES];
} iq_sessions;

// The caller closes them even after a failure.
iq_status *iq_sessions_open(const iq_library *library, const iq_setup *setup,
                            iq_sessions *sessions);
void iq_sessions_close(iq_sessions *sessions);

iq_ort_session *iq_sessions_for_lane(iq_sessions *sessions, int lane);

// The sessions' options, which the caller releases even after a failure.
iq_status *iq_provider_make_options(const iq_library *library, const iq_setup *setup,
                                    iq_ort_session_options **out_options);
