// Convolution and pooling.
#include <math.h>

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
    iq_builder_fail(builder, iq_error(IQ_INVALID_MODEL,
                                      "pads_begin and pads_end must have a number for each axis"));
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

// data, offsets, weights, mask.
static iq_value *deformed_convolution(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *const *inputs = layer->inputs;
  window settings;
  read_steps(layer, &settings);
  iq_refuse(builder, settings.padding >= SAME_UPPER, "padding to the same size");
  iq_refuse(builder, !iq_ir_flag(layer, "bilinear_interpolation_pad", false),
            "bilinear_interpolation_pad=\"false\"");
  add_padding(builder, layer, &settings);
  add_integer(&settings, "group", iq_ir_integer(layer, "group", 1));
  add_integer(&settings, "offset_group", iq_ir_integer(layer, "deformable_group", 1));
  return iq_emit_with(builder, "DeformConv",
                      IQ_VALUES(inputs[0], inputs[2], inputs[1], NULL, inputs[3]),
                      attributes_of(&settings));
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

// Where padding counts, so does what a last window reaches beyond it. So that becomes padding too.
static void round_by_padding(window *to, size_t axes, size_t rounding) {
  for (size_t i = 0; i < axes; i++) {
    int64_t *end = &to->pads[axes + i];
    int64_t reach = (element_of(to, "kernel_shape", i) - 1) * element_of(to, "dilations", i);
    int64_t longer = iq_min(*end, IQ_MAX_ELEMENTS) + element_of(to, "strides", i) - 1;
    *end = *end < 0 ? *end : rounding == CEIL ? longer : iq_min(longer, reach);
  }
}

static iq_value *average_pool(iq_builder *builder, const iq_ir_layer *layer) {
  window settings;
  size_t rounding = read_pooling(builder, layer, &settings);
  bool excludes = iq_ir_flag(layer, "exclude-pad", iq_ir_flag(layer, "exclude_pad", true));
  const iq_attribute *pads = iq_attribute_find(attributes_of(&settings), "pads", IQ_ATTRIBUTE_INTS);
  if (rounding != FLOOR && !excludes && pads) {
    round_by_padding(&settings, pads->count / 2, rounding);
  } else {
    add_rounding(&settings, rounding);
  }
  add_integer(&settings, "count_include_pad", !excludes);
  return iq_emit_with(builder, "AveragePool", IQ_VALUES(layer->inputs[0]),
                      attributes_of(&settings));
}

static iq_value *max_pool(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *input = layer->inputs[0];
  window settings;
  add_rounding(&settings, read_pooling(builder, layer, &settings));
  bool gives_indices = layer->vertex->output_count > 1 && layer->vertex->outputs[1].is_used;
  iq_emit_many(builder, "MaxPool", IQ_VALUES(input), attributes_of(&settings), layer->outputs,
               gives_indices ? 2 : 1);
  if (gives_indices) {
    // They count within the axes from `axis` on.
    int rank = iq_require_rank(builder, "the input", input, 3, IQ_MAX_RANK);
    int axis = iq_ir_axis(builder, iq_ir_integer(layer, "axis", 0), rank);
    iq_value *span = iq_emit(builder, "ReduceProd", iq_emit_dims(builder, input, axis, rank));
    layer->outputs[1] = iq_emit_cast(builder, iq_emit(builder, "Mod", layer->outputs[1], span),
                                     iq_ir_held_type(layer, "index_element_type", IQ_I64));
  }
  return layer->outputs[0];
}

// Pools the last axis into `count` bins, which overlap where they do not divide it.
static iq_value *emit_bins(iq_builder *builder, iq_value *value, iq_value *count, bool averages) {
  iq_type type = value->view.type;
  iq_value *size = iq_emit_size(builder, value, -1);
  iq_value *bins = iq_ir_emit_range(builder, iq_emit_list(builder, 0), count);
  // In units that both divide, element i covers [i * count, (i + 1) * count).
  iq_value *bin_starts = iq_emit(builder, "Mul", bins, size);
  iq_value *starts = iq_emit(builder, "Mul", iq_emit_positions(builder, value, -1), count);
  starts = iq_emit_column(builder, starts, 1);
  iq_value *after = iq_emit(builder, "Greater", iq_emit(builder, "Add", starts, count), bin_starts);
  iq_value *before = iq_emit(builder, "Less", starts, iq_emit(builder, "Add", bin_starts, size));
  iq_value *inside = iq_emit(builder, "And", after, before);
  if (averages) {
    iq_value *weights = iq_emit_cast(builder, inside, type);
    iq_value *totals = iq_emit(builder, "ReduceSum", weights, iq_emit_list(builder, 0));
    return iq_emit(builder, "MatMul", value, iq_emit(builder, "Div", weights, totals));
  }
  value = iq_emit(builder, "Unsqueeze", value, iq_emit_list(builder, -1));
  value = iq_emit(builder, "Where", inside, value, iq_emit_scalar(builder, type, -INFINITY));
  return iq_emit_with(builder, "ReduceMax", IQ_VALUES(value, iq_emit_list(builder, -2)),
                      IQ_ATTRIBUTES(IQ_INT("keepdims", 0)));
}

static iq_value *adaptive_pool(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *value = layer->inputs[0];
  const iq_view *given = &layer->inputs[1]->view;
  int rank = iq_require_rank(builder, "the input", value, 3, 5);
  bool is_global = layer->inputs[1]->constant && iq_view_count(given) == rank - 2;
  for (int i = 0; is_global && i < rank - 2; i++) {
    is_global = iq_view_integer(given, i) == 1;
  }
  if (is_global) {
    return iq_emit(builder, layer->variant, value, iq_emit_axes(builder, 2, rank));
  }
  iq_value *counts = iq_ir_emit_vector(builder, layer->inputs[1]);
  for (int i = rank - 3; i >= 0; i--) {
    iq_value *count = iq_emit_gather(builder, counts, iq_emit_list(builder, i), 0);
    value = emit_bins(builder, value, count, strcmp(layer->variant, "ReduceMean") == 0);
    value = iq_ir_emit_rotated(builder, value, 2, rank - 1, rank);
  }
  return value;
}

const iq_ir_kind iq_ir_window_kinds[] = {
    {"Convolution", convolution, 2, 2},
    {"GroupConvolution", convolution, 2, 2, "grouped"},
    {"ConvolutionBackpropData", transposed_convolution, 2, 3},
    {"GroupConvolutionBackpropData", transposed_convolution, 2, 3, "grouped"},
    {"DeformableConvolution", deformed_convolution, 3, 4},
    {"AvgPool", average_pool, 1, 1},
    {"MaxPool", max_pool, 1, 1},
    {"AdaptiveAvgPool", adaptive_pool, 2, 2, "ReduceMean"},
    {"AdaptiveMaxPool", adaptive_pool, 2, 2, "ReduceMax"},
    {0},
};
