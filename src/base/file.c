#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
  // The most that is held twice during a copy.
  COPY_CHUNK_BYTES = 4 << 20,
  // Dropping less costs a system call and a later fault for little.
  SMALLEST_DROP_BYTES = 64 << 10
};

static uint64_t stamp_of(const struct stat *facts) {
  static const uint64_t odd_multiplier = 0x9e3779b97f4a7c15; // 2^64 over the golden ratio
  uint64_t stamp = facts->st_dev;
  stamp = stamp * odd_multiplier + facts->st_ino;
  stamp = stamp * odd_multiplier + (uint64_t)facts->st_size;
  stamp = stamp * odd_multiplier + (uint64_t)facts->st_mtim.tv_sec;
  return stamp * odd_multiplier + (uint64_t)facts->st_mtim.tv_nsec;
}

static iq_status *map(int descriptor, iq_file *out_file) {
  struct stat facts;
  if (fstat(descriptor, &facts) != 0) {
    return iq_error(IQ_NOT_FOUND, "cannot read the file: %s", strerror(errno));
  }
  if (!S_ISREG(facts.st_mode)) {
    return iq_error(IQ_NOT_FOUND, S_ISDIR(facts.st_mode)
                                      ? "this is a folder; give the path of a file in it"
                                      : "this is not a regular file");
  }
  if (facts.st_size == 0) {
    out_file->bytes.data = (const uint8_t *)"";
    return NULL;
  }
  void *data = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (data == MAP_FAILED) {
    return iq_error(errno == ENOMEM ? IQ_OUT_OF_MEMORY : IQ_NOT_FOUND, "cannot map the file: %s",
                    strerror(errno));
  }
  *out_file = (iq_file){{data, (size_t)facts.st_size}, true, stamp_of(&facts)};
  return NULL;
}

iq_status *iq_file_open(const char *path, iq_file *out_file) {
  *out_file = (iq_file){0};
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0 && errno == ENOENT && strstr(path, "://")) {
    return iq_error(IQ_NOT_FOUND, "this is an address, not a file; download it first, or in Python "
                                  "give inferq.load an hf:// address");
  }
  if (descriptor < 0) {
    return iq_error(IQ_NOT_FOUND, "cannot open the file: %s", strerror(errno));
  }
  iq_status *status = map(descriptor, out_file);
  close(descriptor);
  return status;
}

void iq_file_close(iq_file *file) {
  if (file->is_mapped) {
    munmap((void *)file->bytes.data, file->bytes.size);
  }
  *file = (iq_file){0};
}

void iq_file_copy(const iq_file *file, iq_bytes part, void *destination) {
  for (size_t done = 0; done < part.size; done += COPY_CHUNK_BYTES) {
    size_t size = part.size - done < COPY_CHUNK_BYTES ? part.size - done : COPY_CHUNK_BYTES;
    const uint8_t *chunk = part.data + done;
    memcpy((uint8_t *)destination + done, chunk, size);
    if (file->is_mapped && part.size >= SMALLEST_DROP_BYTES) {
      size_t into_page = (uintptr_t)chunk % (size_t)sysconf(_SC_PAGESIZE);
      madvise((void *)(chunk - into_page), into_page + size, MADV_DONTNEED);
    }
  }
}

bool iq_bytes_equal(iq_bytes bytes, const char *string) {
  return bytes.size == strlen(string) &&
         (bytes.size == 0 || memcmp(bytes.data, string, bytes.size) == 0);
}
