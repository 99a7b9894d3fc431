#include "passes/independence/axes.h"

#include "base/sizes.h"
#include "ops/core/rank.h"
#include "ops/core/reduce.h"
#include "ops/layout/index.h"
#include "ops/layout/join.h"
#include "ops/layout/pad.h"
#include "ops/lists.h"
#include "ops/nn/normalization.h"
#include "ops/nn/recurrence.h"
#include "ops/nn/softmax.h"
#include "ops/support.h"
#include "ops/vision/resize.h"
#include "passes/quant/quantized.h"

// `to` starts as all mixed.
typedef struct operand {
  const iq_node *node;
  size_t index;
  int rank;
  int result_rank;
  int *to;
} operand;

typedef void map_function(const operand *own);

static int counted(int64_t axis, int rank) {
  return (int)(axis < 0 ? axis + rank : axis);
}

static bool is_known(const iq_value *value) {
  return !value || (value->view.data && !value->has_symbols);
}

// Lines up the last axes, and maps those that land before `end`.
static void align_before(const operand *own, int end) {
  for (int axis = 0; axis < own->rank; axis++) {
    int to = axis + own->result_rank - own->rank;
    own->to[axis] = to >= 0 && to < end ? to : IQ_MIXED;
  }
}

static void align(const operand *own) {
  align_before(own, own->result_rank);
}

static void align_first_operand(const operand *own) {
  align_before(own, own->index == 0 ? own->result_rank : 0);
}

static void all_but(const operand *own, int64_t axis) {
  if (own->rank == own->result_rank && own->rank > 0) {
    align(own);
    own->to[counted(axis, own->rank)] = IQ_MIXED;
  }
}

// The flagged axes are mixed, and the result lacks them if it has fewer axes.
static void all_but_flagged(const operand *own, const bool *flags) {
  for (int axis = 0, to = 0; axis < own->rank; axis++) {
    own->to[axis] = flags[axis] ? IQ_MIXED : to;
    to += !flags[axis] || own->rank == own->result_rank;
  }
}

static void map_product(const operand *own) {
  const int other = own->index < 2 ? own->node->inputs[!own->index]->view.shape.rank : 0;
  if (own->index >= 2 || own->rank < 2) {
    return;
  }
  const int summed = own->index == 0 ? own->rank - 1 : own->rank - 2;
  if (other < 2) {
    bool flags[IQ_MAX_RANK] = {false};
    flags[summed] = true;
    all_but_flagged(own, flags);
  } else {
    align(own);
    own->to[summed] = IQ_MIXED;
  }
}

static void map_attention(const operand *own) {
  const bool are_values = own->index == 2;
  align_before(own, own->result_rank - (own->index == 1 || are_values ? 2 : 1));
  if (are_values) {
    own->to[own->rank - 1] = own->result_rank - 1;
  }
}

static void map_rotation(const operand *own) {
  align_before(own, own->result_rank - 1);
}

static void map_normalization(const operand *own) {
  align_before(own, counted(iq_norm_axis(own->node->attributes), own->result_rank));
}

static void map_softmax(const operand *own) {
  all_but(own, iq_softmax_axis(own->node->attributes));
}

// MaxPool's indices count the elements of the whole batch.
static void map_batch(const operand *own) {
  const iq_node *node = own->node;
  if (own->index == 0 && (node->output_count == 1 || iq_value_is_unused(node->outputs[1]))) {
    own->to[0] = 0;
  }
}

static void map_sampling(const operand *own) {
  own->to[0] = 0;
}

// Quantized states share one scale.
static void map_recurrence(const operand *own) {
  if (own->index != IQ_RECURRENCE_WEIGHTS && own->index != IQ_RECURRENCE_EXTRA &&
      !iq_recurrence_attributes_of(own->node->attributes).quantizes_state) {
    own->to[own->index == IQ_RECURRENCE_PROJECTED] = 1;
  }
}

static void map_matrices(const operand *own) {
  for (int axis = 0; own->index == 0 && axis < own->rank - 2; axis++) {
    own->to[axis] = axis;
  }
}

static void map_search(const operand *own) {
  if (own->node->inputs[1]->view.shape.rank == 1) {
    align_first_operand(own);
  }
}

static void map_one_hot(const operand *own) {
  const int added = counted(iq_attribute_int(own->node->attributes, "axis", -1), own->result_rank);
  for (int axis = 0; own->index == 0 && axis < own->rank; axis++) {
    own->to[axis] = axis + (axis >= added);
  }
}

static void map_transform(const operand *own) {
  const iq_value *axis = iq_node_input(own->node, 2);
  if (own->index == 0 && is_known(axis)) {
    all_but(own, axis ? iq_view_integer(&axis->view, 0) : -2);
    own->to[own->rank - 1] = IQ_MIXED;
  }
}

// With sizes in place of scales, it is for the caller to see that the batch stays.
static void map_resize(const operand *own) {
  const iq_attributes given = own->node->attributes;
  const iq_value *scales = iq_node_input(own->node, 2);
  const bool is_scaled = scales && iq_view_count(&scales->view) != 0;
  if (iq_resize_crops(given) || iq_attribute_find(given, "axes", IQ_ATTRIBUTE_INTS) ||
      strcmp(iq_attribute_string(given, "keep_aspect_ratio_policy", "stretch"), "stretch") != 0 ||
      strcmp(iq_attribute_string(given, "coordinate_transformation_mode", ""),
             "tf_half_pixel_for_nn") == 0) {
    return;
  }
  if (own->rank > 0 && (!is_scaled || (is_known(scales) && iq_view_float(&scales->view, 0) == 1))) {
    map_batch(own);
  }
}

static void map_quantization(const operand *own) {
  const int axis = iq_quantized_axis(own->node);
  if (axis == IQ_PER_BLOCK) {
    return;
  }
  align_first_operand(own);
  if (own->index == 0 && axis >= 0) {
    own->to[axis] = IQ_MIXED;
  }
}

static void map_transpose(const operand *own) {
  int order[IQ_MAX_RANK] = {0};
  for (int axis = 0; iq_match_transpose(own->node, order) && axis < own->rank; axis++) {
    own->to[order[axis]] = axis;
  }
}

static void map_join(const operand *own) {
  if (own->index == 0 || iq_node_is(own->node, "Concat")) {
    all_but(own, iq_join_axis(own->node->attributes));
  }
}

static void map_gather(const operand *own) {
  const int data_rank = own->node->inputs[0]->view.shape.rank;
  const int chosen = counted(iq_gather_axis(own->node->attributes), data_rank);
  for (int axis = 0; axis < own->rank; axis++) {
    int of_data = axis < chosen ? axis : axis + own->result_rank - data_rank;
    own->to[axis] = own->index == 1 ? chosen + axis : axis == chosen ? IQ_MIXED : of_data;
  }
}

static void map_gather_elements(const operand *own) {
  align(own);
  if (own->index == 0) {
    all_but(own, iq_gather_axis(own->node->attributes));
  }
}

static void map_scatter_elements(const operand *own) {
  all_but(own, iq_gather_axis(own->node->attributes));
}

static void map_gather_nd(const operand *own) {
  const iq_shape *indices = &own->node->inputs[1]->view.shape;
  const int64_t depth = indices->rank > 0 ? indices->dims[indices->rank - 1] : IQ_UNKNOWN;
  const int64_t shared = iq_attribute_int(own->node->attributes, "batch_dims", 0);
  for (int axis = 0; depth >= 0 && axis < own->rank; axis++) {
    if (own->index == 1 ? axis < own->rank - 1 : axis < shared) {
      own->to[axis] = axis;
    } else if (own->index == 0 && axis >= shared + depth) {
      own->to[axis] = axis + own->result_rank - own->rank;
    }
  }
}

static bool takes_whole_axis(const iq_node *slice, int64_t entry) {
  const iq_value *steps = iq_node_input(slice, 4);
  return is_known(slice->inputs[1]) && is_known(slice->inputs[2]) && is_known(steps) &&
         iq_view_integer(&slice->inputs[1]->view, entry) == 0 &&
         iq_view_integer(&slice->inputs[2]->view, entry) >= IQ_MAX_ELEMENTS &&
         (!steps || iq_view_integer(&steps->view, entry) == 1);
}

static void map_slice(const operand *own) {
  const iq_value *axes = iq_node_input(own->node, 3);
  const int64_t count = iq_view_count(&own->node->inputs[1]->view);
  if (own->index == 0 && count >= 0 && count <= own->rank && is_known(axes)) {
    align(own);
    for (int64_t i = 0; i < count; i++) {
      if (!takes_whole_axis(own->node, i)) {
        own->to[counted(axes ? iq_view_integer(&axes->view, i) : i, own->rank)] = IQ_MIXED;
      }
    }
  }
}

static void map_pad(const operand *own) {
  iq_node_call storage;
  iq_padding padding;
  if (own->index == 0 && is_known(own->node->inputs[1]) && is_known(iq_node_input(own->node, 3)) &&
      iq_succeeds(iq_padding_read(iq_call_of(own->node, &storage), &padding))) {
    for (int axis = 0; axis < own->rank; axis++) {
      own->to[axis] = padding.begins[axis] || padding.ends[axis] ? IQ_MIXED : axis;
    }
  }
}

static void map_tile(const operand *own) {
  const iq_value *repeats = own->node->inputs[1];
  if (own->index == 0 && is_known(repeats) && iq_view_count(&repeats->view) == own->rank) {
    for (int axis = 0; axis < own->rank; axis++) {
      own->to[axis] = iq_view_integer(&repeats->view, axis) == 1 ? axis : IQ_MIXED;
    }
  }
}

static bool read_axes(const operand *own, int rank, bool *out_flags) {
  const iq_value *axes = iq_node_input(own->node, 1);
  return own->index == 0 && axes && is_known(axes) && iq_view_count(&axes->view) > 0 &&
         iq_succeeds(iq_axes_flags(&axes->view, rank, out_flags));
}

static void map_squeeze(const operand *own) {
  bool flags[IQ_MAX_RANK] = {false};
  if (read_axes(own, own->rank, flags)) {
    all_but_flagged(own, flags);
  }
}

static void map_unsqueeze(const operand *own) {
  bool added[IQ_MAX_RANK] = {false};
  const bool is_read = read_axes(own, own->result_rank, added);
  for (int to = 0, axis = 0; is_read && to < own->result_rank; to++) {
    if (!added[to]) {
      own->to[axis++] = to;
    }
  }
}

static void map_reduction(const operand *own) {
  iq_node_call storage;
  bool flags[IQ_MAX_RANK] = {false};
  if (own->index == 0 && is_known(iq_node_input(own->node, 1)) &&
      iq_succeeds(iq_reduce_axes(iq_call_of(own->node, &storage), flags))) {
    all_but_flagged(own, flags);
  }
}

static void map_along_one_axis(const operand *own) {
  iq_node_call storage;
  const iq_call *call = iq_call_of(own->node, &storage);
  const bool ranks = iq_node_is(own->node, "TopK");
  int axis = 0;
  if (own->index == 0 && (ranks || is_known(iq_node_input(own->node, 1))) &&
      iq_succeeds(ranks ? iq_top_axis(call, &axis) : iq_running_axis(call, &axis))) {
    bool flags[IQ_MAX_RANK] = {false};
    flags[axis] = true;
    all_but_flagged(own, flags);
  }
}

typedef struct kind {
  const char *op_name;
  map_function *map;
  bool broadcasts;
} kind;

static const kind kinds[] = {
    {"MatMul", map_product, true},
    {"Transpose", map_transpose},
    {"LayerNormalization", map_normalization, true},
    {"DequantizeLinear", map_quantization},
    {"QuantizeLinear", map_quantization},
    {"inferq.Attention", map_attention, true},
    {"inferq.FindSorted", map_search},
    {"inferq.Forest", map_batch},
    {"inferq.Inverse", map_matrices},
    {"inferq.PairwiseCoupling", map_batch},
    {"inferq.Recurrence", map_recurrence},
    {"inferq.SearchSorted", map_search},
    {"inferq.RMSNorm", map_normalization, true},
    {"inferq.Rotation", map_rotation, true},
    {"org.openvinotoolkit.FakeQuantize", align, true},
    {"ArgMax", map_along_one_axis},
    {"ArgMin", map_along_one_axis},
    {"AveragePool", map_batch},
    {"Col2Im", map_batch},
    {"Concat", map_join},
    {"Conv", map_batch},
    {"ConvInteger", map_batch},
    {"ConvTranspose", map_batch},
    {"CumProd", map_along_one_axis},
    {"CumSum", map_along_one_axis},
    {"Det", map_matrices},
    {"DFT", map_transform},
    {"Expand", align_first_operand, true},
    {"Gather", map_gather},
    {"GatherElements", map_gather_elements},
    {"GatherND", map_gather_nd},
    {"GridSample", map_sampling},
    {"Identity", align},
    {"LRN", map_batch},
    {"LogCumSumExp", map_along_one_axis},
    {"LogSoftmax", map_softmax},
    {"LpPool", map_batch},
    {"MatMulInteger", map_product, true},
    {"MaxPool", map_batch},
    {"OneHot", map_one_hot},
    {"Pad", map_pad},
    {"Resize", map_resize},
    {"ScatterElements", map_scatter_elements},
    {"Slice", map_slice},
    {"Softmax", map_softmax},
    {"Split", map_join},
    {"Squeeze", map_squeeze},
    {"Tile", map_tile},
    {"TopK", map_along_one_axis},
    {"Trilu", map_matrices},
    {"Unsqueeze", map_unsqueeze},
};

// A zero point for each row of an integer product is tied to the row's place.
static bool has_row_zero_points(const iq_node *node) {
  const iq_value *zero_point = iq_node_input(node, 2);
  const iq_value *columns = iq_node_input(node, 3);
  return iq_node_is(node, "MatMulInteger") &&
         ((zero_point && iq_view_count(&zero_point->view) != 1) ||
          (columns && iq_view_count(&columns->view) != 1 &&
           (!node->inputs[1]->constant || columns->view.shape.rank > 1)));
}

static kind kind_of(const iq_node *node) {
  if (node->op->flags & IQ_OP_ELEMENTWISE) {
    return (kind){NULL, align, true};
  }
  for (size_t i = 0; i < IQ_COUNT_OF(kinds); i++) {
    if (iq_node_is(node, kinds[i].op_name) && !has_row_zero_points(node)) {
      return kinds[i];
    }
  }
  return (kind){NULL, strncmp(node->op->name, "Reduce", 6) == 0 ? map_reduction : NULL};
}

iq_axis_map iq_axis_map_of(const iq_node *node, size_t input) {
  iq_axis_map map;
  for (int axis = 0; axis < IQ_MAX_RANK; axis++) {
    map.to[axis] = IQ_MIXED;
  }
  map_function *fill = kind_of(node).map;
  if (fill && node->inputs[input]) {
    fill(&(operand){node, input, node->inputs[input]->view.shape.rank,
                    node->outputs[0]->view.shape.rank, map.to});
  }
  return map;
}

bool iq_node_broadcasts(const iq_node *node) {
  return kind_of(node).broadcasts;
}

bool iq_node_has_ranks(const iq_node *node) {
  bool has_ranks = node->output_count > 0;
  for (size_t i = 0; i < node->input_count; i++) {
    has_ranks = has_ranks && (!node->inputs[i] || node->inputs[i]->view.shape.rank >= 0);
  }
  for (size_t i = 0; i < node->output_count; i++) {
    has_ranks = has_ranks && node->outputs[i]->view.shape.rank >= 0;
  }
  return has_ranks;
}

int iq_shape_start(const iq_node *shape) {
  const int rank = shape->inputs[0]->view.shape.rank;
  const int64_t start = iq_attribute_int(shape->attributes, "start", 0);
  return (int)(start < 0 ? iq_max(start + rank, 0) : iq_min(start, rank));
}

// Leaves `number` as it is for an input that is left out.
static bool read_number(const iq_value *value, int64_t *number) {
  if (value && is_known(value) && iq_view_count(&value->view) == 1) {
    *number = iq_view_integer(&value->view, 0);
    return true;
  }
  return !value;
}

bool iq_match_pick(const iq_node *node, iq_pick *out_pick) {
  const bool gathers = iq_node_is(node, "Gather");
  int64_t axis = gathers ? iq_gather_axis(node->attributes) : 0;
  int64_t start = 0;
  int64_t end = 0;
  int64_t step = 1;
  if ((!gathers && !iq_node_is(node, "Slice")) || !iq_node_has_ranks(node) ||
      !read_number(node->inputs[1], &start) || start < -IQ_MAX_ELEMENTS ||
      start > IQ_MAX_ELEMENTS || !read_number(iq_node_input(node, 2), &end) ||
      !read_number(iq_node_input(node, 3), &axis) || !read_number(iq_node_input(node, 4), &step)) {
    return false;
  }
  const bool reaches_end = !gathers && start < 0 && end >= IQ_MAX_ELEMENTS;
  end = gathers ? start + 1 : reaches_end ? 0 : end;
  if (step != 1 || end <= start || end >= IQ_MAX_ELEMENTS ||
      (start < 0 && end >= 0 && !gathers && !reaches_end)) {
    return false;
  }
  *out_pick = (iq_pick){counted(axis, node->inputs[0]->view.shape.rank), start, end - start};
  return true;
}
