// Memory for tensors, aligned to IQ_ALIGNMENT. Any thread may call these.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// AddressSanitizer sees overruns and stale uses only in exact allocations that are never recycled.
#if defined(__SANITIZE_ADDRESS__)
#define IQ_BUFFER_IS_EXACT 1
#elif defined(__has_feature)
#define IQ_BUFFER_IS_EXACT __has_feature(address_sanitizer)
#else
#define IQ_BUFFER_IS_EXACT 0
#endif

// Null if memory is short or the limit would be passed. Large buffers are recycled, so that a
// result costs no page faults.
void *iq_buffer_allocate(size_t bytes);

// `bytes` is what was asked for. Accepts null.
void iq_buffer_free(void *buffer, size_t bytes);

// The same without recycling, for memory that is not expected to be needed again.
void iq_buffer_discard(void *buffer, size_t bytes);

// Long-lived memory, which is not rounded up to a size that recycles. It counts against the limit.
typedef struct iq_region {
  char *data; // null if memory is short
  size_t bytes;
} iq_region;

iq_region iq_region_allocate(size_t bytes);

// Gives back what it can of the memory past the first `bytes`, which stay where they are.
void iq_region_shrink(iq_region *region, size_t bytes);
void iq_region_free(iq_region region);

// Gives the recycled buffers back to the system.
void iq_buffer_trim(void);

// Gives back only those that have lain unused since the previous call.
void iq_buffer_expire(void);

// Recycling is on at first. Turn it off while nothing will call iq_buffer_expire.
void iq_buffer_set_recycling(bool recycles);

// Says that many small blocks are going back to the heap, so that the next expiry trims it.
void iq_buffer_note_burst(void);

// The bytes in large buffers, in use or recycled, and the limit on them. Small ones are not
// counted.
size_t iq_buffer_held(void);
size_t iq_buffer_limit(void);

// 0 for the default, which is iq_memory_allowance.
void iq_buffer_set_limit(size_t bytes);
