// What lanes and isolation achieve, on the tests' made-up accelerator and on a trivial model.
#include <stdio.h>
#include <stdlib.h>

#include "../../tests/c/devices/provider/negation.h"
#include "base/os/clock.h"

enum {
  LATENCY_US = 2000,
  COMPUTE_US = 500,
  PIPELINED_RUNS = 2000,
  TIMED_RUNS = 5001,
};

static const iq_input input = {"x", IQ_I64, 1, (const int64_t[]){4}, (const int64_t[]){1, 2, 3, 4}};

static void check(const iq_status *status) {
  if (status) {
    fprintf(stderr, "%s\n", iq_status_message(status));
    exit(1);
  }
}

static iq_model *load(const char *device) {
  iq_source source = test_negation_source();
  iq_model *model = NULL;
  check(iq_model_load(&source, &(iq_model_options){device}, &model));
  return model;
}

static void on_done(iq_request *request, void *unused) {
  (void)unused;
  check(iq_request_status(request));
}

static double rate_of(iq_queue *queue, int runs) {
  int64_t start = iq_nanoseconds();
  for (int i = 0; i < runs; i++) {
    check(iq_queue_submit(queue, &(iq_job){&input, 1, .on_done = on_done}, NULL));
  }
  check(iq_queue_wait_all(queue, IQ_FOREVER));
  return runs * 1e9 / (double)(iq_nanoseconds() - start);
}

static void measure_pipelining(const char *name, const char *settings, int runs) {
  char device[1024];
  snprintf(device, sizeof device, "ort:fake(library=%s,batch=1,latency_us=%d,compute_us=%d%s)",
           IQ_TEST_FAKE_PROVIDER, LATENCY_US, COMPUTE_US, settings);
  iq_model *model = load(device);
  iq_queue *queue = NULL;
  check(iq_queue_create(model, 0, &queue));
  rate_of(queue, runs / 10);
  double rate = rate_of(queue, runs);
  printf("  %-36s %6.0f a second, %5.1f%% of the compute rate\n", name, rate,
         rate * COMPUTE_US * 1e-4);
  iq_queue_release(queue);
  iq_model_release(model);
}

static int compare(const void *a, const void *b) {
  return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

// After a pause the threads on both sides are asleep, and must be woken.
static double median_microseconds(const char *device, long pause_nanoseconds) {
  static int64_t times[TIMED_RUNS];
  iq_model *model = load(device);
  for (int i = 0; i < TIMED_RUNS; i++) {
    if (pause_nanoseconds) {
      iq_sleep(pause_nanoseconds);
    }
    iq_tensor *output = NULL;
    int64_t start = iq_nanoseconds();
    check(iq_model_run(model, &(iq_job){&input, 1}, &output));
    times[i] = iq_nanoseconds() - start;
    iq_tensor_release(output);
  }
  iq_model_release(model);
  qsort(times, TIMED_RUNS, sizeof *times, compare);
  size_t middle = TIMED_RUNS / 2;
  return (double)times[middle] * 1e-3;
}

static void measure_isolation(const char *name, long pause_nanoseconds) {
  double inside = median_microseconds("cpu", pause_nanoseconds);
  double isolated = median_microseconds("cpu(isolate=1)", pause_nanoseconds);
  printf("  %-36s %6.1f us more (%.1f against %.1f)\n", name, isolated - inside, isolated, inside);
}

int main(void) {
  printf("A device with %d us of latency and %d us of serial compute (target: 95%%)\n", LATENCY_US,
         COMPUTE_US);
  measure_pipelining("one lane, as a blocking loop has", ",lanes=1", PIPELINED_RUNS / 10);
  measure_pipelining("the defaults", "", PIPELINED_RUNS);
  measure_pipelining("a session runs one at a time", ",serial=1", PIPELINED_RUNS);
  measure_pipelining("without a helper", ",isolate=0", PIPELINED_RUNS);
  printf("What isolation adds to a small blocking run, in the median (target: under 50 us)\n");
  measure_isolation("back to back", 0);
  measure_isolation("after a pause of 200 us", 200000);
  return 0;
}
