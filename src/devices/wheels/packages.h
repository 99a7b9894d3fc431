// Finds files that Python's wheels have installed.
#pragma once

#include "base/status.h"

// As iq_device_set_package_path. The text that is read back lasts as long as the process.
iq_status *iq_packages_set_path(const char *folders);
const char *iq_packages_path(void);

// Where to look, besides the folders of that path.
typedef struct iq_package_places {
  const char *first; // a folder of packages that comes before them; may be null
  bool guesses;      // after them: in VIRTUAL_ENV, beside each folder of PATH, and in ~/.local
} iq_package_places;

// Each of these fills IQ_PATH_BYTES bytes with an absolute path, if it succeeds. The first two take
// the first match of a glob pattern.
bool iq_packages_find(iq_package_places places, const char *pattern, char *out_path);
bool iq_find_in_folder(const char *folder, const char *pattern, char *out_path);

// In a list such as PATH, which may be null. Relative folders are passed over, so that the working
// directory never supplies code.
bool iq_find_in_folders(const char *folders, const char *below, const char *pattern,
                        char *out_path);

// Only the folder is resolved, because libraries seek others beside the name that was loaded.
bool iq_make_absolute(const char *path, char *out_path);
