#include "formats/onnx/file/hub_cache.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/path.h"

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
  char current[IQ_PATH_BYTES];
  snprintf(current, sizeof current, "%s", path);
  for (int links = 0; links < MOST_LINKS; links++) {
    char target[IQ_PATH_BYTES] = "";
    bool is_link = iq_path_read_link(current, target);
    if (!iq_path_resolve_folder(current, out_repository)) {
      return false;
    }
    char *last = strrchr(out_repository, '/');
    if (last && strcmp(last, "/blobs") == 0) {
      *last = '\0';
      return true;
    }
    const bool is_whole = iq_path_is_absolute(target);
    if (!is_link || snprintf(current, sizeof current, "%s%s%s", is_whole ? "" : out_repository,
                             is_whole ? "" : "/", target) >= IQ_PATH_BYTES) {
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
  char cache[IQ_PATH_BYTES];
  snprintf(cache, sizeof cache, "%.*s", (int)(iq_path_name(repository) - repository), repository);
  const char *prefix = after(after(real_path, cache), "blobs/");
  if (!prefix || strlen(prefix) != PREFIX_DIGITS + 1 + HASH_DIGITS) {
    return false;
  }
  const char *hash = prefix + PREFIX_DIGITS + 1;
  return prefix[PREFIX_DIGITS] == '/' && strncmp(prefix, hash, PREFIX_DIGITS) == 0 &&
         strspn(hash, "0123456789abcdef") == HASH_DIGITS;
}

bool iq_hub_cache_holds(const char *folder, const char *model_path, const char *path) {
  char repository[IQ_PATH_BYTES];
  char other[IQ_PATH_BYTES];
  if (!find_repository(path, repository) || !iq_path_resolve(path, other) ||
      !(is_own_blob(repository, other) || is_shared_blob(repository, other))) {
    return false;
  }
  return after(after(folder, repository), "/snapshots/") ||
         (model_path && find_repository(model_path, other) && strcmp(other, repository) == 0);
}
