#include "passes/padding/proof.h"

#include <math.h>

#include "base/sizes.h"
#include "ops/core/matmul.h"
#include "passes/independence/axes.h"

enum {
  SEQUENCES,
  TOKENS
};

enum {
  MASK = 3,           // an input of inferq.Attention
  MOST_GATE_STEPS = 8 // from a masked sum to its mask
};

// A score this far below another has a probability of 0 in f32, whatever it is multiplied by.
static const double VANISHING = 200;

typedef struct prover {
  iq_padding_split *split;
  iq_independence analysis;
  iq_bound *bounds;       // by value id
  iq_body_input **inputs; // by value id; null for other values
  bool *is_meeting;       // by node id: tokens meet there
} prover;

// These are examined once the analysis has found nothing worse.
static bool excuse(const iq_independence *analysis, const iq_node *node, int which) {
  const prover *at = analysis->context;
  iq_pick pick;
  at->is_meeting[node->id] =
      which == TOKENS && (iq_node_is(node, "inferq.Attention") || iq_node_is(node, "ReduceSum") ||
                          iq_match_pick(node, &pick));
  return at->is_meeting[node->id];
}

// `back` counts from the last axis, which is 1.
static bool lies_at(const iq_independence *analysis, int which, const iq_value *value, int back) {
  return iq_axis_is_followed(analysis, value, value->view.shape.rank - back, which);
}

static bool has_tokens(const prover *at, const iq_value *value, int back) {
  return lies_at(&at->analysis, TOKENS, value, back);
}

const char *iq_find_mask_margin(const iq_independence *analysis, int tokens, const iq_bound *bounds,
                                const iq_node *attention, double *out_margin) {
  const iq_value *kept = iq_node_input(attention, MASK + 1);
  if (!lies_at(analysis, tokens, attention->inputs[1], 1) ||
      !lies_at(analysis, tokens, attention->inputs[2], 2) ||
      lies_at(analysis, tokens, attention->inputs[0], 1) ||
      lies_at(analysis, tokens, attention->inputs[1], 2) ||
      (kept && !lies_at(analysis, tokens, kept, 1))) {
    return "does not have one key for each token";
  }
  const iq_attention_attributes stated = iq_attention_attributes_of(attention->attributes);
  const float *levels = stated.probability_quantization;
  if (levels && (levels[1] < levels[2] || levels[1] > levels[3])) {
    return "quantizes a probability of 0 to another number";
  }
  const double scores = iq_bound_scores(bounds, attention);
  if (!isfinite(scores) || !isfinite(iq_bound_of(bounds, attention->inputs[2]))) {
    return "has operands that are not known to be finite";
  }
  *out_margin = 2 * scores + VANISHING;
  return NULL;
}

static const char *check_attention(prover *at, const iq_node *node) {
  const iq_value *mask = iq_node_input(node, MASK);
  iq_body_input *input = mask ? at->inputs[mask->id] : NULL;
  if (!input || mask->view.type != IQ_F32 || !has_tokens(at, mask, 1) ||
      __builtin_popcount(input->token_axes) != 1 + has_tokens(at, mask, 2)) {
    return "has no mask over the tokens that is made before the layers";
  }
  double margin = 0;
  const char *reason = iq_find_mask_margin(&at->analysis, TOKENS, at->bounds, node, &margin);
  if (reason) {
    return reason;
  }
  const iq_attention_attributes stated = iq_attention_attributes_of(node->attributes);
  input->zeroes_masked_rows = (input->margin == 0 || input->zeroes_masked_rows) &&
                              (stated.zero_masked_rows || stated.zero_nan_rows);
  input->margin = fmax(input->margin, margin);
  return NULL;
}

// An input such that the value is 0 for each token for which all of that input is. Or null.
static iq_body_input *find_gate(const prover *at, const iq_value *value, int steps) {
  const iq_node *node = value->producer;
  if (steps == 0 || iq_followed_axis(&at->analysis, value, TOKENS) < 0) {
    return NULL;
  }
  if (!node) {
    return at->inputs[value->id];
  }
  if (iq_node_is(node, "Mul")) {
    iq_body_input *gate = NULL;
    for (size_t i = 2; !gate && i-- > 0;) {
      gate = isfinite(iq_bound_of(at->bounds, node->inputs[!i]))
                 ? find_gate(at, node->inputs[i], steps - 1)
                 : NULL;
    }
    return gate;
  }
  const bool keeps_zeros = (node->op->flags & IQ_OP_RESHAPES) || iq_node_is(node, "Cast") ||
                           iq_node_is(node, "Expand") || iq_node_is(node, "Transpose");
  return keeps_zeros ? find_gate(at, node->inputs[0], steps - 1) : NULL;
}

static const char *check_meeting(prover *at, const iq_node *node) {
  iq_padding_split *split = at->split;
  iq_pick pick;
  if (iq_node_is(node, "inferq.Attention")) {
    return check_attention(at, node);
  }
  if (iq_match_pick(node, &pick)) {
    split->leading = iq_max(split->leading, pick.start >= 0 ? pick.start + pick.count : 0);
    split->trailing = iq_max(split->trailing, -pick.start);
    return NULL;
  }
  iq_body_input *gate = find_gate(at, node->inputs[0], MOST_GATE_STEPS);
  if (gate) {
    gate->is_gate = true;
  }
  return gate ? NULL : "sums over tokens that no mask is known to clear";
}

static const char *check_node(prover *at, const iq_node *node) {
  for (size_t i = 0; i < node->input_count && i < 32; i++) {
    if ((node->op->index_inputs & IQ_INPUT_BIT(i)) && node->inputs[i] &&
        iq_followed_axis(&at->analysis, node->inputs[i], TOKENS) != IQ_WITHOUT_ITEMS) {
      return "has an index for each token, which may be out of range";
    }
  }
  const iq_value *mask = iq_node_is(node, "inferq.Attention") ? iq_node_input(node, MASK) : NULL;
  if (mask && !at->is_meeting[node->id] &&
      iq_followed_axis(&at->analysis, mask, TOKENS) != IQ_WITHOUT_ITEMS) {
    return "masks other keys for each token, which may leave it none";
  }
  if (iq_node_is(node, "MatMul") &&
      iq_followed_axis(&at->analysis, node->outputs[0], TOKENS) != IQ_WITHOUT_ITEMS) {
    at->split->multiplications += (double)iq_max(iq_view_count(&node->inputs[1]->view), 0);
  }
  return at->is_meeting[node->id] ? check_meeting(at, node) : NULL;
}

static iq_status *blame(prover *at, const char *place, const iq_node *node, const char *reason,
                        const char **out_obstacle) {
  *out_obstacle = iq_arena_format(&at->split->arena, "%snode \"%s\" (%s) %s", place, node->name,
                                  node->op->name, reason);
  return *out_obstacle ? NULL : iq_out_of_memory();
}

static const char *check_outputs(const prover *at) {
  const iq_graph *body = at->split->body;
  for (size_t i = 0; i < body->output_count; i++) {
    const iq_value *output = body->outputs[i].value;
    at->split->output_axes[i] = iq_followed_axis(&at->analysis, output, SEQUENCES);
    if (iq_followed_axis(&at->analysis, output, TOKENS) != IQ_WITHOUT_ITEMS) {
      return "an output has a result for each token";
    }
    if (at->split->output_axes[i] == IQ_ENTANGLED) {
      return "an output does not have an axis for the sequences";
    }
  }
  return NULL;
}

static void mark_inputs(prover *at, const iq_bound *given) {
  const iq_graph *body = at->split->body;
  for (size_t i = 0; i < body->input_count; i++) {
    const iq_value *value = body->inputs[i].value;
    iq_body_input *input = at->inputs[value->id] = &at->split->inputs[i];
    at->bounds[value->id] = given[i];
    input->largest = given[i].largest;
    for (int axis = 0; axis < value->view.shape.rank; axis++) {
      if (axis == input->batch_axis || input->token_axes >> axis & 1) {
        iq_independence_follow(&at->analysis, value, axis,
                               axis == input->batch_axis ? SEQUENCES : TOKENS);
      }
    }
  }
}

static iq_status *prove(prover *at, const iq_bound *given, const char **out_obstacle) {
  const iq_graph *body = at->split->body;
  iq_independence *analysis = &at->analysis;
  at->bounds = iq_arena_allocate(&analysis->arena, body->value_count, sizeof *at->bounds);
  at->inputs = iq_arena_allocate(&analysis->arena, body->value_count, sizeof *at->inputs);
  at->is_meeting = iq_arena_allocate(&analysis->arena, body->node_count, sizeof(bool));
  at->split->output_axes = iq_arena_allocate(&at->split->arena, body->output_count, sizeof(int));
  IQ_TRY_ALLOCATION(at->bounds && at->inputs && at->is_meeting && at->split->output_axes);
  mark_inputs(at, given);
  analysis->excuse = excuse;
  analysis->context = at;
  iq_independence_run(analysis);
  if (analysis->stopper) {
    return blame(at, analysis->stopped == TOKENS ? "along the tokens, " : "along the batch, ",
                 analysis->stopper, analysis->reason, out_obstacle);
  }
  *out_obstacle = check_outputs(at);
  if (*out_obstacle) {
    return NULL;
  }
  iq_bound_graph(body, at->bounds);
  for (const iq_node *node = body->first; node; node = node->next) {
    const char *reason = check_node(at, node);
    if (reason) {
      return blame(at, "", node, reason, out_obstacle);
    }
    at->split->node_count++;
  }
  *out_obstacle = "no attention has a mask over the tokens";
  for (size_t i = 0; i < at->split->input_count; i++) {
    *out_obstacle = at->split->inputs[i].margin > 0 ? NULL : *out_obstacle;
  }
  return NULL;
}

iq_status *iq_padding_prove(iq_padding_split *split, const iq_bound *given,
                            const char **out_obstacle) {
  prover at = {split};
  iq_status *status = iq_independence_start(&at.analysis, split->body);
  status = status ? status : prove(&at, given, out_obstacle);
  iq_independence_free(&at.analysis);
  return status;
}
