// What one request in flight has to itself: a stream, memory on both sides, and the shapes that it
// has run, each with its launches and its CUDA graph. One thread uses a lane at a time. The parts
// of a model with control flow share it.
#pragma once

#include "devices/cuda/staging.h"
#include "devices/device.h"
#include "devices/plan/binding.h"

enum {
  IQ_GPU_KEPT_SHAPES = 128,     // every length of a short text
  IQ_GPU_RUNS_BEFORE_GRAPH = 3, // making one costs as much as launching that often
  IQ_GPU_KEPT_RESULTS = 4,
  // From here on a tensor has pages of its own, and copying it costs more than the bus does.
  IQ_GPU_LARGE_OUTPUT_BYTES = 2 << 20,
};

// The GPU's memory holds, in order: what binding knows, the small inputs, the fault, the small
// outputs, the large inputs and outputs, and the arena. Pinned memory mirrors all but the arena.
// Large tensors travel one by one, and the rest in one copy each way. The binding's bases are
// offsets.
typedef struct iq_gpu_shapes {
  iq_binding *binding; // within an iq_gpu_binding
  uint64_t last_run;   // 0 while it is not bound
  size_t fault_offset;
  size_t small_end;
  size_t bytes;
  uint64_t runs;
  int64_t quickest; // the nanoseconds that its work has taken at least; 0 if not known
  iq_gpu_graph *graph;
} iq_gpu_shapes;

typedef struct iq_gpu_buffer {
  char *data;
  size_t capacity;
  size_t peak; // since the last trim
} iq_gpu_buffer;

// A pinned tensor that is handed out as a result, and again whenever its caller has released it.
typedef struct iq_gpu_result {
  iq_tensor *tensor;
  bool was_used; // since the last trim
} iq_gpu_result;

// It is zeroed at first, but for the first two fields.
typedef struct iq_gpu_lane {
  iq_gpu_access access;
  iq_gpu_staging *staging; // the model's
  iq_gpu_holds holds;      // until a run has seen the stream's work end
  iq_gpu_stream *stream;
  iq_gpu_buffer buffers[2]; // by iq_gpu_memory
  iq_gpu_result results[IQ_GPU_KEPT_RESULTS];
  bool is_working; // for a request that may have been given up since
  uint64_t runs;
  iq_gpu_shapes kept[IQ_GPU_KEPT_SHAPES];
} iq_gpu_lane;

static inline const iq_view *iq_gpu_output(const iq_gpu_shapes *shapes, size_t index) {
  return iq_view_of(shapes->binding, shapes->binding->program->graph->outputs[index].value);
}

static inline uintptr_t *iq_gpu_output_offset(const iq_gpu_shapes *shapes, size_t index) {
  return &shapes->binding
              ->bases[IQ_BASE_PORTS + shapes->binding->program->graph->input_count + index];
}

// ---- lane.c: running ----

iq_status *iq_gpu_lane_run(iq_gpu_lane *lane, const iq_program *program, const iq_run *run);

// Queues a copy between pinned memory and the GPU's.
iq_status *iq_gpu_lane_transfer(const iq_gpu_lane *lane, void *to, void *from, size_t bytes);

// ---- upload.c: the inputs ----

// Queues the large inputs, and puts the rest where the launches will take them from.
iq_status *iq_gpu_lane_upload(iq_gpu_lane *lane, const iq_gpu_shapes *shapes, const iq_run *run);

// ---- wait.c: waiting for the GPU ----

// Until the lane's work has ended or the request gives up. `quickest` is as in iq_gpu_shapes.
iq_status *iq_gpu_lane_await(iq_gpu_lane *lane, const iq_stop *stop, int64_t *quickest);

bool iq_gpu_lane_is_idle(const iq_gpu_lane *lane);

// Whether an error has spoiled the process's CUDA context.
bool iq_gpu_lane_is_lost(const iq_gpu_lane *lane);

// ---- kept.c: what it keeps between runs ----

// Finds or binds these shapes, and sees to the stream and the memory that they need.
iq_status *iq_gpu_lane_prepare(iq_gpu_lane *lane, const iq_program *program, const iq_run *run,
                               iq_gpu_shapes **out_shapes);

// A new reference to a tensor like the view that the GPU can write to. Null if none is free.
iq_tensor *iq_gpu_lane_take_result(iq_gpu_lane *lane, const iq_view *view);

// Frees memory of which little has been used since the last call.
void iq_gpu_lane_trim(iq_gpu_lane *lane);

// Waits for work that was given up.
void iq_gpu_lane_close(iq_gpu_lane *lane);
