// A session's options. Those that only tune ONNX Runtime's internals have no effect.
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "compat.h"

static iq_ort_status *create(iq_ort_session_options **out_options) {
  *out_options = calloc(1, sizeof **out_options);
  return *out_options ? NULL : iq_ort_out_of_memory();
}

static void release(iq_ort_session_options *options) {
  if (options) {
    iq_ort_entries_free(options->configuration);
    iq_ort_overrides_free(&options->fixed_sizes);
    free(options->profile_prefix);
    free(options->optimized_path);
    free(options);
  }
}

static iq_ort_status *clone_options(const iq_ort_session_options *options,
                                    iq_ort_session_options **out_copy) {
  iq_ort_session_options *copy = NULL;
  IQ_ORT_TRY(create(&copy));
  *copy = (iq_ort_session_options){.threads = options->threads,
                                   .uses_global_threads = options->uses_global_threads,
                                   .severity = options->severity};
  iq_ort_status *status = iq_ort_entries_copy(options->configuration, &copy->configuration);
  status = status ? status : iq_ort_overrides_copy(&options->fixed_sizes, &copy->fixed_sizes);
  status = status ? status : iq_ort_replace_text(&copy->profile_prefix, options->profile_prefix);
  status = status ? status : iq_ort_replace_text(&copy->optimized_path, options->optimized_path);
  if (status) {
    release(copy);
    return status;
  }
  *out_copy = copy;
  return NULL;
}

static iq_ort_status *set_threads(iq_ort_session_options *options, int threads) {
  options->threads = threads;
  return NULL;
}

static iq_ort_status *use_global_threads(iq_ort_session_options *options) {
  options->uses_global_threads = true;
  return NULL;
}

iq_ort_status *iq_ort_read_path(const iq_ort_path *path, char *out_text) {
  out_text[0] = '\0';
  return !path || iq_path_from_native(path, out_text)
             ? NULL
             : iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "cannot use the path: %s", strerror(errno));
}

static iq_ort_status *enable_profile(iq_ort_session_options *options, const iq_ort_path *prefix) {
  char text[IQ_PATH_BYTES];
  iq_ort_status *status = iq_ort_read_path(prefix, text);
  return status ? status : iq_ort_replace_text(&options->profile_prefix, text);
}

static iq_ort_status *disable_profile(iq_ort_session_options *options) {
  return iq_ort_replace_text(&options->profile_prefix, NULL);
}

static iq_ort_status *set_optimized_file(iq_ort_session_options *options, const iq_ort_path *path) {
  char text[IQ_PATH_BYTES];
  iq_ort_status *status = iq_ort_read_path(path, text);
  return status ? status : iq_ort_replace_text(&options->optimized_path, *text ? text : NULL);
}

static iq_ort_status *set_cancelled(iq_ort_session_options *options, bool is_cancelled) {
  options->is_cancelled = is_cancelled;
  return NULL;
}

// It is checked when a session is created.
static iq_ort_status *set_severity(iq_ort_session_options *options, int severity) {
  options->severity = severity;
  return NULL;
}

static iq_ort_status *check_mode(iq_ort_session_options *options, int mode) {
  (void)options;
  return mode >= 0 && mode <= IQ_ORT_PARALLEL
             ? NULL
             : iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "execution_mode is not valid: %d", mode);
}

static iq_ort_status *check_level(iq_ort_session_options *options, int level) {
  (void)options;
  bool is_valid = (level >= 0 && level <= IQ_ORT_OPTIMIZE_LAYOUT) || level == IQ_ORT_OPTIMIZE_ALL;
  return is_valid ? NULL
                  : iq_ort_error(IQ_ORT_INVALID_ARGUMENT,
                                 "graph_optimization_level is not valid: %d", level);
}

static iq_ort_status *add_entry(iq_ort_session_options *options, const char *key,
                                const char *text) {
  return iq_ort_entries_set(&options->configuration, key, text);
}

static iq_ort_status *has_entry(const iq_ort_session_options *options, const char *key,
                                int *out_has) {
  *out_has = iq_ort_entries_find(options->configuration, key) != NULL;
  return NULL;
}

// Without a buffer, only reports the size.
static iq_ort_status *get_entry(const iq_ort_session_options *options, const char *key,
                                char *buffer, size_t *size) {
  const char *text = iq_ort_entries_find(options->configuration, key);
  if (!text) {
    return iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "Session config entry '%s' was not found.", key);
  }
  size_t room = *size;
  *size = strlen(text) + 1;
  if (buffer && room < *size) {
    return iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "the entry \"%s\" needs %zu bytes", key, *size);
  }
  if (buffer) {
    memcpy(buffer, text, *size);
  }
  return NULL;
}

static iq_ort_status *get_entries(const iq_ort_session_options *options, iq_ort_pairs **out_pairs) {
  return iq_ort_pairs_create(options->configuration, out_pairs);
}

static iq_ort_status *ignore_switch(iq_ort_session_options *options) {
  (void)options;
  return NULL;
}

static iq_ort_status *ignore_flag(iq_ort_session_options *options, bool flag) {
  (void)options, (void)flag;
  return NULL;
}

static iq_ort_status *ignore_number(iq_ort_session_options *options, int number) {
  (void)options, (void)number;
  return NULL;
}

static iq_ort_status *ignore_text(iq_ort_session_options *options, const char *text) {
  (void)options, (void)text;
  return NULL;
}

static iq_ort_status *ignore_logger(iq_ort_session_options *options, iq_ort_logger *logger,
                                    void *context) {
  (void)options, (void)logger, (void)context;
  return NULL;
}

void iq_ort_fill_options(iq_ort_api *api) {
  api->CreateSessionOptions = create;
  api->CloneSessionOptions = clone_options;
  api->ReleaseSessionOptions = release;
  api->SetIntraOpNumThreads = set_threads;
  api->DisablePerSessionThreads = use_global_threads;
  api->SetSessionLogSeverityLevel = set_severity;
  api->SetUserLoggingFunction = ignore_logger;
  api->EnableProfiling = enable_profile;
  api->DisableProfiling = disable_profile;
  api->SetOptimizedModelFilePath = set_optimized_file;
  api->AddSessionConfigEntry = add_entry;
  api->HasSessionConfigEntry = has_entry;
  api->GetSessionConfigEntry = get_entry;
  api->GetSessionOptionsConfigEntries = get_entries;
  api->SessionOptionsSetLoadCancellationFlag = set_cancelled;
  api->EnableMemPattern = ignore_switch;
  api->DisableMemPattern = ignore_switch;
  api->EnableCpuMemArena = ignore_switch;
  api->DisableCpuMemArena = ignore_switch;
  api->SetDeterministicCompute = ignore_flag;
  api->SetSessionExecutionMode = check_mode;
  api->SetSessionGraphOptimizationLevel = check_level;
  api->SetSessionLogVerbosityLevel = ignore_number;
  api->SetInterOpNumThreads = ignore_number;
  api->SetSessionLogId = ignore_text;
}
