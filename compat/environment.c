// The environment and its thread count. The library logs nothing.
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

static iq_ort_status *create_with_options(const iq_ort_environment_options *options,
                                          iq_ort_environment **out_environment) {
  return options ? create(NULL, NULL, 0, NULL, options->threading_options, out_environment)
                 : iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "CreateEnvWithOptions needs its options");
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

static iq_ort_status *ignore_denormals(iq_ort_threading_options *options) {
  (void)options;
  return NULL;
}

static iq_ort_status *check_spinning(iq_ort_threading_options *options, int spins) {
  (void)options;
  return spins == 0 || spins == 1 ? NULL
                                  : iq_ort_error(IQ_ORT_INVALID_ARGUMENT,
                                                 "allow_spinning must be 0 or 1, not %d", spins);
}

static iq_ort_status *check_affinity(iq_ort_threading_options *options, const char *text) {
  (void)options;
  return text && *text ? NULL : iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "the affinity is empty");
}

static void release_threading(iq_ort_threading_options *options) {
  free(options);
}

void iq_ort_fill_environment(iq_ort_api *api) {
  api->CreateEnv = create_plain;
  api->CreateEnvWithCustomLogger = create_with_logger;
  api->CreateEnvWithGlobalThreadPools = create_with_threads;
  api->CreateEnvWithCustomLoggerAndGlobalThreadPools = create;
  api->CreateEnvWithOptions = create_with_options;
  api->UpdateEnvWithCustomLogLevel = ignore_severity;
  api->ReleaseEnv = release;
  api->EnableTelemetryEvents = ignore_switch;
  api->DisableTelemetryEvents = ignore_switch;
  api->SetLanguageProjection = ignore_language;
  api->CreateThreadingOptions = create_threading;
  api->SetGlobalIntraOpNumThreads = set_threads;
  api->SetGlobalInterOpNumThreads = ignore_number;
  api->SetGlobalSpinControl = check_spinning;
  api->SetGlobalDenormalAsZero = ignore_denormals;
  api->SetGlobalIntraOpThreadAffinity = check_affinity;
  api->ReleaseThreadingOptions = release_threading;
}
