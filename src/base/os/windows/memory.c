#include "base/os/memory.h"

#include <malloc.h>

#include "base/os/windows/api.h"

size_t iq_page_bytes(void) {
  return 4096; // on every processor that Windows runs on
}

void *iq_pages_allocate(size_t bytes) {
  return VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void iq_pages_shrink(void *pages, size_t bytes, size_t kept) {
  VirtualFree((char *)pages + kept, bytes - kept, MEM_DECOMMIT);
}

void iq_pages_free(void *pages, size_t bytes) {
  (void)bytes;
  VirtualFree(pages, 0, MEM_RELEASE);
}

// Unlocking pages that are not locked takes them out of the working set.
void iq_pages_drop(void *pages, size_t bytes) {
  VirtualUnlock(pages, bytes);
}

// They need a privilege that ordinary users lack, and could not be paged out.
// NOLINTNEXTLINE(readability-non-const-parameter)
void iq_ask_for_huge_pages(char *start, size_t bytes) {
  (void)start, (void)bytes;
}

void iq_heap_trim(void) {
  _heapmin();
}

void *iq_aligned_allocate(size_t alignment, size_t bytes) {
  return _aligned_malloc(bytes, alignment);
}

void iq_aligned_free(void *memory) {
  _aligned_free(memory);
}
