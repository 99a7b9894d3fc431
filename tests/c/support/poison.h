// Fills the memory that a run is given, so that a result which depends on what lay there shows it.
#pragma once

enum {
  TEST_NO_POISON = -1,
  TEST_POISON_NAN = 0xff,
  TEST_POISON_HUGE = 0x7b, // which, unlike a NaN, wins comparisons
};

// From now on, for workspaces and tensors.
void test_poison_with(int byte);
