#include "formats/foreign.h"

#include <string.h>

#include "base/sizes.h"

typedef struct signature {
  size_t offset;
  const char *bytes;
  size_t size;
  const char *message;
} signature;

#define SIGNATURE(offset, bytes, message)                                                          \
  { (offset), (bytes), sizeof(bytes) - 1, (message) }

// An ONNX producer's name starts at byte 4 too, so the zeros before a name there matter.
static const signature signatures[] = {
    SIGNATURE(0, "PK\3\4",
              "this is a zip archive, such as a PyTorch checkpoint; unpack it, or export the model "
              "with torch.onnx.export"),
    SIGNATURE(0, "\x80\x02",
              "this is a Python pickle, such as a PyTorch checkpoint; export the model to ONNX"),
    SIGNATURE(0, "\x80\x04", "this is a Python pickle; export the model to ONNX"),
    SIGNATURE(0, "\x1f\x8b", "this is a gzip archive; unpack it first"),
    SIGNATURE(0, "\x93NUMPY", "this is a NumPy array, not a model"),
    SIGNATURE(0, "\x89HDF", "this is an HDF5 file, such as a Keras model; export it to ONNX"),
    SIGNATURE(0, "GGUF", "this is a GGUF file; inferq reads ONNX and OpenVINO IR"),
    SIGNATURE(2, "\0\0TFL3", "this is a TensorFlow Lite model; convert it to ONNX"),
    SIGNATURE(2, "\0\0ORTM",
              "this is ONNX Runtime's own .ort format; use the .onnx it was made from"),
    SIGNATURE(4, "\0\0\0\0{\"",
              "this is a safetensors file, which holds weights alone; export the model to ONNX"),
};

static bool has_at(iq_bytes file, size_t offset, const char *bytes, size_t size) {
  return file.size >= offset + size && memcmp(file.data + offset, bytes, size) == 0;
}

static iq_bytes skip_space(iq_bytes file) {
  size_t start = has_at(file, 0, "\xef\xbb\xbf", 3) ? 3 : 0;
  while (start < file.size && file.data[start] && strchr(" \t\r\n", file.data[start])) {
    start++;
  }
  return (iq_bytes){file.data + start, file.size - start};
}

static bool opens_with(iq_bytes file, const char *words) {
  iq_bytes text = skip_space(file);
  return text.size >= strlen(words) &&
         strncasecmp((const char *)text.data, words, strlen(words)) == 0;
}

bool iq_is_markup(iq_bytes file) {
  return opens_with(file, "<") || has_at(file, 0, "\xff\xfe<\0", 4) ||
         has_at(file, 0, "\xfe\xff\0<", 4);
}

iq_status *iq_refuse_lfs_pointer(iq_bytes file) {
  static const char first_line[] = "version https://git-lfs.github.com/spec/";
  if (has_at(file, 0, first_line, sizeof first_line - 1)) {
    return iq_error(IQ_INVALID_MODEL,
                    "this is a Git LFS pointer, not the file itself; run \"git lfs pull\"");
  }
  return NULL;
}

iq_status *iq_refuse_foreign(iq_bytes file) {
  if (file.size == 0) {
    return iq_error(IQ_INVALID_MODEL, "the file is empty; download or export it again");
  }
  IQ_TRY(iq_refuse_lfs_pointer(file));
  if (opens_with(file, "<!doctype html") || opens_with(file, "<html")) {
    return iq_error(IQ_INVALID_MODEL,
                    "this is a web page, not a model; download the raw file that it shows");
  }
  for (size_t i = 0; i < IQ_COUNT_OF(signatures); i++) {
    if (has_at(file, signatures[i].offset, signatures[i].bytes, signatures[i].size)) {
      return iq_error(IQ_INVALID_MODEL, "%s", signatures[i].message);
    }
  }
  return NULL;
}
