// The exported functions, and the stubs in every position that no other file fills.
#include <stdio.h>

#include "base/os/thread.h"
#include "compat.h"

enum {
  // The table has grown by about twenty entries a version. Programs copy it whole, so it must be as
  // long as the newest header that is accepted says.
  NEWEST_VERSION = 48,
  SLOT_COUNT = 1024,
  // Entries after version 24 that return a pointer, for which a status must not be mistaken.
  GET_EXPERIMENTAL_FUNCTION = 422,
  GET_MODEL_PACKAGE_API = 427,
};

typedef void slot(void);

static union {
  iq_ort_api api;
  slot *slots[SLOT_COUNT];
} table;

// Stubs ignore their arguments, which every calling convention in use allows. Their statuses are
// static, so nothing leaks where one stands for a function without a result.
#define REFUSAL(function, what)                                                                    \
  static iq_ort_status *function(void) {                                                           \
    static iq_ort_status refusal = {IQ_ORT_NOT_IMPLEMENTED,                                        \
                                    "inferq does not implement ONNX Runtime's " what, true};       \
    return &refusal;                                                                               \
  }

#define IQ_ORT_FALLIBLE(name, ...) REFUSAL(refuse_##name, #name)
#define IQ_ORT_INFALLIBLE(...)
#include "inferq_ort_entries.def"
#undef IQ_ORT_FALLIBLE
#undef IQ_ORT_INFALLIBLE

REFUSAL(refuse_newer_entry, "entries after version 24")
REFUSAL(refuse_compiling, "Compile API; create a session from the model itself")
REFUSAL(refuse_editing, "Model Editor API; create a session from a whole model")
REFUSAL(refuse_plugins, "API for execution providers")
REFUSAL(refuse_interop, "Interop API")
REFUSAL(refuse_packages, "Model Package API")
REFUSAL(refuse_training, "Training API")

// Bindings read the other tables as they start, whether or not the program uses them.
static struct {
  slot *compiling[SLOT_COUNT];
  slot *editing[SLOT_COUNT];
  slot *plugins[SLOT_COUNT];
  slot *interop[SLOT_COUNT];
  slot *packages[SLOT_COUNT];
  slot *training[SLOT_COUNT];
} others;

static const void *get_compile_api(void) {
  return others.compiling;
}

static const void *get_editor_api(void) {
  return others.editing;
}

static const void *get_provider_api(void) {
  return others.plugins;
}

static const void *get_interop_api(void) {
  return others.interop;
}

static const void *get_package_api(void) {
  return others.packages;
}

static const void *get_training_api(uint32_t version) {
  (void)version;
  return others.training;
}

static void fill_other_tables(iq_ort_api *api) {
  for (size_t i = 0; i < SLOT_COUNT; i++) {
    others.compiling[i] = (slot *)refuse_compiling;
    others.editing[i] = (slot *)refuse_editing;
    others.plugins[i] = (slot *)refuse_plugins;
    others.interop[i] = (slot *)refuse_interop;
    others.packages[i] = (slot *)refuse_packages;
    others.training[i] = (slot *)refuse_training;
  }
  api->GetCompileApi = get_compile_api;
  api->GetModelEditorApi = get_editor_api;
  api->GetEpApi = get_provider_api;
  api->GetInteropApi = get_interop_api;
  api->GetTrainingApi = get_training_api;
}

// Serves for a pointer, a number or no result.
static uintptr_t return_zero(void) {
  return 0;
}

static slot *const stubs[] = {
#define IQ_ORT_FALLIBLE(name, ...) (slot *)refuse_##name,
#define IQ_ORT_INFALLIBLE(...) (slot *)return_zero,
#include "inferq_ort_entries.def"
};

static const char *get_build_info(void) {
  return "inferq " IQ_VERSION;
}

static void fill_table(void) {
  for (size_t i = 0; i < SLOT_COUNT; i++) {
    table.slots[i] = i < IQ_ORT_COUNT_OF(stubs) ? stubs[i] : (slot *)refuse_newer_entry;
  }
  table.slots[GET_EXPERIMENTAL_FUNCTION] = (slot *)return_zero;
  table.slots[GET_MODEL_PACKAGE_API] = (slot *)get_package_api;
  table.api.GetBuildInfoString = get_build_info;
  fill_other_tables(&table.api);
  iq_ort_fill_status(&table.api);
  iq_ort_fill_pairs(&table.api);
  iq_ort_fill_environment(&table.api);
  iq_ort_fill_devices(&table.api);
  iq_ort_fill_arenas(&table.api);
  iq_ort_fill_options(&table.api);
  iq_ort_fill_overrides(&table.api);
  iq_ort_fill_run_options(&table.api);
  iq_ort_fill_memory(&table.api);
  iq_ort_fill_types(&table.api);
  iq_ort_fill_value(&table.api);
  iq_ort_fill_strings(&table.api);
  iq_ort_fill_containers(&table.api);
  iq_ort_fill_session(&table.api);
  iq_ort_fill_metadata(&table.api);
  iq_ort_fill_profile(&table.api);
  iq_ort_fill_run(&table.api);
  iq_ort_fill_binding(&table.api);
}

static const iq_ort_api *get_api(uint32_t version) {
  static iq_once once;
  if (version < 1 || version > NEWEST_VERSION) {
    // Few programs check for null, so this is all that explains their crash.
    fprintf(stderr, "inferq serves versions 1 to %d of ONNX Runtime's API, not %u\n",
            NEWEST_VERSION, version);
    return NULL;
  }
  iq_call_once(&once, fill_table);
  return &table.api;
}

static const char *get_version(void) {
  return IQ_ORT_VERSION;
}

IQ_API const iq_ort_api_base *OrtGetApiBase(void);
IQ_API iq_ort_status *OrtSessionOptionsAppendExecutionProvider_CPU(iq_ort_session_options *options,
                                                                   int use_arena);

const iq_ort_api_base *OrtGetApiBase(void) {
  static const iq_ort_api_base base = {get_api, get_version};
  return &base;
}

iq_ort_status *OrtSessionOptionsAppendExecutionProvider_CPU(iq_ort_session_options *options,
                                                            int use_arena) {
  (void)options, (void)use_arena;
  return NULL;
}
