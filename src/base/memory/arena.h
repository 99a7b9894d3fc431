// Many small allocations that are freed together. A zeroed arena is empty. Not thread-safe.
#pragma once

#include <stddef.h>

typedef struct iq_arena {
  struct iq_arena_block *blocks;
  size_t used;
} iq_arena;

// `count` zeroed items, aligned for any scalar. Null only if memory is short or the size overflows.
void *iq_arena_allocate(iq_arena *arena, size_t count, size_t size);
void *iq_arena_copy(iq_arena *arena, const void *items, size_t count, size_t size);

// A terminated copy of `length` bytes.
char *iq_arena_text(iq_arena *arena, const char *text, size_t length);
char *iq_arena_string(iq_arena *arena, const char *string);
__attribute__((format(printf, 2, 3))) char *iq_arena_format(iq_arena *arena, const char *format,
                                                            ...);

// Returns `items` or a larger copy, with room for item number `count`. The array must have been
// grown by this function alone, one item at a time from null.
void *iq_arena_grow(iq_arena *arena, void *items, size_t count, size_t size);

// Forgets every allocation but keeps enough memory to repeat them without the heap.
void iq_arena_reset(iq_arena *arena);
void iq_arena_free(iq_arena *arena);
