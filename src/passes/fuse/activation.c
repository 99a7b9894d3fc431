// Puts activations back together. They are matched by their algebra, not by one order of nodes.
#include <math.h>

#include "ops/core/unary.h"
#include "passes/match.h"
#include "passes/rules.h"

enum {
  TERMS = 4,     // up to the cube in Gelu's approximation
  MOST_DEPTH = 6 // the longest way from an activation's function up to its input
};

static const double GELU_CUBE = 0.044715;

// A gate runs from 0 to 1, so a real one has an offset of about a half.
static const double MOST_OFFSET = 4;

typedef struct polynomial {
  double terms[TERMS];
} polynomial;

static bool multiply(polynomial a, polynomial b, polynomial *out_product) {
  *out_product = (polynomial){{0}};
  for (int i = 0; i < TERMS; i++) {
    for (int j = 0; j < TERMS; j++) {
      if (i + j < TERMS) {
        out_product->terms[i + j] += a.terms[i] * b.terms[j];
      } else if (a.terms[i] * b.terms[j] != 0) {
        return false;
      }
    }
  }
  return true;
}

// Expresses the value as a polynomial of `x`.
static bool expand(const iq_value *value, const iq_value *x, int depth, polynomial *out_result) {
  *out_result = (polynomial){{0, value == x}};
  if (value == x || iq_is_scalar(value, &out_result->terms[0])) {
    return true;
  }
  const iq_node *node = value->producer;
  polynomial a;
  polynomial b;
  if (depth == MOST_DEPTH || !iq_operand(node, 1) || !(node->op->flags & IQ_OP_ELEMENTWISE) ||
      !expand(node->inputs[0], x, depth + 1, &a) || !expand(node->inputs[1], x, depth + 1, &b)) {
    return false;
  }
  if (iq_node_is(node, "Add")) {
    for (int i = 0; i < TERMS; i++) {
      out_result->terms[i] = a.terms[i] + b.terms[i];
    }
    return true;
  }
  if (iq_node_is(node, "Div") && node->inputs[1]->constant) {
    return multiply(a, (polynomial){{1 / b.terms[0]}}, out_result);
  }
  if (iq_node_is(node, "Pow") && iq_scalar_is(node->inputs[1], 3)) {
    return multiply(a, a, &b) && multiply(a, b, out_result);
  }
  return iq_node_is(node, "Mul") && multiply(a, b, out_result);
}

static bool is_polynomial(const iq_value *value, const iq_value *x, polynomial expected) {
  polynomial found;
  bool matches = expand(value, x, 0, &found);
  for (int i = 0; i < TERMS; i++) {
    matches = matches && iq_is_near(found.terms[i], expected.terms[i]);
  }
  return matches;
}

// source * slope + offset
typedef struct line {
  iq_value *source;
  double slope;
  double offset;
} line;

// Takes in the scalar steps above the source that nothing else uses. It stops before an offset that
// the source would have to cancel.
static line extend(line result, bool with_shifts) {
  iq_affine step;
  for (int i = 0;
       i < MOST_DEPTH && iq_value_sole_user(result.source) &&
       iq_match_scalar_affine(result.source->producer, &step) && (with_shifts || !step.shifts);
       i++) {
    line longer = {step.input, result.slope * iq_affine_factor(&step, 0),
                   result.offset + result.slope * iq_affine_shift(&step, 0)};
    if (!iq_is_moderate(longer.slope) || fabs(longer.offset) > MOST_OFFSET) {
      break;
    }
    result = longer;
  }
  return result;
}

// Whether the node is Clip(x, 0, 1 / slope).
static bool clips_to_unit(const iq_node *clip, double slope) {
  double highest = 0;
  return iq_scalar_is(iq_operand(clip, 1), 0) && iq_is_scalar(iq_operand(clip, 2), &highest) &&
         highest > 0 && iq_is_near(highest * slope, 1);
}

static iq_value *fuse_gelu(iq_builder *builder, iq_value *x, const iq_value *gate) {
  const iq_node *exact = iq_only_made_by(gate, "Erf");
  iq_node *approximate = iq_only_made_by(gate, "Tanh");
  double slope = sqrt(M_2_PI);
  if (exact && is_polynomial(exact->inputs[0], x, (polynomial){{0, M_SQRT1_2}})) {
    return iq_emit(builder, "Gelu", x);
  }
  if (approximate &&
      is_polynomial(approximate->inputs[0], x, (polynomial){{0, slope, 0, slope * GELU_CUBE}})) {
    return iq_emit_with(builder, "Gelu", IQ_VALUES(x),
                        IQ_ATTRIBUTES(IQ_STRING("approximate", "tanh")));
  }
  if (exact || approximate) {
    gate->producer->note = "not Gelu: the argument has other constants";
  }
  return NULL;
}

static bool is_hard_gate(const iq_value *x, line gate) {
  const iq_node *hard = iq_only_made_by(gate.source, "HardSigmoid");
  const iq_node *clip = iq_only_made_by(gate.source, "Clip");
  if (hard) {
    return hard->inputs[0] == x && iq_is_near(gate.slope, 1) &&
           iq_is_near(iq_unary_settings_of(hard).first, 1.0 / 6) &&
           iq_is_near(iq_unary_settings_of(hard).second, 0.5);
  }
  return clip && clips_to_unit(clip, gate.slope) &&
         is_polynomial(clip->inputs[0], x, (polynomial){{0.5 / gate.slope, 1 / (6 * gate.slope)}});
}

static bool is_softplus(const iq_value *value, const iq_value *x) {
  const iq_value *sum = iq_operand(iq_only_made_by(value, "Log"), 0);
  iq_affine one;
  if (iq_match_scalar_affine(iq_only_made_by(sum, "Add"), &one)) {
    return iq_affine_shift(&one, 0) == 1 && iq_operand(iq_only_made_by(one.input, "Exp"), 0) == x;
  }
  return iq_operand(iq_only_made_by(value, "Softplus"), 0) == x;
}

// Matches x * gate.
static iq_value *fuse_gate(iq_builder *builder, iq_value *x, line gate) {
  if (iq_is_near(gate.slope, 0.5) && iq_is_near(gate.offset, 0.5)) {
    return fuse_gelu(builder, x, gate.source);
  }
  if (gate.offset == 0 && is_hard_gate(x, gate)) {
    return iq_emit(builder, "HardSwish", x);
  }
  if (gate.offset != 0 || gate.slope != 1) {
    return NULL;
  }
  if (is_softplus(iq_operand(iq_only_made_by(gate.source, "Tanh"), 0), x)) {
    return iq_emit(builder, "Mish", x);
  }
  iq_value *argument = iq_operand(iq_only_made_by(gate.source, "Sigmoid"), 0);
  line inner = argument ? extend((line){argument, 1, 0}, false) : (line){0};
  if (inner.source != x) {
    return NULL;
  }
  return iq_emit_with(builder, "Swish", IQ_VALUES(x),
                      IQ_ATTRIBUTES(IQ_FLOAT("alpha", (float)inner.slope)));
}

// The node as a scalar multiple of a value, which may be its own output.
static line as_multiple(const iq_node *node) {
  iq_affine step;
  if (!iq_match_scalar_affine(node, &step) || step.shifts) {
    return (line){node->outputs[0], 1, 0};
  }
  return extend((line){step.input, iq_affine_factor(&step, 0), 0}, false);
}

// The root of a pattern may have any number of users; other nodes have one.
static const iq_node *root_or_only(const iq_node *root, const iq_value *value, const char *name) {
  return value->producer == root ? iq_made_by(value, name) : iq_only_made_by(value, name);
}

iq_value *iq_fuse_gated_activation(iq_rewriter *rewriter, iq_node *node) {
  line outer = as_multiple(node);
  const iq_node *product = root_or_only(node, outer.source, "Mul");
  iq_value *fused = NULL;
  for (size_t side = 0; !fused && iq_gives_floats(product) && side < 2; side++) {
    line x = extend((line){product->inputs[side], outer.slope, 0}, false);
    if (iq_shape_equal(&x.source->view.shape, &node->outputs[0]->view.shape)) {
      line gate = extend((line){product->inputs[1 - side], x.slope, 0}, true);
      fused = fuse_gate(&rewriter->builder, x.source, gate);
    }
  }
  return fused;
}

iq_value *iq_fuse_hard_sigmoid(iq_rewriter *rewriter, iq_node *node) {
  line outer = as_multiple(node);
  const iq_node *clip = root_or_only(node, outer.source, "Clip");
  // A limit just below 1 is there to keep a logarithm finite.
  if (!iq_gives_floats(clip) || !clips_to_unit(clip, outer.slope) ||
      (float)(iq_view_float(&clip->inputs[2]->view, 0) * outer.slope) != 1) {
    return NULL;
  }
  line inner = extend((line){clip->inputs[0], outer.slope, 0}, true);
  if (inner.offset == 0) {
    return NULL;
  }
  return iq_emit_with(
      &rewriter->builder, "HardSigmoid", IQ_VALUES(inner.source),
      IQ_ATTRIBUTES(IQ_FLOAT("alpha", (float)inner.slope), IQ_FLOAT("beta", (float)inner.offset)));
}

iq_value *iq_simplify_power(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  double exponent = 0;
  if (!iq_node_is(node, "Pow") || !iq_gives_floats(node) ||
      !iq_is_scalar(node->inputs[1], &exponent) ||
      !iq_shape_equal(&node->inputs[0]->view.shape, &node->outputs[0]->view.shape)) {
    return NULL;
  }
  if (exponent == -1) {
    return iq_emit(builder, "Reciprocal", node->inputs[0]);
  }
  return exponent == 2 ? iq_emit(builder, "Mul", node->inputs[0], node->inputs[0]) : NULL;
}
