// Sizes as products, so that an axis is found again after a Reshape has joined it with others.
#pragma once

#include "tensor/shape.h"

enum {
  IQ_MOST_FACTORS = 4,
  IQ_MOST_FOLLOWED = 2
};

// The factor that stands for the number of items along followed axis `which`.
#define IQ_FOLLOWED(which) (IQ_FIRST_SYMBOL + IQ_SYMBOL_COUNT - 1 - (which))

// The factors are numbers and symbols, outermost first. No two numbers are neighbours, and the size
// 1 has no factors.
typedef struct iq_extent {
  int count;
  int64_t factors[IQ_MOST_FACTORS];
  int64_t capped; // a symbol if the size is the lesser of that and a number; else 0
} iq_extent;

static inline iq_extent iq_extent_of(int64_t size) {
  return (iq_extent){size != 1, {size}};
}

bool iq_extent_equal(const iq_extent *a, const iq_extent *b);

// Whether it is this number or symbol alone.
bool iq_extent_is(const iq_extent *extent, int64_t size);
bool iq_extent_has(const iq_extent *extent, int64_t factor);
bool iq_extent_is_followed(const iq_extent *extent);

// Appends the factors of `inner`. False if they do not fit, or if one is a number below 1.
bool iq_extent_multiply(iq_extent *outer, const iq_extent *inner);

// Deals the factors of `input` to the `wanted` sizes of a Reshape, one of which may be -1. What
// cannot be worked out stays as it is in `result`. False if the items of a followed axis would not
// stay whole.
bool iq_extent_reshape(const iq_extent *input, int input_rank, const iq_extent *wanted, int rank,
                       iq_extent *result);
