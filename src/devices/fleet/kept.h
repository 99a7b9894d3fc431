// A model's source, kept so that it can be loaded again: by a new helper, or into another session.
#pragma once

#include "base/file.h"
#include "base/os/path.h"

// Holds no pointers, so that it can cross to a helper.
typedef struct iq_kept_file {
  iq_handle handle;         // may be none
  iq_file_facts facts;      // as they were at first
  char path[IQ_PATH_BYTES]; // absolute; empty for a copy of bytes
} iq_kept_file;

typedef struct iq_kept_source {
  iq_kept_file model;
  iq_kept_file weights;
} iq_kept_source;

// The caller closes it even after a failure.
iq_status *iq_source_keep(const iq_source *source, iq_kept_source *out_kept);
void iq_kept_source_close(iq_kept_source *kept);

typedef struct iq_reopened_source {
  iq_source source;
  iq_file model;
  iq_file weights;
} iq_reopened_source;

// Gives the paths while they lead to the same files, and otherwise the bytes of the files that were
// opened. Fails if those have been written to. The caller closes it even after a failure.
iq_status *iq_kept_source_reopen(const iq_kept_source *kept, iq_reopened_source *out_reopened);
void iq_reopened_source_close(iq_reopened_source *reopened);
