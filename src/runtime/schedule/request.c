#include "runtime/schedule/request.h"

#include "base/memory/buffer.h"
#include "base/sizes.h"
#include "runtime/execute.h"
#include "runtime/inputs.h"
#include "runtime/schedule/token.h"
#include "runtime/state.h"

enum {
  // Inputs up to this size lie inside the request and last as long as it does.
  INNER_COPY_BYTES = 512,
  // Below this, a run is too short to share among threads, and a copy is cheap.
  LEAST_LIGHT_BYTES = 512 << 10,
};

// Hides from the copy the inputs that stay where they are: a state's, and those that are outputs.
static void hide_lasting(const iq_inputs *inputs, size_t input_count, size_t output_count) {
  const iq_outputs *outputs = &inputs->outputs;
  for (size_t i = 0; outputs->state && i < input_count; i++) {
    inputs->views[i].data = outputs->state->held[i] ? NULL : inputs->views[i].data;
  }
  for (size_t i = 0; outputs->destinations && i < output_count; i++) {
    if (outputs->destinations[i].input >= 0) {
      inputs->views[outputs->destinations[i].input].data = NULL;
    }
  }
}

static void restore_lasting(const iq_outputs *outputs, iq_view *views, size_t input_count,
                            size_t output_count) {
  for (size_t i = 0; outputs->state && i < input_count; i++) {
    views[i].data = outputs->state->held[i] ? outputs->state->held[i]->view.data : views[i].data;
  }
  for (size_t i = 0; outputs->destinations && i < output_count; i++) {
    if (outputs->destinations[i].input >= 0) {
      views[outputs->destinations[i].input].data = outputs->memory[i];
    }
  }
}

static size_t bytes_to_copy(const iq_view *view) {
  return view->data ? iq_view_bytes(view) : 0;
}

// SIZE_MAX if the sum overflows, which no allocation can satisfy.
static size_t copy_bytes(const iq_view *views, size_t count) {
  size_t total = 0;
  for (size_t i = 0; i < count; i++) {
    if (__builtin_add_overflow(total, iq_align(bytes_to_copy(&views[i])), &total)) {
      return SIZE_MAX;
    }
  }
  return total;
}

static void copy_inputs(iq_view *views, size_t count, char *to) {
  for (size_t i = 0; i < count; i++) {
    size_t bytes = bytes_to_copy(&views[i]);
    if (bytes) {
      views[i].data = memcpy(to, views[i].data, bytes);
      to += iq_align(bytes);
    }
  }
}

static iq_status *no_memory_for(size_t copied) {
  return iq_error(IQ_OUT_OF_MEMORY, "no memory for a request with %zu bytes of input", copied);
}

static iq_large_copy allocate_copy(const iq_model *model, size_t bytes) {
  void *lent = iq_executable_lend(model->executable, bytes);
  return lent ? (iq_large_copy){lent, bytes, model->executable}
              : (iq_large_copy){iq_buffer_allocate(bytes), bytes};
}

static void free_copy(iq_large_copy *copy) {
  if (copy->lender) {
    copy->lender->device->take_back(copy->lender, copy->data);
  } else {
    iq_buffer_free(copy->data, copy->bytes);
  }
  *copy = (iq_large_copy){0};
}

// The request is followed by its views, its outputs and any small copies.
static iq_status *allocate(const iq_model *model, const iq_inputs *matched, bool shares,
                           iq_request **out_request) {
  const iq_view *views = matched->views;
  const iq_model *variant = matched->variant ? matched->variant : model;
  size_t input_count = variant->signature->input_count;
  size_t output_count = model->signature->output_count;
  hide_lasting(matched, input_count, output_count);
  size_t copied = shares ? 0 : copy_bytes(views, input_count);
  bool is_large = copied > INNER_COPY_BYTES;
  size_t head = iq_align(sizeof(iq_request) + input_count * sizeof(iq_view) +
                         output_count * sizeof(iq_tensor *));
  size_t bytes = head + (is_large ? 0 : copied);
  iq_large_copy copy = is_large ? allocate_copy(variant, copied) : (iq_large_copy){0};
  iq_request *request = is_large && !copy.data ? NULL : iq_buffer_allocate(bytes);
  if (!request) {
    free_copy(&copy);
    return no_memory_for(copied);
  }
  iq_view *inputs = memcpy(request + 1, views, input_count * sizeof *views);
  iq_tensor **outputs = memset(inputs + input_count, 0, output_count * sizeof *outputs);
  *request = (iq_request){.model = model,
                          .copy = copy,
                          .run = {inputs, outputs, &request->stop},
                          .output_count = output_count,
                          .bytes = bytes,
                          .references = 1};
  if (!shares) {
    copy_inputs(inputs, input_count, is_large ? copy.data : (char *)request + head);
  }
  restore_lasting(&matched->outputs, inputs, input_count, output_count);
  *out_request = request;
  return NULL;
}

// Whether running it on the caller's own inputs would take about as long as copying them.
static bool is_light(const iq_model *model, const iq_inputs *inputs) {
  size_t count = model->signature->input_count;
  const iq_executable *executable = model->executable;
  if (!executable->device->is_light || inputs->variant || inputs->outputs.state ||
      inputs->outputs.destinations || copy_bytes(inputs->views, count) < LEAST_LIGHT_BYTES) {
    return false;
  }
  for (size_t i = 0; i < count; i++) {
    if ((uintptr_t)inputs->views[i].data % sizeof(int64_t) != 0) {
      return false;
    }
  }
  return executable->device->is_light(executable, inputs->views);
}

iq_status *iq_request_copy_inputs(iq_request *request) {
  iq_view *views = (iq_view *)(request + 1);
  size_t count = request->model->signature->input_count;
  request->copy = allocate_copy(request->model, copy_bytes(views, count));
  if (!request->copy.data) {
    return no_memory_for(request->copy.bytes);
  }
  copy_inputs(views, count, request->copy.data);
  return NULL;
}

iq_status *iq_request_create(const iq_model *model, const iq_job *job, iq_request **out_request) {
  if (job->priority < IQ_PRIORITY_LOW || job->priority > IQ_PRIORITY_HIGH) {
    return iq_error(IQ_INVALID_ARGUMENT, "%d is not a priority", (int)job->priority);
  }
  int64_t now = iq_nanoseconds();
  iq_stop stop;
  IQ_TRY(iq_stop_from_job(job, now, &stop));
  iq_inputs inputs;
  iq_request *request = NULL;
  IQ_TRY(iq_inputs_match(model, job, job->share_inputs, &inputs));
  bool owes_copy = !job->share_inputs && is_light(model, &inputs);
  iq_status *status = allocate(model, &inputs, job->share_inputs || owes_copy, &request);
  if (request) {
    request->owes_copy = owes_copy;
    request->variant = inputs.variant;
    request->outputs = inputs.outputs;
    iq_outputs_attach(&request->outputs, &request->run);
    inputs.outputs = (iq_outputs){0};
    inputs.variant = NULL;
  }
  iq_inputs_free(&inputs);
  if (!request) {
    return status;
  }
  request->stop.token = stop.token;
  request->stop.deadline = stop.deadline;
  request->token = iq_token_retain(job->token);
  request->on_done = job->on_done;
  request->user_data = job->user_data;
  request->level = IQ_PRIORITY_HIGH - job->priority;
  request->submitted = now;
  const iq_model *variant = iq_request_variant(request);
  request->lockstep_limit = iq_lockstep_limit(variant->executable, request->run.inputs);
  if (model->lanes) {
    request->rider = iq_rider_for(variant, request->run.inputs);
  }
  *out_request = request;
  return NULL;
}

static void free_inputs(iq_request *request) {
  free_copy(&request->copy);
  iq_token_release(request->token);
  iq_outputs_free(&request->outputs);
  iq_model_release(request->variant);
  request->variant = NULL;
  request->token = NULL;
}

static void end(iq_request *request, iq_interval time, size_t run_count) {
  iq_outputs_deliver(&request->outputs, iq_request_variant(request), &request->run);
  request->run.status = iq_model_annotate(request->model, request->run.status);
  request->started = time.started;
  request->ended = request->dropped ? time.started : time.ended;
  request->cost = (request->ended - request->started) / iq_max((int64_t)run_count, 1);
  request->has_ended = true;
  free_inputs(request);
}

void iq_request_end_joined(iq_request *request, iq_interval time, size_t count) {
  iq_model_count_run(request->model, &request->run, time.started - request->submitted, time);
  end(request, time, count);
}

void iq_request_execute(iq_request *const *requests, size_t count) {
  if (requests[0]->has_ended) {
    return;
  }
  const iq_model *model = requests[0]->model;
  iq_run *runs[IQ_MAX_LOCKSTEP];
  int64_t submitted[IQ_MAX_LOCKSTEP];
  size_t run_count = 0;
  for (size_t i = 0; i < count; i++) {
    iq_request *request = requests[i];
    request->dropped = request->dropped ? request->dropped : iq_stop_reason(&request->stop);
    request->run.status = iq_stop_error(request->dropped);
    if (request->dropped) {
      iq_model_count_dropped(model, request->dropped);
    } else {
      submitted[run_count] = request->submitted;
      runs[run_count++] = &request->run;
    }
  }
  iq_interval time = run_count ? iq_model_execute(model, iq_request_variant(requests[0]), runs,
                                                  run_count, submitted)
                               : (iq_interval){iq_nanoseconds()};
  for (size_t i = 0; i < count; i++) {
    end(requests[i], time, run_count);
  }
}

iq_request *iq_request_retain(iq_request *request) {
  atomic_fetch_add_explicit(&request->references, 1, memory_order_relaxed);
  return request;
}

void iq_request_release(iq_request *request) {
  if (!request || atomic_fetch_sub_explicit(&request->references, 1, memory_order_acq_rel) != 1) {
    return;
  }
  free_inputs(request);
  for (size_t i = 0; i < request->output_count; i++) {
    iq_tensor_release(request->run.outputs[i]);
  }
  iq_status_free(request->run.status);
  iq_buffer_free(request, request->bytes);
}
