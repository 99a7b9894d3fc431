// Tensors whose bytes are in other files. A model must not be able to read outside its folder.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/os/path.h"
#include "formats/foreign.h"
#include "formats/onnx/file/hub_cache.h"
#include "formats/onnx/reader.h"

// Tied weights may share their bytes, but without a limit a small model could name one large file
// until memory is full.
enum {
  MOST_READS_OF_A_FILE = 16
};

typedef struct iq_onnx_allowance {
  size_t bytes;
} allowance;

static iq_bytes find_entry(iq_bytes tensor, const char *key) {
  iq_bytes value = {0};
  for (iq_bytes entry; iq_wire_next_bytes(&tensor, TENSOR_EXTERNAL_DATA, &entry);) {
    if (iq_bytes_equal(iq_wire_bytes(entry, ENTRY_KEY), key)) {
      value = iq_wire_bytes(entry, ENTRY_VALUE);
    }
  }
  return value;
}

// Leaves `number` alone if the entry is absent.
static iq_status *read_number(iq_bytes tensor, const char *key, size_t *number) {
  iq_bytes digits = find_entry(tensor, key);
  size_t value = 0;
  for (size_t i = 0; i < digits.size; i++) {
    unsigned digit = digits.data[i] - (unsigned)'0';
    if (digit > 9 || __builtin_mul_overflow(value, 10, &value) ||
        __builtin_add_overflow(value, digit, &value)) {
      return iq_error(IQ_INVALID_MODEL, "its %s is not a valid number of bytes", key);
    }
  }
  *number = digits.size ? value : *number;
  return NULL;
}

// Both are resolved, so only the root of a file system or a drive ends in a slash.
static bool is_inside(const char *path, const char *folder) {
  size_t length = strlen(folder);
  return strncmp(path, folder, length) == 0 && (path[length] == '/' || folder[length - 1] == '/');
}

// Whether the text alone leads out of the folder, or to something that is not a file in it.
static bool climbs(const char *location) {
  bool does = iq_is_separator(location[0]);
  for (const char *part = location; !does && *part; part += iq_is_separator(*part)) {
    size_t length = strcspn(part, IQ_PATH_SEPARATORS);
    does = length <= 2 && strspn(part, ".") == length ? length == 2 && part[length]
                                                      : !iq_name_is_ordinary(part, length);
    part += length;
  }
  return does;
}

// Whether the file lies in the very folder of the one that the model's path links to.
static bool is_beside_target(const char *model_path, const char *real_file) {
  char model[IQ_PATH_BYTES];
  size_t length = (size_t)(iq_path_name(real_file) - real_file);
  return model_path && iq_path_resolve(model_path, model) &&
         iq_path_name(model) == model + length && strncmp(model, real_file, length) == 0;
}

// After following links, the file must lie under the folder for external data, beside the model's
// own file, or in the model's repository in the Hugging Face cache.
static iq_status *resolve(const iq_source *source, const char *location, char *out_path) {
  const char *model_path = source->weights_path ? NULL : source->path;
  char folder[IQ_PATH_BYTES];
  char given[IQ_PATH_BYTES];
  if (!climbs(location)) {
    if (!(model_path ? iq_path_resolve_folder(model_path, folder)
                     : iq_path_resolve(source->weights_path, folder))) {
      return iq_error(IQ_NOT_FOUND, "cannot find the folder %s%s: %s", model_path ? "of " : "",
                      model_path ? model_path : source->weights_path, strerror(errno));
    }
    if (snprintf(given, sizeof given, "%s/%s", folder, location) >= (int)sizeof given) {
      return iq_error(IQ_INVALID_MODEL, "the path is too long");
    }
    if (!iq_path_resolve(given, out_path)) {
      return iq_error(IQ_NOT_FOUND, "%s; it belongs %s%s", strerror(errno),
                      model_path ? "beside the model" : "in ", model_path ? "" : folder);
    }
    if (is_inside(out_path, folder) || is_beside_target(model_path, out_path) ||
        iq_hub_cache_holds(folder, model_path, given)) {
      return NULL;
    }
  }
  return iq_error(IQ_INVALID_MODEL, "it lies outside the model's folder, which is not allowed");
}

static iq_status *open_location(iq_onnx_reader *reader, const char *location) {
  if (reader->external_location && strcmp(reader->external_location, location) == 0) {
    return NULL;
  }
  const iq_source *source = reader->reading->source;
  if (source->bytes && !source->weights_path) {
    return iq_error(IQ_NOT_FOUND, "a model given as bytes has no folder; load it from its path, or "
                                  "name the folder of its external data");
  }
  iq_file_close(&reader->external_file);
  char path[IQ_PATH_BYTES] = "";
  IQ_TRY(resolve(source, location, path));
  IQ_TRY(iq_file_open(path, &reader->external_file));
  IQ_TRY(iq_stamps_check(reader->reading->stamps, location, &reader->external_file));
  const char *key = iq_arena_string(&reader->arena, path);
  allowance whole = {reader->external_file.bytes.size * MOST_READS_OF_A_FILE};
  allowance *fresh = iq_arena_copy(&reader->arena, &whole, 1, sizeof whole);
  reader->external_allowance =
      key ? iq_table_intern(&reader->external_files, &reader->arena, key, strlen(key), fresh)
          : NULL;
  IQ_TRY_ALLOCATION(reader->external_allowance);
  reader->external_location = location;
  return NULL;
}

static iq_status *find_range(iq_onnx_reader *reader, iq_bytes tensor, size_t length,
                             iq_bytes *out_bytes) {
  iq_bytes file = reader->external_file.bytes;
  size_t offset = 0;
  IQ_TRY(read_number(tensor, "offset", &offset));
  IQ_TRY(read_number(tensor, "length", &length));
  IQ_TRY(iq_refuse_lfs_pointer(file));
  if (offset > file.size || length > file.size - offset) {
    return iq_error(IQ_INVALID_MODEL,
                    "the file has %zu bytes but the tensor takes %zu from byte %zu; it may be "
                    "truncated or belong to another model",
                    file.size, length, offset);
  }
  if (length > reader->external_allowance->bytes) {
    return iq_error(IQ_UNSUPPORTED, "the model's tensors cover the file more than %d times over",
                    MOST_READS_OF_A_FILE);
  }
  reader->external_allowance->bytes -= length;
  *out_bytes = (iq_bytes){file.data + offset, length};
  return NULL;
}

iq_status *iq_onnx_find_external(iq_onnx_reader *reader, iq_bytes tensor, size_t size,
                                 iq_bytes *out_bytes) {
  iq_bytes name = find_entry(tensor, "location");
  const char *location = iq_onnx_text(&reader->arena, name);
  IQ_TRY_ALLOCATION(location);
  iq_status *status = name.size && iq_bytes_equal(name, location)
                          ? open_location(reader, location)
                          : iq_error(IQ_INVALID_MODEL, "this is not a file name");
  status = status ? status : find_range(reader, tensor, size, out_bytes);
  return iq_status_annotate(status, "external data \"%s\"", location);
}
