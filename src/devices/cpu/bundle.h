// Independent actions that run as one, a piece of each in turn. Where they walk the same memory,
// each then finds it in cache.
#pragma once

#include "devices/cpu/binding.h"

typedef struct iq_bundle {
  iq_action *first;
} iq_bundle;

// Moves the binding's last action into the bundle, if there is any from `since` on. `since` is what
// binding->next_action was earlier.
void iq_bundle_take(iq_binding *binding, iq_bundle *bundle, iq_action **since);

// Adds the members as one action, with the units of the largest.
iq_status *iq_add_bundle(iq_binding *binding, const iq_bundle *bundle);
