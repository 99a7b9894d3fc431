// Tensors as a binding sees them: a place that is resolved on each run, and a stride for each axis.
#pragma once

#include "tensor/tensor.h"

enum {
  IQ_BASE_ABSOLUTE, // the offset is an address
  IQ_BASE_ARENA,
  IQ_BASE_PORTS, // the model's inputs, then its outputs
};

// A zeroed place resolves to null.
typedef struct iq_place {
  size_t base;
  ptrdiff_t offset;
} iq_place;

typedef struct iq_strided {
  iq_place place;
  iq_type type;
  iq_shape shape;
  ptrdiff_t strides[IQ_MAX_RANK]; // in bytes; 0 where an axis is broadcast
  // If over 1, a split-K product has left it as the sum of this many, `part_stride` apart.
  int64_t split_k_parts;
  ptrdiff_t part_stride;
} iq_strided;

// An order of axes in memory is named by its innermost axis. The others keep their order.
enum {
  IQ_ROW_MAJOR = -1,
  IQ_CHANNELS_LAST = 1
};

static inline iq_place iq_place_of(const void *address) {
  return (iq_place){IQ_BASE_ABSOLUTE, (ptrdiff_t)(uintptr_t)address};
}

static inline int iq_strided_size(const iq_strided *tensor) {
  return (int)iq_type_size(tensor->type);
}

static inline int iq_inner_axis(const iq_shape *shape, int inner) {
  return inner == IQ_ROW_MAJOR ? shape->rank - 1 : inner;
}

// With no gaps.
iq_strided iq_strided_dense(iq_place place, iq_type type, const iq_shape *shape, int inner);

// Whether the elements along the inner axis are adjacent.
bool iq_strided_is_adjacent(const iq_strided *tensor, int inner);

// Whether, besides, all the other axes together step evenly from one such row to the next.
bool iq_strided_has_rows(const iq_strided *tensor, int inner, ptrdiff_t *out_stride);
bool iq_strided_is_dense(const iq_strided *tensor, int inner);

// The same elements in row-major order under another shape. False, and nothing changes, if no
// strides can express that.
bool iq_strided_reshape(iq_strided *tensor, const iq_shape *shape);

// Axis i becomes what was axis order[i].
void iq_strided_permute(iq_strided *tensor, const int *order);
void iq_strided_unpermute(iq_strided *tensor, const int *order);
void iq_strided_broadcast(iq_strided *tensor, const iq_shape *shape);
void iq_strided_slice(iq_strided *tensor, int axis, int64_t start, int64_t step, int64_t count);

// The offset of item `index`, counting in row-major order over the first `axes` axes.
static inline ptrdiff_t iq_strided_offset(const iq_strided *tensor, int axes, int64_t index) {
  ptrdiff_t offset = 0;
  for (int axis = axes - 1; axis >= 0 && index > 0; axis--) {
    offset += index % tensor->shape.dims[axis] * tensor->strides[axis];
    index /= tensor->shape.dims[axis];
  }
  return offset;
}
