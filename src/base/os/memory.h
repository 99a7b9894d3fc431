// Memory by the page.
#pragma once

#include <stddef.h>

enum {
  IQ_HUGE_PAGE = 2 << 20
};

size_t iq_page_bytes(void);

// Zeroed, and aligned to a huge page where the system hands those out. Null if memory is short.
void *iq_pages_allocate(size_t bytes);

// `kept` is a whole number of pages, and from then on the size to free.
void iq_pages_shrink(void *pages, size_t bytes, size_t kept);
void iq_pages_free(void *pages, size_t bytes);

// Takes whole pages out of the process's resident memory. Those of a mapped file keep their
// contents, and others may lose them.
void iq_pages_drop(void *pages, size_t bytes);

// For the huge pages that lie wholly within these bytes.
void iq_ask_for_huge_pages(char *start, size_t bytes);

// Returns the heap's free memory to the system.
void iq_heap_trim(void);

// Null if memory is short. Only iq_aligned_free frees it.
void *iq_aligned_allocate(size_t alignment, size_t bytes);
void iq_aligned_free(void *memory);
