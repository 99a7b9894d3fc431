#include "base/os/handle.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/os/linux/facts.h"

void iq_handle_close(iq_handle handle) {
  int error = errno;
  if (handle != IQ_NO_HANDLE) {
    close(handle);
  }
  errno = error;
}

// Closes the file unless it is usable.
static iq_handle describe(iq_handle handle, bool is_usable, iq_file_facts *out_facts) {
  struct stat found;
  if (!is_usable || fstat(handle, &found) != 0) {
    iq_handle_close(handle);
    return IQ_NO_HANDLE;
  }
  *out_facts = iq_facts_from(&found);
  return handle;
}

iq_handle iq_handle_open(const char *path, iq_file_facts *out_facts) {
  iq_handle handle = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  return describe(handle, handle >= 0, out_facts);
}

iq_handle iq_handle_keep_file(const char *path, iq_file_facts *out_facts) {
  return iq_handle_open(path, out_facts);
}

iq_handle iq_handle_keep_bytes(const void *bytes, size_t size, iq_file_facts *out_facts) {
  iq_handle handle = memfd_create("inferq-model", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  bool is_usable = handle >= 0;
  for (size_t done = 0; is_usable && done < size;) {
    ssize_t written = write(handle, (const char *)bytes + done, size - done);
    is_usable = written >= 0 || errno == EINTR;
    done += written > 0 ? (size_t)written : 0;
  }
  is_usable =
      is_usable && fcntl(handle, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW) == 0;
  return describe(handle, is_usable, out_facts);
}

bool iq_handle_is_intact(iq_handle kept, const iq_file_facts *facts) {
  struct stat found = {0};
  bool is_open = fstat(kept, &found) == 0;
  iq_file_facts now = iq_facts_from(&found);
  return is_open && iq_is_unchanged(&now, facts);
}

const void *iq_handle_map(iq_handle handle, size_t size) {
  void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, handle, 0);
  return bytes == MAP_FAILED ? NULL : bytes;
}

void iq_handle_unmap(const void *bytes, size_t size) {
  munmap((void *)bytes, size);
}

iq_handle iq_notifier_open(size_t count) {
  return eventfd(count < UINT32_MAX ? (unsigned)count : UINT32_MAX, EFD_CLOEXEC | EFD_NONBLOCK);
}

void iq_notifier_raise(iq_handle notifier) {
  eventfd_write(notifier, 1);
}

iq_handle iq_notifier_renew(iq_handle inherited) {
  iq_handle fresh = iq_notifier_open(0);
  if (fresh == IQ_NO_HANDLE || fresh == inherited) {
    return fresh;
  }
  dup3(fresh, inherited, O_CLOEXEC);
  close(fresh);
  return inherited;
}
