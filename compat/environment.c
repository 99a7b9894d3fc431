// The environment: its thread count and its providers. The library logs nothing.
#include <stdlib.h>

#include "compat.h"

struct iq_ort_threading_options {
  int threads;
};

static iq_ort_status *create(iq_ort_logger *logger, void *context, int severity, const char *log_id,
                             const iq_ort_threading_options *threading,
                             iq_ort_environment **out_environment) {
  (void)logger, (void)context, (void)severity, (void)log_id;
  *out_environment = malloc(sizeof **out_environment);
  if (!*out_environment) {
    return iq_ort_out_of_memory();
  }
  **out_environment = (iq_ort_environment){threading ? threading->threads : 0};
  return NULL;
}

static iq_ort_status *create_plain(int severity, const char *log_id,
                                   iq_ort_environment **out_environment) {
  return create(NULL, NULL, severity, log_id, NULL, out_environment);
}

static iq_ort_status *create_with_logger(iq_ort_logger *logger, void *context, int severity,
                                         const char *log_id, iq_ort_environment **out_environment) {
  return create(logger, context, severity, log_id, NULL, out_environment);
}

static iq_ort_status *create_with_threads(int severity, const char *log_id,
                                          const iq_ort_threading_options *threading,
                                          iq_ort_environment **out_environment) {
  return create(NULL, NULL, severity, log_id, threading, out_environment);
}

static iq_ort_status *ignore_severity(iq_ort_environment *environment, int severity) {
  (void)environment, (void)severity;
  return NULL;
}

static void release(iq_ort_environment *environment) {
  free(environment);
}

static iq_ort_status *ignore_switch(const iq_ort_environment *environment) {
  (void)environment;
  return NULL;
}

static iq_ort_status *ignore_language(const iq_ort_environment *environment, int language) {
  (void)environment, (void)language;
  return NULL;
}

static iq_ort_status *create_threading(iq_ort_threading_options **out_options) {
  *out_options = calloc(1, sizeof **out_options);
  return *out_options ? NULL : iq_ort_out_of_memory();
}

static iq_ort_status *set_threads(iq_ort_threading_options *options, int threads) {
  options->threads = threads;
  return NULL;
}

static iq_ort_status *ignore_number(iq_ort_threading_options *options, int number) {
  (void)options, (void)number;
  return NULL;
}

static iq_ort_status *ignore_text(iq_ort_threading_options *options, const char *text) {
  (void)options, (void)text;
  return NULL;
}

static void release_threading(iq_ort_threading_options *options) {
  free(options);
}

static iq_ort_status *get_providers(char ***out_names, int *out_count) {
  static char name[] = "CPUExecutionProvider";
  static char *names[] = {name};
  *out_names = names;
  *out_count = 1;
  return NULL;
}

static iq_ort_status *release_providers(char **names, int count) {
  (void)names, (void)count;
  return NULL;
}

void iq_ort_fill_environment(iq_ort_api *api) {
  api->CreateEnv = create_plain;
  api->CreateEnvWithCustomLogger = create_with_logger;
  api->CreateEnvWithGlobalThreadPools = create_with_threads;
  api->CreateEnvWithCustomLoggerAndGlobalThreadPools = create;
  api->UpdateEnvWithCustomLogLevel = ignore_severity;
  api->ReleaseEnv = release;
  api->EnableTelemetryEvents = ignore_switch;
  api->DisableTelemetryEvents = ignore_switch;
  api->SetLanguageProjection = ignore_language;
  api->CreateThreadingOptions = create_threading;
  api->SetGlobalIntraOpNumThreads = set_threads;
  api->SetGlobalInterOpNumThreads = ignore_number;
  api->SetGlobalSpinControl = ignore_number;
  api->SetGlobalIntraOpThreadAffinity = ignore_text;
  api->ReleaseThreadingOptions = release_threading;
  api->GetAvailableProviders = get_providers;
  api->ReleaseAvailableProviders = release_providers;
}
