// Reading UTF-8.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The length of the character that starts here, or 0 for what is not UTF-8. `available` is not 0.
static inline size_t iq_utf8_length(const void *text, size_t available) {
  static const uint32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
  const uint8_t *bytes = text;
  if (bytes[0] < 0x80) {
    return 1;
  }
  size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
  if (bytes[0] < 0xc0 || bytes[0] >= 0xf8 || length > available) {
    return 0;
  }
  uint32_t code = bytes[0] & (0x7fU >> length);
  for (size_t i = 1; i < length; i++) {
    if ((bytes[i] & 0xc0) != 0x80) {
      return 0;
    }
    code = code << 6 | (bytes[i] & 0x3fU);
  }
  bool is_surrogate = code >= 0xd800 && code < 0xe000;
  return code < smallest[length] || code > 0x10ffff || is_surrogate ? 0 : length;
}

// The number of characters, or -1 if the text is not UTF-8.
static inline int64_t iq_utf8_count(const char *text, size_t size) {
  int64_t count = 0;
  for (size_t done = 0; done < size; count++) {
    size_t length = iq_utf8_length(text + done, size - done);
    if (length == 0) {
      return -1;
    }
    done += length;
  }
  return count;
}
