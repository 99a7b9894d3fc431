// What a caller does with a state between its runs.
#include "runtime/state.h"

#include "runtime/inputs.h"
#include "tensor/kv_cache.h"

iq_status *iq_state_create(iq_model *model, const iq_state_pair *pairs, size_t pair_count,
                           iq_state **out_state) {
  *out_state = NULL;
  if (pair_count && !pairs) {
    return iq_error(IQ_INVALID_ARGUMENT, "the pairs are null but their count is not 0");
  }
  iq_variables *variables = NULL;
  iq_status *status = iq_variables_create(model, pairs, pair_count, &variables);
  if (status) {
    iq_variables_release(variables);
    return iq_model_annotate(model, status);
  }
  return iq_state_allocate(variables, out_state);
}

size_t iq_state_count(const iq_state *state) {
  return state->variables->count;
}

const char *iq_state_name(const iq_state *state, size_t index) {
  const iq_variables *variables = state->variables;
  if (index >= variables->count) {
    return NULL;
  }
  const iq_port *port = &variables->model->signature->inputs[variables->items[index].input];
  return port->name_count ? port->names[0] : "";
}

iq_status *iq_state_find(const iq_state *state, const char *name, size_t *out_index) {
  const iq_model *model = state->variables->model;
  const iq_port *port = iq_table_find(&model->input_ports, name, strlen(name));
  ptrdiff_t index = port ? state->variables->by_input[port - model->signature->inputs] : -1;
  *out_index = (size_t)index;
  return index < 0 ? iq_error(IQ_INVALID_ARGUMENT, "the state has no variable \"%s\"", name) : NULL;
}

bool iq_state_holds_input(const iq_state *state, size_t input) {
  const iq_variables *variables = state->variables;
  return input < variables->model->signature->input_count && variables->by_input[input] >= 0;
}

bool iq_state_takes_output(const iq_state *state, size_t output) {
  const iq_variables *variables = state->variables;
  return output < variables->model->signature->output_count && variables->next_inputs[output] >= 0;
}

// Callers take turns under the lock, so that only a run makes one of them fail.
static iq_status *enter(iq_state *state) {
  iq_models_hold();
  iq_status *status = iq_state_claim(state);
  if (status) {
    iq_models_let_go();
  }
  return status;
}

// The caller's own reference keeps the state, and so its model, from being freed under the lock.
static void leave(iq_state *state) {
  iq_state_end_claim(state);
  iq_models_let_go();
}

static iq_status *find_input(const iq_state *state, size_t index, size_t *out_input) {
  if (index >= state->variables->count) {
    return iq_error(IQ_INVALID_ARGUMENT, "there is no variable %zu; the state has %zu", index,
                    state->variables->count);
  }
  *out_input = state->variables->items[index].input;
  return NULL;
}

iq_status *iq_state_reset(iq_state *state) {
  IQ_TRY(iq_state_claim(state));
  iq_state_commit(state); // of no values
  iq_state_end_claim(state);
  return NULL;
}

iq_status *iq_state_copy(iq_state *state, iq_state **out_copy) {
  iq_state *copy = NULL;
  *out_copy = NULL;
  IQ_TRY(iq_state_allocate(iq_variables_retain(state->variables), &copy));
  iq_status *status = enter(state);
  if (status) {
    iq_state_release(copy);
    return status;
  }
  for (size_t i = 0; i < state->variables->count; i++) {
    size_t input = state->variables->items[i].input;
    copy->values[input] = state->values[input] ? iq_tensor_retain(state->values[input]) : NULL;
  }
  copy->variant = state->variant ? iq_model_retain(state->variant) : NULL;
  leave(state);
  *out_copy = copy;
  return NULL;
}

iq_status *iq_state_get(iq_state *state, size_t index, iq_tensor **out_tensor) {
  size_t input = 0;
  *out_tensor = NULL;
  IQ_TRY(find_input(state, index, &input));
  IQ_TRY(enter(state));
  iq_tensor *value = state->values[input] ? iq_tensor_retain(state->values[input]) : NULL;
  leave(state);
  if (!value) {
    return iq_variable_make_blank(state->variables, index, NULL, out_tensor);
  }
  iq_status *status = iq_kv_cache_of(value) ? iq_tensor_flatten(value, out_tensor)
                                            : iq_tensor_from_view(&value->view, out_tensor);
  iq_tensor_release(value);
  return status;
}

iq_status *iq_state_set(iq_state *state, size_t index, const iq_input *value) {
  size_t input = 0;
  IQ_TRY(find_input(state, index, &input));
  iq_tensor *tensor = NULL;
  if (value) {
    iq_view view;
    IQ_TRY(iq_input_check(state->variables->model->signature, input, value, &view));
    IQ_TRY(iq_tensor_from_view(&view, &tensor));
  }
  iq_status *status = enter(state);
  if (!status) {
    iq_tensor *old = state->values[input];
    state->values[input] = tensor;
    tensor = old;
    leave(state);
  }
  iq_tensor_release(tensor);
  return status;
}
