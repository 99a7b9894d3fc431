#include "runtime/variables.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "runtime/inputs.h"

// Exporters name the two sides of a KV cache with one of each, and then the same ending.
static const char *const past_prefixes[] = {"past_key_values", "past"};
static const char *const present_prefixes[] = {"present", "present_key_values"};

static const char *name_of(const iq_port *port) {
  return port->name_count ? port->names[0] : "";
}

// `output` may be null.
static iq_status *add(iq_variables *variables, const iq_port *input, const iq_port *output) {
  const iq_graph *signature = variables->model->signature;
  iq_variable added = {(size_t)(input - signature->inputs),
                       output ? output - signature->outputs : -1};
  iq_type type = input->value->view.type;
  if (variables->by_input[added.input] >= 0 ||
      (output && variables->next_inputs[added.output] >= 0)) {
    return iq_error(IQ_INVALID_ARGUMENT, "input \"%s\" or its output is in two pairs",
                    name_of(input));
  }
  if (iq_type_holds_tensors(type)) {
    return iq_error(IQ_UNSUPPORTED, "input \"%s\" is %s, and a state holds only numbers",
                    name_of(input), iq_type_name(type));
  }
  if (output && output->value->view.type != type) {
    return iq_error(IQ_INVALID_ARGUMENT, "output \"%s\" is %s but input \"%s\" is %s",
                    name_of(output), iq_type_name(output->value->view.type), name_of(input),
                    iq_type_name(type));
  }
  if (output) {
    variables->next_inputs[added.output] = (ptrdiff_t)added.input;
  }
  variables->by_input[added.input] = (ptrdiff_t)variables->count;
  variables->items[variables->count++] = added;
  return NULL;
}

static const iq_port *find(const iq_table *ports, const char *name) {
  return name ? iq_table_find(ports, name, strlen(name)) : NULL;
}

static iq_status *add_pair(iq_variables *variables, const iq_table *outputs, iq_state_pair pair) {
  const iq_port *input = find(&variables->model->input_ports, pair.input);
  const iq_port *output = find(outputs, pair.output);
  if (!input) {
    return iq_error(IQ_INVALID_ARGUMENT, "there is no input \"%s\" for a state to hold",
                    pair.input ? pair.input : "");
  }
  if (pair.output && !output) {
    return iq_error(IQ_INVALID_ARGUMENT, "there is no output \"%s\" to renew input \"%s\"",
                    pair.output, pair.input);
  }
  return add(variables, input, output);
}

// An IR's variable has the ports "ID" and "ID.next".
static bool is_ir_pair(const iq_port *input, const iq_port *output) {
  size_t length = strlen(name_of(input));
  return strncmp(name_of(output), name_of(input), length) == 0 &&
         strcmp(name_of(output) + length, ".next") == 0;
}

// They are the last ports on both sides. A graph that was built anew has no metadata.
static size_t count_ir_variables(const iq_graph *signature) {
  for (size_t i = 0; i < signature->metadata_count; i++) {
    if (strcmp(signature->metadata[i].key, IQ_IR_VARIABLE_COUNT) == 0) {
      size_t count = strtoul(signature->metadata[i].value, NULL, 10);
      return count <= signature->input_count && count <= signature->output_count ? count : 0;
    }
  }
  size_t count = 0;
  while (count < signature->input_count && count < signature->output_count &&
         is_ir_pair(&signature->inputs[signature->input_count - count - 1],
                    &signature->outputs[signature->output_count - count - 1])) {
    count++;
  }
  return count;
}

// What follows the prefix of a past, or null.
static const char *ending_of(const iq_port *input) {
  for (size_t i = 0; i < IQ_COUNT_OF(past_prefixes); i++) {
    size_t length = strlen(past_prefixes[i]);
    if (strncmp(name_of(input), past_prefixes[i], length) == 0) {
      return name_of(input) + length;
    }
  }
  return NULL;
}

// A past without a present is a decoder's view of its encoder, unless it is a length or a mask.
static iq_status *add_pasts(iq_variables *variables, const iq_table *outputs) {
  enum {
    LEAST_CACHE_RANK = 3
  };
  const iq_graph *signature = variables->model->signature;
  bool has_pair = false;
  for (size_t index = 0; index < signature->input_count; index++) {
    const iq_port *input = &signature->inputs[index];
    const char *ending = ending_of(input);
    const iq_port *output = NULL;
    for (size_t i = 0; ending && !output && i < IQ_COUNT_OF(present_prefixes); i++) {
      const char *name = iq_arena_format(&variables->arena, "%s%s", present_prefixes[i], ending);
      if (!name) {
        return iq_out_of_memory();
      }
      output = find(outputs, name);
    }
    has_pair |= output != NULL;
    if (output || (ending && input->value->view.shape.rank >= LEAST_CACHE_RANK)) {
      IQ_TRY(add(variables, input, output));
    }
  }
  return has_pair ? NULL
                  : iq_error(IQ_INVALID_ARGUMENT,
                             "the model has no variables, and no inputs and outputs named past and "
                             "present; say which output renews which input");
}

static iq_status *add_all(iq_variables *variables, const iq_state_pair *pairs, size_t pair_count) {
  iq_graph *signature = variables->model->signature;
  iq_table outputs = {0};
  if (!iq_ports_index(signature->outputs, signature->output_count, &variables->arena, &outputs)) {
    return iq_out_of_memory();
  }
  for (size_t i = 0; i < pair_count; i++) {
    IQ_TRY(add_pair(variables, &outputs, pairs[i]));
  }
  size_t count = pair_count ? 0 : count_ir_variables(signature);
  for (size_t left = count; left > 0; left--) {
    IQ_TRY(add(variables, &signature->inputs[signature->input_count - left],
               &signature->outputs[signature->output_count - left]));
  }
  variables->are_pasts = pair_count + count == 0;
  return variables->are_pasts ? add_pasts(variables, &outputs) : NULL;
}

// Each is -1.
static ptrdiff_t *make_indices(iq_arena *arena, size_t count) {
  ptrdiff_t *indices = iq_arena_allocate(arena, count + 1, sizeof *indices);
  return indices ? memset(indices, -1, count * sizeof *indices) : NULL;
}

iq_status *iq_variables_create(iq_model *model, const iq_state_pair *pairs, size_t pair_count,
                               iq_variables **out_variables) {
  iq_variables *variables = *out_variables = malloc(sizeof *variables);
  if (!variables) {
    return iq_out_of_memory();
  }
  *variables = (iq_variables){iq_model_retain(model), .references = 1};
  size_t inputs = model->signature->input_count;
  variables->items = iq_arena_allocate(&variables->arena, inputs + 1, sizeof *variables->items);
  variables->fed_inputs = iq_arena_allocate(&variables->arena, inputs + 1, sizeof(size_t));
  variables->by_input = make_indices(&variables->arena, inputs);
  variables->next_inputs = make_indices(&variables->arena, model->signature->output_count);
  if (!variables->items || !variables->fed_inputs || !variables->by_input ||
      !variables->next_inputs) {
    return iq_out_of_memory();
  }
  IQ_TRY(add_all(variables, pairs, pair_count));
  for (size_t i = 0; i < inputs; i++) {
    if (variables->by_input[i] < 0) {
      variables->fed_inputs[variables->fed_count++] = i;
    }
  }
  return NULL;
}

iq_variables *iq_variables_retain(iq_variables *variables) {
  atomic_fetch_add_explicit(&variables->references, 1, memory_order_relaxed);
  return variables;
}

void iq_variables_release(iq_variables *variables) {
  if (variables &&
      atomic_fetch_sub_explicit(&variables->references, 1, memory_order_acq_rel) == 1) {
    iq_model_release(variables->model);
    iq_arena_free(&variables->arena);
    free(variables);
  }
}

// The size that a fed input has under this name, or -1.
static int64_t find_fed_size(const iq_variables *variables, const iq_view *inputs,
                             const char *name) {
  for (size_t i = 0; inputs && name && i < variables->fed_count; i++) {
    size_t index = variables->fed_inputs[i];
    const iq_port *port = &variables->model->signature->inputs[index];
    for (int axis = 0; axis < iq_port_rank(port); axis++) {
      if (port->dim_names[axis] && strcmp(port->dim_names[axis], name) == 0) {
        return inputs[index].shape.dims[axis];
      }
    }
  }
  return -1;
}

iq_status *iq_variable_make_blank(const iq_variables *variables, size_t index,
                                  const iq_view *inputs, iq_tensor **out_tensor) {
  const iq_graph *signature = variables->model->signature;
  const iq_variable *variable = &variables->items[index];
  const iq_port *port = &signature->inputs[variable->input];
  const iq_port *output = variable->output >= 0 ? &signature->outputs[variable->output] : port;
  // An IR's variable takes its first value from the model, for which it must have no elements.
  output = is_ir_pair(port, output) ? port : output;
  iq_view view = {iq_port_type(port), {iq_port_rank(iq_port_rank(port) < 0 ? output : port)}};
  view.shape.rank = view.shape.rank < 0 ? 1 : view.shape.rank;
  for (int axis = 0; axis < view.shape.rank; axis++) {
    int64_t size = iq_port_dim(port, axis);
    size = size < 0 ? find_fed_size(variables, inputs, iq_port_dim_name(port, axis)) : size;
    view.shape.dims[axis] = iq_max(size < 0 ? iq_port_dim(output, axis) : size, 0);
  }
  IQ_TRY(iq_shape_check(&view.shape));
  IQ_TRY(iq_tensor_from_view(&view, out_tensor));
  memset((*out_tensor)->view.data, 0, iq_view_bytes(&view));
  return NULL;
}
