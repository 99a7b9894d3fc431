// A model on one or more devices that have lanes. A run names its member and its lane, which
// runtime/schedule/lanes.h hands out.
#pragma once

#include "devices/fleet/member.h"

typedef struct iq_fleet {
  iq_arena arena;
  size_t count;
  iq_spec specs[IQ_MOST_MEMBERS];
  iq_member *members[IQ_MOST_MEMBERS];
} iq_fleet;

// Its programs are fleets. They come from iq_fleet_open, so it has no `compile`.
extern const iq_device iq_fleet_device;

// Whether the text names providers alone, which read the model's nodes themselves.
iq_status *iq_fleet_is_all_providers(const char *devices, bool *out_answer);

// Opens each device that the options name. The order's spec is not read.
iq_status *iq_fleet_open(iq_order order, iq_program **out_program);

static inline iq_fleet *iq_fleet_of(const iq_program *program) {
  return (iq_fleet *)program;
}
