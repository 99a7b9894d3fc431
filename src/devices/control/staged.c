// The device that has a graph cut and its parts compiled.
#include "devices/control/staged.h"

#include <stdlib.h>

#include "ops/infer.h"

typedef struct staged {
  iq_executable executable;
  iq_stages *stages;
  atomic_bool gains_from_lockstep; // going by the latest request
} staged;

static size_t subgraph_room(const iq_graph_stage *stage) {
  return stage->node ? stage->node->attributes.count : 0;
}

// Accepts null, and stages that were not compiled.
static void release_stages(iq_stages *stages) {
  if (!stages) {
    return;
  }
  for (const iq_graph_stage *stage = stages->first; stage; stage = stage->next) {
    for (size_t i = 0; i < subgraph_room(stage); i++) {
      release_stages(stage->subgraphs[i]);
    }
    iq_executable_release(stage->executable);
    iq_graph_release(stage->part);
  }
  for (const iq_slot *slot = stages->newest_slot; slot; slot = slot->older) {
    iq_tensor_release(slot->constant);
  }
  iq_status_free(stages->failure);
  iq_graph_release(stages->nodes);
}

static iq_status *compile_part(staged *model, const iq_device *device, iq_graph_stage *stage,
                               const iq_setup *setup) {
  iq_graph *part = stage->part;
  stage->part = NULL;
  iq_graph_prune(part);
  iq_status *status = stage->device ? NULL : iq_infer_graph(part);
  // A part has no outputs if all that it computes is repeated elsewhere.
  if (status || part->output_count == 0) {
    iq_graph_release(part);
    return status;
  }
  IQ_TRY((stage->device ? stage->device : device)->compile(part, setup, &stage->executable));
  model->executable.step_count += stage->executable->step_count;
  return NULL;
}

static iq_status *compile_stages(staged *model, const iq_device *device, iq_stages *stages,
                                 const iq_setup *setup) {
  for (iq_graph_stage *stage = stages->first; stage; stage = stage->next) {
    size_t operands = stage->inputs.count + stage->outputs.count;
    stages->most_operands = operands > stages->most_operands ? operands : stages->most_operands;
    stage->first_step = model->executable.step_count;
    IQ_TRY(stage->part ? compile_part(model, device, stage, setup) : NULL);
    for (size_t i = 0; i < subgraph_room(stage); i++) {
      iq_stages *subgraph = stage->subgraphs[i];
      if (subgraph && !subgraph->failure) {
        iq_status *status = compile_stages(model, device, subgraph, setup);
        IQ_TRY(iq_node_annotate(iq_stages_defer(subgraph, stage->node, status), stage->node));
      }
    }
  }
  return NULL;
}

static void release(iq_executable *executable) {
  release_stages(((staged *)executable)->stages);
  free(executable);
}

static void run(iq_executable *executable, iq_run *const *runs, size_t count) {
  staged *model = (staged *)executable;
  for (size_t i = 0; i < count; i++) {
    for (size_t step = 0; runs[i]->reports && step < executable->step_count; step++) {
      runs[i]->reports[step] = (iq_step_report){"not run", "", "", IQ_F32};
    }
  }
  bool gains = iq_stages_run(model->stages, runs, count);
  // Written only when it changes, so that threads keep their copies of its cache line.
  if (atomic_load_explicit(&model->gains_from_lockstep, memory_order_relaxed) != gains) {
    atomic_store_explicit(&model->gains_from_lockstep, gains, memory_order_relaxed);
  }
}

static size_t lockstep_limit(const iq_executable *executable, const iq_view *inputs) {
  (void)inputs;
  const staged *model = (const staged *)executable;
  return atomic_load_explicit(&model->gains_from_lockstep, memory_order_relaxed) ? IQ_MAX_LOCKSTEP
                                                                                 : 1;
}

// Takes a device or a partition.
static iq_status *cut_and_compile(const iq_device *device, const iq_partition *partition,
                                  iq_graph *graph, const iq_setup *setup,
                                  iq_executable **out_executable) {
  static const iq_device control = {"stages", .release = release, .run_together = run,
                                    .lockstep_limit = lockstep_limit};
  staged *model = calloc(1, sizeof *model);
  if (!model) {
    iq_graph_release(graph);
    return iq_out_of_memory();
  }
  model->executable = (iq_executable){&control, graph->output_count};
  iq_status *status = iq_stages_cut(graph, partition, &model->stages);
  status = status ? status : compile_stages(model, device, model->stages, setup);
  return iq_compile_end(&model->executable, status, out_executable);
}

iq_status *iq_compile_in_stages(const iq_device *device, iq_graph *graph, const iq_setup *setup,
                                iq_executable **out_executable) {
  iq_graph_prune(graph);
  if (iq_graph_needs_stages(graph)) {
    return cut_and_compile(device, NULL, graph, setup, out_executable);
  }
  iq_status *status = iq_graph_check_types(graph);
  iq_graph_release(status ? graph : NULL);
  return status ? status : device->compile(graph, setup, out_executable);
}

iq_status *iq_compile_partitioned(iq_graph *graph, const iq_partition *partition,
                                  const iq_setup *setup, iq_executable **out_executable) {
  return cut_and_compile(partition->devices[0], partition, graph, setup, out_executable);
}
