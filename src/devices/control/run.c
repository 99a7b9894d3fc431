// Takes requests through the stages of a graph that has been cut.
#include <stdlib.h>

#include "devices/control/staged.h"
#include "ops/control/control.h"
#include "ops/control/dynamic.h"
#include "ops/infer.h"

// A graph with no more slots and operands than this runs without asking the heap for its lists.
enum {
  USUAL_TENSORS = 64,
  USUAL_VIEWS = 8
};

// What a request shows of whether others like it should run in lockstep. Its largest part decides,
// unless it loops, for then the others might wait long.
typedef struct outlook {
  size_t most_steps;
  bool gains;
  bool loops;
} outlook;

// One request on its way through one graph's stages.
typedef struct invocation {
  const iq_run *request;
  outlook *seen;
  bool is_watched;          // a whole node is one step, or an endless Loop would look like progress
  iq_tensor *const *inputs; // the first slots are these
  iq_tensor **outputs;
  iq_status *status;
  iq_tensor **tensors;  // by slot, what the stages have made and still need
  iq_tensor **operands; // of the present stage: its inputs, then its outputs
} invocation;

// Requests at the same stage, none of which has failed.
typedef struct stage_group {
  const iq_graph_stage *stage;
  invocation *members[IQ_MAX_LOCKSTEP];
  size_t count;
} stage_group;

static iq_tensor **results_of(const invocation *own, const iq_graph_stage *stage) {
  return own->operands + stage->inputs.count;
}

static void add_reports(iq_step_report *totals, const iq_step_report *reports, size_t count) {
  for (size_t i = 0; i < count; i++) {
    iq_step_report earlier = totals[i];
    totals[i] = reports[i];
    totals[i].seconds += earlier.seconds;
    totals[i].operations += earlier.operations;
  }
}

// The run's inputs are `usual`, or are for the caller to free, as its reports are.
static iq_status *prepare_run(const stage_group *group, const invocation *own, iq_view *usual,
                              iq_run *out_run) {
  const iq_graph_stage *stage = group->stage;
  size_t count = stage->inputs.count;
  iq_view *views = count <= USUAL_VIEWS ? usual : calloc(count, sizeof *views);
  *out_run =
      (iq_run){views, results_of(own, stage), own->request->stop,
               .step = own->is_watched ? own->request->step : NULL, .lane = own->request->lane};
  if (own->request->reports) {
    size_t steps = stage->executable->step_count;
    out_run->reports = calloc(steps + 1, sizeof *out_run->reports);
  }
  if (!views || (own->request->reports && !out_run->reports)) {
    return iq_out_of_memory();
  }
  for (size_t i = 0; i < count; i++) {
    views[i] = own->operands[i]->view;
  }
  return NULL;
}

static void note_run(const stage_group *group, const invocation *own, const iq_run *run) {
  const iq_graph_stage *stage = group->stage;
  size_t steps = stage->executable->step_count;
  if (run->reports) {
    add_reports(own->request->reports + stage->first_step, run->reports, steps);
  }
  if (steps > own->seen->most_steps) {
    own->seen->most_steps = steps;
    own->seen->gains = iq_lockstep_limit(stage->executable, run->inputs) > 1;
  }
}

static void run_part(const stage_group *group) {
  iq_view usual[IQ_MAX_LOCKSTEP][USUAL_VIEWS];
  iq_run runs[IQ_MAX_LOCKSTEP];
  iq_run *ready[IQ_MAX_LOCKSTEP];
  size_t count = 0;
  for (size_t i = 0; i < group->count; i++) {
    iq_status *status = prepare_run(group, group->members[i], usual[i], &runs[i]);
    runs[i].status = status;
    ready[count] = &runs[i];
    count += !status;
  }
  if (count > 0) {
    iq_executable_run(group->stage->executable, ready, count);
  }
  for (size_t i = 0; i < group->count; i++) {
    group->members[i]->status = runs[i].status;
    if (!runs[i].status) {
      note_run(group, group->members[i], &runs[i]);
    }
    free(runs[i].reports);
    if (runs[i].inputs != usual[i]) {
      free((iq_view *)runs[i].inputs);
    }
  }
}

static void run_stages(const iq_stages *stages, invocation *invocations, size_t count);

static const iq_stages *stages_of(const iq_graph_stage *stage, const iq_attribute *subgraph) {
  return stage->subgraphs[subgraph - stage->node->attributes.items];
}

static iq_status *run_body(const iq_computation *computation, const iq_attribute *subgraph,
                           iq_tensor *const *inputs, iq_tensor **outputs) {
  const stage_group *alone = computation->context;
  invocation inner = {alone->members[0]->request, alone->members[0]->seen, false, inputs, outputs};
  inner.seen->loops = true;
  run_stages(stages_of(alone->stage, subgraph), &inner, 1);
  return inner.status;
}

// Takes through a branch those members that chose it.
static void run_branch(const stage_group *group, const iq_attribute *const *choices,
                       const iq_attribute *branch) {
  const iq_graph_stage *stage = group->stage;
  invocation inner[IQ_MAX_LOCKSTEP];
  invocation *outer[IQ_MAX_LOCKSTEP];
  size_t count = 0;
  for (size_t i = 0; i < group->count; i++) {
    if (choices[i] == branch) {
      invocation *own = outer[count] = group->members[i];
      iq_tensor *const *captures =
          own->operands + iq_subgraph_captures(stage->node, branch).first_operand;
      inner[count++] =
          (invocation){own->request, own->seen, false, captures, results_of(own, stage)};
    }
  }
  if (count > 0) {
    run_stages(stages_of(stage, branch), inner, count);
  }
  for (size_t i = 0; i < count; i++) {
    outer[i]->status = iq_status_annotate(inner[i].status, "%s", branch->name);
  }
}

static void run_if(const stage_group *group) {
  const iq_node *node = group->stage->node;
  const iq_attribute *choices[IQ_MAX_LOCKSTEP] = {NULL};
  for (size_t i = 0; i < group->count; i++) {
    group->members[i]->status = iq_if_choose(node, group->members[i]->operands, &choices[i]);
  }
  for (size_t i = 0; i < node->attributes.count; i++) {
    run_branch(group, choices, &node->attributes.items[i]);
  }
  for (size_t i = 0; i < group->count; i++) {
    group->members[i]->status = iq_node_annotate(group->members[i]->status, node);
  }
}

static iq_status *move_strings(const iq_node *node, iq_tensor *const *inputs, const iq_stop *stop,
                               iq_tensor **outputs) {
  const iq_view **views = calloc(node->input_count, sizeof *views);
  IQ_TRY_ALLOCATION(views);
  for (size_t i = 0; i < node->input_count; i++) {
    views[i] = inputs[i] ? &inputs[i]->view : NULL;
  }
  iq_call call = {
      node->op,    node->attributes, views, node->input_count, .output_count = node->output_count,
      .stop = stop};
  iq_status *status = iq_call_compute(&call, node->name, node->outputs[0]->view.type, outputs);
  free(views);
  return status;
}

static iq_status *run_node(const stage_group *group, invocation *own) {
  const iq_node *node = group->stage->node;
  const iq_stop *stop = own->request->stop;
  iq_tensor **outputs = results_of(own, group->stage);
  if (!iq_dynamic_rules_of(node->op)) {
    return move_strings(node, own->operands, stop, outputs);
  }
  stage_group alone = {group->stage, {own}, 1};
  iq_computation computation = {node,
                                own->operands,
                                outputs,
                                stop,
                                run_body,
                                &alone,
                                (atomic_uint_fast64_t *)&group->stage->draws};
  return iq_node_annotate(iq_dynamic_rules_of(node->op)->compute(&computation), node);
}

static iq_tensor *tensor_in(const invocation *own, const iq_stages *stages, const iq_slot *slot) {
  if (!slot || slot->constant) {
    return slot ? slot->constant : NULL;
  }
  return (slot->index < stages->inputs.count ? own->inputs : own->tensors)[slot->index];
}

static void release_finished(const invocation *own, const iq_graph_stage *stage, iq_slots slots) {
  for (size_t i = 0; i < slots.count; i++) {
    if (slots.items[i] && slots.items[i]->last_stage == stage) {
      iq_tensor_drop(&own->tensors[slots.items[i]->index]);
    }
  }
}

static void join_group(stage_group *group, const iq_stages *stages, invocation *own) {
  const iq_graph_stage *stage = group->stage;
  if (!own->status && stage->node) {
    own->status = iq_stop_error(iq_stop_reason(own->request->stop));
    if (own->is_watched) {
      iq_run_publish_step(own->request, stage->node);
    }
  }
  if (own->status || !own->tensors) {
    return;
  }
  for (size_t i = 0; i < stage->inputs.count; i++) {
    own->operands[i] = tensor_in(own, stages, stage->inputs.items[i]);
  }
  memset(results_of(own, stage), 0, stage->outputs.count * sizeof *own->operands);
  group->members[group->count++] = own;
}

static void run_stage(const stage_group *group) {
  const iq_graph_stage *stage = group->stage;
  bool is_if = iq_node_is(stage->node, "If");
  if (is_if) {
    run_if(group);
  } else if (stage->executable) {
    run_part(group);
  }
  for (size_t i = 0; i < group->count; i++) {
    invocation *own = group->members[i];
    own->status = stage->node && !is_if ? run_node(group, own) : own->status;
    for (size_t j = 0; j < stage->outputs.count; j++) {
      own->tensors[stage->outputs.items[j]->index] = results_of(own, stage)[j];
    }
    release_finished(own, stage, stage->inputs);
    release_finished(own, stage, stage->outputs);
  }
}

static iq_status *start_invocation(invocation *own, const iq_stages *stages, iq_tensor **usual) {
  size_t count = stages->slot_count + stages->most_operands;
  if (stages->failure) {
    return iq_error(IQ_INVALID_ARGUMENT, "%s", iq_status_message(stages->failure));
  }
  own->tensors = count <= USUAL_TENSORS ? memset(usual, 0, count * sizeof *usual)
                                        : calloc(count, sizeof *own->tensors);
  own->operands = own->tensors ? own->tensors + stages->slot_count : NULL;
  return own->tensors ? NULL : iq_out_of_memory();
}

static void end_invocation(invocation *own, const iq_stages *stages, iq_tensor **usual) {
  for (size_t i = 0; own->tensors && !own->status && i < stages->outputs.count; i++) {
    own->status =
        iq_tensor_keep(tensor_in(own, stages, stages->outputs.items[i]), &own->outputs[i]);
  }
  for (size_t i = 0; own->status && i < stages->outputs.count; i++) {
    iq_tensor_drop(&own->outputs[i]);
  }
  for (size_t i = 0; own->tensors && i < stages->slot_count; i++) {
    iq_tensor_release(own->tensors[i]);
  }
  if (own->tensors != usual) {
    free(own->tensors);
  }
}

// An invocation that has failed already is passed over.
static void run_stages(const iq_stages *stages, invocation *invocations, size_t count) {
  iq_tensor *usual[IQ_MAX_LOCKSTEP][USUAL_TENSORS];
  for (size_t i = 0; i < count; i++) {
    invocations[i].status = invocations[i].status
                                ? invocations[i].status
                                : start_invocation(&invocations[i], stages, usual[i]);
  }
  for (const iq_graph_stage *stage = stages->first; stage; stage = stage->next) {
    stage_group group = {stage};
    for (size_t i = 0; i < count; i++) {
      join_group(&group, stages, &invocations[i]);
    }
    if (group.count == 0) {
      break;
    }
    run_stage(&group);
  }
  for (size_t i = 0; i < count; i++) {
    end_invocation(&invocations[i], stages, usual[i]);
  }
}

// Gives the invocation the request's inputs as borrowed tensors, which the caller frees.
static iq_status *borrow_inputs(const iq_stages *stages, invocation *own,
                                iq_tensor **out_borrowed) {
  const iq_run *request = own->request;
  size_t count = stages->inputs.count;
  for (size_t i = 0; i < count; i++) {
    iq_status *status = iq_view_check_items(&request->inputs[i]);
    IQ_TRY(status ? iq_status_annotate(status, "input number %zu", i) : NULL);
  }
  iq_tensor *borrowed = calloc(count + 1, sizeof(iq_tensor) + sizeof(iq_tensor *));
  IQ_TRY_ALLOCATION(borrowed);
  iq_tensor **inputs = (iq_tensor **)(borrowed + count);
  for (size_t i = 0; i < count; i++) {
    borrowed[i].view = request->inputs[i];
    inputs[i] = &borrowed[i];
  }
  own->inputs = inputs;
  *out_borrowed = borrowed;
  return NULL;
}

bool iq_stages_run(const iq_stages *stages, iq_run *const *runs, size_t count) {
  invocation invocations[IQ_MAX_LOCKSTEP];
  outlook seen[IQ_MAX_LOCKSTEP] = {{0}};
  iq_tensor *borrowed[IQ_MAX_LOCKSTEP] = {NULL};
  for (size_t i = 0; i < count; i++) {
    invocations[i] = (invocation){runs[i], &seen[i], true, .outputs = runs[i]->outputs};
    invocations[i].status = borrow_inputs(stages, &invocations[i], &borrowed[i]);
  }
  run_stages(stages, invocations, count);
  for (size_t i = 0; i < count; i++) {
    free(borrowed[i]);
    runs[i]->status = invocations[i].status;
    for (size_t j = 0; !runs[i]->status && j < stages->outputs.count; j++) {
      runs[i]->status = iq_tensor_unshare(&runs[i]->outputs[j]);
    }
  }
  return seen[count - 1].gains && !seen[count - 1].loops;
}
