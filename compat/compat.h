// ONNX Runtime's C API on inferq's engine. Each file fills its part of the table.
#pragma once

#include <stdatomic.h>

#include "base/os/path.h"
#include "inferq.h"
#include "inferq_ort.h"

#define IQ_ORT_TRY(call)                                                                           \
  do {                                                                                             \
    iq_ort_status *tried_status = (call);                                                          \
    if (tried_status) {                                                                            \
      return tried_status;                                                                         \
    }                                                                                              \
  } while (0)

#define IQ_ORT_COUNT_OF(array) (sizeof(array) / sizeof *(array))

// The one provider, and the release of ONNX Runtime that the library claims to be. Clients compare
// that with the release they were built for, and refuse an older one.
#define IQ_ORT_PROVIDER "CPUExecutionProvider"
#define IQ_ORT_VERSION "1.32.0+inferq." IQ_VERSION

// ---- status.c ----

struct iq_ort_status {
  iq_ort_code code;
  char *message;
  bool is_static; // then releasing it does nothing
};

void iq_ort_fill_status(iq_ort_api *api);
iq_ort_status *iq_ort_error(iq_ort_code code, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

void iq_ort_status_release(iq_ort_status *status);

extern iq_ort_status iq_ort_memory_error;

static inline iq_ort_status *iq_ort_out_of_memory(void) {
  return &iq_ort_memory_error;
}

// Null for null. The first leaves the engine's status to its owner, and the second frees it.
iq_ort_status *iq_ort_translate(const iq_status *status);
iq_ort_status *iq_ort_check(iq_status *status);

// ---- entries.c ----

// Text by key, in a list that is null when empty.
typedef struct iq_ort_entries iq_ort_entries;

iq_ort_status *iq_ort_entries_set(iq_ort_entries **entries, const char *key, const char *text);
iq_ort_status *iq_ort_entries_copy(const iq_ort_entries *entries, iq_ort_entries **out_copy);
const char *iq_ort_entries_find(const iq_ort_entries *entries, const char *key); // or null
const char *iq_ort_entries_find_any_case(const iq_ort_entries *entries, const char *key);
void iq_ort_entries_remove(iq_ort_entries **entries, const char *key);
void iq_ort_entries_free(iq_ort_entries *entries);

// Returns the count. The arrays have room for it, or are both null.
size_t iq_ort_entries_list(const iq_ort_entries *entries, const char **keys, const char **texts);

// ---- pairs.c ----

struct iq_ort_pairs {
  const char **keys;
  const char **texts;
  size_t count;
  iq_ort_entries *entries; // which own the strings; null in a constant
};

void iq_ort_fill_pairs(iq_ort_api *api);
iq_ort_status *iq_ort_pairs_create(const iq_ort_entries *entries, iq_ort_pairs **out_pairs);

// ---- environment.c, devices.c and arenas.c ----

struct iq_ort_environment {
  int threads;                                  // for sessions without threads of their own
  _Atomic(iq_ort_allocator *) shared_allocator; // only kept for reading back
};

void iq_ort_fill_environment(iq_ort_api *api);
void iq_ort_fill_devices(iq_ort_api *api);
void iq_ort_fill_arenas(iq_ort_api *api);

// ---- options.c and run_options.c ----

// The dynamic sizes that a program has fixed, in decimal.
typedef struct iq_ort_overrides {
  iq_ort_entries *by_name;
  iq_ort_entries *by_denotation;
} iq_ort_overrides;

struct iq_ort_session_options {
  int threads;
  bool uses_global_threads;
  int severity;
  atomic_bool is_cancelled; // by any thread, during a load
  char *profile_prefix;     // null without profiling
  char *optimized_path;     // or null
  iq_ort_entries *configuration;
  iq_ort_overrides fixed_sizes;
};

struct iq_ort_run_options {
  iq_token *token;
  int severity;
  int verbosity;
  char *tag;
  iq_ort_entries *configuration;
};

void iq_ort_fill_options(iq_ort_api *api);
void iq_ort_fill_run_options(iq_ort_api *api);

// ---- overrides.c ----

void iq_ort_fill_overrides(iq_ort_api *api);

// The caller frees the copy even after a failure.
iq_ort_status *iq_ort_overrides_copy(const iq_ort_overrides *overrides, iq_ort_overrides *out_copy);
void iq_ort_overrides_free(iq_ort_overrides *overrides);

// A size that is fixed by its denotation in an input is then fixed wherever it has the same name.
iq_ort_status *iq_ort_overrides_spread(iq_ort_overrides *overrides, const iq_graph *signature);

// The model's own size, or the program's, or -1.
int64_t iq_ort_overrides_size(const iq_ort_overrides *overrides, const iq_port *port, int axis);

// ---- memory.c ----

// Always of main memory.
struct iq_ort_memory_info {
  int allocator_type;
  int id;
  int memory_type;
};

void iq_ort_fill_memory(iq_ort_api *api);

extern const iq_ort_memory_info iq_ort_heap_info;
extern iq_ort_allocator iq_ort_heap;

// Gives null for no bytes.
iq_ort_status *iq_ort_allocate(iq_ort_allocator *allocator, size_t size, void **out_memory);
iq_ort_status *iq_ort_copy_text(iq_ort_allocator *allocator, const char *text, char **out_copy);

// Puts a copy in place of a text on the heap. Null clears it, and a failure leaves it.
iq_ort_status *iq_ort_replace_text(char **kept, const char *text);

// ---- types.c ----

void iq_ort_fill_types(iq_ort_api *api);
int iq_ort_kind(int type); // a tensor, a sequence or a map

// Refuses optionals, and the types that ONNX Runtime packs several to a byte.
iq_ort_status *iq_ort_check_type(int type);
iq_ort_status *iq_ort_check_tensor(const iq_ort_value *value);
iq_ort_status *iq_ort_describe_port(const iq_port *port, const iq_ort_overrides *fixed_sizes,
                                    iq_ort_type_info **out_info);

// ---- value.c, strings.c and containers.c ----

// Its data belongs to `tensor` or `allocator`, or else to the program. Strings, sequences and maps
// always have a `tensor`.
struct iq_ort_value {
  atomic_size_t references;
  iq_tensor *tensor;
  iq_ort_allocator *allocator;
  iq_ort_memory_info memory;
  void *data;
  size_t bytes;
  iq_type type;
  size_t rank;
  int64_t dims[];
};

void iq_ort_fill_value(iq_ort_api *api);
void iq_ort_fill_strings(iq_ort_api *api);
void iq_ort_fill_containers(iq_ort_api *api);

// Takes over the caller's reference, even on failure.
iq_ort_status *iq_ort_value_take(iq_tensor *tensor, iq_ort_value **out_value);
iq_ort_value *iq_ort_value_retain(const iq_ort_value *value);
void iq_ort_value_release(iq_ort_value *value);
iq_input iq_ort_value_as_input(const iq_ort_value *value, const char *name);

// The copy shares the tensors that the source holds, which nothing changes.
iq_ort_status *iq_ort_copy_tensor(const iq_input *source, iq_tensor **out_copy);

// These two are for a value whose type holds tensors.
static inline iq_tensor **iq_ort_value_items(const iq_ort_value *value) {
  return value->data;
}

static inline size_t iq_ort_value_item_count(const iq_ort_value *value) {
  return value->bytes / sizeof(iq_tensor *);
}

// The type of the values of a map, or of a sequence's first map. The engine's are always f32.
iq_type iq_ort_map_value_type(const iq_ort_value *value);

// ---- profile.c ----

// A session's trace file. Any thread may use it, and a null one records nothing.
typedef struct iq_ort_profile iq_ort_profile;

void iq_ort_fill_profile(iq_ort_api *api);

// Without a prefix, gives null.
iq_ort_status *iq_ort_profile_start(const char *prefix, iq_ort_profile **out_profile);
void iq_ort_profile_record_load(iq_ort_profile *profile);
void iq_ort_profile_record_run(iq_ort_profile *profile, iq_model *model, const iq_job *job);
void iq_ort_profile_release(iq_ort_profile *profile); // completes the file

// ---- optimized.c ----

iq_ort_status *iq_ort_save_model(const iq_source *source, const iq_ort_session_options *options);

// ---- session.c, metadata.c, run.c and binding.c ----

struct iq_ort_session {
  iq_model *model;
  iq_queue *queue;
  _Atomic(iq_queue *) refusals; // see run.c; null until it is needed
  iq_ort_profile *profile;
  iq_ort_overrides fixed_sizes;
};

void iq_ort_fill_session(iq_ort_api *api);
void iq_ort_fill_metadata(iq_ort_api *api);
void iq_ort_fill_run(iq_ort_api *api);
void iq_ort_fill_binding(iq_ort_api *api);

// Fills each output in place, or creates it where it is null. A failure creates none.
iq_ort_status *iq_ort_run(iq_ort_session *session, const iq_ort_run_options *options,
                          const char *const *input_names, const iq_ort_value *const *inputs,
                          size_t input_count, const char *const *output_names, size_t output_count,
                          iq_ort_value **outputs);

// Fills IQ_PATH_BYTES with the path in UTF-8, or with nothing if it is null.
iq_ort_status *iq_ort_read_path(const iq_ort_path *path, char *out_text);
