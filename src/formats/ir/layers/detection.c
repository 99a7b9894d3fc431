// The heads of detectors.
#include "formats/ir/layer.h"

static iq_value *detection_output(iq_builder *builder, const iq_ir_layer *layer) {
  iq_ir_integers kept = iq_ir_list(layer, "keep_top_k");
  iq_require(builder, kept.count > 0, "the attribute keep_top_k is missing");
  size_t code = iq_ir_choice(layer, "code_type", "caffe.PriorBoxParameter.CORNER",
                             "caffe.PriorBoxParameter.CENTER_SIZE");
  return iq_emit_with(
      builder, "inferq.Detections", (iq_values){layer->inputs, layer->input_count},
      IQ_ATTRIBUTES(
          IQ_INT("keep_top_k", kept.count ? kept.items[0] : 0), IQ_INT("codes_centres", code == 1),
          IQ_IR_INT(layer, "top_k", -1), IQ_IR_INT(layer, "background_label_id", 0),
          IQ_IR_INT(layer, "input_height", 1), IQ_IR_INT(layer, "input_width", 1),
          IQ_IR_FLAG(layer, "variance_encoded_in_target", false),
          IQ_IR_FLAG(layer, "share_location", true), IQ_IR_FLAG(layer, "clip_before_nms", false),
          IQ_IR_FLAG(layer, "clip_after_nms", false), IQ_IR_FLAG(layer, "decrease_label_id", false),
          IQ_IR_FLAG(layer, "normalized", false),
          IQ_IR_FLOAT(layer, "nms_threshold", IQ_IR_REQUIRED),
          IQ_IR_FLOAT(layer, "confidence_threshold", 0)));
}

static iq_value *emit_rows(iq_builder *builder, iq_value *value, int64_t start, int64_t end) {
  return iq_emit_part(builder, value, 2, iq_emit_list(builder, start), iq_emit_list(builder, end));
}

// Each region has a centre, its other coordinates, a confidence and the classes' scores.
static iq_value *yolo_regions(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *input = layer->inputs[0];
  int rank = iq_require_rank(builder, "the input", input, 4, 4);
  bool has_softmax = iq_ir_flag(layer, "do_softmax", true);
  int64_t regions = has_softmax ? iq_ir_integer(layer, "num", IQ_IR_REQUIRED)
                                : (int64_t)iq_ir_list(layer, "mask").count;
  int64_t coordinates = iq_ir_integer(layer, "coords", IQ_IR_REQUIRED);
  iq_require(builder, regions > 0 && coordinates >= 2 && coordinates <= IQ_MAX_ELEMENTS,
             "the count of regions or coordinates is out of range");
  if (builder->status) {
    return input;
  }
  iq_value *batch = iq_emit_size(builder, input, 0);
  iq_value *rows = iq_emit_reshaped(
      builder, input,
      IQ_VALUES(batch, iq_emit_list(builder, regions, -1), iq_emit_dims(builder, input, 2, rank)));
  iq_value *parts[4];
  parts[0] = iq_emit(builder, "Sigmoid", emit_rows(builder, rows, 0, 2));
  parts[1] = emit_rows(builder, rows, 2, coordinates);
  parts[2] = iq_emit(builder, "Sigmoid", emit_rows(builder, rows, coordinates, coordinates + 1));
  parts[3] = emit_rows(builder, rows, coordinates + 1, INT64_MAX);
  parts[3] = has_softmax ? iq_emit_with(builder, "Softmax", IQ_VALUES(parts[3]),
                                        IQ_ATTRIBUTES(IQ_INT("axis", 2)))
                         : iq_emit(builder, "Sigmoid", parts[3]);
  rows = iq_emit_joined(builder, (iq_values){parts, 4}, 2);
  if (!has_softmax) {
    return iq_emit_shaped_like(builder, rows, input);
  }
  int first = iq_ir_axis(builder, iq_ir_integer(layer, "axis", 1), rank);
  int last = iq_ir_axis(builder, iq_ir_integer(layer, "end_axis", 3), rank);
  iq_value *front = iq_emit_dims(builder, input, 0, first);
  return iq_emit_reshaped(
      builder, rows,
      IQ_VALUES(front, iq_emit_list(builder, -1), iq_emit_dims(builder, input, last + 1, rank)));
}

// Darknet reads its input as if it had fewer and larger planes.
static iq_value *yolo_reorganization(iq_builder *builder, const iq_ir_layer *layer) {
  iq_ir_integers strides = iq_ir_list(layer, "stride");
  int64_t side = strides.count ? strides.items[0] : 0;
  iq_require(builder, side >= 1 && side <= INT32_MAX, "the stride is missing or out of range");
  if (builder->status) {
    return layer->inputs[0];
  }
  iq_value *sizes = iq_emit(builder, "Shape", layer->inputs[0]);
  iq_value *channels = iq_emit_list(builder, 1, side * side, 1, 1);
  iq_value *planes = iq_emit_list(builder, 1, 1, side, side);
  iq_value *seen = iq_emit(builder, "Mul", iq_emit(builder, "Div", sizes, channels), planes);
  iq_value *given = iq_emit(builder, "Div", iq_emit(builder, "Mul", sizes, channels), planes);
  iq_value *moved =
      iq_emit_with(builder, "SpaceToDepth",
                   IQ_VALUES(iq_emit_reshaped(builder, layer->inputs[0], IQ_VALUES(seen))),
                   IQ_ATTRIBUTES(IQ_INT("blocksize", side)));
  return iq_emit_reshaped(builder, moved, IQ_VALUES(given));
}

// boxes, scores, the most to keep, the most overlap, the least score, and a sigma to soften by.
static iq_value *suppression(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *const *inputs = layer->inputs;
  double sigma = 0;
  iq_refuse(builder, layer->opset < 5, "a version before 5");
  iq_refuse(builder, inputs[5] && !(iq_ir_is_number(inputs[5], &sigma) && sigma == 0),
            "soft suppression");
  iq_value *least = inputs[4] ? inputs[4] : iq_emit_scalar(builder, IQ_F32, 0);
  bool has_centres = iq_ir_choice(layer, "box_encoding", "corner", "center") == 1;
  iq_value *rows = iq_emit_with(
      builder, "NonMaxSuppression",
      IQ_VALUES(inputs[0], inputs[1], iq_ir_emit_vector(builder, inputs[2]), inputs[3], least),
      IQ_ATTRIBUTES(IQ_INT("center_point_box", has_centres)));
  iq_value *count = iq_emit_size(builder, rows, 0);
  iq_value *scores = iq_emit(builder, "GatherND", inputs[1], rows);
  if (iq_ir_flag(layer, "sort_result_descending", true)) {
    iq_value *sorted[2];
    iq_emit_many(builder, "TopK", IQ_VALUES(scores, count), IQ_NO_ATTRIBUTES, sorted, 2);
    scores = sorted[0];
    rows = iq_emit_gather(builder, rows, sorted[1], 0);
  }
  iq_type type = iq_ir_held_type(layer, "output_type", IQ_I64);
  iq_value *lists =
      iq_emit_part(builder, rows, 1, iq_emit_list(builder, 0), iq_emit_list(builder, 2));
  lists = iq_emit_cast(builder, lists, scores->view.type);
  layer->outputs[1] =
      iq_emit_joined(builder, IQ_VALUES(lists, iq_emit_column(builder, scores, 1)), 1);
  layer->outputs[2] = iq_emit_cast(builder, count, type);
  return iq_emit_cast(builder, rows, type);
}

const iq_ir_kind iq_ir_detection_kinds[] = {
    {"DetectionOutput", detection_output, 3, 3},
    {"RegionYolo", yolo_regions, 1, 1},
    {"ReorgYolo", yolo_reorganization, 1, 1},
    {"NonMaxSuppression", suppression, 2, 6},
    {0},
};
