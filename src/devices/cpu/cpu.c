// The CPU device.
#include <stdlib.h>

#include "devices/cpu/decoder/decoder.h"
#include "devices/cpu/exec/action.h"
#include "devices/cpu/gemm/precision.h"
#include "devices/cpu/gemm/weights.h"
#include "devices/cpu/lower.h"
#include "devices/cpu/padding/padded.h"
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

static iq_status *lower(iq_cpu_program *cpu, const iq_model_options *options) {
  iq_graph *graph = cpu->plan.graph;
  cpu->plan.target = &iq_cpu_target;
  cpu->kernels = iq_kernels_best();
  cpu->precision = iq_cpu_precision(cpu->kernels, options->precision);
  cpu->activation_group = options->activation_group;
  cpu->threads =
      options->threads > 0 ? (int)iq_min(options->threads, iq_pool_size()) : iq_pool_size();
  for (const iq_value *value = graph->newest_value; value; value = value->older) {
    cpu->constant_bytes += value->constant ? iq_view_bytes(&value->view) : 0;
  }
  cpu->packed_uses = iq_arena_allocate(&graph->arena, graph->value_count, sizeof(size_t));
  IQ_TRY(cpu->packed_uses ? iq_program_lower(&cpu->plan) : iq_out_of_memory());
  iq_trim_weights(&cpu->plan);
  cpu->executable.step_count = cpu->plan.step_count;
  return NULL;
}

// The graph has been through the passes, and its nodes are numbered in order.
static iq_status *compile_part(iq_graph *graph, const iq_setup *setup,
                               iq_executable **out_executable) {
  iq_cpu_program *cpu = calloc(1, sizeof *cpu);
  if (!cpu) {
    iq_graph_release(graph);
    return iq_out_of_memory();
  }
  cpu->executable = (iq_executable){&iq_cpu_device, graph->output_count};
  cpu->plan.graph = graph;
  return iq_compile_end(&cpu->executable, lower(cpu, setup->options), out_executable);
}

// Makes the parts of a decoder, or else a copy that leaves behind all that the passes discarded.
static iq_status *prepare(iq_graph *graph, iq_decoder_split *out_split, iq_graph **out_whole) {
  if (!iq_kernels_best()) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "INFERQ_ISA is \"%s\", which is not an instruction set of this build; "
                    "\"%s\" and \"portable\" are",
                    getenv("INFERQ_ISA"), iq_kernels_at(0)->name);
  }
  IQ_TRY(iq_optimize(graph));
  IQ_TRY(iq_cpu_legalize(graph));
  IQ_TRY(iq_decoder_split_make(graph, out_split));
  return out_split->body ? NULL : iq_graph_duplicate(graph, true, out_whole);
}

// Consumes the graph, even on failure.
static iq_status *compile_whole(iq_graph *graph, const iq_setup *setup,
                                iq_executable **out_executable) {
  iq_padding_split split;
  iq_status *status = iq_padding_split_make(graph, &split);
  if (!status && !split.body) {
    return compile_part(graph, setup, out_executable);
  }
  iq_graph_release(graph);
  if (status) {
    iq_padding_split_free(&split);
    return status;
  }
  return iq_padded_compile(&split, setup, compile_part, out_executable);
}

static iq_status *compile(iq_graph *graph, const iq_setup *setup, iq_executable **out_executable) {
  const size_t output_count = graph->output_count;
  iq_decoder_split split = {0};
  iq_graph *whole = NULL;
  iq_status *status = prepare(graph, &split, &whole);
  iq_graph_release(graph);
  if (!status && split.body) {
    return iq_decoder_compile(&split, output_count, setup, compile_part, out_executable);
  }
  iq_decoder_split_free(&split);
  return status || !whole ? status : compile_whole(whole, setup, out_executable);
}

const iq_device iq_cpu_device = {"cpu",
                                 compile,
                                 release,
                                 .run_together = iq_cpu_run,
                                 .lockstep_limit = iq_cpu_lockstep_limit,
                                 .is_light = iq_cpu_is_light};
