#include <stdlib.h>

#include "parallel/pool.h"
#include "runtime/execute.h"
#include "runtime/inputs.h"
#include "runtime/schedule/lanes.h"
#include "runtime/schedule/token.h"

iq_status *iq_model_compile(const iq_graph *graph, const iq_model_options *options,
                            iq_model **out_model) {
  *out_model = NULL;
  iq_graph *copy = NULL;
  IQ_TRY(iq_graph_duplicate(graph, true, &copy));
  return iq_model_create(copy, NULL, NULL, options, out_model);
}

static iq_status *run_here(iq_model *model, const iq_job *job, iq_tensor **outputs,
                           iq_step_report *reports) {
  for (size_t i = 0; i < model->signature->output_count; i++) {
    outputs[i] = NULL;
  }
  iq_stop stop;
  IQ_TRY(iq_stop_from_job(job, job->timeout > 0 ? iq_nanoseconds() : 0, &stop));
  iq_inputs inputs;
  IQ_TRY(iq_inputs_match(model, job, true, &inputs));
  if (reports && inputs.variant) {
    iq_inputs_free(&inputs);
    return iq_error(IQ_INVALID_ARGUMENT, "the job feeds default inputs, which changes the steps; "
                                         "profile the model that iq_model_variant gives");
  }
  const iq_model *variant = inputs.variant ? inputs.variant : model;
  iq_run run = {inputs.views, outputs, &stop, reports, iq_stop_error(iq_stop_reason(&stop))};
  if (run.status) {
    iq_model_count_dropped(model, iq_status_code(run.status));
  } else {
    iq_poller poller;
    if (job->should_stop) {
      iq_poller_start(&poller, &stop, job->should_stop, job->user_data);
    }
    iq_token *token = iq_token_retain(job->token);
    iq_outputs_attach(&inputs.outputs, &run);
    if (model->lanes) {
      iq_lanes_run(model, variant, &run);
    } else {
      iq_pool_enter();
      iq_model_execute(model, variant, (iq_run *[]){&run}, 1, NULL);
      iq_pool_leave();
    }
    iq_token_release(token);
    iq_outputs_deliver(&inputs.outputs, variant, &run);
  }
  iq_inputs_free(&inputs);
  return iq_model_annotate(model, run.status);
}

iq_status *iq_model_run(iq_model *model, const iq_job *job, iq_tensor **out_outputs) {
  return run_here(model, job, out_outputs, NULL);
}

iq_status *iq_model_profile(iq_model *model, const iq_job *job, iq_step_report *out_steps) {
  size_t count = model->signature->output_count;
  iq_tensor **outputs = calloc(count + 1, sizeof *outputs);
  if (!outputs) {
    return iq_out_of_memory();
  }
  iq_status *status = run_here(model, job, outputs, out_steps);
  for (size_t i = 0; i < count; i++) {
    iq_tensor_release(outputs[i]);
  }
  free(outputs);
  return status;
}
