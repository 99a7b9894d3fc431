// It is one sparse file that nobody can resize, with the windows after the front.
#include "base/os/shared.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/os/handle.h"
#include "base/os/linux/timespec.h"

static int64_t offset_of(int window) {
  return IQ_SHARED_UNIT + window * IQ_MOST_WINDOW_BYTES;
}

// Null if that fails.
static void *map(iq_handle handle, int64_t offset, size_t bytes) {
  void *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, handle, offset);
  if (data == MAP_FAILED) {
    return NULL;
  }
  madvise(data, bytes, MADV_DONTFORK);
  return data;
}

bool iq_shared_attach(iq_shared *out_shared, iq_handle handle) {
  *out_shared = (iq_shared){handle, map(handle, 0, IQ_SHARED_UNIT)};
  if (!out_shared->front) {
    iq_handle_close(handle);
  }
  return out_shared->front != NULL;
}

bool iq_shared_create(iq_shared *out_shared) {
  int64_t size = offset_of(IQ_MOST_WINDOWS);
  struct rlimit limit;
  // Passing the limit would raise a signal.
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < (rlim_t)size) {
    errno = EFBIG;
    return false;
  }
  iq_handle handle = memfd_create("inferq-channel", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (handle < 0 || ftruncate(handle, size) != 0 ||
      fcntl(handle, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    iq_handle_close(handle);
    return false;
  }
  return iq_shared_attach(out_shared, handle);
}

void iq_shared_close(iq_shared *shared) {
  if (shared->front) {
    munmap(shared->front, IQ_SHARED_UNIT);
  }
  iq_shared_forget(shared);
}

void iq_shared_forget(iq_shared *shared) {
  if (shared->front) {
    close(shared->handle);
  }
  shared->front = NULL;
}

bool iq_shared_map(const iq_shared *shared, int window, size_t bytes, iq_shared_view *view) {
  if (bytes <= view->bytes) {
    return true;
  }
  uint8_t *data = map(shared->handle, offset_of(window), bytes);
  if (data) {
    iq_shared_unmap(view);
    *view = (iq_shared_view){data, bytes};
  }
  return data != NULL;
}

void iq_shared_unmap(iq_shared_view *view) {
  if (view->data) {
    munmap(view->data, view->bytes);
  }
  *view = (iq_shared_view){0};
}

// To the window's end, because the other side may have written more than this side has read.
void iq_shared_trim(const iq_shared *shared, int window, const iq_shared_view *view, size_t kept) {
  (void)view;
  if ((int64_t)kept < IQ_MOST_WINDOW_BYTES) {
    fallocate(shared->handle, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              offset_of(window) + (int64_t)kept, IQ_MOST_WINDOW_BYTES - (int64_t)kept);
  }
}

void iq_shared_wait(const iq_shared *shared, atomic_uint *word, unsigned value, int64_t deadline) {
  (void)shared;
  syscall(SYS_futex, word, FUTEX_WAIT_BITSET, value, deadline ? IQ_TIMESPEC(deadline) : NULL, NULL,
          FUTEX_BITSET_MATCH_ANY);
}

void iq_shared_wake(const iq_shared *shared, atomic_uint *word) {
  (void)shared;
  syscall(SYS_futex, word, FUTEX_WAKE, 1, NULL, NULL, 0);
}
