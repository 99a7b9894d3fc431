// The constants in the file of weights.
#include <inttypes.h>
#include <stdlib.h>

#include "base/os/path.h"
#include "base/sizes.h"
#include "formats/foreign.h"
#include "formats/ir/reader.h"

enum {
  // Constants of different shapes may share bytes, up to this many times the file's size and the
  // allowance in all, so that a small file cannot ask for much memory.
  SHARING_FACTOR = 16,
  SHARING_ALLOWANCE = 1 << 20,
  // Large enough that iq_file_copy drops the pages behind it.
  CHUNK_BYTES = 256 << 10
};

// The path with ".bin" for its extension, or with ".BIN" if only that exists.
static const char *default_weights_path(iq_arena *arena, const char *path) {
  const char *dot = strrchr(iq_path_name(path), '.');
  int stem = (int)(dot ? (size_t)(dot - path) : strlen(path));
  const char *lower = iq_arena_format(arena, "%.*s.bin", stem, path);
  const char *upper = iq_arena_format(arena, "%.*s.BIN", stem, path);
  return !lower || !upper ? NULL : !iq_path_exists(lower) && iq_path_exists(upper) ? upper : lower;
}

static iq_status *open_weights(iq_ir_reader *reader) {
  const iq_source *source = reader->source;
  iq_status *status = NULL;
  if (source->weights) {
    reader->weights_name = "the weights";
    reader->weights.bytes = (iq_bytes){source->weights, source->weights_size};
  } else if (source->weights_path || !source->bytes) {
    reader->weights_name = source->weights_path
                               ? source->weights_path
                               : default_weights_path(&reader->arena, source->path);
    IQ_TRY_ALLOCATION(reader->weights_name);
    status = iq_file_open(reader->weights_name, &reader->weights);
  } else {
    return iq_error(IQ_INVALID_MODEL,
                    "the IR came without its weights; give the .bin too, or load the .xml by path");
  }
  reader->weights_allowance = SHARING_FACTOR * reader->weights.bytes.size + SHARING_ALLOWANCE;
  return iq_status_annotate(status ? status : iq_refuse_lfs_pointer(reader->weights.bytes), "%s",
                            reader->weights_name);
}

// What makes two constants the same. It has no padding, being hashed as bytes.
typedef struct description {
  const iq_ir_type *type;
  int64_t offset;
  int64_t rank;
  int64_t dims[IQ_MAX_RANK];
} description;

static iq_status *find_bytes(iq_ir_reader *reader, const iq_xml *data, int64_t needed,
                             int64_t *out_offset) {
  int64_t size = 0;
  if (!iq_ir_parse_integer(iq_xml_attribute(data, "offset"), out_offset) || *out_offset < 0 ||
      !iq_ir_parse_integer(iq_xml_attribute(data, "size"), &size) || size < 0) {
    return iq_error(IQ_INVALID_MODEL, "its offset or size is missing, or not a count of bytes");
  }
  if (size < needed) {
    return iq_error(IQ_INVALID_MODEL, "its size is %" PRId64 " bytes but its shape needs %" PRId64,
                    size, needed);
  }
  if (needed == 0) {
    return NULL;
  }
  IQ_TRY(reader->weights_name ? NULL : open_weights(reader));
  size_t available = reader->weights.bytes.size;
  if ((uint64_t)size > available || (uint64_t)*out_offset > available - (size_t)size) {
    return iq_error(IQ_INVALID_MODEL,
                    "%s: %" PRId64 " bytes at %" PRId64 " lie past the end, which is at %zu; the "
                    "file is truncated or belongs to another model",
                    reader->weights_name, size, *out_offset, available);
  }
  return NULL;
}

// What each code of a type without a `port` stands for, in its `held` type.
typedef union code_table {
  float reals[1 << 8];
  uint8_t levels[1 << 8];
} code_table;

// The first element is in the lowest bits of a byte, except for u1.
static void unpack(const iq_ir_type *type, const code_table *table, const uint8_t *bytes,
                   void *elements, int64_t count) {
  unsigned mask = (1U << type->bits) - 1;
  for (int64_t i = 0; i < count; i++) {
    int64_t bit = i * type->bits;
    unsigned code = bytes[bit / 8] >> (type->bits == 1 ? 7 - bit % 8 : bit % 8) & mask;
    if (type->held == IQ_F32) {
      ((float *)elements)[i] = table->reals[code];
    } else {
      ((uint8_t *)elements)[i] = table->levels[code];
    }
  }
}

// In pieces, because the file's bytes may be misaligned and should not all stay in memory.
static iq_status *widen(iq_ir_reader *reader, const iq_ir_type *type, iq_bytes bytes,
                        const iq_view *view) {
  uint8_t *chunk = malloc(CHUNK_BYTES);
  IQ_TRY_ALLOCATION(chunk);
  code_table table = {0};
  for (int code = 0; type->port == IQ_TYPE_NONE && code < 1 << type->bits; code++) {
    iq_store_float(type->held, &table, code, iq_ir_decode(type, (uint8_t)code));
  }
  for (size_t done = 0; done < bytes.size; done += CHUNK_BYTES) {
    iq_bytes part = {bytes.data + done, (size_t)iq_min(CHUNK_BYTES, (int64_t)(bytes.size - done))};
    iq_file_copy(&reader->weights, part, chunk);
    int64_t first = (int64_t)done * 8 / type->bits;
    int64_t count = iq_min((int64_t)part.size * 8 / type->bits, iq_view_count(view) - first);
    void *elements = (uint8_t *)view->data + (size_t)first * iq_type_size(view->type);
    if (type->port == IQ_TYPE_NONE) {
      unpack(type, &table, chunk, elements, count);
    } else {
      iq_convert(type->port, chunk, view->type, elements, count);
    }
  }
  free(chunk);
  return NULL;
}

static iq_status *load(iq_ir_net *net, const description *wanted, const iq_shape *shape,
                       size_t size, iq_value **out_value) {
  iq_ir_reader *reader = net->reader;
  const iq_ir_type *type = wanted->type;
  if (size > reader->weights_allowance) {
    return iq_error(IQ_UNSUPPORTED, "%s: the constants take more than %d times the file's size",
                    reader->weights_name, SHARING_FACTOR);
  }
  reader->weights_allowance -= size;
  *out_value = iq_emit_constant(net->builder, &(iq_view){type->held, *shape});
  if (net->builder->status || size == 0) {
    return NULL;
  }
  const iq_view *view = &(*out_value)->view;
  iq_bytes bytes = {reader->weights.bytes.data + wanted->offset, size};
  if (type->port != type->held) {
    return widen(reader, type, bytes, view);
  }
  iq_file_copy(&reader->weights, bytes, view->data);
  iq_normalize_bools(view->type, view->data, iq_view_count(view));
  return NULL;
}

iq_status *iq_ir_read_constant(iq_ir_net *net, const iq_xml *data, iq_value **out_value) {
  iq_arena *arena = &net->reader->arena;
  description *wanted = iq_arena_allocate(arena, 1, sizeof *wanted);
  IQ_TRY_ALLOCATION(wanted);
  iq_shape shape = {0};
  IQ_TRY(iq_ir_find_type(iq_xml_attribute(data, "element_type"), &wanted->type));
  IQ_TRY(iq_ir_parse_shape(arena, iq_xml_attribute(data, "shape"), &shape));
  if (iq_shape_count(&shape) < 0) {
    return iq_error(IQ_INVALID_MODEL, "its shape is not fixed");
  }
  int64_t size = iq_divide_up(iq_shape_count(&shape) * wanted->type->bits, 8);
  IQ_TRY(find_bytes(net->reader, data, size, &wanted->offset));
  wanted->rank = shape.rank;
  memcpy(wanted->dims, shape.dims, (size_t)shape.rank * sizeof *shape.dims);
  void **slot = iq_table_slot(&net->constants, arena, wanted, sizeof *wanted);
  IQ_TRY_ALLOCATION(slot);
  *out_value = *slot;
  IQ_TRY(*out_value ? NULL : load(net, wanted, &shape, (size_t)size, out_value));
  *slot = *out_value;
  return NULL;
}
