// Visits a tensor's elements in any strided order, a run at a time and without division.
#pragma once

#include <string.h>

#include "graph/op.h"

enum {
  // Tile needs two axes for each of a tensor's.
  IQ_WALK_AXES = 2 * IQ_MAX_RANK,
  // Elements converted at once: a few such buffers fit the stack and the first-level cache.
  IQ_CHUNK = 256,
};

// Offsets and strides are in elements. After its last element a walk starts again.
typedef struct iq_walk {
  int rank;
  int64_t offset;
  int64_t sizes[IQ_WALK_AXES];
  int64_t strides[IQ_WALK_AXES];
  int64_t index[IQ_WALK_AXES];
} iq_walk;

// Elements as doubles or as 64-bit integers, whichever was asked for.
typedef union iq_chunk {
  double reals[IQ_CHUNK];
  int64_t integers[IQ_CHUNK];
} iq_chunk;

// A walk over one element. Add its axes from the outermost in.
void iq_walk_begin(iq_walk *walk, int64_t offset);
void iq_walk_add_axis(iq_walk *walk, int64_t size, int64_t stride);

// Visits the elements of `from` as if it had been broadcast to `to`.
void iq_walk_begin_broadcast(iq_walk *walk, const iq_shape *from, const iq_shape *to);

// Visits every element, with the axes that are not `inner` as the outer loops.
void iq_walk_begin_grouped(iq_walk *walk, const iq_shape *shape, const bool *inner);

// The same with one inner axis.
void iq_walk_begin_along(iq_walk *walk, const iq_shape *shape, int axis);

// Moves on by `count` elements.
void iq_walk_skip(iq_walk *walk, int64_t count);

// The offset of the next element.
int64_t iq_walk_next(iq_walk *walk);

// Converts the next `count` elements, at most IQ_CHUNK, to `type`.
void iq_walk_read(iq_walk *walk, const iq_view *from, iq_type type, void *to, int64_t count);

// The same in the other direction.
void iq_walk_write(iq_walk *walk, iq_type type, const void *from, const iq_view *to, int64_t count);

// Fills the call's share of output 0 from input 0 in the order of a walk that has not moved yet.
iq_status *iq_walk_copy(iq_walk *walk, const iq_call *call);

// A memcpy that looks at the stop flag.
iq_status *iq_copy_bytes(const iq_call *call, void *to, const void *from, size_t bytes);

// An iq_convert that looks at the stop flag.
iq_status *iq_convert_all(const iq_call *call, iq_type from_type, const void *from, iq_type to_type,
                          void *to, int64_t count);

// Repeats one element of `size` bytes, and looks at the stop flag.
iq_status *iq_fill(const iq_call *call, void *to, const void *element, int64_t count, size_t size);

// Copies `count` elements of `size` bytes that lie `step` elements apart. A step of 0 fills.
void iq_copy_strided(void *to, const void *from, int64_t step, int64_t count, size_t size);

static inline void *iq_view_at(const iq_view *view, int64_t index) {
  return (char *)view->data + index * (int64_t)iq_type_size(view->type);
}

// A single element of any size is one move and not a call.
static inline void iq_copy_slice(void *to, const void *from, size_t bytes) {
  if (bytes == 4) {
    memcpy(to, from, 4);
  } else if (bytes == 8) {
    memcpy(to, from, 8);
  } else if (bytes == 2) {
    memcpy(to, from, 2);
  } else if (bytes == 1) {
    memcpy(to, from, 1);
  } else {
    memcpy(to, from, bytes);
  }
}

// Which of `count` things the call is to compute.
static inline iq_share iq_call_share(const iq_call *call, int64_t count) {
  const iq_share *own = &call->share;
  return own->whole
             ? (iq_share){count * own->begin / own->whole, count * own->end / own->whole, count}
             : (iq_share){0, count, count};
}

// The type in which the reference computes with elements of `type`.
static inline iq_type iq_wide_type(iq_type type) {
  return iq_type_is_float(type) ? IQ_F64 : IQ_I64;
}

// The error of a run that should stop.
static inline iq_status *iq_call_stopped(const iq_call *call) {
  return iq_stop_error(iq_stop_reason(call->stop));
}

// The same, looked for only on every IQ_CHUNK-th `iteration`.
static inline iq_status *iq_call_poll(const iq_call *call, int64_t iteration) {
  return iteration % IQ_CHUNK == 0 ? iq_call_stopped(call) : NULL;
}
