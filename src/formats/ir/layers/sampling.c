// Layers that sample an image between its pixels.
#include "base/sizes.h"
#include "formats/ir/layer.h"

enum {
  NEAREST,
  LINEAR_ONNX,
  LINEAR,
  CUBIC,
  BILINEAR_PILLOW,
  BICUBIC_PILLOW
};

// What the versions of Interpolate say in their different ways.
typedef struct resizing {
  iq_value *scales; // one of these two is null
  iq_value *sizes;
  iq_ir_integers axes;
  size_t mode;
  const char *mapping;
  const char *rounding;
} resizing;

static iq_value *emit_resize(iq_builder *builder, const iq_ir_layer *layer, iq_value *image,
                             const resizing *how) {
  static const char *const modes[] = {"nearest", "linear", "linear", "cubic", "linear", "cubic"};
  bool is_pillow = how->mode >= BILINEAR_PILLOW;
  bool smooths = is_pillow || (how->mode == LINEAR && iq_ir_flag(layer, "antialias", false));
  // Pillow's filter is fixed, whatever the layer says.
  double coefficient = is_pillow ? -0.5 : iq_ir_real(layer, "cube_coeff", -0.75);
  return iq_emit_with(
      builder, "Resize", IQ_VALUES(image, NULL, how->scales, how->sizes),
      IQ_ATTRIBUTES(
          IQ_STRING("mode", modes[how->mode]), IQ_INTS("axes", how->axes.items, how->axes.count),
          IQ_STRING("coordinate_transformation_mode", is_pillow ? "half_pixel" : how->mapping),
          IQ_STRING("nearest_mode", how->rounding), IQ_INT("antialias", smooths),
          IQ_INT("exclude_outside", smooths), IQ_FLOAT("cubic_coeff_a", (float)coefficient),
          IQ_STRING("openvino_filter", is_pillow ? "pillow" : "plain")));
}

// Pillow resizes the width first, and rounds to pixels before it resizes the height.
static iq_value *emit_resize_by_axis(iq_builder *builder, const iq_ir_layer *layer, iq_value *image,
                                     const resizing *how) {
  int count = how->axes.count ? (int)how->axes.count
                              : iq_require_rank(builder, "the input", image, 1, IQ_MAX_RANK);
  for (int i = count - 1; i >= 0; i--) {
    int64_t axis = how->axes.count ? how->axes.items[i] : i;
    iq_value *amount =
        iq_emit(builder, "Gather", how->sizes ? how->sizes : how->scales, iq_emit_list(builder, i));
    resizing step = *how;
    step.axes = (iq_ir_integers){&axis, 1};
    *(how->sizes ? &step.sizes : &step.scales) = amount;
    image = emit_resize(builder, layer, image, &step);
  }
  return image;
}

static bool is_padded(const iq_ir_layer *layer) {
  bool is_found = false;
  for (size_t side = 0; side < 2; side++) {
    iq_ir_integers pads = iq_ir_list(layer, side ? "pads_end" : "pads_begin");
    for (size_t i = 0; i < pads.count; i++) {
      is_found = is_found || pads.items[i] != 0;
    }
  }
  return is_found;
}

static iq_value *emit_padded(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *image = layer->inputs[0];
  if (!is_padded(layer)) {
    return image;
  }
  iq_ir_integers sides[] = {iq_ir_list(layer, "pads_begin"), iq_ir_list(layer, "pads_end")};
  size_t rank = (size_t)iq_require_rank(builder, "the input", image, 1, IQ_MAX_RANK);
  int64_t pads[2 * IQ_MAX_RANK] = {0};
  for (size_t side = 0; side < 2; side++) {
    for (size_t i = 0; i < sides[side].count && i < rank; i++) {
      pads[side * rank + i] = sides[side].items[i];
    }
  }
  return iq_emit(builder, "Pad", image, iq_emit_integers(builder, pads, 2 * rank));
}

// Version 4 has an input for the sizes and one for the scales; version 11 has one for either.
static resizing read_resizing(iq_builder *builder, const iq_ir_layer *layer, iq_shape *axes) {
  static const char *const mappings[] = {"half_pixel",           "pytorch_half_pixel", "asymmetric",
                                         "tf_half_pixel_for_nn", "align_corners",      NULL};
  static const char *const roundings[] = {
      "round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple", NULL};
  bool has_both = layer->opset < 11 && layer->input_count > 2;
  const iq_value *listed = layer->inputs[has_both ? 3 : 2];
  *axes = listed ? iq_ir_known_list(builder, "the list of axes", listed) : (iq_shape){0};
  resizing how = {.axes = {axes->dims, (size_t)axes->rank},
                  .mapping =
                      mappings[iq_ir_choose(layer, "coordinate_transformation_mode", mappings)],
                  .rounding = roundings[iq_ir_choose(layer, "nearest_mode", roundings)]};
  if (iq_ir_choice(layer, "shape_calculation_mode", "sizes", "scales") == 0) {
    how.sizes = iq_ir_emit_vector(builder, layer->inputs[1]);
  } else {
    how.scales = iq_emit_cast(builder, layer->inputs[has_both ? 2 : 1], IQ_F32);
  }
  return how;
}

// Version 1 does not say how it maps coordinates. This is how OpenVINO upgrades it.
static const char *first_mapping(const iq_ir_layer *layer, size_t mode) {
  iq_ir_integers axes = iq_ir_list(layer, "axes");
  bool is_picture = layer->inputs[0]->view.shape.rank == 4 && axes.count == 2 &&
                    iq_min(axes.items[0], axes.items[1]) == 2;
  if (iq_ir_flag(layer, "align_corners", true)) {
    return "align_corners";
  }
  return mode == LINEAR && !is_picture && !is_padded(layer) ? "half_pixel" : "asymmetric";
}

static iq_value *interpolate(iq_builder *builder, const iq_ir_layer *layer) {
  size_t mode = iq_ir_choice(layer, "mode", "nearest", "linear_onnx", "linear", "cubic",
                             "bilinear_pillow", "bicubic_pillow");
  iq_shape axes;
  resizing how = layer->opset >= 4
                     ? read_resizing(builder, layer, &axes)
                     : (resizing){.sizes = iq_ir_emit_vector(builder, layer->inputs[1]),
                                  .axes = iq_ir_list(layer, "axes"),
                                  .mapping = first_mapping(layer, mode),
                                  .rounding = "simple"};
  how.mode = mode;
  bool rounds_between = mode >= BILINEAR_PILLOW && !iq_type_is_float(layer->inputs[0]->view.type);
  iq_value *image = emit_padded(builder, layer);
  return (rounds_between ? emit_resize_by_axis : emit_resize)(builder, layer, image, &how);
}

static iq_value *sample_grid(iq_builder *builder, const iq_ir_layer *layer) {
  static const char *const modes[] = {"linear", "cubic", "nearest"};
  static const char *const paddings[] = {"zeros", "border", "reflection", NULL};
  size_t mode = iq_ir_choice(layer, "mode", "bilinear", "bicubic", "nearest");
  return iq_emit_with(
      builder, "GridSample", (iq_values){layer->inputs, 2},
      IQ_ATTRIBUTES(
          IQ_STRING("mode", modes[mode]),
          IQ_STRING("padding_mode", paddings[iq_ir_choose(layer, "padding_mode", paddings)]),
          IQ_IR_FLAG(layer, "align_corners", false)));
}

// IR's "half_pixel" shifts the regions both before and after scaling them; ONNX's only after.
static iq_value *align_regions(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *regions = layer->inputs[1];
  size_t shifts =
      iq_ir_choice(layer, "aligned_mode", "asymmetric", "half_pixel_for_nn", "half_pixel");
  if (shifts == 2) {
    regions = iq_emit(builder, "Add", regions, iq_emit_scalar(builder, regions->view.type, 0.5));
  }
  // ONNX's "max" takes the largest weighted pixel, and IR's the largest sample.
  const char *mode = iq_ir_choice(layer, "mode", "avg", "max") ? "max_sample" : "avg";
  return iq_emit_with(
      builder, "RoiAlign",
      IQ_VALUES(layer->inputs[0], regions, iq_ir_emit_vector(builder, layer->inputs[2])),
      IQ_ATTRIBUTES(
          IQ_STRING("coordinate_transformation_mode", shifts ? "half_pixel" : "output_half_pixel"),
          IQ_STRING("mode", mode),
          IQ_INT("output_height", iq_ir_integer(layer, "pooled_h", IQ_IR_REQUIRED)),
          IQ_INT("output_width", iq_ir_integer(layer, "pooled_w", IQ_IR_REQUIRED)),
          IQ_IR_INT(layer, "sampling_ratio", 0), IQ_IR_FLOAT(layer, "spatial_scale", 1)));
}

static iq_value *pool_regions(iq_builder *builder, const iq_ir_layer *layer) {
  iq_ir_choice(layer, "method", "max");
  int64_t height = iq_ir_integer(layer, "pooled_h", IQ_IR_REQUIRED);
  int64_t sizes[] = {height, iq_ir_integer(layer, "pooled_w", IQ_IR_REQUIRED)};
  return iq_emit_with(
      builder, "MaxRoiPool", (iq_values){layer->inputs, 2},
      IQ_ATTRIBUTES(IQ_INTS("pooled_shape", sizes, 2), IQ_IR_FLOAT(layer, "spatial_scale", 1)));
}

const iq_ir_kind iq_ir_sampling_kinds[] = {
    {"Interpolate", interpolate, 2, 4},
    {"GridSample", sample_grid, 2, 2},
    {"ROIAlign", align_regions, 3, 3},
    {"ROIPooling", pool_regions, 2, 2},
    {0},
};
