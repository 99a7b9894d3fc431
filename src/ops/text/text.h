// What the operators on strings share.
#pragma once

#include <string.h>

#include "ops/builder.h"
#include "ops/control/dynamic.h"

// A one-dimensional constant.
iq_value *iq_emit_strings(iq_builder *builder, const char *const *strings, size_t count);

// Cast to or from strings. `rules` are Cast's attributes.
iq_value *iq_emit_text_cast(iq_builder *builder, iq_value *value, iq_type type,
                            iq_attributes rules);

static inline bool iq_text_equal(iq_text a, iq_text b) {
  return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

// Checks that all inputs are strings.
iq_status *iq_require_strings(const iq_node *node);
