// Unique and Compress, which choose slices by their values. As with NonMaxSuppression, a node fills
// the front of lists of the greatest possible length, and Slice cuts them.
#include "base/memory/buffer.h"
#include "base/sizes.h"
#include "ops/compose.h"
#include "ops/control/dynamic.h"
#include "ops/core/rank.h"
#include "ops/lists.h"
#include "ops/registry.h"

// The outputs of inferq.Distinct.
enum {
  FIRSTS,
  GROUPS,
  SIZES,
  GROUP_COUNT,
  OUTPUT_COUNT,
};

typedef struct slices {
  const iq_call *call;
  int64_t count;
  int64_t length;
  int64_t *keys;
  int64_t *order;
  int64_t *spare;
  const iq_view *strings; // if not null, these are compared and there are no keys
} slices;

static iq_status *distinct_types(const iq_call *call) {
  for (size_t i = 0; i < call->output_count; i++) {
    call->outputs[i]->type = IQ_I64;
  }
  return call->output_count == OUTPUT_COUNT
             ? NULL
             : iq_error(IQ_INVALID_ARGUMENT, "it must have %d outputs", OUTPUT_COUNT);
}

static iq_status *distinct_shapes(const iq_call *call) {
  int axis = 0;
  IQ_TRY(iq_axis_attribute(call, 0, &axis));
  for (size_t i = 0; i < OUTPUT_COUNT; i++) {
    call->outputs[i]->shape =
        (iq_shape){1, {i == GROUP_COUNT ? 1 : call->inputs[0]->shape.dims[axis]}};
  }
  return NULL;
}

static size_t distinct_scratch(const iq_call *call) {
  return (size_t)(iq_view_count(call->inputs[0]) + 2 * iq_view_count(call->outputs[0])) *
         sizeof(int64_t);
}

static bool text_precedes(iq_text a, iq_text b) {
  int order = memcmp(a.data, b.data, a.size < b.size ? a.size : b.size);
  return order ? order < 0 : a.size < b.size;
}

static bool precedes(const slices *s, int64_t a, int64_t b) {
  if (s->strings) {
    return text_precedes(iq_text_at(s->strings, a), iq_text_at(s->strings, b));
  }
  for (int64_t i = 0; i < s->length; i++) {
    if (s->keys[a * s->length + i] != s->keys[b * s->length + i]) {
      return s->keys[a * s->length + i] < s->keys[b * s->length + i];
    }
  }
  return false;
}

// One comparison of long slices is as much work as many of short ones.
static iq_status *poll_comparisons(const slices *s, int64_t count) {
  return iq_call_poll(s->call, s->length > IQ_CHUNK ? 0 : count);
}

// A merge sort, which keeps equal slices in their order.
static iq_status *sort(slices *s) {
  for (int64_t i = 0; i < s->count; i++) {
    IQ_TRY(iq_call_poll(s->call, i));
    s->order[i] = i;
  }
  for (int64_t run = 1; run < s->count; run *= 2) {
    for (int64_t start = 0; start < s->count; start += 2 * run) {
      int64_t middle = iq_min(start + run, s->count);
      int64_t end = iq_min(middle + run, s->count);
      for (int64_t to = start, a = start, b = middle; to < end; to++) {
        IQ_TRY(poll_comparisons(s, to));
        bool takes_second = a == middle || (b < end && precedes(s, s->order[b], s->order[a]));
        s->spare[to] = s->order[takes_second ? b++ : a++];
      }
    }
    int64_t *merged = s->spare;
    s->spare = s->order;
    s->order = merged;
  }
  return NULL;
}

// Numbers the groups of equal slices, in sorted order or in that of their first members.
static iq_status *number_groups(const slices *s, bool sorted) {
  int64_t *firsts = s->call->outputs[FIRSTS]->data;
  int64_t *groups = s->call->outputs[GROUPS]->data;
  int64_t *sizes = s->call->outputs[SIZES]->data;
  int64_t *leaders = s->spare;
  for (int64_t i = 0; i < s->count; i++) {
    IQ_TRY(poll_comparisons(s, i));
    bool is_new = i == 0 || precedes(s, s->order[i - 1], s->order[i]);
    leaders[s->order[i]] = is_new ? s->order[i] : leaders[s->order[i - 1]];
  }
  int64_t count = 0;
  for (int64_t i = 0; i < s->count; i++) {
    IQ_TRY(iq_call_poll(s->call, i));
    int64_t slice = sorted ? s->order[i] : i;
    if (leaders[slice] == slice) {
      firsts[count] = slice;
      sizes[count] = 0;
      groups[slice] = count++;
    }
    groups[slice] = groups[leaders[slice]];
    sizes[groups[slice]]++;
  }
  *(int64_t *)s->call->outputs[GROUP_COUNT]->data = count;
  return NULL;
}

static iq_status *evaluate_distinct(const iq_call *call) {
  const iq_view *input = call->inputs[0];
  int axis = 0;
  IQ_TRY(iq_axis_attribute(call, 0, &axis));
  int64_t total = iq_view_count(input);
  int64_t count = input->shape.dims[axis];
  int64_t *keys = call->scratch;
  slices s = {call, count, total / iq_max(count, 1), keys, keys + total, keys + total + count};
  bool inner[IQ_MAX_RANK];
  for (int i = 0; i < IQ_MAX_RANK; i++) {
    inner[i] = i != axis;
  }
  iq_walk walk;
  iq_walk_begin_grouped(&walk, &input->shape, inner);
  for (int64_t done = 0; done < total; done += IQ_CHUNK) {
    IQ_TRY(iq_call_stopped(call));
    iq_read_keys(&walk, input, true, keys + done, iq_min(IQ_CHUNK, total - done));
  }
  IQ_TRY(sort(&s));
  return number_groups(&s, iq_attribute_int(call->attributes, "sorted", 1));
}

static iq_status *infer_ranks(const iq_node *node) {
  node->outputs[0]->view = (iq_view){IQ_I64, node->inputs[0]->view.shape};
  return node->inputs[0]->view.type == IQ_TEXT
             ? NULL
             : iq_error(IQ_INVALID_ARGUMENT, "the input must be strings");
}

static iq_status *write_ranks(slices *s, int64_t *ranks) {
  IQ_TRY(sort(s));
  for (int64_t i = 0, rank = 0; i < s->count; i++) {
    IQ_TRY(poll_comparisons(s, i));
    rank += i > 0 && precedes(s, s->order[i - 1], s->order[i]);
    ranks[s->order[i]] = rank;
  }
  return NULL;
}

// Integers that compare as the strings do.
static iq_status *rank_strings(const iq_computation *computation) {
  const iq_view *strings = &computation->inputs[0]->view;
  IQ_TRY(iq_tensor_from_view(&(iq_view){IQ_I64, strings->shape}, &computation->outputs[0]));
  int64_t count = iq_view_count(strings);
  size_t bytes = 2 * (size_t)count * sizeof(int64_t);
  int64_t *lists = iq_buffer_allocate(bytes);
  IQ_TRY_ALLOCATION(lists);
  slices s = {&(iq_call){.stop = computation->stop}, count, 1, NULL, lists, lists + count, strings};
  iq_status *status = write_ranks(&s, computation->outputs[0]->view.data);
  iq_buffer_free(lists, bytes);
  return status;
}

// Without an axis, these operators work on the flattened input.
static iq_value *along_axis(iq_builder *builder, iq_value *input, iq_attributes attributes) {
  return iq_attribute_find(attributes, "axis", IQ_ATTRIBUTE_INTS)
             ? input
             : iq_emit(builder, "Reshape", input, iq_emit_list(builder, -1));
}

IQ_EXPANSION(expand_unique) {
  iq_value *input = along_axis(builder, inputs.items[0], attributes);
  iq_value *found[OUTPUT_COUNT];
  iq_value *keys =
      input->view.type == IQ_TEXT ? iq_emit(builder, "inferq.RankStrings", input) : input;
  iq_emit_many(builder, "inferq.Distinct", IQ_VALUES(keys), attributes, found, OUTPUT_COUNT);
  iq_value *zero = iq_emit_list(builder, 0);
  found[FIRSTS] = iq_emit_part(builder, found[FIRSTS], 0, zero, found[GROUP_COUNT]);
  found[SIZES] = iq_emit_part(builder, found[SIZES], 0, zero, found[GROUP_COUNT]);
  outputs[0] = iq_emit_with(builder, "Gather", IQ_VALUES(input, found[FIRSTS]), attributes);
  memcpy(outputs + 1, found, (output_count - 1) * sizeof *outputs);
}

IQ_EXPANSION(expand_compress) {
  iq_require_rank(builder, "the condition", inputs.items[1], 1, 1);
  iq_value *input = along_axis(builder, inputs.items[0], attributes);
  // A condition may be longer or shorter than the axis.
  iq_value *size = iq_emit(builder, "Gather", iq_emit(builder, "Shape", input),
                           iq_emit_list(builder, iq_attribute_int(attributes, "axis", 0)));
  iq_value *condition = iq_emit_part(builder, inputs.items[1], 0, iq_emit_list(builder, 0), size);
  iq_value *places = iq_emit(builder, "NonZero", condition);
  places = iq_emit(builder, "Squeeze", places, iq_emit_list(builder, 0));
  outputs[0] = iq_emit_with(builder, "Gather", IQ_VALUES(input, places), attributes);
}

static const iq_op ops[] = {
    {"Unique", 1, 1, 4, .expand = expand_unique},
    {"Compress", 2, 2, .expand = expand_compress},
    {"inferq.Distinct", 1, 1, OUTPUT_COUNT, .types = distinct_types, .shapes = distinct_shapes,
     .evaluate = evaluate_distinct, .scratch_bytes = distinct_scratch},
    IQ_DYNAMIC_OP("inferq.RankStrings", 1, 1, 1, infer_ranks, rank_strings),
};

const iq_op_family iq_unique_ops = IQ_OP_FAMILY(ops);
