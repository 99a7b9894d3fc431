// The items are known to be independent at any length, so the proof is about a batch of one.
#include "passes/batching/tokens.h"

#include <float.h>
#include <math.h>

#include "base/sizes.h"
#include "ops/core/matmul.h"
#include "ops/infer.h"
#include "ops/layout/index.h"
#include "passes/batching/single.h"
#include "passes/batching/spans.h"
#include "passes/independence/axes.h"
#include "passes/padding/proof.h"

enum {
  MASK = 3, // an input of inferq.Attention
  LONGEST = 1 << 16
};

// A device may round the operands of products to f16.
static const double LARGEST_F16 = 65504;

// Takes the first dynamic axis beside the items for the tokens.
static iq_status *specialize(iq_batching_plan *plan, iq_graph *graph) {
  const int64_t length = iq_graph_new_symbol(graph);
  for (size_t i = 0; i < graph->input_count; i++) {
    iq_batching_port *port = &plan->inputs[i];
    iq_shape *shape = &graph->inputs[i].value->view.shape;
    for (int axis = 0; port->item_axis >= 0 && axis < shape->rank; axis++) {
      if (axis == port->item_axis) {
        shape->dims[axis] = 1;
      } else if (shape->dims[axis] < 0 && port->token_axis < 0) {
        shape->dims[axis] = length;
        port->token_axis = axis;
      }
    }
  }
  IQ_TRY(iq_infer_graph(graph));
  return iq_simplify_single_item(graph);
}

typedef struct prover {
  iq_batching_plan *plan;
  const iq_graph *graph;
  iq_independence analysis;
  iq_spans spans;
  iq_bound *bounds; // by value id
  bool *is_meeting; // by node id: tokens meet there
  const iq_node *culprit;
} prover;

static bool has_tokens(const prover *at, const iq_value *value) {
  return value && iq_followed_axis(&at->analysis, value, 0) != IQ_WITHOUT_ITEMS;
}

// Attentions and sums are examined later. Every sequence has a first token, but perhaps no second.
static bool excuse(const iq_independence *analysis, const iq_node *node, int which) {
  (void)which;
  const prover *at = analysis->context;
  iq_pick pick;
  at->is_meeting[node->id] = iq_node_is(node, "inferq.Attention") || iq_node_is(node, "ReduceSum");
  return at->is_meeting[node->id] ||
         (iq_match_pick(node, &pick) && pick.start == 0 && pick.count == 1);
}

// The masks are the inputs with tokens from whose elements an attention's mask is computed.
static iq_status *find_masks(prover *at) {
  const iq_graph *graph = at->graph;
  bool *is_read = iq_arena_allocate(&at->analysis.arena, graph->value_count, sizeof *is_read);
  IQ_TRY_ALLOCATION(is_read);
  for (const iq_node *node = graph->last; node; node = node->previous) {
    const bool attends = iq_node_is(node, "inferq.Attention");
    const bool passes = node->output_count > 0 && is_read[node->outputs[0]->id] &&
                        !(node->op->flags & IQ_OP_READS_SHAPE_ONLY);
    for (size_t i = attends ? MASK : 0; (attends || passes) && i < node->input_count; i++) {
      if (node->inputs[i]) {
        is_read[node->inputs[i]->id] = true;
      }
    }
  }
  for (size_t i = 0; i < graph->input_count; i++) {
    iq_batching_port *port = &at->plan->inputs[i];
    port->is_mask = port->token_axis >= 0 && is_read[graph->inputs[i].value->id];
  }
  return NULL;
}

// A query that gives NaN, be it one of the padding, would spread that in the next layer.
static bool has_sound_rows(prover *at, const iq_node *attention) {
  const iq_value *mask = iq_node_input(attention, MASK);
  if (!mask) {
    return true;
  }
  const iq_attention_attributes stated = iq_attention_attributes_of(attention->attributes);
  const bool has_keys = iq_axis_is_followed(&at->analysis, mask, mask->view.shape.rank - 1, 0);
  const iq_span all = iq_span_of(&at->spans, mask, IQ_ANY_TOKEN, IQ_ANY_TOKEN);
  const iq_span first = iq_span_of(&at->spans, mask, 1 << IQ_FIRST_TOKEN, IQ_ANY_TOKEN);
  return all.high <= FLT_MAX && (stated.zero_masked_rows || stated.zero_nan_rows ||
                                 (has_keys ? first : all).low >= -FLT_MAX);
}

static const char *check_attention(prover *at, const iq_node *node) {
  const iq_value *mask = iq_node_input(node, MASK);
  if (!mask || mask->view.type != IQ_F32 ||
      !iq_axis_is_followed(&at->analysis, mask, mask->view.shape.rank - 1, 0)) {
    return "has no mask over the tokens";
  }
  double margin = 0;
  const char *reason = iq_find_mask_margin(&at->analysis, 0, at->bounds, node, &margin);
  const unsigned own = 1 << IQ_FIRST_TOKEN | 1 << IQ_LATER_TOKENS;
  const double first = iq_span_of(&at->spans, mask, 1 << IQ_FIRST_TOKEN, own).low;
  const double padding = iq_span_of(&at->spans, mask, 1 << IQ_PADDING_TOKENS, own).high;
  if (reason || (isfinite(first) && padding < first - margin - fabs(first) * IQ_MASK_ROUNDING)) {
    return reason;
  }
  return "has a mask that is not known to outweigh the scores of the padding";
}

static const char *check_node(prover *at, const iq_node *node) {
  const bool attends = iq_node_is(node, "inferq.Attention");
  if (at->is_meeting[node->id] && attends) {
    const char *reason = check_attention(at, node);
    if (reason) {
      return reason;
    }
  } else if (at->is_meeting[node->id]) {
    const iq_span terms = iq_span_of_padding(&at->spans, node->inputs[0]);
    return terms.low == 0 && terms.high == 0 ? NULL
                                             : "sums over tokens that no mask is known to clear";
  }
  const size_t factors = attends ? MASK : iq_node_is(node, "MatMul") ? 2 : 0;
  for (size_t i = 0; i < factors; i++) {
    if (has_tokens(at, node->inputs[i]) && iq_bound_of(at->bounds, node->inputs[i]) > LARGEST_F16) {
      return "has an operand that is not known to be moderate";
    }
  }
  return NULL;
}

static void span_inputs(prover *at) {
  for (size_t i = 0; i < at->graph->input_count; i++) {
    const iq_value *input = at->graph->inputs[i].value;
    const iq_batching_port *port = &at->plan->inputs[i];
    at->bounds[input->id] = (iq_bound){port->is_mask ? 1 : INFINITY, INFINITY};
    iq_span_input(&at->spans, input, port->token_axis >= 0, port->is_mask);
  }
}

// Spans know positions and masks, which bounds do not, so each tightens the other.
static const char *check_nodes(prover *at) {
  span_inputs(at);
  for (const iq_node *node = at->graph->first; node; node = node->next) {
    iq_bound_node(node, at->bounds);
    if (iq_node_is(node, "inferq.Attention") && !has_sound_rows(at, node)) {
      at->bounds[node->outputs[0]->id] = (iq_bound){INFINITY, INFINITY};
    }
    iq_span_node(&at->spans, node);
    for (size_t i = 0; i < node->output_count; i++) {
      const iq_span span = iq_span_of(&at->spans, node->outputs[i], IQ_ANY_TOKEN, IQ_ANY_TOKEN);
      iq_bound *bound = &at->bounds[node->outputs[i]->id];
      if (isinf(bound->largest) && fmax(-span.low, span.high) <= LONGEST) {
        bound->largest = fmax(-span.low, span.high);
      }
    }
    const char *reason = check_node(at, node);
    if (reason) {
      at->culprit = node;
      return reason;
    }
  }
  return NULL;
}

// Whether the node's indices are in range where they belong to the padding.
static bool has_valid_indices(prover *at, const iq_node *node) {
  for (size_t i = 0; i < node->input_count && i < 32; i++) {
    if (!(node->op->index_inputs & IQ_INPUT_BIT(i)) || !has_tokens(at, node->inputs[i])) {
      continue;
    }
    if (!iq_node_is(node, "Gather") && !iq_node_is(node, "GatherElements")) {
      return false;
    }
    const iq_shape *table = &node->inputs[0]->view.shape;
    const int axis = (int)((iq_gather_axis(node->attributes) + table->rank) % table->rank);
    const iq_span indices = iq_span_of_padding(&at->spans, node->inputs[i]);
    const double rows = (double)table->dims[axis];
    // The analysis lets a token read only its own part of an axis that holds tokens.
    return iq_gather_is_lenient(node->attributes) ||
           iq_extent_is_followed(&at->analysis.facts[node->inputs[0]->id].dims[axis]) ||
           (indices.low >= -rows && indices.high < rows);
  }
  return true;
}

static bool allows_length(prover *at, int64_t length) {
  at->spans.max_length = length;
  for (const iq_node *node = at->graph->first; node; node = node->next) {
    iq_span_node(&at->spans, node);
    if (!has_valid_indices(at, node)) {
      at->culprit = node;
      return false;
    }
  }
  return true;
}

// Tables of positions set the limit.
static int64_t find_max_length(prover *at) {
  int64_t allowed = 1;
  int64_t refused = at->spans.max_length + 1;
  for (int64_t tried = refused - 1; tried > allowed; tried = (allowed + refused) / 2) {
    *(allows_length(at, tried) ? &allowed : &refused) = tried;
  }
  return allowed;
}

static const char *check_outputs(prover *at) {
  for (size_t i = 0; i < at->graph->output_count; i++) {
    iq_batching_port *port = &at->plan->outputs[i];
    port->token_axis = iq_followed_axis(&at->analysis, at->graph->outputs[i].value, 0);
    if (port->token_axis == IQ_ENTANGLED ||
        (port->token_axis >= 0 && (port->item_axis < 0 || port->token_axis == port->item_axis))) {
      return "an output does not have one axis of its own for the tokens";
    }
  }
  return NULL;
}

static const char *find_obstacle(prover *at) {
  iq_independence *analysis = &at->analysis;
  bool has_mask = false;
  for (size_t i = 0; i < at->graph->input_count; i++) {
    const iq_batching_port *port = &at->plan->inputs[i];
    has_mask = has_mask || port->is_mask;
    if (port->token_axis >= 0) {
      iq_independence_follow(analysis, at->graph->inputs[i].value, port->token_axis, 0);
    }
  }
  if (!has_mask) {
    return "no input is a mask of dynamic length";
  }
  analysis->is_ordered = true;
  analysis->excuse = excuse;
  analysis->context = at;
  iq_independence_run(analysis);
  at->culprit = analysis->stopper;
  at->spans.max_length = iq_min(analysis->most_items, LONGEST);
  const char *reason = analysis->stopper ? analysis->reason : check_outputs(at);
  reason = reason ? reason : check_nodes(at);
  at->plan->max_length = reason ? 0 : find_max_length(at);
  return reason || at->plan->max_length > 1 ? reason
                                            : "has an index that padding may put out of range";
}

static iq_status *prove(prover *at) {
  iq_batching_plan *plan = at->plan;
  const iq_graph *graph = at->graph;
  iq_arena *arena = &at->analysis.arena;
  IQ_TRY(iq_independence_start(&at->analysis, graph));
  at->bounds = iq_arena_allocate(arena, graph->value_count, sizeof *at->bounds);
  at->is_meeting = iq_arena_allocate(arena, graph->node_count, sizeof *at->is_meeting);
  at->spans = (iq_spans){&at->analysis, at->bounds,
                         iq_arena_allocate(arena, graph->value_count, sizeof(iq_span_grid))};
  IQ_TRY_ALLOCATION(at->bounds && at->is_meeting && at->spans.grids);
  IQ_TRY(find_masks(at));
  const char *reason = find_obstacle(at);
  plan->padding_obstacle =
      reason && at->culprit ? iq_arena_format(&plan->arena, "along the tokens, node \"%s\" (%s) %s",
                                              at->culprit->name, at->culprit->op->name, reason)
                            : reason;
  IQ_TRY_ALLOCATION(!reason || plan->padding_obstacle);
  return NULL;
}

static bool has_masked_attention(const iq_graph *graph) {
  IQ_FOR_EACH_NODE (node, graph) {
    const iq_value *mask = iq_node_is(node, "inferq.Attention") ? iq_node_input(node, MASK) : NULL;
    if (mask && !mask->constant) {
      return true;
    }
  }
  return false;
}

static void forbid_padding(iq_batching_port *ports, size_t count) {
  for (size_t i = 0; i < count; i++) {
    ports[i] = (iq_batching_port){ports[i].item_axis, -1};
  }
}

iq_status *iq_plan_padding(iq_batching_plan *plan, const iq_graph *graph, bool computes_in_f16) {
  if (!has_masked_attention(graph)) {
    return NULL;
  }
  if (computes_in_f16) {
    plan->padding_obstacle = "the padding might overflow in f16";
    return NULL;
  }
  iq_graph *single = NULL;
  IQ_TRY(iq_graph_duplicate(graph, true, &single));
  prover at = {plan, single};
  iq_status *status = specialize(plan, single);
  if (status && iq_status_code(status) != IQ_OUT_OF_MEMORY) {
    iq_status_free(status);
    status = NULL;
    plan->padding_obstacle = "the inputs are not sequences of one length";
  } else if (!status) {
    status = prove(&at);
  }
  iq_independence_free(&at.analysis);
  iq_graph_release(single);
  if (plan->padding_obstacle) {
    plan->max_length = 0;
    forbid_padding(plan->inputs, plan->input_count);
    forbid_padding(plan->outputs, plan->output_count);
  }
  return status;
}
