#include "devices/provider/library.h"

#include <stdio.h>
#include <string.h>

#include "base/os/library.h"
#include "devices/provider/kinds.h"
#include "devices/wheels/nvidia.h"

enum {
  // Has every entry that is called, and is older than the first wheel with a library.
  API_VERSION = 16
};

// Those that were installed with ONNX Runtime's wheel come first.
static void load_wheels(const iq_spec *spec, const char *path) {
  for (; spec; spec = spec->next) {
    iq_provider_kind kind = iq_provider_kind_of(spec);
    char own[IQ_PATH_BYTES];
    if (iq_provider_own_library(&kind, path, own)) {
      char packages[IQ_PATH_BYTES + sizeof "/../.."];
      snprintf(packages, sizeof packages, "%.*s/../..", (int)(strrchr(own, '/') - own), own);
      iq_nvidia_load_wheels(own, (iq_package_places){packages});
      // On Windows, this provider's wheel leaves OpenVINO's library to OpenVINO's own.
      if (strcmp(kind.name, "openvino") == 0 &&
          iq_packages_find((iq_package_places){packages}, "openvino/libs/openvino.dll", own)) {
        iq_dynamic_preload(own);
      }
    }
  }
}

// Errors come back as statuses, so the log is not printed. But it may hold the only reason.
static _Thread_local char logged[512];

static void keep_log(void *context, int severity, const char *category, const char *log_id,
                     const char *location, const char *message) {
  (void)context, (void)severity, (void)category, (void)log_id, (void)location;
  snprintf(logged, sizeof logged, "%.*s", (int)strcspn(message, "\n"), message);
}

static iq_status *load(iq_library *library) {
  void *handle = iq_dynamic_load(library->path);
  if (!handle) {
    return iq_error(IQ_NOT_FOUND,
                    "cannot load ONNX Runtime (%s); install one of its wheels, or give its "
                    "library's path in " IQ_ORT_LIBRARY_VARIABLE,
                    iq_dynamic_error());
  }
  const iq_ort_api_base *(*get_base)(void) = NULL;
  *(void **)&get_base = iq_dynamic_symbol(handle, "OrtGetApiBase");
  if (!get_base) {
    return iq_error(IQ_NOT_FOUND, "%s is not ONNX Runtime's library", library->path);
  }
  const iq_ort_api_base *base = get_base();
  if (strstr(base->GetVersionString(), "+inferq")) {
    return iq_error(IQ_NOT_FOUND, "%s is inferq's stand-in, not ONNX Runtime itself",
                    library->path);
  }
  library->api = base->GetApi(API_VERSION);
  if (!library->api) {
    return iq_error(IQ_UNSUPPORTED, "%s is ONNX Runtime %s, but 1.%d or later is needed",
                    library->path, base->GetVersionString(), API_VERSION);
  }
  return NULL;
}

iq_status *iq_library_open(const iq_spec *spec, iq_library *library) {
  IQ_TRY(iq_provider_find_library(spec, library->path));
  load_wheels(spec, library->path);
  IQ_TRY(load(library));
  IQ_ORT_TRY(library, CreateEnvWithCustomLogger, keep_log, NULL, IQ_ORT_LOG_ERROR, "inferq",
             &library->environment);
  IQ_ORT_TRY(library, DisableTelemetryEvents, library->environment);
  return IQ_ORT_CALL(library, CreateCpuMemoryInfo, IQ_ORT_ALLOCATOR_DEVICE, IQ_ORT_MEMORY_DEFAULT,
                     &library->host_memory);
}

void iq_library_close(iq_library *library) {
  if (library->api) {
    library->api->ReleaseMemoryInfo(library->host_memory);
    library->api->ReleaseEnv(library->environment);
  }
}

static iq_code code_of(iq_ort_code code) {
  switch (code) {
  case IQ_ORT_INVALID_ARGUMENT:
    return IQ_INVALID_ARGUMENT;
  case IQ_ORT_NO_SUCH_FILE:
    return IQ_NOT_FOUND;
  case IQ_ORT_INVALID_PROTOBUF:
  case IQ_ORT_INVALID_GRAPH:
    return IQ_INVALID_MODEL;
  case IQ_ORT_NOT_IMPLEMENTED:
    return IQ_UNSUPPORTED;
  default:
    return IQ_SYSTEM_ERROR;
  }
}

iq_status *iq_library_status(const iq_library *library, iq_ort_status *status) {
  if (!status) {
    logged[0] = '\0';
    return NULL;
  }
  const char *message = library->api->GetErrorMessage(status);
  size_t length = strlen(message);
  while (length > 0 && strchr(" \n", message[length - 1])) {
    length--;
  }
  bool adds = !strstr(message, logged);
  iq_status *result = iq_error(code_of(library->api->GetErrorCode(status)), "%.*s%s%s", (int)length,
                               message, adds ? ": " : "", adds ? logged : "");
  logged[0] = '\0';
  library->api->ReleaseStatus(status);
  return result;
}
