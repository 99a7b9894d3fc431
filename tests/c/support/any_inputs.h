// Inputs for a model about which nothing is known. The fuzzers share this, so it asserts nothing.
#pragma once

#include "inferq.h"

enum {
  TEST_MOST_PORTS = 32
};

typedef struct test_inputs {
  size_t count;
  bool must_be_shared; // a queue does not copy strings or sequences
  iq_input inputs[TEST_MOST_PORTS];
  iq_tensor *tensors[TEST_MOST_PORTS];
} test_inputs;

// Small whole numbers, with every dynamic size from 0 to 3 as `seed` chooses; 2 for the seed 0.
// False if the model has too many ports or an input is large. Release the inputs either way.
bool test_inputs_make(const iq_model *model, uint64_t seed, test_inputs *out_inputs);
void test_inputs_release(test_inputs *inputs);
