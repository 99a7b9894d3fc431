// Keys for inferq.Noise, for readers whose random layers are not ONNX's.
#pragma once

#include "ops/builder.h"

// A key that is new each time that it is computed. With a seed, which may be null, the keys are the
// same sequence in every compiled model.
iq_value *iq_emit_random_key(iq_builder *builder, const int64_t *seed);
