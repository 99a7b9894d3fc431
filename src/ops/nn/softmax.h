// The softmax of one row, for the operators that contain one.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// In place, on `count` values that lie `step` apart. A row of only -inf becomes NaN.
void iq_softmax_row(double *row, int64_t count, int64_t step, bool logarithm);
