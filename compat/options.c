// A session's options. Those that only tune ONNX Runtime's internals have no effect.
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
    free(options);
  }
}

static iq_ort_status *clone_options(const iq_ort_session_options *options,
                                    iq_ort_session_options **out_copy) {
  iq_ort_session_options *copy = NULL;
  IQ_ORT_TRY(create(&copy));
  *copy = *options;
  copy->fixed_sizes = (iq_ort_overrides){0};
  iq_ort_status *status = iq_ort_entries_copy(options->configuration, &copy->configuration);
  status = status ? status : iq_ort_overrides_copy(&options->fixed_sizes, &copy->fixed_sizes);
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

static iq_ort_status *enable_profile(iq_ort_session_options *options, const char *prefix) {
  (void)prefix;
  options->wants_profile = true;
  return NULL;
}

static iq_ort_status *disable_profile(iq_ort_session_options *options) {
  options->wants_profile = false;
  return NULL;
}

static iq_ort_status *set_optimized_file(iq_ort_session_options *options, const char *path) {
  options->wants_optimized_file = path && *path;
  return NULL;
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

static iq_ort_status *append_provider(iq_ort_session_options *options, const char *name,
                                      const char *const *keys, const char *const *values,
                                      size_t count) {
  (void)options, (void)keys, (void)values, (void)count;
  return iq_ort_error(IQ_ORT_INVALID_ARGUMENT,
                      "%s execution provider is not supported in this build: inferq runs on the "
                      "CPU, which needs no appending",
                      name);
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
  api->SetSessionLogSeverityLevel = ignore_number;
  api->SetUserLoggingFunction = ignore_logger;
  api->EnableProfiling = enable_profile;
  api->DisableProfiling = disable_profile;
  api->SetOptimizedModelFilePath = set_optimized_file;
  api->AddSessionConfigEntry = add_entry;
  api->HasSessionConfigEntry = has_entry;
  api->GetSessionConfigEntry = get_entry;
  api->SessionOptionsAppendExecutionProvider = append_provider;
  api->EnableMemPattern = ignore_switch;
  api->DisableMemPattern = ignore_switch;
  api->EnableCpuMemArena = ignore_switch;
  api->DisableCpuMemArena = ignore_switch;
  api->SetDeterministicCompute = ignore_flag;
  api->SetSessionExecutionMode = ignore_number;
  api->SetSessionGraphOptimizationLevel = ignore_number;
  api->SetSessionLogVerbosityLevel = ignore_number;
  api->SetInterOpNumThreads = ignore_number;
  api->SetSessionLogId = ignore_text;
}
