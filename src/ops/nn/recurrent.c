// RNN, GRU and LSTM. Each direction is one MatMul for all steps' inputs, and an inferq.Recurrence.

#include "ops/compose.h"
#include "ops/nn/recurrence.h"
#include "ops/registry.h"
#include "ops/support.h"

enum {
  INPUT,
  INPUT_WEIGHTS,
  STATE_WEIGHTS,
  BIASES,
  LENGTHS,
  FIRST_HIDDEN,
  FIRST_CELL,
  PEEPHOLES,
  // Only DynamicQuantizeLSTM has these: a scale and a zero point for each of the weights.
  QUANTIZATION,
  QUANTIZED_INPUTS = QUANTIZATION + 4,
};

enum {
  FORWARD,
  REVERSE,
  BOTH
};

enum {
  MOST_OUTPUTS = 3,
  MOST_ACTIVATIONS = 6,
};

typedef struct layer {
  iq_builder *builder;
  iq_values inputs;
  iq_attributes attributes;
  iq_cell cell;
  bool is_quantized;
  bool batch_first;
  int direction;
  iq_value *input; // [steps, batch, features]
  int64_t activations[MOST_ACTIVATIONS];
  float alphas[MOST_ACTIVATIONS];
  float betas[MOST_ACTIVATIONS];
} layer;

static int64_t find_activation(iq_builder *builder, const char *name) {
  for (int64_t i = 0; i < IQ_CELL_ACTIVATION_COUNT; i++) {
    if (strcasecmp(name, iq_cell_activations[i].name) == 0) {
      return i;
    }
  }
  iq_builder_error(builder, IQ_UNSUPPORTED, "the activation \"%s\" is not supported", name);
  return 0;
}

// The activations that have a parameter use up its list in turn.
static float next_parameter(const layer *l, const char *name, size_t *used, float fallback) {
  const iq_attribute *list = iq_attribute_find(l->attributes, name, IQ_ATTRIBUTE_FLOATS);
  return list && *used < list->count ? ((const float *)list->data)[(*used)++] : fallback;
}

static void read_activations(layer *l) {
  const iq_attribute *list = iq_attribute_find(l->attributes, "activations", IQ_ATTRIBUTE_STRINGS);
  size_t each = (size_t)l->cell + 1;
  size_t count = l->direction == BOTH ? 2 * each : each;
  bool is_stated = list && list->count > 0;
  iq_require(l->builder, !is_stated || list->count >= count, "there are too few activations");
  size_t alphas = 0;
  size_t betas = 0;
  for (size_t i = 0; i < count && !l->builder->status; i++) {
    l->activations[i] = is_stated
                            ? find_activation(l->builder, ((const char *const *)list->data)[i])
                        : each > 1 && i % each == 0 ? IQ_CELL_SIGMOID
                                                    : IQ_CELL_TANH;
    const iq_cell_activation *found = &iq_cell_activations[l->activations[i]];
    if (found->parameter_count > 0) {
      l->alphas[i] = next_parameter(l, "activation_alpha", &alphas, found->alpha);
    }
    if (found->parameter_count > 1) {
      l->betas[i] = next_parameter(l, "activation_beta", &betas, found->beta);
    }
  }
}

// One direction's part of an input, or null.
static iq_value *part_of(const layer *l, size_t input, int side) {
  int axis = l->batch_first && (input == FIRST_HIDDEN || input == FIRST_CELL);
  return iq_emit_widened(l->builder,
                         iq_emit_item(l->builder, iq_values_at(l->inputs, input), axis, side));
}

// With a column for each gate's unit. Quantized weights are stored so.
static iq_value *weights_of(const layer *l, size_t input, int side) {
  iq_value *weights = part_of(l, input, side);
  if (!l->is_quantized) {
    return iq_emit_permuted(l->builder, weights, 1, 0);
  }
  size_t first = QUANTIZATION + 2 * (input - INPUT_WEIGHTS);
  iq_value *scale = part_of(l, first, side);
  return iq_emit_dequantized(l->builder, weights, scale, part_of(l, first + 1, side), 1);
}

// The sum of both biases, but for the part that `out_late` takes if it is not null.
static iq_value *early_bias(const layer *l, int side, iq_value **out_late) {
  iq_builder *builder = l->builder;
  iq_value *both = part_of(l, BIASES, side);
  if (!both) {
    return NULL;
  }
  both = iq_emit(builder, "Reshape", both, iq_emit_list(builder, 2, iq_cell_gates(l->cell), -1));
  iq_value *state = iq_emit_item(builder, both, 0, 1);
  if (out_late) {
    *out_late = iq_emit_item(builder, state, 0, 2);
    state = iq_emit(builder, "Pad", state, iq_emit_list(builder, 0, 0, -1, 0));
    state = iq_emit(builder, "Pad", state, iq_emit_list(builder, 0, 0, 1, 0));
  }
  iq_value *sum = iq_emit(builder, "Add", iq_emit_item(builder, both, 0, 0), state);
  return iq_emit(builder, "Reshape", sum, iq_emit_list(builder, -1));
}

static void emit_side(const layer *l, int side, iq_value **outputs, size_t output_count) {
  iq_builder *builder = l->builder;
  iq_value *operands[IQ_RECURRENCE_INPUTS] = {NULL};
  bool resets_late =
      l->cell == IQ_CELL_GRU && iq_attribute_int(l->attributes, "linear_before_reset", 0);
  operands[IQ_RECURRENCE_EXTRA] = part_of(l, PEEPHOLES, side);
  iq_value *bias = early_bias(l, side, resets_late ? &operands[IQ_RECURRENCE_EXTRA] : NULL);
  iq_value *projected = iq_emit(builder, "MatMul", l->input, weights_of(l, INPUT_WEIGHTS, side));
  operands[IQ_RECURRENCE_PROJECTED] = iq_emit_sum(builder, projected, bias);
  operands[IQ_RECURRENCE_WEIGHTS] = weights_of(l, STATE_WEIGHTS, side);
  operands[IQ_RECURRENCE_LENGTHS] = iq_values_at(l->inputs, LENGTHS);
  operands[IQ_RECURRENCE_HIDDEN] = part_of(l, FIRST_HIDDEN, side);
  operands[IQ_RECURRENCE_CELL] = part_of(l, FIRST_CELL, side);
  size_t each = (size_t)l->cell + 1;
  iq_attributes attributes = IQ_ATTRIBUTES(
      IQ_INT("cell", l->cell), IQ_INT("reverse", side == 1 || l->direction == REVERSE),
      IQ_FLOAT("clip", iq_attribute_float(l->attributes, "clip", 0)),
      IQ_INT("linear_before_reset", resets_late),
      IQ_INT("input_forget", iq_attribute_int(l->attributes, "input_forget", 0)),
      IQ_INT("quantizes_state", l->is_quantized),
      IQ_INTS("activations", l->activations + side * each, each),
      {"alphas", IQ_ATTRIBUTE_FLOATS, each, l->alphas + side * each},
      {"betas", IQ_ATTRIBUTE_FLOATS, each, l->betas + side * each});
  if (l->input->view.type == IQ_F64) {
    iq_emit_recurrence_loop(builder, operands, attributes, outputs, output_count);
    return;
  }
  iq_emit_many(builder, "inferq.Recurrence", (iq_values){operands, IQ_RECURRENCE_INPUTS},
               attributes, outputs, output_count);
}

static iq_value *prepare_input(const layer *l) {
  iq_builder *builder = l->builder;
  iq_value *input = iq_emit_widened(builder, l->inputs.items[INPUT]);
  input = l->batch_first ? iq_emit_permuted(builder, input, 1, 0, 2) : input;
  if (!l->is_quantized) {
    return input;
  }
  iq_value *levels[3];
  iq_emit_many(builder, "DynamicQuantizeLinear", IQ_VALUES(input), IQ_NO_ATTRIBUTES, levels, 3);
  return iq_emit(builder, "DequantizeLinear", levels[0], levels[1], levels[2]);
}

IQ_EXPANSION(expand_layer) {
  layer l = {builder, inputs, attributes, *(const iq_cell *)op->variant,
             op->max_inputs == QUANTIZED_INPUTS};
  l.batch_first = iq_attribute_int(attributes, "layout", 0);
  l.direction = iq_require_choice(builder, attributes, "direction",
                                  IQ_CHOICES("forward", "reverse", "bidirectional"));
  for (size_t i = QUANTIZATION; l.is_quantized && i < QUANTIZED_INPUTS; i++) {
    iq_require(builder, iq_values_at(inputs, i), "both weights need a scale and a zero point");
  }
  read_activations(&l);
  if (builder->status) {
    return;
  }
  l.input = prepare_input(&l);
  iq_value *results[2][MOST_OUTPUTS];
  int sides = l.direction == BOTH ? 2 : 1;
  for (int side = 0; side < sides; side++) {
    emit_side(&l, side, results[side], output_count);
  }
  for (size_t i = 0; i < output_count; i++) {
    int axis = (i == 0) + l.batch_first;
    iq_value *parts[2];
    for (int side = 0; side < sides; side++) {
      iq_value *part = results[side][i];
      part = i == 0 && l.batch_first ? iq_emit_permuted(builder, part, 1, 0, 2) : part;
      parts[side] = iq_emit_unsqueezed(builder, part, axis);
    }
    iq_value *whole = sides == 1 ? parts[0] : iq_emit_joined(builder, (iq_values){parts, 2}, axis);
    outputs[i] = iq_emit_cast(builder, whole, inputs.items[INPUT]->view.type);
  }
}

#define CELL(kind) .variant = &(const iq_cell){kind}, .expand = expand_layer

static const iq_op ops[] = {
    {"RNN", 3, FIRST_CELL, 2, CELL(IQ_CELL_PLAIN)},
    {"GRU", 3, FIRST_CELL, 2, CELL(IQ_CELL_GRU)},
    {"LSTM", 3, QUANTIZATION, 3, CELL(IQ_CELL_LSTM)},
    {"com.microsoft.DynamicQuantizeLSTM", 3, QUANTIZED_INPUTS, 3, CELL(IQ_CELL_LSTM)},
};

const iq_op_family iq_recurrent_ops = IQ_OP_FAMILY(ops);
