#include "base/memory/workspace.h"

#include <string.h>

#include "base/memory/buffer.h"
#include "base/thread_record.h"

enum {
  LEAST_BYTES = 16 << 10,
  // Spare room in a workspace of more than this fraction of the memory limit could fail a request.
  CROWDING_FRACTION = 16,
};

struct iq_workspace {
  size_t capacity;
  _Alignas(IQ_ALIGNMENT) char bytes[];
};

static atomic_uint period;
static _Thread_local iq_workspace *in_use;

static void discard(iq_workspace *workspace) {
  if (workspace) {
    iq_buffer_discard(workspace, sizeof *workspace + workspace->capacity);
  }
}

static bool is_crowding(size_t capacity) {
  return capacity > iq_buffer_limit() / CROWDING_FRACTION;
}

static bool has_expired(const iq_thread_record *record) {
  unsigned needed = atomic_load_explicit(&record->workspace_needed, memory_order_relaxed);
  return atomic_load_explicit(&period, memory_order_relaxed) - needed >= IQ_WORKSPACE_SECONDS;
}

static void note_need(void) {
  iq_thread_record *record = iq_thread_record_own();
  if (record) {
    atomic_store_explicit(&record->workspace_needed,
                          atomic_load_explicit(&period, memory_order_relaxed),
                          memory_order_relaxed);
  }
}

iq_workspace *iq_workspace_enter(void) {
  iq_thread_record *record = iq_thread_record_own();
  iq_workspace *outer = in_use;
  in_use = record ? atomic_exchange(&record->workspace, NULL) : NULL;
  return outer;
}

void iq_workspace_leave(iq_workspace *outer) {
  iq_thread_record *record = iq_thread_record_own();
  // A busy thread is seldom caught between two runs, so it looks at the time itself.
  bool keeps = record && !IQ_BUFFER_IS_EXACT && !has_expired(record);
  discard(keeps ? atomic_exchange(&record->workspace, in_use) : in_use);
  in_use = outer;
}

// Pages that are never touched cost nothing, and slowly growing inputs then move it seldom.
static iq_workspace *create(size_t bytes) {
  if (bytes > PTRDIFF_MAX) {
    return NULL;
  }
  size_t roomy = bytes + bytes / 2 > LEAST_BYTES ? bytes + bytes / 2 : LEAST_BYTES;
  size_t capacity = IQ_BUFFER_IS_EXACT || is_crowding(roomy) ? bytes : roomy;
  iq_workspace *workspace = iq_buffer_allocate(sizeof *workspace + capacity);
  if (workspace) {
    workspace->capacity = capacity;
    note_need();
  }
  return workspace;
}

char *iq_workspace_reserve(size_t bytes, size_t kept_bytes) {
  iq_workspace *old = in_use;
  if (old && bytes <= old->capacity) {
    if (bytes >= old->capacity / 2 || old->capacity <= LEAST_BYTES) {
      note_need();
      return old->bytes;
    }
    if (kept_bytes > 0 || !is_crowding(old->capacity)) {
      return old->bytes;
    }
  }
  if (kept_bytes == 0) {
    discard(old);
    in_use = old = NULL;
  }
  iq_workspace *fresh = create(bytes);
  if (!fresh) {
    return NULL;
  }
  if (old) {
    memcpy(fresh->bytes, old->bytes, kept_bytes);
    discard(old);
  }
  in_use = fresh;
  return fresh->bytes;
}

static void sweep(bool everything) {
  for (iq_thread_record *record = iq_thread_record_newest(); record; record = record->older) {
    if (everything || has_expired(record)) {
      discard(atomic_exchange(&record->workspace, NULL));
    }
  }
}

void iq_workspaces_expire(void) {
  atomic_fetch_add(&period, 1);
  sweep(false);
}

void iq_workspaces_trim(void) {
  sweep(true);
}
