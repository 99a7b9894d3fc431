// What the models of ai.onnx.ml share: features in, and scores and labels out.
#pragma once

#include "ops/builder.h"

// "post_transform", numbered as TreeEnsemble numbers it.
typedef enum iq_transform {
  IQ_NO_TRANSFORM,
  IQ_SOFTMAX,
  IQ_LOGISTIC,
  IQ_SOFTMAX_OF_NONZERO,
  IQ_PROBIT,
  IQ_TRANSFORM_COUNT,
} iq_transform;

iq_transform iq_require_transform(iq_builder *builder, iq_attributes attributes);
iq_value *iq_emit_transform(iq_builder *builder, iq_value *scores, iq_transform transform);

// A vector is one row.
iq_value *iq_emit_rows(iq_builder *builder, iq_value *features);

// A list attribute of any kind as a constant. Null if it is absent or empty.
iq_value *iq_emit_listed(iq_builder *builder, iq_attributes attributes, const char *name);

// The same for the first that is neither, of `names`, which end with null.
iq_value *iq_emit_first_listed(iq_builder *builder, iq_attributes attributes,
                               const char *const *names);

// A classifier's labels, and their number.
iq_value *iq_emit_labels(iq_builder *builder, iq_attributes attributes, int64_t *out_count);

// Two classes' scores from the second's: 1 - score if `complements`, or else -score, comes first.
iq_value *iq_emit_both_scores(iq_builder *builder, iq_value *scores, bool complements);

// For each row, the label of the first highest score.
iq_value *iq_emit_best_label(iq_builder *builder, iq_value *labels, iq_value *scores);
