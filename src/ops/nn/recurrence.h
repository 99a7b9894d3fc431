// inferq.Recurrence: one direction of an RNN, GRU or LSTM whose input has already been projected.
//
// The outputs are every step's hidden state [steps, batch, hidden], then the last hidden state and
// the last cell state [batch, hidden]. All floats are f32. The attributes are "cell", "reverse",
// "clip", "linear_before_reset", "input_forget", "quantizes_state", and three lists with an entry
// for each of the cell's activations: "activations", "alphas" and "betas".
#pragma once

#include "graph/op.h"

// The inputs. All but the first two are optional.
enum {
  IQ_RECURRENCE_PROJECTED, // [steps, batch, gates * hidden], with the biases in it
  IQ_RECURRENCE_WEIGHTS,   // [hidden, gates * hidden]
  IQ_RECURRENCE_LENGTHS,   // [batch]
  IQ_RECURRENCE_HIDDEN,    // [batch, hidden]
  IQ_RECURRENCE_CELL,      // [batch, hidden]
  IQ_RECURRENCE_EXTRA,     // an LSTM's peepholes, or the bias that a GRU's reset gate scales
  IQ_RECURRENCE_INPUTS,
};

// A cell has one activation more than its number.
typedef enum iq_cell {
  IQ_CELL_PLAIN,
  IQ_CELL_GRU,
  IQ_CELL_LSTM,
} iq_cell;

typedef struct iq_recurrence_attributes {
  int64_t cell; // an iq_cell, once the type rule has passed
  float clip;   // 0 for none
  bool reverses;
  bool resets_late;
  bool couples_gates;
  bool quantizes_state;
} iq_recurrence_attributes;

iq_recurrence_attributes iq_recurrence_attributes_of(iq_attributes given);

static inline int64_t iq_cell_gates(iq_cell cell) {
  return cell == IQ_CELL_PLAIN ? 1 : cell == IQ_CELL_GRU ? 3 : 4;
}

typedef struct iq_cell_activation {
  const char *name;
  int parameter_count; // alpha, then beta
  float alpha;
  float beta;
} iq_cell_activation;

enum {
  IQ_CELL_SIGMOID,
  IQ_CELL_TANH,
  IQ_CELL_AFFINE,
  IQ_CELL_SCALED_TANH,
  IQ_CELL_ACTIVATION_COUNT = 11,
};

// "activations" holds positions in this table.
extern const iq_cell_activation iq_cell_activations[IQ_CELL_ACTIVATION_COUNT];

// Adds a Loop that does the same in any float type. There are IQ_RECURRENCE_INPUTS operands.
void iq_emit_recurrence_loop(iq_builder *builder, iq_value *const *operands,
                             iq_attributes attributes, iq_value **outputs, size_t output_count);

// With "quantizes_state", the states have been rounded to these unsigned 8-bit levels.
typedef struct iq_cell_levels {
  float scale;
  int zero_point;
} iq_cell_levels;

// Each row of `sums` gains a state times `count` columns of the weights, from `first` on. Those are
// all of them, except that a GRU's last gate comes apart from the others.
typedef struct iq_cell_product {
  const float *states;
  int64_t rows;
  int64_t first;
  int64_t count;
  float *sums;
  int64_t sums_stride;
  int64_t turn;
  iq_cell_levels levels;
} iq_cell_product;

// The parts of the evaluation that take its time, which a device may do in its own way.
typedef struct iq_cell_arithmetic iq_cell_arithmetic;
struct iq_cell_arithmetic {
  void (*add_products)(const iq_cell_arithmetic *arithmetic, const iq_cell_product *product);
  // The other function is Sigmoid.
  void (*activate)(const iq_cell_arithmetic *arithmetic, bool is_tanh, float *values,
                   int64_t count);
};

// Computes the call's share of the sequences, which must be all with "quantizes_state".
iq_status *iq_recurrence_evaluate(const iq_call *call, const iq_cell_arithmetic *arithmetic);
