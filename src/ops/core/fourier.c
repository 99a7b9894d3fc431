// The discrete Fourier transform, in double. A length that is no power of two becomes a
// convolution with a chirp (Bluestein's method), so every length takes time n log n.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "ops/lists.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"

enum {
  LENGTH = 1,
  AXIS,
  // The chirp squares an index.
  LONGEST = 1 << 30,
  POLLED_VALUES = 1 << 16,
};

typedef struct number {
  double real;
  double imaginary;
} number;

typedef struct transform {
  const iq_call *call;
  int axis;
  bool inverse;
  bool one_sided;
  int64_t length;
  int64_t padded; // a power of two: the length, or room for the convolution
  number *values; // each of these has `padded`
  number *roots;  // the pass that pairs values `half` apart has its own from `half` on
  number *chirp;
  number *filter;
} transform;

static number times(number a, number b) {
  return (number){a.real * b.real - a.imaginary * b.imaginary,
                  a.real * b.imaginary + a.imaginary * b.real};
}

static number conjugate(number a) {
  return (number){a.real, -a.imaginary};
}

static number plus(number a, number b, double sign) {
  return (number){a.real + sign * b.real, a.imaginary + sign * b.imaginary};
}

// exp(-i pi numerator / denominator).
static number root(int64_t numerator, int64_t denominator) {
  double angle = M_PI * (double)numerator / (double)denominator;
  return (number){cos(angle), -sin(angle)};
}

// Transforms values in their natural order, and leaves the results with their index bits reversed.
static iq_status *to_reversed(const transform *t, number *values) {
  for (int64_t half = t->padded / 2; half > 0; half /= 2) {
    IQ_TRY(iq_call_poll(t->call, t->padded));
    for (number *low = values; low < values + t->padded; low += 2 * half) {
      for (int64_t i = 0; i < half; i++) {
        number difference = plus(low[i], low[half + i], -1);
        low[i] = plus(low[i], low[half + i], 1);
        low[half + i] = times(difference, t->roots[half + i]);
      }
    }
  }
  return NULL;
}

// The same transform from the reversed order to the natural one.
static iq_status *from_reversed(const transform *t, number *values) {
  for (int64_t half = 1; half < t->padded; half *= 2) {
    IQ_TRY(iq_call_poll(t->call, t->padded));
    for (number *low = values; low < values + t->padded; low += 2 * half) {
      for (int64_t i = 0; i < half; i++) {
        number turned = times(low[half + i], t->roots[half + i]);
        low[half + i] = plus(low[i], turned, -1);
        low[i] = plus(low[i], turned, 1);
      }
    }
  }
  return NULL;
}

// Within a pass over one line. Short lines pay nothing.
static iq_status *poll_line(const transform *t, int64_t index) {
  return (index + 1) % POLLED_VALUES == 0 ? iq_call_stopped(t->call) : NULL;
}

static iq_status *clear_line(const transform *t, number *values) {
  for (int64_t done = 0; done < t->padded; done += POLLED_VALUES) {
    IQ_TRY(done > 0 ? iq_call_stopped(t->call) : NULL);
    memset(values + done, 0, (size_t)iq_min(POLLED_VALUES, t->padded - done) * sizeof(number));
  }
  return NULL;
}

static iq_status *reverse_order(const transform *t, number *values) {
  for (int64_t i = 1, reversed = 0; i < t->length; i++) {
    IQ_TRY(poll_line(t, i));
    int64_t bit = t->length / 2;
    for (; reversed & bit; bit /= 2) {
      reversed ^= bit;
    }
    reversed |= bit;
    if (i < reversed) {
      number value = values[i];
      values[i] = values[reversed];
      values[reversed] = value;
    }
  }
  return NULL;
}

static iq_status *prepare(transform *t) {
  t->values = t->call->scratch;
  t->roots = t->values + t->padded;
  t->chirp = t->roots + t->padded;
  t->filter = t->chirp + t->padded;
  for (int64_t half = 1; half < t->padded; half *= 2) {
    for (int64_t i = 0; i < half; i++) {
      IQ_TRY(iq_call_poll(t->call, half + i));
      t->roots[half + i] = root(i, half);
    }
  }
  if (t->padded == t->length) {
    return NULL;
  }
  IQ_TRY(clear_line(t, t->filter));
  for (int64_t i = 0; i < t->length; i++) {
    IQ_TRY(iq_call_poll(t->call, i));
    t->chirp[i] = root(i * i % (2 * t->length), t->length);
    t->filter[i] = plus((number){0}, conjugate(t->chirp[i]), 1 / (double)t->padded);
    t->filter[(t->padded - i) % t->padded] = t->filter[i];
  }
  return to_reversed(t, t->filter);
}

// The forward transform of `values`, whose padding is zero.
static iq_status *run_transform(const transform *t) {
  number *values = t->values;
  if (t->padded == t->length) {
    IQ_TRY(reverse_order(t, values));
    return from_reversed(t, values);
  }
  for (int64_t i = 0; i < t->length; i++) {
    values[i] = times(values[i], t->chirp[i]);
  }
  IQ_TRY(to_reversed(t, values));
  for (int64_t i = 0; i < t->padded; i++) {
    values[i] = conjugate(times(values[i], t->filter[i]));
  }
  IQ_TRY(from_reversed(t, values));
  for (int64_t i = 0; i < t->length; i++) {
    values[i] = times(conjugate(values[i]), t->chirp[i]);
  }
  return NULL;
}

// The axis must be known. The length is IQ_UNKNOWN if it cannot be yet.
static iq_status *read_transform(const iq_call *call, transform *out) {
  const iq_shape *shape = &call->inputs[0]->shape;
  const iq_view *axis = iq_call_input(call, AXIS);
  const iq_view *stated = iq_call_input(call, LENGTH);
  *out = (transform){call, .inverse = iq_attribute_int(call->attributes, "inverse", 0),
                     .one_sided = iq_attribute_int(call->attributes, "onesided", 0),
                     .length = IQ_UNKNOWN};
  IQ_TRY(iq_normalize_axis(axis ? iq_view_integer(axis, 0) : -2, shape->rank, &out->axis));
  if (out->axis == shape->rank - 1) {
    return iq_error(IQ_INVALID_ARGUMENT, "the last axis holds a number's parts, not a signal");
  }
  int64_t size = shape->dims[out->axis];
  if (stated ? !stated->data : size < 0) {
    return NULL;
  }
  size = out->inverse && out->one_sided ? 2 * (size - 1) : size;
  out->length = stated ? iq_view_integer(stated, 0) : size;
  if (out->length < 1 || out->length > LONGEST) {
    return iq_error(IQ_INVALID_ARGUMENT, "the length is %" PRId64 " but must be from 1 to 2^30",
                    out->length);
  }
  bool is_power = (out->length & (out->length - 1)) == 0;
  for (out->padded = 1; out->padded < (is_power ? out->length : 2 * out->length - 1);) {
    out->padded *= 2;
  }
  return NULL;
}

static iq_status *transform_types(const iq_call *call) {
  IQ_TRY(iq_require_float_types(call, 1));
  return iq_require_integer_lists(call);
}

static iq_status *transform_shapes(const iq_call *call) {
  const iq_shape *input = &call->inputs[0]->shape;
  iq_shape *output = &call->outputs[0]->shape;
  const iq_view *axis = iq_call_input(call, AXIS);
  IQ_TRY(iq_require_length(call, LENGTH, 1));
  IQ_TRY(iq_require_length(call, AXIS, 1));
  if (input->rank < 2 || input->dims[input->rank - 1] == 0 || input->dims[input->rank - 1] > 2) {
    return iq_error(IQ_INVALID_ARGUMENT, "the input is %s but its last size must be 1 or 2",
                    iq_shape_format(input).text);
  }
  if (axis && !axis->data) {
    return iq_shape_of_rank(input->rank, output);
  }
  transform t = {0};
  IQ_TRY(read_transform(call, &t));
  *output = *input;
  output->dims[t.axis] = t.one_sided && !t.inverse && t.length > 0 ? t.length / 2 + 1 : t.length;
  output->dims[input->rank - 1] = t.one_sided && t.inverse ? 1 : 2;
  return NULL;
}

static size_t transform_scratch(const iq_call *call) {
  transform t = {0};
  iq_status_free(read_transform(call, &t));
  return 4 * (size_t)t.padded * sizeof(number);
}

// The inverse transform is the conjugate of the forward transform of the conjugates.
static iq_status *load_line(const transform *t, int64_t outer, int64_t inner, int64_t inners) {
  const iq_view *input = t->call->inputs[0];
  int64_t parts = input->shape.dims[input->shape.rank - 1];
  int64_t size = input->shape.dims[t->axis];
  bool mirrors = t->inverse && t->one_sided;
  IQ_TRY(clear_line(t, t->values));
  for (int64_t i = 0; i < iq_min(size, mirrors ? t->length / 2 + 1 : t->length); i++) {
    IQ_TRY(poll_line(t, i));
    int64_t at = ((outer * size + i) * inners + inner) * parts;
    number value = {iq_view_float(input, at), parts == 2 ? iq_view_float(input, at + 1) : 0};
    if (mirrors && i > 0) {
      t->values[t->length - i] = value;
    }
    t->values[i] = t->inverse ? conjugate(value) : value;
  }
  return NULL;
}

static iq_status *store_line(const transform *t, int64_t outer, int64_t inner, int64_t inners) {
  const iq_view *output = t->call->outputs[0];
  int64_t parts = output->shape.dims[output->shape.rank - 1];
  int64_t size = output->shape.dims[t->axis];
  double factor = t->inverse ? 1 / (double)t->length : 1;
  for (int64_t i = 0; i < size; i++) {
    IQ_TRY(poll_line(t, i));
    int64_t at = ((outer * size + i) * inners + inner) * parts;
    number value = t->inverse ? conjugate(t->values[i]) : t->values[i];
    iq_store_float(output->type, output->data, at, value.real * factor);
    if (parts == 2) {
      iq_store_float(output->type, output->data, at + 1, value.imaginary * factor);
    }
  }
  return NULL;
}

static iq_status *evaluate_transform(const iq_call *call) {
  const iq_shape *shape = &call->inputs[0]->shape;
  transform t = {0};
  IQ_TRY(read_transform(call, &t));
  IQ_TRY(prepare(&t));
  int64_t inners = iq_shape_product(shape, t.axis + 1, shape->rank - 1);
  for (int64_t line = 0; line < iq_shape_product(shape, 0, t.axis) * inners; line++) {
    IQ_TRY(iq_call_poll(call, line));
    IQ_TRY(load_line(&t, line / inners, line % inners, inners));
    IQ_TRY(run_transform(&t));
    IQ_TRY(store_line(&t, line / inners, line % inners, inners));
  }
  return NULL;
}

static const iq_op ops[] = {
    {"DFT", 1, 3, .shape_inputs = IQ_INPUT_BIT(LENGTH) | IQ_INPUT_BIT(AXIS),
     .types = transform_types, .shapes = transform_shapes, .evaluate = evaluate_transform,
     .scratch_bytes = transform_scratch},
};

const iq_op_family iq_fourier_ops = IQ_OP_FAMILY(ops);
