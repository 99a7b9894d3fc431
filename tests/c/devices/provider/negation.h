// An ONNX file for tests and benchmarks of devices: y = Neg(x), for a vector of i64 of any length.
#pragma once

#include "inferq.h"

static inline iq_source test_negation_source(void) {
#define PORT(name) "\x10\x0a\x01" name "\x12\x0b\x0a\x09\x08\x07\x12\x05\x0a\x03\x12\x01n"
  static const char bytes[] =
      "\x08\x07\x42\x02\x10\x0d\x3a\x34\x0a\x0b\x0a\x01x\x12\x01y\x22\x03Neg"
      "\x12\x01g\x5a" PORT("x") "\x62" PORT("y");
#undef PORT
  return (iq_source){"negation", bytes, sizeof bytes - 1};
}
