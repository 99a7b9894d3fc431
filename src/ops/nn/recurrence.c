// The loops have no branches or calls, so that compilers vectorize them.
#include "ops/nn/recurrence.h"

#include <inttypes.h>

#include "base/half.h"
#include "base/sizes.h"
#include "ops/quant/quantize.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"

// After the first four, each is the operator of its name.
iq_recurrence_attributes iq_recurrence_attributes_of(iq_attributes given) {
  return (iq_recurrence_attributes){
      iq_attribute_int(given, "cell", -1),        iq_attribute_float(given, "clip", 0),
      iq_attribute_int(given, "reverse", 0),      iq_attribute_int(given, "linear_before_reset", 0),
      iq_attribute_int(given, "input_forget", 0), iq_attribute_int(given, "quantizes_state", 0)};
}

const iq_cell_activation iq_cell_activations[IQ_CELL_ACTIVATION_COUNT] = {
    {"Sigmoid"},
    {"Tanh"},
    {"Affine", 2, 1, 0},
    {"ScaledTanh", 2, 1, 1},
    {"Relu"},
    {"LeakyRelu", 1, 0.01F},
    {"ThresholdedRelu", 1, 1},
    {"HardSigmoid", 2, 0.2F, 0.5F},
    {"Elu", 1, 1},
    {"Softsign"},
    {"Softplus"},
};

// Sequences that take a step together: enough to share the weights, and few enough to stay in
// cache.
enum {
  MOST_ROWS = 48
};

typedef struct recurrence {
  const iq_call *call;
  iq_cell cell;
  int64_t size;  // of a hidden state
  int64_t width; // of all gates
  const int64_t *activations;
  const float *alphas;
  const float *betas;
  float clip; // 0 for none
  bool resets_late;
  bool couples_gates;
  const float *extra;
  const iq_cell_arithmetic *arithmetic;
  iq_cell_levels levels; // of the current step
} recurrence;

static float clamp(float x, float limit) {
  x = x < -limit ? -limit : x;
  return x > limit ? limit : x;
}

// exp(x) is `power` * (1 + the result). Small results keep their relative precision.
static inline float split_exponential(float x, float *out_power) {
  // Adding this rounds to an integer, which then stands in the lowest bits.
  const float rounder = 0x1.8p23F;
  x = clamp(x, 87);
  float shifted = x * (float)M_LOG2E + rounder;
  float whole = shifted - rounder;
  // The first part of log(2) has so few bits that its product is exact.
  float r = x - whole * 0x1.62e4p-1F - whole * 0x1.7f7d1cp-20F;
  *out_power = iq_float_from_bits((iq_float_bits(shifted) + 127) << 23);
  float tail = 1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040)));
  return r + r * r * (0.5F + r * (1.0F / 6 + r * tail));
}

static void apply_sigmoid(float *values, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    float power = 0;
    float rest = split_exponential(-values[i], &power);
    values[i] = 1 / (power * rest + (power + 1));
  }
}

static void apply_tanh(float *values, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    float power = 0;
    float rest = split_exponential(2 * values[i], &power);
    float less_one = power * rest + (power - 1);
    values[i] = less_one / (less_one + 2);
  }
}

static void apply_affine(float *values, int64_t count, float factor, float shift) {
  for (int64_t i = 0; i < count; i++) {
    values[i] = values[i] * factor + shift;
  }
}

// Applies the cell's activation number `which`.
static iq_status *apply(const recurrence *r, int which, float *values, int64_t count) {
  int64_t kind = r->activations[which];
  if (kind == IQ_CELL_SIGMOID || kind == IQ_CELL_TANH) {
    r->arithmetic->activate(r->arithmetic, kind == IQ_CELL_TANH, values, count);
  } else if (kind == IQ_CELL_AFFINE) {
    apply_affine(values, count, r->alphas[which], r->betas[which]);
  } else if (kind == IQ_CELL_SCALED_TANH) {
    apply_affine(values, count, r->betas[which], 0);
    apply_tanh(values, count);
    apply_affine(values, count, r->alphas[which], 0);
  } else {
    // Operators of one input read each element before they write it.
    iq_view *view = &(iq_view){IQ_F32, {1, {count}}, values};
    iq_call call = {
        iq_op_find(iq_cell_activations[kind].name),
        IQ_ATTRIBUTES(IQ_FLOAT("alpha", r->alphas[which]), IQ_FLOAT("beta", r->betas[which])),
        (const iq_view *const[]){view},
        1,
        &view,
        1,
        NULL,
        r->call->stop};
    return call.op->evaluate(&call);
  }
  return NULL;
}

static iq_status *open_gates(const recurrence *r, int which, float *values, int64_t count) {
  float limit = r->clip;
  for (int64_t i = 0; limit > 0 && i < count; i++) {
    values[i] = clamp(values[i], limit);
  }
  return apply(r, which, values, count);
}

typedef struct plain_arithmetic {
  iq_cell_arithmetic base;
  const iq_view *weights;
} plain_arithmetic;

static void add_product(const iq_view *weights, const float *state, int64_t first, int64_t count,
                        float *restrict sums) {
  for (int64_t k = 0; k < weights->shape.dims[0]; k++) {
    const float *row = iq_view_at(weights, k * weights->shape.dims[1] + first);
    for (int64_t j = 0; j < count; j++) {
      sums[j] += state[k] * row[j];
    }
  }
}

static void add_products(const iq_cell_arithmetic *arithmetic, const iq_cell_product *product) {
  const iq_view *weights = ((const plain_arithmetic *)arithmetic)->weights;
  for (int64_t row = 0; row < product->rows; row++) {
    add_product(weights, product->states + row * weights->shape.dims[0], product->first,
                product->count, product->sums + row * product->sums_stride);
  }
}

static void activate(const iq_cell_arithmetic *arithmetic, bool is_tanh, float *values,
                     int64_t count) {
  (void)arithmetic;
  (is_tanh ? apply_tanh : apply_sigmoid)(values, count);
}

static void add_pairwise(float *restrict sums, const float *a, const float *b, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    sums[i] += a[i] * b[i];
  }
}

// The memory of some sequences, each array with a row for each.
typedef struct step {
  float *gates;          // start as the projected input
  const float *previous; // the hidden state as the product takes it; may be `hidden`
  float *hidden;
  float *cell;
  float *spare;
  int64_t rows;
  int64_t turn;
} step;

static step one_row(const recurrence *r, step s, int64_t row) {
  int64_t start = row * r->size;
  return (step){s.gates + row * r->width,
                s.previous + start,
                s.hidden + start,
                s.cell + start,
                s.spare + start,
                1,
                s.turn};
}

static iq_status *step_plain(const recurrence *r, step s) {
  memcpy(s.hidden, s.gates, (size_t)r->size * sizeof(float));
  return open_gates(r, 0, s.hidden, r->size);
}

// Opens a GRU's first two gates, and takes the product for its candidate.
static iq_status *prepare_gru(const recurrence *r, step all) {
  int64_t size = r->size;
  memset(all.spare, 0, (size_t)(all.rows * size) * sizeof(float));
  for (int64_t row = 0; row < all.rows; row++) {
    step s = one_row(r, all, row);
    IQ_TRY(open_gates(r, 0, s.gates, 2 * size));
    if (!r->resets_late) {
      add_pairwise(s.spare, s.gates + size, s.previous, size);
    } else if (r->extra) {
      memcpy(s.spare, r->extra, (size_t)size * sizeof(float));
    }
  }
  iq_cell_product early = {all.spare, all.rows, 2 * size, size, all.gates + 2 * size,
                           r->width,  all.turn};
  iq_cell_product late = {all.previous, all.rows, 2 * size, size, all.spare, size, all.turn};
  r->arithmetic->add_products(r->arithmetic, r->resets_late ? &late : &early);
  return NULL;
}

static iq_status *step_gru(const recurrence *r, step s) {
  int64_t size = r->size;
  const float *update = s.gates;
  float *candidate = s.gates + 2 * size;
  if (r->resets_late) {
    add_pairwise(candidate, s.gates + size, s.spare, size);
  }
  IQ_TRY(open_gates(r, 1, candidate, size));
  for (int64_t i = 0; i < size; i++) {
    s.hidden[i] = (1 - update[i]) * candidate[i] + update[i] * s.hidden[i];
  }
  return NULL;
}

static iq_status *step_lstm(const recurrence *r, step s) {
  int64_t size = r->size;
  float *input = s.gates;
  float *output = s.gates + size;
  float *forget = s.gates + 2 * size;
  float *candidate = s.gates + 3 * size;
  if (r->extra) {
    add_pairwise(input, r->extra, s.cell, size);
    add_pairwise(forget, r->extra + 2 * size, s.cell, size);
  }
  IQ_TRY(open_gates(r, 0, input, size));
  IQ_TRY(open_gates(r, 0, forget, size));
  IQ_TRY(open_gates(r, 1, candidate, size));
  for (int64_t i = 0; r->couples_gates && i < size; i++) {
    forget[i] = 1 - input[i];
  }
  for (int64_t i = 0; i < size; i++) {
    s.cell[i] = forget[i] * s.cell[i] + input[i] * candidate[i];
  }
  if (r->extra) {
    add_pairwise(output, r->extra + size, s.cell, size);
  }
  IQ_TRY(open_gates(r, 0, output, size));
  memcpy(s.hidden, s.cell, (size_t)size * sizeof(float));
  IQ_TRY(apply(r, 2, s.hidden, size));
  for (int64_t i = 0; i < size; i++) {
    s.hidden[i] *= output[i];
  }
  return NULL;
}

static iq_status *read_recurrence(const iq_call *call, recurrence *out) {
  iq_attributes attributes = call->attributes;
  iq_recurrence_attributes stated = iq_recurrence_attributes_of(attributes);
  int64_t cell = stated.cell;
  const iq_attribute *kinds = iq_attribute_find(attributes, "activations", IQ_ATTRIBUTE_INTS);
  const iq_attribute *alphas = iq_attribute_find(attributes, "alphas", IQ_ATTRIBUTE_FLOATS);
  const iq_attribute *betas = iq_attribute_find(attributes, "betas", IQ_ATTRIBUTE_FLOATS);
  bool is_valid = cell >= 0 && cell <= IQ_CELL_LSTM && kinds && alphas && betas &&
                  kinds->count == (size_t)cell + 1 && alphas->count == kinds->count &&
                  betas->count == kinds->count;
  for (size_t i = 0; is_valid && i < kinds->count; i++) {
    is_valid = ((const uint64_t *)kinds->data)[i] < IQ_CELL_ACTIVATION_COUNT;
  }
  if (!is_valid) {
    return iq_error(IQ_INVALID_ARGUMENT, "the cell or its activations are not valid");
  }
  const iq_view *weights = call->inputs[IQ_RECURRENCE_WEIGHTS];
  const iq_view *extra = iq_call_input(call, IQ_RECURRENCE_EXTRA);
  int64_t size = weights->shape.rank == 2 ? weights->shape.dims[0] : IQ_UNKNOWN;
  *out = (recurrence){.call = call,
                      .cell = (iq_cell)cell,
                      .size = size,
                      .width = size < 0 ? IQ_UNKNOWN : size * iq_cell_gates((iq_cell)cell),
                      .activations = kinds->data,
                      .alphas = alphas->data,
                      .betas = betas->data,
                      .clip = stated.clip,
                      .resets_late = stated.resets_late,
                      .couples_gates = stated.couples_gates,
                      .extra = extra ? extra->data : NULL};
  return NULL;
}

static iq_status *recurrence_types(const iq_call *call) {
  for (size_t i = 0; i < call->input_count; i++) {
    if (i != IQ_RECURRENCE_LENGTHS && call->inputs[i] && call->inputs[i]->type != IQ_F32) {
      return iq_error(IQ_UNSUPPORTED, "an operand is %s but must have the float type of X",
                      iq_type_name(call->inputs[i]->type));
    }
  }
  return iq_require_integer_type(call, IQ_RECURRENCE_LENGTHS);
}

static iq_status *recurrence_shapes(const iq_call *call) {
  recurrence r = {0};
  IQ_TRY(read_recurrence(call, &r));
  IQ_TRY(iq_require_shape(call, IQ_RECURRENCE_WEIGHTS, "R, transposed,",
                          (iq_shape){2, {r.size, r.width}}));
  IQ_TRY(iq_require_shape(call, IQ_RECURRENCE_PROJECTED, "X times W",
                          (iq_shape){3, {IQ_UNKNOWN, IQ_UNKNOWN, r.width}}));
  const int64_t *dims = call->inputs[IQ_RECURRENCE_PROJECTED]->shape.dims;
  iq_shape state = {2, {dims[1], r.size}};
  int64_t extra = r.size < 0 || r.cell != IQ_CELL_LSTM ? r.size : 3 * r.size;
  IQ_TRY(iq_require_shape(call, IQ_RECURRENCE_LENGTHS, "sequence_lens", (iq_shape){1, {dims[1]}}));
  IQ_TRY(iq_require_shape(call, IQ_RECURRENCE_HIDDEN, "one direction of initial_h", state));
  IQ_TRY(iq_require_shape(call, IQ_RECURRENCE_CELL, "one direction of initial_c", state));
  IQ_TRY(iq_require_shape(call, IQ_RECURRENCE_EXTRA, "one direction of P", (iq_shape){1, {extra}}));
  for (size_t i = 0; i < call->output_count; i++) {
    call->outputs[i]->shape = i == 0 ? (iq_shape){3, {dims[0], dims[1], r.size}} : state;
  }
  return NULL;
}

// Four states and up to four gates for each sequence.
static size_t recurrence_scratch(const iq_call *call) {
  const int64_t *dims = call->outputs[0]->shape.dims;
  return (size_t)(8 * dims[1] * dims[2]) * sizeof(float);
}

// What DynamicQuantizeLinear and DequantizeLinear make of the states together.
static iq_cell_levels round_to_levels(const float *states, int64_t count, float *rounded) {
  float lowest = 0;
  float highest = 0;
  for (int64_t i = 0; i < count; i++) {
    lowest = states[i] < lowest ? states[i] : lowest;
    highest = states[i] > highest ? states[i] : highest;
  }
  float scale = 0;
  int zero_point = 0;
  iq_dynamic_quantization(lowest, highest, &scale, &zero_point);
  for (int64_t i = 0; i < count; i++) {
    rounded[i] =
        (float)(iq_quantize(states[i], scale, zero_point, 0, UINT8_MAX) - zero_point) * scale;
  }
  return (iq_cell_levels){scale, zero_point};
}

static int64_t length_of(const iq_call *call, int64_t sequence) {
  const iq_view *lengths = iq_call_input(call, IQ_RECURRENCE_LENGTHS);
  return lengths ? iq_view_integer(lengths, sequence) : call->outputs[0]->shape.dims[0];
}

// Sets the hidden and the cell states. As in ONNX Runtime, an empty sequence ends with zeros.
static iq_status *start_states(const iq_call *call, iq_share own, float *states) {
  const iq_view *output = call->outputs[0];
  const int64_t *dims = output->shape.dims;
  size_t bytes = (size_t)dims[2] * sizeof(float);
  memset(states, 0, 2 * (size_t)dims[1] * bytes);
  for (int64_t b = own.begin; b < own.end; b++) {
    int64_t length = length_of(call, b);
    if (length < 0 || length > dims[0]) {
      return iq_error(IQ_INVALID_ARGUMENT,
                      "sequence_lens holds %" PRId64 " but there are %" PRId64 " steps", length,
                      dims[0]);
    }
    for (int64_t time = length; time < dims[0]; time++) {
      memset(iq_view_at(output, (time * dims[1] + b) * dims[2]), 0, bytes);
    }
    for (int64_t i = 0; length > 0 && i < 2; i++) {
      const iq_view *initial = iq_call_input(call, IQ_RECURRENCE_HIDDEN + (size_t)i);
      if (initial) {
        memcpy(states + (i * dims[1] + b) * dims[2], iq_view_at(initial, b * dims[2]), bytes);
      }
    }
  }
  return NULL;
}

// Where a sequence's step lies in the input and in the output, in rows.
static int64_t row_of(const iq_call *call, bool reverse, int64_t turn, int64_t sequence) {
  int64_t time = reverse ? length_of(call, sequence) - 1 - turn : turn;
  return time * call->outputs[0]->shape.dims[1] + sequence;
}

// Takes a step of the sequences from `first` on, none of which has ended.
static iq_status *advance(const recurrence *r, bool reverse, step all, int64_t first) {
  static iq_status *(*const steps[])(const recurrence *, step) = {step_plain, step_gru, step_lstm};
  const iq_call *call = r->call;
  IQ_TRY(iq_call_stopped(call));
  for (int64_t i = 0; i < all.rows; i++) {
    int64_t row = row_of(call, reverse, all.turn, first + i);
    memcpy(all.gates + i * r->width, iq_view_at(call->inputs[0], row * r->width),
           (size_t)r->width * sizeof(float));
  }
  int64_t count = r->cell == IQ_CELL_GRU ? 2 * r->size : r->width;
  r->arithmetic->add_products(r->arithmetic,
                              &(iq_cell_product){all.previous, all.rows, 0, count, all.gates,
                                                 r->width, all.turn, r->levels});
  IQ_TRY(r->cell == IQ_CELL_GRU ? prepare_gru(r, all) : NULL);
  for (int64_t i = 0; i < all.rows; i++) {
    step s = one_row(r, all, i);
    IQ_TRY(steps[r->cell](r, s));
    memcpy(iq_view_at(call->outputs[0], row_of(call, reverse, all.turn, first + i) * r->size),
           s.hidden, (size_t)r->size * sizeof(float));
  }
  return NULL;
}

iq_status *iq_recurrence_evaluate(const iq_call *call, const iq_cell_arithmetic *arithmetic) {
  recurrence r = {0};
  IQ_TRY(read_recurrence(call, &r));
  r.arithmetic = arithmetic;
  bool reverse = iq_recurrence_attributes_of(call->attributes).reverses;
  bool quantizes = iq_recurrence_attributes_of(call->attributes).quantizes_state;
  int64_t batch = call->outputs[0]->shape.dims[1];
  int64_t count = batch * r.size;
  if (count == 0) {
    return NULL;
  }
  float *hidden = call->scratch;
  float *rounded = hidden + 2 * count;
  step all = {hidden + 4 * count, quantizes ? rounded : hidden, hidden, hidden + count,
              hidden + 3 * count};
  iq_share own = iq_call_share(call, batch);
  IQ_TRY(start_states(call, own, hidden));
  for (; all.turn < call->outputs[0]->shape.dims[0]; all.turn++) {
    IQ_TRY(iq_call_poll(call, all.turn));
    if (quantizes) {
      r.levels = round_to_levels(hidden, count, rounded);
    }
    for (int64_t first = own.begin; first < own.end;) {
      step some = one_row(&r, all, first);
      for (some.rows = 0; some.rows < iq_min(own.end - first, MOST_ROWS) &&
                          all.turn < length_of(call, first + some.rows);) {
        some.rows++;
      }
      IQ_TRY(some.rows > 0 ? advance(&r, reverse, some, first) : NULL);
      first += iq_max(some.rows, 1);
    }
  }
  for (size_t i = 1; i < call->output_count; i++) {
    memcpy(iq_view_at(call->outputs[i], own.begin * r.size),
           hidden + (i - 1) * count + own.begin * r.size,
           (size_t)((own.end - own.begin) * r.size) * sizeof(float));
  }
  return NULL;
}

static iq_status *evaluate_recurrence(const iq_call *call) {
  const plain_arithmetic plain = {{add_products, activate}, call->inputs[IQ_RECURRENCE_WEIGHTS]};
  return iq_recurrence_evaluate(call, &plain.base);
}

static const iq_op ops[] = {
    {"inferq.Recurrence", 2, IQ_RECURRENCE_INPUTS, 3, .types = recurrence_types,
     .shapes = recurrence_shapes, .evaluate = evaluate_recurrence,
     .scratch_bytes = recurrence_scratch},
};

const iq_op_family iq_recurrence_ops = IQ_OP_FAMILY(ops);
