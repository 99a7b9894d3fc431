// The linear models and support vector machines of ai.onnx.ml, and distances between rows.
#include "base/sizes.h"
#include "ops/compose.h"
#include "ops/ml/scores.h"
#include "ops/registry.h"
#include "ops/support.h"

static iq_value *features_of(iq_builder *builder, iq_values inputs) {
  return iq_emit_cast(builder, iq_emit_rows(builder, inputs.items[0]), IQ_F32);
}

// A list attribute as a matrix with `rows` rows.
static iq_value *matrix_of(iq_builder *builder, iq_attributes attributes, const char *name,
                           int64_t rows) {
  iq_value *list = iq_emit_listed(builder, attributes, name);
  if (!list) {
    return iq_builder_error(builder, IQ_INVALID_ARGUMENT, "it has no %s", name);
  }
  return iq_emit(builder, "Reshape", list, iq_emit_list(builder, rows, -1));
}

// Every row of `left` with every row of `right`.
static iq_value *products(iq_builder *builder, iq_value *left, iq_value *right) {
  return iq_emit(builder, "MatMul", left, iq_emit_permuted(builder, right, 1, 0));
}

static iq_value *linear_scores(iq_builder *builder, iq_values inputs, iq_attributes attributes,
                               int64_t count) {
  iq_value *weights = matrix_of(builder, attributes, "coefficients", count);
  iq_value *scores = products(builder, features_of(builder, inputs), weights);
  return iq_emit_sum(builder, scores, iq_emit_listed(builder, attributes, "intercepts"));
}

IQ_EXPANSION(expand_regressor) {
  int64_t targets = iq_require_int(builder, attributes, "targets", 1, 1);
  iq_value *scores = linear_scores(builder, inputs, attributes, targets);
  outputs[0] = iq_emit_transform(builder, scores, iq_require_transform(builder, attributes));
}

IQ_EXPANSION(expand_classifier) {
  const iq_attribute *intercepts = iq_attribute_find(attributes, "intercepts", IQ_ATTRIBUTE_FLOATS);
  iq_transform transform = iq_require_transform(builder, attributes);
  int64_t classes = 0;
  iq_value *labels = iq_emit_labels(builder, attributes, &classes);
  bool is_single = classes == 2 && intercepts && intercepts->count == 1;
  iq_value *scores = linear_scores(builder, inputs, attributes, is_single ? 1 : classes);
  iq_value *all = is_single ? iq_emit_both_scores(builder, scores, false) : scores;
  outputs[0] = iq_emit_best_label(builder, labels, all);
  if (output_count > 1) {
    bool is_probability = is_single && (transform == IQ_NO_TRANSFORM || transform == IQ_PROBIT);
    all = is_probability ? iq_emit_both_scores(builder, scores, true) : all;
    outputs[1] = iq_emit_transform(builder, all, transform);
  }
}

enum {
  LINEAR,
  POLYNOMIAL,
  RADIAL,
  SIGMOID
};

// In f64, because the squares nearly cancel for a row that is close to a vector.
static iq_value *squared_distances(iq_builder *builder, iq_value *rows, iq_value *vectors) {
  rows = iq_emit_cast(builder, rows, IQ_F64);
  vectors = iq_emit_cast(builder, vectors, IQ_F64);
  iq_value *sum = iq_emit_scaled(builder, products(builder, rows, vectors), -2);
  sum = iq_emit(builder, "Add", sum, iq_emit_reduced(builder, "ReduceSumSquare", vectors, 1));
  return iq_emit(builder, "Add", sum,
                 iq_emit(builder, "ReduceSumSquare", rows, iq_emit_list(builder, 1)));
}

// The distance of each row of the first input from each row of the second. As in ONNX Runtime it
// comes from one product, which spares storing every difference.
IQ_EXPANSION(expand_distances) {
  bool takes_root =
      iq_require_choice(builder, attributes, "metric", IQ_CHOICES("sqeuclidean", "euclidean"));
  iq_value *norms[2];
  for (size_t i = 0; i < 2; i++) {
    iq_require_rank(builder, i ? "B" : "A", inputs.items[i], 2, 2);
    norms[i] = iq_emit(builder, "ReduceSumSquare", inputs.items[i], iq_emit_list(builder, 1));
  }
  iq_value *sum = iq_emit_scaled(builder, products(builder, inputs.items[0], inputs.items[1]), -2);
  sum = iq_emit(builder, "Sum", sum, norms[0], iq_emit_transposed(builder, norms[1]));
  // Rounding can leave a sum just below zero.
  sum = iq_emit(builder, "Max", sum, iq_emit_scalar(builder, inputs.items[0]->view.type, 0));
  outputs[0] = takes_root ? iq_emit(builder, "Sqrt", sum) : sum;
}

// kernel_params holds gamma, the offset and the degree.
static iq_value *similarities(iq_builder *builder, iq_value *rows, iq_attributes attributes,
                              int64_t count) {
  int kernel = iq_require_choice(builder, attributes, "kernel_type",
                                 IQ_CHOICES("LINEAR", "POLY", "RBF", "SIGMOID"));
  iq_value *vectors = matrix_of(builder, attributes, "support_vectors", count);
  if (kernel == LINEAR) {
    return products(builder, rows, vectors);
  }
  iq_value *parameters = matrix_of(builder, attributes, "kernel_params", 3);
  iq_value *result = kernel == RADIAL
                         ? iq_emit_cast(builder, squared_distances(builder, rows, vectors), IQ_F32)
                         : products(builder, rows, vectors);
  result = iq_emit(builder, "Mul", result, iq_emit_item(builder, parameters, 0, 0));
  if (kernel == RADIAL) {
    return iq_emit(builder, "Exp", iq_emit(builder, "Neg", result));
  }
  result = iq_emit(builder, "Add", result, iq_emit_item(builder, parameters, 0, 1));
  return kernel == SIGMOID
             ? iq_emit(builder, "Tanh", result)
             : iq_emit(builder, "Pow", result, iq_emit_item(builder, parameters, 0, 2));
}

IQ_EXPANSION(expand_support_regressor) {
  int64_t count = iq_require_int(builder, attributes, "n_supports", 0, 0);
  iq_value *rows = features_of(builder, inputs);
  rows = count > 0 ? similarities(builder, rows, attributes, count) : rows;
  iq_value *scores = products(builder, rows, matrix_of(builder, attributes, "coefficients", 1));
  scores = iq_emit_sum(builder, scores, iq_emit_listed(builder, attributes, "rho"));
  if (iq_attribute_int(attributes, "one_class", 0)) {
    iq_value *is_inside = iq_emit(builder, "Greater", scores, iq_emit_scalar(builder, IQ_F32, 0));
    iq_value *one = iq_emit_scalar(builder, IQ_F32, 1);
    scores = iq_emit(builder, "Where", is_inside, one, iq_emit(builder, "Neg", one));
  }
  outputs[0] = iq_emit_transform(builder, scores, iq_require_transform(builder, attributes));
}

// [2, pairs]: the lower and the higher class of each pair, in the order in which the scores come.
static iq_value *class_pairs(iq_builder *builder, int64_t classes) {
  iq_value *all = iq_emit_count(builder, iq_emit_list(builder, classes));
  iq_value *ordered = iq_emit(builder, "Less", iq_emit_column(builder, all, 1), all);
  return iq_emit(builder, "NonZero", ordered);
}

// [pairs, vectors]. A vector has one coefficient against each of the other classes.
static iq_value *pair_weights(iq_builder *builder, iq_attributes attributes, iq_value *sizes,
                              iq_value *const *sides, int64_t classes) {
  iq_value *coefficients = matrix_of(builder, attributes, "coefficients", classes - 1);
  iq_value *vectors = iq_emit_positions(builder, coefficients, 1);
  iq_value *ends = iq_emit(builder, "CumSum", sizes, iq_emit_scalar(builder, IQ_I64, 0));
  iq_value *passed = iq_emit(builder, "LessOrEqual", ends, iq_emit_column(builder, vectors, 1));
  iq_value *owners =
      iq_emit_reduced(builder, "ReduceSum", iq_emit_cast(builder, passed, IQ_I64), 1);
  iq_value *rivals[] = {iq_emit(builder, "Sub", sides[1], iq_emit_list(builder, 1)), sides[0]};
  iq_value *weights = iq_emit_scalar(builder, IQ_F32, 0);
  for (int side = 0; side < 2; side++) {
    iq_value *owns = iq_emit(builder, "Equal", iq_emit_column(builder, sides[side], 1), owners);
    weights = iq_emit(builder, "Where", owns,
                      iq_emit(builder, "Gather", coefficients, rivals[side]), weights);
  }
  return weights;
}

// A positive score is a vote for the lower class of its pair, and any other for the higher.
static iq_value *count_votes(iq_builder *builder, iq_value *scores, iq_value *const *sides,
                             int64_t classes) {
  iq_value *is_lower = iq_emit(builder, "Greater", scores, iq_emit_scalar(builder, IQ_F32, 0));
  iq_value *winners = iq_emit(builder, "Where", is_lower, sides[0], sides[1]);
  iq_value *rows = iq_emit_size(builder, scores, 0);
  iq_value *shape = iq_emit_joined(builder, IQ_VALUES(rows, iq_emit_list(builder, classes)), 0);
  iq_value *zeros = iq_emit_filled(builder, IQ_F32, 0, shape);
  iq_value *ones = iq_emit_filled(builder, IQ_F32, 1, iq_emit(builder, "Shape", winners));
  return iq_emit_with(builder, "ScatterElements", IQ_VALUES(zeros, winners, ones),
                      IQ_ATTRIBUTES(IQ_INT("axis", 1), IQ_STRING("reduction", "add")));
}

// Platt's sigmoid gives the chance that each pair's lower class wins.
static iq_value *estimate_probabilities(iq_builder *builder, iq_attributes attributes,
                                        iq_value *scores, int64_t classes) {
  iq_value *odds = iq_emit(builder, "Mul", scores, matrix_of(builder, attributes, "prob_a", 1));
  odds = iq_emit(builder, "Add", odds, matrix_of(builder, attributes, "prob_b", 1));
  iq_value *wins = iq_emit(builder, "Sigmoid", iq_emit(builder, "Neg", odds));
  return iq_emit_with(builder, "inferq.PairwiseCoupling", IQ_VALUES(wins),
                      IQ_ATTRIBUTES(IQ_INT("classes", classes)));
}

// One class against another. Returns the scores, and sets the votes.
static iq_value *compare_pairs(iq_builder *builder, iq_attributes attributes, iq_value *rows,
                               int64_t classes, iq_value **out_votes) {
  int64_t count = 0;
  for (int i = 0; i < classes && !builder->status; i++) {
    count += iq_require_entry(builder, attributes, "vectors_per_class", (int)classes, i, 0);
    count = iq_min(count, IQ_MAX_ELEMENTS);
  }
  iq_require(builder, count > 0, "vectors_per_class counts no vectors");
  iq_value *offsets = matrix_of(builder, attributes, "rho", classes * (classes - 1) / 2);
  iq_value *pairs = class_pairs(builder, classes);
  iq_value *sides[] = {iq_emit_item(builder, pairs, 0, 0), iq_emit_item(builder, pairs, 0, 1)};
  iq_value *sizes = iq_emit_listed(builder, attributes, "vectors_per_class");
  iq_value *scores = similarities(builder, rows, attributes, count);
  scores = products(builder, scores, pair_weights(builder, attributes, sizes, sides, classes));
  scores = iq_emit(builder, "Add", scores, iq_emit_permuted(builder, offsets, 1, 0));
  *out_votes = count_votes(builder, scores, sides, classes);
  if (iq_emit_listed(builder, attributes, "prob_a")) {
    return estimate_probabilities(builder, attributes, scores, classes);
  }
  return classes == 2 ? iq_emit_both_scores(builder, scores, false) : scores;
}

// Without support vectors it is a linear model, whose classes share one offset.
IQ_EXPANSION(expand_support_classifier) {
  int64_t classes = 0;
  iq_value *labels = iq_emit_labels(builder, attributes, &classes);
  iq_value *scores = features_of(builder, inputs);
  iq_value *votes = NULL;
  if (iq_emit_listed(builder, attributes, "vectors_per_class")) {
    scores = compare_pairs(builder, attributes, scores, classes, &votes);
  } else {
    iq_value *offset = iq_emit_item(builder, matrix_of(builder, attributes, "rho", 1), 1, 0);
    scores = products(builder, scores, matrix_of(builder, attributes, "coefficients", classes));
    votes = scores = iq_emit(builder, "Add", scores, offset);
  }
  outputs[0] = iq_emit_best_label(builder, labels, votes);
  if (output_count > 1) {
    outputs[1] = iq_emit_transform(builder, scores, iq_require_transform(builder, attributes));
  }
}

static const iq_op ops[] = {
    {"ai.onnx.ml.LinearRegressor", 1, 1, .expand = expand_regressor},
    {"ai.onnx.ml.LinearClassifier", 1, 1, 2, .expand = expand_classifier},
    {"ai.onnx.ml.SVMRegressor", 1, 1, .expand = expand_support_regressor},
    {"ai.onnx.ml.SVMClassifier", 1, 1, 2, .expand = expand_support_classifier},
    {"com.microsoft.CDist", 2, 2, .expand = expand_distances},
};

const iq_op_family iq_linear_ops = IQ_OP_FAMILY(ops);
