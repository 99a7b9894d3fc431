// inferq.Recurrence as a Loop of ordinary operators, for the types that its own steps lack.
#include "base/sizes.h"
#include "ops/compose.h"
#include "ops/nn/recurrence.h"

// The body's inputs. The two states are carried, and the rest captured.
enum {
  TURN,
  CONDITION,
  HIDDEN,
  CELL,
  PROJECTED,
  WEIGHTS,
  TIMES,
  LENGTHS, // [batch, 1]
  EXTRA,
  INPUT_COUNT,
};

typedef struct body {
  iq_builder *builder;
  iq_attributes attributes;
  iq_value *inputs[INPUT_COUNT];
} body;

static iq_value *number(const body *b, double value) {
  return iq_emit_scalar(b->builder, b->inputs[HIDDEN]->view.type, value);
}

// `name` is that of a list with an entry for each activation.
static const void *entries(const body *b, const char *name, iq_attribute_kind kind) {
  return iq_attribute_find(b->attributes, name, kind)->data;
}

static iq_value *activate(const body *b, int which, iq_value *value) {
  iq_builder *builder = b->builder;
  int64_t kind = ((const int64_t *)entries(b, "activations", IQ_ATTRIBUTE_INTS))[which];
  float alpha = ((const float *)entries(b, "alphas", IQ_ATTRIBUTE_FLOATS))[which];
  float beta = ((const float *)entries(b, "betas", IQ_ATTRIBUTE_FLOATS))[which];
  if (kind == IQ_CELL_AFFINE) {
    return iq_emit(builder, "Add", iq_emit_scaled(builder, value, alpha), number(b, beta));
  }
  if (kind == IQ_CELL_SCALED_TANH) {
    value = iq_emit(builder, "Tanh", iq_emit_scaled(builder, value, beta));
    return iq_emit_scaled(builder, value, alpha);
  }
  return iq_emit_with(builder, iq_cell_activations[kind].name, IQ_VALUES(value),
                      IQ_ATTRIBUTES(IQ_FLOAT("alpha", alpha), IQ_FLOAT("beta", beta)));
}

// `more` may be null.
static iq_value *open_gate(const body *b, int which, iq_value *sum, iq_value *more) {
  float limit = iq_recurrence_attributes_of(b->attributes).clip;
  sum = iq_emit_sum(b->builder, sum, more);
  sum = limit > 0 ? iq_emit(b->builder, "Clip", sum, number(b, -limit), number(b, limit)) : sum;
  return activate(b, which, sum);
}

static void split(const body *b, iq_value *value, int64_t count, iq_value **out_parts) {
  iq_emit_many(b->builder, "Split", IQ_VALUES(value),
               IQ_ATTRIBUTES(IQ_INT("axis", -1), IQ_INT("num_outputs", count)), out_parts,
               (size_t)count);
}

// Null if `a` is.
static iq_value *times(const body *b, iq_value *a, iq_value *factor) {
  return a ? iq_emit(b->builder, "Mul", a, factor) : NULL;
}

static iq_value *complement(const body *b, iq_value *gate) {
  return iq_emit(b->builder, "Sub", number(b, 1), gate);
}

static iq_value *step_gru(const body *b, iq_value *projected) {
  iq_builder *builder = b->builder;
  iq_value *hidden = b->inputs[HIDDEN];
  iq_value *sums[3];
  iq_value *weights[3];
  split(b, projected, 3, sums);
  split(b, b->inputs[WEIGHTS], 3, weights);
  iq_value *update = open_gate(b, 0, sums[0], iq_emit(builder, "MatMul", hidden, weights[0]));
  iq_value *reset = open_gate(b, 0, sums[1], iq_emit(builder, "MatMul", hidden, weights[1]));
  bool resets_late = iq_recurrence_attributes_of(b->attributes).resets_late;
  iq_value *recalled =
      iq_emit(builder, "MatMul", resets_late ? hidden : times(b, hidden, reset), weights[2]);
  if (resets_late) {
    recalled = times(b, iq_emit_sum(builder, recalled, b->inputs[EXTRA]), reset);
  }
  iq_value *candidate = open_gate(b, 1, sums[2], recalled);
  return iq_emit(builder, "Add", times(b, candidate, complement(b, update)),
                 times(b, hidden, update));
}

static iq_value *step_lstm(const body *b, iq_value *all_sums, iq_value **cell) {
  iq_value *sums[4];
  iq_value *peepholes[3] = {NULL};
  split(b, all_sums, 4, sums);
  if (b->inputs[EXTRA]) {
    split(b, b->inputs[EXTRA], 3, peepholes);
  }
  iq_value *input = open_gate(b, 0, sums[0], times(b, peepholes[0], *cell));
  iq_value *forget = iq_recurrence_attributes_of(b->attributes).couples_gates
                         ? complement(b, input)
                         : open_gate(b, 0, sums[2], times(b, peepholes[2], *cell));
  *cell = iq_emit(b->builder, "Add", times(b, *cell, forget),
                  times(b, open_gate(b, 1, sums[3], NULL), input));
  iq_value *output = open_gate(b, 0, sums[1], times(b, peepholes[1], *cell));
  return times(b, activate(b, 2, *cell), output);
}

// A sequence keeps its states, and gives zeros, at the times past its length.
static void fill_body(const body *b) {
  iq_builder *builder = b->builder;
  iq_value *const *inputs = b->inputs;
  iq_value *time = iq_emit(builder, "Gather", inputs[TIMES], inputs[TURN]);
  iq_value *sums = iq_emit(builder, "Gather", inputs[PROJECTED], time);
  int64_t kind = iq_recurrence_attributes_of(b->attributes).cell;
  if (kind != IQ_CELL_GRU) {
    sums = iq_emit_sum(builder, sums, iq_emit(builder, "MatMul", inputs[HIDDEN], inputs[WEIGHTS]));
  }
  iq_value *cell = inputs[CELL];
  iq_value *hidden = kind == IQ_CELL_GRU    ? step_gru(b, sums)
                     : kind == IQ_CELL_LSTM ? step_lstm(b, sums, &cell)
                                            : open_gate(b, 0, sums, NULL);
  iq_value *goes_on = iq_emit(builder, "Less", time, inputs[LENGTHS]);
  iq_value *outputs[] = {inputs[CONDITION],
                         iq_emit(builder, "Where", goes_on, hidden, inputs[HIDDEN]),
                         iq_emit(builder, "Where", goes_on, cell, inputs[CELL]),
                         iq_emit(builder, "Where", goes_on, hidden, number(b, 0))};
  for (size_t i = 0; !builder->status && i < IQ_COUNT_OF(outputs); i++) {
    builder->status =
        iq_graph_add_output(builder->graph, outputs[i], NULL) ? NULL : iq_out_of_memory();
  }
}

// Gives the last hidden state, the last cell state, and the hidden state of every turn.
static void emit_loop(iq_builder *outer, iq_values operands, iq_attributes attributes,
                      iq_value **out_results) {
  iq_builder inner = {outer->status ? NULL : iq_graph_create(), .name = outer->name};
  body b = {&inner, attributes};
  inner.status = inner.graph ? NULL : iq_out_of_memory();
  size_t count = operands.items[EXTRA] ? INPUT_COUNT : EXTRA;
  for (size_t i = 0; i < count; i++) {
    iq_view view = operands.items[i]->view;
    for (int axis = 0; axis < view.shape.rank; axis++) {
      view.shape.dims[axis] = IQ_UNKNOWN;
    }
    b.inputs[i] = iq_emit_parameter(&inner, view.type, i == TURN ? (iq_shape){0} : view.shape);
    if (!inner.status && !iq_graph_add_input(inner.graph, b.inputs[i], NULL)) {
      inner.status = iq_out_of_memory();
    }
  }
  fill_body(&b);
  iq_builder_fail(outer, inner.status);
  iq_emit_many(outer, "Loop", operands,
               IQ_ATTRIBUTES(IQ_GRAPH("body", inner.graph), IQ_INT("carried_count", 2)),
               out_results, 3);
  iq_graph_release(inner.graph);
}

// As i64. Looking them up makes a length that is negative, or past the steps, an error.
static iq_value *checked(iq_builder *builder, iq_value *lengths, iq_value *steps) {
  iq_value *end = iq_emit(builder, "Add", steps, iq_emit_list(builder, 1));
  lengths = iq_emit_cast(builder, lengths, IQ_I64);
  iq_value *is_negative = iq_emit(builder, "Less", lengths, iq_emit_list(builder, 0));
  return iq_emit(builder, "Gather", iq_emit_count(builder, end),
                 iq_emit(builder, "Where", is_negative, end, lengths));
}

void iq_emit_recurrence_loop(iq_builder *builder, iq_value *const *operands,
                             iq_attributes attributes, iq_value **outputs, size_t output_count) {
  iq_value *projected = operands[IQ_RECURRENCE_PROJECTED];
  iq_value *steps = iq_emit_size(builder, projected, 0);
  iq_value *sizes =
      iq_emit_joined(builder,
                     IQ_VALUES(iq_emit_size(builder, projected, 1),
                               iq_emit_size(builder, operands[IQ_RECURRENCE_WEIGHTS], 0)),
                     0);
  iq_value *zero = iq_emit_scalar(builder, projected->view.type, 0);
  iq_value *states[2];
  for (size_t i = 0; i < IQ_COUNT_OF(states); i++) {
    iq_value *given = operands[IQ_RECURRENCE_HIDDEN + i];
    states[i] = iq_emit(builder, "Expand", given ? given : zero, sizes);
  }
  iq_value *order = iq_emit_count(builder, steps);
  if (iq_recurrence_attributes_of(attributes).reverses) {
    order =
        iq_emit(builder, "Sub", iq_emit(builder, "Sub", steps, iq_emit_list(builder, 1)), order);
  }
  iq_value *lengths = operands[IQ_RECURRENCE_LENGTHS];
  lengths = iq_emit_column(builder, lengths ? checked(builder, lengths, steps) : steps, 1);
  iq_value *results[3];
  emit_loop(builder,
            IQ_VALUES(steps, iq_emit_scalar(builder, IQ_BOOL, 1), states[0], states[1], projected,
                      operands[IQ_RECURRENCE_WEIGHTS], order, lengths,
                      operands[IQ_RECURRENCE_EXTRA]),
            attributes, results);
  outputs[0] = iq_emit_reshaped(builder, iq_emit(builder, "Gather", results[2], order),
                                IQ_VALUES(steps, sizes));
  iq_value *has_steps = iq_emit(builder, "Greater", lengths, iq_emit_list(builder, 0));
  for (size_t i = 1; i < output_count; i++) {
    outputs[i] = iq_emit(builder, "Where", has_steps, results[i - 1], zero);
  }
}
