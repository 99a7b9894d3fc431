#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>

#include "cli.h"

bool is_folder(const char *path) {
  struct stat facts;
  return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

static bool is_array_name(const char *name) {
  const char *suffix = strrchr(name, '.');
  return suffix && strcasecmp(suffix, ".npy") == 0;
}

static int compare_paths(const void *left, const void *right) {
  return strverscmp(*(char *const *)left, *(char *const *)right);
}

listing list_folder(const char *folder) {
  listing files = {0};
  const char *slash = *folder && folder[strlen(folder) - 1] == '/' ? "" : "/";
  DIR *stream = opendir(folder);
  for (const struct dirent *entry; stream && (errno = 0, entry = readdir(stream));) {
    // Among hidden files are the ._NAME.npy that macOS leaves in archives.
    if (entry->d_name[0] == '.') {
      continue;
    }
    if (!is_array_name(entry->d_name)) {
      files.others++;
      continue;
    }
    files.paths = grow(files.paths, files.count, sizeof *files.paths);
    files.paths[files.count++] = format_text("%s%s%s", folder, slash, entry->d_name);
  }
  if (!stream || errno) {
    fail(EXIT_FAILURE, "%s: cannot read the folder: %s", folder, strerror(errno));
  }
  closedir(stream);
  if (files.count == 0) {
    fail(EXIT_FAILURE, "%s: the folder has no .npy files%s", folder,
         files.others ? "; folders within it are not searched, and numpy.save writes such files"
                      : "");
  }
  qsort(files.paths, files.count, sizeof *files.paths, compare_paths);
  return files;
}

void make_folders(const char *path) {
  for (const char *end = path; *end;) {
    end = strchrnul(end + 1, '/');
    char *part = format_text("%.*s", (int)(end - path), path);
    int error = mkdir(part, 0777) == 0 ? 0 : errno;
    if (error && !is_folder(part)) {
      fail(EXIT_FAILURE, "%s: cannot make the folder: %s", part,
           error == EEXIST ? "a file has that name" : strerror(error));
    }
    free(part);
  }
}
