#include "devices/fleet/fleet.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "devices/provider/kinds.h"
#include "parallel/parallel.h"

enum {
  // Hides a latency of seven times the computing.
  ACCELERATOR_LANES = 8,
  // Where each has a session, and so a copy of the weights, in the machine's own memory.
  MOST_HOST_SESSIONS = 4,
};

static int automatic_lanes(const iq_spec *spec) {
  iq_provider_kind kind =
      spec->provider ? iq_provider_kind_of(spec)
                     : (iq_provider_kind){.is_on_host = !spec->is_cuda, .overlaps_runs = true};
  if (!kind.is_on_host) {
    return ACCELERATOR_LANES;
  }
  return (int)iq_min(iq_pool_size(), kind.overlaps_runs ? IQ_MOST_LANES : MOST_HOST_SESSIONS);
}

static void release(iq_program *program) {
  iq_fleet *fleet = iq_fleet_of(program);
  for (size_t i = 0; i < IQ_MOST_MEMBERS && fleet->members[i]; i++) {
    fleet->members[i]->release(fleet->members[i]);
  }
  iq_arena_free(&fleet->arena);
  free(fleet);
}

static iq_status *open_members(iq_fleet *fleet, iq_order order) {
  IQ_TRY(iq_specs_parse(order.options->device, &fleet->arena, fleet->specs, &fleet->count));
  for (size_t i = 0; i < fleet->count; i++) {
    iq_spec *spec = &fleet->specs[i];
    if (!order.source && (spec->isolates || spec->provider)) {
      return iq_error(IQ_UNSUPPORTED,
                      "%s: it reads the model's file or bytes, so it cannot take a graph; load the "
                      "model instead of compiling it",
                      spec->text);
    }
    spec->lanes = spec->lanes ? spec->lanes : automatic_lanes(spec);
    order.spec = spec;
    iq_member_open *open = spec->isolates   ? iq_isolated_open
                           : spec->provider ? iq_provider_open
                           : spec->is_cuda  ? iq_cuda_open
                                            : iq_engine_open;
    IQ_TRY(open(&order, &fleet->members[i]));
  }
  return NULL;
}

iq_status *iq_fleet_open(iq_order order, iq_program **out_program) {
  iq_fleet *fleet = calloc(1, sizeof *fleet);
  if (!fleet) {
    return iq_out_of_memory();
  }
  iq_status *status = open_members(fleet, order);
  if (status) {
    release((iq_program *)fleet);
    return status;
  }
  *out_program = (iq_program *)fleet;
  return NULL;
}

iq_status *iq_fleet_is_all_providers(const char *devices, bool *out_answer) {
  iq_fleet fleet = {0};
  iq_status *status = iq_specs_parse(devices, &fleet.arena, fleet.specs, &fleet.count);
  *out_answer = true;
  for (size_t i = 0; i < fleet.count; i++) {
    *out_answer = *out_answer && fleet.specs[i].provider;
  }
  iq_arena_free(&fleet.arena);
  return status;
}

static size_t lockstep_limit(const iq_program *program, const iq_view *inputs) {
  (void)program, (void)inputs;
  return 1;
}

// To a profile, the whole run is one step.
static void run_all(iq_program *program, iq_run *const *runs, size_t count) {
  const iq_fleet *fleet = iq_fleet_of(program);
  for (size_t i = 0; i < count; i++) {
    iq_run *run = runs[i];
    iq_step_report *report = run->reports;
    int64_t start = report ? iq_nanoseconds() : 0;
    run->reports = NULL;
    fleet->members[run->member]->run(fleet->members[run->member], run);
    if (report) {
      *report = (iq_step_report){"device", fleet->specs[run->member].text, "", IQ_F32,
                                 .seconds = (double)(iq_nanoseconds() - start) * 1e-9};
    }
  }
}

static size_t step_count(const iq_program *program) {
  (void)program;
  return 1;
}

const iq_device iq_fleet_device = {"fleet", NULL, release, lockstep_limit, run_all, step_count};
