// Convolution and pooling.
#include "base/sizes.h"
#include "formats/ir/layer.h"

enum {
  EXPLICIT,
  NOT_SET,
  VALID,
  SAME_UPPER,
  SAME_LOWER
};

enum {
  FLOOR,
  CEIL,
  CEIL_TORCH
};

// The attributes of a node, as they are collected.
typedef struct window {
  iq_attribute items[8];
  size_t count;
  size_t padding;
  int64_t pads[2 * IQ_MAX_RANK];
  int64_t numbers[8];
} window;

static void add(window *to, iq_attribute attribute) {
  to->items[to->count++] = attribute;
}

static void add_integer(window *to, const char *name, int64_t number) {
  to->numbers[to->count] = number;
  add(to, IQ_INTS(name, &to->numbers[to->count], 1));
}

static void add_list(window *to, const iq_ir_layer *layer, const char *given_name,
                     const char *name) {
  iq_ir_integers list = iq_ir_list(layer, given_name);
  if (list.count > 0) {
    add(to, IQ_INTS(name, list.items, list.count));
  }
}

static iq_attributes attributes_of(const window *from) {
  return (iq_attributes){from->items, from->count};
}

static void read_steps(const iq_ir_layer *layer, window *out_window) {
  *out_window = (window){.padding = iq_ir_choice(layer, "auto_pad", "explicit", "notset", "valid",
                                                 "same_upper", "same_lower")};
  add_list(out_window, layer, "strides", "strides");
  add_list(out_window, layer, "dilations", "dilations");
}

// Stores the beginnings and then the ends, and returns how many that makes.
static size_t read_pads(iq_builder *builder, const iq_ir_layer *layer, int64_t *out_pads) {
  iq_ir_integers begins = iq_ir_list(layer, "pads_begin");
  iq_ir_integers ends = iq_ir_list(layer, "pads_end");
  if (begins.count != ends.count || begins.count > IQ_MAX_RANK) {
    iq_builder_error(builder, IQ_INVALID_MODEL,
                     "pads_begin and pads_end must have a number for each axis");
    return 0;
  }
  for (size_t i = 0; i < begins.count; i++) {
    out_pads[i] = begins.items[i];
    out_pads[begins.count + i] = ends.items[i];
  }
  return 2 * begins.count;
}

static void add_padding(iq_builder *builder, const iq_ir_layer *layer, window *to) {
  if (to->padding >= SAME_UPPER) {
    add(to, IQ_STRING("auto_pad", to->padding == SAME_UPPER ? "SAME_UPPER" : "SAME_LOWER"));
  } else if (to->padding != VALID) {
    add(to, IQ_INTS("pads", to->pads, read_pads(builder, layer, to->pads)));
  }
}

// Grouped weights have the same bytes as ONNX's, and one more axis in front.
static iq_value *emit_weights(iq_builder *builder, const iq_ir_layer *layer, window *to) {
  iq_value *weights = layer->inputs[1];
  if (!layer->variant) {
    return weights;
  }
  int rank = iq_require_rank(builder, "the weights", weights, 4, IQ_MAX_RANK);
  iq_shape shape = weights->view.shape;
  iq_refuse(builder, shape.dims[0] < 0, "a number of groups that is not fixed");
  add_integer(to, "group", shape.dims[0]);
  iq_value *rest = iq_emit_dims(builder, weights, 2, rank);
  return iq_emit(builder, "Reshape", weights,
                 iq_emit_joined(builder, IQ_VALUES(iq_emit_list(builder, -1), rest), 0));
}

static iq_value *convolution(iq_builder *builder, const iq_ir_layer *layer) {
  window settings;
  read_steps(layer, &settings);
  add_padding(builder, layer, &settings);
  iq_value *weights = emit_weights(builder, layer, &settings);
  // Integers come from ONNX's ConvInteger. OpenVINO too sums them in f32.
  iq_type type = layer->inputs[0]->view.type;
  iq_type arithmetic = iq_type_is_float(type) ? type : IQ_F32;
  iq_value *input = iq_emit_cast(builder, layer->inputs[0], arithmetic);
  weights = iq_emit_cast(builder, weights, arithmetic);
  return iq_emit_cast(
      builder, iq_emit_with(builder, "Conv", IQ_VALUES(input, weights), attributes_of(&settings)),
      type);
}

// Padding to the same size depends on the sizes, so it is taken off the offsets, whose channels
// are a row's and a column's by turns.
static iq_value *emit_padded_offsets(iq_builder *builder, const iq_ir_layer *layer,
                                     size_t padding) {
  iq_value *offsets = layer->inputs[1];
  iq_value *one = iq_emit_list(builder, 1);
  iq_value *two = iq_emit_list(builder, 2);
  iq_value *total = iq_emit(builder, "Sub", one, iq_emit_dims(builder, layer->inputs[0], 2, 4));
  for (int i = 0; i < 2; i++) {
    iq_ir_integers steps = iq_ir_list(layer, i ? "dilations" : "strides");
    iq_value *last =
        iq_emit(builder, "Sub", iq_emit_dims(builder, layer->inputs[1 + i], 2, 4), one);
    last = iq_emit(builder, "Mul", last, iq_emit_integers(builder, steps.items, steps.count));
    total = iq_emit(builder, "Add", total, last);
  }
  total = iq_emit(builder, "Max", total, iq_emit_list(builder, 0));
  total = padding == SAME_LOWER ? iq_emit(builder, "Add", total, one) : total;
  iq_value *pairs = iq_emit(builder, "Div", iq_emit_size(builder, offsets, 1), two);
  iq_value *before = iq_emit(builder, "Tile", iq_emit(builder, "Div", total, two), pairs);
  before = iq_emit_cast(builder, iq_emit_column(builder, before, 2), offsets->view.type);
  return iq_emit(builder, "Sub", offsets, before);
}

// data, offsets, weights, mask.
static iq_value *deformed_convolution(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *const *inputs = layer->inputs;
  iq_value *offsets = inputs[1];
  window settings;
  read_steps(layer, &settings);
  if (settings.padding >= SAME_UPPER) {
    offsets = emit_padded_offsets(builder, layer, settings.padding);
  } else {
    add_padding(builder, layer, &settings);
  }
  add_integer(&settings, "group", iq_ir_integer(layer, "group", 1));
  add_integer(&settings, "offset_group", iq_ir_integer(layer, "deformable_group", 1));
  add_integer(&settings, "hard_border", !iq_ir_flag(layer, "bilinear_interpolation_pad", false));
  return iq_emit_with(builder, "DeformConv",
                      IQ_VALUES(inputs[0], inputs[2], offsets, NULL, inputs[3]),
                      attributes_of(&settings));
}

// columns, which may lack the batch; the image's size; the kernel's.
static iq_value *columns_to_image(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *columns = layer->inputs[0];
  bool is_single = iq_require_rank(builder, "the data", columns, 2, 3) == 2;
  columns = is_single ? iq_emit_unsqueezed(builder, columns, 0) : columns;
  window settings;
  read_steps(layer, &settings);
  add_padding(builder, layer, &settings);
  iq_value *sizes = iq_ir_emit_vector(builder, layer->inputs[1]);
  iq_value *kernel = iq_ir_emit_vector(builder, layer->inputs[2]);
  iq_value *image =
      iq_emit_with(builder, "Col2Im", IQ_VALUES(columns, sizes, kernel), attributes_of(&settings));
  return is_single ? iq_emit(builder, "Squeeze", image, iq_emit_list(builder, 0)) : image;
}

// Crops or extends a transposed convolution without padding to the sizes in input 2.
static iq_value *emit_fitted(iq_builder *builder, const iq_ir_layer *layer, iq_value *whole,
                             size_t padding) {
  int rank = iq_require_rank(builder, "the input", whole, 3, IQ_MAX_RANK);
  iq_value *wanted = iq_ir_emit_vector(builder, layer->inputs[2]);
  iq_value *growth = iq_emit(builder, "Sub", wanted, iq_emit_dims(builder, whole, 2, rank));
  iq_value *zero = iq_emit_list(builder, 0);
  iq_value *before = iq_emit(builder, "Mul", growth, zero);
  if (padding >= SAME_UPPER) {
    iq_value *loss = iq_emit(builder, "Min", growth, zero);
    before = iq_emit(builder, "Div", loss, iq_emit_list(builder, 2));
    before = padding == SAME_UPPER ? before : iq_emit(builder, "Sub", loss, before);
  } else if (padding != VALID) {
    iq_ir_integers begins = iq_ir_list(layer, "pads_begin");
    before = iq_emit(builder, "Neg", iq_emit_integers(builder, begins.items, begins.count));
  }
  iq_value *after = iq_emit(builder, "Sub", growth, before);
  iq_value *pads = iq_emit_joined(builder, IQ_VALUES(before, after), 0);
  return iq_emit(builder, "Pad", whole, pads, NULL, iq_emit_axes(builder, 2, rank));
}

// Padding for the same size means none, unless input 2 says what the size is.
static iq_value *transposed_convolution(iq_builder *builder, const iq_ir_layer *layer) {
  window settings;
  read_steps(layer, &settings);
  add_list(&settings, layer, "output_padding", "output_padding");
  iq_value *weights = emit_weights(builder, layer, &settings);
  const iq_value *sizes = layer->inputs[2];
  bool is_same = settings.padding >= SAME_UPPER;
  if (is_same) {
    // The odd element of the padding goes to the other side than in ONNX.
    settings.padding = settings.padding == SAME_UPPER ? SAME_LOWER : SAME_UPPER;
  }
  bool is_direct = sizes ? is_same && sizes->constant : !is_same;
  iq_shape wanted;
  if (is_direct) {
    add_padding(builder, layer, &settings);
  }
  if (is_direct && sizes) {
    wanted = iq_ir_known_list(builder, "the output's shape", sizes);
    add(&settings, IQ_INTS("output_shape", wanted.dims, (size_t)wanted.rank));
  }
  iq_value *result = iq_emit_with(builder, "ConvTranspose", IQ_VALUES(layer->inputs[0], weights),
                                  attributes_of(&settings));
  return sizes && !is_direct ? emit_fitted(builder, layer, result, settings.padding) : result;
}

// Returns the rounding.
static size_t read_pooling(iq_builder *builder, const iq_ir_layer *layer, window *out_window) {
  read_steps(layer, out_window);
  add_padding(builder, layer, out_window);
  add_list(out_window, layer, "kernel", "kernel_shape");
  return iq_ir_choice(layer, "rounding_type", "floor", "ceil", "ceil_torch");
}

static void add_rounding(window *to, size_t rounding) {
  if (rounding != FLOOR) {
    add_integer(to, "ceil_mode", 1);
    add_integer(to, "keep_padding_window", rounding == CEIL);
  }
}

// 1 where the list has no such element. The operator refuses what is out of range.
static int64_t element_of(const window *from, const char *name, size_t index) {
  const iq_attribute *list = iq_attribute_find(attributes_of(from), name, IQ_ATTRIBUTE_INTS);
  int64_t number = list && index < list->count ? ((const int64_t *)list->data)[index] : 1;
  return iq_min(iq_max(number, 1), INT32_MAX);
}

// Where padding counts and any axis has some, OpenVINO also counts what a last window reaches
// beyond it. So that becomes padding too.
static void round_by_padding(window *to, size_t axes, size_t rounding) {
  for (size_t i = 0; i < axes; i++) {
    int64_t *end = &to->pads[axes + i];
    int64_t reach = (element_of(to, "kernel_shape", i) - 1) * element_of(to, "dilations", i);
    int64_t longer = iq_min(*end, IQ_MAX_ELEMENTS) + element_of(to, "strides", i) - 1;
    *end = *end < 0 ? *end : rounding == CEIL ? longer : iq_min(longer, reach);
  }
}

static iq_type pooled_type(iq_type type) {
  return type == IQ_F32 || iq_type_size(type) <= 2 ? IQ_F32 : IQ_F64;
}

static iq_value *average_pool(iq_builder *builder, const iq_ir_layer *layer) {
  window settings;
  size_t rounding = read_pooling(builder, layer, &settings);
  bool excludes = iq_ir_flag(layer, "exclude-pad", iq_ir_flag(layer, "exclude_pad", true));
  const iq_attribute *pads = iq_attribute_find(attributes_of(&settings), "pads", IQ_ATTRIBUTE_INTS);
  bool is_padded = false;
  for (size_t i = 0; pads && i < pads->count; i++) {
    is_padded = is_padded || settings.pads[i] != 0;
  }
  if (rounding != FLOOR && !excludes && is_padded) {
    round_by_padding(&settings, pads->count / 2, rounding);
  } else {
    add_rounding(&settings, rounding);
  }
  add_integer(&settings, "count_include_pad", !excludes);
  iq_type type = layer->inputs[0]->view.type;
  iq_value *input = iq_emit_cast(builder, layer->inputs[0], pooled_type(type));
  iq_value *means =
      iq_emit_with(builder, "AveragePool", IQ_VALUES(input), attributes_of(&settings));
  return iq_type_is_float(type) ? means
                                : iq_emit_cast(builder, iq_emit(builder, "Round", means), type);
}

static bool gives_indices(const iq_ir_layer *layer) {
  return layer->vertex->output_count > 1 && layer->vertex->outputs[1].is_used;
}

static iq_value *max_pool(iq_builder *builder, const iq_ir_layer *layer) {
  iq_type type = layer->inputs[0]->view.type;
  iq_value *input = iq_emit_cast(builder, layer->inputs[0],
                                 type == IQ_U8 || type == IQ_I8 ? type : pooled_type(type));
  window settings;
  add_rounding(&settings, read_pooling(builder, layer, &settings));
  iq_emit_many(builder, "MaxPool", IQ_VALUES(input), attributes_of(&settings), layer->outputs,
               gives_indices(layer) ? 2 : 1);
  if (gives_indices(layer)) {
    // They count within the axes from `axis` on.
    int rank = iq_require_rank(builder, "the input", input, 3, IQ_MAX_RANK);
    int axis = iq_ir_axis(builder, iq_ir_integer(layer, "axis", 0), rank);
    iq_value *span = iq_emit(builder, "ReduceProd", iq_emit_dims(builder, input, axis, rank));
    layer->outputs[1] = iq_emit_cast(builder, iq_emit(builder, "Mod", layer->outputs[1], span),
                                     iq_ir_held_type(layer, "index_element_type", IQ_I64));
  }
  return iq_emit_cast(builder, layer->outputs[0], type);
}

// The bins of an adaptive pool along one axis, which overlap where their number does not divide it.
typedef struct bins {
  iq_value *lengths; // [bins, 1]
  iq_value *taps;    // from 0 up to the longest length, or one more
  iq_value *places;  // [bins, taps], in which a short bin repeats its last
} bins;

static bins emit_bins(iq_builder *builder, iq_value *size, iq_value *count) {
  iq_value *one = iq_emit_list(builder, 1);
  iq_value *starts =
      iq_emit(builder, "Mul", iq_emit_column(builder, iq_emit_count(builder, count), 1), size);
  iq_value *reach = iq_emit(builder, "Sub", size, one);
  iq_value *lasts = iq_emit(builder, "Div", iq_emit(builder, "Add", starts, reach), count);
  starts = iq_emit(builder, "Div", starts, count);
  iq_value *longest = iq_emit(builder, "Add", iq_emit(builder, "Div", reach, count), one);
  iq_value *is_uneven = iq_emit(builder, "Min", iq_emit(builder, "Mod", size, count), one);
  iq_value *taps = iq_emit_count(builder, iq_emit(builder, "Add", longest, is_uneven));
  iq_value *lengths = iq_emit(builder, "Add", iq_emit(builder, "Sub", lasts, starts), one);
  return (bins){lengths, taps,
                iq_emit(builder, "Min", iq_emit(builder, "Add", starts, taps), lasts)};
}

static bins emit_bins_of(iq_builder *builder, const iq_ir_layer *layer, int axis) {
  iq_value *counts = iq_ir_emit_vector(builder, layer->inputs[1]);
  iq_value *count = iq_emit_gather(builder, counts, iq_emit_list(builder, axis - 2), 0);
  return emit_bins(builder, iq_emit_size(builder, layer->inputs[0], axis), count);
}

static bool is_global(const iq_ir_layer *layer, int rank) {
  const iq_view *given = &layer->inputs[1]->view;
  bool all_ones = layer->inputs[1]->constant && iq_view_count(given) == rank - 2;
  for (int i = 0; all_ones && i < rank - 2; i++) {
    all_ones = iq_view_integer(given, i) == 1;
  }
  return all_ones;
}

// A product with the bins' weights would carry an infinity or NaN into every bin.
static iq_value *adaptive_average_pool(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *value = layer->inputs[0];
  int rank = iq_require_rank(builder, "the input", value, 3, 5);
  if (is_global(layer, rank)) {
    return iq_emit(builder, "GlobalAveragePool", value);
  }
  for (int axis = 2; axis < rank; axis++) {
    bins along = emit_bins_of(builder, layer, axis);
    iq_value *is_inside = iq_emit(builder, "Less", along.taps, along.lengths);
    iq_value *places =
        iq_emit(builder, "Where", is_inside, along.places, iq_emit_size(builder, value, axis));
    value = iq_ir_emit_lookup(builder, value, places, axis);
    value = iq_emit_reduced(builder, "ReduceSum", value, axis + 1);
    iq_value *lengths =
        iq_emit_cast(builder, iq_ir_emit_vector(builder, along.lengths), value->view.type);
    value = iq_emit(builder, "Div", value, iq_emit_column(builder, lengths, rank - 1 - axis));
  }
  return value;
}

// The place of each bin's first largest element within its plane. So the last axis goes first.
static iq_value *emit_adaptive_indices(iq_builder *builder, const iq_ir_layer *layer, int rank) {
  iq_value *value = layer->inputs[0];
  iq_value *plane = iq_emit_dims(builder, value, 2, rank);
  iq_value *indices = iq_emit_count(builder, iq_emit(builder, "ReduceProd", plane));
  indices = iq_emit_reshaped(builder, indices, IQ_VALUES(plane));
  indices = iq_emit(builder, "Expand", indices, iq_emit(builder, "Shape", value));
  for (int axis = rank - 1; axis >= 2; axis--) {
    iq_value *places = emit_bins_of(builder, layer, axis).places;
    iq_attributes within = IQ_ATTRIBUTES(IQ_INT("axis", axis + 1));
    value = iq_emit_gather(builder, value, places, axis);
    iq_value *best = iq_emit_with(builder, "ArgMax", IQ_VALUES(value), within);
    value = iq_emit_reduced(builder, "ReduceMax", value, axis + 1);
    indices = iq_emit_gather(builder, indices, places, axis);
    indices = iq_emit_with(builder, "GatherElements", IQ_VALUES(indices, best), within);
    indices = iq_emit(builder, "Squeeze", indices, iq_emit_list(builder, axis + 1));
  }
  return iq_emit_cast(builder, indices, iq_ir_held_type(layer, "index_element_type", IQ_I64));
}

static iq_value *adaptive_max_pool(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *value = layer->inputs[0];
  int rank = iq_require_rank(builder, "the input", value, 3, 5);
  layer->outputs[1] = gives_indices(layer) ? emit_adaptive_indices(builder, layer, rank) : NULL;
  if (is_global(layer, rank)) {
    return iq_emit(builder, "GlobalMaxPool", value);
  }
  for (int axis = 2; axis < rank; axis++) {
    value = iq_emit_gather(builder, value, emit_bins_of(builder, layer, axis).places, axis);
    value = iq_emit_reduced(builder, "ReduceMax", value, axis + 1);
  }
  return value;
}

const iq_ir_kind iq_ir_window_kinds[] = {
    {"Convolution", convolution, 2, 2},
    {"GroupConvolution", convolution, 2, 2, "grouped"},
    {"ConvolutionBackpropData", transposed_convolution, 2, 3},
    {"GroupConvolutionBackpropData", transposed_convolution, 2, 3, "grouped"},
    {"DeformableConvolution", deformed_convolution, 3, 4},
    {"Col2Im", columns_to_image, 3, 3},
    {"AvgPool", average_pool, 1, 1},
    {"MaxPool", max_pool, 1, 1},
    {"AdaptiveAvgPool", adaptive_average_pool, 2, 2},
    {"AdaptiveMaxPool", adaptive_max_pool, 2, 2},
    {0},
};
