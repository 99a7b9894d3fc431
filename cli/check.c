#include "workload.h"

// Loading has shown that every operator exists. A run also tries the shapes and the branches taken.
static void try_inputs(const workload *work, size_t turn) {
  const iq_graph *graph = iq_model_signature(work->model);
  iq_tensor **outputs = allocate(iq_graph_output_count(graph), sizeof *outputs);
  iq_job job = workload_job(work, turn);
  print_inputs(work, turn);
  iq_status *status = iq_model_run(work->model, &job, outputs);
  if (status) {
    fail(EXIT_FAILURE,
         "the model loads, but fails on these inputs, which --shape or files can change: %s",
         iq_status_message(status));
  }
  printf("%-12s", "outputs");
  for (size_t i = 0; i < iq_graph_output_count(graph); i++) {
    printf("%s", i ? ",  " : "");
    print_tensor_heading(output_name(graph, i), outputs[i]);
  }
  printf("\n");
  release_outputs(work, outputs);
}

static bool is_on_lanes(const iq_model *model) {
  iq_device_report report;
  return iq_model_device(model, 0, &report) && report.lanes > 0;
}

// Only a profile tells of a part that the CPU takes because of these inputs' sizes.
static void show_split(const workload *work) {
  iq_step_report *steps = allocate(iq_model_step_count(work->model), sizeof *steps);
  iq_job job = workload_job(work, 0);
  check(iq_model_profile(work->model, &job, steps));
  print_split(steps, iq_model_step_count(work->model));
  free(steps);
}

void check_command(const options *given) {
  if (given->precisions) {
    compare_precisions(given);
    return;
  }
  workload work = make_workload(load_model(given), given);
  for (size_t turn = 0; turn < work.set_count; turn++) {
    try_inputs(&work, turn);
  }
  if (is_on_lanes(work.model)) {
    show_split(&work);
  }
  print_batching(work.model);
  printf("The model runs.\n");
  release_workload(&work);
}
