// Memory that two processes share: a front of fixed size, and windows that grow. Whatever the other
// side does, no access to what is mapped faults. A fork's child inherits none of the mappings.
#pragma once

#include <stdatomic.h>

#include "base/os/system.h"

enum {
  IQ_SHARED_UNIT = 64 << 10, // the front's size, and the largest page in use
  IQ_MOST_WINDOWS = 128,
};

#define IQ_MOST_WINDOW_BYTES (INT64_C(1) << 36)

// It is closed while `front` is null.
typedef struct iq_shared {
  iq_handle handle;
  void *front;
  struct iq_shared_names *names; // on Windows
} iq_shared;

// The part of a window that this process has mapped. At first it is zeroed.
typedef struct iq_shared_view {
  uint8_t *data;
  size_t bytes;
  iq_handle section; // on Windows
} iq_shared_view;

// EFBIG means that the process has a limit on the size of files.
bool iq_shared_create(iq_shared *out_shared);

// Takes over the handle, even on failure.
bool iq_shared_attach(iq_shared *out_shared, iq_handle handle);
void iq_shared_close(iq_shared *shared);

// Closes it in the child of a fork.
void iq_shared_forget(iq_shared *shared);

// Brings the view up to date and to at least `bytes`, a power of two from IQ_SHARED_UNIT on, which
// may move its data. The two sides take turns with a window.
bool iq_shared_map(const iq_shared *shared, int window, size_t bytes, iq_shared_view *view);
void iq_shared_unmap(iq_shared_view *view);

// Gives up a window's contents after `kept` bytes, a multiple of IQ_SHARED_UNIT.
void iq_shared_trim(const iq_shared *shared, int window, const iq_shared_view *view, size_t kept);

// As iq_address_wait and iq_address_wake, for a word of the front that starts 64 bytes of its own.
void iq_shared_wait(const iq_shared *shared, atomic_uint *word, unsigned value, int64_t deadline);
void iq_shared_wake(const iq_shared *shared, atomic_uint *word);
