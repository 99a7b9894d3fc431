#include "runtime/state.h"

#include <stdlib.h>

#include "runtime/inputs.h"
#include "runtime/schedule/scheduler.h"
#include "runtime/variants.h"
#include "tensor/kv_cache.h"

iq_status *iq_state_allocate(iq_variables *variables, iq_state **out_state) {
  const iq_model *model = variables->model;
  size_t count = model->signature->input_count;
  size_t defaults = model->variants ? iq_variants_ports(model->variants)->input_count : 0;
  iq_state *state = *out_state =
      calloc(1, sizeof *state + (3 * count + defaults) * sizeof *state->slots);
  if (!state) {
    iq_variables_release(variables);
    return iq_out_of_memory();
  }
  state->variables = variables;
  atomic_init(&state->references, 1);
  atomic_init(&state->values, state->slots);
  state->next_values = state->slots + count;
  state->held = state->slots + 2 * count;
  state->carry = (iq_carry){state->held, variables->next_inputs};
  return NULL;
}

void iq_state_release(iq_state *state) {
  if (state && atomic_fetch_sub_explicit(&state->references, 1, memory_order_acq_rel) == 1) {
    for (size_t i = 0; i < state->variables->count; i++) {
      iq_tensor_release(state->values[state->variables->items[i].input]);
    }
    iq_model_release(state->variant);
    iq_variables_release(state->variables);
    free(state);
  }
}

// The parent's run has no part in the child, where its tensors are left alone.
static void forget_run(iq_state *state) {
  size_t count = state->variables->model->signature->input_count;
  state->next_values = state->values == state->slots ? state->slots + count : state->slots;
  memset(state->next_values, 0, count * sizeof *state->slots);
  memset(state->held, 0, count * sizeof *state->slots);
}

iq_status *iq_state_claim(iq_state *state) {
  unsigned own = iq_scheduler_generation() + 1;
  unsigned earlier = atomic_exchange_explicit(&state->claim, own, memory_order_acquire);
  if (earlier == own) {
    return iq_error(IQ_INVALID_ARGUMENT, "the state is in use by a run that has not ended; wait "
                                         "for it, or give each sequence a state of its own");
  }
  if (earlier) {
    forget_run(state);
  }
  atomic_fetch_add_explicit(&state->references, 1, memory_order_relaxed);
  return NULL;
}

// What a run leaves behind is its blanks, and either the values that it replaced or, if it failed,
// those that it made.
void iq_state_end_claim(iq_state *state) {
  const iq_variables *variables = state->variables;
  for (size_t i = 0; i < variables->count; i++) {
    size_t input = variables->items[i].input;
    if (state->held[input] != state->values[input]) {
      iq_tensor_release(state->held[input]);
    }
    state->held[input] = NULL;
    iq_tensor_drop(&state->next_values[input]);
  }
  atomic_store_explicit(&state->claim, 0, memory_order_release);
  iq_state_release(state);
}

// Only the executable that made a cache can read it.
static iq_status *change_variant(iq_state *state, iq_model *variant) {
  for (size_t i = 0; i < state->variables->count; i++) {
    iq_tensor **value = &state->values[state->variables->items[i].input];
    iq_tensor *old = *value;
    iq_tensor *flat = NULL;
    IQ_TRY(old ? iq_tensor_flatten(old, &flat) : NULL);
    *value = flat;
    iq_tensor_release(old);
  }
  iq_model *earlier = state->variant;
  state->variant = variant ? iq_model_retain(variant) : NULL;
  iq_model_release(earlier);
  return NULL;
}

iq_status *iq_state_lend(iq_state *state, iq_model *variant, iq_view *inputs) {
  const iq_variables *variables = state->variables;
  IQ_TRY(variant != state->variant ? change_variant(state, variant) : NULL);
  iq_tensor *const *values = state->values;
  for (size_t i = 0; i < variables->count; i++) {
    size_t input = variables->items[i].input;
    if (inputs[input].data) {
      continue;
    }
    state->held[input] = values[input];
    if (!values[input] && variables->items[i].output < 0) {
      return iq_error(IQ_INVALID_ARGUMENT,
                      "no output renews input \"%s\"; set it in the state before the first run",
                      iq_state_name(state, i));
    }
    IQ_TRY(values[input] ? NULL
                         : iq_variable_make_blank(variables, i, inputs, &state->held[input]));
    inputs[input] = state->held[input]->view;
  }
  return NULL;
}

iq_status *iq_state_take_outputs(iq_state *state, iq_tensor **outputs) {
  const iq_variables *variables = state->variables;
  for (size_t i = 0; i < variables->count; i++) {
    const iq_variable *variable = &variables->items[i];
    iq_tensor *output = variable->output >= 0 ? outputs[variable->output] : NULL;
    // A decoder that is merged with its first step gives an empty batch for what it leaves as it
    // is.
    if (!output ||
        (variables->are_pasts && output->view.shape.rank > 0 && output->view.shape.dims[0] == 0)) {
      iq_tensor_release(output);
      output = state->values[variable->input];
      state->next_values[variable->input] = output ? iq_tensor_retain(output) : NULL;
    } else {
      IQ_TRY(iq_status_annotate(
          iq_input_check_shape(variables->model->signature, variable->input, &output->view.shape),
          "an output cannot be carried over"));
      state->next_values[variable->input] = output;
    }
    if (variable->output >= 0) {
      outputs[variable->output] = NULL;
    }
  }
  return NULL;
}

void iq_state_commit(iq_state *state) {
  iq_tensor **old = state->values;
  state->values = state->next_values;
  state->next_values = old;
  // From here on `held` owns only the blanks.
  for (size_t i = 0; i < state->variables->count; i++) {
    size_t input = state->variables->items[i].input;
    if (!old[input]) {
      iq_tensor_release(state->held[input]);
    }
    state->held[input] = NULL;
  }
}
