#include "ops/walk.h"

#include <string.h>

#include "base/sizes.h"

enum {
  // The side of a transposed block: its lines stay cached even when they share few sets.
  BLOCK = 32,
  // Elements copied between looks at the stop flag.
  STRETCH = 1 << 16,
};

void iq_walk_begin(iq_walk *walk, int64_t offset) {
  walk->rank = 1;
  walk->offset = offset;
  walk->sizes[0] = 1;
  walk->strides[0] = 0;
  walk->index[0] = 0;
}

void iq_walk_add_axis(iq_walk *walk, int64_t size, int64_t stride) {
  if (size == 1) {
    return;
  }
  int last = walk->rank - 1;
  if (walk->sizes[last] == 1 || walk->strides[last] == size * stride) {
    size *= walk->sizes[last];
  } else {
    last = walk->rank++;
  }
  walk->sizes[last] = size;
  walk->strides[last] = stride;
  walk->index[last] = 0;
}

void iq_walk_begin_broadcast(iq_walk *walk, const iq_shape *from, const iq_shape *to) {
  int64_t strides[IQ_MAX_RANK];
  iq_shape_strides(from, strides);
  iq_walk_begin(walk, 0);
  for (int axis = 0; axis < to->rank; axis++) {
    int source = axis + from->rank - to->rank;
    bool repeats = source < 0 || from->dims[source] == 1;
    iq_walk_add_axis(walk, to->dims[axis], repeats ? 0 : strides[source]);
  }
}

void iq_walk_begin_grouped(iq_walk *walk, const iq_shape *shape, const bool *inner) {
  int64_t strides[IQ_MAX_RANK];
  iq_shape_strides(shape, strides);
  iq_walk_begin(walk, 0);
  for (int group = 0; group < 2; group++) {
    for (int axis = 0; axis < shape->rank; axis++) {
      if (inner[axis] == group) {
        iq_walk_add_axis(walk, shape->dims[axis], strides[axis]);
      }
    }
  }
}

void iq_walk_begin_along(iq_walk *walk, const iq_shape *shape, int axis) {
  bool inner[IQ_MAX_RANK] = {false};
  inner[axis] = true;
  iq_walk_begin_grouped(walk, shape, inner);
}

static int64_t run_length(const iq_walk *walk) {
  return walk->sizes[walk->rank - 1] - walk->index[walk->rank - 1];
}

// Moves past `count` elements of the current run, and returns the offset of the first.
static int64_t advance(iq_walk *walk, int64_t count) {
  int64_t start = walk->offset;
  for (int axis = walk->rank - 1; axis >= 0; axis--) {
    walk->index[axis] += count;
    walk->offset += count * walk->strides[axis];
    if (walk->index[axis] < walk->sizes[axis]) {
      break;
    }
    walk->offset -= walk->sizes[axis] * walk->strides[axis];
    walk->index[axis] = 0;
    count = 1;
  }
  return start;
}

void iq_walk_skip(iq_walk *walk, int64_t count) {
  for (int axis = walk->rank - 1; axis >= 0 && count > 0; axis--) {
    count += walk->index[axis];
    walk->offset += (count % walk->sizes[axis] - walk->index[axis]) * walk->strides[axis];
    walk->index[axis] = count % walk->sizes[axis];
    count /= walk->sizes[axis];
  }
}

int64_t iq_walk_next(iq_walk *walk) {
  return advance(walk, 1);
}

static inline void copy_each(char *to, const char *from, int64_t step, int64_t count,
                             int64_t size) {
  if (step == 0 && count > 0) {
    char element[sizeof(int64_t)];
    memcpy(element, from, (size_t)size);
    for (int64_t i = 0; i < count; i++) {
      memcpy(to + i * size, element, (size_t)size);
    }
    return;
  }
  for (int64_t i = 0; i < count; i++) {
    memcpy(to + i * size, from + i * step * size, (size_t)size);
  }
}

void iq_copy_strided(void *to, const void *from, int64_t step, int64_t count, size_t size) {
  // With a constant size, each element is one move and not a call.
  if (step == 1) {
    memcpy(to, from, (size_t)count * size);
  } else if (step == 0 && count > IQ_CHUNK && memcmp(from, &(int64_t){0}, size) == 0) {
    memset(to, 0, (size_t)count * size);
  } else if (size == 8) {
    copy_each(to, from, step, count, 8);
  } else if (size == 4) {
    copy_each(to, from, step, count, 4);
  } else if (size == 2) {
    copy_each(to, from, step, count, 2);
  } else {
    copy_each(to, from, step, count, 1);
  }
}

iq_status *iq_copy_bytes(const iq_call *call, void *to, const void *from, size_t bytes) {
  const size_t most = (size_t)1 << 16;
  for (size_t done = 0; done < bytes; done += most) {
    IQ_TRY(done > 0 ? iq_call_stopped(call) : NULL);
    memcpy((char *)to + done, (const char *)from + done, bytes - done < most ? bytes - done : most);
  }
  return NULL;
}

iq_status *iq_convert_all(const iq_call *call, iq_type from_type, const void *from, iq_type to_type,
                          void *to, int64_t count) {
  for (int64_t done = 0; done < count; done += STRETCH) {
    IQ_TRY(done > 0 ? iq_call_stopped(call) : NULL);
    iq_convert(from_type, (const char *)from + done * iq_type_size(from_type), to_type,
               (char *)to + done * iq_type_size(to_type), iq_min(STRETCH, count - done));
  }
  return NULL;
}

iq_status *iq_fill(const iq_call *call, void *to, const void *element, int64_t count, size_t size) {
  for (int64_t done = 0; done < count; done += STRETCH) {
    IQ_TRY(done > 0 ? iq_call_stopped(call) : NULL);
    iq_copy_strided((char *)to + done * size, element, 0, iq_min(STRETCH, count - done), size);
  }
  return NULL;
}

static void copy_runs(iq_walk *walk, const iq_view *from, char *to, int64_t count) {
  size_t size = iq_type_size(from->type);
  for (int64_t done = 0, length = 0; done < count; done += length) {
    length = iq_min(run_length(walk), count - done);
    iq_copy_strided(to + done * size, (const char *)from->data + advance(walk, length) * size,
                    walk->strides[walk->rank - 1], length, size);
  }
}

void iq_walk_read(iq_walk *walk, const iq_view *from, iq_type type, void *to, int64_t count) {
  int64_t step = walk->strides[walk->rank - 1];
  if (from->type == type) {
    copy_runs(walk, from, to, count);
  } else if (step == 1 && run_length(walk) >= count) {
    iq_convert(from->type, iq_view_at(from, advance(walk, count)), type, to, count);
  } else {
    iq_chunk gathered;
    copy_runs(walk, from, (char *)&gathered, count);
    iq_convert(from->type, &gathered, type, to, count);
  }
}

void iq_walk_write(iq_walk *walk, iq_type type, const void *from, const iq_view *to,
                   int64_t count) {
  if (walk->strides[walk->rank - 1] == 1 && run_length(walk) >= count) {
    iq_convert(type, from, to->type, iq_view_at(to, advance(walk, count)), count);
    return;
  }
  size_t size = iq_type_size(to->type);
  iq_chunk converted;
  iq_convert(type, from, to->type, &converted, count);
  for (int64_t i = 0; i < count; i++) {
    iq_copy_strided((char *)to->data + advance(walk, 1) * size, (char *)&converted + i * size, 0, 1,
                    size);
  }
}

// A matrix whose rows are adjacent in the source and whose columns are adjacent in the result.
typedef struct matrix {
  int64_t rows;
  int64_t columns;
  int64_t column_stride; // in the source
  int64_t row_stride;    // in the result
  size_t size;
} matrix;

static iq_status *transpose_matrix(const iq_call *call, const matrix *m, const char *from,
                                   char *to) {
  for (int64_t top = 0; top < m->rows; top += BLOCK) {
    IQ_TRY(iq_call_poll(call, top + BLOCK));
    for (int64_t left = 0; left < m->columns; left += BLOCK) {
      for (int64_t row = top; row < iq_min(top + BLOCK, m->rows); row++) {
        iq_copy_strided(to + (row * m->row_stride + left) * (int64_t)m->size,
                        from + (row + left * m->column_stride) * (int64_t)m->size, m->column_stride,
                        iq_min(BLOCK, m->columns - left), m->size);
      }
    }
  }
  return NULL;
}

static iq_status *copy_transposed(const iq_walk *walk, int row_axis, const iq_call *call) {
  const iq_view *output = call->outputs[0];
  int last = walk->rank - 1;
  matrix m = {walk->sizes[row_axis], walk->sizes[last], walk->strides[last], 0,
              iq_type_size(output->type)};
  iq_walk from;
  iq_walk to;
  iq_walk_begin(&from, walk->offset);
  iq_walk_begin(&to, 0);
  int64_t stride = iq_view_count(output);
  for (int axis = 0; axis < last; axis++) {
    stride /= walk->sizes[axis];
    if (axis == row_axis) {
      m.row_stride = stride;
    } else {
      iq_walk_add_axis(&from, walk->sizes[axis], walk->strides[axis]);
      iq_walk_add_axis(&to, walk->sizes[axis], stride);
    }
  }
  int64_t count = iq_view_count(output) / (m.rows * m.columns);
  for (int64_t i = 0; i < count; i++) {
    IQ_TRY(iq_call_poll(call, i));
    IQ_TRY(transpose_matrix(call, &m, iq_view_at(call->inputs[0], iq_walk_next(&from)),
                            iq_view_at(output, iq_walk_next(&to))));
  }
  return NULL;
}

iq_status *iq_walk_copy(iq_walk *walk, const iq_call *call) {
  int last = walk->rank - 1;
  for (int axis = 0; axis < last && walk->strides[last] > 1 && !call->share.whole; axis++) {
    if (walk->strides[axis] == 1) {
      return copy_transposed(walk, axis, call);
    }
  }
  iq_share own = iq_call_share(call, iq_view_count(call->outputs[0]));
  iq_walk_skip(walk, own.begin);
  for (int64_t done = own.begin; done < own.end; done += STRETCH) {
    IQ_TRY(iq_call_stopped(call));
    copy_runs(walk, call->inputs[0], iq_view_at(call->outputs[0], done),
              iq_min(STRETCH, own.end - done));
  }
  return NULL;
}
