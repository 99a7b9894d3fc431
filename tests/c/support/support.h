// What the C tests share. A helper that fails ends the test, so use them on cmocka's thread only,
// except for the random generator and test_code.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/os/process.h"
#include "base/os/thread.h"
#include "host.h"
#include "ops/builder.h"

// Defines a test that takes no state from cmocka.
#define TEST(name) static void name(__attribute__((unused)) void **state)

#define TEST_SHAPE(...)                                                                            \
  ((iq_shape){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})

// Frees the status and returns its code.
iq_code test_code(iq_status *status);

// These free the status. The message must contain `text`.
#define assert_ok(status) test_check((status), IQ_OK, "", __FILE__, __LINE__)
#define assert_error(status, code, text) test_check((status), (code), (text), __FILE__, __LINE__)
void test_check(iq_status *status, iq_code code, const char *text, const char *file, int line);

// Any value is a seed.
typedef struct test_random {
  uint64_t state;
} test_random;

uint64_t test_random_below(test_random *random, uint64_t end);

// Floats lie in [-1, 1), and integers anywhere in their type's range.
iq_tensor *test_random_tensor(test_random *random, iq_type type, iq_shape shape);

// Starts an empty graph.
iq_builder test_builder(void);

// A size of IQ_UNKNOWN gets a symbol of its own.
iq_value *test_input(iq_builder *builder, const char *name, iq_type type, iq_shape shape);
iq_value *test_random_constant(iq_builder *builder, test_random *random, iq_type type,
                               iq_shape shape);

// Also checks that building has not failed.
void test_output(iq_builder *builder, const char *name, iq_value *value);

// The graph stays the caller's. A null device is the default one.
iq_model *test_compile(const iq_graph *graph, const char *device);

// The CPU device's program for a graph, which it consumes. Release iq_cpu_of's executable.
struct iq_program *test_plan(iq_graph *graph);

// Borrows the tensor. `name` may be null.
iq_input test_as_input(const char *name, const iq_tensor *tensor);

// One blocking run, with a tensor for each of the model's inputs and room for each output.
void test_run(iq_model *model, iq_tensor *const *inputs, iq_tensor **out_outputs);

void test_sleep(double seconds);

// Whether INFERQ_STRESS is set, as by `make stress`.
bool test_is_full_size(void);

// Skips the test where child processes cannot work: under the sanitizers, whose own locks a fork
// may catch held, under an emulator, and on Windows.
void test_skip_without_fork(void);
