// Fuses MatMul, scale, mask, Softmax and MatMul into inferq.Attention.
#include "ops/compose.h"
#include "ops/nn/softmax.h"
#include "passes/match.h"
#include "passes/quant/quantized.h"
#include "passes/rules.h"

enum {
  MOST_STEPS = 5,        // between the scores and the Softmax
  MOST_OPERAND_NODES = 4 // between a scale and the product that it is taken into
};

typedef enum step_kind {
  SCALES,
  ADDS_MASK,
  FILLS,
  QUANTIZES
} step_kind;

typedef struct step {
  step_kind kind;
  const iq_node *node;
  size_t side;   // the input that carries the scores
  double number; // the factor
  iq_levels levels;
} step;

typedef struct attention {
  const iq_node *product;
  step steps[MOST_STEPS]; // from the Softmax upward
  int step_count;
  iq_node *softmax;
  bool guarded;
  bool quantizes_probabilities;
  iq_levels probability_levels;
} attention;

// What is quantized and dequantized again with the same parameters, or null.
static iq_value *under_quantization(const iq_value *value, iq_levels *out_levels) {
  const iq_node *dequantize = iq_only_made_by(value, "DequantizeLinear");
  const iq_node *quantize = iq_only_made_by(iq_operand(dequantize, 0), "QuantizeLinear");
  return iq_share_levels(quantize, dequantize, out_levels) ? quantize->inputs[0] : NULL;
}

static bool match_scale(const iq_node *node, iq_affine *out_affine) {
  return iq_match_scalar_affine(node, out_affine) && !out_affine->shifts &&
         iq_affine_factor(out_affine, 0) > 0 && iq_is_moderate(iq_affine_factor(out_affine, 0));
}

// Follows the scores up to their product. Either operand of an Add may be the scores.
static bool trace_scores(attention *found, const iq_value *value, int depth) {
  found->product = iq_only_made_by(value, "MatMul");
  found->step_count = depth;
  const iq_node *node = value->producer;
  if (found->product || depth == MOST_STEPS || !node || !iq_value_sole_user(value)) {
    return found->product != NULL;
  }
  step *next = &found->steps[depth];
  iq_affine scale;
  if (match_scale(node, &scale)) {
    *next = (step){SCALES, .number = iq_affine_factor(&scale, 0)};
    return trace_scores(found, scale.input, depth + 1);
  }
  *next = (step){QUANTIZES};
  const iq_value *unquantized = under_quantization(value, &next->levels);
  if (unquantized) {
    return trace_scores(found, unquantized, depth + 1);
  }
  for (size_t side = 0; iq_node_is(node, "Add") && side < 2; side++) {
    *next = (step){ADDS_MASK, node, side};
    if (trace_scores(found, node->inputs[side], depth + 1)) {
      return true;
    }
  }
  for (size_t side = 1; iq_node_is(node, "Where") && side < 3; side++) {
    *next = (step){FILLS, node, side};
    if (iq_is_scalar(node->inputs[3 - side], &next->number)) {
      return trace_scores(found, node->inputs[side], depth + 1);
    }
  }
  return false;
}

// Finds the Softmax above the second product, and returns how many uses its result should have.
static size_t trace_probabilities(attention *found, const iq_value *value) {
  const iq_value *unquantized = under_quantization(value, &found->probability_levels);
  found->quantizes_probabilities = unquantized != NULL;
  value = unquantized ? unquantized : value;
  const iq_node *guard = iq_only_made_by(value, "Where");
  const iq_value *tested = iq_operand(iq_only_made_by(iq_operand(guard, 0), "IsNaN"), 0);
  found->guarded = tested && tested == iq_operand(guard, 2) &&
                   iq_scalar_is(iq_operand(guard, 1), 0) &&
                   tested->view.shape.rank == value->view.shape.rank;
  found->softmax = iq_made_by(found->guarded ? tested : value, "Softmax");
  return found->guarded ? 2 : 1;
}

// The separate nodes compute a repeated score once. Two different symbols are most likely equal.
static bool may_enlarge_matrices(const iq_shape *mask, const iq_shape *scores) {
  bool enlarges = mask->rank < 0;
  for (int back = 1; back <= 2 && back <= mask->rank; back++) {
    int64_t own = mask->dims[mask->rank - back];
    int64_t size = scores->dims[scores->rank - back];
    enlarges = enlarges || (own != 1 && (size == 1 || (own >= 0 && size < 0)));
  }
  return enlarges;
}

static const char *objection_to_steps(const attention *found) {
  int masks = 0;
  bool quantized = false;
  for (int i = found->step_count; i-- > 0;) {
    const step *at = &found->steps[i];
    if (at->kind == QUANTIZES && (quantized || masks > 0)) {
      return "not attention: the scores are quantized twice, or after the mask";
    }
    quantized = quantized || at->kind == QUANTIZES;
    if (at->kind != ADDS_MASK && at->kind != FILLS) {
      continue;
    }
    const iq_value *mask = at->node->inputs[at->kind == FILLS ? 0 : 1 - at->side];
    if (may_enlarge_matrices(&mask->view.shape, &found->product->outputs[0]->view.shape)) {
      return "not attention: the mask may be larger than the scores";
    }
    masks++;
  }
  return NULL;
}

// Null if the pattern matches.
static const char *objection(attention *found, const iq_node *second, size_t expected_uses) {
  const iq_value *probabilities = found->softmax->outputs[0];
  int64_t axis = iq_softmax_axis(found->softmax->attributes);
  if (!iq_gives_floats(second) || !iq_gives_floats(found->softmax)) {
    return "not attention: it is not f32, or its rank is not known";
  }
  if (axis != -1 && axis != probabilities->view.shape.rank - 1) {
    return "not attention: the Softmax is not over the last axis";
  }
  if (probabilities->use_count != expected_uses || probabilities->port_count > 0) {
    return "not attention: the probabilities are also used elsewhere";
  }
  if (!trace_scores(found, found->softmax->inputs[0], 0)) {
    return "not attention: the scores are used elsewhere, or are more than a scaled and masked "
           "MatMul";
  }
  if (found->product->inputs[0]->view.shape.rank < 2 ||
      found->product->inputs[1]->view.shape.rank < 2 || second->inputs[1]->view.shape.rank < 2) {
    return "not attention: an operand is a vector";
  }
  return objection_to_steps(found);
}

// The operand without its scalar factors, which go into `scale`.
static iq_value *emit_unscaled(iq_rewriter *rewriter, iq_value *value, double *scale, int depth) {
  const iq_node *node = value->producer;
  iq_affine affine;
  if (!node || depth == MOST_OPERAND_NODES || !iq_value_sole_user(value)) {
    return value;
  }
  if (match_scale(node, &affine)) {
    *scale *= iq_affine_factor(&affine, 0);
    return emit_unscaled(rewriter, affine.input, scale, depth + 1);
  }
  if (!iq_node_is(node, "Transpose") && !(node->op->flags & IQ_OP_RESHAPES)) {
    return value;
  }
  iq_value *input = emit_unscaled(rewriter, node->inputs[0], scale, depth + 1);
  return input == node->inputs[0] ? value : iq_emit_copy(rewriter, node, 0, input);
}

// The additive mask after the step. `mask` and the result may be null.
static iq_value *emit_mask(iq_builder *builder, const step *at, iq_value *mask) {
  if (at->kind == ADDS_MASK) {
    return iq_emit_sum(builder, mask, at->node->inputs[1 - at->side]);
  }
  if (at->kind == FILLS) {
    iq_value *kept = mask ? mask : iq_emit_scalar(builder, IQ_F32, 0);
    iq_value *fill = at->node->inputs[3 - at->side];
    return iq_emit(builder, "Where", at->node->inputs[0], at->side == 1 ? kept : fill,
                   at->side == 1 ? fill : kept);
  }
  return at->kind == SCALES && mask ? iq_emit_scaled(builder, mask, at->number) : mask;
}

// Which scores no fill has replaced after the step. Null stands for all.
static iq_value *emit_kept(iq_builder *builder, const step *at, iq_value *kept) {
  if (at->kind != FILLS) {
    return kept;
  }
  iq_value *own = at->node->inputs[0];
  if (at->side == 2) {
    const iq_node *negation = iq_made_by(own, "Not");
    own = negation ? negation->inputs[0] : iq_emit(builder, "Not", own);
  }
  return kept ? iq_emit(builder, "And", kept, own) : own;
}

static iq_attribute describe_levels(const char *name, const iq_levels *levels, double divisor,
                                    float *storage) {
  const float numbers[] = {(float)(levels->scale / divisor), (float)levels->zero_point,
                           (float)levels->lowest, (float)levels->highest};
  memcpy(storage, numbers, sizeof numbers);
  return (iq_attribute){name, IQ_ATTRIBUTE_FLOATS, 4, storage};
}

static iq_value *emit_attention(iq_rewriter *rewriter, const attention *found, iq_value *values) {
  iq_builder *builder = &rewriter->builder;
  double scale = 1;
  iq_value *queries = emit_unscaled(rewriter, found->product->inputs[0], &scale, 0);
  iq_value *keys = emit_unscaled(rewriter, found->product->inputs[1], &scale, 0);
  iq_value *mask = NULL;
  iq_value *kept = NULL;
  iq_attribute attributes[5];
  size_t count = 0;
  float numbers[2][4];
  for (int i = found->step_count; i-- > 0;) {
    const step *at = &found->steps[i];
    mask = emit_mask(builder, at, mask);
    kept = emit_kept(builder, at, kept);
    scale *= at->kind == SCALES ? at->number : 1;
    if (at->kind == QUANTIZES) {
      // Attention quantizes before it scales.
      attributes[count++] = describe_levels("score_quantization", &at->levels, scale, numbers[0]);
    }
  }
  if (found->quantizes_probabilities) {
    attributes[count++] =
        describe_levels("probability_quantization", &found->probability_levels, 1, numbers[1]);
  }
  attributes[count++] = IQ_FLOAT("scale", (float)scale);
  attributes[count++] = IQ_INT("zero_nan_rows", found->guarded);
  attributes[count++] = IQ_INT("masks_broadcast", 1);
  builder->name = found->softmax->name;
  return iq_emit_with(builder, "inferq.Attention", IQ_VALUES(queries, keys, values, mask, kept),
                      (iq_attributes){attributes, count});
}

iq_value *iq_fuse_attention(iq_rewriter *rewriter, iq_node *node) {
  if (!iq_node_is(node, "MatMul")) {
    return NULL;
  }
  attention found = {0};
  size_t expected_uses = trace_probabilities(&found, node->inputs[0]);
  if (!found.softmax) {
    return NULL;
  }
  found.softmax->note = objection(&found, node, expected_uses);
  return found.softmax->note ? NULL : emit_attention(rewriter, &found, node->inputs[1]);
}
