// Takes one request, or one batch of them, to the GPU and back.
#include "devices/cuda/lane.h"

#include "devices/batching/batch.h"
#include "devices/cuda/steps.h"
#include "ops/infer.h"
#include "ops/support.h"

static iq_gpu_fault *fault_of(const iq_gpu_lane *lane, const iq_gpu_shapes *shapes) {
  return (iq_gpu_fault *)(lane->buffers[IQ_GPU_PINNED].data + shapes->fault_offset);
}

iq_status *iq_gpu_lane_transfer(const iq_gpu_lane *lane, void *to, void *from, size_t bytes) {
  iq_gpu_launch launch = {{from, [IQ_GPU_RESULT] = to}, (int64_t)bytes, IQ_GPU_TRANSFER};
  return iq_gpu_status(lane->access.module->launch(lane->stream, &launch));
}

static void *resolve(const iq_gpu_lane *lane, const iq_gpu_shapes *shapes, iq_place place) {
  const iq_graph *graph = shapes->binding->program->graph;
  if (place.base == IQ_BASE_ABSOLUTE) {
    return (void *)place.offset; // NOLINT(performance-no-int-to-ptr)
  }
  size_t base = place.base == iq_gpu_known_base(graph)   ? 0
                : place.base == iq_gpu_fault_base(graph) ? shapes->fault_offset
                                                         : shapes->binding->bases[place.base];
  return lane->buffers[IQ_GPU_ON_DEVICE].data + base + place.offset;
}

static iq_status *launch_each(const iq_gpu_lane *lane, const iq_gpu_shapes *shapes) {
  char *device = lane->buffers[IQ_GPU_ON_DEVICE].data;
  char *pinned = lane->buffers[IQ_GPU_PINNED].data;
  size_t fault = shapes->fault_offset;
  IQ_TRY(iq_gpu_lane_transfer(lane, device, pinned, fault + sizeof(iq_gpu_fault)));
  for (iq_gpu_action *action = iq_gpu_binding_of(shapes->binding)->first_action; action;
       action = action->next) {
    for (int i = 0; i < IQ_GPU_OPERANDS; i++) {
      action->launch.operands[i] = resolve(lane, shapes, action->places[i]);
    }
    iq_status *status = iq_gpu_status(lane->access.module->launch(lane->stream, &action->launch));
    IQ_TRY(action->node ? iq_node_annotate(status, action->node) : status);
  }
  return iq_gpu_lane_transfer(lane, pinned + fault, device + fault, shapes->small_end - fault);
}

// Once its shapes repeat, a large output comes straight into a result if the lane has one free. A
// batch is split from the staging memory instead.
static iq_status *fetch_large_outputs(iq_gpu_lane *lane, const iq_gpu_shapes *shapes,
                                      const iq_run *run) {
  iq_tensor **outputs = run->outputs;
  for (size_t i = 0; i < shapes->binding->program->graph->output_count; i++) {
    size_t offset = *iq_gpu_output_offset(shapes, i);
    const iq_view *view = iq_gpu_output(shapes, i);
    if (iq_view_bytes(view) >= IQ_GPU_LARGE_OUTPUT_BYTES) {
      outputs[i] = shapes->runs > 0 && !run->batch ? iq_gpu_lane_take_result(lane, view) : NULL;
      IQ_TRY(iq_gpu_lane_transfer(
          lane, outputs[i] ? outputs[i]->view.data : lane->buffers[IQ_GPU_PINNED].data + offset,
          lane->buffers[IQ_GPU_ON_DEVICE].data + offset, iq_view_bytes(view)));
    }
  }
  return NULL;
}

// A failure only leaves the shapes without a graph, since other code in the process can cause one.
static void record(const iq_gpu_lane *lane, iq_gpu_shapes *shapes) {
  const iq_gpu_module *module = lane->access.module;
  if (module->begin_graph(lane->stream)) {
    return;
  }
  iq_status *status = launch_each(lane, shapes);
  module->end_graph(lane->stream, &shapes->graph);
  if (status && shapes->graph) {
    module->release_graph(lane->stream, shapes->graph);
    shapes->graph = NULL;
  }
  iq_status_free(status);
}

static iq_status *start(iq_gpu_lane *lane, iq_gpu_shapes *shapes, const iq_run *run) {
  const iq_gpu_module *module = lane->access.module;
  if (shapes->runs >= IQ_GPU_RUNS_BEFORE_GRAPH && !shapes->graph) {
    record(lane, shapes);
    shapes->quickest = 0;
  }
  IQ_TRY(shapes->graph ? iq_gpu_status(module->replay(lane->stream, shapes->graph))
                       : launch_each(lane, shapes));
  IQ_TRY(fetch_large_outputs(lane, shapes, run));
  IQ_TRY(iq_gpu_status(module->mark(lane->stream)));
  shapes->runs++;
  lane->is_working = true;
  return NULL;
}

static iq_status *explain(const iq_graph *graph, const iq_gpu_fault *fault) {
  const iq_node *node = graph->first;
  while (node->id + 1 != fault->step && node->next) {
    node = node->next;
  }
  return iq_node_annotate(iq_index_error(fault->index, fault->size), node);
}

iq_status *iq_gpu_lane_run(iq_gpu_lane *lane, const iq_program *program, const iq_run *run) {
  const iq_graph *graph = program->graph;
  iq_gpu_shapes *shapes = NULL;
  // Kernels cannot be stopped. A request that gave up has left them for this one to wait for.
  IQ_TRY(iq_gpu_lane_await(lane, run->stop, &(int64_t){0}));
  IQ_TRY(iq_stop_error(iq_stop_reason(run->stop)));
  IQ_TRY(iq_gpu_lane_prepare(lane, program, run, &shapes));
  IQ_TRY(iq_gpu_lane_upload(lane, shapes, run));
  *fault_of(lane, shapes) = (iq_gpu_fault){0};
  IQ_TRY(start(lane, shapes, run));
  IQ_TRY(iq_gpu_lane_await(lane, run->stop, &shapes->quickest));
  iq_gpu_staging_let_go(lane->staging, &lane->holds);
  if (fault_of(lane, shapes)->step) {
    return explain(graph, fault_of(lane, shapes));
  }
  for (size_t i = 0; i < graph->output_count; i++) {
    if (!run->outputs[i]) {
      iq_view view = *iq_gpu_output(shapes, i);
      view.data = lane->buffers[IQ_GPU_PINNED].data + *iq_gpu_output_offset(shapes, i);
      IQ_TRY(run->batch ? iq_batch_split(run->batch, i, &view)
                        : iq_tensor_from_view(&view, &run->outputs[i]));
    }
  }
  return NULL;
}
