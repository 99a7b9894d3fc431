// Operators that find the largest or smallest elements along an axis.
#include "ops/core/rank.h"

#include <inttypes.h>

#include "base/sizes.h"
#include "ops/core/reduce.h"
#include "ops/lists.h"
#include "ops/registry.h"
#include "ops/support.h"

iq_status *iq_top_axis(const iq_call *call, int *out_axis) {
  return iq_axis_attribute(call, -1, out_axis);
}

void iq_read_keys(iq_walk *walk, const iq_view *input, bool largest, int64_t *keys, int64_t count) {
  const int64_t infinity = INT64_C(0x7ff) << 52;
  if (input->type == IQ_F64) {
    iq_walk_read(walk, input, IQ_F64, keys, count);
    for (int64_t i = 0; i < count; i++) {
      int64_t magnitude = keys[i] & INT64_MAX;
      keys[i] = magnitude > infinity ? INT64_MAX : keys[i] < 0 ? -magnitude : magnitude;
    }
  } else if (iq_type_is_float(input->type)) {
    float values[IQ_CHUNK];
    iq_walk_read(walk, input, IQ_F32, values, count);
    for (int64_t i = 0; i < count; i++) {
      keys[i] = iq_f32_key(values[i]);
    }
  } else {
    iq_walk_read(walk, input, IQ_I64, keys, count);
  }
  int64_t flips = (input->type == IQ_U64 ? INT64_MIN : 0) ^ (largest ? 0 : -1);
  for (int64_t i = 0; flips && i < count; i++) {
    keys[i] ^= flips;
  }
}

static iq_status *arg_shapes(const iq_call *call) {
  int axis = 0;
  IQ_TRY(iq_running_axis(call, &axis));
  bool reduced[IQ_MAX_RANK] = {false};
  reduced[axis] = true;
  call->outputs[0]->shape = iq_reduced_shape(call, reduced);
  if (call->inputs[0]->shape.dims[axis] == 0 && iq_view_count(call->outputs[0]) > 0) {
    return iq_error(IQ_INVALID_ARGUMENT, "axis %d has no elements to choose from", axis);
  }
  return NULL;
}

static iq_status *evaluate_arg(const iq_call *call) {
  const iq_view *input = call->inputs[0];
  const bool *largest = call->op->variant;
  bool takes_last = iq_reduce_attributes_of(call->attributes).takes_last;
  int axis = 0;
  IQ_TRY(iq_running_axis(call, &axis));
  iq_walk walk;
  iq_walk_begin_along(&walk, &input->shape, axis);
  int64_t size = input->shape.dims[axis];
  int64_t *results = call->outputs[0]->data;
  for (int64_t line = 0, lines = iq_view_count(call->outputs[0]); line < lines; line++) {
    int64_t best = INT64_MIN;
    int64_t place = 0;
    for (int64_t done = 0; done < size; done += IQ_CHUNK) {
      IQ_TRY(iq_call_poll(call, done ? done : line));
      int64_t count = iq_min(IQ_CHUNK, size - done);
      int64_t keys[IQ_CHUNK];
      iq_read_keys(&walk, input, *largest, keys, count);
      for (int64_t i = 0; i < count; i++) {
        if (keys[i] > best || (takes_last && keys[i] == best)) {
          best = keys[i];
          place = done + i;
        }
      }
    }
    results[line] = place;
  }
  return NULL;
}

static bool is_worse(iq_candidate a, iq_candidate b) {
  return a.key < b.key || (a.key == b.key && a.index > b.index);
}

void iq_heap_replace(iq_candidate *heap, int64_t count, int64_t place, iq_candidate newcomer) {
  for (int64_t child = 2 * place + 1; child < count; child = 2 * place + 1) {
    child += child + 1 < count && is_worse(heap[child + 1], heap[child]);
    if (!is_worse(heap[child], newcomer)) {
      break;
    }
    heap[place] = heap[child];
    place = child;
  }
  heap[place] = newcomer;
}

static iq_status *top_types(const iq_call *call) {
  if (call->output_count > 1) {
    call->outputs[1]->type = IQ_I64;
  }
  return iq_require_integer_lists(call);
}

static iq_status *top_shapes(const iq_call *call) {
  iq_shape shape = call->inputs[0]->shape;
  int axis = 0;
  IQ_TRY(iq_top_axis(call, &axis));
  IQ_TRY(iq_require_length(call, 1, 1));
  int64_t k = IQ_UNKNOWN;
  if (call->inputs[1]->data) {
    k = iq_view_integer(call->inputs[1], 0);
    if (k < 0 || (shape.dims[axis] >= 0 && k > shape.dims[axis])) {
      return iq_error(IQ_INVALID_ARGUMENT,
                      "%" PRId64 " elements cannot be taken from axis %d of %s", k, axis,
                      iq_shape_format(&shape).text);
    }
  }
  shape.dims[axis] = k;
  for (size_t i = 0; i < call->output_count; i++) {
    call->outputs[i]->shape = shape;
  }
  return NULL;
}

static size_t top_scratch(const iq_call *call) {
  bool is_empty = iq_view_count(call->outputs[0]) == 0;
  return is_empty ? 0 : (size_t)iq_view_integer(call->inputs[1], 0) * sizeof(iq_candidate);
}

// Leaves the best `k` of the walk's next `size` elements in the scratch memory, best first.
static iq_status *select_best(const iq_call *call, iq_walk *walk, int64_t size, int64_t k) {
  bool largest = iq_top_takes_largest(call->attributes);
  iq_candidate *heap = call->scratch;
  for (int64_t i = 0; i < k; i++) {
    IQ_TRY(iq_call_poll(call, i + 1));
    heap[i] = (iq_candidate){INT64_MIN, INT64_MAX};
  }
  for (int64_t done = 0; done < size; done += IQ_CHUNK) {
    IQ_TRY(iq_call_poll(call, done));
    int64_t count = iq_min(IQ_CHUNK, size - done);
    int64_t keys[IQ_CHUNK];
    iq_read_keys(walk, call->inputs[0], largest, keys, count);
    for (int64_t i = 0; i < count; i++) {
      iq_candidate next = {keys[i], done + i};
      if (is_worse(heap[0], next)) {
        iq_heap_replace(heap, k, 0, next);
      }
    }
  }
  for (int64_t last = k - 1; last > 0; last--) {
    IQ_TRY(iq_call_poll(call, last));
    iq_candidate worst = heap[0];
    iq_heap_replace(heap, last, 0, heap[last]);
    heap[last] = worst;
  }
  return NULL;
}

static iq_status *evaluate_top(const iq_call *call) {
  const iq_view *input = call->inputs[0];
  const iq_view *values = call->outputs[0];
  const iq_candidate *best = call->scratch;
  int axis = 0;
  IQ_TRY(iq_top_axis(call, &axis));
  int64_t k = values->shape.dims[axis];
  int64_t stride = iq_shape_product(&input->shape, axis + 1, input->shape.rank);
  iq_walk from;
  iq_walk to;
  iq_walk_begin_along(&from, &input->shape, axis);
  iq_walk_begin_along(&to, &values->shape, axis);
  for (int64_t done = 0, count = iq_view_count(values); done < count; done += k) {
    int64_t start = from.offset;
    IQ_TRY(select_best(call, &from, input->shape.dims[axis], k));
    for (int64_t i = 0; i < k; i++) {
      IQ_TRY(iq_call_poll(call, i + 1));
      int64_t offset = iq_walk_next(&to);
      iq_convert(input->type, iq_view_at(input, start + best[i].index * stride), values->type,
                 iq_view_at(values, offset), 1);
      if (call->output_count > 1) {
        ((int64_t *)call->outputs[1]->data)[offset] = best[i].index;
      }
    }
  }
  return NULL;
}

static iq_status *find_types(const iq_call *call) {
  call->outputs[0]->type = IQ_I64;
  return iq_require_same_types(call, 2);
}

static size_t find_scratch(const iq_call *call) {
  return (size_t)iq_view_count(call->inputs[1]) * sizeof(int64_t);
}

static iq_status *read_all_keys(const iq_call *call, const iq_view *view, int64_t *keys) {
  int64_t total = iq_view_count(view);
  iq_walk walk;
  iq_walk_begin(&walk, 0);
  iq_walk_add_axis(&walk, total, 1);
  for (int64_t done = 0; done < total; done += IQ_CHUNK) {
    IQ_TRY(iq_call_poll(call, done));
    iq_read_keys(&walk, view, true, keys + done, iq_min(IQ_CHUNK, total - done));
  }
  return NULL;
}

// The place of the last key that is the one sought, or else `count`, which is not 0.
static int64_t find_key(const int64_t *keys, int64_t count, int64_t sought) {
  // Most lists count up by one.
  uint64_t guess = (uint64_t)sought - (uint64_t)keys[0];
  if (guess < (uint64_t)count - 1 && keys[guess] == sought && keys[guess + 1] > sought) {
    return (int64_t)guess;
  }
  int64_t place = 0;
  for (int64_t span = count; span > 1; span -= span / 2) {
    place += keys[place + span / 2] <= sought ? span / 2 : 0;
  }
  return keys[place] == sought ? place : count;
}

// Looks each element up in a list that is in rising order. NaN matches NaN.
static iq_status *evaluate_find(const iq_call *call) {
  int64_t *places = call->outputs[0]->data;
  int64_t count = iq_view_count(call->inputs[1]);
  IQ_TRY(read_all_keys(call, call->inputs[0], places));
  IQ_TRY(read_all_keys(call, call->inputs[1], call->scratch));
  for (int64_t i = 0, total = iq_view_count(call->outputs[0]); i < total; i++) {
    IQ_TRY(iq_call_poll(call, i));
    places[i] = count ? find_key(call->scratch, count, places[i]) : 0;
  }
  return NULL;
}

// The sorted input is one list, or has one for each row of the values.
static iq_status *search_shapes(const iq_call *call) {
  iq_shape lists = call->inputs[0]->shape;
  lists.rank = call->inputs[1]->shape.rank == 1 ? 1 : (int)iq_max(lists.rank, 1);
  lists.dims[lists.rank - 1] = IQ_UNKNOWN;
  IQ_TRY(iq_require_shape(call, 1, "the sorted sequence", lists));
  return iq_same_shape(call);
}

// For each value, counts the elements of its list that are less, or with "right" not greater.
static iq_status *evaluate_search(const iq_call *call) {
  const iq_shape *sorted = &call->inputs[1]->shape;
  int64_t length = sorted->dims[sorted->rank - 1];
  int64_t total = iq_view_count(call->outputs[0]);
  int64_t each = total / iq_shape_product(sorted, 0, sorted->rank - 1);
  bool counts_equals = iq_attribute_int(call->attributes, "right", 0);
  int64_t *places = call->outputs[0]->data;
  IQ_TRY(read_all_keys(call, call->inputs[0], places));
  IQ_TRY(read_all_keys(call, call->inputs[1], call->scratch));
  for (int64_t i = 0; i < total; i++) {
    IQ_TRY(iq_call_poll(call, i));
    int64_t first = i / each * length;
    int64_t place = 0;
    for (int64_t span = length; span > 0; span /= 2) {
      int64_t key = ((const int64_t *)call->scratch)[first + place + span / 2];
      place += (counts_equals ? key <= places[i] : key < places[i]) ? span - span / 2 : 0;
    }
    places[i] = place;
  }
  return NULL;
}

static const iq_op ops[] = {
    {"ArgMax", 1, 1, .variant = &(const bool){true}, .types = iq_gives_i64, .shapes = arg_shapes,
     .evaluate = evaluate_arg},
    {"ArgMin", 1, 1, .variant = &(const bool){false}, .types = iq_gives_i64, .shapes = arg_shapes,
     .evaluate = evaluate_arg},
    {"TopK", 2, 2, 2, .shape_inputs = IQ_INPUT_BIT(1), .types = top_types, .shapes = top_shapes,
     .evaluate = evaluate_top, .scratch_bytes = top_scratch},
    {"inferq.FindSorted", 2, 2, .types = find_types, .shapes = iq_same_shape,
     .evaluate = evaluate_find, .scratch_bytes = find_scratch},
    {"inferq.SearchSorted", 2, 2, .types = find_types, .shapes = search_shapes,
     .evaluate = evaluate_search, .scratch_bytes = find_scratch},
};

const iq_op_family iq_rank_ops = IQ_OP_FAMILY(ops);
