#include "devices/isolation/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory/buffer.h"
#include "parallel/event.h"

enum {
  PAGE_BYTES = 64 << 10, // the largest in use
};

enum {
  SILENT,
  RUNG,
  AWAITED
};

_Static_assert(IQ_MOST_LANES * sizeof(iq_lane_slot) <= PAGE_BYTES, "the slots fit in one page");

static const int64_t window_bytes = INT64_C(1) << 36;

static int64_t window_offset(int index) {
  return PAGE_BYTES + index * window_bytes;
}

static iq_status *refusal(void) {
  return iq_error(errno == ENOMEM ? IQ_OUT_OF_MEMORY : IQ_SYSTEM_ERROR,
                  "cannot share memory with the helper process: %s", strerror(errno));
}

// Null if that fails.
static void *map(int descriptor, int64_t offset, size_t bytes) {
  void *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, offset);
  if (data == MAP_FAILED) {
    return NULL;
  }
  madvise(data, bytes, MADV_DONTFORK);
  return data;
}

iq_status *iq_channel_attach(iq_channel *channel, int descriptor) {
  *channel = (iq_channel){descriptor, map(descriptor, 0, PAGE_BYTES)};
  if (!channel->slots) {
    iq_status *status = refusal();
    close(descriptor);
    return status;
  }
  for (int lane = 0; lane < IQ_MOST_LANES; lane++) {
    channel->requests[lane] = (iq_window){descriptor, window_offset(2 * lane)};
    channel->replies[lane] = (iq_window){descriptor, window_offset(2 * lane + 1)};
  }
  return NULL;
}

iq_status *iq_channel_create(iq_channel *channel) {
  int64_t size = window_offset(2 * IQ_MOST_LANES);
  struct rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < (rlim_t)size) {
    return iq_error(IQ_SYSTEM_ERROR, "cannot share memory with the helper process under a limit on "
                                     "the size of files; lift it, or use isolate=0");
  }
  int descriptor = memfd_create("inferq-channel", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (descriptor < 0) {
    return refusal();
  }
  if (ftruncate(descriptor, size) != 0 ||
      fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    iq_status *status = refusal();
    close(descriptor);
    return status;
  }
  return iq_channel_attach(channel, descriptor);
}

static void unmap(iq_window *window) {
  if (window->data) {
    munmap(window->data, window->mapped);
  }
}

void iq_channel_close(iq_channel *channel) {
  if (channel->slots) {
    for (int lane = 0; lane < IQ_MOST_LANES; lane++) {
      unmap(&channel->requests[lane]);
      unmap(&channel->replies[lane]);
    }
    munmap(channel->slots, PAGE_BYTES);
  }
  iq_channel_forget(channel);
}

void iq_channel_forget(iq_channel *channel) {
  if (channel->slots) {
    close(channel->descriptor);
  }
  channel->slots = NULL;
}

iq_status *iq_window_reserve(iq_window *window, uint64_t bytes) {
  if (bytes > window->mapped || !window->data) {
    if (bytes > (uint64_t)window_bytes || bytes > iq_buffer_limit()) {
      return iq_error(IQ_OUT_OF_MEMORY, "%" PRIu64 " bytes are too many to share with a helper",
                      bytes);
    }
    size_t size = PAGE_BYTES;
    while (size < bytes) {
      size *= 2;
    }
    uint8_t *data = map(window->descriptor, window->offset, size);
    if (!data) {
      return refusal();
    }
    unmap(window);
    window->data = data;
    window->mapped = size;
  }
  window->needed = bytes > window->needed ? bytes : window->needed;
  return NULL;
}

// To the window's end, because the other side may have written more than this side has read.
void iq_window_trim(iq_window *window) {
  int64_t kept = iq_round_up((int64_t)window->needed + 1, PAGE_BYTES);
  if (kept < window_bytes) {
    fallocate(window->descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, window->offset + kept,
              window_bytes - kept);
  }
  window->needed = 0;
}

void iq_bell_ring(iq_bell *bell) {
  if (atomic_exchange(bell, RUNG) == AWAITED) {
    syscall(SYS_futex, bell, FUTEX_WAKE, 1, NULL, NULL, 0);
  }
}

// Unlike an iq_event's wait, this has no loop that the other process could keep going.
bool iq_bell_wait(iq_bell *bell, bool spins, int64_t deadline) {
  for (iq_spin spin = {0}; spins && atomic_load(bell) != RUNG && iq_spin_again(&spin);) {
  }
  unsigned state = SILENT;
  if (atomic_compare_exchange_strong(bell, &state, AWAITED)) {
    struct timespec until = {deadline / IQ_SECOND, deadline % IQ_SECOND};
    syscall(SYS_futex, bell, FUTEX_WAIT_BITSET, AWAITED, deadline ? &until : NULL, NULL,
            FUTEX_BITSET_MATCH_ANY);
  }
  return atomic_exchange(bell, SILENT) == RUNG;
}
