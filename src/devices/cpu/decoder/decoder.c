#include "devices/cpu/decoder/decoder.h"

#include <stdlib.h>

#include "base/sizes.h"

enum {
  SHAPE_BUCKETS = 256
};

typedef struct decoder {
  iq_executable executable;
  iq_decoder_split split;
  size_t body_input_count;
  iq_type storage;
  iq_executable *start; // these two may be null
  iq_executable *prelude;
  iq_executable *body;
  atomic_uchar lockstep_limits[SHAPE_BUCKETS]; // by a hash of the shapes that do not grow
} decoder;

// The arrays are one allocation, which starts with the tensors' views.
typedef struct request {
  iq_decoder_run run;
  iq_view *body_inputs;
  iq_destination *destinations;
  iq_tensor **firsts; // the outputs of the three parts
  iq_tensor **handed;
  iq_tensor **results;
} request;

static size_t outputs_of(const iq_executable *part) {
  return part ? part->output_count : 0;
}

static size_t steps_of(const iq_executable *part) {
  return part ? part->step_count : 0;
}

static size_t bucket_of(const decoder *own, const iq_view *inputs) {
  uint64_t hash = 0;
  for (size_t i = 0; i < own->split.input_count; i++) {
    for (int axis = 0; !own->split.grows[i] && axis < inputs[i].shape.rank; axis++) {
      hash = (hash + (uint64_t)inputs[i].shape.dims[axis]) * 0x9e3779b97f4a7c15U;
    }
  }
  return (size_t)(hash >> 32) % SHAPE_BUCKETS;
}

static size_t lockstep_limit(const iq_executable *executable, const iq_view *inputs) {
  const decoder *own = (const decoder *)executable;
  size_t limit =
      atomic_load_explicit(&own->lockstep_limits[bucket_of(own, inputs)], memory_order_relaxed);
  return limit ? limit : 1;
}

static iq_run part_run(const request *each, const iq_view *inputs, iq_tensor **outputs,
                       size_t first_step) {
  const iq_run *whole = each->run.whole;
  return (iq_run){inputs, outputs, whole->stop, whole->reports ? whole->reports + first_step : NULL,
                  .step = whole->step};
}

static iq_status *run_part(iq_executable *part, const request *each, iq_tensor **outputs,
                           size_t first_step) {
  iq_run run = part_run(each, each->run.tensors, outputs, first_step);
  iq_executable_run(part, (iq_run *[]){&run}, 1);
  return run.status;
}

static iq_status *set_variables(const decoder *own, const request *each) {
  const iq_decoder_split *split = &own->split;
  for (size_t i = 0; i < split->variable_count; i++) {
    iq_view *view = &each->run.tensors[split->variables[i]];
    if (iq_view_count(view) == 0) {
      IQ_TRY(each->firsts[i] ? NULL : run_part(own->start, each, each->firsts, 0));
      *view = each->firsts[i]->view;
    }
    iq_shape wanted = split->variable_shapes[i];
    iq_shape_forget_symbols(&wanted, 0);
    if (!iq_shape_covers(&wanted, &view->shape)) {
      return iq_error(IQ_INVALID_ARGUMENT, "variable %zu is %s but must be %s", i,
                      iq_shape_format(&view->shape).text, iq_shape_format(&wanted).text);
    }
  }
  return NULL;
}

static iq_status *allocate(const decoder *own, request *each) {
  const size_t results = outputs_of(own->body);
  const size_t views = own->split.tensor_count + own->body_input_count;
  const size_t tensors = outputs_of(own->start) + outputs_of(own->prelude) + results;
  each->run.tensors = malloc(views * sizeof(iq_view) + results * sizeof(iq_destination) +
                             tensors * sizeof(iq_tensor *) + 1);
  if (!each->run.tensors) {
    return iq_out_of_memory();
  }
  each->body_inputs = each->run.tensors + own->split.tensor_count;
  each->destinations = (iq_destination *)(each->run.tensors + views);
  each->firsts = memset(each->destinations + results, 0, tensors * sizeof(iq_tensor *));
  each->handed = each->firsts + outputs_of(own->start);
  each->results = each->handed + outputs_of(own->prelude);
  return NULL;
}

// Runs all that comes before the body.
static iq_status *prepare(const decoder *own, request *each) {
  const iq_decoder_split *split = &own->split;
  const iq_run *whole = each->run.whole;
  IQ_TRY(allocate(own, each));
  memcpy(each->run.tensors, whole->inputs, split->input_count * sizeof(iq_view));
  for (size_t i = 0; whole->reports && i < own->executable.step_count; i++) {
    whole->reports[i] = (iq_step_report){"not run", "", "", IQ_F32};
  }
  IQ_TRY(set_variables(own, each));
  IQ_TRY(own->prelude ? run_part(own->prelude, each, each->handed, steps_of(own->start)) : NULL);
  for (size_t i = 0; i < outputs_of(own->prelude); i++) {
    each->run.tensors[split->input_count + i] = each->handed[i]->view;
  }
  for (size_t i = 0; i < own->body_input_count; i++) {
    each->body_inputs[i] = each->run.tensors[split->body_inputs[i]];
  }
  each->run.body = part_run(each, each->body_inputs, each->results,
                            steps_of(own->start) + steps_of(own->prelude));
  for (size_t i = 0; whole->destinations && i < outputs_of(own->body); i++) {
    size_t output = split->body_outputs[i];
    bool is_apart = output != SIZE_MAX && whole->destinations[output].input < 0;
    each->destinations[i] = is_apart ? whole->destinations[output] : (iq_destination){.input = -1};
    each->run.body.destinations = each->destinations;
  }
  return NULL;
}

// A state keeps the tensor that it had, or that the start has just made.
static iq_status *echo(const decoder *own, const request *each, size_t output) {
  const iq_run *whole = each->run.whole;
  const size_t input = (size_t)own->split.echoes[output];
  const iq_view *view = &each->run.tensors[input];
  iq_tensor *kept =
      whole->carry && whole->carry->next_inputs[output] >= 0 ? whole->carry->held[input] : NULL;
  if (kept && kept->view.data == view->data) {
    whole->outputs[output] = iq_tensor_retain(kept);
    return NULL;
  }
  return iq_tensor_from_view(view, &whole->outputs[output]);
}

static iq_status *hand_out(const decoder *own, const request *each) {
  const iq_run *whole = each->run.whole;
  for (size_t i = 0; i < outputs_of(own->body); i++) {
    size_t output = own->split.body_outputs[i];
    if (output != SIZE_MAX) {
      whole->outputs[output] = each->results[i];
      each->results[i] = NULL;
    }
    if (whole->destinations && each->destinations[i].is_written) {
      whole->destinations[output].is_written = true;
    }
  }
  for (size_t i = 0; i < own->executable.output_count; i++) {
    IQ_TRY(own->split.echoes[i] >= 0 ? echo(own, each, i) : NULL);
  }
  return NULL;
}

static void finish(decoder *own, const request *each) {
  iq_run *whole = each->run.whole;
  whole->status = whole->status ? whole->status : each->run.body.status;
  if (!whole->status) {
    atomic_store_explicit(&own->lockstep_limits[bucket_of(own, whole->inputs)],
                          (unsigned char)iq_lockstep_limit(own->body, each->body_inputs),
                          memory_order_relaxed);
    whole->status = hand_out(own, each);
  }
  for (size_t i = 0; whole->status && i < own->executable.output_count; i++) {
    iq_tensor_drop(&whole->outputs[i]);
  }
  for (iq_tensor **tensor = each->firsts; tensor && tensor < each->results + outputs_of(own->body);
       tensor++) {
    iq_tensor_release(*tensor);
  }
  free(each->run.tensors);
}

static void run_together(iq_executable *executable, iq_run *const *runs, size_t count) {
  decoder *own = (decoder *)executable;
  request requests[IQ_MAX_LOCKSTEP];
  iq_run *bodies[IQ_MAX_LOCKSTEP];
  size_t ready = 0;
  for (size_t i = 0; i < count; i++) {
    requests[i] = (request){{.whole = runs[i], .storage = own->storage}};
    runs[i]->status = prepare(own, &requests[i]);
    bodies[ready] = &requests[i].run.body;
    ready += !runs[i]->status;
  }
  if (ready > 0) {
    iq_executable_run(own->body, bodies, ready);
  }
  for (size_t i = 0; i < count; i++) {
    finish(own, &requests[i]);
  }
}

static void release(iq_executable *executable) {
  decoder *own = (decoder *)executable;
  iq_executable_release(own->start);
  iq_executable_release(own->prelude);
  iq_executable_release(own->body);
  iq_decoder_split_free(&own->split);
  free(own);
}

static iq_status *compile_parts(decoder *own, const iq_setup *setup, iq_part_compiler *compile) {
  iq_graph **graphs[] = {&own->split.start, &own->split.prelude, &own->split.body};
  iq_executable **parts[] = {&own->start, &own->prelude, &own->body};
  for (size_t i = 0; i < IQ_COUNT_OF(parts); i++) {
    iq_graph *graph = *graphs[i];
    *graphs[i] = NULL;
    IQ_TRY(graph ? compile(graph, setup, parts[i]) : NULL);
    own->executable.step_count += steps_of(*parts[i]);
  }
  return NULL;
}

iq_executable *iq_decoder_body(const iq_executable *executable) {
  return ((const decoder *)executable)->body;
}

iq_status *iq_decoder_compile(iq_decoder_split *split, size_t output_count, const iq_setup *setup,
                              iq_part_compiler *compile, iq_executable **out_executable) {
  static const iq_device device = {"cpu", .release = release, .run_together = run_together,
                                   .lockstep_limit = lockstep_limit};
  decoder *own = malloc(sizeof *own);
  if (!own) {
    iq_decoder_split_free(split);
    return iq_out_of_memory();
  }
  iq_type storage = setup->options->kv_cache_type;
  *own = (decoder){{&device, output_count},
                   *split,
                   split->body->input_count,
                   storage == IQ_F16 || storage == IQ_U8 ? storage : IQ_F32};
  return iq_compile_end(&own->executable, compile_parts(own, setup, compile), out_executable);
}
