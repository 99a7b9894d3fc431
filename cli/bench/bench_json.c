// The report of `inferq bench --json`. Every time is in seconds.
#include "bench.h"

static void print_set(const workload *work, size_t turn) {
  printf("    [");
  for (size_t i = 0; i < work->input_count; i++) {
    const iq_tensor *tensor = work->tensors[turn * work->input_count + i];
    printf("%s{\"name\": ", i ? ", " : "");
    print_json_text(input_name(iq_model_signature(work->model), i));
    printf(", \"type\": \"%s\", \"shape\": ", iq_type_name(iq_tensor_type(tensor)));
    print_shape(tensor);
    printf("}");
  }
  printf("]");
}

static void print_times(const char *key, const histogram *times) {
  static const struct {
    const char *key;
    double percent;
  } ranks[] = {{"min", 0}, {"p50", 50}, {"p90", 90}, {"p99", 99}, {"p999", 99.9}, {"max", 100}};
  printf("      \"%s\": {\"mean\": %.4g", key, histogram_mean(times));
  for (size_t i = 0; i < COUNT_OF(ranks); i++) {
    printf(", \"%s\": %.4g", ranks[i].key, histogram_percentile(times, ranks[i].percent));
  }
  printf("},\n");
}

static void print_number_or_null(const char *key, double value) {
  if (value > 0) {
    printf("      \"%s\": %.10g,\n", key, value);
  } else {
    printf("      \"%s\": null,\n", key);
  }
}

static void print_json_trial(const trial *found) {
  printf("    {\n");
  print_number_or_null("depth", (double)found->depth);
  print_number_or_null("rate", found->asked.rate);
  printf("      \"overloaded\": %s,\n      \"unsent\": %zu,\n",
         found->is_overloaded ? "true" : "false", found->unsent);
  printf("      \"count\": %zu,\n      \"seconds\": %.9g,\n      \"throughput\": %.9g,\n",
         found->count, found->seconds, throughput(found));
  print_times("latency", found->latency);
  print_times("queued", found->queued);
  print_times("running", found->running);
  histogram_row rows[MOST_HISTOGRAM_ROWS];
  size_t count = histogram_rows(found->latency, rows);
  printf("      \"histogram\": [");
  for (size_t i = 0; i < count; i++) {
    printf("%s{\"up_to\": %.4g, \"count\": %zu}", i ? ", " : "", rows[i].end, rows[i].count);
  }
  printf("]\n    }");
}

void print_json_report(const options *given, const workload *work, double load_seconds,
                       const trial *trials, size_t count) {
  printf("{\n  \"version\": \"%s\",\n  \"model\": ", iq_version());
  print_json_text(given->model_path);
  printf(",\n  \"device\": ");
  print_json_text(given->model.device ? given->model.device : "cpu");
  printf(",\n  \"precision\": \"%s\",\n  \"instruction_set\": \"%s\",\n  \"threads\": %d,\n",
         iq_precision_name(reported_precision(given, work)), iq_instruction_set(),
         iq_thread_count());
  printf("  \"load_seconds\": %.6g,\n  \"inputs\": [\n", load_seconds);
  for (size_t turn = 0; turn < work->set_count; turn++) {
    print_set(work, turn);
    printf("%s\n", turn + 1 < work->set_count ? "," : "");
  }
  printf("  ],\n  \"trials\": [\n");
  for (size_t i = 0; i < count; i++) {
    print_json_trial(&trials[i]);
    printf("%s\n", i + 1 < count ? "," : "");
  }
  printf("  ]\n}\n");
}
