#include "fake.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/clock.h"
#include "base/os/path.h"
#include "base/os/process.h"
#include "base/os/thread.h"
#include "inferq.h"
#include "inferq_ort.h"

struct iq_ort_status {
  const char *message;
};

struct iq_ort_provider_options {
  int64_t latency;
  int64_t compute;
  int64_t tag;
  bool is_serial;
  char log[256];
  char refuse_if[256];
};

struct iq_ort_session_options {
  iq_ort_provider_options provider;
  bool has_provider;
};

struct iq_ort_session {
  iq_ort_provider_options options;
  iq_mutex lock;
};

struct iq_ort_run_options {
  atomic_bool terminates;
};

struct iq_ort_tensor_info {
  int type;
  int64_t count;
};

struct iq_ort_value {
  iq_ort_tensor_info info;
  void *data;
};

static iq_ort_status unknown_option = {"no such option"};
static iq_ort_status refused = {"the device is gone"};
static iq_ort_status failed = {"the run failed as asked"};
static iq_ort_status terminated = {"terminated"};

// When the device will have finished all that it has been given.
static _Atomic int64_t busy_until;

// Ignores its arguments, which every calling convention in use allows.
static iq_ort_status *succeed(void) {
  return NULL;
}

static iq_ort_code get_code(const iq_ort_status *status) {
  (void)status;
  return IQ_ORT_FAIL;
}

static const char *get_message(const iq_ort_status *status) {
  return status->message;
}

static iq_ort_status *get_providers(char ***out_names, int *out_count) {
  static char *names[] = {"TensorrtExecutionProvider", "CUDAExecutionProvider",
                          "OpenVINOExecutionProvider", "FakeExecutionProvider"};
  *out_names = names;
  *out_count = sizeof names / sizeof *names;
  return NULL;
}

// ---- Options and sessions ----

static void note(const iq_ort_provider_options *options, const char *what, int64_t number) {
  FILE *file = options->log[0] ? fopen(options->log, "ab") : NULL;
  if (file) {
    fprintf(file, "%s %lld\n", what, (long long)number);
    fclose(file);
  }
}

// Serves for each kind of options.
static iq_ort_status *create_options(void **out_options) {
  *out_options = calloc(1, sizeof(iq_ort_session_options));
  return NULL;
}

static iq_ort_status *update(iq_ort_provider_options *options, const char *const *keys,
                             const char *const *values, size_t count) {
  for (size_t i = 0; i < count; i++) {
    int64_t number = strtoll(values[i], NULL, 10);
    if (strcmp(keys[i], "latency_us") == 0) {
      options->latency = number * 1000;
    } else if (strcmp(keys[i], "compute_us") == 0) {
      options->compute = number * 1000;
    } else if (strcmp(keys[i], "serial") == 0) {
      options->is_serial = number;
    } else if (strcmp(keys[i], "tag") == 0) {
      options->tag = number;
    } else if (strcmp(keys[i], "log") == 0) {
      snprintf(options->log, sizeof options->log, "%s", values[i]);
    } else if (strcmp(keys[i], "refuse_if") == 0) {
      snprintf(options->refuse_if, sizeof options->refuse_if, "%s", values[i]);
    } else if (strcmp(keys[i], "num_of_threads") == 0 || strcmp(keys[i], "load_config") == 0) {
      note(options, keys[i], number);
    } else if (strcmp(keys[i], "device_type") != 0 || strcmp(values[i], "GPU") != 0) {
      return &unknown_option;
    }
  }
  return NULL;
}

static iq_ort_status *append(iq_ort_session_options *options, const char *name,
                             const iq_ort_provider_options *provider) {
  if (provider->tag) {
    note(provider, name, provider->tag);
  }
  options->provider = options->has_provider ? options->provider : *provider;
  options->has_provider = true;
  return NULL;
}

static iq_ort_status *append_cuda(iq_ort_session_options *options,
                                  const iq_ort_provider_options *provider) {
  return append(options, "CUDA", provider);
}

static iq_ort_status *append_tensorrt(iq_ort_session_options *options,
                                      const iq_ort_provider_options *provider) {
  return append(options, "TensorRT", provider);
}

static iq_ort_status *append_named(iq_ort_session_options *options, const char *name,
                                   const char *const *keys, const char *const *values,
                                   size_t count) {
  iq_ort_provider_options provider = {0};
  bool needs_object = strncmp(name, "CUDA", 4) == 0 || strncmp(name, "Tensorrt", 8) == 0;
  iq_ort_status *status = needs_object ? &refused : update(&provider, keys, values, count);
  return status ? status : append(options, name, &provider);
}

static iq_ort_status *create_from_bytes(const iq_ort_environment *environment, const void *bytes,
                                        size_t size, const iq_ort_session_options *options,
                                        iq_ort_session **out_session) {
  (void)environment, (void)bytes, (void)size;
  note(&options->provider, "session", 0);
  *out_session = iq_path_exists(options->provider.refuse_if) ? NULL : malloc(sizeof **out_session);
  if (!*out_session) {
    return &refused;
  }
  **out_session = (iq_ort_session){options->provider};
  return NULL;
}

static iq_ort_status *create_from_path(const iq_ort_environment *environment,
                                       const iq_ort_path *path,
                                       const iq_ort_session_options *options,
                                       iq_ort_session **out_session) {
  return create_from_bytes(environment, path, 0, options, out_session);
}

// ---- Values ----

static iq_ort_status *create_value(const iq_ort_memory_info *memory, void *data, size_t bytes,
                                   const int64_t *dims, size_t rank, int type,
                                   iq_ort_value **out_value) {
  (void)memory, (void)rank;
  *out_value = malloc(sizeof **out_value + (data ? 0 : bytes));
  if (!*out_value) {
    return &refused;
  }
  **out_value = (iq_ort_value){{type, dims[0]}, data ? data : *out_value + 1};
  return NULL;
}

static iq_ort_status *get_info(const iq_ort_value *value, iq_ort_tensor_info **out_info) {
  *out_info = (iq_ort_tensor_info *)&value->info;
  return NULL;
}

static iq_ort_status *get_type(const iq_ort_tensor_info *info, int *out_type) {
  *out_type = info->type;
  return NULL;
}

static iq_ort_status *get_rank(const iq_ort_tensor_info *info, size_t *out_rank) {
  (void)info;
  *out_rank = 1;
  return NULL;
}

static iq_ort_status *get_dims(const iq_ort_tensor_info *info, int64_t *out_dims, size_t rank) {
  (void)rank;
  out_dims[0] = info->count;
  return NULL;
}

static iq_ort_status *get_data(iq_ort_value *value, void **out_data) {
  *out_data = value->data;
  return NULL;
}

// ---- Running ----

static iq_ort_status *set_terminate(iq_ort_run_options *options) {
  options->terminates = true;
  return NULL;
}

static iq_ort_status *unset_terminate(iq_ort_run_options *options) {
  options->terminates = false;
  return NULL;
}

static void sleep_until(int64_t time) {
  while (iq_nanoseconds() < time) {
    iq_sleep_until(time);
  }
}

static void occupy_device(const iq_ort_provider_options *options) {
  int64_t arrival = iq_nanoseconds() + options->latency;
  int64_t earlier = atomic_load(&busy_until);
  int64_t end;
  do {
    end = (earlier > arrival ? earlier : arrival) + options->compute;
  } while (!atomic_compare_exchange_weak(&busy_until, &earlier, end));
  sleep_until(end);
}

static iq_ort_status *obey(int64_t command, const iq_ort_run_options *options) {
  if (command == FAKE_CRASH || command == FAKE_PAUSE) {
    sleep_until(iq_nanoseconds() + 200000000);
  }
  if (command == FAKE_CRASH) {
    // Not a fault, which would bring a sanitizer's report or a core file.
    iq_process_exit(9);
  }
  while (command == FAKE_HANG || (command == FAKE_WAIT && !options->terminates)) {
    sleep_until(iq_nanoseconds() + 1000000);
  }
  return command == FAKE_FAIL ? &failed : command == FAKE_WAIT ? &terminated : NULL;
}

static iq_ort_status *run(iq_ort_session *session, const iq_ort_run_options *options,
                          const char *const *input_names, const iq_ort_value *const *inputs,
                          size_t input_count, const char *const *output_names, size_t output_count,
                          iq_ort_value **outputs) {
  (void)input_names, (void)input_count, (void)output_names, (void)output_count;
  iq_ort_tensor_info info = inputs[0]->info;
  int64_t command = 0;
  for (int64_t i = 0; info.type == IQ_I64 && command >= 0 && i < info.count; i++) {
    command = ((const int64_t *)inputs[0]->data)[i];
  }
  if (command < 0) {
    note(&session->options, "run", command);
  }
  if (session->options.is_serial) {
    iq_mutex_lock(&session->lock);
  }
  iq_ort_status *status = obey(command, options);
  occupy_device(&session->options);
  if (session->options.is_serial) {
    iq_mutex_unlock(&session->lock);
  }
  size_t bytes = (size_t)info.count * sizeof(int64_t);
  status = status ? status : create_value(NULL, NULL, bytes, &info.count, 1, info.type, outputs);
  for (int64_t i = 0; !status && i < info.count; i++) {
    if (info.type == IQ_I64) {
      ((int64_t *)outputs[0]->data)[i] = -((const int64_t *)inputs[0]->data)[i];
    } else {
      ((float *)outputs[0]->data)[i] = -((const float *)inputs[0]->data)[i];
    }
  }
  return status;
}

// ---- The table ----

#define ANY(entry, function) .entry = (__typeof__(table.entry))(void (*)(void))(function)

static const iq_ort_api table = {
    ANY(AddSessionConfigEntry, succeed),
    ANY(CreateCpuMemoryInfo, succeed),
    ANY(CreateEnvWithCustomLogger, succeed),
    ANY(DisableTelemetryEvents, succeed),
    ANY(ReleaseAvailableProviders, succeed),
    ANY(ReleaseEnv, succeed),
    ANY(ReleaseMemoryInfo, succeed),
    ANY(ReleaseStatus, succeed),
    ANY(ReleaseTensorTypeAndShapeInfo, succeed),
    ANY(SetIntraOpNumThreads, succeed),
    ANY(CreateCUDAProviderOptions, create_options),
    ANY(CreateRunOptions, create_options),
    ANY(CreateSessionOptions, create_options),
    ANY(CreateTensorRTProviderOptions, create_options),
    ANY(ReleaseCUDAProviderOptions, free),
    ANY(ReleaseRunOptions, free),
    ANY(ReleaseSession, free),
    ANY(ReleaseSessionOptions, free),
    ANY(ReleaseTensorRTProviderOptions, free),
    ANY(ReleaseValue, free),
    .CreateSession = create_from_path,
    .CreateSessionFromArray = create_from_bytes,
    .CreateTensorWithDataAsOrtValue = create_value,
    .GetAvailableProviders = get_providers,
    .GetDimensions = get_dims,
    .GetDimensionsCount = get_rank,
    .GetErrorCode = get_code,
    .GetErrorMessage = get_message,
    .GetTensorElementType = get_type,
    .GetTensorMutableData = get_data,
    .GetTensorTypeAndShape = get_info,
    .Run = run,
    .RunOptionsSetTerminate = set_terminate,
    .RunOptionsUnsetTerminate = unset_terminate,
    .SessionOptionsAppendExecutionProvider = append_named,
    .SessionOptionsAppendExecutionProvider_CUDA_V2 = append_cuda,
    .SessionOptionsAppendExecutionProvider_TensorRT_V2 = append_tensorrt,
    .UpdateCUDAProviderOptions = update,
    .UpdateTensorRTProviderOptions = update,
};

static const iq_ort_api *get_api(uint32_t version) {
  (void)version;
  return &table;
}

static const char *get_version(void) {
  return "1.24.0";
}

IQ_API const iq_ort_api_base *OrtGetApiBase(void);

const iq_ort_api_base *OrtGetApiBase(void) {
  static const iq_ort_api_base base = {get_api, get_version};
  return &base;
}
