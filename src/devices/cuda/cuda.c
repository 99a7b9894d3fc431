// The CUDA device, as a member of a fleet.
#include <stdlib.h>

#include "devices/control/staged.h"
#include "devices/cuda/lane.h"
#include "devices/cuda/steps.h"
#include "devices/cuda/weights.h"
#include "devices/fleet/member.h"
#include "passes/passes.h"

#define TRIM_NANOSECONDS INT64_C(5000000000)

typedef struct guarded_lane {
  pthread_mutex_t lock;  // against trimming by another lane's thread
  atomic_bool owes_trim; // it was busy when the others were trimmed
  iq_gpu_lane lane;
} guarded_lane;

typedef struct cuda_device {
  iq_member member;
  const iq_spec *spec;
  iq_gpu_access access;
  iq_program program;
  void *weights;
  _Atomic int64_t next_trim;
  guarded_lane lanes[];
} cuda_device;

// Runs do this, and not a thread of the engine's own, because freeing waits for the GPU.
static void trim_if_due(cuda_device *self) {
  int64_t now = iq_nanoseconds();
  int64_t due = atomic_load_explicit(&self->next_trim, memory_order_relaxed);
  if (now < due ||
      !atomic_compare_exchange_strong(&self->next_trim, &due, now + TRIM_NANOSECONDS)) {
    return;
  }
  for (int i = 0; i < self->spec->lanes; i++) {
    if (pthread_mutex_trylock(&self->lanes[i].lock) == 0) {
      iq_gpu_lane_trim(&self->lanes[i].lane);
      pthread_mutex_unlock(&self->lanes[i].lock);
    } else {
      atomic_store(&self->lanes[i].owes_trim, true);
    }
  }
}

static void run_one(iq_member *member, iq_run *run) {
  cuda_device *self = (cuda_device *)member;
  guarded_lane *own = &self->lanes[run->lane];
  run->status = iq_gpu_check_process();
  if (!run->status) {
    pthread_mutex_lock(&own->lock);
    run->status = iq_gpu_lane_run(&own->lane, run);
    run->has_lost_device =
        iq_status_code(run->status) == IQ_SYSTEM_ERROR && iq_gpu_lane_is_lost(&own->lane);
    if (!run->status && atomic_exchange(&own->owes_trim, false)) {
      iq_gpu_lane_trim(&own->lane);
    }
    pthread_mutex_unlock(&own->lock);
  }
  if (run->has_lost_device) {
    run->status = iq_status_annotate(
        run->status, "the process has lost the GPU, which only \"cuda(isolate=1)\" survives");
  }
  if (run->status) {
    iq_run_drop_outputs(run, self->program.graph->output_count);
  } else {
    trim_if_due(self);
  }
}

// The child of a fork leaves the GPU's objects alone.
static void release(iq_member *member) {
  cuda_device *self = (cuda_device *)member;
  iq_status *inherited = iq_gpu_check_process();
  for (int i = 0; !inherited && self->weights && i < self->spec->lanes; i++) {
    iq_gpu_lane_close(&self->lanes[i].lane);
  }
  if (!inherited && self->weights) {
    self->access.module->free(self->access.gpu, IQ_GPU_ON_DEVICE, self->weights);
  }
  iq_status_free(inherited);
  iq_graph_release(self->program.graph);
  free(self);
}

static iq_status *optimize(iq_graph *graph, iq_graph **out_graph) {
  IQ_TRY(iq_graph_check_types(graph));
  if (iq_graph_needs_stages(graph)) {
    return iq_error(
        IQ_UNSUPPORTED,
        "this device has no control flow, sequences, random numbers or shapes that depend on data");
  }
  IQ_TRY(iq_optimize(graph));
  IQ_TRY(iq_gpu_legalize(graph));
  // The copy numbers the nodes in order.
  return iq_graph_duplicate(graph, true, out_graph);
}

static iq_status *compile(cuda_device *self, const iq_order *order) {
  IQ_TRY(iq_gpu_open(self->spec->library, self->spec->device_id, &self->access));
  for (int i = 0; i < self->spec->lanes; i++) {
    pthread_mutex_init(&self->lanes[i].lock, NULL);
    self->lanes[i].lane.access = self->access;
    self->lanes[i].lane.program = &self->program;
  }
  self->program.target = &iq_gpu_target;
  self->program.precision = order->options->precision;
  iq_graph *copy = NULL;
  IQ_TRY(iq_graph_duplicate(order->graph, true, &copy));
  iq_status *status = optimize(copy, &self->program.graph);
  iq_graph_release(copy);
  IQ_TRY(status);
  IQ_TRY(iq_program_lower(&self->program));
  IQ_TRY(iq_gpu_add_opening(&self->program));
  return iq_gpu_upload_constants(self->access, &self->program, &self->weights);
}

iq_status *iq_cuda_open(const iq_order *order, iq_member **out_member) {
  cuda_device *self = calloc(1, sizeof *self + (size_t)order->spec->lanes * sizeof(guarded_lane));
  if (!self) {
    return iq_out_of_memory();
  }
  self->member = (iq_member){run_one, release};
  self->spec = order->spec;
  iq_status *status = compile(self, order);
  if (status) {
    release(&self->member);
    return iq_status_annotate(status, "%s", order->spec->name);
  }
  *out_member = &self->member;
  return NULL;
}
