#include "base/file.h"

#include <errno.h>
#include <string.h>

#include "base/os/handle.h"
#include "base/os/memory.h"

enum {
  // The most that is held twice during a copy.
  COPY_CHUNK_BYTES = 4 << 20,
  // Dropping less costs a system call and a later fault for little.
  SMALLEST_DROP_BYTES = 64 << 10
};

static uint64_t stamp_of(const iq_file_facts *facts) {
  static const uint64_t odd_multiplier = 0x9e3779b97f4a7c15; // 2^64 over the golden ratio
  uint64_t stamp = facts->device * odd_multiplier + facts->number;
  return (stamp * odd_multiplier + facts->size) * odd_multiplier + facts->written;
}

iq_status *iq_file_map(iq_handle handle, const iq_file_facts *facts, iq_file *out_file) {
  if (facts->kind != IQ_REGULAR_FILE) {
    return iq_error(IQ_NOT_FOUND, facts->kind == IQ_FOLDER
                                      ? "this is a folder; give the path of a file in it"
                                      : "this is not a regular file");
  }
  if (facts->size == 0) {
    out_file->bytes.data = (const uint8_t *)"";
    return NULL;
  }
  const void *data = iq_handle_map(handle, facts->size);
  if (!data) {
    return iq_error(errno == ENOMEM ? IQ_OUT_OF_MEMORY : IQ_NOT_FOUND, "cannot map the file: %s",
                    strerror(errno));
  }
  *out_file = (iq_file){{data, facts->size}, true, stamp_of(facts)};
  return NULL;
}

iq_status *iq_file_open(const char *path, iq_file *out_file) {
  *out_file = (iq_file){0};
  iq_file_facts facts;
  iq_handle handle = iq_handle_open(path, &facts);
  if (handle == IQ_NO_HANDLE && errno == ENOENT && strstr(path, "://")) {
    return iq_error(IQ_NOT_FOUND, "this is an address, not a file; download it first, or in Python "
                                  "give inferq.load an hf:// address");
  }
  if (handle == IQ_NO_HANDLE) {
    return iq_error(IQ_NOT_FOUND, "cannot open the file: %s", strerror(errno));
  }
  iq_status *status = iq_file_map(handle, &facts, out_file);
  iq_handle_close(handle);
  return status;
}

void iq_file_close(iq_file *file) {
  if (file->is_mapped) {
    iq_handle_unmap(file->bytes.data, file->bytes.size);
  }
  *file = (iq_file){0};
}

void iq_file_copy(const iq_file *file, iq_bytes part, void *destination) {
  for (size_t done = 0; done < part.size; done += COPY_CHUNK_BYTES) {
    size_t size = part.size - done < COPY_CHUNK_BYTES ? part.size - done : COPY_CHUNK_BYTES;
    const uint8_t *chunk = part.data + done;
    memcpy((uint8_t *)destination + done, chunk, size);
    if (file->is_mapped && part.size >= SMALLEST_DROP_BYTES) {
      size_t into_page = (uintptr_t)chunk % iq_page_bytes();
      iq_pages_drop((void *)(chunk - into_page), into_page + size);
    }
  }
}

bool iq_bytes_equal(iq_bytes bytes, const char *string) {
  return bytes.size == strlen(string) &&
         (bytes.size == 0 || memcmp(bytes.data, string, bytes.size) == 0);
}
