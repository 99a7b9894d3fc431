// Which CUDA module the tests use.
#pragma once

#include <stdbool.h>

// INFERQ_TEST_GPU, which `make test-cuda` sets to the real module, or else gpu/host.c's.
const char *test_gpu_module(void);
bool test_gpu_is_real(void);

// gpu/faulty.h's, around that one.
const char *test_faulty_gpu_module(void);
