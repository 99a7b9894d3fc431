// The CUDA device, as a member of a fleet. It owns the lanes, and each plain part of the model owns
// its plan and its weights.
#include <stdlib.h>

#include "base/os/clock.h"
#include "base/os/thread.h"
#include "devices/control/split.h"
#include "devices/cuda/lane.h"
#include "devices/cuda/recover.h"
#include "devices/cuda/steps.h"
#include "devices/fleet/spec.h"
#include "passes/passes.h"

#define TRIM_NANOSECONDS INT64_C(5000000000)

typedef struct guarded_lane {
  iq_mutex lock;         // against trimming by another lane's thread
  atomic_bool owes_trim; // it was busy when the others were trimmed
  iq_gpu_lane lane;
} guarded_lane;

typedef struct iq_gpu_model {
  iq_executable executable;
  const iq_spec *spec;
  iq_gpu_access access;
  iq_executable *parts; // on the GPU and on the CPU, and the control flow between them
  iq_gpu_staging staging;
  _Atomic int64_t next_trim;
  guarded_lane lanes[];
} iq_gpu_model;

// The child of a fork leaves the GPU's objects alone.
static bool is_own_process(void) {
  iq_status *inherited = iq_gpu_check_process();
  bool is_own = !inherited;
  iq_status_free(inherited);
  return is_own;
}

// ---- Parts ----

static iq_status *run_part(iq_executable *executable, iq_run *run) {
  iq_gpu_program *part = (iq_gpu_program *)executable;
  return iq_gpu_lane_run(&part->model->lanes[run->lane].lane, &part->plan, run);
}

static void release_part(iq_executable *executable) {
  iq_gpu_program *part = (iq_gpu_program *)executable;
  if (part->weights && is_own_process()) {
    part->model->access.module->free(part->model->access.gpu, IQ_GPU_ON_DEVICE, part->weights);
  }
  iq_graph_release(part->plan.graph);
  free(part);
}

static iq_status *optimize(iq_graph *graph, iq_graph **out_graph) {
  IQ_TRY(iq_optimize(graph));
  IQ_TRY(iq_gpu_legalize(graph));
  // The copy numbers the nodes in order.
  return iq_graph_duplicate(graph, true, out_graph);
}

static const iq_device part_device;

// Binding reads the elements of an early input, which a batch has not joined yet.
static const iq_device keyed_part_device = {"cuda", .release = release_part, .run = run_part};

static bool has_early_input(const iq_program *plan) {
  bool has = false;
  for (size_t i = 0; i < plan->graph->input_count; i++) {
    has = has || iq_plan_of(plan, plan->graph->inputs[i].value)->is_early;
  }
  return has;
}

static iq_status *compile_part(iq_graph *graph, const iq_setup *setup,
                               iq_executable **out_executable) {
  iq_gpu_program *part = malloc(sizeof *part);
  if (!part) {
    iq_graph_release(graph);
    return iq_out_of_memory();
  }
  const iq_precision asked = setup->options->precision;
  *part = (iq_gpu_program){{&part_device, graph->output_count},
                           {&iq_gpu_target, graph, .keys_on_inputs = true},
                           asked == IQ_PRECISION_I16 ? IQ_PRECISION_F16 : asked,
                           .model = setup->context};
  iq_status *status = iq_program_lower(&part->plan);
  if (!status && has_early_input(&part->plan)) {
    part->executable.device = &keyed_part_device;
  }
  status =
      status ? status : iq_gpu_upload_constants(part->model->access, &part->plan, &part->weights);
  return iq_compile_end(&part->executable, status, out_executable);
}

static const iq_device part_device = {"cuda", compile_part, release_part, run_part,
                                      .takes_batches = true};

static iq_status *recover(iq_executable *executable, const iq_stop *stop, iq_graph **out_graph) {
  const iq_gpu_program *part = (const iq_gpu_program *)executable;
  return iq_gpu_recover_graph(part->model->access, &part->plan, stop, out_graph);
}

static const iq_accelerator accelerator = {&part_device, &iq_gpu_target, IQ_GPU_MOST_ELEMENTS,
                                           optimize, recover};

// ---- The whole ----

// Runs do this, and not a thread of the engine's own, because freeing waits for the GPU.
static void trim_if_due(iq_gpu_model *self) {
  int64_t now = iq_nanoseconds();
  int64_t due = atomic_load_explicit(&self->next_trim, memory_order_relaxed);
  if (now < due ||
      !atomic_compare_exchange_strong(&self->next_trim, &due, now + TRIM_NANOSECONDS)) {
    return;
  }
  for (int i = 0; i < self->spec->lanes; i++) {
    if (iq_mutex_try_lock(&self->lanes[i].lock)) {
      iq_gpu_lane_trim(&self->lanes[i].lane);
      iq_mutex_unlock(&self->lanes[i].lock);
    } else {
      atomic_store(&self->lanes[i].owes_trim, true);
    }
  }
  iq_gpu_staging_trim(&self->staging);
}

static iq_status *run_on_lane(iq_executable *executable, iq_run *run) {
  iq_gpu_model *self = (iq_gpu_model *)executable;
  guarded_lane *own = &self->lanes[run->lane];
  IQ_TRY(iq_gpu_check_process());
  iq_mutex_lock(&own->lock);
  iq_executable_run(self->parts, &run, 1);
  run->has_lost_device =
      iq_status_code(run->status) == IQ_SYSTEM_ERROR && iq_gpu_lane_is_lost(&own->lane);
  if (!run->status && atomic_exchange(&own->owes_trim, false)) {
    iq_gpu_lane_trim(&own->lane);
  }
  iq_mutex_unlock(&own->lock);
  if (run->has_lost_device) {
    return iq_status_annotate(
        run->status, "the process has lost the GPU, which only \"cuda(isolate=1)\" survives");
  }
  if (!run->status) {
    trim_if_due(self);
    iq_gpu_staging_grow(&self->staging);
  }
  return run->status;
}

static void *lend(iq_executable *executable, size_t bytes) {
  return is_own_process() ? iq_gpu_staging_lend(&((iq_gpu_model *)executable)->staging, bytes)
                          : NULL;
}

static void take_back(iq_executable *executable, void *data) {
  if (is_own_process()) {
    iq_gpu_staging_take_back(&((iq_gpu_model *)executable)->staging, data);
  }
}

// The lanes go first, since work that was given up may still read the weights.
static void release(iq_executable *executable) {
  iq_gpu_model *self = (iq_gpu_model *)executable;
  for (int i = 0; self->parts && i < self->spec->lanes && is_own_process(); i++) {
    iq_gpu_lane_close(&self->lanes[i].lane);
  }
  if (is_own_process()) {
    iq_gpu_staging_close(&self->staging);
  }
  iq_executable_release(self->parts);
  free(self);
}

static iq_status *open_lanes(iq_gpu_model *self, const iq_setup *setup) {
  self->executable = (iq_executable){&iq_cuda_device, setup->signature->output_count};
  self->spec = setup->spec;
  IQ_TRY(iq_gpu_open(self->spec->library, self->spec->device_id, &self->access));
  self->staging.access = self->access;
  for (int i = 0; i < self->spec->lanes; i++) {
    self->lanes[i].lock = (iq_mutex){0};
    self->lanes[i].lane.access = self->access;
    self->lanes[i].lane.staging = &self->staging;
  }
  return NULL;
}

static iq_status *compile(iq_graph *graph, const iq_setup *setup, iq_executable **out_executable) {
  iq_gpu_model *self = calloc(1, sizeof *self + (size_t)setup->spec->lanes * sizeof(guarded_lane));
  iq_status *status = self ? open_lanes(self, setup) : iq_out_of_memory();
  if (status || !self) {
    iq_graph_release(graph);
  } else {
    iq_setup for_parts = *setup;
    for_parts.context = self;
    status = iq_compile_split(&accelerator, graph, &for_parts, &self->parts);
    self->executable.step_count = status ? 0 : self->parts->step_count;
  }
  return iq_compile_end((iq_executable *)self, iq_status_annotate(status, "%s", setup->spec->name),
                        out_executable);
}

const iq_device iq_cuda_device = {"cuda",
                                  compile,
                                  release,
                                  run_on_lane,
                                  .lend = lend,
                                  .take_back = take_back,
                                  .takes_batches = true};
