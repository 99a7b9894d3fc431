// Where attention should write its heads.
#pragma once

#include "graph/graph.h"

// The heads are nearly always joined by a Transpose next, which costs nothing if they already lie
// that way. False if there is none. `out_order` has room for IQ_MAX_RANK axes.
bool iq_find_head_order(const iq_value *result, int *out_order);
