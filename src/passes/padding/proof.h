// Proves that a body keeps its sequences apart, and that its tokens meet only in ways that leave
// out those which are not needed.
#pragma once

#include "passes/independence/independence.h"
#include "passes/padding/bounds.h"
#include "passes/padding/split.h"

// The split has its body, and the axes of its inputs. `given` has a bound for each input. This
// fills in the rest, or else gives the reason, which lies in the split's arena.
iq_status *iq_padding_prove(iq_padding_split *split, const iq_bound *given,
                            const char **out_obstacle);

// The rounding of a score that is added to its mask, relative to that.
#define IQ_MASK_ROUNDING 0x1p-20

// For an attention whose keys are the items of followed axis `tokens`. A key whose mask element
// lies more than the margin below another's has no effect on the query. Else this gives the reason.
const char *iq_find_mask_margin(const iq_independence *analysis, int tokens, const iq_bound *bounds,
                                const iq_node *attention, double *out_margin);
