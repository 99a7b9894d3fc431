#include "devices/provider/search.h"

#include <errno.h>
#include <glob.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/sizes.h"
#include "devices/provider/kinds.h"

// Wheels have no unversioned name.
#define LIBRARY "libonnxruntime.so*"
#define IN_PACKAGES "onnxruntime/capi/" LIBRARY
#define IN_PREFIX "lib/python3*/*-packages/" IN_PACKAGES

// Older ones are kept, since a search may be reading them.
typedef struct package_path {
  struct package_path *older;
  char folders[];
} package_path;

static _Atomic(package_path *) newest;

iq_status *iq_provider_set_package_path(const char *folders) {
  package_path *current = atomic_load(&newest);
  if (current && strcmp(current->folders, folders) == 0) {
    return NULL;
  }
  size_t size = strlen(folders) + 1;
  package_path *path = malloc(sizeof *path + size);
  IQ_TRY_ALLOCATION(path);
  memcpy(path->folders, folders, size);
  path->older = atomic_exchange(&newest, path);
  return NULL;
}

// Only the folder is resolved, because providers are sought beside the name that was loaded.
static bool make_absolute(const char *path, char *out_path) {
  const char *slash = strrchr(path, '/');
  char folder[PATH_MAX];
  char resolved[PATH_MAX];
  snprintf(folder, sizeof folder, "%.*s.", slash ? (int)(slash - path) + 1 : 0, path);
  return realpath(folder, resolved) &&
         snprintf(out_path, PATH_MAX, "%s/%s", resolved, slash ? slash + 1 : path) < PATH_MAX;
}

static bool look_in(const char *folder, size_t length, const char *pattern, char *out_path) {
  char whole[2 * PATH_MAX + sizeof "/../" IN_PREFIX];
  char *end = whole;
  for (size_t i = 0; i < length && i < PATH_MAX; i++) {
    if (strchr("*?[\\", folder[i])) {
      *end++ = '\\';
    }
    *end++ = folder[i];
  }
  snprintf(end, sizeof whole - (size_t)(end - whole), "/%s", pattern);
  glob_t matches = {0};
  bool found = glob(whole, 0, NULL, &matches) == 0 && make_absolute(matches.gl_pathv[0], out_path);
  globfree(&matches);
  return found;
}

bool iq_provider_find_beside(const char *path, const char *pattern, char *out_path) {
  const char *slash = strrchr(path, '/');
  return slash && look_in(path, (size_t)(slash - path), pattern, out_path);
}

// Relative folders are passed over, so that the working directory never supplies code.
static bool look_in_each(const char *folders, const char *pattern, char *out_path) {
  while (folders && *folders) {
    size_t length = strcspn(folders, ":");
    if (folders[0] == '/' && look_in(folders, length, pattern, out_path)) {
      return true;
    }
    folders += length + (folders[length] == ':');
  }
  return false;
}

static iq_status *find_given(const char *given, char *out_path) {
  struct stat facts;
  if (stat(given, &facts) != 0) {
    return iq_error(IQ_NOT_FOUND, "cannot open the library %s: %s", given, strerror(errno));
  }
  bool found = S_ISDIR(facts.st_mode) ? look_in(given, strlen(given), LIBRARY, out_path)
                                      : make_absolute(given, out_path);
  return found ? NULL : iq_error(IQ_NOT_FOUND, "%s holds no libonnxruntime.so", given);
}

static void search(char *out_path) {
  const package_path *packages = atomic_load(&newest);
  const struct {
    const char *folders;
    const char *pattern;
  } places[] = {
      {packages ? packages->folders : NULL, IN_PACKAGES},
      {secure_getenv("VIRTUAL_ENV"), IN_PREFIX},
      {secure_getenv("PATH"), "../" IN_PREFIX},
      {secure_getenv("HOME"), ".local/" IN_PREFIX},
  };
  for (size_t i = 0; i < IQ_COUNT_OF(places); i++) {
    if (look_in_each(places[i].folders, places[i].pattern, out_path)) {
      return;
    }
  }
  snprintf(out_path, PATH_MAX, "libonnxruntime.so.1");
}

iq_status *iq_provider_find_library(const iq_spec *spec, char *out_path) {
  const char *given = spec->library ? spec->library : secure_getenv(IQ_ORT_LIBRARY_VARIABLE);
  if (given && *given) {
    IQ_TRY(find_given(given, out_path));
  } else {
    search(out_path);
  }
  iq_provider_kind kind = iq_provider_kind_of(spec);
  return iq_provider_check_installed(&kind, out_path);
}
