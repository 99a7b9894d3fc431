#include "base/memory/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory/buffer.h"
#include "base/os/memory.h"

enum {
  FIRST_BLOCK_BYTES = 4096,
  FIRST_ARRAY_ITEMS = 4
};

typedef struct iq_arena_block {
  struct iq_arena_block *older;
  struct iq_arena_block *newer; // after a reset, those past the arena's current one are empty
  size_t capacity;
  alignas(max_align_t) char bytes[];
} block;

static block *add_block(iq_arena *arena, size_t capacity) {
  block *added = malloc(sizeof *added + capacity);
  if (added) {
    // A walk over a large graph would otherwise miss the address cache every few nodes.
    iq_ask_for_huge_pages(added->bytes, capacity);
    added->older = arena->blocks;
    added->newer = NULL;
    added->capacity = capacity;
    if (added->older) {
      added->older->newer = added;
    }
    arena->blocks = added;
    arena->used = 0;
  }
  return added;
}

void *iq_arena_allocate(iq_arena *arena, size_t count, size_t size) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 4) {
    return NULL;
  }
  bytes = (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
  block *newest = arena->blocks;
  while (newest && newest->capacity - arena->used < bytes && newest->newer) {
    newest = arena->blocks = newest->newer;
    arena->used = 0;
  }
  if (!newest || newest->capacity - arena->used < bytes) {
    size_t capacity = newest ? newest->capacity + newest->capacity / 2 : FIRST_BLOCK_BYTES;
    newest = add_block(arena, capacity > bytes ? capacity : bytes);
    if (!newest) {
      return NULL;
    }
  }
  char *memory = newest->bytes + arena->used;
  arena->used += bytes;
  return memset(memory, 0, bytes);
}

void *iq_arena_copy(iq_arena *arena, const void *items, size_t count, size_t size) {
  void *copy = iq_arena_allocate(arena, count, size);
  return copy && count ? memcpy(copy, items, count * size) : copy;
}

char *iq_arena_text(iq_arena *arena, const char *text, size_t length) {
  char *copy = iq_arena_allocate(arena, length + 1, 1);
  return copy && length ? memcpy(copy, text, length) : copy;
}

char *iq_arena_string(iq_arena *arena, const char *string) {
  return iq_arena_text(arena, string, strlen(string));
}

char *iq_arena_format(iq_arena *arena, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(NULL, 0, format, arguments);
  va_end(arguments);
  char *text = length < 0 ? NULL : iq_arena_allocate(arena, (size_t)length + 1, 1);
  if (text) {
    va_start(arguments, format);
    vsnprintf(text, (size_t)length + 1, format, arguments);
    va_end(arguments);
  }
  return text;
}

void *iq_arena_grow(iq_arena *arena, void *items, size_t count, size_t size) {
  if (count == 0) {
    return iq_arena_allocate(arena, FIRST_ARRAY_ITEMS, size);
  }
  if (count < FIRST_ARRAY_ITEMS || (count & (count - 1)) != 0) {
    return items;
  }
  void *larger = iq_arena_allocate(arena, 2 * count, size);
  return larger ? memcpy(larger, items, count * size) : NULL;
}

void iq_arena_reset(iq_arena *arena) {
  arena->used = 0;
  while (arena->blocks && arena->blocks->older) {
    arena->blocks = arena->blocks->older;
  }
}

void iq_arena_free(iq_arena *arena) {
  iq_arena_reset(arena);
  while (arena->blocks) {
    block *newer = arena->blocks->newer;
    free(arena->blocks);
    arena->blocks = newer;
  }
}
