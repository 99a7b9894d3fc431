// Layers that make their elements: ranges, identity matrices and random numbers.
#include "formats/ir/layer.h"
#include "ops/core/random.h"

enum {
  START,
  STOP,
  STEP
};

// The count comes from the bounds as they are, in `real`. The elements come from the start and the
// step in the output's type.
static iq_value *emit_real_range(iq_builder *builder, const iq_ir_layer *layer, iq_type real,
                                 iq_type type) {
  iq_value *start = iq_emit_cast(builder, layer->inputs[START], real);
  iq_value *step = iq_emit_cast(builder, layer->inputs[STEP], real);
  iq_value *span = iq_emit(builder, "Sub", iq_emit_cast(builder, layer->inputs[STOP], real), start);
  iq_value *count = iq_emit(builder, "Ceil", iq_emit(builder, "Div", span, step));
  iq_type wide = iq_type_is_float(type) ? IQ_F64 : IQ_I64;
  iq_value *elements = iq_emit_cast(builder, iq_emit_count(builder, count), wide);
  elements = iq_emit(builder, "Mul", elements, iq_emit_cast(builder, step, wide));
  elements = iq_emit(builder, "Add", elements, iq_emit_cast(builder, start, wide));
  return iq_emit_cast(builder, elements, type);
}

// The inputs may differ in type. Where OpenVINO folds the layer, it first converts all three to the
// output's type, and the file's shapes follow from that.
static iq_value *range(iq_builder *builder, const iq_ir_layer *layer) {
  iq_type type = iq_ir_held_type(layer, "output_type", layer->inputs[START]->view.type);
  iq_type common = IQ_I64;
  bool is_folded = true;
  for (size_t i = START; i <= STEP; i++) {
    iq_type own = layer->inputs[i]->view.type;
    common = iq_type_is_float(own) && common != IQ_F64 ? own : common;
    is_folded = is_folded && layer->inputs[i]->constant;
  }
  if (iq_type_is_float(common) && !is_folded) {
    return emit_real_range(builder, layer, common, type);
  }
  common = iq_type_is_float(common) || !iq_type_is_float(type) ? type : common;
  iq_value *bounds[3];
  for (size_t i = START; i <= STEP; i++) {
    bounds[i] = iq_emit_cast(builder, layer->inputs[i], common);
  }
  return iq_emit_cast(builder, iq_emit(builder, "Range", bounds[START], bounds[STOP], bounds[STEP]),
                      type);
}

// rows, columns, diagonal, and the shape of a stack.
static iq_value *eye(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *diagonal = iq_ir_emit_vector(builder, layer->inputs[2]);
  iq_value *end = iq_emit(builder, "Add", diagonal, iq_ir_emit_vector(builder, layer->inputs[0]));
  iq_value *rows = iq_emit_column(builder, iq_ir_emit_range(builder, diagonal, end), 1);
  iq_value *zero = iq_emit_list(builder, 0);
  iq_value *columns = iq_ir_emit_range(builder, zero, iq_ir_emit_vector(builder, layer->inputs[1]));
  iq_value *matrix = iq_emit_cast(builder, iq_emit(builder, "Equal", rows, columns),
                                  iq_ir_held_type(layer, "output_type", IQ_F32));
  if (!layer->inputs[3]) {
    return matrix;
  }
  iq_value *stack = iq_ir_emit_vector(builder, layer->inputs[3]);
  return iq_emit(builder, "Expand", matrix,
                 iq_emit_joined(builder, IQ_VALUES(stack, iq_emit_list(builder, 1, 1)), 0));
}

static iq_value *low_bits(iq_builder *builder, iq_value *numbers, int count) {
  return iq_emit(builder, "BitwiseAnd", numbers, iq_emit_list(builder, (INT64_C(1) << count) - 1));
}

// shape, lowest, end. As on OpenVINO's CPU, every float type draws as f32 does, and integers take
// 32 bits if those cover their range.
static iq_value *random_uniform(iq_builder *builder, const iq_ir_layer *layer) {
  iq_type type = iq_ir_held_type(layer, "output_type", IQ_F32);
  iq_type wide = !iq_type_is_float(type) ? IQ_I64 : type == IQ_F64 ? IQ_F64 : IQ_F32;
  bool twists = iq_ir_choice(layer, "alignment", "tensorflow", "pytorch") == 1;
  iq_value *shape = iq_ir_emit_vector(builder, layer->inputs[0]);
  iq_value *draws = iq_emit_with(
      builder, "inferq.RandomBits", IQ_VALUES(iq_emit_reduced(builder, "ReduceProd", shape, 0)),
      IQ_ATTRIBUTES(IQ_IR_INT(layer, "global_seed", 0), IQ_IR_INT(layer, "op_seed", 0),
                    IQ_INT("twister", twists)));
  iq_value *lowest = iq_emit_cast(builder, layer->inputs[1], wide);
  iq_value *range = iq_emit(builder, "Sub", iq_emit_cast(builder, layer->inputs[2], wide), lowest);
  if (wide == IQ_I64) {
    iq_value *is_wide = iq_emit(builder, "Greater", range, iq_emit_list(builder, UINT32_MAX));
    draws = iq_emit(builder, "Where", is_wide, draws, low_bits(builder, draws, 32));
    draws = iq_emit(builder, "Mod", draws, range);
  } else {
    int bits = twists ? 24 : 23;
    draws = iq_emit_cast(builder, low_bits(builder, draws, bits), wide);
    draws = iq_emit(builder, "Mul", iq_emit_scaled(builder, draws, 1.0 / (1 << bits)), range);
  }
  draws = iq_emit_cast(builder, iq_emit(builder, "Add", draws, lowest), type);
  return iq_emit_reshaped(builder, draws, IQ_VALUES(shape));
}

// Uniform f64 from 0 up to 1. With both seeds 0 there is no seed.
static iq_value *emit_draws(iq_builder *builder, const iq_ir_layer *layer, iq_value *sizes) {
  uint64_t global_seed = (uint64_t)iq_ir_integer(layer, "global_seed", 0);
  uint64_t own_seed = (uint64_t)iq_ir_integer(layer, "op_seed", 0);
  int64_t seed = (int64_t)((global_seed << 31 ^ own_seed) & INT64_MAX);
  iq_value *key = iq_emit_random_key(builder, global_seed || own_seed ? &seed : NULL);
  return iq_emit_with(builder, "inferq.Noise", IQ_VALUES(sizes, key),
                      IQ_ATTRIBUTES(IQ_INT("dtype", IQ_F64), IQ_INT("is_normal", 0)));
}

// A draw falls into one class's stretch of the running total.
static iq_value *emit_independent(iq_builder *builder, const iq_ir_layer *layer, iq_value *weights,
                                  iq_value *count) {
  iq_value *sizes = iq_emit_joined(builder, IQ_VALUES(iq_emit_size(builder, weights, 0), count), 0);
  iq_value *last = iq_emit_list(builder, -1);
  iq_value *running = iq_emit(builder, "CumSum", weights, iq_emit_scalar(builder, IQ_I64, 1));
  iq_value *draws = iq_emit(builder, "Mul", emit_draws(builder, layer, sizes),
                            iq_emit_gather(builder, running, last, 1));
  running = iq_emit_part(builder, running, 1, iq_emit_list(builder, 0), last);
  return iq_ir_emit_search(builder, running, draws, true);
}

// The classes run a race, in which each takes an exponential time with its weight as the rate. The
// order at the finish is that of drawing them one by one.
static iq_value *emit_distinct(iq_builder *builder, const iq_ir_layer *layer, iq_value *weights,
                               iq_value *count) {
  iq_value *draws = emit_draws(builder, layer, iq_emit(builder, "Shape", weights));
  iq_value *times = iq_emit(builder, "Neg", iq_emit(builder, "Log", draws));
  iq_value *found[2];
  iq_emit_many(builder, "TopK", IQ_VALUES(iq_emit(builder, "Div", weights, times), count),
               IQ_NO_ATTRIBUTES, found, 2);
  return found[1];
}

// [batch, classes] of weights or their logarithms, and the number of samples.
static iq_value *multinomial(iq_builder *builder, const iq_ir_layer *layer) {
  iq_require_rank(builder, "the probabilities", layer->inputs[0], 2, 2);
  iq_value *weights = iq_emit_cast(builder, layer->inputs[0], IQ_F64);
  weights = iq_ir_flag(layer, "log_probs", false) ? iq_emit(builder, "Softmax", weights) : weights;
  iq_value *count = iq_ir_emit_vector(builder, layer->inputs[1]);
  iq_value *classes = iq_ir_flag(layer, "with_replacement", false)
                          ? emit_independent(builder, layer, weights, count)
                          : emit_distinct(builder, layer, weights, count);
  return iq_emit_cast(builder, classes, iq_ir_held_type(layer, "convert_type", IQ_I64));
}

const iq_ir_kind iq_ir_generator_kinds[] = {
    {"Range", range, 3, 3},
    {"Eye", eye, 3, 4},
    {"RandomUniform", random_uniform, 3, 3},
    {"Multinomial", multinomial, 2, 2},
    {0},
};
