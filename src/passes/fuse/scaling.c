#include "passes/fuse/scaling.h"

#include <math.h>

#include "base/sizes.h"
#include "passes/fuse/grid.h"

// Beyond this, a parameter's smaller neighbours or a sum of products may leave f32's range.
static const double MOST_MAGNITUDE = 0x1p100;

// Its rounding error is 3e-5. Trained layers stay below it.
static const double MOST_BIAS = 512;

// The weights of a 5x5 binomial blur are multiples of one over this.
static const float EXACT_STEPS = 256;

float iq_largest_magnitude(const iq_view *floats) {
  // Magnitudes are ordered as their bits are, and the compiler vectorizes this comparison.
  int32_t largest = 0;
  for (int64_t i = 0, count = iq_view_count(floats); i < count; i++) {
    int32_t bits = 0;
    memcpy(&bits, (const float *)floats->data + i, sizeof bits);
    bits &= INT32_MAX;
    largest = bits > largest ? bits : largest;
  }
  float result = 0;
  memcpy(&result, &largest, sizeof result);
  return result;
}

static bool is_in_range(double number) {
  return number == 0 || (fabs(number) >= 1 / MOST_MAGNITUDE && fabs(number) <= MOST_MAGNITUDE);
}

// Trained layers have dead channels with factors such as 1e-33, so the largest one stands for all.
bool iq_scaling_keeps_range(const iq_view *parameters, const iq_affine *affine) {
  double factor = 0;
  for (int64_t i = 0; i < affine->count; i++) {
    factor = fmax(factor, fabs(iq_affine_factor(affine, i)));
  }
  return is_in_range(factor) && is_in_range(factor * iq_largest_magnitude(parameters));
}

bool iq_has_extreme_factor(const iq_affine *affine) {
  bool found = false;
  for (int64_t i = 0; !found && i < affine->count; i++) {
    double factor = iq_affine_factor(affine, i);
    found = !is_in_range(factor * factor);
  }
  return found;
}

static bool scales_exactly(const iq_affine *affine) {
  bool exact = true;
  for (int64_t i = 0; exact && i < affine->count; i++) {
    exact = fabs(frexp(iq_affine_factor(affine, i), &(int){0})) <= 0.5;
  }
  return exact;
}

bool iq_scaling_keeps_weights(const iq_view *weights, const iq_affine *affine) {
  return (scales_exactly(affine) ||
          !iq_lies_on_grid(weights->data, iq_view_count(weights), 1 / EXACT_STEPS, 0)) &&
         iq_scaling_keeps_range(weights, affine);
}

bool iq_is_small_bias(double bias) {
  return fabs(bias) <= MOST_BIAS;
}

bool iq_affine_keeps_bias(const iq_value *bias, const iq_affine *affine) {
  int64_t own = bias ? iq_view_count(&bias->view) : 0;
  bool keeps = true;
  double largest_shift = 0;
  for (int64_t i = 0; keeps && i < iq_max(own, affine->count); i++) {
    double old = bias ? ((const float *)bias->view.data)[own == 1 ? 0 : i] : 0;
    keeps = iq_is_small_bias(old) &&
            iq_is_small_bias(old * iq_affine_factor(affine, i) + iq_affine_shift(affine, i));
    largest_shift = fmax(largest_shift, fabs(iq_affine_shift(affine, i)));
  }
  // A layer may flush an epsilon to zero.
  return keeps && is_in_range(largest_shift);
}
