// inferq.Rotation turns the first pairs of elements along the last of four axes, as rotary
// positions do. A pair is two neighbours if they are interleaved, and otherwise one from each half.
// The cosines and the sines have an element for each pair, and broadcast over the other axes.
#pragma once

#include "ops/builder.h"

static inline bool iq_rotation_is_interleaved(iq_attributes given) {
  return iq_attribute_int(given, "interleaved", 0);
}

// If not 0, the angles are full-width: this many elements are turned, in halves, each by a cosine
// and a sine of its own. If that is all of them, the heads may broadcast to the angles too.
static inline int64_t iq_rotation_width(iq_attributes given) {
  return iq_attribute_int(given, "width", 0);
}

iq_value *iq_emit_rotation(iq_builder *builder, iq_value *value, iq_value *cosines, iq_value *sines,
                           bool is_interleaved);

// The operator from slices and arithmetic, for a device that lacks it.
iq_value *iq_emit_rotation_in_parts(iq_builder *builder, iq_value *value, iq_value *cosines,
                                    iq_value *sines, iq_attributes attributes);
