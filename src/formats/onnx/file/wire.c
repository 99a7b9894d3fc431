#include "formats/onnx/file/wire.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are copied as they are stored");

enum {
  LONGEST_VARINT_BYTES = 10
};

static void skip(iq_bytes *rest, size_t size) {
  rest->data += size;
  rest->size -= size;
}

static size_t fixed_size(iq_wire_kind kind) {
  return kind == IQ_WIRE_FIXED64 ? 8 : kind == IQ_WIRE_FIXED32 ? 4 : 0;
}

static bool take_varint(iq_bytes *rest, uint64_t *out_bits) {
  *out_bits = 0;
  for (size_t i = 0; i < rest->size && i < LONGEST_VARINT_BYTES; i++) {
    *out_bits |= (uint64_t)(rest->data[i] & 0x7f) << (7 * i);
    if (rest->data[i] < 0x80) {
      skip(rest, i + 1);
      return true;
    }
  }
  return false;
}

static bool take_number(iq_bytes *rest, iq_wire_kind kind, uint64_t *out_bits) {
  if (kind == IQ_WIRE_VARINT || kind == IQ_WIRE_BYTES) {
    return take_varint(rest, out_bits);
  }
  size_t size = fixed_size(kind);
  if (size == 0 || rest->size < size) {
    return false;
  }
  *out_bits = 0;
  memcpy(out_bits, rest->data, size);
  skip(rest, size);
  return true;
}

bool iq_wire_next(iq_bytes *rest, iq_wire_field *out_field) {
  iq_bytes after = *rest;
  uint64_t tag;
  if (!take_varint(&after, &tag) || tag >> 3 == 0 || tag > UINT32_MAX) {
    return false;
  }
  *out_field = (iq_wire_field){(uint32_t)(tag >> 3), (iq_wire_kind)(tag & 7)};
  if (!take_number(&after, out_field->kind, &out_field->bits)) {
    return false;
  }
  if (out_field->kind == IQ_WIRE_BYTES) {
    if (out_field->bits > after.size) {
      return false;
    }
    out_field->bytes = (iq_bytes){after.data, out_field->bits};
    skip(&after, out_field->bits);
  }
  *rest = after;
  return true;
}

bool iq_wire_next_bytes(iq_bytes *rest, uint32_t number, iq_bytes *out_bytes) {
  for (iq_wire_field field; iq_wire_next(rest, &field);) {
    if (field.number == number && field.kind == IQ_WIRE_BYTES) {
      *out_bytes = field.bytes;
      return true;
    }
  }
  return false;
}

size_t iq_wire_count(iq_bytes message, uint32_t number) {
  size_t count = 0;
  for (iq_bytes item; iq_wire_next_bytes(&message, number, &item);) {
    count++;
  }
  return count;
}

iq_bytes iq_wire_bytes(iq_bytes message, uint32_t number) {
  iq_bytes last = {0};
  for (iq_bytes item; iq_wire_next_bytes(&message, number, &item);) {
    last = item;
  }
  return last;
}

int64_t iq_wire_number(iq_bytes message, uint32_t number, iq_wire_kind kind, int64_t fallback) {
  int64_t last = fallback;
  for (iq_wire_field field; iq_wire_next(&message, &field);) {
    if (field.number == number && field.kind == kind) {
      last = (int64_t)field.bits;
    }
  }
  return last;
}

static void append(iq_wire_array array, size_t *count, const void *items, size_t item_count) {
  if (*count < array.capacity) {
    size_t room = array.capacity - *count;
    memcpy((char *)array.items + *count * array.item_size, items,
           (item_count < room ? item_count : room) * array.item_size);
  }
  *count += item_count;
}

static bool append_packed(iq_wire_array array, size_t *count, iq_bytes packed, iq_wire_kind kind) {
  size_t size = fixed_size(kind);
  if (size != 0 && (size == array.item_size || array.capacity == 0)) {
    append(array, count, packed.data, packed.size / size);
    return packed.size % size == 0;
  }
  for (uint64_t bits; take_number(&packed, kind, &bits);) {
    append(array, count, &bits, 1);
  }
  return packed.size == 0;
}

iq_status *iq_wire_numbers(iq_bytes message, uint32_t number, iq_wire_kind kind,
                           iq_wire_array array, size_t *out_count) {
  *out_count = 0;
  for (iq_wire_field field; iq_wire_next(&message, &field);) {
    if (field.number == number && field.kind == kind) {
      append(array, out_count, &field.bits, 1);
    } else if (field.number == number && field.kind == IQ_WIRE_BYTES &&
               !append_packed(array, out_count, field.bytes, kind)) {
      return iq_error(IQ_INVALID_MODEL, "a list of numbers is damaged");
    }
  }
  return NULL;
}
