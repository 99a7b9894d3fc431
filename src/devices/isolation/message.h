// What crosses a window: bytes, text, statuses and tensors. Reading checks every size against the
// message's end, and every type against the one that is expected.
#pragma once

#include "devices/isolation/channel.h"
#include "tensor/tensor.h"

// To write, set the window and zero the rest. The position is then the message's size.
typedef struct iq_message {
  iq_window *window;
  size_t position;
  size_t end;
} iq_message;

iq_status *iq_message_put(iq_message *message, const void *bytes, size_t size);
iq_status *iq_message_put_text(iq_message *message, const char *text);

// Null is written as success.
iq_status *iq_message_put_status(iq_message *message, const iq_status *status);
iq_status *iq_message_put_view(iq_message *message, const iq_view *view);

// For a view of numbers, whose data the caller writes to `out_place` before it puts anything else.
iq_status *iq_message_put_room(iq_message *message, const iq_view *view, void **out_place);

iq_status *iq_message_open(iq_window *window, uint64_t size, iq_message *out_message);
iq_status *iq_message_take(iq_message *message, void *out_bytes, size_t size);
iq_status *iq_message_take_text(iq_message *message, iq_arena *arena, const char **out_text);

// Returns the status that was written, or the one for a damaged message.
iq_status *iq_message_take_status(iq_message *message);

// For a type of numbers. The data stays in the window.
iq_status *iq_message_take_view(iq_message *message, iq_type type, iq_view *out_view);

// For any type. The caller releases the tensor even after a failure.
iq_status *iq_message_take_tensor(iq_message *message, iq_type type, iq_tensor **out_tensor);
