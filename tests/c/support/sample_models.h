// Small models of several kinds with random weights and dynamic sizes, for tests of the runtime.
#pragma once

#include "support.h"

typedef struct test_sample {
  const char *name;
  iq_graph *(*build)(void); // one f32 input and one output
  iq_shape smallest;        // any shape from this to the largest will do
  iq_shape largest;
} test_sample;

enum {
  TEST_SAMPLE_COUNT = 4
};

extern const test_sample test_samples[TEST_SAMPLE_COUNT];

iq_shape test_sample_shape(const test_sample *sample, test_random *random);
