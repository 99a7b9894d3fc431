#include "devices/wheels/packages.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/library.h"
#include "base/os/path.h"

#define IN_PREFIX IQ_PYTHON_PACKAGES "/"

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
  char folder[IQ_PATH_BYTES];
  return iq_path_resolve_folder(path, folder) &&
         snprintf(out_path, IQ_PATH_BYTES, "%s/%s", folder, iq_path_name(path)) < IQ_PATH_BYTES;
}

static bool look_in(const char *folder, size_t length, const char *below, const char *pattern,
                    char *out_path) {
  char whole[IQ_PATH_BYTES];
  char found[IQ_PATH_BYTES];
  snprintf(whole, sizeof whole, "%s%s", below, pattern);
  return iq_path_find(folder, length, whole, found) && iq_make_absolute(found, out_path);
}

bool iq_find_in_folder(const char *folder, const char *pattern, char *out_path) {
  return look_in(folder, strlen(folder), "", pattern, out_path);
}

bool iq_find_in_folders(const char *folders, const char *below, const char *pattern,
                        char *out_path) {
  while (folders && *folders) {
    size_t length = strcspn(folders, IQ_LIST_SEPARATOR);
    if (iq_path_is_absolute(folders) && look_in(folders, length, below, pattern, out_path)) {
      return true;
    }
    folders += length + (folders[length] != '\0');
  }
  return false;
}

bool iq_packages_find(iq_package_places places, const char *pattern, char *out_path) {
  if ((places.first && iq_find_in_folder(places.first, pattern, out_path)) ||
      iq_find_in_folders(iq_packages_path(), "", pattern, out_path)) {
    return true;
  }
  return places.guesses &&
         (iq_find_in_folders(iq_environment_paths("VIRTUAL_ENV"), IN_PREFIX, pattern, out_path) ||
          iq_find_in_folders(iq_environment_paths("PATH"), "../" IN_PREFIX, pattern, out_path) ||
          iq_find_in_folders(iq_environment_paths("HOME"), ".local/" IN_PREFIX, pattern, out_path));
}
