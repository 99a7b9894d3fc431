// Operations on two elements, shared by the elementwise, reducing and scattering operators.
#pragma once

#include "ops/core/scalars.h"
#include "tensor/type.h"

typedef int64_t iq_integer_function(int64_t a, int64_t b);

// Integers wrap on overflow. A null function means that such types are not accepted.
typedef struct iq_arithmetic {
  double (*real)(double a, double b);
  iq_integer_function *integer;
  iq_integer_function *u64; // only where the top bit being a sign would change the result
} iq_arithmetic;

extern const iq_arithmetic iq_addition;
extern const iq_arithmetic iq_multiplication;
extern const iq_arithmetic iq_minimum; // of a NaN and anything, NaN
extern const iq_arithmetic iq_maximum;

static inline iq_integer_function *iq_arithmetic_for(const iq_arithmetic *arithmetic,
                                                     iq_type type) {
  return type == IQ_U64 && arithmetic->u64 ? arithmetic->u64 : arithmetic->integer;
}
