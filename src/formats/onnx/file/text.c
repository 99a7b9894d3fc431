#include <stdio.h>

#include "base/utf8.h"
#include "formats/onnx/reader.h"

enum {
  ESCAPE_LENGTH = sizeof "\\xNN" - 1
};

// Returns the length. With a null `text` it only measures.
static size_t escape(iq_bytes bytes, char *text) {
  size_t written = 0;
  for (size_t i = 0; i < bytes.size;) {
    size_t length = bytes.data[i] ? iq_utf8_length(bytes.data + i, bytes.size - i) : 0;
    if (text && length) {
      memcpy(text + written, bytes.data + i, length);
    } else if (text) {
      snprintf(text + written, ESCAPE_LENGTH + 1, "\\x%02x", bytes.data[i]);
    }
    written += length ? length : ESCAPE_LENGTH;
    i += length ? length : 1;
  }
  return written;
}

const char *iq_onnx_text(iq_arena *arena, iq_bytes bytes) {
  size_t length = escape(bytes, NULL);
  if (length == bytes.size) {
    return iq_arena_text(arena, (const char *)bytes.data, length);
  }
  char *text = iq_arena_allocate(arena, length + 1, 1);
  escape(bytes, text);
  return text;
}

const char *iq_onnx_label(iq_onnx_reader *reader, iq_bytes bytes) {
  const char *text = iq_onnx_text(&reader->arena, bytes);
  return text ? text : "?";
}
