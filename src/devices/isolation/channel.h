// The memory that a process shares with one helper. It is one sparse file that nobody can resize,
// so no access faults. Each lane has a slot, a window for requests and one for replies.
//
// The other side may write anything at any time: copy a value out before checking it.
#pragma once

#include <stdatomic.h>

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

// A part of the file, of which as much is mapped as messages have needed.
typedef struct iq_window {
  int descriptor;
  int64_t offset;
  uint8_t *data;
  size_t mapped;
  size_t needed; // since the last trim
} iq_window;

// It is closed while `slots` is null.
typedef struct iq_channel {
  int descriptor;
  iq_lane_slot *slots;
  iq_window requests[IQ_MOST_LANES];
  iq_window replies[IQ_MOST_LANES];
} iq_channel;

iq_status *iq_channel_create(iq_channel *channel);

// Takes over the descriptor, even on failure.
iq_status *iq_channel_attach(iq_channel *channel, int descriptor);
void iq_channel_close(iq_channel *channel);

// Closes it in the child of a fork, which inherits the descriptor but none of the mappings.
void iq_channel_forget(iq_channel *channel);

// Maps at least `bytes`, which may move the data. Fails past the memory limit.
iq_status *iq_window_reserve(iq_window *window, uint64_t bytes);

// Frees the memory that no message has needed since the last call.
void iq_window_trim(iq_window *window);

void iq_bell_ring(iq_bell *bell);

// True if the bell has rung since the last true result. It may return false before `deadline`, for
// which 0 is none.
bool iq_bell_wait(iq_bell *bell, bool spins, int64_t deadline);
