// The time of one blocking call from C, through inferq.h or through a library with ONNX Runtime's
// interface. The model takes x0 and gives y0, both f32, and y0 is shaped like x0.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/clock.h"
#include "base/status.h"
#include "inferq_ort.h"

enum {
  API_VERSION = 16,
  MOST_CALLS = 1 << 16,
};

static const char *const input_name = "x0";
static const char *const output_name = "y0";

static iq_tensor *input;
static iq_model *model;
static const iq_ort_api *api;
static iq_ort_session *session;
static iq_ort_value *input_value;

static void fail(const char *message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void check(iq_status *status) {
  if (status) {
    fail(iq_status_message(status));
  }
}

static void check_session(iq_ort_status *status) {
  if (status) {
    fail(api->GetErrorMessage(status));
  }
}

static void open_session(const char *library, const char *path, int threads) {
  void *handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  const iq_ort_api_base *(*get_base)(void) = NULL;
  *(void **)&get_base = handle ? dlsym(handle, "OrtGetApiBase") : NULL;
  if (!get_base) {
    fail(dlerror());
    return;
  }
  api = get_base()->GetApi(API_VERSION);
  iq_ort_environment *environment;
  iq_ort_session_options *options;
  iq_ort_memory_info *memory;
  check_session(api->CreateEnv(IQ_ORT_LOG_ERROR, "bench", &environment));
  check_session(api->DisableTelemetryEvents(environment));
  check_session(api->CreateSessionOptions(&options));
  check_session(api->SetIntraOpNumThreads(options, threads));
  check_session(api->CreateSession(environment, path, options, &session));
  check_session(api->CreateCpuMemoryInfo(IQ_ORT_ALLOCATOR_DEVICE, IQ_ORT_MEMORY_DEFAULT, &memory));
  check_session(api->CreateTensorWithDataAsOrtValue(memory, iq_tensor_data(input),
                                                    iq_tensor_bytes(input), iq_tensor_dims(input),
                                                    iq_tensor_rank(input), IQ_F32, &input_value));
}

// Both copy the result to `kept`, unless that is null.
static void call_session(iq_tensor *kept) {
  iq_ort_value *output = NULL;
  check_session(api->Run(session, NULL, &input_name, (const iq_ort_value *const *)&input_value, 1,
                         &output_name, 1, &output));
  if (kept) {
    void *data;
    check_session(api->GetTensorMutableData(output, &data));
    memcpy(iq_tensor_data(kept), data, iq_tensor_bytes(kept));
  }
  api->ReleaseValue(output);
}

static void call_model(iq_tensor *kept) {
  iq_input given = {input_name, IQ_F32, iq_tensor_rank(input), iq_tensor_dims(input),
                    iq_tensor_data(input)};
  iq_tensor *output;
  check(iq_model_run(model, &(iq_job){&given, 1}, &output));
  if (kept) {
    memcpy(iq_tensor_data(kept), iq_tensor_data(output), iq_tensor_bytes(kept));
  }
  iq_tensor_release(output);
}

static int compare(const void *a, const void *b) {
  return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static double median_seconds(void (*call)(iq_tensor *kept), double seconds) {
  static int64_t times[MOST_CALLS];
  size_t count = 0;
  int64_t end = iq_nanoseconds() + (int64_t)(seconds * 1e9);
  for (int64_t start; count < MOST_CALLS && (start = iq_nanoseconds()) < end;) {
    call(NULL);
    times[count++] = iq_nanoseconds() - start;
  }
  qsort(times, count, sizeof *times, compare);
  int64_t median = times[count / 2];
  return (double)median * 1e-9;
}

int main(int count, char **arguments) {
  if (count != 7) {
    fail("usage: bench_calls inferq|LIBRARY MODEL INPUT.npy OUTPUT.npy THREADS SECONDS");
  }
  int threads = (int)strtol(arguments[5], NULL, 10);
  check(iq_tensor_read_npy(arguments[3], &input));
  if (strcmp(arguments[1], "inferq") == 0) {
    check(iq_model_load(&(iq_source){.path = arguments[2]}, &(iq_model_options){.threads = threads},
                        &model));
  } else {
    open_session(arguments[1], arguments[2], threads);
  }
  void (*call)(iq_tensor *) = model ? call_model : call_session;
  iq_tensor *result;
  check(iq_tensor_create(IQ_F32, iq_tensor_rank(input), iq_tensor_dims(input), &result));
  call(result);
  check(iq_tensor_write_npy(result, arguments[4]));
  iq_tensor_release(result);
  printf("%g\n", median_seconds(call, strtod(arguments[6], NULL)));
  return 0;
}
