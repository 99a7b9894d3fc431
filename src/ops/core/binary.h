// The attributes of Mod and BitShift.
#pragma once

#include "graph/attribute.h"

static inline bool iq_mod_truncates(iq_attributes given) {
  return iq_attribute_int(given, "fmod", 0);
}

static inline const char *iq_shift_direction(iq_attributes given) {
  return iq_attribute_string(given, "direction", "");
}
