// Reading and writing UTF-8.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
  IQ_UTF8_MOST_BYTES = 4
};

// The length of the character that starts here, or 0 for what is not UTF-8. `available` is not 0.
static inline size_t iq_utf8_read(const void *text, size_t available, uint32_t *out_code) {
  static const uint32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
  const uint8_t *bytes = text;
  *out_code = bytes[0];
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
  *out_code = code;
  bool is_surrogate = code >= 0xd800 && code < 0xe000;
  return code < smallest[length] || code > 0x10ffff || is_surrogate ? 0 : length;
}

static inline size_t iq_utf8_length(const void *text, size_t available) {
  return iq_utf8_read(text, available, &(uint32_t){0});
}

// Returns the character's length.
static inline size_t iq_utf8_write(uint32_t code, char *out_text) {
  size_t length = 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  for (size_t i = length - 1; i > 0; i--, code >>= 6) {
    out_text[i] = (char)(0x80 | (code & 0x3f));
  }
  out_text[0] = (char)(length == 1 ? code : 0xff00 >> length | code);
  return length;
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
