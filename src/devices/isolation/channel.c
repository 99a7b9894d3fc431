#include "devices/isolation/channel.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/memory/buffer.h"
#include "parallel/event.h"

enum {
  SILENT,
  RUNG,
  AWAITED
};

_Static_assert(IQ_MOST_LANES * sizeof(iq_lane_slot) <= IQ_SHARED_UNIT, "the slots fit in front");
_Static_assert(2 * IQ_MOST_LANES <= IQ_MOST_WINDOWS, "each lane has two windows");

static iq_status *refusal(void) {
  if (errno == EFBIG) {
    return iq_error(IQ_SYSTEM_ERROR, "cannot share memory with the helper process under a limit on "
                                     "the size of files; lift it, or use isolate=0");
  }
  return iq_error(errno == ENOMEM ? IQ_OUT_OF_MEMORY : IQ_SYSTEM_ERROR,
                  "cannot share memory with the helper process: %s", strerror(errno));
}

static iq_status *lay_out(iq_channel *channel) {
  channel->slots = channel->shared.front;
  for (int lane = 0; lane < IQ_MOST_LANES; lane++) {
    channel->requests[lane] = (iq_window){&channel->shared, 2 * lane};
    channel->replies[lane] = (iq_window){&channel->shared, 2 * lane + 1};
  }
  return NULL;
}

iq_status *iq_channel_attach(iq_channel *channel, iq_handle handle) {
  return iq_shared_attach(&channel->shared, handle) ? lay_out(channel) : refusal();
}

iq_status *iq_channel_create(iq_channel *channel) {
  return iq_shared_create(&channel->shared) ? lay_out(channel) : refusal();
}

void iq_channel_close(iq_channel *channel) {
  for (int lane = 0; channel->slots && lane < IQ_MOST_LANES; lane++) {
    iq_shared_unmap(&channel->requests[lane].view);
    iq_shared_unmap(&channel->replies[lane].view);
  }
  iq_shared_close(&channel->shared);
  channel->slots = NULL;
}

void iq_channel_forget(iq_channel *channel) {
  iq_shared_forget(&channel->shared);
  channel->slots = NULL;
}

iq_status *iq_window_reserve(iq_window *window, uint64_t bytes) {
  if (bytes > window->view.bytes &&
      (bytes > (uint64_t)IQ_MOST_WINDOW_BYTES || bytes > iq_buffer_limit())) {
    return iq_error(IQ_OUT_OF_MEMORY, "%" PRIu64 " bytes are too many to share with a helper",
                    bytes);
  }
  size_t size = IQ_SHARED_UNIT;
  while (size < bytes) {
    size *= 2;
  }
  if (!iq_shared_map(window->shared, window->number, size, &window->view)) {
    return refusal();
  }
  window->needed = bytes > window->needed ? bytes : window->needed;
  return NULL;
}

void iq_window_trim(iq_window *window) {
  iq_shared_trim(window->shared, window->number, &window->view,
                 (size_t)iq_round_up((int64_t)window->needed + 1, IQ_SHARED_UNIT));
  window->needed = 0;
}

void iq_bell_ring(const iq_channel *channel, iq_bell *bell) {
  if (atomic_exchange(bell, RUNG) == AWAITED) {
    iq_shared_wake(&channel->shared, bell);
  }
}

// Unlike an iq_event's wait, this has no loop that the other process could keep going.
bool iq_bell_wait(const iq_channel *channel, iq_bell *bell, bool spins, int64_t deadline) {
  for (iq_spin spin = {0}; spins && atomic_load(bell) != RUNG && iq_spin_again(&spin);) {
  }
  unsigned state = SILENT;
  if (atomic_compare_exchange_strong(bell, &state, AWAITED)) {
    iq_shared_wait(&channel->shared, bell, AWAITED, deadline);
  }
  return atomic_exchange(bell, SILENT) == RUNG;
}
