// The options of a provider's sessions.
#pragma once

#include "devices/device.h"
#include "devices/fleet/spec.h"
#include "devices/provider/library.h"

// The caller releases them even after a failure.
iq_status *iq_provider_make_options(const iq_library *library, const iq_setup *setup,
                                    iq_ort_session_options **out_options);
