// A lane's bound shapes, their graphs, and the memory whose addresses those hold.
#include <stdlib.h>

#include "base/memory/buffer.h"
#include "devices/cuda/lane.h"
#include "devices/cuda/steps.h"

enum {
  // Memory grows in steps, so that ever longer inputs seldom cost the graphs.
  LEAST_CAPACITY = 2 << 20,
  STEPS_PER_DOUBLING = 2,
  // It is freed if no run has needed a quarter of it, unless it is this small.
  LEAST_TRIMMED_CAPACITY = 16 << 20,
  MOST_KEPT_RESULT_BYTES = 64 << 20,
  // A batch that needs more is refused, so that later ones are smaller.
  MOST_BATCH_BYTES = 1 << 30,
};

static void drop_graph(const iq_gpu_lane *lane, iq_gpu_shapes *shapes) {
  if (shapes->graph) {
    lane->access.module->release_graph(lane->stream, shapes->graph);
    shapes->graph = NULL;
    iq_buffer_note_burst();
  }
}

static void drop_graphs(iq_gpu_lane *lane) {
  for (size_t i = 0; i < IQ_GPU_KEPT_SHAPES; i++) {
    drop_graph(lane, &lane->kept[i]);
  }
}

static void drop_buffer(iq_gpu_lane *lane, iq_gpu_memory where) {
  if (!lane->buffers[where].data) {
    return;
  }
  drop_graphs(lane);
  lane->access.module->free(lane->access.gpu, where, lane->buffers[where].data);
  lane->buffers[where] = (iq_gpu_buffer){0};
}

static iq_status *reserve(iq_gpu_lane *lane, iq_gpu_memory where, size_t bytes) {
  iq_gpu_buffer *buffer = &lane->buffers[where];
  if (bytes > buffer->capacity) {
    int64_t step = (INT64_C(1) << (63 - __builtin_clzll(bytes))) / STEPS_PER_DOUBLING;
    size_t capacity = (size_t)iq_round_up((int64_t)bytes, iq_max(step, LEAST_CAPACITY));
    void *data = NULL;
    if (where == IQ_GPU_PINNED && bytes > iq_buffer_limit()) {
      return iq_error(IQ_OUT_OF_MEMORY, "no memory for %zu bytes of inputs and outputs", bytes);
    }
    drop_buffer(lane, where);
    IQ_TRY(iq_gpu_status(lane->access.module->allocate(lane->access.gpu, where, capacity, &data)));
    *buffer = (iq_gpu_buffer){data, capacity};
  }
  buffer->peak = bytes > buffer->peak ? bytes : buffer->peak;
  return NULL;
}

static size_t place_next(size_t *end, size_t bytes) {
  size_t start = *end;
  *end = (size_t)iq_round_up((int64_t)(start + bytes), IQ_GPU_ALIGNMENT);
  return start;
}

static void place_outputs(iq_gpu_shapes *shapes, bool large) {
  for (size_t i = 0; i < shapes->binding->program->graph->output_count; i++) {
    size_t bytes = iq_view_bytes(iq_gpu_output(shapes, i));
    if ((bytes >= IQ_GPU_LARGE_OUTPUT_BYTES) == large) {
      *iq_gpu_output_offset(shapes, i) = place_next(&shapes->bytes, bytes);
    }
  }
}

static void place_inputs(iq_gpu_shapes *shapes, bool large) {
  const iq_binding *binding = shapes->binding;
  const iq_graph *graph = binding->program->graph;
  for (size_t i = 0; i < graph->input_count; i++) {
    size_t bytes = iq_view_bytes(iq_view_of(binding, graph->inputs[i].value));
    if ((bytes >= IQ_GPU_LARGE_INPUT_BYTES) == large) {
      binding->bases[IQ_BASE_PORTS + i] = place_next(&shapes->bytes, bytes);
    }
  }
}

static void lay_out(iq_gpu_shapes *shapes) {
  const iq_binding *binding = shapes->binding;
  place_next(&shapes->bytes, iq_gpu_known_bytes(binding));
  place_inputs(shapes, false);
  shapes->fault_offset = place_next(&shapes->bytes, sizeof(iq_gpu_fault));
  place_outputs(shapes, false);
  shapes->small_end = shapes->bytes;
  place_inputs(shapes, true);
  place_outputs(shapes, true);
  binding->bases[IQ_BASE_ARENA] = place_next(&shapes->bytes, binding->arena_bytes);
}

static void drop_binding(iq_gpu_shapes *shapes) {
  if (shapes->binding) {
    iq_binding_close(shapes->binding);
    free(iq_gpu_binding_of(shapes->binding));
    shapes->binding = NULL;
  }
}

static iq_status *bind(const iq_gpu_lane *lane, const iq_program *program, const iq_run *run,
                       iq_gpu_shapes *shapes) {
  drop_graph(lane, shapes);
  *shapes = (iq_gpu_shapes){shapes->binding};
  if (!shapes->binding || shapes->binding->program != program) {
    drop_binding(shapes);
    iq_gpu_binding *fresh = malloc(sizeof *fresh);
    shapes->binding = fresh ? &fresh->plan : NULL;
    if (!fresh || !iq_binding_open(&fresh->plan, program)) {
      drop_binding(shapes);
      return iq_out_of_memory();
    }
  }
  iq_binding_end_run(shapes->binding);
  iq_binding_start(shapes->binding, run->inputs);
  IQ_TRY(iq_binding_bind(shapes->binding, &program->first_segment, run->stop));
  lay_out(shapes);
  return NULL;
}

// Null if they are new. `out_stalest` is then the place for them.
static iq_gpu_shapes *find(iq_gpu_lane *lane, const iq_program *program, const iq_view *inputs,
                           iq_gpu_shapes **out_stalest) {
  *out_stalest = lane->kept;
  for (iq_gpu_shapes *each = lane->kept; each < lane->kept + IQ_GPU_KEPT_SHAPES; each++) {
    if (each->last_run && each->binding->program == program &&
        iq_binding_has_shapes(each->binding, inputs)) {
      return each;
    }
    *out_stalest = each->last_run < (*out_stalest)->last_run ? each : *out_stalest;
  }
  return NULL;
}

iq_status *iq_gpu_lane_prepare(iq_gpu_lane *lane, const iq_program *program, const iq_run *run,
                               iq_gpu_shapes **out_shapes) {
  if (!lane->stream) {
    IQ_TRY(iq_gpu_status(lane->access.module->create_stream(lane->access.gpu, &lane->stream)));
  }
  iq_gpu_shapes *stalest = NULL;
  iq_gpu_shapes *shapes = find(lane, program, run->inputs, &stalest);
  IQ_TRY(shapes ? NULL : bind(lane, program, run, stalest));
  *out_shapes = shapes = shapes ? shapes : stalest;
  shapes->last_run = ++lane->runs;
  if (run->batch && shapes->bytes > MOST_BATCH_BYTES) {
    return iq_error(IQ_OUT_OF_MEMORY, "a batch would need %zu bytes", shapes->bytes);
  }
  IQ_TRY(reserve(lane, IQ_GPU_ON_DEVICE, shapes->bytes));
  return reserve(lane, IQ_GPU_PINNED, shapes->binding->bases[IQ_BASE_ARENA]);
}

static void add_result(const iq_gpu_lane *lane, iq_view view, iq_gpu_result *result) {
  view.data = NULL;
  iq_status_free(iq_tensor_from_view(&view, &result->tensor));
  if (result->tensor &&
      lane->access.module->pin(lane->access.gpu, result->tensor->view.data, iq_view_bytes(&view))) {
    iq_tensor_drop(&result->tensor);
  }
}

// Pinning is slow, so a place that is taken changes hands only through trimming.
iq_tensor *iq_gpu_lane_take_result(iq_gpu_lane *lane, const iq_view *view) {
  iq_gpu_result *found = NULL;
  for (iq_gpu_result *each = lane->results; each < lane->results + IQ_GPU_KEPT_RESULTS; each++) {
    const iq_tensor *kept = each->tensor;
    bool fits = kept && atomic_load(&kept->references) == 1 && kept->view.type == view->type &&
                iq_shape_equal(&kept->view.shape, &view->shape);
    found = fits || (!found && !kept) ? each : found;
  }
  if (found && !found->tensor && iq_view_bytes(view) <= MOST_KEPT_RESULT_BYTES) {
    add_result(lane, *view, found);
  }
  if (!found || !found->tensor) {
    return NULL;
  }
  found->was_used = true;
  return iq_tensor_retain(found->tensor);
}

static void drop_results(iq_gpu_lane *lane, bool spares_used) {
  for (iq_gpu_result *each = lane->results; each < lane->results + IQ_GPU_KEPT_RESULTS; each++) {
    if (each->tensor && !(spares_used && each->was_used)) {
      lane->access.module->unpin(lane->access.gpu, each->tensor->view.data);
      iq_tensor_drop(&each->tensor);
    }
    each->was_used = false;
  }
}

void iq_gpu_lane_trim(iq_gpu_lane *lane) {
  if (!iq_gpu_lane_is_idle(lane)) {
    return;
  }
  drop_results(lane, true);
  for (iq_gpu_memory where = IQ_GPU_ON_DEVICE; where <= IQ_GPU_PINNED; where++) {
    iq_gpu_buffer *buffer = &lane->buffers[where];
    if (buffer->capacity > LEAST_TRIMMED_CAPACITY && buffer->peak < buffer->capacity / 4) {
      drop_buffer(lane, where);
    }
    buffer->peak = 0;
  }
}

void iq_gpu_lane_close(iq_gpu_lane *lane) {
  // Its graphs go before the stream, and its memory after the stream's work.
  drop_graphs(lane);
  lane->access.module->release_stream(lane->stream);
  drop_buffer(lane, IQ_GPU_ON_DEVICE);
  drop_buffer(lane, IQ_GPU_PINNED);
  drop_results(lane, false);
  for (size_t i = 0; i < IQ_GPU_KEPT_SHAPES; i++) {
    drop_binding(&lane->kept[i]);
  }
}
