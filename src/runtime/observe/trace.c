// The file is in Chrome's trace event format, which Perfetto opens.
#include "runtime/observe/trace.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/os/path.h"
#include "base/os/process.h"
#include "base/os/thread.h"

enum {
  KEPT_EVENTS = 1 << 16,
  THREAD_NAME_BYTES = 16,
};

typedef struct thread {
  int id;
  char name[THREAD_NAME_BYTES];
} thread;

typedef struct event {
  iq_label model;
  thread thread;
  iq_interval time;
  int64_t waited;
  const char *outcome; // null for a callback
} event;

static iq_mutex lock;
static _Atomic(event *) events; // a ring; null while the trace is off
static size_t event_count;
static _Thread_local thread own;

bool iq_trace_is_on(void) {
  return atomic_load_explicit(&events, memory_order_relaxed) != NULL;
}

static void add(const iq_model *model, iq_interval time, int64_t waited, const char *outcome) {
  if (!own.id) {
    own.id = iq_thread_id();
    snprintf(own.name, sizeof own.name, "%.15s", iq_thread_name_of(own.id).text);
  }
  iq_mutex_lock(&lock);
  event *ring = atomic_load(&events);
  if (ring) {
    ring[event_count++ % KEPT_EVENTS] =
        (event){model ? model->name : (iq_label){""}, own, time, waited, outcome};
  }
  iq_mutex_unlock(&lock);
}

void iq_trace_run(const iq_model *model, iq_interval run, int64_t waited, iq_code code) {
  if (iq_trace_is_on()) {
    add(model, run, waited,
        code == IQ_OK          ? "succeeded"
        : code == IQ_TIMED_OUT ? "timed_out"
        : code == IQ_CANCELLED ? "cancelled"
                               : "failed");
  }
}

void iq_trace_callback(const iq_model *model, iq_interval call) {
  add(model, call, 0, NULL);
}

iq_status *iq_trace_start(void) {
  event *ring = malloc(KEPT_EVENTS * sizeof *ring);
  if (!ring) {
    return iq_out_of_memory();
  }
  iq_mutex_lock(&lock);
  event *none = NULL;
  bool started = atomic_compare_exchange_strong(&events, &none, ring);
  event_count = started ? 0 : event_count;
  iq_mutex_unlock(&lock);
  if (!started) {
    free(ring);
    return iq_error(IQ_INVALID_ARGUMENT, "a trace is already being recorded");
  }
  return NULL;
}

static int by_thread(const void *a, const void *b) {
  const event *first = a;
  const event *second = b;
  int64_t order = first->thread.id != second->thread.id
                      ? first->thread.id - second->thread.id
                      : first->time.started - second->time.started;
  return (order > 0) - (order < 0);
}

// In microseconds, whatever the locale's decimal mark.
static void write_time(FILE *file, const char *key, int64_t nanoseconds) {
  fprintf(file, "\"%s\":%" PRId64 ".%03" PRId64, key, nanoseconds / 1000, nanoseconds % 1000);
}

static void write_event(FILE *file, int process, const event *each) {
  fprintf(file, ",\n{\"ph\":\"X\",\"pid\":%d,\"tid\":%d,\"cat\":\"%s\",\"name\":\"%s%s\",", process,
          each->thread.id, each->outcome ? "run" : "callback", each->outcome ? "" : "callback ",
          each->model.text);
  write_time(file, "ts", each->time.started);
  fputc(',', file);
  write_time(file, "dur", each->time.ended - each->time.started);
  if (each->outcome) {
    fprintf(file, ",\"args\":{\"outcome\":\"%s\",", each->outcome);
    write_time(file, "queue_us", each->waited);
    fputc('}', file);
  }
  fputc('}', file);
}

static iq_status *write_file(const char *path, event *ring, size_t count) {
  FILE *file = iq_stream_open(path, "w");
  if (!file) {
    return iq_error(IQ_SYSTEM_ERROR, "%s: cannot create the file: %s", path, strerror(errno));
  }
  qsort(ring, count, sizeof *ring, by_thread);
  int process = iq_process_id();
  fprintf(file,
          "{\"traceEvents\":[\n"
          "{\"ph\":\"M\",\"pid\":%d,\"name\":\"process_name\",\"args\":{\"name\":\"inferq\"}}",
          process);
  for (size_t i = 0; i < count; i++) {
    if (i == 0 || ring[i].thread.id != ring[i - 1].thread.id) {
      fprintf(file,
              ",\n{\"ph\":\"M\",\"pid\":%d,\"tid\":%d,\"name\":\"thread_name\","
              "\"args\":{\"name\":\"%s\"}}",
              process, ring[i].thread.id, iq_label_from(ring[i].thread.name).text);
    }
    write_event(file, process, &ring[i]);
  }
  fputs("\n]}\n", file);
  bool failed = ferror(file);
  if (fclose(file) != 0 || failed) {
    return iq_error(IQ_SYSTEM_ERROR, "%s: cannot write the file: %s", path, strerror(errno));
  }
  return NULL;
}

iq_status *iq_trace_stop(const char *path) {
  iq_mutex_lock(&lock);
  event *ring = atomic_exchange(&events, NULL);
  size_t count = event_count < KEPT_EVENTS ? event_count : KEPT_EVENTS;
  iq_mutex_unlock(&lock);
  if (!ring) {
    return iq_error(IQ_INVALID_ARGUMENT, "no trace is being recorded");
  }
  iq_status *status = path ? write_file(path, ring, count) : NULL;
  free(ring);
  return status;
}

// A child goes on tracing, from nothing.
static void forget_parent(void) {
  lock = (iq_mutex){0};
  event_count = 0;
  own.id = 0;
}

__attribute__((constructor)) static void watch_for_forks(void) {
  iq_at_fork(NULL, NULL, forget_parent);
}
