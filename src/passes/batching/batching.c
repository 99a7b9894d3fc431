// Guesses which axes of the inputs hold the items, and takes the first guess that can be proved.
#include "passes/batching/batching.h"

#include "base/sizes.h"
#include "ops/control/dynamic.h"
#include "ops/infer.h"
#include "passes/batching/tokens.h"
#include "passes/batching/widen.h"
#include "passes/independence/independence.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/rules.h"

static const char is_fixed[] = "the inputs have a fixed batch";

static iq_status *decline(iq_batching_plan *plan, const char *obstacle) {
  plan->obstacle = obstacle;
  return obstacle ? NULL : iq_out_of_memory();
}

static iq_status *blame(iq_batching_plan *plan, const iq_node *node, const char *reason) {
  return decline(plan, iq_arena_format(&plan->arena, "node \"%s\" (%s) %s", node->name,
                                       node->op->name, reason));
}

// An error about the graph only means that there is no plan.
static iq_status *decline_on_error(iq_batching_plan *plan, iq_status *status) {
  if (!status || iq_status_code(status) == IQ_OUT_OF_MEMORY) {
    return status;
  }
  const char *obstacle = iq_arena_string(&plan->arena, iq_status_message(status));
  iq_status_free(status);
  return decline(plan, obstacle);
}

// ---- What is ruled out at once ----

static bool is_plain(const iq_port *port) {
  return port->value->view.shape.rank >= 0 && !iq_type_holds_tensors(port->value->view.type);
}

static iq_status *check_kinds(iq_batching_plan *plan, const iq_graph *graph) {
  IQ_FOR_EACH_NODE (node, graph) {
    if (iq_node_needs_stage(node) || !iq_succeeds(iq_node_check_types(node)) ||
        iq_node_is(node, "inferq.Noise") || iq_node_is(node, "inferq.Variable")) {
      return blame(plan, node, "is random, has state or control flow, or is not plain arithmetic");
    }
  }
  for (size_t i = 0; i < graph->metadata_count; i++) {
    if (strcmp(graph->metadata[i].key, IQ_IR_VARIABLE_COUNT) == 0 &&
        strcmp(graph->metadata[i].value, "0") != 0) {
      return decline(plan, "the model has variables");
    }
  }
  for (size_t i = 0; i < graph->input_count; i++) {
    if (!is_plain(&graph->inputs[i])) {
      return decline(plan, "an input is not a tensor of numbers with a known rank");
    }
  }
  return NULL;
}

static bool has_halves(const iq_graph *graph) {
  const iq_value *value = graph->newest_value;
  while (value && (value->view.type != IQ_F16 || value->use_count == 0 || value->constant)) {
    value = value->older;
  }
  return value != NULL;
}

// ---- Guesses ----

typedef struct guess {
  int axis;
  bool by_name;   // each input has the items where it has the name of the first input's axis
  bool widens;    // the axis has the size 1, and is not dynamic
  int least_rank; // smaller inputs are taken for parameters
} guess;

// Time-major sequences have the items second, but their lengths have them first.
static const guess guesses[] = {{0},
                                {0, .by_name = true},
                                {0, .widens = true},
                                {0, .widens = true, .least_rank = 2},
                                {1, .by_name = true},
                                {1},
                                {1, .widens = true}};

static int guess_axis(const iq_graph *graph, const iq_port *port, const guess *rule) {
  const iq_shape *shape = &port->value->view.shape;
  const char *name = graph->inputs[0].dim_names[rule->axis];
  for (int axis = 0; axis < shape->rank && shape->rank >= rule->least_rank; axis++) {
    const bool is_meant =
        rule->by_name ? name && port->dim_names[axis] && strcmp(port->dim_names[axis], name) == 0
                      : axis == iq_min(rule->axis, shape->rank - 1);
    if (is_meant && (rule->widens ? shape->dims[axis] == 1 : shape->dims[axis] < 0)) {
      return axis;
    }
  }
  return -1;
}

// Sets the inputs' item axes, and says whether there are any.
static bool apply_guess(iq_batching_plan *plan, const iq_graph *graph, const guess *rule) {
  bool has_items = false;
  for (size_t i = 0; i < graph->input_count; i++) {
    plan->inputs[i] = (iq_batching_port){guess_axis(graph, &graph->inputs[i], rule), -1};
    has_items = has_items || plan->inputs[i].item_axis >= 0;
  }
  return has_items;
}

// ---- The proof ----

// As iq_followed_axis, except that the items may be the outermost factor of an axis.
static int output_axis(const iq_independence *analysis, const iq_value *output) {
  int found = IQ_WITHOUT_ITEMS;
  for (int axis = 0; axis < output->view.shape.rank; axis++) {
    const iq_extent *size = &analysis->facts[output->id].dims[axis];
    for (int i = 0; i < size->count; i++) {
      if (size->factors[i] == IQ_FOLLOWED(0)) {
        found = i == 0 && found == IQ_WITHOUT_ITEMS ? axis : IQ_ENTANGLED;
      }
    }
  }
  return found;
}

// The passes may put a -1 for the items in a widened Reshape, which then takes in whatever a
// request of the wrong size has left over. That shows as a dynamic factor beside the items.
static bool keeps_share(const iq_extent *widened, int64_t size) {
  iq_extent expected = iq_extent_of(IQ_FOLLOWED(0));
  const iq_extent share = iq_extent_of(size);
  return size < 0 || (iq_extent_multiply(&expected, &share) && iq_extent_equal(widened, &expected));
}

static const char *check_outputs(iq_batching_plan *plan, const iq_graph *graph,
                                 const iq_independence *analysis, bool runs_file) {
  const char *obstacle = "no output depends on the items";
  for (size_t i = 0; i < plan->output_count; i++) {
    const iq_port *port = &analysis->graph->outputs[i];
    const int axis = output_axis(analysis, port->value);
    plan->outputs[i] = (iq_batching_port){axis, -1};
    if (axis == IQ_ENTANGLED || !is_plain(port)) {
      return "an output is not a tensor of numbers with an axis for the items";
    }
    if (runs_file && axis >= 0 && axis < port->declared.rank && port->declared.dims[axis] >= 0) {
      return "an output is declared with a fixed batch";
    }
    if (plan->widened && axis >= 0 &&
        !keeps_share(&analysis->facts[port->value->id].dims[axis],
                     graph->outputs[i].value->view.shape.dims[axis])) {
      return "an output would lose its fixed size";
    }
    obstacle = axis >= 0 ? NULL : obstacle;
  }
  return obstacle;
}

static iq_status *prove(iq_batching_plan *plan, const iq_graph *graph, bool runs_file) {
  const iq_graph *joint = plan->widened ? plan->widened : graph;
  iq_independence analysis;
  iq_status *status = iq_independence_start(&analysis, joint);
  for (size_t i = 0; !status && i < graph->input_count; i++) {
    if (plan->inputs[i].item_axis >= 0) {
      iq_independence_follow(&analysis, joint->inputs[i].value, plan->inputs[i].item_axis, 0);
    }
  }
  if (!status) {
    iq_independence_run(&analysis);
    plan->obstacle = analysis.stopper ? NULL : check_outputs(plan, graph, &analysis, runs_file);
    status = analysis.stopper ? blame(plan, analysis.stopper, analysis.reason) : NULL;
  }
  iq_independence_free(&analysis);
  return status;
}

static iq_status *prove_widened(iq_batching_plan *plan, const iq_graph *graph) {
  IQ_TRY(iq_graph_duplicate(graph, true, &plan->widened));
  iq_status *status = iq_widen_batch(plan->widened, plan->inputs);
  status = status ? status : iq_optimize(plan->widened);
  status = status ? decline_on_error(plan, status) : prove(plan, graph, false);
  if (status || plan->obstacle) {
    iq_graph_release(plan->widened);
    plan->widened = NULL;
  }
  return status;
}

static iq_value *fold_known_value(iq_rewriter *rewriter, iq_node *node) {
  return node->output_count > 0 && node->outputs[0]->view.data ? iq_fold_constants(rewriter, node)
                                                               : NULL;
}

// A provider runs the file, which may fail for sizes that the optimized graph would take. So it
// gets only the rewrites that work out sizes.
static iq_status *prepare(iq_graph *graph, bool runs_file) {
  static iq_rule *const rules[] = {fold_known_value, iq_widen_sizes, iq_compare_sizes,
                                   iq_select_sizes, NULL};
  int64_t budget = IQ_SWEEP_ALLOWANCE;
  IQ_TRY(runs_file ? iq_infer_graph(graph) : NULL);
  return runs_file ? iq_sweep(graph, rules, &budget, NULL) : iq_optimize(graph);
}

static bool may_attend(const iq_graph *graph) {
  const iq_node *node = graph->first;
  while (node && !iq_node_is(node, "inferq.Attention") &&
         !(iq_node_is(node, "Softmax") && node->outputs[0]->use_count > 0)) {
    node = node->next;
  }
  return node != NULL;
}

// If no guess can be proved, the obstacle is that of the likeliest.
static iq_status *make(iq_batching_plan *plan, iq_graph *graph, bool may_widen) {
  iq_graph_prune(graph);
  IQ_TRY(check_kinds(plan, graph));
  if (plan->obstacle) {
    return NULL;
  }
  // Our own devices compute with f16 in f32.
  const bool computes_in_f16 = !may_widen && has_halves(graph);
  const char *obstacle = NULL;
  bool is_prepared = false;
  for (const guess *rule = guesses; rule < guesses + IQ_COUNT_OF(guesses); rule++) {
    if (!apply_guess(plan, graph, rule)) {
      continue;
    }
    if (rule->widens && !may_widen) {
      obstacle = obstacle ? obstacle : is_fixed;
      continue;
    }
    IQ_TRY(is_prepared ? NULL : prepare(graph, !may_widen));
    is_prepared = true;
    IQ_TRY(rule->widens ? prove_widened(plan, graph) : prove(plan, graph, !may_widen));
    if (!plan->obstacle) {
      IQ_TRY(!may_widen && may_attend(graph) ? iq_optimize(graph) : NULL);
      return iq_plan_padding(plan, graph, computes_in_f16);
    }
    obstacle = obstacle ? obstacle : plan->obstacle;
  }
  return decline(plan, obstacle ? obstacle : is_fixed);
}

iq_status *iq_batching_plan_make(const iq_graph *graph, bool may_widen,
                                 iq_batching_plan *out_plan) {
  iq_batching_plan *plan = out_plan;
  *plan =
      (iq_batching_plan){.input_count = graph->input_count, .output_count = graph->output_count};
  plan->inputs = iq_arena_allocate(&plan->arena, plan->input_count, sizeof *plan->inputs);
  plan->outputs = iq_arena_allocate(&plan->arena, plan->output_count, sizeof *plan->outputs);
  IQ_TRY_ALLOCATION(plan->inputs && plan->outputs);
  iq_graph *copy = NULL;
  IQ_TRY(iq_graph_duplicate(graph, true, &copy));
  iq_status *status = make(plan, copy, may_widen);
  iq_graph_release(copy);
  return decline_on_error(plan, status);
}

void iq_batching_plan_free(iq_batching_plan *plan) {
  iq_graph_release(plan->widened);
  iq_arena_free(&plan->arena);
  *plan = (iq_batching_plan){0};
}
