#include "devices/provider/search.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/library.h"
#include "base/os/path.h"
#include "devices/provider/kinds.h"
#include "devices/wheels/packages.h"

static iq_status *find_given(const char *given, char *out_path) {
  iq_file_facts facts;
  if (!iq_path_facts(given, &facts)) {
    return iq_error(IQ_NOT_FOUND, "cannot open the library %s: %s", given, strerror(errno));
  }
  bool found = facts.kind == IQ_FOLDER ? iq_find_in_folder(given, IQ_ORT_LIBRARIES, out_path)
                                       : iq_make_absolute(given, out_path);
  return found ? NULL
               : iq_error(IQ_NOT_FOUND, "%s holds no " IQ_LIBRARY_FILE("onnxruntime"), given);
}

iq_status *iq_provider_find_library(const iq_spec *spec, char *out_path) {
  const char *given = spec->library ? spec->library : iq_environment_paths(IQ_ORT_LIBRARY_VARIABLE);
  if (given && *given) {
    IQ_TRY(find_given(given, out_path));
  } else if (!iq_packages_find((iq_package_places){.guesses = true},
                               "onnxruntime/capi/" IQ_ORT_LIBRARIES, out_path)) {
    snprintf(out_path, IQ_PATH_BYTES, IQ_ORT_LIBRARY);
  }
  for (; spec; spec = spec->next) {
    iq_provider_kind kind = iq_provider_kind_of(spec);
    IQ_TRY(iq_provider_check_installed(&kind, out_path));
  }
  return NULL;
}
