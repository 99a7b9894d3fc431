// Proposal, the first stage of Faster R-CNN: it moves anchor boxes by predicted offsets and keeps
// the best that do not overlap. A box is two points, each with x and y.
#include <math.h>

#include "formats/ir/layer.h"

enum {
  // Detectors have about a dozen.
  MOST_ANCHORS = 1024
};

typedef struct proposal {
  iq_builder *builder;
  const iq_ir_layer *layer;
  // Caffe's form counts both ends of a side. TensorFlow's does not, and exchanges x and y.
  bool is_tensorflow;
  iq_value *end;   // 1 for Caffe, and otherwise 0
  iq_value *image; // its extent in x and y
} proposal;

static iq_value *number(const proposal *p, double value) {
  return iq_emit_scalar(p->builder, IQ_F32, value);
}

static iq_value *setting(const proposal *p, const char *name, double fallback) {
  return number(p, iq_ir_real(p->layer, name, fallback));
}

// [anchors, 2, 2]
static iq_value *emit_anchors(const proposal *p) {
  iq_attribute ratios = iq_ir_reals(p->layer, "ratio");
  iq_attribute scales = iq_ir_reals(p->layer, "scale");
  size_t count = ratios.count * scales.count;
  iq_refuse(p->builder, count > MOST_ANCHORS, "a cell with more than 1024 anchors");
  float base = (float)iq_ir_real(p->layer, "base_size", IQ_IR_REQUIRED);
  float end = p->is_tensorflow ? 0 : 1;
  float centre = p->is_tensorflow ? 0 : (base - end) / 2;
  iq_value *anchors = iq_emit_constant(p->builder, &(iq_view){IQ_F32, {3, {(int64_t)count, 2, 2}}});
  for (size_t i = 0; i < count && !p->builder->status; i++) {
    float ratio = ((const float *)ratios.data)[i / scales.count];
    float sides[2] = {sqrtf(base * base / ratio)};
    sides[0] = p->is_tensorflow ? sides[0] : roundf(sides[0]);
    sides[1] = p->is_tensorflow ? sides[0] * ratio : roundf(sides[0] * ratio);
    for (size_t j = 0; j < 4; j++) {
      float half = (sides[j % 2] * ((const float *)scales.data)[i % scales.count] - end) / 2;
      ((float *)anchors->view.data)[4 * i + j] = j < 2 ? centre - half : centre + half;
    }
  }
  return anchors;
}

static iq_value *emit_within(const proposal *p, iq_value *boxes, iq_value *limits) {
  return iq_emit(p->builder, "Max", iq_emit(p->builder, "Min", boxes, limits), number(p, 0));
}

// [boxes, 2, 2], by row, column and anchor.
static iq_value *emit_placed_anchors(const proposal *p) {
  iq_builder *builder = p->builder;
  iq_value *stride = setting(p, "feat_stride", IQ_IR_REQUIRED);
  iq_value *boxes = emit_anchors(p);
  for (int axis = 0; axis < 2; axis++) {
    bool is_x = (axis == 1) != p->is_tensorflow;
    iq_value *places = iq_emit_positions(builder, p->layer->inputs[0], 2 + axis);
    places = iq_emit(builder, "Mul", iq_emit_column(builder, places, 4 - axis),
                     iq_emit_list(builder, is_x, !is_x));
    places = iq_emit(builder, "Mul", iq_emit_cast(builder, places, IQ_F32), stride);
    boxes = iq_emit(builder, "Add", boxes, places);
  }
  boxes = iq_emit(builder, "Reshape", boxes, iq_emit_list(builder, -1, 2, 2));
  return p->is_tensorflow ? emit_within(p, boxes, p->image) : boxes;
}

static iq_value *emit_point(const proposal *p, iq_value *boxes, int64_t index) {
  return iq_emit_gather(p->builder, boxes, iq_emit_list(p->builder, index), 1);
}

static iq_value *emit_sides(const proposal *p, iq_value *boxes) {
  iq_value *low = emit_point(p, boxes, 0);
  return iq_emit(p->builder, "Add", iq_emit(p->builder, "Sub", emit_point(p, boxes, 1), low),
                 p->end);
}

static iq_value *emit_boxes(const proposal *p) {
  iq_builder *builder = p->builder;
  iq_value *anchors = emit_placed_anchors(p);
  iq_value *offsets = iq_emit_permuted(builder, p->layer->inputs[1], 0, 2, 3, 1);
  offsets = iq_emit_shaped_like(builder, offsets, anchors);
  iq_value *sides = emit_sides(p, anchors);
  iq_value *shifts =
      iq_emit(builder, "Div", emit_point(p, offsets, 0), setting(p, "box_coordinate_scale", 1));
  shifts = iq_emit(builder, "Mul", iq_emit(builder, "Add", shifts, number(p, 0.5)), sides);
  iq_value *centres = iq_emit(builder, "Add", emit_point(p, anchors, 0), shifts);
  iq_value *growth =
      iq_emit(builder, "Div", emit_point(p, offsets, 1), setting(p, "box_size_scale", 1));
  iq_value *halves = iq_emit(builder, "Mul", iq_emit(builder, "Exp", growth), sides);
  halves = iq_emit_scaled(builder, halves, 0.5);
  iq_value *low = iq_emit(builder, "Sub", centres, halves);
  iq_value *boxes =
      iq_emit_joined(builder, IQ_VALUES(low, iq_emit(builder, "Add", centres, halves)), 1);
  bool clips = iq_ir_flag(p->layer, "clip_before_nms", true);
  return clips ? emit_within(p, boxes, iq_emit(builder, "Sub", p->image, p->end)) : boxes;
}

// The second half of the channels has the objects' scores. A box that is too small scores 0.
static iq_value *emit_scores(const proposal *p, iq_value *boxes, iq_value *facts) {
  iq_builder *builder = p->builder;
  iq_value *scores = iq_emit_permuted(builder, p->layer->inputs[0], 0, 2, 3, 1);
  scores = iq_emit(builder, "Reshape", scores, iq_emit_list(builder, 0, 0, 0, 2, -1));
  scores =
      iq_emit(builder, "Reshape", iq_emit_item(builder, scores, 3, 1), iq_emit_list(builder, -1));
  bool has_two_scales = iq_view_count(&facts->view) > 3;
  iq_value *least = iq_emit_gather(builder, facts, iq_emit_list(builder, 2 + has_two_scales, 2), 0);
  least = iq_emit(builder, "Mul", least, setting(p, "min_size", IQ_IR_REQUIRED));
  iq_value *fits = iq_emit(builder, "GreaterOrEqual", emit_sides(p, boxes), least);
  fits = iq_emit(builder, "Flatten", iq_emit_cast(builder, fits, IQ_F32));
  return iq_emit(builder, "Mul", scores, iq_emit_reduced(builder, "ReduceMin", fits, 1));
}

// The positions of the boxes that are kept, from the best on.
static iq_value *emit_kept(const proposal *p, iq_value *boxes, iq_value *scores, iq_value *most) {
  iq_builder *builder = p->builder;
  iq_value *tried = iq_emit_list(builder, iq_ir_integer(p->layer, "pre_nms_topn", IQ_IR_REQUIRED));
  tried = iq_emit(builder, "Min", tried, iq_emit_size(builder, scores, 0));
  iq_value *best[2];
  iq_emit_many(builder, "TopK", IQ_VALUES(scores, tried), IQ_NO_ATTRIBUTES, best, 2);
  boxes = iq_emit_gather(builder, boxes, best[1], 0);
  iq_value *low = emit_point(p, boxes, 0);
  boxes = iq_emit_joined(
      builder, IQ_VALUES(low, iq_emit(builder, "Add", emit_point(p, boxes, 1), p->end)), 1);
  boxes = iq_emit(builder, "Reshape", boxes, iq_emit_list(builder, 1, -1, 4));
  iq_value *ranked = iq_emit_unsqueezed(builder, best[0], 0, 1);
  iq_value *rows = iq_emit(builder, "NonMaxSuppression", boxes, ranked, most,
                           setting(p, "nms_thresh", IQ_IR_REQUIRED));
  return iq_emit_gather(builder, best[1], iq_emit_item(builder, rows, 1, 2), 0);
}

// Appends `last` and then zeros, and keeps `count` rows of its width.
static iq_value *emit_filled(iq_builder *builder, iq_value *rows, iq_value *last, iq_value *count) {
  iq_value *zero = iq_emit_list(builder, 0);
  rows = iq_emit_joined(builder, IQ_VALUES(rows, last), 0);
  rows =
      iq_emit(builder, "Pad", rows, iq_emit_joined(builder, IQ_VALUES(zero, count), 0), NULL, zero);
  return iq_emit_gather(builder, rows, iq_emit_count(builder, count), 0);
}

// scores, offsets, and the image's height, width and one or two scales.
static iq_value *propose(iq_builder *builder, const iq_ir_layer *layer) {
  static const float end_mark[] = {-1, 0, 0, 0, 0};
  proposal p = {builder, layer, iq_ir_choice(layer, "framework", "", "caffe", "tensorflow") == 2};
  iq_require_rank(builder, "the scores", layer->inputs[0], 4, 4);
  iq_refuse(builder, layer->inputs[0]->view.shape.dims[0] > 1, "a batch of several images");
  p.end = number(&p, !p.is_tensorflow);
  iq_value *facts = iq_emit(builder, "Reshape", layer->inputs[2], iq_emit_list(builder, -1));
  p.image =
      iq_emit_gather(builder, facts, iq_emit_list(builder, !p.is_tensorflow, p.is_tensorflow), 0);
  iq_value *most = iq_emit_list(builder, iq_ir_integer(layer, "post_nms_topn", IQ_IR_REQUIRED));
  iq_value *boxes = emit_boxes(&p);
  iq_value *scores = emit_scores(&p, boxes, facts);
  iq_value *kept = emit_kept(&p, boxes, scores, most);
  boxes = iq_emit_gather(builder, boxes, kept, 0);
  boxes = iq_ir_flag(layer, "clip_after_nms", false) ? emit_within(&p, boxes, p.image) : boxes;
  boxes = iq_ir_flag(layer, "normalize", false) ? iq_emit(builder, "Div", boxes, p.image) : boxes;
  // Each row starts with the image's number.
  boxes = iq_emit(builder, "Pad", iq_emit(builder, "Flatten", boxes),
                  iq_emit_list(builder, 0, 1, 0, 0));
  iq_value *nothing = iq_emit_unsqueezed(builder, number(&p, 0), 0);
  layer->outputs[1] = emit_filled(builder, iq_emit_gather(builder, scores, kept, 0), nothing, most);
  iq_value *mark = iq_emit_constant(builder, &(iq_view){IQ_F32, {2, {1, 5}}, (void *)end_mark});
  return emit_filled(builder, boxes, mark, most);
}

const iq_ir_kind iq_ir_proposal_kinds[] = {
    {"Proposal", propose, 3, 3},
    {0},
};
