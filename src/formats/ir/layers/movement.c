// Layers that read or change shapes, and move elements without looking at indices.
#include <inttypes.h>

#include "base/sizes.h"
#include "formats/ir/layer.h"

static int rank_of_data(iq_builder *builder, const iq_ir_layer *layer) {
  return iq_require_rank(builder, "the input", layer->inputs[0], 0, IQ_MAX_RANK);
}

static iq_value *vector_at(iq_builder *builder, const iq_ir_layer *layer, size_t index) {
  return iq_ir_emit_vector(builder, layer->inputs[index]);
}

// Pad's list, from the beginnings in input `first` and the ends in the next.
static iq_value *emit_pads(iq_builder *builder, const iq_ir_layer *layer, size_t first) {
  iq_value *begins = vector_at(builder, layer, first);
  return iq_emit_joined(builder, IQ_VALUES(begins, vector_at(builder, layer, first + 1)), 0);
}

static iq_value *shape_of(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *sizes = iq_emit(builder, "Shape", layer->inputs[0]);
  return iq_emit_cast(builder, sizes, iq_ir_held_type(layer, "output_type", IQ_I64));
}

static iq_value *reshape(iq_builder *builder, const iq_ir_layer *layer) {
  bool zero_is_size = !iq_ir_flag(layer, "special_zero", false);
  return iq_emit_with(builder, "Reshape", IQ_VALUES(layer->inputs[0], vector_at(builder, layer, 1)),
                      IQ_ATTRIBUTES(IQ_INT("allowzero", zero_is_size)));
}

// An axis whose size is not 1 stays.
static iq_value *squeeze(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *data = layer->inputs[0];
  const iq_value *list = layer->inputs[1];
  const iq_shape *shape = &data->view.shape;
  if (!list || !list->constant || shape->rank < 0 || iq_view_count(&list->view) == 0) {
    return iq_emit(builder, "Squeeze", data, vector_at(builder, layer, 1));
  }
  iq_shape listed = iq_ir_known_list(builder, "the list of axes", list);
  bool is_taken[IQ_MAX_RANK] = {false};
  int64_t axes[IQ_MAX_RANK];
  size_t count = 0;
  for (int i = 0; shape->rank > 0 && i < listed.rank; i++) {
    int axis = iq_ir_axis(builder, listed.dims[i], shape->rank);
    if (!is_taken[axis] && (shape->dims[axis] == 1 || shape->dims[axis] < 0)) {
      is_taken[axis] = true;
      axes[count++] = axis;
    }
  }
  return count ? iq_emit(builder, "Squeeze", data, iq_emit_integers(builder, axes, count)) : data;
}

static iq_value *unsqueeze(iq_builder *builder, const iq_ir_layer *layer) {
  return iq_emit(builder, "Unsqueeze", layer->inputs[0], vector_at(builder, layer, 1));
}

static iq_value *transpose(iq_builder *builder, const iq_ir_layer *layer) {
  iq_shape order = iq_ir_known_list(builder, "the order of axes", layer->inputs[1]);
  iq_attributes attributes = IQ_ATTRIBUTES(IQ_INTS("perm", order.dims, (size_t)order.rank));
  attributes.count = order.rank > 0;
  return iq_emit_with(builder, "Transpose", IQ_VALUES(layer->inputs[0]), attributes);
}

static iq_value *concat(iq_builder *builder, const iq_ir_layer *layer) {
  int64_t axis = iq_ir_integer(layer, "axis", IQ_IR_REQUIRED);
  return iq_emit_with(builder, "Concat", (iq_values){layer->inputs, layer->input_count},
                      IQ_ATTRIBUTES(IQ_INT("axis", axis)));
}

// Gives the input a size of 1 along every axis of the target that its own do not map to.
static iq_value *emit_mapped(iq_builder *builder, const iq_ir_layer *layer) {
  int rank = iq_ir_length(builder, "the target shape", layer->inputs[1], IQ_MAX_RANK);
  if (!layer->inputs[2]) {
    return iq_builder_error(builder, IQ_INVALID_MODEL, "the mapping of axes is missing");
  }
  iq_shape mapping = iq_ir_known_list(builder, "the mapping of axes", layer->inputs[2]);
  int64_t added[IQ_MAX_RANK];
  size_t count = 0;
  int mapped = 0;
  for (int axis = 0; axis < rank; axis++) {
    if (mapped < mapping.rank && mapping.dims[mapped] == axis) {
      mapped++;
    } else {
      added[count++] = axis;
    }
  }
  if (mapped < mapping.rank) {
    iq_builder_error(builder, IQ_INVALID_MODEL, "the mapping must list axes in order");
  }
  return iq_emit(builder, "Unsqueeze", layer->inputs[0], iq_emit_integers(builder, added, count));
}

static iq_value *broadcast(iq_builder *builder, const iq_ir_layer *layer) {
  bool is_mapped = iq_ir_choice(layer, "mode", "numpy", "bidirectional", "explicit", "none") >= 2;
  iq_value *data = is_mapped ? emit_mapped(builder, layer) : layer->inputs[0];
  return iq_emit(builder, "Expand", data, vector_at(builder, layer, 1));
}

// The shorter of the shape and the repeats gets ones in front.
static iq_value *tile(iq_builder *builder, const iq_ir_layer *layer) {
  static const int64_t ones[IQ_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
  iq_value *data = layer->inputs[0];
  iq_value *repeats = vector_at(builder, layer, 1);
  int rank = rank_of_data(builder, layer);
  int length = iq_ir_length(builder, "the list of repeats", repeats, IQ_MAX_RANK);
  if (length > rank) {
    data = iq_emit(builder, "Unsqueeze", data, iq_emit_axes(builder, 0, length - rank));
  } else if (length < rank) {
    iq_value *front = iq_emit_integers(builder, ones, (size_t)(rank - length));
    repeats = iq_emit_joined(builder, IQ_VALUES(front, repeats), 0);
  }
  return iq_emit(builder, "Tile", data, repeats);
}

// Puts what the other lengths leave in the place of a -1.
static iq_value *emit_lengths(iq_builder *builder, const iq_ir_layer *layer, int64_t axis) {
  iq_value *lengths = vector_at(builder, layer, 2);
  const iq_view *given = &layer->inputs[2]->view;
  int64_t count = iq_view_count(given);
  bool is_open = !layer->inputs[2]->constant || count != (int64_t)layer->vertex->output_count;
  for (int64_t i = 0; !is_open && i < count; i++) {
    is_open = iq_view_integer(given, i) < 0;
  }
  if (!is_open) {
    return lengths;
  }
  iq_value *open = iq_emit_list(builder, -1);
  iq_value *taken = iq_emit(builder, "Sub", iq_emit(builder, "ReduceSum", lengths), open);
  int counted = iq_ir_axis(builder, axis, rank_of_data(builder, layer));
  iq_value *rest = iq_emit(builder, "Sub", iq_emit_size(builder, layer->inputs[0], counted), taken);
  return iq_emit(builder, "Where", iq_emit(builder, "Equal", lengths, open), rest, lengths);
}

static iq_value *split(iq_builder *builder, const iq_ir_layer *layer) {
  size_t count = layer->vertex->output_count;
  int64_t axis = iq_ir_known_integer(builder, "the axis", layer->inputs[1]);
  iq_value *lengths = layer->inputs[2] ? emit_lengths(builder, layer, axis) : NULL;
  iq_attributes attributes =
      IQ_ATTRIBUTES(IQ_INT("axis", axis),
                    IQ_INT("num_outputs", iq_ir_integer(layer, "num_splits", (int64_t)count)));
  attributes.count -= lengths != NULL;
  iq_emit_many(builder, "Split", IQ_VALUES(layer->inputs[0], lengths), attributes, layer->outputs,
               count);
  return layer->outputs[0];
}

// The elements of the border itself are mirrored too.
static iq_value *pad_symmetrically(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *data = layer->inputs[0];
  iq_shape begins = iq_ir_known_list(builder, "symmetric padding", layer->inputs[1]);
  iq_shape ends = iq_ir_known_list(builder, "symmetric padding", layer->inputs[2]);
  iq_value *before = iq_emit_list(builder, -1);
  for (int axis = 0; axis < iq_max(begins.rank, ends.rank); axis++) {
    if (begins.dims[axis] == 0 && ends.dims[axis] == 0) {
      continue;
    }
    iq_value *size = iq_emit_size(builder, data, axis);
    iq_value *start = iq_emit(builder, "Neg", iq_emit_list(builder, begins.dims[axis]));
    iq_value *end = iq_emit(builder, "Add", size, iq_emit_list(builder, ends.dims[axis]));
    iq_value *places = iq_ir_emit_range(builder, start, end);
    iq_value *mirrored = iq_emit(builder, "Sub", before, places);
    iq_value *beyond = iq_emit(builder, "Add", mirrored, iq_emit(builder, "Add", size, size));
    places = iq_emit(builder, "Min", iq_emit(builder, "Max", places, mirrored), beyond);
    data = iq_emit_gather(builder, data, places, axis);
  }
  return data;
}

static iq_value *pad(iq_builder *builder, const iq_ir_layer *layer) {
  static const char *const modes[] = {"constant", "edge", "reflect", "symmetric", NULL};
  size_t mode = iq_ir_choose(layer, "pad_mode", modes);
  if (!modes[mode + 1]) {
    return pad_symmetrically(builder, layer);
  }
  iq_value *pads = emit_pads(builder, layer, 1);
  return iq_emit_with(builder, "Pad",
                      IQ_VALUES(layer->inputs[0], pads, mode == 0 ? layer->inputs[3] : NULL),
                      IQ_ATTRIBUTES(IQ_STRING("mode", modes[mode])));
}

static iq_value *move_blocks(iq_builder *builder, const iq_ir_layer *layer) {
  const char *mode = iq_ir_choice(layer, "mode", "blocks_first", "depth_first") ? "CRD" : "DCR";
  return iq_emit_with(builder, layer->variant, IQ_VALUES(layer->inputs[0]),
                      IQ_ATTRIBUTES(IQ_INT("blocksize", iq_ir_integer(layer, "block_size", 1)),
                                    IQ_STRING("mode", mode)));
}

// A block's side along each axis. It has no axes after a failure.
static iq_shape read_blocks(iq_builder *builder, const iq_ir_layer *layer) {
  iq_shape blocks = iq_ir_known_list(builder, "the shape of a block", layer->inputs[1]);
  bool is_valid = blocks.rank >= 2 && blocks.rank == rank_of_data(builder, layer);
  for (int axis = 0; axis < blocks.rank; axis++) {
    is_valid = is_valid && blocks.dims[axis] >= 1 && (axis > 0 || blocks.dims[axis] == 1);
  }
  if (!is_valid) {
    iq_builder_error(builder, IQ_INVALID_MODEL, "the block does not suit the input");
  }
  return is_valid ? blocks : (iq_shape){0};
}

// Moves the place within a block of one axis to the front of the batch, or back again.
static iq_value *emit_block_move(iq_builder *builder, iq_value *data, int axis, int64_t side,
                                 bool to_batch) {
  iq_value *block = iq_emit_list(builder, side);
  iq_value *batch = iq_emit_size(builder, data, 0);
  iq_value *between = iq_emit_dims(builder, data, 1, axis);
  iq_value *size = iq_emit_size(builder, data, axis);
  iq_value *rest = iq_emit_dims(builder, data, axis + 1, IQ_MAX_RANK);
  iq_value *new_batch = iq_emit(builder, to_batch ? "Mul" : "Div", batch, block);
  iq_value *new_size = iq_emit(builder, to_batch ? "Div" : "Mul", size, block);
  iq_values parts = to_batch ? IQ_VALUES(batch, between, new_size, block, rest)
                             : IQ_VALUES(block, new_batch, between, size, rest);
  data = iq_emit_reshaped(builder, data, parts);
  data = iq_emit_rotated(builder, data, 0, to_batch ? axis + 1 : 1, axis + 2);
  return iq_emit_reshaped(builder, data, IQ_VALUES(new_batch, between, new_size, rest));
}

static iq_value *space_to_batch(iq_builder *builder, const iq_ir_layer *layer) {
  iq_shape blocks = read_blocks(builder, layer);
  iq_value *data = iq_emit(builder, "Pad", layer->inputs[0], emit_pads(builder, layer, 2));
  for (int axis = blocks.rank - 1; axis > 0; axis--) {
    if (blocks.dims[axis] > 1) {
      data = emit_block_move(builder, data, axis, blocks.dims[axis], true);
    }
  }
  return data;
}

static iq_value *batch_to_space(iq_builder *builder, const iq_ir_layer *layer) {
  iq_shape blocks = read_blocks(builder, layer);
  iq_value *data = layer->inputs[0];
  for (int axis = 1; axis < blocks.rank; axis++) {
    if (blocks.dims[axis] > 1) {
      data = emit_block_move(builder, data, axis, blocks.dims[axis], false);
    }
  }
  return iq_emit(builder, "Pad", data, iq_emit(builder, "Neg", emit_pads(builder, layer, 2)));
}

static iq_value *shuffle_channels(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *data = layer->inputs[0];
  int axis = iq_ir_axis(builder, iq_ir_integer(layer, "axis", 1), rank_of_data(builder, layer));
  int64_t groups = iq_ir_integer(layer, "group", 1);
  if (groups < 1) {
    iq_builder_error(builder, IQ_INVALID_MODEL, "group is %" PRId64, groups);
  }
  iq_value *count = iq_emit_list(builder, groups);
  iq_value *members = iq_emit(builder, "Div", iq_emit_size(builder, data, axis), count);
  iq_value *sizes = iq_emit_joined(
      builder,
      IQ_VALUES(iq_emit_dims(builder, data, 0, axis), count, members, iq_emit_list(builder, -1)),
      0);
  iq_value *grouped = iq_emit(builder, "Reshape", data, sizes);
  return iq_emit_shaped_like(builder, iq_emit_rotated(builder, grouped, axis, axis + 1, axis + 2),
                             data);
}

static iq_value *roll(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *data = layer->inputs[0];
  int rank = rank_of_data(builder, layer);
  iq_shape axes = iq_ir_known_list(builder, "the list of axes", layer->inputs[2]);
  iq_value *shifts =
      iq_emit(builder, "Expand", vector_at(builder, layer, 1), iq_emit_list(builder, axes.rank));
  for (int i = 0; i < axes.rank; i++) {
    int axis = iq_ir_axis(builder, axes.dims[i], rank);
    iq_value *along = iq_emit_list(builder, axis);
    iq_value *size =
        iq_emit(builder, "Max", iq_emit_size(builder, data, axis), iq_emit_list(builder, 1));
    iq_value *shift = iq_emit_gather(builder, shifts, iq_emit_list(builder, i), 0);
    iq_value *cut = iq_emit(builder, "Mod", iq_emit(builder, "Neg", shift), size);
    iq_value *tail = iq_emit(builder, "Slice", data, cut, size, along);
    iq_value *head = iq_emit(builder, "Slice", data, iq_emit_list(builder, 0), cut, along);
    iq_value *rolled = iq_emit_joined(builder, IQ_VALUES(tail, head), axis);
    data = iq_emit_shaped_like(builder, rolled, data);
  }
  return data;
}

static iq_value *reverse(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *data = layer->inputs[0];
  bool is_mask = iq_ir_choice(layer, "mode", "index", "mask") == 1;
  iq_shape axes = iq_ir_known_list(builder, "the list of axes", layer->inputs[1]);
  for (int i = 0; i < axes.rank; i++) {
    if (!is_mask || axes.dims[i]) {
      data = iq_emit_reversed(builder, data, is_mask ? i : axes.dims[i]);
    }
  }
  return data;
}

const iq_ir_kind iq_ir_movement_kinds[] = {
    {"ShapeOf", shape_of, 1, 1},
    {"Reshape", reshape, 2, 2},
    {"Squeeze", squeeze, 1, 2},
    {"Unsqueeze", unsqueeze, 2, 2},
    {"Transpose", transpose, 2, 2},
    {"Concat", concat, 1, IQ_ANY_COUNT},
    {"Broadcast", broadcast, 2, 3},
    {"Tile", tile, 2, 2},
    {"Split", split, 2, 2},
    {"VariadicSplit", split, 3, 3},
    {"Pad", pad, 3, 4},
    {"DepthToSpace", move_blocks, 1, 1, "DepthToSpace"},
    {"SpaceToDepth", move_blocks, 1, 1, "SpaceToDepth"},
    {"SpaceToBatch", space_to_batch, 4, 4},
    {"BatchToSpace", batch_to_space, 4, 4},
    {"ShuffleChannels", shuffle_channels, 1, 1},
    {"Roll", roll, 3, 3},
    {"Reverse", reverse, 2, 2},
    {0},
};
