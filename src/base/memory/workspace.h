// The memory for a run's intermediate tensors. Each thread keeps its own from one run to the next,
// until it has been mostly unused for a few seconds or another thread is short of memory.
#pragma once

#include <stddef.h>

typedef struct iq_workspace iq_workspace;

// A run lies between these two, and hands the second what the first returned. Runs may nest.
iq_workspace *iq_workspace_enter(void);
void iq_workspace_leave(iq_workspace *outer);

// At least `bytes`, aligned to IQ_ALIGNMENT, with the first `kept_bytes` as they were at the run's
// last call. Null if memory is short.
char *iq_workspace_reserve(size_t bytes, size_t kept_bytes);

// Call this once a second. It frees the workspaces that are too large for all recent runs.
void iq_workspaces_expire(void);

// Frees all that are not in use.
void iq_workspaces_trim(void);

enum {
  IQ_WORKSPACE_SECONDS = 5
};
