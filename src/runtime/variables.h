// Which of a model's inputs a state holds, and which outputs renew them.
#pragma once

#include "runtime/model.h"

typedef struct iq_variable {
  size_t input;
  ptrdiff_t output; // -1 if only the caller sets it
} iq_variable;

// Never changes, and is shared by the copies of a state.
typedef struct iq_variables {
  iq_model *model; // retained
  bool are_pasts;  // paired with presents by their names
  size_t count;
  iq_variable *items;
  ptrdiff_t *by_input;    // the variable's index, or -1
  ptrdiff_t *next_inputs; // as in iq_carry
  size_t fed_count;
  size_t *fed_inputs; // the others, in order
  iq_arena arena;
  atomic_size_t references;
} iq_variables;

// Without pairs, finds the model's own.
iq_status *iq_variables_create(iq_model *model, const iq_state_pair *pairs, size_t pair_count,
                               iq_variables **out_variables);
iq_variables *iq_variables_retain(iq_variables *variables);
void iq_variables_release(iq_variables *variables);

// The value of a variable that is not set. `inputs` has the views of a run, or is null.
iq_status *iq_variable_make_blank(const iq_variables *variables, size_t index,
                                  const iq_view *inputs, iq_tensor **out_tensor);
