// The prior boxes of SSD detectors: a few boxes around the centre of every cell of a grid. They are
// made by nodes, which the passes fold where the grid's size is fixed.
#include <math.h>

#include "formats/ir/layer.h"

enum {
  // Detectors have a few dozen.
  MOST_BOXES = 1024
};

// Ratios that are closer than this are one.
static const float RATIO_TOLERANCE = 1e-6F;

typedef struct floats {
  const float *items;
  size_t count;
} floats;

// The boxes of one cell, in pixels from its centre.
typedef struct pattern {
  iq_builder *builder;
  size_t count;
  size_t dense_count; // the first ones, which are always clipped
  float corners[MOST_BOXES][4];
  size_t ratio_count;
  float ratios[MOST_BOXES]; // the first is 1
} pattern;

static floats floats_of(const iq_ir_layer *layer, const char *name) {
  iq_attribute list = iq_ir_reals(layer, name);
  return (floats){list.data, list.count};
}

static bool has_room(const pattern *boxes, size_t count) {
  iq_refuse(boxes->builder, count >= MOST_BOXES, "a cell with more than 1024 boxes");
  return !boxes->builder->status;
}

static void add_box(pattern *boxes, float x, float y, float width, float height) {
  if (has_room(boxes, boxes->count)) {
    const float corners[] = {x - width / 2, y - height / 2, x + width / 2, y + height / 2};
    memcpy(boxes->corners[boxes->count++], corners, sizeof corners);
  }
}

static void read_ratios(const iq_ir_layer *layer, pattern *boxes) {
  floats listed = floats_of(layer, "aspect_ratio");
  bool flips = iq_ir_flag(layer, "flip", false);
  boxes->ratios[boxes->ratio_count++] = 1;
  for (size_t i = 0; i < listed.count && has_room(boxes, boxes->ratio_count + 1); i++) {
    bool is_new = true;
    for (size_t j = 0; j < boxes->ratio_count; j++) {
      is_new = is_new && !(fabsf(listed.items[i] - boxes->ratios[j]) < RATIO_TOLERANCE);
    }
    for (int side = 0; is_new && side <= flips; side++) {
      boxes->ratios[boxes->ratio_count++] = side ? 1 / listed.items[i] : listed.items[i];
    }
  }
}

// A square of density * density boxes, whose places are rounded as in the original detector.
static void add_dense_boxes(pattern *boxes, float size, float density, float ratio) {
  iq_require(boxes->builder, density >= 1 && density <= MOST_BOXES, "a density is out of range");
  int count = boxes->builder->status ? 0 : (int)density;
  float shift = truncf(size / truncf(density));
  float first = shift / 2 - truncf(size / 2);
  for (int i = 0; i < count * count && !boxes->builder->status; i++) {
    int row = i / count;
    add_box(boxes, first + (float)(i % count) * shift, first + (float)row * shift,
            size * sqrtf(ratio), size / sqrtf(ratio));
  }
}

static void add_fixed_sizes(const iq_ir_layer *layer, pattern *boxes) {
  floats sizes = floats_of(layer, "fixed_size");
  floats densities = floats_of(layer, "density");
  floats ratios = floats_of(layer, "fixed_ratio");
  ratios = ratios.count ? ratios : (floats){boxes->ratios, boxes->ratio_count};
  iq_require(boxes->builder, densities.count == sizes.count, "each fixed size needs a density");
  for (size_t i = 0; i < sizes.count && !boxes->builder->status; i++) {
    for (size_t j = 0; j < ratios.count; j++) {
      add_dense_boxes(boxes, sizes.items[i], densities.items[i], ratios.items[j]);
    }
  }
  boxes->dense_count = boxes->count;
}

static void add_sizes(const iq_ir_layer *layer, pattern *boxes, bool scales_all) {
  floats least = floats_of(layer, "min_size");
  floats greatest = floats_of(layer, "max_size");
  bool puts_greatest_early = iq_ir_flag(layer, "min_max_aspect_ratios_order", true);
  for (size_t i = 0; i < least.count && !boxes->builder->status; i++) {
    bool has_greatest = scales_all && i < greatest.count;
    float middle = has_greatest ? sqrtf(least.items[i] * greatest.items[i]) : 0;
    add_box(boxes, 0, 0, least.items[i], least.items[i]);
    if (has_greatest && puts_greatest_early) {
      add_box(boxes, 0, 0, middle, middle);
    }
    float size = least.items[scales_all ? i : 0];
    for (size_t j = 1; (scales_all || i == least.count - 1) && j < boxes->ratio_count; j++) {
      add_box(boxes, 0, 0, size * sqrtf(boxes->ratios[j]), size / sqrtf(boxes->ratios[j]));
    }
    if (has_greatest && !puts_greatest_early) {
      add_box(boxes, 0, 0, middle, middle);
    }
  }
}

static iq_value *emit_floats(iq_builder *builder, iq_shape shape, const float *numbers) {
  return iq_emit_constant(builder, &(iq_view){IQ_F32, shape, (void *)numbers});
}

// From [height, width] to [width, height, width, height], which suits a box's corners.
static iq_value *emit_for_corners(iq_builder *builder, iq_value *sizes) {
  sizes = iq_emit_gather(builder, sizes, iq_emit_list(builder, 1, 0, 1, 0), 0);
  return iq_emit_cast(builder, sizes, IQ_F32);
}

// [rows, columns, 1, 4]: each cell's column, row, column and row.
static iq_value *emit_cells(iq_builder *builder, iq_value *grid) {
  iq_value *cells = NULL;
  for (int axis = 0; axis < 2; axis++) {
    iq_value *count = iq_emit_item(builder, iq_ir_emit_vector(builder, grid), 0, axis);
    iq_value *places = iq_emit_cast(builder, iq_emit_count(builder, count), IQ_F32);
    const float picks[] = {(float)axis, (float)!axis, (float)axis, (float)!axis};
    places = iq_emit(builder, "Mul", iq_emit_column(builder, places, 3 - axis),
                     emit_floats(builder, (iq_shape){1, {4}}, picks));
    cells = iq_emit_sum(builder, cells, places);
  }
  return cells;
}

// The dense boxes start inside the image and end inside it.
static iq_value *emit_clipped(const iq_ir_layer *layer, const pattern *boxes, iq_value *corners) {
  iq_builder *builder = boxes->builder;
  iq_shape shape = {2, {(int64_t)boxes->count, 4}};
  for (int side = 0; boxes->dense_count > 0 && side < 2; side++) {
    iq_value *bounds = emit_floats(builder, shape, NULL);
    for (size_t i = 0; !builder->status && i < 4 * boxes->count; i++) {
      bool applies = i / 4 < boxes->dense_count && (int)(i % 4 / 2) == side;
      iq_store_float(IQ_F32, bounds->view.data, (int64_t)i,
                     applies ? (double)side
                     : side  ? INFINITY
                             : -INFINITY);
    }
    corners = iq_emit(builder, side ? "Min" : "Max", corners, bounds);
  }
  if (!iq_ir_flag(layer, "clip", false)) {
    return corners;
  }
  iq_value *zero = iq_emit_scalar(builder, IQ_F32, 0);
  return iq_emit(builder, "Clip", corners, zero, iq_emit_scalar(builder, IQ_F32, 1));
}

// A row of corners and a row of variances. `steps` is null to spread the grid over the image, and
// `unit`, which multiplies the pattern, for pixels.
static iq_value *emit_priors(const iq_ir_layer *layer, const pattern *boxes, iq_value *steps,
                             iq_value *unit, double offset) {
  static const float usual_variance = 0.1F;
  iq_builder *builder = boxes->builder;
  iq_value *image = emit_for_corners(builder, layer->inputs[1]);
  steps =
      steps ? steps : iq_emit(builder, "Div", image, emit_for_corners(builder, layer->inputs[0]));
  iq_value *centres = emit_cells(builder, layer->inputs[0]);
  centres = iq_emit(builder, "Add", centres, iq_emit_scalar(builder, IQ_F32, offset));
  iq_value *corners =
      emit_floats(builder, (iq_shape){2, {(int64_t)boxes->count, 4}}, boxes->corners[0]);
  corners = unit ? iq_emit(builder, "Mul", corners, unit) : corners;
  corners = iq_emit(builder, "Add", iq_emit(builder, "Mul", centres, steps), corners);
  corners = emit_clipped(layer, boxes, iq_emit(builder, "Div", corners, image));
  floats listed = floats_of(layer, "variance");
  listed = listed.count ? listed : (floats){&usual_variance, 1};
  iq_value *variances = emit_floats(builder, (iq_shape){1, {(int64_t)listed.count}}, listed.items);
  variances = iq_emit(builder, "Expand", variances, iq_emit(builder, "Shape", corners));
  iq_value *both = iq_emit_joined(builder, IQ_VALUES(corners, variances), 0);
  return iq_emit(builder, "Reshape", both, iq_emit_list(builder, 2, -1));
}

// Without scale_all_sizes, which is MXNet's form, sizes and steps are parts of the image's height.
static iq_value *prior_boxes(iq_builder *builder, const iq_ir_layer *layer) {
  pattern boxes = {builder};
  bool scales_all = iq_ir_flag(layer, "scale_all_sizes", true);
  read_ratios(layer, &boxes);
  add_fixed_sizes(layer, &boxes);
  add_sizes(layer, &boxes, scales_all);
  iq_refuse(builder, !scales_all && boxes.dense_count > 0, "fixed_size without scale_all_sizes");
  double step = iq_ir_real(layer, "step", 0);
  iq_value *steps = step == 0 ? NULL : iq_emit_scalar(builder, IQ_F32, step);
  iq_value *unit = NULL;
  if (!scales_all) {
    unit = iq_emit_cast(builder, iq_emit_item(builder, layer->inputs[1], 0, 0), IQ_F32);
    iq_value *rows = iq_emit_cast(builder, iq_emit_item(builder, layer->inputs[0], 0, 0), IQ_F32);
    steps = step == -1 ? iq_emit(builder, "Div", unit, rows)
            : steps    ? iq_emit(builder, "Mul", unit, steps)
                       : NULL;
  }
  return emit_priors(layer, &boxes, steps, unit, steps ? iq_ir_real(layer, "offset", 0) : 0.5);
}

static iq_value *clustered_boxes(iq_builder *builder, const iq_ir_layer *layer) {
  pattern boxes = {builder};
  floats widths = floats_of(layer, "width");
  floats heights = floats_of(layer, "height");
  iq_require(builder, widths.count == heights.count, "each width needs a height");
  for (size_t i = 0; i < widths.count && !builder->status; i++) {
    add_box(&boxes, 0, 0, widths.items[i], heights.items[i]);
  }
  float steps[4];
  for (size_t i = 0; i < 4; i++) {
    double own = iq_ir_real(layer, i % 2 ? "step_h" : "step_w", 0);
    steps[i] = (float)(own != 0 ? own : iq_ir_real(layer, "step", 0));
  }
  bool has_steps = steps[0] != 0 || steps[1] != 0;
  return emit_priors(layer, &boxes,
                     has_steps ? emit_floats(builder, (iq_shape){1, {4}}, steps) : NULL, NULL,
                     iq_ir_real(layer, "offset", 0));
}

const iq_ir_kind iq_ir_prior_kinds[] = {
    {"PriorBox", prior_boxes, 2, 2},
    {"PriorBoxClustered", clustered_boxes, 2, 2},
    {0},
};
