// LinearAttention: each head keeps a matrix that every token decays, corrects, adds to and reads.
// The expansion gives inferq.LinearAttention f32 operands as [batch, length, heads, size].
#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "ops/compose.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"

enum {
  QUERY,
  KEY,
  VALUE,
  PAST,
  DECAY, // its size is the key's, or 1
  RATE,  // its size is 1, and it may have one head
  INPUT_COUNT,
};

static iq_status *linear_types(const iq_call *call) {
  return call->inputs[0]->type == IQ_F32 ? iq_all_floats(call)
                                         : iq_error(IQ_UNSUPPORTED, "the operands must be f32");
}

static bool divides(int64_t part, int64_t whole) {
  return part < 0 || whole < 0 || (part > 0 && whole % part == 0);
}

static iq_status *linear_shapes(const iq_call *call) {
  static const char *const names[] = {"query", "key", "value", "past_state", "decay", "beta"};
  const int64_t *query = call->inputs[QUERY]->shape.dims;
  const int64_t *value = call->inputs[VALUE]->shape.dims;
  int64_t heads = query[2] < 0 || value[2] < 0 ? IQ_UNKNOWN : iq_max(query[2], value[2]);
  iq_shape state = {4, {query[0], value[2], query[3], value[3]}};
  for (size_t i = 0; i < INPUT_COUNT; i++) {
    const iq_view *input = iq_call_input(call, i);
    iq_shape expected = {4, {query[0], query[1], i == DECAY ? value[2] : IQ_UNKNOWN, query[3]}};
    bool is_narrow = i == RATE || (i == DECAY && input && input->shape.dims[3] == 1);
    expected.dims[3] = is_narrow ? 1 : i == VALUE ? IQ_UNKNOWN : query[3];
    IQ_TRY(iq_require_shape(call, i, names[i], i == PAST ? state : expected));
    if (input && i != PAST && !divides(input->shape.dims[2], i == QUERY ? heads : value[2])) {
      return iq_error(IQ_INVALID_ARGUMENT, "the heads of %s cannot be shared out evenly", names[i]);
    }
  }
  if (!divides(value[2], heads)) {
    return iq_error(IQ_INVALID_ARGUMENT, "the heads of value cannot be shared out evenly");
  }
  iq_shape shapes[] = {{4, {query[0], query[1], heads, value[3]}},
                       state,
                       {5, {query[0], query[1], value[2], query[3], value[3]}}};
  for (size_t i = 0; i < call->output_count; i++) {
    call->outputs[i]->shape = shapes[i];
  }
  return NULL;
}

static size_t linear_scratch(const iq_call *call) {
  return (size_t)((call->inputs[KEY]->shape.dims[3] + 1) * call->inputs[VALUE]->shape.dims[3]) *
         sizeof(float);
}

typedef struct head {
  const iq_call *call;
  int64_t index;
  int64_t rows; // of the state: the size of a key
  int64_t columns;
  float *state;
} head;

// A token's vector for head `index` of `heads`, of which the operand may have fewer. Null if the
// operand is left out.
static float *vector_of(const iq_view *operand, int64_t token, int64_t index, int64_t heads) {
  if (!operand) {
    return NULL;
  }
  const int64_t *dims = operand->shape.dims;
  return (float *)operand->data + (token * dims[2] + index / (heads / dims[2])) * dims[3];
}

static void read_state(const head *h, const float *weights, float *restrict result) {
  memset(result, 0, (size_t)h->columns * sizeof(float));
  for (int64_t i = 0; i < h->rows; i++) {
    for (int64_t j = 0; j < h->columns; j++) {
      result[j] += weights[i] * h->state[i * h->columns + j];
    }
  }
}

static void write_state(const head *h, int64_t token) {
  const float *operands[INPUT_COUNT];
  for (size_t i = KEY; i < INPUT_COUNT; i++) {
    operands[i] = vector_of(i == PAST ? NULL : iq_call_input(h->call, i), token, h->index,
                            h->call->inputs[VALUE]->shape.dims[2]);
  }
  int64_t columns = h->columns;
  for (int64_t i = 0; operands[DECAY] && i < h->rows; i++) {
    float factor = expf(operands[DECAY][h->call->inputs[DECAY]->shape.dims[3] == 1 ? 0 : i]);
    for (int64_t j = 0; j < columns; j++) {
      h->state[i * columns + j] *= factor;
    }
  }
  const float *update = operands[VALUE];
  if (operands[RATE]) {
    float *correction = h->state + h->rows * columns;
    read_state(h, operands[KEY], correction);
    for (int64_t j = 0; j < columns; j++) {
      correction[j] = *operands[RATE] * (update[j] - correction[j]);
    }
    update = correction;
  }
  for (int64_t i = 0; i < h->rows; i++) {
    float weight = operands[KEY][i];
    for (int64_t j = 0; j < columns; j++) {
      h->state[i * columns + j] += weight * update[j];
    }
  }
}

static iq_status *run_head(const head *h, int64_t sequence) {
  const iq_call *call = h->call;
  const int64_t *dims = call->outputs[0]->shape.dims;
  const iq_view *past = iq_call_input(call, PAST);
  int64_t heads = call->inputs[VALUE]->shape.dims[2];
  int64_t readers = dims[2] / heads;
  int64_t area = h->rows * h->columns;
  size_t bytes = (size_t)area * sizeof(float);
  memset(h->state, 0, bytes);
  if (past) {
    memcpy(h->state, iq_view_at(past, (sequence * heads + h->index) * area), bytes);
  }
  for (int64_t token = sequence * dims[1]; token < (sequence + 1) * dims[1]; token++) {
    IQ_TRY(iq_call_stopped(call));
    write_state(h, token);
    for (int64_t i = h->index * readers; i < (h->index + 1) * readers; i++) {
      read_state(h, vector_of(call->inputs[QUERY], token, i, dims[2]),
                 vector_of(call->outputs[0], token, i, dims[2]));
    }
    if (call->output_count > 2) {
      memcpy(iq_view_at(call->outputs[2], (token * heads + h->index) * area), h->state, bytes);
    }
  }
  if (call->output_count > 1) {
    memcpy(iq_view_at(call->outputs[1], (sequence * heads + h->index) * area), h->state, bytes);
  }
  return NULL;
}

static iq_status *evaluate_linear(const iq_call *call) {
  const int64_t *dims = call->inputs[VALUE]->shape.dims;
  for (int64_t i = 0; i < dims[0] * dims[2]; i++) {
    head h = {call, i % dims[2], call->inputs[KEY]->shape.dims[3], dims[3], call->scratch};
    IQ_TRY(run_head(&h, i / dims[2]));
  }
  return NULL;
}

static void split_operands(iq_builder *builder, iq_values inputs, iq_attributes attributes,
                           iq_value **operands) {
  int64_t queries = iq_require_int(builder, attributes, "q_num_heads", 0, 1);
  int64_t keys = iq_require_int(builder, attributes, "kv_num_heads", 0, 1);
  int64_t values = iq_require_int(builder, attributes, "v_num_heads", 0, 0);
  for (size_t i = 0; i < INPUT_COUNT; i++) {
    operands[i] = iq_emit_widened(builder, iq_values_at(inputs, i));
    if (operands[i] && i == RATE) {
      operands[i] = iq_emit_unsqueezed(builder, operands[i], 3);
    } else if (operands[i] && i != PAST) {
      int64_t heads = i == QUERY ? queries : i == KEY || values == 0 ? keys : values;
      operands[i] = iq_emit_heads(builder, operands[i], iq_emit_list(builder, heads));
    }
  }
}

IQ_EXPANSION(expand_linear) {
  int rule = iq_require_choice(builder, attributes, "update_rule",
                               IQ_CHOICES("gated_delta", "delta", "gated", "linear"));
  bool decays = rule % 2 == 0;
  bool corrects = rule < 2;
  iq_require(builder,
             decays == !!iq_values_at(inputs, DECAY) && corrects == !!iq_values_at(inputs, RATE),
             "decay must be given for exactly the gated rules, and beta for the delta rules");
  iq_value *operands[INPUT_COUNT];
  split_operands(builder, inputs, attributes, operands);
  iq_emit_many(builder, "inferq.LinearAttention", (iq_values){operands, INPUT_COUNT},
               IQ_NO_ATTRIBUTES, outputs, output_count);
  float scale = iq_attribute_float(attributes, "scale", 0);
  iq_value *result = outputs[0];
  if (scale == 0) {
    iq_value *size = iq_emit_cast(builder, iq_emit_size(builder, operands[KEY], 3), IQ_F32);
    result = iq_emit(builder, "Div", result, iq_emit(builder, "Sqrt", size));
  } else {
    result = iq_emit_scaled(builder, result, scale);
  }
  iq_value *width = iq_emit(builder, "ReduceProd", iq_emit_dims(builder, result, 2, 4));
  outputs[0] =
      iq_emit_reshaped(builder, result, IQ_VALUES(iq_emit_dims(builder, result, 0, 2), width));
  for (size_t i = 0; i < output_count; i++) {
    size_t model = i > 0 && iq_values_at(inputs, PAST) ? PAST : QUERY;
    outputs[i] = iq_emit_cast(builder, outputs[i], inputs.items[model]->view.type);
  }
}

static const iq_op ops[] = {
    {"LinearAttention", 3, INPUT_COUNT, 3, .expand = expand_linear},
    {"inferq.LinearAttention", 3, INPUT_COUNT, 3, .types = linear_types, .shapes = linear_shapes,
     .evaluate = evaluate_linear, .scratch_bytes = linear_scratch},
};

const iq_op_family iq_linear_attention_ops = IQ_OP_FAMILY(ops);
