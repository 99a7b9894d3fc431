#include "devices/isolation/message.h"

#include <string.h>

enum {
  LONGEST_ERROR_BYTES = 4096
};

// Numbers follow it at the next aligned place, and the items of a holder at once.
typedef struct header {
  int32_t type; // IQ_TYPE_NONE for a null item
  uint32_t rank;
  int64_t dims[IQ_MAX_RANK];
} header;

// ---- Writing ----

iq_status *iq_message_put(iq_message *message, const void *bytes, size_t size) {
  IQ_TRY(iq_window_reserve(message->window, message->position + size));
  memcpy(message->window->view.data + message->position, bytes, size);
  message->position += size;
  return NULL;
}

iq_status *iq_message_put_text(iq_message *message, const char *text) {
  uint64_t length = strlen(text);
  IQ_TRY(iq_message_put(message, &length, sizeof length));
  return iq_message_put(message, text, length);
}

iq_status *iq_message_put_status(iq_message *message, const iq_status *status) {
  uint32_t code = iq_status_code(status);
  IQ_TRY(iq_message_put(message, &code, sizeof code));
  return status ? iq_message_put_text(message, iq_status_message(status)) : NULL;
}

static iq_status *put_header(iq_message *message, const iq_view *view) {
  header head = {(int32_t)view->type, (uint32_t)view->shape.rank};
  memcpy(head.dims, view->shape.dims, head.rank * sizeof *head.dims);
  return iq_message_put(message, &head, sizeof head);
}

iq_status *iq_message_put_room(iq_message *message, const iq_view *view, void **out_place) {
  IQ_TRY(put_header(message, view));
  size_t start = iq_align(message->position);
  message->position = start + iq_view_bytes(view);
  IQ_TRY(iq_window_reserve(message->window, message->position));
  *out_place = message->window->view.data + start;
  return NULL;
}

iq_status *iq_message_put_view(iq_message *message, const iq_view *view) {
  IQ_TRY(put_header(message, view));
  if (!iq_type_holds_tensors(view->type)) {
    message->position = iq_align(message->position);
    return iq_message_put(message, view->data, iq_view_bytes(view));
  }
  for (int64_t i = 0, count = iq_view_count(view); i < count; i++) {
    const iq_tensor *item = iq_view_items(view)[i];
    IQ_TRY(item ? iq_message_put_view(message, &item->view)
                : iq_message_put(message, &(header){IQ_TYPE_NONE}, sizeof(header)));
  }
  return NULL;
}

// ---- Reading ----

static IQ_FAILURE iq_status *damaged(void) {
  return iq_error(IQ_SYSTEM_ERROR, "a message to or from the helper process is damaged");
}

iq_status *iq_message_open(iq_window *window, uint64_t size, iq_message *out_message) {
  *out_message = (iq_message){window, 0, size};
  return iq_window_reserve(window, size);
}

// Null if the message is too short.
static uint8_t *advance(iq_message *message, uint64_t size) {
  if (message->position > message->end || size > message->end - message->position) {
    return NULL;
  }
  message->position += size;
  return message->window->view.data + message->position - size;
}

iq_status *iq_message_take(iq_message *message, void *out_bytes, size_t size) {
  const uint8_t *bytes = advance(message, size);
  if (!bytes) {
    return damaged();
  }
  memcpy(out_bytes, bytes, size);
  // The compiler must not go back to the window for what has been checked in the copy.
  atomic_signal_fence(memory_order_seq_cst);
  return NULL;
}

static iq_status *take_text(iq_message *message, iq_text *out_text) {
  uint64_t length = 0;
  IQ_TRY(iq_message_take(message, &length, sizeof length));
  *out_text = (iq_text){(const char *)advance(message, length), length};
  return out_text->data ? NULL : damaged();
}

iq_status *iq_message_take_text(iq_message *message, iq_arena *arena, const char **out_text) {
  iq_text text = {0};
  IQ_TRY(take_text(message, &text));
  *out_text = iq_arena_text(arena, text.data, text.size);
  return *out_text ? NULL : iq_out_of_memory();
}

iq_status *iq_message_take_status(iq_message *message) {
  uint32_t code = 0;
  iq_text text = {0};
  IQ_TRY(iq_message_take(message, &code, sizeof code));
  if (code == IQ_OK) {
    return NULL;
  }
  IQ_TRY(code > IQ_SYSTEM_ERROR ? damaged() : take_text(message, &text));
  char copy[LONGEST_ERROR_BYTES] = "";
  memcpy(copy, text.data, text.size < sizeof copy ? text.size : sizeof copy - 1);
  return iq_error((iq_code)code, "%s", copy);
}

// Leaves the data of a holder null.
static iq_status *read_view(iq_message *message, const header *head, iq_type type,
                            iq_view *out_view) {
  *out_view = (iq_view){type};
  iq_status *status = iq_shape_from_dims(head->rank, head->dims, &out_view->shape);
  iq_status_free(status);
  if (status || head->type != (int32_t)type) {
    return damaged();
  }
  if (iq_type_holds_tensors(type)) {
    size_t most_items = (message->end - message->position) / sizeof(header);
    return (size_t)iq_view_count(out_view) <= most_items ? NULL : damaged();
  }
  message->position = iq_align(message->position);
  out_view->data = advance(message, iq_view_bytes(out_view));
  return out_view->data ? NULL : damaged();
}

iq_status *iq_message_take_view(iq_message *message, iq_type type, iq_view *out_view) {
  header head;
  IQ_TRY(iq_message_take(message, &head, sizeof head));
  return read_view(message, &head, type, out_view);
}

// Always simpler than the holder's own type, which bounds the recursion.
static iq_type item_type(iq_type holder, int64_t index) {
  if (holder >= IQ_SEQUENCE) {
    return iq_type_item(holder);
  }
  return holder == IQ_TEXT ? IQ_U8 : index == 0 ? (iq_type)(holder & ~IQ_MAP) : IQ_F32;
}

static bool has_form_of_its_type(const iq_view *view) {
  int64_t count = iq_view_count(view);
  if (view->type == IQ_TEXT) {
    return true;
  }
  if (view->type >= IQ_SEQUENCE) {
    return view->shape.rank == 1 && (count <= 1 || !(view->type & IQ_OPTIONAL));
  }
  iq_tensor *const *items = iq_view_items(view);
  return count == 2 && iq_view_count(&items[0]->view) == iq_view_count(&items[1]->view);
}

static iq_status *take_tensor(iq_message *message, iq_type type, bool may_be_null,
                              iq_tensor **out_tensor) {
  header head;
  iq_view view;
  IQ_TRY(iq_message_take(message, &head, sizeof head));
  if (may_be_null && head.type == IQ_TYPE_NONE) {
    return NULL;
  }
  IQ_TRY(read_view(message, &head, type, &view));
  IQ_TRY(iq_tensor_from_view(&view, out_tensor));
  const iq_view *made = &(*out_tensor)->view;
  if (!iq_type_holds_tensors(type)) {
    iq_normalize_bools(type, made->data, iq_view_count(made));
    return NULL;
  }
  for (int64_t i = 0, count = iq_view_count(made); i < count; i++) {
    IQ_TRY(take_tensor(message, item_type(type, i), type == IQ_TEXT, &iq_view_items(made)[i]));
  }
  return has_form_of_its_type(made) ? NULL : damaged();
}

iq_status *iq_message_take_tensor(iq_message *message, iq_type type, iq_tensor **out_tensor) {
  return take_tensor(message, type, false, out_tensor);
}
