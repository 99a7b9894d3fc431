// A run's options. Termination has an effect; the rest are only kept for reading back.
#include <stdlib.h>

#include "compat.h"

static void release(iq_ort_run_options *options) {
  if (options) {
    iq_token_release(options->token);
    iq_ort_entries_free(options->configuration);
    free(options->tag);
    free(options);
  }
}

static iq_ort_status *create(iq_ort_run_options **out_options) {
  iq_ort_run_options *options = malloc(sizeof *options);
  if (!options) {
    return iq_ort_out_of_memory();
  }
  *options = (iq_ort_run_options){.severity = -1};
  iq_ort_status *status = iq_ort_check(iq_token_create(&options->token));
  if (status) {
    release(options);
    return status;
  }
  *out_options = options;
  return NULL;
}

static iq_ort_status *set_terminate(iq_ort_run_options *options) {
  iq_token_set(options->token, true);
  return NULL;
}

static iq_ort_status *clear_terminate(iq_ort_run_options *options) {
  iq_token_set(options->token, false);
  return NULL;
}

static iq_ort_status *set_severity(iq_ort_run_options *options, int severity) {
  options->severity = severity;
  return NULL;
}

static iq_ort_status *get_severity(const iq_ort_run_options *options, int *out_severity) {
  *out_severity = options->severity;
  return NULL;
}

static iq_ort_status *set_verbosity(iq_ort_run_options *options, int verbosity) {
  options->verbosity = verbosity;
  return NULL;
}

static iq_ort_status *get_verbosity(const iq_ort_run_options *options, int *out_verbosity) {
  *out_verbosity = options->verbosity;
  return NULL;
}

static iq_ort_status *set_tag(iq_ort_run_options *options, const char *tag) {
  return iq_ort_replace_text(&options->tag, tag);
}

static iq_ort_status *get_tag(const iq_ort_run_options *options, const char **out_tag) {
  *out_tag = options->tag ? options->tag : "";
  return NULL;
}

static iq_ort_status *add_entry(iq_ort_run_options *options, const char *key, const char *text) {
  return iq_ort_entries_set(&options->configuration, key, text);
}

static const char *get_entry(const iq_ort_run_options *options, const char *key) {
  return iq_ort_entries_find(options->configuration, key);
}

void iq_ort_fill_run_options(iq_ort_api *api) {
  api->CreateRunOptions = create;
  api->ReleaseRunOptions = release;
  api->RunOptionsSetTerminate = set_terminate;
  api->RunOptionsUnsetTerminate = clear_terminate;
  api->RunOptionsSetRunLogSeverityLevel = set_severity;
  api->RunOptionsGetRunLogSeverityLevel = get_severity;
  api->RunOptionsSetRunLogVerbosityLevel = set_verbosity;
  api->RunOptionsGetRunLogVerbosityLevel = get_verbosity;
  api->RunOptionsSetRunTag = set_tag;
  api->RunOptionsGetRunTag = get_tag;
  api->AddRunConfigEntry = add_entry;
  api->GetRunConfigEntry = get_entry;
}
