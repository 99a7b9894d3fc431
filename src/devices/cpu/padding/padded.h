// A model whose padded tokens reach no output, which runs as the parts of passes/padding/split.h.
#pragma once

#include "devices/cpu/decoder/decoder.h"
#include "passes/padding/split.h"

// Consumes the split, even on failure.
iq_status *iq_padded_compile(iq_padding_split *split, const iq_setup *setup,
                             iq_part_compiler *compile, iq_executable **out_executable);
