// Where each symbolic size can be read at run time.
#pragma once

#include "passes/rewrite.h"

// Remembers the value as the source of the symbols that it is the first to have.
void iq_sizes_record(iq_rewriter *rewriter, iq_value *value);

// Builds a list of at most IQ_MAX_RANK numbers and symbols from constants and Shape nodes. Null,
// with nothing added, if a symbol is not the size of an earlier value.
iq_value *iq_emit_sizes(iq_rewriter *rewriter, const int64_t *sizes, int64_t count);
