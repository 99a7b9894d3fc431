// NumPy's .npy files: a magic string, a version, a Python dictionary, then the elements.
#include "formats/npy.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/path.h"
#include "base/sizes.h"
#include "formats/foreign.h"
#include "ops/walk.h"
#include "tensor/tensor.h"

static const char magic[] = "\x93NUMPY";
static const char zip_magic[] = "PK\3\4";

enum {
  MAGIC_BYTES = sizeof magic - 1,
  // The magic string and the version's two bytes. The dictionary's length follows.
  PREAMBLE_BYTES = MAGIC_BYTES + 2,
  // Enough to tell what another kind of file is.
  RECOGNISED_BYTES = 64,
  // A multiple of every element's size.
  CHUNK_BYTES = 8192,
  // NumPy's own default limit.
  LONGEST_DICTIONARY = 10000,
  // NumPy pads the header so that the elements start at a multiple of this.
  HEADER_ALIGNMENT = 64
};

static const char *const type_codes[] = {
    [IQ_F16] = "f2", [IQ_F32] = "f4", [IQ_F64] = "f8", [IQ_I8] = "i1",
    [IQ_I16] = "i2", [IQ_I32] = "i4", [IQ_I64] = "i8", [IQ_U8] = "u1",
    [IQ_U16] = "u2", [IQ_U32] = "u4", [IQ_U64] = "u8", [IQ_BOOL] = "b1",
};

typedef struct header {
  iq_view view;
  bool is_big_endian;
  bool is_fortran;
} header;

static iq_status *damaged(void) {
  return iq_error(IQ_INVALID_ARGUMENT, "the .npy header is truncated or damaged");
}

static const char *skip_space(const char *text) {
  return text + strspn(text, " \t");
}

// The text of a key's value and all that follows, or an empty string.
static const char *find_value(const char *dictionary, const char *key) {
  const char *found = strstr(dictionary, key);
  const char *colon = found ? strchr(found, ':') : NULL;
  return colon ? skip_space(colon + 1) : "";
}

// For example '<f4'.
static iq_status *parse_type(const char *text, header *out_header) {
  if (text[0] != '\'' && text[0] != '"') {
    return text[0] == '[' ? iq_error(IQ_UNSUPPORTED, "structured arrays are not supported")
                          : damaged();
  }
  const char *code = text + 1 + strspn(text + 1, "<>|=");
  size_t length = strspn(code, "OSUVMbcfimu0123456789");
  out_header->is_big_endian = text[1] == '>';
  for (size_t type = 0; length == 2 && type < IQ_COUNT_OF(type_codes); type++) {
    if (type_codes[type] && strncmp(code, type_codes[type], length) == 0) {
      out_header->view.type = (iq_type)type;
      return NULL;
    }
  }
  return iq_error(IQ_UNSUPPORTED,
                  "NumPy's type \"%.*s\" is not supported; save numbers or booleans", (int)length,
                  code);
}

// For example (2, 3) or (2,) or (). Python 2 wrote (2L, 3L).
static iq_status *parse_shape(const char *text, iq_shape *out_shape) {
  if (*text != '(') {
    return damaged();
  }
  int64_t dims[IQ_MAX_RANK];
  size_t rank = 0;
  for (text = skip_space(text + 1); isdigit((unsigned char)*text); rank++) {
    char *end;
    // A size too large saturates, and is refused with the rest of the shape.
    int64_t size = strtoll(text, &end, 10);
    if (rank < IQ_MAX_RANK) {
      dims[rank] = size;
    }
    text = end + strspn(end, "L, ");
  }
  return *text == ')' ? iq_shape_from_dims(rank, dims, out_shape) : damaged();
}

static iq_status *check_preamble(iq_bytes start) {
  if (start.size >= PREAMBLE_BYTES && memcmp(start.data, magic, MAGIC_BYTES) == 0) {
    int version = start.data[MAGIC_BYTES];
    return version >= 1 && version <= 3
               ? NULL
               : iq_error(IQ_UNSUPPORTED, "version %d of the .npy format is not supported",
                          version);
  }
  IQ_TRY(iq_refuse_lfs_pointer(start));
  if (start.size >= strlen(zip_magic) && memcmp(start.data, zip_magic, strlen(zip_magic)) == 0) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "this is a zip archive, such as numpy.savez or torch.save writes; "
                    "give each array a file of its own with numpy.save");
  }
  return iq_error(IQ_INVALID_ARGUMENT, "this is not a .npy file; write one with numpy.save");
}

static iq_status *read_header(FILE *file, header *out_header) {
  uint8_t start[RECOGNISED_BYTES];
  size_t size = fread(start, 1, PREAMBLE_BYTES, file);
  if (size == PREAMBLE_BYTES && memcmp(start, magic, MAGIC_BYTES) != 0) {
    size += fread(start + size, 1, sizeof start - size, file);
  }
  IQ_TRY(check_preamble((iq_bytes){start, size}));
  uint32_t length = 0;
  char dictionary[LONGEST_DICTIONARY + 1];
  if (fread(&length, start[MAGIC_BYTES] == 1 ? sizeof(uint16_t) : sizeof length, 1, file) != 1 ||
      length > LONGEST_DICTIONARY || fread(dictionary, 1, length, file) != length) {
    return damaged();
  }
  dictionary[length] = '\0';
  IQ_TRY(parse_type(find_value(dictionary, "descr"), out_header));
  IQ_TRY(parse_shape(find_value(dictionary, "shape"), &out_header->view.shape));
  const char *order = find_value(dictionary, "fortran_order");
  out_header->is_fortran = strncmp(order, "True", strlen("True")) == 0;
  return out_header->is_fortran || strncmp(order, "False", strlen("False")) == 0 ? NULL : damaged();
}

// The first axis changes fastest in the file. Returns the bytes read.
static size_t read_fortran(FILE *file, const iq_view *view) {
  int64_t strides[IQ_MAX_RANK];
  iq_shape_strides(&view->shape, strides);
  size_t size = iq_type_size(view->type);
  iq_walk walk;
  iq_walk_begin(&walk, 0);
  for (int axis = view->shape.rank - 1; axis >= 0; axis--) {
    iq_walk_add_axis(&walk, view->shape.dims[axis], strides[axis]);
  }
  uint8_t chunk[CHUNK_BYTES];
  for (size_t done = 0, total = iq_view_bytes(view); done < total;) {
    size_t wanted = (size_t)iq_min(CHUNK_BYTES, (int64_t)(total - done));
    size_t got = fread(chunk, 1, wanted, file);
    done += got;
    if (got < wanted) {
      return done;
    }
    for (size_t used = 0; used < got; used += size) {
      iq_copy_slice((uint8_t *)view->data + iq_walk_next(&walk) * size, chunk + used, size);
    }
  }
  return iq_view_bytes(view);
}

static void reverse_bytes(const iq_view *view) {
  size_t size = iq_type_size(view->type);
  uint8_t *end = (uint8_t *)view->data + iq_view_bytes(view);
  for (uint8_t *element = view->data; element < end; element += size) {
    for (size_t i = 0; i < size / 2; i++) {
      uint8_t byte = element[i];
      element[i] = element[size - 1 - i];
      element[size - 1 - i] = byte;
    }
  }
}

static iq_status *truncated(size_t held, const iq_view *view) {
  return iq_error(
      IQ_INVALID_ARGUMENT, "the file is truncated: it holds %zu bytes of data but %s %s needs %zu",
      held, iq_type_name(view->type), iq_shape_format(&view->shape).text, iq_view_bytes(view));
}

static iq_status *read_elements(FILE *file, const header *found, const iq_view *view) {
  size_t size = iq_view_bytes(view);
  size_t held = found->is_fortran ? read_fortran(file, view) : fread(view->data, 1, size, file);
  if (held < size) {
    return truncated(held, view);
  }
  // NumPy would pass over the rest, and so lose arrays or read shifted bytes in silence.
  if (fgetc(file) != EOF) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "the file goes on after its %s %s; it holds several arrays, or was damaged by "
                    "being copied as text",
                    iq_type_name(view->type), iq_shape_format(&view->shape).text);
  }
  if (found->is_big_endian) {
    reverse_bytes(view);
  }
  iq_normalize_bools(view->type, view->data, iq_view_count(view));
  return NULL;
}

iq_status *iq_npy_read(FILE *file, iq_tensor **out_tensor) {
  header found = {0};
  iq_tensor *tensor = NULL;
  iq_status *status = read_header(file, &found);
  status = status ? status : iq_tensor_from_view(&found.view, &tensor);
  status = status ? status : read_elements(file, &found, &tensor->view);
  if (ferror(file)) {
    const char *cause = errno == EISDIR ? "it is a folder" : strerror(errno);
    iq_status_free(status);
    status = iq_error(IQ_NOT_FOUND, "cannot read the file: %s", cause);
  }
  *out_tensor = status ? NULL : tensor;
  iq_tensor_release(status ? tensor : NULL);
  return status;
}

// The file is read and not mapped: it may be a pipe, or shrink while it is read.
iq_status *iq_tensor_read_npy(const char *path, iq_tensor **out_tensor) {
  *out_tensor = NULL;
  FILE *file = iq_stream_open(path, "r");
  if (!file) {
    return iq_error(IQ_NOT_FOUND, "%s: cannot open the file: %s", path, strerror(errno));
  }
  iq_status *status = iq_npy_read(file, out_tensor);
  fclose(file);
  return iq_status_annotate(status, "%s", path);
}

static bool write_file(const iq_view *view, const char *code, FILE *file) {
  // A Python tuple of one needs its comma, and any other but the empty one may have it.
  char sizes[sizeof(iq_shape_text)] = "";
  for (int axis = 0; axis < view->shape.rank; axis++) {
    size_t used = strlen(sizes);
    snprintf(sizes + used, sizeof sizes - used, "%" PRId64 ",", view->shape.dims[axis]);
  }
  char dictionary[sizeof sizes + HEADER_ALIGNMENT];
  int length = snprintf(dictionary, sizeof dictionary,
                        "{'descr': '<%s', 'fortran_order': False, 'shape': (%s)}", code, sizes);
  int start = PREAMBLE_BYTES + sizeof(uint16_t);
  int padded = (int)iq_round_up(start + length + 1, HEADER_ALIGNMENT) - start;
  return fprintf(file, "%s%c%c%c%c%-*s\n", magic, 1, 0, padded & 0xff, padded >> 8, padded - 1,
                 dictionary) > 0 &&
         fwrite(view->data, 1, iq_view_bytes(view), file) == iq_view_bytes(view);
}

iq_status *iq_tensor_write_npy(const iq_tensor *tensor, const char *path) {
  iq_type type = tensor->view.type;
  const char *code = (size_t)type < IQ_COUNT_OF(type_codes) ? type_codes[type] : NULL;
  if (!code) {
    return iq_error(IQ_UNSUPPORTED, "%s: NumPy has no type for %s", path, iq_type_name(type));
  }
  FILE *file = iq_stream_open(path, "w");
  int error = file && write_file(&tensor->view, code, file) ? 0 : errno;
  if (file && fclose(file) != 0 && !error) {
    error = errno;
  }
  return error ? iq_error(IQ_SYSTEM_ERROR, "%s: cannot write the file: %s", path, strerror(error))
               : NULL;
}
