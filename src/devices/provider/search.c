#include "devices/provider/search.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "devices/provider/kinds.h"
#include "devices/wheels/packages.h"

// Wheels have no unversioned name.
#define LIBRARY "libonnxruntime.so*"

static iq_status *find_given(const char *given, char *out_path) {
  struct stat facts;
  if (stat(given, &facts) != 0) {
    return iq_error(IQ_NOT_FOUND, "cannot open the library %s: %s", given, strerror(errno));
  }
  bool found = S_ISDIR(facts.st_mode) ? iq_find_in_folder(given, LIBRARY, out_path)
                                      : iq_make_absolute(given, out_path);
  return found ? NULL : iq_error(IQ_NOT_FOUND, "%s holds no libonnxruntime.so", given);
}

iq_status *iq_provider_find_library(const iq_spec *spec, char *out_path) {
  const char *given = spec->library ? spec->library : secure_getenv(IQ_ORT_LIBRARY_VARIABLE);
  if (given && *given) {
    IQ_TRY(find_given(given, out_path));
  } else if (!iq_packages_find((iq_package_places){.guesses = true}, "onnxruntime/capi/" LIBRARY,
                               out_path)) {
    snprintf(out_path, PATH_MAX, "libonnxruntime.so.1");
  }
  for (; spec; spec = spec->next) {
    iq_provider_kind kind = iq_provider_kind_of(spec);
    IQ_TRY(iq_provider_check_installed(&kind, out_path));
  }
  return NULL;
}
