// Requests that take about as long to run as to copy, on a pool of two workers.
#include <pthread.h>
#include <stdlib.h>

#include "runtime/model.h"
#include "support/gated_model.h"

enum {
  WORKERS = 2,
  SIDE = 512
};

static const iq_shape square = {2, {SIDE, SIDE}};
static iq_model *model;
static iq_queue *queue;
static iq_tensor *original;
static iq_tensor *expected;
static pthread_t submitter;
static atomic_size_t calls_elsewhere;

static iq_model *compile_repeated(const char *name, int count) {
  iq_builder builder = test_builder();
  iq_value *value = test_input(&builder, "x", IQ_F32, TEST_SHAPE(IQ_UNKNOWN, IQ_UNKNOWN));
  for (; count > 0; count--) {
    value = iq_emit(&builder, name, value);
  }
  test_output(&builder, "y", value);
  iq_model *compiled = test_compile(builder.graph, NULL);
  iq_graph_release(builder.graph);
  return compiled;
}

static int set_up(void **state) {
  (void)state;
  test_gate = (struct test_gate){0};
  calls_elsewhere = 0;
  submitter = pthread_self();
  model = compile_repeated("Sigmoid", 1);
  original = test_random_tensor(&(test_random){1}, IQ_F32, square);
  test_run(model, &original, &expected);
  assert_ok(iq_queue_create(model, 1, &queue));
  return 0;
}

static int tear_down(void **state) {
  (void)state;
  iq_queue_release(queue);
  iq_model_release(model);
  iq_tensor_release(original);
  iq_tensor_release(expected);
  return 0;
}

static void count_call(iq_request *request, void *unused) {
  (void)request;
  (void)unused;
  calls_elsewhere += !pthread_equal(pthread_self(), submitter);
}

// Submits a copy of the input that starts `offset` bytes into its memory, and then spoils it.
static iq_request *submit(size_t offset) {
  size_t bytes = iq_tensor_bytes(original);
  char *memory = malloc(bytes + offset);
  assert_non_null(memory);
  iq_input input = test_as_input(NULL, original);
  input.data = memcpy(memory + offset, input.data, bytes);
  iq_request *request;
  iq_job job = {&input, 1, .on_done = count_call};
  assert_ok(iq_queue_submit(queue, &job, &request));
  memset(memory, 0xff, bytes + offset);
  free(memory);
  return request;
}

static void expect_answer(iq_request *request) {
  assert_ok(iq_request_wait(request, TEST_PATIENCE));
  assert_null(iq_request_status(request));
  assert_memory_equal(iq_request_output(request, 0)->view.data, expected->view.data,
                      iq_tensor_bytes(expected));
  iq_request_release(request);
}

TEST(a_light_request_has_run_when_submit_returns) {
  for (size_t i = 1; i <= 20; i++) {
    iq_request *request = submit(0);
    iq_request_cancel(request);
    assert_int_equal(iq_model_statistics(model).succeeded, 1 + i);
    expect_answer(request);
    assert_int_equal(calls_elsewhere, i);
  }
}

TEST(a_misaligned_input_is_copied) {
  expect_answer(submit(1));
}

TEST(a_light_request_is_copied_while_the_workers_are_busy) {
  iq_model *gated = test_gated_model();
  iq_queue *others;
  assert_ok(iq_queue_create(gated, WORKERS, &others));
  test_gate.closed = true;
  for (size_t i = 0; i < WORKERS; i++) {
    assert_ok(test_submit(others, 0, (iq_job){0}, NULL));
    test_await(&test_gate.started, i + 1);
  }
  iq_request *request = submit(0);
  assert_int_equal(iq_model_statistics(model).succeeded, 1);
  test_gate.closed = false;
  expect_answer(request);
  assert_ok(iq_queue_wait_all(others, TEST_PATIENCE));
  iq_queue_release(others);
  iq_model_release(gated);
}

static bool is_light(const iq_model *compiled, const iq_view *input) {
  return compiled->executable->device->is_light(compiled->executable, input);
}

TEST(only_known_shapes_of_cheap_models_are_light) {
  iq_view other = original->view;
  assert_true(is_light(model, &other));
  other.shape.dims[0]--;
  assert_false(is_light(model, &other));
  iq_model *heavier[] = {compile_repeated("Sigmoid", 4), compile_repeated("Softmax", 1),
                         compile_repeated("Acos", 1)};
  for (size_t i = 0; i < IQ_COUNT_OF(heavier); i++) {
    iq_tensor *output;
    test_run(heavier[i], &original, &output);
    assert_false(is_light(heavier[i], &original->view));
    iq_tensor_release(output);
    iq_model_release(heavier[i]);
  }
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
  setenv("INFERQ_THREADS", "2", 1);
  const struct CMUnitTest tests[] = {
      CASE(a_light_request_has_run_when_submit_returns),
      CASE(a_misaligned_input_is_copied),
      CASE(a_light_request_is_copied_while_the_workers_are_busy),
      CASE(only_known_shapes_of_cheap_models_are_light),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
