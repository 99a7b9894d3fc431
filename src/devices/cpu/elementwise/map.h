// The one action behind every elementwise and layout node: a tiled pass that reads strided leaves,
// takes them through a short program in the first-level cache, and writes one strided result.
#pragma once

#include "devices/cpu/exec/action.h"
#include "devices/plan/expression.h"

iq_status *iq_add_tiled_map(iq_binding *binding, const iq_expression *expression,
                            const iq_strided *to);
