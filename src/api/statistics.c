// A model's statistics, and those of all models as Prometheus text.
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/memory/buffer.h"
#include "base/os/text.h"
#include "parallel/parallel.h"
#include "runtime/schedule/scheduler.h"

iq_statistics iq_model_statistics(const iq_model *model) {
  const iq_accounts *accounts = model->accounts;
  iq_statistics statistics = {.stalls = atomic_load(&accounts->stalls),
                              .weight_bytes = model->weight_bytes};
  iq_tallies_read(accounts->tallies, model->tally_count, &statistics);
  iq_scheduler_lock();
  for (size_t i = 0; i < IQ_PRIORITY_COUNT; i++) {
    const iq_backlog *backlog = &accounts->backlogs[i];
    statistics.waiting +=
        backlog->generation == iq_scheduler_generation() ? backlog->requests.count : 0;
  }
  iq_scheduler_unlock();
  return statistics;
}

typedef struct entry {
  iq_label name;
  size_t namesakes;                  // among the models loaded before it
  char label[sizeof(iq_label) + 32]; // model="name"
  iq_statistics statistics;
} entry;

typedef struct report {
  char *text; // null while the length is being measured
  size_t room;
  size_t length;
  entry *entries;
  size_t count;
  size_t held_bytes;
  size_t memory_limit;
} report;

// False if memory is short.
static bool take_snapshot(report *to) {
  const iq_model *oldest = iq_models_hold();
  for (const iq_model *model = oldest; model; model = model->newer) {
    to->count++;
  }
  to->entries = calloc(to->count + 1, sizeof *to->entries);
  entry *next = to->entries;
  for (const iq_model *model = oldest; model && next; model = model->newer) {
    *next++ = (entry){model->name, .statistics = iq_model_statistics(model)};
  }
  iq_models_let_go();
  to->held_bytes = iq_buffer_held();
  to->memory_limit = iq_buffer_limit();
  return to->entries != NULL;
}

// Two series must not have the same labels.
static void write_labels(const report *to) {
  for (entry *each = to->entries; each < to->entries + to->count; each++) {
    for (const entry *other = to->entries; other < each; other++) {
      each->namesakes += strcmp(other->name.text, each->name.text) == 0;
    }
    char copy[32] = "";
    if (each->namesakes) {
      snprintf(copy, sizeof copy, ",copy=\"%u\"", (unsigned)each->namesakes + 1);
    }
    snprintf(each->label, sizeof each->label, "model=\"%s\"%.19s", each->name.text, copy);
  }
}

IQ_PRINTF(2) static void print(report *to, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  to->length += (size_t)vsnprintf(to->text ? to->text + to->length : NULL,
                                  to->text ? to->room - to->length : 0, format, arguments);
  va_end(arguments);
}

static void write_head(report *to, const char *name, const char *type, const char *help) {
  print(to, "# HELP inferq_%s %s\n# TYPE inferq_%s %s\n", name, help, name, type);
}

static void write_value(report *to, const entry *each, const char *name, const char *suffix,
                        const char *more_labels, double value) {
  print(to, "inferq_%s%s{%s%s} ", name, suffix, each->label, more_labels);
  if (isnan(value)) {
    print(to, "NaN\n");
  } else {
    print(to, value == floor(value) ? "%.0f\n" : "%.9g\n", value);
  }
}

static void write_quantiles(report *to, const entry *each, const char *name,
                            iq_percentiles values) {
  write_value(to, each, name, "", ",quantile=\"0.5\"", values.p50);
  write_value(to, each, name, "", ",quantile=\"0.9\"", values.p90);
  write_value(to, each, name, "", ",quantile=\"0.99\"", values.p99);
  write_value(to, each, name, "", ",quantile=\"1\"", values.max);
}

#define FOR_EACH_ENTRY(each, to)                                                                   \
  for (const entry *(each) = (to)->entries; (each) < (to)->entries + (to)->count; (each)++)

static void write_counts(report *to) {
  write_head(to, "requests_total", "counter", "Requests that have ended.");
  FOR_EACH_ENTRY (each, to) {
    const iq_statistics *of = &each->statistics;
    write_value(to, each, "requests_total", "", ",outcome=\"succeeded\"", (double)of->succeeded);
    write_value(to, each, "requests_total", "", ",outcome=\"failed\"", (double)of->failed);
    write_value(to, each, "requests_total", "", ",outcome=\"timed_out\"", (double)of->timed_out);
    write_value(to, each, "requests_total", "", ",outcome=\"cancelled\"", (double)of->cancelled);
  }
  write_head(to, "stalls_total", "counter", "Runs and callbacks that the watchdog reported.");
  FOR_EACH_ENTRY (each, to) {
    write_value(to, each, "stalls_total", "", "", (double)each->statistics.stalls);
  }
  write_head(to, "requests_waiting", "gauge", "Requests that wait for a worker.");
  FOR_EACH_ENTRY (each, to) {
    write_value(to, each, "requests_waiting", "", "", (double)each->statistics.waiting);
  }
  write_head(to, "weight_bytes", "gauge", "The size of a model's constants.");
  FOR_EACH_ENTRY (each, to) {
    write_value(to, each, "weight_bytes", "", "", (double)each->statistics.weight_bytes);
  }
}

static void write_times(report *to) {
  write_head(to, "queue_seconds", "summary", "Time from submission to the start of a run.");
  FOR_EACH_ENTRY (each, to) {
    write_quantiles(to, each, "queue_seconds", each->statistics.queue_seconds);
    write_value(to, each, "queue_seconds", "_sum", "", each->statistics.total_queue_seconds);
    write_value(to, each, "queue_seconds", "_count", "", (double)each->statistics.runs);
  }
  write_head(to, "run_seconds", "summary", "Wall time of a run.");
  FOR_EACH_ENTRY (each, to) {
    write_quantiles(to, each, "run_seconds", each->statistics.run_seconds);
    write_value(to, each, "run_seconds", "_sum", "", each->statistics.total_run_seconds);
    write_value(to, each, "run_seconds", "_count", "", (double)each->statistics.runs);
  }
  write_head(to, "cpu_seconds", "summary", "CPU time of the thread that led a run, sampled.");
  FOR_EACH_ENTRY (each, to) {
    write_quantiles(to, each, "cpu_seconds", each->statistics.cpu_seconds);
  }
  write_head(to, "cpu_share", "gauge", "CPU time over wall time in the sampled runs.");
  FOR_EACH_ENTRY (each, to) {
    write_value(to, each, "cpu_share", "", "", each->statistics.cpu_share);
  }
}

static void write_gauge(report *to, const char *name, const char *help, size_t value) {
  write_head(to, name, "gauge", help);
  print(to, "inferq_%s %zu\n", name, value);
}

static void write_figures(report *to) {
  write_counts(to);
  write_times(to);
  write_gauge(to, "workers", "The size of the worker pool.", (size_t)iq_pool_size());
  write_gauge(to, "memory_bytes", "Memory held for all models and requests.", to->held_bytes);
  write_gauge(to, "memory_limit_bytes", "The limit on that memory.", to->memory_limit);
}

static void write_report(void *context) {
  report *to = context;
  write_labels(to);
  write_figures(to);
  to->room = to->length + 1;
  to->length = 0;
  to->text = malloc(to->room);
  write_figures(to);
}

iq_status *iq_metrics_text(char **out_text) {
  report to = {0};
  // The program's locale may write a comma for the decimal point.
  bool is_whole = take_snapshot(&to) && iq_in_plain_locale(write_report, &to) && to.text;
  free(to.entries);
  *out_text = to.text;
  return is_whole ? NULL : iq_out_of_memory();
}
