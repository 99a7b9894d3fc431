#include "base/os/path.h"

#include <dirent.h>
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/os/linux/facts.h"

_Static_assert(IQ_PATH_BYTES >= PATH_MAX, "realpath needs this much");

static bool join(const char *first, const char *second, char *out_path) {
  bool fits =
      snprintf(out_path, IQ_PATH_BYTES, "%s%s%s", first, *first ? "/" : "", second) < IQ_PATH_BYTES;
  errno = fits ? errno : ENAMETOOLONG;
  return fits;
}

bool iq_path_facts(const char *path, iq_file_facts *out_facts) {
  struct stat found = {0};
  bool is_there = stat(path, &found) == 0;
  *out_facts = iq_facts_from(&found);
  return is_there;
}

size_t iq_path_drive_length(const char *path) {
  (void)path;
  return 0;
}

bool iq_path_is_absolute(const char *path) {
  return path[0] == '/';
}

bool iq_name_is_ordinary(const char *name, size_t length) {
  (void)name, (void)length;
  return true;
}

bool iq_path_make_absolute(const char *path, char *out_path) {
  char folder[PATH_MAX] = "";
  return (path[0] == '/' || getcwd(folder, sizeof folder)) && join(folder, path, out_path);
}

bool iq_path_resolve(const char *path, char *out_path) {
  return realpath(path, out_path) != NULL;
}

bool iq_path_read_link(const char *path, char *out_path) {
  ssize_t length = readlink(path, out_path, IQ_PATH_BYTES - 1);
  out_path[length > 0 ? length : 0] = '\0';
  return length > 0;
}

bool iq_path_find(const char *folder, size_t length, const char *pattern, char *out_path) {
  char whole[3 * PATH_MAX];
  char *end = whole;
  for (size_t i = 0; i < length && i < PATH_MAX; i++) {
    if (strchr("*?[\\", folder[i])) {
      *end++ = '\\';
    }
    *end++ = folder[i];
  }
  snprintf(end, sizeof whole - (size_t)(end - whole), "/%s", pattern);
  glob_t matches = {0};
  bool found = glob(whole, 0, NULL, &matches) == 0 && join("", matches.gl_pathv[0], out_path);
  globfree(&matches);
  return found;
}

bool iq_path_rename(const char *path, const char *new_path) {
  return rename(path, new_path) == 0;
}

bool iq_path_remove(const char *path) {
  return unlink(path) == 0;
}

bool iq_folder_create(const char *path) {
  return mkdir(path, 0777) == 0;
}

bool iq_folder_list(const char *path, void (*take)(const char *name, void *context),
                    void *context) {
  DIR *stream = opendir(path);
  if (!stream) {
    return false;
  }
  for (const struct dirent *entry; (errno = 0, entry = readdir(stream));) {
    take(entry->d_name, context);
  }
  int error = errno;
  closedir(stream);
  errno = error;
  return !error;
}

FILE *iq_stream_open(const char *path, const char *mode) {
  return fopen(path, mode[0] == 'r' ? "re" : mode[1] ? "wxe" : "we");
}

bool iq_path_to_native(const char *path, iq_native_char *out_native) {
  return join("", path, out_native);
}

bool iq_path_from_native(const iq_native_char *native, char *out_text) {
  return join("", native, out_text);
}
