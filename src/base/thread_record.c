#include "base/thread_record.h"

#include <stdlib.h>

#include "base/os/memory.h"
#include "base/os/thread.h"

static _Atomic(iq_thread_record *) newest;
static _Thread_local iq_thread_record *own;
static unsigned ending_key;

void iq_thread_record_publish(iq_thread_record *record, struct iq_activity *activity) {
  for (;; iq_thread_yield()) {
    struct iq_activity *found = atomic_load_explicit(&record->activity, memory_order_relaxed);
    if (found != iq_thread_record_inspected(record) &&
        atomic_compare_exchange_strong(&record->activity, &found, activity)) {
      return;
    }
  }
}

// A thread may end in the middle of a callback, as Python's do when the interpreter leaves.
static void disown(void *record) {
  iq_thread_record_publish(record, NULL);
  atomic_store(&((iq_thread_record *)record)->is_owned, false);
  own = NULL;
}

// Only the forking thread exists in the child.
static void disown_others(void) {
  for (iq_thread_record *record = atomic_load(&newest); record; record = record->older) {
    if (record != own) {
      atomic_store(&record->activity, NULL);
      atomic_store(&record->is_owned, false);
    }
  }
}

__attribute__((constructor)) static void watch_for_endings(void) {
  ending_key = iq_thread_key_create(disown);
  iq_at_fork(NULL, NULL, disown_others);
}

static iq_thread_record *claim(void) {
  iq_thread_record *older = atomic_load(&newest);
  for (iq_thread_record *record = older; record; record = record->older) {
    if (!atomic_load(&record->is_owned) && !atomic_exchange(&record->is_owned, true)) {
      return record;
    }
  }
  iq_thread_record *record = iq_aligned_allocate(IQ_ALIGNMENT, sizeof *record);
  if (!record) {
    return NULL;
  }
  do {
    *record = (iq_thread_record){older, older ? older->number + 1 : 0, .is_owned = true};
  } while (!atomic_compare_exchange_weak(&newest, &older, record));
  return record;
}

iq_thread_record *iq_thread_record_own(void) {
  if (!own) {
    own = claim();
    iq_thread_key_set(ending_key, own);
  }
  return own;
}

iq_thread_record *iq_thread_record_newest(void) {
  return atomic_load(&newest);
}
