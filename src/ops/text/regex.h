// Regular expressions with the syntax and the meaning that they have in RE2, as ONNX prescribes.
// Of the matches that start first, the longest wins. Nothing backtracks.
#pragma once

#include "base/memory/arena.h"
#include "base/stop.h"
#include "tensor/tensor.h"

// For one thread at a time.
typedef struct iq_regex iq_regex;

// Searches give up when `stop` fires. It must outlive the expression.
iq_status *iq_regex_create(const char *pattern, const iq_stop *stop, iq_regex **out_regex);
void iq_regex_free(iq_regex *regex);

// The first match from byte `start` on, whose data is null if there is none. The text must be valid
// UTF-8, and `start` must not be inside a character.
iq_status *iq_regex_find(iq_regex *regex, iq_text text, size_t start, iq_text *out_match);

// Text that is not UTF-8 never matches.
iq_status *iq_regex_matches_whole(iq_regex *regex, iq_text text, bool *out_matches);

// The pattern as one group in PCRE2's syntax, with a callout after each repetition.
iq_status *iq_regex_translate(iq_arena *arena, const char *pattern, const char **out_pattern);
