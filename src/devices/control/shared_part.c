#include "devices/control/shared_part.h"

#include <stdlib.h>

#include "base/os/clock.h"
#include "base/os/thread.h"
#include "devices/fleet/spec.h"
#include "parallel/pool.h"

// ---- On the CPU ----

typedef struct host_part {
  iq_executable executable;
  iq_executable *inner;
} host_part;

static iq_status *run_on_host(iq_executable *executable, iq_run *run) {
  iq_pool_enter();
  iq_executable_run(((host_part *)executable)->inner, &run, 1);
  iq_pool_leave();
  // The watchdog must not blame this part for the next one's time.
  iq_run_publish_step(run, NULL);
  return run->status;
}

static void release_host_part(iq_executable *executable) {
  iq_executable_release(((host_part *)executable)->inner);
  free(executable);
}

iq_status *iq_host_part_compile(iq_graph *graph, const iq_model_options *options,
                                iq_executable **out_executable) {
  static const iq_device device = {"host part", .release = release_host_part, .run = run_on_host};
  iq_executable *inner = NULL;
  IQ_TRY(iq_cpu_device.compile(graph, &(iq_setup){options}, &inner));
  host_part *part = malloc(sizeof *part);
  if (!part) {
    iq_executable_release(inner);
    return iq_out_of_memory();
  }
  *part = (host_part){{&device, inner->output_count, inner->step_count}, inner};
  *out_executable = &part->executable;
  return NULL;
}

// ---- On the accelerator ----

typedef struct accelerated_part {
  iq_executable executable;
  const iq_accelerator *accelerator;
  const iq_spec *spec;
  iq_executable *inner;
  iq_model_options options;

  // These are made for the first run that is refused, so that until then the host keeps no weights.
  iq_mutex lock;
  iq_executable *substitute;
  iq_status *first_refusal;
} accelerated_part;

// Consumes the refusal.
static iq_status *provide_substitute(accelerated_part *part, const iq_stop *stop,
                                     iq_status *refusal) {
  iq_status *status = NULL;
  iq_mutex_lock(&part->lock);
  if (!part->substitute) {
    iq_graph *graph = NULL;
    status = part->accelerator->recover(part->inner, stop, &graph);
    status = status ? status : iq_host_part_compile(graph, &part->options, &part->substitute);
  }
  if (!status && !part->first_refusal) {
    part->first_refusal = refusal;
  } else {
    iq_status_free(refusal);
  }
  iq_mutex_unlock(&part->lock);
  return status;
}

static iq_status *run_accelerated(iq_executable *executable, iq_run *run) {
  accelerated_part *part = (accelerated_part *)executable;
  iq_step_report *report = run->reports;
  iq_step_report step = {"device", part->spec->text, "", IQ_F32};
  int64_t start = report ? iq_nanoseconds() : 0;
  run->reports = NULL;
  iq_executable_run(part->inner, &run, 1);
  if (iq_status_code(run->status) == IQ_UNSUPPORTED && part->spec->fallback != IQ_FALLBACK_NEVER) {
    run->status = provide_substitute(part, run->stop, run->status);
    if (!run->status) {
      step = (iq_step_report){"substitute", "", iq_status_message(part->first_refusal), IQ_F32};
      iq_executable_run(part->substitute, &run, 1);
    }
  }
  run->reports = report;
  if (report) {
    *report = step;
    report->seconds = (double)(iq_nanoseconds() - start) * 1e-9;
  }
  return run->status;
}

static void release_accelerated_part(iq_executable *executable) {
  accelerated_part *part = (accelerated_part *)executable;
  iq_executable_release(part->inner);
  iq_executable_release(part->substitute);
  iq_status_free(part->first_refusal);
  free(part);
}

iq_status *iq_accelerated_part_compile(const iq_accelerator *accelerator, iq_graph *graph,
                                       const iq_setup *setup, iq_executable **out_executable) {
  static const iq_device device = {"accelerated part", .release = release_accelerated_part,
                                   .run = run_accelerated, .takes_batches = true};
  accelerated_part *part = malloc(sizeof *part);
  if (!part) {
    iq_graph_release(graph);
    return iq_out_of_memory();
  }
  *part = (accelerated_part){{&device, graph->output_count, .step_count = 1},
                             accelerator,
                             setup->spec,
                             .options = *setup->options};
  part->options.device = NULL;
  return iq_compile_end(&part->executable, accelerator->device->compile(graph, setup, &part->inner),
                        out_executable);
}
