#include "base/os/memory.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/sizes.h"

size_t iq_page_bytes(void) {
  return (size_t)sysconf(_SC_PAGESIZE);
}

void *iq_pages_allocate(size_t bytes) {
  size_t length = bytes + (-bytes & (iq_page_bytes() - 1));
  char *block =
      mmap(NULL, length + IQ_HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) {
    return NULL;
  }
  size_t offset = iq_gap_to_boundary(block, IQ_HUGE_PAGE);
  if (offset) {
    munmap(block, offset);
  }
  munmap(block + offset + length, IQ_HUGE_PAGE - offset);
  return block + offset;
}

void iq_pages_shrink(void *pages, size_t bytes, size_t kept) {
  munmap((char *)pages + kept, bytes - kept);
}

void iq_pages_free(void *pages, size_t bytes) {
  munmap(pages, bytes);
}

void iq_pages_drop(void *pages, size_t bytes) {
  madvise(pages, bytes, MADV_DONTNEED);
}

void iq_ask_for_huge_pages(char *start, size_t bytes) {
  size_t skipped = iq_gap_to_boundary(start, IQ_HUGE_PAGE);
  if (bytes >= skipped + IQ_HUGE_PAGE) {
    madvise(start + skipped, (bytes - skipped) / IQ_HUGE_PAGE * IQ_HUGE_PAGE, MADV_HUGEPAGE);
  }
}

void iq_heap_trim(void) {
  malloc_trim(0);
}

void *iq_aligned_allocate(size_t alignment, size_t bytes) {
  void *memory = NULL;
  return posix_memalign(&memory, alignment, bytes) == 0 ? memory : NULL;
}

void iq_aligned_free(void *memory) {
  free(memory);
}
