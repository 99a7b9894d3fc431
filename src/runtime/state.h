// The tensors that one sequence carries from each run to the next.
#pragma once

#include "runtime/variables.h"

// All but the first three fields belong to whoever has claimed the state.
struct iq_state {
  iq_variables *variables;
  atomic_size_t references;
  atomic_uint claim; // 0, or one more than the generation of the process that made the claim
  iq_model *variant; // retained; whose executable made the values, if not the model's own
  iq_carry carry;
  // By input, and null where it is not set. A step ends by exchanging the two, so a process that is
  // forked meanwhile has all of the step or none.
  iq_tensor **_Atomic values;
  iq_tensor **next_values;
  iq_tensor **held; // during a run: the values, and blanks of its own for those that are not set
  iq_tensor *slots[];
};

// Takes over the variables, even on failure.
iq_status *iq_state_allocate(iq_variables *variables, iq_state **out_state);

// Fails while there is another claim. A claim keeps the state alive.
iq_status *iq_state_claim(iq_state *state);
void iq_state_end_claim(iq_state *state);

// ---- A run, in this order, under a claim ----

// Fills in the views that have no data yet. `variant` is null for the model itself.
iq_status *iq_state_lend(iq_state *state, iq_model *variant, iq_view *inputs);

// Takes the carried outputs of a run that has succeeded, and checks them against their inputs.
iq_status *iq_state_take_outputs(iq_state *state, iq_tensor **outputs);

// Makes them the values.
void iq_state_commit(iq_state *state);
