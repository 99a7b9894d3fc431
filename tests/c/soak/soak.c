// soak MINUTES PLOT.svg: runs mixed models on random shapes, and fails if latency or memory drifts.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "kernels/gemm.h"
#include "record.h"

static const double latency_drift_limit = 0.05;
static const double memory_drift_limit = 0.02;

enum {
  BINS_PER_DOUBLING = 256,
  DOUBLINGS = 32, // half of them below 1
  BINS = BINS_PER_DOUBLING * DOUBLINGS,
  ROUNDS_PER_BURST = 16,
  ROUNDS_PER_RELOAD = 512,
  BURST_REQUESTS = 8,
  CALIBRATION_BYTES = 64 << 10,
  CALIBRATION_REPEATS = 1000,
};

// Fixed in size, so that measuring adds no memory as time passes.
typedef struct histogram {
  uint32_t count;
  uint32_t bins[BINS];
} histogram;

typedef struct subject {
  const test_sample *sample;
  iq_graph *graph;
  iq_model *model;
  iq_queue *queue;
  iq_tensor *elements; // enough for the largest shape
  histogram latencies;
} subject;

static subject subjects[TEST_SAMPLE_COUNT];
static histogram calibrations; // in microseconds
static test_random generator;
static record results;
static const iq_kernels *kernels;

static void histogram_add(histogram *to, double value) {
  to->bins[iq_min(iq_max(lround(log2(value) * BINS_PER_DOUBLING) + BINS / 2, 0), BINS - 1)]++;
  to->count++;
}

static double histogram_quantile(const histogram *of, double quantile) {
  int bin = 0;
  for (double seen = of->bins[0]; seen < quantile * of->count;) {
    seen += of->bins[++bin];
  }
  return exp2((bin - BINS / 2.0) / BINS_PER_DOUBLING);
}

// Work that never changes and touches none of the engine's state, so that its time shows the host's
// speed. Like a request it is bound by the multipliers and the caches: a scalar loop would suffer
// far more than they do from a busy sibling thread.
static double calibrate(void) {
  static char from[CALIBRATION_BYTES];
  static char to[CALIBRATION_BYTES];
  int64_t start = iq_nanoseconds();
  __asm__ volatile("" : : "r"(from), "r"(to) : "memory");
  memcpy(to, from, sizeof to);
  __asm__ volatile("" : : : "memory");
  kernels->f32->spin(CALIBRATION_REPEATS);
  return (double)(iq_nanoseconds() - start);
}

// The middle one of three, since any one may have been interrupted.
static double host_speed(void) {
  double a = calibrate();
  double b = calibrate();
  double middle = fmax(fmin(a, b), fmin(fmax(a, b), calibrate()));
  histogram_add(&calibrations, middle * 1e-3);
  return middle;
}

static iq_request *start(subject *on, bool is_queued, iq_job job) {
  iq_shape shape = test_sample_shape(on->sample, &generator);
  job.inputs = &(iq_input){NULL, IQ_F32, (size_t)shape.rank, shape.dims, on->elements->view.data};
  job.input_count = 1;
  iq_request *request = NULL;
  iq_tensor *output = NULL;
  assert_ok(is_queued ? iq_queue_submit(on->queue, &job, &request)
                      : iq_model_run(on->model, &job, &output));
  iq_tensor_release(output);
  results.requests++;
  return request;
}

static void finish(iq_request *request, iq_code allowed) {
  if (request) {
    assert_ok(iq_request_wait(request, IQ_FOREVER));
    iq_code code = iq_status_code(iq_request_status(request));
    assert_true(code == IQ_OK || code == allowed);
    iq_request_release(request);
  }
}

// Untimed: what a server does besides, and what could leave something behind.
static void burst(subject *on) {
  iq_request *requests[BURST_REQUESTS];
  for (size_t i = 0; i < BURST_REQUESTS; i++) {
    iq_job job = {.timeout = i == 0 ? 1e-4 : 0, .priority = (iq_priority)((int)i % 3 - 1)};
    requests[i] = start(on, true, job);
  }
  iq_request_cancel(requests[1]);
  for (size_t i = 0; i < BURST_REQUESTS; i++) {
    finish(requests[i], i == 0 ? IQ_TIMED_OUT : i == 1 ? IQ_CANCELLED : IQ_OK);
  }
}

static void run_round(uint64_t round) {
  for (subject *on = subjects; on < subjects + TEST_SAMPLE_COUNT; on++) {
    double unit = host_speed();
    int64_t began = iq_nanoseconds();
    finish(start(on, round % 2, (iq_job){0}), IQ_OK);
    histogram_add(&on->latencies, (double)(iq_nanoseconds() - began) / unit);
  }
  if (round % ROUNDS_PER_BURST == 0) {
    burst(&subjects[round / ROUNDS_PER_BURST % TEST_SAMPLE_COUNT]);
  }
  if (round % ROUNDS_PER_RELOAD == 0) {
    const subject *copied = &subjects[round / ROUNDS_PER_RELOAD % TEST_SAMPLE_COUNT];
    iq_model_release(test_compile(copied->graph, NULL));
  }
}

static void run_window(int window, int64_t end) {
  static uint64_t round;
  double memory = 0;
  double looks = 0;
  do {
    for (int i = 0; i < ROUNDS_PER_BURST; i++) {
      run_round(round++);
    }
    memory += (double)test_resident_bytes();
    looks++;
  } while (iq_nanoseconds() < end);
  results.memory.values[window] = memory / looks;
  results.calibration.values[window] = histogram_quantile(&calibrations, 0.5) * 1e-6;
  calibrations = (histogram){0};
  printf("%2d  %7.2f MB  loop %5.1f us", window + 1, memory / looks * 1e-6,
         results.calibration.values[window] * 1e6);
  for (size_t i = 0; i < TEST_SAMPLE_COUNT; i++) {
    results.medians[i].values[window] = histogram_quantile(&subjects[i].latencies, 0.5);
    results.tails[i].values[window] = histogram_quantile(&subjects[i].latencies, 0.99);
    subjects[i].latencies = (histogram){0};
    printf("  %s %.2f/%.2f", subjects[i].sample->name, results.medians[i].values[window],
           results.tails[i].values[window]);
  }
  putchar('\n');
  fflush(stdout);
}

static void set_up(void) {
  kernels = iq_kernels_best();
  assert_non_null(kernels);
  results.memory.name = "memory";
  results.calibration.name = "loop";
  for (size_t i = 0; i < TEST_SAMPLE_COUNT; i++) {
    subject *each = &subjects[i];
    each->sample = &test_samples[i];
    each->graph = each->sample->build();
    each->model = test_compile(each->graph, NULL);
    each->elements = test_random_tensor(&generator, IQ_F32, each->sample->largest);
    assert_ok(iq_queue_create(each->model, BURST_REQUESTS, &each->queue));
    results.medians[i].name = results.tails[i].name = each->sample->name;
  }
}

static bool is_flat(const char *measure, const series *of, double limit) {
  double drift = series_drift(of);
  bool flat = fabs(drift) < limit;
  printf("%-8s %-12s %+6.2f%%%s\n", measure, of->name, 100 * drift, flat ? "" : "  past the limit");
  return flat;
}

int main(int argc, char **argv) {
  results.minutes = argc == 3 ? strtod(argv[1], NULL) : 0;
  if (!(results.minutes > 0 && results.minutes < 1e6)) {
    fputs("usage: soak MINUTES PLOT.svg\n", stderr);
    return 2;
  }
  // So that a failed check says what failed.
  setenv("CMOCKA_TEST_ABORT", "1", 1);
  set_up();
  puts("For each window: memory, the calibration loop, and median/p99 latency in such loops");
  int64_t began = iq_nanoseconds();
  for (int window = 0; window < WINDOWS; window++) {
    run_window(window, began + (int64_t)(results.minutes * 60e9 * (window + 1) / WINDOWS));
  }
  printf("Drift after %" PRIu64 " requests:\n", results.requests);
  bool flat = is_flat("resident", &results.memory, memory_drift_limit);
  for (size_t i = 0; i < TEST_SAMPLE_COUNT; i++) {
    flat = is_flat("median", &results.medians[i], latency_drift_limit) && flat;
    flat = is_flat("p99", &results.tails[i], latency_drift_limit) && flat;
  }
  if (!record_plot(&results, argv[2])) {
    perror(argv[2]);
    return 2;
  }
  return !flat;
}
