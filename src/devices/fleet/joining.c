// Decides, at load, which members of a fleet join requests.
#include "devices/fleet/fleet.h"

void iq_fleet_decline_batches(iq_fleet *fleet, iq_spec *spec, const char *obstacle,
                              const iq_status *cause) {
  const char *longer =
      cause ? iq_arena_format(&fleet->arena, "%s: %s", obstacle, iq_status_message(cause)) : NULL;
  if (spec->batch > 1) {
    spec->batch_obstacle = longer ? longer : obstacle;
    spec->batch = 1;
    spec->is_widened = false;
  }
  fleet->joins = false;
  for (size_t i = 0; i < fleet->count; i++) {
    fleet->joins = fleet->joins || fleet->specs[i].batch > 1;
  }
}

static const char *name_of(const iq_port *port) {
  return port->name_count ? port->names[0] : "";
}

static bool are_same_ports(const iq_port *a, const iq_port *b, size_t count) {
  bool same = true;
  for (size_t i = 0; same && i < count; i++) {
    same = strcmp(name_of(&a[i]), name_of(&b[i])) == 0 &&
           a[i].value->view.type == b[i].value->view.type;
  }
  return same;
}

// A provider's signature comes from another reading of the file.
static bool has_signature(const iq_graph *graph, const iq_graph *signature) {
  return graph->input_count == signature->input_count &&
         graph->output_count == signature->output_count &&
         are_same_ports(graph->inputs, signature->inputs, graph->input_count) &&
         are_same_ports(graph->outputs, signature->outputs, graph->output_count);
}

static void decline_all(iq_fleet *fleet, const char *obstacle, const iq_status *cause) {
  for (size_t i = 0; i < fleet->count; i++) {
    iq_fleet_decline_batches(fleet, &fleet->specs[i], obstacle, cause);
  }
}

void iq_fleet_plan_batches(iq_fleet *fleet, const iq_graph *signature, const iq_graph *graph,
                           const iq_status *failure) {
  if (!graph || !has_signature(graph, signature)) {
    decline_all(fleet, "inferq cannot read the model's nodes", failure);
    return;
  }
  bool may_widen = false;
  for (size_t i = 0; i < fleet->count; i++) {
    may_widen = may_widen || (fleet->specs[i].is_cuda && fleet->specs[i].batch > 1);
  }
  iq_batching_plan *plan = &fleet->batcher.plan;
  iq_status *status = iq_batching_plan_make(graph, may_widen, plan);
  if (status || plan->obstacle) {
    decline_all(fleet, status ? "the proof did not finish" : plan->obstacle, status);
  }
  iq_status_free(status);
  for (iq_spec *spec = fleet->specs; plan->widened && spec < fleet->specs + fleet->count; spec++) {
    spec->is_widened = spec->batch > 1;
    if (!spec->is_cuda) {
      iq_fleet_decline_batches(fleet, spec, "the model has a fixed batch of 1", NULL);
    }
  }
}
