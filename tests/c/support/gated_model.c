#include "gated_model.h"

#include <stdlib.h>

#include "runtime/model.h"

struct test_gate test_gate;

typedef struct gated {
  iq_executable executable;
  iq_executable *inner;
} gated;

static void release(iq_executable *executable) {
  iq_executable_release(((gated *)executable)->inner);
  free(executable);
  test_gate.released++;
}

static size_t lockstep_limit(const iq_executable *executable, const iq_view *inputs) {
  (void)executable, (void)inputs;
  size_t limit = test_gate.lockstep_limit;
  return limit ? limit : 1;
}

static void run(iq_executable *executable, iq_run *const *runs, size_t count) {
  size_t largest = test_gate.largest_group;
  while (count > largest &&
         !atomic_compare_exchange_weak(&test_gate.largest_group, &largest, count)) {
  }
  test_gate.started += count;
  for (size_t i = 0; i < count; i++) {
    while (test_gate.closed && iq_stop_reason(runs[i]->stop) == IQ_OK) {
      test_sleep(1e-4);
    }
    if (iq_view_count(runs[i]->inputs) && iq_view_integer(runs[i]->inputs, 0) == TEST_POISON) {
      runs[i]->status = iq_error(IQ_INVALID_ARGUMENT, "poisoned");
    } else {
      iq_executable_run(((gated *)executable)->inner, &runs[i], 1);
    }
  }
}

iq_model *test_gated_model(void) {
  static const iq_device gate = {
      .name = "gated", .release = release, .lockstep_limit = lockstep_limit, .run_together = run};
  iq_builder builder = test_builder();
  iq_value *x = test_input(&builder, "x", IQ_I64, TEST_SHAPE(IQ_UNKNOWN));
  test_output(&builder, "y", iq_emit(&builder, "Neg", x));
  iq_model *model = test_compile(builder.graph, "reference");
  iq_graph_release(builder.graph);
  gated *wrapper = malloc(sizeof *wrapper);
  *wrapper = (gated){{&gate, 1}, model->executable};
  model->executable = &wrapper->executable;
  return model;
}

bool test_has_answer(const iq_request *request, int64_t value) {
  const iq_tensor *output = iq_request_output(request, 0);
  return !iq_request_status(request) && output && *(int64_t *)iq_tensor_data(output) == -value;
}

static iq_status *submit_with(iq_status *(*submit)(iq_queue *, const iq_job *, iq_request **),
                              iq_queue *queue, int64_t value, iq_job job,
                              iq_request **out_request) {
  job.inputs = &(iq_input){"x", IQ_I64, 1, (int64_t[]){1}, &value};
  job.input_count = 1;
  return submit(queue, &job, out_request);
}

iq_status *test_submit(iq_queue *queue, int64_t value, iq_job job, iq_request **out_request) {
  return submit_with(iq_queue_submit, queue, value, job, out_request);
}

iq_status *test_try_submit(iq_queue *queue, int64_t value, iq_job job, iq_request **out_request) {
  return submit_with(iq_queue_try_submit, queue, value, job, out_request);
}

void test_await(const atomic_size_t *counter, size_t value) {
  int64_t start = iq_nanoseconds();
  while (*counter < value && (double)(iq_nanoseconds() - start) * 1e-9 < TEST_PATIENCE) {
    test_sleep(1e-4);
  }
  assert_int_equal(*counter, value);
}
