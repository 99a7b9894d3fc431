#include "base/os/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>

#include "base/os/path.h"

static char own_file[PATH_MAX];

// At once, because the name that it was loaded by may depend on the working directory.
__attribute__((constructor)) static void find_own_file(void) {
  Dl_info info;
  struct link_map *map = NULL;
  bool is_library = dladdr1(own_file, &info, (void **)&map, RTLD_DL_LINKMAP) && map->l_name[0];
  if (!realpath(is_library ? map->l_name : "/proc/self/exe", own_file)) {
    own_file[0] = '\0';
  }
}

const char *iq_own_file(void) {
  return own_file;
}

void *iq_dynamic_load(const char *path) {
  return dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
}

// The program may have loaded another copy, and the loader would never choose a second one.
void iq_dynamic_preload(const char *path) {
  if (!dlopen(iq_path_name(path), RTLD_LAZY | RTLD_NOLOAD)) {
    dlopen(path, RTLD_LAZY | RTLD_LOCAL);
  }
}

const char *iq_dynamic_error(void) {
  return dlerror();
}

void *iq_dynamic_symbol(void *library, const char *name) {
  return dlsym(library, name);
}

const char *iq_environment_paths(const char *name) {
  return secure_getenv(name);
}

void iq_environment_set(const char *name, const char *value) {
  setenv(name, value, true);
}
