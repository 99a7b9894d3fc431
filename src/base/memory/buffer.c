#include "base/memory/buffer.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/memory/workspace.h"
#include "base/os/memory.h"
#include "base/resources.h"
#include "base/sizes.h"

enum {
  SMALL_BITS = 15,    // up to 32 KiB, the heap recycles well enough
  LARGEST_BITS = 27,  // past 128 MiB, one buffer would take most of the cache
  STEPS = 4,          // sizes per doubling, so that at most a fifth of a buffer is spare
  SHELF_PLACES = 128, // a decoder frees the keys and values of all its layers at once
  // Tensors often have just such a size, and a header. So each size has a second shelf, for buffers
  // that are larger by no more than this.
  HEADER_BYTES = 256,
  SHELF_COUNT = (LARGEST_BITS - SMALL_BITS) * STEPS * 2,
  CACHE_BYTES = 256 << 20,
};

// The free buffers of one size, newest first. Every change is one atomic exchange, so there is no
// lock to contend for or to lose in a fork. A buffer's address plus one marks it as stale.
typedef struct shelf {
  _Alignas(IQ_ALIGNMENT) _Atomic(char *) places[SHELF_PLACES];
} shelf;

static shelf shelves[SHELF_COUNT];
static atomic_size_t cached_bytes;
static atomic_size_t held_bytes;

// Seldom written, and so apart from the counters.
static struct {
  _Alignas(IQ_ALIGNMENT) atomic_size_t limit; // 0 until it is needed
  atomic_bool is_paused;
  atomic_bool had_burst;
} settings;

static bool is_large(size_t bytes) {
  return bytes > (size_t)1 << SMALL_BITS;
}

static bool is_recycled(size_t bytes) {
  return !IQ_BUFFER_IS_EXACT && is_large(bytes) && bytes <= (size_t)1 << LARGEST_BITS;
}

static size_t step_bytes(size_t step) {
  return ((size_t)1 << (SMALL_BITS + step / STEPS)) / STEPS * (STEPS + step % STEPS);
}

static size_t shelf_for(size_t bytes) {
  int bits = 63 - __builtin_clzll(bytes - 1);
  size_t step = (size_t)(bits - SMALL_BITS) * STEPS + ((bytes - 1) * STEPS >> bits) - STEPS;
  return 2 * step + (bytes > step_bytes(step) + HEADER_BYTES);
}

static size_t shelf_bytes(size_t index) {
  return index % 2 ? step_bytes(index / 2 + 1) : step_bytes(index / 2) + HEADER_BYTES;
}

static size_t capacity_for(size_t bytes) {
  return is_recycled(bytes) ? shelf_bytes(shelf_for(bytes)) : bytes;
}

static size_t whole_pages(size_t bytes) {
  return bytes + (-bytes & (iq_page_bytes() - 1));
}

// Several times faster than aligned_alloc. The byte before the buffer says where the block starts.
static char *allocate_from_heap(size_t capacity) {
  char *block = malloc(capacity + IQ_ALIGNMENT);
  if (!block) {
    return NULL;
  }
  size_t offset = 1 + iq_gap_to_boundary(block + 1, IQ_ALIGNMENT);
  block[offset - 1] = (char)offset;
  return block + offset;
}

// Only the huge pages that `bytes` fills are asked for, so that none is resident but half used.
static char *allocate_pages(size_t capacity, size_t bytes) {
  char *pages = iq_pages_allocate(capacity);
  if (pages) {
    iq_ask_for_huge_pages(pages, bytes);
  }
  return pages;
}

static char *allocate_from_system(size_t capacity, size_t bytes) {
  if (IQ_BUFFER_IS_EXACT) {
    return iq_aligned_allocate(IQ_ALIGNMENT, bytes);
  }
  return capacity >= IQ_HUGE_PAGE ? allocate_pages(capacity, bytes) : allocate_from_heap(capacity);
}

// A request that does not fit never shows in the count, where it could fail another.
static bool charge(size_t capacity) {
  size_t limit = iq_buffer_limit();
  size_t held = atomic_load(&held_bytes);
  do {
    if (held > limit || capacity > limit - held) {
      return false;
    }
  } while (!atomic_compare_exchange_weak(&held_bytes, &held, held + capacity));
  return true;
}

typedef char *allocator(size_t capacity, size_t bytes);

static char *try_to_acquire(allocator *allocate, size_t capacity, size_t bytes) {
  if (!charge(capacity)) {
    return NULL;
  }
  char *buffer = allocate(capacity, bytes);
  if (!buffer) {
    atomic_fetch_sub(&held_bytes, capacity);
  }
  return buffer;
}

static char *acquire_large(allocator *allocate, size_t capacity, size_t bytes) {
  char *buffer = try_to_acquire(allocate, capacity, bytes);
  if (!buffer) {
    iq_workspaces_trim();
    iq_buffer_trim();
    buffer = try_to_acquire(allocate, capacity, bytes);
  }
  return buffer;
}

static void release(char *buffer, size_t capacity) {
  if (IQ_BUFFER_IS_EXACT) {
    iq_aligned_free(buffer);
  } else if (capacity >= IQ_HUGE_PAGE) {
    iq_pages_free(buffer, capacity);
  } else {
    free(buffer - buffer[-1]);
  }
  if (is_large(capacity)) {
    atomic_fetch_sub(&held_bytes, capacity);
  }
}

static bool is_stale(const char *entry) {
  return (uintptr_t)entry & 1;
}

// Accounts for an entry that has left its shelf, and returns its buffer.
static char *withdraw(char *entry, size_t capacity) {
  atomic_fetch_sub_explicit(&cached_bytes, capacity, memory_order_relaxed);
  return entry - is_stale(entry);
}

// Null if the place is empty.
static char *take(_Atomic(char *) *place, size_t capacity) {
  char *entry = atomic_load(place) ? atomic_exchange(place, NULL) : NULL;
  return entry ? withdraw(entry, capacity) : NULL;
}

void *iq_buffer_allocate(size_t bytes) {
  if (!is_large(bytes)) {
    return allocate_from_system(bytes, bytes);
  }
  size_t capacity = capacity_for(bytes);
  if (capacity > iq_buffer_limit()) {
    return NULL;
  }
  char *buffer = NULL;
  for (size_t i = 0; !buffer && is_recycled(bytes) && i < SHELF_PLACES; i++) {
    buffer = take(&shelves[shelf_for(bytes)].places[i], capacity);
  }
  return buffer ? buffer : acquire_large(allocate_from_system, capacity, bytes);
}

static bool is_paged(size_t bytes) {
  return !IQ_BUFFER_IS_EXACT && is_large(bytes);
}

iq_region iq_region_allocate(size_t bytes) {
  char *data =
      is_paged(bytes) ? acquire_large(allocate_pages, bytes, bytes) : iq_buffer_allocate(bytes);
  return (iq_region){data, data ? bytes : 0};
}

void iq_region_shrink(iq_region *region, size_t bytes) {
  size_t kept = whole_pages(is_large(bytes) ? bytes : ((size_t)1 << SMALL_BITS) + 1);
  if (is_paged(region->bytes) && kept < region->bytes) {
    iq_pages_shrink(region->data, region->bytes, kept);
    atomic_fetch_sub(&held_bytes, region->bytes - kept);
    region->bytes = kept;
  }
}

void iq_region_free(iq_region region) {
  if (is_paged(region.bytes)) {
    iq_pages_free(region.data, region.bytes);
    atomic_fetch_sub(&held_bytes, region.bytes);
  } else {
    iq_buffer_free(region.data, region.bytes);
  }
}

static bool has_room(size_t capacity) {
  return atomic_load_explicit(&cached_bytes, memory_order_relaxed) + capacity <= CACHE_BYTES;
}

// Tensors that grow, such as a KV cache, leave buffers behind that are just too small. Those would
// keep the new size out until they expire.
static void evict_outgrown(size_t capacity) {
  size_t end = shelf_for(capacity);
  for (size_t index = end > 2 * STEPS ? end - 2 * STEPS : 0; index < end; index++) {
    for (size_t i = SHELF_PLACES; i-- > 0 && !has_room(capacity);) {
      iq_buffer_discard(take(&shelves[index].places[i], shelf_bytes(index)), shelf_bytes(index));
    }
  }
}

// Pushes older entries back until one finds an empty place. Returns the buffer that does not fit.
static char *shelve(char *entry, size_t capacity) {
  if (!has_room(capacity)) {
    evict_outgrown(capacity);
  }
  size_t before = atomic_fetch_add_explicit(&cached_bytes, capacity, memory_order_relaxed);
  for (size_t i = 0; entry && before + capacity <= CACHE_BYTES && i < SHELF_PLACES; i++) {
    entry = atomic_exchange(&shelves[shelf_for(capacity)].places[i], entry);
  }
  return entry ? withdraw(entry, capacity) : NULL;
}

void iq_buffer_free(void *buffer, size_t bytes) {
  if (!buffer) {
    return;
  }
  size_t capacity = capacity_for(bytes);
  if (!is_recycled(bytes)) {
    release(buffer, capacity);
    return;
  }
  char *surplus = shelve(buffer, capacity);
  if (surplus) {
    release(surplus, capacity);
  }
  if (surplus && capacity < IQ_HUGE_PAGE) {
    iq_buffer_note_burst();
  }
  // After shelving, so that either this thread or the one that pauses sees the buffer.
  if (atomic_load(&settings.is_paused)) {
    iq_buffer_trim();
  }
}

void iq_buffer_discard(void *buffer, size_t bytes) {
  if (!buffer) {
    return;
  }
  size_t capacity = capacity_for(bytes);
  if (is_recycled(capacity) && capacity < IQ_HUGE_PAGE) {
    // The heap would keep the pages of a block that has live neighbours.
    size_t gap = iq_gap_to_boundary(buffer, iq_page_bytes());
    size_t inside = gap < capacity ? (capacity - gap) & ~(iq_page_bytes() - 1) : 0;
    iq_pages_drop((char *)buffer + (inside ? gap : 0), inside);
  }
  release(buffer, capacity);
}

static void sweep(bool everything) {
  for (size_t index = 0; index < SHELF_COUNT; index++) {
    for (size_t i = 0; i < SHELF_PLACES; i++) {
      _Atomic(char *) *place = &shelves[index].places[i];
      char *entry = atomic_load(place);
      if (everything || is_stale(entry)) {
        iq_buffer_discard(take(place, shelf_bytes(index)), shelf_bytes(index));
      } else if (entry) {
        atomic_compare_exchange_strong(place, &entry, entry + 1);
      }
    }
  }
}

void iq_buffer_trim(void) {
  sweep(true);
}

void iq_buffer_expire(void) {
  sweep(false);
  if (atomic_exchange(&settings.had_burst, false)) {
    iq_heap_trim();
  }
}

void iq_buffer_set_recycling(bool recycles) {
  atomic_store(&settings.is_paused, !recycles);
  if (!recycles) {
    iq_buffer_trim();
  }
}

void iq_buffer_note_burst(void) {
  if (!atomic_load_explicit(&settings.had_burst, memory_order_relaxed)) {
    atomic_store(&settings.had_burst, true);
  }
}

size_t iq_buffer_held(void) {
  return atomic_load(&held_bytes);
}

size_t iq_buffer_limit(void) {
  size_t limit = atomic_load(&settings.limit);
  if (limit > 0) {
    return limit;
  }
  size_t allowance = (size_t)iq_memory_allowance();
  return atomic_compare_exchange_strong(&settings.limit, &limit, allowance) ? allowance : limit;
}

void iq_buffer_set_limit(size_t bytes) {
  atomic_store(&settings.limit, bytes < PTRDIFF_MAX ? bytes : PTRDIFF_MAX);
}
