// Independent actions that run as one, a piece of each in turn. Where they walk the same memory,
// each then finds it in cache.
#pragma once

#include "devices/cpu/exec/action.h"

// Adds the members as one action, with the units of the largest.
iq_status *iq_add_bundle(iq_binding *binding, const iq_bundle *bundle);
