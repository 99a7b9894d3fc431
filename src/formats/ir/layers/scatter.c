// Layers that write or add updates at the places that indices name: the scatters, embedding bags,
// segments and histograms.
#include <float.h>
#include <math.h>

#include "formats/ir/layer.h"

enum {
  DATA,
  INDICES,
  UPDATES
};

enum {
  NONE,
  SUM,
  PRODUCT,
  MIN,
  MAX,
  DIFFERENCE,
  MEAN
};

// Where a ScatterElements or a ScatterND writes.
typedef struct places {
  const char *op_name;
  iq_value *indices;
  int64_t axis;
} places;

static iq_value *emit_scatter(iq_builder *builder, places at, size_t reduction, iq_value *data,
                              iq_value *updates) {
  static const char *const names[] = {"none", "add", "mul", "min", "max", "add", "add"};
  return iq_emit_with(
      builder, at.op_name, IQ_VALUES(data, at.indices, updates),
      IQ_ATTRIBUTES(IQ_INT("axis", at.axis), IQ_STRING("reduction", names[reduction])));
}

static iq_value *emit_filled(iq_builder *builder, iq_type type, double number, iq_value *sizes) {
  return iq_emit(builder, "Expand", iq_emit_scalar(builder, type, number), sizes);
}

static iq_value *emit_filled_like(iq_builder *builder, iq_type type, double number,
                                  iq_value *model) {
  return emit_filled(builder, type, number, iq_emit(builder, "Shape", model));
}

// A mean of integers is rounded down.
static iq_value *emit_mean(iq_builder *builder, iq_value *sums, iq_value *counts) {
  counts = iq_emit(builder, "Max", counts, iq_emit_scalar(builder, IQ_I64, 1));
  return iq_ir_emit_floor_division(builder, sums, iq_emit_cast(builder, counts, sums->view.type));
}

static iq_value *emit_update(iq_builder *builder, const iq_ir_layer *layer, int64_t axis) {
  places at = {layer->variant, layer->inputs[INDICES], axis};
  iq_value *data = layer->inputs[DATA];
  iq_value *updates = layer->inputs[UPDATES];
  size_t reduction =
      iq_ir_choice(layer, "reduction", "none", "sum", "prod", "min", "max", "sub", "mean");
  bool keeps_data = iq_ir_flag(layer, "use_init_val", true);
  if (!keeps_data && reduction != NONE) {
    // Any one of its updates is as good a start for an extreme as an infinity.
    iq_value *start =
        reduction == MIN || reduction == MAX
            ? updates
            : emit_filled_like(builder, updates->view.type, reduction == PRODUCT, updates);
    data = emit_scatter(builder, at, NONE, data, start);
  }
  updates = reduction == DIFFERENCE ? iq_emit(builder, "Neg", updates) : updates;
  iq_value *result = emit_scatter(builder, at, reduction, data, updates);
  if (reduction != MEAN) {
    return result;
  }
  iq_value *counts = emit_filled_like(builder, IQ_I64, keeps_data, data);
  counts = emit_scatter(builder, at, SUM, counts, emit_filled_like(builder, IQ_I64, 1, updates));
  return emit_mean(builder, result, counts);
}

static iq_value *scatter_elements(iq_builder *builder, const iq_ir_layer *layer) {
  return emit_update(builder, layer, iq_ir_known_integer(builder, "the axis", layer->inputs[3]));
}

static iq_value *scatter_tuples(iq_builder *builder, const iq_ir_layer *layer) {
  return emit_update(builder, layer, 0);
}

static places rows_at(iq_builder *builder, iq_value *indices) {
  return (places){"ScatterND", iq_emit_unsqueezed(builder, indices, -1)};
}

// ScatterND does it, once the axis is the first.
static iq_value *scatter_slices(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *data = layer->inputs[DATA];
  int64_t given_axis = iq_ir_known_integer(builder, "the axis", layer->inputs[3]);
  int axis =
      iq_ir_axis(builder, given_axis, iq_require_rank(builder, "the data", data, 0, IQ_MAX_RANK));
  int index_rank = iq_require_rank(builder, "the indices", layer->inputs[INDICES], 0, IQ_MAX_RANK);
  data = iq_emit_rotated(builder, data, 0, axis, axis + 1);
  iq_value *updates = iq_emit_rotated(builder, layer->inputs[UPDATES], 0, axis, axis + index_rank);
  data = emit_scatter(builder, rows_at(builder, layer->inputs[INDICES]), NONE, data, updates);
  return iq_emit_rotated(builder, data, 0, 1, axis + 1);
}

// data, updates, start, stop, step, axes. The same slice of the elements' numbers says where.
static iq_value *scatter_into_slice(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *data = layer->inputs[DATA];
  iq_value *flat = iq_emit(builder, "Reshape", data, iq_emit_list(builder, -1));
  iq_value *numbers = iq_emit_shaped_like(builder, iq_emit_positions(builder, flat, 0), data);
  numbers = iq_ir_emit_slice(builder, numbers, layer->inputs + 2);
  flat = emit_scatter(builder, rows_at(builder, numbers), NONE, flat, layer->inputs[1]);
  return iq_emit_shaped_like(builder, flat, data);
}

// ---- Segments ----

// Reduces the rows that have each id from 0 up to `count`, starting from `start`. Rows with other
// ids go to one more segment, which is then cut off.
static iq_value *emit_segments(iq_builder *builder, iq_value *rows, iq_value *ids, iq_value *count,
                               size_t reduction, double start) {
  iq_value *room = iq_emit(builder, "Add", count, iq_emit_list(builder, 1));
  iq_value *rest = iq_emit_dims(builder, rows, 1, IQ_MAX_RANK);
  iq_value *totals = emit_filled(builder, rows->view.type, start,
                                 iq_emit_joined(builder, IQ_VALUES(room, rest), 0));
  ids = iq_emit(builder, "Max", iq_emit(builder, "Min", ids, count), iq_emit_list(builder, -1));
  totals = emit_scatter(builder, rows_at(builder, ids), reduction, totals, rows);
  return iq_emit_part(builder, totals, 0, iq_emit_list(builder, 0), count);
}

static iq_value *emit_segment_sizes(iq_builder *builder, iq_value *ids, iq_value *count) {
  return emit_segments(builder, emit_filled_like(builder, IQ_I64, 1, ids), ids, count, SUM, 0);
}

// Gives a value an axis of size 1 for each of the data's after the first.
static iq_value *emit_for_rows(iq_builder *builder, const iq_ir_layer *layer, iq_value *value) {
  int rank = iq_require_rank(builder, "the data", layer->inputs[DATA], 1, IQ_MAX_RANK);
  return rank == 1 ? value
                   : iq_emit(builder, "Unsqueeze", value, iq_emit_axes(builder, 1 - rank, 0));
}

static iq_value *emit_unless_empty(iq_builder *builder, const iq_ir_layer *layer, iq_value *sizes,
                                   iq_value *segments, iq_value *otherwise) {
  iq_value *has_rows = emit_for_rows(builder, layer, iq_emit_cast(builder, sizes, IQ_BOOL));
  return iq_emit(builder, "Where", has_rows, segments, otherwise);
}

// data, ids, count. Without a count, the largest id is the last.
static iq_value *segment_max(iq_builder *builder, const iq_ir_layer *layer) {
  iq_type type = layer->inputs[DATA]->view.type;
  iq_value *ids = iq_ir_emit_vector(builder, layer->inputs[1]);
  iq_value *count = iq_ir_emit_vector(builder, layer->inputs[2]);
  if (!count) {
    iq_value *all = iq_emit_joined(builder, IQ_VALUES(ids, iq_emit_list(builder, -1)), 0);
    count = iq_emit(builder, "Add", iq_emit(builder, "ReduceMax", all), iq_emit_list(builder, 1));
  }
  bool is_float = iq_type_is_float(type);
  double lowest = is_float                  ? type == IQ_F64 ? -DBL_MAX : -FLT_MAX
                  : iq_type_is_signed(type) ? -ldexp(1, 8 * (int)iq_type_size(type) - 1)
                                            : 0;
  iq_value *largest =
      emit_segments(builder, layer->inputs[DATA], ids, count, MAX, is_float ? -INFINITY : lowest);
  double fill = iq_ir_choice(layer, "fill_mode", "zero", "lowest") ? lowest : 0;
  return emit_unless_empty(builder, layer, emit_segment_sizes(builder, ids, count), largest,
                           iq_emit_scalar(builder, type, fill));
}

// The rows of the table that the indices name. `weights` may be null.
static iq_value *emit_embeddings(iq_builder *builder, const iq_ir_layer *layer, iq_value *weights) {
  iq_value *rows = iq_emit(builder, "Gather", layer->inputs[DATA], layer->inputs[INDICES]);
  return weights ? iq_emit(builder, "Mul", rows, emit_for_rows(builder, layer, weights)) : rows;
}

static bool averages_bags(const iq_ir_layer *layer) {
  return iq_ir_choice(layer, "reduction", "sum", "mean") == 1;
}

// `options` are the row for an empty bag, where -1 means zeros, and the weights.
static iq_value *emit_bags(iq_builder *builder, const iq_ir_layer *layer, iq_value *ids,
                           iq_value *count, iq_value *const *options) {
  iq_value *rows = emit_embeddings(builder, layer, options[1]);
  iq_value *bags = emit_segments(builder, rows, ids, count, SUM, 0);
  iq_value *sizes = emit_segment_sizes(builder, ids, count);
  if (averages_bags(layer)) {
    bags = emit_mean(builder, bags, emit_for_rows(builder, layer, sizes));
  }
  if (!options[0]) {
    return bags;
  }
  iq_value *index = iq_ir_emit_unwrapped(builder, iq_ir_emit_vector(builder, options[0]));
  return emit_unless_empty(builder, layer, sizes, bags,
                           iq_ir_emit_lookup(builder, layer->inputs[DATA], index, 0));
}

// table, indices, offsets, default index, weights.
static iq_value *bags_at_offsets(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *offsets = iq_ir_emit_vector(builder, layer->inputs[2]);
  iq_value *positions = iq_emit_positions(builder, layer->inputs[INDICES], 0);
  iq_value *started = iq_ir_emit_search(builder, offsets, positions, true);
  iq_value *ids = iq_emit(builder, "Sub", started, iq_emit_list(builder, 1));
  return emit_bags(builder, layer, ids, iq_emit_size(builder, offsets, 0), layer->inputs + 3);
}

// table, indices, ids, count, default index, weights.
static iq_value *bags_with_ids(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *ids = iq_ir_emit_vector(builder, layer->inputs[2]);
  iq_value *count = iq_ir_emit_vector(builder, layer->inputs[3]);
  return emit_bags(builder, layer, ids, count, layer->inputs + 4);
}

// table, a row of indices for each bag, weights.
static iq_value *packed_bags(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *rows = emit_embeddings(builder, layer, layer->inputs[2]);
  iq_value *bags = iq_emit_reduced(builder, "ReduceSum", rows, 1);
  return averages_bags(layer) ? emit_mean(builder, bags, iq_emit_size(builder, rows, 1)) : bags;
}

// If the layer's bounds are equal, the data's count, and if these are equal too, they part by 2.
static void emit_histogram_bounds(iq_builder *builder, const iq_ir_layer *layer, iq_value *data,
                                  iq_value **out_low, iq_value **out_high) {
  double low = iq_ir_real(layer, "min", 0);
  double high = iq_ir_real(layer, "max", 0);
  iq_require(builder, low <= high, "min must not be more than max");
  *out_low = iq_emit_scalar(builder, data->view.type, low);
  *out_high = iq_emit_scalar(builder, data->view.type, high);
  if (low == high) {
    iq_value *least = iq_emit(builder, "ReduceMin", data);
    iq_value *most = iq_emit(builder, "ReduceMax", data);
    iq_value *margin =
        iq_emit_cast(builder, iq_emit(builder, "Equal", least, most), data->view.type);
    *out_low = iq_emit(builder, "Sub", least, margin);
    *out_high = iq_emit(builder, "Add", most, margin);
  }
}

static iq_value *histogram(iq_builder *builder, const iq_ir_layer *layer) {
  iq_type type = layer->inputs[DATA]->view.type;
  iq_value *data = iq_emit(builder, "Reshape", layer->inputs[DATA], iq_emit_list(builder, -1));
  data = iq_emit_cast(builder, data, type == IQ_F32 ? IQ_F32 : IQ_F64);
  int64_t bins = iq_ir_integer(layer, "bins", IQ_IR_REQUIRED);
  iq_require(builder, bins > 0 && bins < IQ_MAX_ELEMENTS, "bins must be from 1 to 2^40");
  iq_value *count = iq_emit_list(builder, bins);
  iq_value *low;
  iq_value *high;
  emit_histogram_bounds(builder, layer, data, &low, &high);
  iq_value *ids = iq_emit_scaled(builder, iq_emit(builder, "Sub", data, low), (double)bins);
  ids = iq_emit(builder, "Div", ids, iq_emit(builder, "Sub", high, low));
  iq_value *last = iq_emit(builder, "Sub", count, iq_emit_list(builder, 1));
  ids = iq_emit(builder, "Min", iq_emit_cast(builder, ids, IQ_I64), last);
  iq_value *above = iq_emit(builder, "GreaterOrEqual", data, low);
  iq_value *inside = iq_emit(builder, "And", above, iq_emit(builder, "LessOrEqual", data, high));
  ids = iq_emit(builder, "Where", inside, ids, count);
  return iq_emit_cast(builder, emit_segment_sizes(builder, ids, count),
                      iq_ir_flag(layer, "preserve_input_type", true) ? type : IQ_I32);
}

const iq_ir_kind iq_ir_scatter_kinds[] = {
    {"ScatterElementsUpdate", scatter_elements, 4, 4, "ScatterElements"},
    {"ScatterNDUpdate", scatter_tuples, 3, 3, "ScatterND"},
    {"ScatterUpdate", scatter_slices, 4, 4},
    {"SliceScatter", scatter_into_slice, 5, 6},
    {"SegmentMax", segment_max, 2, 3},
    {"EmbeddingBagOffsets", bags_at_offsets, 3, 5},
    {"EmbeddingBagOffsetsSum", bags_at_offsets, 3, 5},
    {"EmbeddingBagPacked", packed_bags, 2, 3},
    {"EmbeddingBagPackedSum", packed_bags, 2, 3},
    {"EmbeddingSegmentsSum", bags_with_ids, 4, 6},
    {"Histc", histogram, 1, 1},
    {0},
};
