// The two losses, which models for evaluation keep.
#include "ops/compose.h"
#include "ops/registry.h"
#include "ops/support.h"

enum {
  MEAN,
  SUM,
  NONE
};

// `scores` are logarithms of probabilities, with the classes on axis 1.
static iq_value *emit_loss(iq_builder *builder, iq_value *scores, iq_values inputs,
                           iq_attributes attributes) {
  int reduction =
      iq_require_choice(builder, attributes, "reduction", IQ_CHOICES("mean", "sum", "none"));
  const iq_attribute *ignored = iq_attribute_find(attributes, "ignore_index", IQ_ATTRIBUTE_INTS);
  iq_value *zero = iq_emit_scalar(builder, scores->view.type, 0);
  iq_value *target = iq_emit_cast(builder, inputs.items[1], IQ_I64);
  iq_value *is_ignored = iq_emit_scalar(builder, IQ_BOOL, 0);
  if (ignored && ignored->count == 1) {
    iq_value *index = iq_emit_constant(builder, &(iq_view){IQ_I64, {0}, (void *)ignored->data});
    is_ignored = iq_emit(builder, "Equal", target, index);
    target = iq_emit(builder, "Where", is_ignored, iq_emit_scalar(builder, IQ_I64, 0), target);
  }
  iq_value *loss = iq_emit_with(builder, "GatherElements",
                                IQ_VALUES(scores, iq_emit_unsqueezed(builder, target, 1)),
                                IQ_ATTRIBUTES(IQ_INT("axis", 1)));
  loss = iq_emit(builder, "Neg", iq_emit(builder, "Squeeze", loss, iq_emit_list(builder, 1)));
  iq_value *weights = iq_emit_widened(builder, iq_values_at(inputs, 2));
  weights = weights
                ? iq_emit(builder, "Gather", weights, target)
                : iq_emit_filled(builder, scores->view.type, 1, iq_emit(builder, "Shape", target));
  loss = iq_emit(builder, "Where", is_ignored, zero, iq_emit(builder, "Mul", loss, weights));
  iq_attributes to_scalar = IQ_ATTRIBUTES(IQ_INT("keepdims", 0));
  if (reduction != NONE) {
    loss = iq_emit_with(builder, "ReduceSum", IQ_VALUES(loss), to_scalar);
  }
  if (reduction == MEAN) {
    weights = iq_emit(builder, "Where", is_ignored, zero, weights);
    loss = iq_emit(builder, "Div", loss,
                   iq_emit_with(builder, "ReduceSum", IQ_VALUES(weights), to_scalar));
  }
  return iq_emit_cast(builder, loss, inputs.items[0]->view.type);
}

IQ_EXPANSION(expand_likelihood) {
  outputs[0] = emit_loss(builder, iq_emit_widened(builder, inputs.items[0]), inputs, attributes);
}

IQ_EXPANSION(expand_cross_entropy) {
  iq_value *scores = iq_emit_widened(builder, inputs.items[0]);
  scores = iq_emit_with(builder, "LogSoftmax", IQ_VALUES(scores), IQ_ATTRIBUTES(IQ_INT("axis", 1)));
  outputs[0] = emit_loss(builder, scores, inputs, attributes);
  if (output_count > 1) {
    outputs[1] = iq_emit_cast(builder, scores, inputs.items[0]->view.type);
  }
}

static const iq_op ops[] = {
    {"NegativeLogLikelihoodLoss", 2, 3, .expand = expand_likelihood},
    {"SoftmaxCrossEntropyLoss", 2, 3, 2, .expand = expand_cross_entropy},
};

const iq_op_family iq_loss_ops = IQ_OP_FAMILY(ops);
