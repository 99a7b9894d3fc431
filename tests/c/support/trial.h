// Seeded random graphs, each run on the reference device and on every table of the CPU device,
// and on the CUDA device.
#pragma once

#include "support.h"

enum {
  TRIAL_MAX_INPUTS = 8
};

typedef struct trial {
  iq_builder builder;
  test_random random;
  uint64_t seed;
  iq_tensor *inputs[TRIAL_MAX_INPUTS];
  // Of each output's largest magnitude. 0 asks for equal values.
  double tolerance;
  bool is_relative; // the tolerance is of each element's own magnitude instead
  // The share of the elements that may be further off, where a rounding to levels can tip.
  double tipping;
  bool tries_bf16;           // and i16
  bool needs_i16;            // tries that alone, and some step must then use it where the CPU can
  bool needs_gpu;            // none of it may fall back on the CPU
  const char *expected_kind; // of some step, so that a fast path cannot go untested; may be null
} trial;

// Scales a number of cases by INFERQ_TRIALS.
uint64_t trial_count(uint64_t usual);

// Builds `usual` graphs, one from each seed, and checks them. A result must also have the same bits
// on one thread as on all, whatever its working memory held. Dynamic axes are also tried empty.
// The GPU must run at least `on_cuda` of them whole, so that a fallback hides no lost kernel.
void trial_repeat(uint64_t usual, uint64_t on_cuda, void (*build)(trial *test));

int64_t trial_between(trial *test, int64_t lowest, int64_t highest);
bool trial_chance(trial *test, int one_in);

#define trial_pick(test, ...)                                                                      \
  ((const int64_t[]){__VA_ARGS__})[trial_between(                                                  \
      (test), 0, sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t) - 1)]

#define trial_pick_name(test, ...)                                                                 \
  ((const char *const[]){__VA_ARGS__})[trial_between(                                              \
      (test), 0, sizeof((const char *const[]){__VA_ARGS__}) / sizeof(char *) - 1)]

// With random elements. The axes whose bits are set in `dynamic` are symbols in half of the trials.
iq_value *trial_input(trial *test, iq_type type, iq_shape shape, unsigned dynamic);
iq_value *trial_constant(trial *test, iq_type type, iq_shape shape);
void trial_output(trial *test, iq_value *value);

// DequantizeLinear of the newest input, which is u8. Often its bytes are then gathered near the
// zero point, with a few far from it, as real activations are.
iq_value *trial_activations(trial *test, iq_value *bytes);

// DequantizeLinear with a random zero point and a scale that is a power of two, so that sums of
// products are exact. With an `axis` of 0 or more, both vary along it.
iq_value *trial_dequantize(trial *test, iq_value *bytes, int axis);

// QuantizeLinear and DequantizeLinear, at steps of `scale`.
iq_value *trial_round(trial *test, iq_value *value, double scale);

// A random bounded function of one value.
iq_value *trial_activation(trial *test, iq_value *value);
