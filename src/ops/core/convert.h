// Cast, QuantizeLinear and DequantizeLinear where an operand or the result has a narrow type.
#pragma once

#include "ops/builder.h"

// `rules` may have Cast's "saturate" and "round_mode".
iq_value *iq_emit_convert(iq_builder *builder, iq_value *value, int64_t type, iq_attributes rules);

// The first two inputs are present. `type` is the result's.
iq_value *iq_emit_narrow_quantize(iq_builder *builder, iq_values inputs, iq_attributes attributes,
                                  iq_type type);
iq_value *iq_emit_narrow_dequantize(iq_builder *builder, iq_values inputs, iq_attributes attributes,
                                    iq_type type);
