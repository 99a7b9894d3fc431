// A model on one or more devices that have lanes. A run names its member and its lane, which
// runtime/schedule/lanes.h hands out.
#pragma once

#include "devices/device.h"
#include "devices/fleet/spec.h"

typedef struct iq_fleet {
  iq_executable executable;
  iq_arena arena;
  size_t count;
  iq_spec specs[IQ_MOST_MEMBERS];
  iq_executable *members[IQ_MOST_MEMBERS];
} iq_fleet;

// Whether the text names providers alone, which read the model's nodes themselves.
iq_status *iq_fleet_is_all_providers(const char *devices, bool *out_answer);

// For what iq_fleet_device has compiled.
static inline iq_fleet *iq_fleet_of(iq_executable *executable) {
  return (iq_fleet *)executable;
}
