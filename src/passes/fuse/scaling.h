// Whether moving a constant scale or shift into a layer's parameters changes only rounding. One
// that is not folded still runs in the layer's epilogue or in a pass of its own.
#pragma once

#include "passes/match.h"

// Whether the f32 parameters, times the factors, stay far from both ends of f32's range.
bool iq_scaling_keeps_range(const iq_view *parameters, const iq_affine *affine);

// The same for weights. Those that count or blur with whole numbers, or with their halves, quarters
// and so on, give exact sums of exact data, which only a power of two keeps exact.
bool iq_scaling_keeps_weights(const iq_view *weights, const iq_affine *affine);

// Whether any factor is beyond 1e±15. Before a layer that means data near an end of f32's range.
bool iq_has_extreme_factor(const iq_affine *affine);

// Whether a bias is so small that it swallows none of the digits of a result near 1. A large one
// cancels against the sums, or against the next shift.
bool iq_is_small_bias(double bias);

// Whether every element of the bias is small before and after the step. The bias may be null, and
// each of the two has one element or the same number.
bool iq_affine_keeps_bias(const iq_value *bias, const iq_affine *affine);

// The largest magnitude among f32 elements. A NaN beats them all.
float iq_largest_magnitude(const iq_view *floats);
