#include "ops/ml/scores.h"

#include <math.h>

#include "ops/compose.h"
#include "ops/support.h"
#include "ops/text/text.h"

iq_transform iq_require_transform(iq_builder *builder, iq_attributes attributes) {
  return (iq_transform)iq_require_choice(
      builder, attributes, "post_transform",
      IQ_CHOICES("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"));
}

// The quantile of the normal distribution, with Winitzki's approximation of the inverse of erf.
// ONNX Runtime and ONNX's reference both use that, and it is off by up to 0.2%.
static iq_value *emit_probit(iq_builder *builder, iq_value *probabilities) {
  const double a = 0.147;
  iq_value *one = iq_emit_scalar(builder, IQ_F64, 1);
  iq_value *wide = iq_emit_cast(builder, probabilities, IQ_F64);
  iq_value *x = iq_emit(builder, "Sub", iq_emit_scaled(builder, wide, 2), one);
  iq_value *logarithm =
      iq_emit(builder, "Log", iq_emit(builder, "Sub", one, iq_emit(builder, "Mul", x, x)));
  iq_value *v = iq_emit(builder, "Add", iq_emit_scaled(builder, logarithm, 0.5),
                        iq_emit_scalar(builder, IQ_F64, 2 / (M_PI * a)));
  iq_value *square = iq_emit(builder, "Sub", iq_emit(builder, "Mul", v, v),
                             iq_emit_scaled(builder, logarithm, 1 / a));
  square = iq_emit(builder, "Sub", iq_emit(builder, "Sqrt", square), v);
  iq_value *size = iq_emit(builder, "Sqrt", iq_emit_scaled(builder, square, 2));
  return iq_emit_cast(builder, iq_emit(builder, "Mul", iq_emit(builder, "Sign", x), size),
                      probabilities->view.type);
}

iq_value *iq_emit_transform(iq_builder *builder, iq_value *scores, iq_transform transform) {
  if (transform == IQ_NO_TRANSFORM) {
    return scores;
  }
  if (transform == IQ_PROBIT) {
    return emit_probit(builder, scores);
  }
  if (transform == IQ_SOFTMAX_OF_NONZERO) {
    iq_type type = scores->view.type;
    iq_value *is_zero = iq_emit(builder, "Equal", scores, iq_emit_scalar(builder, type, 0));
    scores = iq_emit(builder, "Where", is_zero, iq_emit_scalar(builder, type, -INFINITY), scores);
  }
  return iq_emit(builder, transform == IQ_LOGISTIC ? "Sigmoid" : "Softmax", scores);
}

iq_value *iq_emit_rows(iq_builder *builder, iq_value *features) {
  return features->view.shape.rank == 2 ? features
                                        : iq_emit_with(builder, "Flatten", IQ_VALUES(features),
                                                       IQ_ATTRIBUTES(IQ_INT("axis", -1)));
}

iq_value *iq_emit_listed(iq_builder *builder, iq_attributes attributes, const char *name) {
  const iq_attribute *strings = iq_attribute_find(attributes, name, IQ_ATTRIBUTE_STRINGS);
  const iq_attribute *integers = iq_attribute_find(attributes, name, IQ_ATTRIBUTE_INTS);
  const iq_attribute *list =
      integers ? integers : iq_attribute_find(attributes, name, IQ_ATTRIBUTE_FLOATS);
  if (strings && strings->count > 0) {
    return iq_emit_strings(builder, strings->data, strings->count);
  }
  if (!list || list->count == 0) {
    return NULL;
  }
  return iq_emit_constant(
      builder,
      &(iq_view){integers ? IQ_I64 : IQ_F32, {1, {(int64_t)list->count}}, (void *)list->data});
}

iq_value *iq_emit_first_listed(iq_builder *builder, iq_attributes attributes,
                               const char *const *names) {
  iq_value *list = NULL;
  for (; !list && *names; names++) {
    list = iq_emit_listed(builder, attributes, *names);
  }
  return list;
}

iq_value *iq_emit_labels(iq_builder *builder, iq_attributes attributes, int64_t *out_count) {
  iq_value *labels = iq_emit_first_listed(
      builder, attributes,
      IQ_CHOICES("classlabels_strings", "classlabels_int64s", "classlabels_ints"));
  *out_count = labels ? iq_view_count(&labels->view) : 0;
  return labels ? labels : iq_builder_error(builder, IQ_INVALID_ARGUMENT, "it has no class labels");
}

iq_value *iq_emit_both_scores(iq_builder *builder, iq_value *scores, bool complements) {
  iq_value *whole = iq_emit_scalar(builder, scores->view.type, complements);
  return iq_emit_joined(builder, IQ_VALUES(iq_emit(builder, "Sub", whole, scores), scores), 1);
}

iq_value *iq_emit_best_label(iq_builder *builder, iq_value *labels, iq_value *scores) {
  iq_value *best = iq_emit_with(builder, "ArgMax", IQ_VALUES(scores),
                                IQ_ATTRIBUTES(IQ_INT("axis", 1), IQ_INT("keepdims", 0)));
  return iq_emit(builder, "Gather", labels, best);
}
