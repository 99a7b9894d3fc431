// Reads Protocol Buffers' wire format in place. No function reads outside its message, however
// damaged. As in any protobuf reader, a field of an unexpected kind is skipped.
#pragma once

#include "base/file.h"

typedef enum iq_wire_kind {
  IQ_WIRE_VARINT = 0,
  IQ_WIRE_FIXED64 = 1,
  IQ_WIRE_BYTES = 2, // a string, a message or packed numbers
  IQ_WIRE_FIXED32 = 5,
} iq_wire_kind;

typedef struct iq_wire_field {
  uint32_t number;
  iq_wire_kind kind;
  uint64_t bits; // of a number
  iq_bytes bytes;
} iq_wire_field;

// Takes the first field off `rest`. False at the end; or at damage, which leaves `rest` not empty.
bool iq_wire_next(iq_bytes *rest, iq_wire_field *out_field);

// The same for the next string or message of a repeated field.
bool iq_wire_next_bytes(iq_bytes *rest, uint32_t number, iq_bytes *out_bytes);
size_t iq_wire_count(iq_bytes message, uint32_t number);

// Singular fields, of which the last wins.
iq_bytes iq_wire_bytes(iq_bytes message, uint32_t number);
int64_t iq_wire_number(iq_bytes message, uint32_t number, iq_wire_kind kind, int64_t fallback);

static inline int64_t iq_wire_integer(iq_bytes message, uint32_t number) {
  return iq_wire_number(message, number, IQ_WIRE_VARINT, 0);
}

// Where repeated numbers go: the low `item_size` bytes of each of the first `capacity`.
typedef struct iq_wire_array {
  void *items;
  size_t item_size;
  size_t capacity;
} iq_wire_array;

// Reads repeated numbers, packed or not, and counts them all. A zeroed array only counts.
iq_status *iq_wire_numbers(iq_bytes message, uint32_t number, iq_wire_kind kind,
                           iq_wire_array array, size_t *out_count);
