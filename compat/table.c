// The exported functions, and the stubs in every position that no other file fills.
#include <pthread.h>
#include <stdio.h>

#include "compat.h"

// Clients compare this with the release they were built for, and refuse an older one.
#define VERSION "1.32.0+inferq." IQ_VERSION

enum {
  // The table has grown by about twenty entries a version. Programs copy it whole, so it must be as
  // long as the newest header that is accepted says.
  NEWEST_VERSION = 48,
  SLOT_COUNT = 1024,
};

typedef void slot(void);

static union {
  iq_ort_api api;
  slot *slots[SLOT_COUNT];
} table;

static iq_ort_status *not_implemented(const char *name) {
  return iq_ort_error(IQ_ORT_NOT_IMPLEMENTED, "inferq does not implement ONNX Runtime's %s", name);
}

// Stubs ignore their arguments, which every calling convention in use allows.
#define IQ_ORT_FALLIBLE(name, ...)                                                                 \
  static iq_ort_status *refuse_##name(void) {                                                      \
    return not_implemented(#name);                                                                 \
  }
#define IQ_ORT_INFALLIBLE(...)
#include "inferq_ort_entries.def"
#undef IQ_ORT_FALLIBLE
#undef IQ_ORT_INFALLIBLE

static iq_ort_status *refuse_newer_entry(void) {
  return not_implemented("entries after version 24");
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
    table.slots[i] = i < sizeof stubs / sizeof *stubs ? stubs[i] : (slot *)refuse_newer_entry;
  }
  table.api.GetBuildInfoString = get_build_info;
  iq_ort_fill_status(&table.api);
  iq_ort_fill_environment(&table.api);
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
  iq_ort_fill_run(&table.api);
  iq_ort_fill_binding(&table.api);
}

static const iq_ort_api *get_api(uint32_t version) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (version < 1 || version > NEWEST_VERSION) {
    // Few programs check for null, so this is all that explains their crash.
    fprintf(stderr, "inferq serves versions 1 to %d of ONNX Runtime's API, not %u\n",
            NEWEST_VERSION, version);
    return NULL;
  }
  pthread_once(&once, fill_table);
  return &table.api;
}

static const char *get_version(void) {
  return VERSION;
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
