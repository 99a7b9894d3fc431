// Chains of elementwise f32 arithmetic, for one element or for four adjacent ones.
#pragma once

#include "devices/cuda/module/elements.h"

enum {
  WIDEST = 4,
  PARTS_AT_ONCE = 15, // loads in flight, since each takes as long as the rest of the kernel
};

// A small kernel's time goes into fetching its own code, so one is compiled for each form. A form
// is a plain walk's activation, such as IQ_MATH_CLAMP, or one of these.
enum {
  ANY_ACTIVATION = -1,
  ANY_WALK = -2,
};

// One load or store moves it whole.
typedef struct __attribute__((aligned(16))) quad {
  float items[WIDEST];
} quad;

ELEMENT float clamp(float a, float lowest, float highest) {
  a = a < lowest ? lowest : a;
  return a > highest ? highest : a;
}

ELEMENT float sigmoid(float a) {
  return 1 / (1 + expf(-a));
}

ELEMENT float softplus(float a) {
  return larger_of(a, 0) + log1pf(expf(-fabsf(a)));
}

ELEMENT float compute(int kind, float a, float b, float alpha, float beta) {
  const float root_of_half = 0.70710678F;
  switch ((iq_math_kind)kind) {
  case IQ_MATH_ADD:
    return a + b;
  case IQ_MATH_MULTIPLY:
    return a * b;
  case IQ_MATH_CLAMP:
    return clamp(a, alpha, beta);
  case IQ_MATH_AFFINE:
    return fmaf(a, alpha, beta);
  case IQ_MATH_SUBTRACT:
    return a - b;
  case IQ_MATH_DIVIDE:
    return a / b;
  case IQ_MATH_MIN:
    return -larger_of(-a, -b);
  case IQ_MATH_MAX:
    return larger_of(a, b);
  case IQ_MATH_PRELU:
    return a < 0 ? a * b : a;
  case IQ_MATH_LEAKY_RELU:
    return a < 0 ? a * alpha : a;
  case IQ_MATH_HARD_SIGMOID:
    return clamp(fmaf(a, alpha, beta), 0, 1);
  case IQ_MATH_HARD_SWISH:
    return a * clamp(fmaf(a, 1.0F / 6, 0.5F), 0, 1);
  case IQ_MATH_SIGMOID:
    return sigmoid(a);
  case IQ_MATH_SWISH:
    return a * sigmoid(a * alpha);
  case IQ_MATH_TANH:
    return tanhf(a);
  case IQ_MATH_MISH:
    return a * tanhf(softplus(a));
  case IQ_MATH_ERF:
    return erff(a);
  case IQ_MATH_GELU:
    return 0.5F * a * (1 + erff(a * root_of_half));
  case IQ_MATH_GELU_TANH:
    return a * sigmoid(1.59576912F * fmaf(0.044715F * a * a, a, a));
  case IQ_MATH_EXP:
    return expf(a);
  case IQ_MATH_LOG:
    return logf(a);
  case IQ_MATH_SOFTPLUS:
    return softplus(a);
  case IQ_MATH_ELU:
    return a < 0 ? alpha * expm1f(a) : a;
  case IQ_MATH_SIN:
    return sinf(a);
  case IQ_MATH_COS:
    return cosf(a);
  case IQ_MATH_SQRT:
    return sqrtf(a);
  case IQ_MATH_RECIPROCAL:
    return 1 / a;
  case IQ_MATH_NEGATE:
    return -a;
  case IQ_MATH_ABS:
    return fabsf(a);
  // The CPU's alone.
  case IQ_MATH_COPY:
  case IQ_MATH_ADD_DEQUANTIZED:
  case IQ_MATH_FAKE_QUANTIZE:
  case IQ_MATH_QUANTIZE:
  case IQ_MATH_QUANTIZE_EXACTLY:
  case IQ_MATH_DEQUANTIZE:
  case IQ_MATH_DEQUANTIZE_I8:
  case IQ_MATH_TO_BF16:
  case IQ_MATH_KIND_COUNT:
    break;
  }
  UNREACHABLE();
}

RARELY quad compute_any(iq_gpu_instruction step, quad a, quad b, int width) {
  ROLLED for (int item = 0; item < width; item++) {
    float result = compute(step.kind, a.items[0], b.items[0], step.alpha, step.beta);
    quad next_a = {{width > 1 ? a.items[1] : result, a.items[2], a.items[3], result}};
    quad next_b = {{b.items[1], b.items[2], b.items[3], 0}};
    a = next_a;
    b = next_b;
  }
  return a;
}

// `stride` is 0 or 1 if the width is 4.
ELEMENT quad load(const float *from, int32_t stride, int width) {
  if (width == WIDEST && stride) {
    return *(const quad *)from;
  }
  quad repeated = {{*from, *from, *from, *from}};
  return repeated;
}

ELEMENT void add(quad *sum, quad other) {
  UNROLL for (int item = 0; item < WIDEST; item++) {
    sum->items[item] += other.items[item];
  }
}

// Adding -0 changes nothing, so a leaf that is not there is that.
ELEMENT quad load_if(bool is_there, const float *from, int32_t place, int32_t stride, int width) {
  quad value = {{-0.0F, -0.0F, -0.0F, -0.0F}};
  if (is_there) {
    value = load(from + place, stride, width);
  }
  return value;
}

// With a width of 4, leaf 0 is adjacent if it has several parts.
ELEMENT void add_split_k_parts(const iq_gpu_walk *walk, const float *from, int width, quad *sum) {
  int at_once = width == 1 ? PARTS_AT_ONCE : PARTS_AT_ONCE / 2;
  ROLLED for (int32_t first = 1; first < walk->split_k_parts; first += at_once) {
    quad parts[PARTS_AT_ONCE];
    UNROLL for (int i = 0; i < at_once; i++) {
      parts[i] =
          load_if(first + i < walk->split_k_parts, from, (first + i) * walk->part_stride, 1, width);
    }
    UNROLL for (int i = 0; i < at_once; i++) {
      add(sum, parts[i]);
    }
  }
}

ELEMENT offsets locate_in_form(const iq_gpu_walk *walk, uint32_t index, int form) {
  if (form == ANY_WALK) {
    return locate(walk, index);
  }
  offsets at = {{0}};
  UNROLL for (int axis = 0; axis < IQ_GPU_PLAIN_AXES - 1; axis++) {
    advance(&at, &walk->axes[axis], peel(&index, walk->axes[axis].size));
  }
  advance(&at, &walk->axes[IQ_GPU_PLAIN_AXES - 1], (int32_t)index);
  return at;
}

// One by one, since the compiler would otherwise index the registers, and keep them in memory.
ELEMENT void take_if(bool condition, quad *to, quad from) {
  UNROLL for (int item = 0; item < WIDEST; item++) {
    to->items[item] = condition ? from.items[item] : to->items[item];
  }
}

ELEMENT quad interpret(const iq_gpu_walk *walk, quad *registers, int width) {
  quad a = registers[0];
  ROLLED for (int next = 0; next < walk->instruction_count; next++) {
    iq_gpu_instruction step = walk->instructions[next];
    quad b = a = registers[0];
    UNROLL for (int i = 1; i < IQ_GPU_LEAVES; i++) {
      take_if(step.a >> i & 1, &a, registers[i]);
      take_if(step.b >> i & 1, &b, registers[i]);
    }
    if (step.kind == IQ_MATH_ADD) {
      add(&a, b);
    } else {
      a = compute_any(step, a, b, width);
    }
    UNROLL for (int i = 0; i < IQ_GPU_LEAVES; i++) {
      take_if(step.a >> i & 1, &registers[i], a);
    }
  }
  return a;
}

// `form` and `width` are constants.
ELEMENT quad evaluate(const iq_gpu_launch *launch, const offsets *at, int form, int width) {
  const iq_gpu_walk *walk = &launch->walk;
  quad leaves[IQ_GPU_LEAVES];
  UNROLL for (int i = 0; i < (form == ANY_WALK ? IQ_GPU_LEAVES : IQ_GPU_PLAIN_LEAVES); i++) {
    leaves[i] = load_if(i == 0 || i < walk->leaf_count, (const float *)launch->operands[i],
                        at->of[i], walk->axes[0].strides[i], width);
  }
  add_split_k_parts(walk, (const float *)launch->operands[0] + at->of[0], width, &leaves[0]);
  if (form == ANY_WALK) {
    return interpret(walk, leaves, width);
  }
  quad sum;
  UNROLL for (int item = 0; item < WIDEST; item++) {
    float value = fmaf(leaves[0].items[item], walk->factor, -0.0F);
    UNROLL for (int i = 1; i < IQ_GPU_PLAIN_LEAVES; i++) {
      value += leaves[i].items[item];
    }
    sum.items[item] = form == ANY_ACTIVATION ? value
                                             : compute(form, value, value, walk->activation.alpha,
                                                       walk->activation.beta);
  }
  return form == ANY_ACTIVATION ? compute_any(walk->activation, sum, sum, width) : sum;
}

ELEMENT void map_element(const iq_gpu_launch *launch, const offsets *at, int form, int width) {
  void *to = launch->operands[IQ_GPU_RESULT];
  quad value = evaluate(launch, at, form, width);
  if (width == WIDEST) {
    *(quad *)((float *)to + at->of[IQ_GPU_RESULT]) = value;
  } else {
    store_float(to, at->of[IQ_GPU_RESULT], launch->walk.types[IQ_GPU_RESULT], value.items[0]);
  }
}

// Whether a map may take four elements at a time.
static inline bool is_wide(const iq_gpu_launch *launch) {
  const iq_gpu_walk *walk = &launch->walk;
  bool wide = (walk->split_k_parts == 1 || walk->axes[0].strides[0] == 1) &&
              walk->types[IQ_GPU_RESULT] == IQ_F32 && walk->rank > 0 &&
              walk->axes[0].size.count % WIDEST == 0 && walk->part_stride % WIDEST == 0 &&
              walk->axes[0].strides[IQ_GPU_RESULT] == 1;
  for (int i = 0; wide && i <= IQ_GPU_RESULT; i++) {
    if (walk->axes[0].strides[i] != 0) {
      wide = walk->axes[0].strides[i] == 1 && (uintptr_t)launch->operands[i] % sizeof(quad) == 0;
      for (int axis = 1; axis < walk->rank; axis++) {
        wide = wide && walk->axes[axis].strides[i] % WIDEST == 0;
      }
    }
  }
  return wide;
}
