#include "passes/batching/batching.h"

#include "ops/control/dynamic.h"
#include "passes/independence/independence.h"
#include "passes/match.h"
#include "passes/passes.h"

static iq_status *decline(iq_batching_plan *plan, const char *obstacle) {
  plan->obstacle = obstacle;
  return obstacle ? NULL : iq_out_of_memory();
}

static iq_status *blame(iq_batching_plan *plan, const iq_node *node, const char *reason) {
  return decline(plan, iq_arena_format(&plan->arena, "node \"%s\" (%s) %s", node->name,
                                       node->op->name, reason));
}

static bool are_plain(const iq_port *ports, size_t count) {
  bool plain = true;
  for (size_t i = 0; i < count; i++) {
    const iq_view *view = &ports[i].value->view;
    plain = plain && view->shape.rank >= 0 && !iq_type_holds_tensors(view->type);
  }
  return plain;
}

// Random keys and IR's variables come from such nodes too.
static iq_status *check_kinds(iq_batching_plan *plan, const iq_graph *graph) {
  IQ_FOR_EACH_NODE (node, graph) {
    if (iq_node_needs_stage(node) || !iq_succeeds(iq_node_check_types(node)) ||
        iq_node_is(node, "inferq.Noise") || iq_node_is(node, "inferq.Variable")) {
      return blame(plan, node, "is random, has state or control flow, or is not plain arithmetic");
    }
  }
  return are_plain(graph->inputs, graph->input_count)
             ? NULL
             : decline(plan, "an input is not a tensor of numbers with a known rank");
}

static iq_status *prove(iq_batching_plan *plan, const iq_graph *graph, iq_independence *analysis) {
  IQ_TRY(iq_independence_start(analysis, graph));
  for (size_t i = 0; i < graph->input_count; i++) {
    const iq_value *input = graph->inputs[i].value;
    const bool has_items = input->view.shape.rank > 0 && input->view.shape.dims[0] < 0;
    plan->inputs[i] = (iq_batching_port){has_items ? 0 : -1, -1};
    if (has_items) {
      iq_independence_follow(analysis, input, 0, 0);
    }
  }
  iq_independence_run(analysis);
  if (analysis->stopper) {
    return blame(plan, analysis->stopper, analysis->reason);
  }
  plan->obstacle = "no output has a dynamic batch";
  for (size_t i = 0; i < graph->output_count; i++) {
    const iq_port *port = &graph->outputs[i];
    const int axis = iq_followed_axis(analysis, port->value, 0);
    plan->outputs[i] = (iq_batching_port){axis, -1};
    if (axis == IQ_ENTANGLED || !are_plain(port, 1) ||
        (axis >= 0 && axis < port->declared.rank && port->declared.dims[axis] >= 0)) {
      return decline(plan, "an output does not have a dynamic axis for the items");
    }
    plan->obstacle = axis >= 0 ? NULL : plan->obstacle;
  }
  return NULL;
}

static iq_status *make(iq_batching_plan *plan, iq_graph *graph) {
  iq_graph_prune(graph);
  IQ_TRY(check_kinds(plan, graph));
  if (plan->obstacle) {
    return NULL;
  }
  IQ_TRY(iq_optimize(graph));
  iq_independence analysis;
  iq_status *status = prove(plan, graph, &analysis);
  iq_independence_free(&analysis);
  return status;
}

iq_status *iq_batching_plan_make(const iq_graph *graph, bool may_widen,
                                 iq_batching_plan *out_plan) {
  (void)may_widen;
  iq_batching_plan *plan = out_plan;
  *plan =
      (iq_batching_plan){.input_count = graph->input_count, .output_count = graph->output_count};
  plan->inputs = iq_arena_allocate(&plan->arena, plan->input_count, sizeof *plan->inputs);
  plan->outputs = iq_arena_allocate(&plan->arena, plan->output_count, sizeof *plan->outputs);
  IQ_TRY_ALLOCATION(plan->inputs && plan->outputs);
  iq_graph *copy = NULL;
  IQ_TRY(iq_graph_duplicate(graph, true, &copy));
  iq_status *status = make(plan, copy);
  iq_graph_release(copy);
  if (status && iq_status_code(status) != IQ_OUT_OF_MEMORY) {
    const char *obstacle = iq_arena_string(&plan->arena, iq_status_message(status));
    iq_status_free(status);
    return decline(plan, obstacle);
  }
  return status;
}

void iq_batching_plan_free(iq_batching_plan *plan) {
  iq_graph_release(plan->widened);
  iq_arena_free(&plan->arena);
  *plan = (iq_batching_plan){0};
}
