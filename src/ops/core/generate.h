// The attribute of Trilu.
#pragma once

#include "graph/attribute.h"

static inline bool iq_triangle_is_upper(iq_attributes given) {
  return iq_attribute_int(given, "upper", 1);
}
