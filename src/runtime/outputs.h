// Where a run's outputs go: to a state, into the caller's memory, or to the caller as new tensors.
#pragma once

#include "runtime/model.h"
#include "runtime/scalars.h"

// Zeroed, it gives every output to the caller.
typedef struct iq_outputs {
  iq_scalar_axes scalar_axes;
  iq_state *state;              // claimed, or null
  iq_destination *destinations; // by output, as a device sees them; or null
  void **memory;                // by output: the caller's, even where a device is not given it
} iq_outputs;

// Checks the memory that a job supplies, and finds which of `inputs` it shares.
iq_status *iq_outputs_match(const iq_model *variant, const iq_job *job, const iq_view *inputs,
                            iq_outputs *outputs);

// Gives a run its carry and its destinations.
void iq_outputs_attach(const iq_outputs *outputs, iq_run *run);

// Takes the outputs of a run that has ended to their places, which may yet make it fail.
void iq_outputs_deliver(const iq_outputs *outputs, const iq_model *variant, iq_run *run);

// Ends the claim on the state. It may be called twice.
void iq_outputs_free(iq_outputs *outputs);
