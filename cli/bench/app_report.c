// Measures as OpenVINO's benchmark_app does, and prints the lines that its users' scripts parse.
#include "bench.h"

enum {
  DEFAULT_PERCENTILE = 50
};

// For the steps' times, which are taken after the trial so that they do not slow it.
static const double profile_seconds = 0.5;

void print_app_step(int number, const char *remark) {
  static const char *const titles[] = {
      "Parsing and validating input arguments",
      "Loading inferq",
      "Setting device configuration",
      "Reading model files",
      "Resizing model to match image sizes and given batch",
      "Configuring input of the model",
      "Loading the model to the device",
      "Querying optimal runtime parameters",
      "Creating infer requests and preparing input tensors",
      "Measuring performance",
      "Dumping statistics report",
  };
  printf("[Step %d/%zu] %s", number, COUNT_OF(titles), titles[number - 1]);
  if (remark) {
    printf(" (%s)", remark);
  }
  printf("\n");
  fflush(stdout);
}

void print_app_time(const char *action, double seconds) {
  printf("[ INFO ] %s took %.2f ms\n", action, seconds * 1e3);
}

static bool has_dynamic_input(const iq_graph *graph) {
  bool is_dynamic = false;
  for (size_t i = 0; i < iq_graph_input_count(graph); i++) {
    const iq_port *port = iq_graph_input(graph, i);
    is_dynamic |= iq_port_rank(port) < 0;
    for (int axis = 0; axis < iq_port_rank(port); axis++) {
      is_dynamic |= iq_port_dim(port, axis) < 0;
    }
  }
  return is_dynamic;
}

// In the first `count` requests. A request is one frame unless an input has a batch axis.
static double count_frames(const workload *work, const int *batch_axes, size_t count) {
  double frames = 0;
  for (size_t turn = 0; turn < work->set_count; turn++) {
    iq_job job = workload_job(work, turn);
    int64_t batch = 1;
    for (size_t i = job.input_count; i-- > 0;) {
      bool has_batch = batch_axes[i] >= 0 && (size_t)batch_axes[i] < job.inputs[i].rank;
      batch = has_batch ? job.inputs[i].dims[batch_axes[i]] : batch;
    }
    size_t uses = count / work->set_count + (turn < count % work->set_count);
    frames += (double)batch * (double)uses;
  }
  return frames;
}

static plan make_plan(const options *given, const workload *work, const int *batch_axes) {
  const app_options *app = &given->app;
  double frames = count_frames(work, batch_axes, work->set_count) / (double)work->set_count;
  bool copies =
      app->has_mode ? app->copies_inputs : has_dynamic_input(iq_model_signature(work->model));
  return (plan){
      .seconds = given->seconds,
      .count = given->count,
      .depth = given->depths.count ? (size_t)given->depths.values[0] : default_depth(work),
      .rate = app->frame_rate > 0 && frames > 0 ? app->frame_rate / frames : given->rates.values[0],
      .sync = given->sync,
      .share_inputs = !copies || given->share_inputs,
      .ends_on_whole_round = !given->sync,
      .times_each_set = app->shows_groups};
}

static void print_parameters(const options *given, const workload *work, const plan *asked) {
  print_app_step(8, NULL);
  printf("[ INFO ] Model:\n");
  printf("[ INFO ]   OPTIMAL_NUMBER_OF_INFER_REQUESTS: %zu\n", default_depth(work));
  printf("[ INFO ]   INFERENCE_NUM_THREADS: %d\n", iq_thread_count());
  printf("[ INFO ]   INFERENCE_PRECISION_HINT: %s\n",
         iq_precision_name(reported_precision(given, work)));
  print_app_step(9, NULL);
  for (size_t turn = 0; turn < work->set_count; turn++) {
    if (has_new_shapes(work, turn)) {
      printf("[ INFO ] ");
      print_inputs(work, turn);
    }
  }
  char *remark = asked->sync ? format_text("Start inference synchronously")
                             : format_text("Start inference asynchronously, %zu inference requests",
                                           asked->depth);
  print_app_step(10, remark);
  free(remark);
  printf("[ INFO ] Benchmarking in %s mode.\n",
         asked->share_inputs || asked->sync ? "inference only" : "full");
}

static int compare_steps(const void *left, const void *right) {
  double a = ((const iq_step_report *)left)->seconds;
  double b = ((const iq_step_report *)right)->seconds;
  return (a < b) - (a > b);
}

static void print_steps(const workload *work, bool sorts) {
  size_t count = iq_model_step_count(work->model);
  iq_step_report *steps = allocate(count, sizeof *steps);
  iq_job job = workload_job(work, 0);
  measure_steps(work->model, &job, profile_seconds, steps);
  if (sorts) {
    qsort(steps, count, sizeof *steps, compare_steps);
  }
  printf("[ INFO ] Performance counts for 0-th infer request\n");
  double total = 0;
  for (size_t i = 0; i < count; i++) {
    print_text(stdout, steps[i].name);
    int padding = 20 - (int)strnlen(steps[i].name, 20);
    printf("%*s Status.EXECUTED      layerType: %-20s execType: %s_%-8s realTime (ms): %.3f\n",
           padding, "", steps[i].kind, iq_instruction_set(), iq_type_name(steps[i].arithmetic),
           steps[i].seconds * 1e3);
    total += steps[i].seconds;
  }
  printf("Total time:     %.3f milliseconds\n\n", total * 1e3);
  free(steps);
}

// `width` is that of the labels.
static void print_latency(const histogram *times, size_t percent, int width) {
  double mean = histogram_mean(times);
  double scale = mean < 1e-3 ? 1e6 : 1e3;
  const char *unit = mean < 1e-3 ? "us" : "ms";
  if (percent == DEFAULT_PERCENTILE) {
    printf("[ INFO ]    %-*s", width, "Median:");
  } else {
    printf("[ INFO ]    %zu percentile:     ", percent);
  }
  printf("%.2f %s\n", scale * histogram_percentile(times, (double)percent), unit);
  const char *labels[] = {"Average:", "Min:", "Max:"};
  double values[] = {mean, histogram_percentile(times, 0), histogram_percentile(times, 100)};
  for (size_t i = 0; i < COUNT_OF(labels); i++) {
    printf("[ INFO ]    %-*s%.2f %s\n", width, labels[i], scale * values[i], unit);
  }
}

static void print_groups(const workload *work, const trial *found, size_t percent) {
  printf("[ INFO ] Latency for each data shape group:\n");
  for (size_t turn = 0; turn < work->set_count; turn++) {
    printf("[ INFO ] %zu.", turn + 1);
    for (size_t i = 0; i < work->input_count; i++) {
      printf(" ");
      print_text(stdout, input_name(iq_model_signature(work->model), i));
      printf(": ");
      print_shape(work->tensors[turn * work->input_count + i]);
    }
    printf("\n");
    print_latency(&found->sets[turn], percent, 12);
  }
}

static void print_results(const options *given, const workload *work, const trial *found,
                          double frames) {
  size_t percent = given->app.percentile ? given->app.percentile : DEFAULT_PERCENTILE;
  if (found->is_overloaded) {
    printf("[ WARNING ] The rate was not reached, so latency grew for as long as it lasted\n");
  }
  printf("[ INFO ] Execution Devices:['");
  print_text(stdout, given->model.device ? given->model.device : "CPU");
  printf("']\n[ INFO ] Count:            %zu iterations\n", found->count);
  printf("[ INFO ] Duration:         %.2f ms\n[ INFO ] Latency:\n", found->seconds * 1e3);
  print_latency(found->latency, percent, 15);
  if (found->sets && work->set_count > 1) {
    print_groups(work, found, percent);
  }
  printf("[ INFO ] Throughput:   %.2f FPS\n", frames / found->seconds);
}

static void measure_and_report(const options *given, const workload *work, const int *batch_axes) {
  plan asked = make_plan(given, work, batch_axes);
  print_parameters(given, work, &asked);
  if (!given->app.skips_warm_up) {
    double start = now();
    release_outputs(work, run_workload(work, 0));
    print_app_time("First inference", now() - start);
  }
  trial found = measure(work, asked);
  print_app_step(11, NULL);
  if (given->app.shows_steps) {
    print_steps(work, given->app.sorts_steps);
  }
  print_results(given, work, &found, count_frames(work, batch_axes, found.count));
  release_trial(&found);
}

void bench_as_app(const options *given) {
  print_app_step(1, NULL);
  print_app_step(2, NULL);
  printf("[ INFO ] inferq %s, %s kernels\n", iq_version(), iq_instruction_set());
  print_app_step(3, NULL);
  int *batch_axes = NULL;
  workload work = load_for_app(given, &batch_axes);
  if (given->app.only_compiles) {
    for (int step = 8; step <= 11; step++) {
      print_app_step(step, "skipped");
    }
  } else {
    measure_and_report(given, &work, batch_axes);
  }
  free(batch_axes);
  release_workload(&work);
}
