#include "devices/wheels/nvidia.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/library.h"
#include "base/sizes.h"

enum {
  // From this version on, the toolkit's wheels share the folder nvidia/cu13, or its successor.
  FIRST_IN_ONE_FOLDER = 13,
  NAME_BYTES = 255,
};

typedef struct nvidia_library {
  const char *stem;
  const char *folder; // before FIRST_IN_ONE_FOLDER, or in every version if it has a record
  // The start of its wheel's record, up to CUDA's version, which nothing else in that folder tells.
  const char *record;
  // It may be opened by name, and not be listed, by a library that needs one with this prefix.
  const char *companion;
  bool shares_version; // with that one
} nvidia_library;

// Each comes after those that it needs.
static const nvidia_library libraries[] = {
    {"libcudart.so.", "nvidia/cuda_runtime/lib"},
    {"libnvJitLink.so.", "nvidia/nvjitlink/lib", NULL, "libcudart.so.", true},
    {"libnvrtc.so.", "nvidia/cuda_nvrtc/lib", NULL, "libcublas", true},
    {"libcublasLt.so.", "nvidia/cublas/lib"},
    {"libcublas.so.", "nvidia/cublas/lib"},
    {"libcufft.so.", "nvidia/cufft/lib", NULL, "libcudart.so."},
    {"libcurand.so.", "nvidia/curand/lib"},
    {"libcudnn.so.", "nvidia/cudnn/lib", "nvidia_cudnn_cu", "libcudart.so."},
    {"libnvinfer.so.", "tensorrt_libs", "tensorrt_cu"},
    {"libnvinfer_plugin.so.", "tensorrt_libs", "tensorrt_cu", "libnvinfer.so.", true},
    {"libnvonnxparser.so.", "tensorrt_libs", "tensorrt_cu"},
};

static int major_version(const char *name) {
  const char *suffix = name ? strstr(name, ".so.") : NULL;
  return suffix ? (uint16_t)strtol(suffix + strlen(".so."), NULL, 10) : 0;
}

int iq_nvidia_version_needed(iq_bytes library) {
  return major_version(iq_dynamic_needed(library.data, library.size, "libcublas"));
}

// Fills NAME_BYTES bytes with a pattern for the file's name. False if `user` has no use for it.
static bool name_file(const nvidia_library *library, iq_bytes user, char *out_name) {
  const char *needed = iq_dynamic_needed(user.data, user.size, library->stem);
  const char *companion =
      library->companion ? iq_dynamic_needed(user.data, user.size, library->companion) : NULL;
  if (needed) {
    snprintf(out_name, NAME_BYTES, "%s", needed);
  } else if (library->shares_version) {
    snprintf(out_name, NAME_BYTES, "%s%d*", library->stem, major_version(companion));
  } else {
    snprintf(out_name, NAME_BYTES, "%s*", library->stem);
  }
  return needed || companion;
}

// The name is not enough: cuRAND, cuDNN and TensorRT have the same one for CUDA 12 and 13.
static bool find(const nvidia_library *library, const char *name, int version,
                 iq_package_places places, char *out_path) {
  char pattern[2 * NAME_BYTES];
  if (library->record) {
    snprintf(pattern, sizeof pattern, "%s%d[-_]*.dist-info/../%s/%s", library->record, version,
             library->folder, name);
  } else if (version >= FIRST_IN_ONE_FOLDER) {
    snprintf(pattern, sizeof pattern, "nvidia/cu%d/lib/%s", version, name);
  } else {
    snprintf(pattern, sizeof pattern, "%s/%s", library->folder, name);
  }
  return iq_packages_find(places, pattern, out_path);
}

void iq_nvidia_load_wheels(const char *path, iq_package_places places) {
  iq_file user = {0};
  iq_status_free(iq_file_open(path, &user));
  int version = iq_nvidia_version_needed(user.bytes);
  for (size_t i = 0; version && i < IQ_COUNT_OF(libraries); i++) {
    char name[NAME_BYTES];
    char found[IQ_PATH_BYTES];
    if (name_file(&libraries[i], user.bytes, name) &&
        find(&libraries[i], name, version, places, found)) {
      iq_dynamic_preload(found);
    }
  }
  iq_file_close(&user);
}
