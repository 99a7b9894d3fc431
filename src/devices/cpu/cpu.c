// The CPU device.
#include <stdlib.h>

#include "devices/cpu/exec/action.h"
#include "devices/cpu/gemm/precision.h"
#include "devices/cpu/gemm/weights.h"
#include "devices/cpu/lower.h"
#include "parallel/parallel.h"
#include "passes/passes.h"

void iq_constant_packed(iq_program *program, iq_value *value) {
  if (value->constant && value->port_count == 0 &&
      ++iq_cpu_of(program)->packed_uses[value->id] == value->use_count) {
    iq_tensor_drop(&value->constant);
    value->view.data = NULL;
  }
}

static void release(iq_executable *executable) {
  iq_cpu_program *cpu = (iq_cpu_program *)executable;
  for (iq_cpu_binding *binding = atomic_load(&cpu->bindings); binding;) {
    iq_cpu_binding *older = binding->older;
    iq_binding_close(&binding->plan);
    free(binding);
    binding = older;
  }
  iq_free_weights(&cpu->plan);
  iq_graph_release(cpu->plan.graph);
  free(cpu);
}

static iq_status *prepare(iq_program *program, iq_graph *graph, const iq_model_options *options) {
  iq_cpu_of(program)->executable = (iq_executable){&iq_cpu_device, graph->output_count};
  program->target = &iq_cpu_target;
  iq_cpu_of(program)->kernels = iq_kernels_best();
  if (!iq_kernels_of(program)) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "INFERQ_ISA is \"%s\", which is not an instruction set of this build; "
                    "\"%s\" and \"portable\" are",
                    getenv("INFERQ_ISA"), iq_kernels_at(0)->name);
  }
  iq_cpu_of(program)->precision = iq_cpu_precision(iq_kernels_of(program), options->precision);
  iq_cpu_of(program)->threads =
      options->threads > 0 ? (int)iq_min(options->threads, iq_pool_size()) : iq_pool_size();
  IQ_TRY(iq_optimize(graph));
  IQ_TRY(iq_cpu_legalize(graph));
  // The copy numbers the nodes in order, and leaves behind all that the passes discarded.
  return iq_graph_duplicate(graph, true, &program->graph);
}

static iq_status *lower(iq_cpu_program *cpu) {
  iq_graph *graph = cpu->plan.graph;
  for (const iq_value *value = graph->newest_value; value; value = value->older) {
    cpu->constant_bytes += value->constant ? iq_view_bytes(&value->view) : 0;
  }
  cpu->packed_uses = iq_arena_allocate(&graph->arena, graph->value_count, sizeof(size_t));
  IQ_TRY(cpu->packed_uses ? iq_program_lower(&cpu->plan) : iq_out_of_memory());
  iq_trim_weights(&cpu->plan);
  cpu->executable.step_count = cpu->plan.step_count;
  return NULL;
}

static iq_status *compile(iq_graph *graph, const iq_setup *setup, iq_executable **out_executable) {
  iq_cpu_program *cpu = calloc(1, sizeof *cpu);
  iq_status *status = cpu ? prepare(&cpu->plan, graph, setup->options) : iq_out_of_memory();
  iq_graph_release(graph);
  status = status || !cpu ? status : lower(cpu);
  return iq_compile_end((iq_executable *)cpu, status, out_executable);
}

const iq_device iq_cpu_device = {"cpu", compile, release, .run_together = iq_cpu_run,
                                 .lockstep_limit = iq_cpu_lockstep_limit};
