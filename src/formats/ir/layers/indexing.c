// Layers that slice, gather or find positions.
#include "formats/ir/layer.h"

enum {
  DATA,
  INDICES
};

static int rank_at(iq_builder *builder, const iq_ir_layer *layer, size_t index) {
  const char *what = index == DATA ? "the data" : "the indices";
  return iq_require_rank(builder, what, layer->inputs[index], 0, IQ_MAX_RANK);
}

static iq_value *slice(iq_builder *builder, const iq_ir_layer *layer) {
  return iq_ir_emit_slice(builder, layer->inputs[DATA], layer->inputs + 1);
}

static bool is_masked(iq_ir_integers mask, int position) {
  return (size_t)position < mask.count && mask.items[position] == 1;
}

// What StridedSlice's masks make of its entries, of which it has `count`.
typedef struct slicing {
  int count;
  iq_shape axes;    // these four describe one Slice
  iq_shape entries; // that give the steps
  iq_shape starts;  // places among the given bounds, and the open ones that follow them
  iq_shape ends;
  int shrunk[IQ_MAX_RANK]; // for each axis that is removed, one more than the place of its index
  iq_shape added;          // axes of the output
} slicing;

static void append(iq_shape *list, int64_t item) {
  list->dims[list->rank++] = item;
}

// 0 if it is computed while the model runs.
static int64_t known_step(const iq_value *steps, int entry) {
  if (!steps || (steps->constant && entry >= iq_view_count(&steps->view))) {
    return 1;
  }
  return steps->constant ? iq_view_integer(&steps->view, entry) : 0;
}

static void add_span(slicing *plan, int entry, int axis, int64_t step, const bool *are_open) {
  if (are_open[0] && are_open[1] && step == 1) {
    return;
  }
  append(&plan->axes, axis);
  append(&plan->entries, entry);
  append(&plan->starts, entry + are_open[0] * plan->count);
  append(&plan->ends, entry + are_open[1] * plan->count);
}

static slicing plan_slicing(iq_builder *builder, const iq_ir_layer *layer) {
  iq_ir_integers open_starts = iq_ir_list(layer, "begin_mask");
  iq_ir_integers open_ends = iq_ir_list(layer, "end_mask");
  iq_ir_integers adds = iq_ir_list(layer, "new_axis_mask");
  iq_ir_integers shrinks = iq_ir_list(layer, "shrink_axis_mask");
  iq_ir_integers skips = iq_ir_list(layer, "ellipsis_mask");
  int rank = rank_at(builder, layer, DATA);
  slicing plan = {iq_ir_length(builder, "begin", layer->inputs[1], IQ_MAX_RANK)};
  int skipped = rank;
  for (int i = 0; i < plan.count; i++) {
    skipped -= !is_masked(skips, i) && !is_masked(adds, i);
  }
  if (skipped < 0) {
    iq_builder_error(builder, IQ_INVALID_MODEL, "it slices more axes than the data has");
  }
  for (int i = 0, axis = 0, kept = 0; !builder->status && i < plan.count; i++) {
    if (is_masked(skips, i)) {
      axis += skipped;
      kept += skipped;
      skipped = 0;
    } else if (is_masked(adds, i)) {
      append(&plan.added, kept++);
    } else if (is_masked(shrinks, i)) {
      plan.shrunk[axis++] = is_masked(open_starts, i) ? plan.count + 1 : i + 1;
    } else {
      bool are_open[] = {is_masked(open_starts, i), is_masked(open_ends, i)};
      add_span(&plan, i, axis++, known_step(layer->inputs[3], i), are_open);
      kept++;
    }
  }
  return plan;
}

static iq_value *emit_list(iq_builder *builder, const iq_shape *list) {
  return iq_emit_integers(builder, list->dims, (size_t)list->rank);
}

// An open bound is `ahead` where the step is positive, and `back` elsewhere. Gathering, unlike
// Where, keeps the symbols among the given bounds.
static iq_value *emit_bounds(iq_builder *builder, iq_value *given, iq_value *steps, int64_t ahead,
                             int64_t back, const iq_shape *places) {
  iq_value *advances = iq_emit(builder, "Greater", steps, iq_emit_list(builder, 0));
  iq_value *open = iq_emit(builder, "Where", advances, iq_emit_list(builder, ahead),
                           iq_emit_list(builder, back));
  iq_value *all = iq_emit_joined(builder, IQ_VALUES(given, open), 0);
  return iq_emit_gather(builder, all, emit_list(builder, places), 0);
}

static iq_value *emit_spans(iq_builder *builder, const iq_ir_layer *layer, const slicing *plan,
                            iq_value *begin) {
  iq_value *length = iq_emit_list(builder, plan->count);
  iq_value *end =
      iq_emit_reshaped(builder, iq_ir_emit_vector(builder, layer->inputs[2]), IQ_VALUES(length));
  iq_shape known = {plan->count};
  for (int i = 0; i < plan->count; i++) {
    known.dims[i] = known_step(layer->inputs[3], i);
  }
  iq_value *steps = layer->inputs[3] && !layer->inputs[3]->constant
                        ? iq_ir_emit_vector(builder, layer->inputs[3])
                        : emit_list(builder, &known);
  iq_value *starts = emit_bounds(builder, begin, steps, 0, INT64_MAX, &plan->starts);
  iq_value *ends = emit_bounds(builder, end, steps, INT64_MAX, INT64_MIN, &plan->ends);
  steps = iq_emit_gather(builder, steps, emit_list(builder, &plan->entries), 0);
  return iq_emit(builder, "Slice", layer->inputs[DATA], starts, ends,
                 emit_list(builder, &plan->axes), steps);
}

// An axis that is removed and has an open start gives its first element, whatever the step.
static iq_value *strided_slice(iq_builder *builder, const iq_ir_layer *layer) {
  slicing plan = plan_slicing(builder, layer);
  iq_value *begin = iq_ir_emit_vector(builder, layer->inputs[1]);
  iq_value *data = plan.axes.rank ? emit_spans(builder, layer, &plan, begin) : layer->inputs[DATA];
  for (int axis = IQ_MAX_RANK - 1; axis >= 0; axis--) {
    if (plan.shrunk[axis]) {
      iq_value *index = plan.shrunk[axis] > plan.count
                            ? iq_emit_scalar(builder, IQ_I64, 0)
                            : iq_emit_item(builder, begin, 0, plan.shrunk[axis] - 1);
      data = iq_emit_gather(builder, data, index, axis);
    }
  }
  return plan.added.rank ? iq_emit(builder, "Unsqueeze", data, emit_list(builder, &plan.added))
                         : data;
}

// GatherND does it, once the axis directly follows the batch's.
static iq_value *gather_batches(iq_builder *builder, const iq_ir_layer *layer, iq_value *indices,
                                int64_t given_axis, int64_t given_batch) {
  iq_value *data = layer->inputs[DATA];
  int rank = rank_at(builder, layer, DATA);
  int index_rank = rank_at(builder, layer, INDICES);
  int axis = iq_ir_axis(builder, given_axis, rank);
  given_batch += given_batch < 0 ? index_rank : 0;
  if (given_batch < 0 || given_batch > axis || given_batch > index_rank) {
    return iq_builder_error(builder, IQ_INVALID_MODEL, "batch_dims is out of range");
  }
  int batch = (int)given_batch;
  indices = iq_emit_cast(builder, indices, IQ_I64);
  iq_value *size = iq_emit(builder, "Squeeze", iq_emit_size(builder, data, axis));
  iq_value *above = iq_emit(builder, "GreaterOrEqual", indices, iq_emit(builder, "Neg", size));
  iq_value *inside = iq_emit(builder, "And", above, iq_emit(builder, "Less", indices, size));
  indices = iq_emit(builder, "Where", inside, indices, iq_emit_scalar(builder, IQ_I64, 0));
  iq_value *moved = iq_emit_rotated(builder, data, batch, axis, axis + 1);
  iq_value *found =
      iq_emit_with(builder, "GatherND", IQ_VALUES(moved, iq_emit_unsqueezed(builder, indices, -1)),
                   IQ_ATTRIBUTES(IQ_INT("batch_dims", batch)));
  if (builder->status) {
    return found;
  }
  iq_value *rest = iq_emit_axes(builder, index_rank, index_rank + rank - batch - 1);
  inside = iq_emit(builder, "Unsqueeze", inside, rest);
  found = iq_emit(builder, "Where", inside, found, iq_emit_scalar(builder, data->view.type, 0));
  return iq_emit_rotated(builder, found, batch, index_rank, index_rank + axis - batch);
}

// Before version 8, a negative index is out of range. But it counts from the end where OpenVINO
// folds the layer, and its converter relies on that to read shapes.
static iq_value *gather(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *data = layer->inputs[DATA];
  iq_value *indices = layer->inputs[INDICES];
  int64_t axis = iq_ir_known_integer(builder, "the axis", layer->inputs[2]);
  int64_t batch = iq_ir_integer(layer, "batch_dims", 0);
  bool may_be_shape = data->view.shape.rank == 1 && !iq_type_is_float(data->view.type);
  if (layer->opset < 8 && !(indices->constant && (data->constant || may_be_shape))) {
    indices = iq_ir_emit_unwrapped(builder, indices);
  }
  return batch != 0 ? gather_batches(builder, layer, indices, axis, batch)
                    : iq_ir_emit_lookup(builder, data, indices, axis);
}

static iq_value *gather_elements(iq_builder *builder, const iq_ir_layer *layer) {
  return iq_emit_with(builder, "GatherElements", (iq_values){layer->inputs, 2},
                      IQ_ATTRIBUTES(IQ_IR_INT(layer, "axis", IQ_IR_REQUIRED)));
}

// Before version 8, the batch's axes become one.
static iq_value *gather_tuples(iq_builder *builder, const iq_ir_layer *layer) {
  int64_t batch = iq_ir_integer(layer, "batch_dims", 0);
  iq_value *found = iq_emit_with(builder, "GatherND", (iq_values){layer->inputs, 2},
                                 IQ_ATTRIBUTES(IQ_INT("batch_dims", batch)));
  if (layer->opset >= 8 || batch < 2 || batch > IQ_MAX_RANK) {
    return found;
  }
  iq_value *rest = iq_emit_dims(builder, found, (int)batch, IQ_MAX_RANK);
  return iq_emit(builder, "Reshape", found,
                 iq_emit_joined(builder, IQ_VALUES(iq_emit_list(builder, -1), rest), 0));
}

// indices, depth, on, off.
static iq_value *one_hot(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *indices = iq_emit_cast(builder, layer->inputs[0], IQ_I64);
  iq_value *depth = iq_emit(builder, "Squeeze", iq_ir_emit_vector(builder, layer->inputs[1]));
  if (iq_ir_choice(layer, "negative_indices_mode", "ignore_negative", "normalize") == 0) {
    indices = iq_ir_emit_unwrapped(builder, indices);
  }
  iq_value *one = iq_emit_list(builder, 1);
  iq_value *off = iq_emit(builder, "Reshape", layer->inputs[3], one);
  iq_value *on = iq_emit(builder, "Reshape", layer->inputs[2], one);
  return iq_emit_with(builder, "OneHot",
                      IQ_VALUES(indices, depth, iq_emit_joined(builder, IQ_VALUES(off, on), 0)),
                      IQ_ATTRIBUTES(IQ_IR_INT(layer, "axis", IQ_IR_REQUIRED)));
}

static iq_value *non_zero(iq_builder *builder, const iq_ir_layer *layer) {
  return iq_emit_cast(builder, iq_emit(builder, "NonZero", layer->inputs[DATA]),
                      iq_ir_held_type(layer, "output_type", IQ_I64));
}

static iq_value *top_k(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *data = layer->inputs[DATA];
  int axis = iq_ir_axis(builder, iq_ir_integer(layer, "axis", IQ_IR_REQUIRED),
                        rank_at(builder, layer, DATA));
  iq_attribute along = IQ_INT("axis", axis);
  bool is_largest = iq_ir_choice(layer, "mode", "max", "min") == 0;
  bool sorts_indices = iq_ir_choice(layer, "sort", "value", "none", "index") == 2;
  iq_value *found[2];
  double number = 0;
  if (iq_ir_is_number(layer->inputs[1], &number) && number == 1) {
    found[1] = iq_emit_with(builder, is_largest ? "ArgMax" : "ArgMin", IQ_VALUES(data),
                            IQ_ATTRIBUTES(along));
  } else {
    iq_value *count = iq_ir_emit_vector(builder, layer->inputs[1]);
    count = iq_emit(builder, "Min", count, iq_emit_size(builder, data, axis));
    iq_emit_many(builder, "TopK", IQ_VALUES(data, count),
                 IQ_ATTRIBUTES(along, IQ_INT("largest", is_largest)), found, 2);
    if (sorts_indices) {
      iq_emit_many(builder, "TopK", IQ_VALUES(found[1], count),
                   IQ_ATTRIBUTES(along, IQ_INT("largest", 0)), found, 2);
      found[1] = found[0];
    }
  }
  layer->outputs[1] =
      iq_emit_cast(builder, found[1], iq_ir_held_type(layer, "index_element_type", IQ_I32));
  return iq_emit_with(builder, "GatherElements", IQ_VALUES(data, found[1]), IQ_ATTRIBUTES(along));
}

// The values, their first places, each element's value, and the counts.
static iq_value *unique(iq_builder *builder, const iq_ir_layer *layer) {
  const iq_value *axis = layer->inputs[1];
  iq_attributes attributes =
      IQ_ATTRIBUTES(IQ_IR_FLAG(layer, "sorted", true),
                    IQ_INT("axis", axis ? iq_ir_known_integer(builder, "the axis", axis) : 0));
  attributes.count -= !axis;
  iq_emit_many(builder, "Unique", IQ_VALUES(layer->inputs[DATA]), attributes, layer->outputs, 4);
  for (size_t i = 1; i < 4; i++) {
    iq_type type =
        iq_ir_held_type(layer, i < 3 ? "index_element_type" : "count_element_type", IQ_I64);
    layer->outputs[i] = iq_emit_cast(builder, layer->outputs[i], type);
  }
  return layer->outputs[0];
}

// ONNX's operator wants the two axes in front.
static iq_value *reverse_sequences(iq_builder *builder, const iq_ir_layer *layer) {
  int rank = rank_at(builder, layer, DATA);
  int batch = iq_ir_axis(builder, iq_ir_integer(layer, "batch_axis", 0), rank);
  int time = iq_ir_axis(builder, iq_ir_integer(layer, "seq_axis", 1), rank);
  iq_require(builder, batch != time, "batch_axis and seq_axis must differ");
  time += time < batch;
  iq_value *data = iq_emit_rotated(builder, layer->inputs[DATA], 0, batch, batch + 1);
  data = iq_emit_rotated(builder, data, 1, time, time + 1);
  data = iq_emit_with(builder, "ReverseSequence",
                      IQ_VALUES(data, iq_ir_emit_vector(builder, layer->inputs[1])),
                      IQ_ATTRIBUTES(IQ_INT("batch_axis", 0), IQ_INT("time_axis", 1)));
  return iq_emit_rotated(builder, iq_emit_rotated(builder, data, 1, 2, time + 1), 0, 1, batch + 1);
}

static iq_value *emit_places(iq_builder *builder, const iq_ir_layer *layer, iq_value *sorted,
                             iq_value *values, bool counts_equals) {
  if (sorted->view.type != values->view.type) {
    sorted = iq_emit_cast(builder, sorted, IQ_F64);
    values = iq_emit_cast(builder, values, IQ_F64);
  }
  return iq_emit_cast(builder, iq_ir_emit_search(builder, sorted, values, counts_equals),
                      iq_ir_held_type(layer, "output_type", IQ_I64));
}

static iq_value *bucketize(iq_builder *builder, const iq_ir_layer *layer) {
  return emit_places(builder, layer, layer->inputs[1], layer->inputs[0],
                     !iq_ir_flag(layer, "with_right_bound", true));
}

static iq_value *search_sorted(iq_builder *builder, const iq_ir_layer *layer) {
  return emit_places(builder, layer, layer->inputs[0], layer->inputs[1],
                     iq_ir_flag(layer, "right_mode", false));
}

const iq_ir_kind iq_ir_indexing_kinds[] = {
    {"Slice", slice, 4, 5},
    {"StridedSlice", strided_slice, 3, 4},
    {"Gather", gather, 3, 3},
    {"GatherElements", gather_elements, 2, 2},
    {"GatherND", gather_tuples, 2, 2},
    {"OneHot", one_hot, 4, 4},
    {"NonZero", non_zero, 1, 1},
    {"TopK", top_k, 2, 2},
    {"Unique", unique, 1, 2},
    {"ReverseSequence", reverse_sequences, 2, 2},
    {"Bucketize", bucketize, 2, 2},
    {"SearchSorted", search_sorted, 2, 2},
    {0},
};
