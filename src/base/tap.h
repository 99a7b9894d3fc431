// One term of a weighted sum of an image's elements.
#pragma once

#include <stdint.h>

typedef struct iq_tap {
  int64_t place;
  double weight;
} iq_tap;
