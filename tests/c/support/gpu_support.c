#include "gpu_support.h"

#include <stdlib.h>
#include <string.h>

#include "host.h"

static const char stand_in[] = IQ_TEST_MODULES "/libhost_gpu.so";

const char *test_gpu_module(void) {
  const char *given = getenv("INFERQ_TEST_GPU");
  return given ? given : stand_in;
}

bool test_gpu_is_real(void) {
  return strcmp(test_gpu_module(), stand_in) != 0;
}

const char *test_faulty_gpu_module(void) {
  setenv("INFERQ_TEST_GPU", stand_in, false);
  return IQ_TEST_MODULES "/libfaulty_gpu.so";
}
