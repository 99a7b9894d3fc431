// Compiles each plain graph of a model as it is placed, and keeps the account of the split.
#include "devices/control/split.h"

#include <stdlib.h>

#include "devices/control/place.h"
#include "devices/control/shared_part.h"
#include "devices/fleet/spec.h"
#include "ops/infer.h"

typedef struct split_model {
  iq_executable executable;
  iq_executable *parts;
  iq_arena arena;
  iq_step_report *account; // the steps that describe the split, of which the first sums it up
  size_t account_count;
} split_model;

// The context of the devices in this file.
typedef struct splitter {
  const iq_accelerator *accelerator;
  const iq_setup *setup; // the accelerator's
  split_model *model;
  bool has_control_flow;
  size_t accelerated_parts;
  size_t host_parts;
} splitter;

// ---- The account ----

static iq_status *add_to_account(split_model *model, const char *kind, const char *name,
                                 const char *note) {
  iq_step_report *steps =
      iq_arena_grow(&model->arena, model->account, model->account_count, sizeof *steps);
  name = iq_arena_string(&model->arena, name);
  IQ_TRY_ALLOCATION(steps && name && note);
  model->account = steps;
  steps[model->account_count++] = (iq_step_report){kind, name, note, IQ_F32};
  return NULL;
}

// Null if memory is short.
static const char *explain(iq_arena *arena, const iq_node *node, iq_verdict verdict) {
  if (verdict == IQ_NODE_TRIVIAL) {
    return "too little work to repay the copies to the GPU and back";
  }
  if (verdict == IQ_NODE_OVERSIZED) {
    return "a tensor has more elements than the GPU's kernels count";
  }
  const iq_value *typical = iq_node_input(node, 0) ? node->inputs[0] : node->outputs[0];
  return iq_arena_format(arena, "the GPU lacks %s on %s, or this form of it", node->op->name,
                         iq_type_name(typical->view.type));
}

static iq_status *account_for_node(const splitter *state, const iq_node *node, iq_verdict verdict) {
  const char *reason = explain(&state->model->arena, node, verdict);
  if (reason && state->setup->spec->fallback == IQ_FALLBACK_NEVER) {
    return iq_node_annotate(
        iq_error(IQ_UNSUPPORTED, "%s, and fallback=never keeps it off the CPU", reason), node);
  }
  return add_to_account(state->model, "fallback", node->name, reason);
}

static iq_status *sum_up(const splitter *state) {
  split_model *model = state->model;
  if (state->accelerated_parts == 1 && state->host_parts == 0) {
    model->account_count = 0;
    return NULL;
  }
  model->account->name = iq_arena_format(
      &model->arena, "%zu %s on the GPU and %zu on the CPU", state->accelerated_parts,
      state->accelerated_parts == 1 ? "part" : "parts", state->host_parts);
  return model->account->name ? NULL : iq_out_of_memory();
}

// ---- Parts ----

static iq_status *compile_on_host(iq_graph *graph, const iq_setup *setup,
                                  iq_executable **out_executable) {
  IQ_TRY(iq_host_part_compile(graph, setup->options, out_executable));
  ((splitter *)setup->context)->host_parts++;
  return NULL;
}

// Takes a graph to the CPU if that may run what the accelerator has refused. Consumes both.
static iq_status *fall_back(iq_status *refusal, iq_graph *graph, const iq_setup *setup,
                            iq_executable **out_executable) {
  const splitter *state = setup->context;
  iq_code code = iq_status_code(refusal);
  // A decomposition calls an operand invalid if it needs a rank that is unknown.
  bool may = (code == IQ_UNSUPPORTED || code == IQ_INVALID_ARGUMENT) &&
             state->setup->spec->fallback != IQ_FALLBACK_NEVER;
  if (may) {
    const char *reason = iq_arena_string(&state->model->arena, iq_status_message(refusal));
    iq_status_free(refusal);
    refusal =
        add_to_account(state->model, "fallback", graph->first ? graph->first->name : "", reason);
  }
  if (refusal) {
    iq_graph_release(graph);
    return refusal;
  }
  return compile_on_host(graph, setup, out_executable);
}

static iq_status *compile_accelerated(iq_graph *graph, const iq_setup *setup,
                                      iq_executable **out_executable) {
  splitter *state = setup->context;
  iq_graph *numbered = NULL;
  iq_status *status = iq_graph_duplicate(graph, true, &numbered);
  status = status ? status
                  : iq_accelerated_part_compile(state->accelerator, numbered, state->setup,
                                                out_executable);
  if (status) {
    return fall_back(status, graph, setup, out_executable);
  }
  state->accelerated_parts++;
  iq_graph_release(graph);
  return NULL;
}

// ---- Plain graphs ----

typedef enum outcome {
  ALL_ACCELERATED,
  ALL_ON_HOST,
  SHARED,
} outcome;

// A model that the accelerator runs in one part goes there, however little it does.
static iq_status *place(const splitter *state, iq_graph *graph, iq_arena *arena,
                        iq_placement *placement, outcome *out_outcome) {
  IQ_TRY(iq_place_nodes(state->accelerator, graph, arena, placement));
  bool weighs = state->setup->spec->fallback == IQ_FALLBACK_AUTO &&
                (state->has_control_flow || placement->part_count > 1);
  IQ_TRY(weighs ? iq_place_trivial_parts(graph, arena, placement) : NULL);
  bool needs_host = false;
  bool has_accelerated = false;
  IQ_FOR_EACH_NODE (node, graph) {
    iq_verdict verdict = placement->verdicts[node->id];
    IQ_TRY(verdict > IQ_NODE_ACCELERATED ? account_for_node(state, node, verdict) : NULL);
    needs_host = needs_host || verdict > IQ_NODE_ACCELERATED;
    has_accelerated = has_accelerated || verdict == IQ_NODE_ACCELERATED;
  }
  *out_outcome = !has_accelerated && (needs_host || weighs) ? ALL_ON_HOST
                 : placement->part_count > 1                ? SHARED
                                                            : ALL_ACCELERATED;
  return NULL;
}

// Consumes both graphs. Where the CPU gets all, it gets the one that was not prepared for another.
static iq_status *compile_placed(iq_graph *given, iq_graph *prepared, const iq_setup *setup,
                                 iq_executable **out_executable) {
  static const iq_device host = {"host part", compile_on_host};
  static const iq_device accelerated = {"accelerated part", compile_accelerated};
  iq_arena arena = {0};
  iq_placement placement;
  outcome result = ALL_ON_HOST;
  iq_status *status = place(setup->context, prepared, &arena, &placement, &result);
  iq_graph_release(status || result != ALL_ON_HOST ? given : NULL);
  iq_graph_release(status || result == ALL_ON_HOST ? prepared : NULL);
  if (!status && result == SHARED) {
    placement.partition.devices[0] = placement.ends_on_host ? &host : &accelerated;
    placement.partition.devices[1] = placement.ends_on_host ? &accelerated : &host;
    status = iq_compile_partitioned(prepared, &placement.partition, setup, out_executable);
  } else if (!status) {
    status = result == ALL_ON_HOST ? compile_on_host(given, setup, out_executable)
                                   : compile_accelerated(prepared, setup, out_executable);
  }
  iq_arena_free(&arena);
  return status;
}

static iq_status *compile_plain(iq_graph *graph, const iq_setup *setup,
                                iq_executable **out_executable) {
  const splitter *state = setup->context;
  iq_graph *copy = NULL;
  iq_graph *prepared = NULL;
  iq_status *status = iq_graph_duplicate(graph, true, &copy);
  status = status ? status : state->accelerator->prepare(copy, &prepared);
  iq_graph_release(copy);
  return status ? fall_back(status, graph, setup, out_executable)
                : compile_placed(graph, prepared, setup, out_executable);
}

// ---- The whole ----

static iq_status *run_parts(iq_executable *executable, iq_run *run) {
  const split_model *model = (const split_model *)executable;
  iq_step_report *reports = run->reports;
  if (reports) {
    memcpy(reports, model->account, model->account_count * sizeof *reports);
    run->reports += model->account_count;
  }
  iq_executable_run(model->parts, &run, 1);
  run->reports = reports;
  return run->status;
}

static void release(iq_executable *executable) {
  split_model *model = (split_model *)executable;
  iq_executable_release(model->parts);
  iq_arena_free(&model->arena);
  free(model);
}

iq_status *iq_compile_split(const iq_accelerator *accelerator, iq_graph *graph,
                            const iq_setup *setup, iq_executable **out_executable) {
  static const iq_device whole = {"split", .release = release, .run = run_parts,
                                  .takes_batches = true};
  static const iq_device plain = {"plain graph", compile_plain};
  split_model *model = calloc(1, sizeof *model);
  if (!model) {
    iq_graph_release(graph);
    return iq_out_of_memory();
  }
  model->executable = (iq_executable){&whole, graph->output_count};
  iq_graph_prune(graph);
  splitter state = {accelerator, setup, model, iq_graph_needs_stages(graph)};
  iq_setup for_parts = *setup;
  for_parts.context = &state;
  iq_status *status = add_to_account(model, "split", "", "");
  iq_graph_release(status ? graph : NULL);
  status = status ? status : iq_compile_in_stages(&plain, graph, &for_parts, &model->parts);
  status = status ? status : sum_up(&state);
  model->executable.step_count = status ? 0 : model->account_count + model->parts->step_count;
  return iq_compile_end(&model->executable, status, out_executable);
}
