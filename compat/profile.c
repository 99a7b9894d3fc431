// A session's profile, in the trace format that ONNX Runtime writes. Events go straight to the
// file.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/os/clock.h"
#include "base/os/process.h"
#include "base/os/thread.h"
#include "compat.h"

enum {
  MOST_EVENTS = 1000000, // bounds the file of a session that is left profiling
  NANOSECONDS_PER_SECOND = 1000000000,
  NANOSECONDS_PER_MILLISECOND = 1000000,
};

struct iq_ort_profile {
  iq_mutex lock;
  FILE *file;                // null once it is complete
  atomic_size_t event_count; // MOST_EVENTS from then on
  char *path;
  uint64_t start_nanoseconds; // since 1970
  double origin;
};

// The name holds the time. A session that starts in the same millisecond as another takes the next.
static iq_ort_status *create_file(iq_ort_profile *profile, const char *prefix,
                                  struct timespec time) {
  char stamp[sizeof "2000-01-01_00-00-00"] = "";
  strftime(stamp, sizeof stamp, "%F_%H-%M-%S", localtime_r(&time.tv_sec, &(struct tm){0}));
  for (long milliseconds = time.tv_nsec / NANOSECONDS_PER_MILLISECOND;; milliseconds++) {
    char *path = NULL;
    if (asprintf(&path, "%s_%s_%03ld.json", prefix, stamp, milliseconds) < 0) {
      return iq_ort_out_of_memory();
    }
    free(profile->path);
    profile->path = path;
    profile->file = iq_stream_open(path, "wx");
    if (profile->file) {
      fputs("[", profile->file);
      return NULL;
    }
    if (errno != EEXIST) {
      return iq_ort_error(IQ_ORT_FAIL, "%s: cannot write the profile: %s", path, strerror(errno));
    }
  }
}

iq_ort_status *iq_ort_profile_start(const char *prefix, iq_ort_profile **out_profile) {
  iq_ort_profile *profile = prefix ? calloc(1, sizeof *profile) : NULL;
  *out_profile = profile;
  if (!profile) {
    return prefix ? iq_ort_out_of_memory() : NULL;
  }
  struct timespec time;
  timespec_get(&time, TIME_UTC);
  profile->start_nanoseconds =
      (uint64_t)time.tv_sec * NANOSECONDS_PER_SECOND + (uint64_t)time.tv_nsec;
  profile->origin = iq_seconds();
  return create_file(profile, prefix, time);
}

// As the inside of a JSON string.
static void write_text(FILE *file, const char *text) {
  for (; *text; text++) {
    unsigned char byte = (unsigned char)*text;
    bool is_plain = byte >= ' ' && byte != '"' && byte != '\\';
    fprintf(file, is_plain ? "%c" : "\\u%04x", byte);
  }
}

// Leaves the event open, inside its name.
static void begin_event(iq_ort_profile *profile, const char *category, double start,
                        double seconds) {
  fprintf(profile->file,
          "%s\n{\"cat\":\"%s\",\"pid\":%d,\"tid\":%d,\"dur\":%.0f,\"ts\":%.0f,\"ph\":\"X\","
          "\"name\":\"",
          profile->event_count++ ? "," : "", category, iq_process_id(), iq_thread_id(),
          seconds * 1e6, (start - profile->origin) * 1e6);
}

static void write_step(iq_ort_profile *profile, const iq_step_report *step, double start) {
  begin_event(profile, "Node", start, step->seconds);
  write_text(profile->file, *step->name ? step->name : step->kind);
  fputs("_kernel_time\",\"args\":{\"op_name\":\"", profile->file);
  write_text(profile->file, step->kind);
  fputs("\",\"provider\":\"" IQ_ORT_PROVIDER "\",\"note\":\"", profile->file);
  write_text(profile->file, step->note);
  fputs("\"}}", profile->file);
}

// One event from `start` until now, and then its steps end to end.
static void record(iq_ort_profile *profile, const char *name, double start,
                   const iq_step_report *steps, size_t count) {
  double seconds = iq_seconds() - start;
  iq_mutex_lock(&profile->lock);
  if (profile->file) {
    begin_event(profile, "Session", start, seconds);
    fprintf(profile->file, "%s\",\"args\":{}}", name);
    for (size_t i = 0; i < count; start += steps[i++].seconds) {
      write_step(profile, &steps[i], start);
    }
    // Or a forked child would write what is buffered a second time.
    fflush(profile->file);
  }
  iq_mutex_unlock(&profile->lock);
}

void iq_ort_profile_record_load(iq_ort_profile *profile) {
  if (profile) {
    record(profile, "session_initialization", profile->origin, NULL, 0);
  }
}

// The engine times steps only in a run without outputs. If that fails, the real run will say why.
void iq_ort_profile_record_run(iq_ort_profile *profile, iq_model *model, const iq_job *job) {
  if (!profile || profile->event_count >= MOST_EVENTS) {
    return;
  }
  iq_model *variant = NULL;
  iq_status *status = iq_model_variant(model, job, &variant);
  size_t count = status ? 0 : iq_model_step_count(variant);
  iq_step_report *steps = status ? NULL : calloc(count + 1, sizeof *steps);
  double start = iq_seconds();
  status = steps ? iq_model_profile(variant, job, steps) : status;
  if (steps && !status) {
    record(profile, "model_run", start, steps, count);
  }
  iq_status_free(status);
  free(steps);
  iq_model_release(variant);
}

// Returns whether the file is whole.
static bool complete(iq_ort_profile *profile) {
  fputs("\n]\n", profile->file);
  bool has_failed = ferror(profile->file);
  has_failed |= fclose(profile->file) != 0;
  profile->file = NULL;
  profile->event_count = MOST_EVENTS;
  return !has_failed;
}

void iq_ort_profile_release(iq_ort_profile *profile) {
  if (profile) {
    if (profile->file) {
      complete(profile);
    }
    free(profile->path);
    free(profile);
  }
}

// An empty path says that the session is not profiling.
static iq_ort_status *end(iq_ort_session *session, iq_ort_allocator *allocator, char **out_path) {
  iq_ort_profile *profile = session->profile;
  if (!profile) {
    return iq_ort_copy_text(allocator, "", out_path);
  }
  iq_mutex_lock(&profile->lock);
  const char *path = profile->file ? profile->path : "";
  bool is_whole = !profile->file || complete(profile);
  iq_mutex_unlock(&profile->lock);
  return is_whole ? iq_ort_copy_text(allocator, path, out_path)
                  : iq_ort_error(IQ_ORT_FAIL, "%s: the profile could not be written whole", path);
}

static iq_ort_status *get_start(const iq_ort_session *session, uint64_t *out_nanoseconds) {
  *out_nanoseconds = session->profile ? session->profile->start_nanoseconds : 0;
  return NULL;
}

void iq_ort_fill_profile(iq_ort_api *api) {
  api->SessionEndProfiling = end;
  api->SessionGetProfilingStartTimeNs = get_start;
}
