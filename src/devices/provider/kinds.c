#include "devices/provider/kinds.h"

#include <stdio.h>
#include <string.h>

#include "base/os/path.h"
#include "base/sizes.h"

static const iq_provider_kind kinds[] = {
    {"cpu", .is_on_host = true, .overlaps_runs = true},
    {"cuda", .wheel = "onnxruntime-gpu", .has_own_library = true, .overlaps_runs = true},
    {"tensorrt", .wheel = "onnxruntime-gpu", .has_own_library = true},
    {"openvino", "OpenVINO", "onnxruntime-openvino", .has_own_library = true},
    {"migraphx", "MIGraphX", "onnxruntime-migraphx", .has_own_library = true},
    {"dml", "DML", "onnxruntime-directml"},
    {"qnn", "QNN"},
    {"xnnpack", "XNNPACK", .is_on_host = true},
};

static iq_provider_kind kind_of_one(const iq_spec *spec) {
  iq_provider_kind kind = {spec->provider};
  for (size_t i = 0; i < IQ_COUNT_OF(kinds); i++) {
    kind = strcmp(kinds[i].name, spec->provider) == 0 ? kinds[i] : kind;
  }
  if (strcmp(kind.name, "openvino") == 0) {
    const char *type = iq_spec_setting(spec, "device_type");
    kind.is_on_host = !type || strcmp(type, "CPU") == 0;
  }
  return kind;
}

iq_provider_kind iq_provider_kind_of(const iq_spec *spec) {
  iq_provider_kind kind = kind_of_one(spec);
  while ((spec = spec->next)) {
    iq_provider_kind later = kind_of_one(spec);
    kind.is_on_host &= later.is_on_host;
    kind.overlaps_runs &= later.overlaps_runs;
  }
  return kind;
}

iq_status *iq_provider_missing(const iq_provider_kind *kind, const char *path) {
  return iq_error(IQ_NOT_FOUND, "the ONNX Runtime at %s was built without the provider %s%s%s",
                  path, kind->name, kind->wheel ? "; install " : "",
                  kind->wheel ? kind->wheel : "");
}

bool iq_provider_own_library(const iq_provider_kind *kind, const char *path, char *out_path) {
  const char *slash = strrchr(path, '/');
  return slash && kind->has_own_library &&
         snprintf(out_path, IQ_PATH_BYTES, "%.*s/" IQ_LIBRARY_FILE("onnxruntime_providers_%s"),
                  (int)(slash - path), path, kind->name) < IQ_PATH_BYTES;
}

iq_status *iq_provider_check_installed(const iq_provider_kind *kind, const char *path) {
  char own[IQ_PATH_BYTES];
  bool is_missing = iq_provider_own_library(kind, path, own) && !iq_path_exists(own);
  return is_missing ? iq_provider_missing(kind, path) : NULL;
}

iq_status *iq_provider_check_port(const char *name, iq_type type) {
  if (type > IQ_F8E5M2FNUZ || type == IQ_TEXT || iq_type_size(type) == 0) {
    return iq_error(
        IQ_UNSUPPORTED,
        "port \"%s\": providers take and give only tensors of numbers of a byte or more", name);
  }
  return NULL;
}
