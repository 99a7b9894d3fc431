// Random numbers. inferq.Noise is a pure function of a shape and a key. The key comes from
// inferq.Entropy, which differs between runs, as IR's inferq.RandomBits does. Since those two are
// dynamic, nothing folds them, merges them or records them for replay.
#include "ops/core/random.h"

#include <math.h>
#include <stdatomic.h>

#include "base/half.h"
#include "base/sizes.h"
#include "ops/compose.h"
#include "ops/control/dynamic.h"
#include "ops/core/generators.h"
#include "ops/lists.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"

// SplitMix64: number `index` of the key's sequence.
static uint64_t random_bits(uint64_t key, uint64_t index) {
  uint64_t bits = key + (index + 1) * UINT64_C(0x9e3779b97f4a7c15);
  bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
  bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
  return bits ^ bits >> 31;
}

static iq_status *infer_entropy(const iq_node *node) {
  node->outputs[0]->view = (iq_view){IQ_I64, {2, {1, 1}}};
  return NULL;
}

// The clock tells processes apart, even after a fork, and the count tells draws apart.
static uint64_t fresh_key(void) {
  static atomic_uint_fast64_t draws;
  return random_bits((uint64_t)iq_nanoseconds(), atomic_fetch_add(&draws, 1));
}

// With a seed, the keys are the same sequence in every compiled model.
static iq_status *compute_entropy(const iq_computation *computation) {
  iq_attributes attributes = computation->node->attributes;
  uint64_t key = iq_attribute_find(attributes, "seed", IQ_ATTRIBUTE_INTS)
                     ? random_bits((uint64_t)iq_attribute_int(attributes, "seed", 0),
                                   atomic_fetch_add(computation->draws, 1))
                     : fresh_key();
  return iq_tensor_from_view(&(iq_view){IQ_I64, {2, {1, 1}}, &key}, &computation->outputs[0]);
}

static iq_status *infer_bits(const iq_node *node) {
  node->outputs[0]->view = (iq_view){IQ_I64, {1, {IQ_UNKNOWN}}};
  const iq_view *count = &node->inputs[0]->view;
  return count->type == IQ_I64 && count->shape.rank == 0
             ? NULL
             : iq_error(IQ_INVALID_ARGUMENT, "the count must be an i64 scalar");
}

// So many numbers of 63 bits, whose low 32 are those that OpenVINO draws. With "twister" every run
// starts anew, and otherwise it skips a stretch of Philox's blocks. Two seeds of 0 are no seed.
static iq_status *compute_bits(const iq_computation *computation) {
  const uint64_t skipped_per_number = 256;
  iq_attributes attributes = computation->node->attributes;
  uint64_t key = (uint64_t)iq_attribute_int(attributes, "global_seed", 0);
  uint64_t stream = (uint64_t)iq_attribute_int(attributes, "op_seed", 0);
  key = key || stream ? key : fresh_key();
  int64_t count = iq_view_integer(&computation->inputs[0]->view, 0);
  iq_view view = {IQ_I64};
  IQ_TRY(iq_shape_from_dims(1, &count, &view.shape));
  IQ_TRY(iq_tensor_from_view(&view, &computation->outputs[0]));
  uint64_t *numbers = computation->outputs[0]->view.data;
  uint64_t block = atomic_fetch_add(computation->draws, (uint64_t)count * skipped_per_number);
  bool twists = iq_attribute_int(attributes, "twister", 0);
  iq_twister twister;
  iq_twister_seed(&twister, (uint32_t)key);
  uint32_t words[IQ_PHILOX_WORDS] = {0};
  for (int64_t i = 0; i < count; i++) {
    IQ_TRY(iq_computation_poll(computation, i));
    if (!twists && i % IQ_PHILOX_WORDS == 0) {
      iq_philox(key, stream, block++, words);
    }
    uint32_t low = twists ? iq_twister_next(&twister) : words[i % IQ_PHILOX_WORDS];
    numbers[i] = random_bits(low, (uint64_t)i) >> 33 << 32 | low;
  }
  return NULL;
}

static iq_status *noise_types(const iq_call *call) {
  iq_type *type = &call->outputs[0]->type;
  *type = IQ_F32;
  IQ_TRY(iq_read_type(call->attributes, "dtype", type));
  if (!iq_type_is_float(*type)) {
    return iq_error(IQ_UNSUPPORTED, "the type is %s but must be a float type", iq_type_name(*type));
  }
  return iq_require_integer_lists(call);
}

static iq_status *noise_shapes(const iq_call *call) {
  const iq_view *sizes = call->inputs[0];
  iq_shape *shape = &call->outputs[0]->shape;
  IQ_TRY(iq_require_length(call, 1, 1));
  IQ_TRY(iq_view_count(sizes) < 0 ? NULL : iq_shape_of_rank(iq_view_count(sizes), shape));
  for (int axis = 0; sizes->data && axis < shape->rank; axis++) {
    shape->dims[axis] = iq_view_integer(sizes, axis);
    if (shape->dims[axis] < 0 && !iq_is_symbol(shape->dims[axis])) {
      return iq_error(IQ_INVALID_ARGUMENT, "the size of axis %d is negative", axis);
    }
  }
  return NULL;
}

// From 0 up to 1, with no more bits than the type keeps, so that none rounds to 1.
static void draw_uniform(uint64_t key, int64_t first, int64_t count, iq_type type, double *values) {
  int bits = type == IQ_F64 ? 53 : type == IQ_F32 ? 24 : type == IQ_F16 ? 11 : 8;
  double unit = ldexp(1, -bits);
  for (int64_t i = 0; i < count; i++) {
    values[i] = (double)(int64_t)(random_bits(key, (uint64_t)(first + i)) >> (64 - bits)) * unit;
  }
}

// Marsaglia's polar method. Each pair tries the points of a sequence of its own until one lies in
// the unit circle. An odd count fills one more.
static void draw_normal(uint64_t key, int64_t first, int64_t count, double *values) {
  for (int64_t i = 0; i < count; i += 2) {
    uint64_t bits = random_bits(key, (uint64_t)(first + i));
    double square = 0;
    for (uint64_t own = bits, turn = 0;; bits = random_bits(own, turn++)) {
      // Neither is ever 0.
      values[i] = ((double)(uint32_t)bits + 0.5) * 0x1p-31 - 1;
      values[i + 1] = ((double)(uint32_t)(bits >> 32) + 0.5) * 0x1p-31 - 1;
      square = values[i] * values[i] + values[i + 1] * values[i + 1];
      if (square < 1) {
        break;
      }
    }
    double factor = sqrt(-2 * log(square) / square);
    values[i] *= factor;
    values[i + 1] *= factor;
  }
}

static iq_status *evaluate_noise(const iq_call *call) {
  const iq_view *output = call->outputs[0];
  bool is_normal = iq_attribute_int(call->attributes, "is_normal", 0);
  uint64_t key = random_bits((uint64_t)iq_view_integer(call->inputs[1], 0), 0);
  for (int64_t done = 0, total = iq_view_count(output); done < total; done += IQ_CHUNK) {
    IQ_TRY(iq_call_stopped(call));
    int64_t count = iq_min(IQ_CHUNK, total - done);
    double values[IQ_CHUNK];
    if (is_normal) {
      draw_normal(key, done, count, values);
    } else {
      draw_uniform(key, done, count, output->type, values);
    }
    iq_convert(IQ_F64, values, output->type, iq_view_at(output, done), count);
  }
  return NULL;
}

iq_value *iq_emit_random_key(iq_builder *builder, const int64_t *seed) {
  return iq_emit_with(builder, "inferq.Entropy", (iq_values){0},
                      seed ? IQ_ATTRIBUTES(IQ_INT("seed", *seed)) : IQ_NO_ATTRIBUTES);
}

// Dropout's seed is an integer, and the others' a float.
static iq_value *emit_noise(iq_builder *builder, iq_value *shape, iq_attributes attributes,
                            iq_type type, bool is_normal) {
  bool is_float = iq_attribute_find(attributes, "seed", IQ_ATTRIBUTE_FLOATS);
  bool is_seeded = is_float || iq_attribute_find(attributes, "seed", IQ_ATTRIBUTE_INTS);
  int64_t seed = is_float ? iq_float_bits(iq_attribute_float(attributes, "seed", 0))
                          : iq_attribute_int(attributes, "seed", 0);
  iq_value *key = iq_emit_random_key(builder, is_seeded ? &seed : NULL);
  return iq_emit_with(builder, "inferq.Noise", IQ_VALUES(shape, key),
                      IQ_ATTRIBUTES(IQ_INT("dtype", type), IQ_INT("is_normal", is_normal)));
}

// The variant says whether the numbers are normal. An input gives the shape and the default type.
IQ_EXPANSION(expand_random) {
  bool is_normal = *(const bool *)op->variant;
  iq_value *like = iq_values_at(inputs, 0);
  const iq_attribute *sizes = iq_attribute_find(attributes, "shape", IQ_ATTRIBUTE_INTS);
  iq_type type = iq_require_type(builder, attributes, "dtype", like ? like->view.type : IQ_F32);
  iq_value *shape = like    ? iq_emit(builder, "Shape", like)
                    : sizes ? iq_emit_integers(builder, sizes->data, sizes->count)
                            : iq_builder_error(builder, IQ_INVALID_ARGUMENT, "it has no shape");
  double shift = iq_attribute_float(attributes, is_normal ? "mean" : "low", 0);
  double scale = is_normal ? iq_attribute_float(attributes, "scale", 1)
                           : iq_attribute_float(attributes, "high", 1) - shift;
  iq_value *noise =
      iq_emit_scaled(builder, emit_noise(builder, shape, attributes, type, is_normal), scale);
  outputs[0] = iq_emit(builder, "Add", noise, iq_emit_scalar(builder, type, shift));
}

IQ_EXPANSION(expand_bernoulli) {
  iq_value *chances = iq_emit_widened(builder, inputs.items[0]);
  iq_type type = iq_require_type(builder, attributes, "dtype", inputs.items[0]->view.type);
  iq_value *draws = emit_noise(builder, iq_emit(builder, "Shape", chances), attributes,
                               chances->view.type, false);
  outputs[0] = iq_emit_cast(builder, iq_emit(builder, "Less", draws, chances), type);
}

// A sample is the number of classes whose running probability a uniform number reaches.
IQ_EXPANSION(expand_multinomial) {
  iq_type type = iq_require_type(builder, attributes, "dtype", IQ_I32);
  int64_t samples = iq_require_int(builder, attributes, "sample_size", 1, 1);
  iq_value *chances = iq_emit(builder, "Softmax", iq_emit_cast(builder, inputs.items[0], IQ_F64));
  iq_value *running = iq_emit(builder, "CumSum", chances, iq_emit_scalar(builder, IQ_I64, 1));
  running = iq_emit_part(builder, running, 1, iq_emit_list(builder, 0), iq_emit_list(builder, -1));
  iq_value *batch = iq_emit_size(builder, chances, 0);
  iq_value *shape = iq_emit_joined(builder, IQ_VALUES(batch, iq_emit_list(builder, samples, 1)), 0);
  iq_value *draws = emit_noise(builder, shape, attributes, IQ_F64, false);
  iq_value *reached =
      iq_emit(builder, "GreaterOrEqual", draws, iq_emit_unsqueezed(builder, running, 1));
  outputs[0] = iq_emit_reduced(builder, "ReduceSum", iq_emit_cast(builder, reached, type), 2);
}

static bool is_constant_zero(const iq_value *value) {
  return value && value->view.data && iq_view_count(&value->view) == 1 &&
         iq_view_float(&value->view, 0) == 0;
}

// data, ratio, training_mode.
IQ_EXPANSION(expand_dropout) {
  iq_value *data = inputs.items[0];
  iq_value *ratio = iq_values_at(inputs, 1);
  iq_value *training = iq_values_at(inputs, 2);
  if (!training || is_constant_zero(training) || is_constant_zero(ratio)) {
    outputs[0] = data;
    if (output_count > 1) {
      iq_value *shape = iq_emit(builder, "Shape", data);
      outputs[1] = iq_emit_filled(builder, IQ_BOOL, 1, shape);
    }
    return;
  }
  ratio = ratio ? iq_emit_cast(builder, ratio, IQ_F32) : iq_emit_scalar(builder, IQ_F32, 0.5);
  ratio = iq_emit(builder, "Where", training, ratio, iq_emit_scalar(builder, IQ_F32, 0));
  ratio = iq_emit(builder, "Reshape", ratio, iq_emit_integers(builder, NULL, 0));
  iq_value *draws = emit_noise(builder, iq_emit(builder, "Shape", data), attributes, IQ_F32, false);
  iq_value *mask = iq_emit(builder, "GreaterOrEqual", draws, ratio);
  iq_type real = data->view.type == IQ_F64 ? IQ_F64 : IQ_F32;
  iq_value *share = iq_emit(builder, "Sub", iq_emit_scalar(builder, IQ_F32, 1), ratio);
  iq_value *kept =
      iq_emit(builder, "Mul", iq_emit_cast(builder, data, real), iq_emit_cast(builder, mask, real));
  kept = iq_emit(builder, "Div", kept, iq_emit_cast(builder, share, real));
  outputs[0] = iq_emit_cast(builder, kept, data->view.type);
  if (output_count > 1) {
    outputs[1] = mask;
  }
}

#define RANDOM(name, inputs, is_normal)                                                            \
  { (name), (inputs), (inputs), .variant = &(const bool){is_normal}, .expand = expand_random }

static const iq_op ops[] = {
    RANDOM("RandomNormal", 0, true),
    RANDOM("RandomNormalLike", 1, true),
    RANDOM("RandomUniform", 0, false),
    RANDOM("RandomUniformLike", 1, false),
    {"Bernoulli", 1, 1, .expand = expand_bernoulli},
    {"Dropout", 1, 3, 2, .expand = expand_dropout},
    {"Multinomial", 1, 1, .expand = expand_multinomial},
    {"inferq.Noise", 2, 2, .flags = IQ_OP_SHAPES_FROM_SYMBOLS, .shape_inputs = IQ_INPUT_BIT(0),
     .types = noise_types, .shapes = noise_shapes, .evaluate = evaluate_noise},
    IQ_DYNAMIC_OP("inferq.Entropy", 0, 0, 1, infer_entropy, compute_entropy),
    IQ_DYNAMIC_OP("inferq.RandomBits", 1, 1, 1, infer_bits, compute_bits),
};

const iq_op_family iq_random_ops = IQ_OP_FAMILY(ops);
