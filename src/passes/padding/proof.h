// Proves that a body keeps its sequences apart, and that its tokens meet only in ways that leave
// out those which are not needed.
#pragma once

#include "passes/padding/bounds.h"
#include "passes/padding/split.h"

// The split has its body, and the axes of its inputs. `given` has a bound for each input. This
// fills in the rest, or else gives the reason, which lies in the split's arena.
iq_status *iq_padding_prove(iq_padding_split *split, const iq_bound *given,
                            const char **out_obstacle);
