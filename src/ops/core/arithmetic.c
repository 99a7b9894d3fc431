#include "ops/core/arithmetic.h"

#include <math.h>

#include "base/sizes.h"

static double add_reals(double a, double b) {
  return a + b;
}

static int64_t add_integers(int64_t a, int64_t b) {
  return (int64_t)((uint64_t)a + (uint64_t)b);
}

static double multiply_reals(double a, double b) {
  return a * b;
}

static int64_t multiply_integers(int64_t a, int64_t b) {
  return (int64_t)((uint64_t)a * (uint64_t)b);
}

static double least_real(double a, double b) {
  return a < b || isnan(a) ? a : b;
}

static int64_t least_u64(int64_t a, int64_t b) {
  return (uint64_t)a < (uint64_t)b ? a : b;
}

static double greatest_real(double a, double b) {
  return a > b || isnan(a) ? a : b;
}

static int64_t greatest_u64(int64_t a, int64_t b) {
  return (uint64_t)a > (uint64_t)b ? a : b;
}

const iq_arithmetic iq_addition = {add_reals, add_integers};
const iq_arithmetic iq_multiplication = {multiply_reals, multiply_integers};
const iq_arithmetic iq_minimum = {least_real, iq_min, least_u64};
const iq_arithmetic iq_maximum = {greatest_real, iq_max, greatest_u64};
