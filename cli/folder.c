#include <errno.h>

#include "cli.h"

bool is_folder(const char *path) {
  iq_file_facts facts;
  return iq_path_facts(path, &facts) && facts.kind == IQ_FOLDER;
}

static bool is_array_name(const char *name) {
  const char *suffix = strrchr(name, '.');
  return suffix && strcasecmp(suffix, ".npy") == 0;
}

static int compare_paths(const void *left, const void *right) {
  return strverscmp(*(char *const *)left, *(char *const *)right);
}

typedef struct reader {
  const char *folder;
  listing *files;
} reader;

static void take_name(const char *name, void *context) {
  const char *folder = ((reader *)context)->folder;
  listing *files = ((reader *)context)->files;
  // Among hidden files are the ._NAME.npy that macOS leaves in archives.
  if (name[0] == '.') {
    return;
  }
  if (!is_array_name(name)) {
    files->others++;
    return;
  }
  files->paths = grow(files->paths, files->count, sizeof *files->paths);
  files->paths[files->count++] =
      format_text("%s%s%s", folder, *iq_path_name(folder) ? "/" : "", name);
}

listing list_folder(const char *folder) {
  listing files = {0};
  if (!iq_folder_list(folder, take_name, &(reader){folder, &files})) {
    fail(EXIT_FAILURE, "%s: cannot read the folder: %s", folder, strerror(errno));
  }
  if (files.count == 0) {
    fail(EXIT_FAILURE, "%s: the folder has no .npy files%s", folder,
         files.others ? "; folders within it are not searched, and numpy.save writes such files"
                      : "");
  }
  qsort(files.paths, files.count, sizeof *files.paths, compare_paths);
  return files;
}

void make_folders(const char *path) {
  for (const char *end = path + iq_path_drive_length(path); *end;) {
    end += 1 + strcspn(end + 1, IQ_PATH_SEPARATORS);
    char *part = format_text("%.*s", (int)(end - path), path);
    int error = iq_folder_create(part) ? 0 : errno;
    if (error && !is_folder(part)) {
      fail(EXIT_FAILURE, "%s: cannot make the folder: %s", part,
           error == EEXIST ? "a file has that name" : strerror(error));
    }
    free(part);
  }
}
