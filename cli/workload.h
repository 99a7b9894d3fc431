// A model, and the inputs that the command line gives it.
#pragma once

#include "options.h"

// Sets of inputs, which are used in turn.
typedef struct workload {
  iq_model *model;
  size_t set_count;
  size_t input_count;
  iq_input *inputs;       // set after set
  iq_tensor **tensors;    // owned, in the same order; null where the inputs point elsewhere
  bool has_guessed_sizes; // beyond a first axis, where 1 is a likely size
} workload;

iq_model *load_model(const options *given);

// The one that the command line states, or else the one in use.
static inline iq_precision reported_precision(const options *given, const workload *work) {
  return given->model.keeps_f32 ? given->model.precision : iq_model_precision(work->model);
}

// Whether any of the port's names is `name`.
bool is_called(const iq_port *port, const char *name);

// The input with that name, or the only one if `name` is null.
size_t find_input(const options *given, const iq_graph *graph, const char *name);

iq_input as_input(const iq_tensor *tensor);

// A .npy file for that input. The first reports what is wrong and returns null. In convert.c.
iq_tensor *read_input(const char *path, const iq_port *port);
iq_tensor *require_input(const char *path, const iq_port *port);

// Takes over the model. Inputs that the options do not give are random.
workload make_workload(iq_model *model, const options *given);
void release_workload(workload *work);
iq_job workload_job(const workload *work, size_t turn);

// Whether no earlier set has the same shapes.
bool has_new_shapes(const workload *work, size_t turn);
void print_inputs(const workload *work, size_t turn); // and a note if sizes were guessed

// Runs one set on this thread. Free the result with release_outputs.
iq_tensor **run_workload(const workload *work, size_t turn);
void release_outputs(const workload *work, iq_tensor **outputs);

// For check --precisions. In precisions.c.
void compare_precisions(const options *given);

// Fills `steps` with each step's median time, and returns the number of repeats. In profile.c.
size_t measure_steps(iq_model *model, const iq_job *job, double seconds, iq_step_report *steps);

// For each device that would join requests, prints how many it does, or why it cannot.
void print_batching(const iq_model *model);

// Prints which nodes a GPU leaves to the CPU, if any, and why. In split.c, as is the next.
void print_split(const iq_step_report *steps, size_t count);

// How many of the first steps only describe the split, and take no time.
size_t count_split_steps(const iq_step_report *steps, size_t count);
