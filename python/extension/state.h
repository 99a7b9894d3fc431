// The State type, and the outputs that a run gives to a state or writes into the caller's arrays.
#pragma once

#include "model.h"

// ---- States (state.c) ----

typedef struct core_state {
  PyObject_HEAD
  iq_state *handle;
  core_model *model;
  const iq_graph *signature; // which the handle keeps, even once the model is closed
  PyObject *names;
  PyObject *fed_inputs; // the positions of the model's other inputs
  PyObject *outputs;    // as in a model, for those that a run returns
  PyObject *output_positions;
} core_state;

extern PyTypeObject core_state_type;

PyObject *core_model_create_state(core_model *model, PyObject *args, PyObject *keywords);

// None gives null.
bool core_state_parse(PyObject *object, core_state **out_state);

// ---- The caller's arrays (destinations.c) ----

// `out` is a dict by name, a tuple in the order of the results, or the first of them. Fills in the
// feed's `given` and `outputs`.
bool core_destinations_open(core_feed *feed, PyObject *out);
