// The CPU device.
#include <stdlib.h>

#include "devices/cpu/exec/action.h"
#include "devices/cpu/exec/run.h"
#include "devices/cpu/gemm/precision.h"
#include "devices/cpu/gemm/weights.h"
#include "devices/cpu/lower.h"
#include "parallel/parallel.h"
#include "passes/passes.h"

static void release(iq_program *program) {
  if (!program) {
    return;
  }
  for (iq_binding *binding = atomic_load(&iq_cpu_of(program)->bindings); binding;) {
    iq_binding *older = binding->older;
    iq_binding_free(binding);
    binding = older;
  }
  iq_free_weights(program);
  iq_graph_release(program->graph);
  free(program);
}

static iq_status *prepare(iq_program *program, iq_graph *graph, const iq_model_options *options) {
  if (!program) {
    return iq_out_of_memory();
  }
  program->target = &iq_cpu_target;
  iq_cpu_of(program)->kernels = iq_kernels_best();
  if (!iq_kernels_of(program)) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "INFERQ_ISA is \"%s\", which is not an instruction set of this build; "
                    "\"%s\" and \"portable\" are",
                    getenv("INFERQ_ISA"), iq_kernels_at(0)->name);
  }
  program->precision = iq_cpu_precision(iq_kernels_of(program), options->precision);
  iq_cpu_of(program)->threads =
      options->threads > 0 ? (int)iq_min(options->threads, iq_pool_size()) : iq_pool_size();
  IQ_TRY(iq_optimize(graph));
  IQ_TRY(iq_respell(graph));
  IQ_TRY(iq_make_activations_unsigned(graph));
  // The copy numbers the nodes in order, and leaves behind all that the passes discarded.
  return iq_graph_duplicate(graph, true, &program->graph);
}

static iq_status *compile(iq_graph *graph, const iq_model_options *options,
                          iq_program **out_program) {
  iq_program *program = calloc(1, sizeof(iq_cpu_program));
  iq_status *status = prepare(program, graph, options);
  iq_graph_release(graph);
  status = status ? status : iq_program_lower(program);
  if (status) {
    release(program);
    return status;
  }
  iq_trim_weights(program);
  *out_program = program;
  return NULL;
}

static size_t step_count(const iq_program *program) {
  return program->step_count;
}

const iq_device iq_cpu_device = {"cpu",          compile,   release, iq_program_lockstep_limit,
                                 iq_program_run, step_count};
