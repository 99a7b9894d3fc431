// The device that has a graph cut and its parts compiled.
#include "devices/control/staged.h"

#include <stdlib.h>

#include "ops/infer.h"

typedef struct staged {
  const iq_device *device;
  iq_program *whole; // or else
  iq_stages *stages;
  size_t step_count;
  atomic_bool gains_from_lockstep; // going by the latest request
} staged;

static size_t subgraph_room(const iq_graph_stage *stage) {
  return stage->node ? stage->node->attributes.count : 0;
}

void iq_stages_release(const iq_device *device, iq_stages *stages) {
  if (!stages) {
    return;
  }
  for (const iq_graph_stage *stage = stages->first; stage; stage = stage->next) {
    for (size_t i = 0; i < subgraph_room(stage); i++) {
      iq_stages_release(device, stage->subgraphs[i]);
    }
    if (stage->program) {
      device->release(stage->program);
    }
    iq_graph_release(stage->part);
  }
  for (const iq_slot *slot = stages->newest_slot; slot; slot = slot->older) {
    iq_tensor_release(slot->constant);
  }
  iq_status_free(stages->failure);
  iq_graph_release(stages->nodes);
}

static iq_status *compile_plain(staged *model, iq_graph *graph, const iq_model_options *options,
                                iq_program **out_program) {
  const iq_device *device = model->device;
  IQ_TRY(device->compile(graph, options, out_program));
  model->step_count += device->step_count(*out_program);
  return NULL;
}

static iq_status *compile_part(staged *model, iq_graph_stage *stage,
                               const iq_model_options *options) {
  iq_graph *part = stage->part;
  stage->part = NULL;
  iq_graph_prune(part);
  iq_status *status = iq_infer_graph(part);
  // A part has no outputs if all that it computes is repeated elsewhere.
  if (status || part->output_count == 0) {
    iq_graph_release(part);
    return status;
  }
  return compile_plain(model, part, options, &stage->program);
}

static iq_status *compile_stages(staged *model, iq_stages *stages,
                                 const iq_model_options *options) {
  for (iq_graph_stage *stage = stages->first; stage; stage = stage->next) {
    size_t operands = stage->inputs.count + stage->outputs.count;
    stages->most_operands = operands > stages->most_operands ? operands : stages->most_operands;
    stage->first_step = model->step_count;
    IQ_TRY(stage->part ? compile_part(model, stage, options) : NULL);
    for (size_t i = 0; i < subgraph_room(stage); i++) {
      iq_stages *subgraph = stage->subgraphs[i];
      if (subgraph && !subgraph->failure) {
        iq_status *status = compile_stages(model, subgraph, options);
        IQ_TRY(iq_node_annotate(iq_stages_defer(subgraph, stage->node, status), stage->node));
      }
    }
  }
  return NULL;
}

static void release(iq_program *program) {
  staged *model = (staged *)program;
  if (model->whole) {
    model->device->release(model->whole);
  }
  iq_stages_release(model->device, model->stages);
  free(model);
}

static iq_status *compile_into(staged *model, iq_graph *graph, const iq_model_options *options) {
  iq_graph_prune(graph);
  if (iq_graph_needs_stages(graph)) {
    IQ_TRY(iq_stages_cut(graph, &model->stages));
    return compile_stages(model, model->stages, options);
  }
  iq_status *status = iq_graph_check_types(graph);
  if (status) {
    iq_graph_release(graph);
    return status;
  }
  return compile_plain(model, graph, options, &model->whole);
}

static iq_status *compile(iq_graph *graph, const iq_model_options *options,
                          iq_program **out_program) {
  staged *model = calloc(1, sizeof *model);
  if (!model) {
    iq_graph_release(graph);
    return iq_out_of_memory();
  }
  model->device = iq_device_named(options->device);
  iq_status *status = compile_into(model, graph, options);
  if (status) {
    release((iq_program *)model);
    return status;
  }
  *out_program = (iq_program *)model;
  return NULL;
}

static void run(iq_program *program, iq_run *const *runs, size_t count) {
  staged *model = (staged *)program;
  if (model->whole) {
    model->device->run(model->whole, runs, count);
    return;
  }
  for (size_t i = 0; i < count; i++) {
    for (size_t step = 0; runs[i]->reports && step < model->step_count; step++) {
      runs[i]->reports[step] = (iq_step_report){"not run", "", "", IQ_F32};
    }
  }
  bool gains = iq_stages_run(model->device, model->stages, runs, count);
  // Written only when it changes, so that threads keep their copies of its cache line.
  if (atomic_load_explicit(&model->gains_from_lockstep, memory_order_relaxed) != gains) {
    atomic_store_explicit(&model->gains_from_lockstep, gains, memory_order_relaxed);
  }
}

static size_t lockstep_limit(const iq_program *program, const iq_view *inputs) {
  const staged *model = (const staged *)program;
  if (model->whole) {
    return model->device->lockstep_limit(model->whole, inputs);
  }
  return atomic_load_explicit(&model->gains_from_lockstep, memory_order_relaxed) ? IQ_MAX_LOCKSTEP
                                                                                 : 1;
}

static size_t step_count(const iq_program *program) {
  return ((const staged *)program)->step_count;
}

const iq_device iq_staged_device = {"staged", compile, release, lockstep_limit, run, step_count};
