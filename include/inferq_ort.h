// The binary interface of ONNX Runtime's C API, for code that implements it or calls it. Programs
// use ONNX Runtime's own headers; tests/relink/layout.cpp holds this declaration to them.
#ifndef INFERQ_ORT_H
#define INFERQ_ORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The key of the session's configuration entry that names the folder of external data.
#define IQ_ORT_EXTERNAL_DATA_ENTRY "session.model_external_initializers_file_folder_path"

typedef struct iq_ort_arena_options iq_ort_arena_options;
typedef struct iq_ort_binding iq_ort_binding;
typedef struct iq_ort_environment iq_ort_environment;
typedef struct iq_ort_ep_device iq_ort_ep_device; // a provider on one piece of hardware
typedef struct iq_ort_hardware iq_ort_hardware;
typedef struct iq_ort_memory_info iq_ort_memory_info;
typedef struct iq_ort_metadata iq_ort_metadata;
typedef struct iq_ort_pairs iq_ort_pairs; // of keys and values
typedef struct iq_ort_prepacked_weights iq_ort_prepacked_weights;
typedef struct iq_ort_provider_options iq_ort_provider_options; // CUDA's or TensorRT's
typedef struct iq_ort_run_options iq_ort_run_options;
typedef struct iq_ort_session iq_ort_session;
typedef struct iq_ort_session_options iq_ort_session_options;
typedef struct iq_ort_status iq_ort_status;
typedef struct iq_ort_tensor_info iq_ort_tensor_info;
typedef struct iq_ort_threading_options iq_ort_threading_options;
typedef struct iq_ort_type_info iq_ort_type_info;
typedef struct iq_ort_value iq_ort_value;

// A path: char on Linux, and wchar_t on Windows.
typedef void iq_ort_path;

// Never defined, so that no call can reach an entry whose parameters are not spelled out.
typedef struct iq_ort_unused iq_ort_unused;

typedef enum iq_ort_code {
  IQ_ORT_OK = 0,
  IQ_ORT_FAIL = 1,
  IQ_ORT_INVALID_ARGUMENT = 2,
  IQ_ORT_NO_SUCH_FILE = 3,
  IQ_ORT_INVALID_PROTOBUF = 7,
  IQ_ORT_NOT_IMPLEMENTED = 9,
  IQ_ORT_INVALID_GRAPH = 10,
  IQ_ORT_LOAD_CANCELLED = 12,
} iq_ort_code;

// Members of the other enumerations, which cross the interface as int. Element types are iq_type's.
enum {
  IQ_ORT_LOG_ERROR = 3,
  IQ_ORT_LOG_FATAL = 4,
  IQ_ORT_PARALLEL = 1,
  IQ_ORT_OPTIMIZE_LAYOUT = 3,
  IQ_ORT_OPTIMIZE_ALL = 99,
  IQ_ORT_COMPATIBILITY_NOT_APPLICABLE = 0,
  IQ_ORT_TYPE_TENSOR = 1,
  IQ_ORT_TYPE_SEQUENCE = 2,
  IQ_ORT_TYPE_MAP = 3,
  IQ_ORT_DEVICE_CPU = 0,
  IQ_ORT_ALLOCATOR_DEVICE = 0,
  IQ_ORT_ALLOCATOR_ARENA = 1,
  IQ_ORT_MEMORY_DEFAULT = 0,
};

typedef struct iq_ort_allocator iq_ort_allocator;

// A program may supply its own, which ends after `Info` if its `version` is old.
struct iq_ort_allocator {
  uint32_t version;
  void *(*Alloc)(iq_ort_allocator *allocator, size_t size);
  void (*Free)(iq_ort_allocator *allocator, void *memory);
  const iq_ort_memory_info *(*Info)(const iq_ort_allocator *allocator);
  void *(*Reserve)(iq_ort_allocator *allocator, size_t size);
  iq_ort_status *(*GetStats)(const iq_ort_allocator *allocator, iq_ort_pairs **out_statistics);
  void *(*AllocOnStream)(iq_ort_unused);
};

typedef void iq_ort_logger(void *context, int severity, const char *category, const char *log_id,
                           const char *location, const char *message);

typedef struct iq_ort_environment_options {
  uint32_t version;
  int32_t logging_severity_level;
  const char *log_id;
  iq_ort_logger *custom_logging_function;
  void *custom_logging_param;
  const iq_ort_threading_options *threading_options;
  const iq_ort_pairs *config_entries;
} iq_ort_environment_options;

// Chooses a session's devices.
typedef iq_ort_status *iq_ort_selector(iq_ort_unused);

// Takes ownership of the status, and of the outputs that the run allocated.
typedef void iq_ort_callback(void *user_data, iq_ort_value **outputs, size_t count,
                             iq_ort_status *status);

// A library's table may be shorter than this: ask only for the entries of the version it gave.
typedef struct iq_ort_api {
// NOLINTBEGIN(bugprone-macro-parentheses): these declare names
#define IQ_ORT_FALLIBLE(name, ...) iq_ort_status *(*name)(__VA_ARGS__);
#define IQ_ORT_INFALLIBLE(result, name, ...) result (*name)(__VA_ARGS__);
// NOLINTEND(bugprone-macro-parentheses)
#include "inferq_ort_entries.def"
#undef IQ_ORT_FALLIBLE
#undef IQ_ORT_INFALLIBLE
} iq_ort_api;

// What the exported function OrtGetApiBase returns.
typedef struct iq_ort_api_base {
  const iq_ort_api *(*GetApi)(uint32_t version); // null for a version newer than the library
  const char *(*GetVersionString)(void);
} iq_ort_api_base;

#endif
