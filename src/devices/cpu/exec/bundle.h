// Independent actions that run as one, a piece of each in turn. Where they walk the same memory,
// each then finds it in cache.
#pragma once

#include "devices/cpu/exec/action.h"

// Independent actions that are to run as one.
typedef struct iq_bundle {
  iq_action **since; // what the binding's next_action was earlier
  iq_action *first;
} iq_bundle;

// Moves the binding's last action into the bundle, if there is any from `since` on.
void iq_bundle_take(iq_binding *binding, iq_bundle *bundle);

// Adds the members as one action, with the units of the largest.
iq_status *iq_add_bundle(iq_binding *binding, const iq_bundle *bundle);

iq_status *iq_write_interleaved(iq_binding *binding, const iq_node *concat, int axis,
                                const iq_strided *to);
