// A model's statistics, and those of all models as Prometheus text.
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/memory/buffer.h"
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
  FILE *file;
  entry *entries;
  size_t count;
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

static void write_head(const report *to, const char *name, const char *type, const char *help) {
  fprintf(to->file, "# HELP inferq_%s %s\n# TYPE inferq_%s %s\n", name, help, name, type);
}

static void write_value(const report *to, const entry *each, const char *name, const char *suffix,
                        const char *more_labels, double value) {
  fprintf(to->file, "inferq_%s%s{%s%s} ", name, suffix, each->label, more_labels);
  if (isnan(value)) {
    fputs("NaN\n", to->file);
  } else {
    fprintf(to->file, value == floor(value) ? "%.0f\n" : "%.9g\n", value);
  }
}

static void write_quantiles(const report *to, const entry *each, const char *name,
                            iq_percentiles values) {
  write_value(to, each, name, "", ",quantile=\"0.5\"", values.p50);
  write_value(to, each, name, "", ",quantile=\"0.9\"", values.p90);
  write_value(to, each, name, "", ",quantile=\"0.99\"", values.p99);
  write_value(to, each, name, "", ",quantile=\"1\"", values.max);
}

#define FOR_EACH_ENTRY(each, to)                                                                   \
  for (const entry *(each) = (to)->entries; (each) < (to)->entries + (to)->count; (each)++)

static void write_counts(const report *to) {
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

static void write_times(const report *to) {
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

static void write_gauge(const report *to, const char *name, const char *help, size_t value) {
  write_head(to, name, "gauge", help);
  fprintf(to->file, "inferq_%s %zu\n", name, value);
}

static bool write_report(const report *to) {
  // The program's locale may write a comma for the decimal point.
  locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  if (!plain) {
    return false;
  }
  locale_t callers = uselocale(plain);
  write_labels(to);
  write_counts(to);
  write_times(to);
  write_gauge(to, "workers", "The size of the worker pool.", (size_t)iq_pool_size());
  write_gauge(to, "memory_bytes", "Memory held for all models and requests.", iq_buffer_held());
  write_gauge(to, "memory_limit_bytes", "The limit on that memory.", iq_buffer_limit());
  uselocale(callers);
  freelocale(plain);
  return !ferror(to->file);
}

iq_status *iq_metrics_text(char **out_text) {
  *out_text = NULL;
  size_t size;
  report to = {open_memstream(out_text, &size)};
  bool is_whole = to.file && take_snapshot(&to) && write_report(&to);
  is_whole = to.file && fclose(to.file) == 0 && is_whole && *out_text;
  free(to.entries);
  if (!is_whole) {
    free(*out_text);
    *out_text = NULL;
    return iq_out_of_memory();
  }
  return NULL;
}
