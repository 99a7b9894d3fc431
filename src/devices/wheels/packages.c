#include "devices/wheels/packages.h"

#include <glob.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define IN_PREFIX "lib/python3*/*-packages/"

// Older ones are kept, since a search may be reading them.
typedef struct package_path {
  struct package_path *older;
  char folders[];
} package_path;

static _Atomic(package_path *) newest;

const char *iq_packages_path(void) {
  const package_path *path = atomic_load(&newest);
  return path ? path->folders : "";
}

iq_status *iq_packages_set_path(const char *folders) {
  if (strcmp(iq_packages_path(), folders) == 0) {
    return NULL;
  }
  size_t size = strlen(folders) + 1;
  package_path *path = malloc(sizeof *path + size);
  IQ_TRY_ALLOCATION(path);
  memcpy(path->folders, folders, size);
  path->older = atomic_exchange(&newest, path);
  return NULL;
}

bool iq_make_absolute(const char *path, char *out_path) {
  const char *slash = strrchr(path, '/');
  char folder[PATH_MAX];
  char resolved[PATH_MAX];
  snprintf(folder, sizeof folder, "%.*s.", slash ? (int)(slash - path) + 1 : 0, path);
  return realpath(folder, resolved) &&
         snprintf(out_path, PATH_MAX, "%s/%s", resolved, slash ? slash + 1 : path) < PATH_MAX;
}

static bool look_in(const char *folder, size_t length, const char *below, const char *pattern,
                    char *out_path) {
  char whole[3 * PATH_MAX];
  char *end = whole;
  for (size_t i = 0; i < length && i < PATH_MAX; i++) {
    if (strchr("*?[\\", folder[i])) {
      *end++ = '\\';
    }
    *end++ = folder[i];
  }
  snprintf(end, sizeof whole - (size_t)(end - whole), "/%s%s", below, pattern);
  glob_t matches = {0};
  bool found =
      glob(whole, 0, NULL, &matches) == 0 && iq_make_absolute(matches.gl_pathv[0], out_path);
  globfree(&matches);
  return found;
}

bool iq_find_in_folder(const char *folder, const char *pattern, char *out_path) {
  return look_in(folder, strlen(folder), "", pattern, out_path);
}

// Relative folders are passed over, so that the working directory never supplies code.
static bool look_in_each(const char *folders, const char *below, const char *pattern,
                         char *out_path) {
  while (folders && *folders) {
    size_t length = strcspn(folders, ":");
    if (folders[0] == '/' && look_in(folders, length, below, pattern, out_path)) {
      return true;
    }
    folders += length + (folders[length] == ':');
  }
  return false;
}

bool iq_packages_find(iq_package_places places, const char *pattern, char *out_path) {
  if ((places.first && iq_find_in_folder(places.first, pattern, out_path)) ||
      look_in_each(iq_packages_path(), "", pattern, out_path)) {
    return true;
  }
  return places.guesses &&
         (look_in_each(secure_getenv("VIRTUAL_ENV"), IN_PREFIX, pattern, out_path) ||
          look_in_each(secure_getenv("PATH"), "../" IN_PREFIX, pattern, out_path) ||
          look_in_each(secure_getenv("HOME"), ".local/" IN_PREFIX, pattern, out_path));
}
