#include "devices/plan/strided.h"

iq_strided iq_strided_dense(iq_place place, iq_type type, const iq_shape *shape, int inner) {
  iq_strided tensor = {place, type, *shape};
  inner = iq_inner_axis(shape, inner);
  ptrdiff_t stride = iq_strided_size(&tensor);
  if (inner >= 0) {
    tensor.strides[inner] = stride;
    stride *= shape->dims[inner];
  }
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    if (axis != inner) {
      tensor.strides[axis] = stride;
      stride *= shape->dims[axis];
    }
  }
  return tensor;
}

static int64_t row_length(const iq_strided *tensor, int inner) {
  return tensor->shape.rank ? tensor->shape.dims[iq_inner_axis(&tensor->shape, inner)] : 1;
}

bool iq_strided_is_adjacent(const iq_strided *tensor, int inner) {
  return row_length(tensor, inner) <= 1 ||
         tensor->strides[iq_inner_axis(&tensor->shape, inner)] == iq_strided_size(tensor);
}

bool iq_strided_has_rows(const iq_strided *tensor, int inner, ptrdiff_t *out_stride) {
  *out_stride = row_length(tensor, inner) * iq_strided_size(tensor);
  int64_t rows = 1;
  for (int axis = tensor->shape.rank - 1; axis >= 0; axis--) {
    if (axis != iq_inner_axis(&tensor->shape, inner) && tensor->shape.dims[axis] > 1) {
      if (rows == 1) {
        *out_stride = tensor->strides[axis];
      } else if (tensor->strides[axis] != rows * *out_stride) {
        return false;
      }
      rows *= tensor->shape.dims[axis];
    }
  }
  return iq_strided_is_adjacent(tensor, inner);
}

bool iq_strided_is_dense(const iq_strided *tensor, int inner) {
  ptrdiff_t stride = 0;
  return iq_strided_has_rows(tensor, inner, &stride) &&
         stride == row_length(tensor, inner) * iq_strided_size(tensor);
}

// From the inside out, new axes are cut from a stretch of evenly spaced elements, which takes in
// further old axes as long as they continue it.
bool iq_strided_reshape(iq_strided *tensor, const iq_shape *shape) {
  iq_strided result = iq_strided_dense(tensor->place, tensor->type, shape, IQ_ROW_MAJOR);
  result.split_k_parts = tensor->split_k_parts;
  result.part_stride = tensor->part_stride;
  int old = tensor->shape.rank;
  int64_t remaining = 1;
  ptrdiff_t stride = iq_strided_size(tensor);
  for (int axis = iq_shape_count(shape) ? shape->rank - 1 : -1; axis >= 0; axis--) {
    int64_t size = shape->dims[axis];
    while (remaining % size != 0 && old-- > 0) {
      int64_t taken = tensor->shape.dims[old];
      if (taken > 1 && remaining == 1) {
        stride = tensor->strides[old];
      } else if (taken > 1 && tensor->strides[old] != stride * remaining) {
        return false;
      }
      remaining *= taken;
    }
    result.strides[axis] = stride;
    stride *= size;
    remaining /= size;
  }
  *tensor = result;
  return true;
}

void iq_strided_permute(iq_strided *tensor, const int *order) {
  const iq_strided old = *tensor;
  for (int axis = 0; axis < old.shape.rank; axis++) {
    tensor->shape.dims[axis] = old.shape.dims[order[axis]];
    tensor->strides[axis] = old.strides[order[axis]];
  }
}

void iq_strided_unpermute(iq_strided *tensor, const int *order) {
  int inverse[IQ_MAX_RANK] = {0};
  for (int axis = 0; axis < tensor->shape.rank; axis++) {
    inverse[order[axis]] = axis;
  }
  iq_strided_permute(tensor, inverse);
}

void iq_strided_broadcast(iq_strided *tensor, const iq_shape *shape) {
  int added = shape->rank - tensor->shape.rank;
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    bool is_kept = axis >= added && tensor->shape.dims[axis - added] == shape->dims[axis];
    tensor->strides[axis] = is_kept ? tensor->strides[axis - added] : 0;
  }
  tensor->shape = *shape;
}

void iq_strided_slice(iq_strided *tensor, int axis, int64_t start, int64_t step, int64_t count) {
  tensor->place.offset += count > 0 ? start * tensor->strides[axis] : 0;
  tensor->strides[axis] *= step;
  tensor->shape.dims[axis] = count;
}
