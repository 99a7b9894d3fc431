// Matches a caller's inputs to a model's ports, and says what is wrong with them.
#pragma once

#include "runtime/model.h"
#include "runtime/scalars.h"

// Enters a graph's inputs under each of their names, in its arena. False if memory is short.
bool iq_ports_index(iq_graph *graph, iq_table *by_name);

// Fills in the model's table of names and its ties. False if memory is short.
bool iq_inputs_index(iq_model *model);

// One view for each input of the model or its variant. It lives on the stack and must not be moved.
typedef struct iq_inputs {
  iq_model *variant; // owned; null unless the job feeds default inputs
  iq_scalar_axes scalar_axes;
  iq_view *views;
  iq_view usual[16]; // only a model with more inputs needs the heap
} iq_inputs;

// The views borrow the job's data, which must be aligned if it is to be read `in_place`. On failure
// there is nothing to free.
iq_status *iq_inputs_match(const iq_model *model, const iq_job *job, bool in_place,
                           iq_inputs *out_inputs);
void iq_inputs_free(iq_inputs *inputs);
