#include "runtime/inputs.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "runtime/state.h"
#include "runtime/variants.h"

// A part of a message, cut short with dots if it is too long.
typedef struct phrase {
  char text[256];
} phrase;

static IQ_PRINTF(2) void append(phrase *to, const char *format, ...) {
  size_t length = strlen(to->text);
  size_t room = sizeof to->text - length;
  va_list arguments;
  va_start(arguments, format);
  int wanted = vsnprintf(to->text + length, room, format, arguments);
  va_end(arguments);
  if ((size_t)wanted >= room) {
    memcpy(to->text + sizeof to->text - sizeof "...", "...", sizeof "...");
  }
}

static phrase name_of(const iq_graph *signature, size_t index) {
  phrase name = {""};
  if (signature->inputs[index].name_count) {
    append(&name, "\"%s\"", signature->inputs[index].names[0]);
  } else {
    append(&name, "number %zu", index);
  }
  return name;
}

static bool is_held(const iq_state *state, size_t input) {
  return state && iq_state_holds_input(state, input);
}

// Of the inputs that a job with this state feeds.
static phrase all_names(const iq_graph *signature, const iq_state *state) {
  phrase names = {""};
  for (size_t i = 0; i < signature->input_count; i++) {
    if (!is_held(state, i)) {
      append(&names, "%s%s", *names.text ? ", " : "", name_of(signature, i).text);
    }
  }
  return *names.text ? names : (phrase){"no inputs"};
}

// Such as "[batch,3,224,224]".
static phrase declared_shape(const iq_port *port) {
  const iq_shape *shape = &port->value->view.shape;
  phrase result = {"["};
  for (int axis = 0; axis < shape->rank; axis++) {
    append(&result, "%s", axis ? "," : "");
    if (shape->dims[axis] >= 0) {
      append(&result, "%" PRId64, shape->dims[axis]);
    } else {
      append(&result, "%s", port->dim_names[axis] ? port->dim_names[axis] : "?");
    }
  }
  append(&result, "]");
  return result;
}

static bool fits(const iq_shape *given, const iq_shape *declared) {
  for (int axis = 0; given->rank == declared->rank && axis < given->rank; axis++) {
    if (declared->dims[axis] >= 0 && declared->dims[axis] != given->dims[axis]) {
      return false;
    }
  }
  return declared->rank < 0 || given->rank == declared->rank;
}

static bool fits_with_axis_moved(iq_shape given, int from, int to, const iq_shape *declared) {
  for (int step = from < to ? 1 : -1; from != to; from += step) {
    int64_t moved = given.dims[from];
    given.dims[from] = given.dims[from + step];
    given.dims[from + step] = moved;
  }
  return fits(&given, declared);
}

static const char *shape_hint(const iq_shape *given, const iq_shape *declared) {
  iq_shape batched = *given;
  bool lacks_axis = given->rank + 1 == declared->rank;
  if (lacks_axis) {
    memmove(batched.dims + 1, batched.dims, (size_t)batched.rank++ * sizeof *batched.dims);
    batched.dims[0] = 1;
  }
  if (fits(&batched, declared)) {
    return "; it may need a batch axis in front";
  }
  if (batched.rank >= 4 && fits_with_axis_moved(batched, batched.rank - 1, 1, declared)) {
    return lacks_axis ? "; it may need channels first and a batch axis in front"
                      : "; it may need channels first";
  }
  if (batched.rank >= 4 && fits_with_axis_moved(batched, 1, batched.rank - 1, declared)) {
    return lacks_axis ? "; it may need channels last and a batch axis in front"
                      : "; it may need channels last";
  }
  batched.dims[0] = declared->dims[0];
  return fits(&batched, declared) ? "; the model's first size is fixed" : "";
}

static iq_status *type_error(const char *name, iq_type given, iq_type declared) {
  if (iq_type_size(given) == 0) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "input %s has the type number %d, which is not a type; the model takes %s",
                    name, (int)given, iq_type_name(declared));
  }
  bool pixels = given == IQ_U8 && iq_type_is_float(declared);
  return iq_error(IQ_INVALID_ARGUMENT, "input %s is %s but the model takes %s; convert it%s", name,
                  iq_type_name(given), iq_type_name(declared),
                  pixels ? ", and scale it if the model expects that" : "");
}

static iq_status *check_data(const iq_input *input, bool in_place, iq_view *view) {
  // A view's data is never null, even when there is none.
  static _Alignas(IQ_ALIGNMENT) char nothing[IQ_ALIGNMENT];
  view->data = iq_view_count(view) == 0 ? nothing : (void *)input->data;
  if (!view->data) {
    return iq_error(IQ_INVALID_ARGUMENT, "its data is null");
  }
  if (in_place && ((uintptr_t)view->data & (iq_type_size(view->type) - 1))) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "its data is not aligned to the %zu bytes that %s needs; pass a copy",
                    iq_type_size(view->type), iq_type_name(view->type));
  }
  return NULL;
}

iq_status *iq_input_check_shape(const iq_graph *signature, size_t index, const iq_shape *shape) {
  const iq_port *port = &signature->inputs[index];
  const iq_shape *declared = &port->value->view.shape;
  return fits(shape, declared)
             ? NULL
             : iq_error(IQ_INVALID_ARGUMENT, "input %s is %s but the model takes %s%s",
                        name_of(signature, index).text, iq_shape_format(shape).text,
                        declared_shape(port).text, shape_hint(shape, declared));
}

static iq_status *check_input(const iq_graph *signature, size_t index, const iq_input *input,
                              bool in_place, iq_scalar_axes *scalar_axes, iq_view *view) {
  const iq_view *declared = &signature->inputs[index].value->view;
  if (input->type != declared->type) {
    return type_error(name_of(signature, index).text, input->type, declared->type);
  }
  view->type = input->type;
  iq_status *status = input->rank && !input->dims
                          ? iq_error(IQ_INVALID_ARGUMENT, "its dims are null")
                          : iq_shape_from_dims(input->rank, input->dims, &view->shape);
  if (!status && declared->shape.rank == 0 && input->rank > 0 && iq_view_count(view) == 1) {
    iq_scalars_squeeze(scalar_axes, index, &view->shape);
  }
  if (!status && !fits(&view->shape, &declared->shape)) {
    return iq_input_check_shape(signature, index, &view->shape);
  }
  status = status ? status : check_data(input, in_place, view);
  return status ? iq_status_annotate(status, "input %s", name_of(signature, index).text) : NULL;
}

iq_status *iq_input_check(const iq_graph *signature, size_t index, const iq_input *input,
                          iq_view *out_view) {
  return check_input(signature, index, input, false, &(iq_scalar_axes){0}, out_view);
}

static iq_status *find_position(const iq_graph *signature, const iq_job *job, size_t position,
                                size_t *out_index) {
  const iq_variables *variables = job->state ? job->state->variables : NULL;
  size_t count = variables ? variables->fed_count : signature->input_count;
  if (position >= count) {
    return iq_error(IQ_INVALID_ARGUMENT, "%zu inputs were given but the model takes %zu%s: %s",
                    job->input_count, count, variables ? " beside its state" : "",
                    all_names(signature, job->state).text);
  }
  *out_index = variables ? variables->fed_inputs[position] : position;
  return NULL;
}

static iq_status *find_port(const iq_model *model, const iq_job *job, size_t position,
                            size_t *out_index) {
  const iq_graph *signature = model->signature;
  const char *name = job->inputs[position].name;
  if (!name) {
    return find_position(signature, job, position, out_index);
  }
  const iq_port *port = iq_table_find(&model->input_ports, name, strlen(name));
  if (!port) {
    return iq_error(IQ_INVALID_ARGUMENT, "there is no input \"%s\"; the model takes %s", name,
                    all_names(signature, job->state).text);
  }
  *out_index = (size_t)(port - signature->inputs);
  // One that no output renews may be fed, which does not change the state.
  const iq_variables *variables = job->state ? job->state->variables : NULL;
  if (variables && is_held(job->state, *out_index) &&
      variables->items[variables->by_input[*out_index]].output >= 0) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "input \"%s\" comes from the state; leave it out, or set it there", name);
  }
  return NULL;
}

static iq_status *check_tie(const iq_graph *signature, const iq_tie *tie, const iq_view *views) {
  const iq_shape *first = &views[tie->inputs[0]].shape;
  const iq_shape *second = &views[tie->inputs[1]].shape;
  if (first->dims[tie->axes[0]] == second->dims[tie->axes[1]]) {
    return NULL;
  }
  const char *name = signature->inputs[tie->inputs[1]].dim_names[tie->axes[1]];
  return iq_error(IQ_INVALID_ARGUMENT,
                  "input %s is %s and input %s is %s, but axis %d of the one and axis %d of the "
                  "other must be equal: the model calls both \"%s\"",
                  name_of(signature, tie->inputs[0]).text, iq_shape_format(first).text,
                  name_of(signature, tie->inputs[1]).text, iq_shape_format(second).text,
                  tie->axes[0], tie->axes[1], name ? name : "?");
}

// Passes over default inputs, and says whether there are any.
static iq_status *match(const iq_model *model, const iq_job *job, bool in_place, iq_inputs *inputs,
                        bool *out_feeds_defaults) {
  const iq_graph *signature = model->signature;
  iq_view *views = inputs->views;
  if (job->input_count && !job->inputs) {
    return iq_error(IQ_INVALID_ARGUMENT, "the job's inputs are null but their count is not 0");
  }
  for (size_t i = 0; i < signature->input_count; i++) {
    views[i].data = NULL;
  }
  for (size_t position = 0; position < job->input_count; position++) {
    if (model->variants && iq_variants_find_port(model->variants, job->inputs[position].name)) {
      *out_feeds_defaults = true;
      continue;
    }
    size_t index = 0;
    IQ_TRY(find_port(model, job, position, &index));
    if (views[index].data) {
      return iq_error(IQ_INVALID_ARGUMENT, "input %s is given twice",
                      name_of(signature, index).text);
    }
    IQ_TRY(check_input(signature, index, &job->inputs[position], in_place,
                       &inputs->outputs.scalar_axes, &views[index]));
  }
  for (size_t i = 0; i < signature->input_count; i++) {
    if (!views[i].data && !is_held(job->state, i)) {
      return iq_error(IQ_INVALID_ARGUMENT, "input %s is missing; the model takes %s",
                      name_of(signature, i).text, all_names(signature, job->state).text);
    }
  }
  return NULL;
}

static iq_status *match_own(const iq_model *model, const iq_job *job, bool in_place,
                            iq_inputs *inputs, bool *out_feeds_defaults) {
  size_t count = model->signature->input_count;
  inputs->outputs = (iq_outputs){0};
  inputs->views =
      count <= IQ_COUNT_OF(inputs->usual) ? inputs->usual : calloc(count, sizeof(iq_view));
  return inputs->views ? match(model, job, in_place, inputs, out_feeds_defaults)
                       : iq_out_of_memory();
}

static iq_status *match_all(const iq_model *model, const iq_job *job, bool in_place,
                            iq_inputs *inputs) {
  bool feeds_defaults = false;
  IQ_TRY(match_own(model, job, in_place, inputs, &feeds_defaults));
  if (feeds_defaults) {
    iq_inputs_free(inputs);
    IQ_TRY(iq_variants_select(model, job, &inputs->variant));
    model = inputs->variant;
    IQ_TRY(match_own(model, job, in_place, inputs, &feeds_defaults));
  }
  if (job->state) {
    IQ_TRY(iq_state_claim(job->state));
    inputs->outputs.state = job->state;
    IQ_TRY(iq_state_lend(job->state, inputs->variant, inputs->views));
  }
  for (size_t i = 0; i < model->tie_count; i++) {
    IQ_TRY(check_tie(model->signature, &model->ties[i], inputs->views));
  }
  return job->outputs ? iq_outputs_match(model, job, inputs->views, &inputs->outputs) : NULL;
}

iq_status *iq_inputs_match(const iq_model *model, const iq_job *job, bool in_place,
                           iq_inputs *out_inputs) {
  if (job->state && job->state->variables->model != model) {
    return iq_error(IQ_INVALID_ARGUMENT, "the state was made for another model");
  }
  out_inputs->variant = NULL;
  iq_status *status = match_all(model, job, in_place, out_inputs);
  if (status) {
    iq_inputs_free(out_inputs);
  }
  return iq_model_annotate(model, status);
}

void iq_inputs_free(iq_inputs *inputs) {
  if (inputs->views != inputs->usual) {
    free(inputs->views);
  }
  inputs->views = inputs->usual;
  iq_outputs_free(&inputs->outputs);
  iq_model_release(inputs->variant);
}

bool iq_ports_index(iq_port *ports, size_t count, iq_arena *arena, iq_table *by_name) {
  for (size_t index = 0; index < count; index++) {
    iq_port *port = &ports[index];
    for (size_t i = 0; i < port->name_count; i++) {
      void **slot = iq_table_slot(by_name, arena, port->names[i], strlen(port->names[i]));
      if (!slot) {
        return false;
      }
      *slot = *slot ? *slot : port;
    }
  }
  return true;
}

// Rewrites rely on sizes with one symbol being equal, so every run must be held to it.
static bool index_symbol(iq_model *model, iq_table *first_uses, size_t input, int axis) {
  iq_arena *arena = &model->signature->arena;
  const int64_t *size = &model->signature->inputs[input].value->view.shape.dims[axis];
  if (!iq_is_symbol(*size)) {
    return true;
  }
  void **slot = iq_table_slot(first_uses, arena, size, sizeof *size);
  if (!slot) {
    return false;
  }
  const iq_tie *first = *slot;
  if (!first) {
    *slot = iq_arena_copy(arena, &(iq_tie){{input}, {axis}}, 1, sizeof *first);
    return *slot != NULL;
  }
  model->ties = iq_arena_grow(arena, model->ties, model->tie_count, sizeof *model->ties);
  if (!model->ties) {
    return false;
  }
  model->ties[model->tie_count++] = (iq_tie){{first->inputs[0], input}, {first->axes[0], axis}};
  return true;
}

bool iq_inputs_index(iq_model *model) {
  iq_table first_uses = {0};
  iq_graph *signature = model->signature;
  bool indexed = iq_ports_index(signature->inputs, signature->input_count, &signature->arena,
                                &model->input_ports);
  for (size_t i = 0; indexed && i < model->signature->input_count; i++) {
    const iq_port *port = &model->signature->inputs[i];
    for (int axis = 0; indexed && axis < port->value->view.shape.rank; axis++) {
      indexed = index_symbol(model, &first_uses, i, axis);
    }
  }
  return indexed;
}
