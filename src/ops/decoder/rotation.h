// Turns the first pairs of elements along the last of four axes, as rotary positions do. A pair is
// two neighbours if they are interleaved, and otherwise one from each half. The cosines and the
// sines have an element for each pair, and broadcast over the other axes.
#pragma once

#include "ops/builder.h"

static inline bool iq_rotation_is_interleaved(iq_attributes given) {
  return iq_attribute_int(given, "interleaved", 0);
}

iq_value *iq_emit_rotation(iq_builder *builder, iq_value *value, iq_value *cosines, iq_value *sines,
                           bool is_interleaved);

// The same from slices and arithmetic, for a device that lacks inferq.Rotation.
iq_value *iq_emit_rotation_in_parts(iq_builder *builder, iq_value *value, iq_value *cosines,
                                    iq_value *sines, bool is_interleaved);
