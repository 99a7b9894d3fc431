#include "tensor/tensor.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory/buffer.h"
#include "base/sizes.h"
#include "tensor/kv_cache.h"

static size_t allocation_bytes(size_t bytes) {
  return iq_align(sizeof(iq_tensor)) + bytes;
}

_Static_assert(sizeof(iq_tensor) % IQ_ALIGNMENT != 0,
               "a compact tensor is told by its data's place");

// Strings are many, and without padding the short ones fit the heap's quickest bins.
static bool is_compact(const iq_view *view, size_t bytes) {
  return view->type == IQ_U8 && view->shape.rank == 1 && bytes < IQ_ALIGNMENT;
}

static int64_t count_items(const iq_view *view) {
  return iq_type_holds_tensors(view->type) ? iq_view_count(view) : 0;
}

void iq_view_retain_items(const iq_view *view) {
  for (int64_t i = 0, count = count_items(view); i < count; i++) {
    if (iq_view_items(view)[i]) {
      iq_tensor_retain(iq_view_items(view)[i]);
    }
  }
}

void iq_view_release_items(const iq_view *view) {
  for (int64_t i = 0, count = count_items(view); i < count; i++) {
    iq_tensor_release(iq_view_items(view)[i]);
  }
}

static bool is_list_of(const iq_tensor *tensor, iq_type type) {
  return tensor && tensor->view.type == type && tensor->view.shape.rank == 1;
}

static iq_status *check_map(const iq_view *map) {
  iq_tensor *const *halves = iq_view_items(map);
  iq_type keys = map->type & ~IQ_MAP;
  if (count_items(map) != 2 || !is_list_of(halves[0], keys) || !is_list_of(halves[1], IQ_F32) ||
      iq_view_count(&halves[0]->view) != iq_view_count(&halves[1]->view)) {
    return iq_error(IQ_INVALID_ARGUMENT, "a map must hold a list of %s and a list of as many f32",
                    iq_type_name(keys));
  }
  return iq_view_check_items(&halves[0]->view);
}

iq_status *iq_view_check_items(const iq_view *view) {
  bool is_text = view->type == IQ_TEXT;
  int64_t count = count_items(view);
  if ((view->type & IQ_MAP) && view->type < IQ_SEQUENCE) {
    return check_map(view);
  }
  if (view->type > IQ_MAP && (view->shape.rank != 1 || ((view->type & IQ_OPTIONAL) && count > 1))) {
    return iq_error(IQ_INVALID_ARGUMENT, "%s cannot have the shape %s", iq_type_name(view->type),
                    iq_shape_format(&view->shape).text);
  }
  iq_type expected = is_text ? IQ_U8 : iq_type_item(view->type);
  for (int64_t i = 0; i < count; i++) {
    const iq_tensor *item = iq_view_items(view)[i];
    if (item ? item->view.type != expected : !is_text) {
      return iq_error(IQ_INVALID_ARGUMENT, "item %" PRId64 " is %s but must be %s", i,
                      item ? iq_type_name(item->view.type) : "null", iq_type_name(expected));
    }
    IQ_TRY(item && !is_text ? iq_view_check_items(&item->view) : NULL);
  }
  return NULL;
}

iq_text iq_text_at(const iq_view *strings, int64_t index) {
  const iq_tensor *bytes = iq_view_items(strings)[index];
  return bytes ? (iq_text){bytes->view.data, (size_t)iq_view_count(&bytes->view)}
               : (iq_text){"", 0};
}

iq_status *iq_text_set(const iq_view *strings, int64_t index, iq_text text) {
  iq_view bytes = {IQ_U8, {1, {(int64_t)text.size}}, (void *)text.data};
  return iq_tensor_from_view(&bytes, &iq_view_items(strings)[index]);
}

iq_status *iq_tensor_from_view(const iq_view *view, iq_tensor **out_tensor) {
  size_t bytes = iq_view_bytes(view);
  bool compact = is_compact(view, bytes);
  iq_tensor *tensor =
      compact ? malloc(sizeof *tensor + bytes) : iq_buffer_allocate(allocation_bytes(bytes));
  *out_tensor = tensor;
  if (!tensor) {
    return iq_error(IQ_OUT_OF_MEMORY, "no memory for a tensor of %s %s", iq_type_name(view->type),
                    iq_shape_format(&view->shape).text);
  }
  tensor->view = *view;
  tensor->view.data = (char *)tensor + (compact ? sizeof *tensor : iq_align(sizeof *tensor));
  atomic_init(&tensor->references, 1);
  if (view->data) {
    memcpy(tensor->view.data, view->data, bytes);
    iq_view_retain_items(&tensor->view);
  } else if (iq_type_holds_tensors(view->type)) {
    memset(tensor->view.data, 0, bytes);
  }
  return NULL;
}

iq_status *iq_tensor_create(iq_type type, size_t rank, const int64_t *dims,
                            iq_tensor **out_tensor) {
  *out_tensor = NULL;
  if (iq_type_size(type) == 0) {
    return iq_error(IQ_INVALID_ARGUMENT, "%d is not an element type", (int)type);
  }
  // Strings come through here one by one, and some cores are slow to zero a whole view.
  iq_view view;
  view.type = type;
  view.data = NULL;
  IQ_TRY(iq_shape_from_dims(rank, dims, &view.shape));
  return iq_tensor_from_view(&view, out_tensor);
}

iq_tensor *iq_tensor_retain(iq_tensor *tensor) {
  atomic_fetch_add_explicit(&tensor->references, 1, memory_order_relaxed);
  return tensor;
}

iq_status *iq_tensor_keep(iq_tensor *tensor, iq_tensor **out_tensor) {
  if (atomic_load_explicit(&tensor->references, memory_order_relaxed) == 0) {
    return iq_tensor_from_view(&tensor->view, out_tensor);
  }
  *out_tensor = iq_tensor_retain(tensor);
  return NULL;
}

iq_status *iq_tensor_unshare(iq_tensor **tensor) {
  if (atomic_load_explicit(&(*tensor)->references, memory_order_acquire) != 1) {
    iq_tensor *shared = *tensor;
    iq_status *status = iq_tensor_from_view(&shared->view, tensor);
    iq_tensor_release(shared);
    IQ_TRY(status);
  }
  const iq_view *view = &(*tensor)->view;
  for (int64_t i = 0; view->type >= IQ_SEQUENCE && i < iq_view_count(view); i++) {
    IQ_TRY(iq_tensor_unshare(&iq_view_items(view)[i]));
  }
  return NULL;
}

void iq_tensor_release(iq_tensor *tensor) {
  // Its only holder need not count.
  if (!tensor || (atomic_load_explicit(&tensor->references, memory_order_acquire) != 1 &&
                  atomic_fetch_sub_explicit(&tensor->references, 1, memory_order_acq_rel) != 1)) {
    return;
  }
  if (tensor->view.data == tensor + 1) {
    free(tensor);
  } else if (iq_kv_cache_of(tensor)) {
    iq_kv_cache_free(iq_kv_cache_of(tensor));
  } else {
    iq_view_release_items(&tensor->view);
    iq_buffer_free(tensor, allocation_bytes(iq_view_bytes(&tensor->view)));
  }
}

iq_type iq_tensor_type(const iq_tensor *tensor) {
  return tensor->view.type;
}

size_t iq_tensor_rank(const iq_tensor *tensor) {
  return (size_t)tensor->view.shape.rank;
}

const int64_t *iq_tensor_dims(const iq_tensor *tensor) {
  return tensor->view.shape.dims;
}

size_t iq_tensor_bytes(const iq_tensor *tensor) {
  return iq_view_bytes(&tensor->view);
}

void *iq_tensor_data(const iq_tensor *tensor) {
  return tensor->view.data;
}
