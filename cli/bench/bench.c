// Plans the trials of `inferq bench`, and reports them to a person.
#include "bench.h"

enum {
  LONGEST_BAR = 40
};

static seconds_text percentile_text(const histogram *times, double percent) {
  return format_seconds(histogram_percentile(times, percent));
}

static void print_percentiles(const char *label, const histogram *times) {
  printf("%-12smedian %s, p90 %s, p99 %s, max %s\n", label, percentile_text(times, 50).text,
         percentile_text(times, 90).text, percentile_text(times, 99).text,
         percentile_text(times, 100).text);
}

static void print_engine(const char *device) {
  printf("%-12s", "engine");
  if (device && strcmp(device, "cpu") != 0) {
    print_text(stdout, device);
  } else {
    printf("%s kernels, a pool of %d", iq_instruction_set(), iq_thread_count());
  }
}

void print_trial(const trial *found, const char *device) {
  print_engine(device);
  if (found->depth) {
    printf(", %s%zu in flight\n", found->asked.rate > 0 ? "up to " : "", found->depth);
  } else {
    printf(", blocking runs\n");
  }
  if (found->asked.rate > 0) {
    printf("%-12s%.1f requests/s%s\n", "offered", found->asked.rate,
           found->is_overloaded ? ": overloaded, so latency grows for as long as it lasts" : "");
  }
  if (found->unsent) {
    printf("%-12s%zu requests, which would have waited longer still\n", "never sent",
           found->unsent);
  }
  printf("%-12s%.1f requests/s (%zu in %s)\n", "throughput", throughput(found), found->count,
         format_seconds(found->seconds).text);
  print_percentiles("latency", found->latency);
  if (found->depth || found->asked.rate > 0) {
    print_percentiles("  queued", found->queued);
    print_percentiles("  running", found->running);
  }
}

static void print_histogram(const trial *found) {
  histogram_row rows[MOST_HISTOGRAM_ROWS];
  size_t count = histogram_rows(found->latency, rows);
  size_t largest = 0;
  for (size_t i = 0; i < count; i++) {
    largest = rows[i].count > largest ? rows[i].count : largest;
  }
  printf("\n%10s %10s\n", "up to", "requests");
  for (size_t i = 0; i < count; i++) {
    printf("%10s %10zu", format_seconds(rows[i].end).text, rows[i].count);
    // Even one request gets a mark.
    for (size_t mark = 0; mark * largest < LONGEST_BAR * rows[i].count; mark++) {
      printf("%s#", mark ? "" : "  ");
    }
    printf("\n");
  }
}

static void print_table_row(const options *given, const trial *found, bool is_first) {
  bool by_rate = given->rates.count > 1;
  if (is_first) {
    print_engine(given->model.device);
    printf("\n\n%10s %12s %10s %10s %10s\n", by_rate ? "offered" : "depth", "requests/s", "median",
           "p99", "max");
  }
  printf("%10.10g %12.1f %10s %10s %10s%s\n", by_rate ? found->asked.rate : (double)found->depth,
         throughput(found), percentile_text(found->latency, 50).text,
         percentile_text(found->latency, 99).text, percentile_text(found->latency, 100).text,
         found->is_overloaded ? "  overloaded" : "");
}

// A sweep ends past the queue's own choice, to show that more gains nothing.
static numbers choose_depths(const options *given, const workload *work) {
  numbers depths = given->depths;
  size_t end = given->sweep ? 4 * default_depth(work) : 0;
  for (size_t depth = 1; depth < end && depths.count < MOST_TRIALS; depth *= 2) {
    depths.values[depths.count++] = (double)depth;
  }
  return depths;
}

static size_t run_trials(const options *given, const workload *work, trial *trials) {
  numbers depths = choose_depths(given, work);
  bool by_rate = given->rates.count > 1;
  size_t count = by_rate ? given->rates.count : depths.count ? depths.count : 1;
  for (size_t i = 0; i < count; i++) {
    plan asked = {.seconds = given->seconds > 0 || given->count ? given->seconds : DEFAULT_SECONDS,
                  .count = given->count,
                  .depth = (size_t)depths.values[by_rate ? 0 : i],
                  .rate = given->rates.values[by_rate ? i : 0],
                  .sync = given->sync,
                  .share_inputs = given->share_inputs,
                  .warms_up = true};
    trials[i] = measure(work, asked);
    if (!given->json && count > 1) {
      print_table_row(given, &trials[i], i == 0);
    }
  }
  return count;
}

void bench_command(const options *given) {
  if (given->app.is_chosen) {
    bench_as_app(given);
    return;
  }
  double start = now();
  iq_model *model = load_model(given);
  double load_seconds = now() - start;
  workload work = make_workload(model, given);
  if (!given->json) {
    printf("%-12s%s\n", "loaded in", format_seconds(load_seconds).text);
  }
  for (size_t turn = 0; !given->json && turn < work.set_count; turn++) {
    if (has_new_shapes(&work, turn)) {
      print_inputs(&work, turn);
    }
  }
  trial trials[MOST_TRIALS];
  size_t count = run_trials(given, &work, trials);
  if (given->json) {
    print_json_report(given, &work, load_seconds, trials, count);
  } else if (count == 1) {
    print_trial(trials, given->model.device);
    print_histogram(trials);
  }
  for (size_t i = 0; i < count; i++) {
    release_trial(&trials[i]);
  }
  release_workload(&work);
}
