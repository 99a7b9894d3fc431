// Read-only views of files and of callers' memory. Any thread may call these.
#pragma once

#include "base/os/path.h"
#include "base/status.h"

// Borrowed bytes. `data` is null only where the bytes are absent, which differs from empty.
typedef struct iq_bytes {
  const uint8_t *data;
  size_t size;
} iq_bytes;

// A zeroed file is closed. A caller's memory is a file that is not mapped.
typedef struct iq_file {
  iq_bytes bytes;
  bool is_mapped;
  uint64_t stamp; // a hash of its identity, size and time of writing; 0 for a caller's memory
} iq_file;

// Maps a regular file. Errors do not repeat the path.
iq_status *iq_file_open(const char *path, iq_file *out_file);
iq_status *iq_file_map(iq_handle handle, const iq_file_facts *facts, iq_file *out_file);
void iq_file_close(iq_file *file);

// Copies a part of the file and drops its pages, so that the bytes are in memory once and not
// twice. The part stays readable.
void iq_file_copy(const iq_file *file, iq_bytes part, void *destination);

bool iq_bytes_equal(iq_bytes bytes, const char *string);
