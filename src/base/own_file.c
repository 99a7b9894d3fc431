#include "base/own_file.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdlib.h>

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
