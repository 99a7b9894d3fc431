#include "devices/provider/sessions.h"

#include "base/sizes.h"
#include "devices/provider/kinds.h"
#include "parallel/parallel.h"

enum {
  ADDED_SETTINGS = 2
};

typedef struct table {
  const char **keys;
  const char **values;
  size_t count;
} table;

static bool is_for_session(const char *key) {
  return strncmp(key, "session.", strlen("session.")) == 0 ||
         strncmp(key, "ep.", strlen("ep.")) == 0;
}

// The name under which the library lists the provider, such as "CUDAExecutionProvider".
static iq_status *find_listed(const iq_library *library, const iq_provider_kind *kind,
                              iq_arena *arena, const char **out_name) {
  char **names = NULL;
  int count = 0;
  IQ_ORT_TRY(library, GetAvailableProviders, &names, &count);
  size_t length = strlen(kind->name);
  bool is_listed = false;
  for (int i = 0; i < count; i++) {
    if (strncasecmp(names[i], kind->name, length) == 0 &&
        strcmp(names[i] + length, "ExecutionProvider") == 0) {
      is_listed = true;
      *out_name = iq_arena_string(arena, names[i]);
    }
  }
  IQ_ORT_TRY(library, ReleaseAvailableProviders, names, count);
  if (!is_listed) {
    return iq_provider_missing(kind, library->path);
  }
  return *out_name ? NULL : iq_out_of_memory();
}

// NVIDIA's two are not appended by name, but each through an object of its own.
static iq_status *append_nvidia(const iq_library *library, bool is_cuda, table own,
                                iq_ort_session_options *options) {
  const iq_ort_api *api = library->api;
  iq_ort_provider_options *object = NULL;
  iq_ort_status *status =
      (is_cuda ? api->CreateCUDAProviderOptions : api->CreateTensorRTProviderOptions)(&object);
  if (status) {
    return iq_library_status(library, status);
  }
  status = (is_cuda ? api->UpdateCUDAProviderOptions
                    : api->UpdateTensorRTProviderOptions)(object, own.keys, own.values, own.count);
  if (!status) {
    status = (is_cuda ? api->SessionOptionsAppendExecutionProvider_CUDA_V2
                      : api->SessionOptionsAppendExecutionProvider_TensorRT_V2)(options, object);
  }
  (is_cuda ? api->ReleaseCUDAProviderOptions : api->ReleaseTensorRTProviderOptions)(object);
  return iq_library_status(library, status);
}

static iq_status *append(const iq_library *library, const iq_provider_kind *kind, table own,
                         iq_arena *arena, iq_ort_session_options *options) {
  if (strcmp(kind->name, "cpu") == 0) {
    return own.count ? iq_error(IQ_INVALID_ARGUMENT, "there is no setting \"%s\"", own.keys[0])
                     : NULL;
  }
  const char *listed = NULL;
  IQ_TRY(find_listed(library, kind, arena, &listed));
  bool is_cuda = strcmp(kind->name, "cuda") == 0;
  if (is_cuda || strcmp(kind->name, "tensorrt") == 0) {
    return append_nvidia(library, is_cuda, own, options);
  }
  return IQ_ORT_CALL(library, SessionOptionsAppendExecutionProvider, options,
                     kind->ort_name ? kind->ort_name : listed, own.keys, own.values, own.count);
}

static void add(table *own, const char *key, const char *value) {
  own->keys[own->count] = key;
  own->values[own->count++] = value;
}

// Each of its sessions would otherwise take every core, and pin its caller to the first.
static iq_status *share_cores_of_openvino(const iq_setup *setup, const iq_spec *spec,
                                          iq_arena *arena, table *own) {
  int share = (int)iq_max(iq_pool_size() / setup->spec->lanes, 1);
  const char *threads =
      iq_arena_format(arena, "%d", setup->options->threads ? setup->options->threads : share);
  if (!iq_spec_setting(spec, "num_of_threads")) {
    add(own, "num_of_threads", threads);
  }
  if (!iq_spec_setting(spec, "load_config")) {
    add(own, "load_config", "{\"CPU\":{\"ENABLE_CPU_PINNING\":\"NO\"}}");
  }
  return threads ? NULL : iq_out_of_memory();
}

static iq_status *add_provider(const iq_library *library, const iq_setup *setup,
                               const iq_spec *spec, iq_arena *arena,
                               iq_ort_session_options *options) {
  iq_provider_kind kind = iq_provider_kind_of(spec);
  table own = {iq_arena_allocate(arena, spec->setting_count + ADDED_SETTINGS, sizeof *own.keys),
               iq_arena_allocate(arena, spec->setting_count + ADDED_SETTINGS, sizeof *own.values)};
  IQ_TRY_ALLOCATION(own.keys && own.values);
  for (size_t i = 0; i < spec->setting_count; i++) {
    iq_setting setting = spec->settings[i];
    if (is_for_session(setting.key)) {
      IQ_ORT_TRY(library, AddSessionConfigEntry, options, setting.key, setting.value);
    } else {
      add(&own, setting.key, setting.value);
    }
  }
  if (kind.is_on_host && strcmp(kind.name, "openvino") == 0) {
    IQ_TRY(share_cores_of_openvino(setup, spec, arena, &own));
  }
  return append(library, &kind, own, arena, options);
}

static iq_status *configure(const iq_library *library, const iq_setup *setup, iq_arena *arena,
                            iq_ort_session_options *options) {
  int threads = setup->options->threads ? setup->options->threads : iq_pool_size();
  // Beside another provider, ONNX Runtime's own threads have only the odd node to run.
  IQ_ORT_TRY(library, SetIntraOpNumThreads, options,
             strcmp(setup->spec->provider, "cpu") == 0 ? threads : 1);
  // A thread that spins takes its core from another lane.
  IQ_ORT_TRY(library, AddSessionConfigEntry, options, "session.intra_op.allow_spinning", "0");
  if (setup->source->weights_path) {
    IQ_ORT_TRY(library, AddSessionConfigEntry, options, IQ_ORT_EXTERNAL_DATA_ENTRY,
               setup->source->weights_path);
  }
  // ONNX Runtime offers each node to the providers in the order of their appending.
  for (const iq_spec *spec = setup->spec; spec; spec = spec->next) {
    IQ_TRY(add_provider(library, setup, spec, arena, options));
  }
  return NULL;
}

iq_status *iq_provider_make_options(const iq_library *library, const iq_setup *setup,
                                    iq_ort_session_options **out_options) {
  IQ_ORT_TRY(library, CreateSessionOptions, out_options);
  iq_arena arena = {0};
  iq_status *status = configure(library, setup, &arena, *out_options);
  iq_arena_free(&arena);
  return status;
}
