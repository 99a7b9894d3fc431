#include "passes/padding/bounds.h"

#include <float.h>
#include <math.h>

#include "base/sizes.h"
#include "ops/core/matmul.h"
#include "ops/infer.h"
#include "ops/nn/normalization.h"
#include "passes/fuse/scaling.h"
#include "passes/quant/quantized.h"

// Added to the lowest f32, a score of this size leaves it finite.
static const double HUGE_MAGNITUDE = 1e30;
// The squares of a normalization's row sum to less than the largest f32.
static const double HUGE_TO_NORMALIZE = 1e15;
// For each node, which may round as coarsely as bf16.
static const double ROUNDING = 1.01;

enum {
  COLUMN_BLOCK = 1024
};

static const iq_bound unbounded = {INFINITY, INFINITY};

double iq_bound_elements(const iq_view *view, int64_t first, int64_t count) {
  if (view->type == IQ_F32) {
    const float largest =
        iq_largest_magnitude(&(iq_view){IQ_F32, {1, {count}}, (float *)view->data + first});
    return isnan(largest) ? INFINITY : largest;
  }
  double largest = 0;
  for (int64_t i = first; i < first + count; i++) {
    const double magnitude = fabs(iq_view_float(view, i));
    largest = isnan(magnitude) ? INFINITY : fmax(largest, magnitude);
  }
  return largest;
}

double iq_bound_of(const iq_bound *bounds, const iq_value *value) {
  if (!value) {
    return 0;
  }
  if (value->view.type == IQ_BOOL || iq_type_is_byte(value->view.type)) {
    return value->view.type == IQ_BOOL ? 1 : UINT8_MAX;
  }
  return value->constant ? iq_bound_elements(&value->view, 0, iq_view_count(&value->view))
         : bounds        ? bounds[value->id].largest
                         : INFINITY;
}

iq_bound iq_bound_normalization(const iq_node *node) {
  if ((!iq_node_is(node, "LayerNormalization") && !iq_node_is(node, "inferq.RMSNorm")) ||
      node->output_count != 1 || !(iq_norm_epsilon(node->attributes) >= FLT_MIN)) {
    return unbounded;
  }
  const iq_shape *shape = &node->inputs[0]->view.shape;
  const int64_t axis = iq_norm_axis(node->attributes);
  const int64_t width =
      shape->rank > 0
          ? iq_shape_product(shape, (int)(axis < 0 ? axis + shape->rank : axis), shape->rank)
          : IQ_UNKNOWN;
  const iq_value *scales = iq_node_input(node, 1);
  const double scale = scales ? iq_bound_of(NULL, scales) : 1;
  const double shift = iq_bound_of(NULL, iq_node_input(node, 2));
  const double root = ROUNDING * sqrt((double)width);
  return width > 0 ? (iq_bound){root * scale + shift, root * (scale + shift)} : unbounded;
}

static double largest_column_norm(const iq_view *matrix) {
  const int64_t columns = matrix->shape.dims[1];
  double largest = 0;
  for (int64_t first = 0; first < columns; first += COLUMN_BLOCK) {
    const int64_t count = iq_min(COLUMN_BLOCK, columns - first);
    float sums[COLUMN_BLOCK] = {0};
    for (int64_t row = 0; row < matrix->shape.dims[0]; row++) {
      const float *weights = (const float *)matrix->data + row * columns + first;
      for (int64_t i = 0; i < count; i++) {
        sums[i] += weights[i] * weights[i];
      }
    }
    largest = fmax(largest, iq_bound_elements(&(iq_view){IQ_F32, .data = sums}, 0, count));
  }
  // The squares that underflowed are allowed for.
  return sqrt(largest + (double)matrix->shape.dims[0] * FLT_MIN);
}

// By the Cauchy-Schwarz inequality.
static double bound_product(const iq_bound *bounds, const iq_value *left, const iq_value *right) {
  const iq_shape *a = &left->view.shape;
  const iq_shape *b = &right->view.shape;
  if (a->rank < 1 || b->rank < 2) {
    return INFINITY;
  }
  const int64_t depth = iq_max(a->dims[a->rank - 1], b->dims[b->rank - 2]);
  const double root = sqrt((double)(depth >= 0 ? depth : IQ_MAX_ELEMENTS));
  const double row = root * iq_bound_of(bounds, left);
  const bool is_matrix = right->constant && b->rank == 2 && right->view.type == IQ_F32;
  return (left->constant ? row : fmin(row, bounds[left->id].norm)) *
         (is_matrix ? largest_column_norm(&right->view) : root * iq_bound_of(bounds, right));
}

double iq_bound_scores(const iq_bound *bounds, const iq_node *attention) {
  const iq_attention_attributes stated = iq_attention_attributes_of(attention->attributes);
  double largest = bound_product(bounds, attention->inputs[0], attention->inputs[1]);
  const float *levels = stated.score_quantization;
  if (levels && largest < HUGE_MAGNITUDE) {
    largest = fabsf(levels[0]) * fmaxf(fabsf(levels[2] - levels[1]), fabsf(levels[3] - levels[1]));
  }
  const double scaled = ROUNDING * largest * fabsf(stated.scale);
  return largest < HUGE_MAGNITUDE && scaled < HUGE_MAGNITUDE ? scaled : INFINITY;
}

static bool is_among(const iq_node *node, const char *const *names) {
  while (*names && !iq_node_is(node, *names)) {
    names++;
  }
  return *names != NULL;
}

#define IS_AMONG(node, ...) is_among((node), (const char *const[]){__VA_ARGS__, NULL})

static double smallest_magnitude(const iq_value *value) {
  double smallest = value->constant ? INFINITY : 0;
  for (int64_t i = 0; value->constant && i < iq_view_count(&value->view); i++) {
    smallest = fmin(smallest, fabs(iq_view_float(&value->view, i)));
  }
  return smallest;
}

// For a node whose operands are all finite, and at most `largest`.
static double bound_simple(const iq_bound *bounds, const iq_node *node, double largest) {
  const double first = iq_bound_of(bounds, node->inputs[0]);
  const double second = iq_bound_of(bounds, iq_node_input(node, 1));
  const double third = iq_bound_of(bounds, iq_node_input(node, 2));
  double number = 0;
  if (IS_AMONG(node, "Add", "Sub")) {
    return first + second;
  }
  if (iq_node_is(node, "Mul")) {
    return first * second;
  }
  if (iq_node_is(node, "Div")) {
    return first / smallest_magnitude(node->inputs[1]);
  }
  if (iq_node_is(node, "Pow") && iq_is_scalar(node->inputs[1], &number)) {
    return number >= 0 && number == floor(number) ? pow(first, number) : INFINITY;
  }
  if (iq_node_is(node, "DequantizeLinear")) {
    return (first + third) * second;
  }
  if (iq_node_is(node, "inferq.Rotation")) {
    return first * fmax(second + third, 1);
  }
  if (IS_AMONG(node, "LeakyRelu", "Elu")) {
    return (first + 1) * (1 + fabsf(iq_attribute_float(node->attributes, "alpha", 1)));
  }
  if (IS_AMONG(node, "Tanh", "Sigmoid", "HardSigmoid", "Erf", "Sin", "Cos", "Softmax")) {
    return 1;
  }
  const bool keeps = IS_AMONG(node, "Gelu", "Relu", "Swish", "HardSwish", "Mish", "Neg", "Abs",
                              "Max", "Min", "Clip", "Where", "Cast", "ReduceMax", "ReduceMin");
  return keeps ? largest : INFINITY;
}

static iq_bound bound_node(const iq_bound *bounds, const iq_node *node) {
  const iq_type type = node->outputs[0]->view.type;
  const bool moves = node->op->flags & IQ_OP_MOVES_ELEMENTS;
  if (iq_type_is_float(type) && type != IQ_F32) {
    return unbounded;
  }
  if (iq_node_is(node, "MatMul")) {
    return (iq_bound){bound_product(bounds, node->inputs[0], node->inputs[1]), INFINITY};
  }
  if (iq_node_is(node, "inferq.Attention")) {
    // Quantizing a probability at most doubles it.
    const bool is_finite = isfinite(iq_bound_scores(bounds, node));
    return (iq_bound){is_finite ? 2 * iq_bound_of(bounds, node->inputs[2]) : INFINITY, INFINITY};
  }
  double largest = 0;
  for (size_t i = 0; i < node->input_count; i++) {
    largest = moves && !iq_op_moves_input(node->op, i)
                  ? largest
                  : fmax(largest, iq_bound_of(bounds, node->inputs[i]));
  }
  const iq_bound normalized = iq_bound_normalization(node);
  if (isfinite(normalized.largest)) {
    return largest < HUGE_TO_NORMALIZE ? normalized : unbounded;
  }
  if (node->op->flags & IQ_OP_READS_SHAPE_ONLY) {
    return (iq_bound){IQ_MAX_ELEMENTS, INFINITY};
  }
  if (moves || isinf(largest)) {
    return (iq_bound){largest, INFINITY};
  }
  return iq_node_input(node, 0) ? (iq_bound){bound_simple(bounds, node, largest), INFINITY}
                                : unbounded;
}

void iq_bound_node(const iq_node *node, iq_bound *bounds) {
  iq_bound bound = node->output_count > 0 ? bound_node(bounds, node) : unbounded;
  bound.largest *= ROUNDING;
  for (size_t i = 0; i < node->output_count; i++) {
    bounds[node->outputs[i]->id] = bound.largest < HUGE_MAGNITUDE ? bound : unbounded;
  }
}

void iq_bound_graph(const iq_graph *graph, iq_bound *bounds) {
  for (const iq_node *node = graph->first; node; node = node->next) {
    iq_bound_node(node, bounds);
  }
}
