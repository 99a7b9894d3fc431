// Matches a caller's inputs to a model's ports, and says what is wrong with them.
#pragma once

#include "runtime/outputs.h"

// Enters ports under each of their names. False if memory is short.
bool iq_ports_index(iq_port *ports, size_t count, iq_arena *arena, iq_table *by_name);

// Checks a value for one input. The view borrows its data, which may be of any alignment.
iq_status *iq_input_check(const iq_graph *signature, size_t index, const iq_input *input,
                          iq_view *out_view);
iq_status *iq_input_check_shape(const iq_graph *signature, size_t index, const iq_shape *shape);

// Fills in the model's table of names and its ties. False if memory is short.
bool iq_inputs_index(iq_model *model);

// One view for each input of the model or its variant. It lives on the stack and must not be moved.
typedef struct iq_inputs {
  iq_model *variant; // owned; null unless the job feeds default inputs
  iq_outputs outputs;
  iq_view *views;
  iq_view usual[16]; // only a model with more inputs needs the heap
} iq_inputs;

// The views borrow the job's data, which must be aligned if it is to be read `in_place`. This
// claims the job's state. On failure there is nothing to free.
iq_status *iq_inputs_match(const iq_model *model, const iq_job *job, bool in_place,
                           iq_inputs *out_inputs);
void iq_inputs_free(iq_inputs *inputs);
