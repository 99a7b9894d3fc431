// Run and RunAsync.
#include <stdlib.h>
#include <string.h>

#include "compat.h"

typedef struct wanted_output {
  size_t index;          // among the model's outputs
  iq_ort_value *created; // until it is handed over
} wanted_output;

// What one run needs, in one allocation.
typedef struct call {
  iq_job job;
  iq_tensor **results; // for every output of the model
  iq_output *supplied; // the same; for the caller's values that the engine fills
  iq_tensor **copies;  // of the inputs, where the engine cannot make its own
  wanted_output *wanted;
  size_t output_count;
  iq_ort_value **outputs; // the caller's array
  iq_ort_callback *callback;
  void *user_data;
  iq_ort_status *refusal;
  iq_input inputs[];
} call;

static size_t count_results(const iq_ort_session *session) {
  return iq_graph_output_count(iq_model_signature(session->model));
}

static call *create_call(const iq_ort_session *session, const iq_ort_run_options *options,
                         size_t input_count, size_t output_count, iq_ort_value **outputs) {
  call *run = calloc(1, sizeof *run + input_count * sizeof *run->inputs +
                            output_count * sizeof *run->wanted +
                            count_results(session) * sizeof *run->supplied +
                            (count_results(session) + input_count) * sizeof(iq_tensor *));
  if (run) {
    run->job = (iq_job){run->inputs, input_count, .token = options ? options->token : NULL};
    run->wanted = (wanted_output *)(run->inputs + input_count);
    run->supplied = (iq_output *)(run->wanted + output_count);
    run->results = (iq_tensor **)(run->supplied + count_results(session));
    run->copies = run->results + count_results(session);
    run->output_count = output_count;
    run->outputs = outputs;
  }
  return run;
}

static void free_call(call *run) {
  for (size_t i = 0; i < run->job.input_count; i++) {
    iq_tensor_release(run->copies[i]);
  }
  free(run);
}

static bool has_name(const iq_port *port, const char *name) {
  for (size_t i = 0; iq_port_name(port, i); i++) {
    if (strcmp(iq_port_name(port, i), name) == 0) {
      return true;
    }
  }
  return false;
}

static iq_ort_status *find_output(const iq_ort_session *session, const char *name,
                                  size_t first_guess, size_t *out_index) {
  size_t count = count_results(session);
  for (size_t i = 0; name && i < count; i++) {
    *out_index = (first_guess + i) % count;
    if (has_name(iq_graph_output(iq_model_signature(session->model), *out_index), name)) {
      return NULL;
    }
  }
  return iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "Invalid output name: %s", name ? name : "");
}

// An output that is asked for twice is copied to each place afterwards.
static void supply_outputs(call *run) {
  static const int64_t asked_for;
  for (size_t i = 0; i < run->output_count; i++) {
    const iq_ort_value *given = run->outputs[i];
    iq_output *output = &run->supplied[run->wanted[i].index];
    bool is_first = !output->dims;
    *output = (iq_output){IQ_TYPE_NONE, .dims = &asked_for};
    if (is_first && given && !iq_type_holds_tensors(given->type)) {
      *output = (iq_output){given->type, given->rank, given->dims, given->data};
      run->job.outputs = run->supplied;
    }
  }
}

static iq_ort_status *prepare(call *run, const iq_ort_session *session,
                              const char *const *input_names, const iq_ort_value *const *inputs,
                              const char *const *output_names) {
  for (size_t i = 0; i < run->job.input_count; i++) {
    const iq_ort_value *value = inputs[i];
    if (!input_names[i] || !value) {
      return iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "input %zu has no name or no value", i);
    }
    run->inputs[i] = iq_ort_value_as_input(value, input_names[i]);
  }
  if (run->output_count == 0) {
    return iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "At least one output should be requested.");
  }
  for (size_t i = 0; i < run->output_count; i++) {
    // Programs mostly ask in the model's order.
    size_t guess = i ? run->wanted[i - 1].index + 1 : 0;
    IQ_ORT_TRY(find_output(session, output_names[i], guess, &run->wanted[i].index));
  }
  iq_ort_profile_record_run(session->profile, session->model, &run->job);
  supply_outputs(run);
  return NULL;
}

static iq_ort_status *check_destination(const iq_ort_value *value, const iq_tensor *result,
                                        size_t position) {
  if (value->type != iq_tensor_type(result)) {
    return iq_ort_error(IQ_ORT_INVALID_ARGUMENT,
                        "the value given for output %zu is %s but the result is %s", position,
                        iq_type_name(value->type), iq_type_name(iq_tensor_type(result)));
  }
  // A sequence takes any length, and a scalar fits one element under any number of axes.
  bool fits = iq_ort_kind(value->type) != IQ_ORT_TYPE_TENSOR ||
              (iq_tensor_rank(result) == 0 && value->bytes == iq_tensor_bytes(result));
  if (!fits &&
      (value->rank != iq_tensor_rank(result) ||
       memcmp(value->dims, iq_tensor_dims(result), value->rank * sizeof *value->dims) != 0)) {
    return iq_ort_error(IQ_ORT_INVALID_ARGUMENT,
                        "the value given for output %zu has another shape than the result; pass "
                        "null to have it allocated",
                        position);
  }
  return NULL;
}

static void overwrite(iq_ort_value *given, iq_tensor *result) {
  if (iq_type_holds_tensors(given->type)) {
    iq_tensor_retain(result);
    iq_tensor_release(given->tensor);
    given->tensor = result;
    given->data = iq_tensor_data(result);
    given->bytes = iq_tensor_bytes(result);
    memcpy(given->dims, iq_tensor_dims(result), iq_tensor_rank(result) * sizeof *given->dims);
  } else if (given->bytes) {
    memcpy(given->data, iq_tensor_data(result), given->bytes);
  }
}

// A result is null where the engine has filled the caller's value.
static iq_ort_status *hand_over(call *run) {
  iq_ort_status *status = NULL;
  for (size_t i = 0; i < run->output_count && !status; i++) {
    iq_tensor *result = run->results[run->wanted[i].index];
    if (!result) {
      continue;
    }
    status = run->outputs[i] ? check_destination(run->outputs[i], result, i)
                             : iq_ort_value_take(iq_tensor_retain(result), &run->wanted[i].created);
  }
  for (size_t i = 0; i < run->output_count; i++) {
    iq_ort_value *given = run->outputs[i];
    if (status) {
      iq_ort_value_release(run->wanted[i].created);
    } else if (!given) {
      run->outputs[i] = run->wanted[i].created;
    } else if (run->results[run->wanted[i].index]) {
      overwrite(given, run->results[run->wanted[i].index]);
    }
  }
  return status;
}

iq_ort_status *iq_ort_run(iq_ort_session *session, const iq_ort_run_options *options,
                          const char *const *input_names, const iq_ort_value *const *inputs,
                          size_t input_count, const char *const *output_names, size_t output_count,
                          iq_ort_value **outputs) {
  call *run = create_call(session, options, input_count, output_count, outputs);
  if (!run) {
    return iq_ort_out_of_memory();
  }
  iq_ort_status *status = prepare(run, session, input_names, inputs, output_names);
  status = status ? status : iq_ort_check(iq_model_run(session->model, &run->job, run->results));
  status = status ? status : hand_over(run);
  for (size_t i = 0; i < count_results(session); i++) {
    iq_tensor_release(run->results[i]);
  }
  free_call(run);
  return status;
}

static void complete(iq_request *request, void *user_data) {
  call *run = user_data;
  iq_ort_status *status = run->refusal;
  status = status ? status : iq_ort_translate(iq_request_status(request));
  for (size_t i = 0; i < run->output_count && !status; i++) {
    run->results[run->wanted[i].index] = iq_request_output(request, run->wanted[i].index);
  }
  status = status ? status : hand_over(run);
  run->callback(run->user_data, run->outputs, status ? 0 : run->output_count, status);
  free_call(run);
}

// ONNX Runtime reports bad arguments to the callback, on another thread, where the engine refuses
// them at once. A run of a model that does nothing carries such an error to a worker.
static iq_status *submit_refusal(iq_ort_session *session, call *run) {
  if (!session->refusals) {
    iq_graph *graph = NULL;
    iq_model *model = NULL;
    iq_queue *queue = NULL;
    iq_status *status = iq_graph_create_empty("refusals", &graph);
    if (!status) {
      status = iq_model_compile(graph, &(iq_model_options){.device = "reference"}, &model);
    }
    status = status ? status : iq_queue_create(model, SIZE_MAX, &queue);
    iq_model_release(model);
    iq_graph_release(graph);
    if (status) {
      return status;
    }
    if (!atomic_compare_exchange_strong(&session->refusals, &(iq_queue *){NULL}, queue)) {
      iq_queue_release(queue);
    }
  }
  return iq_queue_submit(session->refusals, &(iq_job){.on_done = complete, .user_data = run}, NULL);
}

// A queue copies only numbers, so beside strings or sequences all inputs are copied here.
static iq_ort_status *copy_inputs_if_needed(call *run) {
  for (size_t i = 0; i < run->job.input_count; i++) {
    run->job.share_inputs |= iq_type_holds_tensors(run->inputs[i].type);
  }
  for (size_t i = 0; run->job.share_inputs && i < run->job.input_count; i++) {
    IQ_ORT_TRY(iq_ort_copy_tensor(&run->inputs[i], &run->copies[i]));
    run->inputs[i].data = iq_tensor_data(run->copies[i]);
  }
  return NULL;
}

static iq_ort_status *run_async(iq_ort_session *session, const iq_ort_run_options *options,
                                const char *const *input_names, const iq_ort_value *const *inputs,
                                size_t input_count, const char *const *output_names,
                                size_t output_count, iq_ort_value **outputs,
                                iq_ort_callback *callback, void *user_data) {
  if (!callback) {
    return iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "RunAsync needs a callback");
  }
  call *run = create_call(session, options, input_count, output_count, outputs);
  if (!run) {
    return iq_ort_out_of_memory();
  }
  run->callback = callback;
  run->user_data = user_data;
  run->job.on_done = complete;
  run->job.user_data = run;
  iq_ort_status *refusal = prepare(run, session, input_names, inputs, output_names);
  refusal = refusal ? refusal : copy_inputs_if_needed(run);
  // The callback frees `run`, perhaps before submitting returns.
  iq_job job = run->job;
  refusal = refusal ? refusal : iq_ort_check(iq_queue_submit(session->queue, &job, NULL));
  if (!refusal) {
    return NULL;
  }
  run->refusal = refusal;
  iq_status *undelivered = submit_refusal(session, run);
  if (!undelivered) {
    return NULL;
  }
  iq_status_free(undelivered);
  free_call(run);
  return refusal;
}

void iq_ort_fill_run(iq_ort_api *api) {
  api->Run = iq_ort_run;
  api->RunAsync = run_async;
}
