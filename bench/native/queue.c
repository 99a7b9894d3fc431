// What the scheduler itself costs: requests a second on a trivial model, and one parallel_for.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/resources.h"
#include "base/sizes.h"
#include "ops/builder.h"
#include "parallel/pool.h"

enum {
  ROUNDS = 25,
  ROUND_NANOSECONDS = 20000000,
  CALLS_PER_CHECK = 200,
  WIDTH = 4,
};

static const int64_t dims[] = {1, WIDTH};
static const float values[WIDTH] = {1, -2, 3, -4};
static const iq_input input = {"x", IQ_F32, 2, dims, values};

static iq_model *model;
static iq_queue *queue;

static void check(iq_status *status) {
  if (status) {
    fprintf(stderr, "%s\n", iq_status_message(status));
    exit(1);
  }
}

static void make_model(void) {
  iq_builder builder = {.graph = iq_graph_create()};
  iq_value *x = builder.graph ? iq_graph_add_value(builder.graph) : NULL;
  if (!x) {
    check(iq_out_of_memory());
    return;
  }
  x->view = (iq_view){IQ_F32, {2, {1, WIDTH}}};
  iq_value *y = iq_emit(&builder, "Relu", x);
  check(builder.status);
  if (!iq_graph_add_input(builder.graph, x, "x") || !iq_graph_add_output(builder.graph, y, "y")) {
    check(iq_out_of_memory());
  }
  check(iq_model_compile(builder.graph, NULL, &model));
  iq_graph_release(builder.graph);
}

static int compare(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure(const char *name, void (*call)(void)) {
  double nanoseconds[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    int64_t start = iq_nanoseconds();
    int64_t calls = 0;
    for (; iq_nanoseconds() - start < ROUND_NANOSECONDS; calls += CALLS_PER_CHECK) {
      for (int i = 0; i < CALLS_PER_CHECK; i++) {
        call();
      }
    }
    check(iq_queue_wait_all(queue, IQ_FOREVER));
    nanoseconds[round] = (double)(iq_nanoseconds() - start) / (double)calls;
  }
  qsort(nanoseconds, ROUNDS, sizeof *nanoseconds, compare);
  double median = nanoseconds[ROUNDS / 2];
  printf("%-44s %10.0f a second, %6.0f ns (best round %.0f)\n", name, 1e9 / median, median,
         nanoseconds[0]);
}

static void run_blocking(void) {
  iq_tensor *output;
  check(iq_model_run(model, &(iq_job){&input, 1}, &output));
  iq_tensor_release(output);
}

static void on_done(iq_request *request, void *unused) {
  (void)unused;
  if (iq_request_status(request)) {
    abort();
  }
}

static void submit(void) {
  check(iq_queue_submit(queue, &(iq_job){&input, 1, .on_done = on_done}, NULL));
}

static void submit_and_wait(void) {
  iq_request *request;
  check(iq_queue_submit(queue, &(iq_job){&input, 1}, &request));
  check(iq_request_wait(request, IQ_FOREVER));
  iq_request_release(request);
}

static void do_nothing(void *context, size_t index, int slot) {
  (void)context;
  (void)index;
  (void)slot;
}

static void fork_empty_tasks(void) {
  iq_parallel_for(2, 2, do_nothing, NULL);
}

// Neither task ends before both have begun, so the time is that of a whole fork and join. The wait
// is bounded, since a helper is never certain to come.
static void meet(void *context, size_t index, int slot) {
  enum {
    PATIENCE = 100000
  };
  atomic_bool *helper_came = context;
  if (slot != 0) {
    atomic_store(helper_came, true);
  }
  for (int i = 0; index == 0 && i < PATIENCE && !atomic_load(helper_came); i++) {
  }
}

static void fork_and_meet(void) {
  atomic_bool helper_came = false;
  iq_parallel_for(2, 2, meet, &helper_came);
}

static pthread_barrier_t barrier;

static void *occupy_core(void *unused) {
  iq_pool_enter();
  pthread_barrier_wait(&barrier);
  pthread_barrier_wait(&barrier);
  iq_pool_leave();
  return unused;
}

static void measure_with_full_pool(void) {
  static pthread_t threads[IQ_MAX_THREADS];
  int count = iq_pool_size();
  pthread_barrier_init(&barrier, NULL, (unsigned)count + 1);
  for (int i = 0; i < count; i++) {
    if (pthread_create(&threads[i], NULL, occupy_core, NULL) != 0) {
      check(iq_error(IQ_SYSTEM_ERROR, "cannot start a thread"));
    }
  }
  pthread_barrier_wait(&barrier);
  measure("parallel_for, no idle worker", fork_empty_tasks);
  pthread_barrier_wait(&barrier);
  for (int i = 0; i < count; i++) {
    pthread_join(threads[i], NULL);
  }
}

int main(void) {
  make_model();
  printf("%d workers (target on two: 500,000 requests a second with a callback)\n",
         iq_thread_count());
  static const size_t depths[] = {0, 4, 256};
  for (size_t i = 0; i < IQ_COUNT_OF(depths); i++) {
    iq_queue_release(queue);
    check(iq_queue_create(model, depths[i], &queue));
    char name[64];
    snprintf(name, sizeof name, "submit with a callback, depth %zu%s", iq_queue_depth(queue),
             depths[i] ? "" : " (default)");
    measure(name, submit);
  }
  measure("submit and wait", submit_and_wait);
  measure("blocking run", run_blocking);
  if (iq_pool_size() > 1) {
    measure("parallel_for, empty tasks", fork_empty_tasks);
    measure("parallel_for, fork and join with a helper", fork_and_meet);
  }
  measure_with_full_pool();
  iq_queue_release(queue);
  iq_model_release(model);
  return 0;
}
