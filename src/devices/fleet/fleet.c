#include "devices/fleet/fleet.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "devices/control/staged.h"
#include "devices/provider/kinds.h"
#include "parallel/pool.h"

enum {
  // Hides a latency of seven times the computing.
  ACCELERATOR_LANES = 8,
  ACCELERATOR_BATCH = 32,
  // Where each has a session, and so a copy of the weights, in the machine's own memory.
  MOST_HOST_SESSIONS = 4,
};

static void choose_defaults(iq_spec *spec) {
  iq_provider_kind kind =
      spec->provider ? iq_provider_kind_of(spec)
                     : (iq_provider_kind){.is_on_host = !spec->is_cuda, .overlaps_runs = true};
  int host_lanes =
      (int)iq_min(iq_pool_size(), kind.overlaps_runs ? IQ_MOST_LANES : MOST_HOST_SESSIONS);
  spec->lanes = spec->lanes ? spec->lanes : kind.is_on_host ? host_lanes : ACCELERATOR_LANES;
  spec->batch = spec->batch ? spec->batch : kind.is_on_host ? 1 : ACCELERATOR_BATCH;
  spec->rounds_batches = !kind.is_on_host;
}

static bool is_all_providers(const iq_fleet *fleet) {
  bool answer = true;
  for (size_t i = 0; i < fleet->count; i++) {
    answer = answer && fleet->specs[i].provider;
  }
  return answer;
}

static void release(iq_executable *executable) {
  iq_fleet *fleet = iq_fleet_of(executable);
  for (size_t i = 0; i < IQ_MOST_MEMBERS; i++) {
    iq_executable_release(fleet->members[i]);
  }
  iq_batching_plan_free(&fleet->batcher.plan);
  iq_arena_free(&fleet->arena);
  free(fleet);
}

static iq_status *compile_member(const iq_graph *graph, const iq_setup *setup,
                                 iq_executable **out_member) {
  const iq_spec *spec = setup->spec;
  if (!spec->isolates && !spec->provider) {
    iq_graph *copy = NULL;
    IQ_TRY(iq_graph_duplicate(graph, true, &copy));
    return spec->is_cuda
               ? iq_cuda_device.compile(copy, setup, out_member)
               : iq_compile_in_stages(iq_device_named(spec->name), copy, setup, out_member);
  }
  if (!setup->source) {
    return iq_error(IQ_UNSUPPORTED,
                    "%s: it reads the model's file or bytes, so it cannot take a graph; load the "
                    "model instead of compiling it",
                    spec->text);
  }
  return (spec->isolates ? &iq_isolated_device : &iq_provider_device)
      ->compile(NULL, setup, out_member);
}

// A lone GPU in this process shows how the model is split between it and the CPU.
static bool shows_steps(const iq_fleet *fleet) {
  return fleet->count == 1 && fleet->specs[0].is_cuda && fleet->members[0]->step_count > 0;
}

// A model that fails to compile when it is widened runs as it is.
static iq_status *compile_widened(iq_fleet *fleet, size_t index, const iq_graph *graph,
                                  const iq_setup *setup) {
  iq_spec *spec = &fleet->specs[index];
  iq_status *status = compile_member(fleet->batcher.plan.widened, setup, &fleet->members[index]);
  if (!status) {
    return NULL;
  }
  iq_fleet_decline_batches(fleet, spec, "the widened model does not compile", status);
  iq_status_free(status);
  return compile_member(graph, setup, &fleet->members[index]);
}

static iq_status *compile_members(iq_fleet *fleet, const iq_graph *graph, iq_setup setup) {
  fleet->executable = (iq_executable){&iq_fleet_device, graph->output_count, .step_count = 1};
  IQ_TRY(iq_specs_parse(setup.options->device, &fleet->arena, fleet->specs, &fleet->count));
  for (size_t i = 0; i < fleet->count; i++) {
    choose_defaults(&fleet->specs[i]);
    fleet->joins = fleet->joins || fleet->specs[i].batch > 1;
  }
  if (fleet->joins && !is_all_providers(fleet)) {
    iq_fleet_plan_batches(fleet, setup.signature, graph, NULL);
  }
  for (size_t i = 0; i < fleet->count; i++) {
    setup.spec = &fleet->specs[i];
    IQ_TRY(setup.spec->is_widened && !setup.spec->isolates
               ? compile_widened(fleet, i, graph, &setup)
               : compile_member(graph, &setup, &fleet->members[i]));
  }
  fleet->executable.step_count = shows_steps(fleet) ? fleet->members[0]->step_count : 1;
  iq_graph_release(fleet->batcher.plan.widened);
  fleet->batcher.plan.widened = NULL;
  return NULL;
}

// The graph has no nodes if every member is a provider.
static iq_status *compile(iq_graph *graph, const iq_setup *setup, iq_executable **out_executable) {
  iq_fleet *fleet = calloc(1, sizeof *fleet);
  iq_status *status = fleet ? compile_members(fleet, graph, *setup) : iq_out_of_memory();
  iq_graph_release(graph);
  return iq_compile_end((iq_executable *)fleet, status, out_executable);
}

iq_status *iq_fleet_is_all_providers(const char *devices, bool *out_answer) {
  iq_fleet fleet = {0};
  iq_status *status = iq_specs_parse(devices, &fleet.arena, fleet.specs, &fleet.count);
  *out_answer = is_all_providers(&fleet);
  iq_arena_free(&fleet.arena);
  return status;
}

// To a profile, the whole run is one step, unless the member shows its own.
static iq_status *run_member(iq_executable *executable, iq_run *run) {
  iq_fleet *fleet = iq_fleet_of(executable);
  const iq_spec *spec = &fleet->specs[run->member];
  iq_step_report *const reports = run->reports;
  iq_step_report *report = shows_steps(fleet) ? NULL : reports;
  int64_t start = report ? iq_nanoseconds() : 0;
  run->reports = report ? NULL : reports;
  run->carry = NULL;
  run->destinations = NULL;
  // A lane that computes on this process's pool is a blocking caller.
  bool uses_pool = !spec->isolates && !spec->provider && !spec->is_cuda;
  if (uses_pool) {
    iq_pool_enter();
  }
  iq_executable_run(fleet->members[run->member], &run, 1);
  if (uses_pool) {
    iq_pool_leave();
  }
  if (spec->batch > 1) {
    iq_batcher_learn(&fleet->batcher, run);
  }
  run->reports = reports;
  if (report) {
    *report = (iq_step_report){"device", spec->text, "", IQ_F32,
                               .seconds = (double)(iq_nanoseconds() - start) * 1e-9};
  }
  return run->status;
}

// The member is chosen only later. To the others, the first one's memory is like any other.
static void *lend(iq_executable *executable, size_t bytes) {
  return iq_executable_lend(iq_fleet_of(executable)->members[0], bytes);
}

static void take_back(iq_executable *executable, void *data) {
  iq_executable *first = iq_fleet_of(executable)->members[0];
  first->device->take_back(first, data);
}

const iq_device iq_fleet_device = {"fleet",
                                   compile,
                                   release,
                                   run_member,
                                   .lend = lend,
                                   .take_back = take_back,
                                   .takes_batches = true};
