// The memory that a process shares with one helper. Each lane has a slot, a window for requests and
// one for replies.
//
// The other side may write anything at any time: copy a value out before checking it.
#pragma once

#include <stdatomic.h>

#include "base/os/shared.h"
#include "base/sizes.h"
#include "devices/fleet/spec.h"

// One thread waits for it, and any thread of either process rings it.
typedef atomic_uint iq_bell;

typedef struct iq_lane_slot {
  _Alignas(IQ_ALIGNMENT) iq_bell asked;
  atomic_bool cancelled;
  _Atomic uint64_t request_bytes;
  _Alignas(IQ_ALIGNMENT) iq_bell answered;
  atomic_uint has_reply;
  atomic_uint was_quick;       // the last run took less time than sleeping and waking do
  atomic_uint has_lost_device; // so that only a new helper can go on
  _Atomic uint64_t reply_bytes;
} iq_lane_slot;

// As much of it is mapped as messages have needed.
typedef struct iq_window {
  const iq_shared *shared;
  int number;
  iq_shared_view view;
  size_t needed; // since the last trim
} iq_window;

// It is closed while `slots` is null, and may not be moved.
typedef struct iq_channel {
  iq_shared shared;
  iq_lane_slot *slots;
  iq_window requests[IQ_MOST_LANES];
  iq_window replies[IQ_MOST_LANES];
} iq_channel;

iq_status *iq_channel_create(iq_channel *channel);

// Takes over the handle, even on failure.
iq_status *iq_channel_attach(iq_channel *channel, iq_handle handle);
void iq_channel_close(iq_channel *channel);

// Closes it in the child of a fork.
void iq_channel_forget(iq_channel *channel);

// Maps at least `bytes`, which may move the data. Fails past the memory limit.
iq_status *iq_window_reserve(iq_window *window, uint64_t bytes);

// Frees the memory that no message has needed since the last call.
void iq_window_trim(iq_window *window);

void iq_bell_ring(const iq_channel *channel, iq_bell *bell);

// True if the bell has rung since the last true result. It may return false before `deadline`, for
// which 0 is none.
bool iq_bell_wait(const iq_channel *channel, iq_bell *bell, bool spins, int64_t deadline);
