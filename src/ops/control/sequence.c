// Sequences, optionals and maps. While inferring, the shape of one says what is true of every
// tensor inside it; while running, it is a list of its items.
#include <inttypes.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "ops/control/dynamic.h"
#include "ops/registry.h"
#include "ops/support.h"

static iq_status *require_kind(const iq_node *node, int kind) {
  iq_type type = node->inputs[0]->view.type;
  if (!(type & kind) || (kind == IQ_SEQUENCE && (type & IQ_OPTIONAL))) {
    return iq_error(IQ_INVALID_ARGUMENT, "input 0 is %s but must be %s", iq_type_name(type),
                    kind == IQ_SEQUENCE ? "a sequence" : "an optional");
  }
  return NULL;
}

static iq_status *require_indices(const iq_node *node, size_t index) {
  const iq_value *input = iq_node_input(node, index);
  if (input && input->view.type != IQ_I64 && input->view.type != IQ_I32) {
    return iq_error(IQ_INVALID_ARGUMENT, "input %zu is %s but must be i32 or i64", index,
                    iq_type_name(input->view.type));
  }
  return NULL;
}

// Makes the output a sequence or an optional of such items.
static iq_status *give_holder(const iq_node *node, int kind, int64_t item_type, iq_shape shape) {
  bool fits = item_type > 0 && item_type < kind && iq_type_size((iq_type)(kind | item_type));
  if (!fits) {
    return iq_error(IQ_UNSUPPORTED, "it cannot hold items of the type number %" PRId64, item_type);
  }
  iq_shape_forget_symbols(&shape, 0);
  node->outputs[0]->view = (iq_view){(iq_type)(kind | item_type), shape};
  return NULL;
}

// Items need not be alike, so their open sizes cannot keep one symbol.
static iq_view item_of(const iq_value *holder) {
  iq_view item = {iq_type_item(holder->view.type), holder->view.shape};
  iq_shape_forget_symbols(&item.shape, 0);
  if (item.shape.rank == IQ_NO_ITEMS && !(item.type & IQ_SEQUENCE)) {
    item.shape.rank = IQ_UNKNOWN;
  }
  return item;
}

static iq_status *create_output(const iq_computation *computation, int64_t count,
                                iq_tensor ***out_items) {
  IQ_TRY(iq_create_output(computation, 0, (iq_shape){1, {count}}));
  *out_items = computation->outputs[0]->view.data;
  return NULL;
}

static int64_t length_of(const iq_tensor *holder) {
  return iq_view_count(&holder->view);
}

// Input `index` as a place from 0 to `last`, which is also the default.
static iq_status *read_position(const iq_computation *computation, size_t index, int64_t last,
                                int64_t *out_position) {
  int64_t length = length_of(computation->inputs[0]);
  const iq_view *given =
      index < computation->node->input_count ? &computation->inputs[index]->view : NULL;
  if (given && iq_view_count(given) != 1) {
    return iq_error(IQ_INVALID_ARGUMENT, "the position must be one number");
  }
  int64_t position = given ? iq_view_integer(given, 0) : last;
  if (position < -length || position > last || last < 0) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "position %" PRId64 " is out of range for %" PRId64 " items", position, length);
  }
  *out_position = position < 0 ? position + length : position;
  return NULL;
}

// ---- Making and editing ----

static iq_status *infer_empty(const iq_node *node) {
  int64_t type = iq_attribute_int(node->attributes, "dtype", IQ_F32);
  return give_holder(node, IQ_SEQUENCE, type, (iq_shape){IQ_NO_ITEMS});
}

static iq_status *add_item(iq_view *all, const iq_view *item) {
  if (item->type != all->type) {
    return iq_error(IQ_INVALID_ARGUMENT, "an item is %s but the others are %s",
                    iq_type_name(item->type), iq_type_name(all->type));
  }
  iq_shape_widen(&all->shape, &item->shape);
  return NULL;
}

static iq_status *infer_construct(const iq_node *node) {
  iq_view all = node->inputs[0]->view;
  for (size_t i = 1; i < node->input_count; i++) {
    IQ_TRY(add_item(&all, &node->inputs[i]->view));
  }
  return give_holder(node, IQ_SEQUENCE, all.type, all.shape);
}

static iq_status *hold_inputs(const iq_computation *computation) {
  iq_tensor **items = NULL;
  IQ_TRY(create_output(computation, (int64_t)computation->node->input_count, &items));
  for (size_t i = 0; i < computation->node->input_count; i++) {
    IQ_TRY(iq_tensor_keep(computation->inputs[i], &items[i]));
  }
  return NULL;
}

static iq_status *infer_insert(const iq_node *node) {
  IQ_TRY(require_kind(node, IQ_SEQUENCE));
  IQ_TRY(require_indices(node, 2));
  iq_view all = {iq_type_item(node->inputs[0]->view.type), node->inputs[0]->view.shape};
  IQ_TRY(add_item(&all, &node->inputs[1]->view));
  return give_holder(node, IQ_SEQUENCE, all.type, all.shape);
}

static iq_status *insert(const iq_computation *computation) {
  iq_tensor *const *old = iq_view_items(&computation->inputs[0]->view);
  int64_t length = length_of(computation->inputs[0]);
  int64_t position = 0;
  iq_tensor **items = NULL;
  IQ_TRY(read_position(computation, 2, length, &position));
  IQ_TRY(create_output(computation, length + 1, &items));
  for (int64_t i = 0; i < length; i++) {
    items[i + (i >= position)] = iq_tensor_retain(old[i]);
  }
  return iq_tensor_keep(computation->inputs[1], &items[position]);
}

static iq_status *infer_erase(const iq_node *node) {
  IQ_TRY(require_kind(node, IQ_SEQUENCE));
  iq_view item = item_of(node->inputs[0]);
  IQ_TRY(give_holder(node, IQ_SEQUENCE, item.type, item.shape));
  return require_indices(node, 1);
}

static iq_status *erase(const iq_computation *computation) {
  iq_tensor *const *old = iq_view_items(&computation->inputs[0]->view);
  int64_t length = length_of(computation->inputs[0]);
  int64_t position = 0;
  iq_tensor **items = NULL;
  IQ_TRY(read_position(computation, 1, length - 1, &position));
  IQ_TRY(create_output(computation, length - 1, &items));
  for (int64_t i = 0; i < length - 1; i++) {
    items[i] = iq_tensor_retain(old[i + (i >= position)]);
  }
  return NULL;
}

// ---- Looking inside ----

static iq_status *infer_at(const iq_node *node) {
  IQ_TRY(require_kind(node, IQ_SEQUENCE));
  node->outputs[0]->view = item_of(node->inputs[0]);
  return require_indices(node, 1);
}

static iq_status *take_item(const iq_computation *computation) {
  int64_t position = 0;
  IQ_TRY(read_position(computation, 1, length_of(computation->inputs[0]) - 1, &position));
  return iq_tensor_keep(iq_view_items(&computation->inputs[0]->view)[position],
                        computation->outputs);
}

static iq_status *infer_length(const iq_node *node) {
  node->outputs[0]->view = (iq_view){IQ_I64};
  return require_kind(node, IQ_SEQUENCE);
}

static iq_status *count_items(const iq_computation *computation) {
  IQ_TRY(iq_create_output(computation, 0, (iq_shape){0}));
  const iq_view *count = &computation->outputs[0]->view;
  iq_store_integer(count->type, count->data, 0, length_of(computation->inputs[0]));
  return NULL;
}

// ---- Between tensors and sequences ----

static void remove_axis(iq_shape *shape, int axis) {
  shape->rank--;
  memmove(shape->dims + axis, shape->dims + axis + 1,
          (size_t)(shape->rank - axis) * sizeof(int64_t));
}

static bool drops_axis(const iq_node *node) {
  return node->input_count == 1 && iq_attribute_int(node->attributes, "keepdims", 1) == 0;
}

static iq_status *infer_split(const iq_node *node) {
  iq_view item = node->inputs[0]->view;
  IQ_TRY(require_indices(node, 1));
  if (item.type >= IQ_MAP) {
    return iq_error(IQ_INVALID_ARGUMENT, "it cannot split %s", iq_type_name(item.type));
  }
  if (item.shape.rank >= 0) {
    int axis = 0;
    IQ_TRY(
        iq_normalize_axis(iq_attribute_int(node->attributes, "axis", 0), item.shape.rank, &axis));
    item.shape.dims[axis] = node->input_count == 1 ? 1 : IQ_UNKNOWN;
    if (drops_axis(node)) {
      remove_axis(&item.shape, axis);
    }
  }
  return give_holder(node, IQ_SEQUENCE, item.type, item.shape);
}

// The sizes of parts that are all as long as one number says, except the last.
static iq_status *even_sizes(const iq_view *given, int64_t total, iq_tensor **out_sizes) {
  int64_t each = given ? iq_view_integer(given, 0) : 1;
  if (each <= 0) {
    return iq_error(IQ_INVALID_ARGUMENT, "the size of a part is %" PRId64, each);
  }
  int64_t count = total / each + (total % each != 0);
  IQ_TRY(iq_tensor_from_view(&(iq_view){IQ_I64, {1, {count}}}, out_sizes));
  for (int64_t i = 0; i < count; i++) {
    iq_store_integer(IQ_I64, (*out_sizes)->view.data, i, iq_min(each, total - i * each));
  }
  return NULL;
}

static iq_status *split_by(const iq_computation *computation, int axis, const iq_view *sizes) {
  const iq_view *whole = &computation->inputs[0]->view;
  int64_t count = iq_view_count(sizes);
  iq_tensor **items = NULL;
  IQ_TRY(create_output(computation, count, &items));
  if (count == 0) {
    return whole->shape.dims[axis] ? iq_error(IQ_INVALID_ARGUMENT, "it is given no sizes") : NULL;
  }
  iq_call call = {iq_op_find("Split"),
                  IQ_ATTRIBUTES(IQ_INT("axis", axis)),
                  (const iq_view *[]){whole, sizes},
                  2,
                  .output_count = (size_t)count,
                  .stop = computation->stop};
  IQ_TRY(iq_call_compute(&call, computation->node->name, whole->type, items));
  for (int64_t i = 0; drops_axis(computation->node) && i < count; i++) {
    remove_axis(&items[i]->view.shape, axis);
  }
  return NULL;
}

static iq_status *split(const iq_computation *computation) {
  const iq_node *node = computation->node;
  const iq_shape *shape = &computation->inputs[0]->view.shape;
  const iq_view *given = node->input_count > 1 ? &computation->inputs[1]->view : NULL;
  int axis = 0;
  IQ_TRY(iq_normalize_axis(iq_attribute_int(node->attributes, "axis", 0), shape->rank, &axis));
  if (given && given->shape.rank > 0) {
    return split_by(computation, axis, given);
  }
  iq_tensor *sizes = NULL;
  IQ_TRY(even_sizes(given, shape->dims[axis], &sizes));
  iq_status *status = split_by(computation, axis, &sizes->view);
  iq_tensor_release(sizes);
  return status;
}

// Gives an item's shape the axis along which the items are joined, if that is a new one.
static iq_status *find_joint(const iq_node *node, iq_shape *shape, int *out_axis) {
  bool is_new = iq_attribute_int(node->attributes, "new_axis", 0) != 0;
  if (shape->rank + is_new > IQ_MAX_RANK) {
    return iq_error(IQ_UNSUPPORTED, "the result would have more than %d axes", IQ_MAX_RANK);
  }
  int64_t axis = iq_attribute_int(node->attributes, "axis", 0);
  IQ_TRY(iq_normalize_axis(axis, shape->rank + is_new, out_axis));
  if (is_new) {
    int64_t *place = shape->dims + *out_axis;
    memmove(place + 1, place, (size_t)(shape->rank++ - *out_axis) * sizeof *place);
    *place = 1;
  }
  return NULL;
}

static iq_status *infer_concat(const iq_node *node) {
  IQ_TRY(require_kind(node, IQ_SEQUENCE));
  iq_view *output = &node->outputs[0]->view;
  *output = item_of(node->inputs[0]);
  if (output->type >= IQ_MAP) {
    return iq_error(IQ_INVALID_ARGUMENT, "it cannot join maps");
  }
  if (output->shape.rank >= 0) {
    int axis = 0;
    IQ_TRY(find_joint(node, &output->shape, &axis));
    output->shape.dims[axis] = IQ_UNKNOWN;
  }
  return NULL;
}

static iq_status *concat_views(const iq_computation *computation, iq_view *views, size_t count) {
  const iq_view **parts = (const iq_view **)(views + count);
  int axis = 0;
  for (size_t i = 0; i < count; i++) {
    views[i] = iq_view_items(&computation->inputs[0]->view)[i]->view;
    parts[i] = &views[i];
    IQ_TRY(find_joint(computation->node, &views[i].shape, &axis));
  }
  iq_call call = {iq_op_find("Concat"),
                  IQ_ATTRIBUTES(IQ_INT("axis", axis)),
                  parts,
                  count,
                  .output_count = 1,
                  .stop = computation->stop};
  return iq_call_compute(&call, computation->node->name, views->type, computation->outputs);
}

static iq_status *concat(const iq_computation *computation) {
  size_t count = (size_t)length_of(computation->inputs[0]);
  if (count == 0) {
    return iq_error(IQ_INVALID_ARGUMENT, "the sequence is empty");
  }
  iq_view *views = calloc(count, sizeof(iq_view) + sizeof(iq_view *));
  iq_status *status = views ? concat_views(computation, views, count) : iq_out_of_memory();
  free(views);
  return status;
}

// ---- Optionals ----

static iq_status *infer_optional(const iq_node *node) {
  const iq_value *item = iq_node_input(node, 0);
  return item ? give_holder(node, IQ_OPTIONAL, item->view.type, item->view.shape)
              : give_holder(node, IQ_OPTIONAL, iq_attribute_int(node->attributes, "type", 0),
                            (iq_shape){IQ_NO_ITEMS});
}

static iq_status *infer_has_element(const iq_node *node) {
  node->outputs[0]->view = (iq_view){IQ_BOOL};
  return require_kind(node, IQ_OPTIONAL);
}

static iq_status *infer_get_element(const iq_node *node) {
  node->outputs[0]->view = item_of(node->inputs[0]);
  return require_kind(node, IQ_OPTIONAL);
}

static iq_status *get_element(const iq_computation *computation) {
  return length_of(computation->inputs[0]) ? take_item(computation)
                                           : iq_error(IQ_INVALID_ARGUMENT, "the optional is empty");
}

// ---- Maps. The reader makes ZipMap's labels its second input ----

static iq_status *infer_zip(const iq_node *node) {
  iq_type keys = node->inputs[1]->view.type;
  if (node->inputs[0]->view.type != IQ_F32 || (keys != IQ_I64 && keys != IQ_TEXT)) {
    return iq_error(IQ_INVALID_ARGUMENT, "it needs f32 values, and labels that are i64 or strings");
  }
  return give_holder(node, IQ_SEQUENCE, IQ_MAP | keys, (iq_shape){IQ_UNKNOWN});
}

static iq_status *zip(const iq_computation *computation) {
  const iq_view *values = &computation->inputs[0]->view;
  iq_tensor *keys = computation->inputs[1];
  int rank = values->shape.rank;
  int64_t width = length_of(keys);
  if (rank < 1 || rank > 2 || values->shape.dims[rank - 1] != width) {
    return iq_error(IQ_INVALID_ARGUMENT, "the input is %s but must be rows of %" PRId64,
                    iq_shape_format(&values->shape).text, width);
  }
  int64_t count = rank == 2 ? values->shape.dims[0] : 1;
  iq_tensor **maps = NULL;
  IQ_TRY(create_output(computation, count, &maps));
  for (int64_t i = 0; i < count; i++) {
    IQ_TRY(iq_stop_error(iq_stop_reason(computation->stop)));
    IQ_TRY(iq_tensor_from_view(&(iq_view){IQ_MAP | keys->view.type, {1, {2}}}, &maps[i]));
    iq_tensor **halves = iq_view_items(&maps[i]->view);
    iq_view row = {IQ_F32, {1, {width}}, (float *)values->data + i * width};
    IQ_TRY(iq_tensor_keep(keys, &halves[0]));
    IQ_TRY(iq_tensor_from_view(&row, &halves[1]));
  }
  return NULL;
}

static const iq_op ops[] = {
    IQ_DYNAMIC_OP("SequenceEmpty", 0, 0, 1, infer_empty, hold_inputs),
    IQ_DYNAMIC_OP("SequenceConstruct", 1, IQ_ANY_COUNT, 1, infer_construct, hold_inputs),
    IQ_DYNAMIC_OP("SequenceInsert", 2, 3, 1, infer_insert, insert),
    IQ_DYNAMIC_OP("SequenceErase", 1, 2, 1, infer_erase, erase),
    IQ_DYNAMIC_OP("SequenceAt", 2, 2, 1, infer_at, take_item),
    IQ_DYNAMIC_OP("SequenceLength", 1, 1, 1, infer_length, count_items),
    IQ_DYNAMIC_OP("SplitToSequence", 1, 2, 1, infer_split, split),
    IQ_DYNAMIC_OP("ConcatFromSequence", 1, 1, 1, infer_concat, concat),
    IQ_DYNAMIC_OP("Optional", 0, 1, 1, infer_optional, hold_inputs),
    IQ_DYNAMIC_OP("OptionalHasElement", 1, 1, 1, infer_has_element, count_items),
    IQ_DYNAMIC_OP("OptionalGetElement", 1, 1, 1, infer_get_element, get_element),
    IQ_DYNAMIC_OP("ai.onnx.ml.ZipMap", 2, 2, 1, infer_zip, zip),
};

const iq_op_family iq_sequence_ops = IQ_OP_FAMILY(ops);
