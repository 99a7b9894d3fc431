// Files by their names. Each `out_path` has room for IQ_PATH_BYTES, and gets "/" for a separator.
#pragma once

#include <stdio.h>
#include <string.h>

#include "base/os/system.h"

// iq_stream_open takes this name on every system.
#define IQ_STANDARD_INPUT "/dev/stdin"

typedef enum iq_file_kind {
  IQ_REGULAR_FILE,
  IQ_FOLDER,
  IQ_SPECIAL_FILE
} iq_file_kind;

typedef struct iq_file_facts {
  iq_file_kind kind;
  uint64_t device; // these two tell it from every other file
  uint64_t number;
  uint64_t size;
  uint64_t written; // the time, in the system's own unit
} iq_file_facts;

static inline bool iq_is_one_file(const iq_file_facts *a, const iq_file_facts *b) {
  return a->device == b->device && a->number == b->number;
}

static inline bool iq_is_unchanged(const iq_file_facts *now, const iq_file_facts *before) {
  return iq_is_one_file(now, before) && now->size == before->size &&
         now->written == before->written;
}

// Follows links.
bool iq_path_facts(const char *path, iq_file_facts *out_facts);

static inline bool iq_path_exists(const char *path) {
  return iq_path_facts(path, &(iq_file_facts){0});
}

static inline bool iq_is_separator(char letter) {
  return letter && strchr(IQ_PATH_SEPARATORS, letter);
}

// The length of the drive or the network share with which a path starts.
size_t iq_path_drive_length(const char *path);

// What follows the path's folder.
static inline const char *iq_path_name(const char *path) {
  const char *name = path + iq_path_drive_length(path);
  for (const char *letter = name; *letter; letter++) {
    name = iq_is_separator(*letter) ? letter + 1 : name;
  }
  return name;
}

bool iq_path_is_absolute(const char *path);

// Whether the system reads one part of a path as the name of a file in its folder, and not as a
// drive, a stream or a device.
bool iq_name_is_ordinary(const char *name, size_t length);

// These two give an absolute path. Only the second follows links, and needs the file to exist.
bool iq_path_make_absolute(const char *path, char *out_path);
bool iq_path_resolve(const char *path, char *out_path);

// Resolves the folder in which a path's last part lies.
static inline bool iq_path_resolve_folder(const char *path, char *out_path) {
  char folder[IQ_PATH_BYTES];
  snprintf(folder, sizeof folder, "%.*s.", (int)(iq_path_name(path) - path), path);
  return iq_path_resolve(folder, out_path);
}

// What a symbolic link holds. False for any other file.
bool iq_path_read_link(const char *path, char *out_path);

// The first file in the folder that matches a relative path, in which Linux expands wildcards.
bool iq_path_find(const char *folder, size_t length, const char *pattern, char *out_path);

// Replaces a file that is there.
bool iq_path_rename(const char *path, const char *new_path);
bool iq_path_remove(const char *path);
bool iq_folder_create(const char *path);
bool iq_folder_list(const char *path, void (*take)(const char *name, void *context), void *context);

// As fopen with "r", "w" or "wx", for bytes, and not inherited by other programs.
FILE *iq_stream_open(const char *path, const char *mode);

// For other libraries' interfaces. Each result has room for IQ_PATH_BYTES of its characters.
bool iq_path_to_native(const char *path, iq_native_char *out_native);
bool iq_path_from_native(const iq_native_char *native, char *out_text);
