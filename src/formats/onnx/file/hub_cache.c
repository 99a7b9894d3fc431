#include "formats/onnx/file/hub_cache.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
  MOST_LINKS = 40, // as in the kernel
  HASH_DIGITS = 64,
  PREFIX_DIGITS = 2,
};

// What follows `start` in the text, or null. A null text stays null.
static const char *after(const char *text, const char *start) {
  return text && strncmp(text, start, strlen(start)) == 0 ? text + strlen(start) : NULL;
}

// Follows links one at a time, as far as the first name in a folder called "blobs".
static bool find_repository(const char *path, char *out_repository) {
  char current[PATH_MAX];
  snprintf(current, sizeof current, "%s", path);
  for (int links = 0; links < MOST_LINKS; links++) {
    char target[PATH_MAX] = "";
    bool is_link = readlink(current, target, sizeof target - 1) > 0;
    if (!realpath(dirname(current), out_repository)) {
      return false;
    }
    char *last = strrchr(out_repository, '/');
    if (strcmp(last, "/blobs") == 0) {
      *last = '\0';
      return true;
    }
    if (!is_link || snprintf(current, sizeof current, "%s/%s",
                             target[0] == '/' ? "" : out_repository, target) >= PATH_MAX) {
      return false;
    }
  }
  return false;
}

static bool is_own_blob(const char *repository, const char *real_path) {
  const char *name = after(after(real_path, repository), "/blobs/");
  return name && !strchr(name, '/');
}

static bool is_shared_blob(const char *repository, const char *real_path) {
  char cache[PATH_MAX];
  snprintf(cache, sizeof cache, "%s", repository);
  const char *root = dirname(cache);
  const char *prefix = after(after(real_path, root[1] ? root : ""), "/blobs/");
  if (!prefix || strlen(prefix) != PREFIX_DIGITS + 1 + HASH_DIGITS) {
    return false;
  }
  const char *hash = prefix + PREFIX_DIGITS + 1;
  return prefix[PREFIX_DIGITS] == '/' && strncmp(prefix, hash, PREFIX_DIGITS) == 0 &&
         strspn(hash, "0123456789abcdef") == HASH_DIGITS;
}

bool iq_hub_cache_holds(const char *folder, const char *model_path, const char *path) {
  char repository[PATH_MAX];
  char other[PATH_MAX];
  if (!find_repository(path, repository) || !realpath(path, other) ||
      !(is_own_blob(repository, other) || is_shared_blob(repository, other))) {
    return false;
  }
  return after(after(folder, repository), "/snapshots/") ||
         (model_path && find_repository(model_path, other) && strcmp(other, repository) == 0);
}
