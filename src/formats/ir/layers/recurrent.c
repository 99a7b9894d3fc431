// Recurrent cells and sequences. IR puts the batch first, orders LSTM's gates otherwise than ONNX
// does, and keeps the sum of ONNX's two biases.
#include "formats/ir/layer.h"

enum {
  MOST_ACTIVATIONS = 3
};

typedef struct cell {
  const char *op_name;
  size_t state_count;
  int64_t stored_rows; // of the bias, each as long as the state
  iq_shape bias_rows;  // where ONNX's rows come from; stored_rows stands for zeros
  size_t activation_count;
} cell;

static const cell plain_cell = {"RNN", 1, 1, {2, {0, 1}}, 1};
static const cell gated_cell = {"GRU", 1, 3, {6, {0, 1, 2, 3, 3, 3}}, 2};
static const cell late_reset_cell = {"GRU", 1, 4, {6, {0, 1, 2, 4, 4, 3}}, 2};
static const cell memory_cell = {"LSTM", 2, 4, {8, {1, 3, 0, 2, 4, 4, 4, 4}}, 3};

static const cell *cell_of(const iq_ir_layer *layer) {
  if (strcmp(layer->variant, "GRU") == 0) {
    return iq_ir_flag(layer, "linear_before_reset", false) ? &late_reset_cell : &gated_cell;
  }
  return strcmp(layer->variant, "LSTM") == 0 ? &memory_cell : &plain_cell;
}

static iq_value *emit_weights(iq_builder *builder, const cell *kind, iq_value *weights) {
  if (kind != &memory_cell) {
    return weights;
  }
  iq_value *gates = iq_emit(builder, "Reshape", weights, iq_emit_list(builder, 0, 4, -1));
  gates = iq_emit_gather(builder, gates, iq_emit_integers(builder, kind->bias_rows.dims, 4), 1);
  return iq_emit_shaped_like(builder, gates, weights);
}

static iq_value *emit_biases(iq_builder *builder, const cell *kind, iq_value *bias) {
  if (!bias) {
    return NULL;
  }
  iq_value *rows =
      iq_emit(builder, "Reshape", bias, iq_emit_list(builder, 0, kind->stored_rows, -1));
  rows = iq_emit(builder, "Pad", rows, iq_emit_list(builder, 0, 0, 0, 0, 1, 0));
  iq_value *order = iq_emit_integers(builder, kind->bias_rows.dims, (size_t)kind->bias_rows.rank);
  return iq_emit(builder, "Flatten", iq_emit_gather(builder, rows, order, 1));
}

// IR lists them once for both directions.
static iq_attribute read_activations(iq_builder *builder, const iq_ir_layer *layer,
                                     const cell *kind, const char **storage) {
  const char **names;
  size_t count;
  const char *text = iq_xml_attribute(layer->data, "activations");
  iq_builder_check(builder, iq_ir_split(&layer->net->reader->arena, text, &names, &count));
  size_t each = count < kind->activation_count ? 0 : kind->activation_count;
  for (size_t i = 0; i < 2 * each; i++) {
    storage[i] = names[i % each];
  }
  return (iq_attribute){"activations", IQ_ATTRIBUTE_STRINGS, 2 * each, storage};
}

// `given` has the input, the states, the lengths, both weights and the bias, as a sequence does.
static void emit_recurrence(iq_builder *builder, const iq_ir_layer *layer, iq_value *const *given,
                            iq_value **out_results) {
  static const char *const directions[] = {"forward", "reverse", "bidirectional", NULL};
  const cell *kind = cell_of(layer);
  iq_value *const *rest = given + 1 + kind->state_count;
  iq_value *input_weights = emit_weights(builder, kind, rest[1]);
  iq_value *state_weights = emit_weights(builder, kind, rest[2]);
  iq_value *biases = emit_biases(builder, kind, rest[3]);
  const char *activations[2 * MOST_ACTIVATIONS];
  iq_emit_many(builder, kind->op_name,
               IQ_VALUES(given[0], input_weights, state_weights, biases, rest[0], given[1],
                         kind->state_count > 1 ? given[2] : NULL),
               IQ_ATTRIBUTES(
                   IQ_INT("layout", 1), IQ_INT("linear_before_reset", kind == &late_reset_cell),
                   IQ_STRING("direction", directions[iq_ir_choose(layer, "direction", directions)]),
                   IQ_IR_FLOAT(layer, "clip", 0),
                   read_activations(builder, layer, kind, activations)),
               out_results, 1 + kind->state_count);
}

static iq_value *sequence(iq_builder *builder, const iq_ir_layer *layer) {
  emit_recurrence(builder, layer, layer->inputs, layer->outputs);
  return iq_emit_permuted(builder, layer->outputs[0], 0, 2, 1, 3);
}

// A sequence of one step.
static iq_value *single_step(iq_builder *builder, const iq_ir_layer *layer) {
  size_t state_count = cell_of(layer)->state_count;
  iq_value *given[IQ_IR_PLACES] = {NULL};
  for (size_t i = 0; i < layer->input_count; i++) {
    bool has_batch = i <= state_count;
    given[i + !has_batch] = iq_emit_unsqueezed(builder, layer->inputs[i], has_batch);
  }
  iq_value *results[3];
  emit_recurrence(builder, layer, given, results);
  for (size_t i = 0; i < state_count; i++) {
    layer->outputs[i] = iq_emit(builder, "Squeeze", results[1 + i], iq_emit_list(builder, 1));
  }
  return layer->outputs[0];
}

const iq_ir_kind iq_ir_recurrent_kinds[] = {
    {"RNNSequence", sequence, 6, 6, "RNN"},
    {"GRUSequence", sequence, 6, 6, "GRU"},
    {"LSTMSequence", sequence, 7, 7, "LSTM"},
    {"RNNCell", single_step, 4, 5, "RNN"},
    {"GRUCell", single_step, 4, 5, "GRU"},
    {"LSTMCell", single_step, 5, 6, "LSTM"},
    {0},
};
