#include "base/os/windows/libc.h"

#include <search.h>
#include <stdlib.h>

#include "base/os/windows/api.h"

void *reallocarray(void *items, size_t count, size_t size) {
  size_t bytes = 0;
  return __builtin_mul_overflow(count, size, &bytes) ? NULL : realloc(items, bytes);
}

char *stpcpy(char *destination, const char *text) {
  size_t length = strlen(text);
  return (char *)memcpy(destination, text, length + 1) + length;
}

char *strsep(char **rest, const char *separators) {
  char *first = *rest;
  char *end = first ? strpbrk(first, separators) : NULL;
  if (end) {
    *end++ = '\0';
  }
  *rest = end;
  return first;
}

void *memmem(const void *bytes, size_t size, const void *sought, size_t sought_size) {
  for (size_t i = 0; i + sought_size <= size; i++) {
    if (memcmp((const char *)bytes + i, sought, sought_size) == 0) {
      return (char *)bytes + i;
    }
  }
  return NULL;
}

// Numbers go by their value, as in Explorer. Names that it takes for equal go by their bytes.
int strverscmp(const char *a, const char *b) {
  static const char digits[] = "0123456789";
  for (const char *left = a, *right = b; *left && *right; left++, right++) {
    bool starts_number = left == a || !strchr(digits, left[-1]);
    if (starts_number && strchr(digits, *left) && strchr(digits, *right)) {
      left += strspn(left, "0") - !strspn(left + strspn(left, "0"), digits);
      right += strspn(right, "0") - !strspn(right + strspn(right, "0"), digits);
      if (strspn(left, digits) != strspn(right, digits)) {
        return strspn(left, digits) < strspn(right, digits) ? -1 : 1;
      }
    }
    if (*left != *right || !left[1] != !right[1]) {
      return strcmp(left, right);
    }
  }
  return strcmp(a, b);
}

typedef struct ordering {
  int (*compare)(const void *, const void *, void *);
  void *context;
} ordering;

static int compare_by(void *context, const void *a, const void *b) {
  const ordering *order = context;
  return order->compare(a, b, order->context);
}

void qsort_r(void *items, size_t count, size_t size,
             int (*compare)(const void *, const void *, void *), void *context) {
  qsort_s(items, count, size, compare_by, &(ordering){compare, context});
}
