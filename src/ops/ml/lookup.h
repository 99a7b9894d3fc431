// Finding elements among constant keys.
#pragma once

#include "ops/builder.h"

// The position among the keys of the last that each element matches, or else their number. With
// `insists`, an element that matches none fails the run, as an index out of range.
iq_value *iq_emit_lookup(iq_builder *builder, iq_value *input, iq_value *keys, bool insists);
