// The optimizers of ai.onnx.preview.training. Their inputs are the rate, the number of earlier
// updates, and then lists of one length: weights, their gradients, and each kind of state.
#include "ops/compose.h"
#include "ops/registry.h"
#include "ops/support.h"

enum {
  FIRST_LIST = 2,
  MOST_STATES = 2,
};

// Of one tensor of weights. An optimizer replaces the weights and the states.
typedef struct update {
  iq_builder *builder;
  iq_attributes attributes;
  iq_value *rate;
  iq_value *count;
  iq_value *weights;
  iq_value *gradient; // with the penalty on the weights' norm
  iq_value *states[MOST_STATES];
} update;

typedef struct optimizer {
  size_t state_count;
  void (*apply)(update *u);
} optimizer;

static iq_value *number(const update *u, double value) {
  return iq_emit_scalar(u->builder, u->weights->view.type, value);
}

static iq_value *blend(const update *u, iq_value *a, double share_of_a, iq_value *b,
                       double share_of_b) {
  return iq_emit(u->builder, "Add", iq_emit_scaled(u->builder, a, share_of_a),
                 iq_emit_scaled(u->builder, b, share_of_b));
}

static iq_value *is_first(const update *u) {
  return iq_emit(u->builder, "LessOrEqual", u->count, number(u, 0));
}

static void descend(update *u, iq_value *direction) {
  u->weights =
      iq_emit(u->builder, "Sub", u->weights, iq_emit(u->builder, "Mul", u->rate, direction));
}

static iq_value *over_root(const update *u, iq_value *direction, iq_value *squares) {
  iq_value *epsilon = number(u, iq_attribute_float(u->attributes, "epsilon", 1e-6F));
  iq_value *root = iq_emit(u->builder, "Add", iq_emit(u->builder, "Sqrt", squares), epsilon);
  return iq_emit(u->builder, "Div", direction, root);
}

static void apply_adagrad(update *u) {
  iq_builder *builder = u->builder;
  double decay = iq_attribute_float(u->attributes, "decay_factor", 0);
  u->rate = iq_emit(builder, "Div", u->rate, blend(u, number(u, 1), 1, u->count, decay));
  u->states[0] = blend(u, u->states[0], 1, iq_emit(builder, "Mul", u->gradient, u->gradient), 1);
  descend(u, over_root(u, u->gradient, u->states[0]));
}

// The weight that a running average has given to all gradients so far.
static iq_value *coverage(const update *u, double decay) {
  return iq_emit(u->builder, "Sub", number(u, 1),
                 iq_emit(u->builder, "Pow", number(u, decay), u->count));
}

static void apply_adam(update *u) {
  iq_builder *builder = u->builder;
  double alpha = iq_attribute_float(u->attributes, "alpha", 0.9F);
  double beta = iq_attribute_float(u->attributes, "beta", 0.999F);
  iq_value *square = iq_emit(builder, "Mul", u->gradient, u->gradient);
  u->states[0] = blend(u, u->states[0], alpha, u->gradient, 1 - alpha);
  u->states[1] = blend(u, u->states[1], beta, square, 1 - beta);
  iq_value *correction =
      iq_emit(builder, "Div", iq_emit(builder, "Sqrt", coverage(u, beta)), coverage(u, alpha));
  u->rate =
      iq_emit(builder, "Where", is_first(u), u->rate, iq_emit(builder, "Mul", u->rate, correction));
  descend(u, over_root(u, u->states[0], u->states[1]));
  double penalty = iq_attribute_float(u->attributes, "norm_coefficient_post", 0);
  u->weights = iq_emit_scaled(builder, u->weights, 1 - penalty);
}

static void apply_momentum(update *u) {
  iq_builder *builder = u->builder;
  double alpha = iq_attribute_float(u->attributes, "alpha", 0);
  iq_value *beta = number(u, iq_attribute_float(u->attributes, "beta", 1));
  bool looks_ahead =
      iq_require_choice(builder, u->attributes, "mode", IQ_CHOICES("standard", "nesterov"));
  beta = iq_emit(builder, "Where", is_first(u), number(u, 1), beta);
  u->states[0] = blend(u, u->states[0], alpha, iq_emit(builder, "Mul", u->gradient, beta), 1);
  descend(u, looks_ahead ? blend(u, u->gradient, 1, u->states[0], alpha) : u->states[0]);
}

IQ_EXPANSION(expand_optimizer) {
  const optimizer *rule = op->variant;
  size_t lists = 2 + rule->state_count;
  size_t length = (inputs.count - FIRST_LIST) / lists;
  iq_require(
      builder, inputs.count == FIRST_LIST + lists * length && output_count == (lists - 1) * length,
      "each tensor needs its gradient and states as inputs, and itself and those as outputs");
  for (size_t i = 0; i < length && !builder->status; i++) {
    iq_value *const *own = inputs.items + FIRST_LIST + i;
    iq_type type = own[0]->view.type;
    update u = {builder, attributes, iq_emit_cast(builder, inputs.items[0], type),
                iq_emit_cast(builder, inputs.items[1], type), own[0]};
    double penalty = iq_attribute_float(attributes, "norm_coefficient", 0);
    u.gradient = blend(&u, u.weights, penalty, own[length], 1);
    for (size_t state = 0; state < rule->state_count; state++) {
      u.states[state] = own[(2 + state) * length];
    }
    rule->apply(&u);
    outputs[i] = u.weights;
    for (size_t state = 0; state < rule->state_count; state++) {
      outputs[(1 + state) * length + i] = u.states[state];
    }
  }
}

#define OPTIMIZER(name, states, apply)                                                             \
  {                                                                                                \
    "ai.onnx.preview.training." name, FIRST_LIST + 2 + (states), IQ_ANY_COUNT, IQ_ANY_COUNT,       \
        .variant = &(const optimizer){(states), (apply)}, .expand = expand_optimizer               \
  }

static const iq_op ops[] = {
    OPTIMIZER("Adagrad", 1, apply_adagrad),
    OPTIMIZER("Adam", 2, apply_adam),
    OPTIMIZER("Momentum", 1, apply_momentum),
};

const iq_op_family iq_optimizer_ops = IQ_OP_FAMILY(ops);
