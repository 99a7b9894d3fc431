// Chooses the tokens that each sequence of a batch needs, and the sequences that run together.
#pragma once

#include "passes/padding/split.h"

// Sequences that run as one batch, on the same tokens.
typedef struct iq_group {
  const int64_t *sequences;
  int64_t count;
  const int64_t *tokens; // in order
  int64_t length;
} iq_group;

typedef struct iq_selection {
  int64_t batch;
  iq_group *groups;
  size_t group_count; // 0 if the padded batch is to run as it is
} iq_selection;

// `inputs` are the body's, for the whole batch. The selection lies in the arena, and depends on
// nothing but the model and these inputs.
iq_status *iq_select_tokens(const iq_padding_split *split, const iq_view *inputs, iq_arena *arena,
                            iq_selection *out_selection);
