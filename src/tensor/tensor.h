// Views, which borrow their elements, and tensors, which own them.
#pragma once

#include <stdatomic.h>

#include "tensor/shape.h"
#include "tensor/type.h"

// Row-major. `data` is null while the elements are not known, and never otherwise.
typedef struct iq_view {
  iq_type type;
  iq_shape shape;
  void *data;
} iq_view;

struct iq_tensor {
  iq_view view; // the data is aligned to IQ_ALIGNMENT, unless it is a shorter list of u8
  atomic_size_t references; // 0 if it only borrows its data, of any alignment, for a call
};

static inline int64_t iq_view_count(const iq_view *view) {
  return iq_shape_count(&view->shape);
}

// The shape is known.
static inline size_t iq_view_bytes(const iq_view *view) {
  return (size_t)iq_view_count(view) * iq_type_size(view->type);
}

static inline double iq_view_float(const iq_view *view, int64_t index) {
  return iq_load_float(view->type, view->data, index);
}

static inline int64_t iq_view_integer(const iq_view *view, int64_t index) {
  return iq_load_integer(view->type, view->data, index);
}

// For a type that holds tensors.
static inline iq_tensor **iq_view_items(const iq_view *view) {
  return view->data;
}

// These do nothing for numbers, and skip nulls.
void iq_view_retain_items(const iq_view *view);
void iq_view_release_items(const iq_view *view);

// Checks that a caller's view holds what its type says.
iq_status *iq_view_check_items(const iq_view *view);

// Not terminated.
typedef struct iq_text {
  const char *data;
  size_t size;
} iq_text;

static inline iq_text iq_text_at(const iq_view *strings, int64_t index) {
  const iq_tensor *bytes = iq_view_items(strings)[index];
  return bytes ? (iq_text){bytes->view.data, (size_t)iq_view_count(&bytes->view)}
               : (iq_text){"", 0};
}

// Fills an element that is still null with a copy of `text`, or only makes room if it has no data.
iq_status *iq_text_set(const iq_view *strings, int64_t index, iq_text text);

// Fills many elements, in rising order, of a tensor that nobody else holds yet. Short strings share
// blocks of memory, each of which lasts as long as any of its strings. Set only `strings` at first.
typedef struct iq_text_writer {
  const iq_view *strings;
  struct iq_text_block *block;
  size_t used; // bytes of the block
} iq_text_writer;

// As iq_text_set.
iq_status *iq_text_write(iq_text_writer *writer, int64_t index, iq_text text);

// As iq_view_retain_items, but copies the strings that lie in blocks, so that a few strings taken
// out of many do not keep the memory of the rest. After a failure the remaining items are null.
iq_status *iq_view_detach_items(const iq_view *view);

// A tensor of the view's type and checked shape, with a copy of its data if it has any. The data
// need not be aligned.
iq_status *iq_tensor_from_view(const iq_view *view, iq_tensor **out_tensor);

// A new reference, or a copy of a tensor that borrows its data.
iq_status *iq_tensor_keep(iq_tensor *tensor, iq_tensor **out_tensor);

// Replaces a tensor that has other holders with a copy, so that the caller may write to it. The
// same goes for the items of sequences and optionals.
iq_status *iq_tensor_unshare(iq_tensor **tensor);

static inline void iq_tensor_drop(iq_tensor **tensor) {
  iq_tensor_release(*tensor);
  *tensor = NULL;
}
