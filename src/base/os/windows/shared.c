// A section cannot grow, so a window is a new one for each size, and WaitOnAddress does not cross
// processes, so each word has an event. Both are found by names that start with a random number.
#define _CRT_RAND_S // NOLINT(bugprone-reserved-identifier)
#include <stdlib.h>

#include "base/os/shared.h"

#include <wchar.h>

#include "base/os/handle.h"
#include "base/os/windows/api.h"

enum {
  WORD_BYTES = 64
};

// It follows the front.
typedef struct directory {
  unsigned secret[4];
  _Atomic uint64_t sizes[IQ_MOST_WINDOWS]; // of each window's newest section, or 0
} directory;

typedef struct iq_shared_names {
  unsigned secret[4];
  _Atomic(HANDLE) events[IQ_SHARED_UNIT / WORD_BYTES];
} names;

typedef struct name {
  wchar_t text[96];
} name;

static directory *directory_of(const iq_shared *shared) {
  return (directory *)((char *)shared->front + IQ_SHARED_UNIT);
}

// An event has the size 0.
static name name_of(const iq_shared *shared, size_t index, uint64_t size) {
  const unsigned *secret = shared->names->secret;
  name made;
  swprintf(made.text, sizeof made / sizeof(wchar_t), L"Local\\inferq-%08x%08x%08x%08x-%zu-%llu",
           secret[0], secret[1], secret[2], secret[3], index, size);
  return made;
}

static HANDLE create_section(uint64_t size, const wchar_t *text) {
  return CreateFileMappingW(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE, (DWORD)(size >> 32),
                            (DWORD)size, text);
}

bool iq_shared_attach(iq_shared *out_shared, iq_handle handle) {
  names *own = calloc(1, sizeof *own);
  void *front = own ? MapViewOfFile(iq_native_handle(handle), FILE_MAP_WRITE, 0, 0,
                                    IQ_SHARED_UNIT + sizeof(directory))
                    : NULL;
  *out_shared = (iq_shared){handle, front, own};
  if (!front) {
    errno = ENOMEM;
    free(own);
    iq_handle_close(handle);
    return false;
  }
  memcpy(own->secret, directory_of(out_shared)->secret, sizeof own->secret);
  return true;
}

bool iq_shared_create(iq_shared *out_shared) {
  iq_handle handle = iq_windows_handle(create_section(IQ_SHARED_UNIT + sizeof(directory), NULL));
  if (handle == IQ_NO_HANDLE || !iq_shared_attach(out_shared, handle)) {
    return false;
  }
  for (int i = 0; i < 4; i++) {
    rand_s(&out_shared->names->secret[i]);
    directory_of(out_shared)->secret[i] = out_shared->names->secret[i];
  }
  return true;
}

void iq_shared_close(iq_shared *shared) {
  if (!shared->front) {
    return;
  }
  for (size_t i = 0; i < IQ_SHARED_UNIT / WORD_BYTES; i++) {
    if (shared->names->events[i]) {
      CloseHandle(shared->names->events[i]);
    }
  }
  free(shared->names);
  UnmapViewOfFile(shared->front);
  iq_handle_close(shared->handle);
  shared->front = NULL;
}

void iq_shared_forget(iq_shared *shared) {
  iq_shared_close(shared);
}

// Takes over the section, which may be null. Its first `copied` bytes become the old view's.
static bool move_to(HANDLE section, size_t bytes, size_t copied, iq_shared_view *view) {
  uint8_t *data = section ? MapViewOfFile(section, FILE_MAP_WRITE, 0, 0, bytes) : NULL;
  if (!data) {
    iq_windows_failure();
    if (section) {
      CloseHandle(section);
    }
    return false;
  }
  if (copied) {
    memcpy(data, view->data, copied);
  }
  iq_shared_unmap(view);
  *view = (iq_shared_view){data, bytes, iq_windows_handle(section)};
  return true;
}

bool iq_shared_map(const iq_shared *shared, int window, size_t bytes, iq_shared_view *view) {
  _Atomic uint64_t *size = &directory_of(shared)->sizes[window];
  const uint64_t newest = atomic_load(size);
  if (newest > view->bytes &&
      !move_to(OpenFileMappingW(FILE_MAP_WRITE, FALSE, name_of(shared, window, newest).text),
               newest, 0, view)) {
    return false;
  }
  if (bytes > view->bytes) {
    if (!move_to(create_section(bytes, name_of(shared, window, bytes).text), bytes, view->bytes,
                 view)) {
      return false;
    }
    atomic_store(size, bytes);
  }
  return true;
}

void iq_shared_unmap(iq_shared_view *view) {
  if (view->data) {
    UnmapViewOfFile(view->data);
    iq_handle_close(view->section);
  }
  *view = (iq_shared_view){0};
}

// The pages are then dropped when memory is needed, but they still count as committed.
void iq_shared_trim(const iq_shared *shared, int window, const iq_shared_view *view, size_t kept) {
  (void)shared, (void)window;
  if (kept < view->bytes) {
    VirtualAlloc(view->data + kept, view->bytes - kept, MEM_RESET, PAGE_READWRITE);
    VirtualUnlock(view->data + kept, view->bytes - kept);
  }
}

// Null after a failure.
static HANDLE event_of(const iq_shared *shared, const atomic_uint *word) {
  const size_t index = (size_t)((const char *)word - (const char *)shared->front) / WORD_BYTES;
  HANDLE event = atomic_load(&shared->names->events[index]);
  HANDLE fresh = event ? NULL : CreateEventW(NULL, FALSE, FALSE, name_of(shared, index, 0).text);
  if (fresh && !atomic_compare_exchange_strong(&shared->names->events[index], &event, fresh)) {
    CloseHandle(fresh);
  }
  return event ? event : fresh;
}

void iq_shared_wait(const iq_shared *shared, atomic_uint *word, unsigned value, int64_t deadline) {
  HANDLE event = event_of(shared, word);
  if (!event) {
    Sleep(1);
  } else if (atomic_load(word) == value) {
    WaitForSingleObject(event, iq_milliseconds_until(deadline));
  }
}

void iq_shared_wake(const iq_shared *shared, atomic_uint *word) {
  SetEvent(event_of(shared, word));
}
