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

enum {
  // Large enough to be recycled, and small enough that a string that outlives the rest keeps
  // little.
  MOST_BLOCK_BYTES = 128 << 10,
  // A guess at the size of the strings still to come.
  USUAL_STRING_BYTES = 16,
};

// Its strings follow it.
typedef struct iq_text_block {
  atomic_size_t strings; // that still have a holder
  size_t bytes;
} iq_text_block;

typedef struct block_string {
  iq_tensor tensor;
  iq_text_block *block;
  char data[];
} block_string;

_Static_assert(sizeof(block_string) % IQ_ALIGNMENT != 0, "it is told by its data's place");

static iq_text_block *block_of(const iq_tensor *tensor) {
  bool is_inside = (uintptr_t)tensor->view.data == (uintptr_t)tensor + sizeof(block_string);
  return is_inside ? ((const block_string *)tensor)->block : NULL;
}

// Accepts null.
static void leave_block(iq_text_block *block, size_t strings) {
  if (block &&
      atomic_fetch_sub_explicit(&block->strings, strings, memory_order_acq_rel) == strings) {
    iq_buffer_free(block, block->bytes);
  }
}

// Returns whether the reference was the last. A tensor's only holder need not count.
static bool drop_reference(iq_tensor *tensor) {
  return tensor && (atomic_load_explicit(&tensor->references, memory_order_acquire) == 1 ||
                    atomic_fetch_sub_explicit(&tensor->references, 1, memory_order_acq_rel) == 1);
}

static void destroy(iq_tensor *tensor) {
  if (tensor->view.data == tensor + 1) {
    free(tensor);
  } else if (block_of(tensor)) {
    leave_block(block_of(tensor), 1);
  } else if (iq_kv_cache_of(tensor)) {
    iq_kv_cache_free(iq_kv_cache_of(tensor));
  } else {
    iq_view_release_items(&tensor->view);
    iq_buffer_free(tensor, allocation_bytes(iq_view_bytes(&tensor->view)));
  }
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
  // Neighbours mostly share a block, and leave it together.
  iq_text_block *block = NULL;
  size_t leaving = 0;
  for (int64_t i = 0, count = count_items(view); i < count; i++) {
    iq_tensor *item = iq_view_items(view)[i];
    if (!drop_reference(item)) {
      continue;
    }
    iq_text_block *own = block_of(item);
    if (!own) {
      destroy(item);
    } else if (own == block) {
      leaving++;
    } else {
      leave_block(block, leaving);
      block = own;
      leaving = 1;
    }
  }
  leave_block(block, leaving);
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

iq_status *iq_text_set(const iq_view *strings, int64_t index, iq_text text) {
  iq_view bytes = {IQ_U8, {1, {(int64_t)text.size}}, (void *)text.data};
  return iq_tensor_from_view(&bytes, &iq_view_items(strings)[index]);
}

static size_t bytes_in_block(size_t size) {
  return sizeof(block_string) + (size_t)iq_round_up((int64_t)size, _Alignof(block_string));
}

// For the string at `index`, which takes `bytes`, and those after it.
static iq_status *open_block(iq_text_writer *writer, int64_t index, size_t bytes) {
  int64_t later = iq_view_count(writer->strings) - index - 1;
  bytes += sizeof(iq_text_block) + (size_t)later * bytes_in_block(USUAL_STRING_BYTES);
  bytes = bytes < MOST_BLOCK_BYTES ? bytes : MOST_BLOCK_BYTES;
  writer->block = iq_buffer_allocate(bytes);
  IQ_TRY_ALLOCATION(writer->block);
  atomic_init(&writer->block->strings, 0);
  writer->block->bytes = bytes;
  writer->used = sizeof(iq_text_block);
  return NULL;
}

iq_status *iq_text_write(iq_text_writer *writer, int64_t index, iq_text text) {
  if (text.size >= IQ_ALIGNMENT) {
    return iq_text_set(writer->strings, index, text);
  }
  size_t bytes = bytes_in_block(text.size);
  if (!writer->block || bytes > writer->block->bytes - writer->used) {
    IQ_TRY(open_block(writer, index, bytes));
  }
  iq_text_block *block = writer->block;
  block_string *string = (block_string *)((char *)block + writer->used);
  writer->used += bytes;
  // No other thread sees the block yet.
  size_t before = atomic_load_explicit(&block->strings, memory_order_relaxed);
  atomic_store_explicit(&block->strings, before + 1, memory_order_relaxed);
  // Some cores are slow to zero a whole view, but not to copy one.
  static const iq_view list = {IQ_U8, {1}};
  memcpy(&string->tensor.view, &list, sizeof list);
  string->tensor.view.shape.dims[0] = (int64_t)text.size;
  string->tensor.view.data = string->data;
  atomic_init(&string->tensor.references, 1);
  string->block = block;
  if (text.data) {
    memcpy(string->data, text.data, text.size);
  }
  iq_view_items(writer->strings)[index] = &string->tensor;
  return NULL;
}

iq_status *iq_view_detach_items(const iq_view *view) {
  iq_text_writer writer = {view};
  iq_tensor **items = iq_view_items(view);
  for (int64_t i = 0, count = count_items(view); i < count; i++) {
    iq_status *status = NULL;
    if (items[i] && view->type == IQ_TEXT && block_of(items[i])) {
      status = iq_text_write(&writer, i, iq_text_at(view, i));
    } else if (items[i]) {
      iq_tensor_retain(items[i]);
    }
    if (status) {
      memset(items + i, 0, (size_t)(count - i) * sizeof(iq_tensor *));
      return status;
    }
  }
  return NULL;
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

iq_status *iq_tensor_create_text(size_t rank, const int64_t *dims, const char *const *strings,
                                 const size_t *sizes, iq_tensor **out_tensor) {
  IQ_TRY(iq_tensor_create(IQ_TEXT, rank, dims, out_tensor));
  iq_text_writer writer = {&(*out_tensor)->view};
  for (int64_t i = 0, count = iq_view_count(writer.strings); i < count; i++) {
    iq_status *status = NULL;
    if (sizes[i] > IQ_MAX_ELEMENTS || (sizes[i] > 0 && !strings[i])) {
      status = iq_error(IQ_INVALID_ARGUMENT, "string %" PRId64 " of %zu bytes is %s", i, sizes[i],
                        strings[i] ? "too long" : "null");
    } else if (sizes[i] > 0) {
      status = iq_text_write(&writer, i, (iq_text){strings[i], sizes[i]});
    }
    if (status) {
      iq_tensor_drop(out_tensor);
      return status;
    }
  }
  return NULL;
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
  if (drop_reference(tensor)) {
    destroy(tensor);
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
